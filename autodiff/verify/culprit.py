"""Finding the faulty rule: each operation is checked alone, at the values that the function gave it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.errors import user_line
from autodiff.core.node import Node, primal
from autodiff.core.primitive import Primitive
from autodiff.core.progenitor import Progenitor
from autodiff.core.spaces import Array, space_of
from autodiff.transforms.boundary import Leaves, release
from autodiff.verify.coordinates import Coordinates
from autodiff.verify.findings import Fault
from autodiff.verify.judgement import FAIL
from autodiff.verify.orders import Checker

_PER_LINE, _PER_LINE_OF_USER_CODE = 2, 50
_OPERANDS = 8  # of a built-in such as concatenate, which treats any number of them alike


class _PrimitiveCall(NamedTuple):
    primitive: Primitive
    values: list[Array]
    options: dict[str, Any]
    tracked: list[int]
    line: str


class _CallRecorder(Progenitor):
    """Keeps the operands of the first few calls of each primitive on each of the user's lines."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[_PrimitiveCall] = []
        self._seen: Counter[tuple[Primitive, str]] = Counter()

    def follow(self, value: Array) -> Array:
        return Node(value, self, True, space_of(value)) if space_of(value).inexact else value

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        values, tags = self.unwrap(args)
        if not primitive.differentiable:
            return primitive(*values, **options)
        line = user_line()
        self._seen[primitive, line] += 1
        if self._seen[primitive, line] <= (_PER_LINE_OF_USER_CODE if primitive.opaque else _PER_LINE):
            tracked = [position for position, tag in enumerate(tags) if tag]
            self.steps.append(
                _PrimitiveCall(primitive, [release(primal(v)) for v in values], options, tracked, line)
            )
        out = primitive(*values, **options)
        return tuple(map(self.follow, out)) if type(out) is tuple else self.follow(out)


def find_fault(f: Callable[[Any], Any], inputs: Coordinates, checker: Checker) -> Fault | None:
    """The first rule that fails a check of its own. Users' rules are the likeliest, and go first."""
    with _CallRecorder() as recorder:
        nodes = [None if part is None else recorder.follow(part) for part in inputs.split(inputs.point)]
        try:
            f(inputs.leaves.rebuild(nodes))
        except Exception:
            return None  # the report has this error already
    steps = sorted(recorder.steps, key=lambda step: not step.primitive.opaque)
    # A rule's error for one argument can reach its higher derivatives for another, so low orders go first.
    for order in range(1, checker.order + 1):
        own = replace(checker, order=order, runner=replace(checker.runner, executor=None))
        for step in steps:
            for position in step.tracked if step.primitive.opaque else step.tracked[:_OPERANDS]:
                operand = Coordinates(Leaves.of_input(step.values[position]))
                for finding in own.run(_alone(step, position), operand, step.primitive.name):
                    if finding.verdict == FAIL:
                        return Fault(step.primitive.name, _argument(step, position), step.line, finding)
    return None


def _alone(step: _PrimitiveCall, position: int) -> Callable[[Array], Array]:
    def apply(operand: Array) -> Array:
        values = [*step.values[:position], operand, *step.values[position + 1 :]]
        if step.primitive.in_place:
            values[0] = np.copy(values[0])
        return step.primitive(*values, **step.options)

    return apply


def _argument(step: _PrimitiveCall, position: int) -> int:
    """The place of an operand among the arguments that the user wrote, which may be containers."""
    call = step.options.get("call")
    if call is None:
        return position
    owners = [k for k, (leaves, _) in enumerate(call.arguments) for _ in leaves]
    place = call.places[position]
    return owners[place] if place < len(owners) else call.count + place - len(owners)
