"""Contractions and norms run natively, and agree with NumPy on both tiers."""

from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import autodiff as ad
from tests.compiler.tiers import numpy_calls, on_tier
from tests.engines import second_tier

TIERS = pytest.mark.parametrize("tier", [nullcontext, second_tier])


def replayed(f, tier, *args, first=np.ones_like):
    with tier(), np.errstate(all="ignore"):
        compiled = ad.jit(f)
        compiled(*map(first, args))
        result = compiled(*args)
    assert "through NumPy" not in compiled.report() and ": 1 recording" in compiled.report()
    return result


@TIERS
@pytest.mark.parametrize("seed", range(12))
def test_random_contractions(tier, seed):
    rng = np.random.default_rng(seed)
    lengths = dict(zip("ijkl", rng.choice([1, 2, 3, 5, 9], 4)))
    terms = ["".join(rng.choice(list(lengths), rng.integers(1, 4))) for _ in range(rng.integers(1, 4))]
    labels = sorted(set("".join(terms)))
    subscripts = f"{','.join(terms)}->{''.join(rng.permutation(labels)[: rng.integers(len(labels))])}"
    arrays = [rng.normal(size=[lengths[label] for label in term]) for term in terms]

    def f(*arrays):
        return np.sum(np.sin(np.einsum(subscripts, *[np.cos(array)[::-1] for array in arrays])))

    value, gradients = replayed(ad.value_and_grad(f, tuple(range(len(arrays)))), tier, *arrays)
    assert_allclose(value, f(*arrays), atol=1e-12)
    directions = [rng.normal(size=array.shape) for array in arrays]
    slope = f(*[array + 1e-30j * v for array, v in zip(arrays, directions)]).imag * 1e30
    assert_allclose(sum(map(np.vdot, gradients, directions)), slope, rtol=1e-10, atol=1e-11)


@TIERS
def test_norms_of_rows_of_any_size(tier):
    units = np.array([[0.6, 0.8], [-0.8, 0.6], [0.6, -0.8], [0.0, 0.0], [1.0, 0.0]])
    x = units * np.array([[5.0], [1e-200], [1e200], [1.0], [3.0]])

    def f(x):
        return ad.vjp(lambda x: np.linalg.norm(x, axis=1), x), np.linalg.norm(x[:1])

    (norms, slopes), first = replayed(f, tier, x, first=np.copy)
    assert_allclose([*norms, first], [5, 0, np.inf, 0, 3, 5])  # NumPy's own squares leave the range too
    units[2] = np.nan  # a value that has overflowed has no derivative
    assert_allclose(slopes, units)


@TIERS
def test_products_and_the_logistic_function_in_single_precision(tier):
    rng = np.random.default_rng(0)
    a, v = rng.normal(size=(6, 900)).astype(np.float32), rng.normal(size=900).astype(np.float32)

    def f(a, v):
        return a @ v, v @ a.T, np.einsum("ij,kj", a, a), special.expit(a)

    for got, exact in zip(replayed(f, tier, a, v), f(a.astype(float), v.astype(float)), strict=True):
        assert got.dtype == np.float32
        assert_allclose(got, exact, rtol=np.finfo(np.float32).eps)


def test_a_check_of_arguments_is_in_the_kernel_and_still_raises():
    x = np.linspace(0, 1, 3000)
    executable = on_tier(2, lambda x: [np.average(x, weights=x)], x)
    assert not numpy_calls(executable)
    assert_allclose(executable([x]), [x @ x / x.sum()])
    with pytest.raises(ZeroDivisionError):
        executable([0 * x])
