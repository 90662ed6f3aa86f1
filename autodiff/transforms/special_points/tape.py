"""The tape of a transform: it notes special points, and keeps enough to take its steps again."""

import sys
from collections.abc import Sequence
from functools import partial
from threading import get_ident
from typing import Any
from weakref import proxy

import numpy as np

from autodiff.core.errors import user_line
from autodiff.core.node import Node
from autodiff.core.primitive import REGISTRY, Primitive
from autodiff.core.progenitor import active, paused
from autodiff.core.spaces import Array, Space, space, space_of
from autodiff.core.tape import Entry, Tape
from autodiff.fastpath.backward import backward
from autodiff.fastpath.scalar_tape import RECORD, UNTRACKED, ScalarTape
from autodiff.fastpath.sweep import Seeds
from autodiff.numpy.operators import COMPARISONS
from autodiff.primitives.conventions import takes_limits
from autodiff.primitives.elementwise import add
from autodiff.primitives.spectra import with_checks
from autodiff.transforms.special_points.branches import direct_use
from autodiff.transforms.special_points.decisions import DECISIVE, Keeper, decide
from autodiff.transforms.special_points.flags import differentiations
from autodiff.transforms.special_points.journal import (
    Branch,
    Journal,
    JournalStep,
    Key,
    Site,
    before_write,
    parts_of,
)
from autodiff.transforms.special_points.mending import Mending, are_known_finite
from autodiff.transforms.special_points.scalar_screening import (
    ScalarBranch,
    all_are_harmless,
    drop_unread_sites,
)
from autodiff.transforms.special_points.screening import is_one_plain_kink
from autodiff.transforms.special_points.sides import OTHER_SIDE
from autodiff.transforms.special_points.sites import find_site
from autodiff.transforms.tape_forward import push_along

_WORTH_A_COPY = 1 << 15  # bytes. A larger constant is kept as it is, and a replay checks that it still fits.
_SMALL = 1024
_COMPARISON_NAMES = {name: ufunc.__name__ for name, ufunc in COMPARISONS.items()}


