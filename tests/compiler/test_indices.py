"""Gathers and scatters agree with NumPy's advanced indexing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.compiler.program import GuardFailed
from tests.compiler.tiers import numpy_calls, on_tier


def random_index(rng, shape):
    """An index with at least one array in it."""
    picked = [(), (1,), (7,), (40,), (3, 1), (2, 5)][rng.integers(6)]
    parts, first = [], rng.integers(len(shape))
    for axis, n in enumerate(shape):
        kind = 0 if axis == first else rng.integers(6)
        own = picked[rng.integers(2) :] if kind else picked
        array = np.asarray(rng.integers(-n, n, size=own))
        parts += [
            [array],
            [array],
            [int(rng.integers(-n, n))],
            [slice(None)],
            [np.s_[::-2]],
            [None, np.s_[1:]],
        ][kind]
    if rng.integers(3) == 0 and first:
        parts = [..., *parts[max(k for k, part in enumerate(parts) if type(part) is np.ndarray) :]]
        parts[1] = parts[1] % shape[-len([part for part in parts[1:] if part is not None])]
    return tuple(parts)


@pytest.mark.parametrize(("tier", "seeds"), [(1, range(300)), (3, range(300, 312))])
def test_random_indices(tier, seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        x = rng.normal(size=rng.choice([2, 3, 9], rng.integers(1, 4)))
        index = random_index(rng, x.shape)
        places = [k for k, part in enumerate(index) if type(part) is np.ndarray and rng.integers(2)]

        def f(x, *arrays, index=index, places=places):
            own = tuple(arrays[places.index(k)] if k in places else part for k, part in enumerate(index))
            total = 2 * x
            np.add.at(total, own, np.sin((x + 1)[own]))
            return [(3 * x.T).T[own], total * total]

        arrays = [index[k] for k in places]
        executable = on_tier(tier, f, 0 * x, *[np.zeros_like(array) for array in arrays])
        assert not numpy_calls(executable), seed
        for got, expected in zip(executable([x, *arrays]), f(x, *arrays), strict=True):
            assert np.shape(got) == np.shape(expected), seed
            assert_allclose(got, expected, rtol=1e-12, atol=1e-13, err_msg=f"seed {seed}")


@pytest.mark.parametrize("tier", [1, 3])
@pytest.mark.parametrize(
    "index",
    [[3, 0, 2], [1, 1, 0], ([0, 1, 2], [0, 1, 2]), np.s_[:, [2, 0, 1]], np.array([True, False, True, True])],
    ids=["distinct", "repeated", "diagonal", "columns", "mask"],
)
def test_writes(tier, index):
    def f(x):
        y = x * 2
        before = y[index]
        y[index] = x[1] + before
        return [y, before]

    x = np.arange(12.0).reshape(4, 3)
    for got, expected in zip(on_tier(tier, f, -x)([x]), f(x), strict=True):
        assert_array_equal(got, expected)


@pytest.mark.parametrize("tier", [1, 2])
@pytest.mark.parametrize("stray", [50, -51, 2**62, -(2**63)])
def test_an_index_out_of_range_stops_the_program(tier, stray):
    x, index = np.arange(50.0), np.arange(5000) % 100 - 50

    def f(x, index):
        total = 1 * x
        np.add.at(total, index, x[index])
        return [total]

    executable = on_tier(tier, f, x, index)
    assert_array_equal(executable([x, index])[0], 101 * x)
    index[1234] = stray
    with pytest.raises(GuardFailed):
        executable([x, index])


@pytest.mark.parametrize("width", [(), (3,), (16,)])
def test_a_gradient_through_many_edges(width):
    rng = np.random.default_rng(0)
    x, (a, b) = rng.normal(size=(300, *width)), rng.integers(300, size=(2, 20_000))
    expected = np.zeros_like(x)
    np.add.at(expected, a, np.cos(x[a] - x[b]))
    np.add.at(expected, b, -np.cos(x[a] - x[b]))
    executable = on_tier(3, lambda x, a: [ad.grad(lambda x: np.sum(np.sin(x[a] - x[b])))(x)], x, a)
    assert_allclose(executable([x, a])[0], expected, atol=1e-12)
    assert " 0 on threads" not in "".join(executable.describe())
