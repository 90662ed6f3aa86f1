"""Arrays in a loop: views of buffers, with NumPy's sharing, and the statements that make them.

These statements are a shorthand, which `lowering` spells out once the whole loop is known.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from autodiff.compiler.loops.builder import Builder, counter_below, is_same
from autodiff.compiler.loops.statements import Block, Memory, Operand, Var

Shape = tuple[Operand, ...]
Reader = Callable[[Sequence[Operand]], Operand]
"""Gives the element at some indices."""


def storage_of(dtype: np.dtype) -> type:
    """Memory holds doubles and 64-bit ints. Narrower numbers are rounded or checked as they are computed."""
    return float if dtype.kind in "fc" else int


def width_of(dtype: np.dtype) -> int:
    """How many places in memory one element takes."""
    return 2 if dtype.kind == "c" else 1


@dataclass(eq=False)
class Buffer:
    """The memory of one array. `base` is where it starts in the Memory that it will be given.

    Attributes
    ----------
    size : an upper bound on its elements, or None if nothing bounds them
    whole : the view that `Fill` made it as, if one did
    """

    kind: type
    size: int | None
    base: Var = field(default_factory=lambda: Var(int, 0))
    whole: "View | None" = None


@dataclass(eq=False)
class Pointer:
    """A variable that says which buffer a name stands for. One that `is_carried` outlasts a turn."""

    is_carried: bool
    cell: Memory = field(default_factory=lambda: Memory(int))


@dataclass(eq=False, frozen=True)
class View:
    """An array. Its offset and strides count elements."""

    buffer: Buffer
    offset: Operand
    shape: Shape
    strides: Shape
    dtype: np.dtype
    is_writeable: bool = True

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return Var not in map(type, self.shape)


@dataclass(eq=False, slots=True)
class Allocate:
    """Gives a buffer memory that no carried pointer refers to."""

    buffer: Buffer


@dataclass(eq=False, slots=True)
class Reserve:
    """Makes sure that a buffer of unbounded size can hold so many elements."""

    buffer: Buffer
    size: Operand


@dataclass(eq=False, slots=True)
class Point:
    pointer: Pointer
    buffer: Buffer


@dataclass(eq=False, slots=True)
class Follow:
    """Makes `buffer` stand for the one that a pointer refers to now."""

    pointer: Pointer
    buffer: Buffer


@dataclass(eq=False, slots=True)
class Copied:
    """Notes that a copy of a buffer stands for the buffer itself, which must not change afterwards."""

    buffer: Buffer


@dataclass(eq=False, slots=True)
class Fill:
    """Sets each element of a new array to what `body` computes as `value`."""

    view: View
    indices: Sequence[Operand]
    body: Block
    value: Operand = None
    address: Operand = None


@dataclass(eq=False, slots=True)
class Element:
    """Reads from an array that a `Fill` made. `once` tells that no element is read twice."""

    var: Var
    buffer: Buffer
    indices: Sequence[Operand]
    address: Operand
    once: bool


_LARGEST_BOUND = 1 << 24


class ArrayBuilder(Builder):
    def size(self, shape: Shape) -> Operand:
        return reduce(self.times, shape, 1)

    def c_strides(self, shape: Shape, dtype: np.dtype | None = None) -> Shape:
        width = 1 if dtype is None else width_of(dtype)
        return tuple(self.size((*shape[axis + 1 :], width)) for axis in range(len(shape)))

    def is_contiguous(self, x: View) -> bool:
        triples = zip(x.shape, x.strides, self.c_strides(x.shape, x.dtype), strict=True)
        return all(is_same(length, 1) or is_same(stride, wanted) for length, stride, wanted in triples)

    def allocate(self, shape: Shape, dtype: np.dtype) -> View:
        """A new array, whose elements are yet to be set."""
        size = self.size(shape)
        bound = size if type(size) is not Var else size.high if size.high <= _LARGEST_BOUND else None
        self.emit(Allocate(buffer := Buffer(storage_of(dtype), bound)))
        if bound is None:
            self.emit(Reserve(buffer, size))
        return View(buffer, 0, tuple(shape), self.c_strides(shape), dtype)

    def fill(self, shape: Shape, dtype: np.dtype, element: Reader) -> View:
        view = self.allocate(shape, dtype)
        fill = Fill(view, [0 if is_same(length, 1) else counter_below(length) for length in shape], [])
        with self.inside(fill.body):
            fill.value = self.convert(element(fill.indices), view.buffer.kind)
            fill.address = self.address(view, fill.indices)
        view.buffer.whole = view
        self.emit(fill)
        return view

    def copy(self, x: View) -> View:
        return self.fill(x.shape, x.dtype, lambda indices: self.get(x, indices, once=True))

    def address(self, x: View, indices: Sequence[Operand]) -> Operand:
        return reduce(self.plus, map(self.times, indices, x.strides), x.offset)

    def get(self, x: View, indices: Sequence[Operand], once: bool = False) -> Operand:
        address = self.address(x, indices)
        if x is x.buffer.whole:
            var = self.emit(Element(Var(x.buffer.kind), x.buffer, indices, address, once)).var
        else:
            var = self.load(x.buffer, address)
        return self.convert(var, bool) if x.dtype.kind == "b" else var

    def put(self, x: View, indices: Sequence[Operand], value: Operand) -> None:
        self.store(x.buffer, self.address(x, indices), value)

    @contextmanager
    def each(self, shape: Shape) -> Iterator[list[Operand]]:
        """Loops over all the indices of a shape, in C order."""
        with ExitStack() as loops:
            yield [0 if is_same(length, 1) else loops.enter_context(self.repeat(length)) for length in shape]

    def fold(self, shape: Shape, start: Operand, step: Callable[[Operand, list[Operand]], Operand]) -> Var:
        """The last of ``total = step(total, indices)``."""
        total = self.variable(start)
        with self.each(shape) as indices:
            self.store(total, None, step(self.load(total), indices))
        return self.load(total)

    def match(self, a: Operand, b: Operand) -> Operand:
        """The length that two must have in common."""
        if type(a) is not Var and type(b) is not Var and a != b:
            raise ValueError(f"The lengths {a} and {b} do not match.")
        self.check(self.compare("equal", a, b))
        return b if type(a) is Var and (type(b) is not Var or b.high < a.high) else a

    def broadcast_shape(self, *shapes: Shape) -> Shape:
        """A length that is known only at run time is not stretched, but checked to match."""
        ndim = max(map(len, shapes))
        columns = zip(*[(1,) * (ndim - len(shape)) + shape for shape in shapes], strict=True)
        return tuple(
            reduce(self.match, [n for n in column if not is_same(n, 1)] or [1]) for column in columns
        )

    def reader(self, x: View, shape: Shape) -> Reader:
        """Reads `x` as if it were broadcast to `shape`."""
        kept = [not is_same(length, 1) for length in x.shape]
        once = sum(kept) == sum(not is_same(length, 1) for length in shape)

        def read(indices: Any) -> Operand:
            last = ([0] * x.ndim + list(indices))[len(indices) :]
            return self.get(x, [index if keep else 0 for index, keep in zip(last, kept, strict=True)], once)

        return read
