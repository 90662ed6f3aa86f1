"""Checkpoints against closed forms, complex steps, and the same steps run with no checkpoint."""

import re
import tracemalloc
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from math import comb
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
import autodiff.numpy as anp
from tests.engines import kernels_at_once

X = np.array([0.3, -0.7, 1.1])
V = np.array([1.0, 0.5, -2.0])


def plain(step, state, steps, snapshots):
    for i in range(steps):
        state = step(state, i)
    return state


def each_step(step, state, steps, snapshots):
    return plain(ad.checkpoint(step), state, steps, snapshots)


def nested(step, state, steps, snapshots):
    def pair(state, i):
        count = min(2, steps - 2 * i)
        return ad.checkpointed_loop(lambda s, j: ad.checkpoint(step)(s, 2 * i + j), state, count, 1)

    return ad.checkpointed_loop(pair, state, (steps + 1) // 2, snapshots)


LOOPS = [ad.checkpointed_loop, each_step, nested]
Pair = namedtuple("Pair", "u v")


def captured(loop, x):
    model = SimpleNamespace(w=np.cos(x), late=x * x)

    def step(s, i):
        return np.sin(s * model.w) + (model.late if i == 4 else 0.1 * i)

    return np.sum(loop(step, x, 7, 2) ** 2)


def scalars(loop, x):
    a, b = x[0] * x[1], np.sin(x[2])
    return loop(lambda s, i: np.sin(s * (a * b + 2 * a)) + x[i % 3] * -b + s * s / 9, 0.5, 6, 2)


def containers(loop, x):
    def step(s, i):
        u, v = s["pair"]
        return {
            "pair": Pair(v, np.sin(u) * x + s["n"]),
            "n": s["n"] + 1,
            "name": s["name"],
            "k": s["k"][::-1],
        }

    end = loop(step, {"pair": Pair(x, np.ones(3)), "n": 0, "name": "run", "k": np.arange(3)}, 5, 2)
    assert (end["n"], type(end["n"]), end["name"], end["k"].dtype.kind) == (5, int, "run", "i")
    return np.sum(end["pair"].u[end["k"]] * end["pair"].v)


def writes(loop, x):
    def step(s, i):
        u, log, count = s
        u[1:] += 0.3 * np.sin(u[:-1])
        u *= np.cos(x)
        count[0] += 1
        log[i] = u[0] * u[2] * count[0]
        return s

    u, log, _ = loop(step, (1.0 * x, anp.zeros(5, x.dtype), np.zeros(1, int)), 5, 2)
    return np.sum(u * u) + np.sum(log**2)


def written_later(loop, x):
    w = 1.0 * x
    w[0] = x[1] * x[2]
    y = loop(lambda s, i: np.sin(s * w[0]) * w[1:].sum() + w[2], x, 4, 2)
    w[0] = 5.0
    w[1:] *= x[:2]
    return np.sum(y * w)


def only_elements_written_later(loop, x):
    w = 1.0 * x
    w[0] = x[1] * x[2]
    y = loop(lambda s, i: np.sin(s * w[0]), x, 4, 2)
    w[0] = 5.0
    return np.sum(y * w)


def rebound(loop, x):
    y = x
    for w in (x * x, np.cos(x)):
        y = loop(lambda s, i: np.sin(s * w), y, 3, 1)  # noqa: B023
    return np.sum(y)


def aliases(loop, x):
    def step(s, i):
        s[0][0] = s[1][1] * s[1][2]
        y = np.sin(s[1])
        return y, y

    y = 1.0 * x
    return np.sum(loop(step, (y, y), 3, 2)[1] ** 2)


def passed_through(loop, x):
    w = x * x
    a, b, _ = loop(lambda s, i: (s[1] * s[0], w, np.exp(s[2])), (x, x + 1, x / 9), 3, 2)
    return np.sum(a * b)


PROGRAMS = [captured, scalars, containers, writes, written_later, only_elements_written_later, rebound]
PROGRAMS += [aliases, passed_through]


def by_tape(f):
    def gradient(x):
        with ad.GradientTape(persistent=True) as tape:
            x = tape.watch(x)
            y = f(x)
            tape.gradient(y, x)
        return tape.gradient(y, x)

    return gradient


def forward(f):
    return lambda x: ad.jvp(f, x, V)[1]


def reverse(f):
    return lambda x: ad.grad(f)(x) @ V


FIRST = {
    "grad": ad.grad,
    "tape": by_tape,
    "columns": lambda f: ad.jacobian(f, mode="forward"),
    "rows": lambda f: lambda x: ad.jacobian(lambda x: f(x) * np.ones(2), mode="reverse")(x)[1],
    "lazy": lambda f: lambda x: (ad.Jacobian(f, x) @ np.eye(3))[0],
    "vmap of grad": lambda f: lambda x: ad.vmap(ad.grad(f))(np.stack([2 * x, x]))[1],
    "grad of vmap": lambda f: ad.grad(lambda x: ad.vmap(f)(np.stack([2 * x, x]))[1]),
}


@pytest.mark.parametrize("way", FIRST)
@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_gradient_matches_the_complex_step(program, loop, way):
    expected = [program(plain, X + 1e-30j * unit).imag / 1e-30 for unit in np.eye(3)]
    assert_allclose(FIRST[way](lambda x: program(loop, x))(X), expected, rtol=1e-11)


@pytest.mark.parametrize("outer", [forward, reverse])
@pytest.mark.parametrize("inner", [forward, reverse])
@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_second_order(program, loop, inner, outer):
    expected = forward(forward(lambda x: program(plain, x)))(X)
    assert_allclose(outer(inner(lambda x: program(loop, x)))(X), expected, rtol=1e-10)


@pytest.mark.parametrize("loop", LOOPS)
def test_jit_hessian_and_double_backward(loop):
    def f(x):
        return captured(loop, x)

    def reference(x):
        return captured(plain, x)

    assert f(X) == reference(X)
    for compiled in (ad.jit(ad.grad(f)), ad.grad(ad.jit(f))):
        for x in (X, 2 * X):
            assert_allclose(compiled(x), ad.grad(reference)(x))
    assert_allclose(ad.hessian(f)(X), ad.hessian(reference)(X))
    assert_allclose(ad.jvp(f, X, V, method="double_backward")[1], forward(reference)(X))
    assert_allclose(ad.sparse_jacobian(f)(X).toarray()[0], ad.grad(reference)(X))


@pytest.mark.parametrize("loop", LOOPS)
def test_captures_of_different_levels(loop):
    def slope(a):  # d/db of (a b)^4 at b = 3
        return ad.grad(lambda b: loop(lambda s, i: s * a * b, 1.0, 4, 2))(3.0)

    assert_allclose(ad.grad(slope)(2.0), 16 * 2.0**3 * 3.0**3)
    assert_allclose(ad.jvp(slope, 2.0)[1], 16 * 2.0**3 * 3.0**3)


@cache
def fewest_advances(steps, snapshots):
    if steps == 1:
        return 0
    if snapshots == 1:
        return steps * (steps - 1) // 2
    return min(
        m + fewest_advances(m, snapshots) + fewest_advances(steps - m, snapshots - 1) for m in range(1, steps)
    )


@pytest.mark.parametrize("snapshots", [0, 1, 2, 3, 5, 50])
def test_the_schedule_is_optimal(snapshots):
    calls = []

    def double(x, i):
        calls.append(i)
        return 2 * x

    for steps in [*range(1, 23), 36, 37]:
        calls.clear()
        assert ad.grad(ad.checkpointed_loop, 1)(double, 1.0, steps, snapshots) == 2.0**steps
        assert len(calls) == fewest_advances(steps, max(snapshots, 1)) + steps


def test_a_long_loop_meets_the_binomial_bound_and_finds_a_late_capture():
    calls = []

    def f(a):
        return ad.checkpointed_loop(lambda x, i: calls.append(i) or (x * a if i == 1500 else x), a, 1600, 60)

    assert ad.grad(f)(3.0) == 6.0
    assert len(calls) == 2 * 1600 - comb(62, 61) + 1600


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: lambda x: ad.vmap(f)(x[None])[0]])
def test_memory_is_that_of_the_snapshots(wrap):
    x = np.linspace(0, 1, 20_000)
    gradient = ad.grad(wrap(lambda x: ad.checkpointed_loop(lambda s, i: np.sin(s), x, 100, 5).sum()))
    with ad.GradientTape():  # keeps the compiler, and its memory, out of the measurement
        tracemalloc.start()
        gradient(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 25 * x.nbytes


def test_no_steps_and_the_initial_state_is_left_alone():
    assert ad.grad(lambda x: ad.checkpointed_loop(lambda s, i: 2 * s, x, 0, 3))(1.0) == 1.0
    x = X.copy()
    assert_allclose(ad.checkpointed_loop(lambda s, i: s.__imul__(2), x, 3, 1), 8 * X)
    assert_array_equal(x, X)


def test_keywords_and_writes_reach_the_caller():
    @ad.checkpoint
    def scale(y, *, by, counts):
        y *= by
        counts += 1
        return y

    def f(x):
        y, counts = 1.0 * x, np.zeros(2)
        assert scale(y, by=x, counts=counts) is y
        return np.sum(y) * counts[0]

    assert_allclose(ad.grad(f)(X), 2 * X)


def test_changes_to_containers_reach_the_caller():
    @dataclass
    class Body:
        place: float
        trail: list

    @ad.checkpoint
    def move(world):
        body = world["body"]
        body.trail.append(body.place)
        body.place = body.place * world["speed"]
        world["steps"] = world.get("steps", 0) + 1

    def f(x):
        body = Body(x, [])
        world = {"body": body, "speed": x}
        move(world)
        move(world)
        assert world["steps"] == 2 and world["body"] is body
        return body.place + sum(body.trail)

    assert ad.grad(f)(2.0) == 12 + 4 + 1


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("before", [False, True])
@pytest.mark.parametrize("after", [False, True])
def test_a_captured_view_of_an_array_that_is_written_to(depth, before, after):
    def f(x):
        w = 1.0 * x
        part = w[:2]
        if before:
            w[0] = 3 * x[0]
        step = lambda s: s * part * part[0] * part[::-1][0]
        for _ in range(depth):
            step = ad.checkpoint(step)
        y = step(x[1:])
        if after:
            w[1] = x[2]
            w[0] = 5.0
        return y.sum()

    (a, b, c), k = X, 3 if before else 1
    slope = np.array([2 * k * a * b * b + b * b * c, 2 * k * a * a * b + 2 * a * b * c, a * b * b]) * k
    assert_allclose(ad.grad(f)(X), slope)
    assert_allclose(ad.grad(lambda xs: ad.vmap(f)(xs).sum())(np.stack([X, X])), [slope, slope])
    assert_allclose(ad.hessian(f)(X) @ X, 3 * slope)  # it is homogeneous of degree 4


def test_captures_that_cannot_be_restored_are_errors():
    def outer_level(x):
        w = 1.0 * x
        pullback = ad.make_vjp(ad.checkpoint(lambda s: s * w))(X)[1]
        w *= 2
        return pullback().sum()

    with pytest.raises(RuntimeError, match="did not reproduce"):
        ad.grad(outer_level)(X)


@pytest.mark.parametrize("loop", LOOPS)
def test_a_pullback_outlives_an_outer_differentiation(loop):
    with ad.GradientTape() as outer:
        w = outer.watch(X)
        pullback = ad.make_vjp(lambda b: loop(lambda s, i: s * np.mean(w) * b, b, 3, 2))(2.0)[1]
    assert_allclose(pullback(), 4 * (2 * X.mean()) ** 3)


@pytest.mark.parametrize("loop", LOOPS)
def test_variables_keep_the_value_that_was_read(loop):
    w, frozen = ad.Variable(2.0), ad.Variable([3.0], trainable=False)
    with ad.GradientTape() as outer:
        with ad.GradientTape(persistent=True) as tape:
            y = loop(lambda s, i: s * w * frozen[0], 1.0, 3, 2)
        w.assign(7.0)
        frozen.assign([0.0])
        slope = tape.gradient(y, w)
    assert slope == tape.gradient(y, w) == 27 * 3 * 4
    assert outer.gradient(slope, w) == 27 * 6 * 2
    assert tape.watched_variables() == [w]


@pytest.mark.parametrize("loop", LOOPS)
def test_a_variable_that_holds_a_tracked_value(loop):
    w = ad.Variable(0.0)
    with ad.GradientTape() as tape:
        x = tape.watch(3.0)
        w.assign(x * x)
        y = loop(lambda s, i: s * w, 1.0, 2, 1)
    assert tape.gradient(y, [x, w]) == [108.0, 18.0]


@pytest.mark.parametrize("loop", LOOPS)
def test_stopping_inside_a_step(loop):
    with ad.GradientTape() as tape:
        x = tape.watch(2.0)

        def step(s, i):
            with tape.stop_recording():
                a = s * s / s
            with ad.stop_recording():
                b = x * 1
            return s * a * b / ad.stop_gradient(x)

        y = loop(step, x, 2, 1)
    assert tape.gradient(y, x) == 8.0


def test_a_pullback_serves_many_calls_and_threads():
    pullback = ad.make_vjp(lambda x: scalars(nested, x))(X)[1]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(pullback, np.arange(12.0)))
    assert_allclose(results, np.outer(np.arange(12.0), ad.grad(lambda x: scalars(plain, x))(X)))


