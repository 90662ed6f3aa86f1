"""Text that shows traced values. To make it while recording would tie the recording to those very values."""

import json
from collections.abc import Callable
from operator import is_
from typing import Any

import numpy as np

from autodiff.core.node import Node, primal
from autodiff.core.primitive import settle
from autodiff.core.progenitor import isolated
from autodiff.core.snapshots import snapshot
from autodiff.core.variable import Variable
from autodiff.numpy.containers import flatten
from autodiff.reflection.libraries import ATOMS
from autodiff.staging.adapt.libraries import shown

MAKERS = frozenset(
    map(id, (str, repr, ascii, format, json.dumps, np.array2string, np.array_str, np.array_repr))
)
"""The functions that make text, beside the methods of `str`."""


class Text:
    """The string ``function(*args, **kwargs)``, which is made only when it is printed or looked at."""

    __slots__ = ("args", "example", "function", "kwargs")
    __class__ = property(lambda self: str)  # type: ignore[assignment]

    def __init__(
        self, function: Callable[..., Any], args: tuple, kwargs: dict[str, Any], example: Any
    ) -> None:
        self.function, self.args, self.kwargs, self.example = function, args, kwargs, example

    def now(self) -> str:
        """The string, which puts a guard on each traced value in it."""
        return made_now(self.function, self.args, self.kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.now(), name)


_NESTS = frozenset({Text, list, tuple, dict})


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self.now(), name)(*map(now, args))


for _name in "str repr format hash len iter getitem contains eq ne lt le gt ge add mul mod".split():
    setattr(Text, f"__{_name}__", _forwarded(f"__{_name}__"))


def now(value: Any) -> Any:
    """A value with strings for the `Text` in it."""
    if type(value) in (list, tuple, dict):
        items = list(value.values() if type(value) is dict else value)
        if _NESTS.isdisjoint(map(type, items)) or all(map(is_, made := list(map(now, items)), items)):
            return value
        return dict(zip(value, made)) if type(value) is dict else type(value)(made)
    return value.now() if type(value) is Text else value


def number_now(value: Any) -> Any:
    """The count that `write` returns is a `Text` too, since it is seldom used. Arithmetic needs it made."""
    return value.now() if type(value) is Text and type(value.example) is int else value


def made_now(function: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> Any:
    return function(*[shown(now(x)) for x in args], **{key: shown(now(x)) for key, x in kwargs.items()})


def make_text(function: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> Any:
    """A `Text` if the arguments are data with a traced value among it, and otherwise the result itself."""
    leaves, structure = flatten((args, kwargs))
    leaves = [_variable_text(leaf) if isinstance(leaf, Variable) else leaf for leaf in leaves]
    kinds = {Node if isinstance(leaf, Node) else type(leaf) for leaf in leaves} - ATOMS - {np.ndarray}
    if not kinds or not kinds <= {Node, Text}:
        return made_now(function, args, kwargs)
    kept = [snapshot(settle(leaf) if isinstance(leaf, Node) else leaf) for leaf in leaves]
    # It is made once now, with no guard, so that a bad format raises at its own line.
    args, kwargs = structure.unflatten([x.example if type(x) is Text else _example(x) for x in kept])
    example, (args, kwargs) = function(*args, **kwargs), structure.unflatten(kept)
    return Text(function, args, kwargs, example)


class _ShownVariable(np.ndarray):
    """The contents of a Variable at one time, which are written as that Variable would have been."""

    text: str

    def __repr__(self) -> str:
        return self.text

    __str__ = __repr__

    def __format__(self, spec: str) -> str:
        return format(np.asarray(self), spec) if spec else self.text


def _variable_text(variable: Variable) -> Text:
    def show(contents: Any) -> _ShownVariable:
        twin, array = object.__new__(type(variable)), np.asarray(contents).view(_ShownVariable)
        vars(twin).update(vars(variable), state=(contents, 0))
        with isolated():
            array.text = repr(twin)
        return array

    contents = snapshot(settle(variable))
    return Text(show, (contents,), {}, show(primal(contents)))


def _example(value: Any) -> Any:
    return float(primal(value)) if isinstance(value, Node) and value.__class__ is float else primal(value)


def joined(*parts: str) -> str:
    return "".join(parts)
