"""The one policy that chooses an engine.

Engines differ in their last digits, so no choice here reads a clock or the disk cache. Each follows from
sizes and counts alone, and a script takes the same path on every run. The seconds in this file are estimates
for an ordinary core, made from those sizes and counts. Only their ratios matter.
"""

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING

from autodiff.compiler.native.lane_functions import COSTLY
from autodiff.compiler.settings import compiles_unasked, numba_enabled
from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Space, space_of
from autodiff.core.tape import Entry
from autodiff.primitives.products import matmul

if TYPE_CHECKING:
    from autodiff.compiler.executable import Executable
    from autodiff.compiler.lowering import Lowered
    from autodiff.compiler.program import Instruction, Program

# What running costs.
_ELEMENT, _COSTLY_ELEMENT, _MULTIPLICATION = 0.7e-9, 5e-9, 4e-11  # in NumPy, and in a matrix product
_NUMPY_CALL, _EAGER_STEP, _SCALAR_STEP = 1e-6, 4e-6, 0.5e-6  # a step is recorded, or else swept back
_REPLAY, _STATEMENT = 3e-6, 2e-8  # on the interpreter

# What compiling costs with an empty disk cache.
_LOADING = 5.0  # numba and the interpreter take about 4, and the estimates of eager work may be too high
_RECORDING, _INSTRUCTION, _PLANNED_STATEMENT = 1e-3, 60e-6, 30e-6
_KERNEL, _KERNEL_LINE = 0.05, 1.5e-3


def _array_seconds(primitive: Primitive, operands: Sequence[Space], size: int) -> float:
    """What NumPy spends on the elements of one operation, whose result has this size."""
    if primitive is matmul:
        multiplications = size * operands[0].shape[-1]
        return multiplications * _MULTIPLICATION + sum(space.size for space in operands) * _ELEMENT / 2
    if primitive.in_place:
        return operands[1].size * _ELEMENT
    if primitive.name != "take":
        size = max([size, *[space.size for space in operands]])
    return size * (_COSTLY_ELEMENT if primitive.name in COSTLY - {"power"} else _ELEMENT)


# The native sweep. A long tape is taken for the first of many. Short ones must add up to what the reference
# pass does in the time that numba takes to load.

_LONG_TAPE, _SHORT_TAPES, _WORTH_A_CALL = 1000, 100_000, 3  # scalar records
_records_walked = 0


def is_worth_sweeping(records: int) -> bool:
    """Whether the native sweep is to serve a tape with so many scalar records."""
    global _records_walked
    if records < _WORTH_A_CALL:
        return False
    _records_walked += _SHORT_TAPES if records >= _LONG_TAPE else records
    return _records_walked >= _SHORT_TAPES and numba_enabled()


# The compiled backward pass. Nobody asked for it, so it spends only what eager work has earned. Then a run
# that ends at the worst moment takes twice as long as it would have, and no longer.


class Budget:
    """The eager work that tapes of one outline have done, less what was spent on compiling for them.

    All outlines together pay for loading the compiler, so `shared` keeps the same account for the process.
    """

    shared = 0.0
    is_loaded = False

    def __init__(self) -> None:
        self.balance = 0.0
        self.tapes, self.seconds = 0, 0.0  # how many there were, and what one takes with its backward pass
        self.markup = 1  # each compiled pass that went to waste makes the next wait longer

    def earn(self, entries: Sequence[Entry], records: int) -> None:
        """Count one more tape. The first is not worth a look, since most outlines never come back."""
        self.tapes += 1
        if self.tapes == 2:
            self.seconds = _tape_seconds(entries) + records * _SCALAR_STEP
        self.balance += self.seconds
        Budget.shared += self.seconds

    @staticmethod
    def earn_by_scalars(records: int) -> None:
        """Count a tape that will never be compiled itself."""
        Budget.shared += records * _SCALAR_STEP

    def pays_for_recording(self, steps: int) -> bool:
        """Whether to make a Program of a backward pass. If so, the cost is taken off, as in those below."""
        cost = _RECORDING + 3 * steps * _INSTRUCTION + self.seconds
        if not self._pays(cost * self.markup, 0.0 if Budget.is_loaded else _LOADING):
            return False
        Budget.is_loaded = True
        return True

    def pays_for_planning(self, lowered: "Lowered") -> bool:
        return self._pays(len(lowered.steps) * _PLANNED_STATEMENT)

    def pays_for_kernels(self, length: int, count: int) -> bool:
        return self._pays(count * _KERNEL + length * _KERNEL_LINE)

    def write_off(self) -> None:
        """Hear that the compiled pass fitted too few tapes, or could not be made."""
        self.balance, self.markup = 0.0, 8 * self.markup

    def _pays(self, cost: float, loading: float = 0.0) -> bool:
        if self.balance < cost or Budget.shared < cost + loading or not compiles_unasked():
            return False
        self.balance -= cost
        Budget.shared -= cost + loading
        return True


