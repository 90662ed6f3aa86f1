"""`jit` around the other transforms, and inside them."""

import ctypes
import logging
import math
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.fastpath.scalar_tape import ScalarTape
from tests.staging.jit.comparison import agree, arrays, assert_compiled, assert_same

V = np.array([1.0, -2.0, 0.5])


def quartic(x):
    y = x * x
    y *= y
    return y.sum()


TRANSFORMS = {
    "grad": (ad.grad, lambda x: 4 * x**3),
    "jvp": (lambda f: lambda x: ad.jvp(f, x, V)[1], lambda x: 4 * x**3 @ V),
    "double backward": (lambda f: lambda x: ad.jvp(f, x, V, "double_backward")[1], lambda x: 4 * x**3 @ V),
    "hvp": (lambda f: lambda x: ad.hvp(f, x, V), lambda x: 12 * x**2 * V),
    "hessian": (ad.hessian, lambda x: np.diag(12 * x**2)),
    "forward jacobian": (lambda f: ad.jacobian(f, mode="forward"), lambda x: 4 * x**3),
    "reverse twice": (lambda f: ad.jacobian(ad.grad(f), mode="reverse"), lambda x: np.diag(12 * x**2)),
    "third order": (lambda f: ad.grad(lambda x: ad.hvp(f, x, V) @ V), lambda x: 24 * x * V**2),
    "forward twice": (
        lambda f: lambda x: ad.jvp(lambda x: ad.jvp(f, x, V)[1], x, V)[1],
        lambda x: 12 * x**2 @ V**2,
    ),
}


@pytest.mark.parametrize("place", ["outside", "inside", "both"])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name, place):
    transform, exact = TRANSFORMS[name]
    inner = quartic if place == "outside" else ad.jit(quartic)
    outer = transform(inner) if place == "inside" else ad.jit(transform(inner))
    for x in arrays():
        assert_allclose(outer(x), exact(x), rtol=1e-13)
    assert_compiled(inner if place == "inside" else outer)


def test_containers_and_aux():
    g = ad.jit(ad.value_and_grad(lambda p: (p["a"] * p["b"][0], {"twice": 2 * p["a"]}), has_aux=True))
    for a in (1.0, 2.0, 3.0):
        assert g({"a": a, "b": [5.0], "c": "x"}) == ((5 * a, {"twice": 2 * a}), {"a": 5, "b": [a], "c": None})
    assert_compiled(g)


def test_it_is_one_entry_on_a_tape():
    g = ad.jit(quartic)
    for x in arrays():
        with ScalarTape() as tape:
            g(tape.follow(x))
        assert [entry.primitive.name for entry in tape.entries if entry.primitive] == ["jit"]


def test_a_pullback_belongs_to_its_call():
    k, x = [2.0], np.ones(2)
    g = ad.jit(lambda x: k[0] * x * x)
    _, pullback = ad.make_vjp(g)(x)
    k[0], x[:] = 5.0, 7.0
    assert_allclose(g(x), 245)
    assert_allclose(pullback(), 4)


def test_variables_seen_from_an_outer_tape():
    w = ad.Variable(1.0)
    g = ad.jit(lambda x: w * w * x)
    for value in (1.0, 2.0, 3.0):
        w.assign(value)
        with ad.GradientTape() as tape:
            y = g(5.0)
        assert tape.gradient(y, w) == 10 * value
    assert_compiled(g)


@ad.custom_gradient
def clipped(x):
    return x, lambda g: np.clip(g, -1, 1)


@ad.custom_gradient
def foreign(x):
    y = math.exp(x)
    return y, lambda g: g * y


erf = ad.primitive(lambda x: math.erf(x))
erf.defvjp(lambda g, out, x: (g * 2 / math.sqrt(math.pi) * np.exp(-x * x),))
opaque_rule = ad.primitive(lambda x: math.sin(x))
opaque_rule.defvjp(lambda g, out, x: (float(g) * math.cos(x),))


