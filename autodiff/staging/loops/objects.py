"""Operators, truths and attributes in a traced loop, on its own values and on the user's objects."""

import ast
import operator
from dataclasses import dataclass
from functools import cached_property, reduce
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType

import numpy as np

from autodiff.compiler.loops.arrays import View
from autodiff.compiler.loops.statements import Operand
from autodiff.core.node import Node
from autodiff.reflection.libraries import is_library_code
from autodiff.staging.adapt.protocols import member_of, users_method
from autodiff.staging.loops import containers, text
from autodiff.staging.loops.arithmetic import operate
from autodiff.staging.loops.array_code import RULES
from autodiff.staging.loops.containers import NewList, Range, as_numbers, is_sequence
from autodiff.staging.loops.lists import Listing
from autodiff.staging.loops.state import Place
from autodiff.staging.loops.tracing import Tracing
from autodiff.staging.loops.values import (
    UNBOUND,
    Absent,
    Choice,
    Number,
    Unsupported,
    Value,
    dtype_of,
    is_number,
    is_numeric,
    is_text,
    kind_for,
    scalar,
    weak,
)

# The name of each operator's special method, and of its ufunc
_OPERATORS: dict[type, tuple[str, str]] = {
    ast.Add: ("add", "add"),
    ast.Sub: ("sub", "subtract"),
    ast.Mult: ("mul", "multiply"),
    ast.Div: ("truediv", "divide"),
    ast.FloorDiv: ("floordiv", "floor_divide"),
    ast.Mod: ("mod", "remainder"),
    ast.Pow: ("pow", "power"),
    ast.MatMult: ("matmul", "matmul"),
    ast.BitAnd: ("and", "bitwise_and"),
    ast.BitOr: ("or", "bitwise_or"),
    ast.BitXor: ("xor", "bitwise_xor"),
    ast.LShift: ("lshift", "left_shift"),
    ast.RShift: ("rshift", "right_shift"),
    ast.Lt: ("lt", "less"),
    ast.LtE: ("le", "less_equal"),
    ast.Gt: ("gt", "greater"),
    ast.GtE: ("ge", "greater_equal"),
    ast.Eq: ("eq", "equal"),
    ast.NotEq: ("ne", "not_equal"),
    ast.USub: ("neg", "negative"),
    ast.UAdd: ("pos", "positive"),
    ast.Invert: ("invert", "invert"),
    type(abs): ("abs", "absolute"),
}


@dataclass(eq=False)
class Method:
    """A method of an array, a number, a list or a dict, yet to be called."""

    owner: Value
    name: str


def _is_traced(value: Value) -> bool:
    return type(value) in (Number, View)


def _is_for_numpy(value: Value) -> bool:
    return isinstance(value, Node) or type(value).__module__.startswith("scipy.sparse")


def unary(t: Tracing, kind: type, value: Value) -> Value:
    name, ufunc = _OPERATORS[kind]
    python = getattr(operator, f"__{name}__")
    if _is_traced(value):
        result = operate(t.b, ufunc, python, value)
        return t.library(python, [value], {}) if result is NotImplemented else result
    if method := users_method(value, f"__{name}__"):
        return t.call(method, [value], {})
    return t.library(python, [value], {}) if _is_for_numpy(value) else python(t.known(value))


def binary(t: Tracing, kind: type, left: Value, right: Value) -> Value:
    name, ufunc = _OPERATORS[kind]
    python = getattr(operator, f"__{name}__")
    if View in (type(left), type(right)) and type(left) is not str:
        left, right = as_numbers(t, left), as_numbers(t, right)
    if is_numeric(left) and is_numeric(right):
        if not (_is_traced(left) or _is_traced(right)):
            with np.errstate(all="ignore"):
                return python(left, right)
        result = (
            RULES[ufunc](t.b, left, right) if ufunc == "matmul" else operate(t.b, ufunc, python, left, right)
        )
        return t.library(python, [left, right], {}) if result is NotImplemented else result
    for owner, method, other in ((left, name, right), (right, f"r{name}", left)):
        if (found := users_method(owner, f"__{method}__")) and (
            result := t.call(found, [owner, other], {})
        ) is not NotImplemented:
            return result
    if _is_for_numpy(left) or _is_for_numpy(right):
        return t.library(t.world.stand_in(python), [left, right], {})
    if type(left) is text.Text or type(right) is text.Text or (type(left) is str and name == "mod"):
        return text.deferred(t, python, [left, right], {})
    if name in ("add", "mul") and (is_sequence(left) or is_sequence(right)):
        operands = [t.state.contents(x) if is_sequence(x) else t.known(x) for x in (left, right)]
        if name == "add" and (type(left) is list) != (type(right) is list):
            raise TypeError("A list and a tuple cannot be joined.")
        return NewList(python(*operands)) if list in (type(left), type(right)) else python(*operands)
    return python(t.known(left), t.known(right))


