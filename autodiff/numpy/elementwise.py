"""NumPy's elementwise functions: the primitives as they are, and those composed from them."""

from contextlib import nullcontext
from functools import partial, wraps
from types import FrameType
from typing import Any

import numpy as np

from autodiff.core.errors import LostDerivativeError, is_adapted, user_line
from autodiff.core.node import Node, layers
from autodiff.core.primitive import NUMBERS, REGISTRY, settle
from autodiff.core.spaces import Array, space_of
from autodiff.numpy import labels, quirks
from autodiff.numpy.conversion import as_array, as_float, is_weak
from autodiff.numpy.discrete import WITHOUT_DERIVATIVE, without_derivative
from autodiff.numpy.dispatch import IMPLEMENTATIONS, LATE_MODULES, implements, store
from autodiff.numpy.layouts import in_c_or_fortran
from autodiff.numpy.loading import load
from autodiff.numpy.operands import ArrayLike, Output
from autodiff.numpy.returns import is_awaited, on_return
from autodiff.numpy.views import is_mutable, view
from autodiff.primitives import elementwise as primitives
from autodiff.primitives.conventions import choosing, current
from autodiff.primitives.shapes import cast

IMPLEMENTATIONS.update({p.function: p for p in REGISTRY.values() if isinstance(p.function, np.ufunc)})
IMPLEMENTATIONS[np.radians] = primitives.deg2rad
IMPLEMENTATIONS[np.degrees] = primitives.rad2deg

for _function in (np.isclose, np.allclose, np.array_equal, np.array_equiv, np.isposinf, np.isneginf):
    without_derivative(_function)


def _is_complex(x: Array) -> bool:
    return space_of(x).dtype.kind == "c"


def _operand(x: ArrayLike) -> Array:
    """A Node stays a Node, so that what is computed from a buffer is a buffer too."""
    return x if isinstance(x, Node) else settle(x)


