"""The language below Programs, in which memory is explicit.

Nearly all work is one kind of statement, ``target[i] (=, +=, max, min) name(*sources[i])`` for each `i`
in a shape. Strides express the rest: a slice moves the offset, a broadcast reads with a stride of 0,
and a reduction writes with one. Index arrays are the exception. In the statements "gather" and "scatter" the
last operand holds distances in bytes, by which each element of the source or of the target is moved.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.program import Instruction

STORED = tuple(map(np.dtype, (np.float64, np.float32, np.bool_, np.int64)))
"""The dtypes that native code loads and stores. It computes in float64, and rounds as it stores."""
FLOAT64, FLOAT32, BOOL, INT64 = STORED

MODES = ("=", "+=", "max", "min")
INDEXED = {"scatter": 0, "gather": 1}
MOST_AXES = 6
DECLINED, WRONG_PATH = 1, 2
"""What native code returns if an assumption or a routine fails, and if a guard of the Program does."""

Shape = tuple[int, ...]


class Buffer:
    """A stretch of memory. `data` holds the contents of a constant."""

    __slots__ = ("data", "dtype", "size")

    def __init__(self, dtype: np.dtype, size: int, data: Any = None) -> None:
        self.dtype, self.size, self.data = dtype, size, data


class Ref(NamedTuple):
    """An array within a buffer. The offset and the strides count elements."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape

    @classmethod
    def new(cls, shape: Shape, dtype: np.dtype) -> "Ref":
        return cls(Buffer(dtype, prod(shape)), 0, shape, dense_strides(shape))

    @classmethod
    def of(cls, data: np.ndarray) -> "Ref":
        """The whole of a constant, which is aligned and in C order."""
        return cls(Buffer(data.dtype, data.size, data), 0, data.shape, dense_strides(data.shape))

    @property
    def is_dense(self) -> bool:
        """Whether its elements lie one after another, in C order."""
        expected = dense_strides(self.shape)
        return all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, expected))

    @property
    def footprint(self) -> int:
        """Its size, without the axes along which it repeats."""
        return prod([length for length, stride in zip(self.shape, self.strides) if stride])

    @property
    def span(self) -> tuple[int, int]:
        """The lowest and the highest place in its buffer that it reaches."""
        reaches = [stride * (length - 1) for stride, length in zip(self.strides, self.shape)]
        return self.offset + sum(min(r, 0) for r in reaches), self.offset + sum(max(r, 0) for r in reaches)

    def broadcast(self, shape: Shape) -> "Ref":
        if shape == self.shape:
            return self
        kept = [0 if n == 1 else stride for n, stride in zip(self.shape, self.strides)]
        strides = ([0] * len(shape) + kept)[len(kept) :]
        return Ref(self.buffer, self.offset, shape, tuple(strides))

    def select(self, axes: Sequence[int | None]) -> "Ref":
        """These axes in this order, where None is a new axis. Those left out are held at 0."""
        shape = tuple([1 if k is None else self.shape[k] for k in axes])
        return Ref(
            self.buffer, self.offset, shape, tuple([0 if k is None else self.strides[k] for k in axes])
        )

    def part(self, index: tuple) -> "Ref":
        """Basic indexing. The index was checked against this very shape when it was recorded."""
        offset, shape, strides, axis = self.offset, [], [], 0
        for part in index if ... in index else (*index, ...):
            if part is None:
                shape.append(1)
                strides.append(0)
            elif part is ...:
                stop = axis + len(self.shape) - sum(p is not None and p is not ... for p in index)
                shape += self.shape[axis:stop]
                strides += self.strides[axis:stop]
                axis = stop
            elif type(part) is slice:
                places = range(*part.indices(self.shape[axis]))
                offset += places.start * self.strides[axis] if places else 0
                shape.append(len(places))
                strides.append(places.step * self.strides[axis] if len(places) > 1 else 0)
                axis += 1
            else:
                offset += part % self.shape[axis] * self.strides[axis]
                axis += 1
        return Ref(self.buffer, offset, tuple(shape), tuple(strides))


