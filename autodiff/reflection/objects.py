"""What a class or an object leads to, and how each kind of object is watched."""

import array
import functools
import os
import pathlib
import pickle
import random
import sys
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from types import MethodType, MethodWrapperType, SimpleNamespace
from typing import Any

import numpy as np
import optree

from autodiff.core import containers
from autodiff.core.node import Node, layers
from autodiff.core.primitive import REGISTRY, Primitive, settle
from autodiff.core.progenitor import ENDED
from autodiff.core.variable import Variable
from autodiff.reflection.borders import follow_library
from autodiff.reflection.bytecode import ANY
from autodiff.reflection.libraries import VALUES, is_library, is_library_code, is_native, is_wrapper
from autodiff.reflection.namespaces import (
    COLLECTIONS,
    CONSTRUCTORS,
    Namespace,
    Place,
    Slots,
    has_active_base,
    is_special_method,
)
from autodiff.reflection.walk import Walk

_FEW_VIEWS = 32  # in a longer sequence, asking each view for its shape would cost more than all the rest
_PARTS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
    defaultdict: ("default_factory",),
    memoryview: ("obj",),
}
_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, np.random.SeedSequence)
_TRANSPARENT = (*COLLECTIONS, *_PARTS, *VALUES, np.ndarray, SimpleNamespace, random.Random, BaseException)


def follow_class(walk: Walk, cls: type, is_whole: bool = False) -> None:
    is_whole = is_whole or has_active_base(cls)
    for base in cls.__mro__:
        if not is_library_code(base) and walk.is_new(base, is_whole):
            members, place = vars(base), Place("class attribute", base.__name__)
            special = {name for name, member in members.items() if is_special_method(name, member)}
            walk.namespaces.append(Namespace(place, members, special, is_whole=is_whole))
            follow_class(walk, type(base))


def follow_object(walk: Walk, value: Any, place: Place) -> None:
    if not _special(walk, value, place):
        _instance(walk, value, place)


def _special(walk: Walk, value: Any, place: Place) -> bool:
    """Watch an object whose attributes are not the way into it. Return whether it was one."""
    kind, label, checks = type(value), str(place), walk.checks
    package = str(kind.__module__).partition(".")[0]
    if issubclass(kind, Node):
        if _node_state(value) is None:
            walk.refuse(f"it reaches {place}, which is being differentiated")
        else:
            checks.state(label, _node_state, value)
            checks.memory.append(np.asarray(settle(value)))
    elif issubclass(kind, _GENERATORS):
        checks.state(f"the random generator {place.path}", pickle.dumps, value)
        walk.generators.append(value)
    elif kind is type(os.environ):
        checks.add("the environment, os.environ", "{}._data == {}", value, dict(value._data))
    elif issubclass(kind, (Iterator, random.SystemRandom)):
        if not any(value is stream for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)):
            walk.refuse(f"it reaches {place}, a {kind.__name__}, which gives something new at each use")
    elif kind in (bytearray, array.array):
        checks.state(label, bytes, value)
    elif package == "pandas":
        checks.state(label, pickle.dumps, value)
        columns = [column for _, column in value.items()] if kind.__name__ == "DataFrame" else [value]
        checks.memory += [column.to_numpy() for column in columns if hasattr(column, "to_numpy")]
    elif kind is weakref.ref:
        walk.bind(place, f"{checks.refer(value)}()", value())
    elif is_wrapper(value):
        walk.bind(place, f"{checks.refer(value)}.__wrapped__", value.__wrapped__)
    elif issubclass(kind, Primitive) and REGISTRY.get(value.name) is value:
        pass
    else:
        return package == "typing" or kind.__name__ == "_tuplegetter"
    return True


