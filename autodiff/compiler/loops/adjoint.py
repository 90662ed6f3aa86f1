"""Reverse mode: a forward sweep that pushes what will be needed, and a backward sweep that pops it.

The backward sweep of a block is a block, of a branch a branch, and of a loop a loop. It needs slopes,
indices, the arm that was taken and the number of turns. It gets each in the cheapest of three ways:

- It computes the number again, if that is cheap and needs no more to be stored.
- It reads it again from an array. If the loop writes to that array, each write pushes what it overwrites,
  and is undone on the way back. This is chosen for an array that is read more often than written,
  unless that would store far more.
- The forward sweep pushes the number at the end of the block that computed it.

So a linear update stores nothing.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

from autodiff.compiler.loops.analysis import results_of, useful, varied, without_dead_code
from autodiff.compiler.loops.builder import Builder, counter_below, is_same, key_of
from autodiff.compiler.loops.hoisting import hoisted
from autodiff.compiler.loops.operations import is_expensive
from autodiff.compiler.loops.python_calls import pullback_of
from autodiff.compiler.loops.statements import (
    Block,
    Call,
    If,
    Let,
    Load,
    Loop,
    Memory,
    Operand,
    Pop,
    Push,
    Routine,
    Statement,
    Store,
    Var,
    Window,
    memory_of,
    stack_bytes,
    written_in,
)

_LONGEST_RECOMPUTATION = 16


@dataclass
class Sweeps:
    """The two halves of a pullback, and where the cotangents of each Memory lie."""

    forward: Block
    backward: Block
    cotangents: dict[Memory, Memory]


def sweeps(routine: Routine, tracked: Sequence[bool]) -> Sweeps:
    sources = [port.memory for port, flag in zip(routine.inputs, tracked, strict=True) if flag]
    body = hoisted(routine.body)
    active = varied(body, sources) & useful(body, [port.memory for port in routine.outputs])
    written = written_in(body)
    trial = _Reversal(active, written, {memory for memory in written if memory.size is not None})
    trial.reverse(body)
    writer = _Reversal(active, written, {m for m in trial.undone if trial.writes[m] < trial.reads[m]})
    forward, backward = writer.reverse(body)
    if writer.undone:  # what is read may serve only to choose, and a choice takes one byte
        plain = _Reversal(active, written, set())
        both = plain.reverse(body)
        if plain.stored_bytes < 0.5 * writer.stored_bytes:
            writer, (forward, backward) = plain, both
    wanted = [writer.cotangents[m] for m in writer.cotangents if m.persists or m.size is not None]
    return Sweeps(
        without_dead_code(forward, [routine.is_over, *memory_of(routine.outputs)]),
        without_dead_code(backward, wanted),
        writer.cotangents,
    )


@dataclass(eq=False)
class _Level:
    """A block that is being reversed.

    Attributes
    ----------
    position : the statement whose turn it is
    runs : how often the block is expected to run
    known : what stands for each Var of the forward sweep in this block of the backward sweep
    pushed : the Vars that the forward sweep pushes at the end of the block
    slopes : writes what computes the slopes. That joins the forward sweep only if a push needs it.
    shares, totals : the cotangents of its Vars, from this block and from blocks within it
    """

    statements: Block
    runs: float
    over_elements: bool
    position: int = 0
    known: dict[Var, Operand] = field(default_factory=dict)
    pushed: list[Var] = field(default_factory=list)
    slopes: Builder = field(default_factory=Builder)
    shares: dict[Var, Operand] = field(default_factory=dict)
    totals: dict[Var, Memory] = field(default_factory=dict)


class _Reversal(Builder):
    """Writes the backward sweep. `undone` is the memory whose writes it undoes."""

    def __init__(self, active: set[Any], written: set[Memory], undone: set[Memory]) -> None:
        super().__init__()
        self.active, self.written, self.undone = active, written, undone
        self.cotangents = {memory: memory.twin() for memory in active if isinstance(memory, Memory)}
        self.levels: list[_Level] = []
        self.origins: dict[Var, tuple[_Level, int, Statement]] = {}
        self.writes_within: dict[Statement, set[Memory]] = {}
        self.reads: Counter[Memory] = Counter()
        self.writes: Counter[Memory] = Counter()
        self.stored_bytes = 0.0  # as many as are expected

    def reverse(
        self, block: Block, runs: float = 1.0, loop: Loop | None = None, counter: Any = None
    ) -> tuple[Block, Block]:
        """Both sweeps of a block. For the body of a loop, `counter` gives the turn to go back over."""
        level = _Level(block, runs, bool(loop and loop.over_elements))
        self.levels.append(level)
        forward, backward = [[s] for s in block], list[Statement]()
        with self.inside(backward):
            for position, s in enumerate(block):
                self.origins |= {var: (level, position, s) for var in results_of(s) if type(var) is Var}
                if type(s) is Let:
                    level.slopes.scopes[0].setdefault(key_of(s.operation, s.operands), s.var)
            if loop:
                level.known[loop.counter] = counter()
            for level.position in reversed(range(len(block))):
                forward[level.position] = self.step(block[level.position], level)
        self.levels.pop()
        self.stored_bytes += runs * sum(map(_bytes, level.pushed))
        pops = [Pop(level.known[var]) for var in reversed(level.pushed)]
        zeros = [Store(total, None, 0.0) for total in level.totals.values()]
        sweep = [*[s for part in forward for s in part], *level.slopes.block, *map(Push, level.pushed)]
        return sweep, [*pops, *zeros, *backward]

    def step(self, s: Statement, level: _Level) -> Block:
        """Write the backward sweep of one statement, and return its forward sweep."""
        match s:
            case Let() if (g := self.cotangent(s.var, level)) is not None:
                self.chain_rule(s, g, level)
            case Load() if (g := self.cotangent(s.var, level)) is not None:
                self.add_into(self.cotangents[s.memory], self.value(s.index), g)
            case Store():
                return self.reverse_store(s, level)
            case If():
                then, otherwise = (self.reverse(arm, level.runs / 2) for arm in (s.then, s.otherwise))
                if then[1] or otherwise[1]:
                    self.emit(If(self.value(s.test), then[1], otherwise[1]))
                return [If(s.test, then[0], otherwise[0])]
            case Loop():
                return self.reverse_loop(s, level)
            case Call():
                return self.reverse_call(s, level)
        return [s]

    # Cotangents
    def cotangent(self, var: Var, level: _Level) -> Operand:
        share = level.shares.get(var)
        if var not in level.totals:
            return share
        total = self.load(level.totals[var])
        return total if share is None else self.apply("gather", total, share)

    def add_into(self, memory: Memory, index: Operand, share: Operand) -> None:
        is_free = index is None and self.levels[-1].over_elements
        adding = "accumulate" if is_free else "gather"
        self.store(memory, index, self.apply(adding, self.load(memory, index), share))

    def give(self, var: Operand, share: Operand) -> None:
        level, _, origin = self.origins[var]
        if type(origin) is Load and origin.index is None and level is self.levels[0]:
            # One total for what all turns share, so that its bits do not depend on how the run is cut.
            self.add_into(self.cotangents[origin.memory], None, share)
        elif level is not self.levels[-1]:
            self.add_into(level.totals.setdefault(var, Memory(float)), None, share)
        else:
            level.shares[var] = (
                self.apply("gather", level.shares[var], share) if var in level.shares else share
            )

    def chain_rule(self, s: Let, g: Operand, level: _Level) -> None:
        for position, operand in enumerate(s.operands):
            if type(operand) is Var and operand in self.active:
                count = len(level.slopes.block)
                slope = level.slopes.slope(s, position)
                self.origins |= {new.var: (level, -1, new) for new in level.slopes.block[count:]}
                if not is_same(slope, 0.0):
                    self.give(operand, self.scaled(g, self.value(slope)))

    # Statements
    def reverse_store(self, s: Store, level: _Level) -> Block:
        forward: Block = [s]
        self.writes[s.memory] += level.runs  # type: ignore[assignment]
        if s.memory not in self.undone and s.memory not in self.cotangents:
            return forward
        index = self.value(s.index)
        if s.memory in self.undone:
            old = Load(Var(s.memory.kind), s.memory, s.index)
            forward[:0] = old, Push(old.var)
            self.stored_bytes += level.runs * _bytes(old.var)
            self.store(s.memory, index, self.emit(Pop(Var(s.memory.kind))).var)
        if s.memory in self.cotangents:
            g = self.load(self.cotangents[s.memory], index)
            self.store(self.cotangents[s.memory], index, 0.0)
            if type(s.value) is Var and s.value in self.active:
                self.give(s.value, g)
        return forward

    def reverse_loop(self, s: Loop, level: _Level) -> Block:
        back = Loop(counter_below(s.count), None, [], over_elements=s.over_elements)
        last = Var(int)
        runs = level.runs * max(s.expected_turns(), 1)
        forward, back.body = self.reverse(s.body, runs, s, lambda: self.let("minus", int, last, back.counter))
        if len(back.body) > 1:
            back.count = self.value(s.turns if s.stop else s.count)
            self.emit(Let(last, "minus", (back.count, 1)))
            self.emit(back)
        return [replace(s, body=forward)]

    def reverse_call(self, s: Call, level: _Level) -> Block:
        """Its outputs are never undone, so `Load`s from them are pushed. Inputs are pushed whole."""
        for window in s.outputs:
            self.writes[window.memory] = math.inf  # type: ignore[assignment]
        given = [window.memory in self.cotangents for window in s.outputs]
        if not any(given):
            return [s]
        function, reads = pullback_of(s.function, [w.memory in self.cotangents for w in s.inputs], given)
        saving, inputs, needed = Builder(), [], list(compress(s.inputs, reads))
        for window in needed:
            size = math.prod(window.shape)
            if window.memory not in self.written:
                inputs.append(window.moved(window.memory, self.value(window.start)))
                continue
            inputs.append(window.moved(Memory(window.memory.kind, size), 0))
            with saving.repeat(size) as k:
                saving.emit(Push(saving.load(window.memory, saving.plus(window.start, k))))
        for window, copy in reversed(list(zip(needed, inputs, strict=True))):
            if copy.memory is not window.memory:
                with self.repeat(size := copy.memory.size) as k:
                    self.store(
                        copy.memory, self.minus(size - 1, k), self.emit(Pop(Var(copy.memory.kind))).var
                    )
        gs, shares = self.cotangent_windows(s.outputs), self.cotangent_windows(s.inputs)
        self.emit(Call(function, [*inputs, *gs], shares, f"the pullback of {s.name}", adds=True))
        for g in gs:
            with self.repeat(math.prod(g.shape)) as k:
                self.store(g.memory, self.plus(g.start, k), 0.0)
        return [*saving.block, s]

    def cotangent_windows(self, windows: Sequence[Window]) -> list[Window]:
        active = [window for window in windows if window.memory in self.cotangents]
        return [window.moved(self.cotangents[window.memory], self.value(window.start)) for window in active]

    # The numbers of the forward sweep
    def recall(self, var: Var) -> Operand:
        return next((level.known[var] for level in reversed(self.levels) if var in level.known), None)

    def value(self, x: Operand) -> Operand:
        """What stands for a number of the forward sweep at this point of the backward sweep."""
        if type(x) is not Var:
            return x
        if (known := self.recall(x)) is not None:
            return known
        level, _, origin = self.origins[x]
        if self.to_push(x, {}, 0) == {x}:
            level.pushed.append(x)
            known = level.known[x] = Var(x.kind)
            return known
        if type(origin) is Load:
            self.reads[origin.memory] += level.runs  # type: ignore[assignment]
            known = self.load(origin.memory, self.value(origin.index))
        elif origin.operation == "same":
            known = self.value(origin.operands[0])
        else:
            known = self.let(origin.operation, x.kind, *map(self.value, origin.operands))
        self.levels[-1].known[x] = known
        return known

    def to_push(self, x: Operand, found: dict[Var, set[Var]], depth: int) -> set[Var]:
        """What else the forward sweep must push for the backward sweep to have `x` here."""
        if type(x) is not Var or self.recall(x) is not None:
            return set()
        if x in found:
            return found[x]
        level, position, origin = self.origins[x]
        parts: Any = None
        if type(origin) is Let and (position < 0 or not is_expensive(origin.operation)):
            parts = origin.operands
        elif type(origin) is Load and self.can_reload(origin, level, position):
            parts = (origin.index,)
        found[x] = {x}
        if parts is not None and depth < _LONGEST_RECOMPUTATION:
            needed = set().union(*[self.to_push(part, found, depth + 1) for part in parts])
            # What outer blocks push is pushed less often. A truth takes one byte, and other numbers eight.
            nearby = [var for var in needed if self.origins[var][0] is level]
            if sum(_bytes(var) for var in nearby) <= _bytes(x):
                found[x] = needed
        return found[x]

    def can_reload(self, load: Load, level: _Level, position: int) -> bool:
        if load.memory not in self.written:
            return True
        later = level.statements[position + 1 : level.position + 1]
        return load.memory in self.undone and not any(load.memory in self.writes_of(s) for s in later)

    def writes_of(self, statement: Statement) -> set[Memory]:
        if statement not in self.writes_within:
            self.writes_within[statement] = written_in([statement])
        return self.writes_within[statement]


def _bytes(var: Var) -> int:
    return stack_bytes(var.kind)
