"""What a compiled function reads and changes besides its arguments: captures, Variables, generators."""

import copy
import random
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from enum import Enum
from threading import Thread
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.extend import register_type
from tests.staging.jit.comparison import arrays, assert_compiled, assert_same, recordings

SCALE = 2.0


def test_a_stale_closure():
    k = [2.0]
    g = ad.jit(ad.grad(lambda x: k[0] * x * x))
    assert [g(3.0), g(3.0)] == [12, 12]
    k[0] = 5.0
    assert [g(3.0), g(1.0)] == [30, 10]
    assert recordings(g) == 2 and "k[0]" in g.report()


def test_a_branch():
    g = ad.jit(ad.grad(lambda x: x**2 if x > 0 else -3 * x))
    assert [g(x) for x in (1.0, -1.0, 2.0, -2.0)] == [2, -3, 4, -3]
    assert_compiled(g, 2)
    assert "guard" in g.report() and "test_state.py" in g.report()


def test_every_kind_of_change_is_noticed(monkeypatch):
    name, box, array = 1.0, SimpleNamespace(a=1.0), np.ones(2)
    g = ad.jit(lambda x: x * SCALE * name * box.a * array.sum())
    assert [g(1.0), g(2.0)] == [4, 8]
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert [g(1.0), g(2.0)] == [6, 12]
    name = 2.0
    assert [g(1.0), g(2.0)] == [12, 24]
    box.a = 2.0
    assert [g(1.0), g(2.0)] == [24, 48]
    array[1] = 0
    assert [g(1.0), g(2.0)] == [12, 24]
    assert recordings(g) == 5


class Scaling:
    def scale(self):
        return SCALE


@dataclass
class Layer(Scaling):
    w: float


class Pair(NamedTuple):
    w: float
    scale = Scaling.scale


class Mode(Scaling, Enum):
    TRAIN = 1


class Metres(float, Scaling):
    pass


class Tagged:
    def __init__(self, w, tag):
        self.w, self.tag = w, tag


register_type(Tagged, lambda x: ([x.w], x.tag), lambda parts, tag: Tagged(*parts, tag))

THROUGH_AN_ARGUMENT = {
    "a dataclass": (Layer(1.0), lambda a: a.scale()),
    "a nested dataclass": ({"layers": [Layer(1.0)]}, lambda a: a["layers"][0].scale()),
    "a named tuple": (Pair(1.0), lambda a: a.scale()),
    "a class": (Scaling, lambda a: a().scale()),
    "an enum": (Mode.TRAIN, lambda a: a.scale()),
    "a subclass of float": (Metres(1.0), lambda a: a.scale()),
    "a key": ({Scaling(): 1.0}, lambda a: next(iter(a)).scale()),
    "a default factory": (defaultdict(lambda: SCALE), lambda a: a.default_factory()),
    "the static part of a registered type": (Tagged(1.0, Scaling()), lambda a: a.tag.scale()),
}


@pytest.mark.parametrize("way", THROUGH_AN_ARGUMENT)
def test_a_change_behind_an_argument_is_noticed(way, monkeypatch):
    argument, read = THROUGH_AN_ARGUMENT[way]
    g = ad.jit(ad.grad(lambda x, a: read(a) * x * x))
    assert [g(1.0, argument), g(2.0, argument)] == [4, 8]
    assert_compiled(g)
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert [g(1.0, argument), g(2.0, argument)] == [6, 12]


def test_a_method_of_a_container_draws_afresh():
    rng = np.random.default_rng(0)

    @dataclass
    class Noisy:
        w: float

        def __call__(self, x):
            return self.w * x * rng.random()

    g = ad.jit(ad.grad(lambda model, x: model(x)))
    assert_array_equal([g(Noisy(2.0), 1.0).w for _ in range(4)], np.random.default_rng(0).random(4))


def test_a_container_that_was_made_at_random_is_still_compiled():
    @dataclass(frozen=True)
    class Model:
        w: float

        @classmethod
        def create(cls):
            return cls(np.random.default_rng().random())

    g = ad.jit(lambda model: replace(model, w=model.w - ad.grad(lambda m: m.w**2)(model).w / 4))
    assert all(g(model).w == model.w / 2 for model in (Model(2.0), Model(6.0), Model(8.0)))
    assert_compiled(g)


def test_a_record_as_an_argument():
    record, g = np.zeros(1, [("a", float)])[0], ad.jit(lambda x, record: x * record["a"])
    for record["a"] in (2.0, 3.0):
        assert g(2.0, record) == 2 * record["a"]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_variable_has_its_latest_contents(duplicate):
    w = ad.Variable([1.0])
    g = ad.jit(lambda x: np.sum(x * duplicate(w.assign_add(1.0))))
    assert [g(10.0) for _ in range(3)] == [20, 30, 40]


def on_a_pool(call):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(call)


def on_a_thread(call):
    (thread := Thread(target=call)).start()
    thread.join()


@pytest.mark.parametrize("elsewhere", [on_a_pool, on_a_thread])
def test_what_another_thread_does_for_a_call_is_not_lost(elsewhere):
    w = ad.Variable(0.0)
    g = ad.jit(lambda x: elsewhere(lambda: w.assign_add(1.0)) or x * w)
    assert [g(2.0) for _ in range(3)] == [2, 4, 6]


