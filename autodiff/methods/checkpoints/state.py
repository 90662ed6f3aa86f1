"""A state between two steps: taken off one tape, out of reach of writes, and ready to go onto another."""

import copy
from collections import defaultdict
from enum import Enum, auto
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import as_buffer, settle
from autodiff.core.snapshots import same_bits, snapshot
from autodiff.core.spaces import Array
from autodiff.fastpath.scalar_tape import ScalarTape
from autodiff.methods.checkpoints.segment import CheckpointError, afresh, own
from autodiff.numpy import labels
from autodiff.numpy.containers import Structure, flatten
from autodiff.numpy.conversion import holds_nodes
from autodiff.numpy.views import inherit_layout, layout, origin, scattered_layout


class Kind(Enum):
    TRACKED = auto()
    BUFFER = auto()  # a plain array that tracked values may be written into
    CONSTANT = auto()


class Part(NamedTuple):
    """One leaf. `batches` has the progenitor, tag and space of each `vmap` that began inside the tape."""

    kind: Kind
    value: Any
    batches: tuple = ()


class _Labelled:
    """A structure whose tables and fields are taken apart too, into their tracked arrays."""

    def __init__(self, structure: Structure, tables: list[Any]) -> None:
        self.structure, self.tables = structure, tables

    def unflatten(self, leaves: list[Any]) -> Any:
        rest = iter(leaves)
        return self.structure.unflatten(
            [next(rest) if table is None else labels.with_arrays(table, rest) for table in self.tables]
        )


class State:
    """A container taken apart. An array that stands in it twice is one part, and stays one array.

    Attributes
    ----------
    slots : where each tracked part was on the tape that it came from
    overlapping : the leaves that shared memory with others, which they no longer do
    """

    def __init__(self, tree: Any, tape: ScalarTape, is_result: bool = False) -> None:
        leaves, self.structure = flatten(tree)
        if is_result and any(arrays := [labels.arrays_in(leaf) for leaf in leaves]):
            tables = [
                labels.with_arrays(x, iter(found)) if found else None for x, found in zip(leaves, arrays)
            ]
            leaves = [x for leaf, found in zip(leaves, arrays) for x in found or [leaf]]
            self.structure = _Labelled(self.structure, tables)
        self.parts: list[Part] = []
        self.slots: list[int] = []
        self.places: list[int] = []
        self.layouts: list[np.ndarray | None] = []
        seen: dict[int, int] = {}
        for leaf in leaves:
            if not _may_alias(leaf) or id(leaf) not in seen:
                seen[id(leaf)] = len(self.parts)
                self.parts.append(self._part(leaf, tape))
                self.layouts.append(scattered_layout(leaf) if isinstance(leaf, Node) else None)
            self.places.append(seen[id(leaf)])
        self.overlapping = _overlapping(leaves)

    def _part(self, leaf: Any, tape: ScalarTape) -> Part:
        if not (isinstance(leaf, Node) or (type(leaf) is np.ndarray and holds_nodes([leaf]))):
            return Part(Kind.CONSTANT, tape.snapshots.take(leaf))
        value, batches = settle(leaf), []
        while isinstance(value, Node) and value.progenitor.level > tape.level:
            batches.append((value.progenitor, value.tag, value.space))
            value = settle(value.contents)
        value = own(tape, value)
        if isinstance(value, Node) and value.progenitor is tape:
            self.slots.append(value.tag)
            return Part(Kind.TRACKED, value.contents, tuple(batches))
        return Part(Kind.CONSTANT if batches else Kind.BUFFER, snapshot(value), tuple(batches))

    @property
    def tracked(self) -> list[Array]:
        """The values of the tracked parts."""
        return [part.value for part in self.parts if part.kind is Kind.TRACKED]

    def afresh(self) -> "State":
        """The same, for a recomputation to start from."""
        fresh = copy.copy(self)
        fresh.parts = [part._replace(value=afresh(part.value)) for part in self.parts]
        return fresh

    def leaves(self, nodes: list[Node]) -> list[Any]:
        """Leaves that are free to be written to, with `nodes` for the tracked parts."""
        remaining, values = iter(nodes), []
        for kind, kept, batches in self.parts:
            value = next(remaining) if kind is Kind.TRACKED else snapshot(kept)
            for batch, tag, space in reversed(batches):
                value = Node(value, batch, tag, space)
            values.append(as_buffer(value) if kind is Kind.BUFFER else value)
        values = list(map(inherit_layout, values, self.layouts))
        return [values[place] for place in self.places]

    def check_writes(self, leaves: list[Any]) -> None:
        """Refuse a write that another leaf should have seen."""
        if any(is_written(leaves[k], self.parts[self.places[k]].value) for k in self.overlapping):
            raise CheckpointError(
                "A checkpointed function writes to an array that shares memory with another that it was "
                "given, which would not see the write.\nPass one array and take the views inside, or copy."
            )


def is_written(leaf: Any, before: Any) -> bool:
    """Whether a leaf that `State.leaves` gave out has been written to. `before` is a plain one's snapshot."""
    if isinstance(leaf, Node):
        return bool(getattr(leaf.link, "writes", 0))
    return type(leaf) is np.ndarray and not same_bits(leaf, before)


def _may_alias(leaf: Any) -> bool:
    return isinstance(leaf, Node) or type(leaf) is np.ndarray


def _overlapping(leaves: list[Any]) -> set[int]:
    families = defaultdict(list)
    for k, leaf in enumerate(leaves):
        if isinstance(leaf, Node):
            families[id(origin(leaf)[0])].append(k)
        elif type(leaf) is np.ndarray:
            families[id(leaf if leaf.base is None else leaf.base)].append(k)
    return {
        k
        for family in families.values()
        for i, j in combinations(family, 2)
        if leaves[i] is not leaves[j] and np.shares_memory(layout(leaves[i]), layout(leaves[j]))
        for k in (i, j)
    }
