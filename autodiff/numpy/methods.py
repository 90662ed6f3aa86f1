"""The face of an array: ndarray's operators, attributes and methods, attached to Node and Variable."""

import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autodiff.core.node import Node, layers, primal
from autodiff.core.primitive import NUMBERS, settle
from autodiff.core.progenitor import ENDED
from autodiff.core.spaces import Array
from autodiff.core.variable import Variable
from autodiff.numpy import creation, storage
from autodiff.numpy.conversion import TRACKABLE, as_array, boxed, check_reader, reveal
from autodiff.numpy.dispatch import IMPLEMENTATIONS, array_function, array_ufunc
from autodiff.numpy.mutation import editing, export, is_current_view, overwrite, write
from autodiff.numpy.views import contents_of, is_mutable, read, split_index, unravel
from autodiff.primitives.checks import provided
from autodiff.primitives.elementwise import multiply
from autodiff.primitives.indexing import fill
from autodiff.primitives.shapes import copy

Method = Callable[..., Any]

BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "pow": np.power,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "matmul": np.matmul,
    "divmod": np.divmod,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}

_SAME_AS_FUNCTION = """all any argmax argmin argpartition argsort choose clip cumprod cumsum
    diagonal dot max mean min nonzero prod ravel repeat round searchsorted squeeze std sum swapaxes take
    trace var""".split()
_OPERANDS = NUMBERS | {Node, np.ndarray}
_NEEDS_COPY = "Unable to avoid copy while creating an array as requested. Leave out copy=False."


def _defers(self: Any, function: Method, other: Any) -> bool:
    """Whether an operand is no array to us, so that its own reflected operator should be asked."""
    if function is multiply and isinstance(other, (list, tuple)) and isinstance(self, Node):
        return not is_mutable(self)  # as in NumPy, a scalar repeats a list, and must be an integer for that
    if isinstance(other, (*TRACKABLE, list, tuple, range, int, float, complex)):
        return False
    return getattr(other, "__array_ufunc__", True) is None or not hasattr(other, "__array__")


def _binary(function: Method) -> Method:
    def method(self: Any, other: Any) -> Any:
        if type(other) in _OPERANDS or not _defers(self, function, other):
            return function(self, other)
        return NotImplemented

    return method


def _equality(ufunc: np.ufunc) -> Method:
    """``==`` or ``!=``. As in NumPy, None and strings differ from every element."""
    compare = _binary(IMPLEMENTATIONS[ufunc])

    def method(self: Any, other: Any) -> Any:
        if other is None or isinstance(other, str):
            return np.full(self.shape, ufunc is np.not_equal)[()]
        return compare(self, other)

    return method


def _reflected(function: Method) -> Method:
    def method(self: Any, other: Any) -> Any:
        if type(other) in _OPERANDS or not _defers(self, function, other):
            return function(other, self)
        return NotImplemented

    return method


def _augmented(name: str) -> Method:
    def method(self: Any, other: Any) -> Any:
        if isinstance(self, Variable):
            with self.lock:
                return self.assign(getattr(self, f"__{name}__")(other))
        result = getattr(self, f"__{name}__")(other)
        if result is NotImplemented or not is_mutable(self):
            return result
        return overwrite(self, result, BINARY[name].__name__)

    return method


def _as_method(function: Method) -> Method:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return IMPLEMENTATIONS.get(function, function)(self, *args, **kwargs)

    method.__name__, method.__doc__ = function.__name__, f"See `numpy.{function.__name__}`."
    return method


def _complex_part(name: str) -> property:
    def store(self: Any, value: Any) -> None:
        if name == "imag" and self.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        with editing(self, name) as contents:
            getattr(contents, name)[...] = value

    return property(_as_method(getattr(np, name)), store)


def _fill_export(array: np.ndarray, contents: Array) -> None:
    array[...] = np.array(contents, array.dtype)


