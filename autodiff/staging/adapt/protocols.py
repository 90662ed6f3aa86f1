"""The calls that Python makes by itself: properties, operators, subscripts, constructors and dispatch.

Each method does what Python would do, except that a method written in Python goes through `callee` first.
"""

import operator
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, partial, singledispatchmethod
from inspect import isgeneratorfunction
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import NUMBERS
from autodiff.numpy.conversion import as_array, holds_nodes
from autodiff.numpy.dispatch import find
from autodiff.reflection.libraries import is_library_code
from autodiff.staging.adapt.libraries import all_writable, as_ours, is_followed, is_sparse, shown
from autodiff.staging.adapt.new_arrays import as_made, writable

_NAMES = dict(
    zip(
        "+ - * / // % ** @ & | ^ << >>".split(),
        "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split(),
    )
)
_NAMES |= {f"{symbol}=": f"i{name}" for symbol, name in _NAMES.items()}
OPERATORS = {symbol: getattr(operator, f"__{name}__") for symbol, name in _NAMES.items()}
_ORDINARY = frozenset({*NUMBERS, np.ndarray, ModuleType, str, list, tuple, dict, range})
_GRIDS = frozenset(map(type, (np.r_, np.c_, np.mgrid, np.ogrid)))


def member_of(classes: Sequence[type], name: str) -> Any:
    """What the first of these classes to define a name has under it, or None."""
    for cls in classes:
        if name in cls.__dict__:
            return cls.__dict__[name]
    return None


def _is_ordinary(value: Any) -> bool:
    """Whether none of the user's code runs in its operators and attributes."""
    return type(value) in _ORDINARY or issubclass(type(value), Node)


def python_method(value: Any, name: str) -> FunctionType | None:
    member = None if _is_ordinary(value) else member_of(type(value).__mro__, name)
    return member if type(member) is FunctionType else None


def users_method(value: Any, name: str) -> FunctionType | None:
    method = python_method(value, name)
    return None if method is None or is_library_code(method) else method


def _packed(operand: Any) -> Any:
    """A list of tracked values as a tracked array. A plain array beside it would make an object array."""
    return as_array(operand) if type(operand) in (list, tuple) and holds_nodes(operand) else operand


def _implementation(generic: Any, args: tuple) -> Any:
    """What a `singledispatch` function has for its first argument, which may be registered as a Node."""
    if not args:
        raise TypeError(f"{generic.__name__} requires at least 1 positional argument")
    return generic.dispatch(type(args[0]) if type(args[0]) in generic.registry else args[0].__class__)