def test_recomputation_has_the_conventions_of_the_first_run():
    with ad.conventions(abs_at_zero=1.0):
        pullback = ad.make_vjp(ad.checkpoint(np.abs))(0.0)[1]
    assert pullback(1.0) == 1.0


def test_compiled_code_inner_gradients_and_nan_raise_no_false_alarm():
    force, squash = ad.grad(lambda q: np.sum(np.cos(q) * np.exp(q / 9))), ad.jit(lambda q: np.tanh(q) / 3)

    def f(loop, x):
        state = (x, x * np.nan)
        return loop(lambda s, i: (s[0] + squash(force(s[0])) * squash(X), s[1] + 1), state, 30, 3)[0].sum()

    assert_allclose(ad.grad(f, 1)(ad.checkpointed_loop, X), ad.grad(f, 1)(plain, X))


@pytest.mark.parametrize("loop", LOOPS)
def test_a_step_that_changes_is_an_error(loop):
    random, calls = np.random.default_rng(0), []
    steps = [
        lambda s, i: s + 1e-13 * random.normal(size=3),
        lambda s, i: calls.append(i) or s * len(calls),
        lambda s, i: calls.append(i) or np.roll(s, len(calls)),
    ]
    for step in steps:
        with pytest.raises(RuntimeError, match="did not reproduce its first result"):
            ad.grad(lambda x: loop(step, x, 4, 2).sum())(np.zeros(3))  # noqa: B023


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("size", [1, 5000])
def test_a_changed_constant_is_an_error_even_if_the_result_is_the_same(size, loop):
    k = np.full(size, 2.0)
    pullback = ad.make_vjp(lambda x: loop(lambda s, i: k * s, x, 3, 1))(np.zeros(size))[1]
    k[-1] = 5.0
    with pytest.raises(RuntimeError, match="did not reproduce"):
        pullback()


