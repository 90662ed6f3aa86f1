"""Taking a call apart: the arrays that a Program is given, and the key that says which Program."""

from collections.abc import Collection, Iterable, Sequence
from enum import Enum
from inspect import Parameter
from typing import Any

import numpy as np

from autodiff.compiler.tracing import LARGEST_INT
from autodiff.core.node import Node, primal
from autodiff.core.primitive import NUMBERS, settle
from autodiff.core.spaces import Array
from autodiff.core.variable import Variable
from autodiff.numpy.containers import LEAF, Structure, branches, flatten, is_container
from autodiff.numpy.views import route_of, variable_of
from autodiff.primitives.conventions import current
from autodiff.staging.jit.habits import Habits
from autodiff.transforms.arguments import (
    Function,
    is_integer,
    locate,
    name_of,
    parameter_names,
    parameters_of,
)

TRACED_SCALARS = NUMBERS - {int, bool, complex}
_COMMON_LEAVES = NUMBERS | {np.ndarray, str, type(None)}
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


def _static_key(leaf: Any, is_by_value: bool) -> Any:
    """Equal only where the function cannot tell: 1, 1.0 and True differ, and so do 0.0 and -0.0."""
    if issubclass(type(leaf), (float, complex, np.inexact)):
        return type(leaf), repr(leaf)
    has_state = type(leaf).__dictoffset__ and not (is_by_value or isinstance(leaf, IMMUTABLE))
    if has_state or isinstance(leaf, (Variable, np.void)) or type(leaf).__hash__ is None:
        return _Identity(leaf)
    return type(leaf), leaf


def take_apart(tree: Any) -> tuple[list[Any], Structure, list[Any]]:
    """The leaves of a container, its structure, and the containers in it with itself."""
    parts: list[Any] = []
    leaves, structure = flatten(tree, parts.append)
    if structure is LEAF:
        return leaves, structure, []
    ends = set(map(id, leaves))
    return leaves, structure, [part for part in parts if id(part) not in ends]


