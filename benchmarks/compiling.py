"""What `jit` costs before it is fast, measured in fresh processes with a disk cache of their own."""

import multiprocessing
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory

from benchmarks import cases, memory, timing, workloads
from benchmarks.contenders import load_autodiff_jit


@dataclass
class Compilation:
    """The costs of compiling one case. After an error they are None."""

    first_call: float | None = None
    steady_after: float | None = None  # seconds of calls, the first included
    peak_bytes: int | None = None
    error: str | None = None


@contextmanager
def fresh_machine():
    """Yield the `Compilation` of a tiny function with an empty cache, and a function to compile others.

    Each of the others finds in the cache only what that first call left: the interpreter.
    """
    with TemporaryDirectory() as seed:

        def compilation(case, preloaded=False):
            with TemporaryDirectory() as cache:
                shutil.copytree(seed, cache, dirs_exist_ok=True)
                return _in_fresh_process(cache, _until_steady, case, preloaded)

        yield _in_fresh_process(seed, _first_tiny_call), compilation


def in_fresh_process(cache, step, *args):
    """The result of a step in a new process, which keeps its kernels in the folder `cache`."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _use_cache, (cache,)) as process:
        return process.submit(step, *args).result()


def _in_fresh_process(cache, step, *args):
    try:
        return in_fresh_process(cache, step, *args)
    except Exception as error:  # one failure must not cost the other figures
        return Compilation(error=f"{type(error).__name__}: {error}")


def _use_cache(folder):
    os.environ["AUTODIFF_CACHE_DIR"] = folder


def _first_tiny_call():
    return Compilation(timing.time_batch(cases.gradient(load_autodiff_jit(), workloads.tiny), 1))


def _until_steady(case, preloaded):
    if preloaded:  # the fixed cost of loading numba would hide how the rest grows
        _first_tiny_call()
    call, compilation = case(load_autodiff_jit()), Compilation()

    def compile_fully():
        compilation.first_call = timing.time_batch(call, 1)
        compilation.steady_after = compilation.first_call + timing.settle(call).after

    compilation.peak_bytes = memory.resident_peak(compile_fully)
    if compilation.first_call is None:  # this system does not report memory, so nothing was called
        compile_fully()
    return compilation
