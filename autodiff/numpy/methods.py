"""The face of an array: ndarray's operators, attributes and methods, attached to Node and Variable."""

import operator
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.node import Node, ScalarNode, layers
from autodiff.core.progenitor import ENDED
from autodiff.core.spaces import Array
from autodiff.core.variable import Variable
from autodiff.numpy import creation, quirks, storage
from autodiff.numpy.absent import ArraysOnly
from autodiff.numpy.coercions import CoercionMethods, ScalarMethods
from autodiff.numpy.conversion import as_array, reveal
from autodiff.numpy.dispatch import IMPLEMENTATIONS, array_function, array_ufunc
from autodiff.numpy.flat import Flat
from autodiff.numpy.mutation import check_swap, editing, is_view_at, write
from autodiff.numpy.operators import UNARY, Method, binary_operators
from autodiff.numpy.views import contents_of, read, variable_of
from autodiff.primitives.checks import provided
from autodiff.primitives.shapes import copy

SAME_AS_FUNCTION = """all any argmax argmin argpartition argsort choose clip cumprod cumsum
    diagonal dot max mean min nonzero prod ravel repeat round searchsorted squeeze std sum swapaxes take
    trace var""".split()


def _as_method(function: Method) -> Method:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return IMPLEMENTATIONS.get(function, function)(self, *args, **kwargs)

    method.__name__, method.__doc__ = function.__name__, f"See `numpy.{function.__name__}`."
    return method


def _complex_part(name: str) -> property:
    def store(self: Any, value: object) -> None:
        if name == "imag" and self.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        with editing(self, name) as contents:
            getattr(contents, name)[...] = value

    return property(_as_method(getattr(np, name)), store)


def _dtype(self: Any) -> np.dtype:
    space = self.space
    if not space.ndim and quirks.is_average(sys._getframe(1)):
        raise AttributeError("dtype")
    if space.ndim == 2 and quirks.splits_matrix(sys._getframe(1)):
        return quirks.column_dtype(self)
    return space.dtype


