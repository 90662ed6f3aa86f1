"""Passes over a Program. Each takes one and returns another that gives the same outputs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.compiler.program import Instruction, Program, Value, guard
from autodiff.primitives.elementwise import divide, multiply, negative, power
from autodiff.primitives.indexing import add_at, put, take
from autodiff.primitives.kinds import Elementwise, Linear, Multilinear, chain
from autodiff.primitives.reductions import max_, min_

Rewrite = Callable[[Instruction], Instruction | Sequence[Value]]


def rewrite(program: Program, rule: Rewrite) -> Program:
    """Let `rule` replace each instruction by another, or by Values that stand for its results."""
    renamed: dict[Value, Value] = {}
    kept = []
    for step in program.instructions:
        if not renamed.keys().isdisjoint(step.operands):
            operands = [renamed.get(value, value) for value in step.operands]
            step = Instruction(step.primitive, operands, step.options, step.results)
        outcome = rule(step)
        if type(outcome) is Instruction:
            kept.append(outcome)
        else:
            renamed.update(zip(step.results, outcome, strict=True))  # type: ignore[arg-type]
    return Program(program.inputs, kept, [renamed.get(value, value) for value in program.outputs])


def fold_constants(program: Program) -> Program:
    """Compute now what depends on constants alone, and drop arithmetic that a constant makes idle."""

    def fold(step: Instruction) -> Instruction | Sequence[Value]:
        constants = [value.constant is not None for value in step.operands]
        if not any(constants):
            return step
        if all(constants) and not (_has_effect(step) or step.primitive.in_place):
            with np.errstate(all="ignore"):
                return [Value.of(result) for result in Program([], [step], list(step.results))()]
        return _simplify(step) if step.primitive in _NEUTRAL else step

    return rewrite(program, fold)


# The constant that leaves the other operand as it is, on the left and on the right. x + 0 is missing
# because it turns -0.0 into 0.0.
_NEUTRAL: dict[Any, tuple[Any, Any]] = {multiply: (1, 1), chain: (1, 1), divide: (None, 1), power: (None, 1)}


def _simplify(step: Instruction) -> Instruction | Sequence[Value]:
    (result,) = step.results
    for side, neutral in enumerate(_NEUTRAL[step.primitive]):
        number, other = step.operands[side].uniform, step.operands[1 - side]
        if number is None or result.space.dtype.kind != "f":
            continue
        if other.space == result.space and other.kind is result.kind:
            if number == neutral:
                return [other]
            if number == -1 and step.primitive in (multiply, chain):
                return Instruction(negative, [other], {}, step.results)
        if step.primitive is chain and _is_ordinary(number, result.space.dtype):
            return Instruction(multiply, step.operands, {}, step.results)  # no zero meets an infinity
    return step


def _is_ordinary(number: Any, dtype: np.dtype) -> bool:
    """Whether a number stays finite and nonzero in a dtype."""
    limits = np.finfo(dtype)
    return float(limits.tiny) < abs(float(number)) < float(limits.max)


def _key(option: Any) -> Any:
    """Equal only for options that mean the same. `==` confuses 1 with True, and `repr` shortens arrays."""
    kind = type(option)
    if kind is tuple or kind is list:
        return kind, *map(_key, option)
    if kind is int or kind is str:
        return option
    is_spelled_out = isinstance(option, (bool, float, complex, slice, np.number, np.dtype))
    return kind, repr(option) if is_spelled_out else id(option)


def share_common_subexpressions(program: Program) -> Program:
    """Compute only once what is computed twice from the same operands."""
    seen: dict[tuple, Sequence[Value]] = {}

    def share(step: Instruction) -> Instruction | Sequence[Value]:
        if step.primitive.opaque:
            return step
        operands = [frozenset(step.operands)] if step.primitive.name == "equal" else step.operands
        key = (step.primitive, *operands, _key([*step.options.items()]) if step.options else None)
        earlier = seen.setdefault(key, step.results)
        return step if earlier is step.results else earlier

    return rewrite(program, share)


def remove_dead_code(program: Program) -> Program:
    """Drop the instructions that no output needs, unless they can be noticed in some other way."""
    live, kept = set(program.outputs), []
    for step in reversed(program.instructions):
        if not live.isdisjoint(step.results) or _has_effect(step):
            live.update(step.operands)
            kept.append(step)
    return Program(program.inputs, kept[::-1], program.outputs)


def _has_effect(step: Instruction) -> bool:
    """Whether an instruction may raise, or have a shape that depends on the data, which acts as a guard."""
    primitive = step.primitive
    if primitive.opaque:
        return True
    if primitive is take or primitive is put or primitive is add_at:
        return any(index.constant is None for index in step.operands[primitive.operands :])
    if primitive is power and step.results[0].space.dtype.kind == "i":
        return True  # NumPy refuses a negative exponent
    if isinstance(primitive, (Elementwise, Linear, Multilinear)) or primitive in (max_, min_):
        return False
    return primitive is guard or not isinstance(primitive.function, np.ufunc)


def simplify(program: Program) -> Program:
    """All the passes of this module, in their best order."""
    return remove_dead_code(share_common_subexpressions(fold_constants(program)))
