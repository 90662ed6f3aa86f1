"""Truths about values that `jit` or `vmap` may be following, in forms that have native code."""

from collections.abc import Iterable

import numpy as np

from autodiff.compiler.tracing import Trace
from autodiff.core.blocks import Block
from autodiff.core.node import Node, layers
from autodiff.core.primitive import settle
from autodiff.core.progenitor import PAUSED, Progenitor, active, paused
from autodiff.core.spaces import Array
from autodiff.primitives.batch import Batch
from autodiff.primitives.transposition import Transposer


def varies(values: Iterable[Array]) -> bool:
    """Whether any value stands for others too: those of later calls, or of other items."""
    return any(_stands_for_many(layer.progenitor) for value in values for layer in layers(value))


def is_traced(values: Iterable[Array]) -> bool:
    """Whether some value stands for those of later calls, and none for other items."""
    found = [layer.progenitor for value in values for layer in layers(value)]
    return {isinstance(each, Trace) for each in found if _stands_for_many(each)} == {True}


def _stands_for_many(progenitor: Progenitor) -> bool:
    return isinstance(progenitor, (Trace, Batch)) or progenitor.is_symbolic


def differentiations() -> int:
    """How many derivatives are being taken of the running code."""
    following = [outer for outer in active() if outer.differentiates and outer.thread != PAUSED]
    return sum(not isinstance(outer, Transposer) for outer in following)


def unseen() -> Block:
    """A block whose work no differentiation follows."""
    return paused([progenitor for progenitor in active() if not _stands_for_many(progenitor)])


def some(mask: Array) -> Array:
    """``np.any(mask)``."""
    if not isinstance(mask, Node):
        return np.bool_(np.count_nonzero(mask))
    return np.sum(np.where(mask, 1.0, 0.0)) > 0 if mask.ndim else mask


def either(masks: Iterable[Array]) -> Array:
    """Where any mask holds. None holds nowhere."""
    union = None
    for mask in masks:
        if mask is not None and mask is not union:
            union = mask if union is None else np.logical_or(union, mask)
    return union


def anywhere(mask: Array | None) -> bool:
    """Whether a mask holds for any element of any item. Under `jit` the answer becomes a guard."""
    if mask is None:
        return False
    mask = settle(mask)
    while isinstance(mask, Node) and not isinstance(mask.progenitor, Trace):
        if mask.progenitor.is_symbolic:
            mask.progenitor.rule_out(some(mask))  # type: ignore[attr-defined]
            return False
        mask = settle(mask.contents)
    return bool(some(mask))


def holds_in_any(masks: Iterable[Array]) -> bool:
    """`anywhere`, for masks of any shapes, with one guard for them all."""
    return anywhere(either(map(some, masks)))
