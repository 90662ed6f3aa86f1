"""Showing a custom rule the state that its forward call saw.

A tape copies the arguments of a call. What a rule reads through a closure, a global or an attribute may have
changed by the backward pass, and is put back while the rule runs. A rule may also keep state of its own, such
as a sum of gradients. A change that only rules have made is therefore left in place.
"""

from collections.abc import Callable, Collection, Hashable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from autodiff.core.node import Node
from autodiff.core.progenitor import Progenitor, active, buffers_needed
from autodiff.core.snapshots import Snapshots
from autodiff.core.spaces import Array
from autodiff.core.variable import Variable
from autodiff.reflection.bindings import Binding, rebound
from autodiff.reflection.reach import Reach, parts, replaced
from autodiff.reflection.state import Numbers, State, is_same

Result = TypeVar("Result")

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


_shared: WeakKeyDictionary[Progenitor, _Shared] = WeakKeyDictionary()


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

    def __init__(self, rule: Any, inputs: Any = None) -> None:
        reach, stack = Reach(rule), active()
        self.rule = rule
        self.shared = _shared.setdefault(stack[0], _Shared()) if stack else _Shared()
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
        bindings, keys = state.changed_bindings(), state.changed_leaves()
        if not (bindings or keys):
            result = apply_rule()
            self._note_bindings(())
            self._note_arrays({})
            return result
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


def _place(binding: Binding) -> Hashable:
    return id(binding.holder), binding.key
