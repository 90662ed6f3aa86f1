"""Tapes as data: every step of a call, with its value and its adjoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from autodiff.core.backward import Backward
from autodiff.core.node import Node
from autodiff.core.primitive import Primitive, settle
from autodiff.core.snapshots import snapshot
from autodiff.core.spaces import Array, space_of
from autodiff.core.tape import Entry, Tape
from autodiff.explain.summaries import show
from autodiff.numpy.containers import flatten
from autodiff.primitives.shapes import copy
from autodiff.transforms.arguments import Function, check_function, name_of
from autodiff.transforms.boundary import Leaves, orientation, release
from autodiff.transforms.custom.progenitor import float_input
from autodiff.transforms.custom.single_rules import pull


@dataclass(frozen=True, eq=False)
class Step:
    """One value on a tape. A call with several results makes a step for each.

    Attributes
    ----------
    primitive : what made the value, or None for an input
    parents : for each operand, the position of its step, or None for a constant
    args, options : the operands and the options of the call
    value : the result
    adjoint : the derivative of the output with respect to `value`, in the convention of `ad.vjp`
    results, position : if the call had several results, all of them, and which one this is
    """

    primitive: Primitive | None
    parents: tuple[int | None, ...]
    args: tuple[Array, ...]
    options: dict[str, Any]
    value: Array
    adjoint: Array
    results: tuple[Array, ...] | None = None
    position: int = 0

    def pull(self, cotangent: Array) -> tuple[Array, ...]:
        """What a cotangent of `value` hands to each operand. See `pull`."""
        if self.primitive is None:
            return ()
        if self.results is None:
            return pull(self.primitive, cotangent, self.value, self.args, self.options)
        cotangents = [cotangent if k == self.position else None for k in range(len(self.results))]
        return pull(self.primitive, cotangents, self.results, self.args, self.options)


@dataclass(frozen=True, eq=False)
class Record:
    """What `record` returns. ``print`` lists it.

    Attributes
    ----------
    value : the function's result
    steps : in the order in which they ran, from the inputs on
    outputs : for each leaf of the result, the position of its step, or None if it is a constant
    """

    value: Any
    steps: tuple[Step, ...]
    outputs: tuple[int | None, ...]

    def __str__(self) -> str:
        lines = []
        for k, step in enumerate(self.steps):
            operands = [show(x) if at is None else f"%{at}" for at, x in zip(step.parents, step.args)]
            call = f"{step.primitive.name}({', '.join(operands)})" if step.primitive else "input"
            lines.append(f"%{k} = {call} = {show(step.value)}, adjoint {show(step.adjoint)}")
        ends = ["a constant" if at is None else f"%{at}" for at in self.outputs]
        return "\n".join([*lines, f"return {', '.join(ends)}"])


class _FullTape(Tape):
    """A tape that keeps every value, and for each slot the call that filled it."""

    def __init__(self) -> None:
        super().__init__()
        self.values: list[Array] = []
        self.parts: dict[int, tuple[tuple[Array, ...], int]] = {}
        self.calls: dict[int, tuple[Primitive, list[Any], list[Array], dict]] = {}

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        first, (values, parents) = len(self.entries), self.unwrap(args)
        values = [snapshot(value) if slot is None else value for value, slot in zip(values, parents)]
        if primitive.in_place:  # the value before the write is kept too
            target = copy(values[0])
            args = [target if parents[0] is None else self.node(target, parents[0]), *args[1:]]
        out = super().process(primitive, args, options)
        if type(out) is tuple:
            results = tuple(self.unwrap(out)[0])
            self.parts |= {first + 1 + k: (results, k) for k in range(len(out))}
        self.calls |= dict.fromkeys(range(first, len(self.entries)), (primitive, parents, values, options))
        return out

    def record(self, value: Array, entry: Entry) -> Node:
        self.values.append(value)
        return super().record(value, entry)


def record(f: Function, *args: Any, cotangent: Any = None) -> Record:
    """Run ``f(*args)`` on a tape and go back along it, keeping every value and adjoint.

    The inputs are the real and complex leaves of the arguments. `cotangent` is the adjoint of the result, and
    by default ones. Under another transform the values and adjoints are its Nodes, so they can be
    differentiated in turn.

    Examples
    --------
    >>> print(record(lambda x: x * x + x, 3.0))
    %0 = input = 3, adjoint 7
    %1 = multiply(%0, %0) = 9, adjoint 1
    %2 = add(%1, %0) = 12, adjoint 1
    return %2
    """
    check_function(f, "record")
    leaves, structure = flatten(args)
    inputs, orient = list(map(float_input, leaves)), orientation()
    if all(value is None for value in inputs):
        raise TypeError(
            f"No argument of {name_of(f)} can be recorded. Pass floats: 2.0 is an input, and 2 is not."
        )
    with _FullTape() as tape:
        nodes = [None if value is None else tape.follow(value) for value in inputs]
        outputs = Leaves.of_output(f(*Leaves(leaves, structure, inputs).rebuild(nodes)), name_of(f))
        results, ends = tape.unwrap(outputs.values)
    pairs = zip(ends, outputs.vectors(cotangent, "The cotangent"), strict=True)
    seeds = [(slot, orient(g)) for slot, g in pairs if slot is not None]
    slots = [slot for slot, value in enumerate(tape.values) if value is not None and space_of(value).inexact]
    places = {slot: place for place, slot in enumerate(slots)}
    steps = []
    for slot, g in zip(slots, Backward(tape, slots).run(seeds), strict=True):
        primitive, parents, operands, options = tape.calls.get(slot, (None, [], [], {}))
        adjoint = tape.space(slot).zeros() if g is None else release(settle(orient(g)))
        step = (primitive, tuple(map(places.get, parents)), tuple(operands), options)
        value, adjoint = release(tape.values[slot]), adjoint if adjoint.ndim else adjoint[()]
        steps.append(Step(*step, value, adjoint, *tape.parts.get(slot, (None, 0))))
    return Record(outputs.rebuild(list(map(release, results))), tuple(steps), tuple(map(places.get, ends)))
