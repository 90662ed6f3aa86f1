"""The formula of a derivative, found by running the real rule on values that remember how they were made."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node, primal
from autodiff.core.primitive import Primitive, settle
from autodiff.core.progenitor import Progenitor
from autodiff.core.spaces import Array, Space, space_of
from autodiff.explain.equations.expressions import Apply, Expression, Number, combined, simplified, spread
from autodiff.primitives.elementwise import inverse_length
from autodiff.primitives.norms import norm_scale
from autodiff.primitives.transposition import UNTRACKABLE

_MOST_OPERATIONS = 400


class NoFormula(Exception):
    """A rule is too long to write out, or it hides its steps."""


class RuleTracer(Progenitor):
    """The tag of a Node is its formula. `constant` gives that of a plain value which a rule brings in."""

    differentiates = False

    def __init__(self, constant: Callable[[Array], Expression]) -> None:
        super().__init__()
        self.constant, self.operations = constant, 0
        self.operands: list[Node] = []

    def follow(self, value: Array, formula: Expression) -> Array:
        """A Node for a value. A Space, which stands for one that the tape did not keep, stays as it is."""
        if isinstance(value, Space) or value is None:
            return value
        return Node(value, self, formula, space_of(value))

    def formula(self, value: Array) -> Expression:
        value = settle(value)
        if isinstance(value, Node) and value.progenitor is self:
            return value.tag
        value = primal(value)
        # The closure of a `custom_gradient` holds the plain operands and result.
        same = (x.tag for x in self.operands if np.size(value) > 1 and np.array_equal(primal(x), value))
        return next(same, None) or self.constant(value)

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        self.operations += 1
        if self.operations > _MOST_OPERATIONS or primitive.name == UNTRACKABLE:
            raise NoFormula
        values, operands = self.unwrap(args)[0], tuple(map(self.formula, args))
        if primitive.in_place:
            values[0] = np.array(values[0])
        out = primitive(*values, **options)
        if type(out) is tuple:
            whole = Apply(primitive, operands, (), options)
            parts = [Apply("part", (whole, Number(k)), np.shape(part)) for k, part in enumerate(out)]
            return tuple(map(self.follow, out, parts))
        shape = np.shape(out)
        if not primitive.opaque and (kept := _deciding(primitive.name, values, operands)) is not None:
            return Node(out, self, spread(operands[kept], shape), space_of(out))
        formula = simplified(Apply(primitive, operands, shape, options))
        if primitive is norm_scale:  # it only guards against overflow, and cancels
            formula = spread(Number(1), shape)
        elif primitive is inverse_length and np.all(values[0]):
            formula = combined("divide", Number(1), operands[0])
        return Node(out, self, formula, space_of(out))

    def reveal(self, node: Node, request: str, lossless: bool) -> Array:
        if not lossless:
            raise NoFormula
        return node.contents


def _deciding(name: str, values: Sequence[Array], operands: Sequence[Expression]) -> int | None:
    """The one operand that matters, where the rest serve complex values, or ties that are not met here."""
    is_test = [type(x) is Apply and x.is_discrete for x in operands]
    if name in ("conjugate", "real") and not np.iscomplexobj(values[0]):
        return 0
    if name == "add" and all(is_test) and not np.any(values[1]):
        return 0
    if name == "divide" and is_test[1] and np.all(values[1] == 1):
        return 0
    if name == "where" and is_test[0] and np.all(values[0]) == np.any(values[0]):
        return 1 if np.all(values[0]) else 2
    return None