def paused(x):
    with ad.stop_recording():
        scale = 2 * x
    return scale * x


def writing(x):
    y = x * np.ones(2)
    ad.jit(lambda y: np.multiply(y, y, out=y))(y)
    return y.sum()


SLOPES = {
    "custom gradient": (lambda x: 5 * clipped(x), lambda x: 1),
    "untrackable body": (lambda x: 2 * foreign(x), lambda x: 2 * math.exp(x)),
    "primitive": (lambda x: erf(x), lambda x: 2 / math.sqrt(math.pi) * math.exp(-x * x)),
    "untrackable rule": (lambda x: opaque_rule(x), math.cos),
    "stop_gradient": (lambda x: x * ad.stop_gradient(x), lambda x: x),
    "stop_recording": (paused, lambda x: 2 * x),
    "branch": (lambda x: x**2 if x > 1 else -3 * x, lambda x: 2 * x if x > 1 else -3),
    "inner grad": (lambda x: x * ad.grad(lambda y: x * y * y + y)(2.0), lambda x: 8 * x + 1),
    "inner custom gradient": (ad.grad(lambda x: foreign(x)), math.exp),
    "inner stop_gradient": (ad.grad(lambda x: x * x * ad.stop_gradient(x)), lambda x: 2 * x),
    "write": (writing, lambda x: 4 * x),
    "unused branch": (
        lambda x: np.where(x > 1, np.sqrt(x - 1), 0.0),
        lambda x: (x > 1) / 2 / abs(x - 1) ** 0.5,
    ),
    "complex on the way": (lambda x: abs(x * (2 + 1j)) ** 2, lambda x: 10 * x),
}


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("order", [lambda f: ad.jit(ad.grad(f)), lambda f: ad.grad(ad.jit(f))])
@pytest.mark.parametrize("name", SLOPES)
def test_slopes(name, order):
    f, exact = SLOPES[name]
    slope = order(f)
    for x in (0.5, 1.5, 0.25, 2.0):
        assert_allclose(slope(x), exact(x), rtol=1e-13)


@pytest.mark.parametrize("name", ["custom gradient", "primitive", "stop_gradient", "stop_recording", "write"])
def test_custom_rules_compile(name):
    assert_compiled(agree(ad.grad(SLOPES[name][0]), [0.5, 1.5, 2.0]))


def filled(x):
    y = np.zeros(2)
    y[0], y[1] = math.sin(x), float(x) ** 2
    return y.sum()


@pytest.mark.parametrize("order", [lambda f: ad.jit(ad.grad(f)), lambda f: ad.grad(ad.jit(f))])
def test_the_function_is_adapted(order):
    slope = order(filled)
    assert_allclose([slope(x) for x in (1.0, 2.0, 3.0)], [math.cos(x) + 2 * x for x in (1, 2, 3)])


def reshaped():
    a = np.arange(4.0)
    a.shape = (2, 2)
    return a[1, 0]


def cleared_by_c():
    a = np.ones(3)
    ctypes.memset(a.ctypes.data, 0, 8)
    return a.sum()


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("falls_back", [False, True])
@pytest.mark.parametrize("two", [reshaped, cleared_by_c, lambda: memoryview(np.ones(1) * 2)[0]])
def test_a_function_that_needs_no_adapting_keeps_its_plain_arrays(two, falls_back):
    slope = ad.jit(ad.grad(lambda x: x * ((falls_back and 0 * time.time()) + two())))
    assert [slope(1.0), slope(3.0)] == [2, 2]


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
def test_a_call_that_falls_back_is_adapted_too():
    slope = ad.jit(ad.grad(lambda x: 0 * time.time() + filled(x)))
    assert_allclose([slope(x) for x in (1.0, 2.0, 3.0)], [math.cos(x) + 2 * x for x in (1, 2, 3)])


def test_a_lost_derivative_is_as_loud_as_in_eager_mode():
    g = ad.jit(lambda x: x * math.nextafter(x, 2.0))
    g(np.float64(1.0))
    with pytest.raises(TypeError, match="lose the derivative"):
        ad.grad(g)(1.0)


