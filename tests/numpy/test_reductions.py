"""Reductions, statistics and running totals, against plain NumPy, finite differences and closed forms."""

import itertools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.core.node import Node
from autodiff.core.progenitor import CONSTANT
from autodiff.core.spaces import space_of
from tests.engines import ENGINES
from tests.oracles import check

MASK = np.array([True, False, True, True])
REDUCTIONS = [np.sum, np.mean, np.prod, np.max, np.min, np.ptp, np.var, np.std]
RUNNING = [np.cumsum, np.cumprod]


def sample(*shape, dtype=float):
    """Elements far enough apart that no small step reorders them."""
    generator, size = np.random.default_rng(0), int(np.prod(shape))
    x = generator.permutation(np.linspace(-1.3, 1.7, size)).reshape(shape)
    return (x + 1j * generator.standard_normal(shape) if np.dtype(dtype).kind == "c" else x).astype(dtype)


def name(value):
    return getattr(value, "__name__", str(value))


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [None, 0, -1, (2, 0), ()], ids=str)
@pytest.mark.parametrize("function", REDUCTIONS, ids=name)
def test_axes(function, axis, keepdims):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "A second derivative")  # the std of one element is at its kink
        check(lambda x: function(x, axis=axis, keepdims=keepdims), sample(2, 3, 2))


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.complex128], ids=name)
@pytest.mark.parametrize("function", REDUCTIONS + RUNNING, ids=name)
def test_dtypes(function, dtype):
    check(lambda x: function(x, axis=1), sample(2, 3, dtype=dtype))


@pytest.mark.parametrize("function", [*REDUCTIONS[:-1], *RUNNING], ids=name)
def test_scalars(function):
    check(function, 1.5)
    check(function, np.array(1.5))


def into(shape, function, dtype=float):
    def call(x):
        out = np.zeros_like(x, shape=shape, dtype=dtype)
        assert function(x, out) is out
        return out

    return call


OPTIONS = {
    "sum where": lambda x: np.sum(x, 1, where=MASK, initial=2),
    "sum where tracked": lambda x: x.sum(0, where=x > 0.2),
    "sum tracked initial": lambda x: np.sum(x, 0, initial=x[0, 0]),
    "sum no initial": lambda x: np.sum(x, initial=None),
    "sum dtype": lambda x: np.sum(x, 0, np.float32),
    "sum complex dtype": lambda x: np.sum(x, dtype=complex),
    "sum of a scalar along an axis": lambda x: np.sum(x[0, 0], axis=-1, keepdims=True),
    "sum out": into(4, lambda x, out: np.sum(x, 0, out=out)),
    "sum narrow out": into(4, lambda x, out: np.sum(x, 0, out=out), np.float32),
    "prod where": lambda x: np.prod(x, -1, where=MASK, initial=x[1, 1], keepdims=True),
    "max where": lambda x: np.max(x, 0, where=MASK, initial=-0.2),
    "min tracked initial": lambda x: x.min(1, initial=x[0, 0] / 7),
    "max out": into(3, lambda x, out: np.amax(x, 1, out)),
    "ptp out": into(3, lambda x, out: np.ptp(x, 1, out)),
    "mean where": lambda x: np.mean(x, 1, where=MASK, keepdims=True),
    "mean where float32": lambda x: np.mean(x, 1, np.float32, where=MASK),
    "mean out": into(3, lambda x, out: x.mean(1, out=out)),
    "var ddof": lambda x: np.var(x, 0, ddof=1),
    "var correction": lambda x: np.var(x, correction=1.5),
    "var where": lambda x: np.var(x, 1, where=MASK, ddof=1),
    "var mean": lambda x: np.var(x, 1, mean=x[:, :1]),
    "var dtype": lambda x: np.var(x, 1, np.float32),
    "std all": lambda x: np.std(x, 1, correction=1, where=MASK, mean=0.3, keepdims=True),
    "std out": into(4, lambda x, out: x.std(0, out=out)),
    "cumsum flat": np.cumsum,
    "cumsum dtype": lambda x: x.cumsum(-2, np.float32),
    "cumsum out": into((3, 4), lambda x, out: np.cumsum(x, 1, out=out)),
    "cumprod flat": np.cumprod,
    "cumprod axis": lambda x: x.cumprod(0),
    "cumulative_sum": lambda x: np.cumulative_sum(x, axis=1, include_initial=True),
    "cumulative_prod": lambda x: np.cumulative_prod(x[0], include_initial=True),
    "diff": np.diff,
    "diff twice": lambda x: np.diff(x, 2, 0),
    "diff not at all": lambda x: np.diff(x, 0),
    "diff to nothing": lambda x: np.diff(x, 5),
    "diff ends": lambda x: np.diff(x, prepend=x[0, 0], append=x[:, :2] ** 2),
    "add.reduce": np.add.reduce,
    "multiply.reduce": lambda x: np.multiply.reduce(x, None),
    "maximum.reduce": lambda x: np.maximum.reduce(x, 1, np.float32, keepdims=True),
    "minimum.reduce": into(4, lambda x, out: np.minimum.reduce(x, out=out)),
    "add.accumulate": np.add.accumulate,
    "multiply.accumulate": lambda x: np.multiply.accumulate(x, -1),
}


@pytest.mark.parametrize("case", OPTIONS)
def test_options(case):
    check(OPTIONS[case], sample(3, 4))


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize(
    "function", [np.sum, np.prod, *RUNNING, lambda x, axis: np.max(x, axis, initial=1.0)], ids=name
)
def test_empty_arrays(function, axis):
    check(lambda x: function(x, axis), np.zeros((0, 3)))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint32, np.float16], ids=name)
