"""Replacing the rule of a primitive for the length of a block."""

from contextlib import AbstractContextManager
from copy import copy
from functools import lru_cache, partial
from typing import Any

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array, space_of
from autodiff.extend.kinds import Elementwise, General
from autodiff.extend.rules import lookup
from autodiff.primitives import kinds, shapes
from autodiff.primitives.conventions import restating
from autodiff.primitives.indexing import add_at, put, take
from autodiff.primitives.kinds import Rule
from autodiff.transforms.arguments import check_function
from autodiff.transforms.custom.user_code import UserCode

# Views and writes are built on the promise that these keep no value and only move elements.
_STRUCTURAL = (
    take,
    put,
    add_at,
    shapes.reshape,
    shapes.transpose,
    shapes.broadcast,
    shapes.copy,
    shapes.cast,
)


def override(
    target: Any, *partials: Rule | None, jvp: Rule | None = None, vjp: Rule | None = None
) -> AbstractContextManager[None]:
    """A block in which this thread differentiates a primitive by another rule. Its values stay the same.

    An operation keeps the rule under which it was recorded. The tapes of higher derivatives see the override
    too, wherever a rule uses that primitive. Note that ``x**2`` is `np.square`, and not `np.power`.

    Parameters
    ----------
    target : anything that `lookup` takes
    *partials : callable
        For an elementwise target, ``lambda out, *args: ...`` for each operand.
    jvp, vjp : callable
        In place of partials, either or both of the rules of `General`. For an `ad.primitive` they are those
        of its `defjvp` and `defvjp`.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> with override(np.floor, lambda out, x: 1.0):
    ...     print(ad.grad(lambda x: np.floor(x) ** 2)(3.5))
    6.0
    """
    primitive = lookup(target)
    if bool(partials) == (jvp is not None or vjp is not None):
        raise TypeError(f"To override {primitive.name}, give either its partials, or jvp= or vjp=.")
    if not primitive.differentiable:
        raise TypeError(
            f"{primitive.name} has no derivative to override, and no tape records it.\n"
            "Wrap the step that uses it in ad.custom_gradient."
        )
    if primitive in _STRUCTURAL or primitive.in_place:
        raise TypeError(
            f"{primitive.name} cannot be overridden, since views, writes and casts rely on its rule.\n"
            "Wrap the step that uses it in ad.custom_gradient."
        )
    rules = (jvp, vjp, *partials)
    for rule in rules:
        if rule is not None:
            check_function(rule, "override")
    try:
        hash(rules)
    except TypeError:
        return restating(primitive, _other(primitive, *rules))
    # `jit` knows a block by the other primitive, so a block that is opened in a loop must find the same one.
    return restating(primitive, _remembered(primitive, *rules))


def _other(primitive: Primitive, jvp: Rule | None, vjp: Rule | None, *partials: Rule | None) -> Primitive:
    other: Any
    if isinstance(primitive, UserCode):
        other = copy(primitive)
        other.jvp_rule = partial(_by_partials, primitive.name, partials) if partials else jvp
        other.vjp_rule = vjp
        return other
    if not partials:
        other = General(primitive.function, jvp, vjp)
    elif not isinstance(primitive, kinds.Elementwise):
        raise TypeError(f"{primitive.name} is not elementwise, so it has no partials. Give jvp= or vjp=.")
    elif len(partials) != len(primitive.partials):
        raise TypeError(
            f"{primitive.name} needs {len(primitive.partials)} partial(s), but got {len(partials)}."
        )
    else:
        other = Elementwise(primitive.function, *partials)
    # Its own method in place of the function would be a cycle, for each block with a fresh rule.
    other.name, other.function = primitive.name, primitive.function
    return other


_remembered = lru_cache(64)(_other)


def _by_partials(
    name: str, partials: tuple, tangents: tuple, out: Array, *args: Array, **options: Any
) -> Array:
    """The forward rule of an `ad.primitive` that acts on single elements."""
    if len(partials) != len(args) or None in partials:
        raise TypeError(f"The override of {name} needs a partial for each of its {len(args)} argument(s).")
    terms = [
        kinds.scale(t, slope(out, *args, **options)) for t, slope in zip(tangents, partials) if t is not None
    ]
    return space_of(out).spread(sum(terms[1:], terms[0]))
