"""Gradient tapes, and the Variables that they watch."""

import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.scipy.integrate import odeint
from tests.transforms.ways import WAYS


def test_sources_may_be_containers_intermediates_and_repeats():
    w = ad.Variable(np.float32([1, 2]))
    with ad.GradientTape() as tape:
        p = tape.watch({"x": 3, "name": "text"})
        h = w * p["x"]
        y = np.sum(h * h)
    by_p, by_h, by_w, again = tape.gradient(y, (p, h, w, w))
    assert (by_p, by_h.tolist()) == ({"x": 30, "name": None}, [6, 12])
    assert_array_equal(by_w, np.float32([18, 36]), strict=True)
    assert not np.shares_memory(by_w, again)


def test_several_targets_and_their_cotangents():
    with ad.GradientTape() as tape:
        z = tape.watch(1 + 2j)
        targets = [z * z, np.abs(z) ** 2]
    assert_allclose(tape.gradient(targets, z, [1j, None]), 1j * (2 - 4j) + (2 + 4j))


def test_a_watched_source_means_its_value_when_watched():
    start = np.array([1.0, 2.0])
    with ad.GradientTape() as tape:
        x = tape.watch(start)
        x *= 3
        x[0] = x[0] * x[1]
        y = np.sum(x)
    assert (tape.gradient(y, x).tolist(), start.tolist()) == ([18, 12], [1, 2])


@pytest.mark.parametrize("part", [lambda h: h, lambda h: h[1:]], ids=["array", "view"])
def test_so_does_a_watched_intermediate(part):
    with ad.GradientTape() as tape:
        h = tape.watch(part(2 * tape.watch(np.ones(2))))
        h *= 3
        y = np.sum(h)
    assert set(tape.gradient(y, h)) == {3}


def test_a_view_of_a_written_array_is_a_source():
    with ad.GradientTape() as tape:
        h = 2 * tape.watch(np.ones(20))
        h[0] = 5
        view = h[:2]
        y = np.sum(view * view)
    assert_array_equal(tape.gradient(y, view), [10, 4])


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("retain", [None, False, True])
def test_retention(persistent, retain):
    w = ad.Variable(3.0)
    with ad.GradientTape(persistent) as tape:
        y = w * w
    assert tape.gradient(y, w, retain_graph=retain) == 6
    if persistent if retain is None else retain:
        assert tape.gradient(y, w) == 6
    else:
        with pytest.raises(RuntimeError, match="persistent=True"):
            tape.gradient(y, w)


def test_unconnected():
    w, unused = ad.Variable(3.0), ad.Variable([1.0], name="idle")
    with ad.GradientTape() as tape:
        y = w * w
    with pytest.raises(ValueError, match="idle"):
        tape.gradient(y, [w, unused], unconnected="raise")
    assert tape.gradient(y, [w, unused], unconnected="none", retain_graph=True) == [6, None]
    assert_array_equal(tape.gradient(y, unused), np.zeros(1), strict=True)


@pytest.mark.parametrize("automatic", [False, True])
def test_what_is_watched_and_in_what_order(automatic):
    a, b = ad.Variable(2.0, name="a"), ad.Variable(3.0, name="b")
    frozen, chosen = ad.Variable(5.0, False), ad.Variable(7.0, False, "chosen")
    with ad.GradientTape(watch_accessed_variables=automatic) as tape:
        tape.watch(chosen)
        assert type(frozen * a.value) is np.float64
        y = b * a * frozen * chosen
    assert [v.name for v in tape.watched_variables()] == ["chosen", "b", "a"][: 3 if automatic else 1]
    assert tape.gradient(y, [chosen, a, frozen], unconnected="none") == [30, 105 if automatic else None, None]


def test_reset_and_reentry():
    w = ad.Variable(3.0)
    with ad.GradientTape(persistent=True) as tape:
        old = w * w
        tape.reset()
        assert tape.watched_variables() == []
        y = old * w
    with tape:
        z = y * w
    assert (tape.gradient(y, w), tape.gradient(z, w)) == (9, 54)
    with pytest.raises(ValueError, match="never saw"):
        tape.gradient(old, w)


def test_pausing_one_tape_or_all():
    w = ad.Variable(2.0)
    with ad.GradientTape() as outer, ad.GradientTape() as inner:
        with inner.stop_recording():
            a = w * 1
        with ad.stop_recording():
            b = w * 1
        y = w * a * b * ad.stop_gradient(w)
    assert (inner.gradient(y, w), outer.gradient(y, w)) == (8, 16)


