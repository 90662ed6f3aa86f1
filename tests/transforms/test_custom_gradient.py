"""Functions that bring their own backward function."""

import collections
import itertools
import math
import threading
import types
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from tests.oracles import check
from tests.transforms.ways import WAYS

X = np.array([1.0, 2.0])
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
each_pair = pytest.mark.parametrize("outer, inner", list(itertools.product(WAYS, repeat=2)))


@ad.custom_gradient
def clip_gradient(x):
    return x, lambda g: np.clip(g, -1, 1)


@ad.custom_gradient
def cube(x):
    square = x * x
    return square * x, lambda g: 3 * np.conj(square) * g


def _bisect_cube_root(x, high=4.0):
    low = 0.0
    for _ in range(55):
        middle = (low + high) / 2
        low, high = (middle, high) if middle**3 < x else (low, middle)
    return low


def test_a_rule_that_is_not_linear_has_reverse_mode_only():
    assert_array_equal(ad.grad(lambda x: np.sum(clip_gradient(x) * [5, 0.5]))(X), [1, 0.5])
    assert_array_equal(ad.jacobian(lambda t: clip_gradient(t) * np.arange(5.0))(1.0), [0, 1, 1, 1, 1])
    for name in ("forward", "double_backward"):
        with pytest.raises(TypeError, match="no forward mode"):
            WAYS[name](clip_gradient)(1.0)


@pytest.mark.parametrize("x", [X, X + 0.5j, np.float32(X), 1.5], ids=repr)
def test_a_captured_intermediate(x):
    check(lambda x: cube(x) + x * x, x)


@each_pair
def test_third_order(outer, inner):
    assert_allclose(WAYS[outer](WAYS[inner](ad.grad(lambda x: cube(x) * x)))(2.0), 48)


def _in_closure(y):
    return lambda g: g * y


def _in_default(y):
    return lambda g, y=y: g * y


def _in_dict(y):
    saved = {"y": y}
    return lambda g: g * saved["y"]


@each_pair
@pytest.mark.parametrize("capture", [_in_closure, _in_default, _in_dict, lambda y: partial(np.multiply, y)])
def test_a_captured_output_keeps_the_rule(outer, inner, capture):
    @ad.custom_gradient
    def rounded_exp(x):
        y = np.exp(np.floor(x) + 0 * x)
        return y, capture(y)

    assert_allclose(WAYS[outer](WAYS[inner](rounded_exp))(1.0), math.e)


@each_pair
def test_the_captured_output_of_a_search(outer, inner):
    @ad.custom_gradient
    def cube_root(x):
        y = _bisect_cube_root(x)
        return y, lambda g: g / (3 * y * y)

    assert_allclose(WAYS[outer](WAYS[inner](cube_root))(8.0), -1 / 144)


@each_way
@pytest.mark.parametrize("bound", [lambda x: 4.0, lambda x: 1 + x], ids=["constant", "tracked"])
def test_a_value_derived_from_a_search_is_refused(way, bound):
    @ad.custom_gradient
    def cube_root(x):
        y = _bisect_cube_root(x, bound(x))
        slope = 1 / (3 * y * y)
        return y, lambda g: g * slope

    assert_allclose(way(cube_root)(8.0), 1 / 12)
    with pytest.raises(TypeError, match="captured"):
        way(ad.grad(cube_root))(8.0)


def test_a_captured_step_function_is_a_constant():
    @ad.custom_gradient
    def spike(x):
        window = np.where(np.abs(x) < 1.5, 1.0, 0.0)
        return np.where(x > 0, 1.0, 0.0), lambda g: g * window * x

    assert_array_equal(ad.hessian(lambda x: np.sum(spike(x)))(X), [[1, 0], [0, 0]])


@each_pair
def test_an_untrackable_body_has_a_first_derivative_and_says_why_it_has_no_second(outer, inner):
    @ad.custom_gradient
    def exp(x):
        assert type(x) is np.float64
        y = math.exp(x)
        return y, lambda g: g * y

    assert_allclose(WAYS[inner](exp)(1.0), math.e)
    assert_allclose(WAYS[outer](lambda s: s * WAYS[inner](exp)(1.0))(2.0), math.e)
    with pytest.raises(TypeError, match=r"exp.*cannot be tracked"):
        WAYS[outer](WAYS[inner](exp))(1.0)


