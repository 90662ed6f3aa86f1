"""Products and solves with constant sparse matrices."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.scipy import sparse
from tests.oracles import check

DENSE = np.array([[2.0, 0.0, 1.0], [0.0, 3.0, 0.0], [0.5, -1.0, 4.0]])
X = np.array([[0.3, 1.0], [-0.7, 0.2], [1.1, 0.6]])
KINDS = list(sparse.matrices.CLASSES.values())


@pytest.mark.parametrize("kind", KINDS)
def test_products_on_either_side(kind):
    a = kind(DENSE[:2])
    star = (lambda x: [a * x, x[0] * a]) if "matrix" in kind.__name__ else (lambda x: [])
    check(lambda x: [a @ x, a.dot(x[:, 0]), x @ a, x[0] @ a, *star(x)], X)


@pytest.mark.parametrize("kind", KINDS)
def test_matrices_stay_ours(kind):
    a, plain = kind(DENSE), scipy.sparse.csr_array(DENSE)
    made = [a.T, a + a, a - plain, 2 * a, np.float64(2) * a, a / 2, -a, a @ a, a.tocsc(), a.copy()]
    made += [sparse.kron(a, a), sparse.eye(2), sparse.convert(plain), pickle.loads(pickle.dumps(a))]
    assert {type(matrix) for matrix in made} <= set(KINDS)


@pytest.mark.parametrize("factor", [1, 1 + 2j])
def test_solves(factor):
    a = sparse.csc_array(DENSE * factor)
    lu, solve = sparse.linalg.splu(a), sparse.linalg.factorized(a)
    check(lambda b: [lu.solve(b, trans) for trans in "NTH"] + [solve(b[:, 0]), a @ b], X)
    check(lambda b: [sparse.linalg.spsolve(a, b), sparse.linalg.spsolve(a, b[:, :1])], X * 1j)


def test_a_matrix_changed_after_use():
    def f(x):
        a = sparse.csr_array(DENSE)
        y = np.sum(a @ x)
        a.data[:] = 0
        return y

    assert_allclose(ad.grad(f)(np.ones(3)), DENSE.sum(0))


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.coo_array, sparse.dia_array])
def test_jit_sees_a_matrix_change_between_calls(kind):
    a = kind(DENSE)
    gradient = ad.jit(ad.grad(lambda x: np.sum(a @ x + sparse.linalg.spsolve(a, x))))
    for scale in (1, 2, 4):
        assert_allclose(gradient(np.ones(3)), (scale * DENSE + np.linalg.inv(scale * DENSE)).sum(0))
        a.data *= 2


def test_the_pattern_of_a_product_is_the_matrixs():
    a = sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(50, 50))
    jacobian = ad.sparse_jacobian(lambda x: a @ x**2)(np.ones(50))
    assert jacobian.nnz == a.nnz
    assert_array_equal(jacobian.toarray(), 2 * a.toarray())


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda x: scipy.sparse.csr_array(DENSE) @ x, ValueError, r"autodiff\.scipy\.sparse"),
        (lambda x: x @ scipy.sparse.coo_matrix(DENSE), ValueError, r"autodiff\.scipy\.sparse"),
        (lambda x: sparse.eye(2) @ x, ValueError, "dimension mismatch"),
    ],
)
def test_refusals(f, error, message):
    with pytest.raises(error, match=message):
        ad.vjp(f, np.ones(3))
