"""What we assume of the libraries beneath us: their versions, their signatures and their protocols."""

import functools
import inspect
import math
import re
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
import autodiff.numpy as anp
from autodiff.numpy import dispatch

ROOT = Path(__file__).parents[1]
X = np.array([3.0, 1.0, 2.0])
WEIGHTS = np.array([1.0, 10.0, 100.0])


def test_the_oldest_versions_are_the_declared_bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert all(">=" in requirement or ";" in requirement for requirement in project["dependencies"])
    declared = [*project["dependencies"], *project["optional-dependencies"]["dev"]]
    pinned = re.findall(r"^[^#\s]+", (ROOT / "constraints-oldest.txt").read_text(), re.MULTILINE)
    assert sorted(pinned) == sorted(each.replace(">=", "==") for each in declared if ">=" in each)


# Signatures
def counterparts():
    dispatch.load_all_functions()
    yield from dispatch.IMPLEMENTATIONS.items()
    for name in ("fft", "integrate", "linalg", "signal", "sparse.linalg", "special"):
        theirs, ours = import_module(f"scipy.{name}"), import_module(f"autodiff.scipy.{name}")
        yield from [
            (getattr(theirs, each), getattr(ours, each)) for each in ours.__all__ if hasattr(theirs, each)
        ]


def differences(theirs, ours):
    """The parameters of theirs that ours lacks, has in another place, or gives another default."""
    kinds = {parameter.kind for parameter in ours.values()}
    places = [p for p in ours.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    for k, p in enumerate(theirs.values()):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            if p.kind not in kinds:
                yield p.name
            continue
        is_named = p.kind is p.KEYWORD_ONLY
        own = ours.get(p.name) if is_named else places[k] if k < len(places) else None
        if own is None:
            if (p.VAR_KEYWORD if is_named else p.VAR_POSITIONAL) not in kinds:
                yield p.name
        elif p.kind is p.POSITIONAL_OR_KEYWORD and (own.name, own.kind) != (p.name, p.kind):
            yield p.name
        elif isinstance(p.default, int | float | str | tuple | None) and own.default != p.default:
            yield p.name


def test_every_function_takes_the_arguments_of_the_installed_one():
    found, compared = set(), 0
    for theirs, ours in counterparts():
        if isinstance(getattr(theirs, "__self__", theirs), np.ufunc) or not callable(theirs):
            continue
        try:
            signatures = [inspect.signature(function).parameters for function in (theirs, ours)]
        except ValueError:  # a function that is written in C may have none
            continue
        found |= {f"{theirs.__name__}({name})" for name in differences(*signatures)}
        compared += 1
    assert compared > 250
    assert found <= SAME_MEANING


# Our None stands for these defaults, and our einsum names each of its options.
SAME_MEANING = {"arange(step)", "shares_memory(max_work)", "may_share_memory(max_work)", "einsum(kwargs)"}

OPTIONS = {
    "sort descending": lambda np, x: np.sort(x, descending=True),
    "sort descending, NaN last": lambda np, x: np.nan_to_num(np.sort(x * [1, np.nan, 1], descending=True)),
    "ndmax": lambda np, x: np.array(x, ndmax=1),
    "ndmax too small": lambda np, x: np.array([x], ndmax=1)[0],
    "same_value": lambda np, x: x.astype(np.longdouble, casting="same_value"),
    "same_value that changes one": lambda np, x: (x / 7).astype(np.float32, casting="same_value"),
    "newshape": lambda np, x: np.reshape(x, newshape=(3, 1))[::-1, 0],
    "interpolation": lambda np, x: np.percentile(x, [10, 40, 90], interpolation="lower"),
    "corrcoef bias": lambda np, x: np.corrcoef(x, WEIGHTS, True, True, ddof=1)[0, 1] * x,
    "an unknown side to trim": lambda np, x: np.trim_zeros(x, "x"),
    "the truth of an empty array": lambda np, x: x * (1 + bool(x[:0])),
    "order by position": lambda np, x: np.reshape(np.outer(x, x), 9, "F")[1:4],
    "in1d": lambda np, x: np.in1d(np.rint(x), [1, 2]) * x,
    "clip dtype": lambda np, x: np.clip(x, 1.5, 2.5, dtype=np.longdouble),
    "clip where": lambda np, x: np.clip(x, 1.5, 2.5, out=x * x, where=[True, False, True]),
    "clip above": lambda np, x: x.clip(max=x[2] + 0.5, casting="unsafe"),
    "clip below": lambda np, x: np.clip(x, [0, 2, 0], None, casting="unsafe"),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_works_where_the_installed_numpy_has_it(name):
    def f(x, np=np):
        return OPTIONS[name](np, x) @ WEIGHTS

    try:
        expected = f(X)
    except (TypeError, ValueError, AttributeError) as error:
        with pytest.raises(type(error)):
            ad.grad(f)(X)
        return
    slopes = [(f(X + 1e-6 * v) - f(X - 1e-6 * v)) / 2e-6 for v in np.eye(3)]
    for compiled in (lambda g: g, ad.jit):
        value, gradient = compiled(ad.value_and_grad(lambda x: f(x, anp)))(X)
        assert value.dtype == expected.dtype
        assert_allclose(value, expected)
        assert_allclose(gradient, slopes, rtol=1e-6, atol=1e-7)


# Protocols
class Labelled:
    """An array type that wraps any other, and never turns into an ndarray."""

    def __init__(self, data):
        self.data = data

    def __array_ufunc__(self, ufunc, method, *inputs, out=(None,)):
        result = getattr(ufunc, method)(*[x.data if isinstance(x, Labelled) else x for x in inputs])
        return Labelled(result)

    def __array_function__(self, function, types, args, kwargs):
        return Labelled(function(*[x.data if isinstance(x, Labelled) else x for x in args], **kwargs))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.multiply(x, Labelled(WEIGHTS)),
        lambda x: np.multiply(Labelled(WEIGHTS), x),
        lambda x: np.multiply(x, WEIGHTS, out=Labelled(None)),
        lambda x: np.dot(x, Labelled(WEIGHTS)),
    ],
)
def test_an_unknown_array_type_gets_its_turn(call):
    assert_array_equal(ad.grad(lambda x: call(x).data.sum())(X), WEIGHTS)


