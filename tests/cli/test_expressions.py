"""What students type: each spelling has its textbook meaning, or one line that points at the place."""

import io
import json
import random
import re
from math import asin, cos, e, exp, log, pi, sin, sqrt

import numpy as np
import pytest
from numpy.testing import assert_allclose

from autodiff.cli import run
from autodiff.cli.grammar import MAX_DEPTH
from autodiff.cli.tokens import MAX_LENGTH

X, Y = 0.7, 1.3


def grad(*words):
    out = io.StringIO()
    assert run(["grad", *words, "--json"], out) == 0
    return json.loads(out.getvalue(), parse_constant=pytest.fail)


def refusal(capsys, *words):
    out = io.StringIO()
    assert run(["grad", *words], out) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert not out.getvalue() and line.isprintable() and len(line) < 400
    return line


MEANINGS = {
    "sin(x)*y + x**2": lambda x, y: sin(x) * y + x**2,
    "-x^2": lambda x, y: -(x**2),
    "--x": lambda x, y: x,
    "y*x^2+1": lambda x, y: y * x**2 + 1,
    "2^x^y": lambda x, y: 2 ** (x**y),
    "2^-x*y": lambda x, y: 2**-x * y,
    "x-y-1/x/y": lambda x, y: x - y - 1 / x / y,
    "e^-x^2": lambda x, y: exp(-(x**2)),
    "e^{2x}": lambda x, y: exp(2 * x),
    "xe^x sin y": lambda x, y: x * exp(x) * sin(y),
    "ln(x) + log(y) + log(x, 2)": lambda x, y: log(x) + log(y) + log(x, 2),
    "ln|x-y|": lambda x, y: log(abs(x - y)),
    "2x^2": lambda x, y: 2 * x**2,
    "3x^2y": lambda x, y: 3 * x**2 * y,
    "xy^2 + x y": lambda x, y: x * y**2 + x * y,
    "2(x+1)(x-1)": lambda x, y: 2 * (x + 1) * (x - 1),
    "x(x+1)^2": lambda x, y: x * (x + 1) ** 2,
    "2[x+1]": lambda x, y: 2 * (x + 1),
    "2e3x + 2e - 2e-y": lambda x, y: 2000 * x + 2 * e - 2 * e - y,
    "sin 2x cos y + sinx": lambda x, y: sin(2 * x) * cos(y) + sin(x),
    "sin^2(x) + cos²y + sin(x)^3": lambda x, y: sin(x) ** 2 + cos(y) ** 2 + sin(x) ** 3,
    "np.sin(x) + numpy.pi*math.exp(y)": lambda x, y: sin(x) + pi * exp(y),
    "2πx + √y + √(x+1)/2": lambda x, y: 2 * pi * x + sqrt(y) + sqrt(x + 1) / 2,
    "x²y⁻¹ + x¹⁰ + eˣ": lambda x, y: x**2 / y + x**10 + exp(x),
    "−x×y·3÷2 – y": lambda x, y: -x * y * 3 / 2 - y,
    "（ｘ＋２）\u00a0*\u200by": lambda x, y: (x + 2) * y,
    "“x * y”": lambda x, y: x * y,
    "|x - |y|| + 2|x|": lambda x, y: abs(x - abs(y)) + 2 * abs(x),
    "asin(x) + Sin(y)": lambda x, y: asin(x) + sin(y),
    "g(x, y) = x/y": lambda x, y: x / y,
    "z = x/y": lambda x, y: x / y,
    "lambda x, y: x/y": lambda x, y: x / y,
    "max(x, y) + 2min(x, y, 1)": lambda x, y: y + 2 * x,
    "sigmoid(x) + relu(y) + sec(x) + cot(y)": lambda x, y: (
        1 / (1 + exp(-x)) + y + 1 / cos(x) + cos(y) / sin(y)
    ),
}


@pytest.mark.parametrize("text", MEANINGS)
def test_a_spelling_has_its_textbook_meaning(text):
    f, h, result = MEANINGS[text], 1e-6, grad(text, f"x={X}", f"y={Y}")
    assert_allclose(result["value"], f(X, Y), rtol=1e-13)
    slopes = [(f(X + h, Y) - f(X - h, Y)) / (2 * h), (f(X, Y + h) - f(X, Y - h)) / (2 * h)]
    assert_allclose([result["gradient"]["x"], result["gradient"]["y"]], slopes, rtol=1e-6, atol=1e-8)
    assert grad(result["function"], f"x={X}", f"y={Y}")["value"] == result["value"]


