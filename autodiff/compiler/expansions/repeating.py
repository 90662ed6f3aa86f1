"""A large array that is a few steps of arithmetic on small ones is worked out again, rather than stored.

The differences between all pairs of points are such an array. Its readers share a copy unless a sum or the
like comes between them, since only then are they in different nests.
"""

from autodiff.compiler.expansions.terms import new_value
from autodiff.compiler.program import Instruction, Program, Value
from autodiff.primitives.elementwise import add, multiply, negative, subtract
from autodiff.primitives.kinds import Elementwise
from autodiff.primitives.reductions import max_, min_, sum_

_SMALLEST, _SHARE, _MOST_STEPS = 8192, 4, 3  # elements; how much smaller its sources must be; operations
_CHEAP = (add, subtract, multiply, negative)


def repeat_cheap_work(program: Program) -> Program:
    recipes: dict[Value, tuple[Instruction, int]] = {}  # with the number of steps
    stages: dict[Value, int] = {}  # the most reductions and products on the way to each Value
    copies: dict[tuple[Value, int], Value] = {}
    instructions: list[Instruction] = []

    def at_stage(value: Value, stage: int) -> Value:
        if value not in recipes or stages[value] == stage:
            return value
        if (value, stage) not in copies:
            step, copies[value, stage] = recipes[value][0], new_value(value.space.shape, value.space.dtype)
            operands = [at_stage(operand, stage) for operand in step.operands]
            instructions.append(Instruction(step.primitive, operands, {}, [copies[value, stage]]))
        return copies[value, stage]

    for step in program.instructions:
        stage = max([stages.get(value, 0) for value in step.operands], default=0)
        is_reduction = step.primitive in (sum_, max_, min_) or step.primitive.name in ("matmul", "einsum")
        stages |= dict.fromkeys(step.results, stage + is_reduction)
        if isinstance(step.primitive, Elementwise) and (size := step.results[0].space.size) >= _SMALLEST:
            large = {value for value in step.operands if _SHARE * value.space.size > size}
            if step.primitive in _CHEAP and large <= recipes.keys():
                if (count := 1 + sum(recipes[value][1] for value in large)) <= _MOST_STEPS:
                    recipes[step.results[0]] = step, count
            operands = [
                at_stage(value, stage) if value.space.size == size else value for value in step.operands
            ]
            if operands != list(step.operands):
                step = Instruction(step.primitive, operands, step.options, step.results)
        instructions.append(step)
    return Program(program.inputs, instructions, program.outputs)
