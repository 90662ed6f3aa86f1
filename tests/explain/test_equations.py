"""The equations are those that a lecturer writes, and run as NumPy they give the derivative."""

import re
import shutil
import subprocess
import unicodedata
from functools import partial
from xml.etree import ElementTree

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose
from rich.cells import cell_len

import autodiff as ad
from autodiff import extend
from autodiff.explain.equations.derivation import every_line
from autodiff.explain.equations.listing import sides
from autodiff.explain.equations.spelling import accented
from tests.explain.programs import LAYER, WEIGHTS, layer, network, pendulum, softmax

MODES = ["reverse", "forward"]
RANDOM = np.random.default_rng(1)
A, B, V, T = (RANDOM.uniform(0.2, 0.9, shape) for shape in [(3, 3), (3, 2), 3, (2, 3, 2)])
LABELS = np.array([1, 0, 1])


def replaced(a, index, value):
    a = np.array(a)
    a[index] = value
    return a


def added(a, index, value):
    a = np.array(a)
    np.add.at(a, index, value)
    return a


class Vocabulary(dict):
    """NumPy, and for the few names that it lacks, the library's primitives."""

    def __missing__(self, name):
        for module in (np, np.linalg, scipy.special):
            if name in vars(module):
                return vars(module)[name]
        return extend.lookup(name)


def run(explanation, **names):
    """Run the printed equations from the given values alone, and check each against the real pass."""
    derivation, text = explanation._equations, " ".join(explanation.to_text().split())
    names = Vocabulary(replaced=replaced, added=added, stop_gradient=lambda x: x, **names)
    for _, line in every_line([*derivation.given, *derivation.values, *derivation.derivatives]):
        keys = [unicodedata.normalize("NFKC", accented(name)) for name in line.targets]
        left, right = sides(line)
        assert (left + right).strip() in text
        if line.kind == "given":
            names[keys[0]] = line.targets[0].value
        elif line.kind == "equation" and keys:
            if line.sign != "=":
                names[keys[0]] = np.zeros(line.targets[0].shape) + names.get(keys[0], 0)
            exec(left + right, {}, names)
            for key, target in zip(keys, line.targets):
                assert np.shape(names[key]) == target.shape, left + right
                if target.value is not None:
                    assert_allclose(names[key], target.value, rtol=2e-5, atol=1e-6, err_msg=left + right)
        else:
            assert line.kind != "fold", left + right
    return names


def slope(f, args, position, direction):
    def at(h):
        return np.sum(f(*[a + h * direction if k == position else a for k, a in enumerate(args)]))

    return (at(1e-6) - at(-1e-6)) / 2e-6


def check(f, args, mode, opened=(), **vocabulary):
    explanation = ad.explain(f, *args, mode=mode).view("equations")
    explanation = explanation.open(*opened) if opened else explanation
    names, derivation = run(explanation, **vocabulary), explanation._equations
    if mode == "forward":
        last = [line for _, line in every_line(derivation.derivatives)][-1].targets[0]
        found = np.sum(names[unicodedata.normalize("NFKC", accented(last))])
        assert_allclose(found, slope(f, args, 0, derivation.derivatives[0].targets[0].value), 1e-4, 1e-6)
        return
    for k, line in enumerate(derivation.given[: len(args)]):
        text = line.targets[0].text
        adjoint = names.get(unicodedata.normalize("NFKC", f"{text[0]}\N{COMBINING MACRON}{text[1:]}"), 0)
        direction = RANDOM.normal(size=np.shape(args[k])) * (1 + 2j if np.iscomplexobj(args[k]) else 1)
        assert_allclose(np.sum(np.conj(adjoint) * direction).real, slope(f, args, k, direction), 1e-4, 1e-5)


def writes(v):
    u = 2 * v
    u[0] = u[1] * u[2]
    u[1:] += v[:-1]
    return u @ u


def masked(a):
    mask = a > 0.5
    return np.sum(a * mask) + np.sum(a[a < 0.4] ** 2)


def normalised(a):
    m = a.mean(axis=0)
    d = a - m
    return d / np.sqrt((d**2).mean(axis=0) + 0.1) * V


def recurrent(a, v):
    for _ in range(3):
        v = np.tanh(a @ v)
    return v[0]


