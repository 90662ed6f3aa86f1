"""How a Node or a Variable answers when Python or NumPy asks it for a plain number, list or array."""

import math
import operator
import sys
from typing import Any

import numpy as np

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.node import Node, layers
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array
from autodiff.core.variable import Variable
from autodiff.numpy import object_arrays, quirks, swallowed
from autodiff.numpy.conversion import AS_STRIDED, boxed, reveal
from autodiff.numpy.floats import as_python_float
from autodiff.numpy.mutation import export
from autodiff.numpy.operands import DTypeLike

NEEDS_COPY = "Unable to avoid copy while creating an array as requested. Leave out copy=False."


class CoercionMethods:
    """What `autodiff.numpy.methods` attaches to Node and Variable from here."""

    def item(self: Any, *index: Any) -> Any:
        """One element. It stays tracked, where a Python float would lose the derivative."""
        if not index and self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        place = index[0] if len(index) == 1 else index or 0
        return _to_python(self[place] if isinstance(place, tuple) else self.flat[operator.index(place)])

    def tolist(self: Any) -> Any:
        """Nested lists of the elements. They stay tracked, where Python floats would not."""
        return _to_python(self)

    def __bool__(self: Any) -> bool:
        if isinstance(self, Node) and self.space.inexact:
            object_arrays.check_truth(self, sys._getframe(1))
        return bool(reveal(self != 0 if self.space.inexact else self, "bool()", lossless=True))

    def __int__(self: Any) -> int:
        return int(reveal(np.trunc(self) if self.dtype.kind == "f" else self, "int()", lossless=True))

    def __index__(self: Any) -> int:
        if self.dtype.kind not in "iu":
            error = TypeError(f"'{self.dtype}' object cannot be interpreted as an integer")
            raise swallowed.not_an_integer(error, self)
        return operator.index(reveal(self, "An index", lossless=True))

    def __float__(self: Any) -> float:
        request = "float(), a math function or a write into a plain ndarray"
        caller = sys._getframe(1)
        return float(reveal(self, request, quirks.is_assertion(caller) or quirks.is_formatting(caller)))

    def __complex__(self: Any) -> complex:
        request = "complex(), a cmath function or a write into a plain ndarray"
        return complex(reveal(self, request, quirks.is_assertion(sys._getframe(1))))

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

    def __array__(self: Any, dtype: DTypeLike = None, copy: bool | None = None) -> np.ndarray:
        caller = sys._getframe(1)
        if quirks.is_as_strided(caller):
            raise LostDerivativeError(
                f"as_strided cannot take a tracked value ({user_line()}).\n{AS_STRIDED}"
            )
        if quirks.is_assertion(caller):
            return np.array(reveal(self, "An assertion", lossless=True), dtype)
        if quirks.cannot_survive_an_error(caller) and _stays_boxed(settle(self)):
            swallowed.postpone("scipy.odr")
            return np.array(reveal(self, "scipy.odr", lossless=True), dtype)
        converts = dtype is not None and dtype not in (self.dtype, object)
        if copy is False and (converts or isinstance(self, Variable)):
            raise ValueError(NEEDS_COPY)
        kind = None if dtype is None else np.dtype(dtype).kind
        request = "Making a plain ndarray, or writing into one,"
        if kind not in (None, "O"):
            array = np.array(reveal(self, request, lossless=kind in "biu"), dtype)
        elif isinstance(value := _unless_boxed(self, request), Node):
            array = boxed(value, caller)
        else:
            array = np.array(value, dtype)
        if copy or converts:
            return array
        if isinstance(self, Node):
            return export(self, array, _fill_export)
        array.flags.writeable = False
        return array


class ScalarMethods:
    """The methods of a float that an array lacks."""

    def is_integer(self: Any) -> bool:
        return bool(np.isfinite(self) and np.floor(self) == self)

    def hex(self: Any) -> str:
        return reveal(self, "hex()", lossless=True).hex()

    def as_integer_ratio(self: Any) -> tuple[int, int]:
        return reveal(self, "An exact ratio, as `statistics` and `fractions` use,").as_integer_ratio()


def _fill_export(array: np.ndarray, contents: Array) -> None:
    array[...] = np.array(contents, array.dtype)


def _stays_boxed(value: object) -> bool:
    """Whether the elements of a settled value must stay Nodes when it is taken apart."""
    return any(not layer.progenitor.transparent and layer.space.inexact for layer in layers(value))


def _unless_boxed(value: object, request: str) -> Array:
    """The plain value, or a Node whose elements must stay Nodes. `jit` may show one as it gives up."""
    value = settle(value)
    while isinstance(value, Node) and not _stays_boxed(value):
        value = settle(value.progenitor.reveal(value, request, not value.space.inexact))
    return value


def _to_python(value: object) -> Any:
    if isinstance(found := _unless_boxed(value, "tolist() or item()"), Node):
        return [_to_python(row) for row in found] if found.ndim else as_python_float(found[()])  # type: ignore[attr-defined,index]
    return np.asarray(found).tolist()