def test_effects_that_cannot_be_kept_are_errors():
    w, kept = ad.Variable(1.0), []
    with pytest.raises(RuntimeError, match="assigns to a Variable"):
        ad.grad(ad.checkpoint(lambda x: x * w.assign_add(1.0)))(1.0)
    assert w.value == 1.0
    with pytest.raises(RuntimeError, match="used after its step"):
        ad.grad(lambda x: ad.checkpoint(lambda y: kept.append(y * y))(x) or kept[0] * x)(1.0)
    with pytest.raises(ValueError, match="shares memory"):
        ad.grad(lambda x: ad.checkpoint(lambda a, b: a.__imul__(2)[0] * b[0])(x, x[1:]))(X)


def test_the_tape_goes_on_after_a_step_raises():
    def f(x):
        with pytest.raises(ZeroDivisionError):
            ad.checkpointed_loop(lambda s, i: s * x * (1 / (2 - i)), x, 4, 2)
        return x * np.sin(x)

    assert_allclose(ad.grad(f)(1.0), np.sin(1.0) + np.cos(1.0))


@pytest.mark.parametrize(
    ("steps", "snapshots", "error", "message"),
    [
        (-1, 2, ValueError, "steps must not be negative"),
        (3, -2, ValueError, "snapshots must not be negative"),
        (2.5, 2, TypeError, "steps must be an integer"),
        (3, None, TypeError, "snapshots must be an integer"),
        (3, 2, TypeError, "returned None at step 0"),
    ],
)
def test_bad_input(steps, snapshots, error, message):
    with pytest.raises(error, match=message):
        ad.checkpointed_loop(lambda s, i: None, 1.0, steps, snapshots)


