"""Reads of a Variable on a thread with no tape, while another thread's tape watches it.

Most such reads have nothing to do with that tape, as when a thread logs the weights. So the value acts as a
plain one, but whatever is computed from it stays marked. If it comes back to the tape's thread, where it
would pass for a constant, that is an error. So is dropping the mark on a thread that reports to that one,
and reading a Variable that was assigned such a value.
"""

import sys
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import takewhile
from threading import get_ident, main_thread
from traceback import walk_stack
from types import FrameType
from typing import Any, Protocol

from autodiff.core.errors import ThreadError, is_library_frame, package_of, user_line
from autodiff.core.node import Node, layers
from autodiff.core.primitive import Primitive
from autodiff.core.progenitor import ENDED, PAUSED, Progenitor, active
from autodiff.core.spaces import Array, space_of
from autodiff.core.variable import Variable, assignment_listeners
from autodiff.primitives.elementwise import detach

Origins = frozenset[Variable]

_NOWHERE = -2  # no thread
_MESSAGE = (
    "Another thread computes this from a Variable that the tape watches, so the tape does not record it "
    "({}).\nCompute it on the tape's thread, or open a tape on each thread and add their gradients. If it is "
    "meant as a constant, read the Variable's .value there."
)


class Watcher(Protocol):
    thread: int
    missed: dict[Variable, str]
    """The Variables on which its block depends in a way that it has not recorded, and where."""

    def watches(self, variable: Variable) -> bool: ...


open_tapes: dict[Watcher, "Elsewhere"] = {}
"""Each tape whose block is open, with the progenitor of its marks."""


class Elsewhere(Progenitor):
    """Follows its Nodes on every thread but that of its tape. A tag is the Variables that a value came from.

    Attributes
    ----------
    unmarked : for each thread, the Variables from which it has made plain values
    origins : for each Variable that another thread has assigned, the Variables that the value may come from
    """

    differentiates = needs_buffers = False
    transparent = True

    def __init__(self, tape: Watcher) -> None:
        self.tape, self.level = tape, -2 - id(tape)  # beneath all others
        self.unmarked: dict[int, Origins] = {}
        self.origins: dict[Variable, Origins] = {}

    @property
    def thread(self) -> int:  # type: ignore[override]
        if self.tape.thread in (ENDED, PAUSED) or self.tape not in open_tapes:
            return ENDED
        return _NOWHERE if self.tape.thread == get_ident() else get_ident()

    def follow(self, value: Array, origins: Origins) -> Array:
        is_array = hasattr(value, "dtype") and space_of(value).inexact
        return Node(value, self, origins, space_of(value)) if is_array else value

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        values, tags = self.unwrap(args)
        out = primitive(*values, **options)
        if not primitive.differentiable or primitive is detach:
            return out
        follow = partial(self.follow, origins=frozenset().union(*filter(None, tags)))
        return tuple(map(follow, out)) if type(out) is tuple else follow(out)

    def reveal(self, node: Node, request: str, lossless: bool) -> Array:
        if not lossless:
            self.unmark(node.tag)
        return node.contents

    def unmark(self, origins: Origins) -> None:
        """Hear that this thread is making a plain value from some Variables."""
        theirs = _frames(sys._current_frames().get(self.tape.thread))
        ours = _frames(sys._getframe(1))
        if _pools(ours) & _pools(takewhile(is_library_frame, theirs)):  # its future takes the error there
            raise self.stray()
        self.unmarked[get_ident()] = origins.union(self.unmarked.get(get_ident(), ()))
        if _reports_to(ours, theirs):  # an error here would leave that thread waiting for ever
            self.miss(origins)

    def miss(self, origins: Origins) -> None:
        self.tape.missed = dict.fromkeys(origins, user_line()) | self.tape.missed

    def stray(self) -> Exception:
        return ThreadError(_MESSAGE.format(user_line()), self.tape)


def check_source(tape: Watcher, variable: Variable) -> None:
    if variable in tape.missed:
        raise ThreadError(_MESSAGE.format(tape.missed[variable]), tape)


def _frames(frame: FrameType | None) -> list[FrameType]:
    return [each for each, _ in walk_stack(frame)] if frame else []


def _pools(frames: Iterable[FrameType]) -> set[str]:
    return {"concurrent", "multiprocessing"}.intersection(map(package_of, frames))


def _reports_to(ours: list[FrameType], theirs: list[FrameType]) -> bool:
    """Whether the code of another thread joins this one, or takes from a queue or a future that it fills."""
    sends, receives = (
        {name for frame in frames if not is_library_frame(frame) for name in frame.f_code.co_names}
        for frames in (ours, theirs)
    )
    # A short thread is done while the other is still starting it, or its siblings.
    in_threading = {frame.f_code.co_name for frame in theirs if package_of(frame) == "threading"}
    is_idle = bool(theirs) and package_of(theirs[0]) in ("joblib", "queue", "selectors", "threading")
    return bool(
        ("join" in receives and in_threading & {"start", "join"})
        or (_pools(ours) and (receives & {"result", "map", "apply_async", "imap"} or is_idle))
        or (sends & {"put", "put_nowait"} and receives & {"get", "get_nowait"})
    )


def read(variable: Variable) -> Array:
    """`Variable.read`, for the user's own arithmetic. The main thread is never taken for a tape's helper."""
    value = variable.read()
    if not open_tapes or get_ident() == main_thread().ident or any(each in open_tapes for each in active()):
        return value
    for tape, marks in sorted(open_tapes.copy().items(), key=lambda item: -id(item[0])):
        origins = marks.origins.get(variable, frozenset()) | ({variable} if tape.watches(variable) else set())
        if tape.thread in (ENDED, PAUSED) or not origins:
            continue
        if active():  # marks would take the fast paths away from this thread's transform
            marks.unmark(origins)
        else:
            value = marks.follow(value, origins)
    return value


def _note_assignment(variable: Variable, value: Array) -> None:
    for marks in open_tapes.copy().values():
        tags = [layer.tag for layer in layers(value) if layer.progenitor is marks]
        origins = frozenset().union(*tags, marks.unmarked.get(get_ident(), ())) - {variable}
        if origins or marks.tape.thread == get_ident():
            marks.origins[variable] = origins


assignment_listeners.append(_note_assignment)
