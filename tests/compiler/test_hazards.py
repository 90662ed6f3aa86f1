"""Programs on which a pass is right only if it minds one fine point, held to plain NumPy."""

import re
from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.compiler.operations import Ref, Statement
from autodiff.compiler.planning.splitting import split_nest
from tests.engines import native_sweep, second_tier


def slices_that_share_a_start(x):
    return x[:50] * x[:100:2] + np.sum(x[:3])


def a_write_after_a_reversed_read(x):
    y = np.sin(x)
    mirrored = y[::-1] * 2.0
    y[...] = np.cos(x)
    return mirrored + y


def a_write_of_a_part_after_its_read(x):
    y = np.sin(x)
    y[0] = 1.0
    mirrored = y[:0:-1] * 2.0
    y[1:] = x[1:]
    return np.concatenate([mirrored, y])


def a_shifted_read_of_a_fresh_write(x):
    y = x * 1.0
    y[:-1] = np.sin(x[1:])
    return y[1:] * 2.0


def turns_that_read_their_own_write_only_at_first(x):
    y, total = x * 1.0, x[0]
    for k in range(1, 60):
        y[k] = np.sin(total)
        total = total * 0.5 + y[k if k < 30 else k + 1]
    return total


def a_result_that_is_ready_early(x):
    early, late = np.sin(x[:2]), x[2:4] * 3.0
    return early, np.cos(np.cumsum(np.cos(np.cumsum(late))))


def rows_that_are_read_at_another_width(x):
    y = x.reshape(20, 6) * np.sum(np.sin(x.reshape(20, 6)), 1, keepdims=True)
    narrow = y.reshape(40, 3)[:20]
    return narrow * np.sum(narrow * narrow, 1, keepdims=True)


@pytest.mark.parametrize(
    "f",
    [
        slices_that_share_a_start,
        a_write_after_a_reversed_read,
        a_write_of_a_part_after_its_read,
        a_shifted_read_of_a_fresh_write,
        turns_that_read_their_own_write_only_at_first,
        a_result_that_is_ready_early,
        rows_that_are_read_at_another_width,
    ],
)
def test_kernels_give_what_numpy_gives(f):
    compiled = ad.jit(f)
    with second_tier():
        for x in np.random.default_rng(0).normal(size=(3, 120)):
            assert_allclose(compiled(x), f(x), rtol=1e-12, atol=1e-14)
    assert "eager" not in compiled.report()


@pytest.mark.parametrize("shift", [1, 2, 5])
@pytest.mark.parametrize("threads", [2, 3])
def test_shares_add_into_no_common_element_and_seams_do_the_rest(shift, threads):
    """A race shows too rarely in results, so this looks at the places that are written."""
    total, source = Ref.new((100 + shift,), np.dtype(float)), Ref.new((100,), np.dtype(float))
    nest = [Statement("copy", "+=", (total.part((slice(k, k + 100),)), source)) for k in (0, shift)]

    def places(statements):
        return [s.refs[0].offset + k * s.refs[0].strides[0] for s in statements for k in range(s.shape[0])]

    split = split_nest(nest, threads)
    assert len(split.shares) == threads
    assert all(set(places(a)).isdisjoint(places(b)) for a, b in combinations(split.shares, 2))
    written = [place for part in split.shares + split.seams for place in places(part)]
    assert sorted(written) == sorted([*range(100), *range(shift, 100 + shift)])


@np.errstate(all="ignore")
def test_in_the_sweep_a_zero_cotangent_beats_an_infinite_partial():
    with native_sweep(True):
        assert ad.grad(lambda x: np.sqrt(x) ** 4 + x)(0.0) == 1


def test_the_pieces_between_calls_in_a_loop_share_kernels():
    def f(x):
        total = 0.0
        for k in range(30):
            y = np.sin(x) + k * x[::-1]
            y[1:] += y[:-1]
            x = np.cumsum(np.tanh(y)) / 8 + y[0] * 0.01
            total = total + x @ y
        return total

    x = np.linspace(-1, 1, 5)
    with second_tier():
        compiled = ad.jit(ad.value_and_grad(f))
        compiled(x + 1)
        value, gradient = compiled(x)
    assert_allclose(value, f(x), rtol=1e-12)
    assert_allclose(gradient, [f(x + 1e-30j * unit).imag * 1e30 for unit in np.eye(5)], rtol=1e-10)
    report = compiled.report()
    assert (
        "generated kernels" in report
        and int(re.search(r"(\d+) statements on the interpreter", report)[1]) < 100
    )
