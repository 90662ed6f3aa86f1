"""A run that is to be differentiated, within a budget of memory.

If the stack for the whole loop fits, the forward sweep fills it and the backward sweep empties it. If not,
the forward sweep keeps the state at evenly spaced turns, and each stretch is run again just before it is
reversed. A stretch that is still too long is halved. All of it is the same machine code, so the bits agree.
"""

import threading
from collections.abc import Sequence

import numpy as np

from autodiff.compiler.loops.assembly import Word
from autodiff.compiler.loops.budget import Budget
from autodiff.compiler.loops.running import Code, Run, StackFull
from autodiff.compiler.loops.statements import Memory
from autodiff.core.spaces import Array

State = tuple[np.ndarray, list[np.ndarray]]

_FIRST_STACK, _GROWTH = 1 << 20, 8
_FEWEST_STATES = 4


class BudgetError(MemoryError):
    """A loop cannot be differentiated within the `max_memory` that the user chose."""


class Recorded(Run):
    """A run that keeps what its backward sweep needs.

    Attributes
    ----------
    in_use : held by the thread that is running it
    ticket : names the forward sweep that it holds, or is 0 if it holds none
    fit : how many turns are thought to fit on the stack, or 0 if all do
    checkpoints : the first turn of each stretch and the state there, and then the number of turns
    """

    def __init__(self, code: Code, capacities: dict[Memory, int], budget: Budget) -> None:
        super().__init__(code, capacities)
        self.budget, self.in_use = budget, threading.Lock()
        self.ticket = self.fit = self.room = self.turns = 0
        self.checkpoints: list[tuple[int, State]] = []
        twins = set(code.twins.values())
        self.primal = [k for memory, k in code.assembly.variables.items() if memory not in twins]

    def evict(self) -> bool:
        """Give up its memory, unless it is running. Its pullback will then run the forward sweep again."""
        if not self.in_use.acquire(blocking=False):
            return False
        try:
            self.ticket, self.checkpoints, self.arrays = 0, [], {}
            self.resize_stack(0)
        finally:
            self.in_use.release()
        return True

    def free_bytes(self) -> int:
        """What the budget leaves beside the run's arrays and the copies that go in and out."""
        return self.budget.limit - 2 * self.own_bytes() - self.code.spare_bytes

    def reserve(self, room: int, states: int = 0) -> None:
        self.budget.claim(self, self.own_bytes() + room + states)
        if self.words[Word.ROOM] != room:
            self.resize_stack(room)
        self.room = room

    def record(self, inputs: Sequence[Array]) -> None:
        """The forward sweep."""
        self.ticket, self.checkpoints = 0, []
        room = min(self.room or _FIRST_STACK, max(self.free_bytes(), 0))
        while not self.fit:
            self.reserve(room)
            self.start(inputs)
            try:
                self.turns = self.advance()
                return
            except StackFull as full:
                if room >= self.free_bytes():
                    self.fit = max(full.args[0] * 9 // 20, 1)  # half of the room will go to checkpoints
                room = min(room * _GROWTH, self.free_bytes())
        room = max(self.free_bytes() // 2, 0)
        while not self.place_checkpoints(inputs, room):
            room = self.exceed(room)

    def exceed(self, room: int) -> int:
        if self.budget.is_strict:
            raise BudgetError(
                f"max_memory is {self.budget.limit} bytes, too few to differentiate one turn of a loop.\n"
                "Raise it, or move some of the work of a turn to the outermost loop, which is the one "
                "that is computed again in stretches."
            )
        return max(2 * room, _FIRST_STACK)

    def place_checkpoints(self, inputs: Sequence[Array], room: int) -> bool:
        size = sum(8 * memory.slots * self.slot_size(memory) for memory in self.code.state)
        size += self.variables.nbytes + 200 * (1 + len(self.code.state))  # with Python's own objects
        if room < _FEWEST_STATES * size:
            return False
        most = room // size // 4 * 2  # the other half is for stretches that are halved
        self.reserve(room, room)
        self.start(inputs)
        first, interval, self.checkpoints = 0, self.fit, []
        while not self.variable(self.code.routine.is_over):
            if len(self.checkpoints) == most:
                self.checkpoints, interval = self.checkpoints[::2], 2 * interval
            self.checkpoints.append((first, self.save()))
            try:
                first += self.advance(first, interval, forgets=True)
            except StackFull:
                return False
        self.turns = first
        return True

    def save(self) -> State:
        return self.variables[self.primal], [self.arrays[memory].copy() for memory in self.code.state]

    def restore(self, state: State) -> None:
        self.variables[self.primal] = state[0]
        for memory, contents in zip(self.code.state, state[1], strict=True):
            self.arrays[memory][...] = contents

    def pull(self, cotangents: Sequence[Array], tracked: Sequence[bool]) -> list[Array]:
        """The backward sweep, which uses the forward one up."""
        routine, twins = self.code.routine, self.code.twins
        self.ticket, self.effects = 0, None
        pairs = zip(routine.outputs, cotangents, strict=True)
        seeds = [(twins[port.memory], port, g) for port, g in pairs if g is not None and port.memory in twins]
        filled = {twin for twin, _, g in seeds if np.size(g) == len(self.arrays.get(twin, ())) - 1}
        for twin in (self.arrays.keys() & twins.values()) - filled:
            self.arrays[twin].fill(0.0)
        for twin, port, g in seeds:
            self.at(port, twin)[...] = g
        if not self.checkpoints:
            self.sweep(1)
        end = self.turns if self.checkpoints else 0
        while self.checkpoints:
            first, state = self.checkpoints.pop()
            self.go_back(first, end, state)
            end = first
        return [
            self.at(port, twins[port.memory]).astype(port.dtype)[() if not port.shape else ...]
            if port.memory in twins
            else np.zeros(port.shape, port.dtype)[()]
            for port, flag in zip(routine.inputs, tracked, strict=True)
            if flag
        ]

    def go_back(self, first: int, end: int, state: State) -> None:
        self.restore(state)
        if end - first <= self.fit:
            try:
                self.advance(first, end - first)
            except StackFull:
                self.fit = max((end - first) // 2, 1)
                if end - first <= 1:
                    self.reserve(self.exceed(self.room))
                return self.go_back(first, end, state)
            self.sweep(1)
            return
        middle = (first + end) // 2
        self.advance(first, middle - first, forgets=True)
        self.go_back(middle, end, self.save())
        self.go_back(first, middle, state)