def test_third_order_in_a_variable():
    w = ad.Variable(2.0)
    with ad.GradientTape() as third:
        with ad.GradientTape() as second:
            with ad.GradientTape() as first:
                y = w**3 * w
            slope = first.gradient(y, w)
        bend = second.gradient(slope, w)
    assert third.gradient(bend, w) == 48


@pytest.mark.parametrize("order", [1, -1])
def test_nested_tapes_may_watch_in_either_order(order):
    x = np.array([2.0])
    with ad.GradientTape() as outer:
        with ad.GradientTape() as inner:
            for tape in (outer, inner)[::order]:
                x = tape.watch(x)
            y = x**3
        slope = inner.gradient(y, x)
    assert outer.gradient(slope, x) == 12


def test_the_outer_tape_cannot_go_first():
    w = ad.Variable(2.0)
    with ad.GradientTape() as outer, ad.GradientTape() as inner:
        y = outer.gradient(w**3, w) + w
    with pytest.raises(TypeError, match="inner tape"):
        inner.gradient(y, w)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_variables_and_transforms_nest_both_ways(way):
    w = ad.Variable(3.0)
    assert ad.implicit_grad(way(lambda x: w * w * x * x))(2.0)[0][0] == 24
    assert way(lambda x: ad.implicit_grad(lambda: w * w * x * x)()[0][0])(2.0) == 24


def test_an_assignment_does_not_disturb_what_was_recorded():
    w = ad.Variable([3.0])
    with ad.GradientTape(persistent=True) as tape:
        before = w * w
        w.assign([5.0])
        after = w * w
    w.assign([0.0])
    assert (tape.gradient(before, w), tape.gradient(after, w)) == (6, 10)


def test_the_chain_rule_leads_through_an_update():
    w = ad.Variable(3.0)
    with ad.GradientTape() as tape:
        w.assign_add(w * w)
        y = w * w
    assert tape.gradient(y, w) == 2 * 12 * 7


def test_a_variable_is_a_source_apart_from_what_was_assigned_to_it():
    w = ad.Variable(0.0)
    with ad.GradientTape() as tape:
        x = tape.watch(3.0)
        w.assign(x)
        y = w * w * x
    assert tape.gradient(y, [w, x]) == [18, 27]


def test_threads_share_a_variable_but_no_tape():
    w = ad.Variable(3.0)
    with ad.GradientTape() as tape, ThreadPoolExecutor(3) as pool:
        pairs = list(pool.map(ad.implicit_grad(lambda k: k * w * w), range(20)))
    assert [pair[0][0] for pair in pairs] == list(range(0, 120, 6))
    assert tape.watched_variables() == []


def test_jacobian():
    w = ad.Variable([2.0, 3.0])
    with ad.GradientTape() as tape:
        y = w * w[0]
    assert_array_equal(tape.jacobian(y, w), [[4, 0], [3, 2]])


def test_implicit_gradients():
    a, b = ad.Variable(2.0), ad.Variable([3.0, 4.0])
    both = ad.implicit_value_and_grad(lambda s: (b * a * s, 1.0))
    value, ((by_b, first), (by_a, second)) = both(2.0, output_gradients=([1, 0], None))
    assert (type(value[0]), value[0].tolist(), by_b.tolist(), by_a) == (np.ndarray, [12, 16], [4, 0], 6)
    assert first is b
    assert second is a


def test_implicit_gradient_of_the_variable_itself():
    w = ad.Variable([2.0])
    assert ad.implicit_grad(lambda: w)()[0][0] == 1


MISUSES = [
    (lambda tape, x, y: tape.gradient(y + 1, x), "never saw the target"),
    (lambda tape, x, y: tape.gradient(y, np.ones(2)), r"x = tape.watch\(x\)"),
    (lambda tape, x, y: tape.gradient(y, x, np.ones(3)), "output_gradients must have shape"),
    (lambda tape, x, y: tape.gradient(None, x), "target"),
    (lambda tape, x, y: tape.gradient(y, x, unconnected="skip"), "unconnected"),
    (lambda tape, x, y: tape.watch(np.ones(2)), "block"),
    (lambda tape, x, y: tape.watch(ad.Variable(1.0)), "block"),
]


@pytest.mark.parametrize("misuse, message", MISUSES)
def test_misuse_is_named_and_leaves_the_tape_whole(misuse, message):
    with ad.GradientTape() as tape:
        x = tape.watch(np.ones(2))
        y = x * x
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        misuse(tape, x, y)
    assert_array_equal(tape.gradient(y, x), [2, 2])