def test_an_untrackable_backward_function_is_named_in_forward_mode():
    square = ad.custom_gradient(lambda x: (x * x, lambda g: 2 * x * float(g)))
    assert ad.grad(square)(3.0) == 6
    with pytest.raises(TypeError, match=r"no forward mode.*can be tracked"):
        ad.jvp(square, 3.0)


def test_a_rule_that_cannot_be_tracked_is_not_called_nonlinear():
    square = ad.custom_gradient(lambda x: (x * x, lambda g: 2 * x * float(g)))
    for method in ("forward", "double_backward"):
        with pytest.raises(TypeError, match="but it cannot be tracked"):
            ad.jvp(square, 3.0, method=method)


def test_an_outer_tape_that_asks_no_second_derivative_does_no_harm():
    sin = ad.custom_gradient(lambda x: (math.sin(x), lambda g: g * math.cos(x)))
    w = ad.Variable(1.0)
    with ad.GradientTape() as outer:
        with ad.GradientTape() as inner:
            y = sin(w)
        slope = inner.gradient(y, w)
    assert_allclose([slope, outer.gradient(y, w)], math.cos(1))


@pytest.mark.parametrize("way", [WAYS["forward"], WAYS["double_backward"]])
def test_forward_mode_of_an_untrackable_body_under_a_tape(way):
    sin = ad.custom_gradient(lambda x: (math.sin(x), lambda g: g * math.cos(x)))
    exp = ad.custom_gradient(lambda x: (y := math.exp(x), lambda g: g * y))
    with ad.GradientTape() as tape:
        x = tape.watch(1.0)
        slopes = [way(sin)(x), way(exp)(x)]
    assert_allclose(ad.stop_gradient(slopes), [math.cos(1), math.e])
    with pytest.raises(TypeError, match="cannot be tracked"):
        tape.gradient(slopes[1], x)


def test_a_simple_call_serves_every_later_use_of_its_tape():
    @ad.custom_gradient
    def scaled_sine(k, x, weights):
        return k * weights * np.sin(x), lambda g: (None, (k * weights * g * np.cos(x)).tolist(), None)

    @ad.custom_gradient
    def sine(x):
        return np.sin(x), lambda g: g * np.cos(x)

    assert_allclose(ad.grad(lambda x: scaled_sine(3, x, X).sum())(X), 3 * X * np.cos(X))
    assert_allclose(ad.jacobian(sine, mode="reverse")(X), np.diag(np.cos(X)))
    assert_allclose(ad.Jacobian(sine, X) @ X, X * np.cos(X))
    _, pull = ad.make_vjp(sine)(X)
    assert_allclose(ad.grad(lambda g: pull(g).sum())(X), np.cos(X))


def test_containers_several_outputs_and_keywords():
    @ad.custom_gradient
    def f(p, s, *, scale):
        def backward(g):
            assert g["name"] is None
            return {"x": scale * s * g["product"], "n": None}, scale * np.sum(p["x"] * g["product"]) + g["s"]

        return {"product": scale * s * p["x"], "s": s, "name": "text", "count": p["n"]}, backward

    def outputs(x, s):
        out = f({"x": x, "n": 2}, s, scale=3.0)
        return out["product"] ** out["count"], out["s"]

    check(outputs, X, 0.5)
    check(lambda x, s: outputs(x, s)[0], X, 0.5)


def test_the_body_and_the_rule_may_write_to_what_they_get():
    @ad.custom_gradient
    def double(x):
        def backward(g):
            g *= 2
            return g

        x *= 2
        return x, backward

    check(lambda x: (double(x) + x) ** 2, X)


def test_variables_come_in_the_order_of_first_reading():
    a, b = ad.Variable(2.0, name="a"), ad.Variable(3.0, name="b")

    @ad.custom_gradient
    def f(x):
        def backward(g, variables):
            assert [v.name for v in variables] == ["b", "a"]
            return g * b * a * a, [g * a * a * x, 2 * g * b * a * x]

        return b * a * a * x, backward

    with ad.GradientTape() as outer:
        with ad.GradientTape() as inner:
            x = inner.watch(5.0)
            y = f(x)
        b.assign(0.0)
        gradients = inner.gradient(y, [x, a, b])
    assert gradients == [12, 60, 20]
    assert outer.gradient(gradients[1], [a, b]) == [30, 20]
    assert ad.jvp(f, 5.0)[1] == 0


