"""The search from a function to all that it can reach, which leaves a check on each thing that could change.

An object is followed only through the attributes that reachable code mentions. Following one may reach more
code, which mentions more attributes, so the objects are gone over again until nothing new turns up.
"""

from collections.abc import Iterable, Sequence
from types import FunctionType, ModuleType
from typing import Any

from autodiff.reflection import libraries
from autodiff.reflection.borders import (
    check_seeds,
    follow_library,
    follow_library_code,
    search_library,
    watch_global_generator,
)
from autodiff.reflection.bytecode import ANY, Use
from autodiff.reflection.definitions import follow_function
from autodiff.reflection.libraries import INERT, is_library, is_library_code
from autodiff.reflection.namespaces import CONSTRUCTORS, Namespace, Place
from autodiff.reflection.objects import follow_class, follow_object
from autodiff.reflection.walk import Walk

MOST_OBJECTS = 20_000
"""The bound on the objects followed, not counting numbers and strings."""


def walk_from(roots: Sequence[Any], classes: Iterable[type]) -> Walk:
    """The finished walk from a function, its static arguments, and the classes of its other arguments."""
    walk = Walk()
    walk.mention(*libraries.CALLED_UNSEEN)
    try:
        for i, root in enumerate(roots):
            name = getattr(root, "__name__", "") if callable(root) else ""
            walk.reach(root, Place("static argument" if i else "function", name or type(root).__name__))
        for cls in classes:
            follow_class(walk, cls)
        while walk.queue and walk.obstacle is None:
            _advance(walk)
        check_seeds(walk)
        for space in walk.namespaces:
            _close(walk, space)
    except Exception as error:  # looking at an object may run its code
        walk.refuse(f"it reaches an object that cannot be looked into ({error!r})")
    return walk


def _advance(walk: Walk) -> None:
    """Visit all that has been reached, and then look up the names that its code mentions."""
    while walk.queue and walk.obstacle is None:
        _visit(walk, *walk.queue.popleft())
        if len(walk.seen) > MOST_OBJECTS:
            walk.refuse(f"it reaches more than {MOST_OBJECTS:,} objects")
    if not libraries.DRAWING_METHODS.isdisjoint(walk.mentioned):
        watch_global_generator(walk)
    for space in walk.namespaces:
        _search(walk, space)
    for library in walk.libraries:
        search_library(walk, library)


def _visit(walk: Walk, value: Any, place: Place, uses: frozenset[Use]) -> None:
    kind = type(value)
    if issubclass(kind, ModuleType):
        if is_library(value.__name__):
            follow_library(walk, value, uses)
        elif walk.is_new(value):
            walk.namespaces.append(Namespace(place, vars(value), implied=("__getattr__",)))
    elif is_library_code(value):
        if walk.is_new(value, uses):
            follow_library_code(walk, value, place, uses)
    elif issubclass(kind, type):
        walk.mention(*CONSTRUCTORS)
        follow_class(walk, value)
    elif issubclass(kind, INERT) or not walk.is_new(value):
        pass
    elif kind is FunctionType:
        follow_function(walk, value, place)
    else:
        follow_object(walk, value, place)


def _search(walk: Walk, space: Namespace) -> None:
    """Follow the members that have been mentioned since the last search."""
    reads_all = space.is_whole or walk.reflects()
    for name, value in list(space.members.items()):
        if name in libraries.CACHES or name in space.hidden or not isinstance(name, str):
            continue
        uses = frozenset(walk.mentioned.get(name) or (ANY if name in space.implied else ()))
        if reads_all and not name.startswith("__"):
            uses |= ANY
        if name == "_random_state" and libraries.DRAWING_METHODS.isdisjoint(walk.mentioned):
            continue  # a SciPy distribution holds the global generator, even when only its pdf is used
        if uses and space.done.get(name) != uses:
            space.done[name] = uses
            expression = f"{walk.checks.refer(space.members)}[{walk.checks.refer(name)}]"
            walk.bind(space.place.then(f".{name}"), expression, value, uses)


def _close(walk: Walk, space: Namespace) -> None:
    """Watch that no attribute appears that would be read."""
    label, members = f"the attributes of {space.place}", space.members
    if space.is_whole or walk.reflects():
        walk.checks.add(label, "{}.issuperset({})", frozenset(members) | libraries.CACHES, members)
        return
    # `self.n += 1` makes an attribute when n starts as the class's.
    read = {name for name, uses in walk.mentioned.items() if uses != {Use(effect="count")}}
    absent = frozenset(read - members.keys())
    walk.checks.add(label, "not {0} or {0}.keys().isdisjoint({1})", members, absent)
