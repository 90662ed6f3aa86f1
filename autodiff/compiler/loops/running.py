"""One run of a compiled routine: its memory, its calls to Python, and its failures."""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from autodiff.compiler.loops.assembly import (
    DONE,
    FIRST_CHECK,
    STACK_FULL,
    Assembly,
    OnNumbers,
    Word,
    pushed_bytes,
)
from autodiff.compiler.loops.machine import machine_code
from autodiff.compiler.loops.python_calls import OnWindows
from autodiff.compiler.loops.statements import (
    LARGEST,
    Block,
    Call,
    Memory,
    Port,
    Routine,
    Window,
    read_by,
    walk,
    written_in,
)
from autodiff.core.primitive import REGISTRY
from autodiff.core.progenitor import isolated
from autodiff.core.spaces import Array

Effect = tuple[Callable[..., Any], list[Array]]

_MOST_VIEWS, _WINDOWS = 1024, int(Word.WINDOWS)


class LoopFailed(Exception):
    """Native code met something that only Python can deal with, in this turn of the outermost loop."""

    def __init__(self, reason: str, turn: int) -> None:
        super().__init__(reason, turn)
        self.reason, self.turn = reason, turn


class StackFull(Exception):
    """Its argument is the number of turns that did fit."""


class Outgrown(Exception):
    """An array of unknown size needed more room. It has been granted, and the run must start again."""


@cache
def _python_api() -> list[Any]:
    names = ("PyEval_SaveThread", "PyEval_RestoreThread", "PyObject_CallNoArgs", "Py_DecRef")
    return [ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value for name in names]


def _storage(kind: type) -> Any:
    return np.float64 if kind is float else np.int64


class Code:
    """A routine's sweeps, compiled. The first is the forward one.

    Attributes
    ----------
    borrowed : the inputs that are only read, and so need no copy
    invariant : the numbers of the calls that give a primitive nothing but those
    state : the arrays that one turn may leave for the next
    """

    def __init__(
        self, routine: Routine, sweeps: Sequence[Block], twins: dict[Memory, Memory], exact_zeros: bool
    ) -> None:
        self.routine, self.twins = routine, twins
        self.assembly = assembly = Assembly(sweeps, exact_zeros)
        self.machine = machine_code(assembly.text, len(sweeps))
        self.constants = np.frombuffer(b"".join(assembly.constants) + bytes(8), np.int64)
        ports = [port.memory for port in (*routine.inputs, *routine.outputs, *dict(routine.presets))]
        for memory in (
            routine.first,
            routine.count,
            routine.is_over,
            *ports,
            *filter(None, map(twins.get, ports)),
        ):
            table = assembly.variables if memory.size is None else assembly.arrays
            table.setdefault(memory, len(table))
        written = written_in(sweeps[0])
        read = {memory for statement in walk(sweeps[0]) for memory in read_by(statement)}
        self.borrowed = {p.memory for p in routine.inputs if p.memory not in written and p.memory.slots == 1}
        self.invariant = {k for k, call in enumerate(assembly.calls) if self._is_invariant(call)}
        self.state = [memory for memory in assembly.arrays if memory in written and memory in read]
        self.spare_bytes = pushed_bytes(sweeps[0]) + 8

    def _is_invariant(self, call: Call | OnNumbers) -> bool:
        if not (isinstance(call, Call) and isinstance(call.function, OnWindows)):
            return False
        return call.function.is_pure and all(window.memory in self.borrowed for window in call.inputs)


