"""Sums of exponentials, shifted by the largest exponent so that none overflows."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from autodiff.core.node import layers
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, holds_nodes
from autodiff.primitives.conventions import choosing, current
from autodiff.primitives.elementwise import detach
from autodiff.primitives.kinds import chain
from autodiff.scipy.special import ufuncs as special


def _peak(a: Array, axis: Any, finite: bool = True) -> Array:
    """The shift, on which no result depends.

    The shares let it carry a derivative: the slope of a share p near 1 then comes as the sum of the other
    shares, where ``1 - p`` would have no digits left. A sum needs that only for its second derivative.
    """
    # Whichever element gets the slope at a tie, the result is the same, so the strict mode need not object.
    with choosing(strict=False) if current().conventions.strict else nullcontext():
        peak = np.max(np.real(a), axis, keepdims=True, initial=-np.inf)
    return np.where(np.isfinite(peak), peak, 0.0) if finite else peak


def _log_sum(shifted: Array, axis: Any) -> Array:
    """``log(sum(exp(shifted)))``. The largest term is 1, and is left out so that tiny others still count."""
    ones = (detach(shifted) == 0).astype(shifted.dtype)
    rest = np.sum(np.exp(shifted) - ones, axis, keepdims=True) + (np.sum(ones, axis, keepdims=True) - 1.0)
    with np.errstate(divide="ignore"):
        return np.log1p(rest)


def _inexact(*values: Any) -> list[Array]:
    arrays = [x if type(x) in (int, float) else as_array(x) for x in values]
    dtype = np.result_type(*[getattr(x, "dtype", x) for x in arrays], 0.0)
    return [as_array(x).astype(dtype, copy=False) for x in arrays]


def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """``log(sum(b * exp(a)))`` without overflow, differentiable in `a` and `b`.

    With `return_sign`, it gives the logarithm of the sum's magnitude, and the sum's sign.

    Examples
    --------
    >>> import autodiff as ad
    >>> ad.grad(logsumexp)(np.array([1000.0, 1000.0, -np.inf]))
    array([0.5, 0.5, 0. ])
    """
    if not holds_nodes([a, b]):
        return special.logsumexp(a, axis, b, keepdims, return_sign)
    a, weights = map(np.atleast_1d, _inexact(a, 1.0 if b is None else b))
    if b is None and not return_sign:
        is_nested = sum(layer.progenitor.differentiates for layer in layers(a)) > 1
        peak = _peak(a if is_nested else detach(a), axis)
        results = [_log_sum(a - peak, axis) + peak]
    else:
        peak = _peak(np.where(weights == 0, -np.inf, detach(a)), axis)
        with np.errstate(all="ignore"):
            total = np.sum(chain(weights, np.exp(a - peak)), axis, keepdims=True)
            results = [np.log(abs(total)) + peak, np.sign(total)] if return_sign else [np.log(total) + peak]
    if not keepdims:
        results = [np.squeeze(part, axis)[()] for part in results]
    return tuple(results) if return_sign else results[0]


def softmax(x: Any, axis: Any = None) -> Array:
    """``exp(x) / sum(exp(x))`` along `axis`, without overflow.

    Examples
    --------
    >>> import autodiff as ad
    >>> ad.grad(lambda x: softmax(x)[0])(np.zeros(2))
    array([ 0.25, -0.25])
    """
    if not holds_nodes([x]):
        return special.softmax(x, axis)
    (x,) = _inexact(x)
    powers = np.exp(x - _peak(x, axis, finite=False))  # as in SciPy, an infinity makes every share NaN
    return powers / np.sum(powers, axis, keepdims=True)


def log_softmax(x: Any, axis: Any = None) -> Array:
    """The logarithm of `softmax`, which stays finite where that underflows.

    Examples
    --------
    >>> import autodiff as ad
    >>> ad.grad(lambda x: log_softmax(x)[0])(np.array([0.0, 1000.0]))
    array([ 1., -1.])
    """
    if not holds_nodes([x]):
        return special.log_softmax(x, axis)
    (x,) = _inexact(x)
    shifted = x - _peak(x, axis)
    return shifted - _log_sum(shifted, axis)
