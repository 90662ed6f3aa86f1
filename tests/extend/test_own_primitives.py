"""A user's primitive of each kind works under every transform, and is never taken for the library's."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff import extend
from autodiff.core.primitive import REGISTRY

X, V, W = np.array([0.3, -0.7, 1.1]), np.array([1.0, 0.5, -2.0]), np.array([2.0, -1.0, 0.5])


def plain(function):
    """Code that cannot take a Node, like C."""
    return lambda *args, **options: function(*[np.array(x, float) for x in args], **options)


def softmax(x):
    return np.exp(x) / np.sum(np.exp(x))


sine = extend.Elementwise(np.vectorize(math.sin), lambda out, x: np.cos(x), name="sine")
product = extend.Elementwise(plain(np.multiply), lambda out, x, y: y, lambda out, x, y: x)
running = extend.Linear(plain(np.cumsum), lambda g, x, axis: np.cumsum(g[::-1])[::-1])
flipped = extend.Linear(lambda x: x[::-1], lambda g, x: flipped(g))
gap = extend.Linear(plain(np.subtract), lambda g, x, y: (g, -g), operands=2)
cross = extend.Multilinear(plain(np.cross), lambda k, g, a, b: cross(g, a) if k else cross(b, g))
by_jvp = extend.General(plain(softmax), jvp=lambda t, out, x: out * (t[0] - out @ t[0]))
by_vjp = extend.General(plain(softmax), vjp=lambda g, out, x: (out * (g - out @ g),))
both = extend.General(
    plain(lambda x: (np.sin(x), np.cos(x))), vjp=lambda g, out, x: (g[0] * out[1] - g[1] * out[0],)
)
rank = extend.Discrete(plain(lambda x: np.argsort(np.argsort(x)) + 1.0))

CASES = {
    "elementwise": (sine, np.sin),
    "broadcast": (lambda x: product(x, x[0]), lambda x: x * x[0]),
    "captured array": (extend.Elementwise(lambda x: W * x, lambda out, x: W), lambda x: W * x),
    "scalars": (lambda x: x * sine(x[0] * x[1]), lambda x: x * np.sin(x[0] * x[1])),
    "linear": (lambda x: running(x, axis=-1), np.cumsum),
    "view": (flipped, lambda x: x[::-1]),
    "two operands": (lambda x: gap(x * x, x) + gap(W, x), lambda x: x * x - 2 * x + W),
    "multilinear": (lambda x: cross(x, x * x), lambda x: np.cross(x, x * x)),
    "jvp": (by_jvp, softmax),
    "vjp": (by_vjp, softmax),
    "tuple": (lambda x: both(x)[1], np.cos),
    "discrete": (lambda x: rank(x) * x, lambda x: (np.argsort(np.argsort(x.real)) + 1.0) * x),
}


def series(f, order):
    """Taylor coefficients along V, by Cauchy's integral."""
    samples = [f(X + 0.1 * np.exp(2j * np.pi * k / 32) * V) for k in range(32)]
    return (np.fft.fft(samples).real / 32 / 0.1 ** np.arange(32))[: order + 1]


@pytest.fixture(params=CASES)
def case(request):
    own, reference = CASES[request.param]
    return lambda x: np.sum(W * own(x) ** 2), lambda x: np.sum(W * reference(x) ** 2)


def test_every_engine_agrees_with_the_complex_step(case):
    f, reference = case
    slope = lambda x: [reference(x + 1e-30j * e).imag / 1e-30 for e in np.eye(3)]
    forward, compiled = ad.jacobian(f, mode="forward"), ad.jit(ad.grad(f))
    for gradient in (ad.grad(f), forward, compiled, ad.grad(ad.jit(f))):
        for x in (X, V):
            assert_allclose(gradient(x), slope(x), rtol=1e-12)
    assert "eagerly" not in compiled.report()
    assert_allclose(ad.vmap(ad.grad(f))(np.stack([X, V])), [slope(X), slope(V)], rtol=1e-12)
    assert_allclose(ad.sparse_jacobian(f)(X).toarray().ravel(), slope(X), rtol=1e-12)
    for mode in ("forward", "reverse"):
        assert "sum" in str(ad.explain(f, X, mode=mode))


@pytest.mark.parametrize("modes", ["fff", "rrr", "frf", "rfr"])
def test_third_order(case, modes):
    f, reference = case
    along = {"f": lambda f: lambda x: ad.jvp(f, x, V)[1], "r": lambda f: lambda x: ad.grad(f)(x) @ V}
    for mode in modes:
        f = along[mode](f)
    assert_allclose(f(X) / 6, series(reference, 3)[3], atol=1e-9)


def test_taylor(case):
    assert_allclose(ad.taylor(case[0], X, 4, V), series(case[1], 4), atol=1e-8)


@pytest.mark.parametrize("name", ["sin", "exp", "max", "maximum", "where", "add", "absolute", "take", None])
def test_a_name_of_the_library_is_neither_taken_nor_mistaken(name):
    cube = extend.Elementwise(lambda x: x**3, lambda out, x: 3 * x * x, name=name)
    assert cube not in REGISTRY.values()
    assert cube.name not in REGISTRY
    f = lambda x: np.sum(cube(x) + np.sin(x))
    for preset in ("autodiff", "jax"):
        with ad.conventions(preset):
            compiled = ad.jit(ad.value_and_grad(f))
            for x in (X, V):
                assert_allclose(compiled(x)[0], np.sum(x**3 + np.sin(x)))
                assert_allclose(compiled(x)[1], 3 * x * x + np.cos(x))
    assert_allclose(ad.taylor(cube, 2.0, 4), [8, 12, 6, 1, 0])
    assert f"{cube.name}(x)" in str(ad.explain(lambda x: cube(x), 0.0))


