"""Following the comparisons that are tied, and the branches that Python takes on them.

A comparison has no derivative, so its result is normally a plain array. But ``where(z >= 0, a, b)`` must take
the same side of a tie as ``abs(z)`` does. So the result of a *tied* comparison is followed, by `Decisions`.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from math import inf, nextafter
from typing import Any
from weakref import ref

import numpy as np

from autodiff.core.blocks import block
from autodiff.core.errors import user_frame, user_line
from autodiff.core.node import Node, ScalarNode, primal
from autodiff.core.primitive import REGISTRY, Primitive
from autodiff.core.progenitor import CONSTANT, Progenitor
from autodiff.core.snapshots import snapshot
from autodiff.core.spaces import Array, space_of
from autodiff.core.tape import Entry
from autodiff.numpy.conversion import reveal
from autodiff.numpy.discrete import arguments_of
from autodiff.numpy.views import is_mapped
from autodiff.primitives.indexing import add_at, put, take
from autodiff.transforms.special_points.branches import (
    branch_in_scipy,
    only_orders,
    use_of_truth,
    users_branch,
    users_frame,
    was_ever_tied,
)
from autodiff.transforms.special_points.escapes import Escape, bring_back, escape_of
from autodiff.transforms.special_points.flags import is_traced, unseen, varies
from autodiff.transforms.special_points.journal import Branch, Journal, JournalStep, Key, Site, parts_of
from autodiff.transforms.special_points.libraries import (
    is_too_early_to_stop,
    is_trimming_a_divisor,
    parted_for_library,
)
from autodiff.transforms.special_points.sides import OTHER_SIDE, Sides
from autodiff.transforms.special_points.sites import (
    COMPARISONS,
    ORDERINGS,
    SIDES,
    TESTS_FOR_FAULTS,
    find_site,
    search_of,
)

_INDICES_OF_TRUTHS = frozenset({"nonzero", "flatnonzero", "argwhere"})
_TESTS_FOR_ZERO = _INDICES_OF_TRUTHS | {"any", "all", "count_nonzero"}
_LOGIC = frozenset({"logical_and", "logical_or", "logical_xor", "logical_not"})
_OTHERS = frozenset({"allclose", "array_equal", "isclose", "isin", "searchsorted", "signbit"})
DECISIVE = COMPARISONS | ORDERINGS | TESTS_FOR_FAULTS | _TESTS_FOR_ZERO | _LOGIC | _OTHERS
"""The primitives with no derivative whose result can hang on a tie."""

_OF_FIXED_SHAPE = ORDERINGS | {"any", "all", "count_nonzero", "last_writes", "searchsorted"}
_FEW_MEMBERS = 16


class Keeper(Progenitor):
    """A progenitor that can list its steps again, and what it keeps about the comparisons among them."""

    has_poles = False
    """Whether it has met a singular point."""

    _decisions: "Decisions | None" = None
    _sides: Sides | None = None

    def decisions(self) -> "Decisions":
        self._decisions = self._decisions or Decisions(self)
        return self._decisions

    @property
    def is_decided(self) -> bool:
        """Whether it has followed a tied comparison."""
        return self._decisions is not None and bool(self._decisions.steps)

    @property
    def sides(self) -> Sides:
        self._sides = self._sides or Sides(self)
        return self._sides

    def notes(self, site: Site, tags: Sequence[Any]) -> bool:
        """Whether it wants to note a site, whose operands have these tags."""
        return True

    @property
    def age(self) -> int:
        """How many steps it has listed."""
        raise NotImplementedError

    def moves(self, node: Node) -> Array:
        """Which elements of one of its Nodes have a derivative that is not zero."""
        raise NotImplementedError

    def key_of(self, node: Node) -> Key:
        """The name in its journal of one of its Nodes."""
        raise NotImplementedError

    def made_by(self, key: Key) -> Entry | None:
        """The step that gave a value, if it is at hand."""
        raise NotImplementedError

    def link(self, result: Node, decided: dict[int, Key]) -> None:
        """Note that in the step which gave `result`, the operands at some positions were decisions."""
        raise NotImplementedError


class Decision(Node):
    """A Node of `Decisions`. It prints and hashes as its value, which without the tie the user would have."""

    __slots__ = ()

    def __repr__(self) -> str:
        return repr(reveal(self, "repr()", lossless=True))

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(reveal(self, "hash()", lossless=True))


class ScalarDecision(Decision, ScalarNode):
    __slots__ = ()


class Decisions(Progenitor):
    """Follows tied comparisons, and what is computed from them and constants, for a `Keeper`.

    To the user its Nodes act as plain arrays. It stands just inside its keeper, and hands that the values.
    The tag of a Node is its key, which is the number of its step in a tuple, or else the `Branch` of the
    mask whose indices it holds.
    """

    differentiates = False
    transparent = True

    def __init__(self, keeper: Keeper) -> None:
        self._keeper, self.level = ref(keeper), nextafter(keeper.level, inf)  # type: ignore[assignment]
        self.steps: list[JournalStep] = []
        self.constants: dict[Key, Array] = {}
        self.branches: list[Branch] = []
        self._escapes: list[Escape] = []
        self._of_user: set[Key] = set()  # those that come of the user's own comparisons

    keeper: Any = property(lambda self: self._keeper() or CONSTANT)  # held weakly, since it holds this
    thread = property(lambda self: self.keeper.thread)  # type: ignore[assignment]
    paused_by = property(lambda self: self.keeper.paused_by)  # type: ignore[assignment]

    def abandon(self) -> None:
        """Let its Nodes compute as their values from now on."""
        self._keeper = ref(CONSTANT)  # type: ignore[arg-type]

    def _is_kept(self, value: Array) -> bool:
        return isinstance(value, Node) and value.progenitor is self.keeper

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        values, tags = self.unwrap(args)
        if primitive is take and type(tags[0]) is Branch and not any(tags[1:]):  # some of the same places
            return self._with_tag(primitive(*values, **options), tags[0])
        chosen = self._take_choices(primitive, args, tags)
        if primitive.name in _INDICES_OF_TRUTHS and tags[0] is not None and args[0].space.dtype == bool:
            return self._indices(primitive(*values, **options), args[0])
        if not any(tags) or (primitive.differentiable and any(map(self._is_kept, values))):
            out = primitive(*values, **options)
            if results := [part for part in parts_of(out) if self._is_kept(part)]:
                if any(tags):
                    self.keeper.link(results[0], {k: tag for k, tag in enumerate(tags) if tag is not None})
                for branch in chosen:
                    place = user_line() if branch.key in self._of_user or users_frame() else ""
                    self.branches.append(branch._replace(place=place, user=self.keeper.key_of(results[0])))
            return out
        plain = [value.contents if self._is_kept(value) else value for value in values]
        is_replayable = not primitive.opaque and (primitive.differentiable or _keeps_shape(primitive))
        if not is_replayable or primitive.name == "bin_sums":  # counts are for the user, as plain data
            return primitive(*plain, **options)
        operands = self._keys([x if tag or self._is_kept(x) else v for x, v, tag in zip(args, values, tags)])
        out = primitive(*plain, **options)
        site = None
        if primitive.name in COMPARISONS and any(map(self._is_kept, values)):
            site = find_site(primitive, out, plain, options)
        return self._follow(primitive, operands, options, plain, out, site)

    def _take_choices(self, primitive: Any, args: Sequence[Array], tags: list[Any]) -> list[Branch]:
        """The masks by which a step picks elements. They lose their tags, since a shape cannot change."""
        first_index, chosen = primitive.operands if primitive in (take, put, add_at) else len(args), []
        for position, tag in enumerate(tags):
            if type(tag) is Branch:
                chosen += [tag] * (position >= first_index)
                tags[position] = None
            elif tag is not None and position >= first_index and args[position].space.dtype == bool:
                chosen.append(Branch(tag, snapshot(args[position].contents), ""))
                tags[position] = None
        return chosen

    def _indices(self, out: Array, mask: Node) -> Array:
        """The places where a mask holds, which pick elements as the mask itself would."""
        branch = Branch(mask.tag, snapshot(mask.contents), "")
        nodes = tuple(self._with_tag(part, branch) for part in parts_of(out))
        return nodes if type(out) is tuple else nodes[0]

    def _keys(self, args: Sequence[Array]) -> list[Key]:
        keys = []
        for arg in args:
            if self._is_kept(arg):
                keys.append(self.keeper.key_of(arg))
            elif isinstance(arg, Node) and arg.progenitor is self:
                keys.append(arg.tag)
            else:
                keys.append(("compared with", len(self.constants)))
                self.constants[keys[-1]] = snapshot(arg)
        return keys

    def _follow(
        self,
        primitive: Primitive,
        operands: list[Key],
        options: dict,
        args: Sequence,
        out: Array,
        site: Site | None,
    ) -> Array:
        if primitive.name == "count_nonzero" and type(out) is int:  # as it is before NumPy 2.3
            out = np.intp(out)
        if type(out) in (tuple, bool, int):
            return out
        key = (len(self.steps),)
        self.steps.append(JournalStep(primitive, operands, options, (key,), args, out, site))
        if not self._of_user.isdisjoint(operands) or (site and users_frame()):
            self._of_user.add(key)
        return self._with_tag(out, key)

    def _with_tag(self, value: Array, tag: Key) -> Node:
        return (Decision if space_of(value).ndim else ScalarDecision)(value, self, tag, space_of(value))

    def begin_with(
        self,
        primitive: Primitive,
        args: Sequence[Array],
        options: dict,
        values: Sequence,
        out: Array,
        site: Site,
    ) -> Array:
        """Follow the result of a comparison or an ordering that has ties."""
        return self._follow(primitive, self._keys(args), options, values, out, site)

    def reveal(self, node: Node, request: str, lossless: bool) -> Array:
        if type(node.tag) is Branch:
            return node.contents
        if request == "bool()" and (place := users_branch()) is not None:
            self._branch(node, place)
        elif request == "bool()" and self._is_equality(node) and (place := branch_in_scipy()):
            self._branch(node, place)
        elif request == "A column of pandas":  # its mask may choose between values, out of our sight
            self._branch(node, "")
        elif request in ("trim_zeros", "real_if_close"):
            self._branch(node, user_line())
        elif request == "bool()" and is_trimming_a_divisor():
            self._branch(node, user_line())
        if node.space.dtype == bool and (escape := escape_of(node.tag, primal(node), self.keeper.age)):
            self._escapes.append(escape)
        return node.contents

    def _is_equality(self, node: Node) -> bool:
        return self.steps[node.tag[0]].primitive.name in ("equal", "not_equal")

    def _branch(self, node: Node, place: str) -> None:
        self.branches.append(Branch(node.tag, snapshot(node.contents), place))

    @block
    def copied_into(self, journal: Journal) -> Iterator[Callable[[dict[int, Key] | None], dict[int, Key]]]:
        """A block in which the keeper adds its steps to a journal, and this adds its own among them.

        Before each step, call what it gives with the step's links. That adds their steps, and returns them.
        """
        copied, ages, waiting = 0, count(), deque(self._escapes)
        escapes: list[tuple[Escape, int]] = []

        def copy_up_to(key: Any) -> None:
            nonlocal copied
            journal.steps += self.steps[copied : key[0] + 1]
            copied = max(copied, key[0] + 1)

        def linked(links: dict[int, Key] | None) -> dict[int, Key]:
            age = next(ages)
            while waiting and waiting[0].age <= age:
                copy_up_to(waiting[0].key)
                escapes.append((waiting.popleft(), len(journal.steps)))
            if links:
                copy_up_to(max(links.values()))  # type: ignore[type-var]
            return links or {}

        yield linked
        journal.steps += self.steps[copied:]
        journal.given |= self.constants
        journal.branches = list(self.branches)
        bring_back(journal, escapes)


def note_branch(truth: Array, place: str = "") -> None:
    """Note that Python has branched on a truth, though by way of some other value."""
    if (
        isinstance(truth, Decision)
        and isinstance(truth.progenitor, Decisions)
        and type(truth.tag) is not Branch
    ):
        truth.progenitor._branch(truth, place)


def _keeps_shape(primitive: Primitive) -> bool:
    return isinstance(primitive.function, np.ufunc) or primitive.name in _OF_FIXED_SHAPE


def _is_in_few(args: Sequence[Array], named: dict[str, Any]) -> bool:
    """Whether a call of `isin` is short for a few tests of equality."""
    is_plain = (
        len(args) == 2 and not named and isinstance(args[0], Node) and not isinstance(args[1], (Node, set))
    )
    return is_plain and 0 < np.size(args[1]) <= _FEW_MEMBERS


def _is_a_cached_point(*pair: Array) -> bool:
    """Whether a branch asks if an array is close to a plain copy of itself. An identity is no such copy."""
    plain = [x for x in pair if type(x) is np.ndarray]
    if len(pair) != 2 or len(plain) != 1 or plain[0].size < 2 or varies(pair):
        return False
    is_copy = np.array_equal(*map(primal, pair)) and not np.isin(plain[0], (-1, 0, 1)).all()
    return is_copy and use_of_truth(user_frame()[0])[0] == "branch"


def _can_tie(keeper: Keeper, name: str, values: Sequence[Array], tags: Sequence[Any], options: dict) -> bool:
    if name in TESTS_FOR_FAULTS:  # 0 / 0 is NaN at one point only
        return keeper.has_poles
    if name == "searchsorted":
        return search_of(values, options)[0].size > 0
    return name in COMPARISONS or (name in ORDERINGS and tags[0] is not None and space_of(values[0]).size > 0)


def _by_strict_guard(comparison: Primitive, values: Sequence[Array]) -> Array | None:
    """Under `jit`, the outcome of a branch that is not tied, by a guard that a tie fails too.

    That saves a second test. A line that has been tied before gets both, lest each tie need a new recording.
    """
    if not is_traced(values) or any(space_of(x).ndim or space_of(x).dtype.kind == "c" for x in values):
        return None
    if not (frame := users_frame()) or not (use_of_truth(frame)[0] == "branch" or only_orders(frame)):
        return None
    left, right = map(primal, values)
    if was_ever_tied(frame, not (left < right or left > right)):
        return None
    with unseen():
        bool(
            REGISTRY["less" if left < right else "greater"](*values)
            if comparison.name in SIDES
            else comparison(*values)
        )
    return comparison(left, right)


def decide(keeper: Keeper, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
    """Apply a `DECISIVE` primitive to Nodes of a keeper."""
    name = primitive.name
    if name in _TESTS_FOR_ZERO and len(args) == 1 and args[0].space.inexact:
        return primitive(args[0] != 0, **options)
    if name in _LOGIC:
        return primitive(*[x != 0 if space_of(x).inexact else x for x in args])
    values, tags = keeper.unwrap(args)
    if name == "less" and keeper.has_poles and type(args[1]) is float and args[1] == inf:
        return np.logical_or(np.isfinite(args[0]), np.less(values[0], 0))
    if name == "isin" and _is_in_few(*arguments_of(args, options)):
        return np.any(args[0][..., None] == np.ravel(arguments_of(args, options)[0][1]), -1)
    if name in OTHER_SIDE and keeper.sides.must_turn(name, *args):
        primitive = REGISTRY[OTHER_SIDE[name]]
    if name in COMPARISONS and (truth := _by_strict_guard(primitive, values)) is not None:
        return truth
    out = primitive(*values, **options)
    if name == "signbit":
        is_negative = args[0] < 0
        return (
            np.where(is_negative | (args[0] > 0), is_negative, out)[()]
            if isinstance(is_negative, Decision)
            else out
        )
    if name in ("allclose", "isclose"):
        if _is_a_cached_point(*arguments_of(args, options)[0][:2]):
            note_branch(np.all(np.equal(*arguments_of(args, options)[0][:2])), user_line())
        return np.False_ if name == "isclose" and is_too_early_to_stop() else out
    if name == "array_equal":
        pair = arguments_of(args, options)[0][:2]
        if len(pair) == 2 and (out is True or (isinstance(out, Node) and not is_mapped(out) and out)):
            bool(np.all(np.equal(*pair)))  # Python has this truth already, so note it as a branch
    elif name in COMPARISONS and values[0] is values[1] and tags[0] is tags[1]:
        return np.isnan(args[0]) if name == "not_equal" and keeper.has_poles else out
    elif _can_tie(keeper, name, values, tags, options):
        if (site := find_site(primitive, out, values, options)) and keeper.notes(site, tags):
            if (
                name in ("equal", "not_equal")
                and (parted := parted_for_library(keeper, args, site)) is not None
            ):
                return np.logical_or(out, parted) if name == "not_equal" else np.logical_and(out, ~parted)
            return keeper.decisions().begin_with(primitive, args, options, values, out, site)
    return out
