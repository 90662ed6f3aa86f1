"""Updates of Variables that happen whole or not at all: under threads, errors, Ctrl-C and a fork."""

import os
from collections.abc import Iterable
from operator import methodcaller
from threading import RLock, get_ident
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from autodiff.core.blocks import Block

if TYPE_CHECKING:
    from autodiff.core.variable import Variable

_acquire, _release = methodcaller("acquire"), methodcaller("release")
all_locks: WeakSet[Any] = WeakSet()
_under_way: dict["locked", int] = {}  # with the thread of each


def new_lock() -> Any:
    """A reentrant lock that a forked child finds free, whoever held it. See `autodiff.numpy.quirks`."""
    all_locks.add(lock := RLock())
    return lock


class locked(Block):
    """A block in which no other thread assigns to these Variables. An error puts them back as they were.

    Examples
    --------
    >>> from autodiff import Variable
    >>> w, b = Variable(1.0), Variable(2.0)
    >>> with locked([w, b]):
    ...     print(w.value, b.value)
    1.0 2.0
    """

    def __init__(self, variables: Iterable["Variable"]) -> None:
        self.variables = sorted(variables, key=id)  # one order for all, so no two threads wait for each other
        self.before: list[tuple[Variable, Any]] = []
        self.held: list[Any] = []
        self.unreleased = iter(self.held)

    def begin(self) -> None:
        # No line of Python runs between taking a lock and noting it, so no interrupt can part the two.
        self.held.extend(filter(_acquire, [variable.lock for variable in self.variables]))
        self.before = [(variable, variable.state) for variable in self.variables]
        _under_way[self] = get_ident()

    def undo(self) -> None:
        for variable, state in self.before:
            variable.state = state

    def end(self, error: BaseException | None) -> None:
        if error is not None:
            self.undo()
        self.before = []
        _under_way.pop(self, None)
        list(map(_release, self.unreleased))


def _forget_other_threads() -> None:
    for update, thread in reversed(list(_under_way.items())):
        if thread != get_ident():
            update.undo()
            del _under_way[update]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
