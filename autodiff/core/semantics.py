"""The seam through which a block changes which rules apply. See `autodiff.primitives.conventions`."""

import sys
from contextvars import ContextVar
from threading import get_ident
from types import FrameType
from typing import Protocol

from autodiff.core.blocks import GENERATORS, Block, holder
from autodiff.core.primitive import Primitive
from autodiff.core.progenitor import Progenitor


class Semantics(Protocol):
    """A choice of rules. Equal ones choose alike, so one may be part of a cache's key."""

    def restate(self, primitive: Primitive, progenitor: Progenitor) -> Primitive:
        """The primitive whose rules `progenitor` is to use for this one."""


_blocks: ContextVar[tuple["using", ...]] = ContextVar("semantics", default=())

may_differ = _blocks.get
"""A quick test for hot paths: if its result is false, `in_force` gives None."""


def in_force() -> Semantics | None:
    """The semantics of the running code, or None if every primitive has its own rules."""
    blocks = _blocks.get()
    if not blocks:
        return None
    # On free-threaded Python, a new thread starts with a copy of its parent's context.
    blocks = tuple([block for block in blocks if block.thread == get_ident()])
    shared = [block for block in blocks if not block.is_private]
    if len(shared) < len(blocks):
        # Generators take turns in one context, so only the call stack tells whose block this code is in.
        held = {block.frame: block for block in blocks}
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            if frame in held:
                return held[frame].semantics
            frame = frame.f_back
    return shared[-1].semantics if shared else None


class using(Block):
    """A block with these semantics. Whoever runs a function again must restore those of its first run."""

    def __init__(self, semantics: Semantics | None) -> None:
        self.semantics = semantics

    def begin(self) -> None:
        self.frame: FrameType | None = holder()
        self.thread = get_ident()
        self.is_private = bool(self.frame.f_code.co_flags & GENERATORS)
        if self.semantics is not None or self.is_private or _blocks.get():
            _blocks.set((*_blocks.get(), self))

    def end(self, error: BaseException | None) -> None:
        # A task that began in the block keeps it. A generator's may have been ended from another context.
        self.frame = None
        _blocks.set(tuple([b for b in _blocks.get() if b is not self and (b.frame or not b.is_private)]))
