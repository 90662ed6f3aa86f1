"""Sparse matrices with tracked entries, in code that imports SciPy itself."""

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.sparse import linalg as sl

import autodiff as ad
from tests.scipy.adapted import check_adapted, flat, slope

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

X = np.array([1.3, -0.4, 0.7, 2.1, 0.9, -1.2, 1.7])
ROWS, COLUMNS = np.array([[0, 1, 2, 3, 0, 2, 0], [0, 1, 2, 3, 2, 1, 0]], np.int32)
FIXED = sp.csr_array([[4.0, 1, 0, 0], [0, 5, 0, 1], [1, 0, 6, 0], [0, 0, 2, 7]])
B = np.array([1.0, -2.0, 0.5, 3.0])


def a(x, kind=sp.csr_array):
    return kind(sp.coo_array((x, (ROWS, COLUMNS)), shape=(4, 4)))


def m(x):
    return a(x, sp.csr_matrix)


def regular(x):
    return sp.csc_array(a(x) + FIXED)


def definite(x, n=12):
    k = np.resize(2 + np.sin(x), n + 1)
    return sp.diags([-k[1:-1], k[:-1] + k[1:], -k[1:-1]], [-1, 0, 1], format="csr")


def assembled(x, kind):
    K = kind((4, 4))
    for e in range(3):
        K[e, e] += x[e]
        K[np.ix_([e, e + 1], [e, e + 1])] += x[e + 3] * np.array([[1.0, -1.0], [-1.0, 1.0]])
    K[0, :] = 0
    K[0, 0] = 1
    return K


def edited(x, kind):
    K = a(x, kind)
    K[1, 3] = x[0] ** 2
    K[2:, 0] = np.array([[1.0], [2.0]]) * x[1]
    K.setdiag(x[:3], 1)
    K *= x[2]
    K += FIXED
    return K


def with_new_data(x):
    K = FIXED.copy()
    K.data = K.data * np.resize(x, 8)
    return K @ B, K.T, K + K, sl.spsolve(K, B)


def with_written_data(x):
    K = a(x)
    K.data[:2] = 0
    K.data *= x[0]
    K.eliminate_zeros()
    return K


def with_shared_data(x):
    data = np.zeros(8)
    K = sp.csr_array((data, FIXED.indices, FIXED.indptr))
    data[1:] = x
    return K


def with_rows_replaced(x):
    K = a(x, sp.lil_array)
    K.rows[1], K.data[1] = [0, 3], [1.0, x[0]]
    return K, K.data[0]


