"""Loading and running numba, which neither a fork nor Ctrl-C may cut in two."""

import logging  # noqa: F401 - see the last statement
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

from autodiff.core.blocks import Block, block
from autodiff.numpy.quirks import free_lock

_compiling = threading.RLock()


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


# The latest hook runs first, and this one must run before that of `logging` takes a lock which numba needs.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=lambda: free_lock(_compiling),
    )
