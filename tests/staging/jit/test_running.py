"""A compiled function over its life: threads, forks, memory, the disk cache, and giving up."""

import gc
import os
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.compiler import executable
from autodiff.compiler.native import codegen
from autodiff.fastpath import policy
from autodiff.staging.jit import function
from tests.staging.jit.comparison import agree, arrays, assert_compiled, recordings


@pytest.mark.parametrize("size", [3, 20_000])
def test_threads(size):
    g = ad.jit(ad.grad(lambda x: (x**3).sum() if x[0] > 5 else (x**2).sum()))
    xs = arrays(size, count=100)
    with ThreadPoolExecutor(4) as pool:
        for x, slope in zip(xs, pool.map(g, xs)):
            assert_allclose(slope, 3 * x**2 if x[0] > 5 else 2 * x, rtol=1e-14)
    assert "settled" not in g.report()


def test_threads_lose_no_update():
    w = ad.Variable(0.0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ad.jit(lambda x: w.assign_add(x)), [1.0] * 400))
    assert (w.value, w.version) == (400, 400)


FORK = """
import os, signal, numpy as np, autodiff as ad
from autodiff.fastpath import policy
policy._BEFORE_KERNELS = 0
g, x = ad.jit(lambda x: (x * x + 1).sum()), np.ones(1 << 20)
assert g(x) == g(x) == 2 << 20 and "generated kernels" in g.report()
if os.fork() == 0:
    signal.alarm(60)
    os._exit(int(g(2 * x) != 5 << 20))
assert os.wait()[1] == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork():
    environment = os.environ | {"AUTODIFF_NUM_THREADS": "2"}
    root = Path(ad.__file__).parents[1]
    subprocess.run([sys.executable, "-c", FORK], check=True, env=environment, cwd=root, timeout=120)


@ad.jit
def doubled(x):
    return 2 * x


def test_pickling():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert pickle.loads(pickle.dumps(ad.jit(np.square)))(3.0) == 9


@pytest.mark.parametrize("outside", [lambda f: f, ad.elementwise_grad])
@pytest.mark.parametrize("size", [3, 50_000])
def test_no_array_is_kept(size, outside):
    g = outside(ad.jit(lambda x: np.sort(x) * 2))
    for _ in range(3):
        x = np.ones(size)
        references = [weakref.ref(x), weakref.ref(g(x))]
        del x
        assert [reference() for reference in references] == [None, None]


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(function, "MOST_SIGNATURES", 3)
    monkeypatch.setattr(function, "MOST_PATHS", 2)
    assert agree(np.sum, [np.ones(n) for n in range(5)]).report().count("Compiled for") == 3
    assert agree(lambda x: x * int(x), [1.0, 2.0, 3.0]).report().count("Compiled for") == 2


def test_a_dropped_function_is_freed():
    g = ad.jit(lambda x: x * x)
    ad.grad(g)(1.0)
    reference = weakref.ref(g)
    del g
    gc.collect()
    assert reference() is None


def test_without_numba(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    g = agree(ad.grad(lambda x: (x * x).sum()), arrays())
    assert recordings(g) == 0 and "numba is disabled" in g.report()


def test_a_damaged_or_unwritable_cache(tmp_path, monkeypatch):
    def run():
        monkeypatch.setattr(codegen, "LOADED", {})
        g = agree(lambda x: x * 1.2345 + x * x, arrays(5000))
        assert "generated kernels" in g.report()

    monkeypatch.setattr(policy, "_BEFORE_KERNELS", 0)
    agree(np.sum, arrays())  # the interpreter and the way into a hot call come from the usual folder
    monkeypatch.setenv("AUTODIFF_CACHE_DIR", str(tmp_path))
    run()
    (file,) = tmp_path.iterdir()
    for folder in (tmp_path, file / "below a file"):
        file.write_bytes(file.read_bytes()[:100])
        monkeypatch.setenv("AUTODIFF_CACHE_DIR", str(folder))
        run()


def test_a_fault_in_the_compiler_falls_back(monkeypatch):
    monkeypatch.setattr(executable, "lower", lambda *args: 1 / 0)
    assert "could not be compiled" in agree(np.sum, arrays()).report()


def test_the_report_names_what_runs_through_numpy():
    assert "through NumPy" in agree(np.linalg.inv, arrays((2, 2))).report()


def test_a_path_that_keeps_changing_settles_and_is_tried_again_later():
    g = agree(lambda x: x * int(x), map(float, range(200)))
    assert recordings(g) <= 20 and "settled into eager mode, because its path changes" in g.report()
    while "settled" in g.report():
        for _ in range(1000):
            g(500.5)
    assert [g(500.5) for _ in range(50)] == [250250] * 50
    assert recordings(g) <= 21 and "settled" not in g.report()


def test_a_static_argument_that_keeps_changing_settles():
    g = agree(lambda x, step: x * len(step), [(1.0, "a" * step) for step in range(300)])
    assert recordings(g) <= 70 and "static arguments change" in g.report()


def test_recordings_that_replays_do_not_pay_for_stop():
    g = agree(lambda x: x * int(x), [float(k // 15) for k in range(1500)])
    assert recordings(g) <= 50 and "settled" in g.report()


def test_a_few_paths_and_shapes_do_not_settle():
    calls = [np.full(n, k + 0.5) for n in range(1, 5) for k in range(3)]
    assert_compiled(agree(lambda x: x * int(x[0]), calls), 12)


def test_one_odd_call_does_not_stop_the_others():
    g = agree(lambda x, y: np.add(x, 1, out=x) + y, [(np.ones(2), np.ones(2))])
    x = np.ones(2)
    assert_allclose(g(x, x), 4)
    assert "shares memory" in g.report() and "settled" not in g.report()


def test_an_assert_that_pytest_rewrote_is_compiled_and_still_checked():
    def f(x):
        assert x.ndim == 1 and x[0] > 0
        return np.log(x)

    g = agree(f, arrays())
    assert_compiled(g)
    with pytest.raises(AssertionError):
        g(-np.ones(3))


def test_static_arguments_that_come_and_go_are_told_apart():
    class Scale:
        def __init__(self, k):
            self.k = k

    g = ad.jit(lambda flag, x, scale, name: x * scale.k * len(name) + flag)
    for k in range(6):
        scale, name = Scale(k), "a" * (k % 2 + 2)
        for flag in (True, 1, 1000, 1000, 1000, 1):
            assert g(flag, 2.0, scale, name) == 2 * k * len(name) + flag
        scale.k = -1
        assert g(1, 2.0, scale, name) == 1 - 2 * len(name)
