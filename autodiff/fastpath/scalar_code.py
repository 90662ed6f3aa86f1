"""Source code for primitives on real scalars. The same text runs under numba and in plain Python."""

import numpy as np

from autodiff.core.primitive import Primitive
from autodiff.primitives.formulas import Call, Formula, Symbol

_TEMPLATES = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "positive": "{0}",
    "conjugate": "{0}",
    "square": "{0} * {0}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}",
    "power": "math.pow({0}, {1})",
    **{name: f"math.{name}({{0}})" for name in ("sin", "cos", "sinh", "cosh", "exp", "log", "sqrt")},
    "chain": "0.0 if {0} == 0 or {1} == 0 else {0} * {1}",
    "inverse_length": "0.0 if {0} == 0 else 1.0 / {0}",
    "where": "{1} if {0} else {2}",
    "floor_divide": "{0} // {1}",  # numba takes np.floor_divide for floor(x / y), which is 10 for 1.0 and 0.1
}


class NoScalarCodeError(LookupError):
    """A formula uses a primitive that has no scalar form."""


def expression(primitive: Primitive, operands: list[str]) -> str:
    """One primitive applied to named values."""
    if primitive.name in _TEMPLATES:
        return _TEMPLATES[primitive.name].format(*operands)
    if isinstance(primitive.function, np.ufunc) and getattr(np, primitive.name, None) is primitive.function:
        return f"np.{primitive.name}({', '.join(operands)})"
    raise NoScalarCodeError(primitive.name)


def statements(formula: Formula, names: list[str], result: str) -> list[str]:
    """Lines that assign the value of a formula to `result`, where `names` are its symbols."""
    lines: list[str] = []
    known: dict[Formula, str] = {}

    def name(part: Formula) -> str:
        if isinstance(part, Symbol):
            return names[part.position]
        if not isinstance(part, Call):
            if isinstance(part, complex):
                raise NoScalarCodeError("a complex constant")
            return f"({float(part)!r})"
        if part not in known:
            text = expression(part.primitive, [name(operand) for operand in part.operands])
            known[part] = f"t{len(known)}"
            lines.append(f"{known[part]} = {text}")
        return known[part]

    last = name(formula)
    return [*lines, f"{result} = 1.0 * {last}"]
