"""From a Program to statements on memory. What has no native form becomes a call to NumPy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from autodiff.compiler.native.lane_functions import FUNCTIONS
from autodiff.compiler.operations import MOST_AXES, STORED, Buffer, Call, Ref, Shape, Statement, dense_strides
from autodiff.compiler.program import Instruction, Program, Value, guard
from autodiff.core.primitive import REGISTRY, Primitive
from autodiff.core.spaces import Space
from autodiff.primitives import elementwise, indexing, linalg, products, reductions, shapes

_FLOAT64, _FLOAT32, _BOOL, _INT64 = STORED
_SAME_CONTENTS = (shapes.copy, elementwise.detach, shapes.weaken)
_VIEWS = (indexing.take, shapes.reshape, shapes.transpose, shapes.broadcast, *_SAME_CONTENTS)
_LOGICAL = {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "bitwise_xor": "logical_xor"}
_LOGICAL["invert"] = "logical_not"
_REDUCTIONS = {
    reductions.sum_: ("+=", 0.0),
    reductions.max_: ("max", -np.inf),
    reductions.min_: ("min", np.inf),
}
# The second tier may take these over, and then needs even their constants in buffers.
_ON_MATRICES = (products.matmul, linalg.solve_triangular, linalg.solve, linalg.inv, linalg.cholesky)
_BEYOND_THE_CACHE = 1 << 22  # elements
_SMALL_PRODUCT = 16384  # multiplications; a call to BLAS pays only above this


@dataclass
class Lowered:
    """A Program as statements and calls. Each input and output is the whole of a buffer of its own."""

    inputs: list[Ref]
    steps: list[Statement | Call]
    outputs: list[Ref]


def lower(program: Program, fortran: Sequence[bool] = ()) -> Lowered:
    """Lower a Program. `fortran` tells which inputs are stored in Fortran order."""
    lowering = _Lowering(program)
    inputs = []
    for position, value in enumerate(program.inputs):
        shape, dtype = value.space.shape, value.space.dtype
        if position < len(fortran) and fortran[position]:
            inputs.append(Ref.new(shape[::-1], dtype).select(range(len(shape))[::-1]))
        else:
            inputs.append(Ref.new(shape, dtype))
    lowering.refs.update(zip(program.inputs, inputs))
    lowering.fixed.update(ref.buffer for ref in inputs)
    for lowering.now, step in enumerate(program.instructions):
        if not _RULES.get(step.primitive, _Lowering.elementwise)(lowering, step):
            lowering.call(step)
    outputs = []
    for value in program.outputs:
        ref = lowering.ref(value)
        outputs.append(ref if lowering.is_own(ref) and ref.is_dense else lowering.copied(ref))
        lowering.fixed.add(outputs[-1].buffer)
    return Lowered(inputs, lowering.steps, outputs)


def _is_native(*values: Value) -> bool:
    return all(value.space.dtype in STORED and value.space.ndim <= MOST_AXES for value in values)


class _Lowering:
    """Each rule below emits the statements for one instruction, or returns False to leave it to NumPy."""

    def __init__(self, program: Program) -> None:
        self.steps: list[Statement | Call] = []
        self.refs: dict[Value, Ref] = {}
        self.numbers: dict[tuple, Ref] = {}
        self.fixed: set[Buffer] = set()  # inputs and outputs
        self.now = 0

        self.views: dict[Buffer, dict[Value, None]] = {}  # the Values that share each buffer, if several do
        self.last_read = {
            value: now for now, step in enumerate(program.instructions) for value in step.operands
        }
        self.last_read |= dict.fromkeys(program.outputs, len(program.instructions))

    def ref(self, value: Value) -> Ref:
        if value not in self.refs:
            space = value.space
            if value.uniform is not None:
                self.refs[value] = self.number(value.uniform, space.dtype).broadcast(space.shape)
            else:
                self.refs[value] = Ref.of(np.require(value.constant, requirements=("C", "A")))
        return self.refs[value]

    def number(self, number: Any, dtype: np.dtype = _FLOAT64) -> Ref:
        data = np.array(number, dtype)
        key = (dtype, data.tobytes())
        if key not in self.numbers:
            self.numbers[key] = Ref.of(data)
        return self.numbers[key]

    def is_own(self, ref: Ref) -> bool:
        """Whether a Ref is the whole of a buffer that was made here, and is free to be used up."""
        whole = prod(ref.shape) == ref.buffer.size and all(
            s or n == 1 for n, s in zip(ref.shape, ref.strides)
        )
        return whole and ref.buffer.data is None and ref.buffer not in self.fixed

    def emit(self, name: str, target: Ref, *sources: Ref, mode: str = "=") -> Ref:
        if 0 not in target.shape:
            self.steps.append(Statement.of(name, target, *sources, mode=mode))
        return target

    def result(self, step: Instruction) -> Ref:
        (value,) = step.results
        ref = self.refs[value] = Ref.new(value.space.shape, value.space.dtype)
        return ref

    def copied(self, ref: Ref) -> Ref:
        target = Ref.new(ref.shape, ref.buffer.dtype)
        # An int64 would lose digits on its way through a float64.
        if ref.buffer.dtype in (_FLOAT64, _FLOAT32, _BOOL) and len(ref.shape) <= MOST_AXES:
            return self.emit("copy", target, ref)
        source = Value(Space(ref.shape, ref.buffer.dtype), np.ndarray)
        self.steps.append(Call(Instruction(shapes.copy, [source], {}, [source]), (ref,), (target,)))
        return target

    def writable(self, step: Instruction) -> Ref:
        """The buffer for the result of a write: it holds the first operand, and nothing yet to be read.

        Either that operand moves to a new buffer, or the views that are still needed move out of its way,
        whichever copies less. So a loop that fills an array from its own elements takes linear time.
        """
        base, *others = step.operands
        ref = self.ref(base)
        is_free = self.is_own(ref) and self.last_read[base] == self.now and base not in others
        views = self.views.get(ref.buffer, ()) if is_free else ()
        needed = [view for view in views if view is not base and self.last_read.get(view, -1) >= self.now]
        if is_free and sum(view.space.size for view in needed) < max(base.space.size, 1):
            self.refs.update((view, self.copied(self.refs[view])) for view in needed)
            self.views.pop(ref.buffer, None)
        else:
            ref = self.copied(ref)
        self.refs[step.results[0]] = ref
        return ref

    def call(self, step: Instruction) -> None:
        target = self.writable(step) if step.primitive.in_place else None
        takes_refs = step.primitive in _ON_MATRICES
        operands = [
            self.ref(value) if takes_refs or value.constant is None else None for value in step.operands
        ]
        if target is None:
            self.refs.update((value, Ref.new(value.space.shape, value.space.dtype)) for value in step.results)
        else:
            operands[0] = target
        self.steps.append(Call(step, tuple(operands), tuple([self.refs[value] for value in step.results])))

    # Elementwise work

    def elementwise(self, step: Instruction) -> bool:
        name, operands = step.primitive.name, step.operands
        if len(step.results) != 1 or REGISTRY.get(name) is not step.primitive or step.options:
            return False
        if name in _LOGICAL and all(value.space.dtype == _BOOL for value in operands):
            name = _LOGICAL[name]
        if name not in FUNCTIONS or not _is_native(*operands, *step.results):
            return False
        dtype = step.results[0].space.dtype
        if dtype.kind != "f":
            if name.startswith("logical"):
                dtype = _FLOAT64
            else:
                dtype = np.result_type(
                    *[v.kind(0) if v.kind in (int, float) else v.space.dtype for v in operands]
                )
            if dtype.kind != "f" or step.results[0].space.dtype != _BOOL:
                return False
        sources = [self.operand(value, dtype) for value in operands]
        exponent = operands[1].uniform if name == "power" else None
        if exponent == 0.5 and operands[0].space.ndim and not operands[1].space.ndim:
            self.emit("sqrt", self.result(step), sources[0])  # as NumPy does; it differs from pow at -inf
        elif exponent is not None and _is_easy_power(exponent):
            self.easy_power(self.result(step), sources[0], float(exponent))
        else:
            self.emit(name, self.result(step), *sources)
        return True

    def operand(self, value: Value, dtype: np.dtype) -> Ref:
        """An operand, rounded as NumPy rounds a Python number that meets float32."""
        if value.kind in (int, float):
            if value.constant is not None:
                return self.number(value.constant, dtype)
            if dtype == _FLOAT32:
                return self.emit("copy", Ref.new((), dtype), self.ref(value))
        return self.ref(value)

    def easy_power(self, target: Ref, base: Ref, exponent: float) -> None:
        """A small whole or half power by multiplication, which is ten times as fast as `pow`."""

        def then(name: str, *sources: Ref) -> Ref:
            return self.emit(name, Ref.new(base.shape, _FLOAT64), *sources)

        whole, half = divmod(abs(exponent), 1)
        factors, square = [then("root", base)] if half else [], then("absolute", base) if half else base
        for place in range(int(whole).bit_length()):
            square = then("square", square) if place else square
            factors += [square] * (int(whole) >> place & 1)
        product = factors[0]
        for factor in factors[1:]:
            product = then("multiply", product, factor)
        self.emit("reciprocal" if exponent < 0 else "copy", target, product)

    def cast(self, step: Instruction) -> bool:
        native = self._moves_natively(step)
        if native:
            self.emit("copy", self.result(step), self.ref(step.operands[0]))
        return native

    def guard(self, step: Instruction) -> bool:
        value, expected = step.operands
        if value.space.ndim or value.space.dtype != _BOOL:
            return False
        self.emit("copy", self.ref(value), self.ref(expected), mode="guard")
        return True

    # Views cost nothing.

    def view(self, step: Instruction) -> bool:
        primitive, (value,), source = step.primitive, step.results, self.ref(step.operands[0])
        if len(step.operands) > 1:
            return False
        if primitive is indexing.take:
            ref = source.part(step.options["index"])
        elif primitive is shapes.transpose:
            ref = source.select(step.options["axes"])
        elif primitive is shapes.broadcast:
            ref = source.broadcast(value.space.shape)
        elif primitive is shapes.reshape:
            ref = self.reshaped(source, value.space.shape)
        else:
            ref = source
        if (primitive is shapes.copy or value.kind is not np.ndarray) and self.would_pin(step, ref.buffer):
            ref = self.copied(ref)
        self.refs[value] = ref
        if ref.buffer is source.buffer:
            views = self.views.setdefault(ref.buffer, {})
            views[step.operands[0]] = views[value] = None
        return True

    def would_pin(self, step: Instruction, buffer: Buffer) -> bool:
        """Whether a small result, as a view, would keep alive a large buffer that NumPy would have freed."""
        (operand,), (value,) = step.operands, step.results
        is_small = 64 * value.space.size < buffer.size and buffer.data is None and buffer not in self.fixed
        return is_small and self.last_read.get(value, 0) > self.last_read[operand]

    def reshaped(self, ref: Ref, shape: Shape) -> Ref:
        if [n for n in ref.shape if n != 1] == [n for n in shape if n != 1]:
            axes = iter([axis for axis, length in enumerate(ref.shape) if length != 1])
            return ref.select([None if length == 1 else next(axes) for length in shape])
        ref = ref if ref.is_dense else self.copied(ref)
        return Ref(ref.buffer, ref.offset, shape, dense_strides(shape))

    # Writes and joins are copies into parts of a buffer.

    def _moves_natively(self, step: Instruction) -> bool:
        return _is_native(*step.operands, *step.results) and step.results[0].space.dtype != _INT64

    def write(self, step: Instruction) -> bool:
        if len(step.operands) > 2 or not self._moves_natively(step):
            return False
        target = self.writable(step).part(step.options["index"])
        source = self.ref(step.operands[1])
        self.emit("copy", target, source, mode="=" if step.primitive is indexing.put else "+=")
        return True

    def join(self, step: Instruction) -> bool:
        if not self._moves_natively(step):
            return False
        target, start = self.result(step), 0
        for position, value in enumerate(step.operands):
            if step.primitive is shapes.stack:
                place: tuple = (position,)
            else:
                axis = step.options["axis"]
                place = (slice(None),) * axis + (slice(start, start := start + value.space.shape[axis]),)
            self.emit("copy", target.part(place), self.ref(value))
        return True

    def roll(self, step: Instruction) -> bool:
        if not self._moves_natively(step):
            return False
        source, target, axis = self.ref(step.operands[0]), self.result(step), step.options["axis"]
        length, before = target.shape[axis], (slice(None),) * axis
        shift = step.options["shift"] % (length or 1)
        for to, of in (
            (slice(shift), slice(length - shift, None)),
            (slice(shift, None), slice(length - shift)),
        ):
            self.emit("copy", target.part((*before, to)), source.part((*before, of)))
        return True

    # Reductions and small products add into a target that has a stride of 0.

    def reduce(self, step: Instruction) -> bool:
        (value,), (mode, start) = step.operands, _REDUCTIONS[step.primitive]
        is_count = value.space.dtype == _BOOL and mode == "+="
        if not _is_native(value, *step.results) or not (value.space.dtype.kind == "f" or is_count):
            return False
        result = self.result(step)
        # A running total in float32 would soon be too large to notice its terms.
        widens = mode == "+=" and result.buffer.dtype == _FLOAT32
        target = self.emit("copy", Ref.new(result.shape, _FLOAT64) if widens else result, self.number(start))
        kept = iter(range(len(target.shape)))
        spread = target.select(
            [None if k in step.options["axis"] else next(kept) for k in range(value.space.ndim)]
        )
        self.emit("copy", spread.broadcast(value.space.shape), self.ref(value), mode=mode)
        if widens:
            self.emit("copy", result, target)
        return True

    def matmul(self, step: Instruction) -> bool:
        space, depth = step.results[0].space, step.operands[0].space.shape[-1]
        count, largest = space.size * depth, max(value.space.size for value in step.operands)
        # A huge matrix times a vector goes at the speed of memory, and gains from fusion with its neighbours.
        suits_us = count <= _SMALL_PRODUCT or _BEYOND_THE_CACHE <= count <= largest
        if space.dtype != _FLOAT64 or not suits_us or space.ndim > MOST_AXES - 3:
            return False
        if not _is_native(*step.operands):
            return False
        a, b = map(self.ref, step.operands)
        out = self.emit("copy", self.result(step), self.number(0.0))
        if len(b.shape) == 1:
            b, out = b.part((..., None)), out.part((..., None))
        if len(a.shape) == 1:
            a, out = a.part((None, ...)), out.part((..., None, slice(None)))
        # out[..., i, j] += a[..., i, k] * b[..., k, j], over the axes i, k, j.
        out = out.part((..., None, slice(None))).broadcast((*out.shape[:-1], depth, out.shape[-1]))
        self.emit(
            "multiply", out, a.part((..., None)), b.part((..., None, slice(None), slice(None))), mode="+="
        )
        return True


def _is_easy_power(exponent: Any) -> bool:
    """Each product may lose half a unit in the last place, which limits the exponent."""
    return 0 < abs(exponent) <= 8 and float(2 * float(exponent)).is_integer()


_RULES: dict[Primitive, Callable[[_Lowering, Instruction], bool]] = {
    **dict.fromkeys(_VIEWS, _Lowering.view),
    **dict.fromkeys((indexing.put, indexing.add_at), _Lowering.write),
    **dict.fromkeys((shapes.concatenate, shapes.stack), _Lowering.join),
    **dict.fromkeys(_REDUCTIONS, _Lowering.reduce),
    shapes.cast: _Lowering.cast,
    shapes.roll: _Lowering.roll,
    products.matmul: _Lowering.matmul,
    guard: _Lowering.guard,
}
