"""The series of one primitive's output, from its JVP rule.

Along a curve x(t), the rule gives y' from x', x and y. Run on series, it gives the series of y', whose
coefficient k - 1 is k times coefficient k of y, and reads y only below order k. So the series are lazy.
The primitives that the rule calls are expanded in the same way, and each distinct call only once: the
rule of sin calls cos, whose rule calls the sin that we began with.
"""

from collections.abc import Hashable, Sequence
from functools import cache, partial
from itertools import repeat
from numbers import Number
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import Primitive, settle
from autodiff.core.snapshots import snapshot
from autodiff.core.spaces import Array, space_of
from autodiff.methods.taylor.arithmetic import Operands, direct_recurrence, has_own_partials
from autodiff.methods.taylor.series import Needs, Recurrence, Series, differentiated, integrated
from autodiff.methods.taylor.stable_partials import FROM_ORDER, STABLE_PARTIALS
from autodiff.primitives.elementwise import add, multiply, subtract
from autodiff.primitives.kinds import chain, kind_of
from autodiff.primitives.shapes import copy
from autodiff.transforms.custom.progenitor import Progenitor


def _identity(value: Array) -> Hashable:
    """What tells one constant from another. An outer progenitor's value is not ours to look at."""
    if isinstance(value, Node):
        return id(value.contents), id(value.tag), value.progenitor
    array = np.asarray(value)
    return type(value).__name__, array.shape, array.dtype.str, array.tobytes()


def _weak_products(root: Primitive) -> dict[Primitive, int]:
    """The products that give up the strong zero in expanding `root`, each with the order from which it does.

    A series that starts with zeros need not be zero, so its product with an infinity is unknown. Only first
    derivatives keep the convention: coefficient 1 of the result, and those that the user's code takes.
    """
    weak: dict[Primitive, int] = {}
    if not (root is chain or root.opaque):
        weak[chain] = 1  # it gives a slope, which is one order up already
    if root is multiply or kind_of(root) != "elementwise":  # a partial may square an infinity on its way to 0
        weak[multiply] = 2
    return weak


