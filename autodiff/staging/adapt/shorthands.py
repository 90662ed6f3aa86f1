"""Stand-ins for the built-ins that are short for a special method, as ``abs(v)`` is for ``v.__abs__()``.

They are written in C, and would call a user's method as it is.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import chain, islice, repeat
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import NUMBERS
from autodiff.fastpath.adapted_scalars import quick_function
from autodiff.numpy import labels
from autodiff.numpy.conversion import TRACKABLE
from autodiff.staging.adapt.new_arrays import writable
from autodiff.staging.adapt.protocols import OPERATORS, Protocols, python_method, users_method
from autodiff.staging.adapt.scalars import STAND_INS

Function = Callable[..., Any]


def _own_method(value: Any, name: str) -> Function | None:
    return None if isinstance(value, TRACKABLE) or labels.adapter(type(value)) else python_method(value, name)


def shorthands(protocols: Protocols) -> dict[int, Function]:
    """The stand-ins, by the id of the original."""

    def special(function: Function, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and (method := _own_method(args[0], name)):
            args = (protocols.callee(method)(*args),)
            if function is abs:
                return args[0]
        return writable(STAND_INS.get(id(function), function)(*args, **kwargs), args)

    def fold(function: Function, symbol: str, unit: int, items: Any, /, start: Any = ...) -> Any:
        start, rest = unit if start is ... else start, iter(protocols.iterable(items))
        if python_method(rest, "__iter__"):  # islice and chain would call it again, and it may start over
            rest = map(next, repeat(rest))
        head = list(islice(rest, 1))
        if any(_own_method(x, f"__{OPERATORS[symbol].__name__}__") for x in (start, *head)):
            return reduce(partial(protocols.binary, symbol=symbol), chain(head, rest), start)
        return writable(function(chain(head, rest), start=start), (start,))

    def absolute(value: Any, /) -> Any:
        return (
            abs(value)
            if type(value) in NUMBERS or isinstance(value, Node)
            else special(abs, "__abs__", value)
        )

    def length(value: Any, /) -> int:
        method = users_method(value, "__len__")
        return len(range(protocols.callee(method)(value))) if method else len(value)

    def get(owner: Any, name: str, /, *default: Any) -> Any:
        try:
            return protocols.attribute(owner, name)
        except AttributeError:
            if len(default) != 1:
                raise
            return default[0]

    table: dict[Any, Function] = {
        **{f: partial(special, f, f"__{f.__name__}__") for f in (float, complex)},
        abs: quick_function(abs, np.absolute, absolute, keeps_class=True),
        len: length,
        **{f: partial(protocols.binary, symbol=symbol) for symbol, f in OPERATORS.items()},
        sum: partial(fold, sum, "+", 0),
        math.prod: partial(fold, math.prod, "*", 1),
        getattr: get,
        setattr: lambda owner, name, value, /: protocols.set_attribute(value, owner, name),
    }
    return {id(theirs): ours for theirs, ours in table.items()}