class Signature:
    """One call, taken apart.

    Attributes
    ----------
    key : equal for calls that one Program can serve, if its guards hold
    captured_key : the same for the captured values that are taken for arguments
    parts : by position or keyword, each argument that was taken apart, with its share of the key
    leaves, branches : of all the arguments together
    places, operands, arrays : which leaves are traced, their settled values, and their plain contents
    ints : which of those stand for Python ints
    """

    def __init__(
        self, args: tuple, kwargs: dict[str, Any], static: Collection[int | str], habits: Habits | None = None
    ) -> None:
        self.names, self.count = tuple(kwargs), len(args)
        self.leaves: list[Any] = []
        self.branches: list[Any] = []
        self.structures: list[Structure] = []
        self.places: list[int] = []
        self.operands: list[Array] = []
        self.arrays: list[Array] = []
        self.ints: list[int] = []
        self.captured_key: tuple = ()
        self.captured_arrays = 0
        self.parts: dict[int | str, tuple[Any, list[Any]]] = {}
        self._same_leaves: dict[int, int] = {}  # for the place of a captured array, an earlier one of it
        self._same_values: dict[int, int] = {}  # likewise for whole captured values
        self._first_places: dict[int, int] = {}
        key: list[Any] = [self.names, current()]
        given: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
        for place, argument in given:
            if habits is None or place in static:
                key += self._add_argument(argument, place in static)
            elif habits.captured.get(place) == id(argument):
                self.structures.append(LEAF)
                self.leaves.append(argument)
                key.append(_Identity(argument))
            else:
                self.parts[place] = argument, self._add_argument(argument, False, place in habits.counting)
                key += self.parts[place][1]
        self.key = tuple(key)

    def add_captured(self, values: Iterable[Any]) -> None:
        """Take captured values for further arguments. These change, so even ints are traced."""
        key: list[Any] = []
        count = len(self.arrays)
        containers: dict[int, int] = {}
        for value in values:
            k = len(self.structures)
            if (
                type(value) not in _COMMON_LEAVES
                and is_container(type(value))
                and containers.setdefault(id(value), k) != k
            ):
                self._same_values[k] = containers[id(value)]
                self.structures.append(LEAF)
                key.append((containers[id(value)], self._add(None, True, False)))
            else:
                key.append(tuple(self._add_argument(value, traces_ints=True)))
        self.captured_key, self.captured_arrays = tuple(key), len(self.arrays) - count

    def _add_argument(self, argument: Any, is_static: bool = False, traces_ints: bool = False) -> list[Any]:
        if type(argument) in _COMMON_LEAVES:
            self.structures.append(LEAF)
            return [LEAF, self._add(argument, is_static, traces_ints)]
        leaves, structure, branches = take_apart(argument)
        self.structures.append(structure)
        self.branches += branches
        # A structure sorts the keys of a dict and takes 1 for True, but a function may iterate over them.
        orders = [(*part, *map(type, part)) for part in branches if isinstance(part, dict)]
        return [structure, *orders, *[self._add(leaf, is_static, traces_ints) for leaf in leaves]]

    def _add(self, leaf: Any, is_static: bool, traces_ints: bool) -> Any:
        kind, place = type(leaf), len(self.leaves)
        self.leaves.append(leaf)
        operand = array = leaf
        if kind is np.ndarray and not is_static and leaf.dtype.kind in "biufc" and leaf.dtype.isnative:
            if (first := self._first_places.setdefault(id(leaf), place)) != place and traces_ints:
                self._same_leaves[place] = first  # as when a model and its optimiser hold the same weights
                return first
        elif kind is int and traces_ints and abs(leaf) <= LARGEST_INT:
            self.ints.append(len(self.places))
            operand = array = np.int64(leaf)
        elif (variable := variable_of(leaf)) is not None:  # a tape within must see the Variable being read
            return _Identity(variable), route_of(leaf)
        elif isinstance(leaf, Node):
            array = primal(operand := settle(leaf))
            if type(array) is float and isinstance(operand, Node):
                array = np.float64(array)  # a tracked scalar is never weak, however its progenitor stores it
        elif is_static or kind not in TRACED_SCALARS:
            return _static_key(leaf, is_static)
        self.places.append(place)
        self.operands.append(operand)
        self.arrays.append(array)
        if type(array) is np.ndarray:
            return array.shape, array.dtype, array.strides
        return int if kind is int else type(array)

    def is_flat(self) -> bool:
        """Whether each argument is static or is an input as it stands, so that `quick_key` tells all."""
        are_inputs = all(self.leaves[place] is array for place, array in zip(self.places, self.arrays))
        are_leaves = all(tree is LEAF for tree in self.structures) and not self._same_leaves
        return are_inputs and are_leaves and not any(isinstance(leaf, Node) for leaf in self.leaves)

    def constants(self) -> list[Any]:
        """The objects that the function gets as they are: static leaves, classes, and the keys of dicts."""
        traced = {*self.places, *self._same_leaves}
        found = [tuple(x) if type(x) is list else x for part in self.branches for x in branches(part)[0]]
        return [*[leaf for place, leaf in enumerate(self.leaves) if place not in traced], *found]

    def rebuild(self, operands: Sequence[Array]) -> list[Any]:
        """The positional, keyword and captured arguments, with these operands in the traced places."""
        leaves = list(self.leaves)
        for place, operand in zip(self.places, operands, strict=True):
            leaves[place] = operand
        for place, first in self._same_leaves.items():
            leaves[place] = leaves[first]
        remaining = iter(leaves)
        made = [tree.unflatten([next(remaining) for _ in range(tree.num_leaves)]) for tree in self.structures]
        return [made[self._same_values.get(k, k)] for k in range(len(made))]

    def branches_of(self, arguments: Sequence[Any]) -> list[Any]:
        """The containers in rebuilt arguments, in the order of `branches`."""
        own = [each for each, tree in zip(arguments, self.structures, strict=True) if tree is not LEAF]
        return [part for each in own for part in take_apart(each)[2]]

    def call(self, f: Function, arguments: Sequence[Any]) -> Any:
        return f(*arguments[: self.count], **dict(zip(self.names, arguments[self.count :], strict=False)))


def quick_key(args: tuple) -> tuple:
    """A cheaper key than `Signature`'s, for a flat call. It holds only while the static arguments live."""
    key: list[Any] = []
    for arg in args:
        kind = type(arg)
        if kind is np.ndarray and arg.dtype.kind in "biufc" and arg.dtype.isnative:
            key.append((arg.shape, arg.dtype, arg.strides))
        else:
            key.append(kind if kind in TRACED_SCALARS else (int, arg) if kind is int else id(arg))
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
