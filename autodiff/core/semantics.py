"""The seam through which a block changes which rules apply. See `autodiff.primitives.conventions`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from autodiff.core.primitive import Primitive
from autodiff.core.progenitor import Progenitor


class Semantics(Protocol):
    """A choice of rules. Equal ones choose alike, so one may be part of a cache's key."""

    def restate(self, primitive: Primitive, progenitor: Progenitor) -> Primitive:
        """The primitive whose rules `progenitor` is to use for this one."""


_semantics: ContextVar[Semantics | None] = ContextVar("semantics", default=None)

in_force = _semantics.get
"""The semantics of this thread, or None if every primitive has its own rules."""


@contextmanager
def using(semantics: Semantics | None) -> Iterator[None]:
    """A block with these semantics. Whoever runs a function again must restore those of its first run."""
    token = _semantics.set(semantics)
    try:
        yield
    finally:
        _semantics.reset(token)
