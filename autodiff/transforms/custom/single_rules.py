"""Applying the rule of one primitive, in either mode. These are `extend.push` and `extend.pull`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.backward import written_out
from autodiff.core.primitive import Primitive, settle
from autodiff.core.progenitor import CONSTANT, Progenitor
from autodiff.core.semantics import in_force
from autodiff.core.spaces import Array, Space, space_of
from autodiff.primitives.kinds import Elementwise
from autodiff.primitives.shapes import copy
from autodiff.transforms.boundary import orientation


def rules_in_force(primitive: Primitive, progenitor: Progenitor) -> Primitive:
    """The primitive itself, or a copy with the rules that a block of conventions or overrides chose."""
    if not isinstance(primitive, Primitive):
        raise TypeError(f"Expected a primitive, but got {primitive!r}. extend.lookup finds one.")
    semantics = in_force()
    return primitive if semantics is None else semantics.restate(primitive, progenitor)


def _unboxed(vector: Array) -> Array:
    return vector[()] if type(vector) is np.ndarray and not vector.ndim else vector


def push(
    primitive: Primitive,
    tangents: Sequence[Array],
    out: Array,
    args: Sequence[Array],
    options: dict,
    progenitor: Progenitor = CONSTANT,
) -> Array:
    """The tangent of ``out = primitive(*args, **options)``, by the forward rule that is in force.

    None stands for a zero tangent. That of an integer or a truth is ignored.
    """
    rules = rules_in_force(primitive, progenitor)
    given = [
        space.spread(settle(t)) if t is not None and space.inexact else None
        for t, space in zip(tangents, map(space_of, args), strict=True)
    ]
    parts = out if type(out) is tuple else (out,)
    found: Any = [None] * len(parts)
    if primitive.differentiable and any(tangent is not None for tangent in given):
        if primitive.in_place and given[0] is not None:
            given[0] = copy(given[0])
        with np.errstate(all="ignore"):
            found = rules.jvp(given, out, args, options)
        found = found if type(out) is tuple else [found]
    pairs = zip(found, map(space_of, parts), strict=True)
    results = tuple(_unboxed(space.zeros() if t is None else settle(space.spread(t))) for t, space in pairs)
    return results if type(out) is tuple else results[0]


def pull(
    primitive: Primitive,
    cotangent: Array,
    out: Array,
    args: Sequence[Array],
    options: dict,
    progenitor: Progenitor = CONSTANT,
) -> tuple[Array, ...]:
    """The cotangent of each operand of ``out = primitive(*args, **options)``, by the reverse rule in force.

    Each has its operand's shape, and is None for an operand that can have no derivative, such as an index.
    If `out` is a tuple, so is `cotangent`, with None for zero. Complex cotangents are as in `ad.vjp`.

    Examples
    --------
    >>> from autodiff.extend import lookup
    >>> x, y = np.array([1.0, 2.0]), 3.0
    >>> by_x, by_y = pull(lookup(np.multiply), np.ones(2), x * y, (x, y), {})
    >>> print(by_x, by_y)
    [3. 3.] 3.0
    """
    rules, orient, several = rules_in_force(primitive, progenitor), orientation(), type(out) is tuple
    if several and not (isinstance(cotangent, tuple | list) and len(cotangent) == len(out)):
        raise ValueError(f"{primitive.name} has {len(out)} results, so it needs a cotangent for each.")
    pairs = zip(cotangent, out) if several else [(cotangent, out)]
    gs = [orient(_cotangent_in(space_of(part), g, primitive)) for g, part in pairs]
    spaces = list(map(space_of, args))
    partials = rules.partials if isinstance(rules, Elementwise) else [True] * len(args)
    tracked = tuple(space.inexact and partial is not None for space, partial in zip(spaces, partials))
    shares: list[Array] = [None] * len(args)
    if primitive.differentiable and any(tracked) and any(g is not None for g in gs):
        with np.errstate(all="ignore"):
            found = rules.vjp(gs if several else gs[0], out, args, options, tracked)
        shares[: len(found)] = found

    def whole(share: Array, space: Space) -> Array:
        return space.zeros() if share is None else copy(settle(orient(written_out(share, space))))

    return tuple(_unboxed(whole(s, space)) if t else None for s, space, t in zip(shares, spaces, tracked))


def _cotangent_in(space: Space, g: Array, primitive: Primitive) -> Array:
    """A copy, which a rule may write to."""
    if g is None or not space.inexact:
        return None
    g = settle(g)
    if np.shape(g) not in (space.shape, ()):
        raise ValueError(
            f"The result of {primitive.name} has shape {space.shape}, but its cotangent has {np.shape(g)}."
        )
    return copy(space.spread(np.asarray(g)[()] if type(g) in (int, complex) else g))
