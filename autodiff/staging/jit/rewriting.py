"""The copy of code that `jit` records. Beyond adapt's, it hooks variables, text and each look at a value."""

import dis
import sys

from autodiff.reflection.bindings import EMPTY
from autodiff.staging.adapt.assembly import Operation
from autodiff.staging.adapt.rewriting import POP, PUSH_NULL, Rewriter, unchanged

_LOAD_CELL = "LOAD_CLOSURE" if sys.version_info < (3, 13) else "LOAD_FAST"
_CONVERSIONS = (None, str, repr, ascii)

# The instructions that look at values without any other hook: the hook to show them to, and their depths.
_LOOKS: dict[str, tuple[str, tuple[int, ...]]] = {
    **dict.fromkeys(["TO_BOOL", "UNARY_NOT", "GET_LEN"], ("test", (1,))),
    **dict.fromkeys(["JUMP_IF_TRUE_OR_POP", "JUMP_IF_FALSE_OR_POP"], ("test", (1,))),
    **{
        f"POP_JUMP_{direction}IF_{truth}": ("test", (1,))
        for direction in ("", "FORWARD_", "BACKWARD_")
        for truth in ("TRUE", "FALSE")
    },
    **dict.fromkeys(["UNARY_POSITIVE", "UNARY_INVERT", "INTRINSIC_UNARY_POSITIVE"], ("examine", (1,))),
    **dict.fromkeys(["SET_UPDATE", "DICT_UPDATE", "DICT_MERGE"], ("go_through", (1,))),
    **dict.fromkeys(["YIELD_VALUE", "GET_YIELD_FROM_ITER"], ("pass_on", (1,))),
    "COMPARE_OP": ("examine", (1, 2)),
    "MATCH_KEYS": ("go_through", (2,)),
    "MATCH_CLASS": ("examine", (3,)),
    "DELETE_ATTR": ("delete_from", (1,)),
    "DELETE_SUBSCR": ("delete_from", (2,)),
}

LOOKING_HOOKS = {hook for hook, _ in _LOOKS.values()}
"""The hooks that are only shown a value, which stays on the stack."""


class RecordingRewriter(Rewriter):
    """Its hooks are those of `autodiff.staging.jit.hooks`."""

    def _show(self, depth: int, hook: str) -> list[Operation]:
        return [("COPY", depth), *self.apply(hook, 1), POP]

    def replace(self, instruction: dis.Instruction) -> list[Operation]:
        name, itself = instruction.opname, unchanged(instruction)
        name = instruction.argrepr if name == "CALL_INTRINSIC_1" else name
        if name == "MAKE_FUNCTION":
            return [itself, *self._show(1, "note_made")]
        if name in _LOOKS:
            hook, depths = _LOOKS[name]
            return [*[operation for depth in depths for operation in self.apply_at(depth, hook)], itself]
        if name in ("BEFORE_WITH", "LOAD_SPECIAL"):
            return [*self.apply("manager", 1), itself]
        if name == "CONTAINS_OP":
            return self.apply("contains", 2, bool(instruction.arg))
        if name == "IS_OP":
            return [*self.apply("compare_identity", 2), ("UNPACK_SEQUENCE", 2), itself]
        if name == "IMPORT_FROM":
            return [("COPY", 1), *self.apply("import_from", 1, instruction.argval), POP, itself]
        if name == "PUSH_EXC_INFO" and self._follows(instruction) == "POP_TOP":  # a bare `except:`
            return [itself, *self.apply("carry_on", 0), POP]
        return self._variable(instruction) or self._text(instruction) or super().replace(instruction)

    def _follows(self, instruction: dis.Instruction) -> str:
        return next(each.opname for offset, each in self.listing.items() if offset > instruction.offset)

    def _variable(self, instruction: dis.Instruction) -> list[Operation]:
        name, argument, variable = instruction.opname, instruction.arg or 0, instruction.argval
        if name == "LOAD_GLOBAL":
            return [*self.apply("load_global", 0, variable), *(PUSH_NULL if argument & 1 else [])]
        if name in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            value = [self.load(EMPTY)] if name == "DELETE_GLOBAL" else []
            return [*value, *self.apply("store_global", 1, variable), POP]
        cell = (_LOAD_CELL, argument)
        if name == "MAKE_CELL":
            return [unchanged(instruction), cell, *self.apply("note_made", 1), POP]
        if name == "LOAD_DEREF" and variable in self.code.co_freevars:
            return [cell, *self.apply("load_cell", 1, variable)]
        if name in ("STORE_DEREF", "DELETE_DEREF") and variable in self.code.co_freevars:
            value = [self.load(EMPTY)] if name == "DELETE_DEREF" else []
            return [*value, cell, *self.apply("store_cell", 2), POP]
        return [*self.apply("operand", 1), unchanged(instruction)] if name == "STORE_DEREF" else []

    def _text(self, instruction: dis.Instruction) -> list[Operation]:
        name, argument = instruction.opname, instruction.arg or 0
        if name == "FORMAT_VALUE":
            spec = [] if argument & 4 else [self.load("")]
            return [*spec, *self.apply("formatted", 2, _CONVERSIONS[argument & 3])]
        if name in ("FORMAT_SIMPLE", "FORMAT_WITH_SPEC"):
            spec = [self.load("")] if name == "FORMAT_SIMPLE" else []
            return [*spec, *self.apply("formatted", 2, None)]
        if name == "CONVERT_VALUE":
            return self.apply("formatted", 1, "", _CONVERSIONS[argument])
        return self.apply("join", argument) if name == "BUILD_STRING" else []
