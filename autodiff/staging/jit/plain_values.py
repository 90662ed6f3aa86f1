"""The plain values for what a recording made, once the rest of its call runs as ordinary Python.

The frames that are running still hold traced values, text that is yet to be made, and copies of the
containers among the arguments. Python cannot replace those in a frame. So each is replaced whenever the code
uses it, and always by the same object.
"""

from collections import deque
from collections.abc import Container
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from autodiff.compiler.tracing import Trace
from autodiff.core.node import Node
from autodiff.core.primitive import as_buffer, settle
from autodiff.core.progenitor import CONSTANT, ENDED, buffers_needed, resumed
from autodiff.core.spaces import Array
from autodiff.numpy import labels, views
from autodiff.reflection.bindings import Binding, Contents, Item, places_in
from autodiff.reflection.functions import closure_variables, defaults
from autodiff.reflection.libraries import ATOMS, is_library_code, is_wrapper
from autodiff.staging.adapt.calls import ADAPTING
from autodiff.staging.adapt.new_arrays import stay_plain
from autodiff.staging.jit.text import Text

_WORTH_REMEMBERING, _MOST_REMEMBERED = 32, 32  # the items that were looked at, and objects


class _Replaced(views.Memory):
    """The link of a Node in whose place the call now uses `array`."""

    __slots__ = ("array",)
    array: Array


def replace(root: Node, array: Array) -> None:
    """From now on use `array` for a Node that is no view. Code that still has the Node shares it."""
    root.link = link = _Replaced()
    link.array, link.writes = array, -1  # which no view has seen
    link.exports.append((partial(np.empty, 0), lambda _, new: ADAPTING.set_item(new, array, ...), None))  # type: ignore[arg-type]
    if type(array) is np.ndarray and not _is_tracked(root):
        views.rebind(root, array)


def _is_traced(node: Node) -> bool:
    return type(node.progenitor) is Trace and node.progenitor.thread == ENDED


def _is_tracked(node: Node) -> bool:
    return not (_is_traced(node) or node.progenitor is CONSTANT)


