"""Statements as the text of LLVM functions.

Sizes and most constants are read from a table, so that routines which differ only in their numbers have
one text and are compiled once.
"""

import re
import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from autodiff.compiler.loops import vector_math
from autodiff.compiler.loops.operations import (
    COMPARISONS,
    DECLARATIONS,
    FUNCTIONS,
    INSTRUCTIONS,
    PURE,
    SUPPORT,
    special_function,
)
from autodiff.compiler.loops.statements import (
    Block,
    Call,
    Check,
    If,
    Let,
    Load,
    Loop,
    Memory,
    Operand,
    Pop,
    Push,
    Store,
    Var,
    kind_of,
    stack_bytes,
    walk,
)
from autodiff.compiler.powers import is_easy_power, power_by_products

_TYPES = {float: "double", int: "i64", bool: "i1"}
_PLAIN_FLOATS = (0.0, 0.5, 1.0, 2.0, float("inf"))
_LARGEST_PLAIN_INT = 8
_FUEL = 1 << 20  # turns between two looks for Ctrl-C


class Word(IntEnum):
    """The words through which a run and Python talk. The addresses of a Call's windows follow them."""

    STATUS = 0
    TURN = 1  # of the outermost loop, counted from the start of the stretch
    TOP = 2  # how many bytes are on the stack
    ROOM = 3  # how many may be
    FORGETS = 4  # whether each turn starts with an empty stack
    CALL = 5  # which Call Python is asked for, or -1 if it is only asked to handle signals
    CALLBACK = 6
    THREAD = 7
    SAVE_THREAD = 8
    RESTORE_THREAD = 9
    CALL_OBJECT = 10
    RELEASE_OBJECT = 11
    WINDOWS = 12


class OnNumbers(NamedTuple):
    """A call of a primitive on doubles in the words. The result takes the place of the first."""

    name: str
    count: int  # type: ignore[assignment]


DONE, STACK_FULL, PYTHON_ERROR, FIRST_CHECK = range(4)


def _api(word: Word, signature: str) -> str:
    return (
        f"%p{word} = getelementptr i64, i64* %words, i64 {word}\n"
        f"%w{word} = load i64, i64* %p{word}\n%f{word} = inttoptr i64 %w{word} to {signature}*"
    )


# A run is entered with the GIL, which it holds again only to call Python, and on leaving.
_PYTHON = f"""
define internal void @leave_python(i64* %words) noinline {{
{_api(Word.SAVE_THREAD, "i64 ()")}
%thread = call i64 %f{Word.SAVE_THREAD}()
%place = getelementptr i64, i64* %words, i64 {Word.THREAD}
store i64 %thread, i64* %place
ret void
}}
define internal void @enter_python(i64* %words) noinline {{
{_api(Word.RESTORE_THREAD, "void (i64)")}
%place = getelementptr i64, i64* %words, i64 {Word.THREAD}
%thread = load i64, i64* %place
call void %f{Word.RESTORE_THREAD}(i64 %thread)
ret void
}}
define internal i1 @call_python(i64* %words, i64 %which) noinline cold {{
{_api(Word.CALL_OBJECT, "i64 (i64)")}
{_api(Word.RELEASE_OBJECT, "void (i64)")}
%which.place = getelementptr i64, i64* %words, i64 {Word.CALL}
store i64 %which, i64* %which.place
%place = getelementptr i64, i64* %words, i64 {Word.CALLBACK}
%callback = load i64, i64* %place
call void @enter_python(i64* %words)
%result = call i64 %f{Word.CALL_OBJECT}(i64 %callback)
call void %f{Word.RELEASE_OBJECT}(i64 %result)
call void @leave_python(i64* %words)
%worked = icmp ne i64 %result, 0
ret i1 %worked
}}
"""


def pushed_bytes(block: Block) -> int:
    """What the pushes in a block take if each runs once."""
    return sum(stack_bytes(kind_of(s.value)) for s in walk(block) if type(s) is Push)


class Assembly:
    """The text for some blocks, as the functions ``run0``, ``run1`` and so on, and the tables that they use.

    Each is ``run(words, variables, constants, arrays, stack)``. `exact_zeros` makes ``scale`` a ``chain``.
    """

    def __init__(self, blocks: Sequence[Block], exact_zeros: bool = False) -> None:
        self.exact_zeros = exact_zeros
        self.constants: dict[bytes, int] = {}
        self.variables: dict[Memory, int] = {}
        self.arrays: dict[Memory, int] = {}
        self.checks: list[Check] = []
        self.calls: list[Call | OnNumbers] = []
        self.most_words = 0
        functions = [_Function(self, block, f"run{k}").text for k, block in enumerate(blocks)]
        self.text = "\n".join([DECLARATIONS, SUPPORT, _PYTHON, *functions])


