"""Lazy Jacobians and Hessians, against closed forms."""

import itertools
import os
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.sparse.linalg
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.methods.lazy import lines
from autodiff.methods.lazy.linearization import Linearization
from tests.clusters import dask_client, executor, stop_a_worker  # noqa: F401

# ruff: noqa: F811

RANDOM = np.random.default_rng(0)
A, X, XS = RANDOM.normal(size=(5, 4)), RANDOM.normal(size=4), RANDOM.normal(size=(3, 4))


def waves(x):
    return np.sin(x @ A.T)


def waves_jacobian(x):
    return np.cos(x @ A.T)[..., None] * A


def waves_hessian(x):
    return -np.einsum("...k,ki,kj->...ij", np.sin(x @ A.T), A, A)


def complex_waves(x):
    return np.exp(1j * (x @ A.T))


def one_by_one(x):
    return [np.sin(sum(a * x[j] for j, a in enumerate(row))) for row in A]


Z = X + 0.5j
CASES = {
    "jacobian": (lambda: ad.Jacobian(waves, X), waves_jacobian(X)),
    "scalar code": (lambda: ad.Jacobian(one_by_one, X), waves_jacobian(X)),
    "jit": (lambda: ad.Jacobian(ad.jit(waves), X), waves_jacobian(X)),
    "two inputs": (
        lambda: ad.Jacobian(lambda a, b: waves(np.append(a, b)), (X[:3], X[3])),
        waves_jacobian(X),
    ),
    "complex output": (lambda: ad.Jacobian(complex_waves, X), 1j * complex_waves(X)[:, None] * A),
    "holomorphic": (lambda: ad.Jacobian(waves, Z, holomorphic=True), waves_jacobian(Z)),
    "hessian": (lambda: ad.Hessian(lambda x: waves(x).sum(), X), waves_hessian(X)),
    "complex hessian": (lambda: ad.Hessian(lambda x: 1j * waves(x).sum(), X), 1j * waves_hessian(X)),
    "holomorphic hessian": (
        lambda: ad.Hessian(lambda z: waves(z).sum(), Z, holomorphic=True),
        waves_hessian(Z),
    ),
    "batched jacobian": (lambda: ad.Jacobian(waves, XS, is_batched=True), waves_jacobian(XS)),
    "batched hessian": (lambda: ad.Hessian(lambda x: waves(x).sum(1), XS, True), waves_hessian(XS)),
}
every_case = pytest.mark.parametrize(("make", "dense"), CASES.values(), ids=CASES)
PARTS = [
    *(0, -1, np.int8(2), 7, -8, None, ..., True, False),
    *(slice(None), slice(1, 3), slice(None, None, -1), slice(3, 0, -2), slice(2, 2), slice(-9, None, -1)),
    *([2, 0, 2], [-1, 1, 0], [1, 0], [[0], [2]], [], [9], np.array([True, False, True, True])),
]


def assert_same(found, expected):
    assert np.shape(found) == np.shape(expected)
    assert_allclose(found, expected, rtol=1e-12, atol=1e-13)


@pytest.fixture
def computed(monkeypatch):
    """Each line that is computed, as ("row" or "column", its number)."""
    seen, original = [], Linearization.lines

    def spy(self, numbers, are_columns):
        seen.extend(("column" if are_columns else "row", number) for number in numbers)
        return original(self, numbers, are_columns)

    monkeypatch.setattr(Linearization, "lines", spy)
    return seen


@every_case
def test_indexing_is_numpys(make, dense):
    generator = np.random.default_rng(1)
    matrix = make()
    assert (matrix.shape, matrix.dtype, len(matrix)) == (dense.shape, dense.dtype, len(dense))
    for turn in range(200):
        matrix = matrix if turn % 5 else make()
        index = tuple(PARTS[k] for k in generator.integers(len(PARTS), size=generator.integers(5)))
        try:
            expected = dense[index]
        except IndexError:
            with pytest.raises(IndexError):
                matrix[index]
            continue
        if expected.size or not any(part == [9] for part in index if type(part) is list):
            assert_same(matrix[index], expected)
    assert_same(make()[dense.real > 0], dense[dense.real > 0])
    assert_same(np.asarray(make()), dense)
    assert_same(make().diagonal(), np.diagonal(dense, axis1=-2, axis2=-1))


