"""What the user's code does with a comparison that is tied: its bytecode tells a branch from a check."""

import dis
import sys
from collections import ChainMap
from types import CodeType, FrameType
from typing import Any
from weakref import WeakKeyDictionary

from autodiff.core.errors import is_library_frame, package_of, place_of, user_line

_OUR_FUNCTIONS = tuple(f"autodiff.{name}" for name in ("numpy.functions", "primitives", "scipy", "methods"))
_ON_THE_WAY = ("TO_BOOL", "UNARY_NOT", "COPY", "EXTENDED_ARG", "NOP", "CALL")
_REPORTS = frozenset({"print", "warnings", "warn", "logging", "logger", "warning", "info", "debug", "exit"})

ORIGINALS: WeakKeyDictionary[CodeType, CodeType] = WeakKeyDictionary()
"""The seam through which `adapt` tells the code that each of its copies was made from."""

_uses: dict[tuple[int, int], tuple[tuple[str, str], CodeType]] = {}
_tied: WeakKeyDictionary[CodeType, set[int]] = WeakKeyDictionary()
_pickers: dict[tuple[int, int], tuple[str | bool, CodeType]] = {}


def _asker() -> FrameType | None:
    """The frame that asked for the running operation, unless one of our own functions did."""
    frame = sys._getframe(1)
    while frame.f_back and package_of(frame) == "autodiff":
        if (name := frame.f_globals["__name__"]).startswith(_OUR_FUNCTIONS) and "taylor" not in name:
            return None
        frame = frame.f_back
    return frame


def users_frame() -> FrameType | None:
    """The frame that asked for the running operation, if that is the user's."""
    frame = _asker()
    return None if frame is None or is_library_frame(frame) else frame


def users_branch() -> str | None:
    """The place of the branch that the user's code takes: empty for one such as `max`, None for a check."""
    use, place = use_of_truth(frame) if (frame := users_frame()) else ("check", "")
    return None if use == "check" else place


def branch_in_scipy() -> str:
    """The place of the branch that SciPy's own code is taking, if it is. Its solvers test only to stop."""
    frame = _asker()
    if (
        frame is None
        or package_of(frame) != "scipy"
        or frame.f_globals["__name__"].startswith("scipy.optimize")
    ):
        return ""
    is_branch = _use(frame) == "branch"
    return f"in SciPy's {frame.f_code.co_name}, from {user_line()}" if is_branch else ""


def direct_use(frame: FrameType) -> tuple[str, str]:
    """`use_of_truth`, for the caller of a scalar's operator. What is not the user's counts as a "value"."""
    if frame.f_globals.get("__name__") == "autodiff.numpy.floats":
        frame = frame.f_back  # type: ignore[assignment]
    if known := _uses.get((id(frame.f_code), frame.f_lasti)):
        return known[0]
    return ("value", "") if is_library_frame(frame) else use_of_truth(frame)


def use_of_truth(frame: FrameType) -> tuple[str, str]:
    """What becomes of the truth that a frame is making or testing, and for a branch, its place.

    It is "branch" if it chooses between two computations, "check" if it ends a loop or leads to an error or a
    message, "call" if a function such as `max` is using it, and "value" if it is kept.
    """
    key = id(frame.f_code), frame.f_lasti  # hashing the code itself is slow
    if (known := _uses.get(key)) is None:
        if len(_uses) > 1024:
            _uses.clear()
            _pickers.clear()
        use = _use(frame)
        known = _uses[key] = (use, place_of(frame, frame.f_lineno) if use == "branch" else ""), frame.f_code
    return known[0]


def was_ever_tied(frame: FrameType, is_tied: bool) -> bool:
    """Whether the comparison that a frame is making is tied, or has been."""
    places = _tied.setdefault(frame.f_code, set())
    if is_tied:
        places.add(frame.f_lasti)
    return frame.f_lasti in places


def picks_an_operand(frame: FrameType) -> bool:
    """Whether the comparison that a frame is making only chooses one of its two operands, as `max` does."""
    key = id(frame.f_code), frame.f_lasti
    if key not in _pickers:
        listing, here = _running(frame)
        _pickers[key] = listing.picker(listing.steps[here].positions), frame.f_code
    if isinstance(name := _pickers[key][0], bool):
        return name
    callee = ChainMap(frame.f_locals, frame.f_globals, frame.f_builtins).get(name)
    return callee is max or callee is min


