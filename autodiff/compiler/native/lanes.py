"""Vectors of float64 in code that is being generated. Python arithmetic on them emits instructions.

Left to find vectors in plain loops, LLVM takes a tenth of a second for each loop, and must first prove
that no two arrays overlap. We know that already, so kernels state their vectors outright.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from autodiff.compiler.operations import FLOAT64

DOUBLE, WORD, _LANE_INDEX, _BYTE = ir.DoubleType(), ir.IntType(64), ir.IntType(32), ir.IntType(8)
_ELEMENTS = {"f8": DOUBLE, "f4": ir.FloatType(), "b1": _BYTE, "i8": WORD}


def word(number: Any) -> Any:
    return ir.Constant(WORD, number) if isinstance(number, int) else number


def at(builder: Any, address: Any, index: Any, step: Any) -> Any:
    """The address that lies `index` steps further."""
    return builder.add(address, builder.mul(word(index), word(step)))


def _shaped(element: Any, width: int) -> Any:
    return element if width == 1 else ir.VectorType(element, width)


def _arithmetic(real: str, whole: str, swap: bool = False) -> Callable[..., "Lanes"]:
    def method(self: "Lanes", other: Any) -> "Lanes":
        operands = (self.value, self.like(other).value)
        emit = getattr(self.builder, whole if isinstance(self.element, ir.IntType) else real)
        return self.wrap(emit(*(operands[::-1] if swap else operands)))

    return method


def _comparison(symbol: str) -> Callable[..., "Lanes"]:
    def method(self: "Lanes", other: Any) -> "Lanes":
        builder = self.builder
        real = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        compare = real if self.element == DOUBLE else builder.icmp_signed
        return self.wrap(compare(symbol, self.value, self.like(other).value))

    return method


class Lanes:
    """One or more float64s; or as many truths, from a comparison; or as many int64s, from `bits`."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value
        is_vector = isinstance(value.type, ir.VectorType)
        self.width = value.type.count if is_vector else 1
        self.element = value.type.element if is_vector else value.type

    def wrap(self, value: Any) -> "Lanes":
        return Lanes(self.builder, value)

    def like(self, other: Any, element: Any = None) -> "Lanes":
        """A Python number as lanes of this width, and by default of this type."""
        if isinstance(other, Lanes):
            return other
        element = element or self.element
        one = ir.Constant(element, float(other) if element == DOUBLE else int(other))
        return self.wrap(
            one if self.width == 1 else ir.Constant(_shaped(element, self.width), [one] * self.width)
        )

    __add__, __radd__ = _arithmetic("fadd", "add"), _arithmetic("fadd", "add", swap=True)
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swap=True)
    __mul__, __rmul__ = _arithmetic("fmul", "mul"), _arithmetic("fmul", "mul", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", "sdiv"), _arithmetic("fdiv", "sdiv", swap=True)
    __and__, __or__, __xor__ = _arithmetic("", "and_"), _arithmetic("", "or_"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "lshr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def __neg__(self) -> "Lanes":
        return self.wrap(self.builder.fneg(self.value))

    def __invert__(self) -> "Lanes":
        return self ^ -1

    def __abs__(self) -> "Lanes":
        return self.intrinsic("fabs")

    def select(self, yes: Any, no: Any) -> "Lanes":
        """`yes` where these truths hold, and `no` elsewhere."""
        element = next((choice.element for choice in (yes, no) if isinstance(choice, Lanes)), DOUBLE)
        return self.wrap(
            self.builder.select(self.value, self.like(yes, element).value, self.like(no, element).value)
        )

    def branch(self, yes: Callable[[], "Lanes"], no: Callable[[], "Lanes"]) -> "Lanes":
        """Like `select` for a single truth, but only the chosen real is computed."""
        result = Cell(self.like(0.0, DOUBLE))
        with self.builder.if_else(self.value) as arms:
            for arm, compute in zip(arms, (yes, no)):
                with arm:
                    result.set(compute())
        return result.get()

    def as_real(self) -> "Lanes":
        """Truths as 1.0 and 0.0."""
        return self if self.element == DOUBLE else self.select(1.0, 0.0)

    def bits(self) -> "Lanes":
        """Reals as the int64s that encode them, or the other way round."""
        other = WORD if self.element == DOUBLE else DOUBLE
        return self.wrap(self.builder.bitcast(self.value, _shaped(other, self.width)))

    def any(self) -> Any:
        """Whether any of these truths holds, as one LLVM bit."""
        packed = self.builder.bitcast(self.value, ir.IntType(self.width))
        return self.builder.icmp_unsigned("!=", packed, ir.Constant(packed.type, 0))

    def _declare(self, name: str, kind: Any, arity: int) -> Any:
        module = self.builder.module
        return module.globals.get(name) or ir.Function(module, ir.FunctionType(kind, [kind] * arity), name)

    def intrinsic(self, name: str, *others: Any) -> "Lanes":
        """One of LLVM's own functions, such as "sqrt" or "fmuladd"."""
        suffix = f"v{self.width}" * (self.width > 1) + self.element.intrinsic_name
        function = self._declare(f"llvm.{name}.{suffix}", self.value.type, 1 + len(others))
        return self.wrap(self.builder.call(function, [self.value, *[self.like(x).value for x in others]]))

    def libm(self, name: str, *others: "Lanes") -> "Lanes":
        """A function of the C library, called on one lane after another."""
        function = self._declare(name, DOUBLE, 1 + len(others))
        lanes = zip(*[[lane.value for lane in x.split()] for x in (self, *others)])
        return join([self.wrap(self.builder.call(function, arguments)) for arguments in lanes])

    def patched(self, rare: "Lanes", repair: Callable[[], "Lanes"]) -> "Lanes":
        """These lanes, or what `repair` gives if `rare` holds in any of them."""
        result = Cell(self)
        with self.builder.if_then(rare.any(), likely=False):
            result.set(repair())
        return result.get()

    def unless(self, rare: "Lanes", name: str, *operands: "Lanes") -> "Lanes":
        """These lanes, but a function of the C library in those where `rare` holds."""

        def by_libm() -> Lanes:
            builder, result = self.builder, Cell(self)
            with loop(builder, self.width) as k:  # less code than a call for each lane
                x, *others = [self.wrap(builder.extract_element(own.value, k)) for own in operands]
                lane = x.libm(name, *others)
                result.set(self.wrap(builder.insert_element(result.get().value, lane.value, k)))
            return rare.select(result.get(), self)

        return self.patched(
            rare, by_libm if self.width > 1 else lambda: operands[0].libm(name, *operands[1:])
        )

    def split(self) -> list["Lanes"]:
        if self.width == 1:
            return [self]
        places = (ir.Constant(_LANE_INDEX, k) for k in range(self.width))
        return [self.wrap(self.builder.extract_element(self.value, place)) for place in places]

    def pick(self, places: Any, after: "Lanes | None" = None) -> "Lanes":
        """The lanes at these places. With `after`, a vector as wide, the count starts in that one."""
        places = list(places)
        if self.width == 1 or len(places) == 1:
            lanes = self.split()
            return join([lanes[place] for place in places])
        mask = ir.Constant(ir.VectorType(_LANE_INDEX, len(places)), places)
        return self.wrap(self.builder.shuffle_vector((after or self).value, self.value, mask))

    def fold(self, combine: Callable[["Lanes", "Lanes"], "Lanes"]) -> "Lanes":
        """Combine all lanes into one, by halves."""
        if self.width == 1:
            return self
        half = self.width // 2
        folded = combine(self.pick(range(half)), self.pick(range(half, 2 * half))).fold(combine)
        return combine(folded, self.pick([2 * half])) if self.width % 2 else folded

    def rounded(self, dtype: np.dtype) -> "Lanes":
        """What these lanes would be after being stored as `dtype` and loaded again."""
        return self if dtype == np.float64 else _widen(self.wrap(_narrow(self, dtype)), dtype)


def constant(builder: Any, number: float, width: int, dtype: np.dtype = FLOAT64) -> Lanes:
    return Lanes(
        builder,
        ir.Constant(_shaped(_ELEMENTS[dtype.str[1:]], width), number if width == 1 else [number] * width),
    )


def join(lanes: list[Lanes]) -> Lanes:
    """Single lanes as one vector."""
    if len(lanes) == 1:
        return lanes[0]
    vector = ir.Constant(ir.VectorType(lanes[0].element, len(lanes)), ir.Undefined)
    for place, lane in enumerate(lanes):
        vector = lane.builder.insert_element(vector, lane.value, ir.Constant(_LANE_INDEX, place))
    return lanes[0].wrap(vector)


def _narrow(x: Lanes, dtype: np.dtype) -> Any:
    kind = _shaped(_ELEMENTS[dtype.str[1:]], x.width)
    if dtype.kind == "b":
        return x.builder.zext((x != 0).value, kind)
    return x.builder.fptosi(x.value, kind) if dtype.kind == "i" else x.builder.fptrunc(x.value, kind)


def _widen(x: Lanes, dtype: np.dtype) -> Lanes:
    if dtype.kind == "b":
        return (x != 0).as_real()
    convert = x.builder.sitofp if dtype.kind == "i" else x.builder.fpext
    return x.wrap(convert(x.value, _shaped(DOUBLE, x.width)))


def _pointer(builder: Any, address: Any, kind: Any, offset: int = 0) -> Any:
    return builder.inttoptr(builder.add(address, word(offset)) if offset else address, kind.as_pointer())


def load(builder: Any, address: Any, dtype: np.dtype, width: int = 1, stride: int = 1) -> Lanes:
    """`width` elements that begin at an address and lie `stride` elements apart."""
    return _widen(load_as_stored(builder, address, dtype, width, stride), dtype)


def load_as_stored(builder: Any, address: Any, dtype: np.dtype, width: int = 1, stride: int = 1) -> Lanes:
    """The same without converting them. Lanes of float32 can only be multiplied, added and stored."""
    if width > 1 and stride == 0:
        return load_as_stored(builder, address, dtype).pick([0] * width)
    element = _ELEMENTS[dtype.str[1:]]
    if stride == 1 or width == 1:
        return Lanes(builder, builder.load(_pointer(builder, address, _shaped(element, width)), align=1))
    places = [_pointer(builder, address, element, k * stride * dtype.itemsize) for k in range(width)]
    return join([Lanes(builder, builder.load(place, align=1)) for place in places])


def store(x: Lanes, address: Any, dtype: np.dtype, stride: int = 1) -> None:
    builder, narrow = x.builder, x.wrap(_narrow(x, dtype))
    for k, part in enumerate([narrow] if stride == 1 else narrow.split()):
        builder.store(
            part.value, _pointer(builder, address, part.value.type, k * stride * dtype.itemsize), align=1
        )


def prefetch(builder: Any, address: Any) -> None:
    """Ask for a line to be brought into the second-level cache. Any address is harmless."""
    kind = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), *[_LANE_INDEX] * 3])
    function = builder.module.declare_intrinsic("llvm.prefetch", [_BYTE.as_pointer()], kind)
    builder.call(
        function, [_pointer(builder, address, _BYTE), *[ir.Constant(_LANE_INDEX, k) for k in (0, 2, 1)]]
    )


