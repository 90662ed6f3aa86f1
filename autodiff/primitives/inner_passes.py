"""One pass of either mode, for a rule that differentiates a whole function: an ODE, a residual, a Program.

The function takes settled arrays, and returns one array or a list of them. Its vectors take the same form,
with None for zero.
"""

from collections.abc import Callable, Sequence
from typing import Any

from autodiff.core.backward import Backward
from autodiff.core.forward import Forward
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array, space_of
from autodiff.core.tape import Tape

Function = Callable[..., Any]


def pushforward(function: Function, args: Sequence[Array], tangents: Sequence[Array]) -> tuple[Any, Any]:
    """A function's value and its tangent. An argument with None for a tangent is held."""
    with Forward() as forward:
        out = function(*[x if v is None else forward.pair(x, v) for x, v in zip(args, tangents, strict=True)])
        values, found = forward.unwrap(_settled(out))
    return (values, found) if type(out) is list else (values[0], found[0])


def push(function: Function, args: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """`pushforward` for a function with one result, whose tangent is an array even if it is zero."""
    value, tangent = pushforward(function, args, tangents)
    return value, space_of(value).zeros() if tangent is None else tangent


def pullback(function: Function, args: Sequence[Array], wanted: Sequence[bool]) -> Callable[..., list[Array]]:
    """The map from a cotangent of a function's value to one per argument, with None for an unwanted one.

    Its last call may pass ``release=True``, which frees the tape on the way.
    """
    with Tape() as tape:
        nodes = [tape.follow(x) if chosen else x for x, chosen in zip(args, wanted, strict=True)]
        sources = [node.tag for node, chosen in zip(nodes, wanted, strict=True) if chosen]
        out = function(*nodes)
        several, slots = type(out) is list, tape.unwrap(_settled(out))[1]

    def pull(g: Any, release: bool = False) -> list[Array]:
        pairs = zip(slots, g if several else [g], strict=True)
        seeds = [(slot, part) for slot, part in pairs if slot is not None and part is not None]
        found = iter(Backward(tape, sources).run(seeds, release))
        return [next(found) if chosen else None for chosen in wanted]

    return pull


def _settled(out: Any) -> list[Array]:
    return [settle(part) for part in (out if type(out) is list else [out])]
