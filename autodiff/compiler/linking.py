"""Linking: scheduled steps become the interpreter's table, with a place in memory for every buffer."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from math import inf, prod
from typing import NamedTuple

import numpy as np

from autodiff.compiler.buffers import reuse_buffers
from autodiff.compiler.lowering import Lowered
from autodiff.compiler.native.codegen import compiled
from autodiff.compiler.native.interpreter import (
    ABSENT,
    DTYPE_SHIFT,
    LAUNCH,
    MODE_CODES,
    OPCODES,
    ROW,
    interpreter,
)
from autodiff.compiler.native.kernels import address_of
from autodiff.compiler.native.threads import job_header
from autodiff.compiler.operations import STORED, Buffer, Call, Ref, Statement, arrange_loops
from autodiff.compiler.planning.layouts import long_axis_last
from autodiff.compiler.planning.nests import Launch, Routine
from autodiff.compiler.planning.scheduling import Parallel, Scheduled

_LARGEST_COPIED = 32 << 10  # bytes; larger inputs and outputs are used where they are
_SHORT_LINE = 16
_ABSOLUTE, _WORKSPACE = -2, -1
_TAGS = {dtype: code << DTYPE_SHIFT for code, dtype in enumerate(STORED)}


class Stretch(NamedTuple):
    """Rows of the table, to be run by one call of the interpreter."""

    start: int
    stop: int


class Linked:
    """A table whose addresses are still relative to a workspace, or to a large input or output.

    Attributes
    ----------
    stages : in order, each a Stretch or a Call
    threads : how many shares the widest parallel step has
    cycles : roughly how long it runs, or infinity if it uses NumPy or threads
    external : the position of each buffer that a call supplies, among the inputs and then the outputs
    offsets, size : the layout of the workspace
    """

    def __init__(self, lowered: Lowered, steps: Sequence[Scheduled], homes: Mapping[Buffer, Buffer]) -> None:
        ends = [ref.buffer for ref in (*lowered.inputs, *lowered.outputs)]
        self.external = {b: k for k, b in enumerate(ends) if b.size * b.dtype.itemsize > _LARGEST_COPIED}
        self.external |= {old: self.external[new] for old, new in homes.items() if new in self.external}
        moments = [[homes.get(b, b) for b in self._internal(refs)] for refs in _moments(steps)]
        self.offsets, self.size = reuse_buffers(
            moments, self._internal(lowered.inputs), self._internal(lowered.outputs)
        )
        self.offsets |= {old: self.offsets[new] for old, new in homes.items() if new in self.offsets}
        self.stages: list[Stretch | Call] = []
        self.threads = max([len(step.shares) for step in steps if type(step) is Parallel], default=1)
        self.cycles = sum(map(_cycles, steps))
        self.constants: dict[Buffer, int] = {}  # their addresses, and this keeps them alive

        # The rows come first, and the layouts and the kernels' tables after them.
        self._end = ROW * sum(type(step) is not Call for step in steps)
        self._rows, self._rest = _Words(), _Words()
        self._layouts: dict[tuple, int] = {}
        for step in steps:
            self._add(step)
        self.words = np.frombuffer(self._rows.words + self._rest.words, np.int64)
        bases = np.frombuffer(self._rows.bases + self._rest.bases, np.int32)
        self.in_workspace = bases == _WORKSPACE
        self.patches = np.flatnonzero(bases >= 0)
        self.patch_bases, self.patch_offsets = bases[self.patches].astype(np.intp), self.words[self.patches]
        del self._rows, self._rest

    def _internal(self, refs: Sequence[Ref]) -> list[Buffer]:
        external = self.external
        return [ref.buffer for ref in refs if ref.buffer.data is None and ref.buffer not in external]

    def _add(self, step: Scheduled) -> None:
        if isinstance(step, Call):
            self.stages.append(step)
            return
        start = len(self._rows.words)
        self._row(self._rows, step)
        if self.stages and type(self.stages[-1]) is Stretch:
            start = self.stages.pop().start  # type: ignore[union-attr]
        self.stages.append(Stretch(start, len(self._rows.words)))

    def _here(self) -> int:
        """The position of the next word after the rows."""
        return self._end + len(self._rest.words)

    def _row(self, rows: "_Words", step: Statement | Launch | Parallel) -> None:
        if isinstance(step, Statement):
            rows.numbers(OPCODES[step.name], MODE_CODES[step.mode], self._layout(step) if step.shape else 0)
            self._addresses(rows, step.refs, tagged=True)
            rows.numbers(*[ABSENT] * (4 - len(step.refs)))
        elif isinstance(step, Launch):
            address = step.kernel.address() if isinstance(step.kernel, Routine) else compiled(step.kernel)
            rows.numbers(LAUNCH, address, self._here(), len(step.rows), 0, 0, 0)
            for refs in step.rows:
                self._addresses(self._rest, refs, tagged=False)
        else:
            ends = [end for share in step.shares for end in self._side_stretch(share)]
            kernel, header = job_header(
                address_of(interpreter()),
                self._here(),
                len(step.shares),
                sum(launch.cycles for launch in step.shares[0]),
            )
            rows.numbers(LAUNCH, kernel, self._here(), len(step.shares), 0, 0, 0)
            self._rest.numbers(*header, *ends)

    def _side_stretch(self, launches: Sequence[Launch]) -> Stretch:
        """Rows that stand apart from the main ones, for one thread to run."""
        rows = _Words()
        for launch in launches:
            self._row(rows, launch)
        start = self._here()
        self._rest.numbers(*rows.words)
        return Stretch(start, self._here())

    def _layout(self, statement: Statement) -> int:
        key = (statement.shape, *[(ref.strides, ref.buffer.dtype.itemsize) for ref in statement.refs])
        if key not in self._layouts:
            self._layouts[key] = self._here()
            shape, strides = arrange_loops(statement.shape, tuple([ref.strides for ref in statement.refs]))
            # Each line has its cost, so strides are better than short lines.
            axes = long_axis_last(shape) if shape[-1] < _SHORT_LINE else range(len(shape))
            shape, strides = (
                (1, *[shape[k] for k in axes]),
                tuple([(0, *[own[k] for k in axes]) for own in strides]),
            )
            self._rest.numbers(len(shape))
            for axis, length in enumerate(shape):
                steps = [own[axis] * ref.buffer.dtype.itemsize for own, ref in zip(strides, statement.refs)]
                self._rest.numbers(length, *steps, *[0] * (4 - len(steps)))
        return self._layouts[key]

    def _addresses(self, into: "_Words", refs: Sequence[Ref], tagged: bool) -> None:
        for buffer, offset, _, _ in refs:
            if buffer in self.offsets:
                base, start = _WORKSPACE, self.offsets[buffer]
            elif buffer.data is None:
                base, start = self.external[buffer], 0
            else:
                if buffer not in self.constants:
                    self.constants[buffer] = buffer.data.ctypes.data
                base, start = _ABSOLUTE, self.constants[buffer]
            into.words.append(start + offset * buffer.dtype.itemsize + (_TAGS[buffer.dtype] if tagged else 0))
            into.bases.append(base)


class _Words:
    """Part of a table, and for each word what is yet to be added to it."""

    def __init__(self) -> None:
        self.words, self.bases = array("q"), array("i")

    def numbers(self, *numbers: int) -> None:
        self.words.extend(numbers)
        self.bases.extend([_ABSOLUTE] * len(numbers))


def _cycles(step: Scheduled) -> float:
    if isinstance(step, Statement):
        return 20 + prod(step.shape)
    return step.cycles if isinstance(step, Launch) else inf


def _moments(steps: Sequence[Scheduled]) -> Iterator[Sequence[Ref]]:
    """The refs that are in use together, in order."""
    for step in steps:
        if isinstance(step, Launch):
            yield from step.rows
        else:
            yield step.refs
