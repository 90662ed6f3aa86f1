"""A forward pass whose float64 scalars carry their tangents by a few lines of generated Python."""

import math
from functools import cache, partial
from threading import get_ident
from typing import Any

import numpy as np

from autodiff.core.forward import Forward
from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.core.semantics import may_differ
from autodiff.core.spaces import Array
from autodiff.fastpath.scalar_code import statements
from autodiff.fastpath.scalar_ops import (
    EDGES,
    REALS,
    Method,
    RealNode,
    attach_operators,
    flat_position,
    is_restated,
)
from autodiff.numpy.floats import PYTHON_NUMBERS
from autodiff.primitives.elementwise import STATIONARY
from autodiff.primitives.indexing import take
from autodiff.primitives.kinds import Elementwise
from autodiff.primitives.kinks import TIE_OF_TWO


class Dual(RealNode):
    """A float64 scalar with a plain float64 tangent."""

    __slots__ = ()


class ScalarForward(Forward):
    """A `Forward` pass with the scalar fast path."""

    widest = 1
    """The size of the largest array that it has followed."""

    keeps_steps = False
    """Whether it is to hear of each step on the fast path, by `keep`."""

    def keep(self, primitive: Primitive, args: tuple, options: dict[str, Any], result: Node) -> None:
        """Hear of a step on the fast path."""

    def follows_tie(self, name: str, left: Node, right: Any) -> bool:
        """Hear of a comparison of equal scalars. True sends it through `process`."""
        return False

    def pair(self, value: Array, tangent: Array) -> Array:
        if type(value) is type(tangent) is np.float64:
            return Dual(value, self, tangent)
        node = super().pair(value, tangent)
        self.widest = max(self.widest, getattr(value, "size", 1))
        if type(value) is np.float64 and not isinstance(node.tag, Node):
            return Dual(value, self, node.tag[()])
        return node

    def element(self, node: Node, index: Any) -> Node | None:
        if (
            self.thread != get_ident()
            or may_differ()
            or type(node.tag) is not np.ndarray
            or flat_position(node.contents, index) < 0
        ):
            return None
        element = Dual(node.contents[index], self, node.tag[index])
        if self.keeps_steps:
            self.keep(take, (node.handle(),), {"index": index if type(index) is tuple else (index,)}, element)
        return element


@cache
def _slope(primitive: Elementwise, position: int) -> Method:
    """One partial times a tangent, in Python floats, which raise where NumPy's would warn."""
    body = statements(primitive.formula(position), ["out", "x", "y"], "partial")
    reads = [f"{name} = float({name})" for name in ("out", "x", "y") if any(name in line for line in body)]
    lines = ["def slope(tangent, out, x, y):", *reads, *body, "return float(tangent) * float(partial)"]
    namespace: dict[str, Any] = {"math": math, "np": np}
    exec("\n    ".join(lines), namespace)
    return namespace["slope"]


def _operator(
    primitive: Elementwise, compute: Method, general: Method, marked: Any = None, *, position: int
) -> Method:
    """A method for the operand at `position`. Any special point is left to the general method."""
    slopes: list[Method] = []
    watched, can_tie, jumps = primitive.watched, primitive.kink is TIE_OF_TWO, primitive.jumps
    can_flatten = primitive in STATIONARY

    def method(self: Any, *others: Any) -> Any:
        forward, x, y, partner = self.progenitor, self.contents, 0.0, None
        if others:
            (other,) = others
            if (type(other) is Dual or type(other).__base__ is Dual) and other.progenitor is forward:
                y, partner = other.contents, other
            elif type(other) in REALS:
                y = other
            else:
                return general(self, other)
        if forward.thread != get_ident() or (may_differ() and is_restated(primitive, forward)):
            return general(self, *others)
        if not slopes:
            slopes[:] = [_slope(primitive, k) for k in range(len(primitive.partials))]
        if position:
            x, y = y, x
        if watched and (
            (not (y and x % y) if others else (2 * x).is_integer())
            if jumps
            else (x in EDGES if not others else x == y if can_tie else not (x and y))
        ):
            # A tie that the tangents do not break is of interest only beside the steps that led to it.
            if not can_tie or forward.keeps_steps or self.tag != (0.0 if partner is None else partner.tag):
                return general(self, *others)
        out = compute(x, y) if others else compute(x)
        try:
            tangent = slopes[position](self.tag, out, x, y)
            if partner is not None:
                tangent += slopes[1 - position](partner.tag, out, x, y)
        except (ArithmeticError, ValueError):
            tangent = math.nan
        if tangent == tangent and (tangent or not (can_flatten and self.tag and not x)):
            kind = marked if marked and type(other) in PYTHON_NUMBERS else Dual
            result = kind(out, forward, np.float64(tangent))
            if forward.keeps_steps:
                forward.keep(primitive, (*others, self) if position else (self, *others), {}, result)
            return result
        with np.errstate(all="ignore"):  # any warning about the value has been given
            return general(self, *others)

    return method


attach_operators(
    Dual,
    unary=partial(_operator, position=0),
    binary=partial(_operator, position=0),
    reflected=partial(_operator, position=1),
)
