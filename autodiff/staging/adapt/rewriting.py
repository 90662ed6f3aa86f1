"""A copy of some code in which calls, attributes and operators go through hooks.

So ``f(x.a + y)`` becomes ``hooks.callee(f)(hooks.binary(hooks.attribute(x, "a"), y, "+"))``. The work is
done on bytecode, since source may be missing, as at a prompt, or may have changed since it was imported.
"""

import dis
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from autodiff.fastpath.adapted_scalars import SYMBOLS, Expression
from autodiff.staging.adapt.assembly import Operation, assemble, handlers, instructions

NEWEST_PYTHON = (3, 15)

# A call has two slots beneath its arguments: the callable, and a first argument or a NULL.
NULL_IS_BENEATH = sys.version_info < (3, 13)
PUSH_NULL = [("PUSH_NULL", 0), ("SWAP", 2)] if NULL_IS_BENEATH else [("PUSH_NULL", 0)]
"""Makes the value on top of the stack ready to be called."""

POP = ("POP_TOP", 0)
_SUBSCRIPT = ("BINARY_SUBSCR", 0) if "BINARY_SUBSCR" in dis.opmap else ("BINARY_OP", 26)
_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
_UNARY = ("UNARY_POSITIVE", "FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC", "CONVERT_VALUE")
_ITERATIONS = ("UNPACK_SEQUENCE", "UNPACK_EX", "LIST_EXTEND")
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")
_LOADS = ("LOAD_FAST", "LOAD_CONST", "LOAD_SMALL_INT", "LOAD_DEREF", "LOAD_GLOBAL")
_EXTRA_STACK, _MOST_VALUES = 6, 12


def hook_for(function: Callable[[Any, Any], Any]) -> Any:
    """An object for which ``hook[operands]`` is ``function(hook, operands)``.

    Unlike a call, a subscript is alike on every version of Python. With a class of its own it is as quick.
    """
    return type("Hook", (), {"__slots__": (), "__getitem__": function})()