class Protocols:
    """The hooks of rewritten code, but for `callee`."""

    def callee(self, function: Any) -> Any:
        """What to call in place of a callable."""
        raise NotImplementedError

    def attribute(self, owner: Any, name: str) -> Any:
        kind, instance, member = type(owner), owner, None
        if kind is super and not isinstance(owner.__self__, type | None):
            instance, classes = owner.__self__, owner.__self_class__.__mro__
            member = member_of(classes[classes.index(owner.__thisclass__) + 1 :], name)
        elif not _is_ordinary(owner) and kind.__getattribute__ is object.__getattribute__:
            member = member_of(kind.__mro__, name)
        if type(member) is singledispatchmethod and name not in getattr(instance, "__dict__", ()):
            return partial(self._dispatch_method, member, instance)
        try:
            if intercept := users_method(owner, "__getattribute__"):  # a proxy
                return self.callee(intercept)(owner, name)
            if getter := users_method(member, "__get__"):  # a descriptor, such as a library's own cache
                if hasattr(type(member), "__set__") or name not in getattr(instance, "__dict__", ()):
                    return self.callee(getter)(member, instance, type(instance))
            elif isinstance(member, property) and member.fget:
                return self.callee(member.fget)(instance)
            if type(member) is cached_property and name not in vars(instance):
                return vars(instance).setdefault(name, self.callee(member.func)(instance))
            if users_method(owner, "__getattr__") is None:
                return getattr(owner, name)
            return kind.__getattribute__(owner, name)  # type: ignore[call-arg]
        except AttributeError:
            if (fallback := users_method(owner, "__getattr__")) is None:
                raise
        return self.callee(fallback)(owner, name)

    def inherited(self, make_super: Any, cls: type, instance: Any, name: str) -> Any:
        return self.attribute(make_super(cls, instance), name)

    def set_attribute(self, value: Any, owner: Any, name: str) -> None:
        kind = type(owner)
        member = member_of(kind.__mro__, name)
        if type(member) is property and member.fset and kind.__setattr__ is object.__setattr__:
            self.callee(member.fset)(owner, value)
        elif method := users_method(owner, "__setattr__"):
            self.callee(method)(owner, name, value)
        else:
            setattr(owner, name, value)

    def item(self, owner: Any, key: Any) -> Any:
        if type(owner) is np.ndarray:
            part = owner[key]
            return writable(part, (owner,)) if type(part) is np.ndarray else part
        if type(owner) in _GRIDS:
            indexed: Any = find(owner) or owner
            return as_made(all_writable(indexed[key], ()), [key])
        if type(owner) is defaultdict and owner.default_factory and key not in owner:
            owner[key] = self.callee(owner.default_factory)()
        method = python_method(owner, "__getitem__")
        return self.callee(method)(owner, key) if method else owner[key]

    def set_item(self, value: Any, owner: Any, key: Any) -> None:
        self.callee(python_method(owner, "__setitem__") or operator.setitem)(owner, key, value)

    def iterable(self, value: Any) -> Any:
        method = python_method(value, "__iter__")
        return self.callee(method)(value) if method and isgeneratorfunction(method) else value

    def negative(self, value: Any) -> Any:
        method = python_method(value, "__neg__")
        return self.callee(method)(value) if method else writable(-value, (value,))

    def binary(self, left: Any, right: Any, symbol: str) -> Any:
        if type(left) is str and symbol in ("%", "%="):
            return left % shown(right)
        if _is_ordinary(left) and _is_ordinary(right):
            if type(left) is np.ndarray or type(right) is np.ndarray:
                left, right = left if symbol.endswith("=") else _packed(left), _packed(right)
            result = OPERATORS[symbol](left, right)
            return writable(result, (left, right)) if type(result) is np.ndarray else result
        if is_sparse(left) or is_sparse(right):
            operands = (left, right)
            return writable(
                OPERATORS[symbol](*(map(as_ours, operands) if is_followed(operands) else operands)), operands
            )
        name = _NAMES[symbol.removesuffix("=")]
        turns = [(left, f"__{name}__", right)]
        if type(right) is not type(left):
            reflected = f"__r{name}__"
            overrides = python_method(right, reflected) is not python_method(left, reflected)
            turns.insert(
                0 if overrides and type(left) in type(right).__mro__ else 1, (right, reflected, left)
            )
        if symbol.endswith("="):
            turns.insert(0, (left, f"__i{name}__", right))
        if not any(python_method(owner, method) for owner, method, _ in turns):
            return OPERATORS[symbol](left, right)
        # A built-in sequence repeats or joins itself only once the other operand has declined.
        turns.sort(key=lambda turn: type(turn[0]) in (list, tuple, str, bytes) and name in ("add", "mul"))
        for owner, method, other in turns:
            if (member := member_of(type(owner).__mro__, method)) is not None:
                bound = member.__get__(owner, type(owner)) if hasattr(member, "__get__") else member
                if (result := self.callee(bound)(other)) is not NotImplemented:
                    return result
        kinds = f"{type(left).__name__!r} and {type(right).__name__!r}"
        raise TypeError(f"unsupported operand type(s) for {symbol}: {kinds}")

    def construct(self, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        instance = self.callee(cls.__new__)(cls, *args, **kwargs)
        if cls in type(instance).__mro__:
            returned = self.callee(type(instance).__init__)(instance, *args, **kwargs)
            if returned is not None:
                raise TypeError(f"__init__() should return None, not {type(returned).__name__!r}")
        return instance

    def dispatch(self, generic: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.callee(_implementation(generic, args))(*args, **kwargs)

    def _dispatch_method(self, generic: Any, instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        method = _implementation(generic.dispatcher, args).__get__(instance, type(instance))
        return self.callee(method)(*args, **kwargs)
