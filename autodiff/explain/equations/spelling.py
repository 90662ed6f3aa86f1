"""Formulas as NumPy code, which can be run as it stands."""

import re
from collections.abc import Callable
from typing import Any

from autodiff.explain import notation
from autodiff.explain.equations.expressions import Apply, Expression, Name, Number, is_number, name_of
from autodiff.explain.notation import ATOM, PRODUCT, SIGN, Text

ACCENTS = {"bar": "\N{COMBINING MACRON}", "dot": "\N{COMBINING DOT ABOVE}"}
REDUCTIONS = ("sum", "max", "min", "prod", "euclidean_norm", "p_norm")
_STEM = re.compile(r"(\w*)(.*)", re.DOTALL)


def plain(name: Name) -> str:
    return f"{name.text}_{name.version}" if name.version else name.text


def accented(name: Name) -> str:
    """A letter takes its bar or dot, as in ``W̄1``. A word takes a suffix, as in ``loss_bar``."""
    if not name.mark:
        return plain(name)
    stem, rest = _STEM.findall(plain(name))[0]
    if re.fullmatch(r"[^\W\d_]([\d_]\w*)?", stem):
        return stem[0] + ACCENTS[name.mark] + stem[1:] + rest
    return f"{stem}_{name.mark}{rest}"


def kept_axes(x: Apply) -> bool:
    """Whether a reshape only puts back the axes that a reduction took."""
    inner = x.operands[0]
    if name_of(x) != "reshape" or name_of(inner) not in REDUCTIONS:
        return False
    shape = inner.operands[0].shape
    return x.shape == tuple(1 if k in inner.options["axis"] else n for k, n in enumerate(shape))


def axes_of(x: Apply) -> Any:
    """The `axis` of a reduction as one would write it, which is None for all."""
    axes = x.options["axis"]
    return None if len(axes) == len(x.operands[0].shape) else axes[0] if len(axes) == 1 else axes


def spelled(x: Expression, name: Callable[[Name], str] = accented) -> str:
    return _Speller(name).text(x).text


class _Speller:
    def __init__(self, name: Callable[[Name], str]) -> None:
        self.name = name

    def text(self, x: Expression) -> Text:
        if type(x) is Name:
            return Text(self.name(x))
        if type(x) is Number:
            return notation.constant(x.value)
        if kept_axes(x):
            return self._reduction(x.operands[0], ", keepdims=True")
        name = name_of(x)
        if name in REDUCTIONS:
            return self._reduction(x, "")
        operands = [self.text(operand) for operand in x.operands]
        if x.operation == "part":
            return Text(f"{operands[0].text}[{operands[1].text}]")
        if name in ("multiply", "divide", "matmul"):
            left = name_of(x.operands[0])
            if operands[0].binding == PRODUCT and (left == "matmul") != (name == "matmul"):
                operands[0] = Text(operands[0].within(ATOM))
        if name == "negative" and name_of(x.operands[0]) in ("multiply", "divide", "matmul"):
            is_bracketed = operands[0].text.startswith(("(", "-"))  # it may be a truth, which has no negative
            return Text(f"-{operands[0].within(SIGN if is_bracketed else PRODUCT)}", PRODUCT)
        special = self._rearrangement(name, x, operands)
        return Text(special) if special else notation.call(x.operation, operands, x.options)

    def _reduction(self, x: Apply, more: str) -> Text:
        axis = "" if axes_of(x) is None else f", axis={axes_of(x)}"
        if name_of(x).endswith("_norm"):
            order = x.options.get("p", 2)
            function, axis = ("norm", axis) if order == 2 else ("vector_norm", f"{axis}, ord={order:g}")
            return Text(f"{function}({self.text(x.operands[0]).text}{axis}{more})")
        return Text(f"{name_of(x)}({self.text(x.operands[0]).text}{axis}{more})")

    def _rearrangement(self, name: str, x: Apply, operands: list[Text]) -> str:
        first, texts, options = operands[0], [operand.text for operand in operands], x.options
        before = x.operands[0].shape
        if name == "transpose":
            axes, count = options["axes"], len(before)
            if axes == (*range(count - 2), count - 1, count - 2):
                return first.within(ATOM) + (".T" if count == 2 else ".mT")
            return f"transpose({first.text}, {axes})"
        if name == "reshape":
            if len(before) == 1 and x.shape in ((*before, 1), (1, *before)):
                return first.within(ATOM) + ("[:, None]" if x.shape == (*before, 1) else "[None, :]")
            return f"reshape({first.text}, {x.shape})"
        if name == "broadcast":
            if is_number(x.operands[0], 0) or is_number(x.operands[0], 1):
                return f"{'ones' if x.operands[0].value else 'zeros'}({x.shape})"
            return f"broadcast_to({first.text}, {x.shape})"
        if name in ("put", "add_at") and not options.get("part"):
            place = notation.subscript(options["index"], texts[2:])
            return f"{'replaced' if name == 'put' else 'added'}({first.text}, s_[{place}], {texts[1]})"
        if name in ("stack", "concatenate"):
            return f"{name}([{', '.join(texts)}]" + (
                f", axis={options['axis']})" if options.get("axis") else ")"
            )
        if name == "einsum":
            return f"einsum({options['subscripts']!r}, {', '.join(texts)})"
        if name in ("length", "inverse_length", "logical_not"):
            return f"{'sqrt' if name == 'length' else name}({first.text})"
        return ""
