"""The bytecode of the user's function, and the place in it at which a frame asks about a truth."""

import dis
from collections import ChainMap
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, takewhile
from types import CodeType, FrameType
from typing import Any
from weakref import WeakKeyDictionary

from autodiff.reflection.bytecode import instructions, line_of

ORIGINALS: WeakKeyDictionary[CodeType, CodeType] = WeakKeyDictionary()
"""The seam through which `adapt` tells the code that each of its copies was made from."""

_REPORTS = frozenset({"print", "warnings", "warn", "logging", "logger", "warning", "info", "debug", "exit"})
_ON_THE_WAY = ("TO_BOOL", "UNARY_NOT", "COPY", "EXTENDED_ARG", "NOP", "CALL")


def running(frame: FrameType) -> tuple["Listing", int]:
    """The code that the user wrote, and the step of it that a frame is at."""
    return _running(frame.f_code, frame.f_lasti)


@lru_cache(256)
def _running(code: CodeType, offset: int) -> tuple["Listing", int]:
    listing = Listing(code)
    here = max(k for k, step in enumerate(listing.steps) if step.offset <= offset)
    if code not in ORIGINALS:
        return listing, here
    adapted, original = listing.steps[here], Listing(ORIGINALS[code])
    ranks = {
        k: (step.opname == adapted.opname, is_test(step), step.opname != "RETURN_VALUE", k)
        for k, step in enumerate(original.steps)
        if step.positions == adapted.positions
    }
    return (original, max(ranks, key=ranks.__getitem__)) if ranks else (listing, here)


def variables_of(frame: FrameType) -> ChainMap[str, Any]:
    return ChainMap(frame.f_locals, frame.f_globals, frame.f_builtins)


def is_test(step: dis.Instruction) -> bool:
    return "JUMP" in step.opname and "_IF_" in step.opname


def is_within(inner: dis.Instruction, outer: dis.Instruction) -> bool:
    """Whether the source of one step is part of the source of another."""
    a: Any = inner.positions
    b: Any = outer.positions
    if None in (*a, *b):
        return False
    return (b.lineno, b.col_offset) <= (a.lineno, a.col_offset) and (a.end_lineno, a.end_col_offset) <= (
        b.end_lineno,
        b.end_col_offset,
    )


def _is_break(before: dis.Instruction, step: dis.Instruction) -> bool:
    """A `break` has no instruction of its own, but the one that stands for it spans just that word."""
    _, _, start, end = step.positions or (None,) * 4
    is_alone = step.positions != before.positions and "CALL" not in before.opname
    return (
        is_alone
        and step.opname in ("NOP", "POP_TOP", "JUMP_FORWARD")
        and (end or 0) - (start or 0) == len("break")
    )


