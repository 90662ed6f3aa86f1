"""A tape that records float64 scalar arithmetic as packed bytes, at a fraction of an `Entry`'s cost.

Scalar operations and element reads go into `log`, and everything else into `entries` as usual. The
slot of a record is minus the length of the log just after it, so the two kinds of slot never meet.
"""

import struct
from collections.abc import Iterator, Sequence
from threading import get_ident
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import NUMBERS, Primitive
from autodiff.core.semantics import may_differ
from autodiff.core.spaces import Array, Space, space, space_of
from autodiff.core.tape import Entry, Tape
from autodiff.fastpath.scalar_ops import (
    EDGES,
    FLOAT64,
    OPERATIONS,
    REALS,
    Method,
    RealNode,
    attach_operators,
    flat_position,
    is_restated,
)
from autodiff.numpy.floats import PYTHON_NUMBERS
from autodiff.primitives.indexing import put, take
from autodiff.primitives.kinds import Elementwise
from autodiff.primitives.kinks import TIE_OF_TWO
from autodiff.primitives.reductions import max_, min_, sum_
from autodiff.primitives.shapes import reshape, roll, transpose

RECORD = struct.Struct("nnnddd" if struct.calcsize("n") == 8 else "qqqddd")  # "n" packs faster
"""The opcode, the slots of both operands, the result, and the values of both operands."""

READ = -1
"""The opcode of an element read, whose operands are an array's slot and a position in it."""

UNTRACKED = 1 << 62
"""The slot of an operand that the tape does not follow."""

_SIMPLE = {sum_, max_, min_, roll, take, put, reshape, transpose}
_TRACKED: list[tuple[bool, ...]] = [(True,), (False, True), (True, False), (True, True)]
_pack = RECORD.pack


class Scalar(RealNode):
    """A float64 scalar on a `ScalarTape`. It is made empty and then filled, which is quickest."""

    __slots__ = ()
    __init__ = object.__init__  # type: ignore[assignment]

    def handle(self) -> Node:
        return _scalar(self.contents, self.progenitor, self.tag, FLOAT64)


def _scalar(value: Array, tape: Any, slot: int, space: Space) -> Node:
    node = Scalar()
    node.contents, node.progenitor, node.tag = value, tape, slot
    return node


class ScalarTape(Tape):
    """A `Tape` with the scalar fast path."""

    takes_programs = True

    def __init__(self) -> None:
        super().__init__()
        self.log = bytearray()
        self.sink = self.log  # where the operators write: elsewhere while a checkpoint is recomputed
        self.marks: list[int] = []  # the length of the log when each entry was made
        self.stand_in: Any = None  # the tape of a checkpointed step, while it records in this one's place

    process_general = Tape.process

    def meet(
        self, slot: int, primitive: Primitive, out: Array, values: Sequence[Array], options: dict
    ) -> None:
        """Hear of a `watched` primitive, which may be at a tie or a singular point."""

    def follows_tie(self, name: str, left: Node, right: Any) -> bool:
        """Hear of a comparison of equal scalars. True sends it through `process`."""
        return False

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        """`Tape.process`, unrolled for the commonest calls: one or two plain operands, and one result."""
        if self.stand_in is not None:
            return self.stand_in.process(primitive, args, options)
        if (not primitive.fresh_shares and primitive not in _SIMPLE) or len(args) > 2 or may_differ():
            return self.process_general(primitive, args, options)
        a, b = args[0], args[-1]
        x, left = (a.contents, a.tag) if isinstance(a, Node) and a.progenitor is self else (a, None)
        y, right = (b.contents, b.tag) if isinstance(b, Node) and b.progenitor is self else (b, None)
        if isinstance(x, Node) or isinstance(y, Node):
            return self.process_general(primitive, args, options)

        parents: tuple
        if len(args) == 1:
            values, parents, tracked = (x,), (left,), _TRACKED[0]
        else:
            values, parents = (x, y), (left, right)  # type: ignore[assignment]
            tracked = _TRACKED[1 if left is None else 2 if right is None else 3]
        out = primitive.function(*values, **options)
        result = space(out.shape, out.dtype) if type(out) is np.ndarray else space_of(out)
        if not result.inexact:
            return out
        entries = self.entries
        if primitive.watched:
            self.meet(len(entries), primitive, out, values, options)
        keep_out, keep = primitive.needs(tracked)
        if left is not None:
            x = x if keep[0] else a.space
        elif type(x) not in NUMBERS:
            x = self.snapshots.take(x) if keep[0] else self.set_aside(x, 0)
        if right is not None:
            y = y if keep[-1] else b.space
        elif type(y) not in NUMBERS:
            y = self.snapshots.take(y) if keep[-1] else self.set_aside(y, 1)

        kept = (x, y) if len(args) == 2 else (x,)
        self.marks.append(len(self.log))
        entries.append(Entry(result, primitive, parents, tracked, kept, options, out if keep_out else result))
        return (_scalar if type(out) is np.float64 else Node)(out, self, len(entries) - 1, result)

    def set_aside(self, constant: Array, position: int) -> Space:
        """The stand-in for an operand of the next entry that its rule does not read."""
        return space_of(constant)

    def record(self, value: Array, entry: Entry) -> Node:
        self.marks.append(len(self.log))
        self.entries.append(entry)
        return (_scalar if type(value) is np.float64 else Node)(value, self, len(self.marks) - 1, entry.space)

    def node(self, value: Array, slot: int) -> Node:
        return (_scalar if type(value) is np.float64 else Node)(value, self, slot, self.entries[slot].space)

    def clear(self) -> None:
        super().clear()
        self.log, self.marks = bytearray(), []
        self.sink = self.log

    def element(self, node: Node, index: Any) -> Node | None:
        array = node.contents
        if type(index) is int and type(array) is np.ndarray and array.ndim == 1 and 0 <= index < len(array):
            position = index  # the commonest case, which `flat_position` would also find
        elif (position := flat_position(array, index)) < 0:
            return None
        value = array[index]
        if (
            self.thread != get_ident()
            or self.stand_in is not None
            or type(value) is not np.float64
            or (may_differ() and is_restated(take, self))
        ):
            return None
        log = self.log
        log += _pack(READ, node.tag, position, 0.0, 0.0, 0.0)
        return _scalar(value, self, -len(log), FLOAT64)

    def space(self, slot: int) -> Space:
        return self.entries[slot].space if slot >= 0 else FLOAT64

    def unwind(self, release: bool = False) -> Iterator[tuple[int, Entry]]:
        return self._interleave(super().unwind(release)) if self.log else super().unwind(release)

    def _interleave(self, entries: Iterator[tuple[int, Entry]]) -> Iterator[tuple[int, Entry]]:
        end = len(self.log)
        for slot, entry in entries:
            start = self.marks[slot]
            if start < end:
                for offset in range(end, start, -RECORD.size):
                    yield -offset, self._decode(offset - RECORD.size)
                end = start
            yield slot, entry

    def _decode(self, offset: int) -> Entry:
        """The `Entry` that a plain tape would have made in place of a record."""
        code, left, right, *values = RECORD.unpack_from(self.log, offset)
        if code == READ:
            array = self.space(left)
            index = tuple(map(int, np.unravel_index(right, array.shape)))
            return Entry(FLOAT64, take, (left,), (True,), (array,), {"index": index}, FLOAT64)
        primitive, (out, *args) = OPERATIONS[code], map(np.float64, values)
        count = len(primitive.partials)
        parents = [None if parent == UNTRACKED else parent for parent in (left, right)[:count]]
        tracked = tuple([parent is not None for parent in parents])
        return Entry(FLOAT64, primitive, parents, tracked, args[:count], {}, out)


