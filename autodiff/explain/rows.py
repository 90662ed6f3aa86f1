"""From the steps of a record to the rows of its trace, with their formulas, local derivatives and notes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from autodiff.core.backward import written_out
from autodiff.core.spaces import Array
from autodiff.core.tape import Entry
from autodiff.explain.annotated_tape import AnnotatedEntry, Constant
from autodiff.explain.evaluation_trace import Edge, Listing, Place, Row
from autodiff.explain.folding import fold
from autodiff.explain.notation import Text, call, constant, local_derivative
from autodiff.explain.recording import RecordedCall
from autodiff.explain.sources import locate_lines
from autodiff.explain.summaries import show
from autodiff.explain.text import counted, printable
from autodiff.primitives.kinds import Elementwise

WIDE = 8
"""An operation with more operands than this has one edge for each row that they come from."""

# What becomes of a value, as bits.
_RESULT, _BRANCH, _INTERNAL, _STEP, _STOP = 1, 2, 4, 8, 16
_OWN_NAME = re.compile(r"[^\W\d_]\w{0,15}")
KINKS = {
    "kink": "This is at a kink, where there is no derivative. The slope shown is a convention.",
    "tie": "This is a tie, where there is no derivative. How the slope is shared is a convention.",
    "jump": "This is at a jump, where there is no derivative. By convention the jump is ignored.",
    "boundary": "Both sides are equal, so a nearby input may branch the other way. The path taken counts.",
    "tied order": "This meets a tie, so a nearby input may give another order. The order taken counts.",
}


class Rows:
    """The rows of a record, and how they belong to its tape.

    Attributes
    ----------
    groups : the positions of the steps in each row
    row_of : the row of each slot
    names : the name of each slot's value
    """

    def __init__(self, record: RecordedCall) -> None:
        self.record, self.steps = record, record.tape.steps
        self.outputs = {slot for _, slot in record.outputs if slot is not None}
        self.groups = fold(self.steps, self.outputs)
        self.row_of = {
            slot: row
            for row, group in enumerate(self.groups)
            for step in self.steps[group.start : group.stop]
            if step.entry is not None
            for slot in (step.entry, *step.slots)
        }
        self.names = self._name_slots()
        self.listings, self.places = self._find_sources()
        self.input_notes = dict(self._why_no_derivative())
        self.rows = tuple(self._row(row, group) for row, group in enumerate(self.groups))

    def step(self, row: int) -> AnnotatedEntry | None:
        """The step of a row that is no fold."""
        group = self.groups[row]
        return self.steps[group.start] if len(group) == 1 else None

    def _name_slots(self) -> dict[int, str]:
        names, letter = dict(enumerate(self.record.inputs)), "v"
        while any(re.fullmatch(rf"{letter}\d+", name) for name in self.record.inputs):
            letter = "w" if letter == "v" else letter + "w"
        operations = [step for step in self.steps if step.operation and step.entry is not None]
        own = self._own_names(letter)
        for number, step in enumerate(operations, 1):
            names[step.entry] = name = own.get(step.entry, f"{letter}{number}")  # type: ignore[index, arg-type]
            for k, slot in enumerate(step.slots):
                names[slot] = name if len(step.slots) == 1 else f"{name}[{k}]"
        return names

    def _own_names(self, letter: str) -> dict[int, str]:
        """The user's names for slots, where a name means one value only: not the running sum of a loop."""
        # An expression's variables are those of its interpreter.
        seen = self.record.tape.variables if self.record.source is None else {}
        variables = {slot: name for slot, name in seen.items() if slot in self.row_of}
        if not variables:
            return {}
        uses = Counter(variables.values())
        taken = {re.split(r"\W", name)[0] for name in (self.record.name, *self.record.inputs)}
        taken.update(fixed.name for step in self.steps for fixed in step.constants if type(fixed) is Constant)
        return {
            slot: name
            for slot, name in variables.items()
            if uses[name] == 1 and name not in taken and _OWN_NAME.fullmatch(name)
            if not re.fullmatch(rf"{letter}\d+", name)
        }

    def _find_sources(self) -> tuple[tuple[Listing, ...], dict]:
        shown = [self.steps[group.start] for group in self.groups if len(group) == 1]
        lines = [(step.code, step.line) for step in shown if step.code]
        if self.record.source is None:
            return locate_lines(lines)
        text = printable(self.record.source, 2000)
        return (Listing("expression", 1, (text,)),), dict.fromkeys(lines, Place(0, 1, text))

    def _row(self, row: int, group: range) -> Row:
        steps = self.steps[group.start : group.stop]
        is_output = any(slot in self.outputs for step in steps for slot in step.slots)
        if len(steps) > 1:
            return self._fold(row, steps, is_output)
        (step,) = steps
        name = "" if step.entry is None else self.names[step.entry]
        if step.operation is None:
            notes = tuple(self.input_notes.get(step.entry, ()))  # type: ignore[arg-type]
            return Row("input", name, "", show(step.value), notes=notes, is_output=is_output)
        pairs = zip(step.parents, step.constants)
        operands = [_constant(fixed) if slot is None else Text(self.names[slot]) for slot, fixed in pairs]
        options = step.shown_options
        if np.isscalar(step.value):
            options.pop("axis", None)
        return Row(
            "operation" if name else "branch",
            name,
            call(step.operation, operands, options).text,
            show(step.value),
            self._edges(step, operands, options),
            self.places[step.code, step.line],
            (KINKS[step.kink],) if step.kink else (),
            is_output,
        )

    def _edges(self, step: AnnotatedEntry, operands: Sequence[Text], options: dict) -> tuple[Edge, ...]:
        tracked = [(k, slot) for k, slot in enumerate(step.parents) if slot is not None]
        if len(operands) > WIDE:
            return tuple(map(Edge, dict.fromkeys(self.row_of[slot] for _, slot in tracked)))
        if step.entry is None or step.rules is None:
            return tuple(Edge(self.row_of[slot]) for _, slot in tracked)
        tape, name = self.record.tape, self.names[step.entry]
        is_real = all(tape.space(slot).dtype.kind != "c" for _, slot in tracked)
        return tuple(
            Edge(
                self.row_of[slot],
                local_derivative(step.rules, k, name, operands, options, is_real),
                self._slope(step, tape.entries[step.entry], k),
                self.names[slot],
            )
            for k, slot in tracked
        )

    @np.errstate(all="ignore")
    def _slope(self, step: AnnotatedEntry, entry: Entry, position: int) -> str:
        """The value of a local derivative, where that is no matrix."""
        primitive, tape = entry.primitive, self.record.tape
        assert primitive is not None
        if isinstance(primitive, Elementwise):
            return show(primitive.partials[position](entry.out, *entry.args) * 1.0)  # type: ignore[misc]
        operand, out = tape.space(entry.parents[position]), tape.space(step.slots[0])  # type: ignore[arg-type]
        if len(step.slots) > 1 or out.ndim or "c" in (operand.dtype.kind, out.dtype.kind):
            return ""

        def pulled(g: Array) -> Array:
            g = [g] if type(entry.space) is int else g
            share = primitive.vjp(g, entry.out, entry.args, entry.options, entry.tracked)[position]
            return written_out(share, operand)

        try:
            slope = pulled(out.ones())
            # A user's rule need not be linear, and then it has no slope.
            is_linear = not primitive.opaque or np.allclose(pulled(out.ones() * -1024), -1024 * slope)
        except Exception:
            return ""  # the reverse pass reports it
        return show(slope) if is_linear else ""

    def _fold(self, row: int, steps: Sequence[AnnotatedEntry], is_output: bool) -> Row:
        names = [self.names[step.entry] for step in steps if step.entry is not None]
        what = counted(len(steps), "operation" if steps[0].operation else "input")
        formula = f"{what} folded" + (f": {names[0]} to {names[-1]}" if len(names) > 1 else "")
        parents = {self.row_of[slot] for step in steps for slot in step.parents if slot is not None}
        edges = tuple(map(Edge, sorted(parents - {row})))
        return Row("fold", "", formula, "", edges, None, notes_on_fold(steps), is_output)

    def _why_no_derivative(self) -> Iterator[tuple[int, list[str]]]:
        """A note for each input that steered a branch, or from which no derivative leads to the result."""
        fates: dict[int | None, int] = dict.fromkeys(self.outputs, _RESULT)
        for step in reversed(self.steps):
            own = 0
            for slot in step.slots:
                own |= fates.get(slot, 0)
            if step.operation is None:
                yield step.slots[0], _fate_notes(self.names[step.slots[0]], own)
            elif step.entry is None:
                own = _STOP if step.name == "stop_gradient" else _INTERNAL if step.is_internal else _BRANCH
            for position, parent in enumerate(step.parents):
                if parent is not None and own:
                    is_cut = own & _RESULT and _is_flat(step.rules, position)
                    fates[parent] = (own & ~_RESULT | _STEP if is_cut else own) | fates.get(parent, 0)


def notes_on_fold(steps: Sequence[AnnotatedEntry]) -> tuple[str, ...]:
    kinks = Counter(step.kink for step in steps if step.kink)
    return tuple(f"{counted(n, 'folded operation')} met a {kind}." for kind, n in kinks.items())


def _constant(fixed: object) -> Text:
    return constant(fixed.name or fixed.value if isinstance(fixed, Constant) else fixed)


@lru_cache(maxsize=256)
def _is_flat(rules: object, position: int) -> bool:
    return isinstance(rules, Elementwise) and rules.formula(position) == 0.0


def _fate_notes(name: str, fates: int) -> list[str]:
    if fates & _RESULT:
        also = "This input also steered a branch or a mask, which its derivative takes for a constant."
        return [also] if fates & _BRANCH else []
    if fates & (_BRANCH | _INTERNAL):
        return [
            f"{name} only steered a branch, so it gets no derivative, although the result may depend on it: "
            "a comparison gives True or False, which has no slope."
        ]
    if fates & _STEP:
        return [f"{name} gets no derivative, since a step function such as floor lies in the way."]
    if fates & _STOP:
        return [f"{name} gets no derivative, since stop_gradient lies in the way."]
    return [f"{name} gets no derivative, since no recorded operation leads from it to the result."]
