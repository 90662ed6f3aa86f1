"""The commonest steps of adapted scalar code, each recorded on a `ScalarTape` in a single frame.

They make the same records as the operators of `Scalar`, and leave all but the plainest case to those. An
expression such as ``a + h * v`` is one step, with code that is generated for the types of its operands.
"""

from collections.abc import Callable, Sequence
from struct import Struct
from threading import get_ident
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.semantics import may_differ
from autodiff.fastpath.scalar_ops import EDGES, OPERATIONS, REALS
from autodiff.fastpath.scalar_tape import RECORD, UNTRACKED, Scalar
from autodiff.numpy.floats import float_class

Function = Callable[..., Any]

_Float, _pack, _ONE = float_class(Scalar), RECORD.pack, np.float64(1.0)
_CODES = {primitive.function: code for code, primitive in enumerate(OPERATIONS)}
_UFUNCS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
_PYTHONS = {_Float, float, int, bool}

TRACKED = frozenset({_Float, Scalar})
SYMBOLS = frozenset([*_UFUNCS, *[f"{symbol}=" for symbol in _UFUNCS]])

Expression = tuple[Any, ...] | None
"""An operator's symbol and its one or two operands, or None for a value. The values go from left to right."""

_START = """\
def step(hook, operands):
    [{values}] = operands
    if {misfits}:
        return dispatch(hook, operands)
"""
_PLAIN = """\
    {lines}
    return {result}
"""
_RECORDED = """\
    tape = {first}.progenitor
    if tape.thread != get_ident() or may_differ(){others}:
        return stepwise(operands)
    {lines}
    node, log = Result(), tape.sink
    end = -len(log)
    log += pack({fields})
    node.contents, node.progenitor, node.tag = {result}, tape, end - {size}
    return node
"""


class _Term(NamedTuple):
    """The source of a value and of its slot, and whether it is one of Python's numbers."""

    value: str
    slot: str | None
    is_pythons: bool


def quick_expression(
    expression: Expression, kinds: Sequence[type], dispatch: Function, stepwise: Function
) -> Function:
    """``step(hook, values)``, which evaluates an expression on values of these types in REALS or TRACKED.

    It leaves other types to `dispatch`, and special points and other threads to `stepwise`.
    """
    names = [f"x{k}" for k in range(len(kinds))]
    tracked = [name for name, kind in zip(names, kinds, strict=True) if kind in TRACKED]
    lines, records, rest = (
        [f"{name}_ = {name}.contents" for name in tracked],
        [],
        zip(names, kinds, strict=True),
    )

    def term(part: Expression, term: Function) -> _Term:
        if part is None:
            name, kind = next(rest)
            value, slot = (f"{name}_", f"{name}.tag") if kind in TRACKED else (name, None)
            return _Term(value, slot, kind in _PYTHONS)
        symbol, x = part[0].removesuffix("="), term(part[1], term)
        y = term(part[2], term) if len(part) == 3 else _Term("0.0", None, True)
        code, out, slot = _CODES[_UFUNCS[symbol] if len(part) == 3 else np.negative], f"t{len(lines)}", None
        if x.slot or y.slot:
            if OPERATIONS[code].watched:
                lines.append(f"if not ({x.value} and {y.value}): return stepwise(operands)")
            records.append(
                f"{code}, {x.slot or UNTRACKED}, {y.slot or UNTRACKED}, {out}, {x.value}, {y.value}"
            )
            slot = f"end - {len(records) * RECORD.size}"
        lines.append(f"{out} = {x.value} {symbol} {y.value}" if len(part) == 3 else f"{out} = -{x.value}")
        return _Term(out, slot, x.is_pythons and y.is_pythons)

    result = term(expression, term)  # passed, since a closure over itself would be a cycle
    scope: dict[str, Any] = {f"kind{k}": kind for k, kind in enumerate(kinds)}
    scope |= {"dispatch": dispatch, "stepwise": stepwise}
    scope |= {"__name__": __name__, "get_ident": get_ident, "may_differ": may_differ}
    scope |= {
        "Result": _Float if result.is_pythons else Scalar,
        "pack": Struct(RECORD.format * len(records)).pack,
    }
    source = _START + (_RECORDED if tracked else _PLAIN)
    parts = {
        "values": ", ".join(names),
        "misfits": " or ".join(f"type({name}) is not kind{k}" for k, name in enumerate(names)),
        "first": tracked and tracked[0],
        "others": "".join(f" or {name}.progenitor is not tape" for name in tracked[1:]),
        "lines": "\n    ".join(lines),
        "fields": ", ".join(records),
    }
    exec(source.format(**parts, result=result.value, size=len(records) * RECORD.size), scope)
    return scope["step"]


def quick_function(original: Function, ufunc: np.ufunc, otherwise: Function, keeps_class: bool) -> Function:
    """A function like `otherwise`, where Python's `original` of one number computes what `ufunc` does.

    Its result is a Python float, unless it `keeps_class` as `abs` does.
    """
    if ufunc not in _CODES:
        return otherwise
    code, watched = _CODES[ufunc], OPERATIONS[_CODES[ufunc]].watched

    def call(operand: Any, /, *rest: Any) -> Any:
        kind = type(operand)
        if rest or not (kind is _Float or kind is Scalar):
            return original(operand) if kind in REALS and not rest else otherwise(operand, *rest)
        tape, x = operand.progenitor, operand.contents
        if tape.thread != get_ident() or may_differ() or (watched and x in EDGES):
            return otherwise(operand)
        node = kind() if keeps_class else _Float()
        node.contents = out = _ONE * original(x)
        log = tape.sink
        log += _pack(code, operand.tag, UNTRACKED, out, x, 0.0)
        node.progenitor, node.tag = tape, -len(log)
        return node

    return call
