"""The compiled routines beneath interpolation on a grid, in triangles and by radial functions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import interpolate
from scipy.spatial import Delaunay

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, as_inexact
from autodiff.scipy.found_values import with_derivative_of
from autodiff.scipy.internals import on_detached, search_result, take
from autodiff.scipy.interpolate.bases import Taps, at_points, basis, interval
from autodiff.scipy.quirks import interpnd, ndbspline, rbf_compiled, rbf_in_python, regular_grid
from autodiff.staging.adapt.calls import callee
from autodiff.staging.adapt.replacements import replaces
from autodiff.staging.adapt.scipy_calls import in_python


@replaces(interpnd._ndim_coords_from_arrays)
def _points(points: Any, ndim: int | None = None) -> Array:
    """Points with their coordinates along the last axis. A tuple holds an array for each coordinate."""
    points = points[0] if isinstance(points, tuple) and len(points) == 1 else points
    if isinstance(points, tuple):
        return np.stack(np.broadcast_arrays(*map(as_inexact, points)), -1)
    points = as_array(points)
    return points.reshape(-1, ndim or 1) if points.ndim == 1 else points


@replaces(regular_grid.find_indices)
def _cells(grid: Sequence[Array], points: Array) -> tuple[Array, Array]:
    """Along each axis, the cell that holds each point, and how far through it the point lies."""
    cells, fractions = [], []
    for knots, x in zip(grid, points):
        cells.append(interval(knots, x))  # -1 for a single knot, so that its neighbour is itself
        low, high = take(knots, cells[-1]), take(knots, cells[-1] + 1)
        fractions.append((x - low) / (high - low) if len(knots) > 1 else np.zeros(x.shape))
    return np.stack(cells), np.stack(fractions)


@replaces(regular_grid.evaluate_linear_2d)
def _bilinear(values: Array, cells: Array, fractions: Array, grid: Any, out: Array) -> Array:
    axes = zip(cells, fractions, values.shape)
    return at_points(values, [Taps([cell % n, cell + 1], [1.0 - u, u]) for cell, u, n in axes])


@replaces(ndbspline.make_ndbspl)
def _tensor_spline(points: Sequence[Array], values: Array, k: Any = 3, **options: Any) -> Any:
    """SciPy finds the coefficients by iteration, to about 1e-6. The derivative is the exact spline's."""
    exact, knots = values, []
    for axis, (x, degree) in enumerate(zip(points, np.broadcast_to(k, len(points)).tolist())):
        line = callee(interpolate.make_interp_spline)(x, exact, degree, axis=axis, check_finite=False)
        exact = np.moveaxis(line.c, 0, axis)
        knots.append(line.t)
    rough = search_result(lambda c, *xs: ndbspline.make_ndbspl(xs, c, k, **options).c, values, *points)
    return callee(interpolate.NdBSpline)(tuple(knots), with_derivative_of(rough, exact), k)


@replaces(interpolate.NdBSpline.__call__)
def _tensor_values(self: Any, xi: Any, *, nu: Any = None, extrapolate: Any = None) -> Array:
    xi, degrees, knots = as_inexact(xi), self.k, callee(type(self).t.fget)(self)
    orders = [0] * len(degrees) if nu is None else list(nu)
    if xi.shape[-1:] != (len(degrees),) or len(orders) != len(degrees) or min(orders) < 0:
        raise ValueError(f"Points of shape {xi.shape} and nu={nu} do not suit {len(degrees)} dimensions.")
    axes = list(zip(knots, map(int, degrees), np.moveaxis(xi, -1, 0), orders))
    value = at_points(self._c, [basis(*axis) for axis in axes])
    for t, k, x, _ in () if (self.extrapolate if extrapolate is None else extrapolate) else axes:
        is_beyond = (x < t[k]) | (x > t[-1 - k])
        value = np.where(is_beyond.reshape((*x.shape, *[1] * (value.ndim - x.ndim))), np.nan, value)
    return value


@replaces(interpolate.LinearNDInterpolator.__init__)
def _triangulate(
    self: Any, points: Any, values: Any, fill_value: Any = np.nan, rescale: bool = False
) -> None:
    """SciPy finds the triangles, which stay the same for a small move. The tracked values are kept beside."""
    values = as_inexact(values)
    points = points if isinstance(points, Delaunay) else _points(points)
    blank = np.zeros(values.shape, values.dtype)
    on_detached(interpolate.LinearNDInterpolator.__init__, self, points, blank, np.nan, rescale)
    self.values, self.fill_value = values.reshape(len(values), -1), fill_value
    if not isinstance(points, Delaunay):
        self.points = _scaled(self, points)


def _scaled(self: Any, points: Array) -> Array:
    return points if self.scale is None else (points - self.offset) / self.scale


@replaces(interpnd.NDInterpolatorBase.__call__)
def _in_triangles(self: Any, *coordinates: Any, simplex_tolerance: float = 1.0) -> Array:
    if not isinstance(self, interpolate.LinearNDInterpolator):
        raise LostDerivativeError(
            f"{type(self).__name__} has no derivative ({user_line()}).\n"
            "Use linear interpolation, or RBFInterpolator for a smooth surface."
        )
    xi = _scaled(self, _points(coordinates, self.points.shape[1]))
    triangle = search_result(
        partial(self.tri.find_simplex, tol=simplex_tolerance * 100 * np.finfo(float).eps), xi
    )
    corners = np.moveaxis(take(self.tri.simplices, triangle), -1, 0)
    origin, *others = [take(self.points, corner) for corner in corners]
    edges = np.stack([corner - origin for corner in others], -1)
    shares = np.moveaxis(np.linalg.solve(edges, (xi - origin)[..., None])[..., 0], -1, 0)
    value = at_points(self.values, [Taps(corners, [1.0 - np.sum(shares, 0), *shares])])
    value = np.where(triangle[..., None] < 0, self.fill_value, value)
    return value.reshape(triangle.shape + self.values_shape)


@replaces(interpolate.NearestNDInterpolator.__init__)
def _keep_values(self: Any, x: Any, y: Any, *args: Any, **kwargs: Any) -> None:
    on_detached(
        interpolate.NearestNDInterpolator.__init__, self, _points(x), np.zeros(len(y)), *args, **kwargs
    )
    self.values = as_array(y)


@replaces(interpolate.NearestNDInterpolator.__call__)
def _nearest(self: Any, *coordinates: Any, **options: Any) -> Array:
    xi = _scaled(self, _points(coordinates, self.points.shape[1]))
    found = search_result(lambda xi: np.asarray(self.tree.query(xi, **options)[1]), xi)
    return take(np.concatenate([self.values, np.full((1, *self.values.shape[1:]), np.nan)]), found)


# SciPy has these in Python too, where a kernel may take the logarithm of 0 and then discard it.
for _name in ("_build_and_solve_system", "compute_interpolation"):
    replaces(getattr(rbf_compiled, _name))(
        np.errstate(all="ignore")(in_python(getattr(rbf_in_python, _name)))
    )
