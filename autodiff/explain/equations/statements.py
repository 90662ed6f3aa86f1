"""From operations to the user's statements: ``h = x @ W + b`` is one equation, with the user's names."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autodiff.core.primitive import NUMBERS
from autodiff.core.spaces import Array, Space
from autodiff.explain.annotated_tape import AnnotatedEntry, Constant
from autodiff.explain.equations.expressions import Apply, Expression, Name, Number, spread, tidied
from autodiff.explain.equations.outline import Part
from autodiff.explain.recording import RecordedCall
from autodiff.explain.rows import WIDE
from autodiff.explain.summaries import SMALL, Summary, shape_of, summarise
from autodiff.explain.text import printable
from autodiff.primitives.kinds import Elementwise

_MOST_JOINED = 7  # operations in one equation
_VIEWS = ("take", "transpose", "reshape", "copy", "cast")


def _input_names(paths: Sequence[str], variables: dict[int, str]) -> dict[int, str]:
    """An input goes by its parameter, or by its key, as ``params['W1']`` does, unless that is ambiguous."""
    keys = [re.sub(r".*(?:\['(\w+)'\]|\.(\w+))$", r"\1\2", path) for path in paths]
    uses = Counter([*keys, *[name for slot, name in variables.items() if slot >= len(paths)]])
    return {
        slot: key
        for slot, (key, path) in enumerate(zip(keys, paths))
        if key.isidentifier() and (key == path or uses[key] == 1)
    }


class Names:
    """The name of each slot and of each constant array. No two values share one.

    Attributes
    ----------
    constants : those that have been named so far
    """

    def __init__(self, record: RecordedCall) -> None:
        self.record, tape = record, record.tape
        operations = [step for step in tape.steps if step.entry is not None]
        self.makers = {slot: step for step in operations for slot in step.slots}
        self._numbers = {step: n for n, step in enumerate(operations, 1 - len(record.inputs))}
        variables = {s: v for s, v in tape.variables.items() if s in self.makers and v.strip("_")}
        variables |= _input_names(record.inputs, variables)
        own = {slot for slot, name in enumerate(record.inputs) if variables.get(slot) == name}
        if len(record.outputs) == 1 and (result := record.outputs[0][1]) is not None:
            is_taken = not record.name.isidentifier() or record.name in {*vars(np), *vars(np.linalg)}
            variables.setdefault(result, "f" if is_taken else record.name)
        uses, seen = Counter(variables.values()), Counter[str]()
        self._taken = {*uses, *(re.split(r"\W", name)[0] for name in record.inputs)}
        containers = {re.split(r"\W", name)[0] for name in record.inputs if not name.isidentifier()}
        self.variables: dict[int, tuple[str, int]] = {}
        for slot, name in sorted(variables.items()):
            is_unique = slot in own or (uses[name] == 1 and name not in containers)
            seen[name] += not is_unique
            while not is_unique and f"{name}_{seen[name]}" in uses:
                seen[name] += 1
            self.variables[slot] = printable(name, 40), 0 if is_unique else seen[name]
        self._slots: dict[int, Name] = {}
        self.constants: dict[Any, Name] = {}
        self.masks: dict[AnnotatedEntry, Name] = {}

    def of(self, slot: int) -> Name:
        if slot not in self._slots:
            step = self.makers[slot]
            several, k = len(step.slots) > 1 or step.entry != slot, step.slots.index(slot)
            if slot in self.variables:
                text, version = self.variables[slot]
            elif step.operation is None:
                text, version = self.record.inputs[slot], 0
            else:
                text, version = self._free(f"v{self._numbers[step]}" + "abcdefgh"[k % 8] * several), 0
            value = step.value[k] if type(step.value) is tuple else step.value
            self._slots[slot] = Name(text, self.record.tape.space(slot).shape, value, version)
        return self._slots[slot]

    def _free(self, text: str) -> str:
        while text in self._taken:
            text += "_"
        self._taken.add(text)
        return text

    def fresh(self, stem: str, shape: tuple[int, ...], value: Any, is_numbered: bool = True) -> Name:
        """A name of ours such as c1, or the user's own with a number if it is in use."""
        if is_numbered or stem in self._taken:
            stem = next(text for n in range(1, 10**6) if (text := f"{stem}{n}") not in self._taken)
        return Name(self._free(stem), shape, value)

    def constant(self, fixed: Constant | Array) -> Expression:
        """The formula of a value that the tape does not follow."""
        if type(fixed) in NUMBERS:
            return Number(fixed)
        if not isinstance(fixed, Constant):
            fixed = Constant("", summarise(fixed, SMALL), id(fixed), None)
        if fixed.maker in self.masks:
            return self.masks[fixed.maker]
        value = fixed.value
        key: int | bytes = fixed.identity
        shape = shape_of(value)
        if isinstance(value, Summary):
            is_uniform = value.low is not None and value.low == value.high and not value.nans
            if is_uniform and value.space.dtype.kind != "c":
                return spread(Number(value.low), shape)
        else:
            value = np.asarray(value)
            if not fixed.name and value.size and np.all(value == value.flat[0]):
                return spread(Number(value.flat[0]), shape)
            if not fixed.name and value.dtype.kind == "i" and np.array_equal(value, np.arange(value.size)):
                return Apply("arange", (Number(value.size),), shape)
            key = value.tobytes()
        if (fixed.name, shape, key) not in self.constants:
            self.constants[fixed.name, shape, key] = self.fresh(
                fixed.name or "c", shape, value, not fixed.name
            )
        return self.constants[fixed.name, shape, key]


