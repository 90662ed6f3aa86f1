"""`vmap` gives what a Python loop gives."""

from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import optree
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
import autodiff.numpy as anp
from autodiff.primitives.batch import Batch

RANDOM = np.random.default_rng(0)
X, W = RANDOM.normal(size=(5, 3)), RANDOM.normal(size=3)
CUBE = RANDOM.normal(size=(2, 3, 4))
Pair = namedtuple("Pair", "a b")


def loop(f):
    return lambda *stacks: optree.tree_map(
        lambda *parts: np.stack(parts), *[f(*[x[k].copy() for x in stacks]) for k in range(len(stacks[0]))]
    )


def same(got, expected):
    assert optree.tree_structure(got) == optree.tree_structure(expected)
    for a, b in zip(optree.tree_leaves(got), optree.tree_leaves(expected), strict=True):
        assert isinstance(a, (np.ndarray, np.generic))
        assert_allclose(a, b, rtol=1e-11, atol=1e-12, strict=True)


@pytest.fixture
def no_loop(monkeypatch):
    monkeypatch.delattr(Batch, "loop")


@pytest.mark.parametrize("in_axis", [0, 1, -1, np.int64(-3)])
@pytest.mark.parametrize("out_axis", [0, 2, -2])
def test_axes(in_axis, out_axis):
    expected = np.moveaxis(loop(lambda a: a @ a.T)(np.moveaxis(CUBE, in_axis, 0)), 0, out_axis)
    same(ad.vmap(lambda a: a @ a.T, in_axis, out_axis)(CUBE), expected)


def test_containers_take_an_axis_for_each_branch():
    def f(p, pair, name, *, scale):
        return {"y": scale * p["x"] * p["w"], "rest": [pair.a + pair.b[1], p["w"]], "name": name}

    in_axes = [{"x": 1, "w": None}, Pair(None, 0), None]
    out_axes = {"y": 1, "rest": (0, None), "name": None}
    got = ad.vmap(f, in_axes, out_axes)({"x": X.T, "w": W}, Pair(1.0, [X, 2 * X]), "text", scale=W)
    assert got.pop("name") == "text"
    same(got, {"y": (W * X * W).T, "rest": [1 + 2 * X, W]})


def test_dataclasses():
    @dataclass
    class Point:
        x: object
        w: object

    got = ad.vmap(lambda p: Point(p.x @ p.w, p.w), (Point(0, None),), Point(0, None))(Point(X, W))
    same([got.x, got.w], [X @ W, W])


def test_a_constant_output_is_repeated():
    same(ad.vmap(lambda x: (2.0, W, 1))(X), (np.full(5, 2.0), np.tile(W, (5, 1)), np.full(5, 1)))


def test_nested():
    same(ad.vmap(ad.vmap(np.dot, (None, 0)), (0, None))(X, X[:4]), X @ X[:4].T)
    same(ad.vmap(lambda a: ad.vmap(lambda b: a * b, out_axes=1)(W))(X), X[:, :, None] * W)
    same(ad.vmap(lambda a: ad.vmap(lambda b: a)(W))(X), np.repeat(X[:, None], 3, 1))


def fills_buffer(x):
    b = anp.zeros(4)
    b[1:] = x**2
    b[0] = b[1] * b[2]
    return b * b


def writes_through_views(x):
    y = np.outer(x, x)
    column, flat = y.T[1], y.reshape(-1)
    column *= x
    flat[::4] += np.sin(column)
    return y


def writes_to_argument(x):
    x[0] *= x[1]
    x += x[::-1]
    return x


def writes_by_mask(x):
    y = x * x
    y[x < 0] = x[0]
    y[np.array([True, False, True])] *= 2
    return y


def writes_at_mapped_place(x):
    y = anp.ones(3)
    y[np.argmax(x)] = x.sum()
    y[np.argmin(x)] *= x[0]
    return y