@pytest.mark.parametrize("transform", [ad.grad, lambda f: lambda x: ad.jvp(f, x)])
def test_mixed_outputs_under_a_differentiation(transform):
    def parts(x, s):
        return x * s, x.argmax(), x > 4, s * 2, np.ones(3), x

    def loss(parts):
        def f(x):
            y, k, mask, s, ones, same = parts(x, 0.5)
            y[0] = y[k]
            return (y[mask] * s).sum() + same @ ones.astype(x.dtype)

        return transform(f)

    g = ad.jit(parts)
    for x in arrays(dtype=np.float32):
        assert_same(loss(g)(x), loss(parts)(x))
    assert_compiled(g)


def test_a_tracked_scalar_is_not_weak():
    def f(s):
        y = g(s * 2, np.ones(2, np.float32))
        assert y.dtype == np.float64
        return y.sum()

    g = ad.jit(lambda s, x: s * x)
    assert [ad.grad(f)(1.0), ad.grad(f)(2.0), ad.jvp(f, 3.0)[1]] == [4, 4, 4]


def test_an_independent_output_still_warns():
    g = ad.jit(lambda x, y: y * ad.stop_gradient(x))
    for x in (1.0, 2.0):
        with pytest.warns(ad.IndependentOutputWarning):
            assert ad.grad(g)(x, 3.0) == 0


def test_an_inner_function_keeps_its_captures_watched():
    k = [2.0]
    inner = ad.jit(lambda x: k[0] * x)
    outer = ad.jit(lambda x: inner(x) + 1)
    assert [outer(1.0), inner(1.0), outer(2.0)] == [3, 2, 5]
    assert_compiled(outer)
    k[0] = 3.0
    assert outer(2.0) == 7


def test_closing_over_a_tracked_value():
    assert ad.grad(lambda x: ad.jit(lambda y: x * y)(x))(3.0) == 6


@pytest.mark.parametrize(
    "use",
    [
        lambda a: a.gradient(1.0),
        lambda a: a.gradient_and_value(1.0),
        lambda a: a.get_gradient_jit_fn(),
        lambda a: a.get_gradient_and_value_jit_fn(disable_jit=True),
    ],
)
def test_auto_grad_needs_a_function(use):
    with pytest.raises(ValueError, match="set_function"):
        use(ad.AutoGrad())


def test_auto_grad_passes_keywords_and_puts_the_gradient_first():
    a = ad.AutoGrad()
    a.set_function(lambda x, scale=1.0: scale * x**3)
    slope, both = a.get_gradient_jit_fn(), a.get_gradient_and_value_jit_fn()
    a_first = [(a.gradient(2.0, scale=s), a.gradient_and_value(2.0, scale=s)) for s in (1.0, 2.0)]
    a.set_function(lambda x: (x * x, "aux"))
    assert a_first == [(slope(2.0, scale=s), both(2.0, scale=s)) for s in (1.0, 2.0)]
    assert a_first == [(12, (12, 8)), (24, (24, 16))]
    assert_compiled(slope), assert_compiled(both)
    assert a.gradient_and_value(3.0, True) == a.get_gradient_and_value_jit_fn(True)(3.0) == (6, (9, "aux"))
    with pytest.raises(AttributeError):
        a.backend = "other"


@pytest.mark.parametrize(("verbose", "disable_jit", "count"), [(1, 0, 1), (0, 0, 0), (1, 1, 0)])
def test_auto_grad_logs_what_it_compiles(verbose, disable_jit, count, caplog):
    a = ad.AutoGrad(verbose=verbose)
    a.set_function(quartic)
    with caplog.at_level(logging.INFO):
        for x in arrays():
            assert_allclose(a.get_gradient_and_value_jit_fn(disable_jit=disable_jit)(x)[0], 4 * x**3)
    assert sum("quartic" in message for message in caplog.messages) == count
