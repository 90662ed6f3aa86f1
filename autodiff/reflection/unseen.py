"""What code may read when we cannot see it read: a library's, or the user's when a library calls it.

All that such code can reach is watched. If it turns out to have changed any of that, the call cannot be
replayed.
"""

import array
import gc
import logging
import mmap
import os
import pickle
import re
import sys
import threading
import types
from collections import OrderedDict, deque
from collections.abc import Iterator
from enum import Enum, IntEnum
from functools import cached_property
from types import CodeType, FunctionType, MappingProxyType, MemberDescriptorType, ModuleType
from typing import Any, NoReturn

import numpy as np

from autodiff.core.errors import user_line
from autodiff.core.node import Node, layers, primal
from autodiff.core.primitive import REGISTRY, Primitive, settle
from autodiff.core.progenitor import ENDED
from autodiff.core.snapshots import same_bits
from autodiff.core.spaces import Space
from autodiff.core.variable import Variable
from autodiff.numpy import labels
from autodiff.reflection.bindings import Binding, Contents, Item, Pairs, Slot, slots_of
from autodiff.reflection.bytecode import names_in, names_stored
from autodiff.reflection.captures import Captures, Unreplayable, callable_parts, key_of, memory_owner
from autodiff.reflection.checks import Origin, shared_snapshot
from autodiff.reflection.functions import closure_variables
from autodiff.reflection.libraries import ATOMS, VALUES, is_library, is_library_code, is_native, is_wrapper
from autodiff.reflection.purity import GENERATORS, IMPURE_NAMES, home_of, impurity, package_of
from autodiff.reflection.reach import Reach

MOST_OBJECTS = 20_000
"""How many objects unseen code may reach, not counting numbers and strings."""

_INERT = (
    *(*VALUES, Enum, Space, CodeType, re.Pattern, types.GenericAlias, types.UnionType, np.finfo, np.iinfo),
    *(type(threading.Lock()), type(threading.RLock()), types.GetSetDescriptorType, MemberDescriptorType),
    *(mmap.mmap, property, cached_property, staticmethod, classmethod),
)
_COLLECTIONS = (tuple, frozenset, dict, MappingProxyType, list, deque, set)
_CACHES = {"_has_canonical_format", "_has_sorted_indices", "_random_state"}  # that SciPy fills in or shares
_CALLED_BY_BUILT_INS = {f"__{name}__" for name in "bool getitem gt index iter len lt next reversed".split()}
_CALLED_BY_NAME = {"__call__", "__init__", "__new__", "__post_init__", "__annotate__", "__annotate_func__"}
_CALLED_BY_LIBRARIES = {*dir(np.ndarray), "keys", "matvec", "rmatvec", "matmat", "rmatmat", "write"}


class Access(IntEnum):
    """What code may do with a value. Each includes those before it."""

    ITEMS = 0  # go through collections and arrays, as `zip` does
    ATTRIBUTES = 1  # read anything, and call special methods, as NumPy does
    ANYTHING = 2  # call functions and change things


class MayChange(Unreplayable):
    """Ends a recording before unseen code that has a statement which changes one of `places`."""

    def __init__(self, reason: str, places: list[Binding]) -> None:
        super().__init__(reason)
        self.places = places