def test_a_backward_function_may_open_a_tape_on_its_variables():
    w = ad.Variable(2.0)

    @ad.custom_gradient
    def recomputed():
        def backward(g, variables):
            with ad.GradientTape() as tape:
                y = w**3
            return None, tape.gradient(y, variables, g)

        return w**3, backward

    def slope():
        return ad.implicit_grad(recomputed)()[0][0]

    assert slope() == ad.implicit_grad(slope)()[0][0] == 12


def test_a_body_that_runs_again_repeats_its_draws():
    generator = np.random.default_rng(0)

    @ad.custom_gradient
    def noisy(x):
        noise = generator.random()
        return noise * x * x, lambda g: 2 * noise * x * g

    noises = 2 * np.random.default_rng(0).random(3)
    assert ad.grad(ad.grad(noisy))(1.0) == noises[0]
    assert_array_equal(ad.vmap(ad.grad(noisy))(np.ones(2)), noises[1:])


def test_a_body_that_cannot_repeat_itself_has_no_second_derivative():
    @ad.custom_gradient
    def noisy(x):
        noise = np.random.default_rng().random()
        return noise * x * x, lambda g: 2 * noise * x * g

    with pytest.raises(TypeError, match="another output"):
        ad.grad(ad.grad(noisy))(1.0)


W = ad.Variable(2.0)
BAD_RULES = [
    (lambda x: ad.custom_gradient(lambda x: x)(x), r"\(output, backward function\)"),
    (lambda x: ad.custom_gradient(lambda a, b: (a * b, lambda g: g))(x, x), "tuple of 2"),
    (lambda x: ad.custom_gradient(lambda a: (a, lambda g: (g, g)))(x), "tuple of 1"),
    (lambda x: ad.custom_gradient(lambda a: (a, lambda g: g * X))(x), r"must have shape \(\)"),
    (lambda x: ad.custom_gradient(lambda a: (a, lambda g: "text"))(x), "must be an array"),
    (lambda x: ad.custom_gradient(lambda a: (a * x, lambda g: g))(x), "closes over"),
    (lambda x: ad.custom_gradient(lambda a, k: (a * k, lambda g: g))(x, k=x), "keyword"),
    (lambda x: ad.custom_gradient(lambda a: (a * W, lambda g: g))(x), "`variables` parameter"),
    (lambda x: ad.custom_gradient(lambda a: (a * W, lambda g, variables: g))(x), "one per variable"),
]


@each_way
@pytest.mark.parametrize("f, message", BAD_RULES)
def test_a_bad_rule_is_named(way, f, message):
    with pytest.raises((TypeError, ValueError), match=message):
        way(f)(1.0)


@pytest.mark.parametrize(
    "way, refused",
    [
        ("grad", lambda x: ad.custom_gradient(lambda a: (a * x, lambda g: g))(x)),
        ("grad", ad.custom_gradient(lambda a: (round(a), lambda g: g))),
        ("forward", clip_gradient),
        ("forward", ad.primitive(math.exp)),
    ],
)
def test_a_refusal_cannot_be_swallowed(way, refused):
    def f(x):
        try:
            return refused(x)
        except Exception:
            return 2 * x

    with pytest.raises(TypeError, match="caught this error"):
        WAYS[way](f)(1.0)


@ad.custom_gradient
def scaled(x, factor=2.0):
    return factor * x, lambda g: (factor * g, np.sum(g * x))


@each_way
@pytest.mark.parametrize(
    "call, slope", [(scaled, 2), (lambda x: scaled(x, 3.0), 3), (lambda x: scaled(x, factor=4.0), 4)]
)
def test_one_rule_serves_however_an_optional_parameter_is_passed(way, call, slope):
    assert way(call)(1.5) == slope


