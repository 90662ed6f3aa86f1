"""Tiling: statements that work row by row take a few rows at a time, so that what they pass on stays in the cache.

Fusion joins statements of one shape. Tiles also join those of different shapes with one long axis in common,
such as a matrix product, a function of its result, and the transposed product. Threads share out the tiles.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from autodiff.compiler.fusion import fuse, is_fill
from autodiff.compiler.lane_functions import IDENTITIES
from autodiff.compiler.layouts import compact, long_axis_last, turned, turned_over
from autodiff.compiler.operations import Buffer, Ref, Statement, arrange_loops

_SMALLEST, _FEWEST_ROWS = 1 << 14, 32  # elements of the largest statement, and the length of the long axis
_TILE = 6144  # elements of the largest statement in one tile
_SHORT = 12  # an inner loop up to this long wastes lanes, or spends its time on adding them up
_LEAST_TURNED = 64  # rows of a tile, where the vectors run along them
_LARGEST_GROUP, _LOOK_AHEAD = 160, 200


class Group(NamedTuple):
    """Statements with their long axis first. Each writes its own rows of a buffer, or adds up over the rows."""

    statements: list[Statement]


class Tiled(NamedTuple):
    """What runs in place of a group: `before`, then the shares at the same time, then `after`.

    A share is a list of turns, and a turn is the statements for one tile. `local` are the buffers that hold one tile.
    """

    before: list[Statement]
    shares: list[list[list[Statement]]]
    after: list[Statement]
    local: set[Buffer]


def find_groups(statements: Sequence[Statement]) -> Iterator[list[Statement] | Group]:
    """The same statements, in an order in which they can run, with those that gain from tiles in Groups."""
    pending, plain, tried = list(statements)[::-1], [], set()
    while pending:
        seed = pending[-1]
        if id(seed) in tried or prod(seed.shape) < _SMALLEST or len(seed.shape) < 2 or not _is_work(seed):
            plain.append(pending.pop())
            continue
        # What came just before may belong to the group too, such as the filling of a sum.
        recent = plain[-_LOOK_AHEAD // 4 :]
        window = [*recent, *pending[: -1 - _LARGEST_GROUP - _LOOK_AHEAD : -1]]
        before, members, after = _gather(window, len(recent), seed.shape[0])
        if not _gains(members):
            tried.update(id(statement) for statement in window if statement.shape == seed.shape)
            continue
        del plain[len(plain) - len(recent) :], pending[len(pending) - len(window) + len(recent) :]
        yield [*plain, *before]
        yield Group(members)
        plain = []
        pending += after[::-1]
    yield plain


def _is_work(statement: Statement) -> bool:
    return statement.shape[0] >= _FEWEST_ROWS and any(any(ref.strides) for ref in statement.refs[1:])


def _gather(window: Sequence[Statement], seed: int, rows: int) -> tuple[list[Statement], ...]:
    """Sort statements into those that must run before the group, the group, and those that must run after."""
    before, members, after = list(window[:seed]), [], []
    inside, later = _Touches(), _Touches()
    for statement in window[seed:]:
        if not later.conflicts(statement):
            has_room = len(members) < _LARGEST_GROUP and not is_fill(statement)
            joined = _joining(statement, rows, inside) if has_room else None
            if joined is not None:
                members.append(joined)
                inside.add(joined)
                continue
            if not inside.conflicts(statement):
                before.append(statement)
                continue
        after.append(statement)
        later.add(statement)
    # The filling of a sum moves in, so that the sum can live in one tile.
    last = {ref.buffer: statement for statement in before for ref in statement.refs}
    fills = [
        s
        for s in before
        if last[s.refs[0].buffer] is s and s.refs[0].buffer in inside.written and s.shape[:1] == (rows,)
        if is_fill(s) and _joining(s, rows, inside) == s
    ]
    moved = set(map(id, fills))
    return [s for s in before if id(s) not in moved], [*fills, *members], after


class _Touches:
    """How some statements use buffers. A manner is "rows", the mode of a sum over the rows, or "other"."""

    def __init__(self) -> None:
        self.written: set[Buffer] = set()
        self.manners: dict[Buffer, set[str]] = {}

    def add(self, statement: Statement) -> None:
        self.written.add(statement.refs[0].buffer)
        for k, ref in enumerate(statement.refs):
            self.manners.setdefault(ref.buffer, set()).add(_manner(statement, k))

    def conflicts(self, statement: Statement) -> bool:
        target, *sources = statement.refs
        return target.buffer in self.manners or any(ref.buffer in self.written for ref in sources)


def _manner(statement: Statement, k: int) -> str:
    buffer, offset, shape, strides = statement.refs[k]
    if not shape:
        return "other"
    if k == 0 and not strides[0] and statement.mode in IDENTITIES:
        return statement.mode
    reaches = [stride * (length - 1) for stride, length in zip(strides[1:], shape[1:])]
    first, last = offset + sum(min(r, 0) for r in reaches), offset + sum(max(r, 0) for r in reaches)
    return "rows" if strides[0] * shape[0] == buffer.size and 0 <= first <= last < strides[0] else "other"


def _joining(statement: Statement, rows: int, inside: _Touches) -> Statement | None:
    """The statement with its long axis first, if it can join the group."""
    for axis in [axis for axis, length in enumerate(statement.shape) if length == rows]:
        order = [axis, *[k for k in range(len(statement.shape)) if k != axis]]
        joined = statement._replace(refs=tuple([ref.select(order) for ref in statement.refs]))
        target = joined.refs[0].buffer
        manners = [_manner(joined, k) for k in range(len(joined.refs))]
        if manners[0] != "other" and all(
            inside.manners.get(ref.buffer, {manner}) == {manner}
            and (not k or manner == manners[0] == "rows" or ref.buffer is not target)
            for k, (ref, manner) in enumerate(zip(joined.refs, manners))
            if ref.buffer is target or ref.buffer in inside.written
        ):
            return joined
    return None


def _large_nests(statements: Sequence[Statement]) -> list[list[Statement]]:
    largest = max(prod(statement.shape) for statement in statements)
    nests = [[statements[k] for k in members] for members in fuse(statements)]
    return [nest for nest in nests if 16 * prod(nest[0].shape) >= largest and any(map(_is_work, nest))]


def _is_narrow(nest: Sequence[Statement]) -> bool:
    return arrange_loops(nest[0].shape, tuple([ref.strides for s in nest for ref in s.refs]))[0][-1] <= _SHORT


def _gains(members: Sequence[Statement]) -> bool:
    nests = _large_nests(members) if members else []
    return len(nests) > 1 or any(map(_is_narrow, nests))


def tile(group: Group, uses: Counter[Buffer], threads: int) -> Tiled:
    """Cut a group into tiles, and share those out."""
    statements, result = group.statements, Tiled([], [], [], set())
    rows, inside = statements[0].shape[0], Counter(ref.buffer for s in statements for ref in s.refs)
    by_rows = {s.refs[0].buffer for s in statements if s.refs[0].strides[0]}
    local = {buffer for buffer in by_rows if inside[buffer] == uses[buffer]}
    turns_over = any(map(_is_narrow, _large_nests(statements)))
    height = _height(rows, max(prod(s.shape[1:]) for s in statements), threads, turns_over)
    if turns_over:
        statements = _staged(statements, height, local, result.before)

    tiles = list(pairwise([*range(0, rows, height), rows]))
    threads = min(threads, len(tiles))
    for number, (first, last) in enumerate(pairwise(len(tiles) * k // threads for k in range(threads + 1))):
        own = _tile_buffers(statements, local, rows, height, turns_over)
        result.local.update(ref.buffer for ref in own.values())
        sums = _partial_sums(statements, result, turns_over) if number or turns_over else {}

        def part(ref: Ref, start: int, stop: int, is_target: bool, own: dict = own, sums: dict = sums) -> Ref:
            if ref in own:
                return own[ref]._replace(shape=(stop - start, *ref.shape[1:]))
            ref = sums.get(ref, ref) if is_target else ref
            return Ref(
                ref.buffer, ref.offset + start * ref.strides[0], (stop - start, *ref.shape[1:]), ref.strides
            )

        result.shares.append(
            [
                [
                    s._replace(refs=tuple([part(ref, *span, not k) for k, ref in enumerate(s.refs)]))
                    for s in statements
                ]
                for span in tiles[first:last]
            ]
        )
    return result


def _height(rows: int, width: int, threads: int, turns_over: bool) -> int:
    """The rows in a tile. One that divides them evenly spares a second kernel for the last tile."""
    ideal = max(_TILE // width, rows // 512, 1)
    ideal = max(min(max(ideal, _LEAST_TURNED) if turns_over and width <= 512 else ideal, rows // threads), 1)
    near = range(ideal // 2 + 1, 2 * ideal + 1)
    return min(near, key=lambda h: (rows % h != 0, h >= 16 and h % 8 != 0, abs(np.log(h / ideal))))


def _staged(
    statements: Sequence[Statement], height: int, local: set[Buffer], before: list[Statement]
) -> list[Statement]:
    """Copy each operand that is read many times, and that jumps along the longest axis, into a better order."""
    written = {statement.refs[0].buffer for statement in statements}
    staged: list[Statement] = []
    copies: dict[tuple[Ref, bool], Ref] = {}
    for name, mode, (target, *sources) in statements:
        lengths = (height, *target.shape[1:])
        longest = long_axis_last(lengths)[-1]
        for k, ref in enumerate(sources):
            if (
                abs(ref.strides[longest]) < 2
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
    own = {}
    for buffer, refs in by_buffer.items():
        small = Buffer(buffer.dtype, buffer.size // rows * height)
        cut = [Ref(small, ref.offset, (height, *ref.shape[1:]), ref.strides) for ref in refs]
        own.update(zip(refs, turned_over(cut) if turns_over else cut))
    return own


def _partial_sums(statements: Sequence[Statement], result: Tiled, turns_over: bool) -> dict[Ref, Ref]:
    """A share's own place for each sum over the rows, which is cleared before and added in after."""
    sums, partials = {}, {}
    for _, mode, (target, *_) in statements:
        if not target.strides[0]:
            total, spread = compact(target)
            if total not in partials:
                new = turned if turns_over else Ref.new
                partial = partials[total] = new(total.shape, total.buffer.dtype)
                identity = Ref(Buffer(np.dtype(float), 1, np.array(IDENTITIES[mode])), 0, (), ())
                result.before.append(Statement("copy", "=", (partial, identity.broadcast(total.shape))))
                result.after.append(Statement("copy", mode, (total, partial)))
            sums[target] = spread(partials[total])
    return sums