BUILDING = {
    **{
        kind.__name__: lambda x, kind=kind: kind((x, (ROWS, COLUMNS)), shape=(4, 5))
        for kind in (sp.coo_array, sp.csr_array, sp.csc_matrix, sp.bsr_array)
    },
    "compressed": lambda x: sp.csr_matrix((x, [1, 0, 1, 2, 2, 0, 1], [0, 3, 5, 7])),
    "from lists": lambda x: sp.coo_matrix(([x[0], 2.0, x[1] * x[2]], ([0, 1, 0], [1, 1, 1]))),
    "from dense": lambda x: sp.csc_array(np.outer(x, x) * np.tri(7)),
    "dia": lambda x: sp.dia_matrix((np.stack([x, x**2]), [0, -2]), shape=(7, 6)),
    "complex": lambda x: (a(x * (1 + 2j)) @ a(x).T.conj(), a(np.exp(1j * x)).imag, m(1j * x).getH()),
    "diags": lambda x: (sp.diags([x[:3], x[3:], 1.0], [-1, 0, 2], shape=(4, 4)), sp.diags_array(x)),
    "diags of scalars": lambda x: sp.diags([1, -2 * x[0], x[1]], [-1, 0, 1], shape=(5, 5), format="csc"),
    "spdiags": lambda x: sp.spdiags([x, -x], [0, 1], 7, 7),
    "scaled identity": lambda x: (x[0] * sp.eye(3), sp.identity(3, format="csr") / x[1]),
    "kron": lambda x: (sp.kron(a(x), FIXED), sp.kron(sp.eye(2), m(x), "csr"), sp.kron(m(x), [[x[0], 1]])),
    "kronsum": lambda x: sp.kronsum(a(x), definite(x, 3)),
    "bmat": lambda x: (sp.bmat([[a(x), None], [FIXED, a(x).T]]), sp.block_array([[a(x), x[:4, None]]])),
    "stacks": lambda x: (sp.hstack([m(x), FIXED]), sp.vstack((a(x), a(x * x)), format="csr")),
    "block_diag": lambda x: sp.block_diag([a(x), [[x[0]]], FIXED]),
    "triangles": lambda x: (sp.tril(a(x)), sp.triu(m(x), k=1), sp.find(a(x))[2]),
    **{f"assembly by {k.__name__}": lambda x, k=k: assembled(x, k) for k in (sp.lil_matrix, sp.dok_array)},
    **{f"writes to {k.__name__}": lambda x, k=k: edited(x, k) for k in (sp.lil_array, sp.csr_matrix)},
    "new data": with_new_data,
    "shared data": with_shared_data,
    "written data": with_written_data,
    "replaced rows": with_rows_replaced,
}
OPERATIONS = {
    "conversions": lambda x: [a(x).asformat(name) for name in ("csc", "coo", "dia", "bsr", "lil", "dok")],
    "sums": lambda x: (a(x) + a(x).T, FIXED - a(x), a(x, sp.dia_array) + sp.eye(4), sum([a(x), a(x * x)])),
    "dense sums": lambda x: (a(x) + np.ones((4, 4)), np.outer(B, x[:4]) - m(x), FIXED + np.diag(x[:4])),
    "scaling": lambda x: (2 * a(x), m(x) * x[0], -a(x, sp.lil_array) / 3, x[1] * FIXED),
    "products": lambda x: (a(x) @ B, x[:4] @ a(x), m(x) * m(x), FIXED @ a(x) @ FIXED.T, m(x).dot(np.eye(4))),
    "elementwise": lambda x: (a(x) * FIXED, m(x).multiply(x[:4]), FIXED * x[:4, None], a(x) / x[:4]),
    "powers": lambda x: (m(x) ** 3, a(x) ** 2, a(x).power(3), abs(a(x)).sqrt(), a(x).sin(), a(x).expm1()),
    "extremes": lambda x: (a(x).max(), a(x).min(0), m(x).max(axis=1), a(x).maximum(0), a(x).minimum(FIXED)),
    "totals": lambda x: (a(x).sum(), a(x).sum(0), m(x).sum(axis=1), m(x).mean(0), a(x).mean(), a(x).trace()),
    "slices": lambda x: (a(x)[1:3], m(x)[:, [2, 0]], a(x)[[0, 2]][:, 1:], a(x)[0], m(x).getrow(2)),
    "elements": lambda x: (a(x)[0, 0], a(x)[3, 0], m(x)[[0, 2], [2, 1]], a(x).diagonal(), a(x).diagonal(2)),
    "rows": lambda x: list(m(x)),
    "reshape": lambda x: a(x).reshape(2, 8),
    "storage": lambda x: (a(x).data, a(x).indices, a(x).nnz, a(x).tocoo().row, (a(x) @ FIXED).data),
    "np.matrix": lambda x: (
        m(x).sum(1).A1,
        np.asarray(m(x).sum(1)).flatten(),
        m(x).todense() * m(x).todense(),
        m(x).todense()[:, 0].T * m(x),
        np.exp(m(x).todense()).sum(0),
        sp.diags(np.array(1 / m(x).sum(axis=0)).ravel()),
    ),
    "norms, axes": lambda x: [sl.norm(a(x), 1, axis) for axis in ((0, 1), (1, 0), (-1,), np.int64(0))],
    "norms": lambda x: [sl.norm(a(x), order) for order in (None, 1, np.inf)] + [sl.norm(m(x), axis=0)],
}
SOLVES = {
    "spsolve": lambda x: (sl.spsolve(regular(x), B), sl.spsolve(regular(x).tocsr(), np.outer(x[:4], B))),
    "spsolve, complex": lambda x: sl.spsolve(regular(x) + 1j * a(x).T, x[:4]),
    "spsolve, sparse right side": lambda x: (sl.spsolve(regular(x), FIXED.tocsc()), sl.inv(regular(x))),
    "splu": lambda x: [sl.splu(regular(x * (1 + 1j))).solve(x[:4] + 0j, trans) for trans in "NTH"],
    "factorized": lambda x: (solve := sl.factorized(regular(x)))(solve(B) * x[:4]),
    "triangular": lambda x: sl.spsolve_triangular(sp.triu(regular(x), format="csr"), x[:4], lower=False),
    **{
        name: lambda x, name=name: getattr(sl, name)(definite(x), np.resize(x, 12), rtol=1e-13)[0]
        for name in ("cg", "gmres", "bicgstab", "minres", "lgmres")
    },
    "gmres, unsymmetric": lambda x: sl.gmres(regular(x), B, rtol=1e-13)[0],
    "cg, Jacobi": lambda x: sl.cg(K := definite(x), np.ones(12), rtol=1e-13, M=sp.diags(1 / K.diagonal()))[0],
    "gmres, spilu": lambda x: sl.gmres(
        K := regular(x), B, rtol=1e-13, M=sl.LinearOperator((4, 4), sl.spilu(K).solve)
    )[0],
    "cg, no matrix": lambda x: sl.cg(
        sl.LinearOperator((7, 7), lambda v: (3 + x) * v + 0.1 * x * (x @ v)), np.ones(7), rtol=1e-13
    )[0],
    "eigsh": lambda x: (lambda w, v: (w, v**2))(*sl.eigsh(definite(x), 3, which="SA")),
    "eigsh, values": lambda x: sl.eigsh(definite(x), 3, return_eigenvectors=False),
    "eigsh, generalised": lambda x: (lambda w, v: (w, v**2))(
        *sl.eigsh(definite(x), 2, sp.diags(np.resize(2 + x, 12)), sigma=0)
    ),
    "svds": lambda x: (lambda u, s, vh: (s, u * s @ vh))(*sl.svds(definite(x)[:9], 2)),
    "lsqr": lambda x: sl.lsqr(
        definite(x)[:, :5], np.resize(x, 12), x[0], atol=1e-15, btol=1e-15, iter_lim=99
    )[0],
    "expm_multiply": lambda x: (sl.expm_multiply(-regular(x), x[:4]), sl.expm_multiply(1j * m(x), np.eye(4))),
    "expm_multiply, times": lambda x: sl.expm_multiply(a(x), B, start=0.1, stop=x[0], num=3),
    "expm": lambda x: sl.expm(a(x, sp.csc_array)),
}
CASES = BUILDING | OPERATIONS | SOLVES


