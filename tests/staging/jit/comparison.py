"""Holding a compiled function to the eager one: in results, exceptions and effects on arguments."""

import copy
import re

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, dict):
        assert_same(list(got.items()), list(expected.items()))
    elif isinstance(expected, (list, tuple)):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, (np.ndarray, np.generic, float, complex)):
        dtype = np.asarray(expected).dtype
        if dtype.kind in "fc":
            assert_allclose(got, expected, rtol=64 * np.finfo(dtype).eps, strict=True)
        else:
            assert_array_equal(got, expected, strict=True)
    elif isinstance(expected, ad.Variable):
        assert_same((got.value, got.version), (expected.value, expected.version))
    elif hasattr(expected, "__dict__") and not callable(expected):
        assert_same(vars(got), vars(expected))
    else:
        assert got == expected


def outcome(f, args):
    args = copy.deepcopy(args)
    try:
        with np.errstate(all="ignore"):
            return f(*args), args
    except Exception as error:
        return (type(error).__name__, str(error)), args


def agree(f, calls, **options):
    """Make every call twice, eagerly and compiled, and return the compiled function."""
    g = ad.jit(f, **options)
    for call in 2 * list(calls):
        args = call if type(call) is tuple else (call,)
        assert_same(outcome(g, args), outcome(f, args))
    return g


def recordings(g):
    return int(re.search(r"(\d+) recording", g.report())[1])


def assert_compiled(g, count=1):
    """That it recorded so many times, and replayed every other call."""
    report = g.report()
    assert "eager" not in report and recordings(g) == report.count("Compiled for") == count, report


def arrays(shape=3, dtype=float, count=3):
    rng = np.random.default_rng(0)
    return [np.asarray(rng.uniform(1, 9, shape)).astype(dtype) for _ in range(count)]
