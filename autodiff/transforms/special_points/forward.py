"""The forward pass of a transform: it notes special points, and remembers its latest steps.

Forward mode promises to need little memory. So an ordinary run forgets its steps once they pass a budget, and
starts to keep them again at a special point that its tangents move. Values from before then count as inputs
that move along their tangents.
"""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache, cached_property
from typing import Any

import numpy as np

from autodiff.compiler.tracing import Trace
from autodiff.core.node import Node
from autodiff.core.primitive import NUMBERS, Primitive
from autodiff.core.progenitor import active
from autodiff.core.semantics import in_force, may_differ
from autodiff.core.snapshots import Snapshots, snapshot
from autodiff.core.spaces import Array, space_of
from autodiff.fastpath.scalar_forward import ScalarForward
from autodiff.primitives.conventions import takes_limits
from autodiff.primitives.spectra import with_checks
from autodiff.transforms.special_points.branches import direct_use
from autodiff.transforms.special_points.decisions import DECISIVE, Decisions, decide
from autodiff.transforms.special_points.flags import anywhere, differentiations, unseen
from autodiff.transforms.special_points.journal import Journal, Key, Site, Step
from autodiff.transforms.special_points.mending import Mending, are_plain_and_finite
from autodiff.transforms.special_points.screening import is_one_plain_kink
from autodiff.transforms.special_points.sites import find_site

_BUDGET, _PER_STEP = 1 << 14, 64  # in elements
_WHEN_NESTED = 16  # times the budget, since a second derivative also hangs on ties that no tangent moves


@np.errstate(all="ignore")  # a rule may pass through an infinity that the result never sees
def _tangent(primitive: Primitive, tangents: list, out: Array, values: list, options: dict) -> Array:
    return primitive.jvp(tangents, out, values, options)


