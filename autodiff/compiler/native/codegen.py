"""Machine code for a `Kernel`."""

from collections.abc import Callable
from contextlib import ExitStack
from math import prod
from typing import Any

import numpy as np

from autodiff.compiler.native.lane_functions import COMBINERS, FUNCTIONS, IDENTITIES
from autodiff.compiler.native.lanes import (
    WORD,
    Cell,
    Lanes,
    Sum,
    at,
    constant,
    join,
    load,
    load_word,
    loop,
    prefetch,
    store,
    word,
)
from autodiff.compiler.native.machine import kernel_address
from autodiff.compiler.native.products import emit_product, is_blocked
from autodiff.compiler.operations import DECLINED, WRONG_PATH, Shape
from autodiff.compiler.planning.nests import Access, Carried, Kernel, Line, Literal, Nest, Source

_WIDTH, _WIDEST = 8, 16
_NARROW, _MANY_LINES = 4, 200  # a long body has work enough to overlap, and too few registers
_STREAMED, _AHEAD = 1 << 16, 2048  # elements, too many for the near caches; bytes asked for in advance
_STRETCH = 16  # the terms that one lane adds in a row, as in NumPy's pairwise sum


# Machine code is never unloaded, so forgetting a kernel would only add a copy. The limit is on new ones.
LOADED: dict[Kernel, int] = {}
_MOST_BYTES, _BYTES_OF_A_KERNEL, _BYTES_OF_A_LINE = 1 << 30, 400 << 10, 8 << 10


def has_room() -> bool:
    """Whether this process may load more kernels. Once it may not, new code stays on the interpreter."""
    return sum(_BYTES_OF_A_KERNEL + _BYTES_OF_A_LINE * kernel.length for kernel in [*LOADED]) < _MOST_BYTES


def compiled(kernel: Kernel) -> int:
    """The address of ``int kernel(table, rows)``, which returns 0 unless a guard fails."""
    if kernel not in LOADED:
        LOADED[kernel] = kernel_address(
            str(kernel), lambda builder, *args: _Emitter(builder, kernel).run(*args)
        )
    return LOADED[kernel]


def _is_reduced(line: Line, strides: Shape) -> bool:
    """Whether a line combines its values into a target whose last strides are these."""
    if line.mode not in COMBINERS or line.target is None or line.name == "scatter":
        return False
    return line.target.strides[-len(strides) :] == strides


def _sum_begins(line: Line, shape: Shape) -> int | None:
    """The outer axis from which a line adds many rows into one number, if it does."""
    axes = [k for k in range(len(shape) - 1) if _is_reduced(line, (0,) * (len(shape) - k))]
    return axes[0] if line.mode == "+=" and axes and prod(shape[axes[0] : -1]) > _STRETCH else None


def _counts(line: Line, nest: Nest) -> bool:
    """Whether a line adds up zeros and ones, which loses nothing to rounding."""
    term = next((other for other in nest.lines if line.sources == (other.number,)), line)
    is_choice = term.name == "where" and all(isinstance(source, Literal) for source in term.sources[1:])
    return line.name == "copy" and (is_choice or term.dtype == bool)


class _Running:
    """A reduction over a loop, in registers. A long sum is added up in stretches, or it would lose digits."""

    def __init__(self, builder: Any, line: Line, width: int, count: int) -> None:
        self.identity = constant(builder, IDENTITIES[line.mode], width)
        self.latest = Cell(self.identity)
        self.earlier = Sum(self.identity) if line.mode == "+=" and count > 2 * _STRETCH else None

    def result(self) -> Lanes:
        return self.latest.get() if self.earlier is None else self.earlier.get() + self.latest.get()


def _carry(builder: Any, reductions: list[_Running], index: Any) -> None:
    """End a turn of the loop that they run over."""
    sums = [(own, own.earlier) for own in reductions if own.earlier is not None]
    if sums:
        with builder.if_then(builder.icmp_signed("==", builder.and_(index, word(_STRETCH - 1)), word(0))):
            for own, earlier in sums:
                earlier.add(own.latest.get())
                own.latest.set(own.identity)