PROGRAMS = {
    "layer": (layer, *LAYER),
    "writes": (writes, V),
    "masks": (masked, A),
    "batch norm": (normalised, A),
    "recurrent": (recurrent, A, V),
    "matrix and vector": (lambda a, v: np.sin(a @ v) @ v + v @ a @ v, A, V),
    "stack of matrices": (lambda a, t: np.sin(a @ t) @ t.mT, A, T),
    "labels": (lambda b: -np.mean(np.log(b[np.arange(3), LABELS])), B),
    "repeated index": (lambda v: np.sum(v[LABELS] ** 3), V),
    "broadcasts": (lambda v, b, c: (v[:, None] * b - c) ** 2, V, B, 0.3),
    "einsum": (lambda a, t: np.einsum("ij,kjl->ikl", a, t) ** 2, A, T),
    "axes": (lambda t: np.sin(t.transpose(2, 0, 1)).reshape(4, 3).sum(0) * V, T),
    "joins": (lambda a, b: np.stack([np.concatenate([a, b], 1) ** 2] * 2), A, B),
    "sigmoid": (lambda v: 1 / (1 + np.exp(-v)), V),
    "scipy": (lambda v: scipy.special.expit(v) * scipy.special.erf(v), V),
    "where": (lambda a: np.where(a > 0.5, a**2, -a), A),
    "clip": (lambda a: np.clip(a, 0.3, 0.7) * np.abs(a - 0.5), A),
    "extrema": (lambda a: a.max(axis=0) * a.min(), A),
    "norm": (lambda v: v / np.linalg.norm(v) * V, V),
    "spread": (lambda a: np.std(a, axis=1) + np.var(a), A),
    "totals": (lambda v: np.cumsum(v) ** 2 * np.roll(v, 1), V),
    "outer": (lambda v: np.trace(np.outer(v, v) @ A), V),
    "solve": (lambda a, v: np.linalg.solve(a, v), A, V),
    "inverse": (lambda a: np.linalg.inv(a), A),
    "powers": (lambda v, c: v**c + 2**v + v**-1.5, V, 1.5),
    "convolution": (lambda v, u: np.convolve(v, u) ** 2, V, V[:2]),
    "complex": (lambda z: np.abs(z * z + 1j * z) ** 2, V + 1j * V[::-1]),
    "scalars": (lambda a, b: np.log(a) + a * b - np.sin(b), 2.0, 5.0),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("case", PROGRAMS.values(), ids=PROGRAMS)
def test_the_printed_formulas_give_the_derivative(case, mode):
    check(case[0], case[1:], mode)


@pytest.mark.parametrize("mode", MODES)
def test_so_do_those_of_the_network(mode):
    check(network, WEIGHTS, mode, [softmax])


UFUNCS = {
    name: ufunc
    for name, ufunc in vars(np).items()
    if isinstance(ufunc, np.ufunc) and name == ufunc.__name__ and "d" * ufunc.nin + "->d" in ufunc.types
    if name not in ("spacing", "nextafter") and not ufunc.signature
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("ufunc", UFUNCS.values(), ids=UFUNCS)
def test_so_do_those_of_every_ufunc(ufunc, mode):
    u = np.array([0.3, 0.7]) + (ufunc is np.arccosh)
    check(*[(lambda u: ufunc(u), [u]), (lambda u, w: ufunc(u, w), [u, V[:2]])][ufunc.nin - 1], mode)


def test_a_layer_reads_as_in_a_lecture():
    reverse, forward = (ad.explain(layer, *LAYER, mode=mode).to_text() for mode in MODES)
    assert re.search(r"W̄ = x\.T @ h̄ +\(2, 2\) +\[\[-4, 48\], \[-6, 68\]\]", reverse)
    assert "h = x @ W + b " in reverse and "x̄ = h̄ @ W.T " in reverse and "b̄ = sum(h̄, axis=0) " in reverse
    assert unicodedata.normalize("NFD", "ḣ = ẋ @ W + x @ Ẇ + ḃ ") in forward


@ad.custom_gradient
def by_closure(v):
    y = np.exp(v)
    return y, lambda g: g * y


by_jvp = ad.primitive(lambda v: np.log1p(np.exp(v)))
by_jvp.defjvp(lambda tangents, out, v: tangents[0] * (1 - np.exp(-out)))
by_partial = extend.Elementwise(lambda v: v**3, lambda out, v: 3 * out / v, name="cube")


@pytest.mark.parametrize(
    ("f", "formula"), [(by_closure, "ȳ * y"), (by_jvp, "ȳ * (1 - exp(-y))"), (by_partial, "ȳ * 3 * y / v")]
)
def test_a_users_rule_gets_its_formula(f, formula):
    def g(v):
        y = f(v)
        return y

    assert unicodedata.normalize("NFD", f"v̄ = {formula} ") in ad.explain(g, V).to_text()


def test_a_rule_that_cannot_be_followed_is_named_and_its_numbers_stand():
    @ad.custom_gradient
    def hidden(v):
        return 2 * v, lambda g: np.array([2 * float(item) for item in g])

    assert re.search(
        r"v̄ = ▸ by the rule of hidden.*\[2, 2, 2\]", ad.explain(lambda v: hidden(v), V).to_text()
    )


def test_the_network_fits_one_screen_and_its_helper_opens():
    explanation = ad.explain(network, *WEIGHTS)
    lines = explanation.to_text().splitlines()
    assert len(lines) <= 50 and lines.index("") <= 24 and "…" not in explanation.to_text()
    assert any(line.startswith("  p = softmax(s) ▸") for line in lines)
    assert "e = exp(" not in str(explanation) and "e = exp(" in str(explanation.open("softmax"))
    assert "…" not in explanation.to_svg() and "W̄1 = x.T @ z̄" in explanation.to_svg()


def values_in(explanation):
    lines = every_line([*explanation._equations.values, *explanation._equations.derivatives])
    return {accented(name): name.value for _, line in lines for name in line.targets}


def test_an_opened_turn_has_its_own_numbers():
    explanation = ad.explain(partial(pendulum, turns=3000), 1.0, 2.0)
    assert "q_2500 " not in str(explanation) and len(str(explanation).splitlines()) < 45
    assert "q_2500 = q_2499 + 0.1 * p_2500" in str(explanation.open(turn=2500))
    assert values_in(explanation.open(turn=2500))["q_2500"] == pendulum(1.0, 2.0, 2500)

    def compound(x):
        for _ in range(30):
            x = 1.1 * x
        return x

    assert_allclose(values_in(ad.explain(compound, 1.0).open(turn=12))["x̄_11"], 1.1**19)


def nested(x):
    for i in range(5):
        for j in range(4):
            x = x * (1 + i + j)
    return x


def until(x):
    while x < 100:
        if x < 3:
            x = x + 1
            continue
        x = x * 2
    return x


def stepped(x):
    def step(x):
        half = x / 2
        return half + np.cos(half)

    for _ in range(7):
        x = step(x)
    return x


@pytest.mark.parametrize(
    ("f", "turn", "expected"),
    [
        (nested, (3, 2), ["turn 3 of 5", "turn 2 of 4", "x_10 = x_9 * 4"]),
        (until, 4, ["turn 4 of 8", "x_4 = x_3 * 2"]),
        (stepped, 4, ["turn 4 of 7", "x_4 = step(x_3)"]),
        (lambda x: sum([np.sin(k * x) for k in range(100)]), 50, ["turn 50 of 100", "sin(49 * x)"]),
        (lambda x: sum(np.sin(k * x) for k in range(100)), None, ["operations folded"]),
    ],
)
def test_turns_are_counted_as_the_program_takes_them(f, turn, expected):
    explanation = ad.explain(f, 1.0)
    text = str(explanation.open(turn=turn) if turn else explanation)
    assert all(piece in text for piece in expected), text


def test_the_layers_of_a_loop_and_of_a_dict_keep_their_names():
    def stack(layers):
        h = V
        for W in layers:
            h = np.tanh(h @ W)
        return h[0]

    class Model:
        def __init__(self):
            self.mask = V

        def __call__(self, params):
            return np.sum(self.mask * np.sin(params["W1"]))

    text = ad.explain(stack, [A, B]).to_text()
    assert "= V @ W_1" in text and "= h_1 @ W_2" in text and "W̄_2 = " in text
    assert "W̄1 = Model_bar * self.mask * cos(W1)" in ad.explain(Model(), {"W1": A}).to_text()


def test_unpacked_parameters_go_by_their_variables():
    def f(params):
        W, b = params
        return np.sum(np.sin(V @ W + b))

    text = ad.explain(f, (B, V[:2])).to_text()
    assert "W (params[0])" in text and "V (constant)" in text and "W̄ = V[:, None] * " in text


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, TypeError, "helper function or a turn"),
        ({"name": "softmx"}, ValueError, "Its helpers are: softmax"),
        ({"turn": 2}, ValueError, "No loop of network has a turn 2"),
        ({"turn": 0}, ValueError, "count from 1"),
    ],
)
def test_opening_what_is_not_there(arguments, error, message):
    with pytest.raises(error, match=message):
        ad.explain(network, *WEIGHTS).open(*filter(None, [arguments.get("name")]), turn=arguments.get("turn"))