class _Function:
    def __init__(self, assembly: Assembly, block: Block, name: str) -> None:
        self.assembly = assembly
        self.entry: list[str] = []
        self.lines: list[str] = []
        self.exits: list[str] = []
        self.names: dict[Any, str] = {}
        self.count = 0
        self.block(block)
        arrays = [memory for memory in assembly.arrays if memory in self.names]
        parameters = [f"{_TYPES[memory.kind]}* noalias {self.names[memory]}" for memory in arrays]
        fetching = [
            f"%p{k} = getelementptr i64, i64* %arrays, i64 {assembly.arrays[memory]}\n"
            f"%w{k} = load i64, i64* %p{k}\n"
            f"{self.names[memory]} = inttoptr i64 %w{k} to {_TYPES[memory.kind]}*"
            for k, memory in enumerate(arrays)
        ]
        common = "i64* noalias %words, i64* noalias %variables, i64* noalias %constants"
        arguments = ", ".join([common, "i8* noalias %stack", *parameters])
        self.text = "\n".join(
            [
                f"define internal void @{name}.body({arguments}) noinline {{",
                "%top = alloca i64\n%fuel = alloca i64\n%status = alloca i64",
                f"store i64 {_FUEL}, i64* %fuel\nstore i64 {DONE}, i64* %status",
                *[f"%word{w} = getelementptr i64, i64* %words, i64 {w}" for w in range(Word.CALL)],
                f"%top.given = load i64, i64* %word{Word.TOP}\nstore i64 %top.given, i64* %top",
                f"%room = load i64, i64* %word{Word.ROOM}\n%forgets = load i64, i64* %word{Word.FORGETS}",
                *self.entry,
                *self.lines,
                *self.exits,
                f"%top.left = load i64, i64* %top\nstore i64 %top.left, i64* %word{Word.TOP}",
                "br label %leave\nleave:\n%outcome = load i64, i64* %status",
                f"store i64 %outcome, i64* %word{Word.STATUS}\nret void\n}}",
                f"define void @{name}({common.replace('noalias ', '')}, i64* %arrays, i8* %stack) {{",
                *fetching,
                "call void @leave_python(i64* %words)",
                f"call void @{name}.body({arguments.replace('noalias ', '')})",
                "call void @enter_python(i64* %words)\nret void\n}",
            ]
        )

    def fresh(self, prefix: str = "%t") -> str:
        self.count += 1
        return f"{prefix}{self.count}"

    def compute(self, instruction: str) -> str:
        self.lines.append(f"{(name := self.fresh())} = {instruction}")
        return name

    def from_table(self, table: str, position: int, kind: type) -> str:
        """A pointer into one of the tables, computed on entry."""
        word, pointer = self.fresh(), self.fresh()
        self.entry.append(f"{word} = getelementptr i64, i64* {table}, i64 {position}")
        self.entry.append(f"{pointer} = bitcast i64* {word} to {_TYPES[kind].replace('i1', 'i8')}*")
        return pointer

    def operand(self, x: Operand, is_literal: bool = False) -> str:
        if type(x) is Var:
            return self.names[x]
        if type(x) is bool:
            return str(x).lower()
        if type(x) is int and (abs(x) <= _LARGEST_PLAIN_INT or abs(x) >= 2**62):
            return str(x)
        if type(x) is float and (is_literal or abs(x) in _PLAIN_FLOATS):
            return "0x" + struct.pack(">d", x).hex()
        bits = struct.pack("q" if type(x) is int else "d", x)
        if (key := (bits, type(x))) not in self.names:
            position = self.assembly.constants.setdefault(bits, len(self.assembly.constants))
            pointer, name, kind = (
                self.from_table("%constants", position, type(x)),
                self.fresh(),
                _TYPES[type(x)],
            )
            self.entry.append(f"{name} = load {kind}, {kind}* {pointer}")
            self.names[key] = name
        return self.names[key]

    def typed(self, x: Operand) -> str:
        return f"{_TYPES[kind_of(x)]} {self.operand(x)}"

    def address(self, memory: Memory, index: Operand) -> str:
        kind = _TYPES[memory.kind]
        if memory not in self.names:
            self.names[memory] = self.fresh("%m")
            if memory.size is None:
                self.declare(memory, self.names[memory], kind)
            else:
                self.assembly.arrays.setdefault(memory, len(self.assembly.arrays))
        if index is None:
            return f"{kind}* {self.names[memory]}"
        place = f"getelementptr inbounds {kind}, {kind}* {self.names[memory]}, {self.typed(index)}"
        return f"{kind}* {self.compute(place)}"

    def declare(self, memory: Memory, name: str, kind: str) -> None:
        self.entry.append(f"{name} = alloca {kind}\nstore {kind} zeroinitializer, {kind}* {name}")
        if memory.persists:
            position = self.assembly.variables.setdefault(memory, len(self.assembly.variables))
            home = self.from_table("%variables", position, memory.kind)
            first, last = self.fresh(), self.fresh()
            if memory.kind is bool:  # in the first byte of its word, which is all that Python reads
                self.entry.append(f"{home}.bit = bitcast i8* {home} to i1*")
                home += ".bit"
            self.entry.append(f"{first} = load {kind}, {kind}* {home}\nstore {kind} {first}, {kind}* {name}")
            self.exits.append(f"{last} = load {kind}, {kind}* {name}\nstore {kind} {last}, {kind}* {home}")

    def require(self, test: str, status: int) -> None:
        good, bad = self.fresh("good"), self.fresh("bad")
        self.lines.append(
            f'br i1 {test}, label %{good}, label %{bad}, !prof !{{!"branch_weights", i32 9999, i32 1}}'
        )
        self.lines.append(f"{bad}:\nstore i64 {status}, i64* %status\nbr label %leave\n{good}:")

    def block(self, block: Block) -> None:
        for s in block:
            match s:
                case Let():
                    self.names[s.var] = self.let(s)
                case Load():
                    place = self.address(s.memory, s.index)
                    self.names[s.var] = self.compute(f"load {_TYPES[s.var.kind]}, {place}")
                case Store():
                    self.lines.append(f"store {self.typed(s.value)}, {self.address(s.memory, s.index)}")
                case If():
                    self.branch(s)
                case Loop():
                    self.loop(s)
                case Check():
                    self.require(self.operand(s.test), FIRST_CHECK + len(self.assembly.checks))
                    self.assembly.checks.append(s)
                case Call():
                    self.call(s)
                case Push():
                    place = self.move_top(kind_of(s.value), "add")
                    self.lines.append(f"store {self.typed(s.value)}, {place}, align 1")
                case Pop():
                    place = self.move_top(s.var.kind, "sub")
                    self.names[s.var] = self.compute(f"load {_TYPES[s.var.kind]}, {place}, align 1")

    def let(self, s: Let) -> str:
        name = "chain" if s.operation == "scale" and self.assembly.exact_zeros else s.operation
        last = s.operands[-1]
        if name == "power" and type(last) is float and is_easy_power(last):
            product = power_by_products(self.operation, self.operand(s.operands[0]), abs(last))
            return self.operation("reciprocal", product) if last < 0 else product
        operands = [self.operand(x, name == "power") for x in s.operands]
        return self.operation(name, *operands, kind=_TYPES[kind_of(last)])

    def operation(self, name: str, *operands: str, kind: str = "double") -> str:
        if name in COMPARISONS:
            test = f"fcmp {COMPARISONS[name][0]}" if kind == "double" else f"icmp {COMPARISONS[name][1]}"
            return self.compute(f"{test} {kind} {operands[0]}, {operands[1]}")
        if name in vector_math.ARITIES:
            return self.compute(vector_math.call(name, operands))
        if name in FUNCTIONS:
            arguments = ", ".join(f"double {x}" for x in operands)
            return self.compute(f"call double @{FUNCTIONS[name]}({arguments})")
        if name not in INSTRUCTIONS:
            return self.foreign(name, operands)
        results: list[str] = []
        for instruction in INSTRUCTIONS[name].format(*operands, type=kind).split(";"):
            results.append(self.compute(re.sub(r"\$(\d)", lambda m: results[int(m[1]) - 1], instruction)))
        return results[-1]

    def foreign(self, name: str, operands: Sequence[str]) -> str:
        """An elementwise primitive that is SciPy's C function or, failing that, is computed by Python."""
        if address := special_function(name):
            kind = f"double ({'double, ' * len(operands)}i32)*"
            function = self.compute(f"inttoptr {self.typed(address)} to {kind}")
            return self.compute(
                f"call double {function}({''.join(f'double {x}, ' for x in operands)}i32 0) {PURE}"
            )
        words = [self.compute(f"bitcast i64* {self.window_word(k)} to double*") for k in range(len(operands))]
        self.lines += [f"store double {x}, double* {word}" for x, word in zip(operands, words, strict=True)]
        self.ask_python(OnNumbers(name, len(operands)), len(operands))
        return self.compute(f"load double, double* {words[0]}")

    def window_word(self, position: int) -> str:
        return self.compute(f"getelementptr i64, i64* %words, i64 {Word.WINDOWS + position}")

    def ask_python(self, call: "Call | OnNumbers", words: int) -> None:
        which = len(self.assembly.calls)
        self.assembly.calls.append(call)
        self.assembly.most_words = max(self.assembly.most_words, words)
        self.require(self.compute(f"call i1 @call_python(i64* %words, i64 {which})"), PYTHON_ERROR)

    def move_top(self, kind: type, how: str) -> str:
        """The place of a push or a pop."""
        before = self.compute("load i64, i64* %top")
        after = self.compute(f"{how} nsw i64 {before}, {stack_bytes(kind)}")
        self.lines.append(f"store i64 {after}, i64* %top")
        byte = self.compute(f"getelementptr inbounds i8, i8* %stack, i64 {before if how == 'add' else after}")
        return f"{_TYPES[kind]}* {self.compute(f'bitcast i8* {byte} to {_TYPES[kind]}*')}"

    def require_room(self, extra: str = "0") -> None:
        """Between two of these no push runs twice, and the stack has that much to spare."""
        top = self.compute(f"add i64 {self.compute('load i64, i64* %top')}, {extra}")
        self.require(self.compute(f"icmp sle i64 {top}, %room"), STACK_FULL)

    def branch(self, s: If) -> None:
        then, otherwise, after = self.fresh("then"), self.fresh("else"), self.fresh("after")
        self.lines.append(f"br {self.typed(s.test)}, label %{then}, label %{otherwise}")
        for label, arm in ((then, s.then), (otherwise, s.otherwise)):
            self.lines.append(f"{label}:")
            self.block(arm)
            self.lines.append(f"br label %{after}")
        self.lines.append(f"{after}:")

    def loop(self, s: Loop) -> None:
        head, body, after, counter = map(self.fresh, ("head", "body", "after", "%counter"))
        count, pushed = self.operand(s.count), pushed_bytes(s.body)
        is_plain = s.over_elements and not any(type(inner) is Loop for inner in walk(s.body))
        if is_plain:  # nothing but the work goes into it, so that it can be vectorised
            if pushed:
                self.require_room(self.compute(f"mul i64 {count}, {pushed}"))
            self.burn(count)
        self.entry.append(f"{counter} = alloca i64")
        self.lines.append(f"store i64 0, i64* {counter}\nbr label %{head}\n{head}:")
        turn = self.names[s.counter] = self.names[s.turns] = self.compute(f"load i64, i64* {counter}")
        goes_on = self.compute(f"icmp slt i64 {turn}, {count}")
        if s.stop:
            is_clear = self.compute(
                f"icmp eq i64 {self.compute(f'load i64, {self.address(s.stop, None)}')}, 0"
            )
            goes_on = self.compute(f"and i1 {goes_on}, {is_clear}")
        if s.is_outermost:
            self.lines.append(f"store i64 {turn}, i64* %word{Word.TURN}")
        self.lines.append(f"br i1 {goes_on}, label %{body}, label %{after}\n{body}:")
        if s.is_outermost:
            keeps = self.compute("icmp eq i64 %forgets, 0")
            top = self.compute(f"select i1 {keeps}, i64 {self.compute('load i64, i64* %top')}, i64 0")
            self.lines.append(f"store i64 {top}, i64* %top")
        if pushed and not is_plain:
            self.require_room()
        if not s.over_elements:
            self.look_for_signals()
        self.block(s.body)
        self.lines.append(f"store i64 {self.compute(f'add nsw i64 {turn}, 1')}, i64* {counter}")
        self.lines.append(f"br label %{head}\n{after}:")
        if pushed:
            self.require_room()

    def burn(self, amount: str) -> str:
        left = self.compute(f"sub i64 {self.compute('load i64, i64* %fuel')}, {amount}")
        self.lines.append(f"store i64 {left}, i64* %fuel")
        return left

    def look_for_signals(self) -> None:
        look, after = self.fresh("look"), self.fresh("after")
        is_due = self.compute(f"icmp slt i64 {self.burn('1')}, 0")
        self.lines.append(f"br i1 {is_due}, label %{look}, label %{after}\n{look}:")
        self.lines.append(f"store i64 {_FUEL}, i64* %fuel")
        self.require(self.compute("call i1 @call_python(i64* %words, i64 -1)"), PYTHON_ERROR)
        self.lines.append(f"br label %{after}\n{after}:")

    def call(self, s: Call) -> None:
        for k, window in enumerate((*s.inputs, *s.outputs)):
            address = self.compute(f"ptrtoint {self.address(window.memory, window.start)} to i64")
            self.lines.append(f"store i64 {address}, i64* {self.window_word(k)}")
        self.ask_python(s, len(s.inputs) + len(s.outputs))