class _Emitter:
    def __init__(self, builder: Any, kernel: Kernel) -> None:
        self.builder, self.kernel = builder, kernel
        self.carried: dict[Carried, Cell] = {}
        self.spills: dict[int, Cell] = {}
        self.steady: dict[Access, Lanes] = {}  # the numbers that are the same in every turn

    def run(self, table: Any, rows: Any) -> Any:
        builder = self.builder
        self.failure, self.exit = Cell(Lanes(builder, word(0))), builder.append_basic_block("exit")
        sources = [source for nest in self.kernel.nests for line in nest.lines for source in line.sources]
        for source in sources:
            if isinstance(source, Carried):
                first = source.first
                self.carried[source] = Cell(
                    load(builder, load_word(builder, table, first.column), first.dtype)
                )
            elif isinstance(source, Access) and source.is_steady and not any(source.strides):
                self.steady[source] = load(builder, load_word(builder, table, source.column), source.dtype)
        with loop(builder, rows) as turn:
            self.row = at(builder, table, turn, 8 * self.kernel.columns)
            self.values: dict[int, Lanes] = {}
            for nest in self.kernel.nests:
                self.nest(nest)
            for source, cell in self.carried.items():
                cell.set(self.values[source.line])
        self.failure.set(Lanes(builder, word(0)))
        builder.branch(self.exit)
        builder.position_at_end(self.exit)
        return self.failure.get().value

    def nest(self, nest: Nest) -> None:
        builder = self.builder
        parts = [part for line in nest.lines for part in (line.target, *line.sources)]
        accesses = dict.fromkeys(part for part in parts if isinstance(part, Access))
        if not nest.shape:
            self.body(nest, lambda access: load_word(builder, self.row, access.column), 1, {}, {})
            return
        addresses = {access: load_word(builder, self.row, access.column) for access in accesses}
        if is_blocked(nest):
            emit_product(builder, nest, addresses)
            return

        *outer, length = nest.shape
        width = length if length <= _WIDEST and not length & (length - 1) else min(_WIDTH, length)
        width = min(width, _NARROW) if len(nest.lines) > _MANY_LINES else width
        running: dict[int, _Running] = {}
        wide: dict[int, Sum] = {}
        with ExitStack() as loops:
            for axis, count in enumerate(outer):
                for line in nest.lines:
                    if _sum_begins(line, nest.shape) == axis and line.target and not _counts(line, nest):
                        wide[line.number] = total = Sum(constant(builder, 0.0, 1))
                        loops.callback(self.finish, total.get, line, addresses[line.target])
                # A result that is one vector long stays in registers while it is reduced over this loop.
                for line in nest.lines if axis == len(outer) - 1 and length == width else ():
                    if _is_reduced(line, (0, 1)) and line.target and not line.target.shift:
                        running[line.number] = own = _Running(builder, line, width, count)
                        loops.callback(self.finish, own.result, line, addresses[line.target])
                index = loops.enter_context(loop(builder, count))
                loops.callback(_carry, builder, list(running.values()), index)
                addresses = self.moved(addresses, axis, index)
            self.inner_loop(nest, addresses, width, running, wide)

    def moved(self, addresses: dict[Access, Any], axis: int, index: Any) -> dict[Access, Any]:
        return {
            a: at(self.builder, start, index, a.strides[axis] * a.dtype.itemsize)
            for a, start in addresses.items()
        }

    def finish(self, result: Callable[[], Lanes], line: Line, address: Any) -> None:
        assert line.target
        self.deliver(result(), line.mode, address, line.target.dtype, 1)

    def inner_loop(
        self,
        nest: Nest,
        addresses: dict[Access, Any],
        width: int,
        held: dict[int, "_Running"],
        wide: dict[int, Sum],
    ) -> None:
        """What does not move along it is loaded once, and what is reduced is stored once."""
        builder, length, start = self.builder, nest.shape[-1], 0
        read = {source for line in nest.lines for source in line.sources}
        still = {
            a: load(builder, addresses[a], a.dtype) for a in addresses if a in read and not a.strides[-1]
        }
        reduced = {line: line.target for line in nest.lines if line.target and _is_reduced(line, (0,))}
        spilt = []
        for lanes, count in ((width, length // width), (length % width, 1)):
            if not lanes:
                continue
            running = {
                line.number: _Running(builder, line, lanes, 0 if _counts(line, nest) else count)
                for line in reduced
            }
            shifted = {
                line: line.target for line in nest.lines if line.target and 0 < line.target.shift < lanes
            }
            self.spills = {line.number: Cell(constant(builder, -0.0, lanes)) for line in shifted}
            spread = {access: value.pick([0] * lanes) for access, value in still.items()}
            sums = {number: own.latest for number, own in (running | held).items()}
            with loop(builder, count) as index:
                place = builder.add(builder.mul(index, word(lanes)), word(start))
                places = self.moved(addresses, -1, place)
                for access in [a for a in places if a.strides[-1] == 1] if length >= _STREAMED else ():
                    prefetch(builder, builder.add(places[access], word(_AHEAD)))
                self.body(nest, places.__getitem__, lanes, spread, sums)
                _carry(builder, list(running.values()), index)
            for line, target in reduced.items():
                total = running[line.number].result().fold(COMBINERS[line.mode])
                if line.number in wide:
                    wide[line.number].add(total)
                else:
                    self.deliver(total, line.mode, addresses[target], target.dtype, 1)
            start += lanes * count
            for line, target in shifted.items():
                last = self.spills[line.number].get().pick(range(lanes - target.shift, lanes))
                spilt.append((last, self.moved(addresses, -1, word(start))[target], target.dtype))
        for last, address, dtype in spilt:  # only now, since the nest may clear those places on its way
            self.deliver(last, "+=", address, dtype, 1)
        self.spills = {}

    def body(
        self,
        nest: Nest,
        address: Callable[[Access], Any],
        width: int,
        still: dict[Access, Lanes],
        sums: dict[int, Cell],
    ) -> None:
        loaded = dict(still)  # LLVM would load again after each store, since it might be to the same place

        def fetch(source: Source) -> Lanes:
            if isinstance(source, Literal):
                return constant(self.builder, source.value, width)
            if isinstance(source, int):
                return self.values[source]
            if isinstance(source, Carried):
                return self.carried[source].get().pick([0] * width)
            if source in self.steady:
                return self.steady[source].pick([0] * width)
            if source not in loaded or (source.is_changing and source not in still):
                loaded[source] = load(
                    self.builder, address(source), source.dtype, width, (1, *source.strides)[-1]
                )
            return loaded[source]

        def places(access: Access, distances: Source) -> list[Any]:
            """The address of each lane, or only of the first if all move by one distance."""
            builder, step = self.builder, access.strides[-1] * access.dtype.itemsize
            if isinstance(distances, Access):
                stride = distances.strides[-1]
                each = [
                    load_word(builder, address(distances), k * stride) for k in range(width if stride else 1)
                ]
            else:
                each = [builder.fptosi(lane.value, WORD) for lane in fetch(distances).split()]
            return [builder.add(builder.add(address(access), word(k * step)), d) for k, d in enumerate(each)]

        for number, name, sources, dtype, mode, target in nest.lines:
            if name == "scatter" and target:
                found, value = places(target, sources[1]), fetch(sources[0])
                for place, part in zip(found, value.split() if len(found) > 1 else [value]):
                    self.deliver(part, mode, place, target.dtype, target.strides[-1])
                continue
            if name == "gather" and isinstance(table := sources[0], Access):
                found = places(table, sources[1])
                if len(found) > 1:
                    value = join([load(self.builder, place, table.dtype) for place in found])
                else:
                    value = load(self.builder, found[0], table.dtype, width, table.strides[-1])
                operands = [value, value]
            else:
                operands = [fetch(source) for source in sources]
            if mode == "guard":
                onward = self.builder.append_basic_block("guarded")
                self.failure.set(Lanes(self.builder, word(DECLINED if name == "assumption" else WRONG_PATH)))
                self.builder.cbranch((operands[0] == operands[1]).value, onward, self.exit).set_weights(
                    [99, 1]
                )
                self.builder.position_at_end(onward)
                continue
            if number in sums and (name, mode) == ("multiply", "+="):
                sums[number].set(operands[0].intrinsic("fmuladd", operands[1], sums[number].get()))
                continue
            value = self.values[number] = FUNCTIONS[name](*operands).as_real().rounded(dtype)
            if number in sums:
                sums[number].set(COMBINERS[mode](sums[number].get(), value))
            elif number in self.spills and target:
                # Loading a vector that straddles a fresh store stalls the processor. So a sum that is
                # shifted against another is shifted in registers, and spills into the next vector.
                spill, cut = self.spills[number], width - target.shift
                aligned = value.pick(range(cut, cut + width), after=spill.get())
                spill.set(value)
                self.deliver(aligned, mode, address(target), target.dtype, 1)
            elif target is not None:
                place = self.builder.add(address(target), word(target.shift * target.dtype.itemsize))
                self.deliver(value, mode, place, target.dtype, (1, *target.strides)[-1])

    def deliver(self, value: Lanes, mode: str, address: Any, dtype: np.dtype, stride: int) -> None:
        if mode != "=":
            value = COMBINERS[mode](load(self.builder, address, dtype, value.width, stride), value)
        store(value, address, dtype, stride)
