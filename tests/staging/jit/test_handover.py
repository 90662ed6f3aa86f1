"""A recording may end at any step, and the same run then goes on. `compare` counts the runs."""

import ctypes
import logging
import queue
import random
import threading
from dataclasses import dataclass, field

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.staging.jit.observer import Observer
from tests.staging.jit.comparison import assert_same, recordings
from tests.staging.jit.twins import compare

pytestmark = pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")

BUSY = """
state = Box(n=0, w=np.ones(2))
def f(x):
    y = x * X
    view, parts, text = y[1:], {"y": y, "rest": [x]}, f"{k}"
    add = parts["rest"].append
    state.n += 1
    print(text, state.n)
    y[1] = math.sin(x)
    add(view * 2)
    view += sum(z * z for z in y)
    for z in (y, view):
        z *= 0.5
    assert parts["y"] is y and type(y) is np.ndarray
    return np.sum(parts["y"]) * np.sum(parts["rest"][1]) + (lambda: view[0])()
"""


@pytest.mark.parametrize("place", ["alone", "inner", "outer"])
def test_at_every_step(place, monkeypatch):
    stopped = []
    for step in range(1, 200, 1 if place == "alone" else 3):

        def refusing(self, *args, step=step, call=Observer.use):
            if self.steps >= step:
                stopped.append(step)
                self.refuse("it is told to")
            call(self, *args)

        with monkeypatch.context() as patch:
            patch.setattr(Observer, "use", refusing)
            compare(BUSY, calls=2, **{} if place == "alone" else {place: ad.grad})
        if step not in stopped:
            break
    assert len(stopped) > 20


def test_the_rest_of_the_call_has_the_callers_own_objects():
    def f(x, options):
        x *= 2
        options["seen"].append(x.sum())
        sent.put((x, options, x[1:], float(x[0]), f"{x[0]}"))
        x += 1

    sent, x, options = queue.Queue(), np.ones(2), {"seen": []}
    ad.jit(f)(x, options)
    given, same, view, *rest = sent.get()
    assert given is x and same is options and view.base is x
    assert_same((x, options, rest), (np.full(2, 3.0), {"seen": [np.float64(4)]}, [2.0, "2.0"]))


def test_c_code_and_threads_write_into_what_was_traced():
    def f(x):
        y = 2 * x
        y.ctypes.data_as(ctypes.POINTER(ctypes.c_double))[0] = 5.0
        (thread := threading.Thread(target=lambda: y.__setitem__(1, 7.0))).start(), thread.join()
        return y

    assert_array_equal(ad.jit(f)(np.ones(3)), [5, 7, 2])


def test_an_exception_carries_plain_values_and_costs_no_second_run():
    source = (
        "def f(x):\n y = x * X\n print(y)\n if x > 2: raise ValueError(y)\n return X @ np.ones(int(x) + 1)"
    )
    (results, *_), _, warned = compare(source)
    assert results[1:] == ["ValueError"] * 5 and not warned

    def f(x):
        raise OverflowError(2 * x)

    with pytest.raises(OverflowError) as caught:
        ad.jit(f)(np.ones(1))
    assert_same(caught.value.args, (np.full(1, 2.0),))


def test_a_generator_outlives_the_call():
    assert list(ad.jit(lambda x: (y * k for y in [2 * x] for k in range(3)))(1.5)) == [0, 3, 6]


def test_derivatives_from_outside_reach_what_was_recorded():
    f = ad.jit(lambda x: np.sum(np.sin(x) * x ** (2 + 0 * random.random())))
    x = np.array([0.5, 2.0])
    assert_allclose(np.diag(ad.hessian(f)(x)), (2 - x**2) * np.sin(x) + 4 * x * np.cos(x))


def test_a_primitive_is_not_called_again_after_a_guard_fails(capsys):
    double = ad.primitive(lambda x: print("called") or 2 * x)
    g = ad.jit(lambda x: y if (y := double(x)) > 0 else -y if y > -5 else 0 * random.random())
    assert [g(x) for x in (1.0, -1.0, 2.0, -9.0, -2.0, -9.0)] == [2, 2, 4, 0, 4, 0]
    assert capsys.readouterr().out == "called\n" * 6


def test_a_call_that_sometimes_falls_back_leaves_the_others_compiled():
    source = "b = Box(n=0)\ndef f(x):\n b.n += 1\n if b.n % 3 == 0: print(time.time() > 0)\n return x * x"
    _, report, warned = compare(source, calls=60)
    assert "2 recordings" in report and "settled" not in report and len(warned) == 1


