"""The hooks under which `jit` records. They are adapt's, and also show an observer all that the code does.

So a function is judged by what it ran, and not by what it could have reached.
"""

import builtins
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property, partial
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from autodiff.compiler.tracing import TracedInt
from autodiff.core.node import Node
from autodiff.numpy.conversion import reveal
from autodiff.reflection.bindings import EMPTY, ClassAttribute, Item, ListItem, Slot, cell_binding
from autodiff.reflection.captures import Unreplayable
from autodiff.reflection.libraries import ATOMS, is_library, is_library_code
from autodiff.reflection.unseen import Access
from autodiff.staging.adapt.calls import ADAPTING, SINGLE_DISPATCH, Hooks, Unhooked, is_adapted
from autodiff.staging.adapt.numba_calls import call_numba, is_numba_function
from autodiff.staging.adapt.protocols import OPERATORS, member_of, users_method
from autodiff.staging.jit.effects import is_output
from autodiff.staging.jit.handover import observer
from autodiff.staging.jit.rewriting import LOOKING_HOOKS, RecordingRewriter
from autodiff.staging.jit.steps import (
    call_step,
    eager_callee,
    plain,
    reads_callers_frame,
    take_step,
    watching,
)
from autodiff.staging.jit.text import Text, joined, number_now
from autodiff.staging.loops.session import Outcome, session

_MOST_LAST_ITEMS = 100  # of a list, that are read one by one
_DICT_LOOKUP = vars(dict)["__getitem__"]
_RUNS_AS_IT_IS = {id(f) for f in (super, isinstance, issubclass, callable, id, object.__new__)}


def _globals() -> dict[str, Any]:
    """Those of the rewritten code that called the hook."""
    frame = sys._getframe(2)
    while frame.f_globals.get("__package__") in ("autodiff.staging.adapt", "autodiff.staging.jit"):
        frame = frame.f_back  # type: ignore[assignment]
    return frame.f_globals


def _built_in(name: str) -> Any:
    table = _globals().get("__builtins__", builtins)
    return (table if isinstance(table, dict) else vars(table)).get(name, EMPTY)


def _call(function: Any, stand_in: Any, /, *args: Any, **kwargs: Any) -> Any:
    return watching().call(function, stand_in, args, kwargs)


def _shown_to(hook: Callable[[Any], None], value: Any) -> Any:
    hook(value)
    return value


class _HookedManager:
    """A context manager of the user's, whose two methods run under the hooks as any others do."""

    def __init__(self, manager: Any) -> None:
        self.manager = manager

    def __enter__(self) -> Any:
        return self._method("__enter__")(self.manager)

    def __exit__(self, *failure: Any) -> Any:
        return self._method("__exit__")(self.manager, *failure)

    def _method(self, name: str) -> Any:
        return take_step(RECORDING.callee, eager_callee, (users_method(self.manager, name),))


