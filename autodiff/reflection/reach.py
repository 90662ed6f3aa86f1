"""What code can reach: the bindings that lead from a function to numbers, arrays and tracked values.

The walk goes through closures, globals, defaults and containers. Of an instance, a class or a module it
follows the attributes that reachable code names. It stays out of libraries, but for the functions that they
wrap and for SciPy's objects, which are made of arrays.
"""

import random
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from opcode import opmap
from threading import get_ident
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from autodiff.core.node import Node, layers
from autodiff.core.progenitor import ENDED, PAUSED
from autodiff.core.variable import Variable
from autodiff.numpy.containers import flatten
from autodiff.reflection.bindings import EMPTY, Binding, ClassAttribute, Contents, Item, Slot, slots_of
from autodiff.reflection.bytecode import names_used
from autodiff.reflection.functions import closure_variables, defaults
from autodiff.reflection.libraries import ATOMS, is_library, is_library_code, is_wrapper

_IMPORT = opmap["IMPORT_NAME"]
_READ_WHOLE = ("scipy.", "autodiff.scipy.", "collections.User", "collections.ChainMap")
_RECORDS = ("types.SimpleNamespace", "argparse.Namespace", "_thread._local")
_TABLES = ("pandas.", "xarray.", "autodiff.numpy.labels.")
_REFLECTION = frozenset("getattr vars __dict__ asdict astuple replace attrgetter".split())
_METHOD_PARTS = ("__func__", "fget", "func")  # of a static or class method, a property, a cached property


