"""The pass that works in place gives the reference pass's bits, and changes nothing that it was given."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autodiff as ad
from autodiff.core.backward import Backward
from autodiff.fastpath.plain_backward import PlainBackward
from autodiff.fastpath.scalar_tape import ScalarTape
from autodiff.primitives.kinds import LARGE

STEPS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: 2.5 * a,
    lambda a, b: -a,
    lambda a, b: a * b,
    lambda a, b: a / (2 + b * b),
    lambda a, b: np.exp(np.tanh(a)),
    lambda a, b: np.where(a > 0, np.sqrt(a), b),
    lambda a, b: np.maximum(a, 0.0) + b[::-1],
    lambda a, b: a + np.mean(b, axis=0),
    lambda a, b: np.sin(a).astype(np.float32) - b,
    lambda a, b: abs(a + 1j * b),
]


@pytest.mark.parametrize("rows", [3, LARGE // 2])
@pytest.mark.parametrize("seed", range(12))
def test_random_programs_get_the_same_bits(seed, rows):
    rng = np.random.default_rng(seed)
    with np.errstate(all="ignore"), ScalarTape() as tape:
        values = [tape.follow(rng.normal(size=(rows, 2))) for _ in range(2)]
        for _ in range(14):
            a, b = (values[k] for k in rng.integers(max(len(values) - 4, 0), len(values), 2))
            values.append(STEPS[rng.integers(len(STEPS))](a, b))
        sources, target = [values[k].tag for k in (0, 1, 5)], values[-1].tag
    g = rng.normal(size=(rows, 2)).astype(tape.space(target).dtype)
    g.flags.writeable = False
    expected = Backward(tape, sources).run([(target, g)])
    for _ in range(2):
        for found, wanted in zip(PlainBackward(tape, sources).run([(target, g)]), expected, strict=True):
            assert_array_equal(found, wanted, strict=True)


def test_a_deep_gradient_needs_little_beyond_its_tape():
    def f(x):
        for _ in range(8):
            x = np.tanh(x)
        return np.sum(x)

    x = np.linspace(-1, 1, 100_000)
    ad.grad(f)(x)
    tracemalloc.start()
    try:
        ad.grad(f)(x)
        assert tracemalloc.get_traced_memory()[1] < 9.5 * x.nbytes  # eight operands and one result
    finally:
        tracemalloc.stop()
