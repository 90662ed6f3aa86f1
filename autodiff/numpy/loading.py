"""Importing modules late, when other threads may be doing the same, or forking."""

import importlib
import logging  # noqa: F401 - see the last statement
import os
import sys
import time
from threading import get_ident
from types import ModuleType

from autodiff.numpy.quirks import MODULE_LOCKS, is_half_imported

_LONGEST_WAIT = 10.0  # seconds; an import may itself be waiting for the thread that forks
_LOADED_LATE = {"autodiff", "numba", "llvmlite", "numpy", "scipy", "optree", *sys.stdlib_module_names}


def load(name: str) -> ModuleType:
    """Import a module after its packages.

    Python locks a module before its package. If the package imports that module on another thread, the two
    wait for each other, and Python breaks the deadlock by giving one of them a half-made module.
    """
    if package := name.rpartition(".")[0]:
        load(package)
    return importlib.import_module(name)


def _importers() -> dict[str, int | None]:
    """The other threads' imports, each with the thread that holds its lock, if one does yet."""
    owners = {name: getattr(lock(), "owner", None) for name, lock in MODULE_LOCKS.copy().items()}
    return {
        name: owner
        for name, owner in owners.items()
        if name.partition(".")[0] in _LOADED_LATE and owner != get_ident()
    }


def _await_imports() -> None:
    """A module that another thread is importing would stay locked and half made in a forked child."""
    deadline = time.monotonic() + _LONGEST_WAIT
    while any(_importers().values()) and time.monotonic() < deadline:
        time.sleep(0.001)


def _forget_imports() -> None:
    """An import may still begin between that wait and the fork. The child starts it afresh."""
    for name in _importers():
        MODULE_LOCKS.pop(name, None)
        if is_half_imported(name):
            del sys.modules[name]


# The latest hook runs first, and this one must run before that of `logging` takes a lock which imports need.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_await_imports, after_in_child=_forget_imports)