class Reach:
    """All that a call of `root` can read, as it is now.

    Parameters
    ----------
    root : a function, any other object, or a tuple of them
    thorough : bool
        Whether to include what code only writes to, and tracked values in attributes that no code names.
    reads_all : bool
        Whether every attribute counts as named, as it must for an object that is printed.

    Attributes
    ----------
    bindings : every place that was found
    leaves : the arrays, tables, Nodes and Variables, by id
    streams : the random generators and iterators
    names : the globals and attributes that the code in reach mentions
    libraries : the modules whose code is in reach, but was not read

    Examples
    --------
    >>> def scaling(k):
    ...     return lambda x: k["scale"] * x
    >>> list(Reach(scaling({"scale": np.ones(2)})).leaves.values())
    [array([1., 1.])]
    """

    def __init__(self, root: Any, thorough: bool = False, reads_all: bool = False) -> None:
        self.bindings: list[Binding] = []
        self.leaves: dict[int, Any] = {}
        self.streams: list[Any] = []
        self._thorough, self._reads_all = thorough, reads_all
        self._home: str | None = None  # the first function's package is the user's, even if it is installed
        self.names: set[str] = set()
        self.libraries: set[str] = set()
        self._seen: dict[int, Any] = {}
        self._dicts: list[tuple[dict, frozenset, bool]] = []  # with their keys, and whether all are read
        self._unread: list[tuple[dict[str, Any], Callable[[str], Binding]]] = []
        self._queue = [root]
        while self._queue:
            while self._queue:
                self._visit(self._queue.pop())
            if self._unread:
                self._follow_names()
        self._seen, self._unread = {}, []

    def additions(self) -> list[Binding]:
        """The keys and attributes that code may read, and that have appeared since."""
        found: list[Binding] = []
        for table, keys, is_whole in self._dicts:
            for key in dict.keys(table) - keys:
                if is_whole or key in self.names:
                    found.append(Item(table, key))
                    found[-1].value = EMPTY
        return found

    def _bind(self, binding: Binding) -> None:
        self.bindings.append(binding)
        if type(binding.value) not in ATOMS:
            self._queue.append(binding.value)

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind in ATOMS or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if kind is FunctionType:
            self._function(value)
        elif kind is tuple:
            self._queue += reversed(value)
        elif kind is np.ndarray:
            self.leaves[id(value)] = value
        elif issubclass(kind, (np.ndarray, Node, Variable)):
            if not _is_stray(value):
                self.leaves[id(value)] = value
        elif issubclass(kind, ModuleType):
            if not self._is_foreign(value.__name__):
                self._attributes(vars(value), is_whole=False)
        elif issubclass(kind, type):
            self._class(value, is_called=True)
        elif kind is MethodType:
            self._queue += value.__self__, value.__func__
        elif kind is BuiltinMethodType:
            only_adds = value.__name__ in ("append", "extend", "add")
            if not (only_adds or isinstance(value.__self__, ModuleType)):
                self._queue.append(value.__self__)
        elif kind is partial:
            self._queue += value.args, value.keywords, value.func
        else:
            self._collection(value)
            if kind not in (list, dict):
                self._instance(value)

    def _is_foreign(self, module: str | None) -> bool:
        if is_foreign := _is_foreign(module, self._home):
            self.libraries.add(str(module))
        return is_foreign

    def _function(self, function: FunctionType) -> None:
        scope, code = function.__globals__, function.__code__
        module = scope.get("__name__")
        if not is_library(module):
            self._home = self._home or module
        if self._is_foreign(module) and "<doctest" not in code.co_filename:
            # A wrapper. Ours, such as grad's, hold the user's arguments too.
            return self._bind_wrapped(
                closure_variables(function).values(), str(module).startswith("autodiff.")
            )
        used = names_used(code, self._thorough)
        self.names |= used.names
        if _IMPORT in code.co_code[::2]:
            self.libraries.add("<imported>")
        for name, variable in closure_variables(function).items() if used.variables else ():
            if name in used.variables:
                self._bind(variable)
        for name in used.globals:
            if name in scope:
                self._bind(Item(scope, name))
        if function.__defaults__:
            self._bind(defaults(function))
        if function.__kwdefaults__:
            self._queue.append(function.__kwdefaults__)
        if function.__dict__:
            self._attributes(function.__dict__, is_whole=False)

    def _bind_wrapped(self, bindings: Iterable[Binding], is_whole: bool = False) -> None:
        for binding in bindings:
            if is_whole or callable(binding.value) or (self._thorough and holds_tracked(binding.value)):
                self._bind(binding)

    def _collection(self, value: Any) -> None:
        if isinstance(value, tuple):
            self._queue += [item for item in reversed(value) if type(item) not in ATOMS]
        elif isinstance(value, dict):
            self._attributes(value, is_whole=True)
        elif isinstance(value, Contents.BASES):
            self._bind(Contents(value, next(base for base in Contents.BASES if isinstance(value, base))))

    def _instance(self, value: Any) -> None:
        kind = type(value)
        name, table = f"{kind.__module__}.{kind.__name__}", getattr(value, "__dict__", None)
        if isinstance(value, Iterator) or _is_generator(value):
            self.streams.append(value)
        if (
            (is_whole := name.startswith(_READ_WHOLE))
            or name in _RECORDS
            or not self._is_foreign(kind.__module__)
        ):
            if type(table) is dict:
                self._attributes(table, is_whole)
            slots = {slot.__name__: Slot(value, slot) for slot in slots_of(kind)}
            for binding in slots.values() if is_whole else ():
                self._bind(binding)
            if slots and not is_whole:
                self._unread.append(({key: slot.value for key, slot in slots.items()}, slots.__getitem__))
            self._class(kind, is_called=False)
        elif name.startswith(_TABLES) and hasattr(kind, "equals"):
            self.leaves[id(value)] = value
        elif kind in (staticmethod, classmethod, property) or name == "functools.cached_property":
            self._queue += [getattr(value, part, None) for part in _METHOD_PARTS]
        elif is_wrapper(value) or (name.startswith("autodiff.") and hasattr(kind, "defvjp")):
            self._queue.append(value.__wrapped__)
        elif type(table) is dict and not name.startswith("autodiff.") and callable(value):
            self._bind_wrapped([Item(table, key) for key in table])

    def _class(self, cls: type, is_called: bool) -> None:
        is_driven = any(base.__module__.startswith("scipy.") for base in cls.__mro__)
        for base in cls.__mro__:
            if self._is_foreign(base.__module__) or is_library_code(base):
                continue
            members = dict(vars(base))
            # Python calls special methods with no mention of their names, and a base in SciPy may call any.
            special = [k for k in members if (is_driven or k[:2] == "__") and (is_called or k != "__init__")]
            self._queue += [members[key] for key in special if type(members[key]) is FunctionType]
            if -id(base) not in self._seen:
                self._seen[-id(base)] = base
                self._unread.append((members, partial(ClassAttribute, base)))

    def _attributes(self, table: dict, is_whole: bool) -> None:
        members = dict(dict.items(table))
        self._dicts.append((table, frozenset(members), is_whole))
        if is_whole:
            for key in members:
                self._bind(Item(table, key))
        else:
            self._unread.append((members, partial(Item, table)))

    def _follow_names(self) -> None:
        """Bind the attributes that have been named. What they lead to may name more."""
        reads_all = self._reads_all or not _REFLECTION.isdisjoint(self.names)
        for members, binding in self._unread:
            for key in list(members):
                if key[:2] == "__" and key != "__wrapped__":
                    del members[key]
                elif key in self.names or reads_all or (self._thorough and holds_tracked(members[key])):
                    del members[key]
                    self._bind(binding(key))


