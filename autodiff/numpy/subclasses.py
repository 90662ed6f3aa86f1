"""A tracked array viewed as a subclass of ndarray, as ``np.asarray(x).view(cls)`` asks for.

An ndarray cannot hold a Node. So the class is mirrored: the mirror has the same Python members, and a base
that hands everything else to the tracked array within.
"""

from collections.abc import Callable, Iterator
from functools import cache
from types import CellType, FunctionType
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from autodiff.core.spaces import Array
from autodiff.numpy.containers import map_leaves
from autodiff.numpy.conversion import Wrapper
from autodiff.numpy.function_copies import copy_function

# These give a plain ndarray, whatever they are given.
_PLAIN_RESULTS = (np.copy, np.diag, np.einsum, np.outer, np.where, np.broadcast_to)


def bare(value: Any) -> Any:
    return value.array if isinstance(value, Wrapper) else value


class Subclassed(Wrapper, NDArrayOperatorsMixin):
    """What an ndarray does for its subclasses: an array that comes of one is of the same class."""

    def like_self(self, value: Any) -> Any:
        return view_as(value, self.__class__, self) if getattr(value, "ndim", 0) else value

    def __array_finalize__(self, source: Any) -> None:
        pass

    def __array_wrap__(self, array: Array, context: Any = None, return_scalar: bool = False) -> Any:
        return self.like_self(bare(array))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.array!r})"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "array":
            raise AttributeError(name)
        member = getattr(self.array, name)
        if not callable(member):
            return self.like_self(member)
        finish = bare if name == "view" else self.like_self
        return lambda *args, **kwargs: finish(on_bare(member, args, kwargs))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        result = on_bare(getattr(ufunc, method), args, kwargs)
        if "out" in kwargs and len(kwargs["out"]) == 1:
            return kwargs["out"][0]
        return self.__array_wrap__(result) if getattr(result, "ndim", 0) else result

    def __array_function__(self, function: Any, types: Any, args: tuple, kwargs: dict) -> Any:
        result = on_bare(function, args, kwargs)
        return result if function in _PLAIN_RESULTS else self.like_self(result)

    def __len__(self) -> int:
        return len(self.array)

    def __bool__(self) -> bool:
        return bool(self.array)

    def __float__(self) -> float:
        return float(self.array)

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return self.like_self(self.array[bare(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        self.array[bare(key)] = bare(value)


def on_bare(function: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> Any:
    args, kwargs = map_leaves(bare, (args, kwargs))
    return function(*args, **kwargs)


def _with_class(member: Any, cell: CellType) -> Any:
    """A method whose ``super()`` starts from the mirror."""
    if isinstance(member, property):
        return property(*[_with_class(part, cell) for part in (member.fget, member.fset, member.fdel)])
    if type(member) is not FunctionType or "__class__" not in member.__code__.co_freevars:
        return member
    return copy_function(member, cells={"__class__": cell})


@cache
def _mirror(cls: type) -> type:
    if cls is np.ndarray or not issubclass(cls, np.ndarray):
        return Subclassed if cls is np.ndarray else cls
    cell, skipped = CellType(), ("__dict__", "__weakref__", "__slots__", "__new__")
    members = {name: _with_class(member, cell) for name, member in vars(cls).items() if name not in skipped}
    members["__class__"] = property(lambda self: cls)
    cell.cell_contents = type(cls.__name__, tuple(map(_mirror, cls.__bases__)), members)
    return cell.cell_contents


def can_mirror(cls: Any) -> bool:
    """NumPy's own subclasses, and those that take over its dispatch, call ndarray's methods directly."""
    if not (isinstance(cls, type) and issubclass(cls, np.ndarray)):
        return False
    own = cls.__mro__[: cls.__mro__.index(np.ndarray)]
    return not any(base.__module__.startswith("numpy") or "__array_ufunc__" in vars(base) for base in own)


def view_as(array: Array, cls: type, source: Any) -> Subclassed:
    view: Any = object.__new__(_mirror(cls))
    vars(view)["array"] = array
    view.__array_finalize__(source)
    return view
