"""The native sweep: the backward pass over a `ScalarTape`, with each scalar stretch in one numba loop."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from textwrap import indent

import numpy as np

from autodiff.compiler.native.exclusion import compiling
from autodiff.compiler.native.kernels import compile_kernel, fingerprint
from autodiff.core.backward import Backward, Update
from autodiff.core.node import primal
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array
from autodiff.core.tape import Tape
from autodiff.fastpath import policy
from autodiff.fastpath.scalar_code import statements
from autodiff.fastpath.scalar_ops import FLOAT64, OPERATIONS
from autodiff.fastpath.scalar_tape import READ, RECORD, UNTRACKED, WRITE, ScalarTape
from autodiff.primitives.batch import Batch

# Every scalar has a cell in `adjoints`, with a lane for each cotangent of a batch. Entries count from the
# front and records from the back. For a scalar, `marks` tells whether any cotangent has reached it. For an
# array it is the latest read of it that was reached, and the mark of that read is the read before it.
_UNREACHED, _LAST = 0, 1

Seeds = Sequence[tuple[int, Array]]

_SWEEP = """\
def kernel(records, start, stop, adjoints, marks):
    values = records.view(np.float64)
    for k in range(stop - 1, start - 1, -1):
        cell, row = -1 - k, 6 * k
        if marks[cell] == {unreached}:
            continue
        code = records[row]
        if code == {read}:
            array = records[row + 1]
            marks[cell] = {last} if marks[array] == {unreached} else marks[array]
            marks[array] = cell
            continue
        out, x, y = values[row + 3], values[row + 4], values[row + 5]
        for side in range(2):
            slot = records[row + 1 + side]
            if slot == {untracked}:
                continue
            case, partial = 2 * code + side, 0.0
{cases}
            parent = slot if slot >= 0 else slot // {size}
            marks[parent] = {last}
            if partial != 0:  # an exact zero beats an infinity or a NaN
                for lane in range(adjoints.shape[1]):
                    g = adjoints[cell, lane]
                    adjoints[parent, lane] += g * partial if g != 0 else 0.0
"""

_SCATTER = """\
def kernel(records, cell, adjoints, marks, cotangent):
    while cell < 0:
        for lane in range(adjoints.shape[1]):
            cotangent[lane, records[6 * (-1 - cell) + 2]] += adjoints[cell, lane]
        cell = marks[cell]
"""

# A run of entries that each write one element, from `writes[k - 1]` down to `writes[first]`, with the records
# between them. The cotangent of an array goes from each version to the one before, at the address in `homes`.
# It stops early at a version that has been read and has no cotangent yet.
_UNDO_WRITES = f"""\
def kernel(writes, ends, first, k, stop, records, adjoints, marks, homes):
    while k > first:
        slot, array, value, position = writes[k - 1]
        if ends[k - 1] < stop:
            sweep(records, ends[k - 1], stop, adjoints, marks)
            stop = ends[k - 1]
        home, cell = homes[slot], marks[slot]
        if home == 0 and cell != {_UNREACHED}:
            break
        if home != 0:
            while cell < 0:
                place = home + 8 * records[6 * (-1 - cell) + 2]
                deposit_real(place, fetch_real(place) + adjoints[cell, 0])
                cell = marks[cell]
            if value != {UNTRACKED}:
                cell = value if value >= 0 else value // {RECORD.size}
                adjoints[cell, 0] += fetch_real(home + 8 * position)
                marks[cell] = {_LAST}
            deposit_real(home + 8 * position, 0.0)
            homes[array] = home
        k -= 1
    return k, stop
"""
_SHORTEST_RUN = 8


def sweep_source() -> str:
    """The sweep's source, with one case for each partial in the table of elementwise primitives."""
    cases: list[str] = []
    for code, primitive in enumerate(OPERATIONS):
        for side in range(len(primitive.partials)):
            body = "\n".join(statements(primitive.formula(side), ["out", "x", "y"], "partial"))
            keyword = "elif" if cases else "if"
            cases.append(f"{keyword} case == {2 * code + side}:  # {primitive.name}\n{indent(body, '    ')}")
    constants = {
        "unreached": _UNREACHED,
        "last": _LAST,
        "read": READ,
        "untracked": UNTRACKED,
        "size": RECORD.size,
    }
    return _SWEEP.format(cases=indent("\n".join(cases), " " * 12), **constants)


@cache
def _kernels() -> tuple[Callable[..., None], Callable[..., None]]:
    sweep = compile_kernel(sweep_source(), "void(int64[::1], int64, int64, float64[:, ::1], int64[::1])")
    return sweep, compile_kernel(
        _SCATTER, "void(int64[::1], int64, float64[:, ::1], int64[::1], float64[:, ::1])"
    )


@cache
def _undo_writes() -> Callable[..., tuple[int, int]]:
    with compiling():
        from autodiff.compiler.native.intrinsics import MEMORY

    source = _UNDO_WRITES + "\n\n" + sweep_source().replace("def kernel", "def sweep")
    arrays = "int64[::1], float64[:, ::1], int64[::1], int64[::1]"
    signature = f"UniTuple(int64, 2)(int64[:, ::1], int64[::1], int64, int64, int64, {arrays})"
    return compile_kernel(source, signature, MEMORY, fingerprint())


