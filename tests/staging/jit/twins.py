"""Running one small program twice, with its function `f` compiled and not, and comparing all that it does."""

import contextlib
import io
import random
import sys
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


def _place(code):
    return code.co_filename, code.co_firstlineno, code.co_name, code.co_varnames[: code.co_argcount]


@contextlib.contextmanager
def counting_runs(f):
    """Gives a list with an item for each start of `f` or of a rewritten copy of it, as a profiler sees."""
    runs, code = [], getattr(f, "__code__", None)

    def profile(frame, event, _):
        if event == "call" and _place(frame.f_code) == _place(code):
            runs.append(event)

    sys.setprofile(profile if code and code.co_filename == "<string>" else None)
    try:
        yield runs
    finally:
        sys.setprofile(None)


def run(source, wrap, change, calls):
    """The results of calls before and after `change`, the program's `state`, its output, how often one
    call started `f` at most, and the function."""
    np.random.seed(0), random.seed(0)  # noqa: NPY002
    scope, output, results = {"__name__": "program"}, io.StringIO(), []
    with contextlib.redirect_stdout(output):
        exec(PRELUDE + source, scope)
        g, most_runs = wrap(scope["f"]), 0
        for turn in range(calls):
            if turn == calls // 2:
                exec(change, scope)
            try:
                with counting_runs(scope["f"]) as runs:
                    results.append(as_data(g(1.0 + turn)))
            except Exception as error:
                results.append(type(error).__name__)
            most_runs = max(most_runs, len(runs))
    state = scope["state"]
    return (results, as_data(state() if callable(state) else state), output.getvalue(), most_runs), g


def compare(source, change="", calls=6, inner=lambda f: f, outer=lambda f: f):
    """Assert that compiling changes nothing. Return what was seen, the report, and the warnings."""
    compiled = []
    expected, _ = run(source, lambda f: outer(inner(ad.adapt(f))), change, calls)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ad.EagerWarning)
        got, _ = run(source, lambda f: outer(compiled.append(ad.jit(inner(f))) or compiled[0]), change, calls)
    assert_same(got[:-1], expected[:-1])
    assert got[-1] <= expected[-1], "the function ran again"
    return got, compiled[0].report(), [str(w.message) for w in caught if w.category is ad.EagerWarning]
