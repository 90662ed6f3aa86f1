"""The equations of forward mode."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autodiff.core.node import Node, primal
from autodiff.core.spaces import Array
from autodiff.explain.equations.derivation import (
    MOST_INPUTS,
    MOST_LISTED,
    Deriver,
    Line,
    listed,
    operation_name,
)
from autodiff.explain.equations.expressions import Name
from autodiff.explain.equations.outline import Group, Part
from autodiff.explain.equations.rule_tracing import NoFormula, RuleTracer
from autodiff.explain.equations.spelling import accented
from autodiff.explain.equations.statements import Statement
from autodiff.explain.summaries import SMALL, summarise
from autodiff.explain.sweeps import STRONG_ZERO, directions, uses_strong_zero
from autodiff.transforms.tape_forward import push_along


def tangents(deriver: Deriver) -> tuple[str, list[Line], list[tuple[str, Any]]]:
    """The heading, the lines and the results of forward mode. The lines are those of the first pass."""
    record, passes, results = deriver.record, directions(deriver.rows)[0], []
    first = _Tangents(deriver, *passes[0][1:])
    outputs = record.outputs[:MOST_LISTED]
    slots = [slot for _, slot in outputs]
    for k, (wrt, source, seed) in enumerate(passes):
        found = record.limits.tangents(source, seed) or (
            push_along(deriver.tape, {source: seed}, slots) if k else list(map(first.tangents.get, slots))
        )
        results += [(f"∂{name}/∂{wrt}", summarise(x, SMALL)) for (name, _), x in zip(outputs, found)]
    example = accented(Name("v", (), mark="dot"))
    return f"Tangents: {example} = ∂v/∂{passes[0][0]}", first.lines(), results


class _Tangents:
    """The equations of forward mode, with the values that they take from one seed."""

    def __init__(self, deriver: Deriver, source: int, seed: Array) -> None:
        self.deriver, self.tape = deriver, deriver.tape
        slots = sorted(deriver.shown)
        self.tangents: dict[int | None, Array] = dict(
            zip(slots, push_along(self.tape, {source: seed}, slots))
        )

    def name(self, slot: int) -> Name:
        return self.deriver.marked(slot, "dot", self.tangents.get(slot))

    @np.errstate(all="ignore")
    def lines(self) -> list[Line]:
        inputs = range(len(self.deriver.record.inputs))[:MOST_INPUTS]
        seeds = [Line("given", [self.name(slot)], words="seed") for slot in inputs]
        return seeds + list(self._through(self.deriver.outline.parts))

    def _through(self, parts: Sequence[Part]) -> Iterator[Line]:
        for part in parts:
            if isinstance(part, Group):
                inside = list(self._through(part.parts))
                if not part.is_folded:
                    heading = Line("heading", words=part.title, inside=inside, function=part.function)
                    yield from [heading] * bool(inside)
                elif (slots := self.deriver.read_and_left(part))[1]:
                    line = self._in_words(f"forward through {part.title}", *slots)
                    yield replace(line, inside=inside, group=part.key)
            elif (statement := self.deriver.statements.get(part)) and statement.steps[-1].slots:
                last, notes = statement.steps[-1], list[str]()
                try:
                    lines = self.deriver.shortened(self._trace(statement, notes))
                except Exception:  # the real pass has run, so the rule only fails to be followed
                    words = f"by the rule of {operation_name(last)}"
                    lines = [self._in_words(words, statement.reads(), list(last.slots))]
                yield from (replace(x, source_line=self.deriver.place(last), notes=notes) for x in lines)

    def _in_words(self, words: str, read: list[int], left: list[int]) -> Line:
        targets, sources = ([self.name(slot) for slot in listed(slots)] for slots in (left, read))
        return Line("fold", targets, words=words, sources=sources)

    def _trace(self, statement: Statement, notes: list[str]) -> list[Line]:
        if statement.formula is None:
            raise NoFormula
        with RuleTracer(self.deriver.names.constant) as tracer:
            known: dict[int | None, Array] = {None: None}
            for read in statement.reads():
                value = self.tangents.get(read)
                value = self.tape.space(read).zeros() if value is None else value
                known[read] = tracer.follow(value, self.name(read))
            for step in statement.steps:
                assert step.entry is not None
                entry, tangents = self.tape.entries[step.entry], [known[slot] for slot in step.parents]
                if uses_strong_zero(entry, list(map(primal, tangents))):
                    notes.append(STRONG_ZERO.format(operation_name(step)))
                out, args = self.deriver.operands(tracer, statement, step)
                assert entry.primitive is not None
                result = entry.primitive.jvp(tangents, out, args, entry.options)
                for slot, part in zip(step.slots, result if type(out) is tuple else [result]):
                    space = self.tape.space(slot)
                    known[slot] = space.zeros() if part is None or not space.inexact else space.spread(part)
                    if not isinstance(known[slot], Node) and np.any(known[slot]):
                        raise NoFormula
            slots = [slot for slot in statement.steps[-1].slots if self.tape.space(slot).inexact]
            return [Line("equation", [self.name(s)], formula=tracer.formula(known[s])) for s in slots]
