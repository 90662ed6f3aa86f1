"""The native sweep: the backward pass over a `ScalarTape`, with each scalar stretch in one numba loop."""

from collections.abc import Callable, Sequence
from functools import cache
from textwrap import indent

import numpy as np

from autodiff.compiler.native.kernels import compile_kernel
from autodiff.core.backward import Backward, Update
from autodiff.core.node import primal
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array
from autodiff.core.tape import Tape
from autodiff.fastpath import policy
from autodiff.fastpath.plain_backward import PlainBackward
from autodiff.fastpath.scalar_code import statements
from autodiff.fastpath.scalar_ops import FLOAT64, OPERATIONS
from autodiff.fastpath.scalar_tape import READ, RECORD, UNTRACKED, ScalarTape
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
        for side in range(2):
            slot = records[row + 1 + side]
            if slot == {untracked}:
                continue
            # Read before this loop, they would let LLVM compute the partials of all cases ahead of it.
            out, x, y = values[row + 3], values[row + 4], values[row + 5]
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


class NativeBackward(PlainBackward):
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

    def walk(self, release: bool) -> None:
        (sweep, scatter), tape, adjoints, marks = _kernels(), self.tape, self.adjoints, self.marks
        stop = len(tape.log) // RECORD.size
        # A view would pin the log, which a persistent tape may yet append to.
        records = np.frombuffer(tape.log if release else tape.log.copy(), np.int64)
        for slot, entry in Tape.unwind(tape, release):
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
    return (Backward if batch else PlainBackward)(tape, sources).run(seeds, release)
