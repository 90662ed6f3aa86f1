"""Real arrays in a Program that is being written. Arithmetic on them adds instructions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.compiler.operations import BOOL, FLOAT64, Shape
from autodiff.compiler.program import Instruction, Value, guard
from autodiff.core.primitive import REGISTRY, Primitive
from autodiff.core.spaces import space
from autodiff.primitives import indexing, shapes
from autodiff.primitives.reductions import sum_

_TRUE = Value.of(np.True_)
_TRUTHS = ("less", "greater", "equal", "not_equal", "logical_and", "logical_or", "isfinite")

assumption = Primitive(guard.function, "assumption", register=False)
"""A guard that only the second tier has. If it fails, the first tier runs the call."""


def new_value(shape: Shape, dtype: np.dtype = FLOAT64) -> Value:
    return Value(space(shape, dtype), np.ndarray if shape else dtype.type)


def _operator(name: str, swap: bool = False) -> Callable[["Term", "Term | float"], "Term"]:
    return lambda self, other: self.code.apply(name, *((other, self) if swap else (self, other)))


class Term:
    """A Value of the Program in `code`."""

    def __init__(self, code: "Code", value: Value) -> None:
        self.code, self.value, self.shape = code, value, value.space.shape

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("add", "subtract", "multiply", "divide"))
    __lt__, __gt__, __and__, __or__ = map(_operator, ("less", "greater", "logical_and", "logical_or"))
    __rtruediv__ = _operator("divide", swap=True)

    def __neg__(self) -> "Term":
        return self.code.apply("negative", self)

    def __abs__(self) -> "Term":
        return self.code.apply("absolute", self)

    def select(self, yes: "Term | float", no: "Term | float") -> "Term":
        return self.code.apply("where", self, yes, no)

    def __getitem__(self, index: tuple) -> "Term":
        shape = np.broadcast_to(0, self.shape)[index].shape
        return self.code.call(indexing.take, [self], shape, index=index)

    def spread(self, shape: Shape) -> "Term":
        return self if shape == self.shape else self.code.call(shapes.broadcast, [self], shape, shape=shape)

    def reshape(self, shape: Shape) -> "Term":
        return self.code.call(shapes.reshape, [self], shape, shape=shape)


class Code:
    """The instructions so far."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self._numbers: dict[str, Term] = {}

    def term(self, x: Term | Value | float) -> Term:
        if isinstance(x, Term | Value):
            return x if isinstance(x, Term) else Term(self, x)
        return self._numbers.setdefault(repr(x), Term(self, Value.of(np.float64(x))))

    def call(
        self, primitive: Primitive, operands: Sequence[Term | Value | float], shape: Shape, /, **options: Any
    ) -> Term:
        result = new_value(shape, BOOL if primitive.name in _TRUTHS else FLOAT64)
        values = [self.term(x).value for x in operands]
        self.instructions.append(Instruction(primitive, values, options, [result]))
        return Term(self, result)

    def apply(self, name: str, *operands: Term | Value | float) -> Term:
        """An elementwise primitive."""
        return self.call(
            REGISTRY[name], operands, np.broadcast_shapes(*[self.term(x).shape for x in operands])
        )

    def join(self, terms: Sequence[Term], axis: int) -> Term:
        shape, axis = list(terms[0].shape), axis % len(terms[0].shape)
        shape[axis] = sum(term.shape[axis] for term in terms)
        return self.call(shapes.concatenate, terms, tuple(shape), axis=axis)

    def require(self, truths: Term) -> None:
        """Leave the call to the first tier unless all of these hold."""
        faults = self.call(sum_, [truths.select(0.0, 1.0)], (), axis=tuple(range(len(truths.shape))))
        self.assume(faults < 0.5)

    def assume(self, truth: Term) -> None:
        self.instructions.append(Instruction(assumption, [truth.value, _TRUE], {}, []))

    def define(self, result: Value, term: Term) -> None:
        """Let a Value of the original Program stand for a term."""
        self.instructions.append(
            Instruction(shapes.copy, [term.spread(result.space.shape).value], {}, [result])
        )
