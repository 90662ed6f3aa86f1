"""The forward pass of a transform, which is right at ties and singular points."""

import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from autodiff.core.node import Node, contents
from autodiff.core.primitive import REGISTRY, Primitive
from autodiff.core.semantics import in_force, may_differ
from autodiff.core.spaces import Array, space_of
from autodiff.fastpath.scalar_forward import ScalarForward
from autodiff.primitives.elementwise import STATIONARY, log, power
from autodiff.primitives.kinds import LARGE, Elementwise, Multilinear
from autodiff.primitives.spectra import with_checks
from autodiff.transforms.special_points.branches import direct_use
from autodiff.transforms.special_points.decisions import DECISIVE, decide
from autodiff.transforms.special_points.flags import anywhere, differentiations, either, some, unseen
from autodiff.transforms.special_points.journal import Site
from autodiff.transforms.special_points.memory import PER_STEP, Remembering, key_for
from autodiff.transforms.special_points.mending import Mending, are_known_finite
from autodiff.transforms.special_points.screening import is_one_plain_kink

_BENT = frozenset(REGISTRY[name] for name in "exp expm1 log log1p sin sinh tan tanh arctan arcsin".split())
"""The functions whose bend at zero a later quotient is likely to need, as ``expm1(x) / x`` does."""


@np.errstate(all="ignore")  # a rule may pass through an infinity that the result never sees
def _tangent(primitive: Primitive, tangents: list, out: Array, values: list, options: dict) -> Array:
    return primitive.jvp(tangents, out, values, options)


def _has_a_zero(x: Array) -> bool:
    size = getattr(x, "size", 1)
    return bool(np.count_nonzero(x) != size if size < 1000 else (x == 0).any())


def _moves_off_zero(x: Array, dx: Array) -> bool:
    """Only on a large array is it cheap to look beyond the first element, where a grid has its zero."""
    plain = np.asarray(contents(x))
    if not (_has_a_zero(plain) if plain.size >= LARGE else plain.size and not plain.item(0)):
        return False
    with unseen():
        return anywhere((x == 0) & (dx != 0))


def _flattens(primitive: Primitive, x: Array, dx: Array, tangent: Array) -> bool:
    """Whether the tangent of a first operand is lost where that is zero, as in a sum of squares."""
    if not _has_a_zero(contents(x)):
        return False
    with unseen():
        if isinstance(primitive, Elementwise):
            return anywhere((tangent == 0) & (dx != 0))
        return not anywhere(tangent != 0) and anywhere(dx != 0)


class ReplayableForward(Remembering, ScalarForward):
    """A forward pass that notes special points, and whose `finish` gives the tangents of its outputs."""

    def __init__(self) -> None:
        super().__init__()
        self.begin_remembering()

    def start(self, value: Array, tangent: Array) -> Array:
        """`pair`, for an input."""
        node = self.pair(value, tangent)
        self.inputs.append((node.contents, node.tag))
        return node

    def keep(self, primitive: Primitive, args: tuple, options: dict[str, Any], result: Node) -> None:
        self.steps.append((primitive, args, None, options, result.contents, result.tag))
        self.room -= PER_STEP
        if self.room < 0:
            self.forget()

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
        operands = (
            self.operands_of_write(values, tangents) if primitive.in_place and self.keeps_steps else values
        )
        out = primitive(*values, **options)
        if not primitive.differentiable or not (type(out) is tuple or space_of(out).inexact):
            return out
        if is_watched:
            self.note(primitive, out, values, tangents, options)
        can_flatten = (primitive in STATIONARY or type(primitive) is Multilinear) and (
            tangents[0] is not None and (tangents[-1] is not None or primitive is power)
        )
        if may_differ() and (semantics := in_force()) is not None:
            primitive = semantics.restate(primitive, self)
        tangent = _tangent(primitive, tangents, out, values, options)
        result = tuple(map(self.pair, out, tangent)) if type(out) is tuple else self.pair(out, tangent)
        if (
            can_flatten
            and self.room < np.inf
            and self.is_watching
            and _flattens(primitive, values[0], tangents[0], tangent)
        ):
            self.keep_from_here(space_of(out).size)
        elif (
            primitive in _BENT
            and _moves_off_zero(out if primitive is log else values[0], tangents[0])
            and self.is_short_of_room(out.size)
        ):
            self.start_again(out.size)
        if self.keeps_steps:
            self.remember(primitive, operands, tangents, options, result)
        return result

    def is_moved(self, site: Site, tangents: Sequence[Array]) -> Array:
        """Whether the tangents leave a special point, as far as that can be told element by element."""
        if site.kind == "side":
            return either([some(tangent != 0) for tangent in tangents if tangent is not None])
        if site.kind not in ("mean", "arbitrary", "singular"):
            return True
        first, *others = [0.0 if tangent is None else tangent for tangent in tangents]
        if space_of(first).ndim > space_of(site.mask).ndim:  # a norm
            return first != 0
        is_tie = others and site.kind != "singular"
        return np.logical_and(
            site.mask, first != others[0] if is_tie else np.logical_or(first != 0, (others or [0])[0] != 0)
        )

    def finish(self, values: Sequence[Array], tangents: Sequence[Array | None]) -> Sequence[Array | None]:
        """The tangents of the outputs, given those that the chain rule found."""
        pairs = [(y, dy) for y, dy in zip(values, tangents, strict=True) if dy is not None]
        pairs = pairs or self.inputs[:1]  # a branch for this one point may have made the result a constant
        try:
            if not self.is_watching:
                return tangents
            if not (self.sites or self.is_decided) and are_known_finite([y for y, _ in pairs]):
                return tangents
            is_cleared = not self.is_decided and (
                not self.sites or (not differentiations() and is_one_plain_kink(self.sites.values()))
            )
            made = cache(lambda: self.journal(pairs))
            mending = Mending(lambda: made()[0], {key_for(*pair): pair[0] for pair in pairs}, is_cleared)
            if not mending.is_needed:
                return tangents
            targets = [None if dy is None else key_for(y, dy) for y, dy in zip(values, tangents, strict=True)]
            found = mending.push(made()[1], targets, lambda: list(tangents))
            return found if self.inputs or not mending.has_faults else list(map(_with_faults, values, found))
        finally:
            self.forget()


def _with_faults(value: Array, tangent: Array | None) -> Array | None:
    """NaN at each fault, where it is forgotten which inputs that touches. Minus infinity is often a mask."""
    if tangent is None:
        return None
    with unseen():
        is_faulty = ~(np.real(value) < np.inf) & np.isfinite(tangent)
    return tangent + np.where(is_faulty, np.float32("nan"), np.float32(0)).astype(tangent.dtype)[()]
