"""Telling whether an operation is on a special point, and which of its elements are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autodiff.core.errors import user_line
from autodiff.core.node import Node, primal
from autodiff.core.primitive import Primitive
from autodiff.core.semantics import may_differ
from autodiff.core.spaces import Array, space_of
from autodiff.numpy.conversion import as_array
from autodiff.numpy.discrete import arguments_of
from autodiff.numpy.functions.selection import take
from autodiff.transforms.special_points.flags import unseen, varies
from autodiff.transforms.special_points.journal import Site, parts_of

COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"})
ORDERINGS = frozenset({"argsort", "stable_order", "argmax", "argmin", "ranked", "partition_order"})
TESTS_FOR_FAULTS = frozenset({"isnan", "isinf", "isfinite"})

SIDES = {"greater": -1.0, "greater_equal": 1.0, "less": 1.0, "less_equal": -1.0}
"""For each inequality, the sign of ``left - right`` at which it falls as it does at a tie."""

_FEW_PICKS = 8


def special_elements(primitive: Any, out: Array, values: Sequence[Array], options: dict) -> tuple[str, Array]:
    """The kind of special point that a primitive has, and which elements are on one."""
    if not primitive.differentiable:
        if primitive.name in COMPARISONS:
            return "arbitrary", np.equal(*values)
        if primitive.name in TESTS_FOR_FAULTS:
            return "arbitrary", np.logical_not(np.isfinite(values[0]))
        if primitive.name == "searchsorted":
            knots, x, is_right = search_of(values, options)
            return "side", x == take(knots, out - is_right, mode="clip")
        return "mixture", _ties_in_order(primitive.name, out, *arguments_of(values, options))
    if getattr(primitive, "singular", None):
        return "singular", primitive.singular(out, *values)
    if hasattr(primitive, "meets_special"):
        return "program", primitive.meets_special(out, values, options)
    if hasattr(primitive, "degenerate"):
        return "spectral", primitive.degenerate(out, *values)
    is_changed = may_differ() and primitive.kink.convention == "mean"  # the user may have chosen one side
    kind = "arbitrary" if is_changed else primitive.kink.convention
    return kind, primitive.kink.where(out, *values, **options)


def search_of(operands: Sequence[Array], options: dict) -> tuple[Array, Array, int]:
    """The sorted knots of a call of `searchsorted`, what it looks for, and 1 if it takes the right side."""
    args, named = arguments_of(operands, options)
    named = named | dict(zip(("a", "v", "side", "sorter"), args))
    knots, sorter = as_array(named["a"]), named.get("sorter")
    is_right = int(named.get("side") == "right")
    return knots if sorter is None else take(knots, sorter), as_array(named["v"]), is_right


def _ties_in_order(name: str, places: Array, args: list[Array], named: dict[str, Any]) -> Array:
    """Where the elements that an ordering put at some `places` are equal to others."""
    x, axis = args[0], named.get("axis", None if name in ("argmax", "argmin") else -1)
    if name.startswith("arg") and len(args) > 1:
        axis = args[1]
    if axis is None or not x.ndim:
        x, axis = np.ravel(x), 0
    if name in ("argmax", "argmin"):
        places = np.reshape(places, [1 if k == axis % x.ndim else n for k, n in enumerate(x.shape)])
    x, places = np.swapaxes(x, axis, -1), np.swapaxes(np.atleast_1d(places), axis, -1)
    if name == "partition_order":
        places = places[..., np.ravel(args[1])]
    if name not in ("argsort", "stable_order"):
        if places.shape[-1] <= _FEW_PICKS:
            is_equal = x[..., None, :] == np.take_along_axis(x, places, -1)[..., None]
            return is_equal & (np.arange(x.shape[-1]) != places[..., None])
        places = np.argsort(x, -1)
    ranked = np.take_along_axis(x, places, -1)
    return ranked[..., 1:] == ranked[..., :-1]


def can_be_special(primitive: Primitive, args: Sequence[Array]) -> bool:
    """Whether a call that a true loop leaves to Python has special points."""
    if primitive.name in ORDERINGS:
        return space_of(args[0]).inexact
    return primitive.watched and not primitive.opaque


@dataclass(frozen=True)
class CountingSpecial:
    """A primitive, with the number of its special elements as one more result."""

    primitive: Primitive
    counts_special = True

    def __call__(self, *args: Array, **options: Any) -> tuple:
        out = self.primitive(*args, **options)
        site = not any(isinstance(x, Node) for x in args) and find_site(self.primitive, out, args, options)
        return *parts_of(out), np.int64(np.count_nonzero(site.mask) if site else 0)


def find_site(primitive: Primitive, out: Array, values: Sequence[Array], options: dict) -> Site | None:
    """The site of a call, or None if it is known not to be on a special point."""
    if not (isinstance(values[0], Node) or isinstance(values[-1], Node) or len(values) > 2):
        kind, mask = special_elements(primitive, out, values, options)
    elif varies(values) or hasattr(primitive, "meets_special"):
        with unseen():
            kind, mask = special_elements(primitive, out, values, options)
    else:
        out = tuple(map(primal, out)) if type(out) is tuple else primal(out)
        kind, mask = special_elements(primitive, out, list(map(primal, values)), options)
    if not (np.count_nonzero(mask) if type(mask) is np.ndarray else isinstance(mask, Node) or mask):
        return None
    return Site(kind, mask, user_line() if kind in ("singular", "spectral") else "")
