"""Comparisons with a snapshot, gathered as expressions and compiled into one straight-line function."""

import ctypes
from collections.abc import Callable, Collection, Iterator
from operator import is_
from types import BuiltinFunctionType, CellType, MethodType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from autodiff.core.snapshots import is_immutable, same_bits
from autodiff.reflection.bindings import EMPTY, Binding, Contents, Item
from autodiff.reflection.libraries import VALUES

_MANY_ITEMS = 8
_snapshots: WeakValueDictionary[tuple, np.ndarray] = WeakValueDictionary()


class Origin(NamedTuple):
    """How a call reached an object.

    Attributes
    ----------
    label : in words, such as "the closure variable model.layers[0]"
    place : the binding that holds it, or holds the container that it is in
    form : how the label goes on for one of its own keys
    """

    label: str
    place: Binding | None = None
    form: str = "{}[{!r}]"


def same(now: Any, then: Any) -> bool:
    """Whether two objects are one, or are immutable and alike. 1 is not 1.0, and 0.0 is not -0.0."""
    kind = type(then)
    if now is then or type(now) is not kind:
        return now is then
    if issubclass(kind, tuple | frozenset) and not hasattr(then, "__dict__"):
        return same_items(now, then)
    if issubclass(kind, np.number | np.datetime64):
        return now.dtype == then.dtype and now.tobytes() == then.tobytes()
    if kind in (int, str, bytes, MethodType, BuiltinFunctionType):
        return now == then
    return issubclass(kind, VALUES) and not hasattr(then, "__dict__") and repr(now) == repr(then)


def same_items(now: Collection[Any], then: Collection[Any]) -> bool:
    return len(now) == len(then) and (all(map(is_, now, then)) or all(map(same, now, then)))


def _same_objects(items: list, then: tuple) -> Callable[[], bool]:
    """A test that a list still holds these very objects. It compares all their addresses in one go."""
    view, start = (ctypes.c_void_p * len(then)).from_address, tuple.__basicsize__
    addresses = bytes(view(id(then) + start))
    return lambda: len(now := tuple(items)) == len(then) and addresses.startswith(view(id(now) + start))  # type: ignore[arg-type]


def _axes_in_memory_order(array: np.ndarray) -> list[int]:
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def _holds(kept: bytes, array: np.ndarray) -> bool:
    # `startswith` is a memcmp on any contiguous buffer, with no copy and no temporary.
    return kept.startswith(array) if array.flags.c_contiguous else kept == array.tobytes()  # type: ignore[arg-type]


def _shared_bytes(array: np.ndarray) -> np.ndarray:
    """The contents in C order, as an array over `bytes`. While they stay the same, there is one copy."""
    extent = array.nbytes if array.flags.c_contiguous else (array.shape, array.strides, array.itemsize)
    key = array.__array_interface__["data"][0], extent
    kept = _snapshots.get(key)
    if kept is None or not _holds(kept.base, array):  # type: ignore[arg-type]
        kept = _snapshots[key] = np.frombuffer(array.tobytes(), np.uint8)
    return kept


def shared_snapshot(array: np.ndarray) -> np.ndarray:
    """A read-only copy of an array of numbers, which all recordings and their checks share."""
    if is_immutable(array):
        return array
    axes = _axes_in_memory_order(array)
    ordered = array.transpose(axes)
    return _shared_bytes(ordered).view(array.dtype).reshape(ordered.shape).transpose(np.argsort(axes))


class Checks:
    """Expressions that are true for as long as nothing has changed, each with the origin of what it watches.

    Attributes
    ----------
    snapshots : the copies of arrays that they hold
    """

    def __init__(self) -> None:
        self.snapshots: list[np.ndarray] = []
        self._origins: dict[str, Origin] = {}
        self._spans: dict[str, tuple[int, int]] = {}  # the addresses that each check of contents covers
        self._scope: dict[str, Any] = {"same": same, "same_bits": same_bits}

    def _refer(self, value: Any) -> str:
        """The name by which expressions know an object."""
        name = f"_{id(value):x}"
        self._scope[name] = value
        return name

    def add(self, origin: Origin, template: str, *values: Any) -> str:
        self._origins.setdefault(expression := template.format(*map(self._refer, values)), origin)
        return expression

    def binding(self, origin: Origin, binding: Binding) -> None:
        """Watch that a place goes on holding its value."""
        holder, value = binding.holder, binding.value
        if type(binding) is Item and type(holder) is dict:
            now = "{1}.get({2}, {0})" if value is EMPTY else "{1}[{2}]"
        else:
            now = "{1}.cell_contents" if type(holder) is CellType and value is not EMPTY else "{3}()"
        alike = f" or same({now}, {{0}})" if isinstance(value, (*VALUES, tuple, frozenset)) else ""
        if type(binding) is Contents and type(holder) is list and len(value) > _MANY_ITEMS:
            self.add(origin, "{}() or same({}(), {})", _same_objects(holder, value), binding.get, value)
        else:
            self.add(origin, f"{now} is {{0}}{alike}", value, holder, binding.key, binding.get)

    def layout(self, origin: Origin, array: np.ndarray) -> None:
        """Watch the shape, dtype and strides of an array, all of which can be assigned to."""
        template = (
            f"{{0}}.shape == {array.shape} and {{0}}.dtype == {{1}} and {{0}}.strides == {array.strides}"
        )
        self.add(origin, template, array, array.dtype)

    def state(self, origin: Origin, read: Callable[[Any], Any], holder: Any) -> None:
        """Watch that ``read(holder)`` goes on giving an equal result."""
        self.add(origin, "{}({}) == {}", read, holder, read(holder))

    def contents(self, origin: Origin, array: np.ndarray) -> None:
        """Watch the elements of an array that holds no objects."""
        ordered = array.transpose(_axes_in_memory_order(array))
        ordered = ordered.view("i8") if ordered.dtype.kind in "mM" else ordered  # dates have no buffer
        self.snapshots.append(kept := _shared_bytes(ordered))
        template = "{}.startswith({})" if ordered.flags.c_contiguous else "{} == {}.tobytes()"
        expression = self.add(origin, template, kept.base, ordered)
        if ordered.flags.c_contiguous:
            start = ordered.__array_interface__["data"][0]
            self._spans[expression] = start, start + ordered.nbytes

    def _needless(self) -> Iterator[str]:
        """The checks of memory that a wider one covers, such as those of the rows of a table."""
        reach = 0
        for expression, (_, stop) in sorted(self._spans.items(), key=lambda item: (item[1][0], -item[1][1])):
            if stop <= reach:
                yield expression
            reach = max(reach, stop)

    def compile(self) -> Callable[[], bool]:
        """The function that makes every check. It is quick, never raises, and suits any thread."""
        needless = set(self._needless())
        lines = [
            f"        if not ({check}): return False" for check in self._origins if check not in needless
        ]
        ending = ["        return True", "    except Exception:", "        return False"]
        exec("\n".join(["def unchanged():", "    try:", *lines, *ending]), self._scope)
        return self._scope.pop("unchanged")

    def failures(self) -> Iterator[Origin]:
        """What has changed."""
        for expression, origin in self._origins.items():
            try:
                holds = eval(expression, self._scope)
            except Exception:  # what was there has been deleted
                holds = False
            if not holds:
                yield origin
