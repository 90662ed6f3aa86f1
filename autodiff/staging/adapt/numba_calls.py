"""Functions under `numba.njit` and `numba.vectorize`, which are differentiated through their Python source.

numba does not always mean what Python does: it freezes globals, casts to declared types and has its own
random numbers. So the compiled function is called too, on copies, and the two must agree.
"""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from autodiff.core.blocks import setting
from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.node import Node, layers, primal
from autodiff.core.primitive import as_buffer, settle
from autodiff.core.spaces import Array
from autodiff.numpy.containers import flatten, map_leaves
from autodiff.numpy.conversion import TRACKABLE
from autodiff.numpy.quirks import frozen_values
from autodiff.reflection.functions import closure_variables

within_numba: ContextVar[bool] = ContextVar("within_numba", default=False)
"""Whether the running source is that of a compiled function whose result will be compared."""

_loops: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def is_numba_function(function: Any) -> bool:
    kind = type(function)
    return kind.__name__ in ("CPUDispatcher", "DUFunc") and kind.__module__.startswith("numba.")


def is_vectorized(function: Any) -> bool:
    return type(function).__name__ == "DUFunc"


def differs_from_source(function: Any) -> str | None:
    """Why a compiled function may not do what its source would do now, as far as shows without a call."""
    source, compiled = function.__wrapped__, getattr(function, "_dispatcher", function)
    declared = [
        str(each)
        for result in compiled.overloads.values()
        for each in (result.signature.return_type, *result.signature.args)
    ]
    if compiled.locals or any(re.search(r"(int|float)(8|16|32)", text) for text in declared):
        return "which has narrow types"
    now = source.__globals__ | {name: cell.value for name, cell in closure_variables(source).items()}
    for result in compiled.overloads.values():
        for name, then in frozen_values(result):
            if isinstance(then, int | float | tuple) and now.get(name, then) != then:
                return f"which was compiled when {name} had another value"
    return None


def each_element(function: Callable[..., Any], out: Array, columns: tuple) -> None:
    """What `numba.vectorize` does. It is adapted like a user's function, so that its loop is a true one."""
    for k in range(len(out)):
        out[k] = function(*[column[k] for column in columns])


def _is_differentiated(leaf: Any) -> bool:
    return isinstance(leaf, TRACKABLE) and any(x.progenitor.differentiates for x in layers(settle(leaf)))


def _plain_copy(leaf: Any) -> Any:
    value = primal(settle(leaf)) if isinstance(leaf, TRACKABLE) else leaf
    return value.copy("K") if type(value) is np.ndarray else value


def call_numba(hooks: Any, plainly: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`plainly` calls the compiled function, which is all that is needed if no derivative is at stake."""
    if within_numba.get() and not is_vectorized(function):
        return hooks.callee(function.__wrapped__)(*args, **kwargs)
    if not any(map(_is_differentiated, flatten((args, kwargs))[0])):
        return plainly(*args, **kwargs)
    copies, named = map_leaves(_plain_copy, (args, kwargs))
    expected = function(*copies, **named)
    source = partial(_vectorized, hooks, function, expected) if is_vectorized(function) else None
    with setting(within_numba, True), _compiling_loops(function, (copies, named)):
        result = (source or hooks.callee(function.__wrapped__))(*args, **kwargs)
    ours, theirs = flatten((result, args, kwargs))[0], flatten((expected, copies, named))[0]
    if len(ours) != len(theirs) or not all(map(_agree, ours, theirs)):
        raise LostDerivativeError(
            f"{function.__name__} gives another result under numba than its Python source does, so that "
            f"source cannot give its derivative ({user_line()}).\n"
            "The usual causes are random numbers, a global that changed after it was compiled, and a "
            "declared type that rounds. Pass such values as arguments, "
            "or give it a rule with ad.primitive."
        )
    return result


def _compiling_loops(function: Any, arguments: Any) -> AbstractContextManager:
    """Outside `jit` too, the loops of a compiled function are compiled."""
    from autodiff.staging.adapt.calls import offering_loops
    from autodiff.staging.jit.loops import Loops, compiling_loops

    if offering_loops.get():
        return nullcontext()
    loops = _loops.setdefault(function.__wrapped__, Loops())
    sizes = tuple(x if type(x) is int else np.shape(x) for x in flatten(arguments)[0])
    return compiling_loops(loops, is_recording=False, sizes=sizes)


def _vectorized(hooks: Any, function: Any, expected: Array, /, *args: Any, out: Any = None) -> Array:
    shape = np.shape(expected)
    if not shape and out is None and len(args) == function.nin:
        return hooks.callee(function.__wrapped__)(*args)
    columns = tuple(np.ravel(np.broadcast_to(settle(x), shape)) for x in args[: function.nin])
    flat = as_buffer(np.zeros(np.size(expected), np.result_type(expected)))
    hooks.adapted_copy(each_element)(function.__wrapped__, flat, columns)
    if (out := args[-1] if len(args) > function.nin else out) is None:
        return flat.reshape(shape)[()]
    out[...] = flat.reshape(shape)
    return out


def _agree(ours: Any, theirs: Any) -> bool:
    """Up to the rounding that another order of sums, or numba's wider types, can cause."""
    ours = primal(ours) if isinstance(ours, Node) else _plain_copy(ours)
    if ours is theirs or not isinstance(theirs, float | int | complex | np.ndarray | np.generic):
        return True
    if np.shape(ours) != np.shape(theirs) or np.result_type(theirs).kind not in "fc":
        return np.array_equal(ours, theirs)
    precision = (
        max(np.finfo(np.result_type(x, 0.0)).eps for x in (np.asarray(ours), np.asarray(theirs))) ** 0.45
    )
    size = np.max(np.abs(theirs), where=np.isfinite(theirs), initial=0)
    return np.allclose(ours, theirs, precision, precision * size + 1e-13, equal_nan=True)