def long_names(a_parameter_with_a_very_long_name_indeed, another_parameter_with_a_long_name, 变量):
    first = np.arctan2(a_parameter_with_a_very_long_name_indeed, another_parameter_with_a_long_name)
    return np.logaddexp(
        first * 变量, another_parameter_with_a_long_name * a_parameter_with_a_very_long_name_indeed
    )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("view", ["equations", "table"])
@pytest.mark.parametrize(
    "case", [(network, *WEIGHTS), (long_names, V, V, 1.0), (np.sinc, np.arange(64.0) / 7)]
)
def test_text_fits_120_columns(case, view, mode):
    assert max(map(cell_len, ad.explain(*case, mode=mode).view(view).to_text().splitlines())) <= 120


def test_a_large_array_is_summarised_and_the_display_says_so():
    explanation = ad.explain(layer, np.ones((50, 40)), np.ones((40, 30)), np.arange(30.0))
    assert "W̄ = x.T @ h̄" in explanation.to_text()
    assert "1,500 entries, summarised, 40 to 69" in explanation.to_text()
    assert "1,500 entries, summarised, 40 to 69" in explanation.to_latex()


@pytest.mark.parametrize("mode", MODES)
def test_at_a_tie_the_result_is_the_true_derivative(mode):
    explanation = ad.explain(
        lambda z: np.sum(np.where(z > 0, z, 0) + np.where(z < 0, z, 0)), np.zeros(8), mode=mode
    )
    expected = "[1, 1, 1, 1, 1, 1, 1, 1]" if mode == "reverse" else "8"
    assert explanation.to_text().endswith(f"= {expected}") and "the true one" in explanation.to_latex()