@pytest.mark.parametrize("name", CASES)
def test_against_differences(name):
    check_adapted(CASES[name], X, replays="dok" not in name)


@pytest.mark.parametrize("name", BUILDING | OPERATIONS)
def test_results_have_scipys_formats_and_shapes(name):
    def forms(result):
        if isinstance(result, tuple | list):
            return [forms(part) for part in result]
        family = isinstance(result, sp.sparray), isinstance(result, sp.spmatrix)
        return (
            getattr(result, "format", None),
            family,
            np.shape(result),
            np.result_type(getattr(result, "dtype", float)),
        )

    seen = []
    ad.jvp(ad.adapt(lambda x: seen.append(forms(CASES[name](x))) or x), (X,), (X,))
    assert seen == [forms(CASES[name](X))]


@pytest.mark.parametrize(
    "build",
    [
        lambda x: sp.csr_array(np.diag(x)),
        lambda x: sp.diags(x).tocsr(),
        lambda x: sp.diags(x + 1) - sp.eye(3),
        lambda x: sp.diags(x) @ sp.eye(3),
        lambda x: sp.diags(x).tolil(),
    ],
)
def test_an_entry_that_is_zero_keeps_its_derivative(build):
    assert_allclose(ad.grad(ad.adapt(lambda x: (build(x) @ B[:3]).sum()))(np.zeros(3)), B[:3])


