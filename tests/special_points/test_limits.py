"""Functions that are smooth at a tie or a singular point, and true kinks beside them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.scipy import special as sp
from tests.engines import ENGINES
from tests.special_points.disguises import DISGUISES, WAYS, relu, stable_sigmoid, wrong_orders

pytestmark = pytest.mark.filterwarnings("ignore:(divide by zero|invalid value|overflow) encountered")
every_engine = pytest.mark.parametrize("engine", ENGINES, ids=repr)
every_way = pytest.mark.parametrize("way", WAYS)

X = np.array([1.0, 2.0])
SIGNS = np.array([1.0, -1.0])
ZERO = np.float64(0)


def softplus(z):
    return relu(z) + np.log1p(np.exp(-np.abs(z)))


def guarded(f, at_zero):
    return lambda x: np.where(x == 0, at_zero, f(np.where(x == 0, 1.0, x)))


def rotation(r):
    """An entry of Rodrigues' formula, by its angle."""
    angle = np.sqrt(r @ r)
    sine, versine = guarded(lambda t: np.sin(t) / t, 1.0), guarded(lambda t: (1 - np.cos(t)) / t**2, 0.5)
    return -r[2] * sine(angle) + r[0] * r[1] * versine(angle)


# The function, the point, and its first two derivatives there.
SMOOTH = {
    "sigmoid": (stable_sigmoid, 0, 0.25, 0),
    "softplus": (softplus, 0, 0.5, 0.25),
    "softplus and a penalty": (lambda z: softplus(z) + 0.3 * np.abs(z), 0, 0.5, 0.25),
    "a penalty among its terms": (lambda z: np.abs(z) + relu(z) + np.log1p(np.exp(-np.abs(z))), 0, 0.5, 0.25),
    "sigmoid and a ReLU by where": (lambda z: stable_sigmoid(z) + np.where(z > 0, z, 0), 0, 0.25, 0),
    "sigmoid and a tie of three": (lambda z: stable_sigmoid(z) + np.max(z * np.array([0, 1, 5])), 0, 2.25, 0),
    "a root squared": (lambda x: np.sqrt(x) ** 2, 0, 1, 0),
    "a root of a cube": (lambda x: np.cbrt(x**3), 0, 1, 0),
    "a root of a fourth power": (lambda x: np.sqrt(x**4), 0, 0, 2),
    "a root of a high power": (lambda x: np.sign(x) * (x**6) ** (1 / 6), 0, 1, 0),
    "a geometric mean": (lambda x: np.prod(np.sqrt(x + np.array([0, 2]))) ** 2, 0, 2, 2),
    "odd powers": (lambda x: x**0.37 * x**0.63, 0, 1, 0),
    "an oscillator": (lambda k: np.cos(2 * np.sqrt(k)), 0, -2, 4 / 3),
    "an angle squared": (lambda c: np.arccos(c) ** 2, 1, -2, 2 / 3),
    "a rapidity squared": (lambda c: np.arccosh(c) ** 2, 1, 2, -2 / 3),
    "by logarithms": (lambda p: np.exp(np.log(p) + np.log1p(p)), 0, 1, 2),
    "a mixture": (lambda w: np.logaddexp(np.log(w) + np.log(3.0), np.log1p(-w)), 0, 2, -4),
    "two poles": (lambda x: 1 / (1 + 1 / x), 0, 1, -2),
    "flat": (lambda x: x + np.exp(-1 / x**2), 0, 1, 0),
    "a guard": (guarded(lambda x: np.expm1(x) / x, 1.0), 0, 1 / 2, 1 / 3),
    "a guard of a square": (guarded(lambda x: (1 - np.cos(x)) / x**2, 0.5), 0, 0, -1 / 12),
    "a complex modulus": (lambda x: np.abs(x * (1 + 2j)) ** 2, 0, 0, 10),
    "a sign bit": (lambda x: np.where(np.signbit(x), -1, 1) * np.abs(x), 0, 1, 0),
    "polar form": (lambda x: np.hypot(x, 2 * x) * np.sin(np.arctan2(2 * x, x)), 0, 2, 0),
    "a median": (lambda x: np.median(x * np.array([1, -1, 0.5])), 0, 0.5, 0),
    "a running maximum": (lambda x: np.maximum.accumulate(x * np.array([1, 1, -1]))[-1] - abs(x), 0, 0, 0),
    "a guard by isnan": (lambda x: np.where(np.isnan(q := np.expm1(x) / x), 1, q), 0, 1 / 2, 1 / 3),
    "a cast to truths": (lambda x: x * x.astype(bool) + x * np.logical_and(x, 1), 0, 2, 0),
    "a member": (lambda x: np.where(np.isin(x, [0, 3]), 0, x), 0, 1, 0),
    "a determinant": (lambda x: (s := np.linalg.slogdet(x + np.diag([0.0, 2.0])))[0] * np.exp(s[1]), 0, 2, 0),
    "opposite sides of where": (lambda x: np.where((z := x * SIGNS) > 0, z, 0) @ SIGNS, 0, 1, 0),
    "an inequality that only fails here": (lambda x: np.where(x * x > 0, x, 0), 0, 1, 0),
    "rows of a maximum": (lambda x: np.max(x * np.outer(SIGNS, [1, 0, 0]), axis=1) @ SIGNS, 0, 1, 0),
    "whole and fractional parts": (lambda x: np.floor(x) + np.abs(x % 1), 2, 1, 0),
    "a distance on a ring": (lambda x: np.minimum(x % 1, -x % 1) ** 2, 0, 0, 2),
    "a wave by rounding": (lambda x: np.sin(np.pi * np.abs(x - np.round(x))), 0.5, 0, -(np.pi**2)),
    "knots": (lambda x: np.interp(x * SIGNS, [-1, 0, 1], [0, 0, 1]) @ SIGNS, 0, 1, 0),
    "an angle by a quotient": (lambda x: np.arctan(2 / x), 0, -0.5, 0),
    "odds": (lambda p: sp.expit(sp.logit(p) + np.log(2)), 0, 2, -4),
    "a Poisson term": (lambda m: np.exp(sp.xlogy(1, m) - m), 0, 1, -2),
    "a hyperbolic tangent": (lambda x: np.tanh(np.log(x) / 2), 0, 2, -4),
    "erf by gammainc": (lambda x: sp.gammainc(0.5, x * x) * np.sign(x), 0, 2 / np.sqrt(np.pi), 0),
    "arcsin by betainc": (lambda x: sp.betainc(0.5, 0.5, x * x) * np.sign(x), 0, 2 / np.pi, 0),
    "erfinv squared": (lambda y: sp.gammaincinv(0.5, y), 0, 0, np.pi / 2),
    "erfinv": (lambda y: np.sqrt(sp.gammainccinv(0.5, 1 - abs(y))) * np.sign(y), 0, np.sqrt(np.pi) / 2, 0),
    "a sine": (lambda y: np.sqrt(sp.betaincinv(0.5, 0.5, abs(y))) * np.sign(y), 0, np.pi / 2, 0),
}