def scalar_loop(x):
    total, y = 0.0, np.zeros_like(x)
    for i in range(3):
        total += np.sin(x[i]) * (total + 1)
        y[i] = total
    return y


def keeps_an_element(x):
    y = 2 * x
    y[1] = 1.0
    first = y[0]
    y[0] = y[2] ** 2
    return first * y


@ad.custom_gradient
def cube(x):
    square = x * x
    return square * x, lambda g: 3 * square * g


@ad.custom_gradient
def plain_cube(x):
    values = np.array(x.tolist())
    return values**3, lambda g: 3 * values**2 * g


sine = ad.primitive(lambda x: np.sin(np.array(x.tolist())))
sine.defvjp(lambda g, out, x: (g * np.cos(x),))
plain_sine = ad.primitive(np.sin)
plain_sine.defvjp(lambda g, out, x: (np.array(g.tolist()) * np.cos(x.tolist()),))
plain_sine.defjvp(lambda ts, out, x: np.array(ts[0].tolist()) * np.cos(x.tolist()))
VARIABLE = ad.Variable(W)

FUNCTIONS = {
    f.__name__: f
    for f in (
        fills_buffer,
        writes_through_views,
        writes_to_argument,
        writes_by_mask,
        writes_at_mapped_place,
        scalar_loop,
        keeps_an_element,
        cube,
        plain_cube,
    )
} | {
    "primitive": sine,
    "plain rules": plain_sine,
    "smooth": lambda x: np.tanh(X @ x) * (x @ x),
    "sorted": lambda x: np.sort(x) * W,
    "stop_gradient": lambda x: x * ad.stop_gradient(x),
    "table": lambda x: anp.take(W, np.argmax(x)) * x,
    "variable": lambda x: VARIABLE * x * x,
    "mask of one length": lambda x: x[x < x.max()] ** 2,
    "solve": lambda x: np.linalg.solve(np.outer(x, x) + np.eye(3), x),
    "compiled": ad.jit(lambda x: np.sin(x) * x[0]),
}
every_function = pytest.mark.parametrize("f", FUNCTIONS.values(), ids=FUNCTIONS)


def gradient_of(f):
    return ad.grad(lambda x: np.sum(np.sin(f(x))))


@every_function
@pytest.mark.parametrize("size", [1, 3, 5])
def test_values_and_gradients_of_items(f, size):
    for g in (f, gradient_of(f)):
        given = X[:size].copy()
        same(ad.vmap(g)(given), loop(g)(X[:size]))
        rows = X[:size].copy()
        for row in rows:
            g(row)
        assert_array_equal(given, rows)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name != "mask of one length"])
def test_an_empty_batch_has_the_shapes_of_the_items(name):
    """The length of ``x[mask]`` depends on the data, so without an item it has no right answer."""
    for g in (FUNCTIONS[name], gradient_of(FUNCTIONS[name])):
        same(ad.vmap(g)(X[:0]), loop(g)(X)[:0])


@every_function
def test_derivatives_in_both_orders(f):
    same(gradient_of(ad.vmap(f))(X), loop(gradient_of(f))(X))
    expected = loop(lambda x, v: ad.jvp(f, x, v))(X, X[::-1])
    same(ad.jvp(ad.vmap(f), X, X[::-1]), expected)
    same(ad.vmap(lambda x, v: ad.jvp(f, x, v))(X, X[::-1]), expected)
    same(ad.vmap(lambda v: ad.jvp(f, W, v))(X), loop(lambda v: ad.jvp(f, W, v))(X))


@every_function
def test_nested_batches(f):
    stacks = np.stack([X, -X])
    same(ad.vmap(ad.vmap(gradient_of(f)))(stacks), loop(loop(gradient_of(f)))(stacks))


@every_function
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_jacobians_of_items(f, mode):
    expected = loop(lambda x: np.stack([ad.jvp(f, x, e)[1] for e in np.eye(3)], -1))(X)
    same(ad.vmap(ad.jacobian(f, mode=mode))(X), expected)
    same(ad.jacobian(f, mode=mode)(X[0]), expected[0])


