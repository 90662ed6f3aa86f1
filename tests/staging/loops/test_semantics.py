"""A true loop means what Python means: its names, its aliases, its errors and its effects."""

import itertools
import logging
import math
import os
import signal
import threading
import time
import traceback
import types

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from tests.staging.loops.checks import agrees_with_python, compiled, true_loops

pytestmark = [
    pytest.mark.usefixtures("every_loop"),
    pytest.mark.filterwarnings("ignore::autodiff.EagerWarning"),
]
X = np.array([0.3, -1.2, 0.7, 2.1, -0.4, 1.5])


def overlapping_slices(x):
    y = x.copy()
    for _ in range(3):
        y[1:] = y[:-1] * y[1:]
        y[::-1] += 0.5 * y
    return np.sum(np.sin(y))


def two_names_for_one_array(x):
    y = x * 1
    same, tail = y, y[2:]
    for k in range(4):
        same[k] *= tail[-k]
        tail[k] += y[k]
    return y @ y


def swapped_buffers_seen_from_outside(x):
    first, second = x * 1, np.cos(x)
    u, v = first, second
    for _ in range(5):
        v[:] = np.sin(u) + v
        u, v = v, u
    u[0] = 5.0
    return np.sum(first**2) + np.sum(second) + u[1] * v[2]


def an_older_array_stays(x):
    new = old = oldest = x
    for _ in range(7):
        oldest, old, new = old, new, np.sin(new) + 0.5 * oldest
    return new @ oldest + old[0]


def a_view_that_is_left(x):
    table = np.outer(x, x)
    best = table[0]
    for row in table:
        if row[0] > best[0]:
            best = row
    table *= 2
    best[1] = 0.0
    return best @ x + table.sum()


