"""The compiled routines beneath interpolation on a grid, in triangles and by radial functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import interpolate
from scipy.interpolate import _interpnd, _ndbspline, _rbfinterp_np, _rbfinterp_xp, _rgi_cython

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, as_inexact, reveal
from autodiff.primitives.elementwise import detach
from autodiff.primitives.kinds import Elementwise
from autodiff.scipy.interpolate.bases import Taps, at_points, basis, interval, take
from autodiff.staging.adapt.calls import callee
from autodiff.staging.adapt.replacements import replaces
from autodiff.staging.adapt.scipy_calls import in_python, own_code


@replaces(_interpnd._ndim_coords_from_arrays)
def _points(points: Any, ndim: int | None = None) -> Array:
    """Points with their coordinates along the last axis. A tuple holds an array for each coordinate."""
    points = points[0] if isinstance(points, tuple) and len(points) == 1 else points
    if isinstance(points, tuple):
        return np.stack(np.broadcast_arrays(*map(as_inexact, points)), -1)
    points = as_array(points)
    return points.reshape(-1, ndim or 1) if points.ndim == 1 else points


@replaces(_rgi_cython.find_indices)
def _cells(grid: Sequence[Array], points: Array) -> tuple[Array, Array]:
    """Along each axis, the cell that holds each point, and how far through it the point lies."""
    cells, fractions = [], []
    for knots, x in zip(grid, points):
        cells.append(interval(knots, x))  # -1 for a single knot, so that its neighbour is itself
        low, high = take(knots, cells[-1]), take(knots, cells[-1] + 1)
        fractions.append((x - low) / (high - low) if len(knots) > 1 else np.zeros(x.shape))
    return np.stack(cells), np.stack(fractions)


@replaces(_rgi_cython.evaluate_linear_2d)
def _bilinear(values: Array, cells: Array, fractions: Array, grid: Any, out: Array) -> Array:
    axes = zip(cells, fractions, values.shape)
    return at_points(values, [Taps([cell % n, cell + 1], [1.0 - u, u]) for cell, u, n in axes])


_valued = Elementwise(lambda value, exact: +value, None, lambda out, value, exact: 1.0, name="special_valued")
"""Its first operand, with the derivative of the second."""


@replaces(_ndbspline.make_ndbspl)
def _tensor_spline(points: Sequence[Array], values: Array, k: Any = 3, **options: Any) -> Any:
    """SciPy finds the coefficients by iteration, to about 1e-6. The derivative is the exact spline's."""
    exact, knots = values, []
    for axis, (x, degree) in enumerate(zip(points, np.broadcast_to(k, len(points)).tolist())):
        line = callee(interpolate.make_interp_spline)(x, exact, degree, axis=axis, check_finite=False)
        exact = np.moveaxis(line.c, 0, axis)
        knots.append(line.t)
    rough = _coefficients(*map(detach, (values, *points)), k=k, options=options)
    return callee(interpolate.NdBSpline)(tuple(knots), _valued(rough, exact), k)


_coefficients = Primitive(
    lambda values, *points, k, options: _ndbspline.make_ndbspl(points, values, k, **options).c,
    "special_tensor_coefficients",
)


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


@replaces(interpolate.griddata)
def _scattered(
    points: Any, values: Any, xi: Any, method: str = "linear", fill_value: Any = np.nan, rescale: bool = False
) -> Array:
    """SciPy finds the triangle or the neighbour, which stays the same for a small move."""
    points, values = _points(points), as_inexact(values)
    ndim = points.shape[-1]
    if ndim == 1 or method not in ("linear", "nearest"):
        return own_code(interpolate.griddata)(points, values, xi, method, fill_value, rescale)
    xi = _points(xi, ndim)
    sites, queries = (reveal(detach(x), "griddata") for x in (points, xi))
    if method == "nearest":
        return take(
            values,
            interpolate.griddata(sites, np.arange(len(sites)), queries, method, rescale=rescale).astype(int),
        )
    found = interpolate.LinearNDInterpolator(sites, np.zeros(len(sites)), rescale=rescale)
    triangle = found.tri.find_simplex(found._scale_x(queries))
    corners = np.moveaxis(found.tri.simplices[triangle], -1, 0)
    edges = np.stack([points[corner] - points[corners[0]] for corner in corners[1:]], -1)
    shares = np.moveaxis(np.linalg.solve(edges, (xi - points[corners[0]])[..., None])[..., 0], -1, 0)
    value = at_points(values, [Taps(corners, [1.0 - np.sum(shares, 0), *shares])])
    return np.where((triangle < 0).reshape(triangle.shape + (1,) * (values.ndim - 1)), fill_value, value)


# SciPy has these in Python too, where a kernel may take the logarithm of 0 and then discard it.
for _name in ("_build_and_solve_system", "compute_interpolation"):
    replaces(getattr(_rbfinterp_np, _name))(
        np.errstate(all="ignore")(in_python(getattr(_rbfinterp_xp, _name)))
    )
