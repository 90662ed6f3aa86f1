"""The walk from a function to all that it can reach, which leaves a check on each thing that could change.

An object is followed only through the attributes that reachable code mentions. Following one may reach more
code, which mentions more attributes, so the objects are gone over again until nothing new turns up.
"""

import array
import functools
import gc
import importlib
import importlib.util
import os
import pathlib
import pickle
import random
import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from types import (
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
import optree

from autodiff.compiler.captures import libraries
from autodiff.compiler.captures.bytecode import ANY, Use, is_write_only, names_in
from autodiff.compiler.captures.checks import Checks
from autodiff.compiler.captures.libraries import (
    INERT,
    VALUES,
    is_library,
    is_library_code,
    is_native,
    is_wrapper,
)
from autodiff.compiler.captures.namespaces import (
    COLLECTIONS,
    CONSTRUCTORS,
    Namespace,
    Place,
    Slots,
    has_active_base,
    is_special_method,
)
from autodiff.core import containers
from autodiff.core.node import Node, layers
from autodiff.core.primitive import REGISTRY, Primitive, settle
from autodiff.core.progenitor import ENDED
from autodiff.core.variable import Variable

MOST_OBJECTS = 20_000
"""The bound on the objects followed, not counting numbers and strings."""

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
_REFLECTIVE = {"__dict__", "__getattribute__", "__getstate__", "__reduce__", "__reduce_ex__", "__globals__"}


class Walk:
    """Fills `checks`, or finds an `obstacle`."""

    def __init__(self, roots: Sequence[Any]) -> None:
        self.checks = Checks()
        self.obstacle: str | None = None
        self.generators: list[Any] = []
        self._queue: deque[tuple[Any, Place, frozenset[Use]]] = deque()
        self._seen: dict[Any, Any] = {}
        self._namespaces: list[Namespace] = []
        self._mentioned: dict[str, set[Use]] = defaultdict(set, keys=set(ANY))  # `**x` calls x.keys
        self._seeds: set[str] = set()
        self._nones: set[str] = set()
        try:
            self._run(roots)
        except Exception as error:  # looking at an object may run its code
            self._refuse(f"it reaches an object that cannot be looked into ({error!r})")

    def _run(self, roots: Sequence[Any]) -> None:
        for i, root in enumerate(roots):
            name = getattr(root, "__name__", "") if callable(root) else ""
            self._reach(root, Place("static argument" if i else "function", name or type(root).__name__))
        while self._queue and self.obstacle is None:
            self._advance()
        # A seed may be handed from one name to another, so the customary names count too.
        suspects = self._seeds | {"seed", "rng", "random_state", "NoneType"}
        if self._seeds and not suspects.isdisjoint(self._nones):
            self._refuse("it makes a random generator from a seed that may be None")
        for namespace in self._namespaces:
            self._close(namespace)

    def _advance(self) -> None:
        while self._queue and self.obstacle is None:
            value, place, uses = self._queue.popleft()
            self._visit(value, place, uses)
            if len(self._seen) > MOST_OBJECTS:
                self._refuse(f"it reaches more than {MOST_OBJECTS:,} objects")
        if not libraries.DRAWING_METHODS.isdisjoint(self._mentioned):
            self._global_generator()
        for namespace in self._namespaces:
            self._search(namespace)

    def _refuse(self, reason: str) -> None:
        self.obstacle = self.obstacle or reason

    def _is_new(self, value: Any, *role: Any) -> bool:
        key = (id(value), *role)
        is_new = key not in self._seen
        self._seen[key] = value  # kept, so that its id is not used again
        return is_new

    def _reach(self, value: Any, place: Place, uses: frozenset[Use] = ANY) -> None:
        if value is None:
            self._nones.add(place.path.replace("[", ".").rpartition(".")[2].strip("']"))
        elif type(value) not in (float, int, str, bool):
            self._queue.append((value, place, uses))

    def _bind(self, place: Place, expression: str, value: Any, uses: Collection[Use] = ANY) -> None:
        """Watch a name and follow its value."""
        uses = frozenset(uses)
        if is_write_only(value, uses):
            self.checks.add(str(place), f"{{}}({expression}, {{}})", is_write_only, uses)
        else:
            self.checks.binding(str(place), expression, value)
            self._reach(value, place, uses)

    def _mention(self, *names: str) -> None:
        for name in names:
            self._mentioned[name] |= ANY

    def _global_generator(self) -> None:
        generator = np.random.mtrand._rand
        if self._is_new(generator):
            self.checks.state("the global random generator of numpy.random", pickle.dumps, generator)
            self.generators.append(generator)

    # Namespaces

    def _reflects(self) -> bool:
        return not _REFLECTIVE.isdisjoint(self._mentioned)

    def _search(self, space: Namespace) -> None:
        """Follow the members that have been mentioned since the last search."""
        if space.library is not None:
            return self._search_library(space)
        reads_all = space.is_whole or self._reflects()
        for name, value in list(space.members.items()):
            if name in libraries.CACHES or name in space.hidden or not isinstance(name, str):
                continue
            uses = frozenset(self._mentioned.get(name) or (ANY if name in space.implied else ()))
            if reads_all and not name.startswith("__"):
                uses |= ANY
            if name == "_random_state" and libraries.DRAWING_METHODS.isdisjoint(self._mentioned):
                continue  # a SciPy distribution holds the global generator, even when only its pdf is used
            if uses and space.done.get(name) != uses:
                space.done[name] = uses
                expression = f"{self.checks.refer(space.members)}[{self.checks.refer(name)}]"
                self._bind(space.place.then(f".{name}"), expression, value, uses)

    def _search_library(self, space: Namespace) -> None:
        names = dict(self._mentioned)
        if self._reflects() and space.is_whole:
            names |= {name: set(ANY) for name in space.members if not name.startswith("_")}
        for name, uses in names.items():
            if name in space.members and space.done.get(name) != uses:
                space.done[name] = frozenset(uses)
                self._member(space.library, name, space.place, frozenset(uses))

    def _close(self, space: Namespace) -> None:
        """Watch that no attribute appears that would be read."""
        if space.library is not None:
            return
        label, members = f"the attributes of {space.place}", space.members
        if space.is_whole or self._reflects():
            self.checks.add(label, "{}.issuperset({})", frozenset(members) | libraries.CACHES, members)
            return
        # `self.n += 1` makes an attribute when n starts as the class's.
        read = {name for name, uses in self._mentioned.items() if uses != {Use(effect="count")}}
        absent = frozenset(read - members.keys())
        self.checks.add(label, "not {0} or {0}.keys().isdisjoint({1})", members, absent)

    # Objects

    def _visit(self, value: Any, place: Place, uses: frozenset[Use]) -> None:
        kind = type(value)
        if issubclass(kind, ModuleType):
            if is_library(value.__name__):
                self._library_namespace(value, uses)
            elif self._is_new(value):
                self._namespaces.append(Namespace(place, vars(value), implied=("__getattr__",)))
        elif is_library_code(value):
            if self._is_new(value, uses):
                self._library_code(value, place, uses)
        elif issubclass(kind, type):
            self._mention(*CONSTRUCTORS)
            self._class(value)
        elif issubclass(kind, INERT) or not self._is_new(value):
            pass
        elif kind is FunctionType:
            self._function(value, place)
        elif not self._special(value, place):
            self._instance(value, place)

    def _function(self, function: FunctionType, place: Place) -> None:
        code, refer = function.__code__, self.checks.refer
        names, own, scope = names_in(code), refer(function), function.__globals__
        for name, uses in names.attributes.items():
            self._mentioned[name] |= uses
        if "type" in names.globals or "__class__" in names.attributes:
            if any(not use.attributes for use in names.globals.get("type", ANY)):
                self._mention(*CONSTRUCTORS)
        template = "{0}.__code__ is {1} and {0}.__kwdefaults__ is {2}"
        self.checks.add(
            f"the definition of {code.co_name}", template, function, code, function.__kwdefaults__
        )
        self.checks.binding(f"the defaults of {code.co_name}", f"{own}.__defaults__", function.__defaults__)
        for name, value in zip(
            code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1]
        ):
            self._reach(value, Place("default of", name))
        self._reach(function.__kwdefaults__, Place("keyword defaults of", code.co_name))
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            variable = Place("closure variable", name)
            if _is_empty(cell):
                self.checks.state(str(variable), _is_empty, cell)
            elif name == "__class__":  # for super()
                self._class(cell.cell_contents)
            else:
                uses = names.variables.get(name, set(ANY))
                self._bind(variable, f"{refer(cell)}.cell_contents", cell.cell_contents, uses)
        everything = {name: ANY for name in scope if not name.startswith("__")}
        for name, used in {**names.globals, **(everything if "globals" in names.globals else {})}.items():
            variable = Place("global", name)
            if name not in scope:
                self.checks.add(str(variable), f"{name!r} not in {{}}", scope)
            holder = scope if name in scope else function.__builtins__  # type: ignore[attr-defined]
            if name in holder:
                self._bind(variable, f"{refer(holder)}[{refer(name)}]", holder[name], used)
        if "globals" in names.globals:
            self.checks.state(f"the globals of {code.co_name}", len, scope)
        for name, level, members in names.imports:
            self._import(function, "." * level + name, members)
        self._namespaces.append(Namespace(place, vars(function)))

    def _import(self, function: FunctionType, name: str, members: Sequence[str]) -> None:
        with suppress(ImportError):
            name = importlib.util.resolve_name(name, function.__globals__.get("__package__"))
            # The call would import it anyway, and that would look like a change. An installed package may
            # have many imports that it never runs.
            if "site-packages" not in function.__code__.co_filename:
                __import__(name, fromlist=members)
        for module in {name} if members else {name, name.partition(".")[0]}:
            expression = f"{self.checks.refer(sys.modules)}.get({module!r})"
            self._bind(Place("module", module), expression, sys.modules.get(module))

    def _class(self, cls: type, is_whole: bool = False) -> None:
        is_whole = is_whole or has_active_base(cls)
        for base in cls.__mro__:
            if not is_library_code(base) and self._is_new(base, is_whole):
                members, place = vars(base), Place("class attribute", base.__name__)
                special = {name for name, member in members.items() if is_special_method(name, member)}
                self._namespaces.append(Namespace(place, members, special, is_whole=is_whole))
                self._class(type(base))

    def _special(self, value: Any, place: Place) -> bool:
        """Watch an object whose attributes are not the way into it. Return whether it was one."""
        kind, label, checks = type(value), str(place), self.checks
        package = str(kind.__module__).partition(".")[0]
        if issubclass(kind, Node):
            if _node_state(value) is None:
                self._refuse(f"it reaches {place}, which is being differentiated")
            else:
                checks.state(label, _node_state, value)
                checks.memory.append(np.asarray(settle(value)))
        elif issubclass(kind, _GENERATORS):
            checks.state(f"the random generator {place.path}", pickle.dumps, value)
            self.generators.append(value)
        elif kind is type(os.environ):
            checks.add("the environment, os.environ", "{}._data == {}", value, dict(value._data))
        elif issubclass(kind, (Iterator, random.SystemRandom)):
            if not any(
                value is stream for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
            ):
                self._refuse(f"it reaches {place}, a {kind.__name__}, which gives something new at each use")
        elif kind in (bytearray, array.array):
            checks.state(label, bytes, value)
        elif package == "pandas":
            checks.state(label, pickle.dumps, value)
            columns = [column for _, column in value.items()] if kind.__name__ == "DataFrame" else [value]
            checks.memory += [column.to_numpy() for column in columns if hasattr(column, "to_numpy")]
        elif kind is weakref.ref:
            self._bind(place, f"{checks.refer(value)}()", value())
        elif is_wrapper(value):
            self._bind(place, f"{checks.refer(value)}.__wrapped__", value.__wrapped__)
        elif issubclass(kind, Primitive) and REGISTRY.get(value.name) is value:
            pass
        else:
            return package == "typing" or kind.__name__ == "_tuplegetter"
        return True

    def _instance(self, value: Any, place: Place) -> None:
        kind, checks, own = type(value), self.checks, self.checks.refer(value)
        if issubclass(kind, pathlib.PurePath):
            return self._library_namespace(kind, ANY)
        if issubclass(kind, VALUES) and is_library(kind.__module__) and not hasattr(value, "__dict__"):
            return
        if not issubclass(kind, _TRANSPARENT) and any(map(is_native, kind.__mro__[:-1])):
            return self._refuse(f"it reaches {place}, a {kind.__name__}, which cannot be looked into")
        if issubclass(kind, np.ndarray):
            self._array(value, place)
        elif issubclass(kind, COLLECTIONS):
            self._collection(value, place)
        elif issubclass(kind, random.Random):
            name = "the global random generator of random" if value is vars(random)["_inst"] else ""
            checks.state(name or f"the random generator {place.path}", random.Random.getstate, value)
            self.generators.append(value)
        elif issubclass(kind, Variable):
            checks.binding(f"{place}.trainable", f"{own}.trainable", value.trainable)
            if kind is Variable:
                return
        elif kind is classmethod:  # it may call its class
            self._mention(*CONSTRUCTORS)
        elif kind is MethodType and is_library_code(value.__func__):
            self._mention(value.__name__)
        for part in (part for base in kind.__mro__ for part in _PARTS.get(base, ())):
            self._reach(getattr(value, part), place if part[0] == "_" else place.then(f".{part}"))
        self._attributes(value, place)

    def _attributes(self, value: Any, place: Place) -> None:
        kind, checks = type(value), self.checks
        is_whole = has_active_base(kind)
        self._class(kind)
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
            self._namespaces.append(
                Namespace(place, table, set(table) if is_container else (), hidden, None, is_whole)
            )

    def _array(self, value: np.ndarray, place: Place) -> None:
        if not value.dtype.hasobject:
            return self.checks.array(str(place), value)
        self.checks.add(str(place), "{}.shape == {}", value, value.shape)
        self.checks.memory.append(value)
        for item in self.checks.items(str(place), f"{self.checks.refer(value)}.ravel().tolist()"):
            self._reach(item, place.then("[...]"))

    def _collection(self, value: Any, place: Place) -> None:
        base: Any = next(base for base in COLLECTIONS if issubclass(type(value), base))
        checks, label = self.checks, str(place)
        own, methods = checks.refer(value), checks.refer(base)
        keys: Sequence[Any] = range(base.__len__(value))
        if base in (tuple, frozenset):
            items = tuple(base.__iter__(value))
        elif hasattr(base, "keys"):
            keys = checks.items(label, f"{methods}.keys({own})")
            items = checks.items(label, f"{methods}.values({own})", keys)
            for key in keys:
                self._reach(key, place)
        else:
            expression = own if type(value) is base else f"list({methods}.__iter__({own}))"
            items = checks.items(label, expression, None if base is set else keys)
        for key, item in zip(keys, items):
            if type(item) in (float, int, str):
                continue
            is_view = type(item) is np.ndarray and item.base is not None and not item.dtype.hasobject
            if is_view and len(items) > _FEW_VIEWS:
                checks.array(f"{label}[{key!r}]", item, layout=False)
            elif not isinstance(item, np.number):
                self._reach(item, place.then(f"[{key!r}]"))

    # Libraries

    def _library_namespace(self, library: Any, uses: frozenset[Use]) -> None:
        """Follow ``np.random.normal`` exactly. Of a module that is handed on, follow each mention."""
        name = library.__name__
        if name.partition(".")[0] in ("logging", "warnings"):
            return
        for use in uses:
            if use.attributes:
                rest = frozenset({Use(use.attributes[1:], use.arguments)})
                self._member(library, use.attributes[0], Place("module attribute", name), rest)
            elif self._is_new(library, "members"):
                is_whole = name in ("time", "random", "numpy.random", "os", "secrets", "uuid", "datetime")
                place, members = Place("module attribute", name), dict.fromkeys(dir(library))
                self._namespaces.append(Namespace(place, members, library=library, is_whole=is_whole))

    def _member(self, library: Any, name: str, place: Place, uses: frozenset[Use]) -> None:
        if name.startswith("__") and name != "__import__":
            return
        member = getattr(library, name, None)
        stateful = (ModuleType, Iterator, np.random.RandomState, type(os.environ), MethodType)
        if isinstance(member, stateful) or is_library_code(member) or member is sys.argv:
            self._reach(member, place.then(f".{name}"), uses)

    def _library_code(self, code: Any, place: Place, uses: frozenset[Use]) -> None:
        package, name = libraries.origin(code)
        if package in ("logging", "warnings", "_warnings"):
            return
        if libraries.reads_outside(package, name):
            self._refuse(f"it reaches {place.path}, whose result comes from outside the program")
        if libraries.reflects(package, name):
            self._mention("__dict__")
        if libraries.may_draw(package, code):
            self._global_generator()
        if libraries.takes_seed(package, name):
            for use in uses:
                if use.arguments is None:
                    self._refuse(f"it reaches {place.path} without a seed")
                self._seeds |= use.arguments or set()
        if (package, name) == ("os", "getenv"):
            self._reach(os.environ, place)
        if isinstance(code, type):
            if package in ("datetime", "pathlib", "pandas"):
                self._library_namespace(code, uses)
        elif isinstance(code, FunctionType):  # grad(f) holds f in its closure
            for variable, cell in zip(code.__code__.co_freevars, code.__closure__ or ()):
                if _is_empty(cell) or variable in libraries.CACHES:
                    continue
                if package not in ("numpy", "scipy") or callable(cell.cell_contents):
                    self._reach(cell.cell_contents, Place("closure variable", variable))
        elif isinstance(code, np.ufunc):
            for held in filter(callable, gc.get_referents(code) if "vectorized" in name else ()):
                self._reach(held, place)  # np.frompyfunc
        elif not isinstance(owner := getattr(code, "__self__", None), (ModuleType, type)):
            self._reach(owner, place)


def _is_empty(cell: Any) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return True
    return False


def _node_state(node: Node) -> tuple[Any, ...] | None:
    """The value of a Node, or None while it is followed."""
    current = node if node.link is None else node.link.settle(node)
    if any(layer.progenitor.thread != ENDED for layer in layers(current)):
        return None
    value = np.asarray(settle(current))
    return value.shape, value.dtype, value.tobytes()
