"""Partial derivatives as expressions.

Running a partial once on symbols shows which values a tape must keep for it, and gives the text from
which its native code is generated.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.core.progenitor import Progenitor
from autodiff.core.spaces import Array, space_of


@dataclass(frozen=True)
class Symbol:
    """A parameter of the traced function."""

    position: int


@dataclass(frozen=True)
class Call:
    """A primitive applied to formulas."""

    primitive: Primitive
    operands: tuple["Formula", ...]
    options: tuple[tuple[str, Any], ...] = ()


Formula: TypeAlias = Symbol | Call | float | complex


class _Symbolic(Progenitor):
    """The tag of a Node is its formula. The value is a dummy that tells the dtype."""

    differentiates = False

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        values, tags = self.unwrap(args)
        operands = tuple(value if tag is None else tag for value, tag in zip(values, tags, strict=True))
        out = primitive(*values, **options)
        return Node(out, self, Call(primitive, operands, tuple(options.items())), space_of(out))

    def reveal(self, node: Node, request: str, lossless: bool) -> Array:
        raise TypeError(
            f"{request} was used in an elementwise partial, which must be one formula for all values.\n"
            "Use np.where in place of a Python branch."
        )


def trace_formula(function: Callable[..., Array], arity: int) -> Formula:
    """The formula that `function` computes from `arity` real numbers."""
    dummy = np.float64(0.5)
    with _Symbolic() as symbolic, np.errstate(all="ignore"):
        result = function(*[Node(dummy, symbolic, Symbol(k), space_of(dummy)) for k in range(arity)])
    return result.tag if isinstance(result, Node) else result


def symbols(formula: Formula) -> set[int]:
    """The positions of the parameters that a formula reads."""
    if isinstance(formula, Call):
        return set().union(*map(symbols, formula.operands))
    return {formula.position} if isinstance(formula, Symbol) else set()
