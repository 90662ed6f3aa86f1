"""Stand-ins for the callables of NumPy, SciPy and numba. SciPy is imported only if the user has done so."""

import copy
import sys
from collections.abc import Callable, Collection, Iterable
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import as_buffer, settle
from autodiff.core.progenitor import buffers_needed
from autodiff.numpy.conversion import TRACKABLE, Wrapper, as_array, holds_nodes, is_plain_array, reveal
from autodiff.numpy.loading import load
from autodiff.numpy.methods import SAME_AS_FUNCTION
from autodiff.numpy.namespace import wrap
from autodiff.numpy.unknown import on_plain_values
from autodiff.reflection.libraries import module_of
from autodiff.staging.adapt import scipy_calls
from autodiff.staging.adapt.draws import DRAWS

Function = Callable[..., Any]

DISPATCHER = type(np.sum)

_OTHER_MAKERS = frozenset(map(id, (pow, copy.copy, copy.deepcopy, np.ndarray)))
_ASSERTIONS = """assert_allclose assert_almost_equal assert_approx_equal assert_array_almost_equal
    assert_array_equal assert_array_less assert_equal""".split()


def writable(result: Any, given: Iterable[Any]) -> Any:
    """A new array as one that accepts tracked values. One that shares memory must go on sharing it."""
    if type(result) is not np.ndarray or not buffers_needed():
        return result
    owner = _owner(result)
    if type(owner) is not np.ndarray or not owner.flags.owndata:
        return result
    arrays = [x for x in given if is_plain_array(x)]
    is_shared = any(x is owner or x.base is owner for x in arrays) or any(map(_may_lend, given))
    return result if is_shared or _is_read_only(result) else as_buffer(result)


def _is_read_only(array: np.ndarray) -> bool:
    """A result of `np.broadcast_arrays` counts as such. Reading its flag would give a warning."""
    return not array.flags.writeable if array.base is None else array.__array_interface__["data"][1]


def _owner(array: np.ndarray) -> Any:
    return array if array.base is None else array.base


def all_writable(results: Any, given: Iterable[Any]) -> Any:
    """`writable` for one result, or for each in a tuple unless they share memory with each other."""
    if not isinstance(results, tuple):
        return writable(results, given)
    kind, owners = type(results), [id(_owner(x)) for x in results if type(x) is np.ndarray]
    is_plain = kind is tuple or kind.__module__.startswith("numpy.")
    if not is_plain or not owners or len(set(owners)) < len(owners):
        return results
    given = [x for each in given for x in (each if isinstance(each, list | tuple) else [each])]
    return getattr(kind, "_make", tuple)(writable(x, given) for x in results)


def _may_lend(value: Any) -> bool:
    """Whether NumPy might get an array out of a value that the value goes on holding."""
    if is_plain_array(value):
        return value.dtype.hasobject
    return hasattr(type(value), "__array__") and not isinstance(value, (*TRACKABLE, np.generic))


def is_followed(items: Collection[Any]) -> bool:
    """Whether any of these, or of their items, is tracked. A new array to write into is not, as yet."""
    return any(
        isinstance(settle(x), Node)
        if isinstance(x, (*TRACKABLE, Wrapper))
        else is_followed(np.ravel(x) if isinstance(x, np.ndarray) else x)
        for x in items
        if holds_nodes([x])
    ) or any(map(has_tracked_entries, items))


def shown(value: Any) -> Any:
    """A value with plain ones for all that is tracked in it, for code that only prints or compares."""
    if type(value) in (list, tuple):
        return type(value)(map(shown, value))
    if type(value) is dict:
        return {key: shown(item) for key, item in value.items()}
    return reveal(value, "Text or an assertion", lossless=True) if isinstance(value, TRACKABLE) else value


def is_sparse(value: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def has_tracked_entries(value: Any) -> bool:
    """Whether this is a sparse matrix with tracked entries, even if those act as plain ones for now."""
    state = vars(value) if is_sparse(value) else {}
    return "_is_tracked" in state or isinstance(state.get("data"), TRACKABLE)


def as_ours(value: Any) -> Any:
    """One of SciPy's sparse matrices as one of ours. Anything else stays as it is."""
    if not is_sparse(value):
        return value
    return load("autodiff.scipy.sparse").convert(value)


def library_stand_in(function: Any) -> Function | None:
    """What to call for a function or method of NumPy, SciPy or numba. None if it is not one."""
    kind = type(function)
    if id(function) in _OTHER_MAKERS:
        return lambda *args, **kwargs: writable(function(*args, **kwargs), (*args, *kwargs.values()))
    if stand_in := scipy_calls.scipy_stand_in(function):
        return stand_in
    if isinstance(function, type):
        return None
    if kind is np.ufunc:
        return partial(_making, wrap(function))
    if kind.__module__.startswith("numba."):
        return partial(plainly, function)
    if kind is MethodDescriptorType and function.__objclass__ is np.ndarray:
        return partial(_call_unbound, function)
    owner = function.__self__ if kind in (MethodType, BuiltinFunctionType) else None
    if type(owner) is np.ndarray:
        return partial(_call_array_method, function)
    if isinstance(owner, np.ufunc):
        return partial(_making, getattr(wrap(owner), function.__name__))
    if isinstance(owner, np.random.Generator | np.random.RandomState):
        return partial(_making, partial(_draw, function))
    module = module_of(function)
    package = str(module).partition(".")[0]
    if str(module).startswith("numpy.testing") and getattr(function, "__name__", "") in _ASSERTIONS:
        return lambda *args, **kwargs: function(*shown(args), **shown(kwargs))
    if package == "numpy" and kind not in (MethodType, np.vectorize):
        if _computes(function):
            return partial(_making, wrap(function))
        return None if kind is FunctionType else function  # it may wrap the user's, as `np.errstate` does
    return None


def _computes(function: Any) -> bool:
    """Whether this is one of NumPy's public functions. Any other might return an array that it keeps."""
    name = getattr(function, "__name__", "")
    return type(function) is DISPATCHER or any(getattr(m, name, None) is function for m in (np, np.fft))


def _making(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function whose arrays are new, unless they share memory with an argument."""
    return all_writable(function(*args, **kwargs), (*args, *kwargs.values()))


def _call_array_method(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """ndarray's methods never dispatch on their arguments, but the functions of the same names do."""
    array, name, given = method.__self__, method.__name__, (*args, *kwargs.values())
    if name in SAME_AS_FUNCTION and holds_nodes(given):
        return _making(wrap(getattr(np, name)), array, *args, **kwargs)
    if name == "astype" and holds_nodes([array]):
        return as_array(array).astype(*args, **kwargs)
    return writable(method(*args, **kwargs), (array, *given))


def _draw(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    if method.__name__ in DRAWS and is_followed((*args, *kwargs.values())):
        return DRAWS[method.__name__](method, *args, **kwargs)
    return plainly(method, *args, **kwargs)


def _call_unbound(method: Any, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call such as ``np.ndarray.flatten(x)``."""
    if isinstance(array, TRACKABLE):
        return getattr(array, method.__name__)(*args, **kwargs)
    return _making(method, array, *args, **kwargs)


def plainly(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call compiled or foreign code. It gets plain arrays for those that are only waiting for a write."""
    if not holds_nodes((*args, *kwargs.values())):
        return function(*args, **kwargs)
    return on_plain_values(function, getattr(function, "__name__", type(function).__name__), args, kwargs)
