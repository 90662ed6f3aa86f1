"""Generators and asyncio tasks that take turns while each holds a block."""

import asyncio
import contextvars
import itertools
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

import autodiff as ad
from tests.load.workloads import assert_at_rest, check

ORDERS = sorted(set(itertools.permutations("aaabbb")))


def kink():
    return ad.grad(np.abs)(0.0)


compiled_kink = ad.jit(ad.grad(np.abs))


def take_turns(order, **generators):
    """Each generator pauses twice. Between turns, this yields to its own caller."""
    for name in order:
        next(generators[name], None)
        yield
    assert_at_rest()


def holding(block):
    with block:
        yield


@pytest.mark.parametrize("order", ORDERS, ids="".join)
def test_conventions_apply_to_their_own_generator(order):
    def user(slope):
        with ad.conventions(abs_at_zero=slope):
            for _ in range(2):
                yield
                assert kink() == compiled_kink(0.0) == slope
                assert ad.grad(ad.checkpoint(np.abs))(0.0) == ad.jvp(np.abs, 0.0)[1] == slope
        assert kink() == 0

    for _ in take_turns(order, a=user(1.0), b=user(-0.5)):
        assert kink() == compiled_kink(0.0) == 0


@pytest.mark.parametrize("slope", [0.0, 1.0])
def test_a_generators_own_block_is_inside_that_of_whoever_resumes_it(slope):
    def user():
        with ad.conventions(abs_at_zero=slope):
            while True:
                yield kink()

    generator = user()
    next(generator)
    with ad.conventions(abs_at_zero=0.5):
        assert (next(generator), kink()) == (slope, 0.5)
        generator.close()
        assert kink() == 0.5
    assert_at_rest()


def test_a_pullback_recomputes_under_the_conventions_of_a_finished_generator():
    def user():
        with ad.conventions(abs_at_zero=1.0):
            yield ad.make_vjp(ad.checkpoint(np.abs))(0.0)[1]

    (pullback,) = user()
    assert pullback(1.0) == 1


def test_a_suspended_override_is_not_applied():
    generator = holding(ad.extend.override(np.floor, lambda out, x: 7.0))
    next(generator)
    assert ad.grad(lambda x: np.floor(x) + x)(1.5) == 1
    contextvars.Context().run(generator.close)
    assert ad.grad(lambda x: np.floor(x) + x)(1.5) == 1
    check("conventions")
    assert_at_rest()


@pytest.fixture
def steep():
    with ad.conventions(abs_at_zero=1.0):
        yield


def test_a_generator_that_is_a_context_manager_passes_its_block_on(steep):
    @contextmanager
    def mine(slope):
        with ad.conventions(abs_at_zero=slope):
            yield

    assert kink() == 1
    with mine(0.5), ExitStack() as stack:
        assert kink() == 0.5
        stack.enter_context(mine(0.25))
        assert kink() == 0.25
    assert ad.conventions(abs_at_zero=-1.0)(kink)() == -1


@pytest.mark.parametrize("order", ORDERS, ids="".join)
def test_tapes_that_share_a_variable(order):
    w = ad.Variable(2.0)

    def trainer(factor):
        with ad.GradientTape() as tape:
            first, before = factor * w * w, w.value
            yield
            loss, after = first + w * w * w, w.value
            yield
        assert tape.gradient(loss, w) == pytest.approx(2 * factor * before + 3 * after**2)
        w.assign(0.5 * w)

    for _ in take_turns(order, a=trainer(3.0), b=trainer(5.0)):
        assert type(ad.grad(lambda x: x * w)(1.0)) is np.float64
        check("nested"), check("jit"), check("checkpoint")


def test_a_tracked_assignment_outlasts_an_older_tape():
    w, older = ad.Variable(0.0), holding(ad.GradientTape())
    next(older)

    def f(x):
        w.assign(3 * x)
        older.close()
        return w * x

    assert ad.grad(f)(2.0) == 12


@pytest.mark.parametrize("use", [lambda x, w: x * x, lambda x, w: np.sin(x), lambda x, w: 2 * w])
def test_a_suspended_stop_recording_is_loud(use):
    w = ad.Variable(1.0)
    with ad.GradientTape() as tape:
        x, generator = tape.watch(3.0), holding(ad.stop_recording())
        next(generator)
        with pytest.raises(RuntimeError, match="suspended generator or task"):
            use(x, w)
        generator.close()
        y = x * x
    assert tape.gradient(y, x) == 6


@pytest.mark.parametrize("order", ORDERS, ids="".join)
def test_detect_anomaly_lasts_for_each_generator(order):
    def user():
        with ad.detect_anomaly():
            for _ in range(2):
                yield
                with pytest.raises(FloatingPointError):
                    ad.grad(np.sqrt)(0.0)

    for _ in take_turns(order, a=user(), b=user()):
        check("grad_array")
    assert ad.grad(np.sqrt)(0.0) == np.inf


def test_tasks_keep_their_blocks_apart():
    w = ad.Variable(2.0)

    async def task(k):
        checks = ad.detect_anomaly() if k % 2 else ExitStack()
        with ad.conventions(abs_at_zero=k / 16), checks, ad.GradientTape() as tape:
            x = tape.watch(0.0)
            for _ in range(k % 5):
                await asyncio.sleep(0)
            with ad.stop_recording():
                await asyncio.sleep(0)
                scale = k * w
            y = np.abs(x) + scale * w
            await asyncio.sleep(0)
        return tape.gradient(y, [x, w])

    async def main():
        cancelled = asyncio.create_task(task(4))
        await asyncio.sleep(0)
        cancelled.cancel()
        return await asyncio.gather(*map(task, range(16)))

    assert asyncio.run(main()) == [[k / 16, 2 * k] for k in range(16)]
    assert_at_rest()


def test_a_task_that_pauses_its_parents_tape_is_loud():
    async def child():
        with ad.stop_recording():
            await asyncio.sleep(0)

    async def main():
        with ad.GradientTape() as tape:
            x, task = tape.watch(3.0), asyncio.create_task(child())
            await asyncio.sleep(0)
            with pytest.raises(RuntimeError, match="suspended generator or task"):
                x * x
            await task

    asyncio.run(main())


def test_an_asynchronous_generator_keeps_its_conventions():
    async def user():
        with ad.conventions(abs_at_zero=1.0):
            for _ in range(2):
                await asyncio.sleep(0)
                yield kink()

    async def main():
        return [(inside, kink()) async for inside in user()]

    assert asyncio.run(main()) == [(1, 0)] * 2