class RecordingHooks(Hooks):
    """Each method tells the observer, and does what Python would do with what that answers."""

    rewriter = RecordingRewriter

    def entry(self, hook: str, constants: tuple) -> Callable[[Any, tuple], Any]:
        recorded = getattr(self, hook)
        eager = eager_callee if hook == "callee" else getattr(ADAPTING, hook, recorded)
        if hook in LOOKING_HOOKS:
            recorded, eager = partial(_shown_to, recorded), ADAPTING.operand
        elif hook == "manager":
            eager = ADAPTING.operand
        elif hook in ("contains", "formatted"):
            eager = lambda *operands: recorded(*map(ADAPTING.operand, operands))

        def step(hook: Any, operands: tuple) -> Any:
            if watcher := observer.get():
                watcher.steps += 1
            return take_step(recorded, eager, operands + constants)

        return step

    def __init__(self) -> None:
        super().__init__()
        self._direct = {id(f): self.built_in[id(f)] for f in (setattr, *OPERATORS.values())}
        self._direct[id(getattr)] = self._get_attribute
        self._direct |= {id(len): self.length, id(hasattr): self._has_attribute, id(type): self._type}
        self._direct[id(builtins.__build_class__)] = partial(self._build_class, builtins.__build_class__)
        self._direct[id(object.__setattr__)] = lambda owner, name, value: self._store(value, owner, name)

    # Calls

    def callee(self, function: Any) -> Any:
        if observer.get() is None:
            return eager_callee(plain(function))
        # A `with` block that has begun must end, even if the recording has.
        if id(function) in _RUNS_AS_IT_IS or (callable(function) and _name_of(function) == "__exit__"):
            return function
        if type(function) is Unhooked:  # these offer a loop, or store its results
            is_repeatable = function.func is not Outcome.commit
            return (
                function if function.func is locals else partial(call_step, function, function, is_repeatable)
            )
        recorded = self._recorded(function)
        is_users = type(recorded) in (FunctionType, MethodType) and id(function) not in self._direct
        return recorded if is_users else partial(call_step, recorded, function, True)

    def _recorded(self, function: Any) -> Any:
        if id(function) in self._direct:
            return self._direct[id(function)]
        if _name_of(function) == "__setattr__" and getattr(function, "__objclass__", None) is object:
            return partial(self._direct[id(object.__setattr__)], function.__self__)
        if type(function) is partial:
            watching().items(function.keywords)
        if is_numba_function(function):
            return partial(call_numba, self, partial(_call, function, ADAPTING.callee(function)), function)
        if _is_seen_into(function):
            return super().callee(function)
        if is_library_code(getattr(function, "__func__", function)) and reads_callers_frame(function):
            watching().refuse(f"it calls {function.__name__}, which a replay cannot repeat")
        return partial(_call, function, self.built_in.get(id(function)) or ADAPTING.callee(function))

    def adapted_copy(self, function: FunctionType) -> FunctionType:
        watching().enter(function)
        return super().adapted_copy(function)

    def call_back(self, function: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        result = take_step(self.callee, eager_callee, (function,))(*args, **kwargs)
        return take_step(partial(_shown_to, self.pass_on), ADAPTING.operand, (result,))

    def construct(self, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(finaliser := member_of(cls.__mro__, "__del__")) is FunctionType and is_adapted(finaliser):
            watching().refuse(f"it makes a {cls.__name__}, whose __del__ a replay would not run")
        return super().construct(cls, *args, **kwargs)

    def manager(self, value: Any) -> Any:
        """What a ``with`` statement enters."""
        is_users = users_method(value, "__enter__") and users_method(value, "__exit__")
        if is_users and not hasattr(type(value), "__aenter__"):
            return _HookedManager(value)
        if is_library_code(type(value)):
            watching().will_change(value)
        else:
            watching().use(value, Access.ANYTHING)
        return value

    def _type(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 1:
            return self._build_class(self.built_in[id(type)], *args, **kwargs)
        return str if type(args[0]) is Text else self.built_in[id(type)](*args, **kwargs)

    def _build_class(self, build: Any, /, *args: Any, **kwargs: Any) -> type:
        """The body of a class runs as it is."""
        watching().use((args, kwargs), Access.ANYTHING)
        watching().note_made(cls := build(*args, **kwargs))
        return cls

    # Variables

    def note_made(self, value: FunctionType | CellType) -> None:
        watching().note_made(value)

    def load_global(self, name: str) -> Any:
        value = watching().read(Item(_globals(), name))
        if value is EMPTY and (value := _built_in(name)) is EMPTY:
            raise NameError(f"name {name!r} is not defined")
        return value

    def store_global(self, value: Any, name: str) -> None:
        watching().write(Item(_globals(), name), value)

    def load_cell(self, cell: CellType, name: str) -> Any:
        if (value := watching().read(cell_binding(cell))) is EMPTY:
            raise NameError(f"cannot access free variable {name!r}")
        return value

    def store_cell(self, value: Any, cell: CellType) -> None:
        watching().write(cell_binding(cell), value)

    def import_from(self, module: ModuleType, name: str) -> None:
        if self.attribute(module, name) is not getattr(module, name):
            watching().refuse(f"it imports {name}, which changes")

    # Attributes

    def _class_member(self, cls: type, name: str) -> Any:
        for base in cls.__mro__:
            if is_library_code(base):
                member = vars(base).get(name, EMPTY)
            else:
                member = watching().read(ClassAttribute(base, name))
            if member is not EMPTY:
                return member
        return EMPTY

    def attribute(self, owner: Any, name: str) -> Any:
        kind, watcher = type(owner), watching()
        if kind in ATOMS or issubclass(kind, Node | Text):
            return getattr(owner, name)
        if issubclass(kind, ModuleType):
            return self._module_attribute(owner, name)
        if kind is super and owner.__self_class__:
            classes = owner.__self_class__.__mro__
            for base in classes[classes.index(owner.__thisclass__) + 1 :]:
                self._class_member(base, name)
        if issubclass(kind, type):
            member = self._class_member(owner, name)
            return member if member is not EMPTY and not _is_descriptor(member) else getattr(owner, name)
        member = self._class_member(kind, name)
        if users_method(owner, "__getattribute__"):
            return super().attribute(owner, name)
        if type(member) is MemberDescriptorType and not is_library_code(member.__objclass__):
            if (value := watcher.read(Slot(owner, member))) is not EMPTY:
                return value
        elif _has_plain_dict(kind) and not hasattr(type(member), "__set__"):
            if (value := watcher.read(Item(vars(owner), name))) is not EMPTY:
                return value
            if type(member) is cached_property and is_adapted(member.func):
                self._store(value := self.callee(member.func)(owner), owner, name)
                return value
        if member is EMPTY and (fallback := _own_special(owner, "__getattr__")):
            return self.callee(fallback)(owner, name)
        if member is not EMPTY and not _is_descriptor(member):
            return member
        is_users = users_method(member, "__get__") or (
            isinstance(member, property) and is_adapted(member.fget)
        )
        is_method = member is not EMPTY and not hasattr(type(member), "__set__")
        is_method = is_method and type(member) is not cached_property
        if (
            is_users
            or is_method
            or issubclass(kind, tuple)
            or (member is EMPTY and not is_library_code(kind))
        ):
            return super().attribute(owner, name)
        return watcher.library_attribute(owner, name, super().attribute)

    def _module_attribute(self, module: ModuleType, name: str) -> Any:
        if module.__name__.partition(".")[0] in ("numpy", "scipy", "math", "autodiff"):
            return getattr(module, name)
        if (
            watching().is_outside(module)
            and (value := watching().read(Item(vars(module), name))) is not EMPTY
        ):
            return value
        if not is_library(module.__name__) and "__getattr__" in vars(module):
            return self.callee(vars(module)["__getattr__"])(name)
        return getattr(module, name)

    def _has_attribute(self, owner: Any, name: str, /) -> bool:
        return self._get_attribute(owner, name, EMPTY) is not EMPTY

    def _get_attribute(self, *args: Any) -> Any:
        value, trace = self.built_in[id(getattr)](*args), getattr(observer.get(), "trace", None)
        if trace and trace.is_misled:  # the plain value has it
            watching().captures.stop(Unreplayable(trace.obstacle))
        return value

    def set_attribute(self, value: Any, owner: Any, name: str) -> None:
        if method := _own_special(owner, "__setattr__"):
            self.callee(method)(owner, name, value)
        else:
            self._store(value, owner, name)

    def _store(self, value: Any, owner: Any, name: str) -> None:
        """``object.__setattr__``."""
        kind, watcher = type(owner), watching()
        member = self._class_member(kind, name)
        if type(member) is property and member.fset and is_adapted(member.fset):
            self.callee(member.fset)(owner, value)
        elif setter := users_method(member, "__set__"):
            self.callee(setter)(member, owner, value)
        elif type(member) is MemberDescriptorType and not is_library_code(member.__objclass__):
            watcher.write(Slot(owner, member), value)
        elif issubclass(kind, type) and not is_library_code(owner):
            watcher.write(ClassAttribute(owner, name), value)
        elif _holds_users_attributes(owner) and not hasattr(type(member), "__set__"):
            watcher.write(Item(vars(owner), name), value)
        else:
            watcher.will_change(owner)
            watcher.use((value, member), Access.ANYTHING)
            setattr(owner, name, value)

    def delete_from(self, owner: Any) -> None:
        watching().will_change(owner)
        watching().use(owner, Access.ITEMS if is_library_code(type(owner)) else Access.ANYTHING)

    # Items

    def item(self, owner: Any, key: Any) -> Any:
        kind, watcher = type(owner), watching()
        if kind is Text:
            return owner.now()[key]
        if owner is os.environ:
            return self.callee(owner.__getitem__)(key)
        if users_method(owner, "__getitem__"):
            return super().item(owner, key)
        watcher.use(key, Access.ATTRIBUTES)
        if kind is np.ndarray:
            return watcher.array_item(owner, key, super().item)
        if member_of(kind.__mro__, "__getitem__") is _DICT_LOOKUP:
            return self._dict_item(owner, plain_key(key))
        if issubclass(kind, list) and isinstance(key, int | np.integer):
            return watcher.list_item(owner, key)
        if kind is list and type(key) is slice and key.stop is key.step is None and type(key.start) is int:
            if -_MOST_LAST_ITEMS <= key.start < 0 and watcher.is_outside(owner):
                return watcher.last_items(owner, -key.start)
        if not issubclass(kind, Node | tuple) and (kind is not list or watcher.is_outside(owner)):
            watcher.use(owner, Access.ATTRIBUTES)
        return super().item(owner, key)

    def _dict_item(self, owner: dict, key: Any) -> Any:
        if (value := watching().read(Item(owner, key))) is not EMPTY:
            return value
        if method := users_method(owner, "__missing__"):
            return self.callee(method)(owner, key)
        if isinstance(owner, defaultdict) and (factory := self.attribute(owner, "default_factory")):
            self.set_item(value := self.callee(factory)(), owner, key)
            return value
        if isinstance(owner, Counter):
            return 0
        raise KeyError(key)

    def set_item(self, value: Any, owner: Any, key: Any) -> None:
        kind, watcher = type(owner), watching()
        if method := users_method(owner, "__setitem__"):
            return self.callee(method)(owner, key, value)
        watcher.use(key, Access.ATTRIBUTES)
        if kind in (dict, list) and type(key) is TracedInt and watcher.write_numbered(owner, key, value):
            return None
        if issubclass(kind, dict) and "scipy.sparse" not in kind.__module__:
            return watcher.write(Item(owner, plain_key(key)), value)
        if issubclass(kind, list) and type(key) is int and 0 <= key < len(owner):
            return watcher.write(ListItem(owner, key), value)
        watcher.write_into(owner, key, value, partial(ADAPTING.set_item, value, owner, key))

    def contains(self, item: Any, collection: Any, is_negated: bool) -> bool:
        kind, watcher = type(collection), watching()
        if method := users_method(collection, "__contains__"):
            return bool(self.callee(method)(collection, item)) != is_negated
        watcher.use(item, Access.ATTRIBUTES)
        if issubclass(kind, dict):
            return (watcher.read(Item(collection, plain_key(item))) is not EMPTY) != is_negated
        if kind is not set or watcher.is_outside(collection):
            watcher.use(collection, Access.ATTRIBUTES)
        return ((item.now() if type(item) is Text else item) in collection) != is_negated

    def length(self, value: Any, /) -> Any:
        if method := users_method(value, "__len__"):
            return self.callee(method)(value)
        return watching().length(value)

    def iterable(self, value: Any) -> Any:
        if loops := session.get():
            loops.note_iteration(value)
        if method := users_method(value, "__iter__"):
            iterator = self.callee(method)(value)
            if not users_method(iterator, "__next__"):
                return self.iterable(iterator)
            return self._advancing(iterator)
        self.go_through(value)
        return value

    def _advancing(self, iterator: Any) -> Any:
        while True:
            try:
                item = self.callee(type(iterator).__next__)(iterator)
            except StopIteration:
                return
            yield item

    # Operators

    def binary(self, left: Any, right: Any, symbol: str) -> Any:
        watcher, left, right = watching(), number_now(left), number_now(right)
        if Text in (type(left), type(right)) or (type(left) is str and symbol[0] == "%"):
            return watcher.text(OPERATORS[symbol.removesuffix("=")], (left, right), {})
        if symbol == "+=" and type(left) is list and type(right) in (list, tuple):
            watcher.call(left.extend, left.extend, (right,), {})
            return left
        name = f"__{OPERATORS[symbol].__name__}__"
        if symbol[-1] == "=" and hasattr(type(left), name) and not users_method(left, name):
            watcher.will_change(left)
        # The operators of the user's classes run under these hooks, unless NumPy gets to them first.
        for operand, other in ((left, right), (right, left)):
            is_array = isinstance(other, np.ndarray | np.generic | Node) and operand is right
            if is_library_code(type(operand)) or is_array or isinstance(operand, np.ndarray | list | dict):
                watcher.use_operands(operand, (left, right))
        return super().binary(left, right, symbol)

    def negative(self, value: Any) -> Any:
        if not users_method(value, "__neg__"):
            self.examine(value)
        return super().negative(value)

    def compare_identity(self, left: Any, right: Any) -> tuple[Any, Any]:
        watching().compare_identity(left, right)
        return right, left

    # Text

    def formatted(self, value: Any, spec: str, conversion: Any) -> Any:
        if conversion is not None:
            value = watching().text(conversion, (value,), {})
        return watching().text(format, (value, spec), {})

    def join(self, *parts: str) -> Any:
        return watching().text(joined, parts, {})

    # The instructions that only look

    def operand(self, value: Any) -> Any:
        return value

    def test(self, value: Any) -> None:
        """For its truth or its length."""
        if isinstance(value, list | dict | set) and not users_method(value, "__bool__"):
            watching().test_collection(value)
        elif type(value) not in ATOMS and hasattr(type(value), "__bool__") | hasattr(type(value), "__len__"):
            watching().use(value, Access.ITEMS)

    def go_through(self, value: Any) -> None:
        """Its items go to code that we see."""
        if isinstance(value, list | dict | set | tuple) and is_library_code(type(value)):
            watching().items(value)
        else:
            watching().use(value, Access.ITEMS)

    def pass_on(self, value: Any) -> None:
        watching().use(value, Access.ITEMS)

    def examine(self, value: Any) -> None:
        watching().use(value, Access.ATTRIBUTES)

    def carry_on(self) -> None:
        watching().carry_on()


def plain_key(key: Any) -> Any:
    """A dict keeps its keys, so they cannot stay traced."""
    if type(key) is tuple:
        return tuple(map(plain_key, key))
    if isinstance(key, Node):
        return reveal(key, "A key of a dict")
    return key.now() if type(key) is Text else key


def _name_of(function: Any) -> str | None:
    is_method = is_library_code(type(function)) and hasattr(function, "__self__")
    return getattr(function, "__name__", None) if is_method else None


def _own_special(owner: Any, name: str) -> Any:
    """A special method that a class of the user's defines, or borrows, as in ``__getattr__ = dict.get``."""
    base = next((base for base in type(owner).__mro__ if name in vars(base)), object)
    return None if is_library_code(base) else vars(base)[name]


def _is_descriptor(member: Any) -> bool:
    return hasattr(type(member), "__get__")


def _has_plain_dict(kind: type) -> bool:
    """That of a `threading.local` differs between threads."""
    return bool(kind.__dictoffset__) and kind.__module__ not in ("_thread", "threading")


def _holds_users_attributes(owner: Any) -> bool:
    """Whether no library's code reads or checks the attributes of an object, unless it is handed to one."""
    kind = type(owner)
    if issubclass(kind, ModuleType):
        return not is_library(owner.__name__)
    if kind in (FunctionType, SimpleNamespace) or kind.__name__ in ("Namespace", "Jitted", "Transformed"):
        return True
    is_checked = type(member_of(kind.__mro__, "__setattr__")) is FunctionType and not users_method(
        owner, "__setattr__"
    )
    return not is_library_code(kind) and _has_plain_dict(kind) and not is_checked


def _is_seen_into(function: Any) -> bool:
    """Whether calling this runs the user's code under these hooks, with no library's code in between."""
    kind = type(function)
    if kind is FunctionType:
        return is_adapted(function) or function.__code__ is SINGLE_DISPATCH
    if kind is MethodType:
        is_wrapper = hasattr(function.__func__, "__wrapped__") and not is_library_code(
            type(function.__self__)
        )
        return not is_output(function) and (_is_seen_into(function.__func__) or is_wrapper)
    if issubclass(kind, type):
        return is_adapted(function) and member_of(kind.__mro__, "__call__") is vars(type)["__call__"]
    return kind is partial or users_method(function, "__call__") is not None


RECORDING = RecordingHooks()
