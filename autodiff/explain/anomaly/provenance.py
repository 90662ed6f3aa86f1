"""A progenitor outside all others, whose Nodes remember how their NaNs and infinities came about.

Beneath it, values, batches and derivatives of every order are all just primitives on plain arrays.
"""

import cmath
import sys
from collections.abc import Sequence
from threading import get_ident
from typing import Any

import numpy as np

from autodiff.compiler.floating_errors import floating_errors_raise
from autodiff.compiler.tracing import Traced, TracedFloat, TracedScalar
from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.core.progenitor import PAUSED, Progenitor, active
from autodiff.core.snapshots import snapshot
from autodiff.core.spaces import Array, space_of
from autodiff.explain.anomaly.origins import CONSTANT, Fault
from autodiff.explain.anomaly.sites import line_of, locate
from autodiff.primitives.elementwise import detach
from autodiff.primitives.indexing import put


def is_finite(value: Array) -> bool:
    if isinstance(value, (float, complex)):
        return cmath.isfinite(value)
    return not space_of(value).inexact or bool(np.isfinite(value).all())


class Provenance(Progenitor):
    """The tag of a Node is its `Fault`, or None if it is finite throughout."""

    differentiates = False
    transparent = True

    def __init__(self) -> None:
        super().__init__()
        self.level = -1

    def node(self, value: Array, step: Fault | None) -> Node:
        kind = TracedFloat if type(value) is float else Traced if type(value) is np.ndarray else TracedScalar
        return kind(value, self, step, space_of(value))

    def admit(self, value: Array, role: str) -> Array:
        """Begin to follow a value, beneath any Nodes that wrap it."""
        if value is None or self.thread != get_ident() or not space_of(value).inexact:
            return value
        if not isinstance(value, Node):
            return self.node(value, self.given(value, role))
        if value.progenitor is self or value.progenitor.transparent:
            return value
        return Node(self.admit(value.contents, role), value.progenitor, value.tag, value.space)

    def given(self, value: Array, role: str) -> Fault | None:
        """The Fault of a value that came from where this progenitor cannot see."""
        return None if is_finite(value) else Fault(np.array(value), line_of(sys._getframe()), locate(), role)

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        rule = locate()
        values, parents = self.unwrap(args)
        # An operand that is overwritten must be kept before, though only if its faults may be asked after.
        before = snapshot(values[0]) if primitive.in_place and parents[0] else values[0]
        with np.errstate(all=None if floating_errors_raise() else "ignore"):
            out = primitive(*values, **options)
        if primitive is put and isinstance(args[0], Node) and not any(parents) and is_finite(values[1]):
            if space_of(values[1]).dtype == out.dtype:  # a loop of writes must not scan the array each time
                return self.node(out, None)

        def follow(value: Array, part: int | None = None) -> Array:
            if not space_of(value).inexact:
                return value
            if is_finite(value):
                return value if primitive is detach or _is_idle() else self.node(value, None)
            if _is_idle():
                return value
            operands = [snapshot(x) for x in (before, *values[1:])]
            if primitive.in_place and not parents[0]:
                operands[0] = np.where(np.isfinite(before), before, 0)
            causes = [
                parent if isinstance(arg, Node) else self.given(x, CONSTANT)
                for arg, x, parent in zip(args, operands, parents, strict=True)
            ]
            line = line_of(sys._getframe())
            step = Fault(np.array(value), line, rule, "", primitive, operands, options, causes, part)
            return self.node(value, step)

        return tuple(map(follow, out, range(len(out)))) if type(out) is tuple else follow(out)

    def reveal(self, node: Node, request: str, lossless: bool) -> Array:
        return node.contents


def _is_idle() -> bool:
    """Whether no transform or tape is at work, so that what is computed is the user's own plain data."""
    return all(progenitor.thread == PAUSED for progenitor in active())
