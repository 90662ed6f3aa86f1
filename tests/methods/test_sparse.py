"""Sparse Jacobians and Hessians, against closed forms, the complex step and the dense matrices."""

import pickle

import cloudpickle
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, diags_array

import autodiff as ad
from autodiff.methods.sparse import graph
from tests.primitives.test_registry import CASES

BAND = np.eye(6) + 2 * np.eye(6, k=1)


def stored(matrix):
    return csr_array((np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr), matrix.shape).toarray()


def stencil(x):
    return x[:-2] - 2 * x[1:-1] ** 2 + x[2:]


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def filled(x):
    y = np.zeros_like(x)
    for i in range(1, len(x)):
        y[i] = x[i] * x[i - 1]
        y[i - 1] += y[i]
    return y


def overwritten(x):
    y = x * x
    y[0] = x[5]
    before = y[:3] + 0
    y[[1, 1, 2]] = x[3:]
    y[[4, 0]] += x[:2]
    return np.concatenate([before, y])


EXACT = [
    stencil,
    filled,
    overwritten,
    np.cumsum,
    lambda x: np.roll(x, 2) * x[::-1],
    lambda x: x[[0, 0, 3]] * x[np.arange(6) % 2 == 0],
    lambda x: np.cumprod(x.reshape(2, 3), axis=1),
    lambda x: x.reshape(2, 3).prod(0) + x.reshape(3, 2).sum(1),
    lambda x: BAND @ x**2,
    lambda x: x @ BAND,
    lambda x: BAND[:2, :3] @ x.reshape(3, 2),
    lambda x: x.reshape(2, 1, 3) @ BAND[None, :3, :3],
    lambda x: x.reshape(2, 3) @ x.reshape(3, 2),
    lambda x: x.reshape(3, 1, 2) @ x.reshape(3, 2, 1),
    lambda x: BAND[0] @ x,
    lambda x: np.einsum("ii->i", x[:4].reshape(2, 2)),
    lambda x: np.einsum("ij,jk,k->i", BAND, BAND, x),
    lambda x: np.einsum("ij,k->kj", x.reshape(2, 3), BAND[0]),
    lambda x: np.einsum(",i->i", 0.0, x),
    lambda x: np.linalg.det(np.stack([x[:4], x[2:]]).reshape(2, 2, 2)),
    lambda x: np.linalg.solve(BAND[:2, :2] + 3, x.reshape(2, 3)),
    lambda x: np.append(x[1:] * x[0], x @ x),
    lambda x: x[:0],
]


@pytest.mark.parametrize("f", EXACT)
def test_pattern_is_exact_even_where_values_are_zero(f):
    x = np.random.default_rng(0).uniform(1, 2, 6)
    expected = np.array([np.ravel(f(x + 1e-100j * e)).imag / 1e-100 for e in np.eye(6)]).T
    matrix = ad.sparse_jacobian(f)(x)
    assert type(matrix) is csr_array
    assert_allclose(matrix.toarray(), expected, atol=1e-13)
    assert_array_equal(stored(ad.sparse_jacobian(f)(0 * x)), expected != 0)


@pytest.mark.parametrize("name", sorted(CASES))
def test_every_primitive_agrees_with_the_dense_matrices(name):
    f, calls, _ = CASES[name]
    for shapes in calls:
        edges = np.cumsum([0, *[np.prod(shape, dtype=int) for shape in shapes]])
        x = np.random.default_rng(0).uniform(0.1, 0.9, edges[-1])

        def flat(x, shapes=shapes, edges=edges):
            out = f(*[x[a:b].reshape(shape)[()] * 1 for a, b, shape in zip(edges, edges[1:], shapes)])
            return np.concatenate(
                [np.ravel(part) * 1.0 for part in (out if isinstance(out, tuple) else [out])]
            )

        def scalar(x, flat=flat):
            return np.sum(np.sin(flat(x)).real)

        assert_allclose(ad.sparse_jacobian(flat)(x).toarray(), ad.jacobian(flat)(x), atol=1e-11)
        assert_allclose(ad.sparse_hessian(scalar)(x).toarray(), ad.hessian(scalar)(x), atol=1e-11)


