"""The language of a true loop: numbers, memory, branches and loops.

A number is a float, an int or a bool. A `Var` is set once and is known in the rest of its block. All that
changes lives in a `Memory`. ``print(routine)`` lists the statements.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

SMALLEST, LARGEST = -(2**63), 2**63 - 1


class Var:
    """A number that is known only when the loop runs.

    Attributes
    ----------
    kind : `float`, `int` or `bool`
    low, high : bounds on an int, which make most checks of indices and overflow needless
    terms : an int as a sum of multiples of others, with its constant under None
    """

    __slots__ = ("high", "kind", "low", "terms")

    def __init__(self, kind: type, low: int = SMALLEST, high: int = LARGEST) -> None:
        self.kind, self.low, self.high = kind, low, high
        self.terms: dict[Var | None, int] | None = None


Operand: TypeAlias = Any
"""A `Var`, or a Python float, int or bool."""


def kind_of(operand: Operand) -> type:
    return operand.kind if type(operand) is Var else type(operand)


def stack_bytes(kind: type) -> int:
    """What a number of this kind takes when it is pushed."""
    return 1 if kind is bool else 8


@dataclass(eq=False)
class Memory:
    """An array of floats or ints, or with no `size`, one variable.

    Attributes
    ----------
    size : the elements in one slot. Arrays that one name may stand for are slots of one Memory.
    capacity : if the size is only a first guess, the variable that holds the one in use
    persists : whether a variable keeps its value from one stretch of turns to the next
    """

    kind: type
    size: int | None = None
    slots: int = 1
    capacity: "Memory | None" = None
    persists: bool = False

    def twin(self) -> "Memory":
        """Room for the tangents or cotangents of this."""
        return Memory(self.kind, self.size, self.slots, self.capacity, self.persists)


@dataclass(eq=False, slots=True)
class Let:
    var: Var
    operation: str
    operands: tuple[Operand, ...]


@dataclass(eq=False, slots=True)
class Load:
    var: Var
    memory: Any
    index: Operand = None


@dataclass(eq=False, slots=True)
class Store:
    memory: Any
    index: Operand
    value: Operand


@dataclass(eq=False, slots=True)
class If:
    test: Operand
    then: "Block"
    otherwise: "Block"


@dataclass(eq=False, slots=True)
class Loop:
    """Runs `body` for `counter` from 0, until that reaches `count` or the variable `stop` is not 0.

    Attributes
    ----------
    turns : how many were run. It is known after the loop.
    over_elements : whether it is part of an array statement, rather than a loop that the user wrote
    is_outermost : whether these are the turns that a run can be cut between
    """

    counter: Var
    count: Operand
    body: "Block"
    stop: Memory | None = None
    over_elements: bool = False
    is_outermost: bool = False
    turns: Var = field(default_factory=lambda: Var(int, 0))

    def expected_turns(self) -> float:
        if type(self.count) is not Var:
            return self.count
        return self.count.high / 2 if self.count.high < 2**31 else 16


@dataclass(eq=False, slots=True)
class Check:
    """Stops the run unless `test` holds. If `outgrown` is a Memory, the run is repeated with a larger one."""

    test: Operand
    reason: str
    outgrown: Any = None


@dataclass(eq=False, slots=True)
class Window:
    """A contiguous array within a Memory, and the dtype that Python sees it in. Scalars have no shape."""

    memory: Any
    start: Operand
    shape: tuple[int, ...]
    dtype: np.dtype
    is_weak: bool = False

    def moved(self, memory: Memory, start: Operand) -> "Window":
        return Window(memory, start, self.shape, self.dtype, self.is_weak)


@dataclass(eq=False, slots=True)
class Call:
    """Calls Python, for what has no native code. `function` maps arrays to a list, and can take Nodes.

    Attributes
    ----------
    adds : whether the results are added to the outputs, as cotangents are
    is_effect : whether the function is to be called later, once the whole call is known to stand
    """

    function: Callable[..., Any]
    inputs: Sequence[Window]
    outputs: Sequence[Window]
    name: str
    adds: bool = False
    is_effect: bool = False


@dataclass(eq=False, slots=True)
class Push:
    value: Operand


@dataclass(eq=False, slots=True)
class Pop:
    var: Var


Statement: TypeAlias = Any
Block: TypeAlias = list[Statement]


@dataclass(eq=False)
class Port:
    """Where an input or an output lies. A length that depends on the run is the variable that holds it."""

    memory: Any
    shape: tuple[Any, ...]
    dtype: np.dtype
    slot: int = 0

    def moved(self, memory: Memory) -> "Port":
        return Port(memory, self.shape, self.dtype, self.slot)


@dataclass(eq=False)
class Routine:
    """A loop nest as a function of arrays.

    A run may be cut into stretches of the outermost loop. It is told its stretch by three variables.

    Attributes
    ----------
    first, count : the number of the first turn to run, and the most turns to run. The setup is run
        with turn 0.
    is_over : what the routine sets once the loop has ended and the outputs are written
    special : the output that tells whether the run met a tie or a singular point
    presets : places that start as a copy of the input with some position, or with None as zeros
    """

    inputs: list[Port]
    body: Block
    outputs: list[Port]
    first: Memory
    count: Memory
    is_over: Memory
    special: int = 0
    presets: Sequence[tuple[Port, int | None]] = ()

    def __str__(self) -> str:
        return "\n".join(_Listing().block(self.body, ""))

    def identity(self) -> str:
        """Equal for two routines that do the same, unless they call Python."""
        listing = _Listing()
        lines = list(listing.block(self.body, ""))
        for port in (*self.inputs, None, *self.outputs):
            parts = port and (*map(listing.name, (port.memory, *port.shape)), port.dtype, port.slot)
            lines.append(str(parts))
        memories = [item for item in listing.names if type(item) is Memory]
        return "\n".join(
            [*lines, *[str((m.kind, m.size, m.slots, bool(m.capacity), m.persists)) for m in memories]]
        )


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    if type(statement) is If:
        return statement.then, statement.otherwise
    return (statement.body,) if hasattr(statement, "body") else ()


def walk(block: Block) -> Iterator[Statement]:
    """Every statement, at any depth, in order."""
    for statement in block:
        yield statement
        for inner in blocks_of(statement):
            yield from walk(inner)


def operands_of(statement: Statement) -> Sequence[Operand]:
    """The numbers that a statement reads itself, without those of its blocks."""
    match statement:
        case Let():
            return statement.operands
        case Load():
            return (statement.index,)
        case Store():
            return statement.index, statement.value
        case If() | Check():
            return (statement.test,)
        case Loop():
            return (statement.count,)
        case Call():
            return [window.start for window in (*statement.inputs, *statement.outputs)]
        case Push():
            return (statement.value,)
    return ()


def read_by(statement: Statement) -> Sequence[Any]:
    """The memory that a statement reads itself."""
    if type(statement) is Call:
        return [window.memory for window in statement.inputs]
    if type(statement) is Loop:
        return (statement.stop,) if statement.stop else ()
    return (statement.memory,) if type(statement) is Load else ()


def written_by(statement: Statement) -> Sequence[Any]:
    """The memory that a statement writes itself."""
    if type(statement) is Call:
        return [window.memory for window in statement.outputs]
    return (statement.memory,) if type(statement) is Store else ()


def written_in(block: Block) -> set[Any]:
    return {memory for statement in walk(block) for memory in written_by(statement)}


def memory_of(ports: Sequence[Port]) -> list[Memory]:
    """All that must be read to know what lies at these ports."""
    return [each for port in ports for each in (port.memory, *port.shape) if isinstance(each, Memory)]


class _Listing:
    def __init__(self) -> None:
        self.names: dict[Any, str] = {}

    def name(self, item: Any, index: Operand = None) -> str:
        if not isinstance(item, Var | Memory):
            return repr(item)
        letter = item.kind.__name__[0] if isinstance(item, Var) else "cell" if item.size is None else "array"
        name = self.names.setdefault(item, f"{letter}{len(self.names)}")
        return name if index is None else f"{name}[{self.name(index)}]"

    def windows(self, windows: Sequence[Window]) -> str:
        return ", ".join(f"{self.name(window.memory, window.start)} {window.shape}" for window in windows)

    def block(self, block: Block, indent: str) -> Iterator[str]:
        name, deeper = self.name, indent + "    "
        for s in block:
            match s:
                case Let():
                    yield f"{indent}{name(s.var)} = {s.operation}({', '.join(map(name, s.operands))})"
                case Load():
                    yield f"{indent}{name(s.var)} = {name(s.memory, s.index)}"
                case Store():
                    yield f"{indent}{name(s.memory, s.index)} = {name(s.value)}"
                case If():
                    yield f"{indent}if {name(s.test)}:"
                    yield from self.block(s.then, deeper)
                    yield from [f"{indent}else:", *self.block(s.otherwise, deeper)] if s.otherwise else ()
                case Loop():
                    until = f" until {name(s.stop)}" if s.stop else ""
                    yield f"{indent}for {name(s.counter)} in range({name(s.count)}){until}:"
                    yield from self.block(s.body, deeper)
                case Check():
                    yield f"{indent}check {name(s.test)}  # {s.reason}"
                case Call():
                    yield f"{indent}{self.windows(s.outputs)} = {s.name}({self.windows(s.inputs)})"
                case Push():
                    yield f"{indent}push {name(s.value)}"
                case Pop():
                    yield f"{indent}{name(s.var)} = pop"