@every_case
@pytest.mark.parametrize("unit", [1, 1 + 2j])
def test_products(make, dense, unit, computed):
    matrix, (*batch, m, n), random = make(), dense.shape, np.random.default_rng(2).normal
    u, v = random(size=(*batch, 2, m)) * unit, random(size=(*batch, n, 2)) * unit
    assert_same(matrix @ v, dense @ v)
    assert_same(u @ matrix, u @ dense)
    assert_same(matrix @ v[..., 0], (dense @ v)[..., 0])
    assert_same(u[..., 0, :] @ matrix, (u @ dense)[..., 0, :])
    assert_same(matrix @ ([1] * n), dense.sum(-1))
    operator, whole = matrix.as_linear_operator(), scipy.linalg.block_diag(*dense.reshape(-1, m, n))
    assert_same(operator @ np.eye(whole.shape[1]), whole)
    assert_same(operator.H @ (unit * np.ones(len(whole))), unit * whole.conj().sum(0))
    assert not computed


def test_an_object_passed_twice_and_an_unused_input():
    x = np.array([[1, 2], [3, 4]])
    expected = [
        [1, 3, 0, 0, 1, 0, 2, 0],
        [2, 4, 0, 0, 0, 1, 0, 2],
        [0, 0, 1, 3, 3, 0, 4, 0],
        [0, 0, 2, 4, 0, 3, 0, 4],
    ]
    assert_array_equal(ad.Jacobian(np.matmul, [x, x])[:], expected)
    assert_array_equal(ad.Hessian(lambda x: np.sum(x * x), x)[:], 2 * np.eye(4))
    assert_array_equal(ad.Jacobian(lambda a, b: (3 * b, 1.0), [x, 1.0])[:], [[0, 0, 0, 0, 3], [0] * 5])
    assert_array_equal(ad.Hessian(lambda a, b: b * b + a.sum(), [x, 1.0])[:], np.diag([0, 0, 0, 0, 2]))


@pytest.mark.filterwarnings("error")
def test_linear_constant_and_empty_functions():
    assert_array_equal(ad.Hessian(np.sum, X)[:], np.zeros((4, 4)))
    for kind in (ad.Jacobian, ad.Hessian):
        with pytest.warns(ad.IndependentOutputWarning):
            assert not kind(lambda x: 1.0, X)[:].any()
    assert ad.Jacobian(np.sin, np.zeros((0, 2)), is_batched=True)[:].shape == (0, 2, 2)
    assert_array_equal(ad.Jacobian(np.sum, np.zeros(0)) @ np.zeros(0), [0])


def test_float32_stays():
    J = ad.Jacobian(lambda x: x * np.arange(4.0), X.astype(np.float32))
    assert {J.dtype, J[:, 0].dtype, J[1].dtype, (J @ X).dtype, (X @ J).dtype} == {np.dtype(np.float32)}


def test_one_run_and_only_the_rows_needed(computed):
    calls = []
    J = ad.Jacobian(lambda x: calls.append(1) or waves(x), X)
    assert not computed
    J[3], J[3, 1], J[[1, 3, 1]], J[1:4:2, ::-1]
    assert (computed, calls) == ([("row", 3), ("row", 1)], [1])


def test_columns_of_a_tall_matrix_go_forward_and_a_hessians_are_its_rows(computed):
    t = np.linspace(0, 1, 100_000)
    J = ad.Jacobian(lambda p: p[0] * np.exp(p[1] * t), np.array([2.0, 3.0]))
    assert_same(J[:, 1], 2 * t * np.exp(3 * t))
    assert_same(J[5, 1], 2 * t[5] * np.exp(3 * t[5]))
    H = CASES["hessian"][0]()
    assert_same(H[2], H[:, 2])
    assert computed == [("column", 1), ("row", 2)]


def test_columns_with_no_forward_mode():
    clip = ad.custom_gradient(lambda x: (x, lambda g: np.clip(g, -0.5, 0.5)))
    assert_array_equal(ad.Jacobian(lambda x: clip(x * np.ones(9)), 1.0)[:, 0], np.full(9, 0.5))