def signs_of_quotients(x):
    total = 0.0
    for k in range(7, -8, -3):
        total += x[k % -4] * (k // 4) + x[k // -2] % 0.33 + (-x[0] // 0.26) * x[1]
    return total


def set_in_one_arm(x):
    total = 0.0
    for k in range(len(x)):
        if k > 0:
            total += last * x[k]  # noqa: F821
        if x[k] > 0:
            last = x[k] ** 2
    return total + last


def index_afterwards(x):
    for k, item in enumerate(x):  # noqa: B007
        if item > 2:
            break
    else:
        k = 0
    return k * item * x[k - 1]


def else_and_return(x):
    total = 0.0
    for i in range(6):
        for j in range(i):
            if x[i] * x[j] < -1:
                break
            total += x[i] * x[j]
        else:
            total *= 0.9
            continue
        if i > 3:
            return total * x[i]
    return -1.0


def a_sum_of_arrays_from_zero(x):
    total = 0
    for k in range(6):
        total = total + np.sum(total) * 0.1 + x[k] * x
    return np.sum(total**2)


def arms_that_would_raise(x):
    total = 0.0
    for k in range(6):
        if k + 1 < len(x):
            total += x[k + 1]
        total += math.sqrt(x[k]) if x[k] > 0 else 0
        if x[k] > 100:
            raise ValueError(f"too large: {x[k]}")
        if x[k] > 200:
            total += x[17] + [][0] + undefined  # noqa: F821
    return total


def closures_see_the_loop(x):
    h, calls = 0.5, 0

    def scaled(y):
        nonlocal calls
        calls += 1
        return h * y

    total = 0.0
    for item in x:
        h = h * item + 0.1
        total += scaled(item) + (lambda: h)()
    return total * calls + scaled(1.0)


def a_stack(x):
    stack, total = [x[0]], 0.0
    for item in x:
        while stack and stack[-1] < item:
            total += stack.pop() * item
        stack.append(item)
    return total + len(stack) * stack[0]


def rows_that_are_used_later(x):
    states = []
    for k in range(6):
        states.append(np.sin(k * x))
    states[2][0] = 7.0
    return np.vstack(states)[2] @ states[-1] + max(s[1] for s in states) + np.concatenate(states).sum()


def an_appended_array_changes(x):
    states, y = [], x * 1
    for _ in range(12):
        states.append(y)
        y *= 0.9
    for k in range(3):
        y[k] += 1
    return states[0] @ states[3]


def none_until_found(x):
    found = None
    for k in range(6):
        if found is None and x[k] > 1:
            found = x[k] * x
    return 0.0 if found is None else found.sum()


def writes_by_numpy(x):
    y, places = np.zeros(3), np.array([0, 2, 2, 1, 0, 2])
    for _ in range(4):
        np.add.at(y, places, x * y[places] + x)
        np.multiply(y, 0.5, out=y)
        y.reshape(3, 1)[1] *= x[0]
    return y @ y


NEIGHBOURS = [[1, 2], [0], [3, 4, 5], [], [1], [2, 3]] * 40
SCORES = {(a, b): 0.3 if a == b else -0.1 * ord(a) / ord(b) for a in "ACGT" for b in "ACGT"}


def itertools_and_match(x):
    total = 0.0
    for i, j in itertools.product(range(3), range(6)):
        match (i + j) % 4:
            case 0:
                total *= x[i]
            case 1 | 2:
                total += x[i] * x[j]
            case _:
                total = math.sin(total)
    for a, b in itertools.combinations(x, 2):
        total += 1 / abs(a - b)
    return total


def ragged_lists(x):
    total = 0.0
    for node in range(len(NEIGHBOURS)):
        for other in NEIGHBOURS[node]:
            total += math.sin(x[other] * node / 100)
    return total


def strings(x):
    a, b = "GATTACAGATTACA" * 20, "GCATGCTTTACAGG" * 20
    total = 0.0
    for k, letter in enumerate(a):
        total = 0.9 * total + (x[0] if letter == b[k] else x[1]) * SCORES[letter, b[-k]] + (letter in "AT")
    return total


def lists_that_replace_each_other(x):
    values, rows = [0.0] * 41, []
    for i in range(40, 0, -1):
        values = [x[0] * values[j] + 0.5 * values[j + 1] + x[j % 6] for j in range(i)]
        rows.append([values[0], i])
    rows[3].append(rows[3].pop() + 1)
    return np.array(rows)[:, 0].sum() + values[0]


def stable_sums(x):
    for _ in range(10):
        x = scipy.special.logsumexp(np.outer(x, np.cos(x)), axis=0) - 2
    return x.sum()


@pytest.mark.parametrize(
    "f",
    [
        *(itertools_and_match, ragged_lists, strings, lists_that_replace_each_other, stable_sums),
        lambda x: sum(x[k % 6] ** 2 * k for k in range(30)),
        *(
            overlapping_slices,
            two_names_for_one_array,
            swapped_buffers_seen_from_outside,
            an_older_array_stays,
        ),
        *(a_view_that_is_left, signs_of_quotients, set_in_one_arm, index_afterwards, else_and_return),
        *(a_sum_of_arrays_from_zero, arms_that_would_raise, closures_see_the_loop, a_stack),
        *(rows_that_are_used_later, an_appended_array_changes, none_until_found, writes_by_numpy),
    ],
)
def test_it_agrees_with_python(f):
    report = agrees_with_python(f, X).report()
    assert ("is unrolled, because it" in report.replace("is unrolled, because it is short", "")) == (
        f is an_appended_array_changes
    )


def test_python_numbers_stay_python_numbers():
    def f(x):
        count, total, is_done = 0, 0.0, False
        while not is_done:
            count, total = count + 1, total + 0.5
            is_done = total > x
        return count, total, is_done

    g = ad.jit(f)
    for x in (3.2, 1000.1):
        result = compiled(g, x)
        assert result == f(x) and list(map(type, result)) == [int, float, bool]
    assert ": 1 recording" in g.report()


def test_arguments_and_objects_are_left_as_python_leaves_them():
    def f(u, counts, model):
        for k in range(50):
            u[k % 6] += model.rate * u[k % 5]
            counts[int(abs(u[0])) % 3] += 1
            model.rate *= 0.9
            model.log.append(u[1])

    ours, theirs = (
        [X.copy(), np.zeros(3, int), types.SimpleNamespace(rate=0.1, log=["start"])] for _ in "ab"
    )
    g = ad.jit(f)
    for _ in range(3):
        g(*ours), f(*theirs)
        assert_array_equal(ours[0], theirs[0])
        assert_array_equal(ours[1], theirs[1])
        assert ours[2] == theirs[2]
    assert true_loops(g)


def test_captured_state_is_never_stale():
    table, settings = X.copy(), {"rate": 0.5}

    def weight(k):
        return table[k % 6] * settings["rate"]

    def f(x):
        for k in range(20):
            x = x + weight(k) * math.sin(x)
        return x

    g = ad.jit(f)
    for k in range(4):
        assert_allclose(compiled(g, 0.3), f(0.3), rtol=1e-14)
        table[k] += 0.1
        assert_allclose(g(0.3), f(0.3), rtol=1e-14)
        settings["rate"] *= 0.9


def test_printing_and_logging(capsys, caplog):
    def f(x):
        for k in range(1000):
            x = 0.999 * x + 1
            if k % 400 == 0:
                print(f"turn {k:4d}: {x[0]:.3f}", x[:2], "of %d" % (k + 1))  # noqa: UP031
                logging.getLogger("model").warning("at %s", k)
        return x.sum()

    f(X)
    text, messages = capsys.readouterr().out, list(caplog.messages)
    g = ad.jit(ad.grad(f))
    for _ in range(2):
        caplog.clear()
        compiled(g, X)
        assert (capsys.readouterr().out, caplog.messages) == (text, messages)


def test_random_draws_are_not_frozen():
    def walk(x, rng):
        for _ in range(50):
            x = x + rng.normal() * math.cos(x)
        return x

    g, ours, theirs = ad.jit(walk), np.random.default_rng(0), np.random.default_rng(0)
    assert_allclose([g(0.1, ours) for _ in range(3)], [walk(0.1, theirs) for _ in range(3)], rtol=1e-13)


def gather(u, places):
    for turn in range(len(places)):
        u[0] += 1.0
        u[1] += u[places[turn]] * 1e-9  # the line that fails
    return u[1]


@pytest.mark.parametrize("is_replay", [False, True])
def test_an_index_out_of_range_is_pythons_error(is_replay):
    places, g = np.zeros(500_010, int), ad.jit(gather)
    if is_replay:
        g(np.zeros(4), places)
    places[500_000], u = -5, np.zeros(4)
    with pytest.raises(IndexError, match="index -5 is out of bounds") as caught:
        g(u, places)
    assert any("the line that fails" in frame.line for frame in traceback.extract_tb(caught.tb))
    assert u[0] == 500_001
    places[500_000] = 0
    assert_allclose(g(np.zeros(4), places), 1e-9 * 500_010 * 500_011 / 2)


@pytest.mark.parametrize(
    ("step", "error"),
    [
        (lambda x, k: x + 1 / (k - 30), ZeroDivisionError),
        (lambda x, k: x + k % (30 - k), ZeroDivisionError),
        (lambda x, k: x + math.log(30 - k), ValueError),
        (lambda x, k: x + math.exp(k * 20), OverflowError),
        (lambda x, k: x + int(np.log(np.float64(30 - k))), OverflowError),
        (
            lambda x, k: x + np.linalg.solve(np.diag(np.array([1.0, 30 - k])), np.ones(2))[0],
            np.linalg.LinAlgError,
        ),
        (lambda x, k: x + np.max(np.arange(30.0)[k:]), ValueError),
    ],
)
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_errors_are_pythons(step, error):
    def f(x):
        for k in range(100):
            x = step(x, k)
        return x

    with pytest.raises(error):
        ad.jit(ad.grad(f))(1.0)


def test_errstate_still_raises():
    def f(x):
        for _ in range(400):
            x = x * 10
        return x

    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        ad.jit(f)(X)


def test_an_error_that_the_program_catches():
    def f(x):
        for k in range(100):
            try:
                x = x + x / 7 * (1 / (k - 30))
            except ZeroDivisionError:
                x = 2 * x
        return x

    assert_allclose(ad.jit(ad.grad(f))(1.0), f(1.0), rtol=1e-13)


def test_ints_do_not_overflow():
    def f(x):
        factorial, total = 1, 0.0
        for k in range(1, 30):
            factorial *= k
            total += x**k / factorial
        return total, factorial

    total, factorial = ad.jit(f)(2.0)
    assert factorial == math.factorial(29)
    assert_allclose(total, math.expm1(2.0), rtol=1e-14)


def test_ctrl_c_stops_a_long_loop():
    def f(x, end):
        t = 0.0
        while t < end:
            t, x = t + 1, math.sin(x) + 1
        return x

    g = ad.jit(f)
    compiled(g, 1.0, 10.0)
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    start = time.process_time()
    with pytest.raises(KeyboardInterrupt):
        g(1.0, 1e13)
    assert time.process_time() - start < 60  # to the end it would take days
    assert g(1.0, 10.0) == f(1.0, 10.0)


def test_threads_share_a_loop():
    g, results = ad.jit(ad.grad(an_older_array_stays)), {}
    expected = [compiled(g, X * k) for k in range(1, 5)]

    def work(k):
        results[k] = all(np.array_equal(g(X * k), expected[k - 1]) for _ in range(50))

    threads = [threading.Thread(target=work, args=(k,)) for k in range(1, 5)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert results == dict.fromkeys(range(1, 5), True)


SPECIAL_VALUES = np.array(
    [0.0, -0.0, np.inf, -np.inf, np.nan, -2.0, 0.3, 1.0, 7.5, 709.5, -745.0, 3e9, 1e-310]
)


def test_functions_that_are_vectorised_agree_with_the_c_library_at_any_value():
    def f(x):
        rows = np.zeros((2, 17, len(x)))
        for k in range(2):
            rows[k, :5] = np.sin(x), np.cos(x), np.exp(x), np.log(x), np.tanh(x)
            rows[k, 5:11] = (
                np.expm1(x),
                np.log1p(x),
                np.sinh(x),
                np.cosh(x),
                np.logaddexp(x, 1),
                np.hypot(x, 2),
            )
            rows[k, 11:] = x**3, x**-1.0, x**-2.0, x**1.5, x**-0.5, x**4.5
        return rows

    x = np.tile(SPECIAL_VALUES, 5)
    with np.errstate(all="ignore"):
        found, expected = compiled(ad.jit(f), x), f(x)
    assert_allclose(found, expected, 1e-15, 1e-322)
    assert np.array_equal(found[0, :, :13], found[0, :, -13:], equal_nan=True)  # in a vector, and alone


def test_floor_division_agrees_with_numpy_at_any_value():
    def f(x):
        table = np.zeros((len(x), len(x)))
        for k in range(len(x)):
            table[k] = x // x[k]
        return table

    with np.errstate(all="ignore"):
        found, expected = compiled(ad.jit(f), SPECIAL_VALUES), f(SPECIAL_VALUES)
    assert_allclose(found, expected, 1e-15)
    assert_array_equal(np.signbit(found[expected == 0]), np.signbit(expected[expected == 0]))


def test_the_slope_of_expit_needs_no_python(monkeypatch):
    def f(x):
        total = 0.0
        for _ in range(2):
            total += np.sum(scipy.special.expit(x))
        return total

    x = np.array([-700.0, -40.0, -1.0, 0.0, 0.5, 40.0, 700.0])
    g = ad.jit(ad.grad(f))
    compiled(g, x)
    monkeypatch.delattr("autodiff.compiler.loops.running._Answers.__call__")
    assert_allclose(g(x), 0.5 / np.cosh(x / 2) ** 2, 1e-14)


def test_a_small_power_has_the_same_bits_inside_a_loop_and_outside():
    def powers(x):
        return np.stack([x**4, x**7.0, x**-5.0, x**3.5])

    def f(x):
        rows = np.zeros((2, 4, len(x)))
        for k in range(2):
            rows[k] = powers(x)
        return rows[1]

    x = np.linspace(0.1, 9.0, 50)
    found = compiled(ad.jit(f), x)
    assert_allclose(found, powers(x), 1e-15)
    outside = ad.jit(powers)
    outside(x)  # the call that records has NumPy's own values
    assert_array_equal(found, outside(x))


@pytest.mark.parametrize("gap", [0, 3])
def test_the_extremes_of_a_list_treat_nan_as_python_does(gap):
    def f(x):
        doubled = []
        for each in x:
            doubled.append(2 * each)
        return max(doubled), min(doubled)

    x = np.where(np.arange(len(X)) == gap, np.nan, X)
    assert_array_equal(compiled(ad.jit(f), x), f(x))
