"""Machine code for a nest that is one contraction, ``c += a * b``, with a block of `c` held in registers.

Nothing is packed, so this suits products in which one matrix is small or a vector. Any strides will do: the
block is chosen by counting the loads and multiplications that each choice would need.
"""

from collections.abc import Iterator
from functools import reduce
from itertools import product
from math import ceil, prod
from typing import Any, NamedTuple

from autodiff.compiler.native.lanes import Cell, Lanes, at, constant, join, load, loop, prefetch, store, word
from autodiff.compiler.native.machine import block_shape
from autodiff.compiler.operations import Shape
from autodiff.compiler.planning.nests import Access, Nest

_LINE = 8  # elements in a line of the cache
_IN_FLIGHT = 8  # multiplications that a core works on at once
_DEPTH = 128  # the terms that are added before a block is stored, so that the factors stay in the cache


class _Block(NamedTuple):
    """Vectors run along the axis `along`, which may be `summed`. Each serves `height` places on `across`."""

    summed: int
    along: int
    vectors: int
    across: int | None
    height: int


def is_blocked(nest: Nest) -> bool:
    if len(nest.lines) != 1 or len(nest.shape) < 2:
        return False
    (line,) = nest.lines
    are_arrays = all(isinstance(source, Access) for source in line.sources)
    is_sum = line.target is not None and not all(line.target.strides) and any(line.target.strides)
    return (line.name, line.mode) == ("multiply", "+=") and are_arrays and is_sum


def _stretches(length: int, size: int) -> list[tuple[int, int, int]]:
    """An axis cut into pieces: the start, the number and the size of the whole ones, and then of the rest."""
    count, rest = divmod(length, size)
    return [part for part in ((0, count, size), (count * size, 1, rest)) if part[1] and part[2]]


