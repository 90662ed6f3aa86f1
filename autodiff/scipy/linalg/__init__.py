"""A drop-in for `scipy.linalg`. Plain arrays go straight to SciPy, and so do the names not defined here.

The ``overwrite_*`` options permit SciPy to destroy an input. A tracked input is never destroyed.

Examples
--------
>>> import numpy as np, autodiff as ad
>>> from autodiff.scipy import linalg
>>> ad.grad(lambda a: linalg.expm(a)[0, 1])(np.zeros((2, 2)))
array([[0., 1.],
       [0., 0.]])
"""

from autodiff.scipy.linalg.banded_spectra import (
    eig_banded,
    eigh_tridiagonal,
    eigvals_banded,
    eigvalsh_tridiagonal,
)
from autodiff.scipy.linalg.decompositions import (
    eig,
    eigh,
    eigvals,
    eigvalsh,
    lstsq,
    norm,
    pinv,
    qr,
    svd,
    svdvals,
)
from autodiff.scipy.linalg.equations import (
    solve_continuous_are,
    solve_discrete_are,
    solve_discrete_lyapunov,
    solve_toeplitz,
)
from autodiff.scipy.linalg.matrices import (
    block_diag,
    circulant,
    expm,
    fractional_matrix_power,
    hankel,
    logm,
    sqrtm,
    toeplitz,
)
from autodiff.scipy.linalg.systems import (
    det,
    inv,
    solve,
    solve_banded,
    solve_continuous_lyapunov,
    solve_sylvester,
    solveh_banded,
)
from autodiff.scipy.linalg.triangular import (
    cho_factor,
    cho_solve,
    cholesky,
    lu,
    lu_factor,
    lu_solve,
    solve_triangular,
)
from autodiff.scipy.namespace import fall_through

__all__ = [
    "block_diag", "cho_factor", "cho_solve", "cholesky", "circulant", "det", "eig", "eig_banded", "eigh",
    "eigh_tridiagonal", "eigvals", "eigvals_banded", "eigvalsh", "eigvalsh_tridiagonal", "expm",
    "fractional_matrix_power", "hankel", "inv", "logm", "lstsq", "lu", "lu_factor", "lu_solve", "norm",
    "pinv", "qr", "solve", "solve_banded", "solve_continuous_are", "solve_continuous_lyapunov",
    "solve_discrete_are", "solve_discrete_lyapunov", "solve_sylvester", "solve_toeplitz", "solve_triangular",
    "solveh_banded", "sqrtm", "svd", "svdvals", "toeplitz",
]  # fmt: skip
_ADAPTED = """companion convolution_matrix coshm cosm khatri_rao matmul_toeplitz
orthogonal_procrustes pinvh polar sinhm sinm solve_circulant tanhm tanm"""
__getattr__, __dir__ = fall_through("scipy.linalg", globals(), _ADAPTED)
