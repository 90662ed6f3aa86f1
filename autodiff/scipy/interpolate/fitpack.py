"""FITPACK's splines. Any of them differentiates in the point, and one that interpolates does in its data.

A smoothing spline chooses its knots from the data, and meets its condition only to a part in a thousand.
"""

import copy
import inspect
from typing import Any

import numpy as np
from scipy import interpolate

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, as_inexact
from autodiff.primitives.checks import require
from autodiff.primitives.elementwise import detach
from autodiff.scipy.internals import on_detached
from autodiff.scipy.interpolate.bases import along_axes, at_points, basis
from autodiff.scipy.interpolate.piecewise import spline_values
from autodiff.scipy.quirks import fitpack_classes, fitpack_functions
from autodiff.staging.adapt.calls import callee
from autodiff.staging.adapt.replacements import replaces
from autodiff.staging.adapt.scipy_calls import leads_to_tracked


@replaces(fitpack_functions.splev)
def _values(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    t, c, k = tck
    if np.ndim(c[0]):  # a curve, with coefficients for each coordinate
        return [_values(x, (t, each, k), der, ext) for each in c]
    if not 0 <= der <= k or ext not in range(4):
        raise ValueError(f"splev needs 0 <= der <= {k} and ext in (0, 1, 2, 3), not {der} and {ext}.")
    x, t, c = map(as_inexact, (x, t, c))
    is_beyond = (x < t[k]) | (x > t[-1 - k])
    if ext == 2:
        require(~is_beyond, "Found x value not in the domain")
    value = spline_values(t, c, k, _clamped(x, t, k) if ext == 3 and not der else x, der, True)
    return np.where(is_beyond & (ext == 1), 0.0, value)


def _clamped(x: Array, t: Array, k: int) -> Array:
    """On an edge the slope is that of the inside, where `np.clip` would halve it."""
    return np.where(x < t[k], t[k], np.where(x > t[-1 - k], t[-1 - k], x))


@replaces(fitpack_functions.splint)
def _integral(a: Any, b: Any, tck: Any, full_output: int = 0) -> Array:
    if full_output or np.ndim(tck[1][0]):
        raise LostDerivativeError("With tracked values, splint takes one spline, and gives no full output.")
    t, c, k = as_inexact(tck[0]), as_inexact(tck[1]), tck[2]
    padded = np.pad(c[: len(t)], (0, max(len(t) - len(c), 0)))
    ends = _values(as_array([a, b]), callee(fitpack_functions.splantider)((t, padded, k)), ext=3)
    return ends[1] - ends[0]


def _through(name: str, x: Any, y: Any, t: Array, k: int, smoothing: Any) -> tuple[Array, Array]:
    """The knots and coefficients of the spline through the data, for which FITPACK chose the knots `t`."""
    if leads_to_tracked([smoothing]) or smoothing != 0:
        raise LostDerivativeError(
            f"{name} has a derivative in its data only with s=0, and if it is not periodic ({user_line()}).\n"
            "To smooth, use make_lsq_spline with fixed knots."
        )
    x = as_inexact(x)
    if leads_to_tracked([x]):
        # The inner knots are the points, or lie midway between them. The outer ones are on the ends.
        inner = (x if k % 2 else 0.5 * (x[1:] + x[:-1]))[(k + 1) // 2 : len(x) - k // 2 - 1]
        ends = [
            np.where(edge == detach(point), point, edge)
            for edge, point in ((t[: k + 1], x[0]), (t[-1 - k :], x[-1]))
        ]
        t = np.concatenate([ends[0], inner, ends[1]])
    return t, callee(interpolate.make_interp_spline)(x, y, k, t, check_finite=False).c


@replaces(fitpack_functions.splrep)
def _representation(x: Any, y: Any, *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(fitpack_functions.splrep).bind(x, y, *args, **kwargs).arguments
    smoothing = 0 if given.get("s") is None and given.get("w") is None else given.get("s")
    if given.get("per") or given.get("t") is not None:
        smoothing = None
    domain = given.get("xb"), given.get("xe")
    t, _, k = on_detached(fitpack_functions.splrep, x, np.zeros(len(y)), None, *domain, given.get("k", 3))
    t, c = _through("splrep", x, y, t, k, smoothing)
    tck = t, np.pad(c, (0, k + 1)), k
    return (tck, 0.0, -1, fitpack_functions._iermess[-1][0]) if given.get("full_output") else tck


def _initializing(kind: type) -> Any:
    """SciPy's constructor checks the arguments and chooses the knots, with zeros for the values."""
    signature = inspect.signature(kind.__init__)  # type: ignore[misc]

    def initialize(*args: Any, **kwargs: Any) -> None:
        given = signature.bind(*args, **kwargs).arguments
        self, x, y = given["self"], given["x"], given["y"]
        key = "z" if kind is interpolate.RectBivariateSpline else "y"
        smoothing = given.get("s", None if kind is interpolate.UnivariateSpline else 0)
        on_detached(kind.__init__, **given | {key: np.zeros(as_array(given[key]).shape)})  # type: ignore[misc]
        if key == "y":
            t, _, k = self._eval_args
            t, c = _through(kind.__name__, x, y, t, k, smoothing)
            self._eval_args = t, np.pad(c, (0, k + 1)), k
            self._data = (*self._data[:8], *self._eval_args[:2], *self._data[10:])
        else:
            tx, c = _through(kind.__name__, np.ravel(x), given["z"], self.tck[0], self.degrees[0], smoothing)
            ty, c = _through(kind.__name__, np.ravel(y), c.T, self.tck[1], self.degrees[1], smoothing)
            self.tck = tx, ty, c.T.ravel()

    return initialize


for _name in ("UnivariateSpline", "InterpolatedUnivariateSpline", "RectBivariateSpline"):
    replaces(getattr(interpolate, _name).__init__)(_initializing(getattr(interpolate, _name)))


_SURFACE = fitpack_classes._BivariateSplineBase.__call__


@replaces(_SURFACE)
def _surface(self: Any, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Array:
    """Beyond its domain, a surface has the value at the nearest point of the edge."""
    x, y, (*knots, c), degrees = as_inexact(x), as_inexact(y), self.tck[:3], self.degrees
    blank = copy.copy(self)
    blank.tck = *[np.arange(float(len(t))) for t in knots], np.zeros(c.shape)
    shape = _SURFACE(blank, np.zeros(x.shape), np.zeros(y.shape), dx, dy, grid).shape  # with SciPy's checks
    points = (x.ravel(), y.ravel()) if grid else np.broadcast_arrays(x, y)
    for at in points if grid else ():
        require(np.diff(at) >= 0, "x and y must be increasing when `grid` is True")
    taps = [basis(t, k, _clamped(at, t, k), nu) for t, k, at, nu in zip(knots, degrees, points, (dx, dy))]
    c = c.reshape(len(knots[0]) - degrees[0] - 1, -1)
    return (along_axes if grid else at_points)(c, taps).reshape(shape)
