"""Progenitors, rules and tapes as data, and the three examples that are built on them."""

import ast
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff import extend

EXAMPLES = Path(__file__).parents[2] / "examples"
NAMES = ("count_operations", "uncertainty", "rounding_error")
counting, uncertainty, rounding = (
    SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{n}.py"))) for n in NAMES
)
X, SIGMA = np.array([0.3, 0.7, 1.1]), np.array([0.1, 0.2, 0.05])
A = np.array([[2.0, 0.5, 0.0], [0.5, 3.0, 1.0], [0.0, 1.0, 4.0]])


def model(x):
    y = x.copy()
    tail = y[1:]
    tail *= x[0]
    y[0] = np.sin(y[2])
    before = y * y
    y[[1, 2]] += x[:2]
    z = np.linalg.solve(A, y) @ A[::-1] + before
    return z @ z * np.linalg.slogdet(A + np.outer(x, x))[1] if x[0] > 0 else np.sum(z)


def slope(f, x=X, h=1e-5):
    return np.stack([(f(x + h * e) - f(x - h * e)) / (2 * h) for e in np.eye(3)], -1)


class Tangent(extend.Progenitor):
    def propagate(self, primitive, tags, out, args, options):
        return self.push(primitive, tags, out, args, options)


def test_containers_go_in_and_out():
    f = lambda p, n: {"y": p["a"] * p["b"] ** n, "n": n, "s": "text"}
    value, tags = Tangent().run(f, {"a": 2.0, "b": 3.0}, 2, tags=({"a": None, "b": 1.0}, None))
    assert (value, tags) == ({"y": 18.0, "n": 2, "s": "text"}, {"y": 12.0, "n": None, "s": None})


def test_levels_follow_the_order_of_opening():
    inner = Tangent()
    assert ad.grad(lambda x: x * inner.run(lambda y: x * y * y + y, 2.0, tags=(1.0,))[1])(3.0) == 25.0
    with pytest.raises(RuntimeError, match="used already"):
        inner.run(np.sin, 1.0)


def test_a_missing_rule_names_the_primitive_and_the_line():
    def f(x):
        return np.tanh(x)

    line = f.__code__.co_firstlineno + 1
    with pytest.raises(
        extend.MissingRuleError, match=rf"primitive tanh \(test_own_progenitors.py, line {line}\)"
    ):
        extend.Progenitor().run(f, 1.0)


def test_a_forgotten_return_is_an_error():
    class Forgetful(extend.Progenitor):
        def propagate(self, *_):
            pass

    with pytest.raises(TypeError, match="must return a tag"):
        Forgetful().run(np.sin, 1.0)


def test_push_obeys_overrides_and_custom_rules():
    double = ad.custom_gradient(lambda x: (x, lambda g: 2 * g))
    with extend.override(np.floor, lambda out, x: 3.0):
        assert Tangent().run(ad.jit(lambda x: np.floor(double(x))), 1.5, tags=np.ones_like) == (1.0, 6.0)


@pytest.mark.parametrize(
    ("target", "name", "kind", "partials", "keeps"),
    [
        (np.exp, "exp", "elementwise", ("out",), ("out",)),
        ("sin", "sin", "elementwise", ("cos(x)",), ("x",)),
        (np.subtract, "subtract", "elementwise", ("1", "-1"), ()),
        (np.sum, "sum", "linear", (), ()),
        (np.matmul, "matmul", "multilinear", (), ("x", "y")),
        (np.linalg.inv, "inv", "general", (), ("out", "operands")),
        (np.less, "less", "discrete", (), ()),
    ],
)
def test_rules_as_data(target, name, kind, partials, keeps):
    rule = extend.rule_of(target)
    assert (rule.primitive.name, rule.kind, rule.partials, rule.keeps) == (name, kind, partials, keeps)


def test_scipy_is_looked_up_too():
    assert extend.lookup(scipy.special.erf) is extend.lookup("erf")


def test_a_record_keeps_each_version_of_a_value():
    def f(x):
        y = x * x
        y[0] = 5.0
        y[1] = 6.0
        return np.sum(y * x)

    steps = extend.record(f, X, cotangent=2.0).steps
    writes = [step for step in steps if step.primitive is extend.lookup("put")]
    assert_allclose([step.value for step in writes], [[5, 0.49, 1.21], [5, 6, 1.21]])
    assert_allclose([step.adjoint for step in writes], [2 * X * [1, 0, 1], 2 * X])
    assert steps[writes[1].parents[0]] is writes[0]
    assert_allclose(steps[0].adjoint, [10, 12, 6 * 1.21])
    assert_allclose(extend.record(model, X).steps[0].adjoint, slope(model), rtol=1e-7)
    assert extend.record(lambda z: abs(z) ** 2, 1 + 2j).steps[0].adjoint == pytest.approx(2 + 4j)


@pytest.mark.parametrize("name", NAMES)
def test_example_uses_only_the_public_surface(name):
    public = {"ad": ad.__all__, "extend": extend.__all__}
    for node in ast.walk(ast.parse((EXAMPLES / f"{name}.py").read_text(encoding="utf-8"))):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            assert ast.unparse(node) in (
                "import numpy as np",
                "import autodiff as ad",
                "from autodiff import extend",
            )
        elif isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_") or node.attr.endswith("__")
            assert node.attr in public.get(ast.unparse(node.value), [node.attr])


def test_counts():
    value, operations = counting.count(lambda x: np.sum(np.sin(A @ x) * x), X)
    assert operations == {"matmul": 18, "sin": 3, "multiply": 3, "add": 2}
    assert_allclose(value, np.sin(A @ X) @ X)
    assert counting.count(ad.grad(lambda x: np.sum(np.sin(x))), X)[1]["cos"] == 3
    assert_allclose(counting.count(ad.grad(model), X)[0], slope(model), rtol=1e-7)
    assert_allclose(ad.grad(lambda x: counting.count(model, x)[0])(X), slope(model), rtol=1e-7)


def test_uncertainty():
    assert uncertainty.measure(lambda x: x - x, 5.0, 0.1) == (0.0, 0.0)
    for f in (model, ad.grad(model)):
        assert_allclose(
            uncertainty.measure(f, X, SIGMA)[1], np.linalg.norm(slope(f) * SIGMA, axis=-1), rtol=1e-7
        )
    spread = lambda x: uncertainty.measure(model, x, SIGMA)[1]
    assert_allclose(ad.grad(spread)(X), slope(spread), rtol=1e-7)


def test_rounding_error():
    unit = np.finfo(float).eps / 2
    assert rounding.rounding_error(lambda x: (x + 1e8) - 1e8, 1.0)[1] == unit * (1e8 + 2)
    for f in (rounding.variance_in_one_pass, lambda x: ad.grad(rounding.variance_in_one_pass)(x)[0]):
        samples = (100 + np.random.default_rng(0).normal(size=(20, 8))).astype(np.float32)
        errors = [abs(f(x) - f(x.astype(float))) / rounding.rounding_error(f, x)[1] for x in samples]
        assert 0.05 < max(errors) < 1
    estimate = lambda x: rounding.rounding_error(model, x)[1] / unit
    assert_allclose(ad.grad(estimate)(X), slope(estimate), rtol=1e-6)


def test_a_followed_table_keeps_its_labels():
    class Reached(extend.Progenitor):
        def propagate(self, primitive, tags, out, args, options):
            return True

    series = pytest.importorskip("pandas").Series({"a": 1.0, "b": 3.0})
    assert Reached().run(lambda s: s["b"] * s.var(), series) == (6.0, True)
