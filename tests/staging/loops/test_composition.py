"""Derivatives of true loops of every order, memory budgets, and what `jit` says of its loops."""

import importlib
import linecache
import math
import sys
import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.compiler.loops import machine, primitive
from tests.staging.loops.checks import agrees_with_python, compiled, slope_along, true_loops

X, V = np.array([0.3, -0.2, 0.7]), np.array([1.0, 0.5, -2.0])


def spiral(p, turns=700):
    y = np.array([1.0, 0.0, 0.5])
    for k in range(turns):
        y = y + 0.002 * np.sin(p * y[::-1] + k % 3)
        if y[0].real > 1.2:
            y[1] = y[1] * 0.999 + 0.001 * p[2] ** 2
    return y


def energy(p):
    return np.sum(spiral(p) ** 2)


def by_complex_step(f, x):
    return np.array([f(x + 1e-30j * unit).imag / 1e-30 for unit in np.eye(len(x))]).T


def hessian_of_energy():
    return np.array([slope_along(lambda x: by_complex_step(energy, x), X, unit) for unit in np.eye(3)])


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_jacobians(mode):
    jacobian = ad.jit(ad.jacobian(spiral, mode=mode))
    assert_allclose(compiled(jacobian, X), by_complex_step(spiral, X), rtol=1e-12)


@pytest.mark.parametrize(
    "second",
    [
        lambda f, x: ad.hvp(f, x, V),
        lambda f, x: ad.jvp(ad.grad(f), x, V)[1],
        lambda f, x: ad.grad(lambda y: ad.grad(f)(y) @ V)(x),
        lambda f, x: ad.grad(lambda y: ad.jvp(f, y, V)[1])(x),
        lambda f, x: ad.hessian(f)(x) @ V,
    ],
)
def test_second_derivatives(second):
    expected = hessian_of_energy() @ V
    assert_allclose(compiled(ad.jit(lambda x: second(energy, x)), X), expected, rtol=1e-7)
    inner = ad.jit(energy)
    assert_allclose(second(inner, X), expected, rtol=1e-7)
    assert true_loops(inner)


def test_a_third_derivative():
    def power(x):
        y = 1.0
        for _ in range(3000):
            y = y * x
        return y

    third = compiled(ad.jit(ad.grad(ad.grad(ad.grad(power)))), 1.001)
    assert_allclose(third, 3000 * 2999 * 2998 * 1.001**2997, rtol=1e-11)


def test_an_explicit_adapt_and_a_second_pull():
    def twice(x):
        pull = ad.make_vjp(ad.adapt(spiral))(x)[1]
        return pull(V), pull(2 * V)

    first, second = compiled(ad.jit(twice), X)
    assert_allclose(np.ravel(first), V @ by_complex_step(spiral, X), rtol=1e-12)
    assert_array_equal(second, 2 * np.array(first))


def test_vmap():
    points = np.array([X, 2 * X, -X])
    expected = [by_complex_step(energy, x) for x in points]
    assert_allclose(compiled(ad.jit(ad.vmap(ad.grad(energy))), points), expected, rtol=1e-11)


def test_an_inner_optimiser_is_differentiated_from_outside():
    data = np.array([0.5, -1.0, 2.5])

    def tuned(penalty, slope):
        w = np.zeros(3)
        for _ in range(200):
            w = w - 0.05 * slope(w, penalty)
        return np.sum(w**3)

    def loss(w, penalty):
        total = penalty * w @ w
        for k in range(3):
            gap = w[k] - data[k]
            total += 0.5 * gap**2 if abs(gap) < 1 else abs(gap) - 0.5
        return total

    def by_hand(w, penalty):
        return 2 * penalty * w + np.clip(w - data, -1, 1)

    expected = slope_along(tuned, 0.4, 1.0, by_hand)
    for slope in (ad.grad(loss), lambda w, p: ad.grad(lambda z: loss(z, p))(w)):
        assert_allclose(compiled(ad.jit(ad.grad(lambda p: tuned(p, slope))), 0.4), expected, rtol=1e-7)  # noqa: B023