class NativeBackward(Backward):
    """A backward pass on plain cotangents, or on one batch of them.

    Array entries go by the reference pass, between the stretches.
    """

    tape: ScalarTape

    def __init__(self, tape: ScalarTape, sources: Sequence[int], batch: Batch | None = None) -> None:
        super().__init__(tape, sources)
        cells, self.batch = len(tape.entries) + len(tape.log) // RECORD.size, batch
        self.adjoints, self.marks = np.zeros((cells, batch.size if batch else 1)), np.zeros(cells, np.int64)

    def _scalar(self, cell: int) -> Array:
        return self.batch.follow(self.adjoints[cell].copy()) if self.batch else self.adjoints[cell, 0]

    def _lanes(self, value: Array) -> Array:
        return primal(self.batch.items(settle(value)) if self.batch else value)

    def add(self, slot: int, share: Array, owned: bool = False) -> None:
        if slot >= 0:
            super().add(slot, share, owned)
            return
        if type(share) is Update:
            share = share.add_into(FLOAT64.zeros())
        cell = slot // RECORD.size
        if type(share) is np.float64 and not self.batch:
            self.adjoints[cell, 0] += share
        else:
            self.adjoints[cell] += self._lanes(FLOAT64.gather(share))
        self.marks[cell] = _LAST

    def _runs_of_writes(self) -> dict[int, range]:
        """The stretches of entries that all write one element, as rows of `writes`, by their last slot."""
        if self.batch or len(self.tape.writes) < _SHORTEST_RUN * WRITE.size:
            return {}
        self.writes = np.frombuffer(self.tape.writes.copy(), np.int64).reshape(-1, 4)
        slots = self.writes[:, 0]
        self.ends = np.array(self.tape.marks, np.int64)[slots] // RECORD.size
        self.homes = np.zeros(len(self.tape.entries), np.int64)
        edges = [0, *(np.flatnonzero(np.diff(slots) != 1) + 1).tolist(), len(slots)]
        return {int(slots[b - 1]): range(a, b) for a, b in pairwise(edges) if b - a >= _SHORTEST_RUN}

    def _undo(self, run: range, records: np.ndarray, stop: int) -> int | None:
        """Go back over a run of writes, and give the first record that is swept. None if it does not suit."""
        slots, arrays = self.writes[run.start : run.stop, :2].T
        own = range(slots[0], slots[-1] + 1)
        latest, earlier = np.setdiff1d(slots, arrays).tolist(), arrays[arrays < own.start].tolist()
        reached = [slot for slot in own if slot in self.cotangents]
        is_chain = len(latest) == len(earlier) == len(set(earlier))
        if not (is_chain and set(reached) <= set(latest)) or any(slot in own for slot in self.found):
            return None
        buffers, k = {}, run.stop
        while k > run.start:
            for slot in reached:
                buffer = np.require(self.buffer(slot, self.tape.space(slot)), requirements=("C", "W"))
                self.homes[slot] = buffer.ctypes.data
                buffers[buffer.ctypes.data] = buffer
                del self.cotangents[slot]
            state = records, self.adjoints, self.marks, self.homes
            k, stop = _undo_writes()(self.writes, self.ends, run.start, k, stop, *state)
            reached = [int(self.writes[k - 1, 0])]
        for slot in earlier:
            if home := int(self.homes[slot]):
                self.homes[slot] = 0
                self.add(slot, buffers[home], owned=True)
        return stop

    def walk(self, release: bool) -> None:
        (sweep, scatter), tape, adjoints, marks = _kernels(), self.tape, self.adjoints, self.marks
        stop = len(tape.log) // RECORD.size
        # A view would pin the log, which a persistent tape may yet append to.
        records = np.frombuffer(tape.log if release else tape.log.copy(), np.int64)
        runs, undone = self._runs_of_writes(), len(tape.entries)
        for slot, entry in Tape.unwind(tape, release):
            if slot >= undone:
                continue
            if slot in runs and (after := self._undo(runs[slot], records, stop)) is not None:
                stop, undone = after, slot + 1 - len(runs[slot])
                continue
            start = tape.marks[slot] // RECORD.size
            if start < stop:
                sweep(records, start, stop, adjoints, marks)
                stop = start
            mark = marks[slot]
            if mark == _LAST:
                self.add(slot, self._scalar(slot))
            elif mark != _UNREACHED:
                cotangent = np.asarray(self._lanes(self.buffer(slot, entry.space)), order="C")
                cotangent = cotangent if cotangent.flags.writeable else cotangent.copy()
                self.cotangents[slot] = self.batch.follow(cotangent) if self.batch else cotangent
                scatter(records, mark, adjoints, marks, cotangent.reshape(adjoints.shape[1], -1))
            self.step(slot, entry)
        for slot in self.found:
            if slot < 0 and marks[slot // RECORD.size] != _UNREACHED:
                self.found[slot] = self._scalar(slot // RECORD.size)


def sweep_or_walk(
    tape: ScalarTape, seeds: Seeds, sources: Sequence[int], release: bool, batch: Batch | None = None
) -> list[Array]:
    """A backward pass that only `batch` follows: the native sweep if it pays, or else the reference pass."""
    # On a batch, a scalar step of the reference pass costs several times as much.
    if policy.is_worth_sweeping(len(tape.log) // RECORD.size * (4 if batch else 1)):
        return NativeBackward(tape, sources, batch).run(seeds, release)
    return Backward(tape, sources).run(seeds, release)
