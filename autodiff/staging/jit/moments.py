"""What a call's arrays, containers and Variables held at the line that printed an older object.

A replay prints at its end, when its arrays and containers have their last contents and its Variables their
first. An older object, such as a model, may show any of them. So those that differ are put as they were at
that line, for as long as the printing takes.
"""

from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np

from autodiff.core.node import Node, primal
from autodiff.core.primitive import settle
from autodiff.core.progenitor import isolated
from autodiff.core.snapshots import snapshot
from autodiff.core.variable import Variable
from autodiff.numpy.views import is_mutable
from autodiff.reflection.bindings import Binding, Contents, rebound
from autodiff.reflection.libraries import is_library_code
from autodiff.reflection.state import is_same
from autodiff.staging.jit.contents import base_of, contents_of, fill, flat_contents

Moment = list[tuple[Any, Any]]
"""Objects, each with what it held: an array, or its `contents_of`."""


def moment_of(roots: Iterable[Any], is_outside: Callable[[Any], Any]) -> Moment:
    """What the call's own arrays and objects hold now, as far as they are reached from `roots`."""
    moment: Moment = []
    pending, seen = list(roots), set()
    while pending:
        kind = type(value := pending.pop())
        if id(value) in seen or is_outside(value):
            continue
        seen.add(id(value))
        if kind is np.ndarray or (issubclass(kind, Node) and is_mutable(value)):
            moment.append((value, snapshot(settle(value))))
        elif base_of(value) is not object or kind is SimpleNamespace or not is_library_code(kind):
            items, attributes = contents_of(value)
            moment.append((value, (items, attributes)))
            pending += [*items, *attributes.values()]
    return moment


def keep_differences(moment: Moment) -> None:
    """Drop what is still as it was. A Variable stays, since it is assigned to only after the printing."""
    moment[:] = [pair for pair in moment if isinstance(pair[0], Variable) or not _still_holds(*pair)]


def _still_holds(value: Any, contents: Any) -> bool:
    if type(contents) is not tuple:
        return is_same(settle(value), contents)
    items, attributes = contents
    return Contents.same(flat_contents(value), (*items, *attributes, *attributes.values()))


def show_at(moment: Moment, show: Callable[..., Any], *args: Any) -> None:
    """Make a call while the objects hold what they did. An open tape would give a Variable's last value."""
    with rebound([(_Whole(value, None), contents) for value, contents in moment], undo=True), isolated():
        show(*args)


class _Whole(Binding):
    """All that an array, a Variable or any other object holds."""

    __slots__ = ()

    def get(self) -> Any:
        if isinstance(self.holder, Variable):
            return self.holder.state[0]
        is_array = isinstance(self.holder, np.ndarray | Node)
        return snapshot(settle(self.holder)) if is_array else contents_of(self.holder)

    def set(self, value: Any) -> None:
        if type(value) is tuple:
            fill(self.holder, *value)
        elif isinstance(self.holder, Variable):
            self.holder.state = primal(value), self.holder.state[1]
        else:
            self.holder[...] = value if isinstance(self.holder, Node) else primal(value)
