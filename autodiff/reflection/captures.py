"""The world outside one call, as a recording sees it: what the call has read, and what it has written.

`jit` replays a recording only while all that the call read is as it was. A false alarm costs one more
recording, and a missed change gives a wrong answer, so every doubt is settled by watching more.

An object is *outside* if it existed before the call. Code can come by one only through a global, a closure
variable, a default or a static argument, or through another outside object, so each is *admitted* as it is
read. A write to the outside is held back, and later reads in the call see it.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence, Sized
from functools import partial
from types import CellType, FunctionType, ModuleType
from typing import Any, NoReturn

import numpy as np

from autodiff.core.errors import user_line
from autodiff.core.node import Node
from autodiff.core.primitive import NUMBERS
from autodiff.core.snapshots import is_immutable
from autodiff.numpy.containers import is_container
from autodiff.numpy.views import memory_of, variable_of
from autodiff.reflection.bindings import Binding, ClassAttribute
from autodiff.reflection.checks import Checks, Origin, same
from autodiff.reflection.functions import closure_variables
from autodiff.reflection.libraries import ATOMS, is_library_code, is_wrapper
from autodiff.reflection.purity import owner_of

Key = tuple[int, Any]
"""A binding's place: the id of its holder, and its key."""

_CHECK_BYTES = 4096  # comparing this many takes as long as making one more check
_MOST_ITEMS = 1000  # of a container that is taken apart on each call
_WORTH_PASSING = 2**18  # bytes, which take longer to compare than another argument does to pass
_SOON_FULL = 10  # the free places of a bounded deque, each of which costs a recording
_TOO_LARGE_TO_COPY = 2**28


class Unreplayable(BaseException):
    """Ends a recording just before something that a replay could not do. Its text is the reason."""


ONLY_THIS_CALL = "it fills a cache"
"""A reason that will not come back, and so deserves no warning."""


class WantsArguments(Unreplayable):
    """Ends a recording that needs a capture for an argument, which the next one will have."""


def key_of(binding: Any) -> Key:
    return id(binding.holder), binding.key


def memory_owner(array: np.ndarray) -> np.ndarray:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def can_be_argument(value: Any) -> bool:
    """Whether `jit` would trace this value, or the values in it."""
    kind = type(value)
    is_number = kind in NUMBERS and kind not in (bool, complex)
    is_small_container = (is_container(kind) or kind is deque) and not (
        isinstance(value, Sized) and len(value) > _MOST_ITEMS
    )
    return is_number or kind is np.ndarray or issubclass(kind, Node) or is_small_container


