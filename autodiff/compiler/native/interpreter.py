"""The first tier: one precompiled function that runs any statements, with no compile wait.

Its code is a table of int64s, with a row for each statement:

    opcode, mode, layout, target, source, source, source

An operand is an address, with its dtype's place in `STORED` in the top byte. A layout is the position
in the table of the number of axes and, for each of those, its length and the four strides in bytes.
It is 0 for scalars. A row ``LAUNCH, function, position, rows`` calls a generated kernel, or the pool
of threads.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from autodiff.compiler.native.exclusion import compiling
from autodiff.compiler.native.kernels import compile_kernel, fingerprint
from autodiff.compiler.native.lane_functions import FUNCTIONS
from autodiff.compiler.operations import MODES, STORED

ROW, LAUNCH, DTYPE_SHIFT = 7, -1, 56
OPCODES = {name: code for code, name in enumerate(FUNCTIONS)}
MODE_CODES = {mode: code for code, mode in enumerate((*MODES, "guard"))}
ABSENT = len(STORED) << DTYPE_SHIFT
"""A source that a statement does not have."""

_BLOCK, _WIDTH = 256, 4

_SOURCE = f"""\
def kernel(table, start, stop):
    scratch = stack_space()  # a block for the result, and one for each source
    for row in range(table + 8 * start, table + 8 * stop, 8 * {ROW}):
        code, mode, layout, target = word(row, 0), word(row, 1), word(row, 2), word(row, 3)
        if code == {LAUNCH}:
            if call(mode, table + 8 * layout, target, 0):
                return 1
        elif layout == 0:
            x, y, z = fetch(word(row, 4)), fetch(word(row, 5)), fetch(word(row, 6))
            if mode == 0:
                deposit(target, apply(code, x, y, z))
            elif mode != {MODE_CODES["guard"]}:
                deposit(target, combine(mode, fetch(target), apply(code, x, y, z)))
            elif fetch(target) != x:
                return 1
        else:
            layout = table + 8 * layout
            inner = layout + 8 + 40 * (word(layout, 0) - 1)
            length, lines = word(inner, 0), 1
            for axis in range(layout + 8, inner, 40):
                lines *= word(axis, 0)
            for line in range(lines):
                to, a, b, c, rest = target, word(row, 4), word(row, 5), word(row, 6), line
                for axis in range(inner - 40, layout, -40):
                    rest, index = divmod(rest, word(axis, 0))
                    to, a = to + index * word(axis, 1), a + index * word(axis, 2)
                    b, c = b + index * word(axis, 3), c + index * word(axis, 4)
                step = word(inner, 1)
                for first in range(0, length, {_BLOCK}):
                    count, place = min({_BLOCK}, length - first), to + first * step
                    direct = mode == 0 and is_plain(place, step, count)
                    out = place if direct else scratch
                    apply_to_blocks(
                        code,
                        count,
                        out,
                        gather(a, word(inner, 2), first, count, scratch + {8 * _BLOCK}),
                        gather(b, word(inner, 3), first, count, scratch + {16 * _BLOCK}),
                        gather(c, word(inner, 4), first, count, scratch + {24 * _BLOCK}),
                    )
                    if not direct:
                        scatter(scratch, mode, place, step, count)
    return 0


def is_plain(operand, step, count):
    \"\"\"Whether `apply_to_blocks`, which goes by whole vectors of float64, can use an array as it is.\"\"\"
    return operand >> {DTYPE_SHIFT} == 0 and step == 8 and count % {_WIDTH} == 0


def gather(operand, step, first, count, block):
    if operand == {ABSENT}:
        return block
    operand += first * step
    if is_plain(operand, step, count):
        return operand
    if step == 0:
        value = fetch(operand)
        for k in range(count):
            deposit_real(block + 8 * k, value)
    else:
        for k in range(count):
            deposit_real(block + 8 * k, fetch(operand + k * step))
    for k in range(count, count + -count % {_WIDTH}):
        deposit_real(block + 8 * k, 1.0)
    return block


