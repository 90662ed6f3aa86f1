"""A compiled rate as a builtin function, for SciPy's `odeint` to call.

`odeint` takes only Python's callables, and calls one for each evaluation. To enter a Python function, and to
have numba unpack the arguments, would take longer than a small rate and LSODA's own work together.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from autodiff.compiler.native.kernels import address_of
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

# Places in Python's objects, in words. An array's data and a float's value come right after the type.
TYPE, CONTENTS, ITEMS = object.__basicsize__ // 8 - 1, object.__basicsize__ // 8, tuple.__basicsize__ // 8
# The words of a plan. The times of the calls are listed from the address at NEXT up to that at END.
PATHS, POINT, SIZE, OUT, NEXT, END, ARRAY, FLOAT, MISS, KEEP, RAISE = range(11)
_TUPLE_OF_ARGUMENTS = 1  # METH_VARARGS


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
    kernel, name = native_loop(_rate, "i8(i8, i8)", **places), ctypes.create_string_buffer(b"rate")
    definition = np.array([ctypes.addressof(name), address_of(kernel), _TUPLE_OF_ARGUMENTS, 0], np.int64)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((definition, name, kernel)))  # they must outlast every call
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    make, address = new(("PyCFunction_NewEx", ctypes.pythonapi)), definition.ctypes.data
    api = [
        ctypes.cast(ctypes.pythonapi[f], ctypes.c_void_p).value or 0 for f in ("Py_IncRef", "PyErr_SetNone")
    ]
    return lambda plan: make(address, plan, None), [id(np.ndarray), id(float), id(LookupError), *api]


def for_odeint(
    solver: Callable[..., Any], function: CompiledFunction, point: np.ndarray, size: int
) -> tuple[Any, np.ndarray] | None:
    """Run ``solver(rate)``, which copies each rate at once. Give its result and its times, or None."""
    times, out = np.empty(4096), np.empty(size)
    while (table := function.table()) is not None:
        (make, shared), start = _builtin(), times.ctypes.data
        plan = np.array([table, point.ctypes.data, size, id(out), start, start + times.nbytes, *shared])
        try:
            result = solver(make(plan))
        except LookupError:
            function.learn(point)
            continue
        function.count(calls := (int(plan[NEXT]) - start) // 8)
        if calls <= len(times):
            return result, times[:calls]
        times = np.empty(calls)
    return None