# The three operators below repeat their last lines, since a shared function would add a third to their cost.


def _unary(primitive: Elementwise, compute: Method, general: Method) -> Method:
    code, watched, jumps = OPERATIONS.index(primitive), primitive.watched, primitive.jumps

    def method(self: Any) -> Any:
        tape = self.progenitor
        if tape.thread != get_ident() or (may_differ() and is_restated(primitive, tape)):
            return general(self)
        node, x, log = Scalar(), self.contents, tape.sink
        node.contents = out = compute(x)
        log += _pack(code, self.tag, UNTRACKED, out, x, 0.0)
        node.progenitor, node.tag = tape, -len(log)
        if watched and ((2 * x).is_integer() if jumps else x in EDGES):
            tape.meet(node.tag, primitive, out, (x,), {})
        return node

    return method


def _binary(primitive: Elementwise, compute: Method, general: Method, marked: Any = None) -> Method:
    code, watched, can_tie = OPERATIONS.index(primitive), primitive.watched, primitive.kink is TIE_OF_TWO
    jumps = primitive.jumps

    def method(self: Any, other: Any) -> Any:
        tape, kind = self.progenitor, type(other)
        if tape.thread != get_ident() or (may_differ() and is_restated(primitive, tape)):
            return general(self, other)
        # A tracked Python float is of a subclass.
        if (kind is Scalar or (kind not in REALS and kind.__base__ is Scalar)) and other.progenitor is tape:
            y, right = other.contents, other.tag
        elif kind in REALS:
            y, right = other, UNTRACKED
        else:
            return general(self, other)
        node, x, log = marked() if marked and kind in PYTHON_NUMBERS else Scalar(), self.contents, tape.sink
        node.contents = out = compute(x, y)
        log += _pack(code, self.tag, right, out, x, y)
        node.progenitor, node.tag = tape, -len(log)
        if watched and (x == y if can_tie else not (x and y) or (jumps and not x % y)):
            tape.meet(node.tag, primitive, out, (x, y), {})
        return node

    return method


def _reflected(primitive: Elementwise, compute: Method, general: Method, marked: Any = None) -> Method:
    code, watched, can_tie = OPERATIONS.index(primitive), primitive.watched, primitive.kink is TIE_OF_TWO
    jumps = primitive.jumps

    def method(self: Any, x: Any) -> Any:
        tape = self.progenitor
        if tape.thread != get_ident() or (may_differ() and is_restated(primitive, tape)):
            return general(self, x)
        if type(x) not in REALS:
            return general(self, x)
        node, y, log = (
            marked() if marked and type(x) in PYTHON_NUMBERS else Scalar(),
            self.contents,
            tape.sink,
        )
        node.contents = out = compute(x, y)
        log += _pack(code, UNTRACKED, self.tag, out, x, y)
        node.progenitor, node.tag = tape, -len(log)
        if watched and (x == y if can_tie else not (x and y) or (jumps and not x % y)):
            tape.meet(node.tag, primitive, out, (x, y), {})
        return node

    return method


attach_operators(Scalar, _unary, _binary, _reflected)
