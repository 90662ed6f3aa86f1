"""Remembering the latest steps of a pass that has no tape.

Forward mode promises to need little memory. So an ordinary run forgets its steps once they pass a budget, and
starts to keep them again at a special point that its tangents move, at a step that flattens a tangent, and at
one that bends at zero. Values from before then count as inputs that move along their tangents.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np

from autodiff.compiler.tracing import Trace
from autodiff.core.node import Node
from autodiff.core.primitive import NUMBERS, Primitive
from autodiff.core.progenitor import active
from autodiff.core.snapshots import Snapshots, snapshot
from autodiff.core.spaces import Array, space_of
from autodiff.core.tape import Entry
from autodiff.primitives.conventions import takes_limits
from autodiff.transforms.special_points.decisions import Keeper
from autodiff.transforms.special_points.flags import anywhere, unseen
from autodiff.transforms.special_points.journal import Journal, JournalStep, Key, Site, before_write
from autodiff.transforms.special_points.sites import find_site

_BUDGET, PER_STEP = 1 << 14, 64  # in elements
_AFTER_FLATTENING = 8  # arrays
_WHEN_NESTED = 16  # times the budget, since a second derivative also hangs on ties that no tangent moves


class Remembering(Keeper):
    """A progenitor whose tags are tangents, or tuples of them, and which can list its latest steps.

    A value is known by the identities of its contents and its tangent, which `steps` keeps alive.

    Attributes
    ----------
    steps : for each, the primitive, its operands' values and tangents, its options, and its result likewise
    unwritten : what each buffer and its tangent held before the writes among the steps
    room : how many more elements it may keep
    has_flattened : whether a step that it keeps has lost a tangent, though the value moves, as ``x**2`` at 0
    """

    has_flattened = False

    def begin_remembering(self, is_nested: bool = False) -> None:
        self.is_watching = self.keeps_steps = takes_limits()
        self.room: float = _BUDGET
        if (outer := active()) or is_nested:
            self.room = np.inf if outer and isinstance(outer[0], Trace) else _BUDGET * _WHEN_NESTED
        self.inputs: list[tuple[Array, Array]] = []
        self.steps: list[tuple] = []
        self.sites: dict[int, Site] = {}
        self.links: dict[int, dict[int, Key]] = {}
        self.unwritten: dict[Key, tuple[Array, Array] | None] = {}

    def direction(self, value: Array, tag: Any) -> Array:
        """The first derivative of a value, from its tag."""
        return tag

    def is_moved(self, site: Site, tags: Sequence[Any]) -> Array:
        """Whether the operands may leave a special point."""
        return True

    def remember(
        self, primitive: Primitive, operands: list, tags: list, options: dict, result: Array
    ) -> None:
        """Keep a step, or forget them all if there is no room."""
        if type(result) is tuple:
            values, tag = self.unwrap(result)
            out, size = tuple(values), 0
        else:
            out, tag, size = result.contents, result.tag, result.space.size
            if primitive.in_place:
                size = 0
                self.unwritten.setdefault(key_for(out, tag))
        self.room -= PER_STEP + size
        for position, value in enumerate(operands):
            if tags[position] is None and type(value) not in NUMBERS:
                self.room -= value.size
                operands[position] = value if self.room < 0 else self._kept(value)
        self.steps.append((primitive, operands, tags, options, out, tag))
        if self.room < 0:
            self.forget()

    def keep_from_here(self, size: int) -> None:
        """Keep a few steps on values of this size, the first of which has flattened a tangent."""
        self.keeps_steps = self.has_flattened = True
        self.room = max(self.room, _BUDGET + _AFTER_FLATTENING * size)

    def is_short_of_room(self, size: int) -> bool:
        """Whether it is about to forget, or has forgotten, steps on values of this size."""
        is_spent = not self.keeps_steps or self.room < _AFTER_FLATTENING // 2 * size
        return is_spent and self.is_watching and not self.has_flattened

    def start_again(self, size: int) -> None:
        """Keep a few steps on values of this size, in place of those before."""
        self.forget()
        self.keeps_steps, self.room = True, _BUDGET + _AFTER_FLATTENING * size

    def forget(self) -> None:
        self.keeps_steps, self.inputs, self.steps = False, [], []
        self.sites, self.links, self.unwritten = {}, {}, {}
        self.has_flattened = self.has_poles = False
        self._sides = None
        if self._decisions is not None:
            self._decisions.abandon()
            self._decisions = None

    def _kept(self, constant: Array) -> Array:
        if self.room < np.inf:
            return constant.copy() if type(constant) is np.ndarray else snapshot(constant)
        return self._snapshots.take(constant)

    @cached_property
    def _snapshots(self) -> Snapshots:
        return Snapshots()

    def operands_of_write(self, values: list[Array], tangents: list[Array]) -> list[Array]:
        """Keep what a buffer holds before the first write that is kept, and return the operands to keep."""
        if tangents[0] is None:
            return [before_write(values[0]), *values[1:]]
        if (key := key_for(values[0], tangents[0])) not in self.unwritten:
            self.unwritten[key] = before_write((values[0], tangents[0]))
            self.room -= space_of(values[0]).size
        return values

    def notes(self, site: Site, tangents: Sequence[Array]) -> bool:
        """Whether to note a site. If the tangents move it, all steps are kept from here on."""
        if self.room == np.inf:
            return True
        if isinstance(site.mask, Node) and not anywhere(site.mask):
            return False
        with unseen() if len(active()) > 1 else nullcontext():
            if self.has_flattened or anywhere(self.is_moved(site, tangents)):
                self.keeps_steps, self.room = True, np.inf
        return self.keeps_steps

    def note(
        self, primitive: Primitive, out: Array, values: Sequence[Array], tags: list, options: dict
    ) -> None:
        """Note the site of the next step, if it has one."""
        if (site := find_site(primitive, out, values, options)) and self.notes(site, tags):
            self.sites[len(self.steps)] = site
            self.has_poles |= site.kind == "singular"

    def moves(self, node: Node) -> Array:
        return self.direction(node.contents, node.tag) != 0

    @property
    def age(self) -> int:
        return len(self.steps)

    def key_of(self, node: Node) -> Key:
        self.steps.append((None, (node.handle(),), None, {}, None, None))
        return "value", id(node.contents), id(node.tag)

    def made_by(self, key: Key) -> Entry | None:
        """The step that gave a value, if it is among the latest."""
        for primitive, values, tags, options, out, tag in reversed(self.steps[-PER_STEP:]):
            if key_for(out, tag) == key:
                values, tags = self.unwrap(values) if tags is None else (values, tags)
                parents: list = [
                    None if t is None else key_for(x, t) for x, t in zip(values, tags, strict=True)
                ]
                return Entry(None, primitive, parents, (), values, options, out)
        return None

    def link(self, result: Node, decided: dict[int, Key]) -> None:
        self.links[len(self.steps) - 1] = decided

    def journal(self, results: Sequence[tuple[Array, Array]]) -> tuple[Journal, dict[Key, Array]]:
        """The steps that lead to some values with their tangents, and the tangents of the sources."""
        journal = Journal()
        seeds: dict[Key, Array] = {}
        made: set[Key] = set()
        inputs = {key_for(*pair) for pair in self.inputs}

        def key_of(value: Array, tangent: Array) -> Key:
            if tangent is None:
                return journal.constant(value)
            key = key_for(value, tangent)
            if key not in made:
                made.add(key)
                journal.given[key], seeds[key] = value, tangent = self.unwritten.get(key) or (value, tangent)
                journal.moving[key] = None if key in inputs else self.direction(value, tangent)
            return key

        with self.decisions().copied_into(journal) as linked:
            for number, (primitive, values, tangents, options, out, moves) in enumerate(self.steps):
                if tangents is None:
                    values, tangents = self.unwrap(values)
                links, operands = linked(self.links.get(number)), list(map(key_of, values, tangents))
                if primitive is None:
                    continue
                for position, key in links.items():
                    operands[position] = key
                pairs = zip(out, moves, strict=True) if type(out) is tuple else [(out, moves)]
                made.update(keys := [key_for(*pair) for pair in pairs])
                journal.add(
                    JournalStep(primitive, operands, options, keys, values, out, self.sites.get(number))
                )
        journal.outputs = {key_of(value, tangent): value for value, tangent in results}
        journal.sources = list(seeds)
        return journal.pruned(), seeds


def key_for(value: Array, tangent: Array) -> Key:
    return "value", id(value), id(tangent)
