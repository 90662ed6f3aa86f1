"""`explain` shows the numbers that a hand calculation gives, and says where a convention stood in."""

import collections
import dataclasses
import functools
import io
import math
import re
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.explain import annotated_tape
from autodiff.explain.summaries import show
from autodiff.primitives import elementwise
from autodiff.primitives.kinds import Elementwise

MODES = ["reverse", "forward"]


def textbook(x1, x2):
    return np.log(x1) + x1 * x2 - np.sin(x2)


def results(explanation, mode):
    return {name: value for s in explanation.trace().sweeps if s.mode == mode for name, value in s.results}


def numbers(texts):
    return [float(text or 0) for text in texts]


def test_the_trace_is_the_one_worked_by_hand():
    trace = ad.explain(textbook, 2.0, 5.0).trace()
    assert [row.name for row in trace.rows] == ["x1", "x2", "v1", "v2", "v3", "v4", "v5"]
    assert [row.formula for row in trace.rows[2:]] == ["log(x1)", "x1 * x2", "v1 + v2", "sin(x2)", "v3 - v4"]
    ln, sin, cos = math.log(2), math.sin(5), math.cos(5)
    assert_allclose(numbers(r.value for r in trace.rows), [2, 5, ln, 10, ln + 10, sin, ln + 10 - sin], 1e-5)
    reverse, by_x1, by_x2 = trace.sweeps
    assert_allclose(numbers(reverse.totals), [5.5, 2 - cos, 1, 1, 1, -1, 1], 1e-5)
    assert_allclose(numbers(by_x1.totals), [1, 0, 0.5, 5, 5.5, 0, 5.5], 1e-5)
    assert_allclose(numbers(by_x2.totals), [0, 1, 0, 2, 2, cos, 2 - cos], 1e-5)
    assert [(term.product, term.total) for term in (reverse.terms[3][0], reverse.terms[2][0])] == [
        ("5", "5"),
        ("0.5", "5.5"),
    ]
    assert [(term.product, term.total) for term in by_x1.terms[4]] == [("0.5", "0.5"), ("5", "5.5")]
    assert trace.rows[2].place.text == "return np.log(x1) + x1 * x2 - np.sin(x2)"
    assert trace.rows[2].place.line == textbook.__code__.co_firstlineno + 1


UFUNCS = [p.function for p in vars(elementwise).values() if isinstance(getattr(p, "function", 0), np.ufunc)]


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_a_local_formula_read_as_python_gives_the_slope(ufunc):
    point = np.array([1.7 if ufunc is np.arccosh else 0.7, 0.3][: ufunc.nin])
    row = ad.explain(lambda x, y=None: ufunc(*[x, y][: ufunc.nin]), *point).trace().rows[-1]
    names = {**vars(np), **dict(zip("xy", point)), "v1": ufunc(*point)}
    for edge, step in zip(row.edges, 1e-6 * np.eye(ufunc.nin), strict=True):
        expected = (ufunc(*(point + step)) - ufunc(*(point - step))) / 2e-6
        assert_allclose(float(edge.value), expected, rtol=1e-5, atol=1e-9)
        if "′" not in edge.formula:
            assert_allclose(eval(edge.formula.replace("·", "1"), names), expected, rtol=1e-5, atol=1e-9)


def test_a_new_primitive_gets_its_formula_from_its_rule(monkeypatch):
    monkeypatch.setattr("autodiff.core.primitive.REGISTRY", {})
    cube = Elementwise(lambda x: x**3, lambda out, x: 3 * out / x, name="cube")
    assert "∂v1/∂x = 3 * v1 / x = 12" in str(ad.explain(lambda x: cube(x), 2.0))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("f", "x", "word"),
    [
        (np.abs, 0.0, "kink"),
        (np.linalg.norm, np.zeros(3), "kink"),
        (np.std, np.ones(3), "kink"),
        (lambda x: np.maximum(x, 1.0), 1.0, "tie"),
        (lambda x: np.clip(x, 0.0, 1.0), 1.0, "tie"),
        (np.max, np.array([1.0, 3.0, 3.0]), "tie"),
        (lambda x: np.maximum.accumulate(x)[-1], np.array([3.0, 1.0, 3.0]), "tie"),
        (lambda x: np.sort(x)[0], np.array([1.0, 1.0, 3.0]), "another order"),
        (lambda x: x[np.argsort(x, axis=0)[0, 0], 0], np.array([[1.0, 2.0], [1.0, 3.0]]), "another order"),
        (lambda x: x[np.argmax(x)], np.array([3.0, 1.0, 3.0]), "another order"),
        (lambda x: x[np.nanargmin(x, 0)], np.array([1.0, np.nan, 1.0]), "another order"),
        (np.median, np.array([1.0, 1.0, 3.0]), "another order"),
        (lambda x: np.interp(x, [0, 1, 2], [0, 1, 0]), 1.0, "another order"),
        (lambda x: np.floor(x) + x, 2.0, "jump"),
        (lambda x: max(x, 1.0), 1.0, "Both sides are equal"),
        (lambda x: np.sqrt(x) ** 2, 0.0, "a zero met an infinity"),
    ],
)
def test_a_convention_is_pointed_out_only_where_it_is_used(f, x, word, mode):
    def footnotes(point):
        return re.findall(r"^\[\d\] .*", str(ad.explain(f, point, mode=mode)), re.MULTILINE)

    nearby = x + 0.25 * (1 + np.arange(np.size(x)).reshape(np.shape(x)))
    assert any(word in note for note in footnotes(x))
    assert not any(word in note for note in footnotes(nearby))