@pytest.mark.parametrize(
    "name", ["csr_array", "kron", "assembly by lil_matrix", "products", "spsolve", "cg", "expm_multiply"]
)
def test_under_vmap_and_jacobians(name):
    f, points = ad.adapt(lambda x: flat(CASES[name](x))), np.stack([X, 1.1 * X])
    expected = [np.stack([slope(f, x, unit, 1e-3) for unit in np.eye(7)], 1) for x in points]
    assert_allclose(ad.jacobian(f)(X), expected[0], atol=1e-6)
    assert_allclose(ad.vmap(ad.grad(lambda x: f(x).sum()))(points), np.sum(expected, 1), atol=1e-5)


def test_the_backward_pass_reuses_the_factors(monkeypatch):
    calls, gstrf = [], sl._dsolve._superlu.gstrf
    monkeypatch.setattr(sl._dsolve._superlu, "gstrf", lambda *a, **k: calls.append(1) or gstrf(*a, **k))
    gradient = ad.grad(ad.adapt(lambda x: sl.spsolve(definite(x, 50_000), np.ones(50_000)).sum()))
    compiled = ad.jit(gradient)
    for count, (g, x) in enumerate([(gradient, X), (compiled, X), (compiled, 2 * X)], 1):
        g(x)
        assert len(calls) == count


def test_the_jacobian_in_the_entries_is_sparse():
    f = ad.adapt(lambda x: sp.diags(x) @ x)
    jacobian = ad.sparse_jacobian(f)(X)
    assert jacobian.nnz == 7
    assert_allclose(jacobian.diagonal(), 2 * X)


@pytest.mark.parametrize("kind", [sp.lil_array, sp.csr_matrix])
def test_a_matrix_from_before_the_call_keeps_what_was_written(kind):
    matrix = kind(FIXED)

    def f(x):
        matrix[0, 3] = x
        return (matrix @ B)[0]

    assert ad.grad(ad.adapt(f))(2.0) == B[3]
    assert type(matrix.toarray()) is np.ndarray
    assert_allclose(sl.spsolve(matrix.tocsc(), matrix @ B), B)
    assert matrix[0, 3] == 2.0


def test_a_matrix_that_is_singular_but_for_rounding():
    step = sp.diags([-1.0, 1.0], [0, 1], shape=(7, 8))

    def potential(k):
        return sl.spsolve((step.T @ sp.diags(np.exp(k)) @ step).tocsc(), step.T @ np.ones(7))

    # Its level is not fixed, but its differences are.
    assert_allclose(ad.grad(ad.adapt(lambda k: np.diff(potential(k)).sum()))(X), -np.exp(-X))
    with pytest.raises(ad.SingularJacobianError):
        ad.grad(ad.adapt(lambda k: potential(k).sum()))(X)


def test_repeated_eigenvalues_spoil_only_their_vectors():
    def pairs(x):
        return sl.eigsh(sp.diags(x * np.array([1.0, 2, 2, 3, 4, 5, 6]), format="csc"), 3, sigma=0)

    assert_allclose(ad.jvp(ad.adapt(lambda x: pairs(x)[0]), 1.0)[1], [1, 2, 2])
    assert_allclose(
        ad.grad(ad.adapt(lambda x: np.sum(pairs(x * np.ones(7))[1][:, 0] ** 2)))(1.0), 0, atol=1e-12
    )
    with pytest.raises(ad.SingularJacobianError, match="repeats"):
        ad.grad(ad.adapt(lambda x: pairs(x)[1][:, 1].sum()))(np.ones(7))