@pytest.mark.parametrize(
    ("transform", "f"),
    [
        (ad.sparse_jacobian, lambda x: np.where(x > 0, x[::-1], np.maximum(np.roll(x, 1), 0))),
        (ad.sparse_hessian, lambda x: np.sum(np.where(x > 0, x * x[::-1], abs(x) ** 3))),
        (ad.sparse_hessian, lambda x: np.sum(np.maximum(x[:4].reshape(2, 2) @ x[4:].reshape(2, 2), 0))),
        (ad.sparse_hessian, lambda x: np.max(x[:4].reshape(2, 2) @ x[4:].reshape(2, 2))),
    ],
)
def test_pattern_holds_both_sides_of_a_choice(transform, f):
    matrices = [transform(f)(x) for x in np.random.default_rng(0).normal(size=(30, 8))]
    ever = np.any([matrix.toarray() != 0 for matrix in matrices], axis=0)
    assert all(stored(matrix)[ever].all() for matrix in matrices)


@pytest.mark.parametrize("f", EXACT[:-1])
def test_hessian_is_the_complex_step_of_the_gradient(f):
    def total(x):
        return np.sum(np.sin(f(x) / 10))

    x = np.random.default_rng(0).uniform(1, 2, 6)
    expected = [ad.jacobian(total, holomorphic=True)(x + 1e-100j * e).imag / 1e-100 for e in np.eye(6)]
    assert_allclose(ad.sparse_hessian(total)(x).toarray(), expected, atol=1e-12)


def test_branches_indices_and_constants_are_read_on_each_call():
    a, index = np.eye(2), np.array([0, 1])
    jacobian = ad.sparse_jacobian(lambda x: a @ x[index] if x[0] > 0 else x[::-1])
    assert_array_equal(jacobian(np.ones(2)).toarray(), [[1, 0], [0, 1]])
    assert_array_equal(jacobian(-np.ones(2)).toarray(), [[0, 1], [1, 0]])
    a[0, 1], index[:] = 5, [1, 0]
    assert_array_equal(jacobian(np.ones(2)).toarray(), [[5, 1], [1, 0]])


@pytest.mark.parametrize("wrap", [lambda f: f, ad.jit], ids=["eager", "jit"])
def test_long_stencil_and_rosenbrock_take_three_colours(wrap):
    n = 100_000
    x = np.linspace(-1, 1, n)
    jacobian, hessian = ad.sparse_jacobian(wrap(stencil)), ad.sparse_hessian(wrap(rosenbrock))
    expected = diags_array(
        [np.ones(n - 2), -4 * x[1:-1], np.ones(n - 2)], offsets=[0, 1, 2], shape=(n - 2, n)
    )
    assert abs(jacobian(x) - expected).max() < 1e-12
    diagonal = np.append(1200 * x[:-1] ** 2 - 400 * x[1:] + 2, 0) + np.append(0, np.full(n - 1, 200))
    expected = diags_array([-400 * x[:-1], diagonal, -400 * x[:-1]], offsets=[-1, 0, 1])
    assert abs(hessian(x) - expected).max() < 1e-10
    assert (jacobian.colours, hessian.colours) == (3, 3)


@pytest.mark.parametrize(
    ("sparse", "dense", "f", "colours"),
    [
        (ad.sparse_jacobian, ad.jacobian, lambda x: np.append(x * x, x @ x), 2),
        (ad.sparse_jacobian, ad.jacobian, lambda x: x * x[0], 2),
        (ad.sparse_jacobian, ad.jacobian, lambda x: np.append(x @ x, x[1:] * x[0]), 3),
        (ad.sparse_jacobian, ad.jacobian, lambda x: x / x.sum(), 150),
        (ad.sparse_hessian, ad.hessian, lambda x: np.sum(np.sin(x * x[7])), 2),
        (ad.sparse_hessian, ad.hessian, np.sum, 0),
    ],
)
def test_dense_rows_and_columns(sparse, dense, f, colours):
    x, function = np.linspace(1, 2, 150), sparse(f)
    assert_allclose(function(x).toarray(), dense(f)(x), atol=1e-12)
    assert function.colours == colours


