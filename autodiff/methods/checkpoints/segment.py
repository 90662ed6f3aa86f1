"""The tape of one step, and how the tracked values that the step captured find their way onto it.

A captured Node belongs to the real tape. While a step runs, that tape hands its calls to the step's
`Segment`, which makes an input of each such Node. In a recomputation, the k-th one that the step uses
stands for the k-th one that it used at first, whatever has been written to it since.
"""

from collections.abc import Iterator, Sequence
from math import floor
from threading import get_ident
from typing import Any, NamedTuple

from autodiff.compiler.tracing import Trace
from autodiff.core.blocks import block, finishing, setting
from autodiff.core.errors import Refusal, user_line
from autodiff.core.node import Node, layers
from autodiff.core.primitive import Primitive, settle
from autodiff.core.progenitor import ENDED, PAUSED, Progenitor
from autodiff.core.snapshots import snapshot
from autodiff.core.spaces import Array
from autodiff.core.variable import Variable
from autodiff.fastpath.scalar_tape import ScalarTape
from autodiff.numpy.views import View, refreshing
from autodiff.primitives.shapes import copy
from autodiff.transforms.special_points.tape import ReplayableTape

_NOWHERE = -2  # no thread: once its step is over, a Node must not pass for its value


class CheckpointError(Refusal, RuntimeError, ValueError):
    """A step did something that only its recomputation forbids."""


class Operand(NamedTuple):
    """A captured value: its slot on the real tape, a Node that held just that if any did, and a copy."""

    slot: int
    node: Node | None
    contents: Array


class Captured:
    """What the steps of one call took from outside their state."""

    def __init__(self, tape: ScalarTape) -> None:
        self.tape = tape
        self.operands: list[Operand] = []
        self.variables: dict[tuple[Variable, bool], Array] = {}
        self._places: dict[int, int] = {}

    def admit(self, node: Node) -> tuple[int, Array]:
        """The position of a Node among the operands, which it joins if it is new, and what it stands for."""
        owned = own(self.tape, node)
        slot, value = owned.tag, owned.contents
        if slot not in self._places:
            self._places[slot] = len(self.operands)
            # A read of a few elements leaves an array free to be overwritten in place.
            contents = copy(value) if isinstance(value, Node) else self.tape.snapshots.take(value)
            self.operands.append(Operand(slot, node.handle() if value is node.contents else None, contents))
        return self._places[slot], value


def own(tape: ScalarTape, value: Array) -> Array:
    """A settled value, as a Node of `tape` if it is one of a tape that this stands in for."""
    return tape.adopt(value) if isinstance(tape, Segment) else value


class _UniqueOrder(str):
    """An option of `copy` that is like no other, so that `jit` takes no two such copies for one."""


def afresh(value: Any) -> Any:
    """An input of a recomputation. From the same input, `jit` would keep the first run's values instead."""
    if any(isinstance(layer.progenitor, Trace) for layer in layers(value)):
        return copy(value, order=_UniqueOrder("K"))
    return value


def _identity(node: Node) -> tuple:
    return node.progenitor, node.tag, id(node.contents)


