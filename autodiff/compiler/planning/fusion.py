"""Fusion: statements of one shape share one nest of loops, and pass their values in registers.

Slices, broadcasts and reductions are only strides, so they fuse like any other statement.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import Any

from autodiff.compiler.operations import Buffer, Shape, Statement

_LARGEST_NEST, _GAP = 96, 1 << 20
_MIXED, _SUM = "mixed", "sum"


def _manner(statement: Statement, position: int, writes: bool) -> Any:
    """How a statement touches a buffer. Two touches in one manner may share a nest.

    That holds if each element is touched at the same moment by both, or if both only add to it.
    """
    if writes and statement.mode != "=":
        return _SUM if statement.mode == "+=" else _MIXED
    ref = statement.refs[position]
    return _MIXED if position == statement.indexed else (ref.offset, ref.strides)


def is_fill(statement: Statement) -> bool:
    sources = statement.refs[1:]
    return statement.mode == "=" and all(
        ref.buffer.data is not None and not any(ref.strides) for ref in sources
    )


class _Nests:
    """Nests by rank, which is the order in which they run. Ranks leave gaps for late comers."""

    def __init__(self) -> None:
        self.members: dict[int, list[int]] = {0: []}
        self._by_shape: dict[Shape, list[int]] = {(): [0]}
        self._last, self._last_size, self._in_gap = 0, 1, 0

    def place(self, position: int, shape: Shape, earliest: int) -> int:
        """Put a statement into a nest of at least the rank `earliest`, and return that nest's rank."""
        ranks = self._by_shape.setdefault(shape, [])
        # An array joins the latest nest, near its readers. A scalar joins the first, out of the way.
        choice = len(ranks) - 1 if shape else bisect_left(ranks, earliest)
        rank = ranks[choice] if 0 <= choice < len(ranks) else -1
        if rank < earliest or (shape and len(self.members[rank]) >= _LARGEST_NEST):
            rank = self._open(prod(shape), earliest)
            insort(ranks, rank)
        self.members[rank].append(position)
        return rank

    def place_alone(self, position: int, statement: Statement) -> int:
        """Give a statement a nest of its own, after all others."""
        rank = self._open(statement.volume, self._last + 1)
        self.members[rank].append(position)
        return rank

    def _open(self, size: int, earliest: int) -> int:
        # Small or independent work goes before a large nest, so that the large one can go on to use it.
        is_minor = 8 * size <= self._last_size or (not earliest and size <= 2 * self._last_size)
        if is_minor and earliest <= self._in_gap + 1 < self._last:
            rank = self._in_gap = self._in_gap + 1
        else:
            self._in_gap, self._last_size = self._last, size
            rank = self._last = self._last + _GAP
        self.members[rank] = []
        return rank


def fuse(statements: Sequence[Statement]) -> list[list[int]]:
    """Group statements, given by their positions, into nests, in an order in which they can run."""
    nests = _Nests()
    # For each buffer, the latest nest that writes it and the latest that reads it, and in what manner.
    written: dict[Buffer, tuple[int, Any]] = {}
    read: dict[Buffer, tuple[int, Any]] = {}
    # The first filling of a buffer waits, and goes just before the first nest that needs it.
    waiting: dict[Buffer, int] = {}
    fills_before: dict[int, list[int]] = defaultdict(list)

    for position, statement in enumerate(statements):
        shape, target = statement.shape, statement.refs[0].buffer
        if is_fill(statement) and not any(target in seen for seen in (written, read, waiting)):
            waiting[target] = position
            continue
        touches = [
            (ref, writes := k == 0 and statement.mode != "guard", _manner(statement, k, writes))
            for k, ref in enumerate(statement.refs)
        ]

        earliest = 0
        for ref, writes, manner in touches:
            logs = (written, read) if writes else (written,)
            for rank, other in [log[ref.buffer] for log in logs if ref.buffer in log]:
                # Scalars keep their order within a nest, so any of them can share one.
                agrees = not shape or other is None or (other == manner and other is not _MIXED)
                earliest = max(earliest, rank if agrees else rank + 1)
        rank = (
            nests.place_alone(position, statement)
            if statement.is_product
            else nests.place(position, shape, earliest)
        )

        for ref, writes, manner in touches:
            if ref.buffer in waiting:
                fills_before[rank].append(waiting.pop(ref.buffer))
                written[ref.buffer] = (rank, None)
            log = written if writes else read
            latest, other = log.get(ref.buffer, (-1, None))
            if rank >= latest:
                log[ref.buffer] = (rank, manner if rank > latest or other in (None, manner) else _MIXED)

    ordered = []
    for rank, members in sorted(nests.members.items()):
        ordered += [[fill] for fill in fills_before[rank]] + [members] * bool(members)
    return ordered + [[fill] for fill in waiting.values()]
