"""Importing one of our modules late, when other threads may be doing the same."""

from importlib import import_module
from types import ModuleType


def load(name: str) -> ModuleType:
    """Import a module after its packages.

    Python locks a module before its package. If the package imports that module on another thread, the two
    wait for each other, and Python breaks the deadlock by giving one of them a half-made module.
    """
    if package := name.rpartition(".")[0]:
        load(package)
    return import_module(name)