def test_custom_rules_and_stop_gradient(every_loop):
    @ad.custom_gradient
    def halved_slope(x):
        return x, lambda g: 0.5 * g

    @ad.primitive
    def triple(x):
        return 3 * float(x)

    triple.defvjp(lambda g, out, x: (3 * g,))

    def f(x):
        for _ in range(10):
            x = triple(halved_slope(x)) + ad.stop_gradient(x)
        return x

    assert compiled(ad.jit(ad.value_and_grad(f)), 1.0) == (4.0**10, 1.5**10)


def test_rules_that_are_called_through_python(every_loop):
    @ad.custom_gradient
    def clipped_slope(x):
        return x, lambda g: np.clip(g, -1, 1)

    def f(x):
        for _ in range(10):
            x = 3 * clipped_slope(x)
        return np.sum(x)

    for x in (0.5, X):
        assert_array_equal(compiled(ad.jit(ad.grad(f)), x), np.ones_like(x))


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
def test_a_rule_sees_what_the_loop_has_changed(every_loop):
    def f(x):
        scale = 1.0

        @ad.custom_gradient
        def scaled(y):
            now = scale
            return now * y, lambda g: now * g

        for k in range(1, 6):
            scale = 1.0 * k
            x = scaled(x)
        return np.sum(x)

    for x in (0.5, X):
        assert_array_equal(ad.jit(ad.grad(f))(x), np.full_like(x, 120))


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
def test_kinks_that_cancel_within_a_loop(every_loop):
    def f(w):
        total = 0.0
        for k in range(1, 20):
            z = k * w
            total += np.where(z >= 0, 1 / (1 + np.exp(-abs(z))), np.exp(-abs(z)) / (1 + np.exp(-abs(z))))
        return total

    assert_allclose([ad.jit(ad.grad(f))(0.0), ad.grad(ad.jit(f))(0.0)], 190 / 4, rtol=1e-13)


def smooth_in_disguise(w):
    total = 0.0
    for k in range(1, 3001):
        z = (-1) ** k * k * w[0] + w[1]
        e = np.exp(-abs(z))
        total += np.where(z >= 0, 1, e) / (1 + e) + np.maximum(z, 0) + np.log1p(e)
    return total


def test_a_smooth_loop_stays_compiled_at_its_ties():
    gradient, zeros = ad.grad(smooth_in_disguise), np.zeros(2)
    for found in (compiled(ad.jit(gradient), zeros), ad.grad(ad.jit(smooth_in_disguise))(zeros)):
        assert_allclose(found, [0.75 * 1500, 0.75 * 3000], rtol=1e-12)
    assert_allclose(ad.jit(ad.hessian(smooth_in_disguise))(zeros)[1], [1500 / 4, 3000 / 4], rtol=1e-12)


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
@pytest.mark.parametrize(
    "f, slope",
    [
        (lambda x: np.max(x * np.array([1, 1, -1])) - abs(x) + x, 1),
        (lambda x: np.max(x * np.array([1, 1, -1])), 1 / 3),
        (lambda x: np.sort(x * np.array([1, 0]))[1] - np.maximum(-x, 0), 1),
        (lambda x: np.heaviside(x, 0.5) * (abs(x) + x) / 2 + np.minimum(x, 0), 1),
    ],
)
def test_ties_in_reductions_and_in_calls_to_python(f, slope, every_loop):
    def total(x):
        value = 0.0
        for _ in range(3):
            value += f(x)
        return value

    assert_allclose(ad.jit(ad.grad(total))(0.0), 3 * slope)


def test_pythons_max_keeps_to_one_side_of_a_tie(every_loop):
    def f(x):
        total = 0.0
        for k in range(1, 20):
            z = k * x
            total += max(z, 0.0) - max(-2 * z, 0.0) / 2 + max(0.0, z) + min(0.0, z)
        return total

    assert_allclose(compiled(ad.jit(ad.grad(f)), 0.0), 380)


