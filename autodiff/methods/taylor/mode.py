"""Taylor mode as a progenitor: forward mode, with the coefficients of a curve in place of its tangent."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array, space_of
from autodiff.methods.taylor.arithmetic import is_linear, linear_term
from autodiff.methods.taylor.expansion import Expansion
from autodiff.methods.taylor.series import Series
from autodiff.primitives.elementwise import divide, multiply
from autodiff.primitives.kinds import kind_of
from autodiff.transforms.custom.progenitor import Progenitor


class Taylor(Progenitor):
    """The tag of a Node is its coefficients from order 1 to `order`, with None for zero.

    Each call's are found at once, so nothing is kept of the past, and a write may go straight in.
    """

    def __init__(self, order: int) -> None:
        super().__init__()
        self.order = order

    def line(self, direction: Array) -> tuple[Array, ...]:
        """The tag of a value that moves along a straight line."""
        return (direction, *[None] * self.order)[: self.order]

    def _curve(self, value: Array, terms: Sequence[Array]) -> Array:
        """Follow `value`, with these higher coefficients and then zeros."""
        space = space_of(value)
        if not space.inexact:
            return value
        given = [None if term is None else space.spread(term) for term in terms[: self.order]]
        return Node(value, self, (*given, *[None] * (self.order - len(given))), space)

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        values, tags = self.unwrap(args)
        out = primitive(*values, **options)
        several = type(out) is tuple
        if not primitive.differentiable or not (several or space_of(out).inexact):
            return out
        with np.errstate(all="ignore"):  # a rule may pass through an infinity that the result never sees
            if not several and is_linear(rules := self.rules_in_force(primitive), tags):
                by_order = ([tag and tag[k] for tag in tags] for k in range(self.order))
                return self._curve(
                    out, [linear_term(rules, terms, out, values, options) for terms in by_order]
                )
            found = self._expand(primitive, values, tags, options, out)
        return tuple(map(self._curve, out, found)) if several else self._curve(out, found[0])

    def _expand(
        self, primitive: Primitive, values: list[Array], tags: list[Any], options: dict[str, Any], out: Array
    ) -> list[list[Array]]:
        """The higher coefficients of each output."""
        # A product never saturates, and a quotient keeps its strong zero.
        if kind_of(primitive) == "elementwise" and primitive not in (multiply, divide) and self.order > 1:
            tags = [tag and _unless_saturated(value, tag, out) for value, tag in zip(values, tags)]
        operands = [None if tag is None else Series([value, *tag]) for value, tag in zip(values, tags)]
        with Expansion(self.order, primitive) as expansion:
            results = expansion.expand(primitive, values, operands, options, out)
            for series in filter(None, results):
                series.extend(self.order)
        return [_until_singular(series.terms[1 : self.order + 1]) if series else [] for series in results]


def _unless_saturated(value: Array, terms: Sequence[Array], out: Array) -> Sequence[Array]:
    """An infinite operand of a finite result no longer moves it, as in ``exp(-exp(x))`` at 800."""
    saturated = np.isinf(value)
    if not (isinstance(saturated, Node) or saturated.any()):
        return terms
    if np.shape(value) == np.shape(out):
        saturated = saturated & np.isfinite(out)
    return [None if term is None else np.where(saturated, 0, term) for term in terms]


def _until_singular(terms: list[Array]) -> list[Array]:
    """No coefficient exists after one that does not, though a strong zero may have made it finite."""
    for k in range(1, len(terms)):
        if terms[k - 1] is not None:
            exists = np.isfinite(terms[k - 1])
            if isinstance(exists, Node) or not exists.all():
                term = space_of(terms[k - 1]).zeros() if terms[k] is None else terms[k]
                terms[k] = np.where(exists, term, np.nan)
    return terms
