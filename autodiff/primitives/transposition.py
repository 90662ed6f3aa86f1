"""Transposing a linear function, which turns either mode's rule into the other's.

The derivative of a linear function is the function itself, so its backward pass is its transpose,
at whatever point it is recorded.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core.backward import Backward
from autodiff.core.node import Node, primal
from autodiff.core.primitive import Primitive, settle
from autodiff.core.spaces import Array, Space, space_of
from autodiff.core.tape import Tape

UNTRACKABLE = "untrackable_code"
"""The name of `autodiff.primitives.barrier.barrier`, which is built on this module."""


class NotLinearError(TypeError):
    """A function that was to be transposed is not linear."""


class Transposer(Tape):
    """The tape on which a linear function is recorded."""


class _LinearTape(Transposer):
    """A tape that takes only linear operations, for functions that we did not write."""

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        if primitive.name == UNTRACKABLE:
            raise NotLinearError("it cannot be tracked") from TypeError(options["reason"])
        tracked = tuple([tag is not None for tag in self.unwrap(args)[1]])
        if not (primitive.is_linear(tracked) or _acts_linear(primitive, args, options, tracked)):
            raise NotLinearError(f"it applies {primitive.name} to it")
        out = super().process(primitive, args, options)
        if type(out) is not tuple and not space_of(out).inexact:
            raise NotLinearError("it rounds it")
        return out

    def reveal(self, node: Node, request: str, lossless: bool) -> Array:
        if lossless:
            raise NotLinearError(f"it applies {request} to it")
        return super().reveal(node, request, lossless)


def _acts_linear(primitive: Primitive, args: Sequence[Array], options: dict, tracked: Sequence[bool]) -> bool:
    """Try a user's primitive, which we cannot look into, on random vectors of very different sizes."""
    if not primitive.opaque:
        return False
    generator = np.random.default_rng(0)
    first, second = ([space_of(arg).random(generator) for arg in args] for _ in range(2))

    def at(a: float, b: float) -> np.ndarray:
        mixed = [
            a * u + b * v if t else primal(x) for x, u, v, t in zip(args, first, second, tracked, strict=True)
        ]
        out = primitive.function(*mixed, **options)
        return np.concatenate([np.ravel(primal(part)) for part in (out if type(out) is tuple else [out])])

    u, v = at(1.0, 0.0), at(0.0, 1.0)
    tolerance = np.finfo(np.result_type(u, np.float16)).eps ** 0.5 * np.max(abs(u) + abs(v), initial=0.0)
    return all(np.all(abs(at(a, -a) / a - (u - v)) <= tolerance) for a in (2.0**-30, -1.0, 2.0**30))


def transpose_map(
    function: Callable[[Sequence[Array]], Sequence[Array]],
    spaces: Sequence[Space | None],
    vectors: Sequence[Array],
    check: bool = False,
) -> list[Array]:
    """Apply the transpose of a linear function of `spaces` to `vectors`. None is zero throughout.

    With `check`, a function that is not linear raises `NotLinearError`.
    """
    with _LinearTape() if check else Transposer() as tape:
        dummies = [tape.follow(space.zeros()) if space and space.inexact else None for space in spaces]
        sources = [None if dummy is None else dummy.tag for dummy in dummies]
        outputs = [None if output is None else settle(output) for output in function(dummies)]
    if check and any(np.any(np.abs(primal(output)) > 0) for output in outputs if output is not None):
        raise NotLinearError("it does not map zero to zero")
    slots = tape.unwrap(outputs)[1]
    seeds = [(slot, v) for slot, v in zip(slots, vectors, strict=False) if slot is not None and v is not None]
    found = iter(Backward(tape, [slot for slot in sources if slot is not None]).run(seeds, release=True))
    return [None if slot is None else next(found) for slot in sources]