@every_function
def test_jit_in_both_orders(f):
    g = gradient_of(f)
    for mapped in (ad.jit(ad.vmap(g)), ad.vmap(ad.jit(g))):
        for x in (X, -X, X[::-1]):
            same(mapped(x), loop(g)(x))


def test_tapes_in_both_orders():
    w = ad.Variable(W)

    def gradient(x):
        with ad.GradientTape() as tape:
            y = np.sin(w @ x)
        return tape.gradient(y, w)

    expected = np.cos(X @ W)[:, None] * X
    same(ad.vmap(gradient)(X), expected)
    with ad.GradientTape(persistent=True) as tape:
        y = ad.vmap(lambda x: np.sin(w @ x))(X)
    same(tape.gradient(y, w), expected.sum(0))
    same(tape.jacobian(y, w), expected)
    same(ad.vmap(lambda g: tape.gradient(y, w, g))(np.eye(5)), expected)


def test_a_mapped_variable():
    w = ad.Variable(X)
    [(gradient, _)] = ad.implicit_grad(lambda: ad.vmap(lambda x: x @ x)(w).sum())()
    same(gradient, 2 * X)


def test_closures_over_outer_nodes():
    def f(w):
        return ad.vmap(lambda x: (w @ x) ** 2)(X).sum() + ad.vmap(lambda x: w)(X).sum()

    same(ad.grad(f)(W), 2 * X.T @ X @ W + 5)
    same(ad.hessian(f)(W), 2 * X.T @ X)
    same(ad.vmap(lambda x: ad.grad(lambda w: (w @ x) ** 2)(W))(X), 2 * (X @ W)[:, None] * X)


def test_a_custom_rule_is_kept():
    clipped = ad.custom_gradient(lambda x: (x, lambda g: np.clip(g, -1, 1)))
    same(ad.vmap(ad.grad(lambda x, c: c * clipped(x)), (None, 0))(1.0, 3 * W), np.clip(3 * W, -1, 1))
    same(ad.grad(lambda x: 3 * W @ ad.vmap(clipped)(x))(W), np.clip(3 * W, -1, 1))


def test_results_share_no_memory():
    results = [*ad.vmap(lambda x, w: (x, x, x[::-1], w, w, w), (0, None), (0, 0, 0, 0, None, None))(X, W)]
    for k, result in enumerate(results):
        assert result.flags.writeable
        assert not any(np.shares_memory(result, other) for other in [X, W, *results[:k]])


@pytest.mark.parametrize("function", [np.argmax, np.argmin, np.argsort, np.any, np.all, np.count_nonzero])
@pytest.mark.parametrize("size", [0, 2])
def test_indices_and_truths_need_no_loop(function, size, no_loop):
    calls = [
        function,
        lambda a: function(a, 0),
        lambda a: function(a=a, axis=-1),
        lambda a: function(a, None),
    ]
    calls += [lambda a: function(a[0, 0], None), lambda a: function(a.T, None)]
    if function is not np.argsort:
        calls += [lambda a: function(a, keepdims=True), lambda a: function(a, axis=1, keepdims=True)]
    if function in (np.any, np.all, np.count_nonzero):
        calls += [lambda a: function(a, (-1, 0)), lambda a: function(a, ())]
    items = CUBE if "arg" in function.__name__ else CUBE > 0
    for call in calls:
        assert_array_equal(ad.vmap(call)(items[:size]), loop(call)(items)[:size], strict=True)


def test_a_second_array_goes_by_the_loop():
    def f(a):
        return np.any(a > 0, axis=0, where=a < 1), np.all(CUBE[0] > 0, axis=1, where=a > 1)

    assert_array_equal(np.hstack(ad.vmap(f)(CUBE)), np.hstack(loop(f)(CUBE)))


def writes_too_much(x):
    x[0] = x[:2]


