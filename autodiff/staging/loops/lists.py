"""Lists that are kept in memory, because their length or an index into them depends on the turn.

Their items must have one form: a number, an array, or a tuple or a list of such items. Each number or
array in the form has a column.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autodiff.compiler.loops.arrays import (
    Allocate,
    ArrayBuilder,
    Buffer,
    Copied,
    Reserve,
    View,
    storage_of,
    width_of,
)
from autodiff.compiler.loops.statements import Operand
from autodiff.core.node import Node
from autodiff.staging.loops import indexing
from autodiff.staging.loops.carriers import Composite
from autodiff.staging.loops.rows import kind_of_item
from autodiff.staging.loops.values import (
    INT,
    Constant,
    Number,
    Unsupported,
    Value,
    check_dtype,
    dtype_of,
    is_number,
    is_weak,
    weak,
)

_ENDLESS = 1 << 40


@dataclass(frozen=True)
class Leaf(Constant):
    """A number, or with a shape, an array."""

    dtype: np.dtype
    shape: tuple[int, ...] | None
    is_weak: bool = False


@dataclass(frozen=True)
class Group(Constant):
    """A tuple."""

    kind: type
    forms: tuple[Any, ...]


@dataclass(frozen=True)
class Rows(Constant):
    """A list of items of one form. `length` is None if that may change."""

    form: Any
    length: int | None
    skipped: int = 0  # items at its start that are not in memory, since the loop only appends


class Row(tuple):
    """A short list as an item of a list in memory. It is a list again after the loop."""


def _leaf(item: Any) -> Leaf:
    if isinstance(item, Node | np.ndarray):
        return Leaf(*kind_of_item(item))
    if type(item) is View and item.is_static:
        return Leaf(item.dtype, item.shape)
    if not is_number(item):
        raise Unsupported("it builds or indexes a list whose items are not numbers or arrays of one shape")
    return Leaf(dtype_of(item), None, is_weak(item))


def form_of(items: Sequence[Any], others: Sequence[Any] = ()) -> Any:
    """The form that holds all these items, and all that have one of the `others` for their form."""
    kinds = {*map(type, items), *[list if type(x) is Rows else getattr(x, "kind", Leaf) for x in others]}
    if kinds == {list} and len(lengths := {*map(len, items), *[x.length for x in others]}) == 1:
        return Rows(form_of([x for row in items for x in row], [x.form for x in others]), lengths.pop())
    if len(kinds) == 1 and issubclass(kind := kinds.pop(), tuple):
        if len(lengths := {*map(len, items), *[len(x.forms) for x in others]}) == 1:
            parts = [([x[k] for x in items], [x.forms[k] for x in others]) for k in range(lengths.pop())]
            return Group(kind, tuple(form_of(*pair) for pair in parts))
    leaves = {*map(_leaf, items), *others}
    if len({getattr(leaf, "shape", leaf) for leaf in leaves}) != 1:
        raise Unsupported("it builds or indexes a list whose items differ in shape")
    dtype = np.result_type(*[leaf.dtype.type(0).item() if leaf.is_weak else leaf.dtype for leaf in leaves])
    return Leaf(check_dtype(dtype), next(iter(leaves)).shape, all(leaf.is_weak for leaf in leaves))


def leaves_of(form: Any) -> Iterator[Leaf]:
    """For each column, what it holds for one item."""
    if type(form) is Leaf:
        yield form
    elif type(form) is Group:
        for part in form.forms:
            yield from leaves_of(part)
    else:
        yield from (replace(leaf, shape=(form.length, *(leaf.shape or ()))) for leaf in leaves_of(form.form))


@dataclass(eq=False)
class Listing(Composite):
    """A list in memory. `count` is a 0-d array that holds its length, unless that is in `rows`."""

    rows: Rows
    columns: tuple[View, ...]
    count: View | None = None

    def length(self, b: ArrayBuilder) -> Operand:
        """Of the part that is in memory."""
        return self.rows.length if self.count is None else b.assume(b.get(self.count, []), 0, _ENDLESS)

    def arrays(self, b: ArrayBuilder) -> list[View]:
        length = self.length(b)
        return [replace(column, shape=(length, *column.shape[1:])) for column in self.columns]

    def places(self, b: ArrayBuilder, index: Operand) -> Iterator[View]:
        for x in self.columns:
            offset = b.plus(x.offset, b.times(index, x.strides[0]))
            yield replace(x, offset=offset, shape=x.shape[1:], strides=x.strides[1:])

    def item(self, b: ArrayBuilder, index: Operand) -> Value:
        return _load(b, self.rows.form, self.places(b, index))

    def set_item(self, b: ArrayBuilder, index: Operand, item: Value) -> None:
        _store(b, self.rows.form, self.places(b, index), item)

    def append(self, b: ArrayBuilder, item: Value) -> None:
        count: Any = self.count
        longer = b.plus(index := self.length(b), 1)
        for column in self.columns:
            b.emit(Reserve(column.buffer, b.times(longer, column.strides[0])))
        self.set_item(b, index, item)
        b.put(count, [], longer)


def new_listing(b: ArrayBuilder, rows: Rows, length: Operand) -> Listing:
    """Its first `length` items are yet to be set."""
    if rows.length is not None:
        shapes = [((rows.length, *(leaf.shape or ())), leaf.dtype) for leaf in leaves_of(rows.form)]
        return Listing(rows, tuple(b.allocate(*each) for each in shapes))
    columns = []
    for leaf in leaves_of(rows.form):
        shape = (_ENDLESS, *(leaf.shape or ()))
        b.emit(Allocate(buffer := Buffer(storage_of(leaf.dtype), None)))
        b.emit(Reserve(buffer, b.times(length, math.prod(shape[1:]) * width_of(leaf.dtype))))
        columns.append(View(buffer, 0, shape, b.c_strides(shape, leaf.dtype), leaf.dtype))
    b.put(count := b.allocate((), INT), [], length)
    return Listing(rows, tuple(columns), count)


def _load(b: ArrayBuilder, form: Any, places: Iterator[View]) -> Value:
    if type(form) is Group:
        return getattr(form.kind, "_make", tuple)([_load(b, part, places) for part in form.forms])
    if type(form) is Rows:
        return Listing(form, tuple(next(places) for _ in leaves_of(form.form)))
    if form.shape is not None:  # a copy, since the list may be given another item in its place
        return replace(b.copy(next(places)), is_writeable=False)
    operand = b.get(next(places), [])
    return weak(operand) if form.is_weak else Number(operand, form.dtype)


def _store(b: ArrayBuilder, form: Any, places: Iterator[View], item: Value) -> None:
    if type(form) is Rows:
        raise Unsupported("it puts a list into a list")
    if type(form) is Group:
        for part, each in zip(form.forms, item, strict=True):
            _store(b, part, places, each)
        return
    if type(item) is View:
        b.emit(Copied(item.buffer))
    indexing.write(b, next(places), ..., item)