@pytest.mark.parametrize("f", [np.median, lambda x: x[np.argmax(x)], lambda x: np.sum(x[x == x])])
def test_equal_values_that_decide_nothing_get_no_note(f):
    rows = ad.explain(f, np.array([1.0, 1.0, 2.0, 3.0, 4.0])).trace().rows
    assert not any(row.notes for row in rows if row.kind != "input")


def test_a_function_with_no_derivative_is_spelled_as_it_was_called():
    text = str(
        ad.explain(lambda x: x[np.argmax(x, 0)] * np.searchsorted(x, 1.5, side="right"), np.arange(3.0))
    )
    assert "argmax(x, 0) " in text and "searchsorted(x, 1.5, side=right) " in text


def bisect(a):
    low, high = 0.0, 4.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if middle * middle < a else (low, middle)
    return low


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("f", "phrase"),
    [
        (bisect, "a only steered a branch"),
        (lambda a: 1.0 * int(a * 2), "a only steered a branch"),
        (lambda a: a * a if a > 0 else -a, "also steered"),
        (lambda a: np.floor(a), "a step function"),
        (lambda a: ad.stop_gradient(a), "stop_gradient lies in the way"),
        (lambda a: 3.0, "no recorded operation"),
    ],
)
def test_an_input_is_told_why_it_has_no_derivative(f, phrase, mode):
    assert phrase in str(ad.explain(f, 2.3, mode=mode))


def test_a_long_loop_folds_and_keeps_its_derivatives(tmp_path):
    def compound(x, rate):
        for _ in range(5000):
            x = x + rate * x
        return x

    explanation = ad.explain(compound, 2.0, 1e-4)
    trace = explanation.trace()
    assert len(trace.rows) < 12 and trace.operations == 10_000
    assert "9,994 operations folded" in str(explanation)
    for mode in MODES:
        found = numbers(results(explanation, mode).values())
        assert_allclose(found, [1.0001**5000, 2 * 5000 * 1.0001**4999], rtol=1e-5)
    fold = next(k for k, row in enumerate(trace.rows) if row.kind == "fold")
    to_rate = next(t for e, t in zip(trace.rows[fold].edges, trace.sweeps[0].terms[fold]) if e.parent == 1)
    assert_allclose(float(to_rate.product), 2 * 4997 * 1.0001**4999, rtol=1e-5)
    assert explanation.to_html(tmp_path / "page.html").stat().st_size < 200_000


def test_a_kink_deep_in_a_loop_stays_in_view():
    def walk(x):
        return sum(abs(x - k) for k in range(500))

    rows = ad.explain(walk, 250.0).trace().rows
    assert [row.value for row in rows if row.notes] == ["0"]


def test_traces_that_are_long_in_other_ways_are_short_to_read():
    namespace = {}
    exec("def straight(x):\n" + "    x = x * 1.001\n" * 3000 + "    return x", namespace)
    straight = ad.explain(namespace["straight"], 1.0)
    assert_allclose(numbers(results(straight, "reverse").values()), [1.001**3000], rtol=1e-5)
    wide = ad.explain(lambda xs: np.sum(np.stack([x * x for x in xs])), [float(k) for k in range(2000)])
    assert results(wide, "reverse")["∂f/∂xs[1999]"] == "3998"
    assert "6 of 2,000 are shown" in " ".join(wide.trace().remarks)
    assert len(straight.trace().rows) < 250 and len(wide.trace().rows) < 40


def test_too_many_operations_are_refused_before_the_loop_ends(monkeypatch):
    monkeypatch.setattr(annotated_tape, "MOST_OPERATIONS", 100)

    def endless(x):
        while True:
            x = x + 1.0

    with pytest.raises(ValueError, match="at most 100 operations"):
        ad.explain(endless, 1.0)


