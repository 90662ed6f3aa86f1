"""Reduce a failing program to a few lines that fail in the same way."""

from dataclasses import replace
from math import prod

from tests.fuzzing.comparison import Fault, compare
from tests.fuzzing.programs import is_valid


def fault_of(program, engines):
    try:
        compare(program, engines)
    except Fault as fault:
        return fault
    return None


def simpler(program):
    lines = program.lines
    for n, line in enumerate(lines):
        yield replace(program, lines=lines[:n] + lines[n + 1 :])
        if line.startswith(("for n ", "if ")):
            yield replace(program, lines=(*lines[:n], line.split(": ", 1)[1], *lines[n + 1 :]))
    yield from (replace(program, dtypes=program.dtypes[:n] + "d" + program.dtypes[n + 1 :]) for n in range(3))
    yield replace(program, layout="C")
    yield replace(program, scalar="float64")
    for shape in (3,), (2, 3):
        if prod(shape) < prod(program.shape):
            yield replace(program, shape=shape)


def shrink(program, kind_of):
    """A program that no step of `simpler` reduces, of which `kind_of` says the same as of `program`."""
    kind = kind_of(program)
    while True:
        candidates = (other for other in simpler(program) if other != program and _runs(other))
        smaller = next((other for other in candidates if kind_of(other) == kind), None)
        if smaller is None:
            return program
        program = smaller


def _runs(program):
    try:
        return is_valid(program)
    except NameError:  # the body of a loop, without its counter
        return False