def test_harmless_ties_leave_a_loop_compiled():
    def f(p, rain):
        store, outflow = 0.0, 0.0
        for drop in rain:
            store = np.maximum(0.0, p[0] * store + drop * p[1]) + abs(p[2])
            outflow += store
        return outflow

    g = ad.jit(ad.grad(f))
    assert_allclose(compiled(g, np.array([0.5, 2.0, 0.1]), np.zeros(1000))[2], 1998, rtol=1e-13)
    assert_allclose(
        compiled(ad.jit(ad.grad(lambda p: f(np.append(p, 0), np.r_[np.zeros(999), 1]))), np.ones(2)), [0, 1]
    )


def test_a_structural_zero_beats_an_infinity(every_loop):
    def f(x):
        total = 0.0
        for i in range(3):
            total += np.sum(np.sqrt((x - x[i]) ** 2)) + np.where(x[i] > 0, np.log(x[i]), 0.0)
        return total

    assert_allclose(compiled(ad.jit(ad.grad(f)), X), [1 / 0.3, -4, 4 + 1 / 0.7], rtol=1e-14)


def test_native_code_agrees_with_the_plain_steps(monkeypatch):
    runs, evaluate = [], primitive.Nest.evaluate
    monkeypatch.setattr(primitive.Nest, "evaluate", lambda *args: runs.append(args) or evaluate(*args))
    compiled(ad.jit(spiral), X)
    nest, inputs, _ = runs[0]
    pairs = zip(primitive.loop.unrolled(*inputs, nest=nest), evaluate(nest, inputs, None), strict=True)
    for plain, native in list(pairs)[:-1]:
        assert_allclose(plain, native, rtol=1e-14)


