"""Some steps as one entry of a tape, whose rules record the steps again, one at a time."""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from threading import get_ident
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from autodiff.core.errors import user_line
from autodiff.core.primitive import Primitive, settle
from autodiff.core.progenitor import PAUSED, Progenitor, active, following, paused
from autodiff.core.semantics import in_force, using
from autodiff.core.spaces import Array, space_of
from autodiff.core.tape import Entry
from autodiff.core.updates import new_lock
from autodiff.fastpath.backward import backward
from autodiff.fastpath.scalar_tape import ScalarTape
from autodiff.methods.checkpoints.digest import Digest, Digester
from autodiff.methods.checkpoints.schedule import stops
from autodiff.methods.checkpoints.segment import Captured, Segment, revived
from autodiff.methods.checkpoints.state import State
from autodiff.primitives.batch import Batch
from autodiff.reflection.bindings import Binding, rebound
from autodiff.reflection.reach import Reach, holds_tracked
from autodiff.transforms.monitoring import monitor
from autodiff.transforms.special_points.flags import either
from autodiff.transforms.special_points.journal import Journal
from autodiff.transforms.special_points.nearby import every_site, follow_nearby
from autodiff.transforms.tape_forward import push_along

StepFunction = Callable[[Any, int], Any]

# A recomputation borrows the real tape, so those of one tape take turns.
_locks: WeakKeyDictionary[Progenitor, Any] = WeakKeyDictionary()


def recording_tape() -> ScalarTape | None:
    """The tape that would store what runs now, or None if the steps should simply be run."""
    stack = following()
    if monitor.get():  # `detect_anomaly` must see every operation
        return None
    others = [progenitor for progenitor in stack if not isinstance(progenitor, Batch)]
    innermost = max(others, key=lambda progenitor: progenitor.level, default=None)
    if not isinstance(innermost, ScalarTape):
        return None
    is_covered = any(other.level > innermost.level for other in active() if other.thread == PAUSED)
    return None if is_covered else innermost  # a paused one may resume, with its Nodes in the state


def _tracked_variables(step: StepFunction) -> list[tuple[Binding, Any]]:
    """The variables and attributes that hold tracked values now, and must again in a recomputation.

    In ``for w in weights: h = checkpoint(lambda h: h @ w)(h)``, every lambda shares the one variable `w`. By
    the time of the backward pass it names the last matrix, which may not even have the right shape.
    """
    return [(each, each.value) for each in Reach(step).bindings if holds_tracked(each.value)]


class _Run(NamedTuple):
    """One recorded step: its tape, the slots of its inputs (the state's, then the captured), its result."""

    segment: Segment
    inputs: list[int]
    result: State


