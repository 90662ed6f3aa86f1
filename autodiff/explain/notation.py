"""Operations and their local derivatives as formulas. The derivatives come from tracing the rules."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.primitive import Primitive
from autodiff.explain.summaries import show
from autodiff.explain.text import printable
from autodiff.numpy.discrete import arguments_of
from autodiff.primitives.formulas import Call, Formula, Symbol
from autodiff.primitives.indexing import fill
from autodiff.primitives.kinds import Elementwise, Linear, Multilinear

COMPARE, SUM, PRODUCT, SIGN, POWER, ATOM = range(6)
_SIGNS = {
    COMPARE: "less < less_equal <= greater > greater_equal >= equal == not_equal !=",
    SUM: "add + subtract -",
    PRODUCT: "multiply * chain * divide / floor_divide // remainder % matmul @",
    POWER: "power **",
}
OPERATORS = {
    name: (sign, binding)
    for binding, pairs in _SIGNS.items()
    for name, sign in zip(pairs.split()[::2], pairs.split()[1::2])
}
_NAMES = {"absolute": "abs", "conjugate": "conj", "length": "sqrt", "logical_not": "not"}
_MOST_OPERANDS, _LONGEST = 6, 48


class Text(NamedTuple):
    """A piece of a formula, how tightly it binds, and its value if it is a known number."""

    text: str
    binding: int = ATOM
    number: Any = None

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def constant(value: Any) -> Text:
    """A constant operand, from its name or a summary of it."""
    if isinstance(value, str):
        return Text(value)
    text = show(value)
    if isinstance(value, float) and float(text) != value and len(exact := repr(float(value))) <= 12:
        text = exact
    if not isinstance(value, (int, float, complex, np.generic)):
        return Text(text)
    return Text(text, SUM if "j" in text else SIGN if text[0] == "-" else ATOM, value)


def call(operation: Primitive | str, operands: Sequence[Text], options: dict[str, Any]) -> Text:
    """An operation as Python would spell it."""
    texts = [operand.text for operand in operands]
    if isinstance(operation, str):
        return Text(f"{printable(operation.removesuffix('()'), 40)}({texts[0]})")
    name = printable(operation.name, 40)
    if not operation.opaque:
        if name in OPERATORS:
            (sign, binding), (left, right) = OPERATORS[name], operands
            if binding == POWER:
                return Text(f"{left.within(ATOM)}**{right.within(SIGN)}", binding)
            return Text(f"{left.within(max(binding, SUM))} {sign} {right.within(binding + 1)}", binding)
        if name == "negative":
            return Text(f"-{operands[0].within(POWER)}", SIGN)
        if name == "inverse_length":
            return Text(f"1 / {operands[0].within(SIGN)}", PRODUCT)
        if name == "square":
            return Text(f"{operands[0].within(ATOM)}**2", POWER)
        if name == "take":
            return Text(f"{operands[0].within(ATOM)}[{subscript(options['index'], texts[1:])}]")
        if name in ("put", "add_at"):
            place, sign = subscript(options["index"], texts[2:]), "=" if name == "put" else "+="
            return Text(f"{texts[0]} with [{place}] {sign} {texts[1]}", COMPARE)
        name = _NAMES.get(name, name).removeprefix("special_")
    positional, shown = arguments_of(operands, {} if operation.opaque else options)
    texts = list(map(_option, positional))
    if len(texts) > _MOST_OPERANDS:
        texts = [*texts[:2], "…", texts[-1]]
    texts += [f"{key}={_option(value)}" for key, value in shown.items()]
    return Text(f"{name}({', '.join(texts)})")


def _option(value: Any) -> str:
    if isinstance(value, Text):
        return value.text
    return printable(str(value[0] if type(value) is tuple and len(value) == 1 else value), 30)


def subscript(index: tuple, arrays: Sequence[str]) -> str:
    def part(item: Any) -> str:
        if type(item) is not slice:
            return "..." if item is ... else str(item)
        ends = [item.start, item.stop] + [item.step] * (item.step not in (None, 1))
        return ":".join("" if end is None else str(end) for end in ends)

    return ", ".join(map(part, fill(index, arrays))) or "()"


def local_derivative(
    primitive: Primitive, position: int, out: str, operands: Sequence[Text], options: dict, is_real: bool
) -> str:
    """The derivative by one operand: a partial, or a linear map in which a dot stands for the change."""
    if isinstance(primitive, Elementwise):
        text = _written(primitive.formula(position), [Text(out), *operands], is_real).text
        if len(text) <= _LONGEST:
            return text
        prime = "′" if len(operands) == 1 else f"′{position + 1}"
        name = primitive.name.removeprefix("special_")
        return f"{name}{prime}({', '.join(operand.text for operand in operands)})"
    if isinstance(primitive, (Linear, Multilinear)):
        held = (primitive.operands or len(operands)) if isinstance(primitive, Linear) else 0
        changes = [Text("0")] * held + list(operands[held:])
        changes[position] = Text("·")
        return call(primitive, changes, options).text
    return ""


def _written(formula: Formula, symbols: Sequence[Text], is_real: bool) -> Text:
    """A traced partial, less the steps that matter only to signed zeros, complex values and dtypes."""
    if isinstance(formula, Symbol):
        return symbols[formula.position]
    if not isinstance(formula, Call):
        return constant(formula)
    name, options = formula.primitive.name, dict(formula.options)
    operands = [_written(operand, symbols, is_real) for operand in formula.operands]
    numbers = [operand.number for operand in operands]
    if all(number is not None for number in numbers):
        with np.errstate(all="ignore"):
            folded = formula.primitive(*numbers, **options)
        # log(2) says more than 0.693147, but 1 says more than 2 - 1.
        if name in OPERATORS or name == "negative":
            return constant(folded)
    if name in ("cast", "copy") or (name == "conjugate" and is_real):
        return operands[0]
    if (name in ("add", "subtract") and numbers[1] == 0) or (name == "power" and numbers[1] == 1):
        return operands[0]
    if name in ("multiply", "chain") and 1 in numbers:
        return operands[1 - numbers.index(1)]
    if name == "subtract" and isinstance(numbers[1], float) and numbers[1] < 0:
        return Text(f"{operands[0].within(SUM)} + {show(-numbers[1])}", SUM)
    return call(formula.primitive, operands, options)
