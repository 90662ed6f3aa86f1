"""Namespaces: the attributes of an object, class or module, and which of them are read without a mention."""

import builtins
import sys
from collections import OrderedDict, deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from types import CellType, MappingProxyType, MemberDescriptorType
from typing import Any, NamedTuple

from autodiff.reflection.bytecode import Use
from autodiff.reflection.libraries import is_library_code, is_native

_FROZEN_DICT = [vars(builtins)["frozendict"]] if sys.version_info >= (3, 15) else []
COLLECTIONS = (OrderedDict, dict, MappingProxyType, list, tuple, deque, set, frozenset, *_FROZEN_DICT)
CONSTRUCTORS = ("__init__", "__new__", "__post_init__")
_PASSIVE_BASES = {"object", "ABC", "Generic", "Protocol", "SimpleNamespace", "Namespace", "_AttributeHolder"}


class Place(NamedTuple):
    """How an object was reached, such as the "closure variable" "model.layers[0]"."""

    kind: str
    path: str

    def __str__(self) -> str:
        return f"the {self.kind} {self.path}"

    def then(self, step: str) -> "Place":
        return Place(self.kind, self.path + step)


@dataclass
class Namespace:
    """The attributes of an object, class or module."""

    place: Place
    members: Mapping[str, Any]
    implied: Collection[str] = ()  # those that may be read without being mentioned
    hidden: Collection[str] = ()
    is_whole: bool = False  # whether unseen code may read any of them
    done: dict[str, frozenset[Use]] = field(default_factory=dict)


@dataclass
class LibraryNamespace:
    """The attributes of a library's module or class, whose bindings are trusted."""

    library: Any
    names: set[str]
    is_whole: bool  # whether it matters which of them unseen code reads
    done: dict[str, frozenset[Use]] = field(default_factory=dict)


class Slots(Mapping[str, Any]):
    """The slots of an object that are filled, as a live mapping like its ``__dict__``."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        bases = [base for base in type(owner).__mro__[::-1] if not is_native(base)]
        members = [item for base in bases for item in vars(base).items()]
        self.descriptors = {name: member for name, member in members if type(member) is MemberDescriptorType}

    def __getitem__(self, name: str) -> Any:
        try:
            return self.descriptors[name].__get__(self.owner)
        except AttributeError:
            raise KeyError(name) from None

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.descriptors if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def is_empty(cell: CellType) -> bool:
    """Whether a closure variable has yet to be assigned."""
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return True
    return False


def has_active_base(cls: type) -> bool:
    """Whether a class inherits methods from a library, which may read any of its attributes."""
    return any(
        is_library_code(base) and base.__name__ not in _PASSIVE_BASES and base not in COLLECTIONS
        for base in cls.__mro__
    )


def is_special_method(name: str, member: Any) -> bool:
    """Whether Python or NumPy may call this member of a class without its name being mentioned."""
    # From Python 3.14 on, annotations are a method too, and its closure holds the whole class.
    if not name.startswith("__") or name in CONSTRUCTORS or name.startswith("__annotate"):
        return False
    code = getattr(getattr(member, "__wrapped__", member), "__code__", None)
    is_generated = code is not None and "__create_fn__" in code.co_qualname  # it reads a dataclass's fields
    return not is_generated and (callable(member) or isinstance(member, (property, classmethod)))
