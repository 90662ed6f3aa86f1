"""Reads of a Variable on a thread with no tape, while another thread's tape watches it.

Most such reads have nothing to do with that tape, as when a thread logs the weights. So the value acts as a
plain one, but whatever is computed from it stays marked. If it comes back to the tape's thread, where it
would pass for a constant, that is an error. So is dropping the mark while that thread waits for this one.
"""

import sys
from collections.abc import Sequence
from itertools import takewhile
from threading import current_thread, get_ident, main_thread
from traceback import walk_stack
from typing import Any, Protocol

from autodiff.core.errors import ThreadError, is_library_frame, package_of, user_line
from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.core.progenitor import ENDED, PAUSED, Progenitor, active
from autodiff.core.spaces import Array, space_of
from autodiff.core.variable import Variable
from autodiff.primitives.elementwise import detach

_NOWHERE = -2  # no thread


class Watcher(Protocol):
    thread: int

    def watches(self, variable: Variable) -> bool: ...


open_tapes: dict[Watcher, "Elsewhere"] = {}
"""Each tape whose block is open, with the progenitor of its marks."""


class Elsewhere(Progenitor):
    """Follows its Nodes on every thread but that of its tape, for as long as the tape records."""

    differentiates = needs_buffers = False
    transparent = True

    def __init__(self, tape: Watcher) -> None:
        self.tape, self.level = tape, -2 - id(tape)  # beneath all others

    @property
    def thread(self) -> int:  # type: ignore[override]
        if self.tape.thread in (ENDED, PAUSED) or self.tape not in open_tapes:
            return ENDED
        return _NOWHERE if self.tape.thread == get_ident() else get_ident()

    def follow(self, value: Array) -> Array:
        is_array = hasattr(value, "dtype") and space_of(value).inexact
        return Node(value, self, True, space_of(value)) if is_array else value

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        out = primitive(*self.unwrap(args)[0], **options)
        if not primitive.differentiable or primitive is detach:
            return out
        return tuple(map(self.follow, out)) if type(out) is tuple else self.follow(out)

    def reveal(self, node: Node, request: str, lossless: bool) -> Array:
        if not lossless and _is_awaited_by(self.tape.thread):
            raise self.stray()
        return node.value

    def stray(self) -> Exception:
        return ThreadError(
            "Another thread computes this from a Variable that the tape watches, so the tape does not "
            f"record it ({user_line()}).\nCompute it on the tape's thread, or open a tape on each thread and "
            "add their gradients. If it is meant as a constant, read the Variable's .value there.",
            self.tape,
        )


def _is_awaited_by(thread: int) -> bool:
    """Whether a thread is waiting for this one, or for a pool of the kind that this one works in."""
    theirs = walk_stack(frame) if (frame := sys._current_frames().get(thread)) else ()
    waiting = [frame for frame, _ in takewhile(lambda step: is_library_frame(step[0]), theirs)]
    if any(
        package_of(each) == "threading" and each.f_locals.get("self") is current_thread() for each in waiting
    ):
        return True
    pools = set(map(package_of, waiting)) & {"concurrent", "multiprocessing"}
    return any(package_of(frame) in pools for frame, _ in walk_stack(sys._getframe(1)))


def read(variable: Variable) -> Array:
    """`Variable.read`, for the user's own arithmetic. The main thread is never taken for a tape's helper."""
    value = variable.read()
    if not open_tapes or get_ident() == main_thread().ident or any(each in open_tapes for each in active()):
        return value
    for tape, marks in sorted(open_tapes.copy().items(), key=lambda item: -id(item[0])):
        if tape.thread in (ENDED, PAUSED) or not tape.watches(variable):
            continue
        if not active():
            value = marks.follow(value)
        elif _is_awaited_by(tape.thread):  # marks would take the fast paths away from its transform
            raise marks.stray()
    return value
