"""The multivariate normal and Dirichlet distributions."""

import math
from typing import Any, NoReturn

import numpy as np
from scipy import special, stats

from autodiff.core.errors import user_line
from autodiff.core.spaces import Array
from autodiff.primitives.checks import require
from autodiff.primitives.elementwise import detach
from autodiff.scipy.stats.distribution import Distribution
from autodiff.scipy.stats.univariate import double

_NEGLIGIBLE = 1e6 * np.finfo(float).eps  # SciPy drops a direction with a smaller share of the variance


def _normal_parameters(mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> tuple[Array, Array]:
    """The mean as a vector, and the covariance as a matrix, from any of the forms that SciPy takes."""
    cov = double(1 if cov is None else cov.covariance if isinstance(cov, stats.Covariance) else cov)
    mean = np.zeros(cov.shape[0] if cov.ndim > 1 else 1) if mean is None else double(mean)
    size = mean.size
    if size == 1:
        mean, cov = np.reshape(mean, 1), np.reshape(cov, (1, 1))
    if mean.ndim != 1 or cov.shape != (size,) * cov.ndim or cov.ndim > 2:
        raise ValueError(f"A mean of shape {mean.shape} does not go with a covariance of shape {cov.shape}.")
    cov = cov if cov.ndim == 2 else cov * np.eye(size)
    if allow_singular:
        variances = np.linalg.eigvalsh(detach(cov))
        require(
            variances[0] > _NEGLIGIBLE * variances[-1],
            "On tracked values, multivariate_normal needs a covariance of full rank, even with "
            "allow_singular=True. Add a small multiple of the identity to it.",
        )
    return mean, cov


def _normal_logpdf(x: Any, mean: Array, cov: Array) -> Array:
    x, size = double(x), mean.size
    offsets = (x[:, None] if x.ndim == 1 and size == 1 else x) - mean
    factor = np.linalg.cholesky(cov)  # like SciPy, it reads the lower triangle
    whitened = np.linalg.solve(factor, offsets.reshape(-1, size).T)
    distances = np.sum(whitened * whitened, axis=0).reshape(offsets.shape[:-1])
    constant = np.sum(np.log(np.diagonal(factor))) + 0.5 * size * math.log(2 * math.pi)
    return np.squeeze(-0.5 * distances - constant)[()]


def _normal_cdf(*args: Any) -> NoReturn:
    raise TypeError(
        f"The cdf and logcdf of multivariate_normal have no derivative ({user_line()}).\n"
        "SciPy estimates them by random sampling. For independent components, multiply norm.cdf of each."
    )


multivariate_normal = Distribution(
    stats.multivariate_normal,
    _normal_parameters,
    {
        "logpdf": _normal_logpdf,
        "pdf": lambda *args: np.exp(_normal_logpdf(*args)),
        "cdf": _normal_cdf,
        "logcdf": _normal_cdf,
    },
)


def _dirichlet_logpdf(x: Any, alpha: Any) -> Array:
    """The components run along the first axis of `x`, and the last of them may be left out."""
    x, alpha = double(x), double(alpha)
    if alpha.ndim != 1 or not x.ndim or alpha.size - x.shape[0] not in (0, 1):
        raise ValueError(
            f"dirichlet needs a vector alpha as long as x or one longer: {alpha.shape}, {x.shape}."
        )
    if x.shape[0] < alpha.size:
        x = np.concatenate([x, 1.0 - np.sum(x, axis=0, keepdims=True)])
    powers = (alpha - 1.0).reshape(-1, *[1] * (x.ndim - 1))
    require(~(alpha <= 0), "All parameters of dirichlet must be greater than 0.")
    require(~((x < 0) | (x > 1)), "Each entry of x in dirichlet must lie between 0 and 1.")
    require(
        (x != 0) | (powers >= 0),
        "An entry of x in dirichlet must be positive if its alpha is below 1.",
    )
    require(~(abs(np.sum(x, axis=0) - 1.0) > 1e-9), "The entries of x in dirichlet must sum to 1.")
    log_beta = np.sum(special.gammaln(alpha)) - special.gammaln(np.sum(alpha))
    return np.squeeze(np.sum(special.xlogy(powers, x), axis=0) - log_beta)[()]


dirichlet = Distribution(
    stats.dirichlet,
    lambda alpha: (alpha,),
    {"logpdf": _dirichlet_logpdf, "pdf": lambda *args: np.exp(_dirichlet_logpdf(*args))},
)