class Layer:
    @ad.custom_gradient
    def masked(self, x):
        return self.mask * x, lambda g: (None, self.mask * g)

    @ad.custom_gradient
    def forgetful(self, x):
        return x, lambda g: g


def test_a_method_is_told_that_self_counts():
    with pytest.raises(ValueError, match="The first is for self"):
        ad.grad(Layer().forgetful)(1.0)


def overwritten(x):
    weights = np.ones(5000)

    @ad.custom_gradient
    def weigh(x):
        return np.sum(weights * x), lambda g: g * np.sum(weights)

    y = weigh(x)
    weights *= 2
    return y


def overwritten_for_a_primitive(x):
    weights = np.ones(2)
    weigh = ad.primitive(lambda x: weights[1] * x)
    weigh.defvjp(lambda g, out, x: (weights[1] * g,))
    y = weigh(x)
    weights[1] = 0
    return y


def rebound(x):
    for factor in 2, 3:
        x = ad.custom_gradient(lambda x: (factor * x, lambda g: factor * g))(x)  # noqa: B023
    return x


def reassigned(x):
    layer = Layer()
    for layer.mask in np.array(2.0), np.array(3.0):
        x = layer.masked(x)
    return x


class Square:
    """A layer as it is written by hand: it keeps its input, and sums a gradient of its own."""

    def __init__(self):
        self.total, self.table, self.log, self.counts = 0.0, np.zeros(2), [], {"backward": 0}

    def forward(self, x):
        self.cache = (x,)
        return x * x, self.backward

    def backward(self, g):
        self.total = self.total + g
        np.add(self.table, g, out=self.table)
        self.log.append(g)
        self.counts["backward"] += 1
        return 2 * self.cache[0] * g


def cached(x):
    layer = ad.custom_gradient(Square().forward)
    return layer(layer(2 * x))


SAVED = {}


def _saved_factor():
    return SAVED["factors"][-1]


def in_a_global_dict(x):
    scale = ad.primitive(lambda x: _saved_factor() * x)
    scale.defvjp(lambda g, out, x: (_saved_factor() * g,))
    SAVED["factors"] = [2.0]
    x = scale(x)
    SAVED["factors"].append(3.0)
    x = scale(x)
    SAVED.clear()
    return x


def in_a_partial(x):
    factor = np.zeros(())
    scale = ad.custom_gradient(lambda x: (factor * x, partial(np.multiply, factor)))
    for factor[()] in (2, 3):
        x = scale(x)
    return x


def one_element_of_many(x):
    weights = np.ones(50_000)

    @ad.custom_gradient
    def weigh(x):
        alias = weights[1:]
        return alias[776] * x, lambda g: alias[776] * g

    y = weigh(x)
    weights[777] = 5.0
    return y


@each_way
@pytest.mark.parametrize(
    "f, slope",
    [
        (overwritten, 5000),
        (overwritten_for_a_primitive, 1),
        (rebound, 6),
        (reassigned, 6),
        (in_a_global_dict, 6),
        (in_a_partial, 6),
        (one_element_of_many, 1),
    ],
)
def test_a_rule_sees_the_state_that_its_call_saw(way, f, slope):
    assert way(f)(1.0) == slope


def _in_an_array():
    array = np.zeros(1)
    return array.fill, array.item


def _in_a_mapping(mapping):
    return partial(mapping.__setitem__, "k"), partial(mapping.get, "k")


def _in_an_attribute(holder):
    return partial(setattr, holder, "k"), lambda: holder.k


def _in_a_variable():
    variable = ad.Variable(0.0, trainable=False)
    return variable.assign, lambda: variable.value


@pytest.mark.parametrize(
    "place",
    [
        _in_an_array,
        _in_a_variable,
        lambda: _in_a_mapping({}),
        lambda: _in_a_mapping(collections.UserDict()),
        lambda: _in_an_attribute(threading.local()),
        lambda: _in_an_attribute(type("Settings", (), {})),
        lambda: _in_an_attribute(type("Slotted", (), {"__slots__": ("k",)})()),
    ],
)
@pytest.mark.parametrize("passed", [False, True], ids=["captured", "passed"])
def test_state_in_any_place(place, passed):
    store, read = place()
    scale = ad.primitive(lambda x, *given: read() * x)
    scale.defvjp((lambda g, out, x, get: (get() * g, None)) if passed else lambda g, out, x: (read() * g,))

    def f(x):
        for k in (2.0, 3.0):
            store(k)
            x = scale(x, *[read] * passed)
        return x

    assert ad.grad(f)(1.0) == 6


