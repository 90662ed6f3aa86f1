"""A routine run in Python, one primitive at a time, so that any progenitor can follow it.

It is the plain version that native code must agree with, and is thousands of times slower.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.compiler.loops.builder import EXACT
from autodiff.compiler.loops.statements import (
    LARGEST,
    SMALLEST,
    Block,
    Call,
    Check,
    If,
    Let,
    Load,
    Loop,
    Memory,
    Operand,
    Port,
    Routine,
    Store,
    Var,
)
from autodiff.core.node import Node
from autodiff.core.primitive import REGISTRY, settle
from autodiff.core.spaces import Array
from autodiff.primitives.elementwise import detach, where
from autodiff.primitives.kinds import chain
from autodiff.primitives.shapes import cast, stack


def _select(test: Array, a: Any, b: Any) -> Any:
    """A tied test is a Node, and a limit may have to take its other side."""
    is_of_floats = isinstance(a, float) and isinstance(b, float)
    return where(test, a, b)[()] if isinstance(test, Node) and is_of_floats else a if test else b


_OWN: dict[str, Callable[..., Any]] = {
    **EXACT,
    **{
        f"{name}_overflows": (lambda a, b, f=f: not SMALLEST <= f(a, b) <= LARGEST)
        for name, f in EXACT.items()
    },
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
    "quotient": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "rest": lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1),
    "is_index": lambda a, b: 0 <= a < b,
    "select": _select,
    "where": lambda test, a, b: where(test, a, b)[()],
    "same": lambda x: x,
    "accumulate": np.add,
    "gather": np.add,
    "scale": chain,
    "detach": detach,
    "graft": lambda value, carrier: detach(value) + (carrier - detach(carrier)),
    "ruled": lambda value, x, slope: value + detach(slope) * (x - detach(x)),
    "single": lambda x: cast(cast(x, dtype=np.dtype(np.float32)), dtype=np.dtype(float)),
    "int_to_float": np.float64,
    "bool_to_float": lambda truth: np.where(truth, 1.0, 0.0)[()],
    "bool_to_int": lambda truth: truth.astype(np.int64) if isinstance(truth, Node) else int(truth),
    "float_to_int": int,
}
_ROOM = 1 << 40  # for an array that may grow. Memory is a dict, so this takes none.


class _Stepper:
    def __init__(self) -> None:
        self.numbers: dict[Var, Any] = {}
        self.rivals: set[Var] = set()  # to compare with these is no branch of the user's
        self.elements: dict[tuple[Memory, Any], Any] = {}

    def number(self, x: Operand) -> Any:
        return self.numbers[x] if type(x) is Var else x

    def load(self, memory: Memory, index: int | None = None) -> Any:
        return self.elements.get((memory, index), memory.kind(0))

    def put(self, memory: Memory, start: int | None, value: Array) -> None:
        for k, element in enumerate(np.ravel(value)):
            number = int(element) if memory.kind is int else cast(element, dtype=np.dtype(float))
            self.elements[memory, None if start is None else start + k] = number

    def get(self, memory: Memory, start: int | None, shape: Sequence[int], dtype: np.dtype) -> Array:
        places = [None] if start is None else range(start, start + math.prod(shape))
        array = cast(stack(*[self.load(memory, k) for k in places]), dtype=dtype).reshape(shape)
        return settle(array if shape else array[()])

    def start(self, port: Port) -> int | None:
        return (
            None
            if port.memory.size is None
            else port.slot * (_ROOM if port.memory.capacity else port.memory.size)
        )

    def run(self, block: Block) -> None:
        number = self.number
        for s in block:
            match s:
                case Let() if not self.rivals.isdisjoint(s.operands):
                    self.numbers[s.var] = (_OWN.get(s.operation) or REGISTRY[s.operation])(
                        *[detach(number(x)) for x in s.operands]
                    )
                case Let(operation="rival"):
                    self.rivals.add(s.var)
                    self.numbers[s.var] = number(s.operands[0])
                case Let():
                    self.numbers[s.var] = (_OWN.get(s.operation) or REGISTRY[s.operation])(
                        *map(number, s.operands)
                    )
                case Load():
                    self.numbers[s.var] = self.load(s.memory, number(s.index))
                case Store():
                    self.elements[s.memory, number(s.index)] = number(s.value)
                case If():
                    self.run(s.then if number(s.test) else s.otherwise)
                case Loop():
                    self.numbers[s.counter] = 0
                    while self.numbers[s.counter] < number(s.count) and not (s.stop and self.load(s.stop)):
                        self.run(s.body)
                        self.numbers[s.counter] += 1
                    self.numbers[s.turns] = self.numbers[s.counter]
                case Check() if not number(s.test):
                    raise RuntimeError(f"A loop cannot go on ({s.reason}).")
                case Call() if not s.is_effect:
                    results = s.function(
                        *[self.get(w.memory, number(w.start), w.shape, w.dtype) for w in s.inputs]
                    )
                    for window, result in zip(s.outputs, results, strict=True):
                        self.put(window.memory, number(window.start), result)


def run_stepwise(routine: Routine, inputs: Sequence[Array], capacities: Sequence[Memory]) -> list[Array]:
    stepper = _Stepper()
    stepper.elements |= {(cell, None): _ROOM for cell in capacities} | {(routine.count, None): LARGEST}
    for port, value in zip(routine.inputs, inputs, strict=True):
        stepper.put(port.memory, stepper.start(port), value)
    with np.errstate(all="ignore"):
        stepper.run(routine.body)
    shapes = [
        [stepper.load(n) if isinstance(n, Memory) else n for n in port.shape] for port in routine.outputs
    ]
    pairs = zip(routine.outputs, shapes, strict=True)
    return [stepper.get(port.memory, stepper.start(port), shape, port.dtype) for port, shape in pairs]
