"""Random sequences of views, writes and reads mean on Nodes what they mean on plain arrays."""

from unittest import mock

import hypothesis
import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from numpy.testing import assert_allclose

import autodiff as ad
import autodiff.numpy as anp
from autodiff.core.node import primal
from autodiff.core.progenitor import isolated
from autodiff.numpy import views
from tests.oracles import check

# `a` and `b` are any of the arrays so far, and `i` is an index into `a`. An expression adds an array.
VIEWS = [
    *("a[basic]", "a[basic]", "a[basic][...]", "a.T", "a.reshape(-1)", "a.ravel()", "a[None]", "a"),
    *("a.reshape(a.shape[::-1])", "a.real", "a.imag if a.dtype.kind == 'c' else a"),
]
FRESH = ["a.copy()", "a[fancy]", "a * 0.5", "a + 1", "np.sin(a)", "anp.ones(a.shape, a.dtype)", "a[i]"]
WRITES = [
    *("a[i] = 0.25", "a[i] = like(a[i], b)", "a[i] = like(a[i], b)", "a[i] += like(a[i], b)", "a[i] *= 0.5"),
    *("a[i] = one(b, a)", "a[i] *= np.sin(a[i])", "a += like(a, b)", "a *= np.cos(a)", "a -= one(b, a)"),
    *("a[...] = a[(slice(None, None, -1),) * a.ndim]", "np.multiply(a, like(a, b), out=a)", "a[i] = a[i]"),
]
CALLS = [
    *("np.add.at(a, i, like(a[i], b))", "np.multiply.at(a, i, np.cos(like(a[i], b)))", "np.sin.at(a, i)"),
    *("np.logaddexp.at(a.real, i, one(b, a).real)", "np.maximum.at(a.real, i, one(b, a).real - 0.0137)"),
    *("np.copyto(a, like(a, b), where=mask)", "np.add(a, like(a, b), a, where=mask)", "a.fill(one(b, a))"),
    *("a.ndim and np.subtract.accumulate(a, out=a)", "a[mask] *= one(b, a)"),
    "if a.ndim: a += keys; a.real.sort(); a -= np.sort(keys)",  # the keys keep finite differences off ties
]
COPYING = [
    *("a.put(places, like(a, b))", "np.putmask(a, mask, like(a, b))", "np.place(a, mask, like(a, b))"),
    *("a.ndim == 2 and np.fill_diagonal(a, like(a, b))", "a.flat[::2] = like(a, b)"),
    "a.ndim and np.put_along_axis(a, mask.argsort(0)[:1], like(a[:1], b), 0)",
]
SEEDS = st.integers(0, 1 << 16)
SETTINGS = settings(
    max_examples=10,
    stateful_step_count=14,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
USES = ["seen.append(np.sum(np.sin(a)))", "seen.append(np.sum(a[i] * a[i]))", "seen.append(a[element])"]


def one(source, target):
    """A scalar of `source` that `target` can hold."""
    value = source[(0,) * source.ndim] if source.size else np.float64(0.5)
    return value if target.dtype.kind == "c" else value.real


def like(target, source):
    """Values from `source` that fit `target`: a view where that can be, so that writes overlap."""
    if source.size < target.size or not target.size:
        return one(source, target)
    values = source.reshape(-1)[: target.size].reshape(target.shape)
    return values if target.dtype.kind == "c" else values.real


def indices(generator, shape):
    def part(length):
        if length and generator.random() < 0.35:
            return int(generator.integers(-length, length))
        return [slice(None), slice(1, None), slice(-1), slice(None, None, -1), slice(None, None, 2)][
            generator.integers(5)
        ]

    basic = (*[part(length) for length in shape[: generator.integers(len(shape) + 1)]], ...)
    if 0 in shape:
        return {"basic": basic, "fancy": basic, "element": basic, "i": basic}
    element = tuple(int(generator.integers(-length, length)) for length in shape)
    mask = generator.random(shape) < 0.5
    fancy = tuple(generator.integers(-length, length, 3) for length in shape[: generator.integers(1, 3)])
    i = [basic, element, element, mask, fancy][generator.integers(5)]
    return {"basic": basic, "fancy": fancy, "element": element, "i": i}


class Program:
    """The arrays that some steps have made so far, and the numbers that they have read."""

    def __init__(self, x, y, order):
        self.arrays, self.seen = [x.copy(order), y, anp.zeros((2, 3))], []

    def step(self, text, seed):
        arrays, generator = self.arrays, np.random.default_rng(seed)
        a, b = (arrays[-1 if generator.random() < 0.4 else generator.integers(len(arrays))] for _ in "ab")
        names = {"np": np, "anp": anp, "one": one, "like": like, "seen": self.seen, "a": a, "b": b}
        names |= indices(generator, a.shape) | {"mask": np.array(generator.random(a.shape) < 0.5)}
        names["keys"] = 8.0 * generator.permutation(a.size).reshape(a.shape)
        names["places"] = generator.integers(-a.size, a.size, 3) if a.size else []
        if isinstance(names["i"], np.ndarray) or text in COPYING:
            # Through a mask alone, and in these functions, NumPy may overwrite what it has yet to read.
            names["b"] = b.copy()
        if text in VIEWS or text in FRESH:
            result = eval(text, names)
            arrays.append(result if result.ndim or text in VIEWS else anp.array(result))
        else:
            exec(text, names)


class ViewsAndWrites(RuleBasedStateMachine):
    """Each step runs on plain arrays and on Nodes. At the end, every engine differentiates all the steps."""

    def __init__(self, x, y):
        super().__init__()
        self.inputs, self.steps, self.order = (x, y), [], "C" if x.flags.c_contiguous else "F"
        self.plain = Program(x, y.copy(), self.order)
        self.tape = ad.GradientTape().__enter__()
        self.tracked = Program(self.tape.watch(x), self.tape.watch(y), self.order)

    def take(self, text, seed):
        self.steps.append((text, seed))
        self.tracked.step(text, seed)
        with isolated():
            self.plain.step(text, seed)

    @rule(text=st.sampled_from(VIEWS + FRESH), seed=SEEDS)
    def make(self, text, seed):
        self.take(text, seed)

    @rule(text=st.sampled_from(WRITES), seed=SEEDS)
    def assign(self, text, seed):
        self.take(text, seed)

    @rule(text=st.sampled_from(CALLS + COPYING), seed=SEEDS)
    def call(self, text, seed):
        self.take(text, seed)

    @rule(text=st.sampled_from(USES), seed=SEEDS)
    def use(self, text, seed):
        self.take(text, seed)

    @invariant()
    def the_same_arrays_share_memory(self):
        ours, theirs = self.tracked.arrays, self.plain.arrays
        for test in (np.shares_memory, np.may_share_memory):
            assert [test(ours[-1], other) for other in ours] == [test(theirs[-1], other) for other in theirs]

    @invariant()
    def values_agree(self):
        for ours, theirs in zip(self.tracked.arrays, self.plain.arrays, strict=True):
            assert_allclose(primal(ours), theirs, rtol=1e-12, atol=1e-14, strict=True)

    def teardown(self):
        self.tape.__exit__(None, None, None)

        def f(x, y):
            program = Program(x, y, self.order)
            for step in self.steps:
                program.step(*step)
            return program.arrays + program.seen

        check(f, *self.inputs, step=2e-4)


@pytest.mark.filterwarnings("ignore::autodiff.IndependentOutputWarning")
@pytest.mark.parametrize("from_the_root", [False, True])
@pytest.mark.parametrize("layout", ["real", "complex", "fortran"])
@pytest.mark.sweep(one_in=2)
def test_views_and_writes(layout, from_the_root):
    generator = np.random.default_rng(0)
    x, y = generator.uniform(-0.5, 0.5, (5, 3)), generator.uniform(-0.5, 0.5, 6)
    x = {"real": x, "complex": x + 0.5j * x[::-1], "fortran": np.asfortranarray(x)}[layout]
    machine = hypothesis.seed(len(layout) + 10 * from_the_root)(lambda: ViewsAndWrites(x, y))
    with mock.patch.object(views, "_NARROW", -1000 if from_the_root else 1000):
        run_state_machine_as_test(machine, settings=SETTINGS)
