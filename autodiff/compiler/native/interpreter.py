"""The first tier: one precompiled function that runs any statements, with no compile wait.

Its code is a table of int64s, with a row for each statement:

    opcode, mode, layout, target, source, source, source

An operand is an address, with its dtype's place in `STORED` in the top byte. A layout is the position
in the table of the number of axes and, for each of those, its length and the four strides in bytes.
There are at least two axes, and the layout of scalars is 0. A row ``LAUNCH, function, position, rows``
calls a generated kernel, or the pool of threads.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from autodiff.compiler.native.exclusion import compiling
from autodiff.compiler.native.kernels import compile_kernel, fingerprint
from autodiff.compiler.native.lane_functions import FUNCTIONS
from autodiff.compiler.native.machine import kernel_address, kernel_name
from autodiff.compiler.operations import DECLINED, FLOAT64, MODES, STORED, WRONG_PATH

ROW, LAUNCH, DTYPE_SHIFT = 7, -1, 56
OPCODES = {name: code for code, name in enumerate(FUNCTIONS)}
MODE_CODES = {mode: code for code, mode in enumerate((*MODES, "guard"))}
ABSENT = len(STORED) << DTYPE_SHIFT
"""A source that a statement does not have."""

_BLOCK, _WIDTH = 256, 4

_ADD, _GUARD, _MULTIPLY = MODE_CODES["+="], MODE_CODES["guard"], OPCODES["multiply"]
_GATHER, _SCATTER = OPCODES["gather"], OPCODES["scatter"]

_SOURCE = f"""\
def kernel(table, start, stop):
    scratch = stack_space()  # a block for the result, and one for each source
    for row in range(table + 8 * start, table + 8 * stop, 8 * {ROW}):
        code, mode, layout, target = word(row, 0), word(row, 1), word(row, 2), word(row, 3)
        if code == {LAUNCH}:
            failure = call(mode, table + 8 * layout, target, 0)
            if failure:
                return failure
        elif layout != 0:
            on_arrays(row, table + 8 * layout, scratch)
        elif mode != {_GUARD}:
            on_numbers(code, mode, target, word(row, 4), word(row, 5), word(row, 6))
        elif fetch(target) != fetch(word(row, 4)):
            return {DECLINED} if code == {OPCODES["assumption"]} else {WRONG_PATH}
    return 0


def on_numbers(code, mode, to, a, b, c):
    value = apply(code, fetch(a), fetch(b), fetch(c))
    deposit(to, value if mode == 0 else combine(mode, fetch(to), value))


def on_arrays(row, layout, scratch):
    code, mode, inner = word(row, 0), word(row, 1), layout + 8 + 40 * (word(layout, 0) - 1)
    middle, planes = inner - 40, 1
    for axis in range(layout + 8, middle, 40):
        planes *= word(axis, 0)
    is_double = (word(row, 3) | word(row, 4) | word(row, 5)) >> {DTYPE_SHIFT} == 0
    is_product = code == {_MULTIPLY} and mode == {_ADD} and is_double
    is_sum = mode == {_ADD} and word(inner, 1) == 0 and code != {_SCATTER}
    summed, high, low = word(row, 3), 0.0, 0.0  # a sum in the making, as two floats
    for plane in range(planes):
        to, a, b, c, rest = word(row, 3), word(row, 4), word(row, 5), word(row, 6), plane
        for axis in range(middle - 40, layout, -40):
            rest, index = divmod(rest, word(axis, 0))
            to, a = to + index * word(axis, 1), a + index * word(axis, 2)
            b, c = b + index * word(axis, 3), c + index * word(axis, 4)
        for _ in range(word(middle, 0)):
            if is_product:
                multiply_add(to, a, b, inner)
            elif is_sum:
                if to != summed:
                    deposit(summed, fetch(summed) + (high + low if low == low else high))
                    summed, high, low = to, 0.0, 0.0
                for first in range(0, word(inner, 0), {_BLOCK}):
                    count = min({_BLOCK}, word(inner, 0) - first)
                    evaluate(code, scratch, a, b, c, inner, first, count, scratch)
                    term = add_up(scratch, count)
                    total = high + term
                    high, low = total, low + ((high - (total - (total - high))) + (term - (total - high)))
            else:
                on_line(code, mode, to, a, b, c, inner, scratch)
            to, a, b, c = to + word(middle, 1), a + word(middle, 2), b + word(middle, 3), c + word(middle, 4)
    if is_sum and not is_product:
        deposit(summed, fetch(summed) + (high + low if low == low else high))


def on_line(code, mode, to, a, b, c, inner, scratch):
    length, step, done = word(inner, 0), word(inner, 1), np.int64(0)
    is_indexed = code == {_GATHER} or code == {_SCATTER}
    whole = 0 if is_indexed else length - length % {_WIDTH}
    while done < whole:
        count, place = min({_BLOCK}, whole - done), to + done * step
        is_plain = place >> {DTYPE_SHIFT} == 0 and step == 8
        evaluate(code, place if is_plain and mode == 0 else scratch, a, b, c, inner, done, count, scratch)
        if is_plain and mode == {_ADD}:
            on_blocks({OPCODES["add"]}, count, place, place, 8, scratch, 8, scratch, 0)
        elif not is_plain or mode != 0:
            for k in range(count):
                value, own = fetch_real(scratch + 8 * k), place + k * step
                deposit(own, value if mode == 0 else combine(mode, fetch(own), value))
        done += count
    for k in range(whole, length):
        x, y, place = a + k * word(inner, 2), b + k * word(inner, 3), to + k * step
        if is_indexed:
            distance = int(fetch(y))
            x, place = (x + distance, place) if code == {_GATHER} else (x, place + distance)
            deposit(place, fetch(x) if mode == 0 else fetch(place) + fetch(x))
        else:
            on_numbers(code, mode, place, x, y, c + k * word(inner, 4))


