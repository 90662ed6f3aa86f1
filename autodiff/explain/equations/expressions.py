"""Formulas over arrays, and the rewriting that makes a traced rule read like one written by hand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from autodiff.core.primitive import REGISTRY, Primitive
from autodiff.primitives.kinds import Elementwise

Shape: TypeAlias = tuple[int, ...]
Mark: TypeAlias = Literal["", "bar", "dot"]


@dataclass(frozen=True, eq=False)
class Name:
    """A named value, or with a `mark` its adjoint or tangent.

    Attributes
    ----------
    value : its entries, or a summary of them
    version : which of the values of one variable this is, if there are several
    """

    text: str
    shape: Shape
    value: Any = None
    version: int = 0
    mark: Mark = ""


@dataclass(frozen=True, eq=False)
class Number:
    value: Any
    shape: Shape = ()


@dataclass(frozen=True, eq=False)
class Apply:
    """A primitive, or a request of Python's such as ``bool()``, applied to formulas."""

    operation: Primitive | str
    operands: tuple["Expression", ...]
    shape: Shape
    options: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def is_discrete(self) -> bool:
        """Whether it only tests or counts."""
        if isinstance(self.operation, str) or not self.operation.differentiable:
            return name_of(self) != "stop_gradient"
        return all(type(x) is Number or (type(x) is Apply and x.is_discrete) for x in self.operands)


Expression: TypeAlias = Any
"""A `Name`, a `Number` or an `Apply`."""


def name_of(x: Expression) -> str:
    """The name of the library's primitive that a formula ends in, if it does."""
    is_known = type(x) is Apply and isinstance(x.operation, Primitive) and not x.operation.opaque
    return x.operation.name if is_known else ""


def names_in(x: Expression) -> Iterator[Name]:
    if type(x) is Name:
        yield x
    for operand in getattr(x, "operands", ()):
        yield from names_in(operand)


def is_number(x: Expression, number: float) -> bool:
    return type(x) is Number and x.value == number


def spread(x: Expression, shape: Shape) -> Expression:
    if name_of(x) == "broadcast":
        x = x.operands[0]
    return x if x.shape == shape else Apply(REGISTRY["broadcast"], (x,), shape, {"shape": shape})


def combined(name: str, *operands: Expression) -> Expression:
    """An elementwise operation, simplified."""
    return simplified(Apply(REGISTRY[name], operands, np.broadcast_shapes(*[x.shape for x in operands])))


def tidied(x: Apply) -> Expression:
    """Leave out the steps that change neither a number nor a shape."""
    name, first = name_of(x), x.operands[0]
    if name in ("copy", "weaken", "positive") or (name == "cast" and x.options["dtype"].kind in "fc"):
        return first
    if name == "broadcast":
        return spread(first, x.shape)
    if name == "reshape":
        first = first.operands[0] if name_of(first) == "reshape" else first
        return first if first.shape == x.shape else Apply(x.operation, (first,), x.shape, x.options)
    if name == "transpose":
        axes = x.options["axes"]
        if name_of(first) == "transpose":
            axes, first = tuple(first.options["axes"][k] for k in axes), first.operands[0]
        return first if list(axes) == sorted(axes) else Apply(x.operation, (first,), x.shape, {"axes": axes})
    is_idle = (name == "sum" and not x.options["axis"]) or (name == "take" and x.options["index"] in _WHOLE)
    return first if is_idle else x


_WHOLE = ((), (...,))
_MOVES = ("reshape", "transpose", "take")
_ODD = ("multiply", "divide", "matmul", "sum", *_MOVES)


def simplified(x: Apply) -> Expression:
    """Apply the identities that one would by hand. The operands are simplified already."""
    if name_of(x) == "chain":
        x = Apply(REGISTRY["multiply"], x.operands, x.shape)
    if (tidy := tidied(x)) is not x and name_of(tidy) != name_of(x):
        return tidy
    x, name, operands = tidy, name_of(tidy), tidy.operands
    if isinstance(x.operation, Elementwise) and name and any(name_of(a) == "broadcast" for a in operands):
        bare = [a.operands[0] if name_of(a) == "broadcast" else a for a in operands]
        return spread(combined(name, *bare), x.shape)
    if name == "reshape" and not operands[0].shape:
        return spread(operands[0], x.shape)
    if name in _MOVES and name_of(operands[0]) == "broadcast" and not operands[0].operands[0].shape:
        return spread(operands[0], x.shape)
    if name == "add_at" and x.options["index"] in _WHOLE:
        return combined("add", *operands)
    if name in _ODD:
        for k, operand in enumerate(operands):
            if (positive := _without_sign(operand)) is not None:
                rest = (*operands[:k], positive, *operands[k + 1 :])
                return combined("negative", simplified(Apply(x.operation, rest, x.shape, x.options)))
    return _by_algebra(name, operands) or x


def _without_sign(x: Expression) -> Expression | None:
    if type(x) is Number and not np.iscomplexobj(x.value) and x.value < 0:
        return Number(-x.value)
    return x.operands[0] if name_of(x) == "negative" else None


def _by_algebra(name: str, operands: Sequence[Expression]) -> Expression | None:
    a, b = operands[0], operands[-1]
    if name in ("negative", "conjugate") and name_of(a) == name:
        return a.operands[0]
    if name in ("add", "subtract", "multiply") and type(a) is type(b) is Number:
        return Number(REGISTRY[name](a.value, b.value))
    if name in ("add", "subtract"):
        if is_number(b, 0):
            return a
        if name == "add" and is_number(a, 0):
            return b
        if (positive := _without_sign(b)) is not None:
            return combined("subtract" if name == "add" else "add", a, positive)
    if name in ("multiply", "divide", "power") and is_number(b, 1):
        return a
    if name == "multiply":
        if is_number(a, 1):
            return b
        if name_of(b) in ("multiply", "divide"):
            return combined(name_of(b), combined("multiply", a, b.operands[0]), b.operands[1])
    if name == "square" and name_of(a) == "divide" and is_number(a.operands[0], 1):
        return combined("divide", a.operands[0], combined("square", a.operands[1]))
    return None
