"""The backward pass that is compiled without `jit`: it runs for a repeated tape, and for no other."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.fastpath import backward, policy
from autodiff.fastpath.compiled_backward import CompiledBackward
from tests.engines import compiled_backward

X = np.array([[0.5, 1.5, -2.0], [3.0, -0.25, 1.0], [0.75, 2.0, 4.0]])
ROWS = np.array([1.0, 2.0, 3.0])


@pytest.fixture
def served():
    """For each tape that was offered to a compiled pass, that pass, or None if it declined."""
    log, run = [], CompiledBackward.run

    def spy(self, *args):
        found = run(self, *args)
        log.append(None if found is None else self)
        return found

    with mock.patch.object(CompiledBackward, "run", spy):
        yield log


@pytest.fixture
def impatient(monkeypatch):
    """Compiling costs next to nothing."""
    for name in ("_LOADING", "_INSTRUCTION"):
        monkeypatch.setattr(policy, name, 0.0)
    monkeypatch.setattr(policy, "_RECORDING", 1e-30)


def test_a_tape_that_repeats_is_compiled_once_and_reads_each_call_s_values(served, impatient):
    for k in range(1, 7):
        gradient = ad.grad(lambda x, w: np.sum(np.sin(x) * w))(X * k, ROWS + k)
        assert_allclose(gradient, np.cos(X * k) * (ROWS + k), rtol=1e-13)
    assert len(served) == 4  # all but the first two
    assert served[0] is not None and set(served) == {served[0]}


def test_the_environment_can_turn_it_off(served, impatient, monkeypatch):
    monkeypatch.setenv("AUTODIFF_COMPILE_BACKWARD", "0")
    for _ in range(5):
        assert_allclose(ad.grad(lambda x: np.sum(np.sin(x)))(X), np.cos(X))
    assert not served


def test_a_result_is_not_overwritten_by_the_next(served):
    with compiled_backward():
        first, second = (ad.grad(lambda x: np.sum(x * x))(x) for x in (X, -X))
    assert_allclose([first, second], [2 * X, -2 * X])
    assert len(served) == 2 and all(served)


def written(x, index):
    y = x * 2
    y[index] = 5.0
    return y * x * x * x


def rewired(x, k):
    terms = [np.sin(x), np.sin(2 * x)]
    return terms[0] * terms[1] * terms[k]


# A function of an array and a setting, and settings whose tapes have the same length.
VARIANTS = {
    "number": (lambda x, c: x * c, [2.0, 3.0, 1.0, 0.0, np.inf, 2, 3, True, np.float32(0.1), np.int8(3)]),
    "array": (
        lambda x, c: x * c,
        [ROWS, -ROWS, ROWS[:, None], ROWS[:1], X, X.T, ROWS > 1, np.float32(X / 7)],
    ),
    "uniform array": (lambda x, c: x * c, [np.ones(3), np.zeros(3), np.broadcast_to(2.0, 3), ROWS]),
    "exponent": (lambda x, c: abs(x) ** c, [2.0, 3.0, 2, 0.5, 0, np.float64(2), np.float64(3), ROWS]),
    "base": (lambda x, c: c**x, [2.0, 3.0, 1.0, 2]),
    "slice": (lambda x, c: x[c], [np.s_[1:], np.s_[:-1], np.s_[::2], np.s_[:0:-1], np.s_[:, 1:], 0, 1]),
    "integer or truth": (lambda x, c: x[:1][c], [0, False, True]),
    "indices": (lambda x, c: x[np.array(c)], [[0, 1], [2, 2], [-1, 0], [0, 1, 2], [True, False, True]]),
    "mask": (lambda x, c: x[x > c], [0.0, 0.6, 1.7, 9.0]),
    "mask of one count": (lambda x, c: x[c == ROWS], [1, 2, 3]),
    "write": (written, [0, 1, np.s_[:, 0], [0, 0], [0, 1], X > 0, X > 1]),
    "axis": (lambda x, c: np.sum(x, axis=c) * ROWS, [0, 1]),
    "maximum": (lambda x, c: np.max(x * c, axis=0), [1.0, -1.0, 0.0]),
    "shift": (lambda x, c: np.roll(x, *c) * X, [(1, 0), (2, 0), (1, 1)]),
    "dtype": (lambda x, c: (x / 7).astype(c), [np.float32, np.float16, np.longdouble]),
    "condition": (lambda x, c: np.where(c, x, -x * x), [True, False, X > 0, X < 1]),
    "branch": (lambda x, c: np.sin(x) if x[0, 0] > c else np.cos(x), [0, 1]),
    "operand": (rewired, [0, 1]),
    "side": (lambda x, c: X - x if c else x - X, [False, True]),
    "triangle": (lambda x, c: np.tril(x, c), [0, 1, -1]),
    "singular": (lambda x, c: np.linalg.det(x * c), [ROWS, ROWS - 1, ROWS + 1]),
    "element": (lambda x, c: np.sin(x) * np.cos(x) * (x[c, 0] * 2.0), [0, 1, 2]),
    "scalar constant": (lambda x, c: np.sin(x) * np.cos(x) * (x[0, 0] * c), [1.0, 2.0, 0.0]),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_tapes_that_differ_get_their_own_gradients(name, served):
    f, settings = VARIANTS[name]
    gradient = np.errstate(all="ignore")(ad.grad(lambda x, c: np.sum(np.sin(f(x, c)))))
    expected = [gradient(X, c) for c in settings]
    for first in settings:
        with compiled_backward():
            gradient(X, first)
            assert served[-1] is not None
            for c, want in zip(settings, expected, strict=True):
                assert_allclose(gradient(X, c), want, rtol=1e-6 if name == "dtype" else 1e-11, atol=1e-13)


def test_inputs_that_differ_get_their_own_gradients():
    large = np.linspace(0, 1, 6400).reshape(80, 80)
    points = [X, X.T, X[::-1], np.float32(X), X[:2], X.ravel(), X + 0j, large, large.T, large[::-1]]
    for first in points:
        with compiled_backward():
            for x in (first, *points):
                gradient = ad.grad(lambda x: np.sum(x * x).real)(x)
                assert gradient.dtype == x.dtype
                assert_allclose(gradient, 2 * x)


def test_sources_and_seeds_that_differ_get_their_own_gradients():
    with compiled_backward():
        for argnum, expected in enumerate([ROWS + 1, ROWS]):
            assert_allclose(ad.grad(lambda x, y: np.sum(x * y), argnum)(ROWS, ROWS + 1), expected)
        for v in np.ones(3), ROWS, np.zeros(3):
            assert_allclose(ad.vjp(np.sin, (ROWS,), v)[1][0], v * np.cos(ROWS))


def test_each_size_of_batch_keeps_its_own_pass(served, impatient):
    for rows in [3, 5] * 6:
        batch = np.full((rows, 1), 0.5)
        gradient = ad.grad(lambda x, batch: np.sum(np.sin(batch * x)))(X.ravel(), batch)
        assert_allclose(gradient, rows * 0.5 * np.cos(0.5 * X.ravel()))
    assert len(served) == 8 and all(served) and len(set(served)) == 2


def test_compiled_passes_are_limited_by_their_size(monkeypatch):
    monkeypatch.setattr(backward, "_MOST_BYTES", 2_000_000)
    with compiled_backward():
        for size in (*range(20_000, 20_010), 1_000_000):
            x = np.linspace(0, 1, size)
            assert_allclose(ad.grad(lambda x: np.sum(np.sin(2 * x)))(x), 2 * np.cos(2 * x))
        kept = [history.compiled_pass for history in backward._histories.values()]
    assert kept[0] is kept[-1] is None and kept[-2] is not None
    assert sum(compiled.executable.nbytes for compiled in kept if compiled) <= 2_000_000
