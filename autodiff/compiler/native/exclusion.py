"""Loading and running numba, which neither a fork nor Ctrl-C may cut in two."""

import importlib
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from autodiff.core.blocks import Block, block

_compiling = threading.RLock()
_LONGEST_WAIT = 10.0  # seconds; an import may itself be waiting for the thread that forks
_LOADED_LATE = {"autodiff", "numba", "llvmlite", "numpy", "scipy", "optree", *sys.stdlib_module_names}


class _PatientInterrupt(Block):
    """A block that the first Ctrl-C waits for. Half an import of numba cannot be taken up again."""

    def __init__(self) -> None:
        is_main = threading.current_thread() is threading.main_thread()
        self.handler: Any = signal.getsignal(signal.SIGINT) if is_main else None
        self.pending: list[tuple] = []

    def begin(self) -> None:
        if callable(self.handler):
            signal.signal(signal.SIGINT, self._hold)

    def _hold(self, *details: Any) -> None:
        if self.pending:
            self.handler(*self.pending.pop())
        else:
            self.pending.append(details)

    def end(self, error: BaseException | None) -> None:
        if callable(self.handler):
            signal.signal(signal.SIGINT, self.handler)
        if self.pending:
            self.handler(*self.pending.pop())


@block
def compiling() -> Iterator[None]:
    """A block in which to use numba. A fork waits for it, or the child would inherit numba's locks held."""
    with _PatientInterrupt(), _compiling:
        yield


def _others_are_importing() -> bool:
    locks = getattr(importlib._bootstrap, "_module_locks", {})  # type: ignore[attr-defined]
    ours = (None, threading.get_ident())
    return any(
        name.partition(".")[0] in _LOADED_LATE and getattr(lock(), "owner", None) not in ours
        for name, lock in locks.copy().items()
    )


def _before_fork() -> None:
    """A module that another thread is importing would stay locked and half made in the child."""
    _compiling.acquire()
    deadline = time.monotonic() + _LONGEST_WAIT
    while _others_are_importing() and time.monotonic() < deadline:
        time.sleep(0.001)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_compiling.release,
        after_in_child=_compiling._at_fork_reinit,  # type: ignore[attr-defined]
    )