class Rewriter:
    """Makes the copy of `code`. `hooks` has the methods of `autodiff.staging.adapt.calls.Hooks`.

    Nested functions stay as they are until they are called, since they may outlive this call.
    """

    def __init__(self, code: CodeType, hooks: Any) -> None:
        self.code, self.hooks, self.constants = code, hooks, list(code.co_consts)
        self.listing = instructions(code)
        self._hooks: dict[tuple, Operation] = {}

    def run(self) -> CodeType:
        deeper = _calls_without_null(self.code, self.listing) if NULL_IS_BENEATH else set()
        replacements: dict[int, list[Operation]] = {}
        expressions = _expressions(self.code, self.listing) if self.hooks.fronts else {}
        previous = None
        start = None  # of the instructions that make up one call, which nothing may come between
        for offset, instruction in self.listing.items():
            start = offset if start is None else start
            if instruction.opname in _CALLS:
                before = self.before_call(instruction, offset in deeper or not NULL_IS_BENEATH)
                replacements[start] = [*before, unchanged(self.listing[start])]
            elif offset in expressions:
                replacements[offset] = self._evaluate(offset, *expressions[offset])
            elif self.hooks.fronts and (operations := self._of_module(instruction, previous)):
                replacements[offset] = operations
            elif operations := self.replace(instruction):
                replacements[offset] = operations
            if instruction.opname not in ("KW_NAMES", "PRECALL"):
                start = None
            previous = instruction
        size = (
            self.code.co_stacksize
            + _EXTRA_STACK
            + max([count for _, count in expressions.values()], default=0)
        )
        return assemble(self.code, replacements, co_consts=tuple(self.constants), co_stacksize=size)

    def load(self, value: Any) -> Operation:
        self.constants.append(value)
        return "LOAD_CONST", len(self.constants) - 1

    def apply(self, hook: str, count: int, *constants: Any) -> list[Operation]:
        """Replace the top `count` values of the stack with ``hook(*values, *constants)``."""
        has_front = hook in self.hooks.fronts
        if (key := (hook, *constants)) not in self._hooks:
            self._hooks[key] = self.load(self.hooks.hook(hook, constants))
        return [
            *[("BUILD_TUPLE", count)] * (count > 1 or not has_front),
            self._hooks[key],
            ("SWAP", 2),
            _SUBSCRIPT,
        ]

    def _evaluate(self, offset: int, expression: Expression, count: int) -> list[Operation]:
        if not count:
            return [("NOP", 0)]
        return [
            ("BUILD_TUPLE", count),
            self.load(self.hooks.arithmetic(expression, (self.code.co_qualname, offset))),
            ("SWAP", 2),
            _SUBSCRIPT,
        ]

    def _of_module(self, step: dis.Instruction, previous: dis.Instruction | None) -> list[Operation]:
        """An attribute of the global `math` or `np` needs no hook."""
        if previous is None or previous.opname != "LOAD_GLOBAL" or previous.argval not in ("math", "np"):
            return []
        if step.opname not in ("LOAD_ATTR", "LOAD_METHOD") or step.is_jump_target or (step.arg or 0) > 255:
            return []
        argument = (step.arg or 0) & (-1 if sys.version_info < (3, 12) else -2)  # not as a method
        return [("LOAD_ATTR", argument), *(PUSH_NULL if _loads_method(step) else [])]

    def apply_at(self, depth: int, hook: str) -> list[Operation]:
        """Replace one value in the stack with ``hook(value)``. The top is at depth 1."""
        swap = [("SWAP", depth)] if depth > 1 else []
        return [*swap, *self.apply(hook, 1), *swap]

    def before_call(self, call: dis.Instruction, is_in_lower_slot: bool) -> list[Operation]:
        """What runs when the callable and its arguments are on the stack."""
        unpacked = self.apply_at(arguments_of(call), "iterable") if call.opname == "CALL_FUNCTION_EX" else []
        return unpacked + self.apply_at(arguments_of(call) + 1 + is_in_lower_slot, "callee")

    def replace(self, instruction: dis.Instruction) -> list[Operation]:
        """What runs in place of any other instruction, or nothing if it stays."""
        name, null = instruction.opname, PUSH_NULL if _loads_method(instruction) else []
        if name in ("LOAD_ATTR", "LOAD_METHOD"):
            return [*self.apply("attribute", 1, instruction.argval), *null]
        if name == "LOAD_SUPER_ATTR":
            return [*self.apply("inherited", 3, instruction.argval), *null]
        if name == "STORE_ATTR":
            return [*self.apply("set_attribute", 2, instruction.argval), POP]
        if (name, instruction.arg or 0) == _SUBSCRIPT:
            return self.apply("item", 2)
        if name == "STORE_SUBSCR":
            return [*self.apply("set_item", 3), POP]
        if name == "BINARY_SLICE":
            return [("BUILD_SLICE", 2), *self.apply("item", 2)]
        if name == "STORE_SLICE":
            return [("BUILD_SLICE", 2), *self.apply("set_item", 3), POP]
        if name == "BINARY_OP":
            return self.apply("binary", 2, instruction.argrepr)
        if name in _UNARY or instruction.argrepr == "INTRINSIC_UNARY_POSITIVE":
            return [*self.apply_at(2 if _has_spec(instruction) else 1, "operand"), unchanged(instruction)]
        if name in ("COMPARE_OP", "CONTAINS_OP"):
            return [*self.apply("compared", 2), ("UNPACK_SEQUENCE", 2), unchanged(instruction)]
        if name == "UNARY_NEGATIVE":
            return self.apply("negative", 1)
        # With an argument, GET_ITER serves `yield from`.
        if name in _ITERATIONS or (name == "GET_ITER" and not instruction.arg):
            return [*self.apply("iterable", 1), unchanged(instruction)]
        return []


