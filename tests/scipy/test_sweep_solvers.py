"""Ordinary calls of SciPy's sparse matrices, solvers, integrals and linear algebra.

See `tests.scipy.calls` for the variables. In a case, K is a regular sparse matrix and S a positive definite
one.
"""

import re

import pytest

from tests.scipy.calls import check_call

SHORT = {
    "K": "sparse.csc_array((y, (I, J)))",
    "S": "sparse.diags([-p, 1 + y, -p], [-1, 0, 1], shape=(9, 9), format='csr')",
    "G": "(m @ m.T + np.eye(3))",
    "sl": "sparse.linalg",
    "FIT": "xtol=1e-15, ftol=1e-15, gtol=1e-15",
}
MATRICES = """
sparse.csr_matrix((x, (I, J)), shape=(5, 4))
sparse.csc_matrix((x, I, [0, 2, 5, 9])) @ u
sparse.coo_array((x * np.exp(1j * y), (I, J))).conj().T
sparse.dia_array((A[:3], [-1, 0, 2]), shape=(7, 7)).tocsr()
sparse.bsr_array((x.reshape(1, 3, 3), [1], [0, 1]), shape=(3, 6)) @ A
sparse.csr_array(m, dtype=complex) @ v
sparse.lil_matrix(A)[1:4, ::2]
sparse.dok_array(m)[1, 2]
sparse.diags([x[1:], y, x[1:]], [-1, 0, 1]) @ t
sparse.diags_array(1 / y) @ S
sparse.spdiags(A[:2], [0, 1], 7, 7).T
sparse.eye(9) - p * S
sparse.kron(sparse.eye(2), K) + sparse.kron(K, sparse.eye(2))
sparse.kronsum(K, K.T, format="csr")
sparse.bmat([[K, K.T], [None, a * sparse.eye(4)]], format="csr")
sparse.block_array([[S, x[:, None]], [x[None], None]])
sparse.hstack([K, K @ K]).tocsr()[:, 2:6]
sparse.vstack([S, sparse.csr_array(t[None])])
sparse.block_diag([m, K])
sparse.triu(K, 1) + sparse.tril(K).T
sparse.find(K)
(K + K.T) / 2
K.multiply(K.T), K.multiply(x[:4])
K.power(p), K.log1p(), K.tanh()
K.sum(axis=0), K.mean(axis=1), K.max(), K.trace()
np.asarray(sparse.csr_matrix(K).sum(axis=1)).ravel()
sparse.csr_matrix(K) * x[:4], sparse.csr_matrix(K) ** 2
K.todense(), K.diagonal(1), K.data
K[[3, 0]][:, [1, 0]], K[I, J]
K.reshape(8, 2).tocsr()
A.T @ S[:6], S.dot(P)
sparse.csgraph.laplacian(K + K.T, normed=True)
"""
SPARSE_SOLVES = """
sl.spsolve(K, x[:4])
sl.spsolve(S, P, permc_spec="MMD_AT_PLUS_A")
sl.spsolve(S + 1j * a * sparse.eye(9), x0)
sl.spsolve(sparse.csc_matrix(m), v)
sl.spsolve(S[1:-1, 1:-1], x[1:-1])
sl.splu(K).solve(Q, "T")
sl.factorized(S.tocsc())(x)
sl.spsolve_triangular(sparse.tril(S, format="csr"), P, unit_diagonal=True)
sl.inv(K)
sl.cg(S, x, x0=t, **TIGHT)
sl.gmres(K, x[:4], restart=4, **TIGHT)
sl.bicg(K, x[:4], **TIGHT), sl.cgs(K, x[:4], **TIGHT)
sl.bicgstab(S + 1j * sparse.diags(t), x, **TIGHT)
sl.qmr(S, x, **TIGHT), sl.tfqmr(S, x, **TIGHT), sl.gcrotmk(S, x, **TIGHT), sl.lgmres(S, x, **TIGHT)
sl.minres(S, x, shift=p, rtol=1e-14)
sl.cg(G, v, **TIGHT)
sl.cg(sl.aslinearoperator(S), x, **TIGHT)
sl.lsmr(S[:, :4], x, atol=1e-15, btol=1e-15, maxiter=99)[0]
sl.eigsh(S, 2, which="LA")[0]
sl.eigsh(S, 3, sigma=0)[1] ** 2
sl.eigsh(S, 2, M=sparse.diags(1 + t), which="SM", return_eigenvectors=False)
sl.svds(K, 2, return_singular_vectors=False)
sl.expm_multiply(-a * S, P)
abs(sl.expm_multiply(-1j * S, x0, start=0, stop=2, num=4)) ** 2
sl.expm(K), sl.matrix_power(K, 3)
sl.norm(S), sl.norm(K, 1)
"""
ROOTS = """
optimize.brentq(lambda z: np.cos(z) - p * z, 0, 2)
optimize.brenth(lambda z, c: z * np.exp(z) - c, 0, b, args=(a,))
optimize.brentq(lambda r: np.sum(y / (1 + r) ** np.arange(9)) - 4, 0, 9)
optimize.brentq(lambda z: special.erf(z) - p, -3, 3)
optimize.brentq(lambda z: stats.gamma.cdf(z, a) - p, 1e-3, 9)
optimize.brentq(lambda z: np.interp(z, t, np.cumsum(y)) - 5, 0, 1)
optimize.brentq(lambda z: integrate.quad(lambda w: np.exp(-p * w * w), 0, z)[0] - 1, 0, 9)
optimize.bisect(lambda z: z**3 - a, 0, 2, xtol=1e-15)
optimize.ridder(lambda z: np.log(z) - p, 1, 2, xtol=1e-15)
optimize.toms748(lambda z: np.tanh(z) - p, 0, 2)
optimize.newton(lambda z: z - p * np.sin(z) - a, a, tol=1e-13)
optimize.newton(lambda z: z**3 - y, np.ones(9), lambda z: 3 * z**2, fprime2=lambda z: 6 * z)
optimize.root_scalar(lambda z: z**2 - b, x0=1, x1=2, xtol=1e-13).root
optimize.fixed_point(lambda z: np.sqrt(a + z), 1.0, xtol=1e-13)
optimize.fsolve(lambda z: [z[0] ** 2 + z[1] ** 2 - b, z[0] - p * z[1]], [1, 1], xtol=1e-12)
optimize.fsolve(lambda z: S @ z + z**3 - x, np.zeros(9), xtol=1e-12)
optimize.fsolve(lambda z, c: z**3 - c, np.ones(3), (u,), lambda z, c: np.diag(3 * z**2), xtol=1e-12)
optimize.root(lambda z: (G @ z - v, G), np.zeros(3), jac=True).x
optimize.root(lambda z: z + np.tanh(z) - m, np.zeros((3, 3)), method="df-sane", tol=1e-14).x
optimize.newton_krylov(lambda z: S @ z + np.sin(z) - x, np.zeros(9), f_tol=1e-13)
optimize.broyden1(lambda z: z + p * np.cos(z[::-1]) - u, np.zeros(3), f_tol=1e-13)
optimize.anderson(lambda z: z - p * np.cos(z), 0.1, f_tol=1e-13)
"""
MINIMA = """
optimize.minimize(lambda z: z @ G @ z - v @ z, np.zeros(3), jac=lambda z: 2 * G @ z - v, tol=1e-12).x
optimize.minimize(lambda z: optimize.rosen(z - u), np.ones(3), method="Nelder-Mead", tol=1e-11).x
optimize.minimize(lambda z: np.sum((z - x) ** 2) + z[0] * z[1], t0, bounds=[(0, a)] * 9, tol=1e-15).fun
optimize.minimize(lambda z: z @ (z + v), u0, constraints={"type": "eq", "fun": lambda z: z @ u}, tol=1e-15).x
optimize.minimize(lambda z: -np.sum(stats.norm.logpdf(x, z[0], np.exp(z[1]))), [0, 0], tol=1e-12).x
optimize.minimize_scalar(lambda z: (z - a) ** 2 + np.exp(p * z), tol=1e-12).x
optimize.minimize_scalar(lambda z: a / z + b * z, bounds=(0.1, 5), method="bounded").fun
optimize.fminbound(lambda z: np.cos(a * z), 0, 3, xtol=1e-12)
optimize.brent(lambda z: np.cosh(z - p), tol=1e-12), optimize.golden(lambda z: (z - a) ** 2, tol=1e-12)
optimize.fmin_l_bfgs_b(lambda z: (np.sum((z - v) ** 2), 2 * (z - v)), u0, bounds=[(0, 1)] * 3)[:2]
optimize.fmin_bfgs(lambda z: np.sum((z - v) ** 2), u0, lambda z: 2 * (z - v), disp=False)
optimize.fmin_slsqp(lambda z: z @ z, u0, eqcons=[lambda z: z @ v - a], acc=1e-14, iprint=0)
optimize.least_squares(lambda z: z[0] * np.exp(z[1] * t) - y, [1, 0], method="lm", FIT).x
optimize.least_squares(lambda z: z[0] + z[1] * t - x, [1, 0], loss="cauchy", f_scale=a, FIT).cost
optimize.least_squares(lambda z: A.T[:, :3] @ z - x[:7], np.zeros(3), bounds=(-p, p / 9), FIT).x
optimize.leastsq(lambda z: z[0] + z[1] * t - x, [1, 0], full_output=True, FIT)[:2]
optimize.curve_fit(lambda w, c, k: c * np.exp(k * w), t, y, FIT)
optimize.curve_fit(lambda w, c: c * w**a, y, x, sigma=np.diag(y) + p, absolute_sigma=True, FIT)
optimize.curve_fit(lambda w, c, k: c + k * w[0] * w[1], P.T, y, bounds=(0, [1, 9]), FIT)[0]
optimize.nnls(P, x), optimize.nnls(A.T, x[:7])
optimize.lsq_linear(P, x, bounds=(-p, p), method="bvls").x
optimize.linprog(u, A_eq=[y[:3]], b_eq=[b], bounds=(0, 1.5)).x
"""
INTEGRALS = """
integrate.quad(lambda z: np.exp(-a * z * z), -np.inf, np.inf)[0]
integrate.quad(np.sin, p, a)[0]
integrate.quad(lambda z, k: special.j0(k * z), 0, b, args=(a,))[0]
integrate.quad(lambda z: np.polyval(v, z), -p, 1)[0]
integrate.quad(lambda z: max(z - p, 0.0), 0, 1, points=[p])[0]
integrate.quad(lambda z: np.exp(a * z), 0, 1, weight="cauchy", wvar=0.3)[0]
integrate.quad_vec(lambda z: np.cos(m * z), 0, a)[0]
integrate.nquad(lambda z, w: z**w, [[p, 1]], (a,))[0]
integrate.fixed_quad(np.exp, p, b, n=6)[0]
integrate.trapezoid(A, t[:6], axis=0)
integrate.simpson(x, x=t), integrate.simpson(A, dx=p, axis=0)
integrate.cumulative_trapezoid(x, t, initial=0)
integrate.cumulative_simpson(A, dx=a)
integrate.romb(x, p)
"""
LINEAR_ALGEBRA = """
linalg.logm(G), linalg.logm(linalg.expm(m / 2))
linalg.fractional_matrix_power(G, -0.5)
linalg.eigh(m + m.T, G)
linalg.eigh(G, subset_by_index=[0, 1])
linalg.eigvalsh(m + m.T, G, subset_by_index=[2, 2])
linalg.eigvals(m, G)
linalg.eigh_tridiagonal(x, y[1:])
linalg.eigh_tridiagonal(x, y[1:], select="v", select_range=(-1, 1))
linalg.eigvalsh_tridiagonal(x, y[1:], select="i", select_range=(0, 2))
linalg.eig_banded(A[:3], lower=True), linalg.eigvals_banded(A[:2])
linalg.solve_toeplitz((y, x), t)
linalg.matmul_toeplitz(x, P)
linalg.solve_circulant(y, x), linalg.circulant(v), linalg.hankel(v)
linalg.solve_continuous_lyapunov(m - 3 * np.eye(3), -G)
linalg.solve_discrete_lyapunov(m / 4, np.outer(v, v))
linalg.solve_continuous_are(m, v[:, None], np.diag(u), a)
linalg.solve_discrete_are(m, A[:3, :2], G, b * np.eye(2))
linalg.polar(m), linalg.cosm(m), linalg.pinvh(G)
"""


def cases(*groups):
    return [line for group in groups for line in group.strip().splitlines()]


def spelled_out(case):
    return re.sub(rf"\b({'|'.join(SHORT)})\b", lambda match: SHORT[match[0]], case)


@pytest.mark.parametrize("case", cases(MATRICES, SPARSE_SOLVES, ROOTS, INTEGRALS, LINEAR_ALGEBRA))
def test_call(case):
    check_call(spelled_out(case))


@pytest.mark.parametrize("case", cases(MINIMA))
def test_call_of_a_minimiser(case):
    """A minimum is found to half the digits, so its differences need a long step."""
    check_call(spelled_out(case), tolerance=1e-4, step=3e-3)