def in_place(t: Tracing, kind: type, old: Value, other: Value) -> Value:
    """What ``old += other`` or its like assigns."""
    name = _OPERATORS[kind][0]
    if type(old) is View:
        result = binary(t, kind, old, other)
        if (
            not is_numeric(result)
            or not np.can_cast(dtype_of(result), old.dtype, "same_kind")
            or getattr(result, "ndim", 0) > old.ndim
        ):
            raise Unsupported("it updates an array with what does not fit it")
        t.write(old, ..., result)
        return old
    if type(old) in (list, Listing) and name == "add":
        containers.call_method(t, old, "extend", [other])
        return old
    if t.is_inner(old) and not (t.blending and old.ndim):
        return t.library(getattr(operator, f"__i{name}__"), [old, other], {})
    if method := users_method(old, f"__i{name}__"):
        return t.call(method, [old, other], {})
    if not (is_number(old) or isinstance(old, tuple | str | text.Text) or users_method(old, f"__{name}__")):
        raise Unsupported(f"it updates a {type(old).__name__} in place")
    return binary(t, kind, old, other)


def compare(t: Tracing, kind: type, left: Value, right: Value) -> Value:
    if kind in (ast.IsNot, ast.NotIn):
        return weak(t.b.negate(truth(t, compare(t, ast.Is if kind is ast.IsNot else ast.In, left, right))))
    if (
        type(left) is type(right) is Choice
        and is_text(left)
        and is_text(right)
        and kind in (ast.Eq, ast.NotEq)
    ):
        codes = [left.options.index(text) if text in left.options else -1 for text in right.options]
        if len(set(left.options)) == len(left.options):
            theirs = t.b.get(t.boundary.constant(np.array(codes)), [right.index])
            return weak(t.b.compare(_OPERATORS[kind][1], left.index, theirs))
    if Choice in (type(left), type(right)) and kind in (ast.Is, ast.In, ast.Eq, ast.NotEq):
        return t.by_option(left, lambda x: t.by_option(right, lambda y: compare(t, kind, x, y)))
    left, right = t.force(left), t.force(right)
    if kind is ast.Is:
        if any(map(_is_traced, (left, right))) and all(map(is_numeric, (left, right))) and left is not right:
            raise Unsupported("it asks whether two numbers or arrays are the same object")
        return left is right
    if kind is ast.In and type(right) in (dict, str, frozenset, set) and not _is_traced(left):
        return t.known(left) in (t.state.contents(right) if type(right) is dict else t.known(right))
    if kind is ast.In:
        items = tuple(t.known(right)) if type(right) in (frozenset, set) else right
        return t.fold(
            items,
            False,
            lambda found, x: weak(t.b.logical("or", truth(t, found), truth(t, compare(t, ast.Eq, left, x)))),
        )  # type: ignore[attr-defined]
    if kind in (ast.Eq, ast.NotEq) and is_sequence(left) and type(left) is type(right):
        pairs = [t.state.contents(x) for x in (left, right)]
        tests = [truth(t, compare(t, ast.Eq, *pair)) for pair in zip(*pairs, strict=False)]
        same = reduce(lambda x, y: t.b.logical("and", x, y), tests, len(pairs[0]) == len(pairs[1]))
        return weak(same if kind is ast.Eq else t.b.negate(same))
    if (
        kind in (ast.Eq, ast.NotEq)
        and Number in (type(left), type(right))
        and {type(left), type(right)} & {str, type(None)}
    ):
        return kind is ast.NotEq
    return binary(t, kind, left, right)


