"""An error that only tracking caused ends the differentiation, even if the user's code catches it."""

import functools
import json
import logging
import math
import statistics
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fractions import Fraction

import numba
import numpy as np
import pandas as pd
import pytest

import autodiff as ad


def guarded(f):
    def likelihood(k):
        try:
            return f(k)
        except Exception:
            return -1e10

    return lambda k: likelihood(k) - k**2


def stored(k):
    table = np.zeros(2)
    table[0] = k
    return table.sum()


def elsewhere(k):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(np.exp, k).result()


def taped(f):
    def gradient(x):
        w = ad.Variable(x)
        with ad.GradientTape() as tape:
            y = f(1.0 * w)
        return tape.gradient(y, w)

    return gradient


WAYS = [ad.grad, lambda f: functools.partial(ad.jvp, f), ad.hessian, taped]
REFUSED = [math.exp, stored, functools.cache(np.exp), lambda k: np.nextafter(k, 9).tobytes(), elsewhere]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("f", REFUSED)
def test_a_caught_refusal_is_raised_at_the_end(way, f):
    with pytest.raises((ad.LostDerivativeError, RuntimeError)) as caught:
        way(guarded(f))(0.5)
    assert "likelihood caught this error" in "".join(caught.value.__notes__)


def test_jit_does_not_hide_one():
    with pytest.raises(ad.LostDerivativeError):
        ad.jit(ad.grad(guarded(lambda k: len(k.tobytes()))))(0.5)


def test_suppress_does_not_hide_one():
    def f(k):
        with suppress(TypeError):
            return math.exp(k)
        return k

    with pytest.raises(ad.LostDerivativeError, match=r"test_swallowed\.py"):
        ad.grad(f)(0.5)


def test_nor_does_a_branch_under_vmap_go_unnoticed():
    with pytest.raises(TypeError, match="one for each item"):
        ad.vmap(guarded(lambda k: k if k > 0 else -k))(np.ones(2))


@pytest.mark.parametrize("way", [ad.grad, taped])
def test_an_error_that_the_plain_run_raises_too_may_be_caught(way):
    assert way(guarded(lambda k: np.linalg.cholesky(-k * np.eye(2))))(0.5) == -1.0


def test_a_handler_that_names_the_refusal_is_trusted():
    def f(k):
        try:
            return math.exp(k)
        except ad.LostDerivativeError:
            return np.exp(k)

    assert ad.grad(f)(0.0) == 1.0


def test_an_inner_differentiation_may_fail_on_its_own_account():
    assert ad.grad(guarded(lambda k: ad.grad(math.exp)(1.0)))(0.5) == -1.0


def test_but_not_on_account_of_the_outer_one():
    with pytest.raises(ad.LostDerivativeError):
        ad.grad(guarded(lambda k: ad.grad(lambda y: y * math.exp(k))(1.0)))(0.5)


def test_a_log_message_that_fails_changes_no_result(capsys):
    log = logging.Logger("model")
    log.addHandler(logging.StreamHandler())
    assert ad.grad(guarded(lambda k: log.info("%f", k) or k))(0.5) == 0.0


def test_nor_can_numbas_own_error_be_swallowed():
    with pytest.raises(TypeError, match=r"ad\.adapt"):
        ad.grad(guarded(numba.njit(lambda x: x * x)))(0.5)


@pytest.mark.parametrize("use", [json.dumps, lambda k: statistics.mean([k, 1.0]), Fraction])
def test_nor_can_what_python_would_do_with_a_plain_float(use):
    with pytest.raises(ad.LostDerivativeError, match=r"test_swallowed\.py"):
        ad.grad(guarded(lambda k: (use(k), k)[1]))(0.5)


@pytest.mark.parametrize("use", [range, lambda n: [1, 2, 3][n], lambda n: (n * np.ones(3))[n]])
def test_nor_can_the_use_of_an_integer_argument(use):
    def f(p):
        try:
            return (use(p["n"]), p["k"] ** 2)[1]
        except Exception:
            return -p["k"]

    with pytest.raises((TypeError, IndexError), match="integer"):
        ad.grad(f)({"n": 2, "k": 0.5})
    assert ad.grad(f)({"n": 2.0, "k": 0.5})["k"] == -1  # the plain function fails too


def test_a_number_may_be_formatted_and_asked_about():
    f = lambda x: x[0] * len("%.2f" % x[0] + x[0].hex()[:2]) + x[0].is_integer()  # noqa: UP031
    assert ad.grad(f)(np.ones(1)) == 6


@pytest.mark.parametrize(
    "use",
    [
        lambda x: (x * pd.Series([1.0, 2.0])).rolling(2).sem(),
        lambda x: setattr(x * np.ones(2), "shape", (2, 1)),
        lambda x: (x * np.ones(2)).astype(str),
    ],
)
def test_nor_can_a_method_that_only_plain_values_have(use):
    with pytest.raises((TypeError, AttributeError), match="tracked"):
        ad.grad(guarded(lambda k: (use(k), k)[1]))(0.5)