class Loop:
    """One call of some steps on a tape.

    Attributes
    ----------
    history : for each step, the operands that it captured, and its digest
    has_sites : whether a step was at a tie or a singular point
    ready : what the first run left for the first backward pass: the kept states, and the last step's tape
    """

    def __init__(self, tape: ScalarTape, step: StepFunction, steps: int, snapshots: int, name: str) -> None:
        self.tape, self.step, self.steps, self.snapshots, self.name = tape, step, steps, snapshots, name
        self.captured, self.bindings, self.where = Captured(tape), _tracked_variables(step), user_line()
        self.history: list[tuple[tuple[int, ...], Digest]] = []
        self.has_sites = False
        self.ready: list[tuple[list[tuple[int, State]], _Run]] = []
        # The context holds the open progenitors and NumPy's error state.
        self.context, self.semantics, stack = copy_context(), in_force(), active()
        stack[0].has_checkpoints = True
        tapes = [*tape.tapes, tape] if isinstance(tape, Segment) else [tape]
        self.borrowed = [*tapes, *[other for other in stack if other.level > tape.level]]
        self.paused = [other for other in stack if other.thread == PAUSED]
        self.outer = [other for other in stack if other not in self.borrowed and other not in self.paused]
        self.lock = _locks.setdefault(tapes[0], new_lock())

    def run(self, state: Any, keep_last: bool) -> Any:
        """Take the steps for the first time, and put one entry on the tape for them all."""
        self.first = State(state, self.tape)
        kept = [(0, self.first)]
        last = self._advance(kept, self.steps, Digester(bool(self.outer)))
        result, values = last.result, last.result.tracked
        if keep_last:
            self.ready.append((kept, last))
        else:
            last.segment.clear()
        if values:
            parents = [*self.first.slots, *[operand.slot for operand in self.captured.operands]]
            inputs = [*self.first.tracked, *[operand.contents for operand in self.captured.operands]]
            outputs = tuple(map(space_of, values))
            # With the checksum, an enclosing checkpoint's digest covers these steps too.
            options = {"loop": self, "checksum": hash(tuple(digest.checksum for _, digest in self.history))}
            entry = Entry(len(values), _checkpoint, parents, (True,) * len(parents), inputs, options, outputs)
            if self.has_sites:
                self.tape.meet(len(self.tape.entries), _checkpoint, outputs, inputs, options)
            self.tape.record(None, entry)
        return result.structure.unflatten(result.leaves([self.tape.follow(value) for value in values]))

    def _advance(self, kept: list[tuple[int, State]], end: int, digester: Digester) -> _Run:
        """Go from the latest kept state to step ``end - 1``, keeping more on the way, and record that."""
        start, state = kept[-1]
        wanted = stops(start, end, self.snapshots - len(kept) + 1)
        for i in range(start, end - 1):
            segment, _, state = self._record(state, i, digester)
            segment.clear()
            if i + 1 in wanted:
                kept.append((i + 1, state))
        return self._record(state, end - 1, digester)

    def _record(self, state: State, i: int, digester: Digester) -> _Run:
        if i == len(self.history):
            run = self._take(state, i, None, digester)
            self.has_sites |= run.segment.has_sites
            self.history.append((tuple(run.segment.used), digester.digest(run.segment, run.result)))
            return run
        expected, first = self.history[i]
        with self.lock, revived(self.borrowed), paused(self.paused), rebound(self.bindings, undo=True):
            try:
                run = self.context.copy().run(self._take, state, i, expected, digester)
            except Exception as error:
                error.add_note(f"This happened as {self._label(i)} was recomputed, and not in its first run.")
                raise
        again = digester.digest(run.segment, run.result)
        # Once an outer differentiation is over, plain NumPy does its share, with other last digits.
        is_exact = all(other.thread == get_ident() for other in self.outer)
        is_close = not is_exact and tuple(run.segment.used) == expected and first.is_close(again)
        if again.checksum != first.checksum and not is_close:
            raise RuntimeError(
                f"When it was recomputed, {self._label(i)} did not reproduce its first result, so the "
                "derivative would be wrong.\nIt may draw random numbers, count its calls, or read a global "
                "or captured value that has changed since, such as the variable of a loop around it. Pass "
                "such values as arguments or in the state, and seed a generator inside the function."
            )
        return run

    def _take(self, state: State, i: int, expected: Sequence[int] | None, digester: Digester) -> _Run:
        segment = Segment(self.captured, expected)
        segment.snapshots = digester.snapshots
        state = state if expected is None else state.afresh()
        with using(self.semantics), segment.standing_in():
            nodes = [segment.follow(settle(value)) for value in state.tracked]
            inputs, leaves = [node.tag for node in nodes], state.leaves(nodes)
            out = self.step(state.structure.unflatten(leaves), i)
            state.check_writes(leaves)
            result = State(out, segment, is_result=True)
        return _Run(segment, inputs + segment.slots, result)

    def _label(self, i: int) -> str:
        return f"{f'step {i} of ' if self.steps > 1 else ''}the checkpointed {self.name} ({self.where})"

    def pull(self, cotangents: Sequence[Array]) -> list[Array]:
        """From the cotangents of the last state, those of the first state and of the captured operands."""
        with self.lock:
            kept, run = self.ready.pop() if self.ready else ([(0, self.first)], None)
        digester = Digester(bool(self.outer))
        totals: list[Array] = [None] * len(self.captured.operands)
        for end in range(self.steps, 0, -1):
            run = run or self._advance(kept, end, digester)
            if kept[-1][0] == end - 1:
                kept.pop()
            pairs = zip(run.result.slots, cotangents, strict=True)
            seeds, used = [(slot, g) for slot, g in pairs if g is not None], run.segment.used
            found = backward(run.segment, seeds, run.inputs, True) if seeds else [None] * len(run.inputs)
            run.segment.clear()
            run, count = None, len(found) - len(used)
            cotangents = found[:count]
            for place, share in zip(used, found[count:], strict=True):
                if share is not None:
                    totals[place] = share if totals[place] is None else totals[place] + share
        return [*cotangents, *totals]

    def push(self, tangents: Sequence[Array]) -> list[Array]:
        """From the tangents of the first state and of the captured operands, those of the last state."""
        state, digester, count = self.first, Digester(bool(self.outer)), len(self.first.slots)
        current, captured = list(tangents[:count]), tangents[count:]
        for i in range(self.steps):
            segment, inputs, state = self._record(state, i, digester)
            pairs = zip(inputs, [*current, *[captured[place] for place in segment.used]], strict=True)
            current = push_along(segment, {slot: t for slot, t in pairs if t is not None}, state.slots)
            segment.clear()
        return current

    def take_again(
        self, operands: Sequence[Array], take: Callable[[Journal, dict, list], list]
    ) -> list[Array]:
        """The last state, from other operands. ``take(journal, given, results)`` takes one step."""
        state, digester, count = self.first, Digester(bool(self.outer)), len(self.first.slots)
        current = list(operands[:count])
        for i in range(self.steps):
            segment, inputs, state = self._record(state, i, digester)
            journal = segment.journal(inputs, dict(zip(state.slots, state.tracked, strict=True)))
            values = [*current, *[operands[count + place] for place in segment.used]]
            current = take(journal, journal.given | dict(zip(inputs, values, strict=True)), state.slots)
            segment.clear()
        return current

    def __repr__(self) -> str:
        return f"<{self.steps} of {self.name}>"


class _Checkpoint(Primitive):
    """Only ever recorded, never called: outer progenitors follow the steps themselves."""

    differentiable = opaque = keeps_its_operands = True

    def meets_special(self, out: Array, args: Sequence[Array], options: dict) -> bool:
        return options["loop"].has_sites

    def moves_special(
        self, changes: Sequence[Array], out: Array, args: Sequence[Array], options: dict
    ) -> Array:
        moved = []

        def take(journal: Journal, given: dict, results: list) -> list[Array]:
            moves, values = follow_nearby(journal, every_site(journal), given, results)
            moved.append(moves)
            return values

        options["loop"].take_again(
            [x if dx is None else x + dx for x, dx in zip(args, changes, strict=True)], take
        )
        return either(moved)

    def unrolled(self, *args: Array, loop: Loop, checksum: int) -> tuple:
        def take(journal: Journal, given: dict, results: list) -> list[Array]:
            return list(map(journal.replay(given).get, results))

        return tuple(loop.take_again(args, take))

    def vjp(
        self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple[bool, ...]
    ) -> Sequence[Array]:
        return options["loop"].pull(g)

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        return options["loop"].push(tangents)


_checkpoint = _Checkpoint(Loop.run, "checkpoint", register=False)
