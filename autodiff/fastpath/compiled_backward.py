"""The compiled pass: the reference pass over one tape, recorded as a Program for all tapes like it.

Every value that the tape kept is an input of the Program. So the Program depends on the tape's
structure alone, which is compared in full on each use, and nothing can go stale.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from operator import attrgetter, eq, itemgetter
from typing import Any

import numpy as np

from autodiff.compiler.executable import Executable, is_fortran
from autodiff.compiler.planning.scheduling import Plan
from autodiff.compiler.program import GuardFailed
from autodiff.compiler.recycling import TEMPORARY
from autodiff.compiler.tracing import Trace
from autodiff.core.backward import Backward
from autodiff.core.node import Node
from autodiff.core.primitive import settle
from autodiff.core.progenitor import isolated
from autodiff.core.spaces import Array, Space
from autodiff.core.tape import Entry, Tape
from autodiff.fastpath.policy import Budget
from autodiff.fastpath.scalar_tape import ScalarTape
from autodiff.fastpath.sweep import Seeds
from autodiff.primitives.elementwise import power
from autodiff.primitives.indexing import take

_pattern = attrgetter("primitive", "parents", "space", "options")
_args, _out, _space = attrgetter("args"), attrgetter("out"), attrgetter("shape", "dtype")


def can_compile(tape: ScalarTape) -> bool:
    """False for a tape with a user's rules, with leftover Nodes, or with little but element writes."""
    primitives = [entry.primitive for entry in tape.entries if entry.primitive]
    if not primitives or 4 * sum(primitive.in_place for primitive in primitives) > len(primitives):
        return False
    return not any(p.opaque for p in primitives) and not any(
        isinstance(x, Node) for x in _kept(tape.entries, True)
    )


def _kept(entries: Sequence[Entry], has_tuples: bool) -> list[Any]:
    """The arguments of all entries, and then their outputs."""
    outs: Any = map(_out, entries)
    if has_tuples:
        outs = chain.from_iterable(out if type(out) is tuple else (out,) for out in outs)
    return [*chain.from_iterable(map(_args, entries)), *outs]


def _picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Any]:
    return (
        itemgetter(*positions) if len(positions) > 1 else lambda items: tuple([items[k] for k in positions])
    )


def _log_columns(tape: ScalarTape) -> tuple[bytes, np.ndarray]:
    """The opcodes and slots of the scalar records, and their values."""
    records = np.frombuffer(bytes(tape.log)).reshape(-1, 6)
    return records[:, :3].tobytes(), records[:, 3:]


class _Shadow(Tape):
    """A tape with the structure of another, whose kept values are inputs of a Trace."""

    def __init__(self, tape: ScalarTape, kept: Sequence[Any], log_values: Node | None) -> None:
        super().__init__()
        self.tape, self.log_values = tape, log_values
        remaining = iter(kept)
        args = [[next(remaining) for _ in entry.args] for entry in tape.entries]
        for entry, own in zip(tape.entries, args, strict=True):
            out = tuple(next(remaining) for _ in entry.out) if type(entry.out) is tuple else next(remaining)
            self.entries.append(
                Entry(entry.space, entry.primitive, entry.parents, entry.tracked, own, entry.options, out)
            )

    def space(self, slot: int) -> Space:
        return self.tape.space(slot)

    def unwind(self, release: bool = False) -> Iterator[tuple[int, Entry]]:
        record = 0 if self.log_values is None else self.log_values.space.shape[0]
        for slot, entry in self.tape.unwind():
            record -= slot < 0
            if slot < 0 and entry.primitive is not take:
                values = [take(self.log_values, index=(record, k)) for k in range(1 + len(entry.args))]
                entry.out, *entry.args = values
            yield slot, entry if slot < 0 else self.entries[slot]


class CompiledBackward:
    """The backward pass for all tapes with the structure of one."""

    def __init__(self, tape: ScalarTape, seeds: Seeds, sources: Sequence[int]) -> None:
        entries = tape.entries
        self.pattern, self.marks = list(map(_pattern, entries)), list(tape.marks)
        self.has_tuples = any(type(entry.out) is tuple for entry in entries)
        kept = _kept(entries, self.has_tuples)
        self.kinds = list(map(type, kept))
        # A Python float may be another next time, but an exponent is worth knowing in advance.
        is_exponent = [entry.primitive is power for entry in entries for _ in entry.args]
        varies = [
            issubclass(type(value), (np.ndarray, np.generic)) or (type(value) is float and not is_exponent[k])
            for k, value in enumerate(kept)
        ]
        tracked = [flag for entry in entries for flag in entry.tracked]
        self.pick_inputs = _picker([k for k, flag in enumerate(varies) if flag])
        self.pick_fixed = _picker([k for k, flag in enumerate(varies) if not flag])
        self.pick_constants = _picker(
            [k for k, flag in enumerate(tracked) if not flag and type(kept[k]) is np.ndarray]
        )
        self.fixed, self.constant_spaces = self.pick_fixed(kept), list(map(_space, self.pick_constants(kept)))
        self.log, log_values = _log_columns(tape)

        with isolated(), Trace() as trace:
            inputs = [trace.input(value) if flag else value for value, flag in zip(kept, varies, strict=True)]
            seeded = [(slot, trace.input(g)) for slot, g in seeds]
            shadow = _Shadow(tape, inputs, trace.input(log_values) if self.log else None)
            found = Backward(shadow, sources).run(seeded)
            self.is_found = [g is not None for g in found]
            for g in found:
                if g is not None:
                    trace.output(settle(g))
        self.executable = Executable(trace.program, list(map(is_fortran, self.pick_inputs(kept))), TEMPORARY)
        self.plan: Plan | None = None

    def _inputs(self, tape: ScalarTape, seeds: Seeds) -> list[Array] | None:
        """The Program's inputs from a tape, or None if that has another structure."""
        # One entry at a time, since a list of so many new tuples would keep waking the cycle collector.
        if tape.marks != self.marks or not all(map(eq, map(_pattern, tape.entries), self.pattern)):
            return None
        kept = _kept(tape.entries, self.has_tuples)
        if list(map(type, kept)) != self.kinds or self.pick_fixed(kept) != self.fixed:
            return None
        if self.constant_spaces and list(map(_space, self.pick_constants(kept))) != self.constant_spaces:
            return None
        inputs = [*self.pick_inputs(kept), *[g for _, g in seeds]]
        if not self.log:
            return inputs
        log, values = _log_columns(tape)
        return [*inputs, values] if log == self.log else None

    def _advance(self, budget: Budget) -> None:
        """Take the next steps towards kernels, as far as they are paid for."""
        executable, plan = self.executable, self.plan
        if plan is None and budget.pays_for_planning(executable.lowered):
            # They take seconds to compile, and the threads of BLAS are awake from the forward pass anyway.
            plan = self.plan = executable.plan(with_routines=False)
        if plan is not None and budget.pays_for_kernels(plan.length, len(plan.kernels)):
            executable.promote(plan)
            self.plan = None

    def run(self, tape: ScalarTape, seeds: Seeds, budget: Budget) -> list[Array] | None:
        """What `Backward.run` would give, or None if this tape must go another way."""
        if (inputs := self._inputs(tape, seeds)) is None:
            return None
        if not self.executable.is_promoted:
            self._advance(budget)
        try:
            outputs = iter(self.executable(inputs))
        except GuardFailed:
            return None
        return [next(outputs) if is_found else None for is_found in self.is_found]
