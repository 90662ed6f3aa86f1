"""What a new mode needs: the list of primitives, reverse rules, a say in branches, and open loops."""

import ast
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import autodiff as ad
from autodiff import extend
from autodiff.extend import loops
from tests.primitives.test_registry import CASES

EXAMPLES = Path(__file__).parents[2] / "examples"
X = np.array([0.3, -0.7, 1.1])


class Spy(extend.Progenitor):
    differentiates = False

    def __init__(self):
        self.calls = []

    def propagate(self, primitive, tags, out, args, options):
        self.calls.append((primitive, out, args, options))
        return [True] * len(out) if type(out) is tuple else True


def calls_of(name):
    generator, spy = np.random.default_rng(0), Spy()
    for shapes in CASES[name].shapes[:1]:
        spy.run(CASES[name].f, *[generator.uniform(0.2, 0.8, shape) for shape in shapes])
    return [call for call in spy.calls if call[0].name == name]


def test_the_list_has_the_options_that_calls_really_have():
    listed = {entry.name: entry for entry in extend.primitives()}
    assert all(extend.lookup(name) is entry.primitive for name, entry in listed.items())
    assert (listed["matmul"].kind, listed["special_erf"].kind) == ("multilinear", "elementwise")
    assert (listed["sum"].options, listed["roll"].options) == (("axis",), ("shift", "axis"))
    used = {(name, key) for name in CASES for call in calls_of(name) for key in call[3]}
    assert len(used) > 50
    assert not {(name, key) for name, key in used if key not in listed[name].options}


class Partial(extend.Progenitor):
    def propagate(self, primitive, tags, out, args, options):
        if extend.kind_of(primitive) == "elementwise":
            return self.push(primitive, tags, out, args, options)
        return tags[0].sum(options["axis"]) if primitive.name == "sum" else NotImplemented


class Tabled(extend.Progenitor):
    def propagate(self, primitive, tags, out, args, options):
        return {"sum": lambda: options["axis"]}[primitive.name]()


def test_what_a_mode_lacks():
    def lacking(*args):
        return [entry.name for entry in extend.missing_rules(*args)]

    f = lambda x: np.sum(np.sin(x[x > 0])) + x @ x
    assert lacking(Partial, f, X) == ["matmul", "take"]
    assert lacking(Tabled(), f, X) == ["add", "matmul", "sin", "take"]
    assert lacking([np.sin, "sum", np.add], f, X) == ["matmul", "take"]
    others = [p.name for p in extend.primitives() if p.kind not in ("elementwise", "discrete")]
    assert lacking(Partial) == [name for name in others if name != "sum"]
    with pytest.raises(TypeError, match="Progenitor or a table"):
        extend.missing_rules("sin")


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: np.where(x > 0, x[[0, 0, 2]] * 2.0, x[:, None] * x), X),
        (lambda x: np.linalg.eigh(np.diag(x) + 1)[1] ** 2 * X + np.linalg.slogdet(np.diag(x))[1], X),
        (lambda x: np.abs(x * x + 2j) * np.fft.fft(x).real, X + 1j * X[::-1]),
        (
            lambda x: np.add(x, x[::-1].copy(), out=x * 2)[1:] ** 2 + np.diff(np.insert(x, 1, x[0] ** 2))[1:],
            X,
        ),
    ],
)
def test_a_backward_pass_made_of_pull(f, x):
    record = extend.record(lambda x: np.sum(f(x)), x)
    adjoints = {record.outputs[0]: 1.0}
    for k, step in reversed(list(enumerate(record.steps))):
        for parent, share in zip(step.parents, step.pull(adjoints.get(k))):
            if parent is not None:
                adjoints[parent] = adjoints.get(parent, 0) + share
    v = np.array([1.0, 2.0, -0.5]) * (1 + 0.5j if x.dtype.kind == "c" else 1)
    expected = np.sum(f(x + 1e-6 * v) - f(x - 1e-6 * v)) / 2e-6
    assert_allclose(np.vdot(adjoints[0], v).real, expected, rtol=1e-6)


def test_pull_obeys_overrides_keeps_its_cotangent_and_can_be_differentiated():
    floor, sin, put = map(extend.lookup, ("floor", "sin", "put"))
    with extend.override(np.floor, lambda out, x: 1.0):
        assert extend.pull(floor, 3.0, 2.0, (2.5,), {}) == (3.0,)
    assert_allclose(ad.grad(lambda x: extend.pull(sin, 1.0, np.sin(x), (x,), {})[0])(0.4), -np.sin(0.4))
    g = X.copy()
    kept, written = extend.pull(put, g, X, (X, 1.0), {"index": (1,)})
    assert (list(g), list(kept), written) == (list(X), [0.3, 0, 1.1], -0.7)
    with pytest.raises(ValueError, match="its cotangent has"):
        extend.pull(sin, np.ones(2), X, (X,), {})


def test_a_record_shows_its_outputs():
    record = extend.record(lambda x: {"a": x * x, "b": 1.0, "c": x, "d": np.sin(x)}, 2.0)
    assert record.outputs == (1, None, 0, 2) and str(record).endswith("return %1, a constant, %0, %2")


class Contrary(extend.Progenitor):
    def __init__(self, answer=lambda truth: not truth):
        self.answer, self.asked = answer, []

    def propagate(self, primitive, tags, out, args, options):
        return primitive.name

    def branch(self, tag, truth):
        self.asked.append((tag, truth))
        return self.answer(truth)


