"""Taking a call apart: the arrays that a Program is given, and the key that says which Program."""

from collections.abc import Collection, Sequence
from enum import Enum
from inspect import Parameter
from typing import TYPE_CHECKING, Any

import numpy as np

from autodiff.core.containers import branches, flatten
from autodiff.core.node import Node, primal
from autodiff.core.primitive import NUMBERS, Primitive, settle
from autodiff.core.spaces import Array
from autodiff.core.variable import Variable
from autodiff.primitives.conventions import current
from autodiff.transforms.arguments import (
    Function,
    is_integer,
    locate,
    name_of,
    parameter_names,
    parameters_of,
)

if TYPE_CHECKING:
    from autodiff.reflection import Captures

TRACED_SCALARS = NUMBERS - {int, bool, complex}
IMMUTABLE = (int, float, complex, str, bytes, type(None), type(...), range, np.generic, np.dtype, type, Enum)
"""The static leaves that a replay may return as they are."""


class _Identity:
    """A key that is equal only for the very same object."""

    def __init__(self, item: Any) -> None:
        self.item = item

    def __hash__(self) -> int:
        return id(self.item)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.item is self.item


def _static_key(leaf: Any) -> Any:
    """Equal only where the function cannot tell: 1, 1.0 and True differ, and so do 0.0 and -0.0."""
    if issubclass(type(leaf), (float, complex, np.inexact)):
        return type(leaf), repr(leaf)
    if isinstance(leaf, (Variable, np.void)) or type(leaf).__hash__ is None:
        return _Identity(leaf)
    return type(leaf), leaf


def _user_rules(primitive: Primitive) -> list[Any]:
    """The functions in an overriding primitive, whose captures are the compiled function's too."""
    found = [*getattr(primitive, "partials", ()), *vars(primitive).values()]
    return [item for item in found if callable(item)]


class Signature:
    """One call, taken apart.

    Attributes
    ----------
    key : equal for calls that one Program can serve, if its guards hold
    leaves : of the positional and keyword arguments together
    places, operands, arrays : which leaves are traced, their settled values, and their plain contents
    """

    def __init__(self, args: tuple, kwargs: dict[str, Any], static: Collection[int | str]) -> None:
        # A structure sorts the keys of a dict and takes 1 for True, but a function may iterate over them.
        orders: list[tuple] = []

        def note_order(part: Any) -> bool:
            if part is argument:
                orders.clear()  # `flatten` starts again when it meets a new kind of container
            if isinstance(part, dict):
                orders.append((*part, *map(type, part)))
            return False

        self.given: dict[Any, Any] = dict(enumerate(args)) | kwargs
        self.names, self.count = tuple(kwargs), len(args)
        self.leaves: list[Any] = []
        self.structures = []
        self.places: list[int] = []
        self.operands: list[Array] = []
        self.arrays: list[Array] = []
        key: list[Any] = []
        for place, argument in self.given.items():
            orders.clear()
            leaves, structure = flatten(argument, note_order)
            self.structures.append(structure)
            key += (structure, *orders)
            for leaf in leaves:
                key.append(self._add(leaf, place in static))
        self.key = (self.names, current(), *key)

    def _add(self, leaf: Any, is_static: bool) -> Any:
        self.leaves.append(leaf)
        kind = type(leaf)
        is_array = kind is np.ndarray and leaf.dtype.kind in "biufc" and leaf.dtype.isnative
        if not (isinstance(leaf, Node) or (not is_static and (is_array or kind in TRACED_SCALARS))):
            return _static_key(leaf)
        operand = settle(leaf)
        array = primal(operand)
        if type(array) is float and isinstance(operand, Node):
            array = np.float64(array)  # a tracked scalar is never weak, however its progenitor stores it
        self.places.append(len(self.leaves) - 1)
        self.operands.append(operand)
        self.arrays.append(array)
        return (array.shape, array.dtype, array.strides) if type(array) is np.ndarray else type(array)

    def captures(self, f: Function) -> "Captures":
        """A snapshot of all that this call can reach and that its key does not hold."""
        from autodiff.reflection import Captures

        traced = set(self.places)
        found = [branch for argument in self.given.values() for branch in branches(argument)]
        # A named tuple holds its class, whose constructor must not count as reached. Keys come as a new list.
        held = [tuple(x) if type(x) is list else x for kind, x in found if x is not None and x is not kind]
        return Captures(
            f,
            *[leaf for place, leaf in enumerate(self.leaves) if place not in traced],
            *held,
            *[rule for _, other in current().overrides for rule in _user_rules(other)],
            classes=dict.fromkeys(kind for kind, _ in found),
        )

    def rebuild(self, operands: Sequence[Array]) -> list[Any]:
        """The positional and then the keyword arguments, with these operands in the traced places."""
        leaves = list(self.leaves)
        for place, operand in zip(self.places, operands, strict=True):
            leaves[place] = operand
        remaining = iter(leaves)
        return [tree.unflatten([next(remaining) for _ in range(tree.num_leaves)]) for tree in self.structures]

    def call(self, f: Function, arguments: Sequence[Any]) -> Any:
        return f(*arguments[: self.count], **dict(zip(self.names, arguments[self.count :], strict=True)))


def quick_key(args: tuple) -> tuple | None:
    """A cheaper key than `Signature`'s, or None unless the arguments are all arrays and floats."""
    key: list[Any] = []
    for arg in args:
        kind = type(arg)
        if kind is np.ndarray and arg.dtype.kind in "biufc" and arg.dtype.isnative:
            key.append((arg.shape, arg.dtype, arg.strides))
        elif kind in TRACED_SCALARS:
            key.append(kind)
        else:
            return None
    return tuple(key)


def check_static(f: Function, argnum: Any) -> int | str:
    """One of `static_argnums`, if `f` can have such an argument."""
    if not (is_integer(argnum) or isinstance(argnum, str)):
        raise TypeError(f"static_argnums takes positions or parameter names, but got {argnum!r}.")
    parameters = parameters_of(f)
    kinds = {p.kind for p in parameters or ()}
    if isinstance(argnum, str):
        exists = Parameter.VAR_KEYWORD in kinds or argnum in [p.name for p in parameters or ()]
    else:
        argnum, count = int(argnum), len(parameter_names(f))
        exists = Parameter.VAR_POSITIONAL in kinds or -count <= argnum < count
    if not exists and parameters is not None:
        names = ", ".join(p.name for p in parameters)
        raise ValueError(f"static_argnums has {argnum!r}, but the parameters of {name_of(f)} are ({names}).")
    return argnum


def static_places(f: Function, args: tuple, kwargs: dict[str, Any], argnums: Sequence[int | str]) -> set[Any]:
    """The positions and keywords of a call's static arguments, which must be hashable."""
    places = set()
    for argnum in argnums:
        try:
            place = locate(f, argnum, args, dict(kwargs))
        except ValueError:
            continue  # it was left to its default
        value = primal(kwargs.get(place) if isinstance(place, str) else args[place])  # a Node stays traced
        try:
            hash(value)
        except TypeError:
            raise TypeError(
                f"The static argument {_label(f, place)} of {name_of(f)} is an unhashable "
                f"{type(value).__name__}.\n"
                "Pass a tuple or another hashable value, or leave it out of static_argnums."
            ) from None
        places.add(place)
    return places


def _label(f: Function, place: int | str) -> str:
    names = parameter_names(f)
    return f"{place} ({names[place]})" if isinstance(place, int) and place < len(names) else repr(place)