class ReplayableForward(ScalarForward):
    """A forward pass whose `finish` is right at ties and singular points.

    A value is known by the identities of its contents and its tangent, which `steps` keeps alive.

    Attributes
    ----------
    steps : for each, the primitive, its operands' values and tangents, its options, and its result likewise
    unwritten : what each buffer and its tangent held before the writes among the steps
    room : how many more elements it may keep
    """

    _decisions: Decisions | None = None

    def __init__(self) -> None:
        super().__init__()
        self.is_watching = self.keeps_steps = takes_limits()
        self.room: float = _BUDGET
        if outer := active():
            self.room = np.inf if isinstance(outer[0], Trace) else _BUDGET * _WHEN_NESTED
        self.inputs: list[tuple[Array, Array]] = []
        self.steps: list[tuple] = []
        self.sites: dict[int, Site] = {}
        self.links: dict[int, dict[int, Key]] = {}
        self.unwritten: dict[Key, tuple[Array, Array]] = {}

    def start(self, value: Array, tangent: Array) -> Array:
        """`pair`, for an input."""
        node = self.pair(value, tangent)
        self.inputs.append((node.value, node.tag))
        return node

    def keep(self, primitive: Primitive, args: tuple, options: dict[str, Any], result: Node) -> None:
        self.steps.append((primitive, args, None, options, result.value, result.tag))
        self.room -= _PER_STEP
        if self.room < 0:
            self._forget()

    def _forget(self) -> None:
        self.keeps_steps, self.inputs, self.steps = False, [], []
        self.sites, self.links, self.unwritten = {}, {}, {}
        if self._decisions is not None:
            self._decisions.abandon()
            self._decisions = None

    def follows_tie(self, name: str, left: Node, right: Any) -> bool:
        is_moved = left.tag != (right.tag if isinstance(right, Node) else 0.0)
        if not self.is_watching or not (is_moved or self.keeps_steps):
            return False
        use = direct_use(sys._getframe(2))[0]
        return use != "check" and (is_moved or use != "call")

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        """`Forward.process`, with its notes."""
        if not primitive.differentiable and primitive.name in DECISIVE and self.is_watching:
            return decide(self, primitive, args, options)
        values, tangents = self.unwrap(args)
        is_watched = primitive.watched and self.is_watching
        if is_watched:
            options = with_checks(primitive, options, "forward")
        operands = self._before_write(values, tangents) if primitive.in_place and self.keeps_steps else values
        out = primitive(*values, **options)
        if not primitive.differentiable or not (type(out) is tuple or space_of(out).inexact):
            return out
        if is_watched and (site := find_site(primitive, out, values, options)) and self.notes(site, tangents):
            self.sites[len(self.steps)] = site
        if may_differ() and (semantics := in_force()) is not None:
            primitive = semantics.restate(primitive, self)
        tangent = _tangent(primitive, tangents, out, values, options)
        if type(out) is tuple:
            result = tuple(map(self.pair, out, tangent))
            size, tangent = 0, self.unwrap(result)[1]
        else:
            result = self.pair(out, tangent)
            size, tangent = 1 if primitive.in_place else result.space.size, result.tag
        if self.keeps_steps:
            self.room -= _PER_STEP + size
            for position, value in enumerate(operands):
                if tangents[position] is None and type(value) not in NUMBERS:
                    self.room -= value.size
                    operands[position] = value if self.room < 0 else self._kept(value)
            self.steps.append((primitive, operands, tangents, options, out, tangent))
            if self.room < 0:
                self._forget()
        return result

    def _kept(self, constant: Array) -> Array:
        if self.room < np.inf:
            return constant.copy() if type(constant) is np.ndarray else snapshot(constant)
        return self._snapshots.take(constant)

    @cached_property
    def _snapshots(self) -> Snapshots:
        return Snapshots()

    def _before_write(self, values: list[Array], tangents: list[Array]) -> list[Array]:
        """Keep what a buffer holds before the first write that is kept, and return the operands to keep."""
        if tangents[0] is None:
            return [_copy(values[0]), *values[1:]]
        if (key := _key(values[0], tangents[0])) not in self.unwritten:
            self.unwritten[key] = _copy(values[0]), _copy(tangents[0])
            self.room -= space_of(values[0]).size
        return values

    def notes(self, site: Site, tangents: Sequence[Array]) -> bool:
        """Whether to note a site. If the tangents move it, all steps are kept from here on."""
        if self.room == np.inf:
            return True
        if isinstance(site.mask, Node) and not anywhere(site.mask):
            return False
        with unseen() if len(active()) > 1 else nullcontext():
            if anywhere(_is_moved(site, tangents)):
                self.keeps_steps, self.room = True, np.inf
        return self.keeps_steps

    def moves(self, node: Node) -> Array:
        """Which elements of one of its Nodes have a derivative that is not zero."""
        return node.tag != 0

    def decisions(self) -> Decisions:
        if self._decisions is None:
            self._decisions = Decisions(self)
        return self._decisions

    def key_of(self, node: Node) -> Key:
        self.steps.append((None, (node.handle(),), None, {}, None, None))
        return "value", id(node.value), id(node.tag)

    def link(self, result: Node, decided: dict[int, Key]) -> None:
        self.links[len(self.steps) - 1] = decided

    def journal(self, results: Sequence[tuple[Array, Array]]) -> tuple[Journal, dict[Key, Array]]:
        """The steps that lead to some values with their tangents, and the tangents of the sources."""
        journal = Journal()
        seeds: dict[Key, Array] = {}
        made: set[Key] = set()
        inputs = {_key(*pair) for pair in self.inputs}

        def key_of(value: Array, tangent: Array) -> Key:
            if tangent is None:
                return journal.constant(value)
            key = _key(value, tangent)
            if key not in made:
                made.add(key)
                journal.given[key], seeds[key] = value, tangent = self.unwritten.get(key, (value, tangent))
                journal.moving[key] = None if key in inputs else tangent
            return key

        with self.decisions().copied_into(journal) as linked:
            for number, (primitive, values, tangents, options, out, moves) in enumerate(self.steps):
                if tangents is None:
                    values, tangents = self.unwrap(values)
                operands = list(map(key_of, values, tangents))
                if primitive is None:
                    continue
                for position, key in linked(self.links.get(number)).items():
                    operands[position] = key
                pairs = zip(out, moves, strict=True) if type(out) is tuple else [(out, moves)]
                made.update(keys := [_key(*pair) for pair in pairs])
                journal.add(Step(primitive, operands, options, keys, values, out, self.sites.get(number)))
        journal.outputs = {key_of(value, tangent): value for value, tangent in results}
        journal.sources = list(seeds)
        return journal.pruned(), seeds

    def finish(self, values: Sequence[Array], tangents: Sequence[Array | None]) -> Sequence[Array | None]:
        """The tangents of the outputs, given those that the chain rule found."""
        pairs = [(y, dy) for y, dy in zip(values, tangents, strict=True) if dy is not None]
        is_decided = self._decisions is not None and self._decisions.steps
        try:
            if not self.is_watching:
                return tangents
            if not (self.sites or is_decided) and are_plain_and_finite([y for y, _ in pairs]):
                return tangents
            is_cleared = not is_decided and (
                not self.sites or (not differentiations() and is_one_plain_kink(self.sites.values()))
            )
            made = cache(lambda: self.journal(pairs))
            mending = Mending(lambda: made()[0], {_key(*pair): pair[0] for pair in pairs}, is_cleared)
            if not mending.is_needed:
                return tangents
            targets = [None if dy is None else _key(y, dy) for y, dy in zip(values, tangents, strict=True)]
            found = mending.push(made()[1], targets, lambda: list(tangents))
            return found if self.inputs or not mending.has_faults else list(map(_with_faults, values, found))
        finally:
            self._forget()


def _with_faults(value: Array, tangent: Array | None) -> Array | None:
    """NaN at each fault, where it is forgotten which inputs that touches. Minus infinity is often a mask."""
    if tangent is None:
        return None
    with unseen():
        is_faulty = ~(np.real(value) < np.inf) & np.isfinite(tangent)
    return tangent + np.where(is_faulty, np.float32("nan"), np.float32(0)).astype(tangent.dtype)[()]


def _key(value: Array, tangent: Array) -> Key:
    return "value", id(value), id(tangent)


def _copy(value: Array) -> Array:
    return value.copy() if isinstance(value, Node) else np.array(value)


def _is_moved(site: Site, tangents: Sequence[Array]) -> Array:
    """Whether the tangents leave a special point, as far as that can be told element by element."""
    if site.kind not in ("mean", "arbitrary", "singular"):
        return True
    first, *others = [0.0 if tangent is None else tangent for tangent in tangents]
    if space_of(first).ndim > space_of(site.mask).ndim:  # a norm
        return first != 0
    is_tie = others and site.kind != "singular"
    return np.logical_and(
        site.mask, first != others[0] if is_tie else np.logical_or(first != 0, (others or [0])[0] != 0)
    )
