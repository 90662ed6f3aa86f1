"""NumPy's own errors get their cause and the way out as they leave a differentiation."""

import ctypes
import math
import sys
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, interpolate, linalg, optimize, sparse, spatial, special, stats

import autodiff as ad
from tests.engines import ENGINES

X = np.array([1.0, 2.0])
OBJECT_ARRAYS = [
    (TypeError, lambda x: np.exp(np.array([x[0], 1.0]))),
    (TypeError, lambda x: np.linalg.solve(np.array([[x[0], 0], [0, x[1]]]), X)),
    (TypeError, lambda x: np.isnan(np.asarray(x))),
    (TypeError, lambda x: np.gradient([x[0], x[1]])),
    (TypeError, lambda x: np.interp(0.5, X, [x[0], x[1]])),
    (AttributeError, lambda x: np.hypot(np.array([1.0, x[0]]), 1)),
    (AttributeError, lambda x: np.cov(np.asarray(x))),
    (TypeError, special.logsumexp),
    (ValueError, lambda x: linalg.solve(np.diag(x), X)),
]
INTEGERS = [
    lambda n, i: X[n],
    lambda n, i: X[:n],
    lambda n, i: X[i],
    lambda n, i: (n * X)[n],
    lambda n, i: (n * X)[i],
    lambda n, i: np.take(n * X, i),
    lambda n, i: [1, 2][n],
    lambda n, i: [1, 2] * n,
    lambda n, i: n * (1, 2),
    lambda n, i: range(n),
    lambda n, i: np.ones(n),
    lambda n, i: np.ones((n, 2)),
    lambda n, i: (n * X).reshape(n, -1),
]


def notes(kind, function, *args):
    with pytest.raises(kind) as caught:
        function(*args)
    return "\n".join(getattr(caught.value, "__notes__", ()))


@pytest.mark.parametrize("engine", [engine for engine in ENGINES if engine.name != "jit"], ids=repr)
@pytest.mark.parametrize(("kind", "f"), OBJECT_ARRAYS)
def test_an_object_array_is_named(engine, kind, f):
    assert "autodiff.numpy.array" in notes(kind, engine.grad(f), X)


@pytest.mark.parametrize("f", [np.ma.var, np.ma.max, lambda x: np.ma.log(x).sum()])
def test_a_masked_array_is_named_with_a_way_out_that_works(f):
    masked = np.ma.array(X, mask=[0, 1])
    note = notes(TypeError, ad.grad(lambda x: f(masked * x)), X)
    assert "m.filled(np.nan)" in note and "adapt" not in note
    assert ad.grad(lambda x: np.nanmean(masked.filled(np.nan) * x))(X).tolist() == [1, 0]


def test_a_note_is_given_once_however_deep_the_nesting():
    assert notes(TypeError, ad.hessian(special.logsumexp), X).count("np.stack") == 1


@pytest.mark.parametrize("write", [lambda a: a.__setitem__(0, 1), lambda a: a.__iadd__(1), np.ndarray.sort])
def test_a_write_to_asarray_is_named(write):
    assert "would not reach" in notes(ValueError, ad.grad(lambda x: write(np.asarray(x))), X)


@pytest.mark.parametrize("f", INTEGERS)
def test_an_integer_that_became_a_float_is_named(f):
    assert "read as float64" in notes((TypeError, IndexError), ad.vjp, f, (1, np.array([0, 1])))


def test_the_way_out_for_integers_works():
    gradient = ad.grad(lambda p: p[0][int(p[1])] + np.sum(p[0][p[2].astype(int)]))((X, 1, np.array([0, 0])))
    assert gradient[0].tolist() == [2, 1]


@pytest.mark.parametrize(
    "f", [lambda x: x[5], lambda x: x + np.ones(3), lambda x: x.missing, lambda x: range(2.5)]
)
def test_other_errors_get_no_note(f):
    assert notes(Exception, ad.grad(f), X) == ""


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.coo_matrix, sparse.dok_array])
def test_a_sparse_leaf_is_refused(kind):
    with pytest.raises(TypeError, match=r"Pass its \.data"):
        ad.grad(lambda p: p["x"] ** 2)({"x": 1.0, "A": kind(np.eye(2))})


SOLVERS = {
    "optimize.brentq": lambda a: optimize.brentq(lambda x: x * x - a, 0, 5),
    "optimize.toms748": lambda a: optimize.toms748(lambda x: x * x - a, 0, 5),
    "optimize.fsolve": lambda a: optimize.fsolve(lambda x: x * x - a, 1.0)[0],
    "optimize.least_squares": lambda a: optimize.least_squares(lambda x: x * x - a, 1.0).x[0],
    "optimize.minimize": lambda a: optimize.minimize(lambda x: (x[0] - a) ** 2, [1.0]).x[0],
    "integrate.quad": lambda a: integrate.quad(lambda x: a * x, 0, 1)[0],
}
WAYS = [ad.grad, lambda f: partial(ad.jvp, f), ad.hessian]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", SOLVERS)
def test_a_solver_is_named_with_the_way_out(name, way):
    way_out = "ad.root" if name.startswith("optimize") else "solve_ivp"
    with pytest.raises(ad.LostDerivativeError, match=rf"scipy.{name} .*test_explanations.py.*\n.*{way_out}"):
        way(SOLVERS[name])(2.0)