def test_an_object_array_is_refused_as_a_source():
    with ad.GradientTape() as tape:
        x = tape.watch(np.array([1.0, 2.0]))
        boxed, stacked = np.array([x[0], x[1]]), np.stack([x[0], x[1]])
        y = boxed @ boxed + stacked @ stacked
    with pytest.raises(TypeError, match="object array"):
        tape.gradient(y, boxed)
    assert list(tape.gradient(y, stacked)) == [2, 4]


@pytest.mark.filterwarnings("error")
def test_gradients_inside_the_block_are_quiet_if_unused_or_declared_constant():
    with ad.GradientTape(persistent=True) as tape:
        x = tape.watch(np.array([3.0, 4.0]))
        y = 0.5 * x * x
        with tape.stop_recording():
            slope = tape.gradient(y, x)
        assert_allclose(tape.gradient(slope * x, x), [3, 4])
        assert_allclose([tape.gradient(y[k], x) for k in range(2)], np.diag([3, 4]))


@ad.custom_gradient
def custom_cube(x):
    return x**3, lambda g: 3 * x**2 * g


primitive_cube = ad.primitive(lambda x: x**3)
primitive_cube.defvjp(lambda g, out, x: (3 * x**2 * g,))


def sum_of_cubes(x):
    total = 0.0
    for k in range(400):
        total += x[k % 2] ** 3 / 200
    return total


CUBES = {
    "arrays": lambda x: np.sum(x**3),
    "scalars": lambda x: sum(x[k] * x[k] ** 2 for k in range(2)),
    "outputs": lambda x: np.sum(np.linalg.eigh(np.diag(x))[0] ** 3),
    "writes": lambda x: np.sum((x * x).__imul__(x)),
    "custom": lambda x: np.sum(custom_cube(x)),
    "primitive": lambda x: np.sum(primitive_cube(x)),
    "jit loop": ad.jit(lambda x: sum_of_cubes(x)),
    "ode": lambda x: np.sum(odeint(lambda y, t, x: x**3, [0.0, 0.0], [0, 1.0], (x,))[-1]),
    "jit": ad.jit(lambda x: np.sum(x**3)),
    "root": lambda x: np.sum(ad.root(lambda y, x: np.cbrt(y) - x, np.ones(2), x)),
}


@pytest.mark.parametrize("cubes", CUBES.values(), ids=CUBES)
def test_a_penalty_on_the_tapes_own_gradient_is_differentiated(cubes):
    x = np.array([1.0, 2.0])
    w = ad.Variable(x)
    with ad.GradientTape(persistent=True) as tape:
        y = cubes(1.0 * w)
        loss = y + np.sum(tape.gradient(y, w) ** 2)
    assert_allclose(tape.gradient(loss, w), 3 * x**2 + 36 * x**3)


def test_its_own_gradient_through_a_checkpoint_is_right_but_has_no_derivative():
    with ad.GradientTape(persistent=True) as tape:
        x = tape.watch(2.0)
        slope = tape.gradient(ad.checkpoint(lambda x: x**3)(x), x)
    assert slope == 12
    with pytest.raises(ad.LostDerivativeError, match="inner tape"):
        tape.gradient(slope, x)


def test_one_tape_gives_every_order():
    with ad.GradientTape(persistent=True) as tape:
        derivatives = [np.sin(x := tape.watch(0.5))]
        for _ in range(4):
            derivatives.append(tape.gradient(derivatives[-1], x))
    assert_allclose(derivatives, np.sin(0.5 + np.pi / 2 * np.arange(5)))


def test_its_own_jacobian_and_cotangents_are_differentiated_too():
    with ad.GradientTape(persistent=True) as tape:
        x = tape.watch(np.array([1.0, 2.0]))
        y = x**3
        trace, weighted = np.trace(tape.jacobian(y, x)), tape.gradient(y, x, output_gradients=x)
    assert_allclose(tape.gradient(trace, x), [6, 12])
    assert_allclose(tape.gradient(weighted, x), [9, 36])


@pytest.mark.parametrize("wrap", [lambda f: f, ad.jit], ids=["eager", "jit"])
def test_its_own_gradient_within_another_differentiation(wrap):
    def penalised(a):
        with ad.GradientTape(persistent=True) as tape:
            x = tape.watch(2.0)
            penalty = tape.gradient(a * x**3, x) ** 2
        return tape.gradient(penalty, x)

    gradient = wrap(ad.grad(penalised))
    assert_allclose([gradient(a) for a in (1.0, 2.0)], [576, 1152])


