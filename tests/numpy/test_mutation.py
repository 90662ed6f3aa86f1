"""Writes where the rules are our own: paused tapes, arguments, nested levels, and what is refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
import autodiff.numpy as anp
from tests.engines import ENGINES
from tests.oracles import check

every_engine = pytest.mark.parametrize("engine", ENGINES, ids=repr)
X = np.array([1.0, 2.0, 3.0])


@every_engine
@pytest.mark.parametrize(
    "statement, expected",
    [
        ("y[0] = 2 * x[1]", [0, 4, 6]),
        ("y[1:] *= 2", [2, 0, 0]),
        ("y[1:] = y[1:]", [2, 0, 0]),
        ("y[::-1][0] = x[0]", [2, 4, 0]),
        ("tail[0] += 1", [2, 0, 6]),
        ("y += x", [0, 0, 0]),
    ],
)
def test_a_write_under_stop_recording_stores_constants(engine, statement, expected):
    def f(x):
        y = 1.0 * x
        head, tail = y[:1], y[1:]
        with ad.stop_recording():
            exec(statement, {"x": x, "y": y, "tail": tail})
            np.sum(head)
        return np.sum(head * head) + np.sum(tail * tail) + 0 * x[0]

    assert_array_equal(engine.grad(f)(X), expected)


def test_a_write_while_only_the_outer_tape_is_paused():
    with ad.GradientTape() as outer:
        x = outer.watch(X)

        def f(s):
            y = s * x
            with outer.stop_recording():
                y[0] = y[1]
            return np.sum(y)

        value, slope = ad.jvp(f, 2.0)
        total = value + slope
    assert_array_equal(outer.gradient(total, x), [0, 3, 3])


@every_engine
def test_a_wide_view_taken_under_stop_recording_is_constant(engine):
    def f(x):
        y = x * np.ones(5000)
        with ad.stop_recording():
            tail = y[1:]
        return tail[0] * x + np.sum(tail[:2])

    assert engine.grad(f)(3.0) == 3


def test_a_wide_view_is_a_source_of_a_tape():
    with ad.GradientTape() as tape:
        row = tape.watch(np.ones((2, 5000)))[1]
        total = 3 * row[0] + np.sum(row[:2])
    assert_array_equal(tape.gradient(total, row)[:3], [4, 1, 0])


@every_engine
@pytest.mark.parametrize("writeable", [True, False])
def test_the_argument_is_never_changed(engine, writeable):
    def f(x):
        x[0] *= x[1]
        x[1:] += 1
        x *= x
        return np.sum(x)

    x = X.copy()
    x.flags.writeable = writeable
    assert_array_equal(engine.grad(f)(x), [8, 10, 8])
    assert_array_equal(x, X)


def test_tangents_and_cotangents_are_never_changed():
    def f(x):
        x[0] = 5 * x[1]
        return x

    v = X.copy()
    assert_array_equal(ad.jvp(f, X, v)[1], [10, 2, 3])
    _, pullback = ad.make_vjp(f)(X)
    assert_array_equal([pullback(v), pullback(v)], [[0, 7, 3]] * 2)
    assert_array_equal(v, X)


@every_engine
@pytest.mark.parametrize("inner", ENGINES, ids=repr)
def test_an_inner_level_writes_into_an_outer_array(engine, inner):
    def f(x):
        y = 1.0 * x
        tail = y[1:]
        y[0] += 0

        def g(s):
            tail[0] = s * s * x[0]
            return np.sum(y * y)

        slope = inner.grad(g)(x[2])  # 4 s^3 x0^2
        y[2] = 0
        return slope + np.sum(y)  # y is [x0, x2^2 x0, 0]

    assert_allclose(engine.grad(f)(X), [216 + 1 + 9, 0, 108 + 6])


@every_engine
@pytest.mark.parametrize("inner", ENGINES, ids=repr)
def test_an_inner_level_leaves_its_argument_alone(engine, inner):
    def g(y):
        y[0] *= y[1]
        return np.sum(y)

    def f(x):
        y = anp.zeros(3)
        y[:] = x
        gradient = inner.grad(g)(y)  # [x1, x0 + 1, 1]
        gradient[2] = y[0]
        y[1] = 0
        return np.sum(gradient * gradient) + np.sum(y)

    assert_allclose(engine.grad(f)(X), [7, 4, 1])


@every_engine
def test_writing_one_complex_part_leaves_the_other(engine):
    def f(x):
        z = x + 0j
        z.imag[:] = np.inf
        z.real[0] = x[1]
        return np.sum(z.real**2)

    assert_array_equal(engine.grad(f)(X), [0, 8, 6])


TWICE, GRID, MASK = np.array([1, -2, 0]), np.array([[0, 1], [1, 2]]), np.array([True, False, True])


@pytest.mark.parametrize(
    "index",
    [
        np.s_[TWICE],
        np.s_[..., TWICE],
        np.s_[1:, TWICE, None],
        np.s_[TWICE, :, TWICE],
        np.s_[:, 1, ..., TWICE],
        np.s_[None, :, TWICE[:, None], [2, 2]],
        np.s_[TWICE[:, None], MASK],
        np.s_[np.eye(3, dtype=bool), TWICE[:, None]],
        np.s_[:, True, TWICE],
        np.s_[GRID.astype(np.uint8), ::2],
        np.s_[np.array(1), :, 0],
        np.s_[:, []],
    ],
)
def test_the_last_write_to_a_place_wins(index):
    def f(x, values):
        x[index] = values
        return x * x

    generator = np.random.default_rng(0)
    x = generator.random((3, 3, 3))
    check(f, x, generator.random(x[index].shape))


@every_engine
def test_repeated_writes_go_in_row_order_whatever_the_layout(engine):
    def f(x):
        y = anp.zeros(3)
        y[GRID.T] = x.T
        return np.sum(y)

    assert_array_equal(engine.grad(f)(np.ones((2, 2))), [[1, 1], [0, 1]])


@every_engine
def test_a_masked_write_reads_all_its_values_first(engine):
    def f(x):
        x[np.array([False, True, False, True])] = x[:2]
        return np.sum(x)

    assert_array_equal(engine.grad(f)(np.ones(4)), [2, 1, 1, 0])


@pytest.mark.parametrize("text", ["b / b", "b / 2", "2 / b", "b**2", "b**3", "-b", "b @ b", "b.mean(0)"])
def test_what_is_computed_from_a_buffer_takes_tracked_writes(text):
    def f(x):
        result = eval(text, {"b": anp.ones((3, 3))})
        result += x
        return result

    check(f, X)


def test_views_of_a_0d_array():
    def f(x):
        y = np.zeros_like(x[0], complex)
        row = y.reshape(1)
        row[[0, 0]] = x[:2] ** 2
        row[1:] = x[2]
        y.imag = x[2] * row.real[0]
        return y, row

    check(f, X)


@every_engine
@pytest.mark.parametrize(
    "statement",
    [
        "y[3] = x[0]",
        "y[1:][2] = x[0]",
        "y[0.5] = x[0]",
        "y[:2] = x",
        "y[::-1][:2] = x",
        "y[np.ones(2, bool)] = x[0]",
        "y[0, ...][:] = x[0]",
        "y += np.ones((2, 3))",
        "y *= 1j",
        "x[0][()] = 1",
        "np.broadcast_to(y, (2, 3))[0][0] = 1",
    ],
)
def test_a_refused_write_raises_as_numpy_does_and_changes_nothing(engine, statement):
    with pytest.raises((IndexError, TypeError, ValueError)) as plain:
        exec(statement, {"np": np, "x": X, "y": X.copy()})
    kind = next(kind for kind in (IndexError, TypeError, ValueError) if issubclass(plain.type, kind))

    def f(x):
        y = 1.0 * x
        y[0] *= 2
        with pytest.raises(kind):
            exec(statement, {"np": np, "x": x, "y": y})
        return np.sum(y * y)

    assert_array_equal(engine.grad(f)(X), [8, 4, 6])


@every_engine
def test_a_write_after_an_in_place_operation_spares_the_result_that_the_tape_kept(engine):
    def f(x):
        y = 1.0 * x
        y /= x * x  # the rule for the divisor reads the quotient
        np.add.at(y, [0], 5.0)
        return np.sum(y)

    assert_allclose(engine.grad(f)(X), -1 / X**2)
