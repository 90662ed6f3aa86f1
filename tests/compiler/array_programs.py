"""Random programs on arrays of any shape, dtype and layout, for holding compiled code to eager code.

Each statement is drawn from a seed of its own, and kept if NumPy accepts it, so a failing program shrinks
by losing statements. The data are small multiples of 1/4, on which most arithmetic is exact in any order.
"""

import random
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

import autodiff.numpy as anp

_SHAPES = [(3, 4), (4, 4), (5, 17), (9, 9), (2, 35), (70, 1), (2, 3, 12), (0, 3), (2, 1, 2, 2, 1, 3, 3)]
_NAMES = "abcde"
_START = "a, b, c, d, e = x * p, y + 1, z.copy(), (x - 1)[::-1], p * p"
_CHOICES = {
    "op": ["+", "-", "*", "+", "*"],
    "compare": ["<", ">=", "==", "!="],
    "logic": ["&", "|", "^"],
    "f": ["abs", "negative", "square", "floor", "sign", "tanh", "isnan", "isfinite", "logical_not", "copy"],
    "g": ["maximum", "minimum", "add", "multiply", "logical_or"],
    "reduce": ["sum", "sum", "sum", "max", "min", "any", "argmax"],
    "axis": ["0", "-1", "1", "None", "(0, -1)"],
    "dtype": ["np.float32", "float", "float", "bool"],
    "number": ["0", "1", "-1", "2", "0.5", "-0.25", "1.0", "True", "np.float32(2)", "np.float64(1)"],
    "turns": ["2", "4", "5", "9"],
    "truth": ["True", "False"],
}
_PARTS = [":", ":", "1:", ":-1", "::-1", "::2", "1::2", "-2::-2", "0", "-1", "1", "None", "...", "2:2", ":1"]
_STATEMENTS = [
    # Elementwise work and broadcasting
    *["{a} = {b} {op} {c}", "{a} = {b}[{i}] {op} {c}[{j}]", "{a} = {b} {op} {c} {op} {d}"] * 2,
    *("{a} = {b} {op} {number}", "{a} = {number} {op} {b}", "{a} = {b} {op} p", "{a} = {b} / 4"),
    *("{a} = np.{f}({b})", "{a} = np.{g}({b}, {c})", "{a} = {b} ** 2", "{a} = {b} {op} table({b}.shape)"),
    *("{a} = {b} {compare} {c}", "{a} = ({b} > 0) {logic} ({c} < p)", "{a} = {b}.astype({dtype})"),
    *("{a} = np.where({b} {compare} {number}, {c}, {d})", "{a} = np.where({b} > 0, {number}, {c})"),
    *("{a} = x {op} {b}", "{a} = z[{i}] {op} y", "{a} = {b} {op} k[0]"),
    *("{a} = {b}[2:] - {b}[:-2] * {b}[1:-1]", "{a} = {b}.flatten(); {a} = {a}[1:] * {a}[:-1] + {a}[:0:-1]"),
    # Views and joins
    *("{a} = {b}[{i}]", "{a} = {b}[{i}]", "{a} = {b}.T", "{a} = np.swapaxes({b}, 0, -1)", "{a} = {b}"),
    *(
        "{a} = {b}.flatten()",
        "{a} = {b}.copy().reshape({b}.shape[::-1])",
        "{a} = {b}[k]",
        "{a} = {b}[..., k]",
    ),
    *("{a} = np.broadcast_to({b}, (2, *{b}.shape))", "{a} = np.roll({b}, {turns}, {axis})"),
    *("{a} = np.concatenate([{b}, {c}[{i}]], {axis})", "{a} = np.stack([{b}, {c}], {axis})"),
    # Writes
    *["{a}[{i}] = {b}[{j}]", "{a}[{i}] {op}= {b}[{j}]", "{a}[{i}] = {a}[{j}]", "{a}[{i}] += {a}[{j}]"] * 2,
    *("{a}[{i}] = {number}", "{a} {op}= {b}", "{a}[{a} > p] = {number}", "{a}[k] = {b}[{i}]", "{a}[k] += p"),
    *("{a} = anp.zeros({b}.shape); {a}[{i}] = {b}[{j}]", "{a}[...] = {a}.T", "{a}[...] = {a}"),
    # Reductions and products
    *["{a} = np.{reduce}({b}, axis={axis}, keepdims={truth})", "{a} = {b} @ {c}"] * 2,
    *("{a} = {b} - np.{reduce}({b} * {c}, axis={axis}, keepdims=True)", "{a} = {b}.T @ {b}"),
    *("{a} = {b} @ {c}[{i}]", "{a} = np.cumsum({b}, {axis})", "{a} = np.sum({b}[{b} > 0])"),
    # Branches
    *("{a} = {b} * 2.0 if np.sum({c}) > p else {b} * -0.5", "{a}[{i}] *= 2 if p > 0 else -1"),
    # Loops
    "for n in range({turns}): {a} = {a} * 0.5 + {b}",
    "for n in range({turns}): {a}, {b} = {b} - {a} * 0.5, {a}",
    "for n in range({turns}): {a} = np.roll({a}, 1, 0) - {a} * 0.5; {b} = {b} + np.sum({a}, {axis})",
    "for n in range({turns}): {a}[{i}] += {a}[{j}] * 0.5",
    "for n in range({turns}): {a}[n % len({a})] = {a}[n % 2] * 0.5 + {b}[n % len({b})]",
    "for n in range(1, {a}.shape[-1]): {a}[..., n] = {a}[..., n - 1] * 0.5 - {a}[..., n]",
    "for n in range(len({b})): {a} = {a} * 0.5 + np.{reduce}({b}[n] * {c})",
    "for n in range(min(20, {b}.size)): {a}, e = e * 0.5 + {b}.flatten()[n], {a} - e",
    "for n in range(12): e = e * 0.5 + p if np.sum(e) > 0 else e * 0.5 + n",
]