def test_a_worksheet_hides_the_adjoints_and_its_key_has_them():
    sheet = ad.explain(layer, *LAYER).worksheet()
    assert "h = x @ W + b" in sheet.to_text() and "W̄ = ____" in sheet.to_text()
    assert "x.T" not in sheet.to_text() and "48" not in sheet.to_text() + sheet.to_latex()
    assert r"\top" not in sheet.to_latex() and r"\bar{W} &= \rule" in sheet.to_latex()
    assert "W̄ = x.T @ h̄" in sheet.answer_key.to_text()
    assert r"\bar{W} &= {x}^{\top} \, \bar{h}" in sheet.answer_key.to_latex()
    assert (
        r"\dot{h} &= \dot{x} \, W + x \, \dot{W} + \dot{b}"
        in ad.explain(layer, *LAYER, mode="forward").to_latex()
    )


AWKWARD = "\\input{x} $a^^M_#%&~ <b>]]> \"' θ 变 \ud800\n"


def awkward(p, θ_1, __x__):
    return np.sum(p[AWKWARD] * θ_1) * __x__  # </script> $ \end{document}


def test_names_stay_text_in_the_graph():
    picture = ElementTree.fromstring(ad.explain(awkward, {AWKWARD: V}, V, 2.0).to_svg())
    assert any("<b>]]>" in text for text in picture.itertext())


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
def test_the_latex_compiles(tmp_path):
    cases = [*PROGRAMS.values(), (network, *WEIGHTS), (pendulum, 1.0, 2.0), (awkward, {AWKWARD: V}, V, 2.0)]
    cases += [
        (np.sinc, np.arange(40.0) * 1e-7),
        (np.abs, np.array([0, np.inf, np.nan])),
        (masked, np.ones(99)),
    ]
    explanations = [ad.explain(*case, mode=mode) for case in cases for mode in MODES]
    start, end = explanations[0].to_latex(standalone=True).split(explanations[0].to_latex())
    body = "\n".join(e.to_latex() + e.worksheet().to_latex(entries=False) for e in explanations)
    assert body.isascii() and r"\input" not in body
    (tmp_path / "all.tex").write_text(start + body + end)
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "-no-shell-escape", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120)
    assert done.returncode == 0, (tmp_path / "all.log").read_text(errors="replace")[-1500:]


def test_a_variables_name_adds_no_remark():
    def f(x):
        summarised = np.sin(x)
        return np.sum(summarised * summarised)

    assert "by its range" not in ad.explain(f, np.ones(2)).to_text()
    assert "by its range" in ad.explain(f, np.linspace(0, 1, 100)).to_text()


@pytest.mark.parametrize("wrap", [ad.adapt, ad.jit])
def test_adapting_a_function_changes_no_line_and_no_note(wrap):
    def f(x, y):
        unused = np.cos(x) * 2  # noqa: F841
        return np.sin(x) * max(x, y) * ad.stop_gradient(y)

    text = str(ad.explain(wrap(f), 1.0, 2.0).view("equations"))
    assert text == str(ad.explain(f, 1.0, 2.0).view("equations"))
    assert all(part in text for part in ("unused = cos(x) * 2", "also steered", "stop_gradient(y)"))


def test_a_mask_with_a_tie_is_an_equation_and_no_constant():
    def f(x):
        mask = x > 0
        return np.sum(np.where(mask, x, 0))

    text = str(ad.explain(f, np.array([0.0, 1.0])))
    assert "mask = x > 0" in text and "(constant)" not in text


def test_the_checks_and_trials_of_a_library_are_left_out():
    import scipy.optimize
    import scipy.stats

    def f(a):
        return scipy.optimize.brentq(lambda x: x * x - a, 0, 4) + scipy.stats.norm.logpdf(V, a).sum()

    text = str(ad.explain(ad.adapt(f), 2.0))
    assert not any(noise in text for noise in ("x * x - a", "stop_gradient", "isnan", "message", "[()]"))
