"""`scipy.special` with derivatives.

SciPy's ufuncs dispatch to us, so they are served here as they are, and importing this module registers
their rules. What is defined here are the functions that SciPy writes in Python, which cannot dispatch.

Examples
--------
>>> import autodiff as ad
>>> from scipy import special
>>> print(ad.grad(special.expit)(0.0))
0.25
"""

# ruff: noqa: F401
from autodiff.scipy.namespace import fall_through as _fall_through
from autodiff.scipy.special import (
    bessel,
    distributions,
    elliptic,
    error_functions,
    hypergeometric,
    incomplete,
    logarithms,
    waves,
)
from autodiff.scipy.special.gamma_functions import factorial, multigammaln, polygamma
from autodiff.scipy.special.log_sums import log_softmax, logsumexp, softmax
from autodiff.scipy.special.spherical import (
    legendre_p,
    sph_harm_y,
    sph_legendre_p,
    spherical_in,
    spherical_jn,
    spherical_kn,
    spherical_yn,
)

__all__ = """factorial legendre_p log_softmax logsumexp multigammaln polygamma softmax sph_harm_y
    sph_legendre_p spherical_in spherical_jn spherical_kn spherical_yn""".split()
__getattr__, __dir__ = _fall_through(
    "scipy.special",
    globals(),
    adapted="""chebyt chebyu comb gegenbauer genlaguerre h1vp h2vp hermite hermitenorm ivp jacobi jvp kvp
    laguerre lambertw legendre perm softplus yvp zeta""",
)