@dataclass(eq=False)
class Statement:
    """One equation. Its last step gives the `targets`, and the others are temporaries that are written in.

    Attributes
    ----------
    operands, results : the formulas of each step's operands, and of each slot that is filled
    formula : None for an operation with too many operands to write
    """

    steps: list[AnnotatedEntry]
    targets: list[Name] = field(default_factory=list)
    formula: Expression = None
    operands: dict[AnnotatedEntry, list[Expression]] = field(default_factory=dict)
    results: dict[int, Expression] = field(default_factory=dict)

    def reads(self) -> list[int]:
        """The slots from outside that it uses."""
        made = {slot for step in self.steps for slot in step.slots}
        parents = [slot for step in self.steps for slot in step.parents]
        return [slot for slot in dict.fromkeys(parents) if slot is not None and slot not in made]


class Statements:
    """Joins the steps of a record into statements."""

    def __init__(self, record: RecordedCall) -> None:
        self.record, self.steps, self.names = record, record.tape.steps, Names(record)
        self.uses = Counter(slot for step in self.steps for slot in step.parents)
        self.uses.update(2 * [slot for _, slot in record.outputs])
        constants = (fixed for step in self.steps for fixed in step.constants if type(fixed) is Constant)
        self._masks = {fixed.maker: fixed for fixed in constants if fixed.maker}

    def join(self, parts: Sequence[Part]) -> dict[int, Statement]:
        """The statements among these parts, each by the position of its last step."""
        found: dict[int, Statement] = {}
        unnamed: dict[int | None, int] = {}
        for position in [part for part in parts if isinstance(part, int)]:
            step, joined = self.steps[position], list[AnnotatedEntry]()
            for k, slot in enumerate(step.parents):
                if slot in unnamed and self._can_join(found[unnamed[slot]].steps, step, k, len(joined)):
                    joined += found.pop(unnamed[slot]).steps
            found[position] = Statement([*joined, step])
            if list(step.slots) == [step.entry] and self.uses[step.entry] == 1:
                unnamed |= {} if step.entry in self.names.variables else {step.entry: position}
        return found

    def _can_join(self, inner: list[AnnotatedEntry], user: AnnotatedEntry, position: int, count: int) -> bool:
        """Whether a temporary can go without a name. It needs one if a rule would repeat much of it."""
        if len(inner) + count >= _MOST_JOINED or len(user.parents) > WIDE or len(inner[-1].parents) > WIDE:
            return False
        if user.entry is None:
            return user not in self._masks and len(inner) == 1 and inner[0].name in _VIEWS
        if user.name in ("take", "put", "add_at") and position == 0:
            return False
        entries, work = self.record.tape.entries, [step for step in inner if step.name not in _VIEWS]
        if not isinstance(entries[user.entry].args[position], Space):
            return not work or (len(work) == 1 and isinstance(work[0].operation, Elementwise))
        return len(work) <= 1 or isinstance(entries[inner[-1].slots[0]].out, Space)

    def write(self, statement: Statement) -> None:
        """Fill in the names and formulas. Statements are written in the order in which they ran."""
        names, last = self.names, statement.steps[-1]
        statement.targets = [names.of(slot) for slot in last.slots]
        if len(last.parents) > WIDE:
            return
        for step in statement.steps:
            operands = statement.operands[step] = [
                names.constant(fixed) if slot is None else statement.results.get(slot) or names.of(slot)
                for slot, fixed in zip(step.parents, step.constants)
            ]
            assert step.operation is not None
            formula = Apply(step.operation, tuple(operands), shape_of(step.value), step.shown_options)
            statement.formula = tidied(formula)
            statement.results |= dict.fromkeys(step.slots, statement.formula)
        statement.results |= dict(zip(last.slots, statement.targets))
        if last in self._masks:
            name = self._masks[last].name
            names.masks[last] = names.fresh(name or "c", statement.formula.shape, last.value, not name)
            statement.targets = [names.masks[last]]