def test_weights_that_a_model_and_its_optimiser_share():
    source = """
layers = [Box(w=X + n) for n in range(6)]
state = weights = [layer.w for layer in layers]
def f(x):
    total = sum(layer.w @ X for layer in layers)
    for w in weights: w -= 0.01 * x
    return total"""
    _, report, warned = compare(source)
    assert "1 recording" in report and not warned, report


def test_the_number_of_a_step_is_traced():
    g = ad.jit(lambda x, state: (x * 0.5 ** state["step"], {"step": state["step"] + 1}))
    for step in range(30):
        assert_same(g(1.0, {"step": step}), (0.5**step, {"step": step + 1}))
    assert recordings(g) == 4


def test_a_state_that_is_passed_each_time_may_grow():
    @dataclass
    class State:
        w: np.ndarray
        steps: int = 0
        losses: list = field(default_factory=list)

    @ad.jit
    def step(state):
        state.w *= 0.5
        state.steps += 1
        state.losses.append(state.w.sum())

    state = State(np.ones(1))
    for _ in range(30):
        step(state)
    assert state.steps == 30 and state.losses == [0.5**k for k in range(1, 31)] and recordings(step) <= 3


def test_a_callback_whose_store_does_not_run_is_compiled():
    source = """
state, verbose = [], False
@ad.custom_gradient
def same(x):
    if verbose: state.append(1)
    return 2 * x, lambda g: 2 * g
f = lambda x: same(x * X).sum()"""
    _, report, warned = compare(source, inner=ad.grad)
    assert "Compiled for" in report and not warned


def test_a_log_record_after_the_handover_has_the_users_line(caplog):
    def f(x):
        logging.LoggerAdapter(logging.getLogger("fit"), {}).warning("%s", x + 0 * random.random())

    ad.jit(f)(1.0)
    assert [(r.message, r.lineno, r.funcName) for r in caplog.records] == [
        ("1.0", f.__code__.co_firstlineno + 1, "f")
    ]


def test_a_tape_keeps_what_an_argument_held_before_the_handover():
    def f(w, u):
        y = u * w
        u += 1 + 0 * random.random()
        return y @ u

    assert_array_equal(ad.jit(ad.grad(f))(np.ones(2), np.array([1.0, 2.0])), [2, 6])


@pytest.mark.parametrize("wrap", [lambda f: ad.grad(ad.jit(f)), lambda f: ad.jit(ad.grad(f))])
def test_a_handover_within_stop_recording(wrap):
    def f(w):
        y = w * w
        with ad.stop_recording():
            scale = y.sum() + 0 * random.random()
        return np.sum(y * scale)

    assert_array_equal(wrap(f)(np.array([1.0, 2.0])), [10, 20])


@pytest.mark.parametrize(
    "source",
    [
        "def f(x):\n a = Box(v=x); a.history.append(a); kept.append(a)\nkept = []",
        "state, b = {}, Box(n=0)\ndef f(x):\n b.n += 1\n state[b.n % 2] = x\n return state.get(1)",
        "state, b = {0: 0, 1: 0}, Box(n=0)\ndef f(x):\n b.n += 1\n state[b.n % 2] += x\n return state[1]",
        "state, b = [0] * 4, Box(n=0)\ndef f(x):\n b.n += 1\n state[b.n] = x\n return state[-1] + state[2]",
        "def f(x):\n y = 2 * x\n return '%(y).1f' % vars(), eval('y')",
        "import array; a = array.array('d'); state = []\ndef f(x):\n a.append(1.0); state.append(a.pop())",
        "import io; b = io.StringIO(); state = X + 0\n"
        "def f(x):\n b.write('a'); state[0] += x\n if x > 2: b.close()",
        "def f(x):\n print('once'); return ad.grad(lambda y: y * X)(x)",
        "def f(x):\n print('once'); print(f'{x * X:.2f}'); print('never')",
    ],
)
def test_odd_endings(source):
    compare(source)


def test_an_int_that_cannot_be_traced_is_static_again():
    g = ad.jit(lambda x, seed: x + np.random.default_rng(seed).random())
    for seed in [*range(8)] * 2:
        assert g(1.0, seed) == 1 + np.random.default_rng(seed).random()
    assert g.report().count("Compiled for") == 8 and "eager" not in g.report()


def test_a_logger_of_the_users_class_keeps_its_state():
    class Counting(logging.Logger):
        count = 0

        def handle(self, record):
            self.count += 1

    log = Counting("fit")
    g = ad.jit(lambda x: log.info("%s", x))
    g(1.0), g(2.0)
    assert log.count == 2


def test_a_primitive_that_raises_in_a_recording_is_called_once(capsys):
    failing = ad.primitive(lambda x: print("called") or [][0])
    with pytest.raises(IndexError):
        ad.jit(lambda x: print("before") or failing(x))(1.0)
    assert capsys.readouterr().out == "before\ncalled\n"