@pytest.mark.parametrize(
    "f",
    [
        *(np.linalg.inv, np.linalg.det, np.linalg.cholesky, np.linalg.svdvals, np.linalg.slogdet),
        lambda x: np.linalg.solve(x, x),
        lambda x: x[0] @ np.eye(3),
        lambda x: np.matmul(x[0], x[1]),
        lambda x: np.argmax(x, axis=-2),
        lambda x: x[:1] @ x,
        lambda x: x[3],
        lambda x: x[0, 0],
        lambda x: x + np.ones(2),
        writes_too_much,
    ],
)
def test_what_fails_for_an_item_fails_alike_for_a_batch(f):
    with pytest.raises((ValueError, IndexError)) as alone:
        f(np.ones(3))
    with pytest.raises(alone.type) as together:
        ad.vmap(f)(np.eye(3))
    assert str(together.value) == str(alone.value)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
def test_inner_products_keep_their_dtype(dtype):
    items = (X > 0).astype(dtype)
    assert_array_equal(ad.vmap(np.matmul)(items, items), loop(np.matmul)(items, items), strict=True)


def test_the_items_cannot_write_to_an_argument_that_they_share():
    def accumulate(total, x):
        total += x

    with pytest.raises(TypeError, match="share"):
        ad.grad(lambda w: ad.vmap(accumulate, (None, 0))(w[:], X))(W)


def store_a_truth(x):
    np.zeros(3, bool)[0] = x[0] > 0


def store_an_element(x):
    np.zeros(3)[0] = x[0]


def store_in_plain_array(x):
    np.zeros(3)[:] = x


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x if x[0] > 0 else -x, "np.where"),
        (lambda x: float(x[0]), "one for each item"),
        (lambda x: x[x > 0], "shapes differ"),
        (lambda x: ad.Variable(W).assign(x), "Variable"),
        (store_a_truth, "one for each item"),
        (store_an_element, "autodiff.numpy.zeros"),
        (store_in_plain_array, "autodiff.numpy.zeros"),
        (lambda x: W[np.argmax(x)], "autodiff.numpy.take"),
    ],
)
def test_what_must_be_the_same_for_all_items(f, message):
    with pytest.raises(TypeError, match=message):
        ad.vmap(f)(X)
    same(ad.vmap(np.sum)(X), X.sum(1))


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((X, W), {}, r"batch sizes that differ: \[5, 3\]"),
        ((X, 1.0), {}, "Give None in in_axes"),
        ((X, X), {"in_axes": 2}, "axis 2"),
        ((X, X), {"in_axes": None}, "no array"),
        ((X, X), {"in_axes": (0,)}, "in_axes must"),
        ((X, X), {"in_axes": (0, (0, 0))}, "in_axes must"),
        ((X, X), {"in_axes": 1.0}, "in_axes must"),
        ((X, X), {"in_axes": True}, "in_axes must"),
        ((X, X), {"out_axes": (0, 0)}, "out_axes must"),
        ((X, X), {"out_axes": 2}, "out_axes"),
        ((X, X), {"out_axes": None}, "differs between the items"),
        ((X, np.array(list("abcde"))), {}, "numbers"),
    ],
)
def test_bad_axes(args, options, message):
    with pytest.raises(ValueError, match=message):
        ad.vmap(np.add, **options)(*args)


def test_a_mapped_value_that_escapes_is_refused():
    def f(y):
        def write(a):
            y[0] = a[0]
            return a

        ad.vmap(write)(np.ones((4, 3)))
        return np.sum(y)

    with pytest.raises(TypeError, match="used after it ended"):
        ad.grad(f)(np.ones(3))


def test_an_integer_buffer_takes_mapped_writes():
    def signs(x):
        counts = np.zeros_like(x, int, shape=2)
        counts[0], counts[1] = np.sum(x < 0), np.sum(x > 0)
        return counts

    assert ad.vmap(signs)(np.array([[1.0, -1.0, 2.0], [0.0, -3.0, -4.0]])).tolist() == [[1, 2], [2, 0]]
