"""The quick fronts of adapt's hooks. Each serves the commonest operands in one frame, and passes on the rest.

A front takes the operands as one tuple, if there are several. It is made for one name or operator, and may
remember what it has met.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial, singledispatchmethod
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from autodiff.core.node import Node, ScalarNode
from autodiff.core.primitive import NUMBERS
from autodiff.core.progenitor import CONSTANT
from autodiff.fastpath.adapted_scalars import TRACKED, Expression, quick_expression
from autodiff.fastpath.element_writes import Written
from autodiff.fastpath.scalar_ops import REALS
from autodiff.reflection.libraries import is_library_code
from autodiff.staging.adapt.existing_arrays import holders, note_store, shadows
from autodiff.staging.adapt.libraries import DISPATCHER
from autodiff.staging.adapt.protocols import OPERATORS, member_of, users_method

Front = Callable[[Any, Any], Any]

_QUICK = REALS | TRACKED
_WORTH_GENERATING = 50  # evaluations
_SCALARS = {*NUMBERS, *TRACKED}  # and each class of scalar Node, once it has been met
_INDEXED = {Node, Written, list, tuple, dict, str, range}
_INTEGERS = (int, np.int64)
_BY_OWN_METHODS = frozenset({list, dict, set, str, tuple})
_MOST_REMEMBERED, _MOST_CLASSES = 4096, 8


def _learn(value: Any) -> None:
    if issubclass(type(value), ScalarNode):
        _SCALARS.add(type(value))


def _operate(hooks: Any, left: Any, right: Any, symbol: str) -> Any:
    if type(left) in _SCALARS and type(right) in _SCALARS:
        return OPERATORS[symbol](left, right)
    _learn(left), _learn(right)  # type: ignore[func-returns-value]
    return hooks.binary(left, right, symbol)


def _binary(hooks: Any, symbol: str) -> Front:
    compute = OPERATORS[symbol]

    def front(hook: Any, operands: tuple) -> Any:
        left, right = operands
        if type(left) in _SCALARS and type(right) in _SCALARS:
            return compute(left, right)
        return _operate(hooks, left, right, symbol)

    return front


def arithmetic(hooks: Any, expression: Expression) -> Front:
    """That of one expression in the code. Once it has often met numbers, it gets code for their types."""
    known: dict[tuple, Front] = {}
    misses = 0

    def evaluate(part: Any, values: Iterator[Any]) -> Any:
        left = next(values) if part[1] is None else evaluate(part[1], values)
        if len(part) == 2:
            return -left if type(left) in _SCALARS else hooks.negative(left)
        return _operate(hooks, left, next(values) if part[2] is None else evaluate(part[2], values), part[0])

    def stepwise(operands: tuple) -> Any:
        return evaluate(expression, iter(operands))

    def front(hook: Any, operands: tuple) -> Any:
        nonlocal misses
        if type(operands[0]) in _QUICK and _QUICK.issuperset(kinds := tuple(map(type, operands))):
            if (misses := misses + 1) >= _WORTH_GENERATING:  # from now on these types come first
                known[kinds] = known.get(kinds) or quick_expression(expression, kinds, front, stepwise)
                type(hook).__getitem__, misses = known[kinds], 0
            if kinds in known:
                return known[kinds](hook, operands)
        return evaluate(expression, iter(operands))

    return front


def _compared(hooks: Any) -> Front:
    return lambda hook, operands: hooks.compared(*operands) if shadows else operands[::-1]


def _item(hooks: Any) -> Front:
    def front(hook: Any, operands: tuple) -> Any:
        owner, key = operands
        if type(owner) is list:
            return owner[key]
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
    def front(hook: Any, operands: tuple) -> None:
        value, owner, key = operands
        if type(value) in _SCALARS and type(owner) in _INDEXED:
            owner[key] = value
        elif type(owner) is np.ndarray and type(value) in NUMBERS and not shadows:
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
    plain: set[type] = {ModuleType}

    def front(hook: Any, owner: Any) -> Any:
        if type(owner) in plain:
            return getattr(owner, name)
        if issubclass(type(owner), Node) or _is_plain(owner, name, "__getattr__"):
            _remember(plain, type(owner))
        return hooks.attribute(owner, name)

    return front


def _nobody() -> None:
    """In place of a reference to a holder."""


def _set_attribute(hooks: Any, name: str) -> Front:
    plain: set[type] = set()

    def front(hook: Any, operands: tuple) -> None:
        value, owner = operands
        if type(owner) in plain:
            if type(value) not in NUMBERS and holders.get(id(owner), _nobody)() is not owner:
                note_store(owner)
            return setattr(owner, name, value)
        if _is_plain(owner, name, "__setattr__"):
            _remember(plain, type(owner))
        hooks.set_attribute(value, owner, name)

    return front


def _remember(classes: set[type], kind: type) -> None:
    if len(classes) >= _MOST_CLASSES:
        classes.clear()
    classes.add(kind)


def _iterable(hooks: Any) -> Front:
    return lambda hook, value: value if type(value) in _INDEXED else hooks.iterable(value)


def _call_ufunc(ufunc: np.ufunc, stand_in: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not kwargs and 0 < len(args) < 3 and type(args[0]) in _SCALARS and type(args[-1]) in _SCALARS:
        return ufunc(*args)
    return stand_in(*args, **kwargs)


_remembered: dict[int, tuple[Any, Any]] = {}  # the callables of libraries, each with what to call for it


def _callee(hooks: Any) -> Front:
    copies = hooks.copies

    def front(hook: Any, function: Any) -> Any:
        kind = type(function)
        if kind is not MethodType and (known := _remembered.get(id(function))) and not shadows:
            return known[1]
        own = function.__func__ if kind is MethodType else function
        if type(own) is FunctionType:
            copy, code = copies.get(own) or (None, None)
            if code is not own.__code__ or copy.__defaults__ is not own.__defaults__ or own.__kwdefaults__:  # type: ignore[union-attr]
                copy = None if is_library_code(own) else hooks.adapted_copy(own)
            if copy:
                return copy if own is function else MethodType(copy, function.__self__)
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
