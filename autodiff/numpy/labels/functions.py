"""NumPy's functions on a labelled value that holds tracked arrays.

Neither pandas nor xarray takes over NumPy's functions, so NumPy would make an object array of such a value.
The subclasses that tracked operations return take them over with `KeepsTracking`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.numpy.conversion import as_array
from autodiff.numpy.labels import BY_METHOD
from autodiff.numpy.operators import BINARY


def _unlabelled(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_unlabelled, value))
    return as_array(value) if isinstance(value, KeepsTracking) else value


class KeepsTracking:
    """A base for subclasses of labelled classes."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # Python asks a subclass first if it has its own reflected operator, so `plain - ours` is ours too.
        for name in (f"__r{name}__" for name in BINARY if name != "matmul"):
            if inherited := getattr(cls, name, None):
                setattr(cls, name, lambda self, other, inherited=inherited: inherited(self, other))

    def __array_function__(self, function: Callable[..., Any], types: Any, args: tuple, kwargs: dict) -> Any:
        has_method = function in BY_METHOD and args and isinstance(args[0], KeepsTracking)
        if not has_method or (function in (np.real, np.imag) and not hasattr(args[0], "real")):
            plain, named = _unlabelled(args), {name: _unlabelled(value) for name, value in kwargs.items()}
            if not _are_same([*args, *kwargs.values()], [*plain, *named.values()]):
                return function(*plain, **named)
        return np.empty(0).__array_function__(function, (np.ndarray,), args, kwargs)


def _are_same(a: Any, b: Any) -> bool:
    return all(map(_are_same, a, b)) if type(a) in (list, tuple) else a is b
