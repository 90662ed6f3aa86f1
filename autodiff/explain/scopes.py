"""Where in the user's program an operation ran: in which call of a helper, and which turn of a loop."""

import dis
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple

from autodiff.core.errors import is_library_frame
from autodiff.reflection.bytecode import instructions, line_of


@dataclass(eq=False, slots=True)
class Scope:
    """One call of a function, one run of a loop, or one turn of that run."""

    kind: Literal["call", "loop", "turn"]
    name: str = ""
    line: int = 0


Path = tuple[Scope, ...]
"""The scopes around an operation, outermost first."""


class _Loop(NamedTuple):
    """The offsets of a loop's bytecode, and its variable if nothing else in it assigns to that.

    The `test` at the top of a ``while`` comes before the offsets. It counts as the end of the turn before.
    """

    offsets: range
    test: range
    line: int
    variable: str | None


@lru_cache(maxsize=256)
def _loops_of(code: CodeType) -> list[_Loop]:
    """The loops of a function, outer ones first. Each ends in a jump backward."""
    steps = instructions(code)
    ends = {i.argval: i.offset for i in steps if "JUMP_BACKWARD" in i.opname}
    spans: list[range] = []
    for start, end in sorted(ends.items()):
        # The `continue` of a `while` jumps to another place than its last line does.
        if spans and start < spans[-1].stop <= end:
            spans[-1] = range(spans[-1].start, end + 1)
        else:
            spans.append(range(start, end + 1))
    loops = []
    for span in spans:
        body = [i for i in steps if i.offset in span and i.opname != "EXTENDED_ARG"]
        stored = [i.argval for i in body if i.opname in ("STORE_FAST", "STORE_DEREF")]
        has_variable = body[0].opname == "FOR_ITER" and stored and stored.count(stored[0]) == 1
        line = min(filter(None, map(line_of, body)), default=0)
        test = range(span.start, _end_of_test(body, line))
        loops.append(_Loop(range(test.stop, span.stop), test, line, stored[0] if has_variable else None))
    return loops


def _end_of_test(body: list[dis.Instruction], line: int) -> int:
    """The offset after the last jump by which the opening line of a ``while`` leaves it."""
    head = takewhile(lambda i: i.opname != "FOR_ITER" and line_of(i) == line, body)
    exits = [i.offset + 1 for i in head if "JUMP" in i.opname and i.argval > body[-1].offset]
    return max(exits, default=body[0].offset)


@dataclass(slots=True)
class _Turn:
    loop: _Loop
    path: Path
    first_offset: int
    item: Any


class _Call:
    """A running function of the user's, and the turns that it is in."""

    def __init__(self, frame: FrameType, path: Path) -> None:
        self.frame, self.base, self.path = frame, path, path
        self.loops = _loops_of(frame.f_code)
        self.turns: list[_Turn] = []
        self.offset, self.line = -1, 0
        self.callee: FrameType | None = None

    def advance(self, callee: FrameType) -> None:
        """Move on to where the frame is now. `callee` tells one long call from the same call made again."""
        offset, turns = self.frame.f_lasti, self.turns
        if self.loops:
            offset = next((turn.loop.offsets[-1] for turn in turns if offset in turn.loop.test), offset)
            while turns and offset not in turns[-1].loop.offsets:
                turns.pop()
            is_repeat = offset == self.offset and callee is not self.callee
            if turns and (offset < self.offset or (is_repeat and offset == turns[-1].first_offset)):
                depth = next((k for k, t in enumerate(turns[:-1]) if t.item is not self._item(t.loop)), -1)
                turns[depth:] = [self._turn(turns[depth].loop, turns[depth].path[:-1])]
            for loop in [loop for loop in self.loops if offset in loop.offsets][len(turns) :]:
                outer = turns[-1].path if turns else self.base
                turns.append(self._turn(loop, (*outer, Scope("loop", line=loop.line))))
            self.path = turns[-1].path if turns else self.base
        self.offset, self.line, self.callee = offset, self.frame.f_lineno, callee

    def _item(self, loop: _Loop) -> Any:
        return self.frame.f_locals.get(loop.variable) if loop.variable and len(self.loops) > 1 else None

    def _turn(self, loop: _Loop, path: Path) -> _Turn:
        return _Turn(loop, (*path, Scope("turn")), self.frame.f_lasti, self._item(loop))


def _is_function(frame: FrameType) -> bool:
    """A generator counts as part of the line that consumes it."""
    return not (frame.f_code.co_flags & inspect.CO_GENERATOR or is_library_frame(frame))


class Scopes:
    """Follows the user's frames below `root` from one operation to the next.

    ``read(frame, depth)`` is called whenever a frame may have assigned to a variable.
    """

    def __init__(self, root: FrameType, read: Callable[[FrameType, int], None]) -> None:
        self._read = read
        self._calls: list[_Call] = []
        self._depths = {root: 0}

    def locate(self, frame: FrameType | None, callee: FrameType) -> Path:
        """The path of an operation that `frame` asked for by calling `callee`."""
        fresh = []
        while frame is not None and frame not in self._depths:
            if _is_function(frame):
                fresh.append(frame)
            frame = frame.f_back
        if frame is None:  # the function is one of the library's
            return ()
        calls, depth = self._calls, self._depths[frame]
        self._leave(depth)
        callees = [callee, *fresh]
        if calls:
            last = calls[-1]
            if fresh or last.line != frame.f_lineno or last.offset >= frame.f_lasti:
                self._read(frame, depth)
            last.advance(callees[-1])
        for frame, below in zip(fresh[::-1], callees[-2::-1]):
            name, path = frame.f_code.co_name, calls[-1].path if calls else ()
            if calls and not name.endswith("comp>"):  # before Python 3.12 a comprehension is a call
                path += (Scope("call", name),)
            calls.append(_Call(frame, path))
            self._depths[frame] = len(calls)
            calls[-1].advance(below)
            self._read(frame, len(calls))
        return calls[-1].path if calls else ()

    @property
    def innermost(self) -> FrameType | None:
        """The user's frame at the latest operation, if there is one."""
        return self._calls[-1].frame if self._calls else None

    def _leave(self, depth: int) -> None:
        while len(self._calls) > depth:
            frame = self._calls.pop().frame
            self._read(frame, self._depths.pop(frame))

    def close(self) -> None:
        """Read each frame for the last time, and let go of them all."""
        self._leave(0)
        self._depths.clear()
