"""An exception or Ctrl-C at any line or call leaves nothing open and nothing half done."""

import gc
import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.compiler.native import cache
from tests.engines import compiled_backward, second_tier
from tests.load.faults import Injected, strike
from tests.load.workloads import WORKLOADS, assert_at_rest, check, points, slope, wave

# Python drops an error that is raised as an unfinished generator is freed.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")

# Every point at which a block begins or ends is tried once. This many of the others are, or all with 0.
SAMPLE = int(os.environ.get("AUTODIFF_TEST_FAULTS", "8"))
TRIED = set()


def each_fault(prepare):
    """Strike the call that `prepare` returns at one point after another, and yield after each."""
    prepare()()
    places = strike(prepare(), -1)[0]
    chosen = set(range(0, len(places), 1 + len(places) // SAMPLE if SAMPLE else 1))
    delicate = {place: k for k, place in enumerate(places) if place.is_delicate}
    chosen |= {k for place, k in delicate.items() if place not in TRIED}
    TRIED.update(delicate)
    for k in sorted(chosen):
        call, errors = prepare(), np.geterr()
        with warnings.catch_warnings(action="ignore"):
            passed, error = strike(call, k, KeyboardInterrupt if k % 3 else Injected)
        try:
            assert_at_rest()
            assert np.geterr() == errors or not k % 3
            yield error
        except AssertionError as failure:
            failure.add_note(f"Struck at {passed[-1]}")
            raise
        finally:
            np.seterr(**errors)
            gc.enable()


def is_free(*variables):
    def attempt(variable):
        if free := variable.lock.acquire(blocking=False):
            variable.lock.release()
        return free

    with ThreadPoolExecutor(1) as other:
        return all(other.map(attempt, variables))


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_next_call_is_right(name):
    for _ in each_fault(lambda: lambda: WORKLOADS[name](0.7)):
        check(name)


@pytest.mark.parametrize("name", ["stop_recording", "checkpoint"])
def test_an_enclosing_tape_goes_on_recording(name):
    w = ad.Variable(3.0)
    places = strike(lambda: ad.grad(lambda x: x * np.sum(WORKLOADS[name](0.7)[1]))(1.0), -1)[0]
    for k in {place: k for k, place in enumerate(places) if place.is_delicate}.values():
        with ad.GradientTape() as tape:
            strike(lambda: ad.grad(lambda x: x * np.sum(WORKLOADS[name](0.7)[1]))(1.0), k)
            y = w * w
        assert tape.gradient(y, w) == 6
        assert_at_rest()


@pytest.mark.parametrize("persistent", [False, True])
def test_a_tape_gives_the_right_gradient_afterwards_or_says_that_it_is_spent(persistent):
    w, last = ad.Variable(points(0.7)), []

    def prepare():
        with ad.GradientTape(persistent) as tape:
            loss = ad.checkpoint(wave)(1.0 * w)
        last[:] = [lambda: tape.gradient(loss, w)]
        return last[0]

    TRIED.clear()
    for _ in each_fault(prepare):
        try:
            assert_allclose(last[0](), slope(points(0.7)))
        except RuntimeError as error:
            assert not persistent and "its record is gone" in str(error)


@pytest.mark.parametrize("way", ["eager", "replayed", "recorded"])
def test_a_step_is_taken_whole_or_not_at_all(way):
    w, b, optimizer = ad.Variable([1.0, 2.0]), ad.Variable(3.0), ad.training.SGD(1.0, momentum=0.5)
    variables, before = optimizer.touched([w, b]), []

    def step():
        optimizer.apply_gradients([(np.ones(2), w), (1.0, b)])

    def prepare():
        for variable in variables:
            variable.assign(0.0)
        before[:] = [variable.version for variable in variables]
        return {"eager": step, "replayed": compiled, "recorded": ad.jit(step)}[way]

    compiled = ad.jit(step)
    if way != "recorded":
        TRIED.clear()
    for _ in each_fault(prepare):
        (taken,) = {variable.version - version for variable, version in zip(variables, before, strict=True)}
        assert taken in (0, 1)
        assert [np.mean(variable.value) for variable in variables] == [-taken, taken] * 2
        assert is_free(*variables)


def test_an_assignment_is_whole():
    w = ad.Variable([0.0, 0.0])
    TRIED.clear()
    for _ in each_fault(lambda: lambda: w.assign_add(1.0)):
        assert list(w.value) == [w.version] * 2
        assert is_free(w)


@pytest.mark.parametrize("setting", [second_tier, compiled_backward])
def test_compiling_can_be_cut_short(setting):
    x, last = points(0.7, 200), []

    def prepare():
        slope_of = ad.grad(lambda x: wave(x))
        f = ad.jit(slope_of) if setting is second_tier else slope_of

        def call():
            return f(x), f(x)

        last[:] = [call]
        return call

    with setting():
        for _ in each_fault(prepare):
            assert_allclose(last[0](), [slope(x)] * 2)


def test_a_cache_entry_is_the_old_or_the_new(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTODIFF_CACHE_DIR", str(tmp_path))

    def prepare():
        cache.save("key", b"old")
        return lambda: cache.save("key", b"new")

    for _ in each_fault(prepare):
        assert cache.load("key") in (b"old", b"new")
