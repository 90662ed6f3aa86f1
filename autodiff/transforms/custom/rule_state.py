"""Showing a custom rule the state that its forward call saw.

A tape copies the arguments of a call. What a rule reads through a closure, a global or an attribute may have
changed by the backward pass, and is put back while the rule runs. A rule may also keep state of its own, such
as a sum of gradients. A change that only rules have made is therefore left in place.
"""

from collections.abc import Callable, Collection, Hashable
from itertools import starmap
from types import BuiltinFunctionType, CellType, FunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np

from autodiff.core.node import Node
from autodiff.core.progenitor import Progenitor, active, buffers_needed
from autodiff.core.snapshots import Snapshots, same_bits
from autodiff.core.spaces import Array
from autodiff.core.variable import Variable
from autodiff.reflection.bindings import EMPTY, Binding, Item, Numbers, Slot, rebound
from autodiff.reflection.bytecode import names_used
from autodiff.reflection.libraries import ATOMS, is_library
from autodiff.reflection.reach import Reach, parts, replaced
from autodiff.reflection.state import State, is_same

Result = TypeVar("Result")

_SMALL = 1024  # bytes; up to here, copying an array again costs less than sharing one copy
_LARGE = 1 << 16  # bytes; a smaller array is copied without asking who else can reach it


class _Shared:
    """What the rules of one differentiation have in common.

    Attributes
    ----------
    origins : for each place or array that a rule has changed, what it held before
    """

    def __init__(self) -> None:
        self.snapshots = Snapshots()
        self.origins: dict[Hashable, Any] = {}


def _shared() -> _Shared:
    if not (stack := active()):
        return _Shared()
    shared = stack[0].rules_share = stack[0].rules_share or _Shared()
    return shared


class _EarlierContents(Progenitor):
    """Follows nothing. In its block, some Variables hold what they once did."""

    differentiates = False

    def __init__(self, contents: dict[Variable, Array]) -> None:
        super().__init__()
        self.contents, self.needs_buffers = contents, buffers_needed()
        self.assigned.update({variable: (0, value) for variable, value in contents.items()})
        self.held.update(dict.fromkeys(contents, 0))

    def read(self, variable: Variable, value: Array) -> Array:
        return self.contents.get(variable, value)

    def end(self, error: BaseException | None) -> None:
        self.assigned.clear()  # or an outer block would inherit them
        super().end(error)


class RuleState:
    """What `rule` can read, as it is now.

    If the call that has just returned made the rule, `inputs` is all that this call was given. An array that
    cannot be reached from there is the call's own result, which nothing will change.
    """

    def __init__(self, rule: Any, inputs: Any = None, shared: _Shared | None = None) -> None:
        reach, self.rule, self.shared = Reach(rule), rule, shared or _shared()
        self.has_nodes, large = False, []
        self.variables: dict[Variable, tuple[Array, int]] = {}
        for key, leaf in reach.leaves.items():
            self.has_nodes |= isinstance(leaf, Node)
            if type(leaf) is np.ndarray and leaf.nbytes > _LARGE:
                large.append(key)
            elif isinstance(leaf, Variable):
                self.variables[leaf] = leaf.state
        if large and inputs is not None:
            outside = [x for x in Reach(inputs).leaves.values() if type(x) is np.ndarray]
            for key in large:
                if not any(np.may_share_memory(reach.leaves[key], array) for array in outside):
                    del reach.leaves[key]
        self.state = State(reach, self.shared.snapshots)

    def run(self, apply_rule: Callable[[], Result]) -> Result:
        """Call a function with the state as it was."""
        if self.variables and (
            old := {v: then[0] for v, then in self.variables.items() if v.state is not then}
        ):
            with _EarlierContents(old):
                return self._run(apply_rule)
        return self._run(apply_rule)

    def _run(self, apply_rule: Callable[[], Result]) -> Result:
        state, origins = self.state, self.shared.origins
        if not state.has_changed():
            result = apply_rule()
            self.note_writes()
            return result
        bindings, keys = state.changed_bindings(), state.changed_leaves()
        bindings = [
            b for b in bindings if _place(b) not in origins or not b.same(origins[_place(b)], b.value)
        ]
        new = state.stand_ins(
            [k for k in keys if k not in origins or not is_same(origins[k], state.copies[k])]
        )
        own = {id(part): part for part in parts(self.rule) if type(part) is np.ndarray}  # as a partial's are
        in_place = [(Numbers(own[key], None), new.pop(key)) for key in own.keys() & new.keys()]
        holders = state.holders(new)
        changes = [(each, replaced(each.value, new)) for each in dict.fromkeys([*bindings, *holders])]
        with rebound([*changes, *in_place]):
            result = apply_rule()
            self._note_bindings(holders)
        self._note_arrays(new | {id(each.holder): then for each, then in in_place})
        return result

    def note_writes(self) -> None:
        """Take all that has changed for the work of the rule."""
        self._note_bindings(())
        self._note_arrays({})

    def _note_bindings(self, lent: Collection[Binding]) -> None:
        for each in self.state.changed_bindings():
            if each not in lent:
                self.shared.origins.setdefault(_place(each), each.value)

    def _note_arrays(self, stand_ins: dict[int, Any]) -> None:
        state = self.state
        for key in state.changed_leaves():
            if key in stand_ins:
                if is_same(stand_ins[key], state.copies[key]):
                    continue
                state.reach.leaves[key][...] = stand_ins[key]  # the rule's write was meant for the original
            self.shared.origins.setdefault(key, state.copies[key])


