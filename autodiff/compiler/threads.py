"""The pool on which large kernels run. numba's own aborts under concurrent calls, and after a fork."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache


def thread_count() -> int:
    """`AUTODIFF_NUM_THREADS`, or the number of cores that this process may use, up to 8."""
    chosen = os.environ.get("AUTODIFF_NUM_THREADS", "")
    if chosen.isdecimal() and int(chosen) > 0:
        return int(chosen)
    return min(8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(1, thread_count() - 1), "autodiff")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def run_together(tasks: Sequence[Callable[[], object]]) -> None:
    """Run tasks that release the GIL. This thread takes the first, and any that the pool has not begun."""
    futures = [_pool().submit(task) for task in tasks[1:]]
    tasks[0]()
    for task, future in zip(tasks[1:], futures, strict=True):
        task() if future.cancel() else future.result()
