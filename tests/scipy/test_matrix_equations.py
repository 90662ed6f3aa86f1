"""Matrix functions, structured systems and partial spectra, in code that imports SciPy itself."""

import numpy as np
import pytest
import scipy.linalg as la

from tests.scipy.adapted import check_adapted

X = np.array([[2.3, -0.4, 0.7], [0.1, 1.9, -1.2], [0.6, 0.8, 1.4]])
B = np.array([[1.0, 0.2], [0.0, 1.0], [0.5, -0.3]])


def gram(x):
    return x @ x.conj().T + np.eye(len(x))


def mixed(x):
    return x + 0.3j * x.T


def riccati(solver, x, **options):
    return solver(x, x[:, :2] + B, gram(x), gram(x[:2]), **options)


def real_vectors(x):
    return la.eig(gram(x), gram(x.T))


CASES = {
    "logm": lambda x: (la.logm(x), la.logm(gram(x)), la.logm(mixed(x))),
    "logm, repeated eigenvalues": lambda x: la.logm(np.eye(3) + x - X),
    "logm, negative eigenvalue": lambda x: la.logm(gram(x) - 5 * np.eye(3)),
    "fractional power": lambda x: (la.fractional_matrix_power(x, x[1, 0]), la.fractional_matrix_power(x, -2)),
    "solve_toeplitz": lambda x: (la.solve_toeplitz(x[0], x[1]), la.solve_toeplitz((mixed(x)[0], x[2]), x)),
    "discrete Lyapunov": lambda x: [
        la.solve_discrete_lyapunov(a / 4, x.T, method)
        for a in (x, mixed(x))
        for method in ("direct", "bilinear")
    ],
    **{
        f"{solver.__name__}, {kind}": lambda x, solver=solver, f=f: f(solver, x)
        for solver in (la.solve_continuous_are, la.solve_discrete_are)
        for kind, f in {
            "real": riccati,
            "complex": lambda solver, x: riccati(solver, mixed(x)),
            "descriptor": lambda solver, x: riccati(solver, x, e=np.eye(3) + x / 5, s=x[:, 1:] / 9),
        }.items()
    },
    "eigh, subset": lambda x: (
        la.eigh(gram(x), subset_by_index=[1, 2]),
        la.eigh(gram(x), gram(x.T), subset_by_index=[0, 0]),
        la.eigh(gram(x), subset_by_value=[5, 99], eigvals_only=True),
    ),
    "eig, generalised": lambda x: (la.eigvals(x, gram(x)), real_vectors(x)),
    "eigh_tridiagonal": lambda x: (
        la.eigh_tridiagonal(x[0], x[1, 1:]),
        la.eigh_tridiagonal(x.ravel(), x.T.ravel()[1:], select="i", select_range=(1, 3)),
        la.eigvalsh_tridiagonal(x[0], x[1, 1:], lapack_driver="sterf"),
    ),
    "eig_banded": lambda x: (la.eig_banded(x[:2]), la.eigvals_banded(mixed(x), lower=True)),
    **{
        name: lambda x, name=name: getattr(la, name)(x / 3)
        for name in "cosm sinm tanm coshm sinhm tanhm polar".split()
    },
    "pinvh": lambda x: la.pinvh(gram(x)),
    "circulant": lambda x: la.circulant(x[0]),
    "solve_circulant": lambda x: la.solve_circulant(x[0], x[1]),
    "hankel": lambda x: la.hankel(x[0], x[1]),
    "companion": lambda x: la.companion(x[0]),
    "convolution_matrix": lambda x: la.convolution_matrix(x[0], 4),
    "khatri_rao": lambda x: la.khatri_rao(x, x.T),
    "matmul_toeplitz": lambda x: la.matmul_toeplitz((x[0], x[1]), x),
    "orthogonal_procrustes": lambda x: la.orthogonal_procrustes(x, gram(x)),
}


@pytest.mark.parametrize("name", CASES)
def test_against_differences(name):
    check_adapted(CASES[name], X)
