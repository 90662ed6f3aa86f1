"""`vmap` does what a loop does, and a forward Jacobian what one call does, to generators and to state."""

# ruff: noqa: B008

import itertools
import random
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad


def _global_numpy():
    np.random.seed(0)  # noqa: NPY002
    return lambda: np.random.normal()  # noqa: NPY002


def _global_python():
    random.seed(0)
    return lambda: random.random()


def _counter():
    box = SimpleNamespace(count=0.0)

    def draw():
        box.count += 1
        return box.count

    return draw


def _array():
    cell = np.zeros(1)
    return lambda: np.add(cell, 1, out=cell)[0]


def _variable():
    seen = ad.Variable(0.0)
    return lambda: seen.assign_add(1.0) + 0


SOURCES = {
    "generator": lambda: lambda generator=np.random.default_rng(0): generator.normal(),
    "bound method": lambda: np.random.default_rng(0).normal,
    "legacy": lambda: np.random.RandomState(0).normal,
    "python": lambda: random.Random(0).random,
    "global numpy": _global_numpy,
    "global python": _global_python,
    "scipy": lambda: lambda state=np.random.default_rng(0): scipy.stats.norm.rvs(random_state=state),
    "iterator": lambda: lambda numbers=itertools.count(1.0): next(numbers),
    "counter": _counter,
    "array": _array,
    "variable": _variable,
}
each_source = pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)


@each_source
def test_each_item_has_its_own_draw(make):
    draw = make()
    *expected, following = [draw() for _ in range(7)]
    draw = make()
    found = ad.grad(
        lambda x: ad.vmap(ad.vmap(lambda x, draw: x * draw(), (0, None)), (0, None))(x, draw).sum()
    )
    assert_allclose(found(np.ones((2, 3))), np.reshape(expected, (2, 3)))
    assert draw() == following


@each_source
@pytest.mark.parametrize("size", [2, 20])
def test_all_columns_share_one_draw(make, size):
    draw = make()
    expected, following = draw(), draw()
    draw = make()
    found = ad.jacobian(lambda x, draw: draw() * x, mode="forward")(np.ones(size), draw)
    assert_allclose(found, expected * np.eye(size))
    assert draw() == following


def test_a_generator_with_no_seed():
    def noisy(x):
        return x * np.random.default_rng().normal()

    assert len(set(ad.vmap(noisy)(np.ones(3)))) == 3
    value, jacobian = ad.value_and_jacobian(noisy, mode="forward")(np.ones(2))
    assert_array_equal(np.diag(jacobian), value)


def test_a_forward_jacobian_writes_once():
    log, hits = [], np.zeros(1)

    def f(x, hits):
        log.append("call")
        hits += 1
        return hits * x

    assert_array_equal(ad.jacobian(f, mode="forward")(np.ones(3), hits), np.eye(3))
    assert (log, hits) == (["call"], 1)


def test_a_laplacian_in_many_batches_has_one_draw():
    generator = np.random.default_rng(0)
    found = ad.laplacian(lambda x: generator.normal() * np.sum(x * x))(np.ones(1500))
    assert_allclose(found, 3000 * np.random.default_rng(0).normal())


@pytest.mark.parametrize("wrap", [lambda f: f, ad.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("axis", [0, 1])
def test_writes_to_a_mapped_argument_reach_the_caller(axis, wrap):
    def step(state):
        state["x"][0] *= 2
        return state["x"].sum()

    x, expected, mapped = np.ones((2, 3)), np.ones((2, 3)), wrap(ad.vmap(step, axis))
    for _ in range(3):
        sums = [step({"x": row}) for row in np.moveaxis(expected, axis, 0)]
        assert_array_equal(mapped({"x": x}), sums)
    assert_array_equal(x, expected)


def test_such_writes_are_differentiated():
    def f(x):
        y = 1.0 * x
        ad.vmap(lambda row: row.__imul__(row[0] + 0).sum())(y)
        return y.sum()

    assert_array_equal(ad.grad(f)(np.array([[1.0, 2.0], [3.0, 4.0]])), [[4, 1], [10, 3]])


def test_a_value_left_over_from_one_batch_does_not_stop_the_next():
    layer = SimpleNamespace()

    def f(x):
        layer.hidden = 2 * x
        return layer.hidden + 1

    assert_array_equal([ad.vmap(f)(np.ones(2)) for _ in range(2)], np.full((2, 2), 3))


def test_a_shared_array_is_written_to_for_each_item_and_a_log_once():
    hits, log = np.zeros(1), []

    def f(x):
        log.append("call")
        return x

    def counting(x):
        hits[0] += 1
        return x

    ad.vmap(f)(np.ones(3)), ad.vmap(counting)(np.ones(3))
    assert (log, hits) == (["call"], 3)


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
def test_a_captured_array_is_written_to_once_under_jit():
    rows = np.ones((2, 2))

    def f(w):
        return w * ad.vmap(lambda row: row.__imul__(2).sum())(rows).sum() + 0 * random.random()

    compiled = ad.jit(f)
    assert [compiled(1.0), compiled(1.0), rows[0, 0]] == [8, 16, 4]


def test_tracked_values_cannot_be_written_into_a_plain_argument():
    with pytest.raises(ad.LostDerivativeError, match="start with"):
        ad.grad(lambda w: ad.vmap(lambda row: row.__imul__(w).sum())(np.ones((2, 2))).sum())(2.0)


@pytest.mark.parametrize("start", [{"state": 0.0}, {}])
def test_a_value_carried_from_item_to_item_is_an_error(start):
    cell = SimpleNamespace(**start)

    def step(x):
        cell.state = np.tanh((cell.state if hasattr(cell, "state") else 0.0) + x)
        return cell.state

    with pytest.raises(TypeError, match=r"differs between the items.*test_side_effects\.py"):
        ad.vmap(step)(np.ones(3))


def test_a_value_stored_before_it_is_read_is_not():
    layer = SimpleNamespace(input=0.0)

    def forward(x):
        layer.input = x
        return 2 * layer.input

    assert_array_equal(ad.vmap(forward)(np.arange(3.0)), [0, 2, 4])


def shared_buffer(x):
    table = np.zeros((2, 3))
    slopes = table[0]

    @ad.custom_gradient
    def sine(v):
        table[0] = np.cos(v)
        return np.sin(v), lambda g: g * slopes

    return np.sum(sine(sine(x)))


def stored_for_the_rule(x):
    kept = SimpleNamespace()
    sine = ad.primitive(lambda v: (setattr(kept, "slopes", np.cos(v)), np.sin(v))[1])
    sine.defvjp(lambda g, out, v: (g * kept.slopes,))
    return np.sum(sine(sine(x)))


@pytest.mark.filterwarnings("ignore:.*jit")
@pytest.mark.parametrize("f", [shared_buffer, stored_for_the_rule])
def test_what_a_function_leaves_for_its_rule_is_never_frozen(f):
    compiled = ad.jit(ad.grad(f))
    for x in np.arange(9.0).reshape(3, 3):
        assert_allclose(compiled(x), np.cos(np.sin(x)) * np.cos(x))
