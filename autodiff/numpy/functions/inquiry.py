"""NumPy's functions that ask about an array, print it, or work on its bits. None has a derivative."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.numpy.conversion import TRACKABLE, as_array, reveal
from autodiff.numpy.discrete import WITHOUT_DERIVATIVE, without_derivative
from autodiff.numpy.dispatch import IMPLEMENTATIONS
from autodiff.numpy.views import layout

_function: Any
for _function in (np.packbits, np.unpackbits, np.ix_):
    without_derivative(_function)


def _ask(function: Callable[..., Any], substitute: Callable[[Any], Any]) -> None:
    """Register a function that is answered by NumPy, from a plain substitute for each tracked array."""

    def plain(value: object) -> Any:
        return substitute(as_array(value)) if isinstance(value, TRACKABLE) else value

    def answer(*args: Any, **kwargs: Any) -> Any:
        return function(*map(plain, args), **{key: plain(value) for key, value in kwargs.items()})

    IMPLEMENTATIONS[function] = answer
    WITHOUT_DERIVATIVE.add(function)


def _outline(x: Any) -> np.ndarray:
    return np.broadcast_to(np.zeros((), x.dtype), x.shape)


def _current_layout(x: Any) -> np.ndarray:
    """Taking a view brings one that is out of date back to the memory of its root."""
    return layout(x[...])


for _function in (np.can_cast, np.common_type, np.einsum_path):
    _ask(_function, _outline)
_ask(np.isfortran, _current_layout)
for _function in (np.array2string, np.array_repr, np.array_str, np.min_scalar_type):
    _ask(_function, lambda x: np.asarray(reveal(x, "Printing or sizing an array", lossless=True)))
