"""What a custom backward function captured, on which its own derivative depends."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core.blocks import Steps
from autodiff.core.forward import Forward
from autodiff.core.node import Node, primal
from autodiff.core.primitive import Primitive, settle
from autodiff.core.spaces import Array, space_of
from autodiff.numpy.containers import flatten
from autodiff.reflection.functions import closure_variables
from autodiff.reflection.reach import Reach, parts
from autodiff.transforms.arguments import Function

Rerun = Callable[[Sequence[Array]], Steps]
"""From the operands of a call, to a block with its output and its backward function."""


def replace_outputs(backward: Function, args: Any, computed: Any, official: Any) -> None:
    """Where `backward` captured an output, hand it the one that carries the custom rule."""
    inputs = {id(leaf) for leaf in flatten(args)[0]}
    for old, new in zip(flatten(computed)[0], flatten(official)[0], strict=True):
        if id(old) in inputs or not isinstance(new, Node):
            continue
        for variable in closure_variables(backward).values():
            if variable.value is old:
                variable.set(new)
        if type(old) is type(new):  # moving the handle reaches defaults, containers and attributes too
            old.contents, old.progenitor, old.tag = new.contents, new.progenitor, new.tag
            if old.link is not None:
                old.link = None


class _NotingDecisions(Forward):
    """A forward pass that notes whether anything with no derivative was computed from its Nodes."""

    has_decided = False

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        out = super().process(primitive, args, options)
        self.has_decided |= not isinstance(out, Node)
        return out

    def reveal(self, node: Node, request: str, lossless: bool) -> Array:
        self.has_decided = True
        return super().reveal(node, request, lossless)


def check_captured_slopes(rerun: Rerun, points: Sequence[Array], moving: Sequence[bool]) -> None:
    """Refuse a captured value whose tracked derivative is not the rate at which it really moves.

    A bisection reads its argument through comparisons, so its result has the slope of a staircase. A captured
    output has the custom rule instead, but a value that the body computed from it would be wrong.
    """
    generator = np.random.default_rng(0)
    steps = [
        generator.uniform(2e-4, 5e-4, np.shape(x)).astype(x.dtype)[()] * (abs(x) + (x == 0))
        if moves
        else None
        for x, moves in zip(points, moving, strict=True)
    ]

    def captured(operands: Sequence[Array]) -> tuple[list[Array], set[int]]:
        with rerun(operands) as (out, backward):
            return _numbers(backward), {id(leaf) for leaf in flatten(out)[0]}

    with _NotingDecisions() as forward:
        held, outputs = captured([x if h is None else forward.pair(x, h) for x, h in zip(points, steps)])
        values, tangents = forward.unwrap([settle(value) for value in held])
    suspects = [k for k, value in enumerate(held) if id(value) not in outputs]
    if not (forward.has_decided and suspects):
        return
    # A true step or a kink moves otherwise on one side than on the other, and so does rounding noise.
    nearby = [[x if h is None else x + n * h for x, h in zip(points, steps)] for n in (1, -2)]
    ahead, behind = ([primal(x) for x in captured(operands)[0]] for operands in nearby)
    size = max(np.max(abs(x), initial=0.0) for x, moves in zip(points, moving, strict=True) if moves)
    for k in suspects if len(ahead) == len(held) == len(behind) else ():
        value = primal(values[k])
        if not np.shape(value) == np.shape(ahead[k]) == np.shape(behind[k]):
            continue
        change, claimed = ahead[k] - value, 0.0 if tangents[k] is None else primal(tangents[k])
        noise = 300 * np.finfo(space_of(value).dtype).eps * np.maximum(abs(value), min(size, 1.0))
        disagreement = abs(change - (value - behind[k]) / 2)
        error = abs(change - claimed)
        if np.any((error > noise) & (error > 0.02 * abs(change)) & (error > 20 * disagreement)):
            raise RuntimeError(
                "its backward function captured a value whose derivative is wrong, as after a bisection. "
                "Capture the output itself, and compute that value from it in that function"
            )


def _numbers(backward: Function) -> list[Array]:
    """The real and complex values that a function reads."""
    held = [part for binding in Reach([backward]).bindings for part in parts(binding.value)]
    numbers = (float, complex, np.number, np.ndarray, Node)
    return [value for value in held if issubclass(type(value), numbers) and space_of(value).inexact]
