"""Less arithmetic for the same result: broadcasts and signs come late, and factors leave their sums."""

import numpy as np

from autodiff.compiler.expansions.terms import new_value
from autodiff.compiler.operations import FLOAT64, Shape
from autodiff.compiler.program import Instruction, Program, Value
from autodiff.core.primitive import Primitive
from autodiff.primitives import shapes
from autodiff.primitives.elementwise import (
    add,
    divide,
    multiply,
    negative,
    subtract,
    where,
)
from autodiff.primitives.kinds import chain
from autodiff.primitives.reductions import sum_

_ARITHMETIC = (add, subtract, multiply, divide, chain, negative, where)
_RULED = {*_ARITHMETIC, sum_, shapes.roll}
_SHORTEST_SUM = 4
_ZERO = Value.of(np.float64(0.0))


def rearrange(program: Program, checked: set[Value]) -> Program:
    """Rounding and overflow may change only in the `checked` Values, which are assumed to be finite."""
    writer = _Writer(checked)
    for step in program.instructions:
        writer.write(step)
    return Program(program.inputs, writer.instructions, program.outputs)


class _Writer:
    """What a rule leaves unread is dead code, for a later pass to drop."""

    def __init__(self, checked: set[Value]) -> None:
        self.checked = checked
        self.instructions: list[Instruction] = []
        self.makers: dict[Value, Instruction] = {}
        self.numbers: dict[Value, Value] = {}  # for each constant array, itself or the number that fills it

    def write(self, step: Instruction) -> None:
        if step.primitive in _RULED and step.results[0].space.dtype == FLOAT64:
            for rule in (self._without_broadcasts, self._without_signs, self._factored):
                if better := rule(step):
                    return self.write(better)
        self.instructions.append(step)
        self.makers |= dict.fromkeys(step.results, step)

    def _new(self, primitive: Primitive, operands: list[Value], shape: Shape, /, **options: object) -> Value:
        self.write(Instruction(primitive, operands, options, [result := new_value(shape)]))
        return result

    def _before(self, primitive: Primitive, value: Value) -> Value:
        """The operand from which `primitive` made a Value, or else that Value."""
        step = self.makers.get(value)
        is_made = step and step.primitive is primitive and step.operands[0].space.dtype == FLOAT64
        return step.operands[0] if step and is_made and step.operands[0].kind is not float else value

    def _narrowed(self, value: Value) -> Value:
        if value.constant is None or value.space.size < 2 or value.space.dtype != FLOAT64:
            return self._before(shapes.broadcast, value)
        if value not in self.numbers:
            bits = value.constant.view(np.int64)
            is_uniform = bits.flat[0] == bits.flat[-1] and np.all(bits == bits.flat[0])
            self.numbers[value] = Value.of(value.constant.flat[0]) if is_uniform else value
        return self.numbers[value]

    def _without_broadcasts(self, step: Instruction) -> Instruction | None:
        whole = step.results[0].space.shape
        if step.primitive not in _ARITHMETIC or not whole:
            return None
        operands = [self._narrowed(value) for value in step.operands]
        if operands == list(step.operands):
            return None
        shape = np.broadcast_shapes(*[value.space.shape for value in operands])
        if shape == whole:
            return Instruction(step.primitive, operands, {}, step.results)
        narrow = self._new(step.primitive, operands, shape)
        return Instruction(shapes.broadcast, [narrow], {"shape": whole}, step.results)

    def _without_signs(self, step: Instruction) -> Instruction | None:
        primitive, results, shape = step.primitive, step.results, step.results[0].space.shape
        for position, value in [*enumerate(step.operands)][::-1]:
            positive, other = self._before(negative, value), step.operands[position - 1]
            if positive is value:
                continue
            if primitive is add or (primitive is subtract and position):
                return Instruction(subtract if primitive is add else add, [other, positive], {}, results)
            if primitive is multiply and other.constant is not None and not other.space.ndim:
                return Instruction(multiply, [positive, Value.of(-np.float64(other.constant))], {}, results)
            if primitive is shapes.roll:
                return Instruction(
                    negative, [self._new(primitive, [positive], shape, **step.options)], {}, results
                )
            if primitive is sum_:  # a sum is never -0.0
                total = self._new(sum_, [positive], shape, **step.options)
                return Instruction(subtract, [_ZERO, total], {}, results)
        return None

    def _factored(self, step: Instruction) -> Instruction | None:
        """A sum of products or quotients, with a factor that is the same in all its terms."""
        terms = step.operands[0]
        if step.primitive is not sum_ or terms not in self.checked:
            return None
        product, axes, shape = self.makers[terms], step.options["axis"], step.results[0].space.shape
        if product.primitive not in (multiply, divide) or terms.space.size < _SHORTEST_SUM * np.prod(shape):
            return None
        for rest, factor in (product.operands, product.operands[::-1])[
            : 1 if product.primitive is divide else 2
        ]:
            lengths = (1,) * (terms.space.ndim - factor.space.ndim) + factor.space.shape
            if (
                rest.space == terms.space
                and factor.space.dtype == FLOAT64
                and all(lengths[k] == 1 for k in axes)
            ):
                kept = tuple([n for k, n in enumerate(lengths) if k not in axes])
                factor = (
                    self._new(shapes.reshape, [factor], kept, shape=kept) if factor.space.ndim else factor
                )
                total = self._new(sum_, [rest], shape, **step.options)
                return Instruction(product.primitive, [total, factor], {}, step.results)
        return None
