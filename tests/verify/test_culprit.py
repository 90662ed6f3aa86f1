"""A failure in the engine is traced to the rule, its argument and the user's line."""

import inspect

import numpy as np
import pytest

import autodiff as ad
from autodiff.core.primitive import REGISTRY

X = np.array([0.3, 0.7, 1.1])


def assert_blames(f, name, argument, *args, wrap=lambda f: f, **options):
    """`f` marks the line that is to be named."""
    lines, first = inspect.getsourcelines(f)
    line = f"test_culprit.py, line {first + next(k for k, text in enumerate(lines) if '# here' in text)}"
    with pytest.raises(ad.GradientCheckError) as caught:
        ad.check_grads(wrap(f), *args, **options)
    report = caught.value.report
    assert report.culprit == name
    assert (report.fault.argument, report.fault.line) == (argument, line)
    assert f"the rule of {name} for its argument {argument} ({line})" in str(caught.value)
    return report


def product(x, y):
    return x * y


def by_custom_gradient():
    @ad.custom_gradient
    def product(x, y):
        return x * y, lambda g: (g * y, 1.01 * g * x)

    return product


def by_vjp():
    wrong = ad.primitive(product)
    wrong.defvjp(lambda g, out, x, y: (g * y, 1.01 * g * x))
    return wrong


def by_jvp():
    wrong = ad.primitive(product)
    wrong.defjvp(lambda t, out, x, y: t[0] * y + 1.01 * t[1] * x)
    return wrong


def by_jvp_beside_a_right_vjp():
    wrong = by_jvp()
    wrong.defvjp(lambda g, out, x, y: (g * y, g * x))
    return wrong


@ad.custom_gradient
def cube(x):
    return x**3, lambda g: 3 * x**2 * g


@pytest.mark.parametrize("wrap", [lambda f: f, ad.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("make", [by_custom_gradient, by_vjp, by_jvp, by_jvp_beside_a_right_vjp])
def test_a_users_rule_among_right_ones(make, wrap):
    wrong = make()

    def f(x):
        y = cube(np.sin(x))
        z = wrong(y, np.exp(x))  # here
        return np.sum(cube(z))

    assert_blames(f, "product", 1, X, wrap=wrap)


def test_a_built_in_rule(monkeypatch):
    arctan2 = REGISTRY["arctan2"]
    right = arctan2.partials
    monkeypatch.setattr(arctan2, "partials", (right[0], lambda *args: -right[1](*args)))

    def f(x):
        y = np.arctan2(cube(x), np.cos(x))  # here
        return np.sum(y * x)

    assert_blames(f, "arctan2", 1, X)


def test_the_argument_is_counted_as_the_user_wrote_it():
    @ad.custom_gradient
    def layer(scale, pair, x):
        out = scale * pair[0] * pair[1] * x
        return out, lambda g: (None, (g * out / pair[0], g * out / pair[1]), -g * out / x)

    def f(x):
        return layer(2.0, (np.sin(x), np.cos(x)), x)  # here

    assert_blames(f, "layer", 2, X)


@pytest.mark.parametrize("slope", [lambda x: np.exp(ad.stop_gradient(x)), lambda x: 1 + 2 * x])
def test_a_fault_of_second_order(slope):
    @ad.custom_gradient
    def expm1(x):
        return np.exp(x) - 1, lambda g: g * slope(x)

    def f(x):
        return 2 * expm1(x)  # here

    assert ad.check_grads(f, 0.0, order=1).verdict == "pass"
    assert assert_blames(f, "expm1", 0, 0.0).fault.finding.check.startswith("order 2")


def test_a_rule_that_is_wrong_only_late_in_a_loop():
    @ad.custom_gradient
    def square(x):
        return x * x, lambda g: 2 * np.minimum(x, 9.0) * g

    def f(x):
        return sum(square(x + k) for k in range(10))  # here

    assert_blames(f, "square", 0, 0.5, order=1)


@pytest.mark.parametrize(
    "rule",
    [
        lambda g, out, x: (np.cos(x),),
        lambda g, out, x: (abs(g) * np.cos(x),),
        lambda g, out, x: (g * np.nan,),
        lambda g, out, x: (np.sum(g),),
    ],
    ids=["ignores g", "absolute g", "NaN", "wrong shape"],
)
def test_a_rule_that_is_no_linear_map(rule):
    sine = ad.primitive(np.sin)
    sine.defvjp(rule)

    def f(x):
        return np.sum(sine(x) * x)  # here

    assert_blames(f, "sin", 0, X)


def test_no_rule_is_blamed_for_a_stopped_gradient():
    report = ad.check_grads(lambda x: cube(x) * ad.stop_gradient(x), X, raise_on_failure=False)
    assert (report.verdict, report.culprit) == ("fail", None)
