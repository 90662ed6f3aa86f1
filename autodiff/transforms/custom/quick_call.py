"""A fast path for the commonest call of a custom gradient: arrays in, one array out, on one outermost tape.

It leaves out the containers, the Variables and the nesting. Whatever else is asked of the call later, such as
a second derivative, goes to the general one, which is made when it is first needed.
"""

from collections.abc import Callable, Sequence
from functools import partial
from threading import get_ident
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import NUMBERS, Primitive
from autodiff.core.progenitor import active
from autodiff.core.semantics import may_differ
from autodiff.core.spaces import Array, space_of
from autodiff.core.tape import Entry, Tape
from autodiff.fastpath.scalar_tape import ScalarTape
from autodiff.transforms.custom.user_code import Call, UserCode
from autodiff.transforms.monitoring import monitor

_REALS = frozenset({np.float64, np.float32})


def is_real(value: Any) -> bool:
    """Whether something is a plain NumPy float, or a contiguous array of them."""
    kind = type(value)
    return kind in _REALS or (kind is np.ndarray and value.dtype.kind == "f" and value.flags.forc)


def plain_arguments(args: Sequence[Any]) -> tuple[ScalarTape, list[Array]] | None:
    """The one tape that follows some of the arguments, and their values. None if the call is not simple."""
    stack, values, is_followed = active(), [], False
    if len(stack) != 1 or not isinstance(tape := stack[0], ScalarTape) or tape.thread != get_ident():
        return None
    for arg in args:
        if isinstance(arg, Node):
            if arg.progenitor is not tape or arg.link is not None or not is_real(arg.contents):
                return None
            values.append(arg.contents)
            is_followed = True
        elif type(arg) in NUMBERS or is_real(arg):
            values.append(tape.snapshots.take(arg))
        else:
            return None
    return (tape, values) if is_followed and not (may_differ() or monitor.get()) else None


def copied(value: Array) -> Array:
    return value.copy("K") if type(value) is np.ndarray else value


class QuickCall:
    """A call whose body has run. ``make_general(args)`` gives the `Call` that the general path would have."""

    __slots__ = ("_general", "backward", "make_general", "parents", "state", "values")

    def __init__(
        self, values: list[Array], backward: Any, state: Any, make_general: Callable[[list], Call]
    ) -> None:
        self.values, self.backward, self.state, self.make_general = values, backward, state, make_general
        self._general: Call | None = None

    def record(self, tape: ScalarTape, primitive: Primitive, args: Sequence[Any], out: Array) -> Node:
        slots = self.parents = [arg.tag if isinstance(arg, Node) else None for arg in args]
        operands = self.values
        if None in slots:
            operands = [x for x, slot in zip(operands, slots) if slot is not None]
            slots = [slot for slot in slots if slot is not None]
        entry = Entry(space_of(out), primitive, slots, (True,) * len(slots), operands, {"call": self}, out)
        return tape.record(out, entry)

    def general(self) -> dict[str, Call]:
        """The options of the general primitive."""
        if self._general is None:
            with Tape() as tape:
                pairs = zip(self.values, self.parents, strict=True)
                call = self.make_general([x if slot is None else tape.follow(x) for x, slot in pairs])
                call.take_operands()
            call.state, self._general = self.state, call
        return {"call": self._general}


class Quick(Primitive):
    """What a tape records for a `QuickCall`. It has one result, where the general primitive has a tuple."""

    differentiable = opaque = True

    def __init__(self, general: UserCode) -> None:
        super().__init__(lambda *xs, call: general(*xs, **call.general())[0], general.name, register=False)
        self.general = general

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        return self.general.jvp(tangents, (out,), args, options["call"].general())[0]

    def vjp(
        self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple
    ) -> Sequence[Array]:
        call: QuickCall = options["call"]
        if isinstance(g, Node) or active() or monitor.get():
            return self.general.vjp([g], (out,), args, call.general(), tracked)
        result = call.state.run(partial(call.backward, copied(g) if g.ndim else g[()]))
        if type(result) in _REALS and len(call.parents) == 1 and type(args[0]) is type(result):
            return (result,)
        parts = result if type(result) is tuple else (result,)
        if len(parts) == len(call.parents):
            shares = [part for part, slot in zip(parts, call.parents) if slot is not None]
            if all(is_real(s) and s.shape == x.shape and s.dtype == x.dtype for s, x in zip(shares, args)):
                return [copied(share) for share in shares]
        general: Any = call.general()["call"]
        return general.accept_cotangents(result, args)
