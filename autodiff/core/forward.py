"""Forward mode: each Node carries its tangent along, and nothing is stored."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.core.progenitor import Progenitor
from autodiff.core.semantics import in_force, may_differ
from autodiff.core.spaces import Array, space_of


class Forward(Progenitor):
    """A forward pass. The tag of a Node is its tangent."""

    takes_programs = True

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        values, tangents = self.unwrap(args)
        out = primitive(*values, **options)
        if not primitive.differentiable or not (type(out) is tuple or space_of(out).inexact):
            return out
        if may_differ() and (semantics := in_force()) is not None:
            primitive = semantics.restate(primitive, self)
        with np.errstate(all="ignore"):  # a rule may pass through an infinity that the result never sees
            tangent = primitive.jvp(tangents, out, values, options)
        if type(out) is tuple:
            return tuple(map(self.pair, out, tangent))
        return self.pair(out, tangent)

    def pair(self, value: Array, tangent: Array) -> Array:
        """Follow `value`, with the given tangent."""
        space = space_of(value)
        if not space.inexact:
            return value
        return Node(value, self, space.zeros() if tangent is None else space.spread(tangent), space)
