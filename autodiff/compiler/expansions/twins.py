"""Functions that share most of their work, such as the sine and the cosine of one angle, go side by side.

The second of a pair is mostly the slope of the first, which the backward pass would work out from the start.
"""

import numpy as np

from autodiff.compiler.program import Instruction, Program, Value
from autodiff.core.primitive import Primitive
from autodiff.primitives.elementwise import cosh, divide, square

tanh_slope = Primitive(lambda x: np.square(1 / np.cosh(x)), "tanh_slope", register=False)

_PAIRS = [("sin", "cos"), ("sinh", "cosh"), ("tanh", "tanh_slope")]
_FAMILY = {name: pair for pair in _PAIRS for name in pair}


def pair_twins(program: Program) -> Program:
    makers: dict[Value, Instruction] = {}
    families: dict[tuple, list[Instruction]] = {}
    groups: list[list[Instruction]] = []
    for step in program.instructions:
        if step.primitive is square:
            step = _as_tanh_slope(step, makers) or step
        makers |= dict.fromkeys(step.results, step)
        group: list[Instruction] = []
        if step.primitive.name in _FAMILY and not step.primitive.opaque:
            group = families.setdefault((_FAMILY[step.primitive.name], *step.operands), group)
        groups += [group] * (not group)
        group.append(step)
    return Program(program.inputs, [step for group in groups for step in group], program.outputs)


def _as_tanh_slope(step: Instruction, makers: dict[Value, Instruction]) -> Instruction | None:
    """The instruction for ``(1 / cosh(x)) ** 2``, if that is what this squares."""
    quotient = makers.get(step.operands[0])
    if not quotient or quotient.primitive is not divide or quotient.operands[0].uniform != 1:
        return None
    below, space = makers.get(quotient.operands[1]), step.results[0].space
    if below and below.primitive is cosh and below.operands[0].space == space and space.dtype.char in "df":
        return Instruction(tanh_slope, below.operands, {}, step.results)
    return None
