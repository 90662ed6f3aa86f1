"""Forward mode along a tape. A JVP rule needs just what the VJP rule does, so a recording serves both."""

from collections.abc import Callable, Sequence

import numpy as np

from autodiff.core.primitive import settle
from autodiff.core.spaces import Array
from autodiff.core.tape import Entry, Tape
from autodiff.primitives.indexing import take
from autodiff.primitives.shapes import copy


@np.errstate(all="ignore")
def push_along(
    tape: Tape,
    seeds: dict[int, Array],
    targets: Sequence[int | None],
    watch: Callable[[int, Entry, Sequence[Array]], None] | None = None,
) -> list[Array]:
    """From the tangents of some inputs, those of the target slots: new arrays, or None for zero.

    `watch` is shown each entry that a tangent reaches, with the tangents of its operands.
    """
    steps = [(slot, entry) for slot, entry in tape.unwind() if entry.primitive][::-1]
    last_use = {parent: slot for slot, entry in steps for parent in entry.parents} | dict.fromkeys(targets)
    tangents = dict(seeds)
    for slot, entry in steps:
        given = [tangents.get(parent) for parent in entry.parents]  # type: ignore[arg-type]
        if all(tangent is None for tangent in given):
            continue
        if watch:
            watch(slot, entry, given)
        primitive = entry.primitive
        assert primitive is not None
        if primitive.in_place and given[0] is not None and last_use[entry.parents[0]] != slot:
            given[0] = copy(given[0])
        out = primitive.jvp(given, entry.out, entry.args, entry.options)
        if primitive is take and slot < 0:
            out = copy(out)  # in a batch, an element is a view of a buffer that may be written to next
        for place, tangent in enumerate(out, slot + 1) if type(entry.space) is int else [(slot, out)]:
            if tangent is not None and place in last_use and tape.space(place).inexact:
                tangents[place] = settle(tape.space(place).spread(tangent))
        for parent in entry.parents:
            if last_use[parent] == slot:
                tangents.pop(parent, None)  # type: ignore[arg-type]
    return [None if (tangent := tangents.get(slot)) is None else copy(tangent) for slot in targets]  # type: ignore[arg-type]
