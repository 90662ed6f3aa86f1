"""`scipy.stats` with derivatives. Its own code runs as under `adapt`, on the rules of `scipy.special`.

Examples
--------
>>> import autodiff as ad
>>> print(ad.grad(lambda mean: ad.scipy.stats.norm(mean, 2.0).logpdf(1.0))(0.0))
0.25
"""

from autodiff.scipy.namespace import fall_through as _fall_through
from autodiff.scipy.stats import multivariate, special_cases, univariate  # noqa: F401

CONTINUOUS = """alpha arcsine beta betaprime bradford burr burr12 cauchy chi chi2 cosine dgamma dweibull
    expon exponnorm exponpow exponweib f fatiguelife fisk foldcauchy foldnorm gamma genextreme gengamma
    genlogistic gennorm genpareto gibrat gompertz gumbel_l gumbel_r halfcauchy halflogistic halfnorm
    hypsecant invgamma invgauss invweibull johnsonsb johnsonsu laplace laplace_asymmetric levy loggamma
    logistic loglaplace lognorm loguniform lomax maxwell moyal nakagami norm pareto pearson3 powerlaw
    rayleigh rice semicircular skewnorm t trapezoid triang truncexpon truncnorm truncpareto uniform vonmises
    wald weibull_max weibull_min"""
DISCRETE = "bernoulli betabinom binom boltzmann dlaplace geom logser nbinom planck poisson skellam zipf"
_OTHERS = """Covariance Normal Uniform dirichlet dirichlet_multinomial gaussian_kde invwishart matrix_normal
    multinomial multivariate_normal multivariate_t wishart"""
_SUMMARIES = """boxcox boxcox_llf chisquare circmean circstd circvar describe differential_entropy entropy
    f_oneway gmean gstd gzscore hmean iqr kurtosis linregress median_abs_deviation moment pearsonr pmean
    scoreatpercentile sem skew tmean trim_mean tstd ttest_1samp ttest_ind ttest_rel tvar variation
    wasserstein_distance yeojohnson zmap zscore"""

__getattr__, __dir__ = _fall_through(
    "scipy.stats", globals(), f"{CONTINUOUS} {DISCRETE} {_OTHERS} {_SUMMARIES}"
)