def test_a_solver_is_not_blamed_for_its_callback():
    with pytest.raises(ad.LostDerivativeError, match=r"^float\(\)"):
        ad.grad(lambda a: optimize.newton(lambda x: x - float(a), 1.0))(2.0)


def test_a_search_in_several_directions_is_refused():
    with pytest.raises(ad.LostDerivativeError, match="minimize"):
        ad.grad(lambda a: a + optimize.fmin_powell(lambda x: np.sum((x - a) ** 2), 0.0, disp=False)[0])(1.0)


@pytest.mark.parametrize("options", [{}, {"method": "golden"}, {"bounds": (-1, 4)}])
@pytest.mark.parametrize("a", [0.5, 1.0, 2.0])
def test_a_scalar_minimum_has_its_derivative_without_adapt(options, a):
    found = lambda a: optimize.minimize_scalar(lambda x: np.cosh(x - a / 2), **options).x
    assert ad.grad(found)(a) == pytest.approx(0.5, 1e-4)
    assert ad.jvp(found, a, 1.0) == pytest.approx((a / 2, 0.5), 1e-4)


def test_a_random_generator_and_a_decimal_get_their_way_out():
    assert "standard_normal" in whole_message(ad.grad(lambda x: np.random.default_rng(0).normal(x)))
    assert "float()" in notes(TypeError, ad.grad(lambda x: x * Decimal(2)), 1.0)


V = np.array([1.0, 2.0, 3.0])
REFUSED = {
    "scipy.optimize.fsolve": lambda a: optimize.fsolve(lambda x: x * x - a, 1.0)[0],
    "scipy.optimize.curve_fit": lambda a: optimize.curve_fit(lambda x, p: p * x * a, V, V)[0][0],
    "scipy.optimize.minimize": lambda a: optimize.minimize(lambda x: (x[0] - a) ** 2, 1, method="Powell").x[
        0
    ],
    "scipy.linalg.solve": lambda a: linalg.solve(a * np.eye(3), V).sum(),
    "scipy.linalg.blas.ddot": lambda a: linalg.blas.ddot(a * V, V),
    "scipy.stats.gamma.fit": lambda a: stats.gamma.fit(a * V)[0],
    "math.exp": lambda a: math.exp(a),
}
STILL_REFUSED = {
    "scipy.integrate.ode.integrate": lambda a: (
        integrate.ode(lambda t, y: a * y).set_initial_value(1).integrate(1)
    ),
    "scipy.spatial.ConvexHull": lambda a: spatial.ConvexHull(a * np.eye(3)[:, :2]).volume,
    "scipy.spatial.KDTree": lambda a: spatial.KDTree(a * np.eye(3)).query(V)[0],
    "ctypes.c_double": lambda a: ctypes.c_double(a).value,
    "pandas.Series.ewm": lambda a: pd.Series(V).ewm(a).mean().sum(),
}


def whole_message(function):
    with pytest.raises((TypeError, ValueError)) as caught:
        function(2.0)
    return "\n".join([str(caught.value), *getattr(caught.value, "__notes__", ())])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", REFUSED | STILL_REFUSED)
def test_a_refusal_names_the_call_and_the_line_and_prints_nothing(name, capfd):
    hook, f = sys.excepthook, (REFUSED | STILL_REFUSED)[name]
    first_line = whole_message(ad.grad(f)).splitlines()[0]
    assert first_line.startswith(name) and "test_explanations.py, line" in first_line
    assert capfd.readouterr().err == "" and sys.excepthook is hook


@pytest.mark.parametrize("name", REFUSED)
def test_adapt_is_advised_to_one_who_is_not_using_it(name):
    assert "ad.adapt(f)" in whole_message(ad.grad(REFUSED[name]))


@pytest.mark.parametrize("way", [lambda f: ad.grad(ad.adapt(f)), lambda f: ad.jit(ad.grad(f))])
@pytest.mark.parametrize("name", STILL_REFUSED)
def test_but_not_to_one_who_is(name, way):
    message = whole_message(way(STILL_REFUSED[name]))
    assert message.startswith(name) and "ad.adapt(f)" not in message


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_solver_that_cannot_survive_an_error_finishes_first(capfd):
    odr = pytest.importorskip("scipy.odr")
    fit = lambda a: odr.ODR(odr.Data(V, V), odr.Model(lambda b, x: b[0] * x * a), beta0=[1.0]).run().beta[0]
    assert whole_message(ad.grad(fit)).startswith("scipy.odr") and capfd.readouterr().err == ""


def test_scipys_own_check_of_its_input_gets_no_advice():
    f = lambda a: interpolate.CubicSpline([0.0, 2.0, 1.0], a * V)(0.5)
    message = whole_message(ad.grad(ad.adapt(f)))
    assert "strictly increasing" in message and "ad.primitive" not in message


def test_a_refusal_within_another_package_names_the_users_line_too():
    metrics = pytest.importorskip("sklearn.metrics")
    assert "test_explanations.py" in whole_message(ad.grad(lambda a: metrics.r2_score(V, a * V)))
