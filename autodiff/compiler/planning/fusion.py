"""Fusion: statements of one shape share one nest of loops, and pass their values in registers.

Slices, broadcasts and reductions are only strides, so they fuse like any other statement.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Sequence
from math import gcd, inf, prod
from typing import Any

from autodiff.compiler.native.lane_functions import COSTLY
from autodiff.compiler.operations import Buffer, Ref, Shape, Statement

_LARGEST_NEST, _GAP = 400, 1 << 20
_SMALLEST_WAITING = 32  # elements
_MIXED, _SUM = "mixed", "sum"


def _manner(statement: Statement, position: int, writes: bool) -> Any:
    """How a statement touches a buffer. Two touches in one manner may share a nest.

    That holds if each element is touched at the same moment by both, or if both only add to it. Neighbours
    that every stride steps over, such as the columns of a table, never meet, and so count as one place.
    """
    if writes and statement.mode != "=":
        return _SUM if statement.mode == "+=" else _MIXED
    ref = statement.refs[position]
    return _MIXED if position == statement.indexed else (ref.offset // (gcd(*ref.strides) or 1), ref.strides)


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

    def place(self, position: int, shape: Shape, earliest: int, is_early: bool) -> int:
        """Put a statement into a nest of at least the rank `earliest`, and return that nest's rank."""
        ranks = self._by_shape.setdefault(shape, [])
        # An array joins the latest nest, near its readers. A scalar joins the first, out of the way.
        choice = bisect_left(ranks, earliest) if is_early else len(ranks) - 1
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
    fusion = _Fusion(statements)
    for position in range(len(statements)):
        fusion.add(position)
    for buffer in list(fusion.waiting):
        fusion.stop_waiting(buffer)
    fills_before, ordered = defaultdict(list), []
    for buffer, position in fusion.fills.items():
        fills_before[fusion.first_use.get(buffer)].append([position])
    for rank, members in sorted(fusion.nests.members.items()):
        ordered += fills_before[rank] + [members] * bool(members)
    return ordered + fills_before[None]


class _Fusion:
    """Two kinds of statement wait for the first that needs their result.

    Attributes
    ----------
    fills, first_use : the first filling of a buffer from constants, and the rank of the nest that follows it
    waiting : those whose sources take no more memory than their result, which go into that nest
    readers : for each buffer, the results of those that wait and read it
    floors : for each buffer that was last added to, the first nest in which the next sum may be
    written, read : for each buffer, the latest nest that touches it so, and in what manner
    """

    def __init__(self, statements: Sequence[Statement]) -> None:
        self.statements, self.nests = statements, _Nests()
        self.written: dict[Buffer, tuple[int, Any]] = {}
        self.read: dict[Buffer, tuple[int, Any]] = {}
        self.fills: dict[Buffer, int] = {}
        self.waiting: dict[Buffer, tuple[int, set[Ref]]] = {}
        self.readers: dict[Buffer, list[Buffer]] = defaultdict(list)
        self.first_use: dict[Buffer, int] = {}
        self.floors: dict[Buffer, int] = {}

    def add(self, position: int) -> None:
        statement = self.statements[position]
        target, *sources = statement.refs
        for buffer in [target.buffer, *self.readers.pop(target.buffer, ())]:
            self.stop_waiting(buffer)
        if statement.mode != "=" or any(
            target.buffer in seen for seen in (self.written, self.read, self.fills)
        ):
            self.place(position)
        elif all(ref.buffer.data is not None for ref in sources):
            self.fills[target.buffer] = position
        elif (needs := self._stored_instead(statement)) is not None:
            self.waiting[target.buffer] = position, needs
            for ref in sources:
                self.readers[ref.buffer].append(target.buffer)
        else:
            self.place(position)

    def _stored_instead(self, statement: Statement) -> set[Ref] | None:
        """The large arrays that must be kept if a statement waits, or None if they outweigh its result."""
        (target, *sources), needs = statement.refs, set()
        is_plain = statement.indexed is None and statement.name not in COSTLY
        if not (is_plain and _SMALLEST_WAITING <= statement.volume == target.buffer.size):
            return None
        for ref in sources:
            if ref.buffer in self.waiting:
                needs |= self.waiting[ref.buffer][1]
            elif 4 * ref.footprint > statement.volume:
                needs.add(ref)
        return (
            needs if sum(ref.buffer.dtype.itemsize for ref in needs) <= target.buffer.dtype.itemsize else None
        )

    def stop_waiting(self, buffer: Buffer) -> None:
        """A result that must be stored after all is made in the first nest that can, beside its sources."""
        if buffer in self.waiting:
            self.place(self.waiting.pop(buffer)[0], is_early=True)

    def place(self, position: int, earliest: int = 0, is_early: bool = False) -> None:
        statement = self.statements[position]
        shape = statement.shape
        touches = [
            (ref, writes := k == 0 and statement.mode != "guard", _manner(statement, k, writes))
            for k, ref in enumerate(statement.refs)
        ]
        for ref in [ref for ref in statement.refs if ref.buffer in self.waiting]:
            other = self.waiting.get(ref.buffer)
            if (
                other
                and not is_early
                and not statement.is_product
                and self.statements[other[0]].refs[0] == ref
            ):
                self.place(self.waiting.pop(ref.buffer)[0], max(earliest, self._earliest(touches, shape)))
            self.stop_waiting(ref.buffer)
        if statement.is_product:
            rank = self.nests.place_alone(position, statement)
        else:
            earliest = max(earliest, self._earliest(touches, shape))
            rank = self.nests.place(position, shape, earliest, is_early or not shape)
        for ref, writes, manner in touches:
            if manner is not _SUM:
                self.floors.pop(ref.buffer, None)
            elif ref.buffer not in self.floors:
                self.floors[ref.buffer] = self._earliest([(ref, writes, _MIXED)], (1,))
            if ref.buffer in self.fills and rank < self.first_use.get(ref.buffer, inf):
                self.first_use[ref.buffer] = rank
                self.written.setdefault(ref.buffer, (rank, None))
            log = self.written if writes else self.read
            latest, known = log.get(ref.buffer, (-1, None))
            if rank >= latest:
                log[ref.buffer] = (rank, manner if rank > latest or known in (None, manner) else _MIXED)

    def _earliest(self, touches: list[tuple[Ref, bool, Any]], shape: Shape) -> int:
        written, read, earliest = self.written, self.read, 0
        for ref, writes, manner in touches:
            if manner is _SUM and shape and ref.buffer in self.floors:  # sums may come in any order
                earliest = max(earliest, self.floors[ref.buffer])
                continue
            logs = (written, read) if writes else (written,)
            for rank, other in [log[ref.buffer] for log in logs if ref.buffer in log]:
                # Scalars keep their order within a nest, so any of them can share one.
                agrees = not shape or other is None or (other == manner and other is not _MIXED)
                earliest = max(earliest, rank if agrees else rank + 1)
        return earliest