@pytest.mark.parametrize("seed", range(20))
def test_random_patterns(seed):
    generator = np.random.default_rng(seed)
    m, n = generator.integers(1, 30, 2)
    a = generator.normal(size=(m, n)) * (generator.random((m, n)) < 0.1)
    a[: seed % 3], a[:, : seed % 2] = 2, 3
    assert_allclose(ad.sparse_jacobian(lambda x: a @ x)(np.ones(n)).toarray(), a)
    a = generator.normal(size=(n, n)) * (generator.random((n, n)) < 0.05)
    a[: seed % 3] = 2
    assert_allclose(ad.sparse_hessian(lambda x: x @ (a @ x))(np.ones(n)).toarray(), a + a.T)


def test_a_long_accumulation_needs_only_linear_room(monkeypatch):
    monkeypatch.setattr(graph, "_MOST_ENTRIES", 20_000)

    def f(x):
        s = 0.0
        for element in x:
            s = 0.5 * s + 0.5 * s + element
        return x[1], s

    assert_array_equal(ad.sparse_jacobian(f)(np.ones(2000)).toarray(), [np.arange(2000) == 1, np.ones(2000)])
    with pytest.raises(MemoryError, match="too dense"):
        ad.sparse_jacobian(lambda x: x / x.sum())(np.ones(200))


def test_containers_are_flattened_and_joined():
    def f(p, scale, t):
        return {"a": p["u"] * t * scale, "b": (None, 3, t * t)}

    matrix = ad.sparse_jacobian(f, argnums=(0, "t"))({"name": "x", "u": np.array([1, 2]), "w": 1.0}, 2, t=3.0)
    assert_array_equal(matrix.toarray(), [[6, 0, 0, 2], [0, 6, 0, 4], [0, 0, 0, 0], [0, 0, 0, 6]])
    matrix = ad.sparse_hessian(lambda a, b, c: a[1] * b, argnums=(0, 1, 2))(np.ones(2), 2.0, 1.0)
    assert_array_equal(matrix.toarray(), [[0, 0, 0, 0], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0]])


def test_types():
    assert ad.sparse_jacobian(np.sin)(np.ones(2, np.float32)).dtype == np.float32
    assert_allclose(ad.sparse_jacobian(lambda x: (1 + 2j) * x.sum())(np.ones(2)).toarray(), [[1 + 2j] * 2])
    z = np.array([1j, 2])
    assert_allclose(ad.sparse_jacobian(np.square, holomorphic=True)(z).toarray(), np.diag(2 * z))
    assert_allclose(ad.sparse_hessian(lambda z: np.sum(z**3), holomorphic=True)(z).toarray(), np.diag(6 * z))
    with pytest.raises(TypeError, match="holomorphic"):
        ad.sparse_jacobian(np.square)(z)
    with pytest.raises(TypeError, match="real output"):
        ad.sparse_hessian(lambda x: 1j * x * x)(1.0)
    with pytest.raises(ValueError, match="one output element"):
        ad.sparse_hessian(np.sin)(np.ones(2))


def test_custom_rules_need_no_forward_mode_and_no_symmetry():
    clipped = ad.custom_gradient(lambda x: (x, lambda g: np.clip(g, -1, 1)))
    matrix = ad.sparse_jacobian(lambda x: clipped(x) * np.array([0.5, 2, 3]))(1.0)
    assert_array_equal(matrix.toarray(), [[0.5], [1], [1]])
    lopsided = ad.custom_gradient(lambda x: (x.sum(), lambda g: g * np.roll(x, 1)))
    assert_array_equal(ad.sparse_hessian(lopsided)(np.ones(3)).toarray(), np.roll(np.eye(3), 1, axis=0))