@pytest.mark.parametrize(
    ("words", "value", "gradient"),
    [
        (["x[0]*x[-1] + sum(x[1:])", "x=[1,", "2,", "3]"], 8, {"x": [3, 1, 2]}),
        (["x.T@A@x", "x=1.0,2", "A=[[1,2],[3,4]]"], 27, {"x": [12, 21], "A": [[1, 2], [2, 4]]}),
        (["dot(x, [2, 5])", "x=np.array([1,", "-1])"], -3, {"x": [2, 5]}),
        (["‖x‖", "x=(3,4)"], 5, {"x": [0.6, 0.8]}),
        (["x^2", "x=[1,2]"], [1, 4], {"x": [[2, 0], [0, 4]]}),
        (["[xy, x+y]", "x=1,y=2"], [2, 3], {"x": [2, 1], "y": [1, 1]}),
        (["x*y", "x", "=", "−1", "y=", "-2"], 2, {"x": -2, "y": -1}),
        (["“x", "+", "y”", "x=1;", "y＝２"], 3, {"x": 1, "y": 1}),
        (["2x", "x=pi/2"], pi, {"x": 2}),
        (["sum(x)", "x=[π,2*np.pi]"], 3 * pi, {"x": [1, 1]}),
        (["lambda*e^2", "lambda=2", "e=3"], 18, {"lambda": 9, "e": 12}),
        (["max*θ₁", "max=2", "θ₁=3"], 6, {"max": 3, "θ1": 2}),
        (["x*y", "x=2", "--json", "y=3"], 6, {"x": 3, "y": 2}),
        (["5", "x=2"], 5, {"x": 0}),
    ],
)
def test_values_and_arrays(words, value, gradient):
    result = grad(*words)
    assert_allclose(result["value"], value)
    assert list(result["gradient"]) == list(gradient)
    for name, expected in gradient.items():
        assert_allclose(result["gradient"][name], expected)


@pytest.mark.parametrize(
    ("text", "column", "advice"),
    [
        ("1/2x", 4, "(1/2)*x or 1/(2*x)"),
        ("1/2(x+1)", 4, "1/(2*(x+1))"),
        ("e^2x", 4, "e^(2*x) or e^2*x"),
        ("sin x^2", 6, "sin(x^2) or sin(x)^2"),
        ("sin x/2", 6, "sin(x/2) or sin(x)/2"),
        ("√2x", 3, "sqrt(2*x) or sqrt(2)*x"),
        ("sin^-1(x)", 4, "arcsin(x) or 1/sin(x)"),
        ("Sin(X)", 5, "Write x"),
        ("x + z", 5, "z=1"),
        ("x² + z", 6, "z=1"),
        ("xz", 1, "x*z"),
        ("x2", 1, "x^2 or x*2"),
        ("sqr(x)", 1, "sqrt"),
        ("sine(x)", 1, "Did you mean sin?"),
        ("2loge(x)", 2, "Did you mean log?"),
        ("d/dx x^2", 1, "leave out d/dx"),
        ("1,5*x", 2, "1.5"),
        ("1½x", 2, "(1/2)"),
        ("10₂x", 3, "plain digits"),
        ("x 2", 3, "operator is missing"),
        ("x +", 4, "missing"),
        ("", 1, "missing"),
        ("2*(x", 3, "never closed"),
        ("(x]", 3, "needs )"),
        ("x)", 2, "closes nothing"),
        ("x = x^2", 3, "equals sign"),
        ("sin(x, 2)", 1, "takes 1"),
        ("np.max(v, 0)", 1, "axis"),
        ("1e999x", 1, "too large"),
        ("v[2]", 2, "count from 0"),
        ("v(1)", 2, "v[1]"),
        ("v·v", 2, "@"),
        ("v + [1,2,3]", 3, "shape (3,)"),
        ("x.__class__", 2, "dot"),
        ("__import__('os').getcwd()", 1, "not a known function"),
        ("x\x1b[31m", 2, "\\x1b"),
        pytest.param("(" * 4000 + "x" + ")" * 4000, MAX_DEPTH + 2, "too deeply", id="brackets"),
        pytest.param("sin(" * 1000 + "x", 4 * MAX_DEPTH + 5, "too deeply", id="calls"),
        pytest.param("x^" * 1000 + "x", 2 * MAX_DEPTH + 3, "too deeply", id="powers"),
        pytest.param("x+" * 50_000 + "x", MAX_LENGTH + 1, "limit", id="length"),
    ],
)
def test_a_mistake_is_pointed_at(text, column, advice, capsys):
    line = refusal(capsys, text, "x=1", "v=[1,2]")
    assert f"column {column} of the expression" in line and advice in line


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["x=1,5"], "x=1.5 for one number, or x=[1,5]"),
        (["x=−1,5e3"], "x=-1.5e3"),
        (["x=1,234,567"], "x=1234567"),
        (["x=[1,5,", "2,5]"], "ambiguous"),
        (["x=,5"], "column 1 of the value of x"),
        (["x=[1", "-2]"], "commas"),
        (["x=[0", "pi]"], "commas"),
        (["x=[[1,2],[3]]"], "equal rows"),
        (["x=1", "x=2"], "twice"),
        (["x="], "no value"),
        (["x=1/0"], "not finite"),
        (["x=1+2i"], "1+2j"),
        (["x=y"], "takes numbers"),
        (["x=missing.npy"], "does not exist"),
        (["+", "1", "x=1"], "in quotes"),
        (["x=1", "--jsn"], "--jsn is not an option"),
    ],
)
def test_a_doubtful_value_is_refused(words, advice, capsys):
    assert advice in refusal(capsys, "x", *words)


