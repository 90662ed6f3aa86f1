"""The state that a function reads, kept so that it can be called later as if nothing had changed.

A backward pass calls a rule or a right-hand side long after the forward pass did. By then a loop variable
has moved on, ``self.cache`` belongs to another call, and a buffer has been filled again.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from autodiff.core.blocks import block
from autodiff.core.node import Node
from autodiff.core.primitive import settle
from autodiff.core.progenitor import CONSTANT
from autodiff.core.snapshots import Snapshots, same_bits, snapshot
from autodiff.core.spaces import space_of
from autodiff.core.variable import Variable
from autodiff.numpy import labels
from autodiff.numpy.mutation import writable
from autodiff.numpy.views import is_writeable, origin, same_view, variable_of
from autodiff.reflection.bindings import Binding, Contents, rebound
from autodiff.reflection.reach import Reach, parts, replaced


class State:
    """The bindings in reach, and a copy of each array that they lead to.

    Attributes
    ----------
    copies : by the id of each array, table or Node in `reach.leaves`, its contents
    """

    def __init__(self, reach: Reach, snapshots: Snapshots) -> None:
        self.reach = reach
        self.copies: dict[int, Any] = {}
        for key, leaf in reach.leaves.items():
            if not isinstance(leaf, Variable) and (type(leaf) is np.ndarray or not labels.arrays_in(leaf)):
                contents = _contents(leaf)
                self.copies[key] = (
                    snapshots.take(contents) if type(contents) is np.ndarray else _copy(contents)
                )

    def changed_leaves(self) -> list[int]:
        """The ids of the arrays whose contents differ now, in any bit."""
        leaves = self.reach.leaves
        return [key for key, then in self.copies.items() if not is_same(_contents(leaves[key]), then)]

    def changed_bindings(self) -> list[Binding]:
        """The places that hold another object now."""
        changed = self.reach.additions()
        for each in self.reach.bindings:
            if (now := each.get()) is not each.value and not each.same(now, each.value):
                changed.append(each)
        return changed

    def has_changed(self) -> bool:
        return bool(self.changed_bindings() or (self.copies and self.changed_leaves()))

    @block
    def as_it_was(self) -> Iterator[dict[int, Any]]:
        """A block in which all is as it was, and whose writes are undone. It gives the `stand_ins`."""
        new = self.stand_ins(self.changed_leaves())
        bindings = [*self.reach.bindings, *self.reach.additions()]
        values = [replaced(each.value, new) if new else each.value for each in bindings]
        with rebound(list(zip(bindings, values, strict=True)), undo=True):
            yield new

    def stand_ins(self, keys: list[int]) -> dict[int, Any]:
        """For some leaves, new ones with the old contents, which code may write to."""
        new = {key: _copy(self.copies[key]) for key in keys}
        for key, copy in new.items():
            if isinstance(self.reach.leaves[key], Node) and type(copy) is np.ndarray:
                new[key] = Node(copy, CONSTANT, None, space_of(copy))
        families = defaultdict(list)
        for key in keys:
            families[id(_owner(self.reach.leaves[key]))].append(key)
        for family in families.values():
            if len(family) > 1:  # views of one array must go on sharing its memory
                new |= zip(family, _on_one_copy([self.reach.leaves[key] for key in family]))
                for key in family:
                    if new[key].flags.writeable:
                        new[key][...] = self.copies[key]
        return new

    def holders(self, leaves: dict[int, Any]) -> list[Binding]:
        """The bindings through which code finds these leaves."""
        bindings = self.reach.bindings if leaves else []
        return [each for each in bindings if any(id(part) in leaves for part in parts(each.value))]


def _owner(leaf: Any) -> Any:
    """The array whose memory a leaf shows, or the leaf itself if views of a copy of that cannot be made."""
    if isinstance(leaf, Node):
        return origin(leaf)[0] if variable_of(leaf) is None else leaf
    base = leaf.base if type(leaf) is np.ndarray else None
    return base if type(base) is np.ndarray and base.flags.forc and not base.dtype.hasobject else leaf


def _on_one_copy(views: list[Any]) -> list[Any]:
    if isinstance(owner := _owner(views[0]), Node):
        copy = writable(owner)
        return [same_view(origin(each)[1], copy, is_writeable(each)) for each in views]
    memory, start = owner.copy("K").ravel("K"), owner.ctypes.data
    return [np.ndarray(x.shape, x.dtype, memory, x.ctypes.data - start, x.strides) for x in views]


def _contents(leaf: Any) -> Any:
    return settle(leaf) if isinstance(leaf, Node) else leaf


def _copy(value: Any) -> Any:
    if isinstance(value, Node):
        return snapshot(value)
    return value.copy("K") if isinstance(value, np.ndarray) else getattr(value, "copy", lambda: value)()


def is_same(a: Any, b: Any) -> bool:
    """Whether two arrays or tables are alike in every bit. Tracked values are alike only if they are one."""
    if a is b:
        return True
    if type(a) is type(b) is np.ndarray and not a.dtype.hasobject:
        return same_bits(a, b)
    if isinstance(a, Node) or isinstance(b, Node):
        return isinstance(a, Node) and isinstance(b, Node) and a.contents is b.contents and a.tag is b.tag
    if hasattr(a, "equals"):
        return a.equals(b)
    a, b = np.asarray(a), np.asarray(b)
    return Contents.same(tuple(a.flat), tuple(b.flat)) if a.dtype == object else same_bits(a, b)
