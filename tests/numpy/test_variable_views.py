"""A write through a view of a Variable reaches the Variable, and the view follows it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
import autodiff.numpy as anp
from tests.engines import ENGINES

START = np.arange(6.0).reshape(3, 2)
WRITES = [
    "w[0][1] = s",
    "v = w[1:]; v *= s",
    "v = w[1:]; v *= s; v += 1; w[0] = v[1]",
    "w[0] += s",
    "w[0][:1] += s",
    "w[1:][0, 1] *= s",
    "w[[0, 2]] *= s",
    "w[[0, 2]][0] = s",
    "w[:, 1].fill(s)",
    "w[:].T.flat[1] = s",
    "np.multiply(w[1], s, out=w[0])",
    "v = w[0].copy(); v += s",
    "v = w[0] * 1; v += s",
    "for row in w: row *= s",
    "w.T[0] = s",
    "w.ravel()[1] = s",
    "v = anp.asarray(w); v *= s",
    "a, b = w[0], w[0]; a += s; w[0, 0] = 2; b *= s",
]


def run(text, w, s):
    exec(text, {"np": np, "anp": anp, "w": w, "s": s})
    return w


@pytest.mark.parametrize("block", [nullcontext, ad.GradientTape])
@pytest.mark.parametrize("text", WRITES)
def test_a_write_means_what_it_does_in_numpy(text, block):
    with block():
        w = run(text, ad.Variable(START), 7.0)
    assert_array_equal(w.value, run(text, START.copy(), 7.0))


@pytest.mark.parametrize("engine", ENGINES, ids=repr)
@pytest.mark.parametrize("text", [text for text in WRITES if "* 1" not in text])
def test_a_tracked_write_keeps_its_derivative(text, engine):
    slope = np.sum(run(text, START + 0j, 7 + 1e-30j) ** 2).imag * 1e30 + 1
    assert_allclose(engine.grad(lambda s: np.sum(run(text, ad.Variable(START), s) ** 2) + s)(7.0), slope)


def test_an_augmented_assignment_counts_once():
    w = ad.Variable(START)
    w[0] += 1
    with ad.GradientTape(), ad.stop_recording():
        w[1:] *= 2
    assert (w.version, w.value.tolist()) == (2, [[1, 2], [4, 6], [8, 10]])


VIEWS = {
    "slice": lambda w: w[1:],
    "row": lambda w: next(iter(w)),
    "transpose": lambda w: w.T,
    "reshape": lambda w: np.reshape(w, -1)[::2],
    "diagonal": np.diagonal,
    "broadcast": lambda w: np.broadcast_to(w, (2, 3, 2)),
    "split": lambda w: np.split(w, 3)[1].T,
    "itself": anp.asarray,
}
every_view = pytest.mark.parametrize("take", VIEWS.values(), ids=VIEWS)


def slope_of(loss, at):
    return np.reshape([loss(at + 1e-30j * e.reshape(at.shape)).imag * 1e30 for e in np.eye(6)], at.shape)


@every_view
def test_a_view_follows_assignments(take):
    w = ad.Variable(START)
    view, kept = take(w), take(w).copy()
    w.assign(START**2)
    w[2, 1] = -1
    assert_array_equal(view + 0, take(w.value))
    assert_array_equal(kept, take(START))
    assert type(view + 0) is np.ndarray


@every_view
@pytest.mark.parametrize("wrap", [lambda f: f, ad.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("inside", [False, True], ids=["tape outside", "tape inside"])
def test_a_view_from_before_the_tape_carries_gradients(take, wrap, inside):
    w = ad.Variable(START)
    view = take(w)
    loss = lambda: np.sum(w) + np.sum(view**3) + view.flat[0]
    gradient = wrap(ad.implicit_grad(loss)) if inside else ad.implicit_grad(wrap(loss))
    for _ in range(4):
        expected = slope_of(lambda w: np.sum(w) + np.sum(take(w) ** 3) + take(w).flat[0], w.value)
        assert_allclose(gradient()[0][0], expected)
        w.assign_sub(0.001 * expected)


def test_a_view_is_a_source_and_a_target():
    w = ad.Variable([1.0, 2.0, 3.0])
    tail = w[1:]
    with ad.GradientTape(persistent=True) as tape:
        loss = np.sum(tail * tail) + tail[0] + w[1]
    assert tail.tolist() == [2, 3]
    assert_allclose(tape.gradient(loss, tail), [5, 6])
    assert_allclose(tape.gradient(tail, w), [0, 1, 1])


def test_threads_with_their_own_tapes_share_a_view():
    w = ad.Variable(START)
    view = w.T

    def gradient(k):
        with ad.GradientTape() as tape:
            loss = sum(np.sum(k * view[j % 2]) for j in range(40))
        return tape.gradient(loss, w)

    with ThreadPoolExecutor(4) as pool:
        for k, found in enumerate(pool.map(gradient, range(24))):
            assert_allclose(found, np.full((3, 2), 20 * k))


def test_the_gradient_of_a_variable_that_is_written_through_a_view():
    w = ad.Variable([1.0, 2.0, 3.0])
    with ad.GradientTape() as tape:
        tail = w[1:]
        tail *= 3
        loss = np.sum(w * w)
    assert_allclose(tape.gradient(loss, w), [2, 36, 54])


def test_a_view_that_is_passed_to_a_compiled_step_carries_gradients():
    w = ad.Variable(START)
    step = ad.jit(ad.implicit_grad(lambda model: np.sum(model["w"]) + np.sum(model["tied"] ** 2)))
    for row in (0, 0, 1, 1, 0):
        expected = np.ones((3, 2))
        expected[row] += 2 * w.value[row]
        assert_allclose(step({"w": w, "tied": w[row].T})[0][0], expected)
        w.assign_add(1.0)
    assert "2 recordings" in step.report()
