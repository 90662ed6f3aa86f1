"""The compiled interpolation of `scipy.ndimage`, in the image and in the coordinates.

The image is first filtered into the coefficients of a spline with a knot at each pixel. Sampling that spline
is a weighted sum of a few of them.
"""

from typing import Any

import numpy as np
from scipy import ndimage

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, as_inexact
from autodiff.numpy.namespace import wrap
from autodiff.primitives.kinds import Linear
from autodiff.scipy.interpolate.bases import Taps, along_axes, at_points, uniform_basis
from autodiff.scipy.ndimage.filters import MODES, folded
from autodiff.scipy.quirks import nd_image
from autodiff.staging.adapt.replacements import replaces

_SHORT = 64  # on a shorter line, SciPy's prefilter is not quite the symmetric one that it stands for


def _plain_prefilter(x: np.ndarray, order: int, axis: int, mode: str, transposed: bool) -> np.ndarray:
    n = x.shape[axis]
    if not transposed:
        return ndimage.spline_filter1d(x, order, axis, mode=mode)
    if n <= _SHORT:
        return np.moveaxis(
            np.moveaxis(x, axis, -1) @ ndimage.spline_filter1d(np.eye(n), order, 0, mode=mode), -1, axis
        )
    # It is symmetric, except that a mirror counts every element twice but the two on it.
    weights = np.ones((n, *[1] * (x.ndim - 1 - axis)))
    weights[[0, -1]] = 1.0 if mode in ("reflect", "nearest", "grid-wrap") else 0.5
    return ndimage.spline_filter1d(x / weights, order, axis, mode=mode) * weights


_prefilter: Linear = Linear(
    _plain_prefilter,
    lambda g, x, transposed, **options: _prefilter(g, transposed=not transposed, **options),
    name="signal_prefilter",
)


@replaces(nd_image.spline_filter1d)
def _spline_filter(x: Array, order: int, axis: int, output: Array, mode: int) -> None:
    output[...] = _prefilter(x, order=order, axis=axis, mode=MODES[mode], transposed=False)


def _taps(at: Array, n: int, order: int, mode: str) -> tuple[Taps, Array]:
    """The coefficients that count at coordinates along one axis, and where the constant stands instead."""
    outside = np.isnan(at)
    if mode == "constant":
        outside = outside | (at < 0) | (at > n - 1)
    elif mode == "wrap":  # the first and last pixels are one point
        turns = np.where(at < 0, np.trunc(at / max(n - 1, 1)) - 1, np.trunc(at / max(n - 1, 1)))
        at = np.where((at < 0) | (at > n - 1), at - turns * (n - 1), at)
    elif order == 0 and mode in ("mirror", "reflect"):  # a coordinate is folded before it is rounded
        edge = -0.5 if mode == "reflect" else 0.0
        period = max(2 * (n - 1 - 2 * edge), 1)
        phase = (at - edge) % period
        is_kept = (at > 0) & (phase < n)  # SciPy leaves the pixel beyond a mirror to be folded afterwards
        at = edge + np.where(is_kept, phase, np.minimum(phase, period - phase))
    shifted = np.where(outside, 0.0, at) - (order - 1) / 2
    start = np.floor(shifted)
    rule = "mirror" if mode in ("constant", "wrap") else mode
    places = [folded(start.astype(np.intp) + k, n, rule) for k in range(order + 1)]
    return Taps(places, uniform_basis(shifted - start, order)), outside


def _sample(
    x: Array, coordinates: Any, on_grid: bool, order: int, code: int, cval: Any, margin: int
) -> Array:
    mode, x = MODES[code], as_inexact(x)
    taps, outside = zip(*[_taps(at + margin, n, order, mode) for at, n in zip(coordinates, x.shape)])
    if mode == "grid-constant":
        x = wrap(np.pad)(x, (0, 1), constant_values=cval)  # type: ignore[operator]
    beyond = False
    for axis, each in enumerate(outside):
        beyond = beyond | (each.reshape(-1, *[1] * (x.ndim - 1 - axis)) if on_grid else each)
    result = (along_axes if on_grid else at_points)(x, taps)
    return np.where(beyond, cval, result) if mode == "constant" or not on_grid else result


@replaces(nd_image.zoom_shift)
def _zoom_shift(x: Array, zoom: Any, shift: Any, output: Array, *rest: Any) -> None:
    *options, grid_mode = rest
    coordinates = []
    for axis, n in enumerate(output.shape):
        at = np.arange(float(n)) + (0.0 if shift is None else shift[axis])
        if zoom is not None:
            at = (at + 0.5) * zoom[axis] - 0.5 if grid_mode else at * zoom[axis]
        coordinates.append(at)
    output[...] = _sample(x, coordinates, True, *options)


@replaces(nd_image.geometric_transform)
def _transform(x: Array, mapping: Any, at: Any, matrix: Any, offset: Any, output: Array, *rest: Any) -> None:
    if mapping is not None:
        raise LostDerivativeError(
            f"geometric_transform has no derivative ({user_line()}). Use map_coordinates on its coordinates."
        )
    if at is None:  # summed in SciPy's order, so that a point on an edge falls on the same side
        grid = np.indices(output.shape, float, sparse=True)
        at = [
            sum((row[k] * grid[k] for k in range(output.ndim)), start) for row, start in zip(matrix, offset)
        ]
    coordinates = [as_array(each).astype(float, copy=False) for each in at]
    output[...] = _sample(x, coordinates, False, *rest[:4])
