"""NumPy's reductions that skip NaNs. Each replaces them first, so their derivative is zero."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.discrete import without_derivative
from autodiff.numpy.dispatch import implements
from autodiff.numpy.functions.statistics import mean, var
from autodiff.numpy.operands import ArrayLike, Axis, DTypeLike, Output
from autodiff.numpy.reductions import UNSET, as_dtype, as_mask, deliver, max_, min_, reduced_axes, sum_
from autodiff.primitives.checks import verified
from autodiff.primitives.reductions import extremum, kept_shape, length

_ALL_NAN = "All-NaN slice encountered"

without_derivative(np.nanargmax, has_axis=True)
without_derivative(np.nanargmin, has_axis=True)


def _replaced(a: ArrayLike, neutral: float) -> Array:
    a = as_array(a)
    return np.where(np.isnan(a), neutral, a) if a.dtype.kind in "fc" else a


def _present(a: Array, where: ArrayLike) -> Array:
    mask = as_mask(where, a)
    return a == a if mask is None else (a == a) & mask


def _nan_unless(defined: Array, result: Array, message: str) -> Array:
    defined = verified(defined, problem=RuntimeWarning, message=message)
    return np.where(defined, result, np.nan)[()] if result.dtype.kind in "fc" else result


def _check_inexact(a: Array, dtype: DTypeLike, out: Output) -> None:
    for name, kind in (("dtype", dtype), ("out", getattr(out, "dtype", None))):
        if a.dtype.kind in "fc" and kind is not None and np.dtype(kind).kind not in "fc":
            raise TypeError(f"If a is inexact, then {name} must be inexact.")


def _register_total(function: Callable[..., Any], plain: Callable[..., Any], neutral: int) -> None:
    implements(function)(lambda a, *args, **options: plain(_replaced(a, neutral), *args, **options))


def _register_extremum(function: Callable[..., Any], plain: Callable[..., Any], neutral: float) -> None:
    skipping = extremum(np.fmax if neutral < 0 else np.fmin, function.__name__)

    @implements(function)
    def reduce(
        a: ArrayLike,
        axis: Axis = None,
        out: Output = None,
        keepdims: bool = UNSET,
        initial: ArrayLike = UNSET,
        where: ArrayLike = UNSET,
    ) -> Array:
        a = as_array(a)
        if initial is where is UNSET and a.ndim and a.size:
            result = skipping(a, axis=(axes := reduced_axes(a, axis)))
            if keepdims is not UNSET and keepdims:
                result = np.reshape(result, kept_shape(a.shape, axes))
            return deliver(_nan_unless(result == result, result, _ALL_NAN), out, function.__name__)
        has_initial = initial is not UNSET and initial is not None
        start = _replaced(initial, neutral) if has_initial else initial
        result = plain(_replaced(a, neutral), axis, None, keepdims, start, where)
        defined = sum_(_present(a, where), axis, keepdims=keepdims) > 0
        if has_initial:
            defined = defined | (initial == initial)
        return deliver(_nan_unless(defined, result, _ALL_NAN), out, function.__name__)


_register_total(np.nansum, np.sum, 0)
_register_total(np.nanprod, np.prod, 1)
_register_total(np.nancumsum, np.cumsum, 0)
_register_total(np.nancumprod, np.cumprod, 1)
_register_extremum(np.nanmax, max_, -np.inf)
_register_extremum(np.nanmin, min_, np.inf)


@implements(np.nanmean)
def nanmean(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike = None,
    out: Output = None,
    keepdims: bool = UNSET,
    *,
    where: ArrayLike = UNSET,
) -> Array:
    a = as_array(a)
    _check_inexact(a, dtype, out)
    present = _present(a, where)
    with np.errstate(invalid="ignore", divide="ignore"):
        result = mean(a, axis, dtype, None, keepdims, where=present)
    defined = sum_(present, axis, keepdims=keepdims) > 0
    return deliver(_nan_unless(defined, result, "Mean of empty slice"), out, "nanmean")


def _register_spread(function: Callable[..., Any], finish: Callable[[Array], Array]) -> None:
    @implements(function)
    def spread(
        a: ArrayLike,
        axis: Axis = None,
        dtype: DTypeLike = None,
        out: Output = None,
        ddof: float = 0,
        keepdims: bool = UNSET,
        *,
        where: ArrayLike = UNSET,
        mean: ArrayLike = UNSET,
        correction: float = UNSET,
    ) -> Array:
        a = as_array(a)
        _check_inexact(a, dtype, out)
        present = _present(a, where)
        with np.errstate(invalid="ignore", divide="ignore"):
            variance = var(
                _replaced(a, 0),
                axis,
                dtype,
                None,
                ddof,
                keepdims,
                where=present,
                mean=mean,
                correction=correction,
            )
        defined = sum_(present, axis, keepdims=keepdims) > (ddof if correction is UNSET else correction)
        result = as_dtype(finish(variance), variance.dtype)
        return deliver(
            _nan_unless(defined, result, "Degrees of freedom <= 0 for slice."), out, function.__name__
        )


_register_spread(np.nanvar, lambda variance: variance)
_register_spread(np.nanstd, length)
