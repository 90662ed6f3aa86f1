"""A compiled rate as a builtin function, for SciPy's `odeint` to call.

`odeint` takes only Python's callables, and calls one for each evaluation. To enter a Python function, and to
have numba unpack the arguments, would take longer than a small rate and LSODA's own work together.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from autodiff.compiler.native.builtins import ANY_ARGUMENTS, TYPE, as_builtin
from autodiff.compiler.native.kernels import address_of_c
from autodiff.methods.callbacks import (
    CompiledFunction,
    call,
    deposit_real,
    evaluate_at,
    fetch_real,
    native_loop,
    poke,
    word,
)

# Places in words: that of an array's data or a float's value, and that of a tuple's first item.
CONTENTS, ITEMS = TYPE + 1, tuple.__basicsize__ // 8
# The words of a plan. The times of the calls are listed from the address at NEXT up to that at END.
PATHS, POINT, SIZE, OUT, NEXT, END, ARRAY, FLOAT, MISS, KEEP, RAISE = range(11)


def _rate(owner: int, args: int) -> int:
    """``rate(y, t)`` as Python's C API calls it. It gives the same array each time, or raises the miss."""
    plan, y, t = word(owner, CONTENTS), word(args, ITEMS), word(args, ITEMS + 1)
    if word(y, TYPE) == word(plan, ARRAY) and word(t, TYPE) == word(plan, FLOAT):
        point, out, place = word(plan, POINT), word(plan, OUT), word(plan, NEXT)
        deposit_real(point, fetch_real(t + 8 * CONTENTS))
        for k in range(word(plan, SIZE)):
            deposit_real(point + 8 + 8 * k, fetch_real(word(y, CONTENTS) + 8 * k))
        if evaluate_at(word(plan, PATHS), point, word(out, CONTENTS)):
            if place < word(plan, END):
                deposit_real(place, fetch_real(point))
            poke(plan, NEXT, place + 8)
            call(word(plan, KEEP), out, 0, 0)
            return out
    call(word(plan, RAISE), word(plan, MISS), 0, 0)
    return 0


@cache
def _builtin() -> tuple[Callable[[np.ndarray], Any], list[int]]:
    """What makes the function for a plan, and the words from `ARRAY` on, which all plans share."""
    places = {name: x for name, x in globals().items() if name.isupper()}
    bind = as_builtin(native_loop(_rate, "i8(i8, i8)", **places), b"rate", ANY_ARGUMENTS)
    api = [address_of_c(ctypes.pythonapi[name]) for name in ("Py_IncRef", "PyErr_SetNone")]
    return bind, [id(np.ndarray), id(float), id(LookupError), *api]


def for_odeint(
    solver: Callable[..., Any], function: CompiledFunction, point: np.ndarray, size: int
) -> tuple[Any, np.ndarray] | None:
    """Run ``solver(rate)``, which copies each rate at once. Give its result and its times, or None."""
    times, out = np.empty(4096), np.empty(size)
    while (table := function.table()) is not None:
        (bind, shared), start = _builtin(), times.ctypes.data
        plan = np.array([table, point.ctypes.data, size, id(out), start, start + times.nbytes, *shared])
        try:
            result = solver(bind(plan))
        except LookupError:
            function.learn(point)
            continue
        function.count(calls := (int(plan[NEXT]) - start) // 8)
        if calls <= len(times):
            return result, times[:calls]
        times = np.empty(calls)
    return None
