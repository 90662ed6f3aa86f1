"""The kernel for a product of matrices of any size. See `autodiff.compiler.planning.matrices` for its use.

As in Goto's method, the factors are packed into panels, and a block of the result stays in registers.
Its columns are the result, the factors, scratch space, and the sizes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from autodiff.compiler.native.lanes import (
    Cell,
    Lanes,
    at,
    constant,
    join,
    load_as_stored,
    load_word,
    loop,
    store,
    word,
)
from autodiff.compiler.native.machine import kernel_address

_DEPTH, _HEIGHT = 256, 144  # of the part of the left factor that stays in the second-level cache

SCRATCH = (_HEIGHT + 17) * _DEPTH
"""The float64s that it needs for that part, for a panel of the right factor, and for one block."""


@cache
def address(block: tuple[int, int, int], dtype: np.dtype) -> int:
    identity = f"product of {dtype} in blocks of {block}"
    return kernel_address(identity, lambda builder, table, _: _Product(builder, table, block, dtype).emit())


class _Product:
    """Whole numbers are `Lanes` too, so that Python's arithmetic works on them. Strides are in bytes."""

    def __init__(self, builder: Any, table: Any, block: tuple[int, int, int], dtype: np.dtype) -> None:
        self.builder, self.dtype, self.size = builder, dtype, dtype.itemsize
        self.rows, self.vectors, self.lanes = block[0], block[1], block[2] * 8 // dtype.itemsize
        self.columns = self.vectors * self.lanes
        self.c, self.a, self.b, self.packed, sizes = self._words(table, 5)
        self.m, self.n, self.k, self.c_row, *strides, self.subtracts = self._words(sizes.value, 9)
        self.a_row, self.a_step, self.b_step, self.b_column = strides

    def _words(self, address: Any, count: int) -> list[Lanes]:
        return [Lanes(self.builder, load_word(self.builder, address, k)) for k in range(count)]

    def _load(self, address: Lanes, width: int = 1, stride: int = 1) -> Lanes:
        return load_as_stored(self.builder, address.value, self.dtype, width, stride)

    @contextmanager
    def _pieces(self, length: Lanes, size: int) -> Iterator[tuple[Lanes, Lanes]]:
        """A loop over the start and the length of each piece."""
        with loop(self.builder, ((length + (size - 1)) / size).value) as index:
            start = Lanes(self.builder, index) * size
            yield start, (length - start < size).select(length - start, size)

    def emit(self) -> Any:
        panel = self.packed + 8 * _HEIGHT * _DEPTH
        with self._pieces(self.k, _DEPTH) as (p, depth), self._pieces(self.m, _HEIGHT) as (top, height):
            keeps = (self.subtracts != 0) | (p > 0)
            with self._pieces(height, self.rows) as (i, rows):
                source = self.a + (top + i) * self.a_row + p * self.a_step
                self._pack(
                    self.packed + i * depth * self.size,
                    source,
                    self.a_row,
                    self.a_step,
                    depth,
                    rows,
                    self.rows,
                )
            with self._pieces(self.n, self.columns) as (j, columns):
                source = self.b + j * self.b_column + p * self.b_step
                self._pack(panel, source, self.b_column, self.b_step, depth, columns, self.columns)
                with self._pieces(height, self.rows) as (i, rows):
                    target = self.c + (top + i) * self.c_row + j * self.size
                    left, third = self.packed + i * depth * self.size, self.rows // 3
                    for count in (self.rows, 2 * third, third):  # the last block may need fewer rows
                        with self.builder.if_then(((rows <= count) & (rows > count - third)).value):
                            sums = self._block(count, left, panel, depth)
                            self._deliver(sums, target, rows, columns, keeps, panel + 8 * 16 * _DEPTH)
        return word(0)

    def _pack(
        self, to: Lanes, source: Lanes, across: Lanes, along: Lanes, count: Lanes, used: Lanes, width: int
    ) -> None:
        """A panel, with its lines side by side. Past the edge of the matrix, the last line is repeated."""
        builder = self.builder
        offsets = [(used > n).select(n, used - 1) * across for n in range(width)]
        with builder.if_else(((across == self.size) & (used == width)).value) as arms:
            for is_dense, arm in zip((True, False), arms):
                with arm, self._pieces(count, 1) as (k, _):
                    line = source + k * along
                    values = (
                        self._load(line, width)
                        if is_dense
                        else join([self._load(line + offset) for offset in offsets])
                    )
                    store(values, at(builder, to.value, k.value, self.size * width), self.dtype)

    def _block(self, rows: int, left: Lanes, right: Lanes, count: Lanes) -> list[list[Lanes]]:
        zero, step = constant(self.builder, 0.0, self.lanes, self.dtype), self.size * self.lanes
        sums = [[Cell(zero) for _ in range(self.vectors)] for _ in range(rows)]
        with self._pieces(count, 1) as (k, _):
            parts = [
                self._load(right + (k * self.vectors + v) * step, self.lanes) for v in range(self.vectors)
            ]
            for r, cells in enumerate(sums):
                factor = self._load(left + (k * self.rows + r) * self.size, self.lanes, 0)
                for cell, part in zip(cells, parts):
                    cell.set(factor.intrinsic("fmuladd", part, cell.get()))
        return [[cell.get() for cell in cells] for cells in sums]

    def _deliver(
        self, sums: list[list[Lanes]], target: Lanes, rows: Lanes, columns: Lanes, keeps: Lanes, spare: Lanes
    ) -> None:
        """A block at the edge goes by way of the spare space, and from there one element at a time."""
        builder, step = self.builder, self.size * self.lanes
        parts = {(r, v * step): part for r, row in enumerate(sums) for v, part in enumerate(row)}
        with builder.if_else(((rows == len(sums)) & (columns == self.columns)).value, likely=True) as (
            whole,
            edge,
        ):
            with whole:
                self._write(
                    [(target + r * self.c_row + offset, part) for (r, offset), part in parts.items()], keeps
                )
            with edge:
                for (r, offset), part in parts.items():
                    store(part, (spare + r * self.vectors * step + offset).value, self.dtype)
                with self._pieces(rows, 1) as (i, _), self._pieces(columns, 1) as (s, _):
                    part = self._load(spare + (i * self.columns + s) * self.size)
                    self._write([(target + i * self.c_row + s * self.size, part)], keeps)

    def _write(self, parts: list[tuple[Lanes, Lanes]], keeps: Lanes) -> None:
        with self.builder.if_else(keeps.value) as arms:
            for is_kept, arm in zip((True, False), arms):
                with arm:
                    for place, part in parts:
                        if is_kept:
                            part = self._load(place, part.width) + (self.subtracts != 0).select(-part, part)
                        store(part, place.value, self.dtype)
