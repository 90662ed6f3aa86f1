"""`scipy.optimize.elementwise`: an equation or a minimum for each element of an array."""

from functools import partial, wraps
from typing import Any

import numpy as np
from scipy.optimize import elementwise

from autodiff.core.progenitor import active
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.primitives.elementwise import detach
from autodiff.primitives.inner_passes import push
from autodiff.scipy.namespace import fall_through
from autodiff.scipy.optimize.answers import arguments_in, with_fields
from autodiff.scipy.optimize.roots import root_near
from autodiff.scipy.plain_steps import as_plain, for_scipy, on_values
from autodiff.staging.adapt.replacements import replaces
from autodiff.transforms.arguments import Function

__all__ = "bracket_minimum bracket_root find_minimum find_root".split()
__getattr__, __dir__ = fall_through("scipy.optimize.elementwise", globals())


def _value(f: Function, args: tuple, kwargs: dict[str, Any], x: Array) -> Array:
    """As in SciPy, the function gets arrays of one shape."""
    spread = lambda arg: np.broadcast_to(as_array(arg), np.shape(x))
    return as_array(f(x, *map(spread, args), **{name: spread(arg) for name, arg in kwargs.items()}))


def _slope(function: Function, x: Array) -> Array:
    return push(function, [x], [np.ones(np.shape(x))[()]])[1]


def _balanced(x: Array, residual: Function, start: Array, slope: Array, is_missing: Array) -> Array:
    """Equations whose Jacobian is the identity at the answer, so that solving with it takes one step."""
    return np.where(is_missing, x - start, residual(x) / slope)[()]


def _solver(name: str) -> Function:
    theirs = getattr(elementwise, name)

    def search(f: Function, args: tuple, options: dict[str, Any]) -> Any:
        return theirs(for_scipy(f), *as_plain(args), **as_plain(options))

    @replaces(theirs, callbacks=(0, "f"))
    @wraps(theirs, assigned=("__name__", "__qualname__"), updated=())
    def solve(f: Function, *args: Any, **options: Any) -> Any:
        if not active():
            return theirs(f, *args, **options)
        result = on_values(search, f, args, options)
        if name.startswith("bracket"):  # where a search starts has no bearing on its answer
            return result
        value = partial(_value, f, arguments_in(name, options), options.get("kwargs") or {})
        residual = value if name == "find_root" else partial(_slope, value)
        # An element with no answer is NaN, and must not spoil the others.
        is_missing = np.isnan(result.x)
        start = np.where(is_missing, 1.0, result.x)[()]
        with np.errstate(all="ignore"):
            held = residual, start, np.where(is_missing, 1.0, detach(_slope(residual, start))), is_missing
            x = root_near(name, _balanced, held, start, np.all(result.success | is_missing))
            x, at_x = (np.where(is_missing, np.nan, each)[()] for each in (x, value(x)))
        return with_fields(name, result, {"x": x, "f_x": at_x}, x)

    solve.__doc__ = f"SciPy's `{name}`, differentiated by the condition that its answer meets."
    return solve


globals().update({name: _solver(name) for name in __all__})