class _ArrayMethods:
    """What Nodes and Variables have in common with ndarray."""

    __array_ufunc__ = array_ufunc
    __array_function__ = array_function
    __array_priority__ = 1000.0  # above masked arrays and matrices, so that we get to refuse them

    shape = property(lambda self: self.space.shape, storage.unchangeable("shape", "x.reshape(shape)"))
    dtype = property(lambda self: self.space.dtype, storage.unchangeable("dtype", "x.astype(dtype)"))
    ndim = property(lambda self: self.space.ndim)
    size = property(lambda self: self.space.size)
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    device = "cpu"
    T = property(_as_method(np.transpose))
    mT = property(_as_method(np.matrix_transpose))
    real = _complex_part("real")
    imag = _complex_part("imag")
    flat = property(lambda self: _Flat(self), lambda self, value: _Flat(self).__setitem__(..., value))
    conj = conjugate = _as_method(np.conjugate)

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

    def __contains__(self: Any, value: Any) -> bool:
        return bool(np.any(self == value))

    def reshape(self: Any, *shape: Any, **options: Any) -> Array:
        if not shape:
            raise TypeError("reshape() needs a shape. Pass () for that of a scalar.")
        return IMPLEMENTATIONS[np.reshape](self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self: Any, *axes: Any) -> Array:
        return IMPLEMENTATIONS[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)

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

    def item(self: Any, *index: Any) -> Any:
        """One element. It stays tracked, where a Python float would lose the derivative."""
        if not index and self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        place = index[0] if len(index) == 1 else index or 0
        return _to_python(self[place] if isinstance(place, tuple) else self.ravel()[place])

    def tolist(self: Any) -> Any:
        """Nested lists of the elements. They stay tracked, where Python floats would not."""
        return _to_python(self)

    def __bool__(self: Any) -> bool:
        return bool(reveal(self != 0 if self.space.inexact else self, "bool()", lossless=True))

    def __int__(self: Any) -> int:
        return int(reveal(np.trunc(self) if self.dtype.kind == "f" else self, "int()", lossless=True))

    def __index__(self: Any) -> int:
        if self.dtype.kind not in "iu":
            raise TypeError(f"'{self.dtype}' object cannot be interpreted as an integer")
        return operator.index(reveal(self, "An index", lossless=True))

    def __float__(self: Any) -> float:
        return float(reveal(self, "float(), a math function or a write into a plain ndarray"))

    def __complex__(self: Any) -> complex:
        return complex(reveal(self, "complex(), a cmath function or a write into a plain ndarray"))

    def __trunc__(self: Any) -> int:
        return int(self)

    def __floor__(self: Any) -> int:
        return math.floor(reveal(np.floor(self), "math.floor", lossless=True))

    def __ceil__(self: Any) -> int:
        return math.ceil(reveal(np.ceil(self), "math.ceil", lossless=True))

    def __round__(self: Any, digits: int | None = None) -> Any:
        return int(np.rint(self)) if digits is None else np.round(self, digits)

    def __format__(self: Any, spec: str) -> str:
        return format(reveal(self, "format()", lossless=True), spec) if spec else str(self)

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        check_reader(sys._getframe(1))
        converts = dtype is not None and dtype not in (self.dtype, object)
        if copy is False and (converts or isinstance(self, Variable)):
            raise ValueError(_NEEDS_COPY)
        value, kind = settle(self), None if dtype is None else np.dtype(dtype).kind
        if _stays_boxed(value) and kind in (None, "O"):
            array = boxed(value)
        else:
            request = f"Making a plain {np.dtype(dtype or self.dtype)} ndarray, or writing into one,"
            array = np.array(reveal(value, request, lossless=kind in ("b", "i", "u")), dtype)
        if copy or converts:
            return array
        if isinstance(self, Node):
            return export(self, array, _fill_export)
        array.flags.writeable = False
        return array


def _stays_boxed(value: Any) -> bool:
    """Whether the elements of a settled value must stay Nodes when it is taken apart."""
    return any(not layer.progenitor.transparent and layer.space.inexact for layer in layers(value))


def _to_python(value: Any) -> Any:
    value = settle(value)
    if _stays_boxed(value):
        return [_to_python(row) for row in value] if value.ndim else value[()]  # type: ignore[attr-defined,index]
    return np.asarray(reveal(value, "tolist() or item()")).tolist()


class _Flat:
    """``x.flat``."""

    def __init__(self, array: Any) -> None:
        self.base = array

    def _place(self, index: Any) -> tuple:
        """An index into the array for the same elements, at a cost in proportion to their number."""
        static, arrays = split_index(index)
        np.broadcast_to(0, len(self))[fill(static, [primal(array) for array in arrays])]  # NumPy's checks
        if len(static) > 1 or None in static:
            raise IndexError("flat takes one index: an integer, a slice, or an integer or boolean array.")
        part = arrays[0] if arrays else static[0] if static else ...
        if part is ... or type(part) is slice:
            part = np.arange(*(slice(None) if part is ... else part).indices(len(self)))
        elif arrays and part.dtype == bool:
            part = np.flatnonzero(part)
        elif arrays:
            part = part.astype(np.intp)
        return unravel(part, self.base.shape or (1,))

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Array]:
        return (self.base[index] for index in np.ndindex(self.base.shape))

    def __getitem__(self, index: Any) -> Array:
        return (self.base if self.base.ndim else self.base[None])[self._place(index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        place, values = self._place(index), as_array(value).ravel()
        if values.size:
            turns = np.arange(np.size(place[0])).reshape(np.shape(place[0])) % values.size
            with editing(self.base, "flat") as contents:
                (contents if contents.ndim else contents[None])[place] = values[turns]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError(_NEEDS_COPY)
        return np.array(self.base.ravel(), dtype)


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


class _VariableMethods:
    def __getitem__(self: Any, index: Any) -> Array:
        return contents_of(self, wrap=True)[index]

    def __setitem__(self: Any, index: Any, value: Any) -> None:
        if is_current_view(value, self, index):
            return  # the end of `w[1:] += 1`, whose view has made the assignment
        with editing(self, "Assignment") as contents:
            contents[index] = value

    def __copy__(self: Any) -> Variable:
        return Variable(self.value, self.trainable, self.name)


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
    shared: dict[str, Any] = {name: _as_method(getattr(np, name)) for name in _SAME_AS_FUNCTION}
    # NumPy applies a ufunc to an object array by calling the method of that name on each element.
    shared |= {f.__name__: _as_method(f) for f in vars(np).values() if isinstance(f, np.ufunc)}
    shared |= {f"__{name}__": _as_method(ufunc) for name, ufunc in UNARY.items()}
    shared |= {f"__{name}__": _binary(IMPLEMENTATIONS[f]) for name, f in (BINARY | COMPARISONS).items()}
    shared |= {"__eq__": _equality(np.equal), "__ne__": _equality(np.not_equal)}
    shared |= {f"__r{name}__": _reflected(IMPLEMENTATIONS[ufunc]) for name, ufunc in BINARY.items()}
    shared |= {f"__i{name}__": _augmented(name) for name in BINARY if name != "divmod"}
    shared |= _members(_ArrayMethods) | _members(storage.StorageMethods)
    for target, own in ((Node, _NodeMethods), (Variable, _VariableMethods)):
        for name, member in (shared | _members(own)).items():
            setattr(target, name, member)