@pytest.mark.parametrize("function", [np.sum, np.mean, np.prod, np.max, np.var, np.std, np.diff, *RUNNING])
def test_other_dtypes_give_what_numpy_gives(function, dtype):
    x = np.array([[3.0, 0.0, 100.0], [90.0, 2.0, 1.0]]) / (50 if dtype is np.float16 else 1)

    def f(x):
        # Differentiation does not follow integers, so their Node is built here.
        converted = x.astype(dtype)
        if isinstance(converted, np.ndarray):
            converted = Node(converted, CONSTANT, None, space_of(converted))
        return np.sum(x), function(converted, axis=1)

    assert_array_equal(ad.grad(f, has_aux=True)(x)[1], function(x.astype(dtype), axis=1), strict=True)


FACTS = {
    "one zero": (np.prod, [4, 0, 5], [0, 20, 0]),
    "two zeros": (np.prod, [4, 0, 0], [0, 0, 0]),
    "a product that underflows": (np.prod, [1e-200, 1e-200], [1e-200, 1e-200]),
    "running product": (lambda x: np.sum(np.cumprod(x)), [3, 0, 5], [1, 18, 0]),
    "an unused infinite factor": (lambda x: np.cumprod(x)[1], [2, 3, np.inf], [3, 2, 0]),
    "tied maxima": (np.max, [2, 1, 2], [0.5, 0, 0.5]),
    "a tie with initial": (lambda x: np.min(x, initial=1), [1, 1, 2], [1 / 3, 1 / 3, 0]),
    "a masked tie": (lambda x: np.max(x, where=MASK, initial=0), [2, 2, 2, 1], [0.5, 0, 0.5, 0]),
    "a masked NaN": (lambda x: np.var(x, where=MASK), [0, np.nan, 3, 6], [-2, 0, 0, 2]),
    "std at its kink": (np.std, [2, 2, 2], [0, 0, 0]),
}


@pytest.mark.parametrize("engine", ENGINES, ids=str)
@pytest.mark.parametrize("case", FACTS)
def test_special_points(case, engine):
    f, x, gradient = FACTS[case]
    assert_allclose(engine.grad(f)(np.array(x, float)), gradient, rtol=1e-14)


@pytest.mark.parametrize("x", list(itertools.product([0.0, 1.5], [0.0, -2.0], [0.0, 3.0], [0.5])), ids=str)
def test_third_derivatives_of_products_with_zeros(x):
    def exact(count):
        """Distinct indices strike their factors from the product, and any others give zero."""
        table = np.zeros((4, 4, 4))
        for index in itertools.permutations(range(count), 3):
            table[index] = np.prod([x[k] for k in range(count) if k not in index])
        return table

    def third(f):
        return ad.jacobian(ad.hessian(f))(np.array(x))

    assert_allclose(third(np.prod), exact(4))
    assert_allclose(third(lambda x: np.sum(np.cumprod(x))), exact(3) + exact(4))


@pytest.mark.parametrize("length", [1, 2, 5, 8, 11])
def test_running_products_of_any_length_with_zeros(length):
    x = sample(2, length)
    x[0, ::3] = 0
    check(lambda x: (np.cumprod(x, 1), np.prod(x, 1)), x)


def test_second_derivative_of_std_at_its_kink():
    assert_allclose(ad.hessian(np.std)(np.ones(3)), 0)
    assert_allclose(ad.hessian(lambda x: np.std(x) ** 2)(np.ones(3)), 2 / 3 * (np.eye(3) - 1 / 3))


@pytest.mark.parametrize(
    ("f", "message"), [(lambda x: np.mean(x[:0]), "empty slice"), (lambda x: np.var(x, ddof=3), "freedom")]
)
def test_too_few_elements_warn(f, message):
    with np.errstate(all="ignore"), pytest.warns(RuntimeWarning, match=message):
        assert np.isnan(ad.jvp(f, np.ones(2))[0])


MISTAKES = {
    "axis out of range": (np.exceptions.AxisError, lambda x: np.sum(x, 2)),
    "axis twice": (ValueError, lambda x: np.prod(x, (0, -2))),
    "axes in a list": (TypeError, lambda x: np.sum(x, [0])),
    "mean of a scalar along an axis": (np.exceptions.AxisError, lambda x: np.mean(x[0, 0], 0)),
    "empty max": (ValueError, lambda x: np.max(x[:0])),
    "where without initial": (ValueError, lambda x: np.min(x, where=MASK)),
    "where of floats": (TypeError, lambda x: np.sum(x, where=np.ones(4))),
    "where too large": (ValueError, lambda x: np.sum(x[0], where=np.ones((2, 4), bool))),
    "initial of several": (ValueError, lambda x: np.sum(x, initial=[1, 2])),
    "out of the wrong shape": (ValueError, lambda x: np.sum(x, 0, out=x[:, 0].copy())),
    "ddof and correction": (ValueError, lambda x: np.std(x, ddof=1, correction=1)),
    "cumulative_sum without an axis": (ValueError, np.cumulative_sum),
    "accumulate a scalar": (TypeError, lambda x: np.add.accumulate(x[0, 0])),
    "accumulate all axes": (ValueError, lambda x: np.add.accumulate(x, None)),
    "diff of a scalar": (ValueError, lambda x: np.diff(x[0, 0])),
    "diff of negative order": (ValueError, lambda x: np.diff(x, -1)),
}


@pytest.mark.parametrize("case", MISTAKES)
def test_mistakes_raise_what_numpy_raises(case):
    error, f = MISTAKES[case]
    for call in (f, lambda x: ad.vjp(f, x)):
        with pytest.raises(error):
            call(sample(3, 4))
