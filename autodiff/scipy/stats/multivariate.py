"""What SciPy's multivariate distributions and its kernel density estimate are built on."""

import math
from typing import Any, NoReturn

import numpy as np
from scipy import stats
from scipy.linalg import blas

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.primitives.batch import BatchingError
from autodiff.primitives.checks import provided, require
from autodiff.primitives.elementwise import detach
from autodiff.scipy.linalg import solve_triangular
from autodiff.scipy.quirks import multivariate_stats
from autodiff.scipy.spatial.distance import cdist
from autodiff.scipy.special import logsumexp
from autodiff.scipy.stats.univariate import double
from autodiff.staging.adapt.replacements import replaces

_NEGLIGIBLE = 1e6 * np.finfo(float).eps  # SciPy drops a direction with a smaller share of the variance


@replaces(multivariate_stats._PSD.__init__)
def _factor(self: Any, M: Any, lower: bool = True, allow_singular: bool = True, **options: Any) -> None:
    """Factor a covariance. SciPy uses its eigenvectors, which have no derivative where variances repeat."""
    self._M, self._pinv = as_array(M), None
    half = np.tril(double(M) if lower else double(M).T)
    cov = half + np.tril(half, -1).T
    variances, directions = np.linalg.eigh(detach(cov))
    least, size = _NEGLIGIBLE * np.max(abs(variances)), len(cov)
    require(variances[0] >= -least, "A covariance must be positive definite, or at least semidefinite.")
    try:
        self.rank = int(np.sum(variances > least)) if allow_singular else size
    except BatchingError:  # the items of a vmap might differ in rank
        self.rank = size
    message = "A covariance must be positive definite, unless allow_singular is true and there is no vmap."
    if self.rank == size:
        root = np.linalg.cholesky(provided(cov, variances[0] > least, np.linalg.LinAlgError, message))
        self.U, self.log_pdet = np.linalg.inv(root).T, 2.0 * np.sum(np.log(np.diagonal(root)))
    else:
        # Any fixed basis near the range gives a root with that many columns, for all matrices of this rank.
        basis = directions[:, size - self.rank :]
        root = np.linalg.solve(np.linalg.cholesky(basis.T @ cov @ basis), basis.T @ cov).T
        self.U, self.log_pdet = root @ np.linalg.inv(root.T @ root), np.linalg.slogdet(root.T @ root)[1]
    self.eps, self.V = 1e3 * least, directions[:, : size - self.rank]


_NORMALS = multivariate_stats.multivariate_normal_gen, multivariate_stats.multivariate_normal_frozen


@replaces(*[getattr(kind, name) for kind in _NORMALS for name in ("cdf", "logcdf")])
def _normal_cdf(*args: Any, **kwargs: Any) -> NoReturn:
    raise LostDerivativeError(
        f"The cdf and logcdf of multivariate_normal have no derivative ({user_line()}).\n"
        "SciPy estimates them by random sampling. For independent components, multiply norm.cdf of each."
    )


@replaces(blas.dtrsm)
def _triangular_solve(alpha: float, a: Array, b: Array, side: int = 0, lower: bool = False) -> Array:
    """The form of this routine that `invwishart` calls."""
    if side:
        return _triangular_solve(alpha, a.T, b.T, 0, not lower).T
    return alpha * solve_triangular(a, b, lower=lower)


# SciPy's checks for the Dirichlet distribution branch on values, which `vmap` cannot follow.
@replaces(multivariate_stats._dirichlet_check_parameters)
def _concentrations(alpha: Any) -> Array:
    alpha = double(alpha)
    if alpha.ndim != 1:
        raise ValueError(f"The alpha of dirichlet must be a vector, not of shape {alpha.shape}.")
    require(~(alpha <= 0), "All parameters of dirichlet must be greater than 0.")
    return alpha


@replaces(multivariate_stats._dirichlet_check_input)
def _shares(alpha: Array, x: Any) -> Array:
    """The components run along the first axis of `x`, and the last of them may be left out."""
    x = double(x)
    if not x.ndim or alpha.size - x.shape[0] not in (0, 1):
        raise ValueError(f"dirichlet needs an alpha as long as x or one longer: {alpha.shape}, {x.shape}.")
    if x.shape[0] < alpha.size:
        x = np.concatenate([x, 1.0 - np.sum(x, axis=0, keepdims=True)])
    require(~((x < 0) | (x > 1)), "Each entry of x in dirichlet must lie between 0 and 1.")
    require((x.T != 0) | (alpha >= 1), "An entry of x in dirichlet must be positive if its alpha is below 1.")
    require(~(abs(np.sum(x, axis=0) - 1.0) > 1e-9), "The entries of x in dirichlet must sum to 1.")
    return x


@replaces(stats.gaussian_kde.logpdf)
def _log_density(self: Any, x: Any) -> Array:
    points = np.atleast_2d(double(x))
    points = points.T if points.shape == (1, self.d) else points
    if len(points) != self.d:
        raise ValueError(f"points have dimension {len(points)}, dataset has dimension {self.d}")
    asked, data = [np.linalg.solve(self.cho_cov, each).T for each in (points, self.dataset)]
    constant = np.sum(np.log(np.diagonal(self.cho_cov))) + 0.5 * self.d * math.log(2 * math.pi)
    return logsumexp(-0.5 * cdist(asked, data, "sqeuclidean"), 1, self.weights) - constant


replaces(stats.gaussian_kde.evaluate)(lambda self, points: np.exp(_log_density(self, points)))