@pytest.mark.parametrize("through", ["function", "module"])
def test_state_in_another_module(through):
    other = types.ModuleType("scales")
    exec("import math\nk = 0.0\ndef scaled(g):\n    return math.fabs(k) * g", vars(other))
    scaled = other.scaled
    rule = (lambda g: scaled(g)) if through == "function" else lambda g: other.scaled(g)
    scale = ad.custom_gradient(lambda x: (other.k * x, rule))

    def f(x):
        for other.k in (2.0, 3.0):
            x = scale(x)
        return x

    assert ad.grad(f)(np.float64(1.0)) == 6


class CachedSquare:
    def value(self, x):
        self.slope = 2 * x
        return x * x

    def as_custom_gradient(self):
        return ad.custom_gradient(lambda x: (self.value(x), lambda g: self.slope * g))

    def as_primitive(self):
        square = ad.primitive(self.value)
        square.defvjp(lambda g, out, x: (self.slope * g,))
        return square


@pytest.mark.parametrize("make", [CachedSquare.as_custom_gradient, CachedSquare.as_primitive])
def test_each_item_of_a_batch_has_its_own_state(make):
    square = make(CachedSquare())

    def f(x):
        return square(square(x))

    assert_array_equal(ad.vmap(ad.grad(f))(X), 4 * X**3)
    assert_array_equal(ad.vmap(WAYS["forward"](f))(X), 4 * X**3)
    assert_array_equal(ad.grad(lambda x: ad.vmap(f)(x).sum())(X), 4 * X**3)


def test_a_layer_that_is_used_twice_keeps_its_own_sums():
    square = Square()
    layer = ad.custom_gradient(square.forward)
    assert ad.grad(lambda x: layer(layer(x)))(2.0) == 32
    assert (square.total, *square.table, square.log, square.counts) == (9, 9, 9, [1, 8], {"backward": 2})
    assert square.cache == (4,)
    assert ad.jit(ad.grad(cached))(1.0) == 64


def test_sums_may_be_zeroed_between_the_passes():
    total, table = np.ones(1), np.ones(2)

    @ad.custom_gradient
    def spy(x):
        def backward(g):
            total[0] += g
            np.add.at(table, 1, g)
            return g

        return x, backward

    _, pull = ad.make_vjp(lambda x: 3 * spy(2 * spy(x)))(1.0)
    total[:] = table[:] = 0
    assert (pull(1.0), *total, *table) == (6, 9, 0, 9)


@pytest.mark.filterwarnings("error")
def test_a_rule_may_keep_tallies():
    seen, calls = np.zeros(1), 0

    @ad.custom_gradient
    def spy(x):
        nonlocal calls
        calls += 1

        def backward(g):
            nonlocal calls
            calls += 1
            seen[0] += g
            return g

        return x, backward

    assert ad.grad(lambda x: 3 * spy(2 * spy(x)))(1.0) == 6
    assert (seen[0], calls) == (9, 4)


@each_way
@pytest.mark.parametrize("quantize", [round, lambda x: np.where(x > 0, 1, -1), lambda x: x > 0])
def test_a_rule_that_integers_cannot_carry_is_refused(way, quantize):
    opaque = ad.primitive(quantize)
    opaque.defvjp(lambda g, out, x: (g,))
    for f in opaque, ad.custom_gradient(lambda x: (quantize(x), lambda g: g)):
        with pytest.raises(TypeError, match="Return floats"):
            way(lambda x, f=f: f(x) * x)(1.2)
    assert way(lambda x: ad.custom_gradient(lambda x: (quantize(x), lambda g: None))(x) * x)(1.2) == 1
    as_floats = ad.custom_gradient(lambda x: (1.0 * quantize(x), lambda g: g))
    assert way(lambda x: as_floats(x) * x)(1.25) == 2.25
