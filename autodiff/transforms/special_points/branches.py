"""What the user's code does with a comparison that is tied: its bytecode tells a branch from a check."""

import dis
import sys
from types import CodeType, FrameType

from autodiff.core.errors import is_library_frame, package_of, place_of, user_line

_OUR_FUNCTIONS = tuple(f"autodiff.{name}" for name in ("numpy.functions", "primitives", "scipy", "methods"))
_ON_THE_WAY = ("TO_BOOL", "UNARY_NOT", "COPY", "EXTENDED_ARG", "NOP", "CALL")
_REPORTS = frozenset({"print", "warnings", "warn", "logging", "logger", "warning", "info", "debug", "exit"})

_uses: dict[tuple[int, int], tuple[tuple[str, str], CodeType]] = {}


def _asker() -> FrameType | None:
    """The frame that asked for the running operation, unless one of our own functions did."""
    frame = sys._getframe(1)
    while frame.f_back and package_of(frame) == "autodiff":
        if frame.f_globals["__name__"].startswith(_OUR_FUNCTIONS):
            return None
        frame = frame.f_back
    return frame


def users_frame() -> FrameType | None:
    """The frame that asked for the running operation, if that is the user's."""
    frame = _asker()
    return None if frame is None or is_library_frame(frame) else frame


def branch_in_scipy() -> str:
    """The place of the branch that SciPy's own code is taking, if it is. Its solvers test only to stop."""
    frame = _asker()
    if (
        frame is None
        or package_of(frame) != "scipy"
        or frame.f_globals["__name__"].startswith("scipy.optimize")
    ):
        return ""
    is_branch = _use(frame.f_code, frame.f_lasti) == "branch"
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
        use = _use(frame.f_code, frame.f_lasti)
        known = _uses[key] = (use, place_of(frame, frame.f_lineno) if use == "branch" else ""), frame.f_code
    return known[0]


def _use(code: CodeType, offset: int) -> str:
    listing = _Listing(code)
    steps = listing.steps
    here = test = max(k for k, step in enumerate(steps) if step.offset <= offset)
    while not _is_test(steps[test]) and (test == here or steps[test].opname in _ON_THE_WAY):
        test += 1
        while steps[test].opname == "BUILD_TUPLE" and steps[test].arg == 1 and _is_hook(steps[test + 1]):
            test += 4 + (steps[test + 4].opname == "POP_TOP")
        while _is_hook(steps[test]):
            test += 3
    if not _is_test(steps[test]):
        return "call" if "CALL" in steps[here].opname else "value"
    return "check" if listing.only_checks(test) else "branch"


def _is_test(step: dis.Instruction) -> bool:
    return "JUMP" in step.opname and "_IF_" in step.opname


def _is_hook(step: dis.Instruction) -> bool:
    """Whether it is the first of the three instructions by which adapted code shows a value to a hook."""
    return step.opname == "LOAD_CONST" and type(step.argval).__module__.startswith("autodiff")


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
