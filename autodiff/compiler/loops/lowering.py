"""From a traced loop to a Routine: fuse array statements, lay out buffers, and cut it into stretches."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial, reduce
from typing import Any

from autodiff.compiler.loops.analysis import results_of, without_dead_code
from autodiff.compiler.loops.arrays import (
    Allocate,
    Buffer,
    Copied,
    Element,
    Fill,
    Follow,
    Point,
    Pointer,
    Reserve,
)
from autodiff.compiler.loops.builder import Builder, counter_below
from autodiff.compiler.loops.statements import (
    Block,
    Call,
    If,
    Let,
    Load,
    Loop,
    Memory,
    Operand,
    Port,
    Routine,
    Statement,
    Store,
    Var,
    Window,
    blocks_of,
    memory_of,
    operands_of,
    read_by,
    walk,
    written_by,
    written_in,
)

_FIRST_CAPACITY = 1 << 12


class Aliases:
    """The groups of buffers that one name may stand for, with the pointers that join them."""

    def __init__(self, block: Block) -> None:
        self.groups: dict[Any, list[Any]] = {}
        for s in walk(block):
            if type(s) in (Point, Follow) and (ours := self.group(s.pointer)) is not self.group(s.buffer):
                ours += (theirs := self.group(s.buffer))
                self.groups |= dict.fromkeys(theirs, ours)

    def group(self, item: Any) -> list[Any]:
        return self.groups.setdefault(item, [item])

    def leaders(self, items: Any) -> set[Any]:
        return {self.group(item)[0] for item in items}


def changes_what_was_copied(block: Block, aliases: Aliases) -> bool:
    """Whether a buffer may be written after a `Copied` of it. Writes that only make it ready do not count."""
    copied = aliases.leaders(s.buffer for s in walk(block) if type(s) is Copied)
    suspects = {buffer for buffer in written_in(block) if aliases.group(buffer)[0] in copied}
    followed = {s.buffer for s in walk(block) if type(s) is Follow}
    for statements in (block, *[inner for s in walk(block) for inner in blocks_of(s)]):
        for first, s in enumerate(statements):
            if type(s) is Allocate and s.buffer in suspects:
                last = max(
                    k for k, later in enumerate(statements) if s.buffer in written_in([later]) or k == first
                )
                seen = {inner.buffer for inner in walk(statements[first : last + 1]) if type(inner) is Copied}
                if s.buffer not in seen and followed.isdisjoint(seen):
                    suspects.remove(s.buffer)
    return bool(suspects)


# Fusion
def _buffers_used(s: Statement) -> list[Any]:
    return [s.buffer] if type(s) in (Element, Point, Copied) else [*read_by(s), *written_by(s)]


def _elements(block: Block) -> Any:
    """Each `Element` that only array statements enclose, with the block that holds it."""
    for s in block:
        if type(s) is Element:
            yield s, block
        elif type(s) is Fill or (type(s) is Loop and s.over_elements):
            yield from _elements(s.body)


def _fuse(block: Block, uses: Counter[Any], aliases: Aliases) -> None:
    """Compute the elements of a temporary where they are read, if that happens once and changes nothing."""
    waiting: dict[Buffer, tuple[Fill, set[Any]]] = {}
    for s in list(block):
        for inner in blocks_of(s):
            _fuse(inner, uses, aliases)
        written = aliases.leaders(written_in([s]))
        waiting = {buffer: pair for buffer, pair in waiting.items() if written.isdisjoint(pair[1])}
        for element, holder in list(_elements([s])) if type(s) is not Element else ():
            if element.buffer in waiting and (
                element.once or type(waiting[element.buffer][0].value) is not Var
            ):
                fill = waiting.pop(element.buffer)[0]
                pairs = zip(fill.indices, element.indices, strict=True)
                indices = [Let(ours, "same", (theirs,)) for ours, theirs in pairs if type(ours) is Var]
                position = holder.index(element)
                holder[position : position + 1] = [
                    *indices,
                    *fill.body,
                    Let(element.var, "same", (fill.value,)),
                ]
                gone = (Allocate, Reserve)
                block[:] = [
                    x for x in block if x is not fill and not (type(x) in gone and x.buffer is element.buffer)
                ]
        if type(s) is Fill and uses[s.view.buffer] == 1:
            sources = [buffer for inner in walk(s.body) for buffer in _buffers_used(inner)]
            waiting[s.view.buffer] = s, aliases.leaders(sources)


# Memory
class _Layout(Builder):
    """Spells out the statements on buffers as statements on Memory."""

    def __init__(self, block: Block, given: Sequence[Buffer], aliases: Aliases) -> None:
        super().__init__()
        self.aliases = aliases
        self.memories: dict[Any, Memory] = {}
        self.slots: dict[Buffer, int] = {}
        self.reason = "an array grew"
        allocated = [s.buffer for s in walk(block) if type(s) is Allocate]
        for buffer in (*given, *allocated):
            memory = self.memory(buffer)
            self.slots[buffer] = memory.slots
            memory.slots += 1 if buffer in given else 1 + len(self.holders(buffer))
            memory.size = max(memory.size or 0, _FIRST_CAPACITY if buffer.size is None else buffer.size)
            if buffer.size is None and memory.capacity is None:
                memory.capacity = Memory(int, persists=True)
        for buffer in given:
            self.emit(Let(buffer.base, "same", (self.start(buffer),)))
        self.preamble, self.block = self.block, []
        self.scopes = [{}]
        self.spell_out(block)

    def memory(self, buffer: Any) -> Memory:
        if isinstance(buffer, Memory):
            return buffer
        return self.memories.setdefault(self.aliases.group(buffer)[0], Memory(buffer.kind, 0, 0))

    def holders(self, buffer: Buffer) -> list[Memory]:
        return [p.cell for p in self.aliases.group(buffer) if type(p) is Pointer and p.is_carried]

    def slot_size(self, buffer: Buffer) -> Operand:
        memory = self.memory(buffer)
        return self.load(memory.capacity) if memory.capacity else memory.size

    def start(self, buffer: Buffer) -> Operand:
        return self.times(self.slots[buffer], self.slot_size(buffer))

    def place(self, buffer: Any, index: Operand) -> Operand:
        if isinstance(buffer, Memory) or self.memory(buffer).slots <= 1:
            return index
        return self.let("plus", int, buffer.base, index)

    def window(self, window: Window) -> Window:
        return window.moved(self.memory(window.memory), self.place(window.memory, window.start))

    def nested(self, block: Block) -> Block:
        with self.apart() as inner:
            self.spell_out(block)
        return inner

    def spell_out(self, block: Block) -> None:
        for s in block:
            match s:
                case Load():
                    self.emit(Load(s.var, self.memory(s.memory), self.place(s.memory, s.index)))
                case Element():
                    self.emit(Load(s.var, self.memory(s.buffer), self.place(s.buffer, s.address)))
                case Store():
                    self.emit(Store(self.memory(s.memory), self.place(s.memory, s.index), s.value))
                case If():
                    self.emit(If(s.test, self.nested(s.then), self.nested(s.otherwise)))
                case Loop():
                    self.emit(replace(s, body=self.nested(s.body)))
                case Call():
                    inputs, outputs = ([*map(self.window, each)] for each in (s.inputs, s.outputs))
                    self.emit(replace(s, inputs=inputs, outputs=outputs))
                case Fill():
                    body = [*s.body, Store(s.view.buffer, s.address, s.value)]
                    for index, length in zip(s.indices[::-1], s.view.shape[::-1], strict=True):
                        body = [Loop(index, length, body, over_elements=True)] if type(index) is Var else body
                    self.spell_out(body)
                case Allocate():
                    self.emit(Let(s.buffer.base, "same", (self.free_slot(s.buffer),)))
                case Reserve():
                    fits = self.compare("less_equal", s.size, self.slot_size(s.buffer))
                    self.check(fits, self.memory(s.buffer).capacity)
                case Point():
                    s.pointer.cell.persists |= s.pointer.is_carried
                    self.store(s.pointer.cell, None, s.buffer.base)
                case Follow():
                    self.emit(Load(s.buffer.base, s.pointer.cell))
                case Copied():
                    pass
                case _:
                    self.emit(s)

    def free_slot(self, buffer: Buffer) -> Operand:
        """A buffer has one slot more than there are carried pointers, so one of them is free."""
        base, held = self.start(buffer), [self.load(cell) for cell in self.holders(buffer)]
        for _ in held:
            tests = [self.compare("equal", base, other) for other in held]
            is_taken = reduce(lambda a, b: self.logical("or", a, b), tests)
            base = self.select(is_taken, self.plus(base, self.slot_size(buffer)), base)
        return base

    def port(self, port: Port) -> Port:
        return Port(self.memory(port.memory), port.shape, port.dtype, self.slots.get(port.memory, 0))


# Stretches
def _rename(item: Any, names: dict[Var, Var]) -> Any:
    """A copy of statements with some Vars replaced."""
    if type(item) is Var:
        return names.get(item, item)
    if type(item) in (list, tuple):
        return type(item)(_rename(part, names) for part in item)
    if hasattr(item, "__slots__") and hasattr(item, "__dataclass_fields__"):
        return type(item)(*[_rename(getattr(item, field.name), names) for field in fields(item)])
    return item


def _in_stretches(preamble: Block, block: Block, inputs: list[Port], outputs: list[Port]) -> Routine:
    """What comes before the outermost loop is run with the first stretch, and what follows with the last."""
    position = next((k for k, s in enumerate(block) if type(s) is Loop and s.is_outermost), None)
    if position is None:
        block, position = [Loop(Var(int, 0, 0), 1, block, is_outermost=True)], 0
    setup, loop, finish = block[:position], block[position], block[position + 1 :]

    b, cell = Builder(), partial(Memory, int, persists=True)
    routine = Routine(inputs, b.block, outputs, cell(), cell(), cell())
    b.block += preamble
    first, most = b.load(routine.first), b.load(routine.count)
    later = {x for s in walk([loop, *finish]) for x in operands_of(s) if type(x) is Var}
    shared = [x for s in setup for x in results_of(s) if type(x) is Var and x in later]
    names, cells = {var: Var(var.kind) for var in shared}, {var: Memory(var.kind) for var in shared}
    setup = [*_rename(setup, names), *[Store(cells[var], None, names[var]) for var in shared]]
    b.emit(If(b.compare("equal", first, 0), setup, []))
    b.block += [Load(var, cells[var]) for var in shared]

    left = b.let("minus", int, loop.count, first)
    count = b.assume(
        b.select(b.compare("less", most, left), most, left), 0, counter_below(loop.count).high + 1
    )
    stretch = replace(loop, counter=counter_below(count), count=count)
    stretch.body = [Let(loop.counter, "plus", (first, stretch.counter)), *loop.body]
    b.emit(stretch)
    is_over = b.compare("less_equal", left, stretch.turns)
    if loop.stop:
        is_over = b.logical("or", is_over, b.convert(b.load(loop.stop), bool))
    b.emit(If(is_over, [*finish, Store(routine.is_over, None, 1)], []))

    parts: dict[Memory, set[int]] = defaultdict(set)
    for k, part in enumerate(b.block):
        for s in walk([part]):
            for memory in (*read_by(s), *written_by(s)):
                parts[memory].add(k)
    for memory, found in parts.items():
        memory.persists |= memory.size is None and len(found) > 1
    routine.body = without_dead_code(b.block, [routine.is_over, *memory_of(outputs)])
    return routine


def lower(preamble: Block, block: Block, inputs: list[Port], outputs: list[Port]) -> Routine:
    """`preamble` only loads the scalar inputs. The ports of arrays have a Buffer in place of a Memory."""
    aliases = Aliases(block)
    uses = Counter(buffer for s in walk(block) for buffer in _buffers_used(s))
    uses.update({port.memory: 2 for port in outputs})
    _fuse(block, uses, aliases)
    layout = _Layout(block, [port.memory for port in inputs if type(port.memory) is Buffer], aliases)
    inputs, outputs = ([layout.port(port) for port in ports] for ports in (inputs, outputs))
    return _in_stretches([*preamble, *layout.preamble], layout.block, inputs, outputs)