def truth(t: Tracing, value: Value) -> Operand:
    value = t.lift(t.by_option(value, lambda x: weak(truth(t, x))) if type(value) is Choice else value)
    if isinstance(value, Node):
        value = t.library(operator.ne, [value, 0], {})
    if _is_traced(value):
        return t.b.convert(scalar(t.b, value), bool)
    if type(value) in (list, dict, Listing, Range):
        return t.b.convert(containers.length_of(t, value), bool)
    if method := users_method(value, "__bool__") or users_method(value, "__len__"):
        return truth(t, t.call(method, [value], {}))
    if type(value) in (text.Text, Absent):
        raise Unsupported("it tests a value that it does not have")
    if hasattr(type(value), "__len__") and not isinstance(value, tuple):
        t.expose(value)
    return bool(value)


def _array_attribute(t: Tracing, x: Value, name: str) -> Value:
    if type(x) is View and name in ("shape", "size", "ndim"):
        return (
            tuple(map(weak, x.shape))
            if name == "shape"
            else x.ndim
            if name == "ndim"
            else weak(t.b.size(x.shape))
        )
    if name in ("flat", "base", "data", "flags", "strides", "ctypes"):
        raise Unsupported(f"it uses .{name} of an array")
    if name in ("real", "imag") and _is_traced(x) and x.dtype.kind == "c":
        return RULES[name](t.b, x)
    plain = type(x) is Number and x.is_weak and kind_for(x.dtype)
    if callable(getattr(plain or np.ndarray, name)):
        return Method(x, name)
    return t.library(operator.attrgetter(name), [x], {})


def _has_own(t: Tracing, instance: Value, name: str) -> bool:
    return name in getattr(instance, "__dict__", ()) or Place(instance, name) in t.state.table


def attribute(t: Tracing, owner: Value, name: str) -> Value:
    if type(owner) is Choice:
        raise Unsupported(f"it uses .{name} of a string that changes")
    if _is_traced(owner) or isinstance(owner, Node):
        return _array_attribute(t, owner, name)
    if type(owner) in (list, dict, Listing):
        return Method(owner, name)
    kind, instance = type(owner), owner
    if kind is super:
        instance, classes = owner.__self__, owner.__self_class__.__mro__
        member = member_of(classes[classes.index(owner.__thisclass__) + 1 :], name)
    else:
        member = None if isinstance(owner, type | ModuleType) else member_of(kind.__mro__, name)
    if (isinstance(owner, tuple) and name in getattr(owner, "_fields", ())) or kind in (Range, slice):
        return t.lift(getattr(owner, name))
    if type(member) is property and not is_library_code(member.fget):
        t.world.read(type(instance), name)  # in case the class is given another
        return t.call(member.fget, [instance], {})
    if getter := users_method(member, "__get__"):
        if hasattr(type(member), "__set__") or not _has_own(t, instance, name):
            return t.call(getter, [member, instance, type(instance)], {})
    if type(member) is FunctionType and kind is super:
        return MethodType(member, instance)
    if (type(member) is cached_property and name not in vars(instance)) or users_method(
        owner, "__getattribute__"
    ):
        raise Unsupported(f"it reads {name}, which runs code that may have effects")
    place = Place(vars(owner), name) if kind is ModuleType and name in vars(owner) else Place(owner, name)
    is_plain = name in getattr(owner, "__dict__", ()) or member is not None or place in t.state.table
    if not is_plain and (fallback := users_method(owner, "__getattr__")):
        return t.call(fallback, [owner, name], {})
    if t.state.get(place) is UNBOUND:
        return t.lift(getattr(owner, name))
    return t.variable(place)


def set_attribute(t: Tracing, owner: Value, name: str, value: Value) -> None:
    kind = type(owner)
    member = member_of(kind.__mro__, name)
    if type(member) is property and member.fset and not is_library_code(member.fset):
        t.call(member.fset, [owner, value], {})
    elif kind is ModuleType:
        t.state.set(Place(vars(owner), name), value)
    elif (
        (is_library_code(kind) and kind.__name__ != "SimpleNamespace")
        or isinstance(owner, type)
        or users_method(owner, "__setattr__")
        or getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
        or (hasattr(member, "__set__") and type(member) is not MemberDescriptorType)
    ):
        raise Unsupported(f"it sets {name} of a {kind.__name__}")
    else:
        t.state.set(Place(owner, name), value)
