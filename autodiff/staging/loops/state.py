"""The state of the traced program. Tracing changes no object: each write goes to a table of places."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from autodiff.staging.loops.values import Unsupported, Value

CONTENTS = ".contents"
"""The key for all that a list, a dict or a closure's cell holds."""


@dataclass(frozen=True, eq=False)
class Place:
    """A variable of a frame, an attribute of an object, or the contents of a container."""

    holder: Any
    key: str

    def __hash__(self) -> int:
        return hash((id(self.holder), self.key))

    def __eq__(self, other: Any) -> bool:
        return self.holder is other.holder and self.key == other.key


Table = dict[Place, Value]


@dataclass(eq=False)
class Birth:
    """Of an object that the loop made: when, and by which expression."""

    item: Any
    time: int
    site: tuple = ()


@dataclass
class State:
    """`table` holds what has been written on the way to the statement that is being traced.

    Attributes
    ----------
    look : gives what a place held when the loop began
    lift : gives what stands in the loop for an item of a container
    meet : hears of the samples that one name may stand for, in case they are lists that must be made alike
    split : the mutable objects that were copied, since one name may stand for any of them
    """

    look: Callable[[Place], Value]
    lift: Callable[[Any], Value]
    meet: Callable[[Any], None]
    table: Table = field(default_factory=dict)
    initial: Table = field(default_factory=dict)
    births: dict[int, Birth] = field(default_factory=dict)
    split: dict[int, Any] = field(default_factory=dict)
    clock: Any = field(default_factory=count)

    def get(self, place: Place, table: Table | None = None) -> Value:
        table = self.table if table is None else table
        if place in table:
            return table[place]
        if place not in self.initial:
            self.initial[place] = self.look(place)
        return self.initial[place]

    def set(self, place: Place, value: Value) -> None:
        if id(place.holder) in self.split:
            raise Unsupported(f"it changes a {type(place.holder).__name__} that is one of several")
        self.table[place] = value

    def contents(self, container: Any, table: Table | None = None) -> Any:
        """The items of a list or a tuple as a tuple, or those of a dict as a dict not to be changed."""
        return container if isinstance(container, tuple) else self.get(Place(container, CONTENTS), table)

    def born(self, item: Any, site: tuple = ()) -> Any:
        self.births[id(item)] = Birth(item, next(self.clock), site)
        return item

    def is_new(self, item: Any, since: int = 0) -> bool:
        return id(item) in self.births and self.births[id(item)].time >= since

    def now(self) -> int:
        return next(self.clock)
