"""The items of a list that a loop has built, as they are after the loop.

The loop gives one array for them all. To take each row out would record an operation for each turn after
all, so a row is taken only when something uses it, and `sum` or `np.array` of the list use the array.
"""

from collections.abc import Callable, Sequence
from itertools import filterfalse, groupby
from operator import attrgetter
from typing import Any

import numpy as np

from autodiff.core.node import Node, ScalarNode
from autodiff.core.primitive import as_buffer
from autodiff.core.spaces import Array, space, space_of
from autodiff.numpy.conversion import holds_nodes, is_weak, reveal
from autodiff.numpy.views import is_mutable, rebind
from autodiff.primitives.indexing import take
from autodiff.primitives.shapes import cast, copy, stack, weaken


class _Unread:
    """A Node whose value, progenitor and tag are found when one of them is first asked for."""

    __slots__ = ()
    source: Array
    row: int
    is_weak: bool

    def __getattr__(self: Any, name: str) -> Any:
        if name not in ("contents", "progenitor", "tag"):
            raise AttributeError(name)
        item = copy(take(self.source, index=(self.row,)))
        rebind(self, weaken(item) if self.is_weak and self.source.progenitor.transparent else item)
        return getattr(self, name)

    def handle(self: Any) -> Node:
        return Node(self.contents, self.progenitor, self.tag, self.space)


class _UnreadArray(_Unread, Node):
    __slots__ = ("is_weak", "row", "source")


class _UnreadScalar(_Unread, ScalarNode):
    __slots__ = ("is_weak", "row", "source")


def rows_of(source: Array, is_weak: bool) -> list[Array]:
    """The rows of an array, as the items of a list."""
    if is_weak and not (isinstance(source, Node) and source.dtype.kind == "f"):
        return reveal(source, "A list of Python's numbers", lossless=True).tolist()
    if not isinstance(source, Node):
        return [as_buffer(row.copy()) for row in source]
    from autodiff.compiler.executable import collector_paused  # which imports numba

    kind, each = _UnreadArray if source.ndim > 1 else _UnreadScalar, space(source.shape[1:], source.dtype)
    with collector_paused():
        items: list[Any] = list(map(object.__new__, [kind] * len(source)))
    for row, item in enumerate(items):
        item.source, item.row, item.is_weak, item.space, item.link = source, row, is_weak, each, None
    return items


def _is_row(item: Any) -> bool:
    return type(item) in (_UnreadArray, _UnreadScalar) and item.link is None


def kind_of_item(item: Array) -> tuple[np.dtype, tuple[int, ...] | None, bool]:
    """The dtype of an array or a Node, its shape unless it is a scalar, and whether it is weak."""
    found = item.space if isinstance(item, Node) else space_of(item)
    if _is_row(item):
        return found.dtype, found.shape or None, item.is_weak
    return found.dtype, found.shape if not isinstance(item, Node) or is_mutable(item) else None, is_weak(item)


def stacked(items: Sequence[Array], dtype: np.dtype | None = None) -> Array:
    """``np.array(items)``, in as few operations as their origins allow."""
    if not holds_nodes(items):
        return np.array(items, dtype)
    parts = []
    for _, group in groupby(items, lambda item: id(item.source) if _is_row(item) else None):
        run = list(group)
        parts.append(run[0].source[_places(run)] if _is_row(run[0]) else stack(*run))
    whole = np.concatenate(parts)
    return whole if dtype is None or whole.dtype == dtype else cast(whole, dtype=dtype)


def _places(rows: Sequence[Any]) -> slice | np.ndarray:
    places = np.fromiter(map(attrgetter("row"), rows), np.intp, len(rows))
    return slice(places[0], places[-1] + 1) if np.all(np.diff(places) == 1) else places


def _joined(x: Array) -> Array:
    return x.reshape(-1, *x.shape[2:])


def _best(x: Array, find: Callable[[Array], Array]) -> Array:
    """Python's `max` and `min` keep a NaN that comes first, and pass over any other."""
    return x[find(np.where(np.isnan(x), x[0], x))] if x.ndim == 1 else NotImplemented


# What each gives for the array of a list, when the list is its only argument
_REDUCERS: dict[Any, Callable[[Array], Array]] = {
    sum: lambda x: x.sum(0),
    max: lambda x: _best(x, np.argmax),
    min: lambda x: _best(x, np.argmin),
}
_JOINERS: dict[Any, Callable[[Array], Array]] = {
    np.stack: lambda x: x,
    np.vstack: lambda x: _joined(x) if x.ndim > 2 else x.reshape(len(x), -1),
    np.concatenate: lambda x: _joined(x) if x.ndim > 1 else NotImplemented,
    np.hstack: lambda x: x.reshape(-1) if x.ndim < 3 else NotImplemented,
    np.column_stack: lambda x: x.reshape(len(x), -1).T.copy() if x.ndim < 3 else NotImplemented,
}
_AS_ARRAY = "array asarray sum mean max min prod var std cumsum diff dot median trapezoid".split()
_ON_ARRAYS = (np.linalg.norm, *[getattr(np, name) for name in _AS_ARRAY])

CONSUMERS = frozenset(function.__name__ for function in (*_REDUCERS, *_JOINERS, *_ON_ARRAYS))
"""The names of the functions that can take a list of rows as one array."""


def _as_one_array(items: Any, takes_tuples: bool) -> Array | None:
    if type(items) not in (list, tuple) or len(items) < 2:
        return None
    if _is_row(items[-1]) or _is_row(items[len(items) // 2]):
        shapes = {np.shape(item) for item in filterfalse(_is_row, items)}
        spaces = {id(x): x.shape for x in map(attrgetter("space"), filter(_is_row, items))}
        return stacked(items) if len(shapes.union(spaces.values())) == 1 else None
    if takes_tuples and {*map(type, items)} == {tuple} and any(map(_is_row, items[-1])):
        return np.stack([stacked(column) for column in zip(*items, strict=True)], 1)
    return None


def on_rows(function: Any, args: tuple, kwargs: dict[str, Any]) -> Array:
    """A call of one of the `CONSUMERS` on a list of rows, or NotImplemented if it is none."""
    if not any(function is known for known in (*_REDUCERS, *_JOINERS, *_ON_ARRAYS)):
        return NotImplemented
    axis = kwargs.get("axis", (*args, 0)[1]) if function is np.stack and kwargs.keys() <= {"axis"} else None
    if function not in _ON_ARRAYS and axis is None and len(args) + len(kwargs) > 1:
        return NotImplemented
    whole: Array = _as_one_array(args[0], function not in _REDUCERS)
    if not holds_nodes([whole]):
        return NotImplemented
    if function in _ON_ARRAYS:
        return whole.__array_function__(function, (), (whole, *args[1:]), kwargs)
    return np.moveaxis(whole, 0, axis).copy() if axis else (_REDUCERS | _JOINERS)[function](whole)
