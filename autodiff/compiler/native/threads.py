"""The pool on which large kernels run. numba's own aborts under concurrent calls, and after a fork.

Handing work to a Python thread takes longer than many kernels do, so the workers live in native code.
Each has a mailbox, which it watches for a moment after a job, and then it sleeps on a lock. A job is a
list of stretches for the interpreter, which its caller and the workers take in turn. The caller never
waits for a worker that has not begun, so with the workers busy, late or gone, it does all of them itself.

On a busy machine a worker may lose its core in the middle of a stretch. After such a wait the caller does the
next jobs alone, and more of them each time. Who runs a stretch has no bearing on its result.
"""

import atexit
import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache

import numpy as np

from autodiff.compiler.native.kernels import address_of, address_of_c, compile_kernel, fingerprint
from autodiff.compiler.settings import MOST_THREADS

_MOST_WORKERS = MOST_THREADS - 1
_MAILBOX = 16  # words, which keep it off its neighbours' cache lines
_TURNS_AWAKE = 400  # of yielding the core, about a quarter of a millisecond
_TURNS_UNYIELDING = 200_000  # of a caller's wait, since on a busy machine a yield costs milliseconds
_MOST_JOBS_ALONE = 2048
_ASLEEP, _IDLE, _CLAIMED, _POSTED, _RUNNING, _DONE = range(6)

# The pool: the number of workers, the C functions to yield, acquire and release, the jobs that are yet to
# be done alone, how many that would be next time, and then the mailboxes.
# A mailbox: its state, its job, its lock.
# A job: the pool, the interpreter, its own position in the table, the next stretch, their number,
# whether one has failed, about the cycles that one takes, and the stretches.
_SOURCE = f"""\
def kernel(job, count):
    if count < 0:  # the way in for a worker, with the pool and minus its number
        serve(job, -count)
    pool, asked, posted, is_late = peek(job, 0), 1, 0, False
    poke(job, 3, 0)
    poke(job, 5, 0)
    alone, penalty = peek(pool, 4), max(peek(pool, 5) - 1, 0)
    for k in range(0 if alone > 0 else peek(pool, 0)):
        box = pool + {8 * _MAILBOX} * (1 + k)
        if asked < count:
            is_asleep = not swap(box, {_IDLE}, {_CLAIMED})
            if not is_asleep or swap(box, {_ASLEEP}, {_CLAIMED}):
                poke(box, 1, job)
                poke(box, 0, {_POSTED})
                if is_asleep:
                    call(peek(pool, 3), peek(box, 2), 0, 0)
                asked, posted = asked + 1, posted | 1 << k
    work(job)
    for k in range({_MOST_WORKERS}):
        box = pool + {8 * _MAILBOX} * (1 + k)
        if posted >> k & 1:
            turns = 0
            while not (peek(box, 0) != {_RUNNING} and withdraw(box)):
                turns += 1
                if turns > {_TURNS_UNYIELDING} + peek(job, 6):
                    is_late = True
                    call(peek(pool, 1), 0, 0, 0)
    if is_late:
        penalty = min(2 * penalty + 8, {_MOST_JOBS_ALONE})
    if posted:
        poke(pool, 5, penalty)
    poke(pool, 4, penalty if is_late else max(alone - 1, 0))
    return peek(job, 5)


def withdraw(box):
    return swap(box, {_DONE}, {_IDLE}) or swap(box, {_POSTED}, {_IDLE})


def work(job):
    while True:
        k = peek(job, 3)
        if k >= peek(job, 4):
            return
        if swap(job + 24, k, k + 1):
            if call(peek(job, 1), job - 8 * peek(job, 2), peek(job, 7 + 2 * k), peek(job, 8 + 2 * k)):
                poke(job, 5, 1)


def serve(pool, number):
    box, turns = pool + {8 * _MAILBOX} * number, 0
    call(peek(pool, 2), peek(box, 2), 1, 0)
    while True:
        if peek(box, 0) == {_POSTED} and swap(box, {_POSTED}, {_RUNNING}):
            work(peek(box, 1))
            poke(box, 0, {_DONE})
            turns = 0
        elif turns > {_TURNS_AWAKE} and swap(box, {_IDLE}, {_ASLEEP}):
            call(peek(pool, 2), peek(box, 2), 1, 0)
            turns = 0
        else:
            call(peek(pool, 1), 0, 0, 0)
            turns += 1
"""

_memory = np.zeros(_MAILBOX * (1 + _MOST_WORKERS), np.int64)
POOL = _memory.ctypes.data
"""Its first word is the number of workers."""
_mailboxes = _memory.reshape(-1, _MAILBOX)[1:]
_workers: list[threading.Thread] = []
_starting = threading.Lock()


def job_header(interpreter: int, position: int, count: int, cycles: int) -> tuple[int, list[int]]:
    """The address of the kernel that runs a job, and the words that go before the job's stretches."""
    return address_of(_kernel()), [POOL, interpreter, position, 0, count, 0, cycles]


def start_workers(count: int) -> None:
    """See that there are workers for jobs of `count` stretches."""
    if len(_workers) + 1 >= count:
        return
    with _starting:
        api = ctypes.pythonapi
        yielding = ctypes.windll.kernel32.SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield  # type: ignore[attr-defined]
        _memory[1:4] = [*map(address_of_c, (yielding, api.PyThread_acquire_lock, api.PyThread_release_lock))]
        for k in range(len(_workers), count - 1):
            lock = ctypes.CFUNCTYPE(ctypes.c_void_p)(address_of_c(api.PyThread_allocate_lock))()
            ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(int(_memory[2]))(lock, 1)
            _mailboxes[k, :3] = _ASLEEP, 0, lock
            worker = threading.Thread(target=_kernel(), args=(POOL, -1 - k), name="autodiff", daemon=True)
            _workers.append(worker)
            try:
                worker.start()
            except RuntimeError:
                return  # no more threads are to be had
            _memory[0] = k + 1


@atexit.register
def _stop_workers() -> None:
    """A worker must be out of the machine code before that is unloaded."""
    count, _memory[0] = _memory[0], 0
    for box, worker in zip(_mailboxes, _workers[:count]):
        for _ in range(1000):
            if box[0] == _ASLEEP or not worker.is_alive():
                break
            worker.join(0.001)


def _forget_workers() -> None:
    global _starting
    _memory[0], _starting = 0, threading.Lock()
    _workers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)


@cache
def _kernel() -> Callable[[int, int], int]:
    from autodiff.compiler.native.intrinsics import MEMORY

    return compile_kernel(_SOURCE, "int64(int64, int64)", MEMORY, fingerprint())