class ReplayableTape(ScalarTape, Keeper):
    """A tape whose `pull` and `push` are right at ties and singular points.

    Attributes
    ----------
    followed : the value in each slot that `follow` made
    unread : the constants that no rule reads, by slot and position
    sites : by slot
    scalar_sites, scalar_branches : the same for the packed scalars, in forms that cost less to note
    links : by slot, the operands that were decisions
    """

    _mending: tuple[tuple, Mending] | None = None

    def __init__(self) -> None:
        super().__init__()
        self.is_watching = takes_limits()
        self.followed: dict[int, Array] = {}
        self.unread: dict[tuple[int, int], Array] = {}
        self.sites: dict[int, Site] = {}
        self.scalar_sites: dict[int, str] = {}
        self.scalar_branches: list[ScalarBranch] = []
        self.links: dict[int, dict[int, Key]] = {}

    def clear(self) -> None:
        super().clear()
        self.scalar_sites, self.scalar_branches = {}, []
        self.followed, self.unread, self.sites, self.links = {}, {}, {}, {}
        self._decisions = self._mending = self._sides = None

    def follow(self, value: Array) -> Node:
        self.followed[len(self.entries)] = value
        return self.record(value, Entry(space_of(value)))

    def set_aside(self, constant: Array, position: int) -> Space:
        is_small = type(constant) is np.ndarray and constant.nbytes <= _SMALL
        self.unread[len(self.entries), position] = constant.copy() if is_small else self._kept(constant)
        return space(constant.shape, constant.dtype)

    def _kept(self, constant: Array) -> Array:
        is_large = type(constant) is np.ndarray and constant.nbytes > _WORTH_A_COPY
        return constant if is_large else self.snapshots.take(constant)

    def meet(self, slot: int, primitive: Any, out: Array, values: Sequence[Array], options: dict) -> None:
        if not self.is_watching or (slot < 0 and self.sink is not self.log):
            return
        if slot >= 0:
            if site := find_site(primitive, out, values, options):
                self.sites[slot] = site
                self.has_poles |= site.kind == "singular"
        elif primitive.singular:
            if primitive.singular(out, *values):
                self.scalar_sites[slot], self.has_poles = user_line(), True
        elif primitive.kink.where(out, *values):
            self.scalar_sites[slot] = ""

    def follows_tie(self, name: str, left: Node, right: Any) -> bool:
        if not self.is_watching or self.sink is not self.log or self.thread != get_ident():
            return False
        use, place = direct_use(frame := sys._getframe(2))
        is_tracked = isinstance(right, Node)
        if use == "value" or (is_tracked and right.progenitor is not self):
            return True
        if use != "check":
            name, other = _COMPARISON_NAMES[name], right.tag if is_tracked else UNTRACKED
            if (
                name in OTHER_SIDE
                and not self.sides.has_given_up(frame)
                and self.sides.must_turn(name, left, right)
            ):
                return True
            self.scalar_branches.append(ScalarBranch(name, left.tag, other, left.contents, place))
        return False

    def process_general(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        if not primitive.differentiable:
            if primitive.name in DECISIVE and self.is_watching:
                return decide(self, primitive, args, options)
            return Tape.process(self, primitive, args, options)
        if primitive.watched and self.is_watching:
            options = with_checks(primitive, options, "backward")
        constants = args
        if primitive.in_place and self.is_watching and self.unwrap(args[:1])[1][0] is None:
            constants = [before_write(args[0]), *args[1:]]
        slot, entries = len(self.entries), self.entries
        out = Tape.process(self, primitive, args, options)
        if slot == len(entries):
            return out
        entry = entries[slot]
        if None in entry.parents:
            for position, kept in enumerate(entry.args):
                if type(kept) is Space and entry.parents[position] is None:
                    self.unread[slot, position] = self._kept(constants[position])
        if primitive.watched:
            parts = self.unwrap(parts_of(out))[0]
            result = tuple(parts) if type(out) is tuple else parts[0]
            self.meet(slot, primitive, result, self.unwrap(args)[0], options)
        return out

    def moves(self, node: Node) -> Array:
        generator = np.random.default_rng(0)
        with paused([self]):
            seeds = {
                slot: self.space(slot).random(generator)
                for slot in self.input_slots()
                if self.space(slot).inexact
            }
            (tangent,) = push_along(self, seeds, [node.tag])
        return False if tangent is None else tangent != 0

    @property
    def has_sites(self) -> bool:
        """Whether it has met a special point, other than in Python's own branches."""
        return bool(self.sites or self.scalar_sites or self.is_decided)

    @property
    def age(self) -> int:
        return len(self.entries) + len(self.log) // RECORD.size

    def key_of(self, node: Node) -> Key:
        return node.tag

    def made_by(self, slot: Any) -> Entry:
        return self.entries[slot] if slot >= 0 else self._decode(-slot - RECORD.size)

    def link(self, result: Node, decided: dict[int, Key]) -> None:
        slot = result.tag
        while self.entries[slot].primitive is None:  # one of several outputs
            slot -= 1
        self.links[slot] = decided

    def input_slots(self) -> list[int]:
        """The slots that `follow` made, less those of a call's several outputs."""
        counts = [(slot, entry.space) for slot, entry in enumerate(self.entries) if type(entry.space) is int]
        outputs = {slot + 1 + k for slot, count in counts for k in range(count)}
        return [slot for slot in self.followed if slot not in outputs]

    def journal(self, sources: Sequence[int], results: dict[int, Array]) -> Journal:
        """The steps that lead to some slots, which hold `results`."""
        inputs = {slot: self.followed[slot] for slot in self.input_slots()}
        inner = {slot for slot in sources if slot not in inputs}
        journal = Journal(dict(inputs), outputs=dict(results))  # type: ignore[arg-type]
        journal.sources = [("change of", slot) if slot in inner else slot for slot in sources]
        journal.moving = dict.fromkeys(inputs if inner else sources)
        with self.decisions().copied_into(journal) as linked:
            for slot, entry in reversed(list(self.unwind())):
                links = linked(self.links.get(slot))
                if entry.primitive is not None:
                    journal.add(self.step(journal, slot, entry, links))
                if slot in inner:  # the derivative by a value on the way is that by a zero added to it
                    own = self.space(slot)
                    journal.given["change of", slot] = own.zeros()
                    journal.add(JournalStep(add, (slot, ("change of", slot)), {}, (slot,), (own, own), own))
        for number, (name, left, right, value, place) in enumerate(self.scalar_branches):
            operands = left, journal.constant(value) if right == UNTRACKED else right
            key, truth, site = ("branch", number), REGISTRY[name](value, value), Site("arbitrary", np.True_)
            journal.add(JournalStep(REGISTRY[name], operands, {}, [key], (value, value), truth, site))
            journal.branches.append(Branch(key, truth, place))
        return journal.pruned()

    def step(self, journal: Journal, slot: int, entry: Entry, linked: dict[int, Key]) -> JournalStep:
        operands: list[Key] = list(entry.parents)
        for position, parent in enumerate(operands):
            if parent is None:
                constant = self.unread.get((slot, position), entry.args[position])
                operands[position] = linked.get(position) or journal.constant(constant)
        keys, out = (slot,), entry.out
        if type(entry.space) is int:
            keys = tuple(range(slot + 1, slot + 1 + entry.space))  # type: ignore[assignment]
            out = tuple(self.followed[key] for key in keys)
        primitive: Any = entry.primitive
        site = self.sites.get(slot)
        if slot in self.scalar_sites:
            kind = "singular" if primitive.singular else primitive.kink.convention
            site = Site(kind, np.True_, self.scalar_sites[slot])
        return JournalStep(primitive, operands, entry.options, keys, entry.args, out, site)

    def mending(
        self, sources: Sequence[int], results: dict[int, Array], release: bool = False
    ) -> Mending | None:
        """What is to be done about the special points on the way to `results`, or None if nothing is.

        `release` says that no other results will be asked about.
        """
        has_arrays = self.sites or self.is_decided
        has_scalars = self.scalar_sites or self.scalar_branches
        if not self.is_watching or (not (has_arrays or has_scalars) and are_known_finite(results.values())):
            return None
        question = (len(self.entries), len(self.log), *sources, None, *results)
        if self._mending is None or self._mending[0] != question:
            is_nested = differentiations() > 0
            if not has_arrays:
                if release and self.scalar_sites:
                    drop_unread_sites(self, results)
                is_cleared = not has_scalars or (not active() and all_are_harmless(self, is_nested))
            else:
                is_alone = not (has_scalars or is_nested or self.is_decided)
                is_cleared = is_alone and is_one_plain_kink(self.sites.values())
            journal = partial(type(self).journal, proxy(self), sources, results)
            self._mending = question, Mending(journal, results, is_cleared, self.has_poles)
        return self._mending[1]

    def pull(
        self, seeds: Seeds, sources: Sequence[int], results: dict[int, Array], release: bool
    ) -> list[Array]:
        """`backward`, from seeds in some of the slots that hold `results`."""
        mending = self.mending(sources, results, release)
        if mending is not None and mending.is_needed:
            return mending.pull(seeds, lambda: backward(self, seeds, sources, False))
        if release:
            self.followed, self.unread, self._mending = {}, {}, None
        found = backward(self, seeds, sources, release)
        return found if mending is None else mending.guarded(found)

    def check_branches(self, sources: Sequence[int]) -> None:
        """For a call whose result is a constant: raise if a branch for this one point may have made it so."""
        if sources and (self.scalar_branches or (self._decisions and self._decisions.branches)):
            first = sources[0]
            self.pull([(first, self.space(first).ones())], sources, {first: self.followed[first]}, False)

    def push(
        self,
        seeds: dict[int, Array],
        sources: Sequence[int],
        results: dict[int, Array],
        targets: Sequence[int | None],
    ) -> list[Array]:
        """`push_along`, from seeds in some of the `sources`."""
        mending = self.mending(sources, results)
        if mending is None or not mending.is_needed:
            return push_along(self, seeds, targets)
        return mending.push(seeds, targets, lambda: push_along(self, seeds, targets))  # type: ignore[arg-type]