@pytest.mark.parametrize("options", [{}, {"watch_accessed_variables": False}])
def test_a_source_that_was_read_but_not_watched_is_an_error(options):
    w, frozen, unused = ad.Variable(2.0), ad.Variable(3.0, trainable=False), ad.Variable(1.0, trainable=False)
    with ad.GradientTape(**options) as tape:
        loss = tape.watch(w) * frozen
    with pytest.raises(ValueError, match="did not watch it"):
        tape.gradient(loss, frozen)
    assert tape.gradient(loss, [w, unused]) == [3.0, 0.0]


@pytest.mark.parametrize("start", [3.0, [3.0, 4.0]])
def test_a_term_from_another_thread_is_an_error(start):
    w = ad.Variable(start)
    with pytest.raises(RuntimeError, match=r"Another thread.*test_tapes\.py"):
        with ad.GradientTape(), ThreadPoolExecutor(1) as pool:
            sum(pool.map(lambda k: np.sum(k * w * w), [1.0, 2.0]))


@pytest.mark.parametrize(
    "term",
    [
        lambda w: float(w * w),
        lambda w: np.array([w * w, 1.0]).sum(),
        lambda w: ad.grad(lambda x: x * w)(1.0),
        lambda w: ad.vmap(lambda x: x * w)(np.ones(2)).sum(),
    ],
)
def test_so_is_one_that_became_plain_while_the_tape_waited_for_it(term):
    w = ad.Variable(3.0)
    with (
        pytest.raises(RuntimeError, match="Another thread"),
        ad.GradientTape(),
        ThreadPoolExecutor(1) as pool,
    ):
        pool.submit(lambda: time.sleep(0.05) or term(w)).result()


def by_queue(term, kind=queue.Queue):
    results = kind()
    threading.Thread(target=lambda: results.put(term())).start()
    time.sleep(0.02)
    return results.get(timeout=5)


def by_simple_queue(term):
    return by_queue(term, queue.SimpleQueue)


def by_future(term):
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(term)
        time.sleep(0.02)
        return future.result()


def by_list(term):
    results = []
    helper = threading.Thread(target=lambda: results.append(term()))
    helper.start()
    helper.join()
    return results[0]


def by_variable(term):
    total, done = ad.Variable(0.0, trainable=False), threading.Event()
    threading.Thread(target=lambda: (total.assign_add(term()), done.set())).start()
    done.wait(5)
    return total


@pytest.mark.parametrize("convert", [float, np.sum, lambda y: y.item(), lambda y: np.array([y, 1.0])[0]])
@pytest.mark.parametrize("by", [by_queue, by_simple_queue, by_future, by_list, by_variable])
def test_so_is_one_that_comes_back_by_any_channel(by, convert):
    w = ad.Variable(3.0)
    with pytest.raises(RuntimeError, match=r"Another thread.*test_tapes\.py"):
        ad.implicit_grad(lambda: ad.Variable(1.0) + by(lambda: convert(w * w)))()


@pytest.mark.parametrize("by", [by_queue, by_future, by_variable])
def test_a_constant_may_come_back_from_another_thread(by):
    w = ad.Variable(3.0)
    with ad.GradientTape() as tape:
        loss = w * by(lambda: float(w.value * ad.stop_gradient(w)))
    assert tape.gradient(loss, w) == 9


def test_another_thread_may_update_the_weights():
    w, b = ad.Variable(3.0), ad.Variable(1.0)
    with ad.GradientTape() as tape:
        by_future(lambda: (w.assign(w - 1), b.assign(b + 1)))
        loss = w * b
    assert tape.gradient(loss, [w, b]) == [2, 2]


def test_a_thread_that_the_tape_does_not_wait_for_may_log_the_weights():
    w, log, done = ad.Variable(3.0), [], threading.Event()
    with ad.GradientTape() as tape:
        logger = threading.Thread(target=lambda: (time.sleep(0.05), log.append(float(w * w)), done.set()))
        logger.start()
        done.wait(5)
        loss = w * w
    assert (log, tape.gradient(loss, w)) == ([9.0], 6.0)


def test_another_thread_may_read_and_assign_for_its_own_ends():
    w, average = ad.Variable([3.0, 4.0]), ad.Variable([0.0, 0.0])

    def monitor():
        average.assign(0.5 * (average + w))
        return float(np.linalg.norm(w.value)), ad.stop_gradient(2 * w), w[::-1] + 1

    with ad.GradientTape() as tape, ThreadPoolExecutor(1) as pool:
        norm, constant, later = pool.submit(monitor).result()
        loss = norm * np.sum(w * constant)
    assert_allclose([tape.gradient(loss, w), later, average.value], [[30, 40], [5, 4], [1.5, 2]])
