"""Tables of cases, each a line of NumPy code that is its own name, and the arrays that they run on."""

import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as anp
from tests.oracles import check

_generator = np.random.default_rng(0)
_SHAPES = {"s": (), "v": (4,), "w": (3,), "m": (3, 4), "t": (2, 3, 4), "e": (0, 3), "u": (1, 3, 1)}
ARRAYS = {name: _generator.standard_normal(shape) for name, shape in _SHAPES.items()} | {
    "z": _generator.standard_normal((2, 3)) + 1j * _generator.standard_normal((2, 3)),
    "h": _generator.standard_normal(4).astype(np.float32),
}
"""Scalar, two vectors, matrix, tensor, empty, unit axes, complex and single precision."""


def table(text):
    """Parametrise a test's `case` over the lines of `text`, or the parts of them between bars."""
    cases = [case.strip() for line in text.splitlines() for case in line.split(" | ") if case.strip()]
    return pytest.mark.parametrize("case", cases)


def program(case):
    """A case as a function of the `ARRAYS` that it names, and those arrays. It ends with its result."""
    names = [name for name in compile(case, "<case>", "exec").co_names if name in ARRAYS]
    *statements, result = case.split("; ")

    def f(*args):
        scope = {"np": np, "anp": anp, **dict(zip(names, args, strict=True))}
        exec("\n".join(statements), scope)
        return eval(result, scope)

    return f, tuple(ARRAYS[name].copy() for name in names)


def check_case(case):
    """Values and derivatives must be those of plain NumPy and finite differences."""
    f, args = program(case)
    check(f, *args)


def while_tracked(case, action):
    """Call ``action(f, args)`` on a case's tracked arrays, once in each mode."""
    f, args = program(case)

    def body(*xs):
        action(f, xs)
        return sum(np.sum(x) for x in xs)

    ad.vjp(body, args)
    ad.jvp(body, program(case)[1])


def check_refusal(case):
    """A case that NumPy refuses must raise the same kind of exception on tracked values."""
    f, args = program(case)
    with pytest.raises((ValueError, TypeError, IndexError)) as expected:
        f(*args)

    def refuse(f, xs):
        with pytest.raises(expected.type):
            f(*xs)

    while_tracked(case, refuse)


def check_plain_result(case):
    """A result with no derivative must be the same plain data as NumPy's."""
    f, args = program(case)
    expected = f(*args)

    def compare(f, xs):
        result = f(*xs)
        assert type(result) is type(expected)
        np.testing.assert_equal(result, expected)

    while_tracked(case, compare)