class _ArrayMethods:
    """What Nodes and Variables have in common with ndarray."""

    __array_ufunc__ = array_ufunc
    __array_function__ = array_function
    __array_priority__ = 1001.0  # above pandas, and masked arrays and matrices, which we must get to refuse

    shape = property(operator.attrgetter("space.shape"), storage.unchangeable("shape", "x.reshape(shape)"))
    dtype = property(_dtype, storage.unchangeable("dtype", "x.astype(dtype)"))
    ndim = property(operator.attrgetter("space.ndim"))
    size = property(operator.attrgetter("space.size"))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    device = "cpu"
    _numba_type_ = property(quirks.numba_type)
    T = property(_as_method(np.transpose))
    mT = property(_as_method(np.matrix_transpose))
    real = _complex_part("real")
    imag = _complex_part("imag")
    flat = property(lambda self: Flat(self), lambda self, value: Flat(self).__setitem__(..., value))

    def __array_namespace__(self: Any, /, *, api_version: str | None = None) -> Any:
        """The Array API's namespace, `autodiff.numpy`. It has the versions that NumPy has."""
        np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]  # for its check
        return sys.modules["autodiff.numpy"]

    def __len__(self: Any) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self: Any) -> Iterator[Array]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return (self[k] for k in range(len(self)))

    def __contains__(self: Any, value: object) -> bool:
        return bool(np.any(self == value))

    def reshape(self: Any, *shape: Any, **options: Any) -> Array:
        if not shape:
            raise TypeError("reshape() needs a shape. Pass () for that of a scalar.")
        return IMPLEMENTATIONS[np.reshape](self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self: Any, *axes: Any) -> Array:
        return IMPLEMENTATIONS[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)

    def conjugate(self: Any, out: Any = None, /) -> Array:
        """Unlike the function, the method gives a real array itself, and no copy."""
        return as_array(self) if out is None and self.dtype.kind != "c" else np.conjugate(self, out=out)

    conj = conjugate

    def flatten(self: Any, order: str = "C") -> Array:
        return copy(self.ravel(order))

    def copy(self: Any, order: str = "C") -> Array:
        return copy(self, order=order)

    def __copy__(self: Any) -> Array:
        return copy(self)

    def compress(self: Any, condition: Any, *args: Any, **kwargs: Any) -> Array:
        return np.compress(condition, self, *args, **kwargs)

    def astype(
        self: Any,
        dtype: Any,
        order: str = "K",
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Array:
        if casting == "same_value":
            np.empty(0, self.dtype).astype(dtype, casting=casting)  # for NumPy's checks
            result = self.astype(dtype, order, copy=copy)
            is_same = (result == self) | ((result != result) & (self != self))
            message = f"Casting from {self.dtype} to {result.dtype} by the rule 'same_value' changes a value."
            return result if result.dtype == self.dtype else provided(result, is_same, ValueError, message)
        if not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(f"Cannot cast from {self.dtype} to {np.dtype(dtype)} by the rule {casting!r}.")
        result = creation.astype(self, dtype, copy=copy)
        if order == "A" and (result is not self or not self.flags.forc):
            order = "F" if self.flags.fnc else "C"
        return result if order == "K" else creation.asarray(result, order=order)

    def fill(self: Any, value: Any) -> None:
        if np.size(value) != 1:
            raise ValueError("fill takes a single value. Write x[...] = values to store several.")
        self[...] = value

    def sort(self: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        self[...] = np.sort(self, operator.index(axis), *args, **kwargs)

    def partition(self: Any, kth: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        self[...] = np.partition(self, kth, operator.index(axis), *args, **kwargs)

    def put(self: Any, indices: Any, values: Any, mode: Any = "raise") -> None:
        np.put(self, indices, values, mode)

    def __delitem__(self: Any, index: Any) -> None:
        raise ValueError("cannot delete array elements")


class _NodeMethods:
    __getitem__ = read
    __setitem__ = write
    __hash__ = None  # type: ignore[assignment]

    def __repr__(self: Any) -> str:
        followed = any(layer.progenitor.thread != ENDED for layer in layers(self))
        shown = np.array2string(
            np.asarray(reveal(self, "repr()", lossless=True)), separator=", ", prefix="Node("
        )
        return f"Node({shown}{'' if followed else ', untracked'})"

    def __str__(self: Any) -> str:
        return str(reveal(self, "str()", lossless=True))

    def __deepcopy__(self: Any, memo: dict) -> Array:
        return copy(self)

    def __reduce__(self: Any) -> Any:
        value = reveal(self, "Pickling")
        return (np.array, (value,)) if type(value) is np.ndarray else (type(value), (value,))


def _refuse_hash(self: Node) -> NoReturn:
    if isinstance(self, np.ndarray):
        raise TypeError("unhashable type: 'numpy.ndarray'")
    raise LostDerivativeError(
        f"A tracked number is unhashable, since what a dict or a cache holds under an equal key has another "
        f"derivative ({user_line()}).\nCall the function without its cache, or look up "
        "ad.stop_gradient(x) if no derivative should flow here."
    )


class _VariableMethods:
    def __getitem__(self: Any, index: Any) -> Array:
        part = contents_of(self)[index]
        return part.copy() if quirks.is_shuffle(sys._getframe(1), by_name=True) else part

    def __setitem__(self: Any, index: Any, value: object) -> None:
        if is_view_at(value, self, index):
            return  # the end of `w[1:] += 1`, whose view has made the assignment
        if variable_of(value) is self:
            check_swap(sys._getframe(1))
        with editing(self, "Assignment") as contents:
            contents[index] = value

    def __copy__(self: Any) -> Variable:
        return Variable(self.value[()] if self.is_scalar else self.value, self.trainable, self.name)


def _members(source: type) -> dict[str, Any]:
    housekeeping = (
        "__module__",
        "__doc__",
        "__dict__",
        "__weakref__",
        "__firstlineno__",
        "__static_attributes__",
    )
    return {name: member for name, member in vars(source).items() if name not in housekeeping}


def attach() -> None:
    """Give Node and Variable their methods. It runs once, when all implementations are registered."""
    shared: dict[str, Any] = {name: _as_method(getattr(np, name)) for name in SAME_AS_FUNCTION}
    # NumPy applies a ufunc to an object array by calling the method of that name on each element.
    shared |= {f.__name__: _as_method(f) for f in [*vars(np).values()] if isinstance(f, np.ufunc)}
    shared |= {f"__{name}__": _as_method(ufunc) for name, ufunc in UNARY.items()}
    shared |= binary_operators() | quirks.PANDAS_ATTRIBUTES
    shared |= _members(_ArrayMethods) | _members(CoercionMethods) | _members(storage.StorageMethods)
    for target, own in ((Node, _NodeMethods), (Variable, _VariableMethods)):
        for name, member in (shared | _members(own)).items():
            setattr(target, name, member)
    for name, member in (_members(ScalarMethods) | {"__hash__": _refuse_hash}).items():
        setattr(ScalarNode, name, member)
    for target in (ScalarNode, Variable):
        for name in ("__len__", "__iter__", "__contains__"):
            setattr(target, name, ArraysOnly(name, shared[name]))