def _expressions(code: CodeType, listing: dict[int, dis.Instruction]) -> dict[int, tuple[Expression, int]]:
    """For the last operator of each arithmetic expression, that with its count of values. The rest count 0.

    An operator waits for the last one if only loads of variables and constants come between them.
    """
    targets = {step.argval for step in listing.values() if step.opcode in dis.hasjrel}
    targets |= {entry.target for entry in handlers(code)}
    found: dict[int, tuple[Expression, int]] = {}
    stack: list[int | None] = []  # for each value, the offset of the operator that makes it
    line = None
    for offset, step in listing.items():
        if offset in targets or step.positions.lineno != line:  # type: ignore[union-attr]
            stack, line = [], step.positions.lineno  # type: ignore[union-attr]
        if step.opname == "BINARY_OP" and step.argrepr in SYMBOLS:
            *stack, first, second = [None, None, *stack]
            (left, m), (right, n) = [(None, 1) if at is None else found[at] for at in (first, second)]
            found |= {at: (None, 0) for at in (first, second) if at is not None}
            found[offset] = (step.argrepr, left, right), m + n
            stack = [*stack, offset] if m + n < _MOST_VALUES else []
        elif step.opname == "UNARY_NEGATIVE":
            *stack, only = [None, *stack]
            operand, count = (None, 1) if only is None else found[only]
            found |= {offset: (("-", operand), count)} | ({} if only is None else {only: (None, 0)})
            stack.append(offset)
        elif step.opname.startswith(_LOADS):
            stack += [None] * dis.stack_effect(step.opcode, step.arg)
        else:
            stack = []
    return found


def _has_spec(instruction: dis.Instruction) -> bool:
    return instruction.opname == "FORMAT_WITH_SPEC" or (
        instruction.opname == "FORMAT_VALUE" and bool((instruction.arg or 0) & 4)
    )


def unchanged(instruction: dis.Instruction) -> Operation:
    return instruction.opname, instruction.arg or 0


def arguments_of(call: dis.Instruction) -> int:
    """How many values lie on the stack above the two slots of a call's callable."""
    if call.opname == "CALL_FUNCTION_EX":
        return 2 if call.arg is None else 1 + (call.arg & 1)
    return call.argval + (call.opname == "CALL_KW")


def _loads_method(instruction: dis.Instruction) -> bool:
    if sys.version_info < (3, 12):
        return instruction.opname == "LOAD_METHOD"
    return instruction.opname in ("LOAD_ATTR", "LOAD_SUPER_ATTR") and bool((instruction.arg or 0) & 1)


def _calls_without_null(code: CodeType, listing: dict[int, dis.Instruction]) -> set[int]:
    """The calls, such as a decorator's, that have an argument where the others have their callable.

    They are found by following which slots of the stack hold a NULL.
    """
    following = dict(zip(listing, list(listing)[1:]))
    pending = [(entry.target, [False] * (entry.depth + 1 + entry.lasti)) for entry in handlers(code)]
    pending.append((0, [False]))  # a generator starts with a value to drop
    found, seen = set(), set()
    while pending:
        offset, before = pending.pop()
        if offset in seen:
            continue
        seen.add(offset)
        step = listing[offset]
        exits = [(step.argval, True)] if step.opcode in dis.hasjrel else []
        if offset in following and not step.opname.startswith(_ENDS):
            exits.append((following[offset], False))
        for target, jumps in exits:
            size = len(before) + dis.stack_effect(step.opcode, step.arg, jump=jumps)
            after = (before + [False] * size)[:size]
            if step.opname == "PUSH_NULL":
                after[-1] = True
            elif _loads_method(step) or (step.opname == "LOAD_GLOBAL" and (step.arg or 0) & 1):
                after[-2] = True
            elif step.opname in _CALLS:
                if not after[-1]:
                    found.add(offset)
                after[-1] = False
            pending.append((target, after))
    return found
