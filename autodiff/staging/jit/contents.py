"""All that an object holds, read and written without running any code of its class."""

from collections import OrderedDict, defaultdict, deque
from types import MemberDescriptorType
from typing import Any

from autodiff.reflection.bindings import EMPTY, Slot, slots_of

COLLECTIONS = (OrderedDict, defaultdict, dict, list, deque, set, tuple, frozenset)


def contents_of(value: Any) -> tuple[list[Any], dict[Any, Any]]:
    """The items of a collection, with a dict's keys and values by turns, and the attributes of any object."""
    base, kind = base_of(value), type(value)
    items = [] if base is object else list(base.__iter__(value))
    if issubclass(base, dict):
        items = [part for key in items for part in (key, dict.__getitem__(value, key))]
    if kind in (tuple, list, dict):
        return items, {}
    table = object.__getattribute__(value, "__dict__") if kind.__dictoffset__ else {}
    slots = slots_of(kind) + ([vars(defaultdict)["default_factory"]] if base is defaultdict else [])
    filled = {slot: Slot(value, slot).value for slot in slots}
    return items, {**({} if table is value else table), **{k: v for k, v in filled.items() if v is not EMPTY}}


def flat_contents(container: Any) -> tuple:
    """The same as one tuple, for `Contents.same` to compare."""
    items, attributes = contents_of(container)
    return (*items, *attributes, *attributes.values())


def fill(value: Any, items: list[Any], attributes: dict[Any, Any]) -> Any:
    """Give an object these `contents_of`."""
    base = base_of(value)
    if base not in (object, tuple, frozenset):
        base.clear(value)
        if issubclass(base, dict):
            for key, item in zip(items[::2], items[1::2], strict=True):
                base.__setitem__(value, key, item)
        else:
            (set.update if base is set else base.extend)(value, items)
    table = object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else None
    if table is not None and table is not value:
        table.clear()
    for key, item in attributes.items():
        if type(key) is MemberDescriptorType:
            key.__set__(value, item)
        else:
            table[key] = item  # type: ignore[index]
    return value


def base_of(value: Any) -> Any:
    """The built-in collection that a value is an instance of, or `object`."""
    return next((base for base in COLLECTIONS if issubclass(type(value), base)), object)
