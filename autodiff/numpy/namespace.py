"""How `autodiff.numpy` and its submodules stand in for NumPy's."""

from collections import deque
from collections.abc import Callable, Container
from functools import lru_cache, partial
from types import ModuleType
from typing import Any

import numpy as np

from autodiff.core.primitive import as_buffer
from autodiff.numpy import labels
from autodiff.numpy.conversion import Wrapper, as_array, holds_nodes, is_plain_array
from autodiff.numpy.dispatch import find

_CREATORS = {
    getattr(np, name)
    for name in """arange array asanyarray asarray ascontiguousarray asfortranarray copy diag diagflat empty
    empty_like eye full full_like geomspace identity linspace logspace ones ones_like tri zeros
    zeros_like""".split()
}
_OPERANDS = {"reduce": (0,), "accumulate": (0,), "reduceat": (0,), "outer": (0, 1), "at": (2,)}


class _StandIn:
    """Passes for one of NumPy's callables."""

    def __init__(self, original: Any) -> None:
        self.__wrapped__, self.__doc__ = original, original.__doc__

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ is (other.__wrapped__ if isinstance(other, _StandIn) else other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> Any:
        return wrap, (self.__wrapped__,)


class _Function(_StandIn):
    """NumPy does not look for Nodes inside lists, nor in `np.array` at all. This does."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function = self.__wrapped__
        # What an iterator holds cannot be known without using it up.
        if holds_nodes(args) or holds_nodes(kwargs.values()) or function is np.fromiter:
            result = (function if args and _takes_call(args[0], function) else find(function) or function)(
                *args, **kwargs
            )
        else:
            result = function(*args, **kwargs)
        # `asarray` may give back the user's own array, which must go on sharing its memory.
        is_new = type(result) is np.ndarray and function in _CREATORS and result.flags.writeable
        if is_new and not any(_shares(result, given) for given in (*args, *kwargs.values())):
            return as_buffer(result)
        return result


def _takes_call(value: object, function: Callable[..., Any]) -> bool:
    """Whether a value gives one of NumPy's functions a meaning of its own."""
    if labels.adapter(type(value)):
        return function in labels.BY_METHOD
    return isinstance(value, Wrapper) and type(function) is type(np.sum)


def _shares(result: np.ndarray, given: Any) -> bool:
    return is_plain_array(given) and np.may_share_memory(result, given)


def _packing(function: Callable[..., Any], operands: Container[int], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function with tracked arrays for the lists of Nodes at the positions `operands`."""
    packed = [
        as_array(x)
        if k in operands and type(x) in (list, tuple, deque, np.ndarray) and holds_nodes([x])
        else x
        for k, x in enumerate(args)
    ]
    return function(*packed, **kwargs)


class _Ufunc(_StandIn):
    """A ufunc that also takes lists of Nodes, as do its methods."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _packing(self.__wrapped__, range(self.__wrapped__.nin), *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.__wrapped__, name)
        return partial(_packing, member, _OPERANDS[name]) if name in _OPERANDS else member

    __class__ = property(lambda self: np.ufunc)  # type: ignore[assignment]


@lru_cache(maxsize=1024)  # `np.frompyfunc` can make ufuncs without end
def wrap(original: Any) -> _StandIn:
    """The one stand-in for a function or a ufunc."""
    return _Ufunc(original) if isinstance(original, np.ufunc) else _Function(original)


def stand_in(module: ModuleType, namespace: dict[str, Any]) -> Callable[[str], Any]:
    """A module's `__getattr__` that serves the names of `module`, and keeps them in `namespace`."""

    def lookup(name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        member = getattr(module, name)
        is_function = callable(member) and not isinstance(member, type)
        if is_function and (isinstance(member, np.ufunc) or member in _CREATORS or find(member)):
            member = wrap(member)
        elif member is np.r_ or member is np.c_:
            member = find(member)  # type: ignore[arg-type]
        namespace[name] = member
        return member

    return lookup
