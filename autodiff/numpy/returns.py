"""Amending the result of another library's call, when we hear of the call only while it runs.

A profile function is set for the rest of that call alone, to see it return.
"""

import sys
from collections.abc import Callable
from functools import partial
from threading import local
from types import FrameType
from typing import Any

Amendment = Callable[[FrameType, Any], None]
"""Changes a result in place. The result of a call that failed is None."""


class _Awaited(local):
    def __init__(self) -> None:
        self.calls: dict[FrameType, Amendment] = {}

    def add(self, call: FrameType, amend: Amendment) -> FrameType:
        if not self.calls:
            # A debugger has the trace function and a profiler the other, so one of them is free.
            self.is_tracing, self.previous = sys.getprofile() is not None, sys.gettrace()
            (sys.settrace if self.is_tracing else sys.setprofile)(partial(_hook, self.calls))
        self.calls[call] = amend
        if self.is_tracing:
            call.f_trace = sys.gettrace()  # type: ignore[assignment]
        return call

    def pop(self, call: FrameType) -> Amendment:
        amend = self.calls.pop(call)
        if not self.calls:
            sys.settrace(self.previous) if self.is_tracing else sys.setprofile(None)
        return amend


_awaited = _Awaited()


def _hook(calls: dict[FrameType, Amendment], frame: FrameType, event: str, result: Any) -> None:
    if event == "return" and frame in calls:
        _awaited.pop(frame)(frame, result)


def is_awaited(call: FrameType) -> bool:
    return call in _awaited.calls


def on_return(call: FrameType, amend: Amendment) -> None:
    """Amend the result of a running call. Within a hook, as at a debugger's prompt, that cannot be done."""
    _awaited.add(call, amend)
    if is_awaited(probe := (lambda: _awaited.add(sys._getframe(), lambda *_: None))()):
        _awaited.pop(probe)
        _awaited.pop(call)
