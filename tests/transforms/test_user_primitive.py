"""Primitives of the user's, with either rule or both."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from tests.oracles import check
from tests.transforms.ways import WAYS

X = np.array([0.5, 1.0])
each_choice = pytest.mark.parametrize("rules", ["vjp", "jvp", "vjp jvp"])


def _primitive(fn, rules, vjp, jvp):
    def plain_only(*args, **options):
        assert all(isinstance(arg, (np.ndarray, np.generic, float)) for arg in args)
        return fn(*args, **options)

    p = ad.primitive(plain_only)
    if "vjp" in rules:
        p.defvjp(vjp)
    if "jvp" in rules:
        p.defjvp(jvp)
    return p


@each_choice
@pytest.mark.parametrize("x", [X, X + 0.5j, np.float32(X), 0.5], ids=repr)
def test_either_rule_gives_both_modes(rules, x):
    p = _primitive(
        lambda x, y, k: np.exp(k * x * y),
        rules,
        lambda g, out, x, y, k: (g * np.conj(k * y * out), g * np.conj(k * x * out)),
        lambda t, out, x, y, k: k * out * (t[0] * y + t[1] * x),
    )
    check(lambda x, y: p(x, y, k=2), x, x / 2)
    check(lambda y: p(x, y, k=2), np.real(x))


@each_choice
def test_several_outputs(rules):
    p = _primitive(
        lambda x: (np.sin(x), np.cos(x), np.argmax(x)),
        rules,
        lambda g, out, x: (g[0] * out[1] - g[1] * out[0],),
        lambda t, out, x: (t[0] * out[1], -t[0] * out[0], None),
    )
    check(p, X)
    check(lambda x: p(x)[1], X)


def test_a_rule_may_call_a_linear_primitive():
    reverse = ad.primitive(lambda x: np.array(x)[::-1])
    reverse.defvjp(lambda g, out, x: (reverse(g),))
    check(lambda x: reverse(x) ** 2 * x, X)


def test_an_untrackable_rule_serves_its_own_mode_only():
    forward, reverse = ad.primitive(math.sin), ad.primitive(math.sin)
    forward.defjvp(lambda t, out, x: float(t[0]) * math.cos(x))
    reverse.defvjp(lambda g, out, x: (float(g) * math.cos(x),))
    assert_allclose([ad.jvp(forward, 1.0)[1], ad.grad(reverse)(1.0)], math.cos(1))
    with pytest.raises(TypeError, match="no reverse mode"):
        ad.grad(forward)(1.0)
    with pytest.raises(TypeError, match="no forward mode"):
        ad.jvp(reverse, 1.0)
    with pytest.raises(TypeError, match="cannot be tracked"):
        ad.grad(ad.grad(reverse))(1.0)
    with pytest.raises(TypeError, match=r"sin.*cannot be tracked"):
        ad.grad(WAYS["forward"](forward))(1.0)


@pytest.mark.parametrize("bend", [np.abs, np.square, np.sign, lambda g: g + 1, lambda g: g * (g > 0)])
def test_a_rule_that_is_not_linear_gives_no_other_mode(bend):
    forward, reverse = ad.primitive(math.sin), ad.primitive(math.sin)
    forward.defjvp(lambda t, out, x: bend(t[0]))
    reverse.defvjp(lambda g, out, x: (bend(g),))
    with pytest.raises(TypeError, match="no reverse mode"):
        ad.grad(forward)(1.0)
    with pytest.raises(TypeError, match="no forward mode"):
        ad.jvp(reverse, 1.0)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_bad_rules_and_closures_are_named(way):
    p = ad.primitive(math.sin)
    with pytest.raises(TypeError, match="defvjp or defjvp"):
        way(p)(1.0)
    p.defvjp(lambda g, out, x: g)
    with pytest.raises(ValueError, match="tuple of 1"):
        way(p)(1.0)
    p = ad.primitive(math.sin)
    p.defjvp(lambda t, out, x: t[0] * X)
    with pytest.raises(ValueError, match=r"must have shape \(\)"):
        way(p)(1.0)
    with pytest.raises(TypeError, match="as an argument"):
        way(lambda x: ad.primitive(lambda y: x * y)(x))(1.0)
