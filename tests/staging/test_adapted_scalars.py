"""The generated steps of adapted scalar code give what the plain function gives, and its derivative."""

import cmath
import math
import random
import statistics
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.staging.adapt import shortcuts


@pytest.fixture(autouse=True)
def generate_at_once(monkeypatch):
    monkeypatch.setattr(shortcuts, "_WORTH_GENERATING", 2)


def expression(rng, depth):
    if not depth or rng.random() < 0.15:
        return rng.choice(["a", "b", "t", "k", "n", "1.5", "2", "True", "GLOBAL"])
    left, right = expression(rng, depth - 1), expression(rng, depth - 1)
    forms = [f"({left} {symbol} {right})" for symbol in "+-*"]
    others = [f"({left} / (3 + {right} * {right}))", f"(-{left})", f"math.sin({left})"]
    return rng.choice([*forms, *others, f"({left} if n % 2 else {right}) * 0.5"])


@pytest.mark.parametrize("seed", range(25))
def test_random_expressions(seed):
    rng = random.Random(seed)
    source = f"""def f(p):
    a, b, t, k = float(p[0]), p[1], 0.0, np.float64(0.3)
    for n in range(6):
        t += math.sin({expression(rng, 4)})
        t *= 0.5
    return t + a * b"""
    exec(source, real := {"math": math, "np": np, "GLOBAL": 0.7})
    exec(source, twin := real | {"math": cmath, "float": complex})
    x = np.array([0.4, -0.6])
    value, slope = ad.value_and_grad(ad.adapt(real["f"]))(x)
    assert value == real["f"](x)
    assert_allclose(slope, [twin["f"](x + 1e-30j * e).imag * 1e30 for e in np.eye(2)], rtol=1e-9)


def test_results_have_the_types_of_the_plain_run():
    def f(p, seen):
        a, b = float(p[0]), p[1]
        for n in range(4):
            results = a * n + 1, a * b - 1, -a, -b, abs(b), abs(a), math.exp(b), n + 1, n / 2, a + np.int64(n)
            seen.append([type(x) for x in results])
        return a

    f(np.full(2, 2.0), expected := []), ad.grad(ad.adapt(f))(np.full(2, 2.0), got := [])
    assert got == expected


@pytest.mark.parametrize(
    ("step", "error"),
    [(lambda a, n: 1 / (a - n) + a, ZeroDivisionError), (lambda a, n: math.log(a - n), ValueError)],
)
def test_errors_are_pythons(step, error):
    with pytest.raises(error):
        ad.grad(ad.adapt(lambda a: sum(step(a, n) for n in range(9))))(7.0)


def test_one_expression_meets_other_operands():
    def f(a):
        axpy = lambda a, x, y: a * x + y
        total = sum(axpy(a, n, a) for n in range(5))
        inner = ad.grad(lambda x: axpy(a, x, x * x))(a)
        return total + inner + axpy(a, np.ones(2), 1.0).sum() + len(axpy(2, [0], [1]))

    assert ad.value_and_grad(ad.adapt(f))(2.0) == (30 + 6 + 6 + 3, 15 + 3 + 2)


def test_another_thread_is_refused():
    def f(a):
        square = ad.adapt(lambda: a * a + a)
        total = square() + square() + square()
        with ThreadPoolExecutor(1) as pool:
            return total + pool.submit(square).result()

    with pytest.raises(RuntimeError, match="thread"):
        ad.grad(f)(2.0)


def test_a_function_that_changes_between_its_calls():
    def scale(x, k=2.0):
        return k * x

    def f(x):
        first = scale(x)
        scale.__defaults__ = (3.0,)
        second = scale(x)
        scale.__code__ = (lambda x, k: k * x * x).__code__
        return first + second + scale(x)

    assert ad.grad(ad.adapt(f))(1.0) == 2 + 3 + 6


def differences(f, x):
    return [(f(x + 1e-6 * e) - f(x - 1e-6 * e)) / 2e-6 for e in np.eye(len(x))]


LINE = np.linspace(-1, 1, 6)
AS_THEY_ARE_WRITTEN = {
    **{
        name: lambda p, name=name: getattr(statistics, name)(x * x for x in [*p, 2.0])
        for name in "mean fmean median variance pvariance stdev pstdev".split()
    },
    "weights": lambda p: statistics.fmean([1.0, 2.0], weights=[p[0], p[1]]) + statistics.variance(p, 0.1),
    **{
        name: lambda p, name=name: getattr(np.random.default_rng(1), name)(p[0], p[1] + LINE**2, (2, 6)).var()
        for name in "normal lognormal uniform laplace logistic gumbel".split()
    },
    "one draw": lambda p: (rng := np.random.RandomState(1)).exponential(scale=p[0]) * rng.rayleigh(p)[1],
    "piecewise": lambda p: np.piecewise(LINE, [LINE < 0], [lambda u: p[0] * u, lambda u: p[1] * u * u]).sum(),
}


@pytest.mark.parametrize("f", AS_THEY_ARE_WRITTEN.values(), ids=AS_THEY_ARE_WRITTEN)
def test_statistics_draws_and_pieces(f):
    compiled, x = ad.jit(ad.value_and_grad(f)), np.array([0.4, 0.9])
    compiled(x + 0.01)
    for value, slope in (ad.value_and_grad(ad.adapt(f))(x), compiled(x)):
        assert_allclose(value, f(x), rtol=1e-13)
        assert_allclose(slope, differences(f, x), rtol=1e-6, atol=1e-9)


def test_a_plot_gets_plain_values():
    axes = pytest.importorskip("matplotlib.figure").Figure().subplots()
    assert_allclose(ad.grad(ad.adapt(lambda x: axes.plot(2 * x) and x @ x))(np.ones(2)), 2)
    assert_allclose(axes.lines[0].get_ydata(), [2.0, 2.0], strict=True)
