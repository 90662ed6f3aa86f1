"""A copy of some code in which calls, attributes and operators go through hooks.

So ``f(x.a + y)`` becomes ``hooks.callee(f)(hooks.binary(hooks.attribute(x, "a"), y, "+"))``. The work is
done on bytecode, since source may be missing, as at a prompt, or may have changed since it was imported.
"""

import dis
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from autodiff.staging.adapt.assembly import Operation, assemble, handlers, instructions

NEWEST_PYTHON = (3, 15)

# A call has two slots beneath its arguments: the callable, and a first argument or a NULL.
_NULL_IS_BENEATH = sys.version_info < (3, 13)
_SUBSCRIPT = ("BINARY_SUBSCR", 0) if "BINARY_SUBSCR" in dis.opmap else ("BINARY_OP", 26)
_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")
_EXTRA_STACK = 4


class _Hook:
    """A function that is called by subscription, which unlike a call is alike on every version of Python."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __getitem__(self, operands: tuple) -> Any:
        return self.function(*operands)


def rewrite(code: CodeType, hooks: Any) -> CodeType:
    """The copy of `code`. `hooks` has the methods of `autodiff.staging.adapt.protocols.Protocols`."""
    return _Rewriter(code, hooks).run()


class _Rewriter:
    def __init__(self, code: CodeType, hooks: Any) -> None:
        self.code, self.hooks = code, hooks
        # Other nested functions stay as they are until they are called, since they may outlive this call.
        self.constants = [
            rewrite(item, hooks) if isinstance(item, CodeType) and item.co_name in _COMPREHENSIONS else item
            for item in code.co_consts
        ]

    def run(self) -> CodeType:
        listing = instructions(self.code)
        skipped = _calls_without_null(self.code, listing) if _NULL_IS_BENEATH else set()
        replacements: dict[int, list[Operation]] = {}
        start = None  # of the instructions that make up one call, which nothing may come between
        for offset, instruction in listing.items():
            start = offset if start is None else start
            if instruction.opname in _CALLS and offset not in skipped:
                first = listing[start]
                replacements[start] = [*self._choose_callee(instruction), (first.opname, first.arg or 0)]
            elif operations := self._replace(instruction):
                replacements[offset] = operations
            if instruction.opname not in ("KW_NAMES", "PRECALL"):
                start = None
        size = self.code.co_stacksize + _EXTRA_STACK
        return assemble(self.code, replacements, co_consts=tuple(self.constants), co_stacksize=size)

    def _load(self, value: Any) -> Operation:
        self.constants.append(value)
        return "LOAD_CONST", len(self.constants) - 1

    def _apply(self, hook: str, count: int, *constants: Any) -> list[Operation]:
        """Replace the top `count` values of the stack with ``hook(*values, *constants)``."""
        operands = [*map(self._load, constants), ("BUILD_TUPLE", count + len(constants))]
        return [*operands, self._load(_Hook(getattr(self.hooks, hook))), ("SWAP", 2), _SUBSCRIPT]

    def _choose_callee(self, call: dis.Instruction) -> list[Operation]:
        if call.opname == "CALL_FUNCTION_EX":
            above = 2 if call.arg is None else 1 + (call.arg & 1)
        else:
            above = call.argval + (call.opname == "CALL_KW")
        depth = above + (1 if _NULL_IS_BENEATH else 2)
        swap = [("SWAP", depth)] if depth > 1 else []
        return [*swap, *self._apply("callee", 1), *swap]

    def _replace(self, instruction: dis.Instruction) -> list[Operation]:
        name, null = instruction.opname, []
        if _loads_method(instruction):
            null = [("PUSH_NULL", 0), ("SWAP", 2)] if _NULL_IS_BENEATH else [("PUSH_NULL", 0)]
        if name in ("LOAD_ATTR", "LOAD_METHOD"):
            return [*self._apply("attribute", 1, instruction.argval), *null]
        if name == "LOAD_SUPER_ATTR":
            return [*self._apply("inherited", 3, instruction.argval), *null]
        if name == "STORE_ATTR":
            return [*self._apply("set_attribute", 2, instruction.argval), ("POP_TOP", 0)]
        if (name, instruction.arg or 0) == _SUBSCRIPT:
            return self._apply("item", 2)
        if name == "STORE_SUBSCR":
            return [*self._apply("set_item", 3), ("POP_TOP", 0)]
        if name == "BINARY_SLICE":
            return [("BUILD_SLICE", 2), *self._apply("item", 2)]
        if name == "STORE_SLICE":
            return [("BUILD_SLICE", 2), *self._apply("set_item", 3), ("POP_TOP", 0)]
        if name == "BINARY_OP":
            return self._apply("binary", 2, instruction.argrepr)
        if name == "UNARY_NEGATIVE":
            return self._apply("negative", 1)
        if name == "MATCH_CLASS":  # on top are the subject, the class and the names of the attributes
            return [
                ("SWAP", 2),
                ("COPY", 3),
                *self._apply("pattern", 2),
                ("SWAP", 2),
                (name, instruction.argval),
            ]
        if name in ("UNPACK_SEQUENCE", "UNPACK_EX"):
            return [*self._apply("iterable", 1), (name, instruction.argval)]
        if name == "GET_ITER" and not instruction.arg:  # with an argument, it serves `yield from`
            return [*self._apply("iterable", 1), (name, 0)]
        return []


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
