"""Random programs that mix scalars and arrays, for holding a fast engine to the reference passes.

A program is Python source for ``f(x, p)``, where `x` is an array of `SIZE` numbers and `p` a scalar. It
returns a scalar. Every statement is valid whatever the values are, so a failing case shrinks well.
"""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

import autodiff as ad
import autodiff.numpy as anp
from autodiff.fastpath.scalar_ops import OPERATIONS

SIZE = 4
UNARY = [operation.name for operation in OPERATIONS if len(operation.partials) == 1]
BINARY = [operation.name for operation in OPERATIONS if len(operation.partials) == 2]
SPECIAL = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan]

_SCALARS, _ARRAYS = ("p", "q", "r"), ("x", "y", "z")
_FIELDS = {
    **dict.fromkeys("stu", st.sampled_from(_SCALARS)),
    **dict.fromkeys("abc", st.sampled_from(_ARRAYS)),
    **dict.fromkeys("ij", st.integers(-SIZE, SIZE - 1)),
    "op": st.sampled_from(["+", "-", "*", "/", "*", "+", "**"]),
    "f": st.sampled_from(UNARY),
    "g": st.sampled_from(BINARY),
}
_STATEMENTS = [
    # Scalars
    *("{s} = {t} {op} {u}", "{s} = {t} {op} {k}", "{s} = {k} {op} {t}", "{s} {op}= {t}", "{s} = -abs({t})"),
    *("{s} = np.{f}({t})", "{s} = np.{g}({t}, {u})", "{s} = np.{g}({k}, {t})", "{s} = np.{g}({t}, {k})"),
    "for n in range(3): {s} = {s} * {t} + {a}[n]",
    # Elements
    *("{s} = {a}[{i}] {op} {t}", "{s} += {a}[{i}] * {b}[{j}]", "{a}[{i}] = {s}", "{a}[{i}] = {k}"),
    *("{a}[{i}] {op}= {s}", "{s} = {s} + {a}.reshape(2, 2).T[{i} % 2, {j} % 2]"),
    # Arrays
    *("{a} = {b} {op} {s}", "{a} = {b} {op} {c}", "{a} = np.{f}({b})", "{a} += {s}", "{a} = {b}[::-1]"),
    *("{a}[1:] = {b}[:-1]", "{s} = {s} + np.sum({a})", "{a} = {b}[[{i}, {j}, {i}, 0]]"),
    "{a} = anp.array([{s}, {t}, {k}, {u}])",
    # Branches
    *("{s} = {t} * {u} if {t} > {u} else {t} - {s}", "if {a}[{i}] < {s}: {b}[{j}] = {t} * {u}"),
    *("{s} = np.where({t} > 0, {u}, {s})[()]", "{a}[{b} > {s}] = {t}"),
]
_RESULTS = ["p + q + r + np.sum(x + y + z)", "p * q + r + y[0] + z[1]", "p + q * r", "np.sum(y * z) * q"]


@dataclass(frozen=True)
class Program:
    """The source of a function, and a point to call it at."""

    source: str
    x: tuple[float, ...]
    p: float

    def __repr__(self):
        return f"\n{self.source}\nat x = {self.x}, p = {self.p}"

    def function(self):
        namespace = {"np": np, "anp": anp, "ad": ad, "inf": np.inf, "nan": np.nan}
        exec(self.source, namespace)
        return namespace["f"]

    def arguments(self):
        return np.array(self.x), np.float64(self.p)


@st.composite
def programs(draw, special=False, length=14):
    """Programs of up to `length` statements. With `special`, zeros, infinities and NaN are among the data."""
    # Hypothesis's own floats favour the huge and the tiny, where rounding would decide the comparison.
    numbers = st.integers(-40, 90).map(lambda n: n / 47 + 0.013)
    numbers = st.one_of(numbers, st.sampled_from(SPECIAL)) if special else numbers
    fields = _FIELDS | {"k": st.one_of(numbers, st.integers(0, 3)).map(lambda k: f"({k})")}

    class Drawn(dict):
        def __missing__(self, name):
            return self.setdefault(name, draw(fields[name]))

    templates = draw(st.lists(st.sampled_from(_STATEMENTS), min_size=3, max_size=length))
    lines = ["def f(x, p):", "q, r, y, z = x[0] * p, x[1] + p, x * p, anp.ones(x.shape)"]
    lines += [template.format_map(Drawn()) for template in templates]
    lines.append(f"return {draw(st.sampled_from(_RESULTS))}")
    return Program("\n    ".join(lines), draw(st.tuples(*[numbers] * SIZE)), draw(numbers))