def _table(shape):
    return (np.arange(np.prod(shape, dtype=int)).reshape(shape) % 7 - 3) / 4


@dataclass(frozen=True)
class ArrayProgram:
    """``f(x, y, z, p, k)``, of floats `x`, `y` and `p`, an array `z` of any dtype, and indices `k`."""

    lines: tuple[str, ...]
    seed: int

    @property
    def source(self):
        return "\n    ".join(["def f(x, y, z, p, k):", _START, *self.lines, "return a, b, c, d, e"])

    def __repr__(self):
        return f"\n{self.source}\nwith seed {self.seed}"

    def function(self):
        namespace = {"np": np, "anp": anp, "table": _table}
        exec(self.source, namespace)
        return namespace["f"]

    def arguments(self, draw):
        """Arguments whose contents differ from draw to draw, and whose shapes, dtypes and layouts do not."""
        form, generator = random.Random(self.seed), np.random.default_rng([self.seed, draw])
        shape, is_special = form.choice(_SHAPES), form.random() < 0.3

        def array(shape, dtypes):
            dtype, values = np.dtype(form.choice(dtypes)), generator.integers(-6, 7, shape) / 4
            if is_special and draw and dtype.kind == "f" and values.size:
                values.flat[generator.integers(values.size)] = generator.choice([np.nan, np.inf, -np.inf])
            values = values.astype(dtype, order=form.choice("CCF"))
            return form.choice([values, values, values[::-1], np.repeat(values, 2, -1)[..., ::2]])

        x, y = array(shape, "dddf"), array(shape[-1:], "dddf")
        p = form.choice([float, np.float64, np.float32])(generator.integers(-4, 5) / 4)
        return x, y, array(shape, "ddf?l"), p, generator.integers(-2, 2, 3)

    def extended(self, seed):
        """This program with one more statement, if any of a few tries is valid."""
        choose = random.Random(seed)
        template = choose.choice(_STATEMENTS)
        for _ in range(12):
            fields = {name: choose.choice(options) for name, options in _CHOICES.items()}
            fields |= {name: choose.choice(_NAMES) for name in "abcd"}
            fields |= {name: ", ".join(choose.choices(_PARTS, k=choose.randint(1, 2))) for name in "ij"}
            longer = ArrayProgram((*self.lines, template.format_map(fields)), self.seed)
            args = self.arguments(0)
            for array in args[:3]:
                array.flags.writeable = False
            try:
                with np.errstate(all="ignore"):
                    results = longer.function()(*args)
            except (ValueError, TypeError, IndexError, AttributeError, ZeroDivisionError):
                continue
            if all(np.size(result) < 2000 and np.result_type(result).char in "df?l" for result in results):
                return longer
        return self


def build(seed, statement_seeds):
    program = ArrayProgram((), seed)
    for statement_seed in statement_seeds:
        program = program.extended(statement_seed)
    return program


def array_programs(length=12):
    seeds = st.integers(0, 2**32)
    return st.builds(build, seeds, st.lists(seeds, min_size=length // 3, max_size=length, unique=True))