def test_values_are_those_from_before_a_later_write():
    def fill(x):
        y = 1.0 * x
        y[0] = 5.0
        y[1] = y[0] * x[1]
        return np.sum(y * y)

    explanation = ad.explain(fill, np.array([1.0, 2.0]))
    values = [row.value for row in explanation.trace().rows]
    assert values.index("[1, 2]") < values.index("[5, 2]") < values.index("[5, 10]")
    assert results(explanation, "reverse") == {"∂fill/∂x": "[0, 100]"}
    assert results(explanation, "forward") == {"∂fill/∂x[0]": "0", "∂fill/∂x[1]": "100"}


def test_inputs_are_named_as_the_user_reaches_them():
    Pair = collections.namedtuple("Pair", "left right")

    @dataclasses.dataclass
    class Model:
        bias: float
        layers: dict

    def f(model, v1, *rest, scale):
        return model.bias * model.layers["w"].right * v1 * rest[0] * scale

    trace = ad.explain(f, Model(1.0, {"w": Pair(2.0, 3.0)}), 4.0, 5.0, "text", scale=6.0).trace()
    assert [row.name for row in trace.rows[:7]] == [
        *["model.bias", "model.layers['w'].left", "model.layers['w'].right"],
        *["v1", "rest[0]", "scale", "w1"],
    ]


def test_the_integer_that_ends_a_recursion_is_a_constant():
    def power(x, n):
        return 1.0 if n == 0 else x * power(x, n - 1)

    explanation = ad.explain(power, 2.0, 3)
    assert results(explanation, "reverse") == {"∂power/∂x": "12"}
    assert "refuses" not in str(explanation)


def test_integers_are_inputs_unless_the_function_counts_with_them():
    assert results(ad.explain(lambda x, y: x * y, 2, 3.0), "reverse") == {"∂f/∂x": "3", "∂f/∂y": "2"}
    counted = ad.explain(lambda x, n: sum(x * x for _ in range(n)), 2.0, 3)
    assert results(counted, "reverse") == {"∂f/∂x": "12"}
    assert results(ad.explain(lambda x, y: x * y, 2.0, 3.0, argnums="y"), "reverse") == {"∂f/∂y": "2"}


def test_a_rule_with_one_mode_is_explained_in_that_mode():
    @ad.custom_gradient
    def clipped(x):
        return x, lambda g: np.clip(g, -1, 1)

    trace = ad.explain(lambda x: 5 * clipped(x), 2.0).trace()
    assert trace.sweeps[0].results == (("∂f/∂x", "1"),) and trace.rows[1].edges[0].value == ""
    assert "no forward mode" in trace.sweeps[1].failure
    with pytest.raises(TypeError, match="no forward mode"):
        ad.explain(lambda x: 5 * clipped(x), 2.0, mode="forward")


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (ad.grad(lambda x: x**3), 2.0, "12"),
        (ad.jit(lambda x: x * x), 3.0, "6"),
        (lambda x: np.abs(x) ** 2, 3 + 4j, "6+8j"),
        (lambda x: np.linalg.slogdet(x)[1], np.diag([2.0, 4.0]), "[[0.5, 0], [0, 0.25]]"),
        (lambda x: np.sum(ad.vmap(lambda row: row @ row)(x)), np.array([[1.0, 2.0]]), "[[2, 4]]"),
        (lambda x: (x, 2 * x), 1.0, "3"),
    ],
)
def test_other_features_are_explained_too(f, x, expected):
    assert list(results(ad.explain(f, x), "reverse").values()) == [expected]


def test_a_function_with_no_source_is_explained():
    text = str(ad.explain(eval("lambda x: x * x"), 3.0))
    assert "v1 = x * x" in text and "line 1" in text and "∂f/∂x = 6" in text


def test_a_users_text_stays_text():
    key = "<b>[red]\x1b[2J\n"
    explanation = ad.explain(lambda p: p[key] * 2, {key: 1.0})
    assert "<b>[red]\\x1b[2J\\n" in str(explanation) and "\x1b" not in str(explanation)
    assert "<b>[red]" not in explanation._repr_html_() and "&lt;b&gt;[red]" in explanation._repr_html_()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ad.explain(np.sin, 1.0, mode="backward"), ValueError, "reverse"),
        (lambda: ad.explain(np.sin(1.0), 1.0), TypeError, "takes a function"),
        (lambda: ad.explain(np.sin), TypeError, "No argument has a number"),
        (lambda: ad.explain(lambda x: None, 1.0), TypeError, "returned None"),
        (lambda: ad.explain(math.sin, 1.0), ad.LostDerivativeError, "np.exp"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (np.arange(12.0).reshape(3, 4), "float64[3, 4]: 0 to 11"),
        (np.array([np.nan, *range(9)], np.float32), "float32[10]: 0 to 8, 1 nan"),
        (np.full(8, np.nan), "float64[8]: 8 nan"),
        (np.arange(8) > 2, "bool[8]: mixed"),
        (np.zeros((0, 2)), "[]"),
        (np.float64(-0.0), "0"),
    ],
)
def test_arrays_are_summarised(value, text):
    assert show(value) == text


