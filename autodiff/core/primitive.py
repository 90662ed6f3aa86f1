"""Primitives: the operations that progenitors see, and how a call finds its progenitor."""

from collections.abc import Callable, Sequence
from threading import get_ident
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.core.progenitor import CONSTANT, ENDED, PAUSED, buffers_needed
from autodiff.core.spaces import Array, space_of

NUMBERS = frozenset({bool, int, float, complex, *(np.dtype(code).type for code in "?bhilqBHILQefdgFDG")})

REGISTRY: dict[str, "Primitive"] = {}
"""The library's primitives by name."""

converters: list[Callable[[Any], Array]] = []
"""The seam through which `autodiff.numpy` says how lists, object arrays and Variables become arrays."""


class Primitive:
    """An operation on arrays (its positional operands) with static options (its keywords).

    This base class has no derivative, like a comparison. The kinds in `autodiff.primitives.kinds`
    each derive `jvp`, `vjp` and `needs` from one rule. A result never shares memory with an operand,
    unless the primitive is `in_place` or its caller makes a view of it.
    """

    differentiable = False

    in_place = False
    """Whether it overwrites and returns its first operand, which the caller must own."""

    fresh_shares = False
    """Whether each cotangent from `vjp` is either `g` itself or a new array."""

    opaque = False
    """Whether it runs a user's code, of which we can assume nothing."""

    watched = False
    """Whether it has ties or singular points, where the chain rule may miss a derivative."""

    inline = False
    """Whether its function can take Nodes, so that a progenitor with no use for its rule can look inside."""

    def __init__(
        self, function: Callable[..., Any], name: str | None = None, register: bool = True, batch: Any = None
    ) -> None:
        self.function = function
        self.batch = batch  # how `vmap` does without a loop; see `autodiff.primitives.batching`
        self.name = name or function.__name__.strip("_")
        if register:
            REGISTRY[self.name] = self

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"

    def __call__(self, *args: Array, **options: Any) -> Array:
        """Hand the call to the innermost progenitor among the arguments, or compute it if there is none."""
        innermost = None
        for arg in args:
            kind = type(arg)
            if kind in NUMBERS or (kind is np.ndarray and arg.dtype.kind not in "Om"):
                continue
            if not isinstance(arg, Node) or arg.link is not None or arg.progenitor.thread != get_ident():
                return self._settle_and_call(args, options)
            if innermost is None or arg.progenitor.level > innermost.level:
                innermost = arg.progenitor
        if innermost is None:
            return self.function(*args, **options)
        return innermost.process(self, args, options)

    def _settle_and_call(self, args: Sequence[Any], options: dict[str, Any]) -> Array:
        out = self(*map(settle, args), **options)
        # `anp.ones(3) * 2` must be as ready for a tracked write as `anp.ones(3)` was.
        if type(out) is np.ndarray and any(isinstance(a, Node) and a.progenitor is CONSTANT for a in args):
            return as_buffer(out)
        return out

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        """The tangent of the output. An untracked argument has None for its tangent."""
        raise NotImplementedError

    def vjp(
        self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple[bool, ...]
    ) -> Sequence[Array]:
        """The cotangent of each tracked argument, or None for zero, given the cotangent of the output."""
        raise NotImplementedError

    def needs(self, tracked: tuple[bool, ...]) -> tuple[bool, Sequence[bool]]:
        """Whether `vjp` reads the output, and which arguments it reads. It gets a Space for the rest."""
        return True, (True,) * len(tracked)

    def options_to_keep(self, options: dict[str, Any]) -> dict[str, Any]:
        """What a tape is to hand the rules of an `opaque` call that has just run, as its options."""
        return options

    def is_linear(self, tracked: tuple[bool, ...]) -> bool:
        """Whether the output is linear in the tracked arguments together, up to an added constant."""
        return False


def is_plain(value: object) -> bool:
    """Whether a value is a number, or an ndarray of numbers."""
    return type(value) in NUMBERS or (type(value) is np.ndarray and value.dtype.kind in "biufc")


def settle(value: Any) -> Array:
    """Turn any operand into a number, a plain array, or a Node that is being followed and is no view."""
    while True:
        kind = type(value)
        if kind in NUMBERS or (kind is np.ndarray and value.dtype.kind not in "Om"):
            return value
        if not isinstance(value, Node):
            value = converters[0](value)
        elif value.link is not None:
            value = value.link.settle(value)
        elif value.progenitor.thread in (ENDED, PAUSED):
            if value.progenitor.paused_by is not None and value.progenitor.thread == PAUSED:
                value.progenitor.check_pause()
            value = value.contents
        elif value.progenitor.thread == get_ident():
            return value
        else:
            raise value.progenitor.stray()


def as_buffer(array: Array) -> Array:
    """Make a new plain array able to receive tracked values, if any are about."""
    if type(array) is np.ndarray and array.dtype.kind in "fc" and buffers_needed():
        return Node(array, CONSTANT, None, space_of(array))
    return array
