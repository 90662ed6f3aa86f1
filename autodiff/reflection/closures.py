"""Closure conversion: a callback as a function of the tracked values that it can reach.

A solver's rule calls the user's function with Nodes of its own. It lists the tracked values as operands of
a primitive, and puts other values in their places for the length of each call.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from autodiff.core.blocks import block, finishing
from autodiff.core.errors import LostDerivativeError
from autodiff.core.node import Node
from autodiff.core.primitive import settle
from autodiff.core.progenitor import CONSTANT, Progenitor, active, buffers_needed
from autodiff.core.snapshots import Snapshots, snapshot
from autodiff.core.spaces import Array
from autodiff.core.updates import new_lock
from autodiff.core.variable import Variable
from autodiff.numpy import labels
from autodiff.numpy.conversion import holds_nodes
from autodiff.reflection.bindings import rebound
from autodiff.reflection.reach import Reach, replaced
from autodiff.reflection.state import State

Result = TypeVar("Result")

# The callbacks of one differentiation may share variables, so they take turns at rebinding them.
_locks: WeakKeyDictionary[Progenitor, Any] = WeakKeyDictionary()


class UnlistedVariableError(TypeError):
    """A function read a Variable that the search for them had not found."""

    def __init__(self, variable: Variable) -> None:
        super().__init__(
            f"A solver's callback reads {variable!r}, which it did not when the problem was first solved.\n"
            "Pass the Variable in args."
        )
        self.variable = variable


class _VariableContents(Progenitor):
    """Follows nothing, but decides what Variables hold within its block."""

    differentiates = False

    def __init__(self, contents: dict[Variable, Array]) -> None:
        super().__init__()
        self.contents, self.needs_buffers = contents, buffers_needed()

    def read(self, variable: Variable, value: Array) -> Array:
        if variable not in self.contents:
            raise UnlistedVariableError(variable)
        return self.contents[variable]

    def write(self, variable: Variable, value: Array) -> bool:
        raise LostDerivativeError(
            "A solver's callback makes or assigns to a Variable, but the derivative calls it at other "
            "points than the solver did.\nDo that before or after the solve."
        )


class Closure:
    """An object as it is now. `values` are the tracked values in its reach, and its Variables' contents.

    Examples
    --------
    >>> import autodiff as ad
    >>> def f(k):
    ...     closure = Closure(lambda x: k * x)
    ...     with closure.holding([5.0]) as scaled:
    ...         return scaled(2.0) * closure.values[0]
    >>> print(ad.grad(f)(3.0))
    10.0
    """

    def __init__(self, root: Any, variables: Sequence[Variable] = ()) -> None:
        self._root = [root]  # a list, so that the root has a binding too
        reach = Reach((self._root, *variables), thorough=True)
        self.values: list[Array] = []
        self._variables: dict[Variable, int] = {}
        self._tracked: dict[int, int] = {}
        self._tables: dict[int, tuple[int, Any]] = {}
        self._leaves = list(reach.leaves.values())  # kept, so that their ids are not used again
        for key, leaf in list(reach.leaves.items()):
            if isinstance(leaf, Variable):
                self._variables[leaf] = len(self.values)
            elif _is_tracked(leaf):
                self._tracked[key] = len(self.values)
            else:
                if arrays := labels.arrays_in(leaf):
                    self._tables[key] = (
                        len(self.values),
                        labels.with_arrays(reach.leaves.pop(key), iter(arrays)),
                    )
                    self.values += [snapshot(settle(array)) for array in arrays]
                continue
            self.values.append(snapshot(settle(reach.leaves.pop(key))))
        self._state = State(reach, Snapshots())
        self._holders = self._state.holders(self._tracked | self._tables)
        self._stand_ins: dict[int, Any] = {}
        self._lock = _locks.setdefault((*active(), CONSTANT)[0], new_lock())

    def take_values(self) -> list[Array]:
        """Hand over `values`."""
        values, self.values = self.values, []
        return values

    def has_changed(self) -> bool:
        """Whether anything in reach differs from what it was, as it does after a call with side effects."""
        return self._state.has_changed()

    @block
    def holding(self, values: Sequence[Array]) -> Iterator[Any]:
        """A block with the root, which finds `values` in place of the original ones."""
        contents = _VariableContents({variable: values[k] for variable, k in self._variables.items()})
        with self._lock, contents:
            new = self._stand_ins | {key: snapshot(values[k]) for key, k in self._tracked.items()}
            for key, (k, table) in self._tables.items():
                new[key] = labels.with_arrays(table, map(snapshot, values[k:]))
            with rebound([(each, replaced(each.value, new)) for each in self._holders]):
                yield self._root[0]

    @block
    def as_it_was(self) -> Iterator[None]:
        """A block in which all else in reach is as it was at first. What is written meanwhile is undone."""
        with self._lock, finishing(setattr, self, "_stand_ins", self._stand_ins):
            with self._state.as_it_was() as self._stand_ins:
                yield


def _is_tracked(leaf: Any) -> bool:
    """An array of objects counts, since ``np.array([a, b])`` of tracked values is one."""
    return isinstance(leaf, Node | np.ndarray) and holds_nodes([leaf]) and isinstance(settle(leaf), Node)


def with_closure(solve: Callable[[Closure], Result], root: Any) -> Result:
    """Solve, and start again if the callback reads a Variable from a place that is not searched."""
    variables: list[Variable] = []
    while True:
        try:
            return solve(Closure(root, variables))
        except UnlistedVariableError as error:
            if any(error.variable is variable for variable in variables):
                raise
            variables.append(error.variable)