def test_later_writes_change_nothing():
    x, scale = X.copy(), np.full(4, 3.0)
    J = ad.Jacobian(lambda x: scale * x * x, x)
    x[:], scale[:] = 0, 0
    J[0][:], J[:, 1][:], J[:][:] = 9, 9, 9
    assert_same(J[:], np.diag(6 * X))
    assert not np.shares_memory(ad.Jacobian(lambda x: x, X) @ x, x)


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(lines, "_MOST_BYTES", 1 << 20)
    monkeypatch.setattr("autodiff.transforms.many_vectors._BATCH_ELEMENTS", 1 << 17)
    x = np.linspace(0, 1, 2000)
    J = ad.Jacobian(np.sin, x)
    tracemalloc.start()
    try:
        assert_same(J.diagonal(), np.cos(x))
        assert tracemalloc.get_traced_memory()[1] < 8 * x.size**2 / 4
    finally:
        tracemalloc.stop()


def test_a_huge_matrix_gives_a_row_and_refuses_the_whole():
    J = ad.Jacobian(lambda x: x * x, np.arange(1e6))
    assert_array_equal(J[7, 6:9], [0, 14, 0])
    with pytest.raises(MemoryError, match="sparse_jacobian"):
        np.asarray(J)


@pytest.mark.parametrize(
    "outer", [ad.grad, lambda f: ad.jacobian(f, mode="forward"), lambda f: ad.jit(ad.grad(f))]
)
@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (lambda x: ad.Jacobian(waves, x)[2, 1], -A[2, 1] * np.sin(A[2] @ X) * A[2]),
        (lambda x: ad.Jacobian(waves, x)[:, 1].sum(), waves_hessian(X)[1]),
        (lambda x: ad.Jacobian(waves, x)[::-1].sum(), waves_hessian(X).sum(0)),
        (lambda x: ad.Jacobian(np.square, x * np.ones((3, 1)), True)[1].sum(), np.full(4, 2.0)),
        (lambda x: ad.Hessian(lambda x: np.sum(x**4), x).diagonal().sum(), 24 * X),
        (lambda x: x @ ad.Hessian(lambda x: np.sum(x**3), x) @ x, 18 * X**2),
        (lambda x: (ad.Jacobian(np.square, x) @ x).sum(), 4 * X),
    ],
)
def test_entries_are_differentiable(outer, entry, expected):
    derivative = outer(entry)
    for _ in range(2):
        assert_same(derivative(X), expected)


def test_a_row_read_while_paused_is_still_differentiable():
    def f(x):
        J = ad.Jacobian(lambda x: x**3, x)
        with ad.stop_recording():
            constant = J[0, 0]
        return constant * J[0, 0]

    assert ad.grad(f)(2.0) == 12 * 12


def test_under_vmap():
    assert_same(ad.vmap(lambda x: ad.Jacobian(waves, x)[1:])(XS), waves_jacobian(XS)[:, 1:])


def test_scipy_solvers():
    H = ad.Hessian(lambda x: np.sum((A @ x) ** 2) / 2, X)
    for operator in (H, H.as_linear_operator()):
        assert_allclose(scipy.sparse.linalg.cg(operator, A.T @ A @ X, rtol=1e-12)[0], X)
    residual = lambda x: np.stack([10 * (x[1] - x[0] ** 2), 1 - x[0]])
    loss = lambda x: np.sum(residual(x) ** 2)
    fit = scipy.optimize.least_squares(
        residual, [0.0, 0.0], lambda x: ad.Jacobian(residual, x).as_linear_operator()
    )
    assert_allclose(fit.x, 1, rtol=1e-6)
    for method in ("Newton-CG", "trust-constr"):
        hess = lambda x: ad.Hessian(loss, x).as_linear_operator()
        fit = scipy.optimize.minimize(
            loss, [0.0, 0.0], method=method, jac=ad.grad(loss), hess=hess, tol=1e-10
        )
        assert_allclose(fit.x, 1, rtol=1e-6)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: ad.Jacobian(waves, X)[5], IndexError, "Index 5 is out of range for axis 0"),
        (lambda: ad.Jacobian(waves, X)[0, [1, -5]], IndexError, "Index -5 is out of range for axis 1"),
        (lambda: ad.Jacobian(waves, X)[10**30], IndexError, "out of range"),
        (lambda: ad.Jacobian(waves, X)[0, 0, 0], IndexError, "too many indices"),
        (lambda: ad.Jacobian(waves, X)[0.5], IndexError, "made of integers"),
        (lambda: ad.Jacobian(waves, X) @ np.ones(5), ValueError, r"shape \(4,\) or \(4, k\)"),
        (lambda: 2.0 @ ad.Jacobian(waves, X), ValueError, r"shape \(5,\) or \(k, 5\)"),
        (lambda: ad.Jacobian(waves, Z), TypeError, "holomorphic=True"),
        (lambda: ad.Jacobian(X, waves), TypeError, "takes a function first"),
        (lambda: ad.Hessian(waves, X), ValueError, "one element, but waves returned 5"),
        (lambda: ad.Hessian(waves, XS, True), ValueError, "per batch item"),
        (lambda: ad.Hessian(np.sum, XS, True), ValueError, "no batch axis"),
        (lambda: ad.Jacobian(np.add, [XS, XS[:1]], True), ValueError, "batch sizes that differ"),
        (lambda: ad.Jacobian(np.add, [XS, XS[:2]], True), ValueError, "batch sizes that differ"),
        (lambda: ad.Jacobian(np.transpose, XS, True), ValueError, "batch sizes that differ"),
        (lambda: ad.Jacobian(lambda x: x - x.mean(0), XS, True)[0], ValueError, "mixes the items"),
        (lambda: ad.Jacobian(waves, X, executor=2), TypeError, "must be a concurrent.futures.Executor"),
        (
            lambda: ad.grad(lambda x: ad.Jacobian(waves, x, executor=ThreadPoolExecutor()))(X),
            ValueError,
            "inside",
        ),
    ],
)
def test_bad_input(action, error, message):
    with pytest.raises(error, match=message):
        action()


