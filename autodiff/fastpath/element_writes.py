"""The fast path for a loop that writes the elements of a float64 array one by one.

Such writes are not recorded. They wait in a dict, from which element reads are served too. When the array is
next used in any other way, the latest value of each element is stored by one `put`. Meanwhile the Node is of
the class `Written`, whose value, progenitor and tag are properties that do so first. No other code can tell.
"""

from threading import get_ident
from typing import Any

import numpy as np

from autodiff.core.blocks import finishing
from autodiff.core.node import Node, set_class
from autodiff.core.progenitor import CONSTANT, resumed
from autodiff.core.semantics import may_differ
from autodiff.core.spaces import Array
from autodiff.fastpath.scalar_ops import REALS, flat_position
from autodiff.fastpath.scalar_tape import Scalar, ScalarTape
from autodiff.numpy import mutation
from autodiff.numpy.views import Memory, memory_of, split_index
from autodiff.primitives.indexing import put
from autodiff.primitives.shapes import stack


class _Waiting:
    """The writes that wait, by flat position, and the array as it was before them.

    Attributes
    ----------
    tape : the one that follows the array or any of the elements, or None as yet
    """

    __slots__ = ("before", "columns", "elements", "rows", "tape")

    def __init__(self, before: Node) -> None:
        self.before, shape = before, before.space.shape
        self.tape: Any = None if before.progenitor is CONSTANT else before.progenitor
        self.elements: dict[int, Array] = {}
        self.rows, self.columns = shape if len(shape) == 2 else (0, shape[0] * (len(shape) == 1))

    def position(self, index: Any) -> int:
        """`flat_position`, which is quicker for one or two axes, or -1 if the writes cannot wait just now."""
        tape = self.tape
        if tape is not None and (tape.thread != get_ident() or tape.stand_in is not None or may_differ()):
            return -1
        if type(index) is int:
            if not self.rows and 0 <= index < self.columns:
                return index
        elif type(index) is tuple and len(index) == 2:
            row, column = index
            if type(row) is type(column) is int and 0 <= row < self.rows and 0 <= column < self.columns:
                return row * self.columns + column
        return flat_position(self.before.contents, index)


def _completing(name: str) -> property:
    return property(
        lambda self: getattr(_complete(self), name), lambda self, new: setattr(_complete(self), name, new)
    )


class Written(Node):
    """An array with writes that wait. The slot of its contents holds those."""

    __slots__ = ()
    waiting: Any = vars(Node)["contents"]
    contents, progenitor, tag = map(_completing, ("contents", "progenitor", "tag"))  # type: ignore[assignment]

    def handle(self) -> Node:
        return _complete(self).handle()

    def __getitem__(self, index: Any) -> Array:
        waiting = self.waiting
        if (position := waiting.position(index)) < 0:
            return _complete(self)[index]  # type: ignore[index]
        if (element := waiting.elements.get(position)) is not None:
            return element
        before = waiting.before
        return before.contents[index] if before.progenitor is CONSTANT else before[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        waiting, kind = self.waiting, type(value)
        if (position := waiting.position(index)) >= 0 and self.link.writeable:  # type: ignore[union-attr]
            if kind in REALS:
                waiting.elements[position] = np.float64(value)
                return
            if (kind is Scalar or kind.__base__ is Scalar) and (
                value.progenitor is waiting.tape or (waiting.tape is None and _lets_wait(value.progenitor))
            ):
                waiting.tape = value.progenitor
                waiting.elements[position] = value if kind is Scalar else value.handle()
                return
        mutation.write(_complete(self), index, value)


def _lets_wait(tape: Any) -> bool:
    """A tape that may be asked about the array after its block needs the writes recorded within it."""
    is_recording = isinstance(tape, ScalarTape) and tape.thread == get_ident() and tape.stand_in is None
    return is_recording and not (tape.intermediate_sources or may_differ())


def begin_waiting(node: Node, index: Any, value: Any) -> bool:
    """Let ``node[index] = value`` wait, if it can, and return whether it does."""
    kind, link = type(value), node.link
    if not (kind in REALS or kind is Scalar or kind.__base__ is Scalar) or type(node) is not Node:
        return False
    if link is not None and (type(link) is not Memory or link.variable or link.exports or not link.writeable):
        return False
    tapes = {node.progenitor, CONSTANT if kind in REALS else value.progenitor} - {CONSTANT}
    if len(tapes) > 1 or not all(map(_lets_wait, tapes)) or flat_position(node.contents, index) < 0:
        return False
    memory_of(node).writes += 1  # so its views catch up
    node.contents = _Waiting(node.handle())
    set_class(node, Written)
    node[index] = value  # type: ignore[index]
    return True


def _complete(node: Written) -> Node:
    """Store the writes that wait, and make the Node an ordinary one again."""
    waiting, shape = node.waiting, node.space.shape
    set_class(node, Node)
    node.contents = waiting.before.contents
    tape, elements = waiting.tape, waiting.elements
    if tape is None:
        return _store(node, shape, elements)
    # They were made while the tape itself was recording, whatever has paused it or taken its place since.
    with finishing(setattr, tape, "stand_in", tape.stand_in), resumed([tape]):
        tape.stand_in = None
        return _store(node, shape, elements)


def _store(node: Node, shape: tuple[int, ...], elements: dict[int, Array]) -> Node:
    if len(elements) == 1:
        ((position, values),) = elements.items()
        index: tuple = np.unravel_index(position, shape)
    else:
        values, index = stack(*elements.values()), np.unravel_index(list(elements), shape)
    static, arrays = split_index(index)
    mutation.store(put, node, values, arrays, {"index": static})
    return node


mutation.element_writers.append(begin_waiting)
