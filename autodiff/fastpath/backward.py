"""The choice among the three backward passes, and the memory of tapes that makes the third possible."""

from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from autodiff.compiler import recycling
from autodiff.core.backward import Backward
from autodiff.core.node import Node
from autodiff.core.progenitor import PAUSED, active
from autodiff.core.spaces import Array
from autodiff.fastpath import element_writes  # noqa: F401 - it attaches itself
from autodiff.fastpath.plain_backward import PlainBackward
from autodiff.fastpath.policy import Budget
from autodiff.fastpath.scalar_tape import RECORD, ScalarTape
from autodiff.fastpath.sweep import Seeds, sweep_or_walk
from autodiff.primitives.batch import Batch

if TYPE_CHECKING:
    from autodiff.fastpath.compiled_backward import CompiledBackward

_MOST_OUTLINES, _MOST_ENTRIES, _MOST_BYTES = 32, 100_000, 1 << 30
_FEW_ENTRIES, _MOST_MISSES = 2, 16


class _History(Budget):
    """What is known of the tapes that share an outline: their length, a few entries, and their sources."""

    def __init__(self) -> None:
        super().__init__()
        self.compiled_pass: CompiledBackward | None = None
        self.misses = 0  # tapes in a row that it did not fit

    def give_up(self) -> None:
        self.compiled_pass, self.misses = None, 0
        self.write_off()


_histories: OrderedDict[tuple, _History] = OrderedDict()


def backward(tape: ScalarTape, seeds: Seeds, sources: Sequence[int], release: bool) -> list[Array]:
    """Run the fastest backward pass that is right for this tape. See `Backward.run`."""
    following = (stack := active()) and [progenitor for progenitor in stack if progenitor.thread != PAUSED]
    slots, is_followed = [], False
    for slot, g in seeds:
        slots.append(slot)
        is_followed |= isinstance(g, Node)
    if following or is_followed:
        batch = following[0] if len(following) == 1 else None
        # A batch that began after the tape is in its cotangents alone, and not in the values that it kept.
        if isinstance(batch, Batch) and batch.level > tape.level and batch.size:
            return sweep_or_walk(tape, seeds, sources, release, batch)
        return Backward(tape, sources).run(seeds, release)
    entries, records = tape.entries, len(tape.log) // RECORD.size
    if len(entries) <= _FEW_ENTRIES and not records:
        return PlainBackward(tape, sources).run(seeds, release)
    if not max(2 * records, _FEW_ENTRIES) < len(entries) < _MOST_ENTRIES:
        Budget.earn_by_scalars(records)
        return sweep_or_walk(tape, seeds, sources, release)

    step = len(entries) // 4 | 1
    glimpses = [(entry.primitive, getattr(entry.space, "shape", None)) for entry in entries[::step]]
    outline = (len(entries), len(tape.log), *glimpses, *sources, None, *slots)
    history = _histories.get(outline) or _remember(outline)
    if history.tapes == 1:  # it has come back for the first time
        recycling.keep_freed_memory(16 * sum(getattr(entry.space, "size", 0) for entry in entries))
    if history.compiled_pass is None and history.pays_for_recording(len(entries) + records):
        _compile(history, tape, seeds, sources)
    history.earn(entries, records)
    if (compiled := history.compiled_pass) is not None:
        if (found := compiled.run(tape, seeds, history)) is not None:
            history.misses = 0
            return found
        history.misses += 1
        if history.misses >= _MOST_MISSES:
            history.give_up()
    return sweep_or_walk(tape, seeds, sources, release)


def _remember(outline: tuple) -> _History:
    history = _histories[outline] = _History()
    if len(_histories) > _MOST_OUTLINES:
        with suppress(KeyError):  # another thread emptied it
            _histories.popitem(last=False)
    return history


def _compile(history: _History, tape: ScalarTape, seeds: Seeds, sources: Sequence[int]) -> None:
    from autodiff.fastpath.compiled_backward import CompiledBackward, can_compile

    if not can_compile(tape):
        history.give_up()
        return
    history.compiled_pass, room = CompiledBackward(tape, seeds, sources), _MOST_BYTES
    for kept in dict.fromkeys([history, *reversed(_histories.copy().values())]):
        if (compiled := kept.compiled_pass) is not None:
            if compiled.executable.nbytes > room:
                kept.give_up()
            else:
                room -= compiled.executable.nbytes
