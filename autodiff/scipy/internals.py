"""What all of SciPy's modules need: searches with no derivative, and the idioms of its Python code."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, holds_nodes, reveal
from autodiff.numpy.namespace import wrap
from autodiff.primitives.elementwise import detach
from autodiff.scipy.quirks import array_api
from autodiff.staging.adapt.calls import callee
from autodiff.staging.adapt.replacements import replaces, within_scipy
from autodiff.staging.adapt.scipy_calls import own_code

_take, _solve, _clip = cast(list[Callable[..., Any]], [wrap(f) for f in (np.take, np.linalg.solve, np.clip)])


def take(table: Array, places: Array, axis: int = 0) -> Array:
    """``np.take``, which also takes traced indices into a plain table."""
    return _take(table, places, axis)


_search = Primitive(lambda *args, routine: routine(*args), "special_search")


def search_result(routine: Callable[..., Any], *arrays: Array) -> Array:
    """The answer of a search, such as indices, which a small change of the arrays leaves as it is.

    `jit` repeats the search, so its shape must not depend on their values.
    """
    return _search(*arrays, routine=routine)


def on_detached(routine: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`search_result` for any arguments and any answer. `jit` must then record again whenever they change."""
    plain = lambda x: np.array(reveal(detach(as_array(x)), routine.__name__))[()] if holds_nodes([x]) else x
    return routine(*map(plain, args), **{name: plain(x) for name, x in kwargs.items()})


replaces(array_api.array_namespace)(lambda *arrays: array_api.np_compat)  # with SCIPY_ARRAY_API set too
# SciPy's layer over NumPy has its own versions of these, which go by NumPy's insides or by masked writes.
replaces(array_api.np_compat.linalg.solve)(_solve)
replaces(array_api.np_compat.clip)(_clip)


@replaces(array_api.xpx.apply_where)
def _either(cond: Any, args: Any, f1: Any, f2: Any = None, /, **options: Any) -> Array:
    """How SciPy chooses between two formulas. Under `vmap` and `jit`, both are computed."""
    if not isinstance(cond, Node) or options.get("kwargs"):
        return own_code(array_api.xpx.apply_where)(cond, args, f1, f2, **options)
    cond, *args = np.broadcast_arrays(cond, *(args if isinstance(args, tuple) else [args]))
    vectors = [np.ravel(x) for x in args]
    with np.errstate(all="ignore"):
        compute = lambda f: np.broadcast_to(callee(f)(*vectors), cond.size).reshape(cond.shape)
        return np.where(cond, compute(f1), options["fill_value"] if f2 is None else compute(f2))


@within_scipy(Node.view)  # type: ignore[attr-defined]
def _view(x: Any, *args: Any, **kwargs: Any) -> Array:
    """SciPy views complex numbers as pairs of reals, and back, only to read them. So a copy will do."""
    blank = np.empty(x.shape, x.dtype).view(*args, **kwargs)
    if {x.dtype.char, blank.dtype.char} != {"d", "D"}:
        return x.view(*args, **kwargs)
    result = x[..., ::2] + 1j * x[..., 1::2] if x.dtype.kind == "f" else np.stack([x.real, x.imag], -1)
    return result.reshape(blank.shape)


@within_scipy(sliding_window_view)
def _windows(x: Any, *args: Any, writeable: bool = False, **kwargs: Any) -> Array:
    """Its spectrograms ask for windows that they could write to, and then do not."""
    return sliding_window_view(x, *args, writeable=writeable and not holds_nodes([x]), **kwargs)