def scatter(block, mode, place, step, count):
    if step == 0 and mode != 0:
        total = fetch_real(block)
        for k in range(1, count):
            total = combine(mode, total, fetch_real(block + 8 * k))
        deposit(place, combine(mode, fetch(place), total))
    else:
        for k in range(count):
            value = fetch_real(block + 8 * k)
            deposit(place + k * step, value if mode == 0 else combine(mode, fetch(place + k * step), value))


def combine(mode, x, y):
    if mode == {MODE_CODES["+="]}:
        return x + y
    return x if x != x or (x > y if mode == {MODE_CODES["max"]} else x < y) else y
"""


@cache
def interpreter() -> Callable[[int, int, int], int]:
    """``interpret(table, start, stop)`` runs the rows between two positions. It gives 1 if a guard fails."""
    notice = "autodiff: compiling the interpreter, once for this machine"
    with compiling():
        return compile_kernel(_SOURCE, "int64(int64, int64, int64)", _intrinsics(), fingerprint(), notice)


def _intrinsics() -> dict[str, Any]:
    """Operands of any dtype, and the arithmetic of `FUNCTIONS`."""
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils

    from autodiff.compiler.native import intrinsics
    from autodiff.compiler.native.lanes import DOUBLE, WORD, Cell, Lanes, load, loop, store, word

    real, whole, float64, found = types.float64, types.int64, np.dtype(float), dict(intrinsics.MEMORY)

    def define(signature: Any) -> Callable[[Any], None]:
        return lambda emit: found.update({emit.__name__: intrinsics.define(signature, emit)})

    def cases(builder: Any, selector: Any, items: Any) -> Any:
        end = builder.append_basic_block("end")
        switch = builder.switch(selector, end)
        for code, item in enumerate(items):
            switch.add_case(word(code), block := builder.append_basic_block("case"))
            builder.position_at_end(block)
            yield item
            builder.branch(end)
        builder.position_at_end(end)

    def untag(builder: Any, operand: Any) -> tuple[Any, Any]:
        return builder.lshr(operand, word(DTYPE_SHIFT)), builder.and_(operand, word((1 << DTYPE_SHIFT) - 1))

    def evaluate(function: Any, operands: list[Lanes]) -> Lanes:
        return function(*operands[: function.__code__.co_argcount]).as_real()

    @define(whole())
    def stack_space(builder: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once(builder, DOUBLE, 4 * _BLOCK), WORD)

    @define(real(whole))
    def fetch(builder: Any, operand: Any) -> Any:
        (kind, address), result = untag(builder, operand), Cell(Lanes(builder, ir.Constant(DOUBLE, 0.0)))
        for dtype in cases(builder, kind, STORED):
            result.set(load(builder, address, dtype))
        return result.get().value

    @define(types.void(whole, real))
    def deposit(builder: Any, operand: Any, value: Any) -> None:
        kind, address = untag(builder, operand)
        for dtype in cases(builder, kind, STORED):
            store(Lanes(builder, value), address, dtype)

    @define(real(whole, real, real, real))
    def apply(builder: Any, code: Any, *operands: Any) -> Any:
        result = Cell(Lanes(builder, operands[0]))
        for function in cases(builder, code, FUNCTIONS.values()):
            result.set(evaluate(function, [Lanes(builder, operand) for operand in operands]))
        return result.get().value

    @define(types.void(*[whole] * 6))
    def apply_to_blocks(builder: Any, code: Any, count: Any, *blocks: Any) -> None:
        vectors = builder.udiv(builder.add(count, word(_WIDTH - 1)), word(_WIDTH))
        for function in cases(builder, code, FUNCTIONS.values()):
            with loop(builder, vectors) as index:
                target, *sources = [
                    builder.add(block, builder.mul(index, word(8 * _WIDTH))) for block in blocks
                ]
                store(
                    evaluate(function, [load(builder, s, float64, _WIDTH) for s in sources]), target, float64
                )

    return found
