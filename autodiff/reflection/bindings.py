"""Bindings: the places where a program keeps a value, each with the value that it held when it was found.

A closure variable, a global, an attribute and the items of a list are read and written in different ways.
The classes here give them one interface, and `rebound` gives them other values for the length of a block.
"""

from collections import OrderedDict, deque
from collections.abc import Sequence
from itertools import chain
from operator import is_
from types import CellType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from autodiff.core.blocks import Block
from autodiff.core.snapshots import same_bits

EMPTY: Any = object()
"""The value of a variable, a key or an attribute that is not there."""

_CELL_CONTENTS = vars(CellType)["cell_contents"]


class Binding:
    """The place `key` of the object `holder`, and the `value` that was there."""

    __slots__ = ("holder", "key", "value")

    def __init__(self, holder: Any, key: Any) -> None:
        self.holder, self.key = holder, key
        self.value = self.get()

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError

    @staticmethod
    def same(a: Any, b: Any) -> bool:
        return a is b

    def put_back(self, before: Any, lent: Any) -> None:
        """Go back from the value `lent` to the one `before` it, unless code has stored another since."""
        if self.same(self.get(), lent):
            self.set(before)


class Item(Binding):
    """An item of a dict. Globals and the attributes of instances and modules are items too."""

    __slots__ = ()

    def get(self) -> Any:
        return dict.get(self.holder, self.key, EMPTY)

    def set(self, value: Any) -> None:
        base: Any = OrderedDict if isinstance(self.holder, OrderedDict) else dict  # a subclass may refuse
        if value is EMPTY:
            base.pop(self.holder, self.key, None)
        else:
            base.__setitem__(self.holder, self.key, value)


class Slot(Binding):
    """What a descriptor stores: the contents of a cell, a function's defaults, or one of `__slots__`."""

    __slots__ = ()

    def get(self) -> Any:
        try:
            return self.key.__get__(self.holder)
        except (AttributeError, ValueError):
            return EMPTY

    def set(self, value: Any) -> None:
        if value is not EMPTY:
            self.key.__set__(self.holder, value)
        elif self.get() is not EMPTY:
            self.key.__delete__(self.holder)


class ClassAttribute(Binding):
    __slots__ = ()

    def get(self) -> Any:
        return vars(self.holder).get(self.key, EMPTY)

    def set(self, value: Any) -> None:
        if value is not EMPTY:
            type.__setattr__(self.holder, self.key, value)
        elif self.get() is not EMPTY:
            type.__delattr__(self.holder, self.key)


class Contents(Binding):
    """All the items of a collection, as one tuple. The key is its base: `list`, `deque` or `set`."""

    __slots__ = ()
    BASES = (list, deque, set)

    def get(self) -> tuple:
        return tuple(self.key.__iter__(self.holder))

    def set(self, value: tuple) -> None:
        self.key.clear(self.holder)
        (set.update if self.key is set else self.key.extend)(self.holder, value)

    @staticmethod
    def same(a: tuple, b: tuple) -> bool:
        return len(a) == len(b) and all(map(is_, a, b))

    def put_back(self, before: tuple, lent: tuple) -> None:
        now = self.get()
        if self.same(now[: len(lent)], lent):  # what was appended stays
            self.set(before + now[len(lent) :])


class Pairs(Binding):
    """All the keys and values of a dict, by turns, as one tuple."""

    __slots__ = ()
    same = staticmethod(Contents.same)

    def get(self) -> tuple:
        return tuple(chain.from_iterable(self.key.items(self.holder)))

    def set(self, value: tuple) -> None:
        self.key.clear(self.holder)
        for key, item in zip(value[::2], value[1::2], strict=True):
            self.key.__setitem__(self.holder, key, item)


class ListItem(Binding):
    __slots__ = ()

    def get(self) -> Any:
        is_there = -len(self.holder) <= self.key < len(self.holder)
        return list.__getitem__(self.holder, self.key) if is_there else EMPTY

    def set(self, value: Any) -> None:
        list.__setitem__(self.holder, self.key, value)


class Length(Binding):
    """The length of a collection. The key is `len`."""

    __slots__ = ()

    def get(self) -> int:
        return len(self.holder)


class Numbers(Binding):
    """The contents of an array, for one that stands in no place that could be given another."""

    __slots__ = ()
    same = staticmethod(same_bits)

    def get(self) -> np.ndarray:
        return self.holder.copy()

    def set(self, value: np.ndarray) -> None:
        self.holder[...] = value


def cell_binding(cell: CellType) -> Binding:
    return Slot(cell, _CELL_CONTENTS)


def slots_of(cls: type) -> list[MemberDescriptorType]:
    """The descriptors of the `__slots__` of a class and of its bases."""
    members = [member for base in cls.__mro__ if "__slots__" in vars(base) for member in vars(base).values()]
    return [member for member in members if type(member) is MemberDescriptorType]


def places_in(value: Any, with_attributes: bool) -> list[Binding]:
    """Where an object keeps its items, and if asked its attributes."""
    places: list[Binding] = []
    if isinstance(value, dict):
        places += [Item(value, key) for key in list(dict.keys(value))]
    elif isinstance(value, list | deque):
        places.append(Contents(value, list if isinstance(value, list) else deque))
    if with_attributes and not isinstance(value, type | ModuleType):
        table = object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else {}
        places += [Item(table, name) for name in list(table)]
        places += [Slot(value, slot) for slot in slots_of(type(value))]
    return places


class rebound(Block):
    """A block in which each binding has the value that it is paired with.

    What code stores in those places meanwhile stays there, unless `undo` is set or the block fails.
    """

    def __init__(self, changes: Sequence[tuple[Binding, Any]], undo: bool = False) -> None:
        self.changes, self.undo = changes, undo
        self.pending: list[tuple[Binding, Any, Any]] = []

    def begin(self) -> None:
        for binding, value in self.changes:
            self.pending.append((binding, before := binding.get(), value))
            if not binding.same(before, value):
                binding.set(value)

    def end(self, error: BaseException | None) -> None:
        while self.pending:
            binding, before, lent = self.pending[-1]
            if not (self.undo or error):
                binding.put_back(before, lent)
            elif not binding.same(binding.get(), before):
                binding.set(before)
            self.pending.pop()
