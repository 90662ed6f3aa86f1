"""Values with labels: pandas' Series and DataFrames, and xarray's arrays.

A tracked value that meets one of these gives one of these, which holds tracked arrays in place of plain ones.
The library then does the aligning and broadcasting. Neither is imported unless the user has imported it.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from autodiff.core.spaces import Array
from autodiff.numpy.loading import load

_LABELLED = {
    "pandas": ("frames", {"Series", "DataFrame"}),
    "xarray": ("dimensions", {"DataArray", "Dataset", "Variable"}),
}


BY_METHOD = {
    getattr(np, name)
    for name in """all amax amin any argmax argmin argsort around clip cumprod cumsum flip imag max mean min
    ndim prod real repeat round shape size squeeze std sum take transpose var""".split()
}
"""The functions that NumPy leaves to the methods of their first argument, which keep labels and skip gaps."""


def _adapter(kind: type) -> ModuleType | None:
    """The module of this package that serves a class, or None if the class has no labels.

    Each has six functions:

    - ``map_arrays(function, labelled)`` replaces each of its tracked arrays, whatever else it holds.
    - ``is_tracked_array(labelled)`` is whether it holds numbers alone, of which some are or were tracked.
    - ``contents(labelled)`` is its numbers as one array, tracked or plain.
    - ``like(labelled, array)`` puts its labels on another array.
    - ``around(labelled, node)`` does so without a copy, so that a write to either shows in the other.
    - ``apply(function, operands)`` calls an elementwise function or a matrix product, and keeps the labels.
    """
    for library, (ours, names) in _LABELLED.items():
        theirs = sys.modules.get(library)
        if theirs and issubclass(kind, tuple(getattr(theirs, name) for name in names)):
            return load(f"{__name__}.{ours}")
    return load(f"{__name__}.foreign") if is_foreign(kind) else None


adapter: Callable[[type], ModuleType | None] = lru_cache(maxsize=1024)(_adapter)


def adapter_among(operands: Iterable[Any]) -> ModuleType | None:
    """The `adapter` of the first operand that has labels."""
    return next(filter(None, map(adapter, map(type, operands))), None)


def arrays_in(value: Any) -> list[Array]:
    """The tracked arrays in a value that has labels. Any other value has none."""
    found: list[Array] = []
    if library := adapter(type(value)):
        library.map_arrays(lambda array: found.append(array) or array, value)  # type: ignore[func-returns-value]
    return found


def with_arrays(labelled: Any, arrays: Iterator[Array]) -> Any:
    """A value with labels, in which the next of `arrays` take the places of its `arrays_in`."""
    return adapter(type(labelled)).map_arrays(lambda _: next(arrays), labelled)  # type: ignore[union-attr]


def is_foreign(kind: type) -> bool:
    """Whether a class converts to an array, and has summaries that make no claim to be NumPy's."""
    is_like_numpys = hasattr(kind, "__array_function__") or hasattr(kind, "__array_namespace__")
    return hasattr(kind, "__array__") and hasattr(kind, "var") and not is_like_numpys
