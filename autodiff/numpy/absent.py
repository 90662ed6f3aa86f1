"""Attributes that a tracked scalar must seem to lack, because code tells a number from an array by them."""

import sys
from collections.abc import Callable
from types import FrameType, MethodType
from typing import Any

import numpy as np

from autodiff.core.errors import is_library_frame
from autodiff.numpy import quirks


class _NoSuchMethod(AttributeError, TypeError):
    """`hasattr` expects the first of these from a number, and the caller of `len` expects the second."""


def _asks_by_name(frame: FrameType, name: str, by_user: bool = False) -> bool:
    """Whether code has ``hasattr(x, name)`` or ``getattr(x, name)`` in it. Adapted code asks by a hook."""
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("autodiff.staging."):
        frame = frame.f_back
    words = (*frame.f_code.co_names, *frame.f_code.co_consts)
    asks = name in frame.f_code.co_consts and ("hasattr" in words or "getattr" in words)
    return asks and not (by_user and is_library_frame(frame))


class ArraysOnly:
    """A special method, such as `__len__`, that exists only on values that stand for arrays."""

    def __init__(self, name: str, method: Callable[..., Any]) -> None:
        self.name, self.method = name, method

    def __get__(self, value: Any, owner: type | None = None) -> Callable[..., Any] | None:
        if value is None:
            return self.method
        if isinstance(value, np.ndarray):
            return MethodType(self.method, value)
        # If `__iter__` were missing to Python itself, it would iterate by `__getitem__` and find nothing.
        if self.name == "__len__" or _asks_by_name(sys._getframe(1), self.name):
            raise _NoSuchMethod(
                f"object of type {value.__class__.__name__!r} has no {self.name.strip('_')}()"
            )
        return None


class HiddenFromUsers:
    """An attribute, such as `shape`, that a tracked Python float has unless the user asks by its name."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, value: Any, owner: type | None = None) -> Any:
        asker = sys._getframe(1)
        if value is None or _asks_by_name(asker, self.name, by_user=True):
            raise AttributeError(f"'float' object has no attribute {self.name!r}")
        if self.name == "dtype" and quirks.is_average(asker):
            raise AttributeError("dtype")
        return getattr(value.space, self.name)