@lru_cache(maxsize=1024)
def dense_strides(shape: Shape) -> Shape:
    return tuple([prod(shape[k + 1 :]) for k in range(len(shape))])


def even_parts(length: int, count: int) -> list[tuple[int, int]]:
    """The start and the stop of each of `count` parts of a range, whose lengths differ by at most 1."""
    return list(pairwise(length * k // count for k in range(count + 1)))


class Statement(NamedTuple):
    """``refs[0] mode name(*refs[1:])``, where all the refs have one shape, with no needless axis of length 1.

    The mode "guard" writes nothing: it stops the Program unless ``refs[0]`` equals the right side. If its
    name is "assumption", the fault is with the second tier, and not with the Program.
    """

    name: str
    mode: str
    refs: tuple[Ref, ...]

    @classmethod
    def of(cls, name: str, target: Ref, *sources: Ref, mode: str = "=") -> "Statement":
        """A statement on sources that broadcast to the target."""
        shape, refs = target.shape, (target, *sources)
        if shape or any(source.shape for source in sources):
            axes = [axis for axis, length in enumerate(shape) if length != 1]
            refs = tuple([ref.broadcast(shape) for ref in refs])
            refs = refs if len(axes) == len(shape) else tuple([ref.select(axes) for ref in refs])
        if name in INDEXED and not refs[0].shape:  # the passes take the place of a scalar to be known
            refs = tuple([ref.select([None]) for ref in refs])
        return cls(name, mode, refs)

    @property
    def shape(self) -> Shape:
        return self.refs[0].shape

    @property
    def indexed(self) -> int | None:
        """The position of the ref that may reach anywhere in its buffer, if there is one."""
        return INDEXED.get(self.name)

    @property
    def is_product(self) -> bool:
        """Whether it multiplies matrices that are large enough for blocks of the result to pay."""
        if self.name != "multiply" or self.mode != "+=" or any(all(ref.strides) for ref in self.refs):
            return False
        columns = zip(self.shape, *[ref.strides for ref in self.refs])
        return any(length > 4 and not all(strides) for length, *strides in columns)

    @property
    def volume(self) -> int:
        """How many elements it goes through. A product uses each many times, and counts it once."""
        return max(ref.footprint for ref in self.refs) if self.is_product else prod(self.shape)


class Call(NamedTuple):
    """An instruction that runs through NumPy. A constant operand may have no Ref, and go as it is."""

    instruction: Instruction
    operands: tuple[Ref | None, ...]
    results: tuple[Ref, ...]

    @property
    def refs(self) -> tuple[Ref, ...]:
        return (*self.results, *[ref for ref in self.operands if ref is not None])


def _jumps(stride: int) -> bool:
    return abs(stride) > 1


@lru_cache(maxsize=4096)
def arrange_loops(shape: Shape, strides: tuple[Shape, ...]) -> tuple[Shape, tuple[Shape, ...]]:
    """Order the axes so that the innermost runs along memory, and merge those that can be one loop."""
    column = list(zip(*strides))
    order = sorted(range(len(shape)), key=lambda axis: -sum(map(abs, column[axis])))
    if order:
        # A jump makes a vector slow to load, and a short loop makes it narrow.
        inner = min(
            reversed(order), key=lambda k: sum(map(_jumps, column[k])) + len(strides) / min(shape[k], 4)
        )
        order.append(order.pop(order.index(inner)))
    lengths: list[int] = []
    merged: list[list[int]] = [[] for _ in strides]
    for axis in order:
        if lengths and all(new[-1] == own[axis] * shape[axis] for new, own in zip(merged, strides)):
            lengths[-1] *= shape[axis]
            for new, own in zip(merged, strides):
                new[-1] = own[axis]
        else:
            lengths.append(shape[axis])
            for new, own in zip(merged, strides):
                new.append(own[axis])
    return tuple(lengths), tuple(map(tuple, merged))