@every_engine
@pytest.mark.parametrize("name", SMOOTH)
def test_first_derivative(name, engine):
    f, x, slope, _ = SMOOTH[name]
    assert_allclose(engine.grad(f)(np.float64(x)), slope, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("name", SMOOTH)
def test_second_derivative(name):
    f, x, _, curvature = SMOOTH[name]
    for way in ("reverse", "forward"):
        found = WAYS[way][1](lambda x: f(x[0]))(np.array([x], float))
        assert_allclose(found, [[curvature]], rtol=1e-11, atol=1e-12, err_msg=way)


def test_taylor_mode():
    assert_allclose(ad.taylor(stable_sigmoid, 0.0, 5), [1 / 2, 1 / 4, 0, -1 / 48, 0, 1 / 480], atol=1e-15)
    assert_allclose(ad.taylor(lambda x: np.abs(x * x), 0.0, 2), [0, 0, 1])
    assert_allclose(ad.taylor(lambda x: 1 / (1 / x), ZERO, 2), [0, 1, 0])
    assert_allclose(ad.taylor(lambda k: np.cos(np.sqrt(k)), 0.0, 3), [1, -1 / 2, 1 / 24, -1 / 720])
    assert_allclose(ad.laplacian(lambda x: np.exp(-(np.linalg.norm(x) ** 2)))(np.zeros(3)), -6)


@every_way
@pytest.mark.parametrize("size", [2, 5000])
def test_elements_that_are_read_and_written_at_a_tie(size, way):
    @ad.adapt
    def f(x):
        buffer = np.ones(size)
        before = buffer * softplus(x[0])
        buffer[0] += softplus(x[1])
        buffer[1] = buffer[0] * softplus(x[0])
        return before[1] + buffer[1]  # s(x₀) (2 + s(x₁))

    s, (gradient, hessian) = np.log(2), WAYS[way]
    assert_allclose(gradient(f)(np.zeros(2)), [(2 + s) / 2, s / 2])
    assert_allclose(hessian(f)(np.zeros(2)), [[(2 + s) / 4, 1 / 4], [1 / 4, s / 4]])


def test_a_third_derivative():
    assert_allclose(ad.grad(ad.grad(ad.grad(stable_sigmoid)))(0.0), -1 / 8)


@every_way
@pytest.mark.parametrize(
    "f, gradient, hessian",
    [
        (lambda w: np.linalg.norm(w) ** 2, [0, 0, 0], 2 * np.eye(3)),
        (lambda w: np.sum(np.abs(np.fft.fft(w)) ** 2), [0, 0, 0], 6 * np.eye(3)),
        (rotation, [0, 0, -1], [[0, 0.5, 0], [0.5, 0, 0], [0, 0, 0]]),
    ],
)
def test_a_length_at_the_origin(f, gradient, hessian, way):
    for derivative, expected in zip(WAYS[way], (gradient, hessian), strict=True):
        assert_allclose(derivative(f)(np.zeros(3)), expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(len(DISGUISES)))
def test_generated_function(seed):
    assert wrong_orders(seed, list(WAYS)[seed % len(WAYS)]) == []


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logistic_regression_from_zero(dtype):
    generator = np.random.default_rng(0)
    data, labels = generator.normal(size=(40, 3)).astype(dtype), (generator.random(40) < 0.5).astype(dtype)

    def loss(w):
        z = data @ w
        return np.sum(softplus(z) - labels * z) + 0.1 * np.sum(np.abs(w))

    gradient, hessian = ad.grad(loss)(np.zeros(3, dtype)), ad.hessian(loss)(np.zeros(3, dtype))
    assert gradient.dtype == hessian.dtype == dtype
    assert_allclose(gradient, data.T @ (0.5 - labels), rtol=100 * np.finfo(dtype).eps)
    assert_allclose(hessian, data.T @ data / 4, rtol=100 * np.finfo(dtype).eps)


@every_way
@pytest.mark.parametrize("penalty", [0.0, 0.3])
def test_kinks_that_cancel_across_a_layer(penalty, way):
    def f(p):
        return SIGNS @ relu((1 + p[1]) * np.eye(2) @ relu(p[0] * SIGNS)) + penalty * np.sum(np.abs(p))

    assert_allclose(WAYS[way][0](f)(np.zeros(2)), [1, 0], atol=1e-15)


@every_engine
def test_a_whole_number_that_is_an_index_keeps_its_side(engine):
    def f(x):
        low, high = np.array([0.0, 3.0, 6.0, 9.0])[int(np.floor(x)) :][:2]
        return stable_sigmoid(low + (high - low) * (x - np.floor(x)) - 3)

    assert_allclose(engine.grad(f)(np.float64(1)), 0.75)


@pytest.mark.parametrize("x", [0.0, np.zeros(3), np.zeros(3000)], ids=np.size)
@pytest.mark.parametrize("f", [lambda x: np.cbrt(x**3), lambda x: np.where(x * x > 0, x, 0)])
def test_a_long_forward_pass_sees_a_tie_that_its_tangent_does_not_move(f, x):
    g = after_many_steps(lambda x: after_many_steps(np.sum)(f(x)))
    assert_allclose(ad.jvp(g, x, x + 1)[1], np.size(x))


@pytest.mark.parametrize(
    "x", [np.zeros(3), np.linspace(0, 1, 3000), np.arange(40_000) / 20_000 - 1], ids=np.size
)
@pytest.mark.parametrize(
    "f, slope", [(lambda x: np.exp(x) - 1, 0.5), (lambda x: 2 * np.log(1 + x / 2), -0.25)]
)
def test_a_long_forward_pass_keeps_a_bend_that_comes_before_its_tie(f, slope, x):
    def quotient(x):
        top = f(x)
        return np.where(x == 0, 1, top / np.where(x == 0, 1, x))

    assert_allclose(ad.jvp(after_many_steps(quotient), x, np.ones_like(x))[1][x == 0], slope)


def network(p):
    hidden = relu(np.array([[1.0, -2.0], [0.0, 0.0]]) @ p[:4].reshape(2, 2) + p[4:6])
    return np.sum((relu(hidden @ p[6:10].reshape(2, 2) + p[10]) - 1) ** 2)


@every_engine
@pytest.mark.parametrize(
    "f, x",
    [
        (lambda x: relu(relu(x)), ZERO),
        (lambda x: np.where(x > 0, x, 0) + np.where(x >= 0, 3 * x, 0), ZERO),
        (lambda x: np.where(x > 0, np.sqrt(x), 0), ZERO),
        (lambda x: np.where(x == 0, 0, x * np.log(x)), ZERO),
        (lambda x: np.where(x == 0, 5, x), ZERO),
        (lambda x: np.sign(x) * (1 + x), ZERO),
        (lambda x: np.sqrt(np.abs(x)), ZERO),
        (lambda x: np.sqrt(x @ x), np.zeros(2)),
        (lambda x: np.sqrt(x[0]) + np.sqrt(-x[1]) + x[2], np.zeros(3)),
        (lambda x: np.max(x) + np.sum(np.abs(x)), np.zeros(3)),
        (lambda x: np.sort(x) @ [1.0, 2.0, 4.0] + np.median(x), np.ones(3)),
        (lambda x: np.sum(np.clip(x, 0, 1) * (x != 1)), np.array([0.0, 1.0])),
        (lambda x: np.sum(np.floor(x) + np.abs(x) + x % 1 * 3), np.zeros(2)),
        (lambda x: np.sum(np.interp(x, [-1, 0, 1], [0, 1, 5])), np.zeros(2)),
        (network, np.zeros(11)),
        (network, np.array([0, 0, 0, 0, 0, 0, 1.0, -2.0, 0.5, 3.0, 0])),
    ],
)
def test_a_true_kink_keeps_its_convention(f, x, engine):
    with ad.conventions(limits=False):
        expected = engine.grad(f)(x)
    assert_allclose(engine.grad(f)(x), expected, atol=1e-15)


def test_conventions_decide_true_kinks_and_no_others():
    with ad.conventions(abs_at_zero=1, ties="last"):
        assert_allclose(ad.grad(lambda z: stable_sigmoid(z) + np.abs(z) + 10 * relu(z))(0.0), 1.25)
        assert_allclose(ad.grad(lambda z: relu(z) - relu(-z))(0.0), 1)
    for preset in ("jax", "pytorch"):
        with ad.conventions(preset):
            assert ad.grad(lambda x: np.abs(relu(x)) - np.abs(relu(-x)))(0.0) == (preset == "jax")


@every_engine
@pytest.mark.parametrize(
    "f, x, expected",
    [
        (lambda t: np.sum(np.sqrt(np.diag([1.0, 0.0]) @ (t * np.ones(2)))), np.float64(4), 0.25),
        (lambda x: np.sum(np.sqrt((x[:, None] - x) ** 2)), X, [-2, 2]),
        (lambda x: np.sum(np.sqrt(x[:, None] ** 2 + x**2 - 2 * x[:, None] * x)), X, [-2, 2]),
        (lambda x: x + np.sqrt(x - x), np.float64(1), 1),
        (lambda x: 1 / (1 + np.exp(-x)), np.float64(-800), 0),
        (lambda p: np.exp(np.sum(np.log(p))), np.array([0.0, 3.0]), [3, 0]),
        (lambda x: np.sqrt(x) * np.cbrt(x), ZERO, np.inf),
        (lambda x: x[0] ** x[1], np.array([0.0, 2.5]), [0, 0]),
    ],
)
def test_zero_times_infinity(f, x, expected, engine):
    assert_allclose(engine.grad(f)(x), expected, atol=1e-14)


@every_engine
def test_a_limit_that_is_not_found_is_an_error(engine):
    with pytest.raises(ad.SingularPointError, match=r"(?s)log is at .*test_limits.py, line.*limits=False"):
        engine.grad(lambda x: 1 / np.log(x))(ZERO)


@every_engine
@pytest.mark.parametrize(
    "f, x, expected",
    [
        (lambda w: np.sum(np.maximum(0, 2 - w * [1.0, np.nan])), np.ones(2), [-1, np.nan]),
        (lambda x: np.sum(np.log(x)), np.array([-2.0, 1.0]), [np.nan, 1]),
        (lambda x: np.sum(np.log(1 + np.exp(x))), np.array([0.0, 800.0]), [0.5, np.nan]),
        (lambda x: np.log(1 + np.exp(x)), np.float32(90), np.nan),
        (lambda x: np.max(x[:2] + np.array([0, np.nan])) + x[2], np.ones(3), [0, np.nan, 1]),
        (lambda x: np.max(np.append(x, np.nan)), X, [np.nan, np.nan]),
        (lambda x: np.sum(np.where(x > 1, np.log(-x), np.log(x))), np.array([0.5, 2.0]), [2, np.nan]),
        (lambda x: np.sum(np.abs(x)), np.array([np.nan, 1.0]), [np.nan, 1]),
        (lambda x: np.sum(x + np.array([0, -np.inf])), X, [1, 1]),
        (np.log, ZERO, np.inf),
    ],
)
def test_a_faulty_value_has_no_plausible_gradient(f, x, expected, engine):
    assert_array_equal(engine.grad(f)(x), expected)


def test_a_fault_stays_with_its_own_item_and_output():
    slopes = ad.vmap(ad.grad(lambda x: np.log(x + 1) + stable_sigmoid(x)))(np.array([-3.0, 0.0]))
    assert_allclose(slopes, [np.nan, 1.25])
    for mode in ("forward", "reverse"):
        assert_array_equal(ad.jacobian(np.log, mode=mode)(np.array([-1.0, 2.0])), [[np.nan, 0], [0, 0.5]])


def test_a_replay_crosses_ties_and_faults_and_stays_compiled():
    calls = ad.jit(ad.grad(lambda w: np.sum(stable_sigmoid(w * X)) + np.log(w + 1)))
    for w, expected in [(0.0, 1.75), (-2.0, np.nan), (0.0, 1.75)] * 2:
        assert np.isfinite(calls(np.float64(0.3)))
        assert_allclose(calls(np.float64(w)), expected)
    assert "3 recordings" in calls.report() and "eagerly" not in calls.report()


def test_the_function_runs_once_and_gives_the_same_bits():
    calls, state = [], np.random.get_state()[1].copy()  # noqa: NPY002

    def f(x):
        calls.append(None)
        return np.sum(stable_sigmoid(x * [0.3, 0.7]) * np.cos(np.sqrt(x)))

    first, second = (ad.hessian(f)(np.zeros(2)) for _ in range(2))
    assert len(calls) == 2 and first.tobytes() == second.tobytes()
    assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def by_tape(f):
    def gradient(x):
        with ad.GradientTape() as tape:
            y = f(x := tape.watch(x))
        return tape.gradient(y, x)

    return gradient


def by_an_intermediate(f):
    def gradient(x):
        with ad.GradientTape() as tape:
            y = f(z := tape.watch(x / 2) * 2)
        return tape.gradient(y, z)

    return gradient


@ad.custom_gradient
def doubled(x):
    return 2 * x, lambda g: 2 * g


def in_a_long_loop(f):
    def total(x):
        value = 0.0
        for _ in range(3000):
            value = value + f(x) / 3000
        return value

    return total


def by_writes(f):
    def written(x):
        y = np.zeros_like(x)
        for k in range(len(x)):
            y[k] = x[k]
        return f(y)

    return written


def after_many_steps(f):
    def late(x):
        for _ in range(400):
            x = x * 1.0
        return f(x)

    return late


GRADIENTS = {
    "tape": by_tape,
    "intermediate": by_an_intermediate,
    "grad of jit": lambda f: ad.grad(ad.jit(f)),
    "jvp of jit": lambda f: ad.jacobian(ad.jit(f), mode="forward"),
    "grad of vmap": lambda f: ad.grad(lambda x: ad.vmap(f)(np.stack([x, x]))[0]),
    "adapt": lambda f: ad.grad(ad.adapt(f)),
    "custom rule": lambda f: ad.grad(lambda x: doubled(f(doubled(x) / 2)) / 2),
    "checkpoint": lambda f: ad.grad(ad.checkpoint(f)),
    "after a checkpoint": lambda f: ad.grad(lambda x: f(ad.checkpoint(lambda y: 2 * y)(x) / 2)),
    "writes": lambda f: ad.jacobian(by_writes(f), mode="forward"),
    "a long forward pass": lambda f: ad.jacobian(after_many_steps(f), mode="forward"),
    "lazy": lambda f: lambda x: ad.Jacobian(f, x)[:][0],
    "sparse": lambda f: lambda x: ad.sparse_jacobian(f)(x).toarray()[0],
    "taylor": lambda f: lambda x: np.stack([ad.taylor(f, x, 2, v)[1] for v in np.eye(2)]),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_every_transform_takes_limits(name):
    def f(x):
        return np.sum(X * stable_sigmoid(x)) + np.sum(np.abs(x) ** 2)

    gradient = GRADIENTS[name](f)
    gradient(X)
    assert_allclose(gradient(np.zeros(2)), X / 4)
    if name not in ("sparse", "lazy"):
        assert_allclose(ad.jacobian(gradient)(np.zeros(2)), 2 * np.eye(2), atol=1e-14)


def test_detect_anomaly_lets_a_limit_pass():
    with ad.detect_anomaly():
        assert_allclose(ad.grad(lambda k: np.cos(2 * np.sqrt(k)))(0.0), -2)
        assert_allclose(ad.hessian(lambda x: np.sqrt(x @ x) ** 2)(np.zeros(2)), 2 * np.eye(2), atol=1e-14)


def test_a_large_constant_that_was_overwritten_is_an_error():
    buffer = np.ones(5000)

    def f(x):
        z = x - buffer
        buffer[:] = 7.0
        return np.sum(stable_sigmoid(z))

    with pytest.raises(ad.SingularPointError, match="overwritten"):
        ad.grad(f)(np.ones(5000))


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_explain_shows_the_limit_or_the_error(mode):
    text = str(ad.explain(lambda z: stable_sigmoid(z), 0.0, mode=mode))
    assert "∂f/∂z = 0.25" in text and "the true one" in text
    assert "the true one" not in str(ad.explain(lambda z: relu(relu(z)), 0.0, mode=mode))
    assert "goes this way at this very point" in str(ad.explain(lambda w: w if w else 0 * w, 0.0, mode=mode))


def test_a_tie_with_booleans():
    assert_allclose(ad.grad(lambda x: np.sum(np.abs(np.maximum(x, X > 5)) - relu(-x)))(np.zeros(2)), 1)


def test_a_fault_in_a_compiled_call_touches_its_own_inputs():
    assert_array_equal(ad.grad(ad.jit(lambda x: np.sum(np.log(x))))(np.array([-2.0, 1.0])), [np.nan, 1])
