"""Programs that need a process of their own: `python -m tests.load.processes NAME`."""

import faulthandler
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
from numpy.testing import assert_allclose

import autodiff as ad
from tests.load.workloads import WORKLOADS, assert_at_rest, assert_thread_at_rest, check, points, slope, wave

LARGE = points(0.7, 400_000)
compiled = ad.jit(ad.grad(wave))


def check_large():
    assert_allclose(compiled(LARGE), slope(LARGE), atol=1e-12)


def check_all(start=0):
    names = list(WORKLOADS)
    for name in names[start:] + names[:start]:
        check(name, 0.5 + start / 16)
    assert_thread_at_rest()


def cold_threads():
    """Sixteen threads meet every lazy import and every first call together."""
    sys.setswitchinterval(1e-5)
    barrier = threading.Barrier(16)

    def work(k):
        barrier.wait()
        check_all(2 * k % len(WORKLOADS))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))
    assert_at_rest()


def in_child(call):
    if not (child := os.fork()):
        faulthandler.register(signal.SIGALRM, chain=True)
        signal.alarm(60)
        try:
            call()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def forks():
    """A thread forks while others import, compile, compute on the pool and update Variables."""
    w, b, optimizer, done = ad.Variable(0.0), ad.Variable(0.0), ad.training.SGD(1.0), threading.Event()

    def step():
        optimizer.apply_gradients([(1.0, w), (1.0, b)])

    def repeat(call):
        while not done.wait(0.001):
            call()

    def child():
        step()
        assert w.value == b.value
        check("late_functions"), check("jit"), check_large(), assert_at_rest()

    def fork_often():
        try:
            for pause in (0.01, 0.2):
                time.sleep(pause)
                in_child(child)
        finally:
            done.set()

    sys.setswitchinterval(1e-4)
    calls = [step, check_large, lambda: check("late_functions"), lambda: check("fresh_jit")]
    with ThreadPoolExecutor(5) as pool:
        for future in [*[pool.submit(repeat, call) for call in calls], pool.submit(fork_often)]:
            future.result()
    with ad.GradientTape() as tape:
        x = tape.watch(3.0)
        in_child(lambda: assert_allclose(tape.gradient(x * x, x), 6))


def forks_in_an_import():
    """The fork comes when another thread has begun to import the module that the child needs."""
    parent, has_begun, may_end = os.getpid(), threading.Event(), threading.Event()

    def stall(frame, event, argument):
        if frame.f_globals.get("__name__") == "autodiff.staging.jit.recording" and os.getpid() == parent:
            has_begun.set()
            may_end.wait()

    def compile_slowly():
        sys.settrace(stall)
        check("jit")

    ad.numpy.loading._LONGEST_WAIT = 0
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(compile_slowly)
        try:
            assert has_begun.wait(60)
            in_child(lambda: check("jit"))
        finally:
            may_end.set()
        future.result()


def spawns():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(check, "jit").result()
        assert_allclose(pool.submit(ad.jit(wave), points(0.7)).result(), wave(points(0.7)))
        assert_allclose(ad.Jacobian(np.sin, points(0.7), executor=pool)[:], np.diag(np.cos(points(0.7))))


def interrupted_import():
    """A real Ctrl-C in the middle of importing numba."""

    def interrupt(event, details):
        if event == "import" and details[0] == "numba.core.typing.templates":
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.addaudithook(interrupt)
    try:
        check("jit")
    except KeyboardInterrupt:
        f = ad.jit(wave)
        assert_allclose([f(points(0.7)), f(points(0.7))], wave(points(0.7)))
        assert "Compiled for" in f.report()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    else:
        raise AssertionError("The interrupt was lost.")


def without_numba():
    check_all()
    check_large()
    assert ad.grad(lambda x: sum(x * k for k in range(2000)))(1.0) == 1999 * 1000
    assert ad.check_grads(wave, points(0.7)).verdict == "pass"
    assert "sin" in str(ad.explain(wave, points(0.7)))
    assert "numba" not in sys.modules


def read_only():
    """Run after the test has taken away the right to write."""
    for folder in (os.path.dirname(ad.__file__), os.environ["HOME"], os.environ["AUTODIFF_CACHE_DIR"], "."):
        try:
            open(os.path.join(folder, "probe"), "w").close()
        except PermissionError:
            continue
        raise AssertionError(f"{folder} can be written to.")
    check_all()
    assert ad.grad(lambda x: sum(x * k for k in range(2000)))(1.0) == 1999 * 1000
    check_large()
    assert "Compiled for" in compiled.report()


if __name__ == "__main__":
    faulthandler.dump_traceback_later(100, exit=True)
    globals()[sys.argv[1]]()
