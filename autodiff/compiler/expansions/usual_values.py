"""The rules take care over infinities and over extreme sizes. Kernels may assume that there are none.

Each assumption is checked, at less cost than the care that it saves.
"""

from collections.abc import Iterator

from autodiff.compiler.expansions.terms import Code
from autodiff.compiler.operations import FLOAT64, MOST_AXES, STORED
from autodiff.compiler.program import Instruction, Program, Value
from autodiff.core.primitive import Primitive
from autodiff.primitives import indexing, shapes
from autodiff.primitives.elementwise import add, divide, multiply, negative, subtract, where
from autodiff.primitives.kinds import Elementwise, chain
from autodiff.primitives.norms import euclidean_norm, norm_scale, p_norm
from autodiff.primitives.products import einsum, matmul
from autodiff.primitives.reductions import cumsum, sum_

_FEWEST = 500  # elements; the gain on fewer is lost in the cost of a call
_ORDINARY = 1e100
_LARGE = 1 << 15  # elements, from which one more pass over an array is worth avoiding
_ASSEMBLING = {
    indexing.add_at,
    shapes.copy,
    shapes.reshape,
    shapes.transpose,
    shapes.concatenate,
    shapes.stack,
}
_LINEAR: set[Primitive] = {
    *_ASSEMBLING,
    indexing.take,
    indexing.put,
    shapes.broadcast,
    shapes.roll,
    shapes.cast,
}
_LINEAR |= {add, subtract, negative, multiply, chain, matmul, einsum, sum_, cumsum}
_LINEAR_IN: dict[Primitive, tuple[int, ...]] = {divide: (0,), where: (1, 2)}


def without_norm_scales(program: Program) -> Program:
    """The slope of a Euclidean norm without the scaling that keeps its squares in range."""
    code = Code()
    for step in program.instructions:
        if step.primitive not in (norm_scale, p_norm) or step.options["p"] != 2:
            code.instructions.append(step)
        elif step.primitive is p_norm:  # as the value has it, so that the two can be one
            code.instructions.append(
                Instruction(euclidean_norm, step.operands, {"axis": step.options["axis"]}, step.results)
            )
        elif (space := step.results[0].space).dtype == FLOAT64 and space.size >= _FEWEST:
            scale = code.call(norm_scale, step.operands, space.shape, **step.options)
            code.require((scale > 1 / _ORDINARY) & (scale < _ORDINARY))
            one = code.term(1.0).value
            code.instructions.append(
                Instruction(shapes.broadcast, [one], {"shape": space.shape}, step.results)
            )
        else:
            code.instructions.append(step)
    return Program(program.inputs, code.instructions, program.outputs)


def with_weak_zeros(program: Program) -> tuple[Program, set[Value]]:
    """The chain rule's products as plain ones. It also gives the Values whose NaNs would be noticed.

    `chain` differs from `multiply` only where that gives NaN, and looking for one costs more than a product.
    But derivatives go through linear operations, which never hide a NaN. So it is enough to look at the end.
    """
    makers: dict[Value, Instruction] = {}  # of the Values that may hold a NaN in place of a zero
    code, checked, products = Code(), dict[Value, float](), 0

    def check(values: list[Value]) -> None:
        for value in [part for whole in values if whole in makers for part in _parts(whole, makers)]:
            if value not in checked:
                is_cheap = value.space.size < _LARGE or isinstance(makers[value].primitive, Elementwise)
                checked[value] = value.space.size * (0.5 if is_cheap else 1.5)
                total = code.call(sum_, [value], (), axis=tuple(range(value.space.ndim)))
                code.assume(code.apply("isfinite", total))

    for step in program.instructions:
        linear = _linear_operands(step)
        is_tainted = not makers.keys().isdisjoint(step.operands)
        if is_tainted:
            check([value for k, value in enumerate(step.operands) if k not in linear])
        if step.primitive is chain and linear:
            step = Instruction(multiply, step.operands, {}, step.results)
            products += step.results[0].space.size
            makers[step.results[0]] = step
        elif is_tainted and any(value in makers for k, value in enumerate(step.operands) if k in linear):
            makers[step.results[0]] = step
        code.instructions.append(step)
    check(program.outputs)
    if products < max(_FEWEST, sum(checked.values())):
        return program, set()
    return Program(program.inputs, code.instructions, program.outputs), set(makers)


def _linear_operands(step: Instruction) -> range | tuple[int, ...]:
    """The positions of the operands from which a NaN reaches every result that depends on it."""
    primitive = step.primitive
    spaces = [value.space for value in step.results]
    if len(spaces) != 1 or spaces[0].dtype not in STORED[:2] or spaces[0].ndim > MOST_AXES:
        return ()
    if primitive in _LINEAR:
        return range(len(step.operands))
    return _LINEAR_IN.get(primitive, ())


def _parts(value: Value, makers: dict[Value, Instruction]) -> list[Value]:
    """What to check in place of a Value. A large array's few parts can be checked while they are made."""

    def split(whole: Value, depth: int) -> Iterator[Value]:
        if makers[whole].primitive not in _ASSEMBLING or not depth:
            yield whole
            return
        for operand in makers[whole].operands:
            yield from split(operand, depth - 1) if operand in makers else ()

    parts = [*dict.fromkeys(split(value, 6))] if value.space.size >= _LARGE else [value]
    return parts if sum(part.space.size for part in parts) <= 2 * value.space.size else [value]