def _block(h, w):
    for _ in range(8):
        h = np.sin(w * h) + np.roll(h, 1)
    return h


def _by_arguments(w, x, wrap):
    for _ in range(8):
        x = wrap(_block)(x, w)
    return np.sum(x)


def _by_closure(w, x, wrap):
    return sum(wrap(lambda k=k: np.sum(_block(x + k, w)))() ** 2 for k in range(8))


def _as_a_loop(w, x, wrap):
    if wrap is not ad.checkpoint:
        return _by_arguments(w, x, wrap)
    return np.sum(ad.checkpointed_loop(lambda h, i: _block(h, w), x, 8, 3))


@pytest.mark.parametrize("f", [_by_arguments, _by_closure, _as_a_loop])
@pytest.mark.parametrize("tier", [nullcontext, kernels_at_once], ids=["interpreter", "kernels"])
@pytest.mark.filterwarnings("error")
def test_memory_is_saved_under_jit(f, tier):
    x, workspaces = np.linspace(0, 1, 5000), []
    for wrap in (ad.checkpoint, lambda f: f):
        with tier():
            compiled = ad.jit(ad.grad(partial(f, wrap=wrap)))
            found = [compiled(w, x) for w in (0.01, 0.02, 0.03)]
        assert_allclose(found[-1], f(0.03 + 1e-30j, x, lambda f: f).imag * 1e30, 1e-9)
        workspaces.append(int(re.search(r"(\d+) bytes of workspace", compiled.report())[1]))
    assert workspaces[0] < 0.5 * workspaces[1]


def test_a_result_that_is_a_view_of_an_argument_stays_one():
    def f(x, wrap):
        y = x * x
        head, total = wrap(lambda v: (v[:2].reshape(2, 1), v.sum()))(y)
        head[0] *= 3
        y[1] *= 5
        return y.sum() + head.sum() + total

    x = np.array([1.0, 2.0, 3.0])
    assert ad.grad(f)(x, ad.checkpoint).tolist() == (2 * x * [7, 11, 2]).tolist()
