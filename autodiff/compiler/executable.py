"""A Program made ready to run: on the interpreter at once, and on generated kernels when it proves hot."""

import gc
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.expansions import expand
from autodiff.compiler.frames import Declined, Frame
from autodiff.compiler.linking import Linked
from autodiff.compiler.lowering import Lowered, lower
from autodiff.compiler.native.direct import Direct, can_be_direct
from autodiff.compiler.native.interpreter import interpreter
from autodiff.compiler.operations import Call, Statement
from autodiff.compiler.passes import simplify
from autodiff.compiler.planning.nests import Launch
from autodiff.compiler.planning.scheduling import Parallel, Plan, schedule
from autodiff.compiler.program import Program
from autodiff.compiler.recycling import RESULT
from autodiff.compiler.settings import thread_count
from autodiff.core.blocks import block, finishing
from autodiff.core.spaces import Array

_MOST_DECLINES = 3  # calls left to the interpreter, after which the kernels stop assuming usual values
_BYTES_OF_AN_INSTRUCTION = 1000  # with its values, its statements and their rows of the table


def is_fortran(array: Array) -> bool:
    """Whether an array is in Fortran order and not in C order."""
    return type(array) is np.ndarray and array.flags.fnc


_pausing: set[object] = set()  # the block that turned the collector off, if one has


def _resume_collector() -> None:
    if _pausing:
        gc.enable()
        _pausing.clear()


@block
def collector_paused() -> Iterator[None]:
    """The passes make many objects and no cycles, so looking for those would only double their time."""
    if not gc.isenabled():
        yield
        return
    with finishing(_pausing.discard, ticket := object()), finishing(gc.enable):
        _pausing.add(ticket)
        gc.disable()
        yield


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_collector)


class _Tier(NamedTuple):
    """These change together, so that another thread never pairs a table with the frames of another."""

    lowered: Lowered
    linked: Linked
    idle: list[Frame]


class Executable:
    """Runs a Program, for any number of threads at once.

    `fortran` tells which inputs are in that order. Outputs of `recycled` bytes or more are recycled.

    Attributes
    ----------
    runs_before_kernels : how many more runs are on the interpreter. `autodiff.fastpath.policy` sets it.
    """

    @collector_paused()
    def __init__(self, program: Program, fortran: Sequence[bool] = (), recycled: int = RESULT) -> None:
        interpreter()
        self.program, self.recycled = simplify(program), recycled
        self.fortran = fortran
        with np.errstate(all="ignore"):
            self.lowered = lower(self.program, fortran)
        self.runs_before_kernels, self.is_promoted = inf, False
        self._assumes, self._declines = False, 0
        self._install(Plan(self.lowered, [*self.lowered.steps], {}, [], 0))
        self._first_tier = self._tier

    def _install(self, plan: Plan) -> None:
        steps = plan.steps
        self._tier = _Tier(plan.lowered, Linked(plan.lowered, steps, plan.homes), [])
        self._directs: dict[Frame, Direct] = {}
        self.kernels, self.counts = plan.kernels, Counter(map(type, steps))
        self.turns = sum(len(step.rows) for step in steps if isinstance(step, Launch) and len(step.rows) > 1)

    @collector_paused()
    def plan(self, with_routines: bool = True) -> Plan:
        """What `promote` would generate. Without routines, it is sure never to be generated again."""
        lowered, may_assume = self.lowered, with_routines and self._declines < _MOST_DECLINES
        with np.errstate(all="ignore"):
            program, self._assumes = expand(self.program, may_assume)
            if program is not self.program or any(type(step) is Call for step in lowered.steps):
                lowered = lower(program, self.fortran, for_kernels=True, may_assume=may_assume)
        self._assumes |= lowered.has_assumed
        return schedule(lowered, thread_count(), with_routines)

    @collector_paused()
    def promote(self, plan: Plan | None = None) -> None:
        """Generate the kernels now."""
        # Other threads stay on the interpreter meanwhile. If this is cut short, the next run starts again.
        with finishing(self._wait_again, self.runs_before_kernels):
            self.runs_before_kernels = inf
            idle = self.idle
            self._install(plan or self.plan())
            idle.clear()
            self.is_promoted = True

    def _wait_again(self, runs: float) -> None:
        if not self.is_promoted:
            self.runs_before_kernels = min(runs, self.runs_before_kernels)

    def __call__(self, args: Sequence[Array]) -> list[Array]:
        """The outputs, as new arrays. Raises `GuardFailed` if the Program does not fit the arguments."""
        if not self.is_promoted:
            if self.runs_before_kernels <= 0:
                self.promote()
            self.runs_before_kernels -= 1
        try:
            return self._run(self._tier, args)
        except Declined:
            pass
        outputs = self._run(self._first_tier, args)
        self._declines += 1
        if self._declines >= _MOST_DECLINES and self._assumes:
            self.promote()
        return outputs

    def _run(self, tier: _Tier, args: Sequence[Array]) -> list[Array]:
        lowered, linked, idle = tier
        try:
            frame = idle.pop()
        except IndexError:
            frame = Frame(lowered, linked, self.program.outputs, self.recycled)
        try:
            return frame.run(args)
        finally:
            idle.append(frame)

    @property
    def nbytes(self) -> int:
        """About the memory that it holds between runs, apart from the Program's constants."""
        return self._tier.linked.size + _BYTES_OF_AN_INSTRUCTION * len(self.program.instructions)

    @property
    def idle(self) -> list[Frame]:
        """The frames of the current tier that no thread is using."""
        return self._tier.idle

    def direct(self, args: Sequence[Array], *how: Any) -> Direct | None:
        """A quicker way for arguments like those that it has just run. `how` is the rest of `Direct`'s."""
        idle, directs = self.idle, self._directs
        for frame in idle[-1:] if self.is_promoted else ():
            if frame not in directs and can_be_direct(frame, args):
                directs[frame] = Direct(frame, idle, args, *how)
            return directs.get(frame)
        return None

    def free_workspaces(self) -> None:
        """Let go of the memory that is kept between runs. The next run makes it again."""
        self.idle.clear()
        self._first_tier.idle.clear()
        self._directs.clear()

    def describe(self) -> list[str]:
        """Lines for a report."""
        counts = self.counts
        lines = [
            f"{len(self.program.instructions)} instructions, {self._tier.linked.size} bytes of workspace"
        ]
        lines.append(f"{counts[Statement]} statements on the interpreter")
        if self.kernels:
            launches = counts[Launch] + counts[Parallel]
            details = f"{self.turns} turns of rolled loops, {counts[Parallel]} on threads"
            lines.append(f"{len(self.kernels)} generated kernels in {launches} places ({details})")
        elif not self.is_promoted:
            lines.append("kernels will be generated if it proves hot")
        calls = Counter(
            step.instruction.primitive.name for step in self._tier.linked.stages if isinstance(step, Call)
        )
        if calls:
            listed = ", ".join(name if count == 1 else f"{name} ({count})" for name, count in calls.items())
            lines.append(f"through NumPy, since they have no kernel at their size or dtype: {listed}")
        return lines
