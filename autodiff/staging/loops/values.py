"""What a user's names stand for while a loop is traced.

An array is a `View`, and a number that is known only at run time is a `Number`. Anything else is itself.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from autodiff.compiler.loops.arrays import ArrayBuilder, Reader, Shape, View
from autodiff.compiler.loops.complex_numbers import Pair
from autodiff.compiler.loops.statements import Operand, Var, kind_of
from autodiff.core.primitive import NUMBERS

Value: TypeAlias = Any

BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(float)
DTYPES = {bool: BOOL, int: INT, float: FLOAT, complex: np.dtype(complex)}


class Unsupported(BaseException):
    """The loop cannot be a true loop, for the reason given. No handler in a library may swallow this."""


class Mismatch(Unsupported):
    """A name is used that stands for values of different types or shapes, depending on the way there."""


@dataclass(eq=False, frozen=True)
class Number:
    """A scalar.

    Attributes
    ----------
    is_weak : whether it is Python's own kind of number, which yields to the dtype of NumPy's
    may_be_weak : whether it is that on some turns, so that a division by zero might raise
    """

    operand: Any
    dtype: np.dtype
    is_weak: bool = False
    may_be_weak: bool = False


@dataclass(eq=False, frozen=True)
class Choice:
    """One of several values that no one variable can hold, such as None or an array."""

    index: Var
    options: list[Value]


class Constant:
    """A value of ours that is the same as any that equals it."""


@dataclass(frozen=True)
class Absent(Constant):
    """Stands in for the value of a name that has none."""

    reason: str


UNBOUND = Absent("it has no value")


def check_dtype(dtype: np.dtype) -> np.dtype:
    if dtype.kind not in "biufc" or dtype.char in "egG" or dtype == np.uint64:
        raise Unsupported(f"it computes with {dtype}")
    return dtype


def kind_for(dtype: np.dtype) -> type:
    return {"f": float, "b": bool, "c": complex}.get(check_dtype(dtype).kind, int)


def weak(operand: Operand) -> Value:
    """A Python number."""
    if type(operand) is Pair:
        return Number(operand, DTYPES[complex], True, True)
    return Number(operand, DTYPES[operand.kind], True, True) if type(operand) is Var else operand


def strong(operand: Operand, dtype: np.dtype) -> Value:
    """A NumPy scalar."""
    return Number(operand, dtype) if type(operand) in (Var, Pair) else dtype.type(operand)


def is_number(value: Value) -> bool:
    return type(value) is Number or type(value) in NUMBERS


def is_text(value: Value) -> bool:
    """Whether it is a string, or one of several. Such a `Choice` can be compared, or used as a key."""
    return all(type(option) is str for option in (value.options if type(value) is Choice else [value]))


def is_numeric(value: Value) -> bool:
    return type(value) is View or is_number(value)


def is_weak(value: Value) -> bool:
    return value.is_weak if type(value) is Number else type(value) in DTYPES


def may_be_weak(value: Value) -> bool:
    return value.may_be_weak if type(value) is Number else type(value) in DTYPES


def dtype_of(value: Value) -> np.dtype:
    return check_dtype(DTYPES.get(type(value)) or getattr(value, "dtype", np.dtype(type(value))))


def shape_of(value: Value) -> Shape:
    return value.shape if type(value) is View else ()


def example_of(value: Value) -> Any:
    """A plain value that NumPy and Python promote as they would this one."""
    if type(value) is View:
        return np.ones((1,) * value.ndim, value.dtype)
    if type(value) is Number:
        return kind_for(value.dtype)(1) if value.is_weak else value.dtype.type(1)
    return value


def scalar(b: ArrayBuilder, value: Value) -> Operand:
    """The number in a scalar, or in an array of one element."""
    if type(value) is Number:
        return value.operand
    if type(value) is View:
        b.match(b.size(value.shape), 1)
        return b.get(value, [0] * value.ndim)
    if not is_number(value):
        raise Unsupported(f"it uses a {type(value).__name__} as a number")
    number = kind_for(dtype_of(value))(value)
    if type(number) is int and abs(number) >= 2**63:
        raise Unsupported("it computes with an int of more than 64 bits")
    return number


def integer(b: ArrayBuilder, value: Value) -> Operand:
    """``operator.index(value)``."""
    if shape_of(value) or kind_of(operand := scalar(b, value)) not in (int, bool):
        raise Unsupported("it uses as an integer what is not always one")
    return b.convert(operand, int)


def reader(b: ArrayBuilder, value: Value, shape: Shape) -> Reader:
    if type(value) is View:
        return b.reader(value, shape)
    operand = scalar(b, value)
    return lambda indices: operand


def cast(b: ArrayBuilder, operand: Operand, dtype: np.dtype, given: np.dtype | None = None) -> Operand:
    """A number as a dtype holds it. One that an integer dtype cannot hold stops the run."""
    operand = b.convert(operand, kind_for(dtype))
    if given is not None and given == dtype:
        return operand
    if dtype.char == "F":
        return b.apply("single", operand)
    if dtype.char == "f":
        return b.let("single", float, operand) if type(operand) is Var else float(np.float32(operand))
    if dtype.kind in "iu" and dtype != INT:
        limits = np.iinfo(dtype)
        b.check(b.compare("less_equal", int(limits.min), operand))
        b.check(b.compare("less_equal", operand, int(limits.max)))
    return operand


def array_or_scalar(b: ArrayBuilder, shape: Shape, dtype: np.dtype, element: Reader) -> Value:
    return b.fill(shape, check_dtype(dtype), element) if shape else strong(element([]), dtype)


def as_view(b: ArrayBuilder, value: Value) -> View:
    return value if type(value) is View else b.fill((), dtype_of(value), reader(b, value, ()))
