"""Shortcuts: quicker ways to the value of a rule, for large arrays that nothing follows.

A rule cannot look at values, so it pays for ties, zeros and overflow even where there are none. When its
operands are plain, only its value matters, and a shortcut may look, as a primitive's own function may.
Whatever follows the operands (an outer derivative, `jit` or `vmap`) sees the rule itself.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from autodiff.core.backward import Update
from autodiff.core.node import Node
from autodiff.core.spaces import Array
from autodiff.primitives.indexing import ARRAY, add_at
from autodiff.primitives.kinds import LARGE, Rule

Axes = tuple[int, ...]


def shortcut(quick: Rule) -> Callable[[Rule], Rule]:
    """Try `quick` before a rule whose last operand is large and real. It returns None to decline."""

    def decorate(rule: Rule) -> Rule:
        @wraps(rule)
        def either(*args: Array, **options: Any) -> Any:
            last, result = args[-1], None
            is_large = type(last) is np.ndarray and last.size >= LARGE and last.dtype.kind != "c"
            if is_large and not any(isinstance(arg, Node) for arg in args):
                result = quick(*args, **options)
            return rule(*args, **options) if result is None else result

        return either

    return decorate


def without_ties(wins: np.ndarray, ties: np.ndarray) -> np.ndarray | None:
    return None if ties.any() else wins


def to_few_winners(g: Array, out: Array, x: np.ndarray, axis: Axes) -> tuple[Update] | None:
    """The cotangent of an extremum goes to few places, so the others need not be written."""
    winners = x == np.expand_dims(out, axis)
    if 32 * np.count_nonzero(winners) > x.size:
        return None
    places = np.unravel_index(np.flatnonzero(winners), x.shape)
    owners = np.broadcast_to(np.expand_dims(np.arange(out.size).reshape(out.shape), axis), x.shape)[places]
    shares = np.ravel(g)[owners] / np.bincount(owners)[owners].astype(x.dtype)
    return (Update(lambda buffer: add_at(buffer, shares, *places, index=(ARRAY,) * x.ndim)),)


def by_dividing_product(g: Array, out: Array, x: np.ndarray, axis: Axes) -> tuple[np.ndarray] | None:
    """The product of the others is ``out / x``, unless a factor is 0 or digits were lost on the way."""
    if not np.all(np.isfinite(out) & (out != 0) & np.isfinite(g)):
        return None
    try:
        with np.errstate(over="raise", under="raise"):
            return (np.expand_dims(g * np.multiply.reduce(x, axis), axis) / x,)
    except FloatingPointError:
        return None
