"""The quick fronts of adapt's hooks. Each serves the commonest operands in one frame, and passes on the rest.

A front takes the operands as one tuple, if there are several. It is made for one name in one function, and
may remember what it met there.
"""

from collections.abc import Callable
from functools import cached_property, partial, singledispatchmethod
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from autodiff.core.node import Node, ScalarNode
from autodiff.core.primitive import NUMBERS
from autodiff.core.progenitor import CONSTANT
from autodiff.fastpath.element_writes import Written
from autodiff.reflection.libraries import is_library_code
from autodiff.staging.adapt.existing_arrays import note_store, shadows
from autodiff.staging.adapt.libraries import DISPATCHER
from autodiff.staging.adapt.protocols import OPERATORS, member_of, users_method

Front = Callable[[Any], Any]

_SCALARS = set(NUMBERS)  # and each class of scalar Node, once it has been met
_INDEXED = {Node, Written, list, tuple, dict, str, range}
_INTEGERS = (int, np.int64)
_BY_OWN_METHODS = frozenset({list, dict, set, str, tuple})
_MOST_REMEMBERED = 4096


def _learn(value: Any) -> None:
    if issubclass(type(value), ScalarNode):
        _SCALARS.add(type(value))


def _binary(hooks: Any, symbol: str) -> Front:
    compute = OPERATORS[symbol]

    def front(operands: tuple) -> Any:
        left, right = operands
        if type(left) in _SCALARS and type(right) in _SCALARS:
            return compute(left, right)
        _learn(left), _learn(right)  # type: ignore[func-returns-value]
        return hooks.binary(left, right, symbol)

    return front


def _negative(hooks: Any) -> Front:
    return lambda value: -value if type(value) in _SCALARS else hooks.negative(value)


def _compared(hooks: Any) -> Front:
    return lambda operands: hooks.compared(*operands) if shadows else operands[::-1]


def _item(hooks: Any) -> Front:
    def front(operands: tuple) -> Any:
        owner, key = operands
        if type(owner) is Node and owner.progenitor is CONSTANT and owner.link is None:  # an untouched buffer
            if type(key) in _INTEGERS and type(element := owner.contents[key]) in NUMBERS:
                return element
        if type(owner) in _INDEXED:
            return owner[key]
        if type(owner) is np.ndarray and not shadows and type(element := owner[key]) in _SCALARS:
            return element
        return hooks.item(owner, key)

    return front


def _set_item(hooks: Any) -> Front:
    def front(operands: tuple) -> None:
        value, owner, key = operands
        kind = type(owner)
        if type(value) in _SCALARS and kind in _INDEXED:
            owner[key] = value
        elif kind is np.ndarray and type(value) in NUMBERS and not shadows:
            owner[key] = value
        else:
            hooks.set_item(value, owner, key)

    return front


def _is_plain(owner: Any, name: str, special: str) -> bool:
    """Whether an attribute of this object's class is read or written with none of the user's code."""
    kind = type(owner)
    member = member_of(kind.__mro__, name)
    is_computed = isinstance(member, property | cached_property | singledispatchmethod)
    methods = (
        users_method(member, "__get__"),
        users_method(owner, special),
        users_method(owner, "__getattribute__"),
    )
    return kind not in (super, np.ndarray) and not (is_computed or any(methods))


def _attribute(hooks: Any, name: str) -> Front:
    plain: type = ModuleType

    def front(owner: Any) -> Any:
        nonlocal plain
        if type(owner) is plain:
            return getattr(owner, name)
        if issubclass(type(owner), Node) or _is_plain(owner, name, "__getattr__"):
            plain = type(owner)
        return hooks.attribute(owner, name)

    return front


def _set_attribute(hooks: Any, name: str) -> Front:
    plain: type | None = None

    def front(operands: tuple) -> None:
        nonlocal plain
        value, owner = operands
        if type(owner) is plain:
            if type(value) not in NUMBERS:
                note_store(owner)
            return setattr(owner, name, value)
        plain = type(owner) if _is_plain(owner, name, "__setattr__") else None
        hooks.set_attribute(value, owner, name)

    return front


def _iterable(hooks: Any) -> Front:
    return lambda value: value if type(value) in _INDEXED else hooks.iterable(value)


def _call_ufunc(ufunc: np.ufunc, stand_in: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not kwargs and 0 < len(args) < 3 and type(args[0]) in _SCALARS and type(args[-1]) in _SCALARS:
        return ufunc(*args)
    return stand_in(*args, **kwargs)


_remembered: dict[int, tuple[Any, Any]] = {}  # the callables of libraries, each with what to call for it


def _callee(hooks: Any) -> Front:
    def front(function: Any) -> Any:
        known = _remembered.get(id(function))
        if known is not None and not shadows:
            return known[1]
        kind = type(function)
        if (
            kind is MethodType
            and type(function.__func__) is FunctionType
            and not is_library_code(function.__func__)
        ):
            return MethodType(hooks.adapted_copy(function.__func__), function.__self__)
        if kind is FunctionType and not is_library_code(function):
            return hooks.adapted_copy(function)
        if kind is BuiltinFunctionType and type(function.__self__) in _BY_OWN_METHODS:
            return function
        result = hooks.callee(function)
        if kind is np.ufunc:
            result = partial(_call_ufunc, function, result)
        is_lasting = kind is BuiltinFunctionType and type(function.__self__) in (ModuleType, type(None))
        is_lasting = is_lasting or (kind is type and function.__module__ in ("builtins", "numpy"))
        is_lasting = is_lasting or (
            kind in (np.ufunc, DISPATCHER) and vars(np).get(function.__name__) is function
        )
        if is_lasting and not shadows and len(_remembered) < _MOST_REMEMBERED:
            _remembered[id(function)] = function, result
        return result

    return front


FRONTS: dict[str, Callable[..., Front]] = {
    make.__name__[1:]: make
    for make in (
        _binary,
        _negative,
        _compared,
        _item,
        _set_item,
        _attribute,
        _set_attribute,
        _iterable,
        _callee,
    )
}
"""By the name of its hook, what makes a front from the hooks and the constants of one place."""
