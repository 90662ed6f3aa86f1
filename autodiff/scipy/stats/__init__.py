"""`scipy.stats` with derivatives of densities and distribution functions. All else is SciPy's own.

Examples
--------
>>> import autodiff as ad
>>> print(ad.grad(lambda mean: norm(mean, 2.0).logpdf(1.0))(0.0))
0.25
"""

from scipy import stats as _stats

from autodiff.scipy.namespace import fall_through as _fall_through
from autodiff.scipy.stats.multivariate import dirichlet, multivariate_normal
from autodiff.scipy.stats.univariate import beta, chi2, gamma, norm, poisson, t
from autodiff.staging.adapt.replacements import adopts as _adopts

__all__ = ["beta", "chi2", "dirichlet", "gamma", "multivariate_normal", "norm", "poisson", "t"]
__getattr__, __dir__ = _fall_through("scipy.stats", globals())

_OURS = {type(getattr(_stats, name)): globals()[name] for name in __all__}
_adopts(*_OURS)(lambda theirs: _OURS[type(theirs)])
_adopts(type(_stats.norm()), type(_stats.poisson(1)))(
    lambda frozen: _OURS.get(type(frozen.dist), frozen.dist)(*frozen.args, **frozen.kwds)
)
_adopts(type(_stats.dirichlet([1, 1])))(lambda frozen: dirichlet(frozen.alpha))
_adopts(type(_stats.multivariate_normal()))(
    lambda frozen: multivariate_normal(frozen.mean, frozen.cov, frozen.allow_singular)
)