def test_results_share_no_memory():
    buffer = np.zeros(3)

    def reusing(x):
        x *= 2
        buffer[:] = x
        return buffer

    double = extend.Linear(reusing, lambda g, x: g.__imul__(2))
    x = X.copy()
    assert not np.shares_memory(flipped(x), x)
    assert_array_equal([double(x), double(V), x], [2 * X, 2 * V, X])
    assert_allclose(ad.grad(lambda x: np.sum(np.sin(x + double(x))))(X), 3 * np.cos(3 * X))


def test_options_may_be_unhashable_and_change_later():
    weigh = extend.Linear(lambda x, by: x * by["w"], lambda g, x, by: g * by["w"])

    def f(x):
        by = {"w": W.copy()}
        first = weigh(x, by=by)
        by["w"][:] = V
        return np.sum(first * weigh(x, by=by))

    for gradient in (ad.grad(f), *[ad.jit(ad.grad(f))] * 2):
        assert_allclose(gradient(X), 2 * W * V * X)


def test_captured_state_may_change():
    k = [0.0]
    scaled = extend.Elementwise(lambda x: k[0] * x, lambda out, x: k[0])
    compiled = ad.jit(ad.grad(lambda x: np.sum(scaled(x) * x)))
    for k[0] in (0.0, 2.0, 2.0, 5.0):
        assert_allclose(compiled(X), 2 * k[0] * X)
        assert_allclose(ad.sparse_jacobian(scaled)(X).toarray(), k[0] * np.eye(3))


def test_a_batching_rule_spares_the_loop():
    shapes = []
    total = extend.Linear(
        lambda x: shapes.append(x.shape) or x.sum(-1),
        lambda g, x: g[..., None] * np.ones(x.shape),
        batch=lambda primitive, args, batched, options: primitive(*args),
    )
    assert_allclose(ad.vmap(total)(np.stack([X, V])), [X.sum(), V.sum()])
    assert shapes == [(2, 3)]


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: extend.Elementwise(lambda y: y * x, lambda out, y: 1.0)(x), "not among its operands"),
        (extend.Elementwise(np.sum, lambda out, x: 1.0), "not elementwise"),
        (extend.Elementwise(np.sin, None), "no derivative with respect to"),
        (lambda x: sine(x, x), "takes 1 operand"),
        (lambda x: running(x, axis=x[0]), "keyword argument 'axis'"),
        (lambda x: extend.Linear(np.multiply, lambda g, x, y: g * y)(x, x), "a later one is tracked"),
        (extend.Linear(np.sum, lambda g, x: g), r"cotangent of shape \(\) to a value of shape \(3,\)"),
        (extend.General(np.sin, vjp=lambda g, out, x: g), "tuple of 1"),
        (extend.General(np.sin, jvp=lambda t, out, x: t[0] ** 2), "only if it is linear"),
        (extend.Discrete(lambda x: {"x": x}), "must return an array"),
        (lambda x: extend.General(np.sin), "needs jvp= or vjp="),
        (lambda x: extend.Elementwise(np.sin), "one partial for each"),
    ],
)
def test_mistakes_are_named(f, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ad.grad(lambda x: np.sum(f(x)))(X)


def scaled_by(k):
    """Each kind of primitive as ``k[0] * x``, where `k` is a list or an array that will change."""
    times = lambda x: k[0] * x
    product = extend.Multilinear(lambda x, y: times(x * y), lambda n, g, x, y: times(g * (x if n else y)))
    return {
        "elementwise": extend.Elementwise(times, lambda out, x: k[0]),
        "linear": extend.Linear(times, lambda g, x: times(g)),
        "multilinear": lambda x: product(x, np.ones(3)),
        "vjp": extend.General(times, vjp=lambda g, out, x: (times(g),)),
        "jvp": extend.General(times, jvp=lambda tangents, out, x: times(tangents[0])),
    }


@pytest.mark.parametrize("holder", [list, np.array])
@pytest.mark.parametrize("kind", scaled_by(None))
def test_a_rule_sees_the_state_that_its_call_saw(kind, holder):
    k = holder([0.0])
    scale = scaled_by(k)[kind]

    def cubes(x):
        y = 0.0
        for k[0] in (2.0, 3.0):
            y = y + scale(x) ** 3
        k[0] = 100.0
        return y

    total = lambda x: np.sum(cubes(x))
    assert_allclose(ad.grad(total)(X), 105 * X**2)
    assert_allclose(ad.Jacobian(cubes, X) @ V, 105 * X**2 * V)
    assert_allclose(ad.hessian(total)(X), np.diag(210 * X))
    assert_allclose(ad.grad(lambda x: ad.grad(total)(x) @ V)(X), 210 * X * V)
    assert k[0] == 100.0


def test_an_override_sees_the_state_that_its_call_saw():
    def f(x):
        y = 0.0
        for slope in (2.0, 3.0):
            with extend.override(np.floor, lambda out, x: slope):  # noqa: B023
                y = y + np.floor(x)
        return y

    assert ad.grad(f)(1.5) == 5.0
