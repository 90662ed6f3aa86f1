"""One pass of either mode over a function of settled arrays, for rules that differentiate a user's code."""

from collections.abc import Callable, Sequence

from autodiff.core.backward import Backward
from autodiff.core.forward import Forward
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array, space_of
from autodiff.core.tape import Tape

Function = Callable[..., Array]


def push(function: Function, args: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """A function's value and its tangent. An argument with None for a tangent is held."""
    with Forward() as forward:
        pairs = zip(args, tangents, strict=True)
        out = settle(function(*[x if v is None else forward.pair(x, v) for x, v in pairs]))
        (value,), (tangent,) = forward.unwrap([out])
    return value, space_of(value).zeros() if tangent is None else tangent


def pullback(function: Function, args: Sequence[Array], wanted: Sequence[bool]) -> Callable[[Array], list]:
    """The map from a cotangent of a function's value to one per argument, with None for zero or unwanted."""
    with Tape() as tape:
        nodes = [tape.follow(x) if chosen else x for x, chosen in zip(args, wanted, strict=True)]
        sources = [node.tag for node, chosen in zip(nodes, wanted, strict=True) if chosen]
        (slot,) = tape.unwrap([settle(function(*nodes))])[1]

    def pull(g: Array) -> list[Array]:
        found = iter(Backward(tape, sources).run([] if slot is None else [(slot, g)]))
        return [next(found) if chosen else None for chosen in wanted]

    return pull