@cache
def _is_foreign(module: str | None, home: str | None) -> bool:
    """Whether a module is a library's: a known one, or an installed package other than that of `home`."""
    package = str(module).partition(".")[0]
    if package in ("__main__", str(home).partition(".")[0]):
        return False
    return is_library(module) or "-packages" in (getattr(sys.modules.get(package), "__file__", None) or "")


def _is_stray(leaf: Any) -> bool:
    """Whether a value is left over from another thread or from a `vmap`, and is an error to use."""
    return any(layer.progenitor.thread not in (ENDED, PAUSED, get_ident()) for layer in layers(leaf))


def _is_generator(value: Any) -> bool:
    is_numpys = type(value).__module__.startswith("numpy.random.") and hasattr(value, "standard_normal")
    return is_numpys or isinstance(value, random.Random)


def holds_tracked(value: Any) -> bool:
    """Whether something is a Node, or a container of them."""
    with suppress(RecursionError):  # a container that holds itself
        return type(value) not in ATOMS and any(isinstance(leaf, Node) for leaf in flatten(value)[0])
    return False


def parts(value: Any) -> list[Any]:
    """What a value is made of, through all that cannot be rebound in place: tuples, partials and methods."""
    kind = type(value)
    if kind is MethodType or kind is BuiltinMethodType:
        return parts(value.__self__)
    if kind is partial:
        return parts((value.func, *value.args))
    return [part for item in value for part in parts(item)] if issubclass(kind, tuple) else [value]


def replaced(value: Any, new: Mapping[int, Any]) -> Any:
    """`value`, with new `parts` in place of those whose ids are in `new`."""
    kind = type(value)
    if id(value) in new:
        return new[id(value)]
    if kind is MethodType:
        owner = replaced(value.__self__, new)
        return value if owner is value.__self__ else MethodType(value.__func__, owner)
    if kind is BuiltinMethodType and id(value.__self__) in new:
        return getattr(new[id(value.__self__)], value.__name__)
    if kind is partial:
        call = replaced(before := (value.func, *value.args), new)
        if call is before:
            return value
        copy = partial(*call)
        copy.__setstate__((call[0], call[1:], value.keywords, vars(value)))  # type: ignore[attr-defined]
        return copy
    if issubclass(kind, tuple):
        items = tuple([replaced(item, new) for item in value])
        return value if Contents.same(items, value) else tuple.__new__(kind, items)
    return value
