"""`scipy.stats` with derivatives of densities and distribution functions. All else is SciPy's own.

Examples
--------
>>> import autodiff as ad
>>> print(ad.grad(lambda mean: norm(mean, 2.0).logpdf(1.0))(0.0))
0.25
"""

from autodiff.scipy.namespace import fall_through as _fall_through
from autodiff.scipy.stats.multivariate import dirichlet, multivariate_normal
from autodiff.scipy.stats.univariate import beta, chi2, gamma, norm, poisson, t

__all__ = ["beta", "chi2", "dirichlet", "gamma", "multivariate_normal", "norm", "poisson", "t"]
__getattr__, __dir__ = _fall_through("scipy.stats", globals())
