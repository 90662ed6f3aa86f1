"""Jacobians in batches: any size of batch, either direction, and the choice between them."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.fastpath import policy, sweep
from autodiff.primitives.batch import Batch
from autodiff.transforms import jacobians, many_vectors
from autodiff.transforms.passes import Recording
from tests.numpy.test_mutation_random import CALLS, FRESH, SEEDS, USES, VIEWS, WRITES, Program

X = np.linspace(0.2, 1.0, 5)
A = np.random.default_rng(0).normal(size=(7, 5))
every_mode = pytest.mark.parametrize("mode", ["auto", "forward", "reverse", "along the tape"])


@pytest.fixture(params=[1, 2, 1000])
def jacobian(request, monkeypatch, mode):
    """`ad.jacobian` in one mode, with batches of one size, and the native sweep wherever it applies."""
    monkeypatch.setattr(many_vectors.Cost, "batch", request.param)
    monkeypatch.setattr(jacobians, "_FEW_COLUMNS", 0)
    monkeypatch.setattr(policy, "_LONG_TAPE", 0)
    if mode == "along the tape":
        monkeypatch.setattr(many_vectors.Cost, "prefers_columns", lambda *_: True)
        mode = "auto"
    return lambda f, **options: ad.jacobian(f, mode=mode, **options)


def complex_step(f, x):
    return np.stack([f(x + 1e-30j * e).imag / 1e-30 for e in np.eye(x.size)], -1)


def dense(x):
    return np.tanh(A @ x) * x[0]


def in_place(x):
    y = np.concatenate([x, x * x])
    before = y + 1
    for i in range(1, 10):
        kept = y[i]
        y[i] = np.sin(y[i - 1]) * y[i]
        y[0] += kept
    view = y[::3]
    view *= x[:4]
    y[[1, 1, 2]] = x[2:] ** 2
    return y * before


def scalar_loop(x):
    a, b, states = x[0], x[1], []
    for _ in range(6):
        a, b = a + x[2] * np.sin(b), b - x[3] * a
        states += [a, b]
    return np.stack([*states, x[4], a])


def mixed(x):
    y = np.exp(x)[::-1]
    total = y[0] * y[1] + np.sum(y) * x[2]
    z = total * np.outer(y, x).T
    return np.concatenate([z[0] * (z[1, 2] * z[2, 1] + total), y, y])


def reuses_a_buffer(x):
    y, states = 1.0 * x, []
    for i in range(3):
        y[i] *= y[i + 1]
        states += [y + 1, np.sum(y) + x]
    return np.stack(states)


PROGRAMS = [dense, in_place, scalar_loop, mixed, reuses_a_buffer]


@every_mode
@pytest.mark.parametrize("f", PROGRAMS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-4)])
def test_programs(jacobian, f, dtype, tolerance):
    got = jacobian(f)(X.astype(dtype))
    assert_allclose(got, complex_step(f, X).astype(dtype), tolerance, tolerance, strict=True)
    assert got.flags.writeable


@every_mode
@pytest.mark.parametrize("f", PROGRAMS)
def test_outer_derivatives(jacobian, f):
    v = np.cos(7 * X)
    slope = (complex_step(f, X + 1e-5 * v) - complex_step(f, X - 1e-5 * v)) / 2e-5
    assert_allclose(ad.jvp(jacobian(f), X, v)[1], slope, 1e-6, 1e-6)
    assert_allclose(ad.vjp(jacobian(f), X, slope)[1] @ v, np.sum(slope**2), 1e-6)


@every_mode
@pytest.mark.parametrize("f", [dense, in_place])
def test_under_jit(jacobian, f):
    compiled = ad.jit(jacobian(f))
    for x in (X, 2 * X, X):
        assert_allclose(compiled(x), complex_step(f, x), 1e-11, 1e-12)


@every_mode
def test_containers_and_no_shared_memory(jacobian):
    def f(p):
        y = p["x"] + p["z"]
        return [y, y, p["x"], p["s"] * A, p["x"] > 0, np.zeros(0) * p["s"]]

    blocks = jacobian(f)({"x": X, "z": X, "s": 2.0})
    assert blocks.pop(4) is None
    for block in (blocks[0]["x"], blocks[0]["z"], blocks[1]["z"], blocks[2]["x"]):
        assert_allclose(block, np.eye(5), strict=True)
    assert_allclose(blocks[3]["s"], A, strict=True)
    assert_allclose(blocks[3]["x"], np.zeros((7, 5, 5)), strict=True)
    assert blocks[4]["x"].shape == (0, 5)
    arrays = [block for row in blocks for block in row.values()]
    assert not any(np.shares_memory(a, b) for k, a in enumerate(arrays) for b in arrays[:k])


@every_mode
def test_complex(jacobian):
    assert_allclose(jacobian(lambda x: np.exp(1j * A @ x))(X), 1j * np.exp(1j * A @ X)[:, None] * A)
    z = X + 0.5j
    assert_allclose(jacobian(lambda z: np.sin(A @ z), holomorphic=True)(z), np.cos(A @ z)[:, None] * A)


@every_mode
def test_rules_that_cannot_be_tracked(jacobian):
    product = ad.primitive(lambda x: A @ x)
    product.defvjp(lambda g, out, x: (np.array(g.tolist()) @ A,))
    product.defjvp(lambda tangents, out, x: A @ tangents[0].tolist())
    assert_allclose(jacobian(lambda x: product(x * x))(X), 2 * A * X)


@every_mode
def test_a_zero_cotangent_beats_an_infinite_partial(jacobian):
    got = jacobian(lambda x: np.stack([np.sqrt(x[0]) + x[1], 2 * x[1], x[1] * x[1]]))(np.array([0.0, 3.0]))
    assert got.tolist() == [[np.inf, 1], [0, 2], [0, 6]]


@pytest.mark.parametrize("backward", [lambda g: np.clip(g, -1, 1), lambda g: np.array(g.tolist())])
def test_auto_goes_by_rows_where_there_is_no_forward_mode(backward):
    same = ad.custom_gradient(lambda x: (x, backward))
    assert_allclose(ad.jacobian(lambda t: same(t * X))(2.0), X)


@pytest.mark.parametrize(
    ("f", "x", "unused"),
    [
        (lambda x: np.sin(np.arange(3000.0) * x[0] + x[1]), X[:2], "pull"),
        (lambda x: np.sin(A @ x[:5]) * x.sum(), np.ones(3000), "push"),
        (scalar_loop, X, "push"),
        (lambda x: np.tanh(A[:5] @ x), X, "pull"),
        (lambda x: A[:5] @ np.tanh(x), X, "push"),
    ],
)
def test_auto_takes_the_cheaper_direction(f, x, unused, monkeypatch):
    monkeypatch.delattr(Recording, unused)
    assert_allclose(ad.jacobian(f)(x), complex_step(f, x), 1e-12, 1e-12)


def test_many_rows_of_a_scalar_tape_take_one_native_sweep(monkeypatch):
    lanes, walk = [], sweep.NativeBackward.walk
    monkeypatch.setattr(policy, "_LONG_TAPE", 0)
    monkeypatch.setattr(
        sweep.NativeBackward, "walk", lambda self, *args: (lanes.append(self.batch.size), walk(self, *args))
    )
    assert_allclose(ad.jacobian(scalar_loop, mode="reverse")(X), complex_step(scalar_loop, X))
    assert lanes == [14]


def test_a_few_columns_stay_on_the_scalar_fast_path(monkeypatch):
    monkeypatch.delattr(Batch, "follow")
    assert_allclose(ad.jacobian(scalar_loop, mode="forward")(X), complex_step(scalar_loop, X))


@pytest.mark.parametrize(
    ("derivative", "size"),
    [
        *[(ad.jacobian(np.sin, mode=mode), 10**6) for mode in ("auto", "forward", "reverse")],
        (ad.hessian(lambda x: np.sum(x**3)), 10**6),
        (ad.hessian(np.sin), 10**4),  # its Jacobian would fit
    ],
)
def test_a_matrix_too_large_is_refused_before_any_row(derivative, size, monkeypatch):
    monkeypatch.delattr(many_vectors, "apply_to_batch")
    with pytest.raises(MemoryError, match=r"ad\.Jacobian.*ad\.sparse_jacobian"):
        derivative(np.ones(size))


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(st.sampled_from(VIEWS + FRESH + WRITES + CALLS + USES), SEEDS), max_size=12))
def test_random_views_and_writes_go_both_ways_along_a_tape(steps):
    def f(v):
        program = Program(v[:15].reshape(5, 3), 1.0 * v[15:], "C")
        for text, seed in steps:
            program.step(text, seed)
        return np.concatenate([np.ravel(a) for a in program.arrays + program.seen])

    x = np.random.default_rng(0).uniform(-0.5, 0.5, 21)
    expected = np.stack([ad.jvp(f, x, e)[1] for e in np.eye(21)], -1)
    for by_columns in (False, True):
        with mock.patch.object(many_vectors.Cost, "prefers_columns", return_value=by_columns):
            assert_allclose(ad.jacobian(f)(x), expected, 1e-11, 1e-12)
