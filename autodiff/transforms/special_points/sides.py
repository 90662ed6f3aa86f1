"""Keeping Python's `max`, `min` and their like on one side of a tie.

At 0, ``max(x, 0.0) - max(-x, 0.0)`` would take both `x` and `-x`, which no point nearby does, and would get
the slope 2. Either operand of a tied `max` gives the same value. So where an earlier comparison was at the
same tie, this one is answered as it would be on that one's side.
"""

from collections import Counter
from collections.abc import Hashable
from random import Random
from typing import Any, Protocol
from weakref import proxy

import numpy as np

from autodiff.core.node import Node, primal
from autodiff.core.spaces import Array, space_of
from autodiff.core.tape import Entry
from autodiff.primitives.kinds import Elementwise
from autodiff.transforms.special_points.branches import picks_an_operand, use_of_truth, users_frame
from autodiff.transforms.special_points.journal import Key
from autodiff.transforms.special_points.sites import SIDES

OTHER_SIDE = {
    "greater": "greater_equal",
    "greater_equal": "greater",
    "less": "less_equal",
    "less_equal": "less",
}

_DEPTH = 8  # steps. A value from further back counts as an input.
_PATIENCE = 4  # ties that do not move, after which a line is taken to have no others


class Historian(Protocol):
    """A progenitor that can tell where its values came from."""

    def key_of(self, node: Node) -> Key: ...

    def made_by(self, key: Key) -> Entry | None: ...


class Sides:
    """The sides that tied comparisons of scalars took.

    Two are at the same tie if their gaps have parallel gradients. A gradient is known by its slopes in two
    generic directions, which are the parts of one complex number.
    """

    def __init__(self, keeper: Historian) -> None:
        self._keeper = proxy(keeper)
        self._slopes: dict[Hashable, complex] = {}
        self._taken: dict[float, bool] = {}
        self._random = Random(0)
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
        return side != (gap.real > 0) and picks_an_operand(frame)

    def _slope_of(self, value: Array) -> complex:
        is_kept = isinstance(value, Node) and value.progenitor == self._keeper
        return self._slope(self._keeper.key_of(value), _DEPTH) if is_kept else 0j

    def _slope(self, key: Key, depth: int) -> complex:
        if key not in self._slopes:
            entry = self._keeper.made_by(key) if depth else None
            if (
                entry
                and entry.primitive is not None
                and entry.primitive.name == "take"
                and len(entry.parents) == 1
            ):
                self._slopes[key] = self._slope(_element(entry), 0)
            elif entry and isinstance(entry.primitive, Elementwise):
                self._slopes[key] = self._by_chain_rule(entry, depth - 1)
            else:
                self._slopes[key] = complex(1 + self._random.random(), self._random.random())
        return self._slopes[key]

    def _by_chain_rule(self, entry: Any, depth: int) -> complex:
        values, total = [primal(x) for x in (entry.out, *entry.args)], 0j
        for partial, parent in zip(entry.primitive.partials, entry.parents, strict=True):
            if parent is not None and (slope := complex(partial(*values))):
                total += slope * self._slope(parent, depth)
        return total


def _element(read: Entry) -> Hashable:
    """A name that all reads of one element share."""
    shape = space_of(read.args[0]).shape
    index = [
        k % n if isinstance(k, (int, np.integer)) else repr(k) for k, n in zip(read.options["index"], shape)
    ]
    return "element", read.parents[0], *index
