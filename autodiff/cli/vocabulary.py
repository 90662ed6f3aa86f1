"""The functions and constants that an expression may name, and advice on what it may not."""

import re
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from autodiff.cli.terminal import shortened
from autodiff.cli.tokens import QUOTES
from autodiff.transforms.arguments import Function

_LONGEST_PRODUCT = 16  # characters of a name such as 2pixy that are still taken apart


class Known(NamedTuple):
    """A function, and how many arguments it takes."""

    apply: Function
    least: int = 1
    most: float = 1


def _extreme(of_array: Function, of_pair: Function) -> Known:
    return Known(lambda *xs: reduce(of_pair, xs) if len(xs) > 1 else of_array(xs[0]), 1, np.inf)


_OF_ONE = (
    "sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh exp exp2 expm1 log2 log10 log1p "
    "sqrt cbrt square abs sign floor ceil radians degrees sum mean prod std var trace transpose"
)
FUNCTIONS = {
    **{name: Known(getattr(np, name)) for name in _OF_ONE.split()},
    **{name: Known(getattr(np, name), 2, 2) for name in ("arctan2", "hypot", "power", "dot", "outer")},
    **{name: Known(getattr(np, name), 2, 2) for name in ("maximum", "minimum", "logaddexp", "matmul")},
    **{name: Known(getattr(np.linalg, name)) for name in ("norm", "det", "inv")},
    "solve": Known(np.linalg.solve, 2, 2),
    "clip": Known(np.clip, 3, 3),
    "array": Known(lambda x: x),
    "ln": Known(np.log),
    "log": Known(lambda x, *base: np.log(x) / np.log(*base) if base else np.log(x), 1, 2),
    "max": _extreme(np.max, np.maximum),
    "min": _extreme(np.min, np.minimum),
    "sec": Known(lambda x: 1 / np.cos(x)),
    "csc": Known(lambda x: 1 / np.sin(x)),
    "cot": Known(lambda x: 1 / np.tan(x)),
    "relu": Known(lambda x: np.maximum(x, 0.0)),
    "sigmoid": Known(lambda x: np.exp(-np.logaddexp(0.0, -x))),  # 1 / (1 + exp(-x)) overflows
}
_ALIASES = {
    **{f"a{name[3:]}": name for name in FUNCTIONS if name.startswith("arc")},
    "pow": "power",
    "fabs": "abs",
    "absolute": "abs",
    "sgn": "sign",
    "log_2": "log2",
    "log_10": "log10",
}
_CONSTANTS = {"pi": np.pi, "Pi": np.pi, "PI": np.pi, "e": np.e}

_IN_A_FILE = "Write the function in Python, and give it as model.py:loss."
ADVICE_ON_SYMBOLS = {
    **dict.fromkeys("<>≤≥?", f"comparisons are not part of an expression. Use max, min or abs. {_IN_A_FILE}"),
    **dict.fromkeys(QUOTES + "′", "quotes and primes are not part of an expression. Leave them out."),
    **dict.fromkeys(")]}", "this closes nothing. Leave it out, or add the bracket that opens it."),
    "=": "an expression has no equals sign here, nor keyword arguments. Values follow it, as in 'x^2' x=1.",
    ",": "a comma cannot stand here. Write a decimal as 1.5, and an array as [1, 5].",
    ".": "a dot cannot stand here. Write x*y and x^2, which work entry by entry, and sum(x) for x.sum().",
    ":": "a colon cannot stand here. Divide with /, or name a function as model.py:loss.",
    "\\": "LaTeX is not read. Write sin(x), sqrt(x) and (a)/(b).",
    "°": "angles are in radians. Write radians(30), or 30*pi/180.",
    "%": "there is no remainder or percent. Write x - y*floor(x/y), or x/100.",
    "//": "write x/y to divide, or floor(x/y) to round down.",
    "!": f"there is no factorial. {_IN_A_FILE}",
    "\ufffd": "this is not part of an expression. Write numbers in plain digits, and a fraction as (1/2).",
}


def function_named(name: str) -> str | None:
    """The key in `FUNCTIONS` for a spelling such as ``np.sin``, ``Sin`` or ``asin``."""
    name = name.rpartition(".")[2].lower()
    name = _ALIASES.get(name, name)
    return name if name in FUNCTIONS else None


def constant_named(name: str) -> float | None:
    return _CONSTANTS.get(name.rpartition(".")[2])


def factors_of(name: str, variables: Collection[str]) -> list[str]:
    """The known names that `name` runs together, as ``xy`` and ``xsinx`` do. Itself, unless one way fits."""

    def is_known(part: str) -> bool:
        return part in variables or constant_named(part) is not None or function_named(part) is not None

    def splittings(rest: str) -> Iterator[list[str]]:
        if not rest:
            yield []
        for k in range(len(rest), 0, -1):
            if is_known(rest[:k]):
                yield from ([rest[:k], *others] for others in splittings(rest[k:]))

    if is_known(name) or len(name) > _LONGEST_PRODUCT or "." in name:
        return [name]
    ways = splittings(name)
    first = next(ways, [name])
    return first if next(ways, None) is None else [name]


def advice_on_name(name: str, variables: Mapping[str, Any], is_called: bool) -> str:
    """Why a name cannot be used, and what may have been meant."""
    name = shortened(name)
    namesakes = [other for other in [*variables, "e"] if other.lower() == name.lower()]
    numbered = re.fullmatch(r"(.+?)_?(\d+)(\w*)", name)
    stem, number, rest = numbered.groups() if numbered else ("", "", "")
    if namesakes:
        return f"{name} has no value, and capitals matter. Write {namesakes[0]}, or add {name}=1."
    if name.lower() == "lg" or stem == "log":
        return f"{name} is not known. Write log(x, {number or 10}) for that base, or ln(x)."
    if function_named(stem):
        return f"{name} is not known. Write {stem}({number}{rest or 'x'}) or {stem}({rest or 'x'})^{number}."
    if stem in variables and np.ndim(variables[stem]):
        return f"{name} has no value. Write {stem}[{number}] for an entry, counting from 0."
    if stem in variables:
        return f"{name} has no value. Write {stem}^{number} or {stem}*{number}, or add {name}=1."
    if is_called and len(name) == 1:
        return f"{name} is not a known function, and has no value. If it is a factor, add {name}=1."
    if is_called or "." in name:
        close = get_close_matches(name.rpartition(".")[2].lower(), FUNCTIONS, 1)
        guess = f"Did you mean {close[0]}?" if close else _IN_A_FILE
        return f"{name} is not a known function. {guess} See --help for the list."
    if name.isalpha() and 1 < len(name) <= 3 and any(letter in variables for letter in name):
        return f"{name} has no value. Add {name}=1, or write {'*'.join(name)} and give each factor a value."
    close = get_close_matches(name, variables, 1)
    guess = f" Did you mean {close[0]}?" if close else ""
    return f"{name} has no value.{guess} Give it one after the expression, as in {name}=1."
