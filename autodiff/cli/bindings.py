"""Reading the ``x=1 y=[2,3]`` that follow a function, however the shell has cut them into words."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.cli.errors import UsageError
from autodiff.cli.grammar import parse
from autodiff.cli.terminal import shortened
from autodiff.cli.tokens import QUOTES, Source, Token, plain
from autodiff.cli.values import read_value

_NAME = re.compile(rf"(?<![^\s,;，])[{QUOTES}]?([^\W\d]\w*)\s*[=＝]")
_FILE = re.compile(r"(?!.*\b(?:np|numpy|math)\.pi$).*\.[a-z]{2}\w*$", re.IGNORECASE | re.DOTALL)
_DECIMAL_COMMA = re.compile(r"[+-]?(\d+|\d{1,3}(\.\d{3})+),\d+([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_PADDING = QUOTES + " \t\r\n\u00a0\u202f\u200b\ufeff"
_SEPARATORS = ",;，"
_COMMAS = "Write a decimal as 1.5 and a thousand as 1000, and part entries by commas."
_DOUBTS = {
    r"\d(,)0\d": _COMMAS,
    r"^\[-?\d+(,)\d+(?:[,;]\s+-?\d+,\d+)+\]$": _COMMAS,
    # [1 -2] and [0 pi], as NumPy and MATLAB write arrays, must not become a difference and a product.
    r"[\w.)\]]\s+([\w.(\[√]|[-+\u2212\u2013](?![\d.]+j)(?=\S))": "Part entries by commas, or drop the space.",
}


def is_binding(word: str) -> bool:
    return _NAME.match(word) is not None


def read_bindings(words: Sequence[str]) -> dict[str, Any]:
    """The value of each name, in the order given."""
    stray, *parts = _NAME.split(" ".join(word.strip() for word in words))
    if stray := stray.strip(_PADDING + _SEPARATORS):
        raise UsageError(
            f"'{shortened(stray)}' is not NAME=VALUE. The expression comes first, in quotes, and then its "
            'values, as in "x * y" x=1 y=2.'
        )
    values: dict[str, Any] = {}
    for typed, text in zip(parts[::2], parts[1::2]):
        name = "".join(map(plain, typed))
        if name in values:
            raise UsageError(f"{shortened(name)} is given twice. Keep one, or write an array as x=[1,2].")
        values[name] = _read(shortened(name), text.lstrip(_PADDING).rstrip(_PADDING + _SEPARATORS))
    return values


def _read(name: str, text: str) -> Any:
    if not text:
        raise UsageError(f"{name}= has no value. Write {name}=1.5, or {name}=[1,2] for an array.")
    if _FILE.match(text):
        return read_value(text)
    source = Source(text, f"the value of {name}")
    _refuse_ambiguity(name, source)
    if "/" not in text and "\\" not in text:
        try:
            return read_value(text)  # plain numbers, which may be complex or more than the grammar's limit
        except UsageError:
            pass
    with np.errstate(all="ignore"):
        value = parse(source, {}, is_value=True).evaluate({})
    if not np.all(np.isfinite(value)):
        raise UsageError(f"{name}={shortened(text)} is not finite. A derivative needs a finite point.")
    return value


def _refuse_ambiguity(name: str, source: Source) -> None:
    text = "".join(plain(c) if not c.isdigit() else c for c in source.text)
    if _DECIMAL_COMMA.fullmatch(text) or _THOUSANDS.fullmatch(text):
        numbers = [text.replace(".", "").replace(",", ".")] if _DECIMAL_COMMA.fullmatch(text) else []
        numbers += [text.replace(",", "")] if _THOUSANDS.fullmatch(text) else []
        spellings = " or ".join(f"{name}={shortened(number)}" for number in numbers)
        array = "" if re.search(r",0\d", text) else f", or {name}=[{shortened(text)}] for an array"
        raise UsageError(f"{name}={shortened(text)} is ambiguous. Write {spellings} for one number{array}.")
    for pattern, advice in _DOUBTS.items():
        if match := re.search(pattern, source.text):
            raise source.error(Token("symbol", match[1], *match.span(1)), f"this is ambiguous. {advice}")