def test_the_longest_and_the_deepest_expressions_work():
    terms = MAX_LENGTH // 2
    assert grad("+".join("x" * terms), "x=1")["gradient"] == {"x": terms}
    assert grad("-" * 5001 + "x", "x=1")["gradient"] == {"x": -1}
    assert grad("abs(" * MAX_DEPTH + "x" + ")" * MAX_DEPTH, "x=-2")["gradient"] == {"x": -1}


@pytest.mark.parametrize(
    ("text", "value", "slope", "note"),
    [
        ("x + 9^9^9^9", "Infinity", 1, r"column 8 .* gives inf"),
        ("1 + sqrt(x)", 1, "Infinity", r"column 5 .* no finite derivative for 0"),
        ("ln(x - 1)", "NaN", "NaN", r"column 1 .* gives nan for -1"),
        ("x^1/2", 0, 0.5, r"x\^\(1/n\)"),
        ("(x+1)^-1/2", 0.5, -0.5, r"\^\(-1/n\)"),
        ("2", 2, 0, "does not use x"),
    ],
)
def test_a_surprise_gets_a_note(text, value, slope, note, capsys):
    result = grad(text, "x=0")
    assert (result["value"], result["gradient"]["x"]) == (value, slope)
    assert re.search(note, capsys.readouterr().err) and re.search(note, result["notes"][0])


def test_any_text_gives_a_result_or_a_place(capsys):
    pieces = [*"xxxv2e()()[]{}|+-*/^,.:= @²√·", "sin", "max", "log", "det", "pi", "1.5", ".T", "np."]
    rng = random.Random(0)
    for _ in range(500):
        text = "".join(rng.choices(pieces, k=rng.randint(1, 7)))
        code = run(["grad", f" {text}", "x=0.5", "v=[1,2]"], io.StringIO())
        errors = capsys.readouterr().err
        of_a_name = "|There is no module named|.*does not name a function" * (":" in text)  # MODULE:NAME
        expected = rf"autodiff: error: (column \d+ |.*no variable{of_a_name}).*\n"
        assert code == 0 or re.fullmatch(expected, errors), text


def test_precedence_is_that_of_python():
    rng = random.Random(1)
    for _ in range(100):
        terms = [rng.choice(["x", "-x", "2.0", "(x+1.5)", "(1.0/x)", "0.5"]) for _ in range(4)]
        text = "x" + "".join(rng.choice(["+", "-", "*", "/", "**"]) + term for term in terms)
        with np.errstate(all="ignore"):
            expected = eval(text, {"x": np.float64(X)})
        assert_allclose(float(grad(text.replace("**", "^"), f"x={X}")["value"]), expected, err_msg=text)