def evaluate(code, out, a, b, c, inner, first, count, scratch):
    \"\"\"Fill `out` with `count` results, or with a few more, which make whole vectors.\"\"\"
    a, a_step = as_block(a, word(inner, 2), first, count, scratch + {8 * _BLOCK})
    b, b_step = as_block(b, word(inner, 3), first, count, scratch + {16 * _BLOCK})
    c, c_step = as_block(c, word(inner, 4), first, count, scratch + {24 * _BLOCK})
    on_blocks(code, count, out, a, a_step, b, b_step, c, c_step)


def as_block(operand, step, first, count, block):
    \"\"\"An operand as whole vectors of float64 side by side, or as one that serves throughout.\"\"\"
    operand += first * step
    if operand >> {DTYPE_SHIFT} == 0 and step == 8 and count % {_WIDTH} == 0:
        return operand, 8
    if step == 0:
        value = fetch(operand)
        for k in range({_WIDTH}):
            deposit_real(block + 8 * k, value)
        return block, 0
    for k in range(count + -count % {_WIDTH}):
        deposit_real(block + 8 * k, fetch(operand + min(k, count - 1) * step))
    return block, 8


def add_up(block, count):
    \"\"\"The sum of a block, by halves.\"\"\"
    while count > 1:
        half = count // 2
        count -= half
        for k in range(half):
            deposit_real(block + 8 * k, fetch_real(block + 8 * k) + fetch_real(block + 8 * (count + k)))
    return fetch_real(block)


def multiply_add(to, a, b, inner):
    length, step, a_step, b_step = word(inner, 0), word(inner, 1), word(inner, 2), word(inner, 3)
    if b_step == 0:
        a, a_step, b, b_step = b, b_step, a, a_step
    vectors, total = length // {_WIDTH}, 0.0
    if vectors and step == 8 and a_step == 0 and b_step == 8:
        add_multiple(to, fetch_real(a), b, vectors)
    elif vectors and step == 0 and a_step == 8 and b_step == 8:
        total = dot(a, b, vectors)
    else:
        vectors = 0
    for k in range(vectors * {_WIDTH}, length):
        term = fetch_real(a + k * a_step) * fetch_real(b + k * b_step)
        if step == 0:
            total += term
        else:
            deposit_real(to + k * step, fetch_real(to + k * step) + term)
    if step == 0:
        deposit_real(to, fetch_real(to) + total)


def combine(mode, x, y):
    if mode == {_ADD}:
        return x + y
    return x if x != x or (x > y if mode == {MODE_CODES["max"]} else x < y) else y
"""


@cache
def interpreter() -> Callable[[int, int, int], int]:
    """``interpret(table, start, stop)`` runs the rows between two positions. It gives 0 if all goes well."""
    notice = "autodiff: compiling the interpreter, once for this machine"
    with compiling():
        return compile_kernel(_SOURCE, "int64(int64, int64, int64)", _intrinsics(), fingerprint(), notice)


def _intrinsics() -> dict[str, Any]:
    """Operands of any dtype, and the arithmetic of `FUNCTIONS`."""
    from llvmlite import binding, ir
    from numba import types
    from numba.core import cgutils

    from autodiff.compiler.native import intrinsics
    from autodiff.compiler.native.lanes import DOUBLE, WORD, Cell, Lanes, load, loop, store, word

    real, whole, found = types.float64, types.int64, intrinsics.MEMORY | intrinsics.VECTORS

    def define(signature: Any) -> Callable[[Any], None]:
        return lambda emit: found.update({emit.__name__: intrinsics.define(signature, emit)})

    def define_apart(result: Any, *arguments: Any) -> Callable[[Any], None]:
        """For a large function, which numba would optimise again in each caller. It calls this by name."""

        def register(emit: Callable[..., Any]) -> None:
            kinds = [DOUBLE if kind is real else WORD for kind in (result, *arguments)]
            name, signature = kernel_name(emit.__name__), ir.FunctionType(kinds[0], kinds[1:])
            binding.add_symbol(name, kernel_address(emit.__name__, emit, signature))

            def call(builder: Any, *values: Any) -> Any:
                return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)

            found[emit.__name__] = intrinsics.define(result(*arguments), call)

        return register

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

    @define_apart(real, whole, real, real, real)
    def apply(builder: Any, code: Any, *operands: Any) -> Any:
        result = Cell(Lanes(builder, operands[0]))
        for function in cases(builder, code, FUNCTIONS.values()):
            result.set(evaluate(function, [Lanes(builder, operand) for operand in operands]))
        return result.get().value

    def vector(builder: Any, block: Any, index: Any, step: Any) -> Any:
        return builder.add(block, builder.mul(index, builder.mul(word(step), word(_WIDTH))))

    @define_apart(whole, *[whole] * 9)
    def on_blocks(builder: Any, code: Any, count: Any, out: Any, *blocks: Any) -> Any:
        """Each source is an address and a step."""
        blocks = (out, 8, *blocks)
        vectors = builder.udiv(builder.add(count, word(_WIDTH - 1)), word(_WIDTH))
        for function in cases(builder, code, FUNCTIONS.values()):
            with loop(builder, vectors) as k:
                target, *sources = [vector(builder, b, k, step) for b, step in zip(blocks[::2], blocks[1::2])]
                store(
                    evaluate(function, [load(builder, s, FLOAT64, _WIDTH) for s in sources]), target, FLOAT64
                )
        return word(0)

    return found
