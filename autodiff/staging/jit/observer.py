"""The observer of a recording: it decides what becomes of each read, store and call of a library.

A recording changes nothing that existed before it. An effect that a replay can repeat is held back, and just
before any other the recording ends. See `autodiff.staging.jit.handover` for what happens then.
"""

import io
import logging
import operator
import os
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from traceback import walk_stack
from types import CellType, CodeType, FunctionType
from typing import Any, NoReturn

import numpy as np

from autodiff.compiler.tracing import Trace
from autodiff.core.blocks import setting
from autodiff.core.errors import is_library_frame, user_frame
from autodiff.core.node import Node
from autodiff.core.primitive import settle
from autodiff.core.progenitor import CONSTANT, active, isolated
from autodiff.core.spaces import space_of
from autodiff.core.variable import Variable
from autodiff.numpy.conversion import holds_nodes, reveal
from autodiff.numpy.views import memory_of
from autodiff.numpy.views import origin as root_and_step
from autodiff.primitives.batch import Batch
from autodiff.reflection.bindings import EMPTY, Binding, Contents, Item, Length, ListItem
from autodiff.reflection.bytecode import names_stored
from autodiff.reflection.captures import ONLY_THIS_CALL, Unreplayable, memory_owner
from autodiff.reflection.libraries import ATOMS, CACHED, is_library_code
from autodiff.reflection.purity import (
    changed_object,
    home_of,
    impurity,
    owner_of,
    package_of,
    written_arguments,
)
from autodiff.reflection.reach import Reach
from autodiff.reflection.unseen import Access, UnseenReads
from autodiff.staging.adapt.calls import ADAPTING, HIGHER_ORDER, hooks_in_force
from autodiff.staging.adapt.protocols import users_method
from autodiff.staging.jit import text
from autodiff.staging.jit.contents import flat_contents
from autodiff.staging.jit.effects import Caller, Effect, as_called_from, is_output
from autodiff.staging.jit.handover import Handover
from autodiff.staging.jit.hooks import RECORDING, plain_key
from autodiff.staging.jit.templates import Templates
from autodiff.transforms.custom.primitive import UserPrimitive

Function = Callable[..., Any]

