"""NumPy's own errors get their cause and the way out as they leave a differentiation."""

from decimal import Decimal
from functools import partial

import numpy as np
import pytest
from scipy import integrate, linalg, optimize, sparse, special

import autodiff as ad
import autodiff.numpy as anp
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


@pytest.mark.parametrize(
    "f",
    [lambda x: np.asarray(x * 1j).imag, lambda x: np.array([x[0] * 1j]).real, lambda x: np.asarray(x) * 1j],
)
def test_complex_values_in_an_object_array_warn(f):
    with pytest.warns(RuntimeWarning, match="takes for real"):
        ad.vjp(lambda x: x * f(x), X)


@pytest.mark.filterwarnings("error")
def test_the_way_out_for_complex_values_works():
    assert ad.grad(lambda x: np.sum(anp.array([x[0] * 1j, x[1]]).imag))(X).tolist() == [1, 0]


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.coo_matrix, sparse.dok_array])
def test_a_sparse_leaf_is_refused(kind):
    with pytest.raises(TypeError, match="toarray"):
        ad.grad(lambda p: p["x"] ** 2)({"x": 1.0, "A": kind(np.eye(2))})


SOLVERS = {
    "optimize.brentq": lambda a: optimize.brentq(lambda x: x * x - a, 0, 5),
    "optimize.toms748": lambda a: optimize.toms748(lambda x: x * x - a, 0, 5),
    "optimize.fsolve": lambda a: optimize.fsolve(lambda x: x * x - a, 1.0)[0],
    "optimize.least_squares": lambda a: optimize.least_squares(lambda x: x * x - a, 1.0).x[0],
    "optimize.minimize": lambda a: optimize.minimize(lambda x: (x[0] - a) ** 2, [1.0]).x[0],
    "integrate.quad": lambda a: integrate.quad(lambda x: a * x, 0, 1)[0],
}
WAYS = [ad.grad, lambda f: partial(ad.jvp, f), ad.hessian, lambda f: ad.jit(ad.grad(ad.adapt(f)))]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", SOLVERS)
def test_a_solver_is_named_with_the_way_out(name, way):
    way_out = "ad.root" if name.startswith("optimize") else "solve_ivp"
    with pytest.raises(ad.LostDerivativeError, match=rf"scipy.{name} .*test_symptoms.py.*\n.*{way_out}"):
        way(SOLVERS[name])(2.0)


def test_a_solver_is_not_blamed_for_its_callback():
    with pytest.raises(ad.LostDerivativeError, match=r"^float\(\)"):
        ad.grad(lambda a: optimize.newton(lambda x: x - float(a), 1.0))(2.0)


def test_a_search_by_comparisons_is_refused():
    with pytest.raises(ad.LostDerivativeError, match=r"ad\.root"):
        ad.grad(lambda a: a + optimize.golden(lambda x: (x - a) ** 2))(1.0)


@pytest.mark.parametrize("options", [{}, {"method": "bounded", "bounds": (0, 3)}])
def test_a_search_by_parabolas_warns(options):
    with pytest.warns(RuntimeWarning, match=r"ad\.root"):
        ad.grad(lambda a: a + optimize.minimize_scalar(lambda x: (x - a) ** 2, **options).x)(1.0)


def test_a_random_generator_and_a_decimal_get_their_way_out():
    assert "standard_normal" in notes(TypeError, ad.grad(lambda x: np.random.default_rng(0).normal(x)), 1.0)
    assert "float()" in notes(TypeError, ad.grad(lambda x: x * Decimal(2)), 1.0)