@pytest.mark.parametrize("transform", [ad.sparse_jacobian, ad.sparse_hessian])
def test_outer_transforms_are_right_or_refused(transform):
    def total(x, scale=1.0):
        return transform(lambda y: scale * np.sum(y**3))(x).sum()

    x = np.array([1.0, 2.0])
    for outer in (ad.grad(total), ad.vmap(total), lambda x: ad.grad(lambda s: total(x, s))(2.0)):
        with pytest.raises(TypeError, match=transform.__name__):
            outer(x)
    assert ad.grad(lambda s: s * total(x))(2.0) == total(x)
    compiled = ad.jit(total)
    assert [compiled(x), compiled(2 * x)] == [total(x), total(2 * x)]


def test_a_sparse_function_can_be_sent_to_a_worker():
    x = np.array([1.0, 2.0])
    sent = pickle.loads(cloudpickle.dumps(ad.sparse_jacobian(np.sin)))
    assert_allclose(sent(x).toarray(), np.diag(np.cos(x)))


def _loop(x):
    out = np.zeros(len(x))
    for i in range(1, len(x)):
        out[i] = x[i] * np.sin(x[i - 1])
    return out


CHANGING = {
    "branch": lambda x, k, m: x * x[0] if x[0] > 0 else x[::-1] ** 2,
    "index": lambda x, k, m: np.sin(x)[k],
    "write": lambda x, k, m: np.bincount(k, x**2, 4),
    "sort": lambda x, k, m: np.sort(x) ** 2,
    "mask": lambda x, k, m: np.where(x > 0, x[::-1], x**2),
    "factor": lambda x, k, m: m @ x**2,
    "element": lambda x, k, m: np.stack([x[int(k[0])] * x[1], x[2] ** 2]),
}


@pytest.mark.parametrize(
    "make",
    [ad.sparse_jacobian, lambda f: ad.jit(ad.sparse_jacobian(f)), lambda f: ad.sparse_jacobian(ad.jit(f))],
    ids=["eager", "jit outside", "jit inside"],
)
@pytest.mark.parametrize("name", CHANGING)
@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
def test_a_kept_pattern_is_never_stale(name, make):
    f, random = CHANGING[name], np.random.default_rng(0)
    jacobian = make(f)
    for _ in range(5):
        x, k, m = random.normal(size=4), random.integers(4, size=4), random.integers(2, size=(4, 4)) * 1.5
        for x in (x, 1.01 * x):  # noqa: B020
            differences = [(f(x + h, k, m) - f(x - h, k, m)) / 2e-6 for h in 1e-6 * np.eye(4)]
            found = jacobian(x, k, m)
            assert_allclose(found.toarray(), np.transpose(differences), atol=1e-7)
            found.indices[:] = 0  # it is the caller's own


@pytest.mark.parametrize("transform", [ad.sparse_jacobian, ad.sparse_hessian])
@pytest.mark.parametrize("wrap", [lambda f: f, ad.jit], ids=["eager", "jit"])
@pytest.mark.filterwarnings("error")
def test_the_pattern_is_found_once(transform, wrap, monkeypatch):
    f = (lambda x: x[1:] * np.sin(x[:-1])) if transform is ad.sparse_jacobian else lambda x: np.sum(x**3)
    matrix, x = wrap(transform(f)), np.linspace(1, 2, 50)
    expected = transform(f)(2 * x).toarray()
    matrix(x)
    monkeypatch.delattr("autodiff.methods.sparse.matrices.find_pattern")
    assert_allclose(matrix(2 * x).toarray(), expected)


def test_a_long_loop_under_jit_keeps_its_pattern():
    assert ad.jit(ad.sparse_jacobian(_loop))(np.ones(600)).nnz == 2 * 599
