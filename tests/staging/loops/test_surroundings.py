"""A true loop among objects that it does not trace: it sees their changes, and they see its own."""

import collections
import functools
import logging
import operator
import types
import warnings

import numpy as np
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.sparse
import scipy.sparse.linalg
import scipy.stats
from numpy.testing import assert_allclose

import autodiff as ad
from tests.staging.loops.checks import compiled

pytestmark = pytest.mark.usefixtures("every_loop")
X = np.array([0.3, -1.2])


class Model:
    gain = 1.0

    def rate(self):
        return 1.0

    def __array__(self, dtype=None, copy=None):
        return np.full(2, self.gain)


def scaled(x, gain):
    return gain * x


# How to make an object, how the loop reads it, and how it changes between calls
READ = {
    "a set": (set, lambda c, x: 2.0 if "a" in c else 1.0, lambda c: c.add("a")),
    "an equal set": (set, lambda c, x: 2.0 if c == {1} else 1.0, lambda c: c.add(1)),
    "a deque's truth": (collections.deque, lambda c, x: 2.0 if c else 1.0, lambda c: c.append(1)),
    "a deque's mean": (lambda: collections.deque([1.0]), lambda c, x: np.mean(c), lambda c: c.append(3.0)),
    "a sparse matrix": (
        lambda: scipy.sparse.csr_array(np.eye(2)),
        lambda c, x: c @ x,
        lambda c: c.data.fill(2),
    ),
    "a distribution": (
        lambda: scipy.stats.norm(loc=1.0),
        lambda c, x: c.mean(),
        lambda c: c.kwds.update(loc=2),
    ),
    "a spline": (
        lambda: scipy.interpolate.CubicSpline([0, 1, 2], [1, 2, 0]),
        lambda c, x: c(0.5),
        lambda c: c.c.fill(2),
    ),
    "an array-like": (Model, lambda c, x: np.sum(c), lambda c: setattr(c, "gain", 2.0)),
    "a method": (Model, lambda c, x: c.rate(), lambda c: setattr(c, "rate", lambda: 2.0)),
    "a partial": (
        lambda: functools.partial(scaled, gain=1.0),
        lambda c, x: c(x),
        lambda c: c.keywords.update(gain=2.0),
    ),
}


@pytest.mark.parametrize("name", READ)
def test_an_object_that_changes_between_calls(name):
    make, read, change = READ[name]
    held = make()

    def f(x):
        for _ in range(12):
            x = 0.5 * x + 0.1 * read(held, x)
        return x

    g = ad.jit(f)
    assert_allclose(compiled(g, X), f(X), 1e-13)
    change(held)
    assert_allclose(compiled(g, X), f(X), 1e-13)


def test_an_array_within_a_sparse_matrix_that_the_loop_writes_to():
    def f(x):
        matrix = scipy.sparse.csr_array(np.eye(2))
        entries = matrix.data
        for _ in range(12):
            entries[:] = 0.9 * entries
            x = matrix @ x
        return x

    with warnings.catch_warnings(action="ignore", category=ad.EagerWarning):
        assert_allclose(ad.jit(f)(X), 0.9**78 * X, 1e-13)


def test_a_printed_object_that_holds_what_the_loop_changes(capsys):
    outer = types.SimpleNamespace(counts=(counts := {"n": 0}))

    def f(x):
        for _ in range(3):
            x, counts["n"] = 2 * x, counts["n"] + 1
            print(outer)
        return x

    g = ad.jit(f)
    g(X), g(X), g(X)
    assert capsys.readouterr().out.splitlines() == [f"namespace(counts={{'n': {n}}})" for n in range(1, 10)]


def solver_steps(x):
    solver = scipy.integrate.RK23(lambda t, y: -y, 0, [1.0], 9, max_step=0.1)
    for _ in range(12):
        solver.step()
        x = 0.5 * x + solver.y[0]
    return x


def sparse_item(x):
    matrix = scipy.sparse.lil_array((2, 2))
    for _ in range(12):
        matrix[0, 0] += 1.0
        x = 0.5 * x
    return x * matrix[0, 0]


def sparse_diagonal(x):
    matrix = scipy.sparse.csr_array(np.eye(2))
    for _ in range(12):
        x = matrix @ x
        matrix.setdiag(0.9)
    return x


