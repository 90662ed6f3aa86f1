"""The tape: a record of which primitive ran on which slots, for the backward pass to read."""

from collections.abc import Iterator, Sequence
from typing import Any

from autodiff.core.node import Node
from autodiff.core.primitive import NUMBERS, Primitive
from autodiff.core.progenitor import Progenitor
from autodiff.core.semantics import in_force, may_differ
from autodiff.core.snapshots import Snapshots, snapshot
from autodiff.core.spaces import Array, Space, space_of


class Entry:
    """One slot of a tape.

    Attributes
    ----------
    space : of the value in this slot. A call with several outputs has their number here, and they
        take the slots that follow it.
    primitive : what made the value; None for an input, or for one of several outputs
    parents : the slot of each argument, or None where the tape does not follow it
    tracked : which of the arguments have a slot
    args, out : the values that the rule needs, and a Space for each of the others
    """

    __slots__ = ("args", "options", "out", "parents", "primitive", "space", "tracked")

    def __init__(
        self,
        space: Any,
        primitive: Primitive | None = None,
        parents: Sequence[int | None] = (),
        tracked: tuple[bool, ...] = (),
        args: Sequence[Array] = (),
        options: Any = None,
        out: Array = None,
    ) -> None:
        self.space = space
        self.primitive = primitive
        self.parents = parents
        self.tracked = tracked
        self.args = args
        self.options = options
        self.out = out

    def __repr__(self) -> str:
        if self.primitive is None:
            return f"{self.space}"
        pairs = zip(self.parents, self.args, strict=True)
        operands = [f"{space_of(arg)}" if slot is None else f"%{slot}" for slot, arg in pairs]
        options = [f"{name}={value}" for name, value in self.options.items()]
        return f"{self.space} = {self.primitive.name}({', '.join(operands + options)})"


class Tape(Progenitor):
    """The recording half of reverse mode. The tag of a Node is its slot."""

    def __init__(self) -> None:
        super().__init__()
        self.entries: list[Entry] = []
        self.snapshots = Snapshots()

    def __str__(self) -> str:
        return "\n".join(f"%{slot}: {entry}" for slot, entry in reversed(list(self.unwind())))

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        values, parents = self.unwrap(args)
        out = primitive(*values, **options)
        if not primitive.differentiable:
            return out
        if may_differ() and (semantics := in_force()) is not None:
            primitive = semantics.restate(primitive, self)
        if primitive.opaque:
            options = primitive.options_to_keep(options)

        tracked = tuple([parent is not None for parent in parents])
        keep_out, keep = primitive.needs(tracked)
        for position, parent in enumerate(parents):
            if parent is not None:
                if not keep[position]:
                    values[position] = args[position].space
            elif type(value := values[position]) not in NUMBERS:
                values[position] = self.snapshots.take(value) if keep[position] else space_of(value)

        if type(out) is tuple:
            kept: Any = tuple(map(snapshot, out))
            self.record(None, Entry(len(out), primitive, parents, tracked, values, options, kept))
            parts = [self.follow(part) for part in out]
            return tuple(part if part.space.inexact else part.contents for part in parts)
        space = space_of(out)
        if not space.inexact:
            return out
        kept = out if keep_out else space
        return self.record(out, Entry(space, primitive, parents, tracked, values, options, kept))

    def record(self, value: Array, entry: Entry) -> Node:
        """Give `entry` the next slot, and follow its value."""
        self.entries.append(entry)
        return self.node(value, len(self.entries) - 1)

    def node(self, value: Array, slot: int) -> Node:
        return Node(value, self, slot, self.entries[slot].space)

    def follow(self, value: Array) -> Node:
        """Make `value` an input of this tape."""
        return self.record(value, Entry(space_of(value)))

    def space(self, slot: int) -> Space:
        return self.entries[slot].space

    def clear(self) -> None:
        """Let go of all that was recorded."""
        self.entries, self.snapshots = [], Snapshots()

    def unwind(self, release: bool = False) -> Iterator[tuple[int, Entry]]:
        """Each slot with its entry, last first. With `release`, the tape gives them up as it goes."""
        entries = self.entries
        if release:
            self.snapshots = Snapshots()
        for slot in range(len(entries) - 1, -1, -1):
            yield slot, entries[slot]
            if release:
                entries.pop()