class UnseenReads:
    """Watches what is handed to code that runs unseen.

    Attributes
    ----------
    is_trusted : whether a plain call has shown that such code does not run its stores into the outside
    """

    def __init__(self, captures: Captures) -> None:
        self.captures = captures
        self.is_trusted = True
        self._used: dict[int, Access] = {}
        self._arrays: list[tuple[np.ndarray, np.ndarray]] = []
        self._collections: dict[int, Binding] = {}
        self._exposed: dict[int, Binding] = {}
        self._scans: list[Reach] = []

    def use(self, value: Any, access: Access) -> None:
        """Watch all of a value that code with this access could read."""
        pending, seen = [value], set()
        while pending:
            value = pending.pop()
            kind = type(value)
            if kind is np.ndarray and not self.captures.meets_traced:
                self.captures.computed_with.add(id(memory_owner(value)))
            if kind in ATOMS or id(value) in seen or self._used.get(id(value), -1) >= access:
                continue
            seen.add(id(value))
            origin = self.captures.origin_of(value)
            if id(value) in self.captures.origins:
                self._used[id(value)] = access
            if issubclass(kind, Node):
                if origin:
                    self._watch_node(value, origin, access)
                continue
            if issubclass(kind, np.ndarray):
                pending += self._array(value, origin, access)
            elif issubclass(kind, _COLLECTIONS):
                pending += self.items(value, access)
            if kind not in _COLLECTIONS and kind is not np.ndarray:
                pending += self._object(value, origin, access)

    def items(self, collection: Any, access: Access = Access.ITEMS) -> list[Any]:
        """The items of a collection, with the keys of a dict. If it is outside, they are watched."""
        base: Any = next(base for base in (OrderedDict, *_COLLECTIONS) if issubclass(type(collection), base))
        if base in (tuple, frozenset):
            return list(base.__iter__(collection))
        binding = (Pairs if hasattr(base, "keys") else Contents)(collection, base)
        if origin := self.captures.origin_of(collection):
            self.captures.note_whole_read(collection)
            if id(collection) not in self._collections:
                self._collections[id(collection)] = binding
                self.captures.checks.binding(origin, binding)
                for k, item in enumerate(binding.value):
                    if type(item) not in ATOMS:
                        key = binding.value[k - 1] if type(binding) is Pairs else k
                        self.captures.admit(item, Origin(origin.form.format(origin.label, key), origin.place))
            if access is Access.ANYTHING:
                self._exposed[id(collection)] = self._collections[id(collection)]
        return list(binding.value)

    def expose(self, binding: Binding) -> None:
        """Watch a place that unseen code may read or write at any time."""
        captures = self.captures
        if type(binding) is Contents:
            self.items(binding.holder, Access.ANYTHING)
        elif captures.origin_of(binding.holder):
            origin = captures.watch(binding)
            if binding.key in captures.written.get(id(binding.holder), ()):
                captures.refuse(f"it changes {origin.label}, which a library or a custom rule reads")
            captures.exposed[key_of(binding)] = binding

    @property
    def has_code(self) -> bool:
        """Whether any of the user's code may have run unseen."""
        return bool(self._scans)

    def changed_places(self) -> list[Binding]:
        """The places in which unseen code has stored something else."""
        added = [x for scan in self._scans for x in scan.additions() if id(x.holder) in self.captures.origins]
        places = (*self.captures.exposed.values(), *self._exposed.values(), *added)
        return [place for place in places if not place.same(place.get(), place.value)]

    def change(self) -> str | None:
        """The name of something that unseen code has changed."""
        for place in self.changed_places():
            is_watched = key_of(place) in self.captures.exposed
            origin: Any = self.captures.watch(place) if is_watched else self.captures.origin_of(place.holder)
            return origin.label
        changed = next((now for now, before in self._arrays if not same_bits(now, before)), None)
        return None if changed is None else self.captures.origin_of(changed).label  # type: ignore[union-attr]

    def undo(self) -> None:
        """Put back all that unseen code has changed."""
        for place in self.changed_places():
            place.set(place.value)
        for now, before in self._arrays:
            if not same_bits(now, before):
                now[...] = before

    def _watch_node(self, node: Node, origin: Origin, access: Access) -> None:
        if access is not Access.ANYTHING or any(layer.progenitor.thread != ENDED for layer in layers(node)):
            self.captures.take_as_argument(node, "uses the tracked value in")
        self.captures.checks.state(origin, _bytes_of, node)

    def _array(self, value: np.ndarray, origin: Origin | None, access: Access) -> list[Any]:
        if value.dtype.hasobject:
            items = _objects_in(value)
            if origin:
                self.captures.checks.add(origin, "same({}({}), {})", _objects_in, value, items)
                self.captures.admit(items, Origin(origin.label))
            return list(items)
        if origin:
            self.captures.watch_contents(value)
            if access is Access.ANYTHING and value.flags.writeable and value.dtype.kind in "biufc":
                self._arrays.append((np.asarray(value), shared_snapshot(np.asarray(value))))
        return []

    def _object(self, value: Any, origin: Origin | None, access: Access) -> list[Any]:
        """Watch anything but the items of a collection or an array, and return what it leads to."""
        kind = type(value)
        if issubclass(kind, _INERT) or kind.__module__ == "typing":
            return []
        if kind is slice:
            return [value.start, value.stop, value.step]
        if issubclass(kind, Variable) and origin:
            self.captures.checks.add(origin, "{}.trainable is {}", value, value.trainable)
        if issubclass(kind, Variable):
            return []
        if not is_library_code(kind) and not issubclass(kind, type):
            return self._users_object(value, access)
        if callable(value) and access is Access.ITEMS:
            return []
        if issubclass(kind, FunctionType | type) and not is_library_code(value):
            self.scan(value)
        elif issubclass(kind, ModuleType):
            self.scan(value)
        elif (parts := callable_parts(value)) or is_library_code(value):
            return [part for part in parts if kind is not FunctionType or callable(part)]
        elif origin:
            return self._library_object(value, origin, access)
        return []

    def _users_object(self, value: Any, access: Access) -> list[Any]:
        kind = type(value)
        members = {
            k: v for base in kind.__mro__[::-1] if not is_library_code(base) for k, v in vars(base).items()
        }
        if access is Access.ITEMS and _CALLED_BY_BUILT_INS.isdisjoint(members):
            return []
        methods = [
            member
            for name, member in members.items()
            if (callable(member) and (name in _CALLED_BY_LIBRARIES or name.startswith("__")))
            or (type(member) is property and access is not Access.ITEMS)
            if name not in _CALLED_BY_NAME or (name == "__call__" and access is Access.ANYTHING)
        ]
        if any(map(_is_handwritten, methods)) or not all(map(_is_passive, kind.__mro__)):
            self.scan((value, *methods), calls_instances=access is Access.ANYTHING)
        if access is Access.ITEMS and "__lt__" not in members:
            return []
        table = getattr(value, "__dict__", None)
        slots = [Slot(value, member) for member in members.values() if type(member) is MemberDescriptorType]
        for slot in slots:
            self.expose(slot)
        return [table, *[slot.value for slot in slots]]

    def _library_object(self, value: Any, origin: Origin, access: Access) -> list[Any]:
        kind, captures = type(value), self.captures
        package = package_of(kind.__module__)
        if issubclass(kind, (*GENERATORS, Iterator)):
            noun = "an iterator" if issubclass(kind, Iterator) else "a random generator"
            captures.refuse(f"it uses {origin.label}, {noun}, which gives something new each time")
        if any(isinstance(settle(x), Node) for x in labels.arrays_in(value)):
            captures.refuse(f"it uses {origin.label}, a table or a field that is being differentiated")
        if package in ("pandas", "xarray") or labels.arrays_in(value):
            captures.checks.state(origin, pickle.dumps, value)
            columns = [column for _, column in value.items()] if hasattr(kind, "itertuples") else [value]
            for contents in [column.to_numpy() for column in columns if hasattr(type(column), "to_numpy")]:
                captures.memory.append(contents)
                captures.admit(memory_owner(contents), Origin(origin.label))
        elif kind in (bytearray, array.array):
            captures.checks.state(origin, bytes, value)
        elif kind is type(os.environ):
            captures.checks.state(origin, dict, value)
        elif issubclass(kind, Primitive) and REGISTRY.get(value.name) is value:
            pass
        elif kind.__name__ == "SuperLU" or (package == "operator" and callable(value)):
            pass  # it cannot be changed
        elif is_native(kind) and not issubclass(kind, (*_COLLECTIONS, types.SimpleNamespace)):
            captures.refuse(f"it uses {origin.label}, a {kind.__name__}, which cannot be looked into")
        else:
            table = getattr(value, "__dict__", {})
            places: list[Binding] = [Item(table, name) for name in table if name not in _CACHES]
            places += [Slot(value, slot) for slot in slots_of(kind)]
            if issubclass(kind, Primitive):  # all else in it is a cache
                places = [
                    each for each in places if callable(each.value) or type(each.value) in (tuple, type(None))
                ]
            for place in places:
                self.expose(place)
            return [place.value for place in places]
        return []

    def scan(self, root: Any, calls_instances: bool = True) -> None:
        """Watch all that the user's code could reach from `root`, judging by the names in that code."""
        scan = _Scan(root, self, calls_instances)
        self._scans.append(scan)