class Captures:
    """What one call has done with the outside so far.

    Parameters
    ----------
    given : by their keys, the places whose values the recording takes as arguments, with their stand-ins
    inputs : the arrays that the recording has for arguments, each with the Node that stands for it
    level : that of the recording's progenitor. A Node of an earlier one is outside.

    Attributes
    ----------
    checks : true while all that was read is unchanged
    memory : the arrays whose contents were read
    computed_with : the ids of the owners of memory that code has used other than beside a traced value
    meets_traced : whether the arrays that are being used now go into an operation on traced values
    protected : the ids of the Nodes of arguments that refuse a write, since another array would miss it
    wanted : the places that the next recording should be given
    stopped : the exception that has ended the recording, if one has
    """

    def __init__(self, given: dict[Key, Any], inputs: Sequence[tuple[Any, Node]], level: int) -> None:
        self.checks, self.given, self.level = Checks(), given, level
        self.memory: list[np.ndarray] = []
        self.protected: set[int] = set()
        self.computed_with: set[int] = set()
        self.meets_traced = False
        self._inputs: dict[int, list[tuple[np.ndarray, Node]]] = {}  # by the owner of their memory
        for array, node in inputs:
            if type(array) is np.ndarray:
                if self._protect_sharers(array) or not array.flags.writeable:
                    self._protect(node)
                self._inputs.setdefault(id(memory_owner(array)), []).append((array, node))
        self.wanted: dict[Key, Origin] = {}
        self.stopped: BaseException | None = None
        self.origins: dict[int, tuple[Any, Origin]] = {}  # with the object, so that its id is not used again
        self.written: dict[int, dict[Any, Any]] = {}
        self.appended: dict[int, list[Any]] = {}
        self.read_whole: set[int] = set()
        self.exposed: dict[Key, Binding] = {}  # to code that may read or change them unseen
        self._unknown: set[Key] = set()
        self._numbered: set[int] = set()
        self._watched: dict[Key, Origin] = {}
        self._made: dict[int, Any] = {}
        self._parts: dict[int, dict[Any, int]] = {}  # of each owner of memory, with the bytes compared

    def _protect(self, node: Node) -> None:
        memory_of(node).writeable = False
        self.protected.add(id(node))

    def _protect_sharers(self, array: np.ndarray) -> list[Node]:
        """The Nodes of the arguments that share memory with an array."""
        others = self._inputs.get(id(memory_owner(array)), ())
        sharers = [node for other, node in others if np.may_share_memory(array, other)]
        for node in sharers:
            self._protect(node)
        return sharers

    def stop(self, error: BaseException) -> NoReturn:
        self.stopped = self.stopped or error
        raise self.stopped

    def refuse(self, reason: str) -> NoReturn:
        self.stop(Unreplayable(f"{reason} ({user_line()})"))

    def note_made(self, value: FunctionType | CellType | type) -> None:
        """Hear of a function, a cell or a class that the call has made. Any other is outside."""
        self._made[id(value)] = value

    def origin_of(self, value: Any) -> Origin | None:
        """How the call came by an object, or by the memory of an array. None if it is not outside."""
        found, kind = self.origins.get(id(value)), type(value)
        if found is None and issubclass(kind, np.ndarray):
            found = self.origins.get(id(memory_owner(value)))
        elif found is None and issubclass(kind, type | ModuleType):
            self.admit(value, Origin(value.__name__))
            found = self.origins.get(id(value))
        return found and found[1]

    def admit(self, value: Any, origin: Origin) -> None:
        """Mark an object as outside, with the parts of it that code can get at without a read that we see."""
        kind = type(value)
        if kind in ATOMS or id(value) in self.origins or id(value) in self._made:
            return
        if issubclass(kind, Node) and (
            value.progenitor.level >= self.level or variable_of(value) is not None
        ):
            return  # the trace itself hears when a view of a Variable is read
        if issubclass(kind, type | ModuleType):
            origin = Origin(f"the attribute {value.__name__}", None, "{}.{}")
        self.origins[id(value)] = value, origin
        if issubclass(kind, type):
            return self._watch_special_methods(value)
        if issubclass(kind, np.ndarray):
            self.admit(memory_owner(value), origin)
        elif issubclass(kind, tuple | frozenset):
            for k, item in enumerate(tuple.__iter__(value) if issubclass(kind, tuple) else value):
                if type(item) not in ATOMS:
                    self.admit(item, Origin(f"{origin.label}[{k}]", origin.place))
        for part in callable_parts(value):
            self.admit(part, Origin(origin.label))
        if kind.__dictoffset__:
            table = object.__getattribute__(value, "__dict__")
            self.admit(table, Origin(origin.label, origin.place if is_container(kind) else None, "{}.{}"))
            if not is_library_code(kind):
                self.checks.add(origin, "type({0}) is {1} and {0}.__dict__ is {2}", value, kind, table)
        self.origin_of(kind)

    def _watch_special_methods(self, cls: type) -> None:
        """Python looks these up by itself."""
        for base in cls.__mro__:
            if not is_library_code(base):
                for name, member in vars(base).items():
                    if name.startswith("__") and type(member) is FunctionType:
                        self.read(ClassAttribute(base, name))

    def enter(self, function: FunctionType) -> None:
        """Hear that a function of the user's is about to run."""
        self.origins.setdefault(
            id(function.__globals__), (function.__globals__, Origin("the global", None, "{} {}"))
        )
        for name, variable in closure_variables(function).items():
            self.admit(variable.holder, Origin(f"the closure variable {name}", None, "{}"))
        if id(function) in self._made:
            return
        code, defaults, keywords = function.__code__, function.__defaults__, function.__kwdefaults__
        origin = Origin(f"the definition of {code.co_name}")
        template = "{0}.__code__ is {1} and {0}.__defaults__ is {2} and {0}.__kwdefaults__ is {3}"
        self.checks.add(origin, template, function, code, defaults, keywords)
        self.admit(defaults, Origin(f"a default of {code.co_name}"))
        if keywords:
            self.admit(keywords, Origin(f"a default of {code.co_name}"))
            self.checks.add(origin, "same(tuple({}.values()), {})", keywords, tuple(keywords.values()))
            self.admit(tuple(keywords.values()), Origin(f"a default of {code.co_name}"))

    def read(self, binding: Binding) -> Any:
        """What the call finds in a place."""
        if self.origin_of(binding.holder) is None:
            return binding.value
        if id(binding.holder) in self._numbered and type(binding.key) is not str and binding.key is not len:
            self.note_whole_read(binding.holder)
        written, key = self.written.get(id(binding.holder), ()), key_of(binding)
        if key in self._unknown:
            self.refuse(f"it reads {self.watch(binding).label}, which what it has printed may change")
        if binding.key in written:
            return written[binding.key]
        if key in self.given:
            return self.given[key]
        origin, value = self.watch(binding), binding.value
        if issubclass(type(value), Node) and id(value) in self.origins:
            self.take_as_argument(value, "uses the tracked value in")
        if issubclass(type(value), np.ndarray):
            self.checks.layout(origin, value)
        return value

    def watch(self, binding: Binding) -> Origin:
        """Check from now on that a place outside holds what it does."""
        key = key_of(binding)
        if key not in self._watched:
            holder = self.origins[id(binding.holder)][1]
            name = getattr(binding.key, "__name__", binding.key)  # that of a slot
            origin = self._watched[key] = Origin(holder.form.format(holder.label, name), binding)
            self.checks.binding(origin, binding)
            self.admit(binding.value, origin)
        return self._watched[key]

    def write(self, binding: Binding, value: Any) -> None:
        """Hold back a store into a place outside."""
        holder, key = binding.holder, key_of(binding)
        if id(holder) in self.read_whole:
            self.take_as_argument(holder, "both reads and changes")
        if key in self.exposed:
            self.refuse(f"it changes {self._watched[key].label}, which a library or a custom rule reads")
        if key in self._watched and can_be_argument(binding.value) and not same(value, binding.value):
            self.want(self._watched[key])
        self.written.setdefault(id(holder), {})[binding.key] = value

    def append(self, collection: Any, items: Iterable[Any]) -> None:
        """Hold back the addition of items to a collection outside."""
        self.appended.setdefault(id(collection), []).extend(items)
        if id(collection) in self.read_whole:
            self.note_whole_read(collection)

    def defer_changes(self, holder: Any, keys: Iterable[Any]) -> None:
        """Hear that code which is held back may change these places, so that they can no longer be read."""
        self._unknown.update((id(holder), key) for key in keys)

    def write_at_any_number(self, holder: Any) -> bool:
        """Hold back a store at a traced key, unless the call has used a key that may be the same."""
        keys = [key for place, key in (*self._watched, *self.given) if place == id(holder) and key is not len]
        if id(holder) in self.read_whole or not all(type(key) is str for key in keys):
            return False
        self._numbered.add(id(holder))
        self.append(holder, ())
        return True

    def note_whole_read(self, holder: Any) -> None:
        """Hear that code reads all of a collection itself, so it would miss what is held back."""
        self.read_whole.add(id(holder))
        if id(holder) in self.appended:
            if type(holder) is deque and holder.maxlen and holder.maxlen <= len(holder) + _SOON_FULL:
                self.take_as_argument(holder, "both reads and adds to")
            self.refuse(f"it adds to {self.origins[id(holder)][1].label}, and also reads all of it")
        if id(holder) in self.written:
            self.take_as_argument(holder, "both reads and changes")

    def want(self, origin: Origin) -> bool:
        """Ask for the value in a place to be an argument of the next recording. Return whether it can be."""
        place = origin.place
        if place is None or key_of(place) in self.given or not can_be_argument(place.value):
            return False
        self.wanted[key_of(place)] = self._watched[key_of(place)]
        return True

    def take_as_argument(self, value: Any, action: str) -> NoReturn:
        """End the recording. The next takes an outside object for an argument, which it may write to."""
        origin: Any = self.origin_of(value)
        if self.want(origin):
            self.stop(WantsArguments(f"it {action} {origin.label}"))
        self.refuse(f"it {action} {origin.label}")

    def mere_operands(self) -> dict[Key, Origin]:
        """The places of large arrays that a replay could read where they are, in place of comparing them."""
        read = {id(memory_owner(array)) for array in self.memory} - self.computed_with
        places = {key: x for key, x in self._watched.items() if x.place and type(x.place.value) is np.ndarray}
        arrays = {key: x.place.value for key, x in places.items()}  # type: ignore[union-attr]
        return {
            key: places[key]
            for key, array in arrays.items()
            if array.nbytes >= _WORTH_PASSING and array.dtype.kind in "fc" and array.flags.forc
            if id(memory_owner(array)) in read and not is_immutable(array)
        }

    def is_overtaken(self) -> bool:
        """Whether another thread has changed a place that the call has both read and written."""
        places = [origin.place for origin in self._watched.values() if origin.place]
        return any(x.key in self.written.get(id(x.holder), ()) and x.get() is not x.value for x in places)

    def query(self, label: str, ask: Callable[[], Any]) -> Any:
        """The answer to a question that has no effect, and that each replay asks again."""
        try:
            answer = ask()
        except Exception as error:
            self.checks.add(Origin(label), "{}({}, {})", _raises, ask, type(error))
            raise
        self.checks.add(Origin(label), "same({}(), {})", ask, answer)
        self.admit(answer, Origin(label))
        return answer

    def watch_contents(self, array: np.ndarray, index: Any = None) -> None:
        """Watch an outside array, or a copy of what `index` picks. Many parts are watched as the whole."""
        owner, origin = memory_owner(array), self.origin_of(array)
        parts = self._parts.setdefault(id(owner), {})
        key = (
            array.__array_interface__["data"][0],
            array.shape,
            array.strides,
            len(parts) * (index is not None),
        )
        if origin is None or None in parts or key in parts or not array.size:
            return
        if any(memory_of(node).writes for node in self._protect_sharers(array)):
            self.take_as_argument(array, "writes to an argument that shares memory with")
        self.memory.append(array)
        if is_immutable(array) and type(owner.base) in (type(None), bytes):  # and no file that is mapped
            parts[None] = 0
            self.memory.append(owner)
            self.checks.add(origin, "not {}.flags.writeable", owner)
            return
        part = np.asarray(array if index is None else array[index])
        parts[key] = part.nbytes + _CHECK_BYTES
        if owner.flags.forc and 2 * sum(parts.values()) > owner.nbytes and not owner.dtype.hasobject:
            part, index, parts[None] = np.asarray(owner), None, 0
            self.memory.append(owner)
        if part.nbytes >= _TOO_LARGE_TO_COPY:
            self.take_as_argument(array, "reads too much to copy from")
        if index is None:
            self.checks.contents(origin, part)
        else:
            self.checks.add(origin, "same_bits({}({}[{}]), {})", np.asarray, array, index, part)


def _raises(ask: Callable[[], Any], kind: type[Exception]) -> bool:
    try:
        ask()
    except kind:
        return True
    return False


def callable_parts(value: Any) -> list[Any]:
    """What a method, a partial or a library's wrapper is made of, which is fixed when it is made."""
    if type(value) is partial:
        return [value.func, value.args, value.keywords]
    if not callable(value):
        return []
    if (owner := owner_of(value)) is not None:
        return [owner, getattr(value, "__func__", None)]
    if type(value) is FunctionType and is_library_code(value):
        return [variable.value for variable in closure_variables(value).values()]
    if type(value) is np.vectorize:
        return [value.pyfunc]
    return [value.__wrapped__] if is_wrapper(value) else []