class PlainValues:
    """Called with a value, gives the one to use. A mutable object is searched and mended in place.

    Parameters
    ----------
    originals : by id, each copy of a container with the container itself
    outside : the ids of objects that are known to hold nothing of the recording's
    keeps_buffers : whether a buffer may belong to a differentiation around the call
    """

    def __init__(
        self, originals: dict[int, tuple[Any, Any]], outside: Container[int] = (), keeps_buffers: bool = False
    ) -> None:
        self._lasting, self._outside, self._keeps_buffers = originals, outside, keeps_buffers
        self._recent: dict[int, tuple[Any, Any]] = {}

    def __call__(self, value: Any) -> Any:
        kind = type(value)
        if kind in ATOMS or (kind is np.ndarray and not value.dtype.hasobject):
            return value
        if known := self._recent.pop(id(value), None):
            return self._recent.setdefault(id(value), known)[1]
        pending: list[Any] = []
        result, seen, count = self._converted(value, pending), set(), 0
        while pending:
            if id(holder := pending.pop()) not in seen:
                seen.add(id(holder))
                count += self._mend(holder, pending)
        count += len(value) if kind is tuple else 0
        if count > _WORTH_REMEMBERING and not self._needs_buffers():
            if len(self._recent) >= _MOST_REMEMBERED:
                del self._recent[next(iter(self._recent))]
            self._recent[id(value)] = value, result
        return result

    def _mend(self, holder: Any, pending: list[Any]) -> int:
        """Replace what an object holds, and say how many items that is."""
        count = 0
        for place in _places(holder):
            count += len(place.value) if isinstance(place, Contents) else 1
            if not place.same(new := self._converted(place.value, pending), place.value):
                place.set(new)
        return count

    def _converted(self, value: Any, pending: list[Any]) -> Any:
        kind = type(value)
        if kind in ATOMS or id(value) in self._outside:
            return value
        if known := self._lasting.get(id(value)) or self._recent.get(id(value)):
            return known[1]
        if issubclass(kind, Node):
            if type(views.origin(value)[0].link) is not _Replaced and _is_tracked(views.origin(value)[0]):
                return value
            with resumed(views.waiting()):  # within `stop_recording`, older values keep their derivatives
                return self._node(value)
        if kind is Text:
            return value.now()
        if issubclass(kind, tuple):
            if ATOMS.issuperset(map(type, value)):
                return value
            items = tuple([self._converted(item, pending) for item in value])
            return value if Contents.same(items, value) else tuple.__new__(kind, items)
        if kind is slice or kind is partial or kind in (MethodType, BuiltinMethodType, super):
            return self._rebuilt(value, pending)
        if library := labels.adapter(kind):
            with resumed(views.waiting()):
                new = library.map_arrays(self, value) if _has_traced_columns(library, value) else value
            return new if new is value else self._lasting.setdefault(id(value), (value, new))[1]
        pending.append(value)
        return value

    def _rebuilt(self, value: Any, pending: list[Any]) -> Any:
        """An immutable object that is no tuple."""
        kind = type(value)
        if kind is slice:
            return slice(*self._converted((value.start, value.stop, value.step), pending))
        if kind is partial:
            pending.append(value.keywords)
            parts = self._converted(before := (value.func, *value.args), pending)
            if parts is not before:
                value.__setstate__((parts[0], parts[1:], value.keywords, vars(value)))
            return value
        owner = self._converted(value.__self__, pending)
        if owner is value.__self__:
            return value
        if kind is super:
            return super(value.__thisclass__, owner)
        if kind is MethodType and not is_library_code(type(value.__self__)):
            return MethodType(value.__func__, owner)
        names = [value.__name__] if kind is BuiltinMethodType else dir(type(value.__self__))
        function = getattr(value, "__func__", None)
        names = [n for n in names if function is None or getattr(type(value.__self__), n, None) is function]
        return getattr(owner, names[0], value) if names else value

    def _needs_buffers(self) -> bool:
        return buffers_needed() and not stay_plain()

    def _node(self, node: Node) -> Any:
        root, step = views.origin(node)
        if type(root.link) is not _Replaced:
            is_buffer = root.progenitor is CONSTANT
            if views.variable_of(root) is not None or (is_buffer and self._keeps_buffers):
                return node
            if not views.is_mutable(root):
                return root.contents
            if self._needs_buffers():
                return node
            contents = settle(root.handle())
            if isinstance(contents, Node):
                replace(root, contents.handle())
            else:
                array = np.array(contents, order="K")
                array.flags.writeable = views.is_writeable(root)
                replace(root, as_buffer(array) if self._keeps_buffers else array)
        array = root.link.array  # type: ignore[union-attr]
        if root is node:
            return array
        return self._lasting.setdefault(id(node), (node, _view_of(array, step)))[1]


def _view_of(array: Array, step: views.ViewStep | None) -> Array:
    steps = []
    while step is not None:
        steps.append(step)
        step = step.previous
    for _, primitive, arrays, options in reversed(steps):
        array = views.view(primitive, array, *map(settle, arrays), **options)
    return array


def _has_traced_columns(library: Any, labelled: Any) -> bool:
    found: list[Array] = []
    library.map_arrays(lambda array: found.append(array) or array, labelled)  # type: ignore[func-returns-value]
    return bool(found) and not any(isinstance(settle(array), Node) for array in found)


class _Elements(Contents):
    """Those of an array of objects."""

    __slots__ = ()

    def get(self) -> tuple:
        return tuple(self.holder.flat)

    def set(self, value: tuple) -> None:
        for index, item in zip(np.ndindex(self.holder.shape), value, strict=True):
            self.holder[index] = item


def _places(holder: Any) -> list[Binding]:
    """Where an object may hold what the recording made. The insides of most libraries are left alone."""
    kind = type(holder)
    if kind is FunctionType and not is_library_code(holder):
        variables = closure_variables(holder) if holder.__closure__ else {}  # it may be only half made
        return [*variables.values(), defaults(holder)]
    if kind is FunctionType or is_wrapper(holder):
        return [Item({"inner": getattr(holder, "__wrapped__", None)}, "inner")]
    if kind is np.ndarray:
        return [_Elements(holder, None)] if holder.dtype.hasobject else []
    if issubclass(kind, type | ModuleType):
        return []
    is_record = kind is SimpleNamespace or kind.__module__.startswith(("scipy.", "autodiff.scipy."))
    if is_record or not is_library_code(kind):
        return places_in(holder, with_attributes=True)
    return places_in(holder, with_attributes=False) if isinstance(holder, list | dict | deque) else []