def test_methods():
    class Model:
        def __init__(self, w):
            self.w = w

        @ad.jit
        def predict(self, x):
            return self.w * x

    a, b = Model(2.0), Model(3.0)
    assert [a.predict(1.0), b.predict(1.0), a.predict(2.0), b.predict(2.0)] == [2, 3, 4, 6]
    assert_compiled(a.predict, 2)
    a.w = 5.0
    assert a.predict(2.0) == 10


def plain_step(w, x):
    w.assign_add(x)
    w.assign(w * 0.5)
    return w * x


def taped_step(w, x):
    with ad.GradientTape() as tape:
        loss = np.sum((w - x) ** 2)
    w.assign_sub(0.1 * tape.gradient(loss, w))
    return loss + 0  # a plain number, where `loss` still belongs to its tape


def implicit_step(w, x):
    ((slope, _),) = ad.implicit_grad(lambda: np.sum(w[1:] * w[:-1] * x[0]))()
    w.assign_sub(0.01 * slope)


def element_step(w, x):
    w[0] = x[1] + w[1]
    return w.sum()


def peeking_step(w, x):
    w.assign_add(x)
    return w.value * w.version


def failing_step(w, x):
    w.assign_add(x)
    try:
        return x[x.astype(int) // 3]
    except IndexError:
        w.assign(0.0)


def fresh_step(w, x):
    return ad.Variable(x).assign_add(w) * 2


COMPILED_STEPS = [plain_step, taped_step, implicit_step, element_step, lambda w, x: w @ x + w.T[0]]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("step", [*COMPILED_STEPS, peeking_step, failing_step, fresh_step])
def test_variables_are_read_live_and_assigned(step, dtype):
    ours, theirs = ad.Variable(np.ones(3, dtype)), ad.Variable(np.ones(3, dtype))
    g = ad.jit(lambda x: step(ours, x))
    for x in arrays(dtype=dtype, count=4):
        assert_same((g(x), ours), (step(theirs, x), theirs))
        ours.assign_add(1.0), theirs.assign_add(1.0)
    if step in COMPILED_STEPS:
        assert_compiled(g)


def test_a_variable_as_an_argument():
    a, b, g = ad.Variable(1.0), ad.Variable(10.0), ad.jit(lambda w, x: w.assign_add(x))
    assert all(g(w, 2.0) is w for w in (a, b, a, b, a))
    assert (a.value, b.value) == (7, 14)
    assert_compiled(g, 2)


def test_a_failed_guard_leaves_no_effect():
    w = ad.Variable(0.0)

    @ad.jit
    def g(x):
        x += 1
        w.assign_add(1.0)
        return 1 if x[0] > 2 else 0

    x = np.zeros(1)
    assert [g(x) for _ in range(4)] == [0, 0, 1, 1]
    assert (x[0], w.value, w.version) == (4, 4, 4)
    assert_compiled(g, 2)


def drawing(kind):
    if kind == "global":
        np.random.seed(0)  # noqa: NPY002
        return lambda: np.random.random()  # noqa: NPY002
    generator = np.random.default_rng(0) if kind == "generator" else random.Random(0)
    return lambda: generator.random()


USES = {
    "called": lambda wrap, draw: wrap(lambda x: x * draw()),
    "differentiated": lambda wrap, draw: ad.grad(wrap(lambda x: x * draw())),
    "run twice": lambda wrap, draw: wrap(lambda x: SimpleNamespace(y=x * draw())),
    "run twice, differentiated": lambda wrap, draw: ad.grad(wrap(lambda x: np.array([x]).sum() * draw())),
    "on one branch": lambda wrap, draw: wrap(lambda x: x * draw() if x > 2 else x),
}


@pytest.mark.parametrize("kind", ["global", "generator", "standard"])
@pytest.mark.parametrize("use", USES)
def test_random_numbers_are_those_of_eager_mode(use, kind):
    def run(wrap):
        f = USES[use](wrap, drawing(kind))
        return [f(x) for x in (1.0, 3.0, 3.0, 1.0, 3.0, 3.0)]

    assert_same(run(ad.jit), run(lambda f: f))


def test_an_unseeded_generator_is_not_frozen():
    g = ad.jit(lambda x: x + np.random.default_rng().random())
    assert len({g(0.0) for _ in range(5)}) == 5
    assert "seed" in g.report()


def test_a_seed_of_none_as_an_argument_is_not_frozen():
    g = ad.jit(lambda x, key: x + np.random.default_rng(key).random())
    assert len({g(0.0, None) for _ in range(5)}) == 5


@pytest.mark.parametrize("outside", [lambda f: f, ad.grad])
def test_a_counter_counts_each_call_once(outside):
    count = 0

    def f(x):
        nonlocal count
        count += 1
        return count * x

    g = outside(ad.jit(f))
    assert [g(1.0) for _ in range(5)] == [1, 2, 3, 4, 5]


def test_a_write_to_a_captured_array():
    total = np.zeros(2)

    @ad.jit
    def g(x):
        total[:] += x

    for _ in range(4):
        g(np.array([1.0, 2.0]))
    assert_array_equal(total, [4, 8])


def test_a_history_that_is_read_gets_every_value():
    history = []
    g = ad.jit(lambda x: history.append(x * 2) or len(history))
    assert [g(float(x)) for x in range(5)] == [1, 2, 3, 4, 5]
    assert_allclose(history, [0, 2, 4, 6, 8])
