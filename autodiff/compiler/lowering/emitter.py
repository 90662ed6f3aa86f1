"""The statements made so far, and where in memory each Value of the Program is."""

from math import prod
from typing import Any

import numpy as np

from autodiff.compiler.lowering.halos import find_halos, with_room
from autodiff.compiler.operations import (
    BOOL,
    FLOAT32,
    FLOAT64,
    MOST_AXES,
    STORED,
    Buffer,
    Call,
    Ref,
    Statement,
)
from autodiff.compiler.planning.calls import TAKEN_OVER
from autodiff.compiler.program import Instruction, Program, Value
from autodiff.core.snapshots import same_bits
from autodiff.core.spaces import Space
from autodiff.primitives import shapes
from autodiff.primitives.kinds import Elementwise


def is_native(*values: Value) -> bool:
    return all(value.space.dtype in STORED and value.space.ndim <= MOST_AXES for value in values)


class Emitter:
    """What the rules write to. Each emits the statements for one instruction, or returns False."""

    def __init__(self, program: Program, for_kernels: bool, may_assume: bool) -> None:
        self.for_kernels, self.may_assume, self.has_assumed = for_kernels, may_assume, False
        self.bounds: dict[Buffer, float] = {}  # on the size of the integers in some buffers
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
        self.deferred: dict[Value, Instruction] = {}  # the products that are made where they are added
        self.tables: dict[tuple, Ref] = {}
        self.halos = find_halos(program)
        self.rooms: dict[Value, tuple[Ref, set[int]]] = {}  # places with a halo, and the axes yet to fill

    def ref(self, value: Value) -> Ref:
        if value not in self.refs:
            space = value.space
            if value.uniform is not None:
                self.refs[value] = self.number(value.uniform, space.dtype).broadcast(space.shape)
            else:
                self.refs[value] = self.stored(value.constant)
        return self.refs[value]

    def stored(self, constant: np.ndarray) -> Ref:
        """A constant in the order that it has, so that a matrix and its transpose can share one buffer."""
        order = sorted(range(constant.ndim), key=lambda axis: -abs(constant.strides[axis]))
        if not constant.transpose(order).flags.c_contiguous:
            order.sort()
        return self.table(constant.transpose(order)).select([order.index(axis) for axis in range(len(order))])

    def number(self, number: Any, dtype: np.dtype = FLOAT64) -> Ref:
        data = np.array(number, dtype)
        key = (dtype, data.tobytes())
        if key not in self.numbers:
            self.numbers[key] = Ref.of(data)
        return self.numbers[key]

    def table(self, data: np.ndarray) -> Ref:
        """A constant in C order, in one buffer with those that equal it."""
        data = np.require(data, requirements=("C", "A"))
        key = (data.shape, data.dtype, data.reshape(-1)[:: data.size // 64 + 1].tobytes())
        known = self.tables.get(key)
        if known is None or not same_bits(known.buffer.data, data):
            known = self.tables[key] = Ref.of(data)
        return known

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

    def assume(self, truths: Ref) -> None:
        """Leave the call to the first tier unless all of these hold."""
        zero, self.has_assumed = self.number(0.0), True
        strays = self.emit("copy", Ref.new((), FLOAT64), zero)
        self.emit("logical_not", strays.broadcast(truths.shape), truths, mode="+=")
        self.emit("assumption", strays, zero, mode="guard")

    def result(self, step: Instruction) -> Ref:
        (value,) = step.results
        if value in self.halos and isinstance(step.primitive, Elementwise):
            return self.make_room(value)
        ref = self.refs[value] = Ref.new(value.space.shape, value.space.dtype)
        return ref

    def make_room(self, value: Value) -> Ref:
        """Give a Value a new place, with room for its halo."""
        ref = self.refs[value] = with_room(value, self.halos[value])
        self.rooms[value] = ref, set(self.halos[value])
        return ref

    def copied(self, ref: Ref) -> Ref:
        target = Ref.new(ref.shape, ref.buffer.dtype)
        # An int64 would lose digits on its way through a float64.
        if ref.buffer.dtype in (FLOAT64, FLOAT32, BOOL) and len(ref.shape) <= MOST_AXES:
            return self.emit("copy", target, ref)
        source = Value(Space(ref.shape, ref.buffer.dtype), np.ndarray)
        self.steps.append(Call(Instruction(shapes.copy, [source], {}, [source]), (ref,), (target,)))
        return target

    def writable(self, step: Instruction, position: int = 0) -> Ref:
        """The buffer for the result of a write: it holds one operand, and nothing yet to be read.

        Either that operand moves to a new buffer, or the views that are still needed move out of its way,
        whichever copies less. So a loop that fills an array from its own elements takes linear time.
        """
        others = list(step.operands)
        base = others.pop(position)
        others += [
            factor for value in others if value in self.deferred for factor in self.deferred[value].operands
        ]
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
        self.bounds.pop(ref.buffer, None)
        return ref

    def call(self, step: Instruction) -> None:
        target = self.writable(step) if step.primitive.in_place else None
        takes_refs = step.primitive in TAKEN_OVER
        operands = [
            self.ref(value) if takes_refs or value.constant is None else None for value in step.operands
        ]
        if target is None:
            self.refs.update((value, Ref.new(value.space.shape, value.space.dtype)) for value in step.results)
        else:
            operands[0] = target
        self.steps.append(Call(step, tuple(operands), tuple([self.refs[value] for value in step.results])))
