"""What adapted code calls in place of each callable."""

import functools
import inspect
import itertools
import weakref
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from autodiff.compiler.captures import is_library_code
from autodiff.core.progenitor import buffers_needed
from autodiff.transforms.adapt.libraries import library_stand_in
from autodiff.transforms.adapt.protocols import Protocols, member_of
from autodiff.transforms.adapt.rewriting import rewrite
from autodiff.transforms.adapt.scalars import STAND_INS, when_tracked

Function = Callable[..., Any]

# These call the functions that they are given. Others may keep or compare them, and get the originals.
_HIGHER_ORDER = {
    *map(id, (map, filter, sorted, min, max, functools.reduce, itertools.starmap, itertools.accumulate)),
    *map(id, (np.apply_along_axis, np.apply_over_axes, np.fromfunction, np.piecewise)),
}
_TRANSFORMS = {"fixed_point", "root", "vjp", "jvp", "hvp", "jit", "Jacobian", "Hessian"}
_CACHED = type(functools.cache(len))
_DISPATCHER = type(np.sum)

_rewritten: dict[int, CodeType] = {}


def callee(function: Any) -> Any:
    """What to call for `function`: an adapted copy, one of our stand-ins, or the thing itself."""
    kind = type(function)
    if kind is FunctionType and (id(function.__code__) in _rewritten or _is_adapted(function)):
        return _copy(function, _code_for(function.__code__), function.__closure__)
    if kind is _DISPATCHER and _is_adapted(function):
        return callee(function.__wrapped__)
    if id(function) in STAND_INS:
        return STAND_INS[id(function)]
    if id(function) in _HIGHER_ORDER or _is_transform(function):
        return partial(_call_with_callbacks, library_stand_in(function) or function)
    if _is_ode_solver(function):
        return partial(_call_ode_solver, function.__name__)
    if stand_in := library_stand_in(function):
        return stand_in
    if kind is BuiltinFunctionType:
        return function
    if kind is FunctionType:
        return _rewrapped(function)
    if kind is MethodType:
        return MethodType(callee(function.__func__), function.__self__)
    if kind is partial:
        return partial(callee(function.func), *function.args, **function.keywords)
    if kind is _CACHED:  # a tracked value is no key, and a cached result would have a stale derivative
        return when_tracked(function, callee(function.__wrapped__))
    if kind is np.vectorize:  # even on plain arguments, its function may close over a tracked value
        ours = partial(_vectorized, function)
        return ours if function.signature is None and buffers_needed() else when_tracked(function, ours)
    call = member_of(kind.__mro__, "__call__")
    if call is type.__dict__["__call__"] and _is_adapted(function):
        return partial(_PROTOCOLS.construct, function)
    return MethodType(callee(call), function) if type(call) is FunctionType else function


_PROTOCOLS = Protocols(callee)


def _is_adapted(function: Any) -> bool:
    """The user's code is. So is `numpy.polynomial`, which is plain Python and does not dispatch."""
    return not is_library_code(function) or str(function.__module__).startswith("numpy.polynomial.")


def _code_for(code: CodeType) -> CodeType:
    # Code objects from different files may be equal, so they go by identity.
    if id(code) not in _rewritten:
        _rewritten[id(code)] = rewrite(code, _PROTOCOLS)
        weakref.finalize(code, _rewritten.pop, id(code), None)
    return _rewritten[id(code)]


def _copy(function: FunctionType, code: CodeType, closure: tuple[CellType, ...] | None) -> FunctionType:
    copy = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _callback(value: Any) -> Any:
    """An adapted function for a library to call. `jit` finds the original in its closure, and watches it."""
    if type(value) is list and any(map(callable, value)):
        return [*map(_callback, value)]
    if not callable(value) or (isinstance(value, type) and value is not float and is_library_code(value)):
        return value
    return functools.wraps(value, updated=())(lambda *args, **kwargs: callee(value)(*args, **kwargs))


def _call_with_callbacks(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if function not in (min, max):  # these would hand a callable argument back
        args = tuple(
            x if type(x) is list and function in (map, filter, sorted) else _callback(x) for x in args
        )
    return function(*args, **{name: x if name == "dtype" else _callback(x) for name, x in kwargs.items()})


def _is_ode_solver(function: Any) -> bool:
    is_named = type(function) is FunctionType and function.__name__ in ("odeint", "solve_ivp")
    return is_named and str(function.__module__).removeprefix("autodiff.").startswith("scipy.integrate.")


def _call_ode_solver(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call ours, even on plain arguments: the right-hand side may close over a tracked value."""

    def adapted(value: Any) -> Any:
        if type(value) in (list, tuple) and value and all(map(callable, value)):
            return [*map(adapted, value)]
        if not callable(value):
            return value
        result = _callback(value)
        vars(result).update({n: getattr(value, n) for n in ("terminal", "direction") if hasattr(value, n)})
        return result

    solver = getattr(import_module("autodiff.scipy.integrate"), name)
    call = inspect.signature(solver).bind(*args, **kwargs)
    for given in (call.arguments, call.arguments.get("options", {})):
        given.update({n: adapted(given[n]) for n in ("func", "fun", "Dfun", "jac", "events") if n in given})
    return solver(*call.args, **call.kwargs)


def _is_transform(function: Any) -> bool:
    """Whether this is one of our transforms whose result `_rewrapped` cannot see into."""
    is_named = type(function) in (FunctionType, type) and function.__name__ in _TRANSFORMS
    return is_named and str(function.__module__).startswith("autodiff.transforms.")


def _rewrapped(wrapper: FunctionType) -> FunctionType:
    """A library's wrapper of a function, such as ``ad.grad(f)``, around the adapted function."""
    inner = getattr(wrapper, "__wrapped__", None)
    # The body of a custom gradient is meant to see plain arrays, and adapt's own wrappers adapt theirs.
    module = wrapper.__globals__["__name__"]
    if (
        inner is None
        or not wrapper.__closure__
        or "custom_gradient" in module
        or module.startswith(__package__)
    ):
        return wrapper
    cells = [CellType(_callback(inner)) if _holds(cell, inner) else cell for cell in wrapper.__closure__]
    return _copy(wrapper, wrapper.__code__, tuple(cells))


def _holds(cell: CellType, value: Any) -> bool:
    try:
        return cell.cell_contents is value
    except ValueError:  # it is empty
        return False


def _vectorized(vectorized: np.vectorize, /, *args: Any, **kwargs: Any) -> Any:
    """Call an `np.vectorize` object. NumPy would convert the results to plain floats."""
    if vectorized.signature is not None:
        raise TypeError("np.vectorize with a signature cannot take tracked values. Use ad.vmap.")
    run = np.vectorize(callee(vectorized.pyfunc), otypes=[object], excluded=vectorized.excluded)
    results = run(*args, **kwargs)
    if not results.size:
        return vectorized(*args, **kwargs)
    several, arrays = type(results.flat[0]) is tuple, []
    for k, column in enumerate(zip(*results.flat) if several else [list(results.flat)]):
        dtype = vectorized.otypes[k] if vectorized.otypes else callee(np.asarray)(column[0]).dtype
        arrays.append(callee(np.array)(column, dtype).reshape(results.shape))
    return tuple(arrays) if several else arrays[0]
