"""Tiling: a group of statements takes a few rows at a time, so that what they pass on stays in the cache.

Threads share out the tiles. Where the inner loops are short, the tile's buffers are turned over, so that
vectors run along a longer axis.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from math import log
from typing import NamedTuple

from autodiff.compiler.operations import Buffer, Ref, Statement, even_parts
from autodiff.compiler.planning.groups import Group
from autodiff.compiler.planning.layouts import compact, long_axis_last, turned, turned_over
from autodiff.compiler.planning.splitting import partial_result, summed

_TILE = 6144  # elements of the largest statement in one tile
_LEAST_TURNED = 64  # rows of a tile, where the vectors run along them
_FEW_TILES = 8

Sums = dict[tuple[bool, Ref], Ref]
"""The stand-in for each target, by whether a scatter writes to it."""


class Tiled(NamedTuple):
    """What runs in place of a group: `before`, then the shares at the same time, then `after`.

    A share is a list of turns, and a turn is the statements for one tile. The `local` buffers hold one tile.
    """

    before: list[Statement]
    shares: list[list[list[Statement]]]
    after: list[Statement]
    local: set[Buffer]


def tile(group: Group, uses: Counter[Buffer], threads: int) -> Tiled:
    """Cut a group into tiles, and share those out."""
    statements, result = group.statements, Tiled([], [], [], set())
    rows, inside = statements[0].shape[0], Counter(ref.buffer for s in statements for ref in s.refs)
    by_rows = {s.refs[0].buffer for s in statements if s.refs[0].strides[0]}
    local = {buffer for buffer in by_rows if inside[buffer] == uses[buffer]}
    turns_over = group.is_narrow
    height = _height(rows, max(max(s.volume // rows, 1) for s in statements), threads, turns_over)
    if turns_over:
        statements = _staged(statements, height, local, result.before)

    tiles = list(pairwise([*range(0, rows, height), rows]))
    threads = min(threads, len(tiles))
    for number, (first, last) in enumerate(even_parts(len(tiles), threads)):
        own = _tile_buffers(statements, local, rows, height, turns_over)
        result.local.update(ref.buffer for ref in own.values())
        sums = _partial_sums(statements, result, turns_over, is_first=not number)
        turns = [[_cut(s, *span, own, sums) for s in statements] for span in tiles[first:last]]
        result.shares.append(_with_sums_apart(statements, turns, result))
    return result


def _cut(statement: Statement, start: int, stop: int, own: dict[Ref, Ref], sums: Sums) -> Statement:
    """A statement for these rows alone, on a share's own buffers."""
    target, *sources = statement.refs
    refs = [
        own[ref].part((slice(stop - start),)) if ref in own else ref.part((slice(start, stop),))
        for ref in (sums.get((statement.name == "scatter", target), target), *sources)
    ]
    return statement._replace(refs=tuple(refs))


def _with_sums_apart(
    statements: Sequence[Statement], turns: list[list[Statement]], result: Tiled
) -> list[list[Statement]]:
    """Each tile gets its own place for a sum into one number. A running total of many would lose digits."""
    for position, (name, mode, (whole, *_)) in enumerate(statements if len(turns) > _FEW_TILES else ()):
        if mode == "+=" and name != "scatter" and not any(whole.strides):
            target = turns[0][position].refs[0]
            terms = Ref.new((len(turns),), target.buffer.dtype)
            clearing, adding = partial_result(terms, target.select([]).broadcast(terms.shape), mode)
            result.before.append(clearing)
            result.after.insert(0, adding)
            for k, turn in enumerate(turns):
                place, *sources = turn[position].refs
                turn[position] = Statement(
                    name, mode, (place._replace(buffer=terms.buffer, offset=k), *sources)
                )
    return turns


def _height(rows: int, width: int, threads: int, turns_over: bool) -> int:
    """The rows in a tile. One that divides them evenly spares a second kernel for the last tile."""
    ideal = max(_TILE // width, rows // 512, 1)
    ideal = max(min(max(ideal, _LEAST_TURNED) if turns_over and width <= 512 else ideal, rows // threads), 1)
    near = range(ideal // 2 + 1, 2 * ideal + 1)
    return min(near, key=lambda h: (rows % h != 0, h >= 16 and h % 8 != 0, abs(log(h / ideal))))


def _staged(
    statements: Sequence[Statement], height: int, local: set[Buffer], before: list[Statement]
) -> list[Statement]:
    """Copy into a better order each operand that is read many times and jumps along the longest axis."""
    written = {statement.refs[0].buffer for statement in statements}
    staged: list[Statement] = []
    copies: dict[tuple[Ref, bool], Ref] = {}
    for statement in statements:
        name, mode, (target, *sources) = statement
        lengths = (height, *target.shape[1:])
        longest = long_axis_last(lengths)[-1]
        for k, ref in enumerate(sources):
            if (
                abs(ref.strides[longest]) < 2
                or statement.is_product
                or k + 1 == statement.indexed
                or all(ref.strides)
                or ref.buffer in written
                or ref.buffer.dtype.kind == "i"
            ):
                continue
            small, spread = compact(ref)
            moves = bool(ref.strides[0])
            if (small, moves) not in copies:
                copy = copies[small, moves] = (Ref.new if moves else turned)(small.shape, ref.buffer.dtype)
                (staged if moves else before).append(Statement("copy", "=", (copy, small)))
                local.update([copy.buffer] * moves)
            sources[k] = spread(copies[small, moves])
        staged.append(Statement(name, mode, (target, *sources)))
    return staged


def _tile_buffers(
    statements: Sequence[Statement], local: set[Buffer], rows: int, height: int, turns_over: bool
) -> dict[Ref, Ref]:
    """For each ref to a local buffer, the same for the first tile, in a new buffer of that size."""
    by_buffer: dict[Buffer, dict[Ref, None]] = {}
    for ref in [ref for statement in statements for ref in statement.refs if ref.buffer in local]:
        by_buffer.setdefault(ref.buffer, {})[ref] = None
    own: dict[Ref, Ref] = {}
    for buffer, refs in by_buffer.items():
        small = Buffer(buffer.dtype, buffer.size // rows * height)
        cut = [Ref(small, ref.offset, (height, *ref.shape[1:]), ref.strides) for ref in refs]
        own.update(zip(refs, turned_over(cut) if turns_over else cut))
    return own


def _partial_sums(statements: Sequence[Statement], result: Tiled, turns_over: bool, is_first: bool) -> Sums:
    """A share's own place for each sum over the rows, which is cleared before and added in after."""
    sums, partials = {}, {}
    for statement in statements:
        name, mode, (target, *_) = statement
        turns = turns_over and name != "scatter" and not statement.is_product
        if not target.strides[0] and (turns or not is_first):
            total, spread = summed(statement)
            if total not in partials:
                partials[total] = (turned if turns else Ref.new)(total.shape, total.buffer.dtype)
                clearing, adding = partial_result(partials[total], total, mode)
                result.before.append(clearing)
                result.after.append(adding)
            sums[name == "scatter", target] = spread(partials[total])
    return sums
