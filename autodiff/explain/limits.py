"""The true derivative of an explained call, where its table shows a chain rule that fails at the point."""

from collections.abc import Callable, Sequence

import numpy as np

from autodiff.core.spaces import Array, Space
from autodiff.explain.text import one_line
from autodiff.fastpath.backward import backward
from autodiff.primitives.errors import SingularPointError
from autodiff.transforms.boundary import conjugate
from autodiff.transforms.special_points.tape import ReplayableTape
from autodiff.transforms.tape_forward import push_along

_LIMIT = (
    "The rows show the chain rule with each operation's own convention, which gives another result here. The "
    "derivative shown last is the true one: its limit from the points around."
)
_FAULT = (
    "The value is NaN or has overflowed, so the derivative is NaN by each input which that fault touches."
)


class Limits:
    """A second tape, around the one that is explained. It has the same inputs in the same slots.

    Attributes
    ----------
    remarks : what its passes found that the rows do not show
    """

    def __init__(self) -> None:
        self.tape = ReplayableTape()
        self.tape.takes_programs = False
        self.remarks: dict[str, None] = {}

    def end_at(self, outputs: Sequence[Array], spaces: Sequence[Space | None]) -> list[Array]:
        """Note the outputs, and return their values."""
        values, slots = self.tape.unwrap(outputs)
        self.sources = self.tape.input_slots()
        self.targets = [slot for slot, space in zip(slots, spaces, strict=True) if space]
        self.results = {slot: y for slot, y in zip(slots, values, strict=True) if slot is not None}
        return values

    def gradients(self) -> list[Array] | None:
        """Those of the sum of the outputs, or None if they are the chain rule's."""
        tape, sources = self.tape, self.sources
        seeds = [(slot, tape.space(slot).ones()) for slot in self.targets if slot is not None]
        found = self._if_other(
            lambda: tape.pull(seeds, sources, self.results, False),
            lambda: backward(tape, seeds, sources, False),
        )
        return found and list(map(conjugate, found))

    def tangents(self, source: int, seed: Array) -> list[Array] | None:
        """Those of the outputs, likewise."""
        tape, seeds = self.tape, {source: seed}
        return self._if_other(
            lambda: tape.push(seeds, self.sources, self.results, self.targets),
            lambda: push_along(tape, seeds, self.targets),
        )

    def _if_other(self, mended: Callable[[], list], usual: Callable[[], list]) -> list[Array] | None:
        mending = self.tape.mending(self.sources, self.results)
        if mending is None or not mending.is_needed:
            return None
        try:
            found = mended()
        except SingularPointError as error:
            self.remarks[f"ad.grad refuses this point. {one_line(error, 800)}"] = None
            return None
        pairs = [[0.0 if x is None else x for x in pair] for pair in zip(found, usual(), strict=True)]
        if all(np.allclose(a, b, 1e-9, 1e-300, equal_nan=True) for a, b in pairs):
            return None
        self.remarks[_FAULT if mending.has_faults else _LIMIT] = None
        return found
