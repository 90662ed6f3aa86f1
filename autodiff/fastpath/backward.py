"""The choice among the three backward passes, and the memory of tapes that makes the third possible."""

from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from time import perf_counter
from typing import TYPE_CHECKING

from autodiff.compiler.native.kernels import compiles_unasked
from autodiff.core.backward import Backward
from autodiff.core.node import Node
from autodiff.core.progenitor import PAUSED, active
from autodiff.core.spaces import Array
from autodiff.fastpath.scalar_tape import RECORD, ScalarTape
from autodiff.fastpath.sweep import Seeds, sweep_or_walk
from autodiff.fastpath.trial import RUNS, Trial
from autodiff.primitives.batch import Batch

if TYPE_CHECKING:
    from autodiff.fastpath.compiled_backward import CompiledBackward

_MOST_OUTLINES, _MOST_ENTRIES = 32, 100_000
# Compiling starts once tapes of one outline have taken this many seconds, counting each tape for no
# more than `_ONE_TAPE`. The first time it must also load numba, so short tapes wait longer for that.
_PATIENCE, _ONE_TAPE, _PATIENCE_WHEN_COLD, _SHORT_TAPE = 0.004, 0.003, 0.1, 0.001
_compiler_is_loaded = False


class _History(Trial):
    """What is known of the tapes that share an outline: their length, a few entries, and their sources."""

    def __init__(self) -> None:
        super().__init__()
        self.compiled_pass: CompiledBackward | None = None
        self.misses = 0  # tapes in a row that it did not fit
        self.backoff = 1  # each failure to gain from compiling makes the next attempt wait longer

    def give_up(self) -> None:
        self.compiled_pass, self.misses, self.backoff = None, 0, 8 * self.backoff
        self.start_again()


_histories: OrderedDict[tuple, _History] = OrderedDict()


def _is_hot(history: _History) -> bool:
    is_cheap = _compiler_is_loaded or history.plain > _SHORT_TAPE
    return history.spent >= (_PATIENCE if is_cheap else _PATIENCE_WHEN_COLD) * history.backoff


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
    entries = tape.entries
    if not 2 * len(tape.log) // RECORD.size < len(entries) < _MOST_ENTRIES:
        return sweep_or_walk(tape, seeds, sources, release)

    samples = entries[:: len(entries) // 4 | 1]
    glimpses = [(entry.primitive, getattr(entry.space, "shape", None)) for entry in samples]
    outline = (len(entries), len(tape.log), *glimpses, *sources, None, *slots)
    history = _histories.get(outline) or _remember(outline)
    if history.compiled_pass is None and _is_hot(history):
        _compile(history, tape, seeds, sources)
    if (compiled := history.compiled_pass) is not None:
        start, found = perf_counter(), compiled.run(tape, seeds)
        history.misses = history.misses + 1 if found is None else 0
        if found is not None and compiled.executable.is_promoted:
            history.time_compiled(perf_counter() - start)
        if history.misses >= RUNS or history.is_lost:
            history.give_up()
        if found is not None:
            return found
    start, found = perf_counter(), sweep_or_walk(tape, seeds, sources, release)
    history.time_plain(perf_counter() - start, _ONE_TAPE * history.backoff)
    return found


def _remember(outline: tuple) -> _History:
    history = _histories[outline] = _History()
    if len(_histories) > _MOST_OUTLINES:
        with suppress(KeyError):  # another thread emptied it
            _, oldest = _histories.popitem(last=False)
            # Where outlines come and go, compiling for each is a loss that none of them lives to learn of.
            is_waste = oldest.compiled_pass is not None and oldest.runs < RUNS
            history.backoff = min(oldest.backoff * (8 if is_waste else 1), 64)
    return history


def _compile(history: _History, tape: ScalarTape, seeds: Seeds, sources: Sequence[int]) -> None:
    global _compiler_is_loaded
    if compiles_unasked():
        from autodiff.fastpath.compiled_backward import CompiledBackward, can_compile

        if can_compile(tape):
            history.compiled_pass, _compiler_is_loaded = CompiledBackward(tape, seeds, sources), True
            return
    history.give_up()