def iterator(x):
    items = np.nditer(np.arange(20.0))
    for _ in range(12):
        x = 0.5 * x + items.value
        items.iternext()
    return x


def item_by_operator(x):
    box = [0.0]
    for _ in range(12):
        operator.setitem(box, 0, 3.0)
        x = 0.5 * x + box[0]
    return x


def iterator_for_a_library(x):
    items = iter(range(99))
    for _ in range(12):
        x = 0.5 * x + np.fromiter(items, float, 1)
    return x


class Doubled:
    def __get__(self, instance, owner):
        return 2 * instance.gain


class Amplifier(Model):
    doubled = Doubled()


def descriptor(x):
    model = Amplifier()
    for _ in range(12):
        model.gain += 1
        x = 0.5 * x + model.doubled
    return x


def attributes_as_a_dict(x):
    model = types.SimpleNamespace(gain=1.0)
    table = vars(model)
    for _ in range(12):
        model.gain += 1
        x = 0.5 * x + table["gain"]
    return x


def method_from_before(x):
    source = np.zeros(2)
    fill = source.fill
    for _ in range(12):
        x = 0.5 * x + source
        fill(3.0)
    return x


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
@pytest.mark.parametrize(
    "f",
    [
        solver_steps,
        sparse_item,
        sparse_diagonal,
        iterator,
        item_by_operator,
        method_from_before,
        iterator_for_a_library,
    ],
)
def test_a_library_call_that_changes_its_object_is_made_on_each_turn(f):
    g = ad.jit(f)
    for x in (X, 2 * X):
        assert_allclose(g(x), f(x), 1e-13)


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
@pytest.mark.parametrize("keys", [1, 3])
def test_a_cached_function_runs_once_for_each_key(keys):
    made = []

    @functools.cache
    def term(k):
        made.append(k)
        return k + 1.0

    def f(x):
        for k in range(12):
            x = x + term(k % keys if keys > 1 else 0)
        return x

    assert_allclose(ad.jit(f)(X), X + 6 * (keys + 1))
    assert made == list(range(keys))


def test_a_cached_answer_outlasts_what_it_was_made_from():
    settings = {"length": 1.0}
    grid = functools.cache(lambda n: np.linspace(0, settings["length"], n))

    def f(x):
        for _ in range(12):
            x = x + grid(2)
        return x

    grid(2)
    settings["length"] = 5.0
    assert_allclose(compiled(ad.jit(f), X), X + np.array([0, 12]))


def test_logs_and_warnings_come_from_their_own_lines(caplog):
    def f(x):
        for k in range(12):
            x = 0.5 * x
            if k == 4:
                logging.getLogger("loop").warning("%r", round(k / 3, 2))
                warnings.warn("slow", stacklevel=1)
        return x

    line = f.__code__.co_firstlineno
    with pytest.warns(UserWarning, match="slow") as caught:
        compiled(ad.jit(f), X)
    assert [(x.getMessage(), x.funcName, x.lineno) for x in caplog.records] == [("1.33", "f", line + 4)]
    assert [(x.filename, x.lineno) for x in caught] == [(__file__, line + 5)]


def test_a_trial_on_made_up_values_warns_of_nothing():
    second = scipy.sparse.diags([1.0, -2, 1], [-1, 0, 1], shape=(15, 15), format="csr") * 256

    def f(x):
        u = np.zeros(15)
        for _ in range(4):
            jacobian = second + scipy.sparse.diags(x[0] * np.exp(u))
            u -= scipy.sparse.linalg.spsolve(jacobian.tocsc(), second @ u + x[0] * np.exp(u))
        return u

    with warnings.catch_warnings(record=True, action="always") as caught:
        assert_allclose(ad.jit(f)(X), f(X), 1e-12)
    assert not caught


@pytest.mark.parametrize("f", [descriptor, attributes_as_a_dict])
def test_a_change_shows_by_any_way_to_the_attribute(f):
    assert_allclose(ad.jit(f)(X), f(X), 1e-13)


def test_a_printed_object_that_the_call_made(capsys):
    def f(x):
        run = types.SimpleNamespace(start=x)
        for _ in range(2):
            x = 2 * x
            print(run)
        run.start = None
        return x

    g = ad.jit(f)
    compiled(g, 1.0), compiled(g, 3.0)
    assert capsys.readouterr().out.split() == [f"namespace(start={x})" for x in (1.0, 1.0, 3.0, 3.0)]