def test_a_dense_graph_gives_a_small_page(tmp_path):
    lines = [f"    a{k} = np.sum(np.stack([x, {', '.join(f'a{j}' for j in range(k))}]))\n" for k in range(99)]
    namespace = {"np": np}
    exec(f"def dense(x):\n{''.join(lines)}    return a98", namespace)
    explanation = ad.explain(namespace["dense"], 1.0)
    assert_allclose(numbers(results(explanation, "reverse").values()), [2.0**98], rtol=1e-5)
    assert explanation.to_html(tmp_path / "page.html").stat().st_size < 2_000_000


def test_the_formula_is_that_of_the_rule_in_force():
    with ad.extend.override(np.floor, lambda out, x: 1.0):
        text = str(ad.explain(np.floor, 2.5))
    assert "∂v1/∂x = 1 " in text and "no derivative" not in text


def names(explanation):
    return [row.name for row in explanation.trace().rows]


def test_a_row_bears_the_users_name_if_that_means_one_value():
    def square(t):
        result = t * t
        return result

    def f(x):
        wave, v1 = np.sin(x), np.cos(x)
        total = wave + square(x)
        total = total * v1
        x = np.exp(total)
        return x

    assert names(ad.explain(f, 0.5)) == ["x", "wave", "v2", "result", "v4", "v5", "v6"]


@pytest.mark.parametrize("mode", MODES)
def test_the_residual_of_a_root_is_not_shown(mode):
    def f(a):
        np.cos(a)  # the user's own operations stay, even if they lead nowhere
        return ad.root(lambda x: x * x - np.exp(a), 1.0)

    explanation = ad.explain(f, 2.0, mode=mode)
    formulas = [row.formula for row in explanation.trace().rows]
    assert formulas[1:3] == ["cos(a)", "exp(a)"] and formulas[3].startswith("solution(")
    assert float(results(explanation, mode)["∂f/∂a"]) == pytest.approx(math.e / 2, rel=1e-5)


def test_the_librarys_own_tests_get_no_note():
    from autodiff.scipy.special import logsumexp

    for f, x in (logsumexp, np.array([1.0, 2.0])), (lambda x: ad.taylor(np.sin, x, 2)[2], 0.5):
        assert not any(row.notes for row in ad.explain(f, x).trace().rows)


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "utf-8"])
def test_printing_to_a_narrow_stream(encoding, monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, "stdout", stream)
    print(ad.explain(lambda x, θ: np.abs(x[0]) + θ, np.zeros(2), 1.0), flush=True)
    sign = "∂" if encoding == "utf-8" else "d"
    assert f"{sign}f/{sign}x = [0, 0]" in stream.buffer.getvalue().decode(encoding)


def test_notation_is_explained_where_it_is_used():
    scalar, indexed = ad.explain(np.sin, 1.0), ad.explain(lambda x: x[0], np.ones(2))
    assert "a change in the operand" in indexed.to_text() and not scalar.trace().remarks
    assert "real axis" in ad.explain(np.abs, 3 + 4j, mode="forward").to_text()


def test_a_partial_bears_the_name_of_its_function():
    assert ad.explain(functools.partial(textbook, x2=5.0), 2.0).trace().title == "textbook(x1=2)"


@pytest.mark.parametrize("wrap", [ad.adapt, ad.jit, lambda f: ad.jit(ad.adapt(f))])
def test_a_wrapper_that_keeps_the_function_is_left_out_of_its_name(wrap):
    def cube(x):
        return x**3

    text = ad.explain(wrap(cube), 2.0).to_text()
    assert text.startswith("cube(x=2) = 8") and text.endswith("∂cube/∂x = 12")


def test_the_lines_are_the_users_and_not_those_within_pandas():
    pd = pytest.importorskip("pandas")

    def f(series):
        return np.log(series).sum()

    rows = ad.explain(f, pd.Series([1.0, 2.0])).trace().rows
    assert {row.place.text for row in rows if row.place} == {"return np.log(series).sum()"}
