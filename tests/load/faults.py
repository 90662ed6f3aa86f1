"""Raising an exception at each point of a call in turn."""

import dis
import re
import sys
from functools import cache
from linecache import getline
from pathlib import Path
from typing import NamedTuple

import autodiff

PACKAGE = str(Path(autodiff.__file__).parent)


class Injected(Exception):
    pass


@cache
def _lock_releases(code):
    """The offsets between the body of a `with` and its exit, in code that holds a plain lock that way.

    Python delivers no signal there, and an error from a trace function would skip the lock's C `__exit__`.
    """
    if not {"lock", "_starting", "_compiling"} & set(code.co_names):
        return ()
    steps = list(dis.get_instructions(code))
    lines = {
        line
        for line in {step.positions.lineno for step in steps} - {None}
        if re.fullmatch(r"\s*with ([\w.]*\.lock|_starting|.*_compiling):\s*", getline(code.co_filename, line))
    }
    first = {line: min(s.offset for s in steps if s.positions.lineno == line) for line in lines}
    return {s.offset for s in steps if s.offset > first.get(s.positions.lineno, s.offset)}


class Place(NamedTuple):
    file: str
    function: str
    line: int
    event: str

    @property
    def is_delicate(self):
        """Whether state is being changed or put back there."""
        return Path(self.file).stem in _DELICATE_FILES or self.function in _DELICATE_FUNCTIONS


_DELICATE_FILES = {"blocks", "updates", "quick_gradient", "cache", "plain"}
_DELICATE_FUNCTIONS = {
    *("begin", "end", "mark", "move", "standing_in", "_restore_hooks", "detect_anomaly", "_withdraw"),
    *("assign", "apply_gradients", "commit", "_keep", "promote", "_install", "collector_paused", "replay"),
}


def strike(call, point, kind=KeyboardInterrupt):
    """Run `call`, raising at the `point`-th line or call in the library.

    Returns the Places passed, and the error that came out. That keeps its traceback, as an interactive
    session would, so nothing is tidied by frames being freed.
    """
    passed = []

    def trace(frame, event, arg):
        code = frame.f_code
        if not code.co_filename.startswith((PACKAGE, "<string>")):
            return None
        if event in ("call", "line") and frame.f_lasti not in _lock_releases(code):
            passed.append(Place(code.co_filename, code.co_name, frame.f_lineno, event))
            if len(passed) - 1 == point:
                raise kind
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except BaseException as error:
        if not 0 <= point < len(passed):
            raise
        return passed, error
    finally:
        sys.settrace(previous)
    return passed, None
