"""Refusals that the user's code has caught.

In ``try: return math.exp(k)`` with ``except Exception: return -1e10``, the plain run never reaches the
handler. To carry on from there would be to differentiate another function. So each progenitor keeps the
refusals of its block, and when the block ends it raises the first that the user's code caught.
"""

import dis
import sys
import threading
import weakref
from opcode import opname
from traceback import walk_stack
from types import CodeType, FrameType, TracebackType

import numpy as np

from autodiff.core.errors import (
    LostDerivativeError,
    Refusal,
    is_library_frame,
    package_of,
    place_of,
    refusal_listeners,
    user_frame,
    user_line,
)
from autodiff.core.node import layers, primal
from autodiff.core.progenitor import Progenitor, active

_MOST_KEPT = 64
_latest = threading.local()

take_integers: weakref.WeakSet[Progenitor] = weakref.WeakSet()
"""The differentiations that have read an integer argument as a float."""


class Refusals:
    """The errors that only tracking caused in one block."""

    def __init__(self) -> None:
        self.errors: list[BaseException] = []
        self.postponed: BaseException | None = None

    def add(self, error: BaseException) -> None:
        if len(self.errors) > _MOST_KEPT:  # each keeps its frames alive, and a library may catch thousands
            self.errors = [each for each in self.errors if _swallower(each)][:2]
        self.errors.append(error)

    def swallowed(self) -> BaseException | None:
        """The first error that the user's code caught, or the one that we raised in its place."""
        PRINTER.remove()
        found = None
        for error in self.errors:
            if (found is None or error.__context__ is found) and _swallower(error):
                found = error
        if (
            found
            and not getattr(found, "is_explained", False)
            and (frame := _swallower(found))
            and (last := found.__traceback__)
        ):
            line = f" ({place_of(frame, last.tb_lineno)})" if last.tb_frame is frame else ""
            found.add_note(
                f"{frame.f_code.co_name} caught this error{line}. The plain function does not raise it, so "
                "carrying on would differentiate another function. Remove its cause, or if the handler "
                "computes the same thing, say so with `except ad.LostDerivativeError`."
            )
        self.errors = [found] if found else []  # their frames lead back to the progenitor
        return found or self.postponed


def keep(error: BaseException, refuser: Progenitor | None = None) -> None:
    """Give an error to the progenitor that caused it. By default that is the innermost."""
    refuser = refuser or next((each for each in reversed(active()) if not each.transparent), None)
    if refuser is not None:
        refuser.refusals = refuser.refusals or Refusals()
        refuser.refusals.add(error)
    if isinstance(error, LostDerivativeError):
        _latest.error = weakref.ref(error)
        if package_of(user_frame()[0]) == "scipy":
            PRINTER.install()


def not_an_integer(error: Exception, value: object) -> Exception:
    """The error for a float that is used as an integer. Only tracking causes it if an argument was one."""
    for layer in layers(value):
        if layer.progenitor in take_integers and np.all(primal(value) % 1 == 0):
            keep(error, layer.progenitor)
    return error


def postpone(name: str) -> None:
    """Refuse a library's call once the differentiation ends, where it is not safe to raise now."""
    error = LostDerivativeError(
        f"{name} needs plain values, and converting would lose the derivative ({user_line()}).\n"
        "Use scipy.optimize.least_squares under ad.adapt, or ad.root on the gradient of the objective."
    )
    for progenitor in active():
        if progenitor.refusals and error in progenitor.refusals.errors:
            progenitor.refusals.postponed = progenitor.refusals.postponed or error


def latest() -> LostDerivativeError | None:
    """This thread's last refusal, if its progenitor still keeps it."""
    return _latest.error() if hasattr(_latest, "error") else None


def asker(error: BaseException | None) -> FrameType | None:
    """The frame from which compiled code called us, if that code caught the error."""
    return error.__traceback__.tb_frame.f_back if error and error.__traceback__ else None


class _QuietPrinter:
    """Some of SciPy's solvers print the error that a callback's result gave them, and then raise their own.

    They do so through `sys.excepthook`, which this takes over until the differentiation ends.
    """

    def install(self) -> None:
        if sys.excepthook is not self:
            self.previous, sys.excepthook = sys.excepthook, self

    def remove(self) -> None:
        if sys.excepthook is self:
            sys.excepthook = self.previous

    def __call__(self, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if error is not latest() or sys._getframe().f_back is None:
            self.previous(kind, error, trace)


PRINTER = _QuietPrinter()


def _swallower(error: BaseException) -> FrameType | None:
    """The user's frame that caught an error, or caught what a library raised in its place."""
    if (last := error.__traceback__) is None:
        return None
    if not is_library_frame(last.tb_frame):
        return None if _expects(last.tb_frame.f_code, last.tb_lasti, error) else last.tb_frame
    if not isinstance(error, Refusal):
        return None
    running = {frame for frame, _ in walk_stack(sys._getframe(1))}
    frame: FrameType | None = last.tb_frame
    while frame is not None and frame not in running and _has_raised(frame):
        frame = frame.f_back
    if frame is None or is_library_frame(frame) or not frame.f_code.co_exceptiontable:
        return None
    return None if _expects(frame.f_code, frame.f_lasti, error) else frame


def _expects(code: CodeType, offset: int, error: BaseException) -> bool:
    """Whether code names the class of our error, or is a test's ``with raises(...)`` around the offset."""
    if any(kind.__name__ in code.co_names for kind in type(error).__mro__ if issubclass(kind, Refusal)):
        return True
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    handler = next((entry.target for entry in entries if entry.start <= offset < entry.end), None)
    is_with = handler is not None and opname[code.co_code[handler + 2]] == "WITH_EXCEPT_START"
    return is_with and any("raises" in name.lower() for name in code.co_names)


def _has_raised(finished: FrameType) -> bool:
    return not opname[finished.f_code.co_code[finished.f_lasti]].startswith(("RETURN", "YIELD"))


refusal_listeners.append(keep)
