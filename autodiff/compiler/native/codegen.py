"""Machine code for a `Kernel`, by way of a numba intrinsic."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from autodiff.compiler.native.kernels import address_of, compile_kernel, fingerprint
from autodiff.compiler.native.lane_functions import COMBINERS, FUNCTIONS, IDENTITIES
from autodiff.compiler.native.lanes import Cell, Lanes, load, load_word, loop, store, word
from autodiff.compiler.planning.nests import Access, Carried, Kernel, Nest

_WIDTH, _WIDEST = 8, 16
_SOURCE = "def kernel(table, rows):\n    return body(table, rows)\n"


# Machine code is never unloaded, so forgetting a kernel would only add a copy. The limit is on new ones.
LOADED: dict[Kernel, tuple[int, Callable[..., int]]] = {}
_MOST_BYTES, _BYTES_OF_A_KERNEL, _BYTES_OF_A_LINE = 1 << 30, 400 << 10, 8 << 10


def has_room() -> bool:
    """Whether this process may load more kernels. Once it may not, new code stays on the interpreter."""
    return sum(_BYTES_OF_A_KERNEL + _BYTES_OF_A_LINE * kernel.length for kernel in [*LOADED]) < _MOST_BYTES


def compiled(kernel: Kernel) -> int:
    """The address of ``int kernel(table, rows)``, which returns 1 if a guard fails."""
    if (known := LOADED.get(kernel)) is not None:
        return known[0]

    @intrinsic
    def body(typing: Any, table: Any, rows: Any) -> Any:
        return types.int64(types.int64, types.int64), lambda _, builder, __, args: _Emitter(
            builder, kernel
        ).run(*args)

    function = compile_kernel(_SOURCE, "int64(int64, int64)", {"body": body}, f"{fingerprint()}\n{kernel}")
    return LOADED.setdefault(kernel, (address_of(function), function))[0]


class _Emitter:
    def __init__(self, builder: Any, kernel: Kernel) -> None:
        self.builder, self.kernel = builder, kernel
        self.carried: dict[Carried, Cell] = {}
        self.spills: dict[int, Cell] = {}
        self.steady: dict[Access, Lanes] = {}  # the numbers that are the same in every turn

    def run(self, table: Any, rows: Any) -> Any:
        builder = self.builder
        failed, self.exit = Cell(Lanes(builder, word(1))), builder.append_basic_block("exit")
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
            self.row = builder.add(table, builder.mul(turn, word(8 * self.kernel.columns)))
            self.values: dict[int, Lanes] = {}
            for nest in self.kernel.nests:
                self.nest(nest)
            for source, cell in self.carried.items():
                cell.set(self.values[source.line])
        failed.set(Lanes(builder, word(0)))
        builder.branch(self.exit)
        builder.position_at_end(self.exit)
        return failed.get().value

    def nest(self, nest: Nest) -> None:
        builder = self.builder
        parts = [part for line in nest.lines for part in (line.target, *line.sources)]
        accesses = dict.fromkeys(part for part in parts if isinstance(part, Access))
        if not nest.shape:
            self.body(nest, lambda access: load_word(builder, self.row, access.column), 1, {}, {})
            return
        addresses = {access: load_word(builder, self.row, access.column) for access in accesses}

        def moved(axis: int, index: Any) -> dict[Access, Any]:
            steps = {access: access.strides[axis] * access.dtype.itemsize for access in addresses}
            return {a: builder.add(addresses[a], builder.mul(index, word(step))) for a, step in steps.items()}

        *outer, length = nest.shape
        width = length if length <= _WIDEST and not length & (length - 1) else min(_WIDTH, length)
        held: dict[int, Cell] = {}
        with ExitStack() as loops:
            for axis, count in enumerate(outer):
                if axis == len(outer) - 1 and length == width:
                    held = loops.enter_context(self.holding(nest, addresses, width))
                addresses = moved(axis, loops.enter_context(loop(builder, count)))
            # Along the inner loop, what does not move is loaded once, and what is reduced is stored once.
            read = {source for line in nest.lines for source in line.sources}
            still = {
                a: load(builder, addresses[a], a.dtype) for a in accesses if a in read and not a.strides[-1]
            }
            reduced = [
                line
                for line in nest.lines
                if line.mode != "=" and line.target and not line.target.strides[-1]
            ]
            start = 0
            for lanes, count in ((width, length // width), (length % width, 1)):
                if not lanes:
                    continue
                one = Lanes(builder, word(0)).bits().pick([0] * lanes)
                sums = {line.number: Cell(one.like(IDENTITIES[line.mode])) for line in reduced}
                shifted = [line for line in nest.lines if line.target and 0 < line.target.shift < lanes]
                self.spills = {line.number: Cell(one.like(-0.0)) for line in shifted}
                spread = {access: value.pick([0] * lanes) for access, value in still.items()}
                with loop(builder, count) as index:
                    place = builder.add(builder.mul(index, word(lanes)), word(start))
                    self.body(nest, moved(-1, place).__getitem__, lanes, spread, sums | held)
                for line in reduced:
                    target: Any = line.target
                    total = sums[line.number].get().fold(COMBINERS[line.mode])
                    self.deliver(total, line.mode, addresses[target], target.dtype, 1)
                start += lanes * count
                for line in shifted:
                    target = line.target
                    last = self.spills[line.number].get().pick(range(lanes - target.shift, lanes))
                    self.deliver(last, "+=", moved(-1, word(start))[target], target.dtype, 1)
        self.spills = {}

    @contextmanager
    def holding(self, nest: Nest, addresses: dict[Access, Any], width: int) -> Iterator[dict[int, Cell]]:
        """Registers for the results that are one vector long, and are reduced over the loop in this block."""
        zeros = Lanes(self.builder, word(0)).bits().pick([0] * width)
        targets = {
            line: line.target
            for line in nest.lines
            if line.mode in COMBINERS
            and line.target
            and line.target.strides[-2:] == (0, 1)
            and not line.target.shift
        }
        cells = {line.number: Cell(zeros.like(IDENTITIES[line.mode])) for line in targets}
        yield cells
        for line, target in targets.items():
            self.deliver(cells[line.number].get(), line.mode, addresses[target], target.dtype, 1)

    def body(
        self,
        nest: Nest,
        address: Callable[[Access], Any],
        width: int,
        still: dict[Access, Lanes],
        sums: dict[int, Cell],
    ) -> None:
        def fetch(source: Access | Carried | int) -> Lanes:
            if isinstance(source, int):
                return self.values[source]
            if isinstance(source, Carried):
                return self.carried[source].get().pick([0] * width)
            if source in self.steady:
                return self.steady[source].pick([0] * width)
            if source in still:
                return still[source]
            return load(self.builder, address(source), source.dtype, width, (1, *source.strides)[-1])

        for number, name, sources, dtype, mode, target in nest.lines:
            operands = [fetch(source) for source in sources]
            if mode == "guard":
                onward = self.builder.append_basic_block("guarded")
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
