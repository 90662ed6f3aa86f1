"""A walk in progress: what it has yet to visit, the names that it has met, and the checks so far."""

from collections import defaultdict, deque
from collections.abc import Collection
from typing import Any

from autodiff.reflection.bytecode import ANY, Use, is_write_only
from autodiff.reflection.checks import Checks
from autodiff.reflection.namespaces import LibraryNamespace, Namespace, Place

_REFLECTIVE = {"__dict__", "__getattribute__", "__getstate__", "__reduce__", "__reduce_ex__", "__globals__"}


class Walk:
    """What the steps of a walk share.

    Attributes
    ----------
    checks, obstacle : the outcome. With an obstacle, no checks can make a replay safe.
    generators : the random generators in reach
    tallies : the names of the lists and counters that code only adds to
    queue : the values that are reached but not yet visited
    mentioned : the names of attributes in all the code so far, each with its uses
    namespaces, libraries : where those names are looked up
    seeds, nones : the names that seed a generator, and those that hold None
    """

    def __init__(self) -> None:
        self.checks = Checks()
        self.obstacle: str | None = None
        self.generators: list[Any] = []
        self.tallies: dict[str, None] = {}
        self.queue: deque[tuple[Any, Place, frozenset[Use]]] = deque()
        self.seen: dict[Any, Any] = {}
        self.mentioned: dict[str, set[Use]] = defaultdict(set)
        self.namespaces: list[Namespace] = []
        self.libraries: list[LibraryNamespace] = []
        self.seeds: set[str] = set()
        self.nones: set[str] = set()

    def refuse(self, reason: str) -> None:
        self.obstacle = self.obstacle or reason

    def is_new(self, value: Any, *role: Any) -> bool:
        key = (id(value), *role)
        is_new = key not in self.seen
        self.seen[key] = value  # kept, so that its id is not used again
        return is_new

    def reach(self, value: Any, place: Place, uses: frozenset[Use] = ANY) -> None:
        """Follow a value, when its turn comes."""
        if value is None:
            self.nones.add(place.path.replace("[", ".").rpartition(".")[2].strip("']"))
        elif type(value) not in (float, int, str, bool):
            self.queue.append((value, place, uses))

    def bind(self, place: Place, expression: str, value: Any, uses: Collection[Use] = ANY) -> None:
        """Watch a name and follow its value."""
        uses = frozenset(uses)
        if is_write_only(value, uses):
            self.checks.add(str(place), f"{{}}({expression}, {{}})", is_write_only, uses)
            self.tallies[str(place)] = None
        else:
            self.tallies.pop(str(place), None)
            self.checks.binding(str(place), expression, value)
            self.reach(value, place, uses)

    def mention(self, *names: str) -> None:
        for name in names:
            self.mentioned[name] |= ANY

    def reflects(self) -> bool:
        """Whether some code reads attributes without naming them."""
        return not _REFLECTIVE.isdisjoint(self.mentioned)
