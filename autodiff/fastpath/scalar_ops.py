"""What the two scalar fast paths share: which primitives they serve, and how their operators are made."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.node import Node, ScalarNode
from autodiff.core.primitive import Primitive
from autodiff.core.progenitor import Progenitor
from autodiff.core.semantics import in_force
from autodiff.core.spaces import space
from autodiff.numpy.dispatch import IMPLEMENTATIONS, array_ufunc
from autodiff.numpy.floats import float_class
from autodiff.numpy.operators import BINARY, COMPARISONS, UNARY
from autodiff.primitives import elementwise
from autodiff.primitives.kinds import Elementwise

Method = Callable[..., Any]

FLOAT64 = space((), np.dtype(np.float64))
REALS = frozenset({float, int, bool, np.float64, np.int64, np.bool_})
"""The types that leave a float64 a float64."""

EDGES = frozenset({-1.0, 0.0, 1.0})
"""The only places where a function of one number has a kink or an infinite slope."""

_FAMILIAR = {*REALS, np.ndarray}

OPERATIONS = [
    primitive
    for primitive in vars(elementwise).values()
    if isinstance(primitive, Elementwise) and isinstance(primitive.function, np.ufunc)
]
"""The primitives with a scalar fast path. A primitive's place in this list is its opcode."""


class RealNode(ScalarNode):
    """A Node whose value is a plain float64 scalar. It cannot be written to, so it never has a link."""

    __slots__ = ()
    space = FLOAT64
    link = None

    def __init__(self, value: Any, progenitor: Any, tag: Any, space: Any = FLOAT64) -> None:
        self.contents, self.progenitor, self.tag = value, progenitor, tag

    def class_without_axes(self) -> type:
        return np.float64


def is_restated(primitive: Primitive, progenitor: Progenitor) -> bool:
    """Whether a block has given a primitive other rules than those from which the fast paths were made."""
    semantics = in_force()
    if primitive is elementwise.power and is_restated(elementwise.square, progenitor):
        return True  # off the fast paths, x**2 is a square
    return semantics is not None and semantics.restate(primitive, progenitor) is not primitive


def attach_operators(kind: type, unary: Method, binary: Method, reflected: Method) -> None:
    """Give a subclass of `RealNode` its fast operators and ufuncs.

    Each factory takes a primitive, a function that computes it, and the general method to fall back on.
    Those for two operands may also get the class that marks a result as a Python float.
    """
    names: dict[Any, str] = {ufunc: name for name, ufunc in (BINARY | UNARY).items()}
    ufuncs: dict[Any, tuple[Method, Method | None]] = {}
    for primitive in OPERATIONS:
        ufunc, name = primitive.function, names.get(primitive.function)
        # On scalars, an operator is ten times as fast as its ufunc.
        compute, general = getattr(operator, name) if name else ufunc, IMPLEMENTATIONS[ufunc]
        if len(primitive.partials) == 1:
            ufuncs[ufunc] = unary(primitive, compute, general), None
            if name:
                setattr(kind, f"__{name}__", ufuncs[ufunc][0])
            continue
        swapped = reflected(primitive, compute, lambda right, left, general=general: general(left, right))
        ufuncs[ufunc] = binary(primitive, compute, general), swapped
        if name:
            for prefix in ("", "i"):
                setattr(kind, f"__{prefix}{name}__", binary(primitive, compute, getattr(Node, f"__{name}__")))
            setattr(kind, f"__r{name}__", reflected(primitive, compute, getattr(Node, f"__r{name}__")))
    for name in COMPARISONS:
        setattr(kind, f"__{name}__", _comparison(name, getattr(Node, f"__{name}__")))

    _FAMILIAR.add(kind)

    def __array_ufunc__(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        fast: Any = ufuncs.get(ufunc)
        if fast is None or kwargs or method != "__call__":
            return array_ufunc(self, ufunc, method, *inputs, **kwargs)
        other = inputs[-1] if inputs[0] is self else inputs[0]
        if type(other) not in _FAMILIAR and not isinstance(other, Node):  # it may have labels
            return array_ufunc(self, ufunc, method, *inputs)
        return fast[0](*inputs) if inputs[0] is self else fast[1](self, other)

    kind.__array_ufunc__ = __array_ufunc__  # type: ignore[attr-defined]

    # The operators that never raise can make their result a Python float at once.
    marked = float_class(kind)
    for primitive in (elementwise.add, elementwise.subtract, elementwise.multiply):
        name = names[primitive.function]
        for prefix, factory in (("", binary), ("i", binary), ("r", reflected)):
            general = getattr(marked, f"__{prefix}{name}__")
            setattr(
                marked, f"__{prefix}{name}__", factory(primitive, getattr(operator, name), general, marked)
            )


def _comparison(name: str, general: Method) -> Method:
    compare = getattr(operator, name)

    def method(self: Any, other: Any) -> Any:
        if type(other) in REALS:
            x, y = self.contents, other
        elif isinstance(other, RealNode):
            x, y = self.contents, other.contents
        else:
            return general(self, other)
        if not (x < y or x > y) and (
            x != y or self.progenitor.follows_tie(name, self, other)
        ):  # a tie or a NaN
            return general(self, other)
        return compare(x, y)

    return method


def flat_position(array: Any, index: Any) -> int:
    """Where in a float64 array, counted in C order, an index of integers points; -1 for any other case."""
    if type(array) is not np.ndarray or array.dtype != FLOAT64.dtype:
        return -1
    shape = array.shape
    if type(index) is int:
        return index % shape[0] if len(shape) == 1 and -shape[0] <= index < shape[0] else -1
    parts = index if type(index) is tuple else (index,)
    if len(parts) != len(shape):
        return -1
    if len(parts) == 2:  # the loop below, unrolled
        (i, j), (m, n) = parts, shape
        if type(i) is int is type(j) and 0 <= i < m and 0 <= j < n:
            return i * n + j
    position = 0
    for part, length in zip(parts, shape):
        if (type(part) is not int and type(part) is not np.int64) or not -length <= part < length:
            return -1
        position = position * length + int(part) % length
    return position
