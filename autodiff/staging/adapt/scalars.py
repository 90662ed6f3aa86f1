"""Stand-ins for `math`, `cmath`, `statistics` and built-ins such as `float`, on tracked arguments."""

import cmath
import math
import statistics
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import numpy as np

from autodiff.core.errors import user_frame
from autodiff.core.node import Node
from autodiff.core.primitive import NUMBERS, Primitive, settle
from autodiff.core.spaces import Array, space_of
from autodiff.fastpath.adapted_scalars import quick_function
from autodiff.fastpath.scalar_ops import RealNode
from autodiff.numpy.conversion import as_array, holds_nodes
from autodiff.numpy.floats import as_python_float, is_finite, mark_result, plain_number
from autodiff.numpy.loading import load
from autodiff.numpy.views import is_mapped, is_mutable
from autodiff.primitives.elementwise import detach

Function = Callable[..., Any]


def _scalar(kind: type, value: Any) -> Array:
    """``kind(value)``, for `float` or `complex`, still tracked."""
    value = settle(value) if holds_nodes([value]) and not isinstance(value, list | tuple) else value
    if not isinstance(value, Node):
        return kind(value)
    space = space_of(value)
    if space.ndim or space.dtype.kind == "c":
        kind(np.zeros(space.shape, space.dtype))  # NumPy's checks
    value = value.reshape(())[()] if is_mutable(value) else value
    return value if space.dtype == kind else value.astype(kind)


_real, _complex = partial(_scalar, float), partial(_scalar, complex)


def _on(convert: Function, function: Function, count: int | None = None) -> Function:
    """A function of scalars. A ufunc must not take a surplus argument for its output."""
    count = getattr(function, "nin", count)

    def call(*args: Any) -> Any:
        if count not in (None, len(args)):
            raise TypeError(f"{function.__name__} expected {count} argument(s), got {len(args)}")
        return function(*map(convert, args))

    return call


def _special(name: str) -> Function:
    return lambda x: getattr(load("scipy.special"), name)(_real(x))


def _log(x: Array, base: Array = None) -> Array:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _hypot(*sides: Array) -> Array:
    return reduce(np.hypot, sides, 0.0)


def _isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Array:
    math.isclose(0, 0, rel_tol=rel_tol, abs_tol=abs_tol)  # its checks
    with np.errstate(invalid="ignore"):
        gap, bound = abs(a - b), np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return (a == b) | (np.isfinite(gap) & (gap <= bound))


_exact_sum = Primitive(lambda terms: np.float64(math.fsum(terms)), "fsum", register=False)


def _fsum(terms: Iterable[Any]) -> Array:
    """Python's exact sum, plus a zero that has the derivative of any sum."""
    terms = list(terms)
    if not holds_nodes(terms):
        return math.fsum(terms)
    tracked = np.stack(list(map(_real, terms)))
    finite = np.where(np.isfinite(tracked), tracked, 0.0)
    return as_python_float(_exact_sum(tracked) + np.sum(finite - detach(finite)))


_COMMON = {name: getattr(np, name) for name in "exp sqrt log10 sin cos tan sinh cosh tanh".split()}
_COMMON |= {
    name: getattr(np, name) for name in "asin acos atan asinh acosh atanh isnan isinf isfinite".split()
}
_COMMON["log"] = _log
_REAL = "exp2 expm1 log2 log1p cbrt pow atan2 fabs copysign fmod degrees radians modf frexp".split()
_MATH = {name: _on(_real, f) for name, f in (_COMMON | {name: getattr(np, name) for name in _REAL}).items()}
_MATH |= {name: _special(name) for name in ("erf", "erfc", "gamma")}
_MATH |= {
    "lgamma": _special("gammaln"),
    "hypot": _on(_real, _hypot),
    "dist": lambda p, q: _hypot(*[_real(a) - _real(b) for a, b in zip(p, q, strict=True)]),
    "remainder": _on(_real, lambda x, y: x - np.rint(x / y) * y),
    "ldexp": lambda x, i: np.ldexp(_real(x), i),
    "fma": _on(_real, lambda x, y, z: x * y + z),
    "isclose": _isclose,
}
_MAY_RAISE = """exp exp2 expm1 log log2 log10 log1p sqrt pow sinh cosh asin acos acosh atanh gamma lgamma fmod
    remainder ldexp""".split()
_CMATH = {name: _on(_complex, function) for name, function in _COMMON.items()} | {
    "phase": _on(_complex, np.angle, 1),
    "polar": _on(_complex, lambda z: (np.abs(z), np.angle(z))),
    "rect": _on(_real, lambda r, phi: r * np.exp(1j * phi)),
    "isclose": _isclose,
}


