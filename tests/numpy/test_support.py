"""The registry: all of NumPy is in one class, each class means what it says, and the manual is current."""

import io
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import autodiff as ad
import autodiff.numpy as anp
from autodiff.numpy import registry
from autodiff.numpy.unknown import REFUSALS
from benchmarks import sweep_cases

CALLS, DATA = sweep_cases.calls(), sweep_cases.arrays(4, 3)
X = np.array([[0.3, 1.2], [2.5, 0.7]])


def test_everything_has_a_class():
    assert [f"{entry.owner}.{entry.name}" for entry in registry.entries() if entry.support is None] == []


def test_a_function_that_numpy_adds_has_none(monkeypatch):
    monkeypatch.setattr(np.fft, "chirp", lambda x: x, raising=False)
    assert registry.Entry("numpy.fft", "chirp", None) in registry.entries()


def test_the_manual_is_current():
    page = (Path(__file__).parents[2] / "docs" / "numpy.md").read_text(encoding="utf-8")
    version = re.search(r"tables are for NumPy (\d+\.\d+)", page)[1]
    if not np.__version__.startswith(f"{version}."):
        pytest.skip(f"The tables list the names of NumPy {version}.")
    assert page[page.index("### `numpy`") :] == registry.markdown(), "Run python -m autodiff.numpy.registry"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", CALLS)
def test_what_is_called_differentiable_is(name):
    assert CALLS[name], f"{name} needs a call in benchmarks/sweep_cases.py."
    plain, x = sweep_cases.loss(np, name, CALLS[name], DATA)
    tracked, _ = sweep_cases.loss(anp, name, CALLS[name], DATA)
    v = np.cos(np.arange(x.size)).reshape(x.shape)
    slope = (plain(x + 1e-6 * v) - plain(x - 1e-6 * v)) / 2e-6
    with np.errstate(all="ignore"):
        value, gradient = ad.value_and_grad(lambda x: tracked(x) + 0 * x.sum())(x)
    assert_allclose(value, plain(x), rtol=1e-10, atol=1e-12)
    assert_allclose(np.vdot(gradient, v), slope, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("function", REFUSALS, ids=lambda function: function.__name__)
def test_a_refusal_gives_the_name_and_the_way_out(function):
    message = f"(?s){function.__name__} cannot take a tracked value.*{re.escape(REFUSALS[function])}"
    refuser = getattr(anp, function.__name__)
    with pytest.raises(ad.LostDerivativeError, match=message):
        ad.grad(lambda x: refuser(x))(X)


def test_a_refused_function_takes_a_stopped_value():
    def f(x):
        np.savetxt(file, ad.stop_gradient(x), "%.1f")
        return x.sum()

    file = io.StringIO()
    ad.grad(f)(X)
    assert file.getvalue() == "0.3 1.2\n2.5 0.7\n"


def test_refused_attributes_raise():
    def f(x):
        for entry in registry.entries():
            if entry.owner == "ndarray" and entry.support is registry.Support.REFUSED:
                with pytest.raises((TypeError, AttributeError), match=entry.name):
                    getattr(x, entry.name)(*[0] * {"getfield": 1, "setfield": 2}.get(entry.name, 0))
        return x.sum()

    ad.grad(f)(X)


@pytest.mark.parametrize("ufunc", [special.kei, special.itairy], ids=["one result", "four results"])
def test_an_unknown_ufunc_is_followed(ufunc):
    f = lambda x: ufunc(2 * x)
    compiled = ad.jit(f)
    for k in range(1, 6):
        assert_array_equal(compiled(X + k), ufunc(2 * (X + k)))
    assert "1 recording\nCompiled" in compiled.report()
    assert_array_equal(ad.vmap(f)(X), ufunc(2 * X))


@pytest.mark.parametrize("inner", [lambda f: f, ad.jit, ad.vmap])
@pytest.mark.parametrize("outer", [ad.jvp, ad.vjp])
def test_an_unknown_ufunc_never_drops_a_derivative(outer, inner):
    with pytest.raises(ad.LostDerivativeError, match="kei has no derivative"):
        outer(inner(lambda x: special.kei(x) + x), X)


def test_an_unknown_ufunc_of_data_stands_beside_a_derivative():
    gradient = ad.grad(lambda w, data: np.sum(w * special.kei(data)))
    assert_allclose(ad.jit(ad.vmap(gradient))(X, X + 1), special.kei(X + 1))