# Memory
def string(speed, steps):
    u, old, loss = np.sin(np.linspace(0, 3, len(speed))), np.zeros(len(speed)), 0.0
    t = 0
    while t < steps:
        for _ in range(1 + 3 * (t > steps // 2)):  # later turns store more
            old[1:-1] = 2 * u[1:-1] - old[1:-1] + speed[1:-1] ** 2 * (u[2:] + u[:-2] - 2 * u[1:-1])
            u, old = np.tanh(old), u
        loss += u[7] ** 2
        t += 1
    return loss


@pytest.mark.parametrize("budget", [200_000, 2_000_000])
def test_a_budget_bounds_memory_and_changes_no_bit(budget):
    speed = np.random.default_rng(0).uniform(0.3, 0.6, 200)
    expected = compiled(ad.jit(ad.value_and_grad(string)), speed, 3000)
    g = ad.jit(ad.value_and_grad(string), max_memory=budget)
    g(speed, 3000)
    for run in list(g._loops.budget._held):
        run.evict()  # so that all its memory is counted
    tracemalloc.start()
    try:
        value, gradient = g(speed, 3000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert value == expected[0] and np.array_equal(gradient, expected[1])
    assert peak <= budget + 100_000  # jit has a workspace of its own


def test_a_linear_loop_stores_nothing():
    def decay(u):
        u = u.copy()
        for _ in range(100_000):
            u[1:] += 1e-6 * u[:-1]
        return u[-1]

    g = ad.jit(ad.grad(decay), max_memory=20_000)
    assert_allclose(compiled(g, X), [1e-12 * math.comb(100_000, 2), 0.1, 1.0], rtol=1e-9)


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
@pytest.mark.parametrize(("budget", "error"), [(0, ValueError), ("1 GB", TypeError), (1000, MemoryError)])
def test_a_budget_that_cannot_be_kept(budget, error):
    with pytest.raises(error, match="max_memory"):
        ad.jit(ad.grad(string), max_memory=budget)(np.full(200, 0.5), 3000)


# Reports and source
def test_more_turns_need_no_new_machine_code():
    g = ad.jit(ad.grad(lambda p, turns: spiral(p, turns).sum()))
    compiled(g, X, 1000)
    misses = machine.machine_code.cache_info().misses
    for turns in (1001, 5000, 77_777):
        compiled(g, X, turns)
    assert machine.machine_code.cache_info().misses == misses


def test_a_number_of_turns_that_keeps_changing_is_traced_in_the_end():
    g = ad.jit(ad.grad(lambda p, turns: spiral(p, turns).sum()))
    for turns in range(700, 740):
        gradient = compiled(g, X, turns)
    assert_allclose(gradient, by_complex_step(lambda p: spiral(p, 739).sum(), X), 1e-11)
    assert int(g.report().split()[1]) < 30


def test_the_report_says_why_a_loop_is_unrolled():
    def f(x):
        for _ in range(3):
            x = x * 2
        for k in range(5000):
            x = x + 1j if k < 0 else x if str(k).isdigit() else 0
        return x

    g = ad.jit(f)
    line = f.__code__.co_firstlineno
    with pytest.warns(ad.UnrolledLoopWarning, match=f"line {line + 3} is unrolled"):
        assert g(1.0) == 8.0
    assert f"line {line + 1} is unrolled, because it is short" in g.report()


def test_the_report_has_a_line_for_each_loop():
    g = ad.jit(string)
    compiled(g, np.full(20, 0.5), 100)
    line = string.__code__.co_firstlineno + 3
    assert f"line {line} is a true loop.\n" in g.report()
    assert f"line {line + 1} is a true loop within the one at line {line}." in g.report()


def test_a_branch_that_keeps_changing_gets_both_arms():
    def f(x):
        total = 0.0
        if x[0] > 0:
            total += x[1] ** 2
        elif x[1] > 0:
            total -= x[0]
        total += max(x[2], x[3]) * (x[4] if x[4] > 0 else 0.0)
        return total

    g = ad.jit(ad.value_and_grad(f))
    for x in np.random.default_rng(0).normal(size=(60, 5)):
        value, gradient = g(x)
        assert_allclose(
            [value, *gradient], [f(x), *[slope_along(f, x, unit) for unit in np.eye(5)]], atol=1e-8
        )
    assert ": 4 recordings" in g.report() and "is compiled with both arms" in g.report()


SOURCE = """import math

def f(x):
    for k in range(800):
        x = x + {rate} * math.sin(x)
    return x
"""


def test_source_that_changed_on_disk_is_not_used(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "edited_model.py").write_text(SOURCE.format(rate=0.001))
    f = importlib.import_module("edited_model").f
    del sys.modules["edited_model"]
    (tmp_path / "edited_model.py").write_text(SOURCE.format(rate=0.002))
    g = ad.jit(f)
    assert_allclose(g(0.1), f(0.1), rtol=1e-13)
    assert "its source is missing or has changed" in g.report()


def test_a_long_loop_with_no_source_warns_at_once():
    exec(SOURCE.format(rate=0.001).replace("800", "10**9"), namespace := {})
    with (
        warnings.catch_warnings(action="error"),
        pytest.raises(ad.UnrolledLoopWarning, match="source is missing"),
    ):
        ad.jit(namespace["f"])(0.1)


def test_a_large_product_is_left_to_blas(every_loop):
    def f(w, h):
        for _ in range(12):
            h = np.tanh(h @ w)
        return np.sum(h**2)

    rng = np.random.default_rng(0)
    g = agrees_with_python(f, 0.15 * rng.normal(size=(64, 64)), rng.normal(size=(40, 64)))
    assert "calls Python for matmul" in g.report()


def test_a_notebook_cell(monkeypatch):
    import ast

    text, name, namespace = SOURCE.format(rate=0.001), "<cell 1>", {"__name__": "__main__"}
    monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
    for statement in ast.parse(text).body:  # as IPython does
        exec(compile(ast.Module([statement], []), name, "exec"), namespace)
    assert_allclose(compiled(ad.jit(namespace["f"]), 0.1), namespace["f"](0.1), rtol=1e-13)


def test_a_slope_without_native_code_costs_one_call_of_python_for_a_whole_array(every_loop, monkeypatch):
    from scipy.special import log_ndtr

    from autodiff.compiler.loops.running import _Answers

    def f(x):
        for _ in range(3):
            x = x + log_ndtr(x)
        return np.sum(x)

    x = np.linspace(-1.0, 1.0, 50)
    g, calls, answer = agrees_with_python(f, x), [], _Answers.__call__
    monkeypatch.setattr(_Answers, "__call__", lambda self: calls.append(answer(self)))
    g(x)
    assert len(calls) <= 2 * 3