@pytest.mark.parametrize("matrix", [ad.Jacobian, ad.Hessian])
@pytest.mark.parametrize("items", [2, 3, 4, 7])
def test_any_item_that_reads_another_is_found(matrix, items):
    x = np.linspace(1, 2, 2 * items).reshape(items, 2)
    for reader, read in itertools.permutations(range(items), 2):
        order = np.where(np.arange(items) == reader, read, np.arange(items))
        with pytest.raises(ValueError, match="mixes the items"):
            matrix(lambda x, order=order: np.sum(x[order] ** 3, axis=1), x, is_batched=True)[:]


def test_two_items_among_many_cannot_meet_unseen():
    for other in range(1, 9):
        order = np.where(np.arange(40) == 0, other, np.arange(40))
        with pytest.raises(ValueError, match="mixes the items"):
            ad.Jacobian(lambda x, order=order: x + x[order], np.ones((40, 1)), is_batched=True)[:]


def test_on_an_executor(executor):
    x, weights, generator = X.copy(), A.copy(), np.random.default_rng(3)
    J = ad.Jacobian(lambda x: np.sin(weights @ x) * generator.random(), x, executor=executor)
    H = ad.Hessian(lambda x: np.sin(x @ weights.T).sum(1), XS, True, executor)
    x[:], weights[:] = 0, 0
    expected = waves_jacobian(X) * np.random.default_rng(3).random()
    assert_same(J[1:3], expected[1:3])
    assert_same(J[:, 0], expected[:, 0])
    assert_same(H[:], waves_hessian(XS))


def test_a_rule_that_raises_on_a_worker(executor):
    broken = ad.custom_gradient(lambda x: (x, lambda g: {}["no rule"]))
    with pytest.raises(KeyError, match="no rule"):
        ad.Jacobian(broken, X, executor=executor)[:]


@pytest.mark.parametrize("x", [X, 0 * X], ids=["in its value", "in its derivative alone"])
def test_a_function_that_differs_on_a_worker(dask_client, x):
    with pytest.raises(RuntimeError, match="different result on a worker"):
        ad.Jacobian(lambda x: x * os.getpid(), x, executor=dask_client.get_executor())[:]


def test_a_dask_worker_stops_in_mid_run(dask_client, tmp_path):
    @ad.custom_gradient
    def slow(x):
        def backward(g):
            (tmp_path / "started").touch()
            time.sleep(0.1)
            return g

        return x, backward

    x = np.linspace(0, 1, 32)
    J = ad.Jacobian(lambda x: slow(np.sin(x)), x, executor=dask_client.get_executor())
    with ThreadPoolExecutor(1) as caller:
        whole = caller.submit(np.asarray, J)
        while not ((tmp_path / "started").exists() or whole.done()):
            time.sleep(0.01)
        assert not whole.done()
        stop_a_worker(dask_client)
    assert_same(whole.result(), np.diag(np.cos(x)))
