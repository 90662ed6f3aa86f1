"""Reads and writes under `vmap`, with any mix of mapped and unmapped parts, against NumPy in a loop."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import autodiff as ad
import autodiff.numpy as anp

SHAPE = (3, 3, 3, 3)
STATIC = [0, -1, None, ..., slice(None), slice(1, None), slice(None, None, -2), slice(0), True]
ARRAYS = [("int", ()), ("int", (2,)), ("int", (1,)), ("int", (3, 1)), ("mask", (3,)), ("mask", (3, 3))]
PARTS = st.one_of(st.sampled_from(STATIC), st.tuples(st.sampled_from(ARRAYS), st.booleans()))
INDICES = st.lists(PARTS, max_size=4).filter(lambda parts: sum(part is ... for part in parts) < 2)


def index_array(random, kind, shape):
    if kind == "int":
        return random.integers(-3, 3, shape)
    return random.permutation(np.arange(np.prod(shape)) < 2).reshape(shape)


def read(x, value, index):
    return x[index] * np.sum(value)


def write(x, value, index):
    y = x * x
    y[index] = value
    return y


def add(x, value, index):
    y = x * x
    y[index] += value
    return y


@settings(max_examples=400, deadline=None, derandomize=True)
@given(
    parts=INDICES,
    action=st.sampled_from([read, write, add]),
    maps=st.tuples(st.booleans(), st.booleans()),
    dropped=st.integers(0, 3),
    size=st.integers(1, 3),
)
def test_indexing(parts, action, maps, dropped, size):
    random = np.random.default_rng(0)
    arrays = [part for part in parts if type(part) is tuple]
    stacks = [np.stack([index_array(random, *form) for _ in range(size)]) for form, _ in arrays]

    def index_of(arrays):
        remaining = iter(arrays)
        return tuple(next(remaining) if type(part) is tuple else part for part in parts)

    try:
        shape = np.zeros(SHAPE)[index_of([stack[0] for stack in stacks])].shape
    except IndexError:
        return
    stacks = [random.normal(size=(size, *SHAPE)), random.normal(size=(size, *shape[dropped:])), *stacks]
    axes = [0 if is_mapped else None for is_mapped in (*maps, *[flag for _, flag in arrays])]
    args = [stack[0] if axis is None else stack for stack, axis in zip(stacks, axes)]

    def f(x, value, *arrays):
        return action(x, value, index_of(arrays))

    def with_gradients(_, x, *others):
        return f(anp.array(x), *others), *ad.grad(lambda *xs: np.sin(f(*xs)).sum(), (0, 1))(x, *others)

    got = ad.vmap(with_gradients, (0, *axes))(np.arange(size), *args)
    for k in range(size):
        expected = with_gradients(k, *[stack[0 if axis is None else k] for stack, axis in zip(stacks, axes)])
        for a, b in zip(got, expected, strict=True):
            assert_allclose(a[k], b, atol=1e-11, strict=True)
