"""Running one small program twice, with its function `f` compiled and not, and comparing all that it does."""

import contextlib
import io
import random
import warnings

import numpy as np

import autodiff as ad
from tests.staging.jit.comparison import assert_same

PRELUDE = """
import collections, contextlib, copy, dataclasses, enum, functools, heapq, logging, math, operator, os
import random, sys, time, types, warnings
import numpy as np, autodiff as ad, autodiff.numpy as anp
class Box:
    def __init__(self, **attributes):
        self.history = []
        for name, value in attributes.items():
            setattr(self, name, value)
k, X = 2.0, np.array([1.0, 2.0])
state = None
"""


def as_data(value):
    """A copy that can be compared with one from the other run, whose classes are its own."""
    if type(value) in (list, tuple):
        return type(value)(map(as_data, value))
    if type(value).__module__ == "program":
        return type(value).__name__, as_data(list(vars(value).items()))
    return value.copy() if type(value) is np.ndarray else value


def run(source, wrap, change, calls):
    """The results of calls before and after `change`, the program's `state`, its output, and the function."""
    np.random.seed(0), random.seed(0)  # noqa: NPY002
    scope, output, results = {"__name__": "program"}, io.StringIO(), []
    with contextlib.redirect_stdout(output):
        exec(PRELUDE + source, scope)
        g = wrap(scope["f"])
        for turn in range(calls):
            if turn == calls // 2:
                exec(change, scope)
            try:
                results.append(as_data(g(1.0 + turn)))
            except Exception as error:
                results.append(type(error).__name__)
    state = scope["state"]
    return (results, as_data(state() if callable(state) else state), output.getvalue()), g


def compare(source, change="", calls=6, inner=lambda f: f, outer=lambda f: f):
    """Assert that compiling changes nothing. Return what was seen, the report, and the warnings."""
    compiled = []
    expected, _ = run(source, lambda f: outer(inner(ad.adapt(f))), change, calls)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ad.EagerWarning)
        got, _ = run(source, lambda f: outer(compiled.append(ad.jit(inner(f))) or compiled[0]), change, calls)
    assert_same(got, expected)
    return got, compiled[0].report(), [str(w.message) for w in caught if w.category is ad.EagerWarning]
