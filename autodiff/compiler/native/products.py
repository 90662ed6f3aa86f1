"""Machine code for a nest that is one contraction, ``c += a * b``, with a block of `c` held in registers.

Nothing is packed, so this suits products in which one matrix is small or a vector. Any strides will do: the
block is chosen by counting the loads and multiplications that each choice would need.
"""

from collections.abc import Iterator
from itertools import product
from math import ceil, prod
from typing import Any, NamedTuple

from autodiff.compiler.native.lanes import Cell, Lanes, constant, join, load, loop, prefetch, store, word
from autodiff.compiler.native.matrix_kernel import block_shape
from autodiff.compiler.operations import Shape
from autodiff.compiler.planning.nests import Access, Nest

_LINE = 8  # elements in a line of the cache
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
                yield _Block(summed, along, vectors, across, ceil(length / ceil(length / most)))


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
        stores = rows * (pieces + 3) if along == summed else 3 * rows * pieces * cost(target)
        return steps * max(pieces * rows / 2, loads, 4 if steps > 16 else 1.5) + stores + 2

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
    return builder.add(address, builder.mul(word(index), word(step))) if step else address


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
        self.sums = {
            (row, first): Cell(constant(builder, 0.0, size))
            for row in self.rows
            for first, size in self._pieces(self.width)
        }

    def _pieces(self, width: int) -> list[tuple[int, int]]:
        return [(first, min(self.lanes, width - first)) for first in range(0, width, self.lanes)]

    def _place(self, address: Any, access: Access, row: int, first: int) -> Any:
        address = _moved(self.builder, address, access, self.block.across, row)
        return _moved(self.builder, address, access, self.block.along, first)

    def _step(self, places: list[Any], index: Any, width: int) -> None:
        builder, block = self.builder, self.block
        starts = [_moved(builder, place, a, block.summed, index) for place, a in zip(places, self.factors)]
        for start, a in zip(starts, self.factors):
            # The processor does not foresee a walk down the columns of a matrix, so ask for the next stretch.
            if abs(a.strides[block.summed]) >= _LINE and a is self.streamed:
                prefetch(builder, _moved(builder, start, a, block.summed, self.depth))
        for row, (first, size) in product(self.rows, self._pieces(width)):
            cell = self.sums[row, first]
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
        count, rest = divmod(self.depth, self.width if is_dot else 1)
        with loop(builder, count) as index:
            self._step(places[1:], builder.mul(index, word(self.width if is_dot else 1)), self.width)
        if rest:
            self._step(places[1:], self.depth - rest, rest)
        for row in self.rows:
            parts = {first: self.sums[row, first].get() for first, _ in self._pieces(self.width)}
            if is_dot:
                parts = {0: _total(list(parts.values()))}
            for first, part in parts.items():
                place, stride = self._place(places[0], target, row, first), target.strides[block.along]
                store(
                    load(builder, place, target.dtype, part.width, stride) + part, place, target.dtype, stride
                )


def _total(parts: list[Lanes]) -> Lanes:
    first, *others = parts
    whole = sum([part for part in others if part.width == first.width], first).fold(Lanes.__add__)
    return sum([part.fold(Lanes.__add__) for part in others if part.width != first.width], whole)
