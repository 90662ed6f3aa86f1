"""Elementwise functions that take floats apart, mend them, or leave the real line when they must."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, as_float, reveal
from autodiff.numpy.discrete import WITHOUT_DERIVATIVE
from autodiff.numpy.dispatch import IMPLEMENTATIONS, implements, store
from autodiff.numpy.functions.joining import common_dtype, concatenate
from autodiff.numpy.layouts import in_order_of
from autodiff.numpy.operands import ArrayLike, Output
from autodiff.primitives.batching import by_broadcasting
from autodiff.primitives.elementwise import detach
from autodiff.primitives.kinds import Elementwise, General, Linear, chain

_ufunc: Any
for _ufunc in (np.gcd, np.lcm, np.bitwise_count, np.spacing):
    IMPLEMENTATIONS[_ufunc] = Primitive(_ufunc)
    WITHOUT_DERIVATIVE.add(_ufunc)

shift_exponent: Linear = Linear(
    lambda x, n: np.ldexp(x, n),
    lambda g, x, n: shift_exponent(g, n),
    name="shift_exponent",
    batch=by_broadcasting,
)
exponent_of = Primitive(lambda x: np.frexp(x)[1], "exponent_of", batch=by_broadcasting)
fraction_of = Elementwise(lambda x: np.modf(x)[0], lambda out, x: 1.0, name="fraction_of")
finite_part = General(
    lambda x, **stand_ins: np.nan_to_num(x, **stand_ins),
    vjp=lambda g, out, x, **stand_ins: (chain(g, np.isfinite(x)),),
    name="finite_part",
    batch=by_broadcasting,
    fresh_shares=True,
)
next_float = Primitive(lambda x, y: np.nextafter(x, y), "next_float", batch=by_broadcasting)


@implements(np.ldexp)
def ldexp(x: ArrayLike, n: int) -> Array:
    return shift_exponent(as_float(x), as_array(n))


@implements(np.frexp)
def frexp(x: ArrayLike) -> tuple[Array, Array]:
    exponent = exponent_of(x := as_float(x))
    return shift_exponent(x, -exponent), exponent


@implements(np.modf)
def modf(x: ArrayLike) -> tuple[Array, Array]:
    x = as_float(x)
    return fraction_of(x), np.trunc(x)


@implements(np.nextafter)
def nextafter(x: Any, y: Any) -> Array:
    """The result moves with `x`, one float away from it."""
    neighbour = next_float(x, y)
    finite = np.where(np.isfinite(x), x, 0).astype(neighbour.dtype)
    return in_order_of(neighbour - (detach(finite) - finite), neighbour)


@implements(np.fix)
def fix(x: ArrayLike, out: Output = None) -> Array:
    return store(np.trunc(as_array(x)), out, "fix")


@implements(np.i0)
def i0(x: ArrayLike) -> Array:
    from scipy import special

    x = as_array(x)
    if x.dtype.kind == "c":
        raise TypeError("i0 not supported for complex values")
    return special.i0(x.astype(float, copy=False)).astype(np.result_type(x.dtype, 1.0), copy=False)


@implements(np.nan_to_num)
def nan_to_num(
    x: ArrayLike, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    x = as_array(x)
    result = x.copy("K") if copy or not x.ndim else x
    if x.dtype.kind not in "fc":
        return result[()]
    limits = np.finfo(x.dtype)

    def mended(part: Array) -> Array:
        high, low = limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
        high, low, missing = (as_array(value).astype(part.dtype) for value in (high, low, nan))
        if not any(isinstance(value, Node) or value.ndim for value in (high, low, missing)):
            return finite_part(part, nan=missing[()], posinf=high[()], neginf=low[()])
        stand_in = np.where(np.isnan(part), missing, np.where(part > 0, high, low))
        return np.where(np.isfinite(part), part, stand_in)

    if x.dtype.kind == "f" and (copy or not x.ndim):
        return mended(x)[()]
    result = result if x.ndim else np.copy(result)
    for part in (result.real, result.imag) if x.dtype.kind == "c" else (result,):
        part[...] = mended(part)
    return result if x.ndim else result[()]


@implements(np.real_if_close)
def real_if_close(a: ArrayLike, tol: float = 100) -> Array:
    a = as_array(a)
    if a.dtype.kind != "c":
        return a
    if not np.all(np.abs(a.imag) < (tol * np.finfo(a.dtype).eps if tol > 1 else tol)):
        return a
    reveal(a.imag != 0, "real_if_close")  # a tie, if the imaginary part is zero only at this point
    return a.real


@implements(np.unwrap)
def unwrap(p: ArrayLike, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Array:
    p = as_array(p)
    dtype = common_dtype([p, period])
    lines = np.moveaxis(p, axis, -1).astype(dtype, copy=False)
    jumps = np.diff(detach(lines))
    # The fewest whole periods that bring each jump within half a period. Only `period` moves the correction.
    turns = np.sign(jumps) * np.ceil(np.abs(jumps) / detach(period) - 0.5)
    turns = np.where(np.abs(jumps) < (period / 2 if discont is None else discont), 0, turns)
    totals = np.cumsum(concatenate([np.zeros(lines[..., :1].shape, turns.dtype), turns], -1), -1)
    return in_order_of(np.moveaxis(lines - totals.astype(dtype, copy=False) * period, -1, axis), p)


def _complex_if(x: ArrayLike, is_outside: Callable[[Array], Array]) -> Array:
    """`x`, made complex if any element is outside the real domain. So the values decide the dtype."""
    x = as_array(x)
    if x.dtype.kind == "c" or not np.any(is_outside(x)):
        return x
    return x.astype(np.complex64 if x.dtype.char in "fbBhH" else np.complex128)


def _past_zero(x: ArrayLike) -> Array:
    return _complex_if(x, lambda x: x < 0)


def _past_one(x: ArrayLike) -> Array:
    return _complex_if(x, lambda x: np.abs(x) > 1)


def _continued(ufunc: np.ufunc, widen: Callable[[Any], Array]) -> None:
    IMPLEMENTATIONS[getattr(np.emath, ufunc.__name__)] = lambda x: ufunc(widen(x))


for _ufunc in (np.sqrt, np.log, np.log2, np.log10):
    _continued(_ufunc, _past_zero)
for _ufunc in (np.arcsin, np.arccos, np.arctanh):
    _continued(_ufunc, _past_one)


@implements(np.emath.logn)
def logn(n: int, x: ArrayLike) -> Array:
    return np.log(_past_zero(x)) / np.log(_past_zero(n))


@implements(np.emath.power)
def power(x: ArrayLike, p: ArrayLike) -> Array:
    p = as_array(p)
    return np.power(_past_zero(x), p * 1.0 if p.dtype.kind == "i" and np.any(p < 0) else p)
