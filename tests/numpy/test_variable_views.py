"""A write through a view of a Variable reaches the Variable, or is an error."""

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


@pytest.mark.parametrize("text", ["w.T[0] = s", "w.ravel()[1] = s", "v = anp.asarray(w); v *= s"])
def test_other_views_write_through_on_a_tape_and_are_read_only_off_it(text):
    with ad.GradientTape():
        w = run(text, ad.Variable(START), 7.0)
    assert_array_equal(w.value, run(text, START.copy(), 7.0))
    with pytest.raises(ValueError, match="read-only"):
        run(text, w, 7.0)


def test_an_augmented_assignment_counts_once():
    w = ad.Variable(START)
    w[0] += 1
    with ad.GradientTape(), ad.stop_recording():
        w[1:] *= 2
    assert (w.version, w.value.tolist()) == (2, [[1, 2], [4, 6], [8, 10]])


def test_a_view_that_is_out_of_date_refuses_a_write():
    w = ad.Variable(START)
    first, second, third = w
    first += 1
    second += 1
    w[2] = 0
    with pytest.raises(RuntimeError, match="out of date"):
        third += 1
    assert_array_equal(w.value, [[1, 2], [3, 4], [0, 0]])


def test_the_gradient_of_a_variable_that_is_written_through_a_view():
    w = ad.Variable([1.0, 2.0, 3.0])
    with ad.GradientTape() as tape:
        tail = w[1:]
        tail *= 3
        loss = np.sum(w * w)
    assert_allclose(tape.gradient(loss, w), [2, 36, 54])