class Run:
    """The memory of one run, which the next can use again."""

    def __init__(self, code: Code, capacities: dict[Memory, int]) -> None:
        self.code, self.capacities = code, capacities
        self.words = np.zeros(Word.WINDOWS + code.assembly.most_words, np.int64)
        self.words[Word.SAVE_THREAD : Word.WINDOWS] = _python_api()
        self.variables = np.zeros(len(code.assembly.variables), np.int64)
        self.addresses = np.zeros(len(code.assembly.arrays) + 1, np.int64)
        self.arrays: dict[Memory, np.ndarray] = {}
        self._views: dict[Memory, np.ndarray] = {}
        self.effects: list[Effect] | None = None
        self.resize_stack(0)

    def resize_stack(self, room: int) -> None:
        self.stack: Any = None  # so that the old one and the new one are never both there
        self.stack, self.words[Word.ROOM] = np.empty(room + self.code.spare_bytes, np.uint8), room
        tables = (self.words, self.variables, self.code.constants, self.addresses, self.stack)
        self._tables = [table.ctypes.data for table in tables]

    def slot_size(self, memory: Memory) -> int:
        size: Any = memory.size
        return self.capacities.setdefault(memory.capacity, size) if memory.capacity else size

    def own_bytes(self) -> int:
        """Of the arrays that the run itself holds."""
        owned = self.code.assembly.arrays.keys() - self.code.borrowed
        return sum(8 * memory.slots * self.slot_size(memory) for memory in owned)

    def _bind(self, memory: Memory, array: np.ndarray) -> None:
        self.arrays[memory] = array
        self.addresses[self.code.assembly.arrays[memory]] = array.ctypes.data

    def variable(self, memory: Memory) -> np.ndarray:
        if memory not in self._views:
            position = self.code.assembly.variables[memory]
            self._views[memory] = (
                self.variables[position : position + 1].view(_storage(memory.kind)).reshape(())
            )
        return self._views[memory]

    def at(self, port: Port, memory: Memory | None = None) -> np.ndarray:
        """A view of what lies at a port, or at the same place in a twin of its memory."""
        memory = memory or port.memory
        if memory.size is None:
            return self.variable(memory)
        shape = [int(self.variable(n)) if isinstance(n, Memory) else n for n in port.shape]
        start = port.slot * self.slot_size(memory)
        return self.arrays[memory][start : start + math.prod(shape)].reshape(shape)

    def start(self, inputs: Sequence[Array]) -> None:
        self.variables[:], self.effects = 0, []
        for memory in self.code.assembly.arrays:
            size = memory.slots * self.slot_size(memory)
            if memory not in self.code.borrowed and len(self.arrays.get(memory, ())) != size + 1:
                self._bind(memory, np.empty(size + 1, _storage(memory.kind)))
        for cell, capacity in self.capacities.items():
            if cell in self.code.assembly.variables:
                self.variable(cell)[...] = capacity
        self.borrow(inputs)
        for port, value in zip(self.code.routine.inputs, inputs, strict=True):
            if port.memory.size is None or port.memory not in self.code.borrowed:
                self.at(port)[...] = value
        for port, position in self.code.routine.presets:
            self.at(port)[...] = 0 if position is None else inputs[position]

    def borrow(self, inputs: Sequence[Array]) -> None:
        for port, value in zip(self.code.routine.inputs, inputs, strict=True):
            if port.memory.size is not None and port.memory in self.code.borrowed:
                array = np.require(value, _storage(port.memory.kind), ["C", "A"])
                self._bind(port.memory, array.reshape(-1))

    def give_back(self) -> None:
        for memory in self.code.borrowed:
            self.arrays.pop(memory, None)

    def outputs(self) -> list[Array]:
        ports = self.code.routine.outputs
        return [self.at(port).astype(port.dtype)[() if port.memory.size is None else ...] for port in ports]

    def advance(self, first: int = 0, count: int = LARGEST, forgets: bool = False) -> int:
        """Run a stretch of the forward sweep on an empty stack, and return the number of turns."""
        self.variable(self.code.routine.first)[...] = first
        self.variable(self.code.routine.count)[...] = count
        self.words[Word.TURN] = self.words[Word.TOP] = 0
        self.words[Word.FORGETS] = forgets
        status, turn = self.sweep(0), int(self.words[Word.TURN])
        if status == DONE:
            return turn
        if status == STACK_FULL:
            raise StackFull(turn)
        check = self.code.assembly.checks[status - FIRST_CHECK]
        if check.outgrown is None:
            raise LoopFailed(check.reason, first + turn)
        self.capacities[check.outgrown] *= 4
        raise Outgrown

    def sweep(self, which: int) -> int:
        callback = _Answers(self)
        self.words[Word.CALLBACK] = id(callback)
        run = self.code.machine.functions[which]
        if self.code.assembly.calls:
            with isolated(), np.errstate(all="ignore"):
                run(*self._tables)
        else:  # those two blocks would cost a short loop more than its turns
            run(*self._tables)
        return int(self.words[Word.STATUS])


class _Answers:
    """What native code calls during one sweep. Merely to run it lets Python handle Ctrl-C.

    Attributes
    ----------
    views : of the windows of recent calls, by the call and their addresses
    constant : the latest results of each primitive that was given only arrays which the loop never writes
    """

    def __init__(self, run: Run) -> None:
        self.run, self.words, self.calls = run, run.words, run.code.assembly.calls
        self.views: dict[tuple[int, bytes], list[np.ndarray]] = {}
        self.constant: dict[int, tuple[list[np.ndarray], list[Array]]] = {}

    def __call__(self) -> None:
        if (which := self.words.item(Word.CALL)) < 0:
            return
        call, addresses = self.calls[which], self.words[_WINDOWS:]
        if isinstance(call, OnNumbers):
            numbers = addresses.view(float)
            numbers[0] = REGISTRY[call.name].function(*numbers[: call.count])
            return
        key = which, addresses[: len(call.inputs) + len(call.outputs)].tobytes()
        if (views := self.views.get(key)) is None:
            if len(self.views) > _MOST_VIEWS:
                self.views.clear()
            views = self.views[key] = list(map(self._view, (*call.inputs, *call.outputs), addresses))
        args = [_as_given(view, window, call.is_effect) for view, window in zip(views, call.inputs)]
        if call.is_effect:
            if self.run.effects is not None:
                self.run.effects.append((call.function, args))
            return
        try:
            for view, result in zip(views[len(args) :], self._results(which, call, views, args), strict=True):
                if call.adds:
                    view += result
                elif getattr(result, "shape", ()) != view.shape:
                    raise ValueError("the shape of its result depends on the data")
                else:
                    view[...] = result
        except Exception as error:
            first = int(self.run.variable(self.run.code.routine.first))
            raise LoopFailed(f"{call.name} raised {error!r}", first + int(self.words[Word.TURN])) from error

    def _view(self, window: Window, address: int) -> np.ndarray:
        start = (address - self.run.addresses[self.run.code.assembly.arrays[window.memory]]) // 8
        return self.run.arrays[window.memory][start : start + math.prod(window.shape)].reshape(window.shape)

    def _results(self, which: int, call: Call, views: list[np.ndarray], args: list[Array]) -> list[Array]:
        if which not in self.run.code.invariant:
            return call.function(*args)
        if which not in self.constant or self.constant[which][0] is not views:
            self.constant[which] = views, call.function(*args)
        return self.constant[which][1]


def _as_given(view: np.ndarray, window: Window, copy: bool) -> Array:
    x = view.astype(window.dtype, copy=copy)
    return x.item() if window.is_weak else x if window.shape else x[()]
