"""``x.flat``: an array read and written as if it had one axis."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from autodiff.core.node import primal
from autodiff.core.spaces import Array
from autodiff.numpy.coercions import NEEDS_COPY
from autodiff.numpy.conversion import as_array
from autodiff.numpy.mutation import editing
from autodiff.numpy.operators import COMPARISONS
from autodiff.numpy.views import split_index, unravel
from autodiff.primitives.indexing import fill


class Flat:
    """The counterpart of `numpy.flatiter`."""

    def __init__(self, array: Array) -> None:
        self.base = array
        self._remaining: Iterator[tuple] | None = None  # the indices that the iteration has yet to reach

    def _place(self, index: Any) -> tuple:
        """An index into the array for the same elements, at a cost in proportion to their number."""
        static, arrays = split_index(index)
        self._remaining = None  # as in NumPy, indexing starts the iteration afresh
        np.broadcast_to(0, len(self))[fill(static, [primal(array) for array in arrays])]  # NumPy's checks
        if len(static) > 1 or None in static:
            raise IndexError("flat takes one index: an integer, a slice, or an integer or boolean array.")
        part = arrays[0] if arrays else static[0] if static else ...
        if part is ... or type(part) is slice:
            part = np.arange(*(slice(None) if part is ... else part).indices(len(self)))
        elif arrays and part.dtype == bool:
            part = np.flatnonzero(part)
        elif arrays:
            part = part.astype(np.intp)
        return unravel(part, self.base.shape or (1,))

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Array:
        self._remaining = self._remaining or np.ndindex(self.base.shape)
        return self.base[next(self._remaining)]

    def __getitem__(self, index: Any) -> Array:
        return (self.base if self.base.ndim else self.base[None])[self._place(index)]

    def __setitem__(self, index: Any, value: object) -> None:
        place, values = self._place(index), as_array(value).ravel()
        if values.size:
            turns = np.arange(np.size(place[0])).reshape(np.shape(place[0])) % values.size
            with editing(self.base, "flat") as contents:
                (contents if contents.ndim else contents[None])[place] = values[turns]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError(NEEDS_COPY)
        return np.array(self.base.ravel(), dtype)

    def copy(self) -> Array:
        return self.base.flatten()


def _comparison(compare: Callable[[Any, Any], Array]) -> Callable[[Flat, Any], Array]:
    return lambda self, other: compare(self.base.ravel(), other)


for _name in COMPARISONS:
    setattr(Flat, f"__{_name}__", _comparison(getattr(operator, _name)))
