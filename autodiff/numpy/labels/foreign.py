"""The arrays of libraries that cannot hold tracked values, and whose summaries are not NumPy's.

Polars and PyTorch divide a variance by n - 1, and Polars skips gaps. Arithmetic with such an array gives a
tracked one that remembers where it came from, so that those summaries are the library's or an error.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.node import Node
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.labels import is_foreign
from autodiff.numpy.subclasses import Subclassed, on_bare

_SUMMARIES = frozenset("argmax argmin cumprod cumsum max mean min prod std sum var".split())


class Foreign(Subclassed):
    """A tracked array, in place of an array of the class `kind`."""

    def __init__(self, array: Array, kind: type) -> None:
        self.array, self.kind = array, kind

    def like_self(self, value: Any) -> Any:
        return Foreign(value, self.kind) if isinstance(value, Node) and value.ndim else value

    def to_numpy(self) -> Array:
        return self.array

    def __getattr__(self, name: str) -> Any:
        if name in ("var", "std"):
            return lambda *args, **options: self._spread(name, *args, **options)
        if name in _SUMMARIES:
            self._check_summary(name)
        elif not name.startswith("_") and not hasattr(np.ndarray, name) and hasattr(self.kind, name):
            raise self._refusal(name)
        return super().__getattr__(name)

    def __array_function__(self, function: Any, types: Any, args: tuple, kwargs: dict) -> Any:
        if function.__name__ in _SUMMARIES:
            self._check_summary(function.__name__)
        return on_bare(function, args, kwargs)

    def _check_summary(self, name: str) -> None:
        is_table = self.array.ndim > 1 and hasattr(self.kind, "columns")
        has_gaps = hasattr(self.kind, "isna") or hasattr(self.kind, "is_null")
        if is_table or (has_gaps and np.isnan(self.array).any()):
            raise self._refusal(name)

    def _spread(self, name: str, *args: Any, **options: Any) -> Array:
        self._check_summary(name)
        theirs = getattr(self.kind, name, None)
        ddof = inspect.signature(theirs).parameters.get("ddof") if inspect.isfunction(theirs) else None
        if args or ddof is None:
            raise self._refusal(name)
        return getattr(self.array, name)(**{"ddof": ddof.default} | options)

    def _refusal(self, name: str) -> LostDerivativeError:
        kind = f"{self.kind.__module__.partition('.')[0]}.{self.kind.__name__}"
        return LostDerivativeError(
            f"A {kind} cannot hold tracked values, and NumPy would not compute its `{name}` as it does "
            f"({user_line()}).\nConvert it to NumPy or to pandas before it meets a tracked value."
        )


def is_tracked_array(foreign: Any) -> bool:
    return False


def contents(foreign: Any) -> Array:
    return as_array(np.asarray(foreign))


def like(foreign: Any, array: Array) -> Any:
    return Foreign(array, type(foreign)) if isinstance(array, Node) and array.ndim else array


around = like


def map_arrays(function: Callable[[Array], Array], foreign: Any) -> Any:
    return foreign


def apply(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    if any(hasattr(x, "__dask_graph__") for x in operands):  # its tables are those of pandas
        return function(*[x.compute() if hasattr(x, "__dask_graph__") else x for x in operands])
    first = next(x for x in operands if is_foreign(type(x)))
    results = function(*[contents(x) if is_foreign(type(x)) else x for x in operands])
    return tuple(like(first, x) for x in results) if type(results) is tuple else like(first, results)
