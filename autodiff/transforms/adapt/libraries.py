"""Stand-ins for the callables of NumPy, SciPy and numba. SciPy is imported only if the user has done so."""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from itertools import takewhile
from types import BuiltinFunctionType, MethodType
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import as_buffer, settle
from autodiff.core.progenitor import buffers_needed
from autodiff.numpy.conversion import TRACKABLE, holds_nodes
from autodiff.numpy.loading import load
from autodiff.numpy.namespace import wrap
from autodiff.numpy.unknown import on_plain_values

Function = Callable[..., Any]

# ndarray's methods never dispatch on their arguments, but the functions of these names do.
_DISPATCHING = ("dot", "clip", "searchsorted")
_SCIPY_MODULES = ("fft", "linalg", "signal", "sparse", "sparse.linalg", "special", "stats")


def writable(result: Any, given: Iterable[Any]) -> Any:
    """A new array as one that accepts tracked values. One that shares memory must go on sharing it."""
    if type(result) is not np.ndarray or not result.flags.writeable or not buffers_needed():
        return result
    owner = result if result.base is None else result.base
    if type(owner) is not np.ndarray or not owner.flags.owndata:
        return result
    arrays = [x for x in given if isinstance(x, np.ndarray)]
    is_shared = any(x is owner or x.base is owner for x in arrays) or any(map(_may_lend, given))
    return result if is_shared else as_buffer(result)


def _may_lend(value: Any) -> bool:
    """Whether NumPy might get an array out of a value that the value goes on holding."""
    if isinstance(value, np.ndarray):
        return value.dtype.hasobject
    return hasattr(type(value), "__array__") and not isinstance(value, (*TRACKABLE, np.generic))


def is_followed(items: Iterable[Any]) -> bool:
    """Whether any of these, or of their items, is tracked. A new array to write into is not, as yet."""
    return any(
        isinstance(settle(x), Node)
        if isinstance(x, TRACKABLE)
        else is_followed(np.ravel(x) if isinstance(x, np.ndarray) else x)
        for x in items
        if holds_nodes([x])
    )


def is_sparse(value: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def as_ours(value: Any) -> Any:
    """One of SciPy's sparse matrices as one of ours. Anything else stays as it is."""
    if not is_sparse(value):
        return value
    return load("autodiff.scipy.sparse").convert(value)


def library_stand_in(function: Any) -> Function | None:
    """What to call for a function or method of NumPy, SciPy or numba. None if it is not one."""
    kind = type(function)
    if isinstance(function, type):
        return partial(_plainly, function) if function.__module__.startswith("scipy.sparse") else None
    if kind is np.ufunc:
        return partial(_call_numpy, function)
    if kind.__module__.startswith("numba."):
        return partial(_plainly, function)
    owner = function.__self__ if kind in (MethodType, BuiltinFunctionType) else None
    if type(owner) is np.ndarray:
        return partial(_call_array_method, function)
    if isinstance(owner, np.ufunc):
        return partial(_call_numpy, function)
    if isinstance(owner, np.random.Generator | np.random.RandomState):
        return partial(_plainly, function)
    if type(owner).__module__.startswith("scipy.") or type(owner).__name__ == "SuperLU":
        return partial(_call_scipy, function, owner)
    # A wrapper takes the __module__ of what it wraps, but keeps its globals.
    module = getattr(function, "__globals__", {}).get("__name__") or getattr(function, "__module__", None)
    package = str(module).partition(".")[0]
    if package == "numpy" and kind is not MethodType:
        return None if kind is np.vectorize else partial(_call_numpy, function)
    return partial(_call_scipy, function, None) if package == "scipy" else None


def _call_numpy(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    given = (*args, *kwargs.values())
    is_listed = any(
        getattr(module, getattr(function, "__name__", ""), None) is function
        for module in (np, np.linalg, np.fft)
    )
    if is_listed or (type(function) is np.ufunc and holds_nodes(given)):
        return writable(wrap(function)(*args, **kwargs), given)  # type: ignore[operator]
    return function(*args, **kwargs)


def _call_array_method(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    if method.__name__ in _DISPATCHING and holds_nodes(args):
        return _call_numpy(getattr(np, method.__name__), method.__self__, *args, **kwargs)
    return writable(method(*args, **kwargs), (method.__self__, *args, *kwargs.values()))


def _plainly(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call compiled or foreign code. It gets plain arrays for those that are only waiting for a write."""
    if not holds_nodes((*args, *kwargs.values())):
        return function(*args, **kwargs)
    return on_plain_values(function, getattr(function, "__name__", type(function).__name__), args, kwargs)


def _call_scipy(function: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = (*args, *kwargs.values())
    if not is_followed(given):
        result = _plainly(function, *args, **kwargs)
        is_new = owner is None or function.__name__ in ("toarray", "dot", "solve")
        return writable(result, given) if is_new else result
    ours = (
        _counterpart(function) if owner is None else getattr(_counterpart(owner), function.__name__, function)
    )
    if ours == function:
        return function(*args, **kwargs)
    return ours(*map(as_ours, args), **{name: as_ours(value) for name, value in kwargs.items()})


def _counterpart(theirs: Any) -> Any:
    """Ours for one of SciPy's functions, distributions or matrices, or else the thing itself."""
    if is_sparse(theirs):
        return as_ours(theirs)
    kind = type(theirs).__name__
    if kind == "SuperLU":
        return load("autodiff.scipy.sparse.linalg")._Factors(theirs)
    if kind == "multivariate_normal_frozen":
        return load("autodiff.scipy.stats").multivariate_normal(theirs.mean, theirs.cov)
    if kind == "dirichlet_frozen":
        return load("autodiff.scipy.stats").dirichlet(theirs.alpha)
    if kind in ("rv_continuous_frozen", "rv_discrete_frozen"):
        return _counterpart(theirs.dist)(*theirs.args, **theirs.kwds)
    path = ".".join(takewhile(lambda part: not part.startswith("_"), theirs.__module__.split(".")[1:]))
    name = getattr(theirs, "__name__", kind.removesuffix("_gen"))
    if path not in _SCIPY_MODULES:
        return theirs
    public = getattr(load(f"scipy.{path}"), name, None)
    if public is theirs or (kind.endswith("_gen") and type(public) is type(theirs)):
        return getattr(load(f"autodiff.scipy.{path}"), name)
    return theirs
