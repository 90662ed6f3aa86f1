"""Python's operators on tracked values: the ufunc behind each, and when it yields to the other operand."""

from collections.abc import Callable
from numbers import Rational
from typing import Any

import numpy as np

from autodiff.core.node import Node, ScalarNode
from autodiff.core.primitive import NUMBERS
from autodiff.core.variable import Variable
from autodiff.numpy import labels, object_arrays
from autodiff.numpy.conversion import TRACKABLE, Wrapper
from autodiff.numpy.dispatch import IMPLEMENTATIONS, has_units
from autodiff.numpy.mutation import overwrite
from autodiff.numpy.views import is_mutable
from autodiff.primitives.elementwise import multiply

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

_OPERANDS = NUMBERS - {complex} | {Node, np.ndarray}


def _defers(self: Any, function: Method, other: object) -> bool:
    """Whether an operand is no array to us, so that its own reflected operator should be asked."""
    if function is multiply and isinstance(other, (list, tuple)) and isinstance(self, Node):
        return not is_mutable(self)  # as in NumPy, a scalar repeats a list, and must be an integer for that
    if isinstance(other, (*TRACKABLE, list, tuple, range, int, float, complex)):
        return False
    if isinstance(other, Wrapper) or has_units(type(other)):
        return True
    return getattr(other, "__array_ufunc__", True) is None or not hasattr(other, "__array__")


def _rounds(self: Any, other: object) -> bool:
    """Whether `other` is a `Fraction` that becomes a float. Under `jit` alone, NumPy makes object arrays."""
    is_exact = isinstance(self, Node) and self.progenitor.transparent
    return isinstance(other, Rational) and self.space.inexact and not is_exact


def _with_stranger(self: Any, ufunc: np.ufunc, other: Any, is_reflected: bool) -> Any:
    """An operator whose other operand is no plain number or array."""
    function = IMPLEMENTATIONS[ufunc]
    if type(other) is complex and isinstance(self, ScalarNode):
        object_arrays.note_complex(self)
    elif library := labels.adapter(type(other)):
        return library.apply(ufunc, (other, self) if is_reflected else (self, other))
    if _defers(self, function, other):
        if not _rounds(self, other):
            return NotImplemented
        other = float(other)
    return function(other, self) if is_reflected else function(self, other)


def _binary(ufunc: np.ufunc) -> Method:
    function = IMPLEMENTATIONS[ufunc]

    def method(self: Any, other: object) -> Any:
        if type(other) in _OPERANDS or isinstance(other, Node):
            return function(self, other)
        return _with_stranger(self, ufunc, other, is_reflected=False)

    return method


def _equality(ufunc: np.ufunc) -> Method:
    """``==`` or ``!=``. As in NumPy, None and strings differ from every element."""
    compare = _binary(ufunc)

    def method(self: Any, other: object) -> Any:
        if other is None or isinstance(other, str):
            return np.full(self.shape, ufunc is np.not_equal)[()]
        return compare(self, other)

    return method


def _ordering(ufunc: np.ufunc) -> Method:
    compare = _binary(ufunc)

    def method(self: Any, other: object) -> Any:
        if isinstance(self, ScalarNode):
            object_arrays.check_comparison(self, other, ufunc)
        return compare(self, other)

    return method


def _reflected(ufunc: np.ufunc) -> Method:
    function = IMPLEMENTATIONS[ufunc]

    def method(self: Any, other: object) -> Any:
        if type(other) in _OPERANDS or isinstance(other, Node):
            return function(other, self)
        return _with_stranger(self, ufunc, other, is_reflected=True)

    return method


def _augmented(name: str) -> Method:
    def method(self: Any, other: Any) -> Any:
        if isinstance(self, Variable):
            with self.lock:
                return self.assign(getattr(self, f"__{name}__")(other))
        if issubclass(type(other), Wrapper) and is_mutable(self):
            other = other.array  # its reflected operator would make a new array, and write nothing
        result = getattr(self, f"__{name}__")(other)
        if result is NotImplemented or not is_mutable(self):
            return result
        overwrite(self, result, BINARY[name].__name__)
        # As in NumPy, `y += series` writes to the array, and then makes `y` a Series of it.
        library = None if isinstance(result, Node) or name == "matmul" else labels.adapter(type(result))
        return library.around(result, self) if library else self

    return method


def binary_operators() -> dict[str, Method]:
    """The special methods by name: plain, reflected and in place."""
    methods = {f"__{name}__": _binary(f) for name, f in BINARY.items()}
    methods |= {f"__{name}__": _ordering(ufunc) for name, ufunc in COMPARISONS.items()}
    methods |= {"__eq__": _equality(np.equal), "__ne__": _equality(np.not_equal)}
    methods |= {f"__r{name}__": _reflected(ufunc) for name, ufunc in BINARY.items()}
    methods |= {f"__i{name}__": _augmented(name) for name in BINARY if name != "divmod"}
    return methods