def _tape_seconds(entries: Sequence[Entry]) -> float:
    """A backward step works in place, and so takes about as long on the elements as its operation did."""
    total = 10 * _EAGER_STEP  # for the call of `grad`
    for entry in entries:
        if entry.primitive is not None:
            size = entry.space.size if type(entry.space) is Space else 0
            seconds = _array_seconds(entry.primitive, [space_of(arg) for arg in entry.args], size)
            total += 2 * _EAGER_STEP + 2 * seconds
    return total


# Under `jit`, a Program starts on the interpreter, and gets its kernels once it has run for a while.

_BEFORE_KERNELS = 0.03


def runs_before_kernels(lowered: "Lowered") -> float:
    from autodiff.compiler.operations import Statement

    seconds = _REPLAY
    for step in lowered.steps:
        if isinstance(step, Statement):
            seconds += _STATEMENT + prod(step.shape) * (_COSTLY_ELEMENT if step.name in COSTLY else _ELEMENT)
        else:
            seconds += 2 * _NUMPY_CALL + _instruction_seconds(step.instruction)
    return _BEFORE_KERNELS / seconds


def executable(program: "Program", fortran: Sequence[bool] = ()) -> "Executable":
    """A Program that someone asked to have compiled, made ready to run."""
    from autodiff.compiler.executable import Executable

    result, Budget.is_loaded = Executable(program, fortran), True
    result.runs_before_kernels = runs_before_kernels(result.lowered)
    return result


def _instruction_seconds(step: "Instruction") -> float:
    size = sum(value.space.size for value in step.results)
    return _array_seconds(step.primitive, [value.space for value in step.operands], size)


# When `jit` stops recording. A recording costs many eager calls, so it must be replayed to be worth it.

NEW_SIGNATURE, NEW_PATH, OBSTACLE = 0.125, 0.5, 4.0
"""What each kind of recording adds to the debt, which replays pay off."""

_MOST_DEBT = 8.0
_USUAL_RECORDING = 10.0  # in eager calls, where there is no Program to judge by


class RecordingPolicy:
    """Settles a function into eager mode once its recordings go to waste, and lets it try again later.

    Attributes
    ----------
    hit : the debt that one replay pays off
    eager_calls : how many more calls are to run eagerly
    reason : why they last had to
    """

    def __init__(self) -> None:
        self.debt, self.hit = 0.0, NEW_PATH / _USUAL_RECORDING
        self.eager_calls, self.reason = 0, ""
        self._wasted = 0.0  # what recording has cost since there was last no debt, in eager calls
        self._rest = 40  # how many times that cost a rest lasts; it doubles each time

    def charge(self, debt: float, program: "Program | None", reason: str) -> None:
        """Account for one recording, or for one attempt that gave no Program."""
        cost = _USUAL_RECORDING if program is None else _recording_cost(program)
        self.hit = NEW_PATH / max(cost, _USUAL_RECORDING)
        self._wasted = cost + (self._wasted if self.debt > 0 else 0)
        self.debt = max(self.debt, -_MOST_DEBT) + debt
        if self.debt >= _MOST_DEBT:
            self.eager_calls, self.reason = round(self._rest * self._wasted), reason
            self.debt, self._wasted, self._rest = _MOST_DEBT - 4 * NEW_PATH, 0.0, min(2 * self._rest, 10_000)

    def is_resting(self) -> bool:
        """Whether this call is to run eagerly. Ask once for each call."""
        if self.eager_calls <= 0:
            return False
        self.eager_calls -= 1
        return True


def _recording_cost(program: "Program") -> float:
    """How many eager calls take as long as one recording of this Program."""
    count, elements = len(program.instructions), sum(map(_instruction_seconds, program.instructions))
    return (_RECORDING + count * _INSTRUCTION + elements) / ((10 + count) * _NUMPY_CALL + elements)


# Loops under jit

MOST_UNROLLED_OPERATIONS = 2000
"""In a call that is not recorded, a loop of more operations than this is compiled as a loop."""

MOST_RECORDED_OPERATIONS = 20_000
"""The same in a recording. Unrolled, so many take a second or two to record, and then run several times as
fast as a true loop, since every address is known."""

CHANGING_LENGTH = 20
"""What an operation counts for if the length of its arrays changes, so that no kernel fits two turns."""

SLOW_UNROLLING = 5000
"""The number of turns from which a loop that must be unrolled deserves a warning."""
