"""The loops and branches of a Program, as statements that a pass can read and replace.

The statements work on single numbers. A `Var` is set once, and all that changes lives in a `Memory`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autodiff.compiler.loops.builder import Builder
from autodiff.compiler.loops.operations import COMPARISONS, is_native
from autodiff.compiler.loops.primitive import Nest
from autodiff.compiler.loops.statements import (
    Block,
    Call,
    Check,
    If,
    Let,
    Load,
    Loop,
    Memory,
    Operand,
    Routine,
    Statement,
    Store,
    Var,
    blocks_of,
    kind_of,
    operands_of,
    walk,
)
from autodiff.compiler.program import Instruction, Value, guard
from autodiff.compiler.tracing import Trace
from autodiff.core.errors import user_line
from autodiff.core.primitive import REGISTRY, settle
from autodiff.core.progenitor import isolated
from autodiff.core.spaces import space_of
from autodiff.primitives.indexing import take
from autodiff.transforms.arguments import Function, check_function, name_of

__all__ = [
    "Call",
    "Check",
    "If",
    "Let",
    "Load",
    "Loop",
    "Memory",
    "Routine",
    "Store",
    "Var",
    "compute",
    "routine_of",
    "walk",
]


def routine_of(instruction: Instruction) -> Routine | None:
    """The statements of an instruction that is a loop or a branch, or None for any other."""
    nest = instruction.options.get("nest")
    return nest.routine if isinstance(nest, Nest) else None


def is_native_loop(instruction: Instruction) -> bool:
    """Whether it is a loop that calls no Python."""
    routine = routine_of(instruction)
    return routine is not None and not any(type(s) is Call for s in walk(routine.body))


def compute(result: Var, function: Function, *operands: Operand) -> list[Statement]:
    """Statements that set `result` to ``function(*operands)``, which is elementwise NumPy on numbers."""
    check_function(function, "compute")
    statements = _computed(result, function, operands, name_of(function))
    if statements is None:
        raise TypeError(f"{name_of(function)} must return a number ({user_line()}).")
    return statements


def _computed(result: Var, function: Function, operands: Sequence[Operand], name: str) -> Any:
    """As `compute`, but None if the function returns NotImplemented."""
    with isolated(), Trace() as trace, np.errstate(all="ignore"):
        nodes = [trace.input(np.asarray(x.kind(0.5))[()]) if type(x) is Var else x for x in operands]
        if (out := function(*nodes)) is NotImplemented:
            return None
        trace.output(settle(out))
    program, builder = trace.program, Builder()
    known: dict[Value, Operand] = dict(zip(program.inputs, [x for x in operands if type(x) is Var]))

    def operand(value: Value) -> Operand:
        if value.space.ndim or value.space.dtype.kind == "c":
            raise TypeError(f"Within a loop, {name} must work on single real numbers ({user_line()}).")
        return known[value] if value in known else np.asarray(value.constant).item()

    for step in program.instructions:
        if step.primitive is take and not step.options["index"]:
            known[step.results[0]] = operand(step.operands[0])
        elif is_native(step.primitive):
            arguments, dtype = map(operand, step.operands), step.options.get("dtype")
            known[step.results[0]] = builder.apply(step.primitive.name, *arguments, dtype=dtype)
        else:
            what = "a Python branch" if step.primitive is guard else step.primitive.name
            raise TypeError(
                f"Within a loop, {name} cannot use {what} ({user_line()}).\n"
                "Write it with elementwise NumPy functions, and np.where for a branch."
            )
    value = builder.convert(operand(program.outputs[0]), result.kind)
    return [*builder.block, Let(result, "same", (value,))]


def by_instructions(rule: Function) -> Callable[[Statement], Any]:
    """A rule for statements that shows each operation on floats to a rule for instructions."""

    def for_statement(s: Statement) -> Any:
        is_on_floats = type(s) is Let and float in map(kind_of, s.operands)
        if not (
            is_on_floats and s.operation in REGISTRY and (s.var.kind is float or s.operation in COMPARISONS)
        ):
            return NotImplemented
        values = [_value(x) for x in (s.var, *s.operands)]
        instruction = Instruction(REGISTRY[s.operation], values[1:], {}, values[:1])
        return (
            _computed(s.var, lambda *xs: rule(instruction, *xs), s.operands, name_of(rule)) or NotImplemented
        )

    return for_statement


def _value(x: Operand) -> Value:
    if type(x) is not Var:
        return Value.of(x)
    example = np.asarray(x.kind(0))[()]
    return Value(space_of(example), type(example))


def rewritten(nest: Nest, rule: Callable[[Statement], Any]) -> Nest:
    """A nest in which `rule` has replaced statements, inner ones first. The old one stays as it was."""

    def through(block: Block) -> Block:
        statements: Block = []
        for s in block:
            if type(s) is If:
                s = replace(s, then=through(s.then), otherwise=through(s.otherwise))
            else:
                s = replace(s, body=through(s.body)) if type(s) is Loop else replace(s)
            new = rule(s)
            if new is not NotImplemented and not isinstance(new, list | tuple):
                raise TypeError(
                    f"{name_of(rule)} must return a list of statements or NotImplemented, but it returned "
                    f"a {type(new).__name__} ({user_line()})."
                )
            statements += [s] if new is NotImplemented else new
        return statements

    body = through(nest.routine.body)
    _check_block(body, set())
    return Nest(replace(nest.routine, body=body), nest.budget)


def _check_block(block: Block, known: set[Var]) -> None:
    for s in block:
        if type(s) not in (Let, Load, Store, If, Loop, Check, Call):
            raise TypeError(f"A loop is made of statements, but a rule put in {s!r} ({user_line()}).")
        if any(type(x) is Var and x not in known for x in operands_of(s)):
            raise ValueError(f"A {type(s).__name__} uses a Var that nothing before it sets ({user_line()}).")
        for inner in blocks_of(s):
            _check_block(inner, known | {s.counter} if type(s) is Loop else set(known))
        if type(s) in (Let, Load, Loop):
            known.add(s.turns if type(s) is Loop else s.var)
