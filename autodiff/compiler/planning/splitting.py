"""Sharing out the outer loop of a nest among threads, so that no two of them write one element."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from autodiff.compiler.native.lane_functions import IDENTITIES
from autodiff.compiler.operations import Buffer, Ref, Statement, even_parts
from autodiff.compiler.planning.layouts import compact


class Split(NamedTuple):
    """What runs in place of a nest, in this order. Only the shares run at the same time."""

    before: list[Statement]
    shares: list[list[Statement]]
    seams: list[list[Statement]]
    after: list[Statement]


def split_nest(nest: Sequence[Statement], count: int) -> Split | None:
    """Split a nest into `count` shares, or return None if that cannot be done.

    A reduction over the outer loop gets a partial result for each share. Where statements add into
    shifted slices of one array, the turns between two shares are left for later, as a seam.
    """
    length = nest[0].shape[0]
    count, reach = min(count, length), _reach(nest)
    if count < 2 or reach is None or 4 * reach * count > length:
        return None
    split = Split([], [], [], [])
    for start, stop in even_parts(length, count):
        seam = stop - reach if stop < length else stop
        share = _rows(nest, start, seam)
        split.shares.append(_with_partial_results(share, nest, split) if start else share)
        if seam < stop:
            split.seams.append(_rows(nest, seam, stop))
    return split


def _rows(nest: Sequence[Statement], start: int, stop: int) -> list[Statement]:
    index = (slice(start, stop),)
    return [Statement(name, mode, tuple([ref.part(index) for ref in refs])) for name, mode, refs in nest]


def _reach(nest: Sequence[Statement]) -> int | None:
    """How many turns apart two writes to one element can be, reductions aside. None if there is no limit."""
    targets: dict[Buffer, set[Ref]] = defaultdict(set)
    for statement in nest:
        if statement.name == "scatter":
            target = statement.refs[0]
            is_alone = sum(other.refs[0].buffer is target.buffer for other in nest) == 1
            if not (is_alone if target.strides[0] else statement.mode == "+=" and is_worth_a_copy(statement)):
                return None
        targets[statement.refs[0].buffer].add(statement.refs[0])
    reach = 0
    for first, *others in targets.values():
        if any(other.strides != first.strides for other in others):
            return None
        if others and first.strides[0]:
            offsets = [ref.offset for ref in (first, *others)]
            span = sum(abs(stride) * (n - 1) for stride, n in zip(first.strides[1:], first.shape[1:]))
            reach = max(reach, (max(offsets) - min(offsets) + span) // abs(first.strides[0]))
    return reach


def _with_partial_results(share: list[Statement], nest: Sequence[Statement], split: Split) -> list[Statement]:
    redirected = []
    partials: dict[Ref, Ref] = {}
    for statement, whole in zip(share, nest, strict=True):
        name, mode, (target, *sources) = statement
        if mode != "=" and not whole.refs[0].strides[0]:
            total, spread = summed(statement)
            if total not in partials:
                partials[total] = Ref.new(total.shape, total.buffer.dtype)
                clearing, adding = partial_result(partials[total], total, mode)
                split.before.append(clearing)
                split.after.append(adding)
            target = spread(partials[total])
        redirected.append(Statement(name, mode, (target, *sources)))
    return redirected


def is_worth_a_copy(scatter: Statement) -> bool:
    """Whether a scatter does enough to pay for a copy of its whole target on each thread."""
    return scatter.refs[0].buffer.size <= 2 * prod(scatter.shape)


def summed(statement: Statement) -> tuple[Ref, Callable[[Ref], Ref]]:
    """All that a reduction may write to, and a function that puts its target into another such array."""
    target = statement.refs[0]
    if statement.name != "scatter":
        return compact(target)
    return Ref(target.buffer, 0, (target.buffer.size,), (1,)), lambda other: target._replace(
        buffer=other.buffer
    )


def partial_result(partial: Ref, total: Ref, mode: str) -> tuple[Statement, Statement]:
    """The statements that clear a share's part of a reduction, and that add it to the whole."""
    identity = Ref.of(np.array(IDENTITIES[mode], float))
    clearing = Statement("copy", "=", (partial, identity.broadcast(total.shape)))
    return clearing, Statement("copy", mode, (total, partial))
