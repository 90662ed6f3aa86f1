"""Noticing that a custom rule is about to read something other than what its function did.

A tape copies the arguments of a call. What a rule reads through a closure, a global or an attribute, it
reads when the backward pass gets there, and the user may have changed that since.
"""

from collections.abc import Iterator
from contextlib import suppress
from dis import get_instructions
from functools import lru_cache
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from autodiff.core.errors import warn
from autodiff.core.primitive import NUMBERS
from autodiff.transforms.arguments import Function

_SAMPLES = 1024  # elements of an array; comparing all of a data set would cost more than the rule


def _names(code: CodeType, action: str) -> set[str]:
    wanted = {f"{action}_{place}" for place in ("DEREF", "GLOBAL", "ATTR")}
    return {step.argval for step in get_instructions(code) if step.opname in wanted}


@lru_cache(maxsize=256)
def _shared_names(function: CodeType, rule: CodeType) -> frozenset[str]:
    """The names that both use. One that the rule assigns is a tally of its own."""
    used = _names(function, "LOAD") | _names(function, "STORE")
    return frozenset(used & _names(rule, "LOAD") - _names(rule, "STORE"))


def _shared_values(function: Any, rule: Any) -> Iterator[tuple[str, Any]]:
    try:
        names, scope, cells = (
            _shared_names(function.__code__, rule.__code__),
            rule.__globals__,
            rule.__closure__,
        )
    except AttributeError:  # it is not written in Python
        return
    found = {name: scope[name] for name in names if name in scope}
    for name, cell in zip(rule.__code__.co_freevars, cells or ()):
        if name in names:
            with suppress(ValueError):  # an empty cell
                found[name] = cell.cell_contents
    if hasattr(rule, "__self__"):
        found["self"] = rule.__self__
    for name, value in found.items():
        if name not in function.__code__.co_cellvars:  # a local of one call is out of the user's reach
            yield name, value
        if not isinstance(value, ModuleType) and (attributes := getattr(value, "__dict__", None)):
            yield from ((f"{name}.{key}", attributes[key]) for key in names if key in attributes)


def fingerprints(function: Function, rule: Function) -> dict[str, bytes]:
    """The contents of the numbers and arrays that a function and its rule both read from outside."""
    found = {}
    for name, value in _shared_values(function, rule):
        if type(value) in NUMBERS:
            found[name] = repr(value).encode()
        elif type(value) is np.ndarray:
            found[name] = value.flat[:: value.size // _SAMPLES | 1].tobytes()
    return found


def check_unchanged(name: str, function: Function, rule: Function, before: dict[str, bytes]) -> None:
    """Warn if the `fingerprints` are no longer those of the call."""
    now = fingerprints(function, rule) if before else {}
    if changed := sorted(key for key in before if now.get(key) != before[key]):
        warn(
            f"The backward rule of {name} reads {' and '.join(changed)}, which changed after the call, so "
            "the derivative may not be that of what was computed. Pass such a value as an argument, of which "
            "the rule gets a copy.",
            RuntimeWarning,
        )
