"""Optimisers, against their formulas written out in plain NumPy."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.training import SGD, Adam, DropStale, locked


def decayed(terms, rate):
    return sum(rate**age * term for age, term in enumerate(reversed(terms)))


def adam_step(gradients):
    ones, squares = [1] * len(gradients), [abs(g) ** 2 for g in gradients]
    mean = decayed(gradients, 0.9) / decayed(ones, 0.9)
    return 0.1 * mean / (np.sqrt(decayed(squares, 0.999) / decayed(ones, 0.999)) + 1e-8)


RULES = {
    "sgd": (lambda: SGD(0.1), lambda gradients: 0.1 * gradients[-1]),
    "momentum": (lambda: SGD(0.1, 0.5), lambda gradients: 0.1 * decayed(gradients, 0.5)),
    "adam": (lambda: Adam(0.1), adam_step),
}


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "complex128", "complex64"])
@pytest.mark.parametrize("shape", [(), (3,)])
@pytest.mark.parametrize("compiled", [False, True])
def test_steps_follow_the_formula(rule, dtype, shape, compiled):
    make, step = RULES[rule]
    optimizer, w, random = make(), ad.Variable(np.ones(shape, dtype)), np.random.default_rng(0)
    gradients = [w.space.random(random) for _ in range(5)]
    apply = (ad.jit if compiled else lambda f: f)(lambda g: optimizer.apply_gradients([(g, w)]))
    for gradient in gradients:
        apply(gradient)
    exact = [g.astype(complex) for g in gradients]
    expected = 1 - sum(step(exact[: k + 1]) for k in range(5))
    assert (w.value.dtype, w.version) == (dtype, 5)
    assert_allclose(w.value, expected, rtol=max(8 * np.finfo(dtype).eps, 1e-13))


@pytest.mark.parametrize("rule", RULES)
def test_a_whole_training_step_compiles_once(rule):
    optimizer, w = RULES[rule][0](), ad.Variable([1.0, 2.0])
    step = ad.jit(lambda x: optimizer.apply_gradients(ad.implicit_grad(lambda: w @ x)()))
    x = np.array([3.0, -4.0])
    for _ in range(4):
        step(x)
    assert_allclose(w.value, [1, 2] - sum(RULES[rule][1]([x] * k) for k in range(1, 5)))
    assert "1 recording" in step.report()
    assert "Compiled for" in step.report()
    assert "eager" not in step.report()


@pytest.mark.parametrize("rate", [0.5, ad.Variable(0.5, trainable=False)])
def test_a_compiled_step_follows_the_learning_rate(rate):
    optimizer, w = SGD(rate), ad.Variable(0.0)
    step = ad.jit(lambda g: optimizer.apply_gradients([(g, w)]))
    for _ in range(3):
        step(1.0)
    optimizer.learning_rate = rate.assign(2.0) if isinstance(rate, ad.Variable) else 2.0
    step(1.0)
    assert w.value == -3.5


def test_none_skips_a_variable_and_repeats_add_up():
    optimizer, w, b = Adam(0.1), ad.Variable(0.0), ad.Variable(0.0)
    optimizer.apply_gradients([(None, w), (1.0, b)])
    optimizer.apply_gradients(zip([1.0, -3.0], [w, w]))
    assert_allclose([w.value, b.value], [0.1, -0.1])


def test_half_precision_survives_tiny_gradients():
    w = ad.Variable(np.zeros(2, np.float16))
    Adam(0.5).apply_gradients([(np.array([0, 1e-4], np.float16), w)])
    assert_array_equal(w.value, [0, -0.5])


def test_an_update_can_be_differentiated():
    def after(gradient):
        w = ad.Variable(1.0)
        SGD(0.5).apply_gradients([(gradient, w)])
        return w * w

    assert ad.grad(after)(4.0) == 1


def test_state_is_pickled_with_its_variable():
    optimizer, w = SGD(1.0, 0.5), ad.Variable(0.0)
    optimizer.apply_gradients([(1.0, w)])
    optimizer, w = pickle.loads(pickle.dumps((optimizer, w)))
    optimizer.apply_gradients([(1.0, w)])
    assert w.value == -2.5


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (np.ones(3), ValueError, r"pair 1, for 'b', must have shape \(2,\)"),
        (1.0, ValueError, "must have shape"),
        (np.array([1j, 1j]), TypeError, "must be real"),
        ("text", ValueError, "must be an array"),
        (np.array([1e200, 1]), FloatingPointError, "overflow"),
    ],
)
def test_a_failed_update_changes_nothing(bad, error, message):
    optimizer, w, b = DropStale(Adam(0.1), 0), ad.Variable(0.0), ad.Variable([0.0, 0.0], name="b")
    with np.errstate(over="raise"), pytest.raises(error, match=message):
        optimizer.apply_gradients([(-5.0, w), (bad, b)], step=0)
    assert (w.version, b.version, optimizer.step) == (0, 0, 0)
    optimizer.apply_gradients([(1.0, w)], step=0)
    assert_allclose(w.value, -0.1)


@pytest.fixture
def restless_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("compiled", [False, True])
def test_threads_lose_no_update_and_see_none_in_part(compiled, restless_threads):
    optimizer, variables = Adam(0.1), [ad.Variable(np.zeros(2)) for _ in range(3)]

    def work(order):
        def step(g):
            optimizer.apply_gradients([(g, variable) for variable in variables[::order]])

        step = ad.jit(step) if compiled and order == 1 else step
        for _ in range(25):
            step(np.ones(2))
            with locked(variables):
                assert len({variable.value[0] for variable in variables}) == 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [1, -1, 1, -1], timeout=60))
    assert_allclose([variable.value for variable in variables], -10)


@pytest.mark.parametrize("compiled", [False, True])
def test_stale_gradients_are_dropped_and_counted(compiled):
    optimizer, w = DropStale(SGD(1.0), 1), ad.Variable(0.0)
    apply = (ad.jit if compiled else lambda f: f)(lambda g, step: optimizer.apply_gradients([(g, w)], step))
    applied = [apply(10.0**k, np.array(step)) for k, step in enumerate([0, 0, 0, 1, 1, 3])]
    assert applied == [True, True, False, True, False, True]
    assert (w.value, optimizer.step, optimizer.dropped) == (-101011, 4, 2)


def test_racing_threads_cannot_exceed_the_staleness(restless_threads):
    optimizer, w = DropStale(SGD(1.0), 2), ad.Variable(0.0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: optimizer.apply_gradients([(1.0, w)], step=0), range(40)))
    assert (w.value, optimizer.step, optimizer.dropped) == (-3, 3, 37)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: SGD(-1), ValueError, "learning_rate must be at least 0"),
        (lambda: Adam(np.nan), ValueError, "finite"),
        (lambda: SGD("fast"), TypeError, "real number"),
        (lambda: SGD(0.1, 1.0), ValueError, "momentum .* less than 1"),
        (lambda: SGD(0.1).apply_gradients([(ad.Variable(1.0), 1.0)]), TypeError, "in that order"),
        (lambda: DropStale(SGD, 1), TypeError, "such as SGD"),
        (lambda: DropStale(SGD(1), -1), ValueError, "at least 0"),
        (lambda: DropStale(SGD(1), 0.5), TypeError, "whole number"),
        (lambda: DropStale(SGD(1), 0).apply_gradients([], step=1), ValueError, "so far are 0 to 0"),
        (lambda: DropStale(SGD(1), 0).apply_gradients([], step=None), TypeError, "step must be"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
