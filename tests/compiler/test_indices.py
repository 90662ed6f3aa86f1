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


@pytest.mark.parametrize("tier", [1, 2, 3])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("count, shape", [(1, (9,)), (7, ()), (8, (40, 3)), (300, (2500,))])
def test_a_search_in_a_table(count, shape, side, tier):
    rng = np.random.default_rng(count)
    knots = np.sort(np.round(rng.normal(size=count), 1))
    knots[-1] = np.inf if count == 8 else knots[-1]
    f = lambda x: [np.searchsorted(knots, x, side), 3 * np.searchsorted(knots, x, side=side) - 1]
    executable = on_tier(tier, f, np.zeros(shape))
    assert not numpy_calls(executable)
    for _ in range(10):
        x = np.asarray(rng.choice([*knots, *rng.normal(size=count), np.nan, np.inf, -np.inf], shape))
        assert_array_equal(executable([x]), f(x))


@pytest.mark.parametrize("knots", [[3.0, 1.0, 2.0], [1.0, np.nan], [np.nan]])
def test_a_search_in_a_table_that_is_out_of_order_is_numpys(knots):
    f, x = lambda x: [np.searchsorted(np.array(knots), x)], np.array([0.0, 1.5, 2.5, np.nan])
    assert_array_equal(on_tier(1, f, x)([x]), f(x))


def cells(x):
    i = x.astype(int)
    j = np.where(x > 1, abs(i) // 3, np.clip(-i, -4, 5) % -7)
    return [i, j, x[12:24][(i[::-1] * 100 + j) % 12]]


@pytest.mark.parametrize("tier", [2, 3])
def test_indices_that_are_worked_out_from_reals(tier):
    x = np.random.default_rng(0).normal(size=3000) * 30
    executable = on_tier(tier, cells, x)
    assert not numpy_calls(executable)
    assert_array_equal(executable([x]), cells(x))
    with np.errstate(all="ignore"):
        for extreme in (2.0**60, np.nan, -np.inf, 2.0**33, 2.0**55):
            x[7] = extreme
            for found, expected in zip(executable([x]), cells(x), strict=True):
                assert_array_equal(found, expected)
    assert "cast" in numpy_calls(executable)


def test_integers_too_large_for_a_float_stay_exact():
    def f(x):
        i = np.searchsorted(np.arange(5.0), x)
        written = i + 1
        written[0] = 2**60
        return [i * 2**52 + 1, i % 0, written + 1]

    x = np.linspace(0, 5, 3000)
    with np.errstate(all="ignore"):
        assert_array_equal(on_tier(2, f, x)([x]), f(x))
