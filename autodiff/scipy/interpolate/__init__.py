"""`scipy.interpolate` with derivatives, in the data and in the point.

Its own code runs as under `adapt`, on rules for its compiled routines.

Examples
--------
>>> import autodiff as ad
>>> cubic = ad.scipy.interpolate.CubicSpline([0, 1, 2, 3], [0, 1, 8, 27])
>>> print(round(ad.grad(cubic)(2.0), 9))
12.0
"""

from autodiff.scipy.interpolate import fitpack, multivariate, piecewise  # noqa: F401
from autodiff.scipy.namespace import fall_through as _fall_through

__getattr__, __dir__ = _fall_through(
    "scipy.interpolate",
    globals(),
    adapted="""Akima1DInterpolator BSpline BarycentricInterpolator CubicHermiteSpline CubicSpline
    InterpolatedUnivariateSpline KroghInterpolator LinearNDInterpolator NdBSpline NearestNDInterpolator
    PPoly PchipInterpolator RBFInterpolator Rbf RectBivariateSpline RegularGridInterpolator UnivariateSpline
    griddata interp1d interpn make_interp_spline make_lsq_spline pchip_interpolate splev splint splrep""",
)