def _instance(walk: Walk, value: Any, place: Place) -> None:
    kind, checks, own = type(value), walk.checks, walk.checks.refer(value)
    if issubclass(kind, pathlib.PurePath):
        return follow_library(walk, kind, ANY)
    if issubclass(kind, VALUES) and is_library(kind.__module__) and not hasattr(value, "__dict__"):
        return
    if not issubclass(kind, _TRANSPARENT) and any(map(is_native, kind.__mro__[:-1])):
        return walk.refuse(f"it reaches {place}, a {kind.__name__}, which cannot be looked into")
    if issubclass(kind, np.ndarray):
        _array(walk, value, place)
    elif issubclass(kind, COLLECTIONS):
        _collection(walk, value, place)
    elif issubclass(kind, random.Random):
        name = "the global random generator of random" if value is vars(random)["_inst"] else ""
        checks.state(name or f"the random generator {place.path}", random.Random.getstate, value)
        walk.generators.append(value)
    elif issubclass(kind, Variable):
        checks.binding(f"{place}.trainable", f"{own}.trainable", value.trainable)
        if kind is Variable:
            return
    elif kind is classmethod:  # it may call its class
        walk.mention(*CONSTRUCTORS)
    elif kind is MethodType and is_library_code(value.__func__):
        walk.mention(value.__name__)
    for part in (part for base in kind.__mro__ for part in _PARTS.get(base, ())):
        walk.reach(getattr(value, part), place if part[0] == "_" else place.then(f".{part}"))
    _attributes(walk, value, place)


def _attributes(walk: Walk, value: Any, place: Place) -> None:
    kind, checks = type(value), walk.checks
    is_whole = has_active_base(kind)
    follow_class(walk, kind)
    if not is_native(kind):
        checks.add(f"the class of {place}", "type({}) is {}", value, kind)
    slots = Slots(value)
    tables: list[Mapping[str, Any]] = [slots] if slots.descriptors else []
    if kind.__dictoffset__:
        members = object.__getattribute__(value, "__dict__")
        checks.add(f"the attributes of {place}", "{}.__dict__ is {}", value, members)
        tables.append(members)
    # A container's leaves are read by the transforms, which are not walked.
    is_container = containers.is_container(kind) or not optree.tree_is_leaf(value)
    hidden = ("lock", "space", "state") if issubclass(kind, Variable) else ()
    for table in tables:
        walk.namespaces.append(Namespace(place, table, set(table) if is_container else (), hidden, is_whole))


def _array(walk: Walk, value: np.ndarray, place: Place) -> None:
    if not value.dtype.hasobject:
        return walk.checks.array(str(place), value)
    walk.checks.add(str(place), "{}.shape == {}", value, value.shape)
    walk.checks.memory.append(value)
    for item in walk.checks.items(str(place), f"{walk.checks.refer(value)}.ravel().tolist()"):
        walk.reach(item, place.then("[...]"))


def _collection(walk: Walk, value: Any, place: Place) -> None:
    base: Any = next(base for base in COLLECTIONS if issubclass(type(value), base))
    checks, label = walk.checks, str(place)
    own, methods = checks.refer(value), checks.refer(base)
    keys: Sequence[Any] = range(base.__len__(value))
    if base in (tuple, frozenset):
        items = tuple(base.__iter__(value))
    elif hasattr(base, "keys"):
        keys = checks.items(label, f"{methods}.keys({own})")
        items = checks.items(label, f"{methods}.values({own})", keys)
        for key in keys:
            walk.reach(key, place)
    else:
        expression = own if type(value) is base else f"list({methods}.__iter__({own}))"
        items = checks.items(label, expression, None if base is set else keys)
    for key, item in zip(keys, items):
        if type(item) in (float, int, str):
            continue
        is_view = type(item) is np.ndarray and item.base is not None and not item.dtype.hasobject
        if is_view and len(items) > _FEW_VIEWS:
            checks.array(f"{label}[{key!r}]", item, layout=False)
        elif not issubclass(type(item), np.number):
            walk.reach(item, place.then(f"[{key!r}]"))


def _node_state(node: Node) -> tuple[Any, ...] | None:
    """The value of a Node, or None while it is followed."""
    current = node if node.link is None else node.link.settle(node)
    if any(layer.progenitor.thread != ENDED for layer in layers(current)):
        return None
    value = np.asarray(settle(current))
    return value.shape, value.dtype, value.tobytes()