_QUESTIONS = {id(f) for f in (logging.getLogger, os.getenv, os.cpu_count)}
_OUTPUT_NAMES = {"print", "write", "debug", "info", "warning"}
_CALLED_TO_PRINT = ("write", "__str__", "__repr__")
_ASKING_METHODS = {"isEnabledFor", "getEffectiveLevel"}
_COLLECTIONS = (list, dict, set, deque)
_ADDING = {"append", "add", "extend"}
_CHANGING = set(
    """appendleft clear discard extendleft insert move_to_end pop popitem popleft remove reverse rotate sort
    update setdefault""".split()
)
_BY_ONE_ITEM = {"append", "appendleft", "add", "clear", "get", "insert", "pop", "popleft", "setdefault"}
_ARRAY_DESCRIPTION = {"shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "T", "mT", "real"}
_WORTH_AN_ARGUMENT = 2**20  # bytes of a table, which each replay would otherwise compare

# These go through their arguments and keep them, but call none of them, or only what adapt has hooked.
_GOING_THROUGH = set(
    """zip enumerate reversed iter next list tuple dict set frozenset slice sum any all vars items keys values
    copy __new__ __init__ chain from_iterable islice product pairwise zip_longest repeat combinations partial
    deque OrderedDict defaultdict SimpleNamespace fields is_dataclass wraps extend""".split()
)
_STANDARD = {"builtins", "collections", "dataclasses", "functools", "itertools", "types"}
_ARITHMETIC = ("numpy", "math", "cmath", "autodiff.numpy", "builtins")
_TRANSFORMS = (
    *[f"autodiff.transforms.{name}" for name in "derivatives jacobians vmap variable_gradients".split()],
    *("autodiff.staging", "autodiff.methods.checkpoints", "autodiff.methods.taylor", "autodiff.methods.lazy"),
)


class Observer:
    """Hears from `autodiff.staging.jit.hooks`, and gathers the checks and the effects of one recording.

    Attributes
    ----------
    handover : what lets the call go on when the recording ends. With None, the call ends too.
    steps : how many steps the user's code has begun
    lacks_values : whether it has left out what a plain call would need, such as the steps of a solver
    """

    def __init__(
        self, templates: Templates, inputs: Sequence[Node], branches: Sequence[Any], handover: Handover | None
    ) -> None:
        self.templates, self.captures, self.trace = templates, templates.captures, templates.trace
        self.unseen, self.handover, self.steps = UnseenReads(self.captures), handover, 0
        self.lacks_values = False
        self._inputs = {id(node) for node in inputs if node.space.ndim}
        self._contents = {id(branch): flat_contents(branch) for branch in branches}
        self._catches_warnings = False

    def can_go_on(self) -> bool:
        """Whether all that has happened is what the plain call does. Rules and callbacks may have run
        more or less often than there, which shows if they have changed something.
        """
        return not (self.lacks_values or (self.unseen.has_code and self.unseen.change()))

    def has_changed(self, branch: Any) -> bool:
        """Whether the call has changed its copy of a container among the arguments."""
        return not Contents.same(flat_contents(branch), self._contents[id(branch)])

    def has_rewritten(self, code: CodeType) -> bool:
        return RECORDING.has_rewritten(code)

    def is_protected(self, value: Any) -> bool:
        return isinstance(value, Node) and id(root_and_step(value)[0]) in self.captures.protected

    def refuse(self, reason: str) -> NoReturn:
        """End the recording, so that the call runs eagerly."""
        self.captures.refuse(reason)

    def carry_on(self) -> None:
        """End the recording again, if the user's code has caught the exception that ended it."""
        if self.captures.stopped:
            raise self.captures.stopped

    def is_outside(self, value: Any) -> bool:
        """Whether an object existed before the call."""
        return self.captures.origin_of(value) is not None

    def defer(self, effect: Effect) -> None:
        """Have an effect carried out when the call ends, and by each replay."""
        self.templates.add_effect(effect)

    def note_made(self, value: FunctionType | CellType | type) -> None:
        self.captures.note_made(value)

    def enter(self, function: FunctionType) -> None:
        self.captures.enter(function)

    def use(self, value: Any, access: Access) -> None:
        """Hear that code which we do not see gets a value."""
        if type(value) not in ATOMS:
            self.unseen.use(value, access)

    def use_operands(self, value: Any, operands: Sequence[Any]) -> None:
        """`use`, for an operator or one of NumPy's functions."""
        is_traced = any(isinstance(x, Node) and x.progenitor is not CONSTANT for x in operands)
        self.captures.meets_traced = is_traced
        try:
            self.use(value, Access.ATTRIBUTES)
        finally:
            self.captures.meets_traced = False

    def items(self, collection: Any) -> None:
        """Hear that code which we do see gets the items of a collection."""
        if self.is_outside(collection):
            self.unseen.items(collection)

    def compare_identity(self, left: Any, right: Any) -> None:
        for first, second in ((left, right), (right, left)):
            is_array = id(second) in self._inputs or (type(second) is np.ndarray and self.is_outside(second))
            if id(first) in self._inputs and is_array and first is not second:
                self.refuse("it asks whether an argument is the very same array as another")

    # Reads

    def read(self, place: Binding) -> Any:
        """What the code finds in a place, or `EMPTY`."""
        self.carry_on()
        return self.captures.read(place)

    def length(self, value: Any) -> Any:
        if type(value) is list and self.is_outside(value):
            return self.read(Length(value, len)) + len(self.captures.appended.get(id(value), ()))
        if isinstance(value, list | dict | set | deque):
            self.items(value)
        elif not isinstance(value, np.ndarray | tuple):
            self.use(value, Access.ATTRIBUTES)
        return len(value)

    def test_collection(self, value: Any) -> None:
        if type(value) is list and self.is_outside(value):
            if not value and id(value) in self.captures.appended:
                self.unseen.items(value)
            self.captures.query(self.captures.origin_of(value).label, partial(bool, value))  # type: ignore[union-attr]
        else:
            self.items(value)

    def list_item(self, owner: list, key: Any) -> Any:
        if not self.is_outside(owner):
            return list.__getitem__(owner, key)
        index, added = operator.index(key), self.captures.appended.get(id(owner), ())
        if -len(added) <= index < 0:
            return added[index]
        if index >= len(owner) or (index < 0 and id(owner) in self.captures.written):
            self.unseen.items(owner)
        if (value := self.read(ListItem(owner, index + len(added) * (index < 0)))) is EMPTY:
            raise IndexError("list index out of range")
        return value

    def last_items(self, owner: list, count: int) -> list[Any]:
        """``owner[-count:]``, of a list that may be growing."""
        items: list[Any] = []
        with suppress(IndexError):
            while len(items) < count:
                items.append(self.list_item(owner, -1 - len(items)))
        return items[::-1]

    def array_item(self, array: np.ndarray, key: Any, take: Function) -> Any:
        """``array[key]``. Of an array outside, only what is used gets watched."""
        origin, parts = self.captures.origin_of(array), key if type(key) is tuple else (key,)
        self.captures.computed_with.add(id(memory_owner(array)))
        if array.dtype.kind not in "biufc":
            self.use(array, Access.ITEMS)
        elif any(isinstance(part, Node) for part in parts):  # NumPy would ask the index for its value
            if origin and array.nbytes >= _WORTH_AN_ARGUMENT and self.captures.want(origin):
                self.captures.take_as_argument(array, "indexes")
            self.use(array, Access.ITEMS)
            table: Any = Node(array, CONSTANT, None, space_of(array))
            memory_of(table).writeable = False  # a write through a view of it would be lost
            return table[key]
        elif origin and not np.may_share_memory(array, array[key]):
            is_plain = all(part is None or type(part) in (int, np.intp, np.ndarray, slice) for part in parts)
            if is_plain and not holds_nodes(
                [getattr(p, n, None) for p in parts for n in ("start", "stop", "step")]
            ):
                self.captures.watch_contents(array, tuple([np.array(x) if np.ndim(x) else x for x in parts]))
            else:
                self.captures.watch_contents(array)
        return take(array, key)

    def library_attribute(self, owner: Any, name: str, get: Function) -> Any:
        """An attribute that a library computes."""
        origin = self.captures.origin_of(owner)
        if origin is None or (type(owner) is np.ndarray and name in _ARRAY_DESCRIPTION):
            return get(owner, name)
        if {package_of(base.__module__) for base in type(owner).__mro__}.isdisjoint(
            ("autodiff", "numpy", "pandas", "scipy", "xarray")
        ):
            if self.captures.query(f"{origin.label}.{name}", partial(getattr, owner, name, EMPTY)) is EMPTY:
                raise AttributeError(f"{type(owner).__name__!r} object has no attribute {name!r}")
        else:
            self.use(owner, Access.ATTRIBUTES)
        return get(owner, name)

    # Writes

    def write(self, place: Binding, value: Any) -> None:
        """Store a value in a place, or with `EMPTY` delete it."""
        if not self.is_outside(place.holder):
            return place.set(value)
        if value is EMPTY:
            self.refuse("it deletes a variable")
        self._refuse_within_vmap()
        self.captures.write(place, value)
        self.defer(Effect(place.set, (value,), {}, keeps=True))

    def write_numbered(self, owner: dict | list, key: Any, value: Any) -> bool:
        """``history[step] = value``, with no guard on the step. False if the key is needed after all."""
        if not self.is_outside(owner) or id(owner) in self.captures.written:
            return False
        if type(owner) is list and not 0 <= key < self.length(owner):
            return False
        self._refuse_within_vmap()
        if is_held := self.captures.write_at_any_number(owner):
            self.defer(Effect(owner.__setitem__, (key, value), {}, keeps=True))
        return is_held

    def write_into(self, owner: Any, key: Any, value: Any, store: Callable[[], None]) -> None:
        """``owner[key] = value``, for an array or any other object with no place for each key."""
        self.will_change(owner)
        if not isinstance(owner, list | deque):
            self.use(value, Access.ATTRIBUTES)
        store()

    def will_change(self, value: Any) -> None:
        """Hear that a library's code is about to change an object."""
        if type(value) in ATOMS or isinstance(value, Variable):  # the trace holds assignments back
            return
        if type(value) is np.flatiter or type(value).__name__.endswith("Indexer"):  # as in df.loc[...] = x
            value = getattr(value, "base", getattr(value, "obj", getattr(value, "data_array", None)))
        if self.is_outside(value):
            self._refuse_within_vmap()
            self.captures.take_as_argument(value, "changes")

    def _refuse_within_vmap(self) -> None:
        """`vmap` must see a change to know that each item needs a call of its own, and we hold it back."""
        if any(isinstance(progenitor, Batch) for progenitor in active()):
            self.refuse("it changes captured state within vmap")

    # Calls

    def text(self, function: Function, args: tuple, kwargs: dict[str, Any]) -> Any:
        """The string that a function makes of its arguments, or a `Text` that stands for it."""
        self.use((args, kwargs), Access.ATTRIBUTES)
        return text.make_text(function, args, kwargs)

    def call(self, function: Any, stand_in: Function, args: tuple, kwargs: dict[str, Any]) -> Any:
        """Call a library's function. `stand_in` is what adapt calls in its place."""
        self.carry_on()
        if getattr(function, "__objclass__", None) in _COLLECTIONS and args:  # as in dict.get(self, key)
            if hasattr(function, "__get__") and isinstance(args[0], function.__objclass__):
                function = stand_in = function.__get__(args[0])
                args = args[1:]
        owner, (module, name) = owner_of(function), home_of(function)
        if function is vars and not args:
            self.refuse("it calls vars(), which a replay cannot repeat")
        if type(owner).__name__ in ("array", "bytearray") and name.startswith((*_ADDING, *_CHANGING, "from")):
            self.will_change(owner)
        if is_output(function) and self._can_wait(function, kwargs):
            return self._output(function, args, kwargs)
        if type(owner) is str and name == "join":
            return self.text(function, tuple(map(self._listed, args)), kwargs)
        if id(function) in text.MAKERS or (type(owner) is str and name == "format"):
            return self.text(function, args, kwargs)
        if isinstance(owner, _COLLECTIONS) and package_of(module) in _STANDARD:
            if (result := self._collection_method(function, owner, args, kwargs)) is not EMPTY:
                return result
        args, kwargs = text.now(args), text.now(kwargs)
        if _is_question(function, owner, name):
            args, kwargs = tuple(map(_as_key, args)), {key: _as_key(x) for key, x in kwargs.items()}
            if not holds_nodes((*args, *kwargs.values())):
                return self._ask(function, name, args, kwargs)
        if _is_seen_through(function, owner, module, name):
            self.use((owner, args, kwargs), Access.ITEMS)
            return self._guarded(name, stand_in, args, kwargs)
        self._check_purity(function, module, name, args, kwargs)
        is_array_method = isinstance(owner, np.ndarray | np.ufunc | Node)
        if is_array_method or (owner is None and module.startswith(_ARITHMETIC)):
            for target in written_arguments(function, args, kwargs):
                self.will_change(target)
            self.use_operands((function, args, kwargs), args)
            if not isinstance(function, np.ufunc):  # one of these may be an `out`
                self.use([x for x in args[2 - is_array_method :] if type(x) is np.ndarray], Access.ANYTHING)
            return self._guarded(name, stand_in, args, kwargs)
        self.will_change(changed_object(function, args))
        self.use((self._code_to_watch(function, args), args, kwargs), Access.ANYTHING)
        if self.unseen.has_code or type(function) is UserPrimitive:  # so this step cannot be taken again
            self.steps += 1
        with setting(hooks_in_force, ADAPTING):
            result = self._guarded(name, stand_in, args, kwargs)
        if any(isinstance(x, _COLLECTIONS) and self.is_outside(x) for x in args):
            if changed := self.unseen.change():
                self.trace.set_obstacle(f"{name} changes {changed}")
        return result

    def _listed(self, items: Any) -> list[Any]:
        self.use(items, Access.ITEMS)
        return list(items)

    def _ask(self, function: Any, name: str, args: tuple, kwargs: dict[str, Any]) -> Any:
        """A cached function may run now, ahead of what is held back, and must not be able to tell."""
        self.use((args, kwargs), Access.ATTRIBUTES)
        if type(function) is CACHED and self.templates.has_effects:
            if not function.cache_info().currsize:
                self.captures.stop(Unreplayable(ONLY_THIS_CALL))
            for place in Reach((function, args, kwargs)).bindings:
                if place.key in self.captures.written.get(id(place.holder), ()):
                    self.refuse(f"it changes what the cached function {name} reads")
        with isolated(), setting(hooks_in_force, ADAPTING):
            return self.captures.query(f"the result of {name}", partial(function, *args, **kwargs))

    def _guarded(self, name: str, function: Function, args: tuple, kwargs: dict[str, Any]) -> Any:
        steps = self.steps
        try:
            return function(*args, **kwargs)
        except (TypeError, AttributeError) as error:
            is_own = self.steps != steps and self.handover and self.handover.is_own(error)
            if holds_nodes((*args, *kwargs.values())) and not is_own:  # plain values might have been accepted
                self.trace.set_obstacle(f"it calls {name}, which cannot take a traced value", True)
            raise

    def _check_purity(
        self, function: Any, module: str, name: str, args: tuple, kwargs: dict[str, Any]
    ) -> None:
        self._catches_warnings = self._catches_warnings or function is warnings.catch_warnings
        if package_of(module) == "warnings" and self._catches_warnings:
            return
        if reason := impurity(function, args, kwargs):
            self.refuse(reason)

    def _code_to_watch(self, function: Any, args: tuple) -> Any:
        """A replay calls the function of an `ad.primitive` again, so only its rules need watching."""
        if type(function) is UserPrimitive and self.templates.has_effects:
            if not _OUTPUT_NAMES.isdisjoint(Reach(function._rules.fn, thorough=True).names):
                self.refuse(f"the primitive {function._rules.name} may print, ahead of what is held back")
        if type(function) is UserPrimitive and not self.captures.written and not self.captures.appended:
            if any(isinstance(x, Node) and isinstance(settle(x), Node) for x in args):
                rules = [Item(vars(function._rules), name) for name in ("vjp_rule", "jvp_rule")]
                self.use(function, Access.ITEMS)
                if origin := self.captures.origin_of(function):
                    self.captures.admit(function._rules, origin)
                return list(map(self.read, rules))
        return function

    def _can_wait(self, function: Any, kwargs: dict[str, Any]) -> bool:
        """What the call has made would be made again for the output, so a file must be an older one."""
        if (file := kwargs.get("file")) is not None and not self.is_outside(file):
            return False
        is_about_now = kwargs.get("exc_info") or kwargs.get("stack_info")
        return not is_about_now and not (function is warnings.warn and self._catches_warnings)

    def _output(self, function: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        for file in (owner_of(function), kwargs.get("file")):
            if isinstance(file, io.IOBase) and self.captures.query(
                "a file", partial(getattr, file, "closed")
            ):
                self.refuse("it writes to a closed file")
        for value in (kwargs.get("file"), *args):
            for method in filter(None, [users_method(value, name) for name in _CALLED_TO_PRINT]):
                self.captures.defer_changes(getattr(value, "__dict__", None), names_stored(method.__code__))
        frames = (frame for frame, _ in walk_stack(user_frame()[0]) if not is_library_frame(frame))
        frame = next(islice(frames, max(kwargs.pop("stacklevel", 1), 1) - 1, None), None) or user_frame()[0]
        self.defer(Effect(as_called_from(Caller.of(frame), function), args, kwargs, keeps=False))
        return text.make_text(len, args, {}) if getattr(function, "__name__", "") == "write" else None

    def _collection_method(self, method: Any, owner: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        """The result, or `EMPTY` if the method is to be called like any other."""
        name = method.__name__
        if not self.is_outside(owner):
            if name in _BY_ONE_ITEM:
                return method(
                    *([plain_key(args[0]), *args[1:]] if isinstance(owner, dict) and args else args)
                )
            if name == "extend" and len(args) == 1:
                self.use(args, Access.ITEMS)
                return method(*args)
        elif name in _ADDING and len(args) == 1 and not kwargs:
            items = self._listed(args[0]) if name == "extend" else list(args)
            self.captures.append(owner, items)
            return self.defer(Effect(method, (items,) if name == "extend" else args, {}, keeps=True))
        elif isinstance(owner, dict) and name in ("get", "setdefault") and 1 <= len(args) <= 2:
            place, default = Item(owner, plain_key(args[0])), (*args, None)[1]
            if (value := self.read(place)) is EMPTY and name == "setdefault":
                self.write(place, default)
            return default if value is EMPTY else value
        elif isinstance(owner, dict) and name == "__setitem__":
            return self.write(Item(owner, plain_key(args[0])), args[1])
        elif isinstance(owner, dict) and name == "__getitem__" and not hasattr(type(owner), "__missing__"):
            if (value := self.read(Item(owner, plain_key(args[0])))) is EMPTY:
                raise KeyError(args[0])
            return value
        elif type(owner) is dict and name == "update":
            self.use(args, Access.ITEMS)
            for key, value in dict(*args, **kwargs).items():
                self.write(Item(owner, plain_key(key)), value)
            return None
        elif name in _CHANGING or (name.startswith(("__set", "__del", "__i")) and name != "__iter__"):
            self.will_change(owner)
        return EMPTY


def _as_key(value: Any) -> Any:
    """A traced number as the plain one, by which a cache knows it. One with a derivative stays as it is."""
    if type(value) is tuple:
        return tuple(map(_as_key, value))
    is_traced = isinstance(value, Node) and type(value.progenitor) is Trace and not value.space.ndim
    return reveal(value, "A key of a cache") if is_traced else value


def _is_question(function: Any, owner: Any, name: str) -> bool:
    """Whether a call has no effect that a second one would repeat, but has an answer that may change."""
    if owner is os.environ:
        return name in ("get", "__getitem__")
    is_cached = type(function) is CACHED
    return (
        is_cached
        or id(function) in _QUESTIONS
        or (isinstance(owner, logging.Logger) and name in _ASKING_METHODS)
    )


def _is_seen_through(function: Any, owner: Any, module: str, name: str) -> bool:
    """Whether a library's function runs the user's code only under the recording's hooks."""
    if id(function) in HIGHER_ORDER or type(function) in (CACHED, np.vectorize):
        return True
    if package_of(module) in _STANDARD and name in _GOING_THROUGH:
        return True
    inner = getattr(function, "__wrapped__", None)
    if type(function).__name__ in ("Transformed", "Jitted"):
        return True
    if inner is not None and type(function) is FunctionType and not is_library_code(inner):
        return not module.startswith("autodiff.transforms.custom")
    return (
        owner is None
        and str(getattr(function, "__module__", "")).startswith(_TRANSFORMS)
        and name != "AutoGrad"
    )
