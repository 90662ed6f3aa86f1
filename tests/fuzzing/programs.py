"""Random programs and their arguments. A seed gives one program, which plain NumPy has accepted."""

import random
import re
import warnings
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tests.fuzzing.grammar import BODIES, FANCY, FIELDS, PARTS, STATEMENTS
from tests.fuzzing.namespaces import PLAIN

_SHAPES = [(3,), (4,), (2, 3), (3, 3), (3, 4), (4, 4), (3, 1), (2, 3, 2), (6, 2), (13,), (5, 17), (12, 3)]
_UNPACK = "x, (y, [p]) = inputs['x'], inputs['rest']"
_START = {"a": "x * p", "b": "y + 1", "c": "np.sin(x)", "s": "y[0]", "t": "p", "m": "x.real > 0.137"}
_LAYOUTS = {
    "C": lambda x: x.copy(),
    "Fortran": lambda x: x.copy("F"),
    "reversed": lambda x: x[::-1].copy()[::-1],
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
}
_LARGEST_VALUE, _LARGEST_SIZE = 30, 300


def inputs_of(x, y, p):
    return {"x": x, "rest": (y, [p])}


def outputs_of(first, *rest):
    return {"first": first, "rest": list(rest)}


def leaves(tree):
    kind, found = type(tree), []
    if kind not in (dict, tuple, list):
        return [tree]
    for part in map(tree.get, sorted(tree)) if kind is dict else tree:
        found += leaves(part)
    return found


def noise(generator, shape, dtype):
    values = generator.uniform(-1.2, 1.2, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * generator.uniform(-1, 1, shape)
    return np.asarray(values).astype(dtype)[()]


@dataclass(frozen=True)
class Program:
    """``f(inputs, z, k, h)``, to be differentiated in `inputs`. `dtypes` are those of `x`, `y` and `z`."""

    lines: tuple[str, ...]
    shape: tuple[int, ...] = (3, 3)
    dtypes: str = "ddd"
    scalar: str = "float64"
    layout: str = "C"
    seed: int = 0

    @cached_property
    def source(self):
        """The statements, between the making and the returning of the variables that they name."""
        named = set(re.findall(r"\w+", "\n".join(self.lines)))
        first, *rest = [name for name in "abcst" if name in named] or ["a"]
        start = [f"{name} = {value}" for name, value in _START.items() if name in named | {first}]
        end = f"return {{'first': {first}, 'rest': [{', '.join(rest)}]}}"
        return "\n    ".join(["def f(inputs, z, k, h):", _UNPACK, *start, *self.lines, end])

    @cached_property
    def _code(self):
        return compile(self.source, "<random program>", "exec")

    def function(self, names):
        namespace = dict(names)
        exec(self._code, namespace)
        return namespace["f"]

    @cached_property
    def _points(self):
        generator, (x, y, z) = np.random.default_rng(self.seed), self.dtypes
        scalar = float if self.scalar == "float" else getattr(np, self.scalar)
        return [
            (
                noise(generator, self.shape, x),
                noise(generator, self.shape[-1:], y),
                scalar(generator.uniform(-1.2, 1.2)),
                (generator.integers(-3, 4, self.shape) / 2).astype(z),
                generator.integers(-2, 2, 3),
                generator.uniform(-1.2, 1.2),
            )
            for _ in range(2)
        ]

    def arguments(self, point, plain=False):
        """New arguments, at point 0 or 1. The two differ in contents, and not in shape, dtype or layout."""
        x, y, p, z, k, h = self._points[point]
        p = np.float64(p) if plain and type(p) is float else p  # as it computes when it is differentiated
        return inputs_of(_LAYOUTS[self.layout](x), y.copy(), p), z.copy(), k.copy(), h


def laid_out(values, model):
    """`values` with the strides of `model` on its last axes: those decide whether a reshape is a view."""
    strides = [stride // model.itemsize for stride in model.strides]
    strides = [2 * model.size] * (values.ndim - model.ndim) + strides
    room = np.empty(4 * values.size, values.dtype)[2 * values.size :]
    result = np.lib.stride_tricks.as_strided(room, values.shape, np.multiply(strides, values.itemsize))
    result[...] = values
    return result


class Rehearsal:
    """A program so far, run in plain NumPy at both points, which takes one more statement if it is valid."""

    _OPENING = compile("\n".join([_UNPACK, *map(" = ".join, _START.items())]), "<start>", "exec")

    def __init__(self, program):
        self.program, self.accepted = program, [self._OPENING]
        self._rewind()

    def _rewind(self):
        points = [self.program.arguments(point, plain=True) for point in (0, 1)]
        self.scopes = [PLAIN | dict(zip(("inputs", "z", "k", "h"), point)) for point in points]
        for scope in self.scopes:
            for code in self.accepted:
                exec(code, scope)

    def accepts(self, line):
        code = compile(line, "<statement>", "exec")
        try:
            for scope in self.scopes:
                exec(code, scope)
            if all(_is_tame(name, *[scope[name] for scope in self.scopes]) for name in "abcst"):
                self.accepted.append(code)
                return True
        except (ValueError, TypeError, IndexError, AttributeError, ArithmeticError, Warning):
            pass
        self._rewind()
        return False


def _is_tame(name, first, second):
    if type(first) is complex:  # as 0.5j * s is; it would yield to float32, which no tracked scalar does
        return False
    first, second = np.asarray(first), np.asarray(second)
    if (first.shape, first.dtype) != (second.shape, second.dtype) or first.dtype.char not in "fdFD":
        return False
    if first.size > _LARGEST_SIZE or (name in "st" and first.ndim):
        return False
    return not first.size or (abs(first).max() < _LARGEST_VALUE and abs(second).max() < _LARGEST_VALUE)


@contextmanager
def _strictly():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


def is_valid(program):
    with _strictly():
        return all(map(Rehearsal(program).accepts, program.lines))


class _Fields(dict):
    """Draws each field of a template when it is first asked for."""

    def __init__(self, choose, scope):
        self.choose, self.scope = choose, scope

    def __missing__(self, name):
        choose = self.choose
        if name == "element":
            return ", ".join(str(choose.randint(-2, 1)) for _ in np.shape(self.scope[self["b"]])) or "()"
        if name in "ij":
            word = ", ".join(choose.choices(PARTS, k=choose.choice([1, 1, 2])))
        elif name == "body":
            word = choose.choice(BODIES).format_map(self)
        else:
            word = choose.choice(FANCY if name == "fancy" else FIELDS[name])
        return self.setdefault(name, word)


def generate(seed):
    """The program of a seed. It draws on a few families of statements, so that those often meet."""
    choose = random.Random(seed)
    floats = choose.choice(["d", "d", "d", "d", "df", "f", "dD", "dfDF"])
    form = {
        "shape": choose.choice(_SHAPES),
        "dtypes": choose.choice(floats) + choose.choice(floats) + choose.choice("df?li"),
        "scalar": choose.choice(["float", "float64", "float32" if "f" in floats else "float"]),
        "layout": choose.choice(["C", "C", "C", *_LAYOUTS]),
        "seed": seed,
    }
    families, lines = choose.sample([*STATEMENTS, "views", "writes"], 4), []
    with _strictly():
        rehearsal = Rehearsal(Program((), **form))
        for _ in range(choose.randint(2, 6)):
            template = choose.choice(STATEMENTS[choose.choice(families)])
            tries = (template.format_map(_Fields(choose, rehearsal.scopes[0])) for _ in range(4))
            if line := next(filter(rehearsal.accepts, tries), None):
                lines.append(line)
    return Program(tuple(lines), **form)
