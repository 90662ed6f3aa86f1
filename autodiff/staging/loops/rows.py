"""The items of a list that a loop has built, as they are after the loop.

The loop gives one array for them all. To take each row out would record an operation for each turn after
all, so a row is taken only when something uses it, and `sum` or `np.array` of the list use the array.
"""

from collections.abc import Callable, Sequence
from functools import partial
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
        if name not in ("value", "progenitor", "tag"):
            raise AttributeError(name)
        item = copy(take(self.source, index=(self.row,)))
        rebind(self, weaken(item) if self.is_weak and self.source.progenitor.transparent else item)
        return getattr(self, name)

    def handle(self: Any) -> Node:
        return Node(self.value, self.progenitor, self.tag, self.space)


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
    kind, each = _UnreadArray if source.ndim > 1 else _UnreadScalar, space(source.shape[1:], source.dtype)
    items: list[Any] = [object.__new__(kind) for _ in range(len(source))]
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
    runs: list[list[Any]] = []
    for item in items:
        last = runs[-1][-1] if runs else None
        follows = _is_row(item) and _is_row(last) and item.source is last.source and item.row == last.row + 1  # type: ignore[union-attr]
        if follows or (runs and not _is_row(item) and not _is_row(last)):
            runs[-1].append(item)
        else:
            runs.append([item])
    parts = [run[0].source[run[0].row : run[-1].row + 1] if _is_row(run[0]) else stack(*run) for run in runs]
    whole = np.concatenate(parts)
    return whole if dtype is None or whole.dtype == dtype else cast(whole, dtype=dtype)


_WHOLE: dict[Any, Callable[..., Array]] = {
    sum: lambda x, start=0: start + x.sum(0),
    max: lambda x: x[np.argmax(x)],
    min: lambda x: x[np.argmin(x)],
    np.stack: lambda x, axis=0: np.moveaxis(x, 0, axis).copy(),
    np.vstack: lambda x: x.reshape((-1, *x.shape[2:]) if x.ndim > 2 else (len(x), -1)),
    np.concatenate: lambda x: x.reshape(-1, *x.shape[2:]),
    np.hstack: lambda x: x.reshape(-1) if x.ndim < 3 else NotImplemented,
    np.column_stack: lambda x: x.reshape(len(x), -1).T.copy() if x.ndim < 3 else NotImplemented,
}
_AS_ARRAY = "array asarray sum mean max min prod var std cumsum diff dot median linalg.norm".split()
_WHOLE |= {
    f: partial(lambda f, x, *a, **k: x.__array_function__(f, (), (x, *a), k), f)
    for f in [np.linalg.norm, *[getattr(np, name) for name in _AS_ARRAY[:-1]]]
}

CONSUMERS = frozenset(function.__name__ for function in _WHOLE)
"""The names of the functions that can take a list of rows as one array."""


def _as_one_array(items: Any) -> Array | None:
    if type(items) not in (list, tuple) or len(items) < 2:
        return None
    if _is_row(items[-1]) or _is_row(items[len(items) // 2]):
        return (
            stacked(items)
            if len({np.shape(x) if not _is_row(x) else x.space.shape for x in items}) == 1
            else None
        )
    if type(items[-1]) is tuple and any(map(_is_row, items[-1])) and {*map(type, items)} == {tuple}:
        return np.stack([stacked(column) for column in zip(*items, strict=True)], 1)
    return None


def on_rows(function: Any, args: tuple, kwargs: dict[str, Any]) -> Array:
    """A call of one of the `CONSUMERS` on a list of rows, or NotImplemented if it is none."""
    rule = next((rule for known, rule in _WHOLE.items() if known is function), None)
    if rule is None or not args:
        return NotImplemented
    is_plain = (
        len(args) + len(kwargs) == 1
        or isinstance(rule, partial)
        or (function is np.stack and len(args) + len(kwargs) == 2 and kwargs.keys() <= {"axis"})
    )
    whole = _as_one_array(args[0]) if is_plain else None
    if not isinstance(whole, Node) or (
        function in (sum, max, min)
        and (type(args[0][-1]) is tuple or (function is not sum and whole.ndim > 1))
    ):
        return NotImplemented
    return rule(whole, *args[1:], **kwargs)
