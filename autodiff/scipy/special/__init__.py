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

from autodiff.scipy.namespace import fall_through as _fall_through
from autodiff.scipy.special import bessel, error_functions, incomplete, logarithms  # noqa: F401
from autodiff.scipy.special.gamma_functions import multigammaln, polygamma
from autodiff.scipy.special.log_sums import log_softmax, logsumexp, softmax
from autodiff.scipy.special.spherical import spherical_in, spherical_jn, spherical_kn, spherical_yn

__all__ = [
    "log_softmax", "logsumexp", "multigammaln", "polygamma", "softmax", "spherical_in", "spherical_jn",
    "spherical_kn", "spherical_yn",
]  # fmt: skip
__getattr__, __dir__ = _fall_through("scipy.special", globals())
