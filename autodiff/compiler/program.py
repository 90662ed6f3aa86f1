"""Programs: one call of a function, as a flat, typed list of primitives."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autodiff.core.primitive import Primitive
from autodiff.core.snapshots import same_bits
from autodiff.core.spaces import Array, Space, space_of
from autodiff.primitives.shapes import copy


class Value:
    """An input, a constant, or the result of one instruction. It never changes once it is made.

    Attributes
    ----------
    kind : its Python type. A `float` is weak, and yields to the dtype of an array that it meets.
    constant : its contents, if they are known before the Program runs, or else None
    """

    __slots__ = ("constant", "kind", "space")

    def __init__(self, space: Space, kind: type, constant: Array = None) -> None:
        self.space, self.kind, self.constant = space, kind, constant

    @classmethod
    def like(cls, example: Array) -> "Value":
        return cls(space_of(example), type(example))

    @classmethod
    def of(cls, constant: Array) -> "Value":
        return cls(space_of(constant), type(constant), constant)

    @property
    def uniform(self) -> Any:
        """The number that fills a constant, or None if this is no such constant."""
        if self.constant is None or self.kind is not np.ndarray:
            return self.constant
        return self.constant.flat[0] if self.space.size and not any(self.constant.strides) else None


class Instruction:
    """``results = primitive(*operands, **options)``. Even `put` leaves its operand as it was."""

    __slots__ = ("operands", "options", "primitive", "results")

    def __init__(
        self, primitive: Primitive, operands: Sequence[Value], options: dict, results: Sequence[Value]
    ) -> None:
        self.primitive, self.operands, self.options, self.results = primitive, operands, options, results


class GuardFailed(Exception):
    """The inputs lead the function down another path than the Program's."""


def _guard(value: Array, expected: Array) -> tuple:
    if not same_bits(np.asarray(value), np.asarray(expected)):
        raise GuardFailed
    return ()


guard = Primitive(_guard, register=False)
"""``guard(value, expected)`` stands where Python read a value, and stops the Program if it differs now."""


@dataclass
class Program:
    """Instructions that compute the outputs from the inputs. ``print(program)`` lists them.

    `branches` has the guarded truths on which the user's code chose a way.
    """

    inputs: list[Value]
    instructions: list[Instruction]
    outputs: list[Value]
    branches: list[Value] = field(default_factory=list)

    def count_reads(self) -> Counter[Value]:
        """How often each Value is an operand or an output."""
        return Counter([value for step in self.instructions for value in step.operands] + self.outputs)

    def __call__(self, *args: Array, guarded: bool = False) -> list[Array]:
        """Run the primitives one by one, so that Nodes can follow them.

        The guards, and the shapes that depend on data, are taken on trust unless `guarded` is set.
        """
        known = dict(zip(self.inputs, args, strict=True))
        owned: set[Value] = set()
        last_reader = {value: step for step in self.instructions for value in step.operands}
        last_reader |= dict.fromkeys(self.outputs)  # type: ignore[arg-type]
        for step in self.instructions:
            if step.primitive is guard and not guarded:
                continue
            values = [known.get(value, value.constant) for value in step.operands]
            if step.primitive.in_place:
                target = step.operands[0]
                if target not in owned or last_reader[target] is not step:
                    values[0] = copy(values[0])
                owned.add(step.results[0])
            out = step.primitive(*values, **step.options)
            if not step.primitive.in_place and not owned.isdisjoint(step.operands) and type(out) is not tuple:
                out = copy(out)  # it may be a view of a buffer that will be written to
            known.update(zip(step.results, out if type(out) is tuple else (out,), strict=True))
            if guarded and any(space_of(known[value]).shape != value.space.shape for value in step.results):
                raise GuardFailed
        return [known.get(value, value.constant) for value in self.outputs]

    def __str__(self) -> str:
        names: dict[Value, str] = {}

        def declare(values: Sequence[Value]) -> str:
            return ", ".join(
                f"{names.setdefault(value, f'%{len(names)}')}: {value.space}" for value in values
            )

        def name(value: Value) -> str:
            if value in names:
                return names[value]
            return f"{value.uniform}" if not value.space.ndim else f"constant {value.space}"

        lines = [f"program({declare(self.inputs)}):"]
        for step in self.instructions:
            shown = [*map(name, step.operands), *[f"{key}={option}" for key, option in step.options.items()]]
            target = f"{declare(step.results)} = " if step.results else ""
            lines.append(f"    {target}{step.primitive.name}({', '.join(shown)})")
        return "\n".join([*lines, f"    return {', '.join(map(name, self.outputs))}"])