def _promoted(x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    """Two operands in the dtype of their result, for a rule that computes with one of them alone.

    Otherwise ``1 / y`` would have the digits of a float32 `y`, and ``log(x)`` of a uint8 those of a float16.
    """
    x, y = _operand(x), _operand(y)
    if not (hasattr(x, "dtype") and hasattr(y, "dtype")) or x.dtype == y.dtype or is_weak(x) or is_weak(y):
        return x, y
    dtype = np.result_type(x.dtype, y.dtype)
    return x if x.dtype == dtype else cast(x, dtype=dtype), y if y.dtype == dtype else cast(y, dtype=dtype)


def _follow_minimum(search: FrameType) -> None:
    """The steps of a search do not have the derivative of the point that it finds, so solve for that."""
    if (arguments := quirks.search_arguments(search)) is None:
        raise LostDerivativeError(
            f"This search does not have the derivative of the point that it finds ({user_line()}).\n"
            f"Use autodiff.scipy.optimize.minimize{'.' if is_adapted() else ', or ad.adapt(f).'}"
        )
    found = load(LATE_MODULES["scipy.optimize"]).minimize_scalar(**arguments)
    on_return(search, lambda _, result: result and result.update(x=found.x, fun=found.fun))


@implements(np.isnan)
def isnan(x: ArrayLike) -> Array:
    search = quirks.scalar_search()
    if (
        search
        and not is_awaited(search)
        and any(each.progenitor.differentiates for each in layers(settle(x)))
    ):
        _follow_minimum(search)
    return REGISTRY["isnan"](x)


WITHOUT_DERIVATIVE.add(np.isnan)


@implements(np.divide)
def divide(x: ArrayLike, y: ArrayLike) -> Array:
    return primitives.divide(*_promoted(x, y))


@implements(np.power)
def power(x: ArrayLike, y: ArrayLike) -> Array:
    if type(y) is int and y == 2 and space_of(x := _operand(x)).inexact:
        return primitives.square(x)
    x, y = _promoted(x, y)
    if _is_complex(y) and not _is_complex(x):
        x = x + 0j  # the rule takes the logarithm of the base, which may be negative
    return primitives.power(x, y)


@implements(np.float_power)
def float_power(x: ArrayLike, y: ArrayLike) -> Array:
    x, y = as_array(x), as_array(y)
    dtype = np.result_type(x.dtype, y.dtype, np.float64)
    return power(cast(x, dtype=dtype), cast(y, dtype=dtype))


@implements(np.divmod)
def divmod_(x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    return primitives.floor_divide(x, y), primitives.remainder(x, y)


@implements(np.sign)
def sign(x: ArrayLike) -> Array:
    x = settle(x)
    return primitives.direction(x, np.abs(x))[()] if _is_complex(x) else primitives.sign(x)


@implements(np.fabs)
def fabs(x: ArrayLike) -> Array:
    return primitives.absolute(as_float(x))


@implements(np.sinc)
def sinc(x: ArrayLike) -> Array:
    return primitives.sinc(as_array(x))


@implements(np.where)
def where(condition: ArrayLike, *branches: Any) -> Array:
    condition = as_array(condition)
    if not branches:
        return np.nonzero(condition)
    if len(branches) != 2:
        raise ValueError("either both or neither of x and y should be given")
    return primitives.where(condition if condition.dtype == bool else condition != 0, *branches)


@implements(np.clip, quirks.CLIP)
def clip(
    a: ArrayLike,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
    out: Output = None,
    *,
    min: Any = None,
    max: Any = None,
    **options: Any,
) -> Array:
    if (min is not None or max is not None) and (a_min is not None or a_max is not None):
        raise ValueError("Pass the bounds of clip as a_min and a_max, or as min and max, but not both ways.")
    low, high = a_min if min is None else min, a_max if max is None else max
    # Beside the ufuncs, this is the one function that keeps labels and takes a tracked operand.
    if out is None and (library := labels.adapter_among((a, low, high))):
        if hasattr(a, "reindex_like") and labels.adapter_among((low, high)):
            return a.clip(low, high)  # type: ignore[union-attr]  # it aligns them, and may skip their gaps
        return library.apply(wraps(clip)(partial(clip, **options)), (a, low, high))
    slope = current().conventions.clip_at_bound
    with nullcontext() if slope is None else choosing(ties=slope):
        if options:  # those of a ufunc
            bounds = [
                x if type(x) in NUMBERS or is_weak(x) else as_array(x) for x in (low, high) if x is not None
            ]
            ufunc: Any = (np.positive, np.minimum if low is None else np.maximum, quirks.CLIP)[len(bounds)]
            return ufunc(as_array(a), *bounds, out=out, **options)
        result = np.positive(as_array(a)) if low is None else np.maximum(as_array(a), settle(low))
        if slope is None and low is not None and high is not None:
            result = _pinned(result, settle(low), settle(high))
        result = result if high is None else np.minimum(result, settle(high))
    return store(result, out, "clip")


def _pinned(raised: Array, low: Array, high: Array) -> Array:
    """Between equal bounds nothing moves, so what is clipped there gets no share of either tie."""
    are_equal = low == high
    if not isinstance(are_equal, Node) and not np.any(are_equal):
        return raised
    return np.where(are_equal & (raised == low), low, raised)


@implements(np.round, np.around)
def round_(a: ArrayLike, decimals: int = 0, out: Output = None) -> Array:
    a, unit = as_array(a), 10.0 ** abs(decimals)
    if a.dtype.kind in "iu" and decimals >= 0:
        return store(a.copy(), out, "round")
    if a.dtype.kind in "fc" and decimals == 0:
        return store(np.rint(a), out, "round")
    result = np.rint(a * unit) / unit if decimals >= 0 else np.rint(a / unit) * unit
    result = result if a.dtype.kind == "c" else in_c_or_fortran(result, a)
    return store(result.astype(a.dtype, copy=False) if a.dtype.kind in "iu" else result, out, "round")


@implements(np.real)
def real(val: ArrayLike) -> Array:
    if is_weak(val):
        return val
    val = as_array(val)
    return view(primitives.real, val) if _is_complex(val) else val


@implements(np.imag)
def imag(val: ArrayLike) -> Array:
    if is_weak(val):
        return 0.0
    val = as_array(val)
    if _is_complex(val):
        return view(primitives.imag, val)
    if not (is_mutable(val) if isinstance(val, Node) else type(val) is np.ndarray):
        return val.dtype.type(0)
    zeros = np.zeros_like(val, order="A")  # unlike a plain array, this takes an index that `vmap` maps
    zeros.setflags(write=False)
    return zeros


@implements(np.angle)
def angle(z: ArrayLike, deg: bool = False) -> Array:
    z = as_array(z)
    radians = np.arctan2(imag(z) if _is_complex(z) else 0, real(z))
    return radians * (180 / np.pi) if deg else radians


@implements(np.iscomplexobj)
def iscomplexobj(x: ArrayLike) -> bool:
    return _is_complex(as_array(x))


@implements(np.isrealobj)
def isrealobj(x: ArrayLike) -> bool:
    return not iscomplexobj(x)


@implements(np.iscomplex)
def iscomplex(x: ArrayLike) -> Array:
    x = as_array(x)
    return imag(x) != 0 if _is_complex(x) else np.zeros_like(x, bool, "C")[()]


@implements(np.isreal)
def isreal(x: ArrayLike) -> Array:
    x = as_array(x)
    return imag(x) == 0 if _is_complex(x) else np.ones_like(x, bool, "A")[()]
