"""`autodiff.primitives.inner_passes` with limits, for a rule that differentiates a function of the user's."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

from autodiff.core.primitive import settle
from autodiff.core.spaces import Array, space_of
from autodiff.transforms.special_points.forward import ReplayableForward
from autodiff.transforms.special_points.tape import ReplayableTape

Function = Callable[..., Array]


def push(function: Function, args: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """A function's value and its tangent. An argument with None for a tangent is held."""
    with ReplayableForward() as forward:
        out = function(
            *[x if v is None else forward.start(x, v) for x, v in zip(args, tangents, strict=True)]
        )
        values, found = forward.unwrap([settle(out)])
    (tangent,) = forward.finish(values, found)
    return values[0], space_of(values[0]).zeros() if tangent is None else tangent


def pullback(function: Function, args: Sequence[Array], wanted: Sequence[bool]) -> Callable[..., list[Array]]:
    """The map from a cotangent of a function's value to one per argument, with None for an unwanted one."""
    with ReplayableTape() as tape:
        nodes = [tape.follow(x) if chosen else x for x, chosen in zip(args, wanted, strict=True)]
        sources = [node.tag for node in compress(nodes, wanted)]
        (value,), (slot,) = tape.unwrap([settle(function(*nodes))])

    if slot is None:
        tape.check_branches(sources)

    def pull(g: Any, release: bool = False) -> list[Array]:
        if slot is None or g is None:
            return [None] * len(args)
        found = iter(tape.pull([(slot, g)], sources, {slot: value}, release))
        return [next(found) if chosen else None for chosen in wanted]

    return pull
