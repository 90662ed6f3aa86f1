"""Keeping Python's `max`, `min` and `if` on one side of a tie.

At 0, ``max(x, 0.0) - max(-x, 0.0)`` would take both `x` and `-x`, which no point nearby does, and would get
the slope 2. Either operand of a tied `max` gives the same value, and so does either arm of many an `if`. So
where an earlier comparison was at the same tie, such a one is answered as it would be on that one's side.
"""

from collections import Counter
from typing import TYPE_CHECKING, Any
from weakref import proxy

import numpy as np

from autodiff.core.node import Node, primal
from autodiff.core.spaces import Array, Space, space_of
from autodiff.primitives.kinds import Elementwise, Linear, Multilinear
from autodiff.transforms.special_points.arms import arms_agree
from autodiff.transforms.special_points.branches import only_orders, use_of_truth, users_frame
from autodiff.transforms.special_points.flags import is_traced
from autodiff.transforms.special_points.journal import Key
from autodiff.transforms.special_points.sites import SIDES

if TYPE_CHECKING:
    from autodiff.transforms.special_points.decisions import Keeper

OTHER_SIDE = {
    "greater": "greater_equal",
    "greater_equal": "greater",
    "less": "less_equal",
    "less_equal": "less",
}

_DEPTH = 8  # steps. A value from further back counts as an input.
_PATIENCE = 4  # ties that do not move, after which a line is taken to have no others


class Sides:
    """The sides that tied comparisons of scalars took.

    Two are at the same tie if their gaps have parallel gradients. A gradient is known by its slopes in two
    generic directions, which are the parts of one complex number.
    """

    def __init__(self, keeper: "Keeper") -> None:
        self._keeper = proxy(keeper)
        self._slopes: dict[Key, list[Array]] = {}
        self._taken: dict[float, bool] = {}
        self._random = np.random.default_rng(0)
        self._still: Counter[tuple[int, int]] = Counter()

    def has_given_up(self, frame: Any) -> bool:
        return self._still[id(frame.f_code), frame.f_lasti] >= _PATIENCE

    def must_turn(self, name: str, left: Array, right: Array) -> bool:
        """Whether an inequality is tied, and is to fall the other way."""
        if any(space_of(x).ndim or space_of(x).dtype.kind == "c" for x in (left, right)):
            return False
        if primal(left) != primal(right) or not (frame := users_frame()) or self.has_given_up(frame):
            return False
        if use_of_truth(frame)[0] not in ("branch", "call"):
            return False
        with np.errstate(all="ignore"):
            gap = (self._slope_of(left) - self._slope_of(right)) * SIDES[name]
        if not gap.real or not np.isfinite(gap):
            self._still[id(frame.f_code), frame.f_lasti] += 1
            return False
        side = self._taken.setdefault(round(gap.imag / gap.real, 9), gap.real > 0)
        return side != (gap.real > 0) and (only_orders(frame) or arms_agree(frame, is_traced((left, right))))

    def _slope_of(self, value: Array) -> complex:
        if not (isinstance(value, Node) and value.progenitor == self._keeper):
            return 0j
        return complex(*self._slopes_of(self._keeper.key_of(value), value.space, _DEPTH))

    def _slopes_of(self, key: Key, space: Space, depth: int) -> list[Array]:
        if key not in self._slopes:
            entry = self._keeper.made_by(key) if depth else None
            space = Space(space.shape, np.promote_types(space.dtype, float))
            if entry and _is_followed(entry.primitive):
                self._slopes[key] = list(map(space.spread, self._by_chain_rule(entry, depth - 1)))
            else:
                self._slopes[key] = [space.random(self._random) for _ in range(2)]
        return self._slopes[key]

    def _by_chain_rule(self, entry: Any, depth: int) -> list[Array]:
        out, *args = [primal(x) for x in (entry.out, *entry.args)]
        slopes = [
            [None, None] if parent is None else self._slopes_of(parent, space_of(x), depth)
            for parent, x in zip(entry.parents, args, strict=True)
        ]
        return [entry.primitive.jvp(tangents, out, args, entry.options) for tangents in zip(*slopes)]


def _is_followed(primitive: Any) -> bool:
    """Whether its rule is cheap, and ours."""
    is_simple = isinstance(primitive, (Elementwise, Linear, Multilinear))
    return is_simple and not (primitive.in_place or primitive.opaque)