@pytest.mark.filterwarnings("ignore::scipy.sparse.linalg.MatrixRankWarning")
@pytest.mark.parametrize("transform", [ad.jvp, ad.vjp])
@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda k: sl.cg(k * definite(X), np.ones(12), maxiter=1)[0][0], ad.ConvergenceError, "cg did not"),
        (
            lambda k: sl.spsolve(sp.diags([k, 0, 1], format="csc"), B[:3])[0],
            ad.SingularJacobianError,
            "singular",
        ),
        (lambda k: sl.splu(sp.diags([k, 0, 1], format="csc")), RuntimeError, "exactly singular"),
        (lambda k: sl.splu(k * regular(X)).U, TypeError, "factor U of splu"),
        (lambda k: (k * FIXED).nanmax(), TypeError, "nanmax has no derivative"),
        (lambda k: sl.eigs(k * definite(X)), TypeError, "eigs has no derivative"),
        (lambda k: k * FIXED + sp.eye(3), ValueError, "inconsistent shapes"),
        (lambda k: k + FIXED, NotImplementedError, "nonzero scalar"),
        (lambda k: sp.coo_array(([k], ([5], [0])), shape=(2, 2)), ValueError, "exceeds"),
    ],
)
def test_errors(f, error, message, transform):
    with pytest.raises(error, match=message):
        transform(ad.adapt(f), 2.0)


def neighbours(x):
    distances = np.subtract.outer(x, x) ** 2
    return sp.csr_array(np.where(distances < 1.1, distances, 0))


def without_diagonal(x):
    return a(x) - sp.diags_array(a(x).diagonal())


@pytest.mark.parametrize(
    "build",
    [neighbours, without_diagonal, with_written_data, lambda x: sp.diags(x * [1, 0, 1, 1, 0, 1, 1]).tocoo()],
)
def test_the_storage_is_scipys_where_zeros_have_no_derivative(build):
    def f(x):
        matrix = 2 * build(x).T
        matrix.data = np.exp(-matrix.data)
        return matrix, matrix.nnz, matrix.data.mean()

    check_adapted(f, X)


def within_a_root_finder(x):
    matrix = FIXED @ (a(x) + FIXED)  # whose indices are not sorted

    def residual(t):
        return t + np.sum(sl.spsolve(matrix, B * t)) + matrix.data.mean() * np.sin(t) / 99 - 1

    return scipy.optimize.brentq(residual, -9, 9, xtol=1e-14), matrix


def written_by_a_callback(x):
    matrix, work = regular(x), x * 1

    def residual(t):
        matrix[0, 0] = work[0] = t
        return (matrix @ B)[0] + work.sum()

    return scipy.optimize.brentq(residual, -99, 99), matrix


def within_an_integrand(x):
    matrix = FIXED @ (a(x) + FIXED)
    return scipy.integrate.quad(lambda t: t * sl.spsolve(matrix, B)[0], 0, 1)[0], matrix


@pytest.mark.filterwarnings("ignore:.*runs without compiling")
@pytest.mark.parametrize("f", [within_a_root_finder, written_by_a_callback, within_an_integrand])
def test_a_matrix_that_a_callback_closes_over(f):
    check_adapted(f, X, replays=False, second=False)


def test_an_operator_of_no_particular_class():
    class Scaling:
        shape, dtype = (7, 7), np.dtype(float)

        def __init__(self, x):
            self.x = x

        def matvec(self, v):
            return (3 + self.x) * v

    check_adapted(lambda x: sl.cg(Scaling(x), np.ones(7), rtol=1e-13)[0], X)