class _Scan(Reach):
    """A search that watches what it finds, and refuses whatever a replay could not repeat."""

    def __init__(self, root: Any, unseen: UnseenReads, calls_instances: bool) -> None:
        self.unseen, self.captures, self.calls_instances = unseen, unseen.captures, calls_instances
        self.packages: set[str] = set()
        self.where = "code"
        self.stored: set[str] = set()
        self.targets: list[Binding] = []
        super().__init__(root, thorough=True)
        for package in sorted(self.packages):
            if package not in IMPURE_NAMES:
                self._refuse(package)
            for name in sorted(IMPURE_NAMES[package] & self.names):
                self._refuse(f"{package}.{name}")
        if any(map(self.captures.origin_of, self.streams)):
            self._refuse("a random generator or an iterator")
        for table, _, is_whole in self._dicts:
            if origin := self.captures.origin_of(table):
                absent = frozenset(self.names - table.keys())
                self.captures.checks.add(origin, "{}.keys().isdisjoint({})", table, absent)
                if is_whole:
                    self.unseen.items(table)
                elif not absent.isdisjoint(self.captures.written.get(id(table), ())):
                    self.captures.refuse(f"it changes {origin.label}, which a library or a custom rule reads")

        self.targets += [place for place in self.bindings if place.key in self.stored]
        targets = [place for place in self.targets if self.captures.origin_of(place.holder)]
        if targets and not unseen.is_trusted:
            label = self.captures.watch(targets[0]).label
            reason = f"{self.where} changes {label} out of sight of the recording ({user_line()})"
            # A store may also make an attribute, as the first `self.n += 1` does with the `n` of its class.
            tables = [table for table, _, _ in self._dicts if self.captures.origin_of(table)]
            new: list[Binding] = [
                Item(table, name) for table in tables for name in self.stored - table.keys()
            ]
            self.captures.stop(MayChange(reason, targets + new))

    def _refuse(self, name: str) -> NoReturn:
        self.captures.refuse(f"{self.where}, which runs out of sight of the recording, may use {name}")

    def _is_foreign(self, module: str | None) -> bool:
        return is_library(module)

    def _bind(self, binding: Binding) -> None:
        self.unseen.expose(binding)
        self.bindings.append(binding)
        self._queue.append(binding.value)

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind in ATOMS and "vectorized" in getattr(value, "__name__", ""):  # made by np.frompyfunc
            self._queue += filter(callable, gc.get_referents(value))
        if kind in ATOMS or id(value) in self._seen:
            return
        if len(self._seen) > MOST_OBJECTS:
            self._refuse(f"more than {MOST_OBJECTS:,} objects")
        if issubclass(kind, ModuleType):
            self.captures.origin_of(value)
            if is_library(value.__name__) and value.__name__ != "builtins":
                self.packages.add(package_of(value.__name__))
                if value.__name__ in ("numpy.random", "scipy.io"):
                    self._refuse(value.__name__)
        elif is_library_code(value) or (type(value) is types.MethodType and is_library_code(value.__func__)):
            if impurity(value, (), {}):
                self._refuse(home_of(value)[1])
            self._queue += [part for part in callable_parts(value) if kind is not FunctionType]
        elif issubclass(kind, property | cached_property | staticmethod | classmethod):
            pass  # the search goes into their functions
        elif issubclass(kind, logging.Logger):
            self._refuse("logging")
        elif (
            is_library_code(kind) and kind not in (*_COLLECTIONS, FunctionType) and not issubclass(kind, type)
        ):
            self.packages |= {package_of(kind.__module__)} & {"pandas", "scipy", "xarray"}
            if issubclass(kind, Primitive) or not callable(value) or not callable_parts(value):
                self._seen[id(value)] = value
                return self.unseen.use(value, Access.ANYTHING)
            if is_wrapper(value) and hasattr(value, "cache_info"):
                self._refuse(f"the cache of {value.__name__}")
        super()._visit(value)

    def _function(self, function: FunctionType) -> None:
        if not is_library_code(function):
            if function.__name__ == "__call__" and not self.calls_instances:
                return
            self.captures.enter(function)
            self.where = function.__qualname__ if self.where == "code" else self.where
            self.stored |= (stored := names_stored(function.__code__))
            self.targets += [place for name, place in closure_variables(function).items() if name in stored]
            for operation, name in names_in(
                function.__code__, ("LOAD_GLOBAL", "STORE_GLOBAL", "IMPORT_NAME")
            ):
                if operation == "IMPORT_NAME":
                    self._queue.append(sys.modules.get(name) or self._refuse(name))
                elif name in IMPURE_NAMES["builtins"] and name not in function.__globals__:
                    self._refuse(name)
                elif operation == "STORE_GLOBAL" and name not in function.__globals__:
                    self._bind(Item(function.__globals__, name))
        super()._function(function)


def _is_handwritten(member: Any) -> bool:
    """The methods that `dataclass` generates read its fields, and nothing else."""
    function = getattr(member, "__wrapped__", member)
    if type(function) is not FunctionType:
        return type(member) is property
    return not is_library_code(function) and "__create_fn__" not in function.__code__.co_qualname


def _is_passive(cls: type) -> bool:
    """Whether a class is no library's base class that would call the methods of its subclasses."""
    return package_of(cls.__module__) not in ("scipy", "autodiff", "pandas") or not is_library_code(cls)


def _objects_in(value: np.ndarray) -> tuple:
    return tuple(value.ravel().tolist())


def _bytes_of(node: Node) -> bytes:
    return np.asarray(primal(node)).tobytes()