class Listing:
    """The instructions of some code. A step is known by its position among them."""

    def __init__(self, code: CodeType) -> None:
        self.steps = instructions(code)
        self.places = {step.offset: k for k, step in reversed(list(enumerate(self.steps)))}

    def use(self, here: int) -> str:
        """What becomes of the truth that a step makes or tests. See `branches.use_of_truth`."""
        steps, test = self.steps, here
        while not is_test(steps[test]) and test + 1 < len(steps):
            if test > here and steps[test].opname not in _ON_THE_WAY:
                break
            test += 1
        if not is_test(steps[test]):
            return "call" if "CALL" in steps[here].opname else "value"
        return "check" if self._only_checks(test) else "branch"

    def parts_of(self, whole: int) -> list[dis.Instruction]:
        """The steps that compute the operands of a step, the last one first."""
        before = (step for step in reversed(self.steps[:whole]) if step.opname != "EXTENDED_ARG")
        return list(takewhile(lambda step: is_within(step, self.steps[whole]), before))

    def name_of(self, k: int) -> str:
        """The operator or the attribute of a step, or the last name of the function that it calls."""
        step: Any = self.steps[k]
        if step.opname not in ("CALL", "CALL_KW", "PRECALL"):
            return {"BINARY_OP": step.argrepr, "LOAD_ATTR": step.argval}.get(step.opname, "")
        first = [part for part in self.parts_of(k) if part.positions[::2] == step.positions[::2]]  # type: ignore[index]
        return next((part.argval for part in first if part.opname in ("LOAD_ATTR", "LOAD_GLOBAL")), "")

    def has_keywords(self, call: int) -> bool:
        return any(step.opname in ("KW_NAMES", "CALL_KW") for step in self.steps[call - 2 : call + 1])

    def taker_of(self, maker: int) -> int:
        """The step that takes what another one makes."""
        made = self.steps[maker]
        for k, step in enumerate(islice(self.steps, maker + 1, None), maker + 1):
            is_own = step.positions == made.positions
            if (
                step.opname in ("STORE_FAST", "RETURN_VALUE")
                and self.steps[k - 1].positions == made.positions
            ):
                return k
            if not is_own and is_within(made, step) and step.opname not in ("PRECALL", "KW_NAMES"):
                return k
        return 0

    def readers_of(self, store: int) -> Iterator[int]:
        """The later steps that load the variable of a store, before it is set again."""
        for k, step in enumerate(islice(self.steps, store + 1, None), store + 1):
            if step.argval == self.steps[store].argval and step.opname.endswith("_FAST"):
                if step.opname != "LOAD_FAST":
                    return
                yield k

    def beside(self, taker: int, maker: int) -> list[dis.Instruction]:
        """The steps that compute the other operands of the one that takes what another makes."""
        whole = self.steps[taker].positions
        return [
            s for s in self.parts_of(taker) if not is_within(s, self.steps[maker]) and s.positions != whole
        ]

    def go_on_alike(self, first: int, second: int) -> bool:
        """Whether two paths join or return, having done the same."""
        while first != second:
            a, b = self.steps[first], self.steps[second]
            if a.opname == "JUMP_FORWARD":
                first = self.places[a.argval]
            elif (a.opname, a.argval) != (b.opname, b.argval) or (a.opname == "KW_NAMES" and a.arg != b.arg):
                return False
            elif a.opname.startswith(("RETURN", "JUMP", "RAISE")) and not is_test(a):
                return True
            else:
                first, second = first + 1, second + 1
        return True

    def _only_checks(self, test: int) -> bool:
        step = self.steps[test]
        arms = (test + 1, self.places[step.argval])
        return self._is_of_while(step) or any(self._is_idle(arm, step) for arm in arms)

    def _is_of_while(self, test: dis.Instruction) -> bool:
        """Whether a loop that is no `for` begins or ends on the line of this test, which can leave it."""
        for end in self.steps:
            if end.opcode in dis.hasjrel and end.argval < end.offset:
                head = self.steps[self.places[end.argval]]
                can_leave = end is test or test.argval > end.offset
                if can_leave and head.opname != "FOR_ITER" and line_of(test) in (line_of(head), line_of(end)):
                    return True
        return False

    def _is_idle(self, start: int, test: dis.Instruction) -> bool:
        """Whether an arm raises, leaves a loop, or only gives a message."""
        names: list[str] = []  # the first two are those of a function that is called
        for k in range(start, len(self.steps)):
            step = self.steps[k]
            if step.opname == "RAISE_VARARGS" or _is_break(self.steps[k - 1], step):
                return True
            if (
                step.opname == "POP_TOP"
                and _REPORTS.intersection(names[:2])
                and self.steps[k + 1].offset == test.argval
            ):
                return True
            if is_test(step):  # the next part of a condition with `and` or `or`
                return line_of(step) == line_of(test) and step.offset > test.offset and self._only_checks(k)
            if step.opname.startswith(("RETURN", "JUMP", "YIELD", "FOR_ITER")):
                return False
            if step.opname.startswith("LOAD") and isinstance(step.argval, str):
                names.append(step.argval)
        return False
