"""Forward mode: the routine that also carries a tangent beside each number that has one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from autodiff.compiler.loops.analysis import varied, without_dead_code
from autodiff.compiler.loops.builder import Builder, is_same, key_of
from autodiff.compiler.loops.python_calls import expanded
from autodiff.compiler.loops.statements import (
    Block,
    Call,
    If,
    Let,
    Load,
    Loop,
    Memory,
    Operand,
    Routine,
    Store,
    Var,
    memory_of,
)
from autodiff.core.spaces import Array
from autodiff.primitives.inner_passes import pushforward
from autodiff.primitives.kinds import or_zeros


def tangent_routine(routine: Routine, moved: Sequence[bool]) -> tuple[Routine, list[bool]]:
    """The new routine, and which outputs have a tangent.

    It takes the tangents of the `moved` inputs after the inputs, and gives tangents after the outputs.
    """
    ports = [port for port, flag in zip(routine.inputs, moved, strict=True) if flag]
    writer = _Tangents(varied(routine.body, [port.memory for port in ports]))
    writer.copy(routine.body)
    has_tangent = [port.memory in writer.varied for port in routine.outputs]
    inputs = [*routine.inputs, *[port.moved(writer.twins[port.memory]) for port in ports]]
    outputs = list(routine.outputs)
    outputs += [port.moved(writer.twins[port.memory]) for port in outputs if port.memory in writer.varied]
    body = without_dead_code(writer.block, [routine.is_over, *memory_of(outputs)])
    held = [port for port in (*routine.inputs, *[port for port, _ in routine.presets]) if port not in ports]
    zeros = [(port.moved(writer.twins[port.memory]), None) for port in held if port.memory in writer.twins]
    presets = [*routine.presets, *zeros]
    return replace(routine, inputs=inputs, body=body, outputs=outputs, presets=presets), has_tangent


class _Tangents(Builder):
    def __init__(self, reached: set[Any]) -> None:
        super().__init__()
        self.varied = reached
        self.twins = {memory: memory.twin() for memory in reached if isinstance(memory, Memory)}
        self.tangents: dict[Var, Operand] = {}

    def tangent(self, x: Operand) -> Operand:
        return self.tangents.get(x, 0.0) if type(x) is Var else 0.0

    def copy(self, block: Block) -> None:
        for s in block:
            match s:
                case If():
                    twin = self.emit(If(s.test, [], []))
                    self.copy_into(twin.then, s.then)
                    self.copy_into(twin.otherwise, s.otherwise)
                case Loop():
                    self.copy_into(self.emit(replace(s, body=[])).body, s.body)
                case Call():
                    self.call(s)
                case Let():
                    self.emit(s)
                    self.scopes[-1].setdefault(key_of(s.operation, s.operands), s.var)
                    if s.var in self.varied:
                        self.tangents[s.var] = self.chain_rule(s)
                case Load() if s.memory in self.twins:
                    self.emit(s)
                    self.tangents[s.var] = self.load(self.twins[s.memory], s.index)
                case Store() if s.memory in self.twins:
                    self.emit(s)
                    self.store(self.twins[s.memory], s.index, self.tangent(s.value))
                case _:
                    self.emit(s)

    def copy_into(self, target: Block, block: Block) -> None:
        with self.inside(target):
            self.copy(block)

    def chain_rule(self, s: Let) -> Operand:
        if s.operation in ("select", "where"):
            return self.select(s.operands[0], *map(self.tangent, s.operands[1:]))
        total = None
        for position, operand in enumerate(s.operands):
            tangent = self.tangent(operand)
            if not is_same(tangent, 0.0) and not is_same(slope := self.slope(s, position), 0.0):
                term = self.scaled(tangent, slope)
                adding = "accumulate" if s.operation == "accumulate" else "add"
                total = term if total is None else self.apply(adding, total, term)
        return 0.0 if total is None else total

    def call(self, s: Call) -> None:
        if s.is_effect:
            return  # the routine itself has it
        moved = [window.memory in self.twins for window in s.inputs]
        wanted = [window.memory in self.twins for window in s.outputs]
        inputs, outputs = (
            [*windows, *[w.moved(self.twins[w.memory], w.start) for w in windows if w.memory in self.twins]]
            for windows in (s.inputs, s.outputs)
        )
        function = partial(_with_tangents, s.function, moved, wanted) if any(wanted) else s.function
        self.emit(Call(function, inputs if any(wanted) else s.inputs, outputs, s.name))


def _with_tangents(
    function: Callable[..., list[Array]], moved: Sequence[bool], wanted: Sequence[bool], *arrays: Array
) -> list[Array]:
    values, tangents = pushforward(function, arrays[: len(moved)], expanded(arrays[len(moved) :], moved))
    return [*values, *[or_zeros(t, x) for t, x, flag in zip(tangents, values, wanted, strict=True) if flag]]
