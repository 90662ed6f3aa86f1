"""Attributes that a tracked scalar must seem to lack, because code tells a number from an array by them."""

import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np


class _NoSuchMethod(AttributeError, TypeError):
    """`hasattr` expects the first of these from a number, and the caller of `len` expects the second."""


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
        if self.name == "__len__" or self.name in sys._getframe(1).f_code.co_consts:
            raise _NoSuchMethod(
                f"object of type {value.__class__.__name__!r} has no {self.name.strip('_')}()"
            )
        return None