def _running(frame: FrameType) -> tuple["_Listing", int]:
    """The code that the user wrote, and the step of it that a frame is at."""
    listing = _Listing(frame.f_code)
    here = max(k for k, step in enumerate(listing.steps) if step.offset <= frame.f_lasti)
    if frame.f_code not in ORIGINALS:
        return listing, here
    adapted, original = listing.steps[here], _Listing(ORIGINALS[frame.f_code])
    ranks = {
        k: (step.opname == adapted.opname, _is_test(step), k)
        for k, step in enumerate(original.steps)
        if step.positions == adapted.positions
    }
    return (original, max(ranks, key=ranks.__getitem__)) if ranks else (listing, here)


def _use(frame: FrameType) -> str:
    listing, here = _running(frame)
    steps, test = listing.steps, here
    while not _is_test(steps[test]) and (test == here or steps[test].opname in _ON_THE_WAY):
        test += 1
    if not _is_test(steps[test]):
        return "call" if "CALL" in steps[here].opname else "value"
    return "check" if listing.only_checks(test) else "branch"


def _is_test(step: dis.Instruction) -> bool:
    return "JUMP" in step.opname and "_IF_" in step.opname


def _loaded(step: dis.Instruction) -> tuple[str, object] | None:
    is_load = step.opname in ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_CONST")
    return (step.opname, step.argval) if is_load else None


def _line(step: dis.Instruction) -> int | None:
    return step.positions and step.positions.lineno  # type: ignore[return-value]


def _is_break(before: dis.Instruction, step: dis.Instruction) -> bool:
    """A `break` has no instruction of its own, but the one that stands for it spans just that word."""
    _, _, start, end = step.positions or (None,) * 4
    is_alone = step.positions != before.positions and "CALL" not in before.opname
    return (
        is_alone
        and step.opname in ("NOP", "POP_TOP", "JUMP_FORWARD")
        and (end or 0) - (start or 0) == len("break")
    )


class _Listing:
    def __init__(self, code: CodeType) -> None:
        self.steps = list(dis.get_instructions(code))
        self.places = {step.offset: k for k, step in enumerate(self.steps)}

    def picker(self, span: Any) -> str | bool:
        """For a call with no keywords, the function's name. For a comparison, `_chooses_an_operand`."""
        own = {step.opname: k for k, step in enumerate(self.steps) if step.positions == span}
        if "COMPARE_OP" in own:
            return self._chooses_an_operand(own["COMPARE_OP"])
        if "CALL" not in own or "KW_NAMES" in own:
            return False
        at_start = [step for step in self.steps if step.positions and step.positions[::2] == span[::2]]
        names = [step.argval for step in at_start if isinstance(step.argval, str)]
        return len(names) == 1 and names[0]

    def _chooses_an_operand(self, comparison: int) -> bool:
        """Whether it is that of ``a if a > b else b``, or of ``if a < b: a = b``, for names and constants."""
        *operands, _, test = self.steps[max(comparison - 2, 0) : comparison + 2]
        if not _is_test(test) or not all(map(_loaded, operands)):
            return False
        names, first, second = set(map(_loaded, operands)), comparison + 2, self.places[test.argval]
        taken, after = _loaded(self.steps[first]), self.steps[first + 1]
        if after.opname == "STORE_FAST" and {taken, ("LOAD_FAST", after.argval)} == names:
            return self._go_on_alike(first + 2, second)
        return {taken, _loaded(self.steps[second])} == names and self._go_on_alike(first + 1, second + 1)

    def _go_on_alike(self, first: int, second: int) -> bool:
        """Whether two paths join or return, having done the same."""
        while first != second:
            a, b = self.steps[first], self.steps[second]
            if a.opname == "JUMP_FORWARD":
                first = self.places[a.argval]
            elif (a.opname, a.argval) != (b.opname, b.argval):
                return False
            elif a.opname.startswith(("RETURN", "JUMP")):
                return True
            else:
                first, second = first + 1, second + 1
        return True

    def only_checks(self, test: int) -> bool:
        step = self.steps[test]
        arms = (test + 1, self.places[step.argval])
        return self._is_of_while(step) or any(self._is_idle(arm, step) for arm in arms)

    def _is_of_while(self, test: dis.Instruction) -> bool:
        """Whether a loop that is no `for` begins or ends on the line of this test, which can leave it."""
        for end in self.steps:
            if end.opcode in dis.hasjrel and end.argval < end.offset:
                head = self.steps[self.places[end.argval]]
                can_leave = end is test or test.argval > end.offset
                if can_leave and head.opname != "FOR_ITER" and _line(test) in (_line(head), _line(end)):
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
            if _is_test(step):  # the next part of a condition with `and` or `or`
                return _line(step) == _line(test) and step.offset > test.offset and self.only_checks(k)
            if step.opname.startswith(("RETURN", "JUMP", "YIELD", "FOR_ITER")):
                return False
            if step.opname.startswith("LOAD") and isinstance(step.argval, str):
                names.append(step.argval)
        return False
