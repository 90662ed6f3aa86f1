"""An object array of tracked values gives the right answer or an error."""

import re
import sys
from functools import partial

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from scipy.spatial.distance import squareform

import autodiff as ad
from autodiff.numpy import quirks

pytestmark = pytest.mark.skipif(sys.gettrace() is not None, reason="the guards need the trace function")

X = np.array([1.0, 2.0, 3.0])
NAN = np.array([np.nan, 1.0, 1.0])


def taped(f):
    def gradient(x):
        with ad.GradientTape() as tape:
            x = tape.watch(x)
            y = f(x)
        return tape.gradient(y, x)

    return gradient


WAYS = [ad.grad, partial(ad.jacobian, mode="forward"), ad.hessian, taped]


def phases(x):
    return np.exp(1j * np.array([x[0], x[1]]))


def imaginary_part(z):
    return z.imag


def or_penalty(f, x):
    try:
        return f(x)
    except Exception:
        return -1e10


class Model:
    def safe(self, matrix):
        try:
            return np.linalg.cholesky(matrix)[0, 0]
        except Exception:
            return -1e10


WOULD_BE_WRONG = [
    lambda x: np.sum(np.exp(1j * np.asarray(x)).imag),
    lambda x: np.sum(np.array([1j * x[0], 2j * x[1]]).imag),
    lambda x: np.sum(abs(np.asarray(x * (1 + 1j)).real)),
    lambda x: np.sum(np.array([x[0], 2j]).imag),
    lambda x: Model().safe(np.array([[x[0], 0], [0, x[1]]])),
    lambda x: np.sum(imaginary_part(phases(x))),
    lambda x: np.sum(np.imag(phases(x))),
    lambda x: abs(np.linalg.norm(phases(x))),
    lambda x: np.sum(abs(np.sign(phases(x)) + 2)),
    lambda x: x[0] * np.iscomplexobj(phases(x)),
    lambda x: np.max(np.asarray(x) * NAN),
    lambda x: np.array([np.nan, x[0], x[1]]).min(),
    lambda x: np.sum(np.maximum(np.asarray(x) * NAN, 0.0)),
    lambda x: np.median(np.asarray(x) * NAN),
    lambda x: x[(np.asarray(x) * NAN[::-1]).argmin()],
    lambda x: np.sum(np.nan_to_num(np.asarray(x) * NAN)),
    lambda x: np.sum(squareform(x) ** 2),
    lambda x: np.sum(squareform(np.array([x[0], x[1], x[2]])) ** 2),
    lambda x: or_penalty(lambda x: scipy.linalg.cholesky(np.diag(x))[0, 0], x),
    lambda x: or_penalty(lambda a: np.linalg.cholesky(a)[0, 0], np.array([[x[0], 0], [0, x[1]]])),
    lambda x: or_penalty(lambda x: np.sum(np.exp(np.array([x[0], 1.0]))), x),
]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("f", WOULD_BE_WRONG)
def test_what_numpy_gets_wrong_is_right_or_an_error(way, f):
    g = lambda x: x[0] + f(x)
    try:
        found = way(g)(X)
    except (TypeError, ValueError) as error:
        assert re.search(r"np\.stack|ad\.adapt", "\n".join([str(error), *getattr(error, "__notes__", ())]))
    else:  # newer versions of NumPy take the parts of each element
        assert quirks.TAKES_PARTS_OF_OBJECTS and np.isfinite(g(X))
        assert_allclose(found, way(ad.adapt(g))(X))
    assert sys.gettrace() is None


@pytest.mark.parametrize("f", WOULD_BE_WRONG)
def test_and_is_right_under_adapt(f):
    g = lambda x: x[0] + f(x)
    value, gradient = ad.value_and_grad(ad.adapt(g))(X)
    assert_allclose(value, g(X))
    if np.isfinite(value):
        assert_allclose(gradient, [(g(X + h) - g(X - h)) / 2e-6 for h in 1e-6 * np.eye(3)], atol=1e-6)


def transfer(x):
    matrix = np.array([[np.cos(x[0]), 1j * np.sin(x[0])], [1j * x[1], np.cos(x[0])]])
    (_, last), reference = matrix @ np.array([1.0, 2j]), np.exp(0.5j)
    return last.imag + (matrix @ x[:2]).real.sum() + np.real(matrix[0, 1] * 1j) + reference.real


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("way", [ad.grad, WAYS[1], taped])
@pytest.mark.parametrize(
    "f",
    [
        transfer,
        lambda x: abs(np.sum([np.exp(1j * k * x[k]) for k in range(3)])),
        lambda x: np.sum(abs(phases(x) + 1)),
        lambda x: np.linalg.norm(np.array([x[0], x[1]])) + np.exp(1j * x[2]).real,
        lambda x: np.max(np.asarray(x)) + max(x[0], x[1] * np.nan) + (x[0] * np.nan >= 0),
        lambda x: np.sum(np.nan_to_num(np.asarray(x))),
        lambda x: np.sum(np.asarray(x)) + 0 * or_penalty(lambda x: np.linalg.cholesky(-np.diag(x)), x),
    ],
)
def test_what_is_right_goes_through(way, f):
    assert_allclose(way(f)(X), [(f(X + h) - f(X - h)) / 2e-6 for h in 1e-6 * np.eye(3)], atol=1e-6)
    assert sys.gettrace() is None


def test_code_that_is_not_at_risk_is_not_traced():
    seen = []
    ad.grad(lambda x: (np.sum(np.array([x[0], x[1]])), seen.append(sys.gettrace()))[0])(X)
    assert seen == [None]


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sum(np.logical_and(np.asarray(x), np.asarray(x)) * x),
        lambda x: np.sum(x) * (2 if np.issubdtype(np.asarray(x).dtype, np.floating) else 1),
    ],
)
def test_what_only_the_dtype_would_change_is_an_error(f):
    with pytest.raises(ad.LostDerivativeError, match="object"):
        ad.grad(f)(X)


def test_a_debugger_sees_every_line_and_the_guard_still_holds():
    def f(x):
        waves = phases(x)
        waves = waves + 1
        return np.linalg.norm(waves)

    def debugger(frame, event, argument):
        if frame.f_code is f.__code__ and event == "line":
            lines.append(frame.f_lineno - f.__code__.co_firstlineno)
        return debugger

    lines = []
    sys.settrace(debugger)
    try:
        with pytest.raises(ad.LostDerivativeError, match="norm"):
            ad.grad(f)(X)
        assert lines == [1, 2, 3]
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(None)