def test_a_progenitor_sees_and_decides_each_kind_of_branch():
    def f(x):
        return (x if x > 1 else 3 * x) + max(x, 5.0) + (10.0 if x else 0.0) + (np.any(x < X) and 100)

    mode = Contrary()
    assert mode.run(f, 2.0)[0] == 6 + 2 + 0 + 100
    assert mode.asked == [("greater", True), ("less", True), ("not_equal", True), ("any", False)]
    assert ad.grad(lambda x: Contrary().run(f, x)[0])(2.0) == 4
    compiled = ad.jit(lambda x: Contrary().run(lambda x: x if x > 1 else 3 * x, x)[0])
    assert [compiled(x) for x in (2.0, 0.5, 3.0)] == [6, 0.5, 9]
    with pytest.raises(TypeError, match="must return True or False"):
        Contrary(lambda truth: None).run(f, 2.0)


def decay(x, sine=np.sin, threshold=0.5):
    for _ in range(6):
        if x > threshold:
            x = 0.8 * x
        else:
            x = x + 0.1 * sine(x)
    return x


def difference(f, x):
    return (f(x + 1e-6) - f(x - 1e-6)) / 2e-6


def statements(program):
    return [s for step in program.instructions if (r := loops.routine_of(step)) for s in loops.walk(r.body)]


def test_a_program_keeps_its_loops_and_both_arms():
    program = extend.trace(decay, 0.9, loops=True)
    (loop,) = [s for s in statements(program) if isinstance(s, loops.Loop)]
    assert any(isinstance(s, loops.If) for s in loops.walk(loop.body)) and "= sin(" in str(program)
    assert_allclose([program(x) for x in (0.9, 0.1, 3.0)], [decay(x) for x in (0.9, 0.1, 3.0)])
    flat = program.unroll()
    assert not statements(flat) and flat(0.91) == pytest.approx(decay(0.91))
    with pytest.raises(extend.GuardFailed):
        flat(0.1)

    def lone(x):
        if x > 0:
            y = np.sin(x)
        else:
            y = x * x
        return y

    assert extend.trace(lone, 1.0, loops=True)(-3.0) == 9


def test_a_rule_for_instructions_reaches_into_loops():
    def series(instruction, *operands):
        return operands[0] - operands[0] ** 3 / 6 if instruction.primitive.name == "sin" else NotImplemented

    original = extend.trace(decay, 0.9, loops=True)
    program, expected = original.rewrite(series), lambda x: decay(x, lambda x: x - x**3 / 6)
    for x in (0.9, -2.0):
        assert_allclose([program(x), program.compile()(x), original(x)], [expected(x), expected(x), decay(x)])
        assert_allclose(ad.grad(program)(x), difference(expected, x), rtol=1e-6)
    with pytest.raises(TypeError, match="cannot use a Python branch"):
        original.rewrite(lambda step, *xs: max(*xs, 0) if step.primitive.name == "sin" else NotImplemented)


def test_a_pass_rewrites_statements():
    def higher_threshold(s):
        if isinstance(s, loops.Let) and s.operation == "less" and 0.5 in s.operands:
            return loops.compute(s.var, lambda half, x: half + 0.2 < x, *s.operands)
        return NotImplemented

    expected = lambda x: decay(x, threshold=0.7)
    program = extend.trace(decay, 0.9, loops=True)
    assert_allclose(program.rewrite_loops(higher_threshold)(0.65), expected(0.65))
    slope = extend.trace(ad.grad(decay), 0.9, loops=True).rewrite_loops(higher_threshold)
    assert_allclose(slope(0.65), difference(expected, 0.65), rtol=1e-6)
    with pytest.raises(ValueError, match="nothing before it sets"):
        program.rewrite_loops(lambda s: [] if isinstance(s, loops.Let) else NotImplemented)
    with pytest.raises(TypeError, match="list of statements"):
        program.rewrite_loops(lambda s: None)


def example(name):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))


@pytest.mark.parametrize("name", ["smoothed_branches", "interval_gradient", "relevance"])
def test_an_example_is_short_and_uses_public_names_alone(name):
    source = (EXAMPLES / f"{name}.py").read_text(encoding="utf-8")
    assert len(source.splitlines()) < 150
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_")
            assert node.attr in {"extend": extend.__all__, "ad": ad.__all__}.get(
                ast.unparse(node.value), [node.attr]
            )
        elif isinstance(node, ast.ImportFrom | ast.Import):
            assert "autodiff." not in ast.unparse(node)


def test_a_smoothed_step_has_the_gaussian_for_its_slope():
    smoothed = example("smoothed_branches").smoothed
    assert_allclose(ad.grad(smoothed(lambda x: 1.0 if x > 1 else 0.0, 0.5))(0.8), norm.pdf(0.8, 1, 0.5))

    def count(x):
        n = 0.0
        while x > n:
            n += 1
        return n

    expected = lambda x: np.sum(np.cumprod(norm.cdf(x - np.arange(20.0), scale=0.3)))
    assert_allclose(ad.grad(smoothed(count, 0.3))(2.2), difference(expected, 2.2), rtol=1e-6)


def test_interval_bounds_are_tight_where_they_can_be_and_refuse_an_open_branch():
    intervals = example("interval_gradient")
    low, high = intervals.gradient_bounds(lambda x: np.sin(x[0]) + x[1] ** 2, [-1, 1], [2, 3])
    assert_allclose([low, high], [[np.cos(2), 2], [1, 6]])
    with pytest.raises(ValueError, match="goes both ways"):
        intervals.gradient_bounds(intervals.energy, [-0.1, 0], [0.3, 1])


def test_relevance_of_one_neuron_follows_its_positive_contributions():
    weights = np.array([[1.0], [3.0], [-1.0]])
    found = example("relevance").relevance(lambda x: np.maximum(x @ weights, 0)[0], np.array([2.0, 2.0, 4.0]))
    assert_allclose(found, [1, 3, 0])