class SimpleState:
    """A fast path for `RuleState`, where a rule reads only numbers, small arrays and functions like itself.

    It tells cheaply that nothing has changed. If something has, it makes the `RuleState` that it stood for.
    """

    __slots__ = ("arrays", "cells", "globals", "is_complete", "rule", "shared")

    def __init__(self, rule: Any) -> None:
        self.cells: list[tuple[CellType, Any]] = []
        self.globals: list[tuple[dict, str, Any]] = []
        self.arrays: list[tuple[np.ndarray, np.ndarray]] = []
        self.rule, self.shared = rule, _shared()
        try:
            self.is_complete = type(rule) is FunctionType and self._take(rule, 0)
        except ValueError:  # an empty cell
            self.is_complete = False

    def _take(self, function: Any, depth: int) -> bool:
        scope, values = function.__globals__, []
        if function.__defaults__ or function.__kwdefaults__ or function.__dict__ or depth > 3:
            return False
        for cell in function.__closure__ or ():
            values.append(value := cell.cell_contents)
            self.cells.append((cell, value))
        for name in names_used(function.__code__, False).globals:
            values.append(value := scope.get(name, EMPTY))
            self.globals.append((scope, name, value))
        for value in values:
            if (kind := type(value)) in ATOMS or value is np:
                continue
            if kind is np.ndarray and value.nbytes <= _SMALL and not value.dtype.hasobject:
                self.arrays.append((value, value.copy("K")))
            elif kind is FunctionType:
                if is_library(value.__globals__.get("__name__")) or not self._take(value, depth + 1):
                    return False
            elif not _is_library_name(value):
                return False
        return True

    def _has_changed(self) -> bool:
        for cell, value in self.cells:
            if cell.cell_contents is not value:
                return True
        for scope, name, value in self.globals:
            if scope.get(name, EMPTY) is not value:
                return True
        return bool(self.arrays) and not all(starmap(same_bits, self.arrays))

    def general(self) -> RuleState:
        cells = [(Slot(cell, CellType.cell_contents), value) for cell, value in self.cells]
        with rebound(
            [*cells, *[(Item(scope, name), value) for scope, name, value in self.globals]], undo=True
        ):
            general = RuleState(self.rule, shared=self.shared)
        general.state.copies.update({id(x): then for x, then in self.arrays if id(x) in general.state.copies})
        return general

    def run(self, apply_rule: Callable[[], Result]) -> Result:
        try:
            has_changed = self._has_changed()
        except ValueError:  # a variable has been deleted
            has_changed = True
        if has_changed:
            return self.general().run(apply_rule)
        result = apply_rule()
        if self._has_changed():
            self.general().note_writes()
        return result


def _is_library_name(value: Any) -> bool:
    """Whether something is a module such as `math`, or a compiled function of one."""
    owner = value.__self__ if type(value) is BuiltinFunctionType else value
    return type(owner) is ModuleType and is_library(owner.__name__)


def _place(binding: Binding) -> Hashable:
    return id(binding.holder), binding.key
