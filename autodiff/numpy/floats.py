"""Tracked Python floats, which keep Python's meaning where control flow depends on it.

Among Python's numbers, their comparisons give a `bool` and a division by zero raises. In all else they
compute as float64. The mark is the class of the handle that the user holds, so no rule ever sees it.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.node import Node, ScalarNode, set_class
from autodiff.core.primitive import NUMBERS, settle
from autodiff.core.spaces import Array
from autodiff.numpy.absent import HiddenFromUsers
from autodiff.numpy.views import is_mapped, is_mutable
from autodiff.primitives.shapes import weaken

Method = Callable[..., Any]

MARKED: set[type] = set()
"""The classes of the Nodes that are marked as Python's."""

_FLOAT_CLASSES: dict[type, type] = {}  # by the class that each marks
_TRUTH_CLASSES: dict[type, type] = {}
PYTHON_NUMBERS: set[type] = {float, int, bool}


def as_python_float(value: Array) -> Array:
    """A float64 scalar Node as a Python float. Anything else stays as it is, as do the items of a `vmap`."""
    if type(value) in _FLOAT_CLASSES and type(value.contents) is np.float64 and not value.link:
        return mark_result(value.handle())
    if not isinstance(value, ScalarNode) or value.space.dtype != np.float64 or type(value) in MARKED:
        return value
    if value.progenitor.transparent:
        return weaken(value)
    if is_mutable(value) or is_mapped(value):
        return value
    return _with_class(value, _FLOAT_CLASSES, _float_members)


def float_class(kind: type) -> type:
    """The class that marks the Nodes of another as Python floats. A fast path may speed it up."""
    return _subclass(kind, _FLOAT_CLASSES, _float_members)


def _beneath_derivatives(value: Array) -> Array:
    """A scalar as `jit` sees it, which must guard on what is asked of it. Otherwise it is plain."""
    while type(value) not in NUMBERS and not value.progenitor.transparent:
        value = value.contents
    return value


def is_finite(value: Array) -> bool:
    value = _beneath_derivatives(value)
    return math.isfinite(value) if type(value) in NUMBERS else bool(np.isfinite(value))


def plain_number(value: Array) -> float:
    """The Python number that a real scalar stands for, with which to ask Python what it would raise."""
    if type(value) in (int, bool):
        return value
    value = _beneath_derivatives(value)
    while isinstance(value, Node):  # no derivative is lost, since no result is computed from it
        value = settle(value.progenitor.reveal(value, "float()", lossless=True))
    return float(value)


def _is_python_number(value: object) -> bool:
    return type(value) in PYTHON_NUMBERS or (isinstance(value, Node) and value.__class__ is float)


def mark_result(result: Array) -> Array:
    """`as_python_float`, for a new result that nothing else holds."""
    if marked := _FLOAT_CLASSES.get(type(result)):
        set_class(result, marked)
        return result
    return float(result) if type(result) is np.float64 else as_python_float(result)


def _arithmetic(general: Method) -> Method:
    def method(self: Node, other: Any) -> Any:
        result = general(self, other)
        if type(other) in PYTHON_NUMBERS and (marked := _FLOAT_CLASSES.get(type(result))):
            set_class(result, marked)  # the commonest case of the next line, with no call
            return result
        return mark_result(result) if _is_python_number(other) else result

    return method


def _division(general: Method, python: Method, divides_by_self: bool) -> Method:
    def method(self: Node, other: Any) -> Any:
        if type(other) not in PYTHON_NUMBERS and not _is_python_number(other):
            return general(self, other)
        if _beneath_derivatives(self if divides_by_self else other) == 0:
            python(1.0, 0.0)
        return mark_result(general(self, other))

    return method


def _power(general: Method, is_reflected: bool) -> Method:
    """Python raises, or turns complex, just where NumPy's power of finite numbers is not finite."""

    def method(self: Node, other: Any) -> Any:
        result = general(self, other)
        if not _is_python_number(other):
            return result
        base, exponent = (other, self) if is_reflected else (self, other)
        if is_finite(result) or type(plain_number(base) ** plain_number(exponent)) is not complex:
            return mark_result(result)
        return np.power(np.add(base, 0j), exponent)

    return method


