"""A tracked Python float keeps Python's meaning where control flow depends on it."""

import copy
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad


def taped(f):
    def both(x):
        with ad.GradientTape() as tape:
            x = tape.watch(x)
            y = f(x)
        return float(y), tape.gradient(y, x)

    return both


def replayed(f):
    compiled = ad.jit(ad.value_and_grad(f))
    return lambda x: (compiled(x + 0.25), compiled(x))[1]


WAYS = {
    "reverse": ad.value_and_grad,
    "forward": lambda f: lambda x: ad.jvp(f, x, 1.0),
    "nested": lambda f: lambda x: ad.jvp(ad.value_and_grad(f), x, 1.0)[0],
    "tape": taped,
    "jit": replayed,
}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def or_double(f, error):
    def guarded(x):
        try:
            return x + f(x)
        except error:
            return 2 * x

    return guarded


@every_way
@pytest.mark.parametrize(
    "count",
    [
        lambda x: (x > 0) + (x > 1),
        lambda x: (0 < 2 * x - 1) + (abs(-x) ** 2 / x >= x // 2),
        lambda x: (x > 0) - (x < 0) + -(x < 5) + 3,
        lambda x: (x - x >= 0) + (x > 1),
        lambda x: (copy.deepcopy(x) > 0) + (copy.copy(x) > 1),
        lambda x: sum(x > edge for edge in (0, 1.5, 7)),
        lambda x: (np.sin(x) > 0) + (np.sin(x) > -1),  # NumPy's truths add up to True
        lambda x: (x * np.float64(1) > 0) + (np.add(x, 1) > 1),
        lambda x: (np.sin(x).item() > 0) + (x > 1),
        lambda x: 1 + hasattr(x, "shape") + hasattr(np.sin(x), "dtype") + isinstance(x, np.floating),
    ],
)
def test_comparisons_add_up_as_in_the_plain_run(way, count):
    assert way(lambda x: x * count(x))(3.0) == (3.0 * count(3.0), count(3.0))


@every_way
@pytest.mark.parametrize(
    "f",
    [
        lambda x: 1 / (x - x),
        lambda x: x / 0,
        lambda x: x // (x - 1),
        lambda x: 2.5 % (1 - x),
        lambda x: divmod(x, 0.0)[1],
        lambda x: (x - 1) ** -2,
        lambda x: 0.0**-x,
        lambda x: (10 * x) ** 400,
    ],
)
def test_arithmetic_raises_as_in_the_plain_run(way, f):
    assert way(or_double(f, ArithmeticError))(1.0) == (2.0, 2.0)


@every_way
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_numpys_scalars_do_not_raise(way):
    assert (
        way(or_double(lambda x: 1 / np.subtract(ad.stop_gradient(x), 1), ArithmeticError))(1.0)[0] == np.inf
    )


@every_way
def test_a_root_of_a_negative_number_is_complex(way):
    assert_allclose(way(lambda x: ((-x) ** 0.5).imag)(4.0), (2.0, 0.25))


@every_way
@pytest.mark.parametrize(
    "f",
    [
        lambda x: math.log(x - 1),
        lambda x: math.sqrt(-x),
        lambda x: math.acos(2 * x),
        lambda x: math.exp(1000 * x),
        lambda x: math.pow(-x, 0.5),
        lambda x: math.lgamma(x - 1),
        lambda x: 1 / math.sin(x - 1),
        lambda x: 1 / float(np.sin(x - 1)),
    ],
)
def test_math_raises_under_adapt(way, f):
    assert way(ad.adapt(or_double(f, (ValueError, ArithmeticError))))(1.0) == (2.0, 2.0)


@pytest.mark.filterwarnings("ignore:.*jit")
def test_math_raises_in_a_compiled_function_that_is_differentiated():
    def f(w):
        try:
            return math.log(w[0]) * round(float(w[1]), 1)
        except ValueError:
            return 3 * w[1]

    gradient = ad.grad(ad.jit(f))
    for w, expected in [([-1.0, 2.0], [0, 3]), ([4.0, 2.02], [0.5, 0]), ([-2.0, 1.0], [0, 3])]:
        assert_allclose(gradient(np.array(w)), expected)


def test_rounding_is_pythons():
    assert ad.value_and_grad(lambda x: x * round(x, 2) + x.is_integer())(2.675) == (2.675 * 2.67, 2.67)


def test_a_comparison_is_a_bool():
    assert ad.grad(lambda x: 2 * x if (x > 0) is True else x)(3.0) == 2.0


def test_math_is_still_mapped():
    assert_allclose(ad.vmap(ad.grad(ad.adapt(math.sqrt)))(np.array([1.0, 4.0])), [0.5, 0.25])


def test_the_attributes_of_an_array_can_still_be_used():
    assert ad.grad(lambda x: x.sum() * (1 + len(x.shape)))(2.0) == 1.0