class Expansion(Progenitor):
    """Follows the rules that one call leads to. The tag of a Node is its `Series`, or None for a constant."""

    def __init__(self, order: int, root: Primitive) -> None:
        super().__init__()
        self.order, self._weak_from = order, _weak_products(root)
        self._calls: dict[Hashable, tuple[Any, Any, Sequence[Array]]] = {}
        self._shifts: dict[Hashable, tuple[Hashable, float]] = {}
        self._made: list[Series] = []

    def end(self, error: BaseException | None) -> None:
        # They refer to each other, and their arrays should not wait for the collector.
        for series in self._made:
            series.recurrence = series.derivative = None
        self._calls.clear()
        self._made.clear()
        super().end(error)

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        values, operands = self.unwrap(args)
        key = self._key(primitive, values, operands, options)
        if key in self._calls:
            out, series, _ = self._calls[key]
        else:
            # The series read their operands later, by when a rule may have written to them.
            values = [value if operand else snapshot(value) for value, operand in zip(values, operands)]
            out = primitive(*([copy(values[0]), *values[1:]] if primitive.in_place else values), **options)
            series = self.expand(primitive, values, operands, options, out, key)
        if type(key) is _Shift:
            self._shifts[_identity(out)] = key
            return self._node(out, None)
        parts = zip(out, series, strict=True) if type(out) is tuple else [(out, series[0])]
        results = tuple([self._node(part, s) if s else snapshot(part) for part, s in parts])
        return results if type(out) is tuple else results[0]

    def expand(
        self,
        primitive: Primitive,
        values: Sequence[Array],
        operands: Operands,
        options: dict[str, Any],
        out: Array,
        key: Hashable = None,
    ) -> list[Series | None]:
        """A series for each output of a call that gave `out`, or None for one that is constant."""
        varies = primitive.differentiable and any(operands) and not _is_zero(primitive, values, operands)
        parts = out if type(out) is tuple else (out,)
        results = [Series([part]) if varies and space_of(part).inexact else None for part in parts]
        self._calls[key or self._key(primitive, values, operands, options)] = out, results, values
        if not any(results):
            return results
        rules = self.rules_in_force(primitive)
        slopes = cache(partial(self._slopes, primitive, rules, values, operands, options, out, results))
        for position, series in enumerate(results):
            if series is not None:
                direct = type(out) is not tuple and direct_recurrence(
                    primitive, rules, values, operands, options, series, self._weak_from.get(primitive)
                )
                series.recurrence = direct or _by_rule(slopes, position, operands)
                self._made.append(series)
        return results

    def _key(
        self, primitive: Primitive, values: Sequence[Array], operands: Operands, options: dict
    ) -> Hashable:
        if primitive in (add, subtract) and not any(operands) and type(values[1]) is float:
            # The rule of a Bessel function of order v calls v - 1 and v + 1, whose rules must meet at v.
            base, offset = self._shifts.get(_identity(values[0]), (_identity(values[0]), 0.0))
            return _Shift((base, offset + (values[1] if primitive is add else -values[1])))
        inputs = [operand or _identity(value) for value, operand in zip(values, operands)]
        key = (primitive, *inputs, *options.items())
        try:
            hash(key)
        except TypeError:
            return object()
        return key

    def _node(self, value: Array, series: Series | None) -> Node:
        return Node(value, self, series, space_of(value))

    def _derivative(self, series: Series) -> Array:
        """x', as a plain value if x is a straight line."""
        first = series.space.zeros() if series.terms[1] is None else series.terms[1]
        if series.recurrence is None and all(term is None for term in series.terms[2:]):
            return snapshot(first)
        if series.derivative is None:
            series.derivative = Series([first], differentiated(series))
        return self._node(first, series.derivative)

    def _slopes(
        self,
        primitive: Primitive,
        rules: Any,
        values: Sequence[Array],
        operands: Operands,
        options: dict[str, Any],
        out: Array,
        results: Operands,
    ) -> list[Series | None]:
        """Run the rule, for the series of y'. Its coefficient 0 needs coefficient 1 of the operands."""
        tangents = [operand and self._derivative(operand) for operand in operands]
        shares_constants = kind_of(rules) == "elementwise"
        args = [
            self._node(value, operand) if operand or (shares_constants and isinstance(value, Node)) else value
            for value, operand in zip(values, operands, strict=True)
        ]
        several = type(out) is tuple
        outs = [self._node(y, s) if s else y for y, s in zip(out if several else [out], results, strict=True)]
        if (
            primitive.name in STABLE_PARTIALS
            and operands[0]
            and self.order >= FROM_ORDER
            and has_own_partials(rules, primitive)
        ):
            found = rules.product(tangents[0], STABLE_PARTIALS[primitive.name](self.order, outs[0], *args))
            if any(operands[1:]):
                found = found + rules.jvp([None, *tangents[1:]], outs[0], args, options)
        else:
            found = rules.jvp(tangents, tuple(outs) if several else outs[0], args, options)
        firsts, slopes = self.unwrap([y if y is None else settle(y) for y in (found if several else [found])])
        return [
            slope or (None if y is None else Series([y])) for y, slope in zip(firsts, slopes, strict=True)
        ]


class _Shift(tuple):
    """The key of a constant plus a number: the constant's identity, and the number."""


def _is_zero(primitive: Primitive, values: Sequence[Array], operands: Operands) -> bool:
    """Whether a call is a product with a strong zero. That ends the chain of rules of a whole power."""
    return primitive is chain and any(
        operand is None and issubclass(type(value), (Number, np.bool_)) and value == 0
        for value, operand in zip(values, operands)
    )


def _by_rule(slopes: Any, position: int, operands: Operands) -> Recurrence:
    for operand in filter(None, operands):
        yield Needs(operand, 1)
    slope = slopes()[position]
    yield from repeat(None) if slope is None else integrated(slope)
