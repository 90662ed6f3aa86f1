"""The forward pass of a transform: it notes special points, and remembers its latest steps.

Forward mode promises to need little memory. So an ordinary run forgets its steps once they pass a budget, and
starts to keep them again at a special point that its tangents move. Values from before then count as inputs
that move along their tangents.
"""

from collections.abc import Sequence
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
from autodiff.transforms.special_points.decisions import DECISIVE, Decisions, decide
from autodiff.transforms.special_points.flags import anywhere, unseen
from autodiff.transforms.special_points.journal import Journal, Key, Site, Step, parts_of
from autodiff.transforms.special_points.mending import Mending, are_plain_and_finite
from autodiff.transforms.special_points.sites import find_site

_BUDGET, _PER_STEP = 1 << 16, 32  # in elements


@np.errstate(all="ignore")  # a rule may pass through an infinity that the result never sees
def _tangent(primitive: Primitive, tangents: list, out: Array, values: list, options: dict) -> Array:
    return primitive.jvp(tangents, out, values, options)


class ReplayableForward(ScalarForward):
    """A forward pass whose `finish` is right at ties and singular points.

    A value is known by the identities of its contents and its tangent, which `steps` keeps alive.

    Attributes
    ----------
    steps : for each, the primitive, its operands' values and tangents, its options, and its results' likewise
    room : how many more elements it may keep
    """

    _decisions: Decisions | None = None

    def __init__(self) -> None:
        super().__init__()
        self.is_watching = self.keeps_steps = takes_limits()
        self.room = np.inf if any(isinstance(outer, Trace) for outer in active()) else _BUDGET
        self.inputs: list[tuple[Array, Array]] = []
        self.steps: list[tuple] = []
        self.sites: dict[int, Site] = {}
        self.links: dict[int, dict[int, Key]] = {}
        self.snapshots = Snapshots()

    def start(self, value: Array, tangent: Array) -> Array:
        """`pair`, for an input."""
        node = self.pair(value, tangent)
        self.inputs.append((node.value, node.tag))
        return node

    def keep(self, primitive: Primitive, args: tuple, options: dict[str, Any], result: Node) -> None:
        self.steps.append((primitive, args, None, options, result))
        self.room -= _PER_STEP
        if self.room < 0:
            self._forget()

    def _forget(self) -> None:
        self.keeps_steps, self.inputs, self.steps, self.snapshots = False, [], [], Snapshots()

    def follows_tie(self, name: str, left: Node, right: Any) -> bool:
        return self.is_watching and (self.keeps_steps or left.tag != getattr(right, "tag", 0.0))

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        """`Forward.process`, with its notes."""
        if not primitive.differentiable and primitive.name in DECISIVE and self.is_watching:
            return decide(self, primitive, args, options)
        values, tangents = self.unwrap(args)
        if self.keeps_steps and primitive.in_place:  # what is kept must stay as it is
            return self._process_write(primitive, values, tangents, options)
        if primitive.watched and self.is_watching:
            options = with_checks(primitive, options, "forward")
        out = primitive(*values, **options)
        if not primitive.differentiable or not (type(out) is tuple or space_of(out).inexact):
            return out
        if primitive.watched and self.is_watching and (site := find_site(primitive, out, values, options)):
            if self.notes(site, tangents):
                self.sites[len(self.steps)] = site
        if may_differ() and (semantics := in_force()) is not None:
            primitive = semantics.restate(primitive, self)
        tangent = _tangent(primitive, tangents, out, values, options)
        result = tuple(map(self.pair, out, tangent)) if type(out) is tuple else self.pair(out, tangent)
        if self.keeps_steps:
            self._keep_call(primitive, values, tangents, options, result)
        return result

    def _process_write(self, primitive: Primitive, values: list, tangents: list, options: dict) -> Array:
        operands = [_copy(values[0]), *values[1:]]
        moves = [None if tangents[0] is None else _copy(tangents[0]), *tangents[1:]]
        out = primitive(*operands, **options)
        if not space_of(out).inexact:
            return out
        result = self.pair(out, _tangent(primitive, moves, out, operands, options))
        self._keep_call(primitive, values, tangents, options, result)
        return result

    def _keep_call(
        self, primitive: Primitive, values: list, tangents: list, options: dict, result: Array
    ) -> None:
        room = self.room - _PER_STEP - (0 if type(result) is tuple else result.space.size)
        for position, value in enumerate(values):
            if tangents[position] is None and type(value) not in NUMBERS:
                room -= value.size
                if room >= 0:
                    values[position] = self.snapshots.take(value)
        self.room = room
        if room < 0:
            self._forget()
        else:
            results = tuple(map(snapshot, result)) if type(result) is tuple else result.handle()
            self.steps.append((primitive, values, tangents, options, results))

    def notes(self, site: Site, tangents: Sequence[Array]) -> bool:
        """Whether to note a site. If so, all steps are kept from here on."""
        if self.room == np.inf:
            return True
        with unseen():
            if not anywhere(site.mask):
                return False
            if not self.keeps_steps and not anywhere(_is_moved(site, tangents)):
                return False
        self.keeps_steps, self.room = True, np.inf
        return True

    def moves(self, node: Node) -> Array:
        """Which elements of one of its Nodes have a derivative that is not zero."""
        return node.tag != 0

    def decisions(self) -> Decisions:
        if self._decisions is None:
            self._decisions = Decisions(self)
        return self._decisions

    def key_of(self, node: Node) -> Key:
        self.steps.append((None, (node.handle(),), None, {}, None))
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
                journal.given[key], seeds[key] = value, tangent
                journal.moving[key] = None if key in inputs else tangent
            return key

        with self.decisions().copied_into(journal) as linked:
            for number, (primitive, values, tangents, options, result) in enumerate(self.steps):
                if tangents is None:
                    values, tangents = self.unwrap(values)
                operands = list(map(key_of, values, tangents))
                if primitive is None:
                    continue
                for position, key in linked(self.links.get(number)).items():
                    operands[position] = key
                outs, moves = self.unwrap(parts_of(result))
                keys = [_key(*pair) for pair in zip(outs, moves, strict=True)]
                made.update(keys)
                out = tuple(outs) if type(result) is tuple else outs[0]
                journal.add(Step(primitive, operands, options, keys, values, out, self.sites.get(number)))
        journal.outputs = {key_of(value, tangent): value for value, tangent in results}
        journal.sources = list(seeds)
        return journal.pruned(), seeds

    def finish(self, values: Sequence[Array], tangents: Sequence[Array | None]) -> Sequence[Array | None]:
        """The tangents of the outputs, given those that the chain rule found."""
        pairs = [
            (value, tangent) for value, tangent in zip(values, tangents, strict=True) if tangent is not None
        ]
        is_ordinary = not self.sites and not (self._decisions and self._decisions.steps)
        try:
            if not self.is_watching or (is_ordinary and are_plain_and_finite([value for value, _ in pairs])):
                return tangents
            seeds: dict[Key, Array] = {}

            def journal() -> Journal:
                made, found = self.journal(pairs)
                seeds.update(found)
                return made

            targets = [
                None if tangent is None else _key(value, tangent) for value, tangent in zip(values, tangents)
            ]
            mending = Mending(journal, {_key(*pair): pair[0] for pair in pairs}, is_ordinary)
            return mending.push(seeds, targets, lambda: list(tangents))
        finally:
            self._forget()
            self._decisions = None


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
