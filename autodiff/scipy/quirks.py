"""The private names of SciPy that our rules attach to, or call.

SciPy may move any of them in its next release. A name that is gone then costs only the functions that need
it, which raise an error that says so. `tests/scipy/test_quirks.py` fails as soon as one is missing.
"""

from collections.abc import Mapping
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any, NoReturn

import scipy

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.numpy.loading import load

PRIVATE_NAMES: Mapping[str, tuple[str, str]] = {
    "array_api": ("_lib._array_api", "array_namespace np_compat xpx"),
    "barycentric": ("interpolate:BarycentricInterpolator", "_evaluate"),
    "bsplines": ("interpolate._bsplines", "_lsq_solve_qr"),
    "dierckx": ("interpolate._dierckx", "_coloc evaluate_all_bspl evaluate_spline find_interval"),
    "fitpack_classes": ("interpolate._fitpack2", "_BivariateSplineBase"),
    "fitpack_functions": ("interpolate._fitpack_impl", "_iermess splantider splev splint splrep"),
    "interpnd": ("interpolate._interpnd", "NDInterpolatorBase _ndim_coords_from_arrays"),
    "ndbspline": ("interpolate._ndbspline", "make_ndbspl"),
    "ppoly": ("interpolate._ppoly", "evaluate fix_continuity integrate"),
    "rbf_compiled": ("interpolate._rbfinterp_np", "_build_and_solve_system compute_interpolation"),
    "rbf_in_python": ("interpolate._rbfinterp_xp", "_build_and_solve_system compute_interpolation"),
    "regular_grid": ("interpolate._rgi_cython", "evaluate_linear_2d find_indices"),
    "nd_image": (
        "ndimage._nd_image",
        """correlate correlate1d fourier_filter fourier_shift generic_filter geometric_transform rank_filter
        min_or_max_filter min_or_max_filter1d spline_filter1d uniform_filter1d zoom_shift""",
    ),
    "rank_filter_1d": ("ndimage._rank_filter_1d", "rank_filter"),
    "peak_finding": (
        "signal._peak_finding_utils",
        "_local_maxima_1d _peak_prominences _peak_widths _select_by_peak_distance",
    ),
    "signaltools": ("signal._signaltools", "axis_reverse lfilter_zi"),
    "sigtools": ("signal._sigtools", "_medfilt2d"),
    "distance_tables": ("spatial.distance", "_METRIC_ALIAS"),
    "distance_wrap": (
        "spatial._distance_wrap",
        "to_squareform_from_vector_wrap to_vector_from_squareform_wrap",
    ),
    "rigid_transform_compiled": ("spatial.transform._rigid_transform_cy", "*"),
    "rigid_transform_in_python": ("spatial.transform._rigid_transform_xp", "*"),
    "rotation_compiled": ("spatial.transform._rotation_cy", "*"),
    "rotation_in_python": (
        "spatial.transform._rotation_xp",
        "* _from_matrix_orthogonal as_quat as_rotvec from_rotvec pow",
    ),
    "bare_ufuncs": (
        "special._ufuncs",
        """* _beta_pdf _beta_ppf _binom_cdf _binom_pmf _binom_sf _cauchy_isf _cauchy_ppf _cosine_cdf
        _cosine_invcdf _invgauss_isf _invgauss_ppf _lambertw _log1mexp _nbinom_cdf _nbinom_kurtosis_excess
        _nbinom_mean _nbinom_pmf _nbinom_sf _nbinom_skewness _nbinom_variance _ncx2_isf _ncx2_pdf _ncx2_sf
        _riemann_zeta _skewnorm_cdf _skewnorm_isf _skewnorm_ppf _zeta""",
    ),
    "compiled_stats": ("stats._stats", "von_mises_cdf"),
    "extreme_value": ("stats._continuous_distns:genextreme_gen", "_loglogcdf"),
    "morestats": ("stats._morestats", "_boxcox_llf _yeojohnson_transform"),
    "multivariate_stats": (
        "stats._multivariate",
        """_PSD _dirichlet_check_input _dirichlet_check_parameters multivariate_normal_frozen
        multivariate_normal_gen""",
    ),
}
"""Our name for a module or a class within `scipy`, its path, and the members that we use.

A ``*`` takes all the other members too. Each is loaded when it is first imported from here.
"""


class Missing:
    """Stands for a name that the installed SciPy lacks. SciPy never calls it, so its rule lies idle."""

    def __init__(self, path: str) -> None:
        self.__name__ = path

    def __getattr__(self, name: str) -> "Missing":
        return Missing(f"{self.__name__}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise LostDerivativeError(
            f"This derivative needs {self.__name__}, which SciPy {scipy.__version__} lacks ({user_line()}).\n"
            "Upgrade autodiff, or install an earlier SciPy."
        )


def __getattr__(name: str) -> Any:
    if name not in PRIVATE_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    path, listed = f"scipy.{PRIVATE_NAMES[name][0]}", PRIVATE_NAMES[name][1].split()
    try:
        load(path.partition(":")[0])
        found = vars(resolve_name(path))
    except (ImportError, AttributeError):
        found = {}
    members = {key: x for key, x in found.items() if "*" in listed and not key.startswith("__")}
    members |= {key: found.get(key, Missing(f"{path}.{key}")) for key in listed if key != "*"}
    return globals().setdefault(name, SimpleNamespace(**members))