class Segment(ReplayableTape):
    """The tape of one run of one step.

    Attributes
    ----------
    tapes : those that it stands in for, outermost first. There are several in nested checkpoints.
    expected : in a recomputation, the operands that the first run used, in order
    is_repeat : whether this is a recomputation, or lies within one
    used, slots : the operands that this run has used, and the slot of each
    """

    # A step must give the same bits each time. So it keeps away from compiled code, which takes over
    # after some calls, and from the shortcut round views, which depends on who else is open.
    takes_programs = False
    intermediate_sources = True

    def __init__(self, captured: Captured, expected: Sequence[int] | None) -> None:
        super().__init__()
        parent = captured.tape
        self.tapes: list[ScalarTape] = [*(parent.tapes if isinstance(parent, Segment) else ()), parent]
        self.level = (parent.level + floor(parent.level) + 1) / 2  # type: ignore[assignment]
        self.captured, self.expected = captured, expected
        self.is_repeat: bool = expected is not None or (isinstance(parent, Segment) and parent.is_repeat)
        self.used: list[int] = []
        self.slots: list[int] = []
        self._adopted: dict[tuple, tuple[Array, Node]] = {}
        self._has_stale_views = False

    @property
    def thread(self) -> int:
        """While it is open, it pauses and resumes with the real tape."""
        return self.tapes[0].thread if self._is_open else _NOWHERE

    @thread.setter
    def thread(self, thread: int) -> None:
        self._is_open = thread not in (ENDED, _NOWHERE)

    def adopt(self, value: Array) -> Array:
        """An input of this tape in place of a captured Node. Any other value stays."""
        if not isinstance(value, Node) or value.progenitor not in self.tapes:
            return value
        key = _identity(value)
        if key not in self._adopted:
            self._adopted[key] = value.contents, self._input_for(value)  # holding the value keeps its id
        return self._adopted[key][1].handle()

    def _input_for(self, node: Node) -> Node:
        contents = node.contents
        if self.expected is None:
            place, contents = self.captured.admit(node)
        elif len(self.used) < len(self.expected):
            place = self.expected[len(self.used)]
            operand = self.captured.operands[place]
            if self._has_stale_views or operand.node is None or _identity(node) != _identity(operand.node):
                contents = settle(operand.contents)
            contents = afresh(contents)
        else:
            place = -1  # one more than at first, which the digest will show
        adopted = self.follow(contents)
        self.used.append(place)
        self.slots.append(adopted.tag)
        return adopted

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        if self.stand_in is not None:
            return self.stand_in.process(primitive, args, options)
        return super().process(primitive, [self.adopt(arg) for arg in args], options)

    def _refresh(self, view: View, node: Node) -> None:
        """A captured view outlives the step, so it catches up on the tape of its root.

        A recomputation leaves it as it is, since the first run's operand takes its place.
        """
        tapes = [*self.tapes, self]
        owner = next((x.progenitor for x in layers(view.root) if x.progenitor in tapes), self)
        if owner is self:
            return view.take_again(node)
        for tape in tapes[tapes.index(owner) + 1 :]:
            if isinstance(tape, Segment) and tape.expected is not None:
                tape._has_stale_views = True
                return None
        with _recording_itself(owner):
            return view.take_again(node)

    def read(self, variable: Variable, value: Array) -> Array:
        key = variable, self.thread == PAUSED  # a paused tape does not watch what is read
        if self.expected is None:
            return self.captured.variables.setdefault(key, snapshot(value))
        return self.captured.variables.get(key, value)

    def write(self, variable: Variable, value: Array) -> bool:
        raise CheckpointError(
            f"A checkpointed function makes or assigns to a Variable ({user_line()}), which its "
            "recomputation would do again.\nReturn the new value, and assign it outside."
        )

    def stray(self) -> Exception:
        if self._is_open:
            return super().stray()
        return CheckpointError(
            f"A tracked value from inside a checkpointed function was used after its step ({user_line()}).\n"
            "Return it or make it part of the state, rather than storing it or writing it into a captured "
            "array, or store ad.stop_gradient(x). A class that carries it must be a dataclass, a named "
            "tuple, or given to autodiff.extend.register_type."
        )

    def clear(self) -> None:
        super().clear()
        self._adopted = {}

    @block
    def standing_in(self) -> Iterator[None]:
        """A block in which this tape records all that the real one would."""
        with finishing(_redirect, [(tape, tape.stand_in, tape.sink) for tape in self.tapes]):
            # The scalar operators ask no tape. What they record in a recomputation is thrown away.
            _redirect([(tape, self, bytearray() if self.is_repeat else tape.sink) for tape in self.tapes])
            with setting(refreshing, self._refresh), self:
                yield

    def read_for(self, tape: ScalarTape, variable: Variable, value: Array) -> Array:
        """What a tape records as it begins to watch a Variable is its own, and is recorded once."""
        if self.is_repeat:
            return value
        with _recording_itself(tape):
            return tape.read(variable, value)


def _redirect(changes: Sequence[tuple[ScalarTape, "Segment | None", bytearray]]) -> None:
    for tape, stand_in, sink in changes:
        tape.stand_in, tape.sink = stand_in, sink


@block
def _recording_itself(tape: ScalarTape) -> Iterator[None]:
    """A block in which a tape records for itself, though a Segment stands in for it."""
    with finishing(setattr, tape, "stand_in", tape.stand_in):
        tape.stand_in = None
        yield


@block
def revived(progenitors: Sequence[Progenitor]) -> Iterator[None]:
    """A block in which these progenitors follow their Nodes, though they may have ended."""
    before = [progenitor.thread for progenitor in progenitors]

    def move(threads: Sequence[int]) -> None:
        for progenitor, thread in zip(progenitors, threads, strict=True):
            progenitor.thread = thread

    with finishing(move, before):
        move([get_ident()] * len(before))
        yield