@pytest.mark.parametrize("dtype", [None, np.float32])
def test_a_variable_cannot_lend_its_memory(dtype):
    with pytest.raises(ValueError, match="copy"):
        np.asarray(ad.Variable(X), dtype, copy=False)
    assert_array_equal(np.asarray(ad.Variable(X), dtype), X)


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("other", [2, 2.5, 1j, True, np.float64(2), np.int8(2), np.array(2.0)], ids=repr)
def test_promotion_is_numpys(other, flip):
    def dtypes(x):
        operands = (other, x) if flip else (x, other)
        return [f(*operands).dtype for f in (np.add, np.power, np.maximum, np.divide, np.dot, np.append)]

    for x in (np.float32(1.5), X.astype(np.float16), X.astype(np.complex64)):
        seen = []
        ad.make_vjp(lambda x, seen=seen: seen.extend(dtypes(x)) or x)(x)
        assert seen == dtypes(x)


def test_a_dict_keeps_its_order_though_optree_sorts_its_keys():
    def f(d):
        return sum(weight * value for weight, value in zip(WEIGHTS, d.values()))

    for gradient in (ad.grad(f), ad.jit(ad.grad(f))):
        for keys in ["cab", "abc", ("b", 2, None), (None, 2, "b")]:
            assert list(gradient(dict(zip(keys, X))).items()) == list(zip(keys, WEIGHTS))
    assert ad.jvp(f, {"b": 1.0, "a": 1.0}, {"a": 1.0, "b": 0.0})[1] == 10


def test_numba_may_be_disabled_through_its_config(monkeypatch):
    monkeypatch.setattr("numba.config.DISABLE_JIT", True)
    gradient = ad.jit(ad.grad(lambda x: x @ x))
    assert_array_equal([gradient(X), gradient(X)], [2 * X, 2 * X])
    assert "numba is disabled" in gradient.report()


# Python
def test_adapt_follows_a_generator_that_delegates():
    def terms(x):
        yield from [math.exp(x)]
        yield from (math.sin(k * x) for k in (2, 3))

    assert ad.grad(ad.adapt(lambda x: sum(terms(x))))(0.0) == 6


@pytest.mark.skipif(sys.version_info < (3, 15), reason="frozendict is new in Python 3.15.")
def test_jit_looks_into_the_newer_built_in_types():
    table, runs = frozendict(w=X.copy()), []  # noqa: F821
    square = functools.partial(pow, functools.Placeholder, 2)

    @ad.jit
    def f(x):
        runs.append(1)
        return square(x) * table["w"]

    assert_array_equal([f(X), f(X)], [X**3, X**3])
    assert len(runs) == 1
    table["w"][:] = 2
    assert_array_equal(f(X), 2 * X**2)
