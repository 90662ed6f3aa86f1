"""The lines of a derivation: the given values, the program's equations, and those of its derivatives."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from autodiff.core.node import Node
from autodiff.core.spaces import Array
from autodiff.explain.annotated_tape import AnnotatedEntry
from autodiff.explain.equations.expressions import Apply, Expression, Mark, Name, Number, names_in
from autodiff.explain.equations.outline import Group, Outline, Part
from autodiff.explain.equations.rule_tracing import NoFormula, RuleTracer
from autodiff.explain.equations.spelling import plain, spelled
from autodiff.explain.equations.statements import Statement, Statements
from autodiff.explain.evaluation_trace import Mode, Place
from autodiff.explain.rows import KINKS, Rows, notes_on_fold
from autodiff.explain.sources import locate_lines
from autodiff.explain.summaries import SMALL, summarise
from autodiff.explain.text import counted, printable

MOST_INPUTS, MOST_LISTED, _LONGEST, _MOST_PIECES = 24, 6, 84, 12
_NOTATION = {
    "replaced": "replaced(a, s_[i], v) is a copy of a after a[i] = v.",
    "added": "added(a, s_[i], v) is a copy of a after np.add.at(a, i, v).",
    "inverse_length": "inverse_length(r) is 1 / r, and 0 where r is 0.",
}


@dataclass(frozen=True)
class Line:
    """One line of a derivation. Its strings may be the user's, so whoever draws it must escape them.

    Attributes
    ----------
    kind : an "equation" has a `formula`. A "fold" has `words` and `sources` in its place, and stands for
        the lines `inside`, if they are known. A "heading" stands over those.
    targets : what it defines, with the value that each has after this line. A test defines nothing.
    place : what is left of the sign, if that is only a part of the target
    function : the helper that a fold calls
    value : the result of a test
    group : the same for a fold of values and for the folds of their derivatives
    is_piece : whether it names a piece of a long formula
    """

    kind: Literal["given", "equation", "fold", "heading"]
    targets: Sequence[Name] = ()
    sign: str = "="
    formula: Expression = None
    words: str = ""
    sources: Sequence[Name] = ()
    inside: Sequence["Line"] = ()
    notes: Sequence[str] = ()
    source_line: Place | None = None
    place: Expression = None
    function: str = ""
    value: Any = None
    group: str = ""
    is_piece: bool = False


@dataclass
class Derivation:
    """All that the equations of one call show, in one mode.

    Attributes
    ----------
    results : the conclusions, each a name and the entries or a summary of them
    caveats : those of the remarks that say why the lines do not give the results
    """

    title: str
    mode: Mode
    given: list[Line]
    values: list[Line]
    derivatives: list[Line]
    heading: str
    results: list[tuple[str, Any]]
    remarks: list[str]
    caveats: list[str]


def every_line(lines: Sequence[Line], folded: bool = False) -> Iterator[tuple[int, Line]]:
    """Each line with its depth. Those within folds are left out unless `folded` is set."""
    for line in lines:
        yield 0, line
        if folded or line.kind == "heading":
            yield from ((depth + 1, inner) for depth, inner in every_line(line.inside, folded))


def legend(lines: Sequence[Line], is_page: bool) -> list[str]:
    """Sentences on the notation that these lines use."""
    shown = [line for _, line in every_line(lines, is_page)]
    text = " ".join(spelled(line.formula) for line in shown if line.formula)
    remarks = [sentence for word, sentence in _NOTATION.items() if re.search(rf"\b{word}\(", text)]
    if not is_page and any(line.group for line in shown):
        remarks.append('▸ marks a fold. To look inside, use .open("function") or .open(turn=3).')
    return remarks


class Deriver:
    """Writes the equations of an outline's values once, and from them those of either mode."""

    def __init__(self, rows: Rows, outline: Outline) -> None:
        self.rows, self.record, self.tape, self.outline = rows, rows.record, rows.record.tape, outline
        self.joiner = Statements(self.record)
        self.names, self.steps = self.joiner.names, self.tape.steps
        self.statements: dict[int, Statement] = {}
        self._last_use = {slot: k for k, step in enumerate(self.steps) for slot in step.parents}
        self._last_use |= {slot: len(self.steps) for _, slot in self.record.outputs}
        self._read_and_left: dict[Group, tuple[list[int], list[int]]] = {}
        self.shown = set(range(len(self.record.inputs))[:MOST_INPUTS])
        self.shown.update(slot for _, slot in self.record.outputs[:MOST_LISTED] if slot is not None)
        self.values = self._values(outline.parts)

    def read_and_left(self, group: Group) -> tuple[list[int], list[int]]:
        """The slots that a group reads from before it, and those that it leaves for later."""
        if group not in self._read_and_left:
            steps = self.steps[group.span.start : group.span.stop]
            made = {slot: None for step in steps for slot in step.slots}
            read = {slot: None for step in steps for slot in step.parents if slot is not None}
            left = [slot for slot in made if self._last_use.get(slot, -1) >= group.span.stop]
            self._read_and_left[group] = [slot for slot in read if slot not in made], left
        return self._read_and_left[group]

    def _values(self, parts: Sequence[Part]) -> list[Line]:
        self.statements |= self.joiner.join(parts)
        lines = []
        for part in parts:
            if isinstance(part, Group):
                lines.append(self._group_of_values(part))
            elif statement := self.statements.get(part):
                self.joiner.write(statement)
                last = statement.steps[-1]
                if last.is_idle_test and not statement.targets:
                    continue
                self.shown.update(last.slots, listed(statement.reads()))
                notes = list(dict.fromkeys(KINKS[step.kink] for step in statement.steps if step.kink))
                line = Line("equation", statement.targets, formula=statement.formula, notes=notes)
                if statement.formula is None:
                    words = f"{operation_name(last)} of {counted(len(last.parents), 'value')}"
                    sources = [self.names.of(slot) for slot in listed(statement.reads())]
                    line = replace(line, kind="fold", words=words, sources=sources)
                lines.append(replace(line, source_line=self.place(last), value=last.value))
        return lines

    def _group_of_values(self, group: Group) -> Line:
        inside = self._values(group.parts)
        if not group.is_folded:
            return Line("heading", words=group.title, inside=inside, function=group.function)
        read, left = self.read_and_left(group)
        self.shown.update(listed(read), listed(left))
        more = f", {len(left):,} results" if len(left) > MOST_LISTED else ""
        return Line(
            "fold",
            [self.names.of(slot) for slot in listed(left)],
            words=f"{group.title}, {counted(len(group.span), 'operation')} folded{more}",
            sources=[self.names.of(slot) for slot in listed(read)],
            inside=inside,
            notes=notes_on_fold(self.steps[group.span.start : group.span.stop]),
            function=group.function if len(read) <= MOST_LISTED else "",
            group=group.key,
        )

    def place(self, step: AnnotatedEntry) -> Place | None:
        if step.code is None or self.record.source is not None:
            return None
        key = step.code, step.line
        return self.rows.places.get(key) or locate_lines([key])[1].get(key)

    def given(self, lines: Sequence[Line], folded: bool) -> list[Line]:
        """The inputs, and the constants that these lines use."""
        given, inputs = [], self.record.inputs
        for slot, path in enumerate(inputs[:MOST_INPUTS]):
            name, notes = self.names.of(slot), self.rows.input_notes.get(slot, ())
            given.append(Line("given", [name], words="" if plain(name) == path else path, notes=notes))
        if len(inputs) > MOST_INPUTS:
            given.append(Line("fold", words=f"{counted(len(inputs) - MOST_INPUTS, 'more input')} folded"))
        formulas = [x for _, line in every_line(lines, folded) for x in (line.formula, line.place)]
        used = {name for formula in formulas for name in names_in(formula)}
        constants = [name for name in self.names.constants.values() if name in used]
        return given + [Line("given", [name], words="constant") for name in constants]

    def marked(self, slot: int, mark: Mark, vector: Array) -> Name:
        value = self.tape.space(slot).zeros()[()] if vector is None else vector
        return replace(self.names.of(slot), mark=mark, value=summarise(value, SMALL))

    def operands(self, tracer: RuleTracer, statement: Statement, step: AnnotatedEntry) -> tuple[Any, list]:
        """The result and the operands of a step, as its rule is to see them."""
        assert step.entry is not None
        entry, results = self.tape.entries[step.entry], [statement.results[slot] for slot in step.slots]
        # The rule may work out a plain number, but "/ 3" says more than "* 0.333333".
        args = [
            value if type(x) is Number and operation_name(step) != "divide" else tracer.follow(value, x)
            for value, x in zip(entry.args, statement.operands[step])
        ]
        is_several = type(entry.space) is int
        outs = list(map(tracer.follow, entry.out if is_several else [entry.out], results))
        tracer.operands = [x for x in (*outs, *args) if isinstance(x, Node)]
        return tuple(outs) if is_several else outs[0], args

    def shortened(self, lines: list[Line]) -> list[Line]:
        """Give names to pieces of formulas that are too long for a line."""
        pieces: list[Line] = []
        done: dict[Expression, Expression] = {}

        def shorten(x: Expression) -> Expression:
            if type(x) is not Apply:
                return x
            if x not in done:
                done[x] = Apply(x.operation, tuple(map(shorten, x.operands)), x.shape, x.options)
            while type(done[x]) is Apply and len(spelled(done[x])) > _LONGEST:
                operands = done[x].operands
                longest = max(operands, key=lambda a: len(spelled(a)) * (type(a) is Apply))
                if type(longest) is not Apply:
                    break
                if len(pieces) >= _MOST_PIECES:
                    raise NoFormula
                pieces.append(
                    Line("equation", [piece := Name("", longest.shape)], formula=longest, is_piece=True)
                )
                done.update({key: piece for key, value in done.items() if value is longest})
                done[x] = replace(done[x], operands=tuple(piece if a is longest else a for a in operands))
            return done[x]

        lines = [replace(line, formula=shorten(line.formula)) for line in lines]
        for line in pieces:
            object.__setattr__(line.targets[0], "text", self.names.fresh("t", (), None).text)
        return pieces + lines


def listed(slots: list[int]) -> list[int]:
    return slots if len(slots) <= MOST_LISTED else [*slots[: MOST_LISTED - 1], slots[-1]]


def operation_name(step: AnnotatedEntry) -> str:
    return printable(step.name, 40)