def _comparison(general: Method) -> Method:
    """At a tie, and under `jit`, the truth is still a Node. It then only learns to count."""

    def method(self: Node, other: Any) -> Any:
        truth = general(self, other)
        if not _is_python_number(other):
            return truth
        return _with_class(truth, _TRUTH_CLASSES, _truth_members) if isinstance(truth, Node) else bool(truth)

    return method


def _counting(compute: Method, is_reflected: bool = False) -> Method:
    def method(self: Any, *others: Any) -> Any:
        is_count = all(map(_is_python_number, others))
        operands = [x.handle() if type(x) in _TRUTH_CLASSES.values() else x for x in (self, *others)]
        operands[0] = operands[0].astype(int) if is_count else operands[0]
        return compute(*operands[::-1] if is_reflected else operands)

    return method


def _truth_members(kind: type) -> dict[str, Any]:
    members = {f"__{name}__": _counting(getattr(operator, name)) for name in ("add", "sub", "neg", "invert")}
    members |= {f"__r{name}__": _counting(getattr(operator, name), True) for name in ("add", "sub")}
    return members | {"__iadd__": members["__add__"], "__isub__": members["__sub__"]}


def _float_members(kind: type) -> dict[str, Any]:
    members: dict[str, Any] = {name: HiddenFromUsers(name) for name in ("shape", "dtype", "ndim", "size")}
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
        for prefix in ("", "r"):
            general = getattr(kind, f"__{prefix}{name}__")
            if name == "pow":
                method = _power(general, bool(prefix))
            elif name in ("add", "sub", "mul"):
                method = _arithmetic(general)
            else:
                method = _division(general, getattr(operator, name), bool(prefix))
            members[f"__{prefix}{name}__"] = _after_the_left(method, kind) if prefix else method
        members[f"__i{name}__"] = members[f"__{name}__"]
    for name in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"):
        members[name] = _comparison(getattr(kind, name))
    others: dict[str, Any] = {
        "class_without_axes": lambda self: float,
        "__copy__": lambda self: self,
        "__deepcopy__": lambda self, memo: self,
        "__round__": lambda self, digits=None: (
            int(np.rint(self)) if digits is None else _rounded(self, digits)
        ),
        "__divmod__": lambda self, other: (self // other, self % other),
        "__rdivmod__": lambda self, other: (other // self, other % self),
        **{name: _sign(getattr(kind, name)) for name in ("__neg__", "__pos__", "__abs__")},
    }
    return members | others


def _with_class(node: Node, known: dict[type, type], members: Callable[[type], dict[str, Any]]) -> Node:
    """A new handle, of the subclass that has these members."""
    marked = node.handle()
    set_class(marked, _subclass(type(marked), known, members))
    return marked


def _subclass(kind: Any, known: dict[type, type], members: Callable[[type], dict[str, Any]]) -> type:
    """Each class of scalar Node has its own, made on first use."""

    def handle(self: Node) -> Node:
        plain = object.__new__(kind)
        plain.contents, plain.progenitor, plain.tag = self.contents, self.progenitor, self.tag
        if kind.link is not None:  # some classes fix these two
            plain.space, plain.link = self.space, None
        return plain

    if kind not in known:
        own = {"__slots__": (), "__hash__": kind.__hash__, "handle": handle}
        subclass = known.setdefault(kind, type(kind)(f"Python{kind.__name__}", (kind,), members(kind) | own))
        MARKED.add(subclass)
        PYTHON_NUMBERS.add(subclass)
    return known[kind]


def _rounded(value: Node, digits: int) -> Array:
    """Python rounds the exact decimal value, where NumPy scales first. Either way the slope is zero."""
    rounded = np.round(value, digits)
    exact = round(plain_number(value), digits)
    return as_python_float(rounded + (exact - plain_number(rounded)) if math.isfinite(exact) else rounded)


def _sign(general: Method) -> Method:
    return lambda self: mark_result(general(self))


def _after_the_left(method: Method, kind: type) -> Method:
    """Python asks a subclass first, but the left operand has the quicker operator."""
    return lambda self, other: NotImplemented if type(other) is kind else method(self, other)
