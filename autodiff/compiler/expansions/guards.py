"""A guard that none of many truths holds, as a guard on each where it is made, so that none is stored."""

from autodiff.compiler.program import Instruction, Program, Value, guard

_FEWEST = 32


def split_guards(program: Program) -> Program:
    parts: dict[Value, list[Value]] = {}
    for step in program.instructions:
        is_or = step.primitive.name in ("logical_or", "bitwise_or") and not step.primitive.opaque
        if is_or and all(value.space.dtype == bool and not value.space.ndim for value in step.operands):
            parts[step.results[0]] = list(step.operands)
    if len(parts) < _FEWEST:
        return program
    made = {value for step in program.instructions for value in step.results}
    expected: dict[Value, Value] = {}  # False, for each truth that is to be guarded
    instructions = []
    for step in reversed(program.instructions):
        for value in [value for value in step.results if value in expected]:
            if value in parts and made.issuperset(parts[value]):
                expected |= dict.fromkeys(parts[value], expected[value])
            else:
                instructions.append(Instruction(guard, [value, expected[value]], {}, []))
        if step.primitive is guard and step.operands[0] in parts and step.operands[1].constant == 0:
            expected[step.operands[0]] = step.operands[1]
        else:
            instructions.append(step)
    return Program(program.inputs, instructions[::-1], program.outputs)
