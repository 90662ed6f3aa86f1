"""How much memory the loops of a compiled function may hold."""

import os
import threading
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from autodiff.compiler.settings import available_memory

SHARE = 4
"""By default, loops hold at most one part in so many of the memory that the process may use."""

_UNKNOWN_MEMORY = 8 << 30


class Budget:
    """A limit in bytes, shared by some runs. A run that needs room makes idle ones give theirs up.

    Attributes
    ----------
    is_strict : whether a loop that cannot keep to the limit is an error, rather than allowed to pass it
    """

    def __init__(self, limit: int, is_strict: bool = True) -> None:
        self.limit, self.is_strict = limit, is_strict
        self._held: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def held(self) -> int:
        return sum(self._held.values())

    def claim(self, run: Any, size: int) -> None:
        """Note that `run` is about to hold `size` bytes in all."""
        if self._held.get(run) == size:
            return
        with self._lock:
            self._held.pop(run, None)
            excess = self.held() + size - self.limit
            for other in list(self._held):
                if excess > 0 and other.evict():
                    excess -= self._held.pop(other)
            self._held[run] = size


@cache
def default_budget() -> Budget:
    return Budget(available_memory(_UNKNOWN_MEMORY) // SHARE, is_strict=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=default_budget.cache_clear)
