"""A value that is right, but whose derivative cannot be had. Asking for that derivative is an error."""

from typing import Any, NoReturn

from autodiff.core.spaces import Array
from autodiff.primitives.kinds import General
from autodiff.primitives.shapes import copy
from autodiff.primitives.transposition import UNTRACKABLE


def _refuse(*args: Any, reason: str) -> NoReturn:
    raise TypeError(reason)


def _pass_on(value: Array, *dependencies: Array, reason: str) -> Array:
    return copy(value)


barrier = General(_pass_on, _refuse, _refuse, name=UNTRACKABLE)
"""``barrier(value, *dependencies, reason=...)`` is `value`, for whoever follows any of the dependencies."""