def when_tracked(original: Function, ours: Function) -> Function:
    """A function that is `original`, with its values and its exceptions, on all but tracked arguments."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return (ours if holds_nodes((*args, *kwargs.values())) else original)(*args, **kwargs)

    return call


def _as_in_python(original: Function, ours: Function) -> Function:
    """A function that gives a Python float, and raises outside its domain or range as `original` does."""
    may_raise = original.__name__ in _MAY_RAISE

    def call(*args: Any, **kwargs: Any) -> Any:
        if not may_raise:
            return as_python_float(ours(*args, **kwargs))
        with np.errstate(all="ignore"):
            result = ours(*args, **kwargs)
        if not is_mapped(result) and not is_finite(result):
            original(*[plain_number(_real(x)) if holds_nodes([x]) else x for x in args])
        return as_python_float(result)

    return call


def _quickly(original: Function, ufunc: np.ufunc | None, general: Function) -> Function:
    """`general`, with a shortcut for one plain number, and for one float64 on a scalar fast path."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != 1:
            return general(*args, **kwargs)
        x = args[0]
        if type(x) in NUMBERS:
            return original(x)
        if not issubclass(type(x), RealNode):
            return general(x)
        original(x.contents)  # for its exception
        return mark_result(x.__array_ufunc__(ufunc, "__call__", x) if ufunc else x.handle())

    return call


def _of_numbers(original: Function, ours: Function, least: int = 1) -> Function:
    """One of `statistics`, whose exact arithmetic takes no tracked value. `ours` gets an array."""

    def call(data: Iterable[Any], /, *args: Any, **kwargs: Any) -> Any:
        data = list(data)
        if len(data) < least or not holds_nodes((data, *args, *kwargs.values())):
            return original(data, *args, **kwargs)
        return as_python_float(ours(np.stack(list(map(_real, data))), *args, **kwargs))

    return call


def _variance(data: Array, xbar: Any = None, mu: Any = None, *, ddof: int = 0) -> Array:
    centre = next(x for x in (xbar, mu, np.mean(data)) if x is not None)
    return np.sum((data - centre) ** 2) / (len(data) - ddof)


def _mean(data: Array, weights: Any = None) -> Array:
    return np.average(data, weights=None if weights is None else as_array(list(weights)))


_STATISTICS: dict[Function, tuple[Function, int]] = {
    statistics.mean: (np.mean, 1),
    statistics.fmean: (_mean, 1),
    statistics.pvariance: (_variance, 1),
    statistics.variance: (partial(_variance, ddof=1), 2),
    statistics.pstdev: (lambda *args, **kwargs: np.sqrt(_variance(*args, **kwargs)), 1),
    statistics.stdev: (lambda *args, **kwargs: np.sqrt(_variance(*args, **kwargs, ddof=1)), 2),
}


def _type(*args: Any, **kwargs: Any) -> type:
    if len(args) == 3:  # a new class belongs to the module that asks for it
        args = (*args[:2], {"__module__": user_frame()[0].f_globals.get("__name__"), **args[2]})
    return args[0].__class__ if len(args) == 1 and isinstance(args[0], Node) else type(*args, **kwargs)


def _cast(kind: type, value: Any) -> Array:
    array = as_array(value).astype(kind)
    return array if array.ndim else array[()]


_TRACKED: dict[Any, Function] = {
    float: _as_in_python(float, _real),
    complex: lambda real=0.0, imag=0.0: _complex(real) + 1j * _complex(imag),
    **{np.dtype(code).type: partial(_cast, np.dtype(code).type) for code in "efdgFDG"},
    **{vars(math)[n]: _as_in_python(vars(math)[n], ours) for n, ours in _MATH.items() if n in vars(math)},
    **{getattr(cmath, name): ours for name, ours in _CMATH.items()},
}


def _of_one_number(original: Function, ufunc: np.ufunc) -> Function:
    return quick_function(
        original, ufunc, _quickly(original, ufunc, STAND_INS[id(original)]), keeps_class=False
    )


STAND_INS: dict[int, Function] = {id(theirs): when_tracked(theirs, ours) for theirs, ours in _TRACKED.items()}
"""By the id of the original, since a callable need not be hashable."""
STAND_INS |= {
    id(vars(math)[name]): _of_one_number(vars(math)[name], getattr(np, name))
    for name in "exp expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh asin acos atan fabs".split()
}
STAND_INS |= {id(theirs): _of_numbers(theirs, *ours) for theirs, ours in _STATISTICS.items()}
STAND_INS |= {id(float): _quickly(float, None, STAND_INS[id(float)]), id(type): _type, id(math.fsum): _fsum}