def _blocks(nest: Nest, target: Access, registers: int) -> Iterator[_Block]:
    axes = range(len(nest.shape))
    kept = [axis for axis in axes if target.strides[axis]]
    for summed in [axis for axis in axes if axis not in kept]:
        for along, across, vectors in product([*kept, summed], [None, *kept], (1, 2, 3, 4)):
            if along != across:
                length, most = 1 if across is None else nest.shape[across], min(registers // vectors, 8)
                for height in {ceil(length / ceil(length / most)), min(length, most, 4)}:
                    yield _Block(summed, along, vectors, across, height)


def _cycles(block: _Block, nest: Nest, accesses: list[Access], lanes: int) -> float:
    """About how long the nest takes by such blocks."""
    (target, *factors), shape, (summed, along, vectors, across, height) = accesses, nest.shape, block

    def cost(access: Access) -> float:
        """Of moving one vector."""
        return 0.5 if access.strides[along] in (0, 1) else 0.75 * lanes

    def one(width: int, rows: int) -> float:
        pieces = ceil(width / lanes)
        loads = sum(
            cost(a)
            * (pieces if a.strides[along] else 1)
            * (rows if across is not None and a.strides[across] else 1)
            for a in factors
        )
        steps = ceil(shape[summed] / width) if along == summed else min(shape[summed], _DEPTH)
        stores = (
            rows * (pieces + (3 if rows % lanes else 1))
            if along == summed
            else 3 * rows * pieces * cost(target)
        )
        return steps * max(pieces * rows / 2, loads, 1.5 if steps <= 16 else 1) + stores + 2

    rest = prod([length for axis, length in enumerate(shape) if axis not in (summed, along, across)])
    heights = _stretches(1 if across is None else shape[across], height)
    if along == summed:
        return rest * sum(n * one(min(vectors * lanes, shape[along]), rows) for _, n, rows in heights)
    pairs = product(_stretches(shape[along], vectors * lanes), heights)
    return (
        rest * max(shape[summed] / _DEPTH, 1) * sum(m * n * one(w, rows) for (_, m, w), (_, n, rows) in pairs)
    )


def emit_product(builder: Any, nest: Nest, addresses: dict[Access, Any]) -> None:
    (line,) = nest.lines
    accesses: list[Any] = [line.target, *line.sources]
    rows, vectors, lanes = block_shape() or (6, 2, 4)
    block = min(_blocks(nest, accesses[0], rows * vectors), key=lambda b: _cycles(b, nest, accesses, lanes))
    sizes = dict.fromkeys(range(len(nest.shape)), 1) | {block.along: block.vectors * lanes}
    sizes[block.summed] = nest.shape[block.summed] if block.along == block.summed else _DEPTH
    if block.across is not None:
        sizes[block.across] = block.height
    # A stack goes outermost, and then the longest axis, so that the large operands are read only once.
    order = sorted(
        sizes, key=lambda k: (not all(a.strides[k] for a in accesses), sizes[k] > 1, -nest.shape[k])
    )

    def emit(axes: list[int], places: list[Any], extents: dict[int, int]) -> None:
        if not axes:
            _Tile(builder, block, accesses, lanes, nest.shape, extents).emit(places)
            return
        axis = axes[0]
        for start, count, size in _stretches(nest.shape[axis], sizes[axis]):
            with loop(builder, count) as index:
                first = builder.add(builder.mul(index, word(size)), word(start))
                moved = [_moved(builder, place, a, axis, first) for place, a in zip(places, accesses)]
                emit(axes[1:], moved, extents | {axis: size})

    emit(order, [addresses[access] for access in accesses], {})


def _moved(builder: Any, address: Any, access: Access, axis: int | None, index: Any) -> Any:
    step = 0 if axis is None else access.strides[axis] * access.dtype.itemsize
    return at(builder, address, index, step) if step else address


class _Tile:
    """One block of the result, summed over one stretch of terms. LLVM merges the loads that repeat."""

    def __init__(
        self,
        builder: Any,
        block: _Block,
        accesses: list[Access],
        lanes: int,
        shape: Shape,
        extents: dict[int, int],
    ) -> None:
        self.builder, self.block, self.lanes = builder, block, lanes
        self.target, *self.factors = accesses
        self.streamed = max(self.factors, key=lambda a: prod([n for n, s in zip(shape, a.strides) if s]))
        self.rows = range(1 if block.across is None else extents[block.across])
        self.width, self.depth = min(extents[block.along], block.vectors * lanes), extents[block.summed]
        cells = list(product(self.rows, self._pieces(self.width)))
        # A few sums alone would each wait for their last addition, so several sets take the terms in turn.
        turns = self.depth // (self.width if block.along == block.summed else 1)
        self.sets = [
            {(row, first): Cell(constant(builder, 0.0, size)) for row, (first, size) in cells}
            for _ in range(max(1, min(_IN_FLIGHT // len(cells), turns // 4)))
        ]

    def _pieces(self, width: int) -> list[tuple[int, int]]:
        return [(first, min(self.lanes, width - first)) for first in range(0, width, self.lanes)]

    def _place(self, address: Any, access: Access, row: int, first: int) -> Any:
        address = _moved(self.builder, address, access, self.block.across, row)
        return _moved(self.builder, address, access, self.block.along, first)

    def _step(self, sums: dict[tuple[int, int], Cell], places: list[Any], index: Any, width: int) -> None:
        builder, block = self.builder, self.block
        starts = [_moved(builder, place, a, block.summed, index) for place, a in zip(places, self.factors)]
        for start, a in zip(starts, self.factors):
            # The processor does not foresee a walk down the columns of a matrix, so ask for the next stretch.
            if abs(a.strides[block.summed]) >= _LINE and a is self.streamed:
                prefetch(builder, _moved(builder, start, a, block.summed, self.depth))
        for row, (first, size) in product(self.rows, self._pieces(width)):
            cell = sums[row, first]
            total = cell.get()
            x, y = (
                load(builder, self._place(start, a, row, first), a.dtype, size, a.strides[block.along])
                for start, a in zip(starts, self.factors)
            )
            if size == total.width:
                cell.set(x.intrinsic("fmuladd", y, total))
            else:
                cell.set(
                    total + join([*(x * y).split(), *[constant(builder, 0.0, 1)] * (total.width - size)])
                )

    def emit(self, places: list[Any]) -> None:
        builder, block, target = self.builder, self.block, self.target
        is_dot = block.along == block.summed
        step = self.width if is_dot else 1
        count, rest = divmod(self.depth, step * len(self.sets))
        with loop(builder, count) as index:
            start = builder.mul(index, word(step * len(self.sets)))
            for k, own in enumerate(self.sets):
                self._step(own, places[1:], builder.add(start, word(k * step)), self.width)
        for own, done in zip(self.sets, range(self.depth - rest, self.depth, step)):
            self._step(own, places[1:], done, min(self.depth - done, step) if is_dot else self.width)
        sums = {key: reduce(Lanes.__add__, [own[key].get() for own in self.sets]) for key in self.sets[0]}
        if not is_dot:
            for (row, first), part in sums.items():
                self._add(part, self._place(places[0], target, row, first), block.along)
            return
        pieces = [[sums[row, first] for first, _ in self._pieces(self.width)] for row in self.rows]
        for row in range(0, len(pieces), self.lanes):
            self._add(
                _totals(pieces[row : row + self.lanes]), self._place(places[0], target, row, 0), block.across
            )

    def _add(self, part: Lanes, place: Any, axis: int | None) -> None:
        dtype, stride = self.target.dtype, 1 if axis is None else self.target.strides[axis]
        store(load(self.builder, place, dtype, part.width, stride) + part, place, dtype, stride)


def _totals(rows: list[list[Lanes]]) -> Lanes:
    """A lane for the sum of each row's vectors."""
    width = rows[0][0].width
    if width != len(rows) or width.bit_count() > 1 or any(part.width != width for part in rows[0]):
        return join(
            [sum([part.fold(Lanes.__add__) for part in row[1:]], row[0].fold(Lanes.__add__)) for row in rows]
        )
    vectors, span = [sum(row[1:], row[0]) for row in rows], 1
    while len(vectors) > 1:  # each step halves the lanes of a row, and puts those of two rows side by side
        low = [k + (width - span) * (k // span % 2) for k in range(width)]
        high = [k + span for k in low]
        vectors = [b.pick(low, after=a) + b.pick(high, after=a) for a, b in zip(vectors[::2], vectors[1::2])]
        span *= 2
    return vectors[0]