def load_word(builder: Any, address: Any, index: int = 0) -> Any:
    return builder.load(_pointer(builder, address, WORD, 8 * index))


class Cell:
    """A variable that lasts across the turns of a loop. LLVM keeps it in registers."""

    def __init__(self, first: Lanes) -> None:
        self.builder = first.builder
        with self.builder.goto_block(self.builder.function.entry_basic_block):
            self.builder.position_at_start(self.builder.function.entry_basic_block)
            self.slot = self.builder.alloca(first.value.type)
        self.set(first)

    def get(self) -> Lanes:
        return Lanes(self.builder, self.builder.load(self.slot))

    def set(self, x: Lanes) -> None:
        self.builder.store(x.value, self.slot)


class Sum:
    """A total that also keeps what each addition rounds away, by Knuth's two-sum."""

    def __init__(self, zero: Lanes) -> None:
        self.high, self.low = Cell(zero), Cell(zero)

    def add(self, term: Lanes) -> None:
        high = self.high.get()
        total = high + term
        taken = total - high
        self.low.set(self.low.get() + ((high - (total - taken)) + (term - taken)))
        self.high.set(total)

    def get(self) -> Lanes:
        high, low = self.high.get(), self.low.get()
        return (low == low).select(high + low, high)  # an infinity leaves NaN in the low part


@contextmanager
def loop(builder: Any, count: Any) -> Iterator[Any]:
    """Emit a loop of at least one turn around the block, which gets the index."""
    if isinstance(count, int) and count == 1:
        yield word(0)
        return
    before, body = builder.block, builder.append_basic_block("loop")
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(WORD)
    index.add_incoming(word(0), before)
    yield index
    following, after = builder.add(index, word(1)), builder.append_basic_block("after")
    index.add_incoming(following, builder.block)
    branch = builder.cbranch(builder.icmp_signed("<", following, word(count)), body, after)
    branch.set_metadata("llvm.loop", _as_written(builder.module))
    builder.position_at_end(after)


def _as_written(module: Any) -> Any:
    """Metadata that tells LLVM to spend no time on unrolling or vectorising a loop."""
    hints = [["llvm.loop.unroll.disable"], ["llvm.loop.isvectorized", ir.Constant(_LANE_INDEX, 1)]]
    operands = [module.add_metadata(hint) for hint in hints]
    node = ir.MDValue(module, operands, name=str(len(module.metadata)))
    node.operands = (node, *operands)  # LLVM wants the first operand to be the node itself
    return node
