"""The equations of reverse mode."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autodiff.core.backward import Backward, written_out
from autodiff.core.node import Node, primal
from autodiff.core.primitive import REGISTRY
from autodiff.core.spaces import Array
from autodiff.explain.annotated_tape import AnnotatedEntry
from autodiff.explain.equations.derivation import MOST_INPUTS, Deriver, Line, listed, operation_name
from autodiff.explain.equations.expressions import (
    Apply,
    Expression,
    Name,
    combined,
    name_of,
    names_in,
    spread,
)
from autodiff.explain.equations.outline import Group, Part
from autodiff.explain.equations.rule_tracing import NoFormula, RuleTracer
from autodiff.explain.equations.spelling import accented
from autodiff.explain.equations.statements import Statement
from autodiff.explain.summaries import SMALL, summarise
from autodiff.explain.sweeps import STRONG_ZERO, differentiated, uses_strong_zero
from autodiff.primitives.indexing import add_at
from autodiff.transforms.boundary import conjugate


class _Adjoints(Backward):
    """The reference pass, taken a statement at a time, which writes an equation for each share."""

    def __init__(self, deriver: Deriver) -> None:
        super().__init__(deriver.tape, [])
        self.deriver = deriver

    @np.errstate(all="ignore")
    def lines(self) -> list[Line]:
        outputs = [slot for _, slot in self.deriver.record.outputs if slot is not None]
        for slot in outputs:
            self.add(slot, self.tape.space(slot).ones())
        seeds = []
        for slot in listed(list(dict.fromkeys(outputs))):
            count = self.deriver.names.constant(outputs.count(slot))
            seeds.append(
                Line("equation", [self.name(slot)], formula=spread(count, self.tape.space(slot).shape))
            )
        return seeds + self._through(self.deriver.outline.parts)

    def name(self, slot: int) -> Name:
        """The adjoint of a slot, as it stands."""
        return self.deriver.marked(slot, "bar", conjugate(self.cotangents.get(slot)))

    def _through(self, parts: Sequence[Part]) -> list[Line]:
        lines = []
        for part in reversed(parts):
            if isinstance(part, Group):
                lines += self._group(part)
            elif statement := self.deriver.statements.get(part):
                lines += self._statement(statement)
        return lines

    def _take(self, steps: Sequence[AnnotatedEntry], notes: list[str] | None = None) -> None:
        for step in reversed(steps):
            if step.entry is not None:
                entry, g = self.tape.entries[step.entry], self.cotangents.get(step.entry)
                if notes is not None and uses_strong_zero(entry, [g] * len(entry.parents)):
                    notes.append(STRONG_ZERO.format(operation_name(step)))
                self.step(step.entry, entry)

    def _group(self, group: Group) -> list[Line]:
        if not group.is_folded:
            inside = self._through(group.parts)
            return [Line("heading", words=group.title, inside=inside, function=group.function)] * bool(inside)
        read, left = self.deriver.read_and_left(group)
        sources = [self.name(slot) for slot in listed([slot for slot in left if slot in self.cotangents])]
        begun = {slot for slot in read if slot in self.cotangents}
        inside = self._through(group.parts)
        if not group.parts:
            self._take(self.deriver.steps[group.span.start : group.span.stop])
        lines = self._in_words(f"back through {group.title}", read, begun, sources) if sources else []
        return [replace(line, inside=inside, group=group.key) for line in lines]

    def _in_words(self, words: str, read: list[int], begun: set[int], sources: list[Name]) -> list[Line]:
        reached = listed([slot for slot in read if slot in self.cotangents])
        sign = "+=" if begun.intersection(reached) else "="
        targets = list(map(self.name, reached))
        return [Line("fold", targets, sign, words=words, sources=sources)] * bool(targets)

    def _statement(self, statement: Statement) -> list[Line]:
        last, read = statement.steps[-1], statement.reads()
        seeds = {slot: self.name(slot) for slot in last.slots if slot in self.cotangents}
        if not seeds:
            return []
        begun = {slot for slot in read if slot in self.cotangents}
        try:
            shares = self._trace(statement, seeds)
        except Exception:  # if the rule itself is at fault, it raises again below
            shares = None
        notes: list[str] = []
        self._take(statement.steps, notes)
        lines = None if shares is None else self._equations(shares, set(begun))
        if lines is None:
            lines = self._in_words(f"by the rule of {operation_name(last)}", read, begun, [*seeds.values()])
        place = self.deriver.place(last)
        return [replace(line, source_line=place, notes=notes * (k == 0)) for k, line in enumerate(lines)]

    def _trace(self, statement: Statement, seeds: dict[int, Name]) -> list[tuple[int, Expression, Any]]:
        """Each share that leaves a statement: its slot, its formula, and the part that it goes to, if any."""
        found: list[tuple[int, Expression, Any]] = []
        with RuleTracer(self.deriver.names.constant) as tracer:
            gs = {
                slot: conjugate(tracer.follow(conjugate(self.cotangents[slot]), name))
                for slot, name in seeds.items()
            }
            for step in reversed(statement.steps):
                if step.entry is None or gs.keys().isdisjoint(step.slots):
                    continue
                entry, g = self.tape.entries[step.entry], [gs.get(slot) for slot in step.slots]
                out, args = self.deriver.operands(tracer, statement, step)
                assert entry.primitive is not None
                given = g if type(out) is tuple else g[0]
                shares = entry.primitive.vjp(given, out, args, entry.options, entry.tracked)
                for slot, share in zip(entry.parents, shares):
                    if slot is None or share is None:
                        continue
                    whole = written_out(share, self.tape.space(slot))
                    if not isinstance(whole, Node) and np.any(primal(whole)):
                        raise NoFormula  # the rule got its numbers where we could not follow
                    if slot in statement.results:
                        gs[slot] = whole
                    else:
                        found.append((slot, *self._located(tracer, conjugate(whole), slot)))
        return found

    def _located(self, tracer: RuleTracer, share: Array, slot: int) -> tuple[Expression, Any]:
        """A share that is zero but for one part is written as ``x̄[i] += g``, unless `i` has repeats."""
        formula = tracer.formula(share)
        if name_of(formula) != "add_at" or next(names_in(formula.operands[0]), None):
            return formula, None
        _, value, *arrays = formula.operands
        indices = [np.arange(x.shape[0]) if getattr(x, "operation", 0) == "arange" else x for x in arrays]
        indices = [getattr(x, "value", x) for x in indices]
        if not all(isinstance(x, np.ndarray | np.generic) for x in indices):
            return formula, None
        if arrays and add_at(np.zeros(formula.shape), 1.0, *indices, **formula.options).max(initial=0) > 1:
            return formula, None
        target = replace(self.deriver.names.of(slot), mark="bar", value=None)
        return value, Apply(REGISTRY["take"], (target, *arrays), value.shape, formula.options)

    def _equations(self, shares: list[tuple[int, Expression, Any]], begun: set[int]) -> list[Line] | None:
        lines = []
        for slot in dict.fromkeys(slot for slot, _, _ in shares):
            terms = [formula for at, formula, place in shares if at == slot and place is None]
            while len(terms) > 1:
                terms[:2] = [combined("add", *terms[:2])]
            parts = [(formula, None) for formula in terms]
            parts += [(formula, place) for at, formula, place in shares if at == slot and place is not None]
            for k, (formula, place) in enumerate(parts):
                sign = "+=" if slot in begun or place is not None else "="
                if sign == "+=" and name_of(formula) == "broadcast":
                    formula = formula.operands[0]
                if sign == "+=" and name_of(formula) == "negative":
                    sign, formula = "-=", formula.operands[0]
                target = self.name(slot) if k == len(parts) - 1 else replace(self.name(slot), value=None)
                lines.append(Line("equation", [target], sign, formula, place=place))
                begun.add(slot)
        try:
            return self.deriver.shortened(lines)
        except NoFormula:
            return None


def adjoints(deriver: Deriver) -> tuple[str, list[Line], list[tuple[str, Any]]]:
    """The heading, the lines and the results of reverse mode."""
    backward, record = _Adjoints(deriver), deriver.record
    lines, name = backward.lines(), differentiated(record)
    slots = range(len(record.inputs))[:MOST_INPUTS]
    found = record.limits.gradients() or [backward.name(slot).value for slot in slots]
    results = [(f"∂{name}/∂{record.inputs[slot]}", summarise(found[slot], SMALL)) for slot in slots]
    example = accented(Name("v", (), mark="bar"))
    return f"Adjoints: {example} = ∂{name}/∂v", lines, results
