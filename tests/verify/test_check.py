"""`check_grads` takes what `grad` takes, in each mode and order, and says what is wrong with bad input."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import autodiff as ad

X = np.array([0.3, 0.7, 1.1])


def check(*args, **options):
    return ad.check_grads(*args, raise_on_failure=False, **options)


@dataclass
class Layer:
    w: np.ndarray
    name: str


@ad.custom_gradient
def wrong_sin(x):
    return np.sin(x), lambda g: 1.1 * g * np.conj(np.cos(x))


PROGRAMS = {
    "scalar": (lambda sin, x: sin(x), 0.4),
    "integer": (lambda sin, x: sin(x), 2),
    "vector output": (lambda sin, x: sin(x) * x[::-1], X),
    "several arguments": (lambda sin, x, n, y, text: np.sum(x**n) * sin(y), X, 3, 0.5, "text"),
    "containers": (lambda sin, p: {"a": sin(p["x"][0]), "b": [p["x"][1] ** 2]}, {"x": (X, 0.5)}),
    "held leaves": (lambda sin, p: sin(p["x"][p["i"]]), {"x": X, "i": 1, "none": None}),
    "dataclass": (lambda sin, layer: np.sum(sin(layer.w)), Layer(X, "first")),
    "complex": (lambda sin, z: sin(z) * np.conj(z), X[:2] + 0.5j),
    "complex to real": (lambda sin, z: abs(sin(z)), 0.3 + 0.5j),
    "real to complex": (lambda sin, x: sin(x * (1 + 1j)), 0.3),
    "float32": (lambda sin, x: np.sum(sin(x)), X.astype(np.float32)),
    "Variable": (lambda sin, v, w: np.sum(sin(v)) * w, ad.Variable(X), ad.Variable(2.0)),
    "many": (lambda sin, x: sin(x) * x, np.linspace(0.1, 1, 200)),
}


@pytest.mark.parametrize("modes", [("forward", "reverse"), ("forward",), ("reverse",)], ids="+".join)
@pytest.mark.parametrize("name", PROGRAMS)
def test_right_passes_and_wrong_fails(name, modes):
    f, *args = PROGRAMS[name]
    report = ad.check_grads(lambda *args: f(np.sin, *args), *args, modes=modes)
    assert {mode for mode in ("forward", "reverse") if f"order 2, {mode} mode" in str(report)} == set(modes)
    assert check(lambda *args: f(wrong_sin, *args), *args, modes=modes).culprit == "wrong_sin"


@pytest.mark.parametrize("modes", ["forward", "reverse", ("forward", "reverse")], ids=str)
@pytest.mark.parametrize("faulty", [1, 2, 3, 4])
def test_each_order_finds_its_own_faults(faulty, modes):
    @ad.custom_gradient
    def exp(x):  # at 0, the extra term spoils the derivative of one order
        return np.exp(x), lambda g: g * (np.exp(x) + x ** (faulty - 1) / 10)

    verdicts = [check(exp, 0.0, order=order, modes=modes).verdict for order in (1, 2, 3)]
    assert verdicts == ["pass" if order < faulty else "fail" for order in (1, 2, 3)]


@pytest.mark.parametrize("x", [0.3, np.sin(X), 1e-6 * X, X.astype(np.float32), np.linspace(0.1, 1, 100)])
@pytest.mark.parametrize("f", [lambda x: np.exp(np.log(x)), lambda x: np.sqrt(x) ** 2, lambda x: x**3 / x**2])
def test_a_second_derivative_that_cancels_to_zero_passes(f, x):
    assert ad.check_grads(f, x).verdict == "pass"


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sin(x) ** 2 + np.cos(x) ** 2,
        lambda x: np.sum(np.exp(x) / np.sum(np.exp(x))),
        lambda x: np.linalg.norm(x / np.linalg.norm(x)),
    ],
)
def test_a_constant_in_disguise_does_not_fail_and_hides_no_error(f):
    assert check(f, X).verdict != "fail"
    assert check(lambda x: np.sum(f(x)), X, gradient=lambda x: 1e-9 * x).verdict == "fail"


def test_a_slope_that_is_lost_in_an_offset_is_not_confirmed():
    assert check(lambda x: 1e20 + np.sin(x), 1.0, gradient=np.sin).verdict != "pass"


@pytest.mark.parametrize("x", [1.0, 1e-6])
def test_a_slight_curvature_where_there_is_none_fails(x):
    @ad.custom_gradient
    def identity(x):
        return x, lambda g: g * (1 + 1e-6 * (x - ad.stop_gradient(x)))

    assert check(identity, x).verdict == "fail"


BLACK_BOXES = {
    "list": (lambda x: x[0] * x[1], lambda x: np.array([x[1], x[0]]), [2.0, 3.0]),
    "nested lists": (
        lambda x: x[0][1] * x[1][0] ** 2,
        lambda x: np.array([[0, 9], [12, 0]]),
        [[1, 2], [3, 4]],
    ),
    "list of arrays": (lambda x: x[0] @ x[1], lambda x: np.stack(x[::-1]), [X, X**2]),
    "list for a result": (lambda x: [x[0] * x[1], x[2]], lambda x: np.array([[x[1], x[0], 0], [0, 0, 1]]), X),
    "lists for both": (lambda x: (x[0] * x[1], x[0]), lambda x: np.array([x[::-1], [1, 0]]), [2.0, 3.0]),
    "result of one entry": (lambda x: np.array([x[0] * x[1]]), lambda x: np.array([x[::-1]]), [2.0, 3.0]),
    "further arguments": (lambda x, a: np.sum(a * x**2), lambda x, a: 2 * a * x, X, 3.0),
    "integers": (lambda x: np.sum(x**3), lambda x: 3 * x**2, np.arange(1, 4)),
    "Jacobian": (np.sin, lambda x: np.diag(np.cos(x)), X),
    "sparse Jacobian": (np.sin, lambda x: sparse.diags_array(np.cos(x)), X),
    "complex to real": (lambda z: np.sum(abs(z) ** 2), lambda z: 2 * z, X + 1j),
    "holomorphic": (np.exp, np.exp, 0.3 + 1j),
    "Variable": (lambda v: np.sum(v**2), lambda v: 2 * v, ad.Variable(X)),
}


@pytest.mark.parametrize("name", BLACK_BOXES)
def test_black_box(name):
    f, gradient, *args = BLACK_BOXES[name]
    assert check(f, *args, gradient=gradient).verdict == "pass"
    assert check(f, *args, gradient=lambda *args: 1.001 * gradient(*args)).verdict == "fail"


@pytest.mark.parametrize("name", ["nested lists", "list of arrays", "list for a result", "lists for both"])
def test_an_array_that_stands_for_lists_fails_if_transposed(name):
    f, gradient, x = BLACK_BOXES[name]
    assert check(f, x, gradient=lambda x: gradient(x).T).verdict == "fail"


def test_a_jacobian_typed_as_lists_has_a_line_for_each_output():
    def f(x):
        return np.array([x[0] * x[1], x[0] ** 2])

    assert check(f, [2.0, 3.0], gradient=lambda x: [[x[1], x[0]], [2 * x[0], 0]]).verdict == "pass"
    assert check(f, [2.0, 3.0], gradient=lambda x: [[x[1], 2 * x[0]], [x[0], 0]]).verdict == "fail"
    assert check(f, [2.0, 3.0], gradient=ad.jacobian(f)).verdict == "pass"


def test_a_black_box_sees_plain_arrays_and_its_calls_are_counted():
    seen = []

    def f(x, a):
        seen.append((type(x), type(a)))
        return a @ np.sin(x)

    x = np.linspace(0.1, 1, 100)
    report = check(f, ad.Variable(x), ad.Variable(x), gradient=lambda x, a: -a * np.cos(x))
    assert seen == [(np.ndarray, np.ndarray)] * report.calls


def test_pytorch_tensors():
    torch = pytest.importorskip("torch")

    def f(x):
        return torch.as_tensor(x).requires_grad_().sin().sum()

    def gradient(x):
        return torch.as_tensor(x).requires_grad_().cos()

    assert check(f, X, gradient=gradient).verdict == "pass"
    assert check(f, torch.tensor(X, requires_grad=True), gradient=gradient).verdict == "pass"
    assert check(f, X, gradient=lambda x: -gradient(x)).mistake == "a flipped sign"


@pytest.mark.parametrize("gradient", [None, np.ones_like], ids=["engine", "black box"])
@pytest.mark.parametrize(
    ("f", "x", "reason"),
    [
        (lambda x: {}["key"], X, "raised at the point itself. KeyError: 'key'"),
        (lambda x: np.sum(np.log(-x)), X, "NaN or infinite at the point"),
        (lambda x: np.sum(x) * np.inf, X, "NaN or infinite at the point"),
        (lambda x: x[0], np.array([1.0, np.nan]), "a point with NaN"),
        (lambda x: np.sum(x) + np.random.default_rng().normal(), X, "differs from call to call"),
        (lambda x: None, X, "returned None"),
        (np.sum, np.empty(0), "no numbers to compare"),
        (lambda x: x > 0, X, "no numbers to compare"),
    ],
)
def test_a_function_that_cannot_be_checked(f, x, reason, gradient):
    with pytest.raises(ad.InconclusiveCheck, match=reason):
        ad.check_grads(f, x, gradient=gradient)


@pytest.mark.parametrize(
    ("gradient", "reason"),
    [
        (lambda x: x * [1, np.nan, 1], "holds NaN"),
        (lambda x: x * np.inf, "holds an infinity"),
        (lambda x: np.ones(4), r"wrong shape: \(4,\), where \(3,\) was expected"),
        (lambda x: np.ones((3, 1)), "wrong shape"),
        (lambda x: 1.0, "wrong shape"),
        (lambda x: None, "is None"),
        (lambda x: "ones", "numbers were expected"),
        (lambda x: np.ones(3) + 1j, "is complex"),
        (lambda x: (1.0, np.ones(3)), "without the value"),
        (lambda x: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_malformed_gradient_fails_with_the_reason(gradient, reason):
    with pytest.raises(ad.GradientCheckError, match=reason):
        ad.check_grads(np.sum, X, gradient=gradient)


def test_a_gradient_of_the_wrong_structure():
    with pytest.raises(ad.GradientCheckError, match="must have the structure"):
        ad.check_grads(lambda p: p["a"] * p["b"], {"a": 1.0, "b": 2.0}, gradient=lambda p: {"a": p["b"]})


@pytest.mark.parametrize("is_black_box", [False, True])
def test_writes_never_reach_the_users_arrays(is_black_box):
    def f(x, counts):
        counts += 1
        x *= counts
        return np.sum(x**2)

    def gradient(x, counts):
        counts += 1
        x *= 2 * counts**2
        return x

    x, counts = X.copy(), np.arange(3)
    assert check(f, x, counts, gradient=gradient if is_black_box else None).verdict == "pass"
    assert_array_equal(x, X)
    assert_array_equal(counts, [0, 1, 2])


def insists_on_an_array(x):
    assert type(x) is np.ndarray
    return np.sum(x)


@pytest.mark.parametrize("modes", ["forward", "reverse"])
@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (insists_on_an_array, "AssertionError"),
        (lambda x: np.sum(x) + 0 * x.ctypes.data, "ctypes is not supported"),
        (lambda x: sparse.eye_array(3).tocsr() @ x, "autodiff.scipy.sparse"),
    ],
)
def test_a_function_that_cannot_be_followed_has_no_wrong_derivative(f, reason, modes):
    with pytest.raises(ad.InconclusiveCheck, match=f"(?s){reason}.*gradient="):
        ad.check_grads(f, X, modes=modes)


def test_a_rule_that_raises_fails():
    sine = ad.primitive(np.sin)
    sine.defvjp(lambda g, out, x: (g * {}["slope"],))
    assert [finding.verdict for finding in check(sine, X).findings] == ["fail", "fail"]


def test_a_second_derivative_is_labelled_as_one_of_the_gradient():
    report = check(lambda w: np.sum(w**3), X)
    assert {entry.output[:7] for f in report.findings if "order 2" in f.check for entry in f.entries} == {
        "grad_w["
    }


def test_a_mode_that_cannot_run_is_inconclusive_and_can_be_left_out():
    sine = ad.primitive(np.sin)
    sine.defvjp(lambda g, out, x: (np.asarray(g, dtype=float) * np.cos(x),))
    with pytest.raises(ad.InconclusiveCheck, match="modes="):
        ad.check_grads(sine, X)
    assert check(sine, X, modes="reverse", order=1).verdict == "pass"


@pytest.mark.parametrize(
    ("args", "options", "error", "message"),
    [
        ((1.0, 1.0), {}, TypeError, "takes a function"),
        ((np.sin,), {}, TypeError, "needs the point"),
        ((np.sin, "one"), {}, TypeError, r"\(str\) has no number"),
        ((np.sin, 1.0), {"gradient": 0.5}, TypeError, "gradient= takes a function"),
        ((np.sin, 1.0), {"gradient": np.cos, "order": 3}, ValueError, "first order"),
        ((np.sin, 1.0), {"order": 0}, ValueError, "order must be"),
        ((np.sin, 1.0), {"seed": None}, ValueError, "seed must be"),
        ((np.sin, 1.0), {"modes": ("rev",)}, ValueError, "modes must hold"),
        ((np.sin, 1.0), {"modes": None}, ValueError, "modes must hold"),
        ((np.sin, 1.0), {"executor": 4}, TypeError, "executor must be"),
    ],
)
def test_a_wrong_call(args, options, error, message):
    with pytest.raises(error, match=message):
        ad.check_grads(*args, **options)


def test_a_table_is_checked_beside_other_arguments_and_left_as_it_was():
    table, other = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 5.0]}), pd.DataFrame({"c": [1.0]})
    report = ad.check_grads(lambda table, k: k * (table.a * table.b).sum(), table, 2.0)
    assert list(report.arrays) == ["table", "k"]

    def writes(x, other):
        other["c"] += 1.0
        return x * other.c.sum()

    ad.check_grads(writes, 1.0, other, gradient=lambda x, other: other.c.sum() + 1.0)
    assert other.c[0] == 1.0


def test_a_given_derivative_that_is_a_table_goes_by_its_labels():
    table, f = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 5.0]}), lambda t: (t.a * t.b).sum()
    right, wrong = lambda t: pd.DataFrame({"b": t.a, "a": t.b}), lambda t: pd.DataFrame({"b": t.b, "a": t.a})
    ad.check_grads(f, table, gradient=right, vjp=lambda v, t: v * right(t))
    assert ad.check_grads(f, table, gradient=wrong, raise_on_failure=False).verdict == "fail"
