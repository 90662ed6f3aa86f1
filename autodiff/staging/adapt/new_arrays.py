"""Whether the arrays that adapted code makes are buffers from the start.

Under `adapt` they are. But `jit` adapts functions that never asked for it, and some of those do with an array
what no Node can, such as handing its address to C. So there they stay plain until one is found to need more.
"""

from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from autodiff.core.node import Node
from autodiff.core.progenitor import CONSTANT, active
from autodiff.numpy.conversion import holds_nodes
from autodiff.staging.adapt import libraries


@dataclass
class NewArrays:
    """What is known of one compiled function."""

    need_buffers: bool = False


new_arrays: ContextVar[NewArrays | None] = ContextVar("new arrays", default=None)


def stay_plain() -> bool:
    """A shadow lets a plain array take the values of a differentiation, but not those of a `vmap`."""
    known = new_arrays.get()
    if known is None or known.need_buffers:
        return False
    is_simple = all(each.differentiates or each.transparent or not each.needs_buffers for each in active())
    return is_simple and not is_in_checkpoint()


def is_in_checkpoint() -> bool:
    """Such a step runs again after the differentiation has ended, when no shadow would be undone."""
    return any(getattr(progenitor, "stand_in", None) for progenitor in active())


def writable(result: Any, given: Iterable[Any]) -> Any:
    """A new array as adapted code is to have it."""
    return result if stay_plain() else libraries.writable(result, given)


def as_made(result: Any, given: Iterable[Any]) -> Any:
    """The same for the result of a stand-in, which has made buffers of its new arrays."""
    if not stay_plain() or holds_nodes(given):
        return result
    if isinstance(result, tuple) and holds_nodes(result):
        return getattr(type(result), "_make", tuple)([as_made(part, ()) for part in result])
    is_buffer = isinstance(result, Node) and result.progenitor is CONSTANT and result.link is None
    return result.contents if is_buffer else result
