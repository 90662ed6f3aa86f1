"""What a traced statement leaves behind, put back into Python's variables and objects."""

from collections.abc import Callable, Sequence
from functools import partial
from types import CellType
from typing import Any

import numpy as np

from autodiff.compiler.loops.arrays import View
from autodiff.compiler.loops.lowering import Aliases, changes_what_was_copied
from autodiff.compiler.loops.statements import written_in
from autodiff.core.node import Node
from autodiff.core.spaces import Array
from autodiff.numpy.mutation import overwrite
from autodiff.reflection.captures import memory_owner
from autodiff.reflection.reach import Reach
from autodiff.staging.loops.boundary import Getter, once
from autodiff.staging.loops.carriers import parts_of
from autodiff.staging.loops.containers import Range
from autodiff.staging.loops.flow import DEAD
from autodiff.staging.loops.frames import Frame
from autodiff.staging.loops.lists import Group, Leaf, Listing, Row, Rows, leaves_of
from autodiff.staging.loops.rows import rows_of
from autodiff.staging.loops.state import CONTENTS, Place
from autodiff.staging.loops.tracing import Tracing
from autodiff.staging.loops.values import UNBOUND, Absent, Choice, Number, Unsupported, Value

Change = Callable[[Sequence[Array]], None]


class Results:
    """Adds outputs for all that the statement has changed and that may be read again.

    Attributes
    ----------
    variables : the getter of each local variable
    steps : each makes one change to an object, given the outputs
    """

    def __init__(self, t: Tracing, is_live: Callable[[Place], bool]) -> None:
        self.t, self.boundary = t, t.boundary
        self.aliases, self.written = Aliases(t.b.block), written_in(t.b.block)
        if changes_what_was_copied(t.b.block, self.aliases):
            raise Unsupported("it changes an array that it has put into a list")
        self.variables: dict[str, Getter] = {}
        self.steps: list[Change] = []
        self.made: dict[int, tuple[Value, Getter]] = {}
        arrays, changed = (
            self.boundary.written(self.aliases, self.written),
            t.flow.changes({}, t.state.table, 0),
        )
        _check_no_aliases([*t.state.initial, *changed], changed)
        for reach in t.untraced.values():
            places = [Place(t.world.original(place.holder), place.key) for place in changed]
            roots = [root for root, _ in arrays]
            _check_untouched(reach, [*changed, *places], [*roots, *map(t.world.original, roots)])
        for root, get in arrays:
            self.steps.append(partial(self.store_array, root, get))
        for key, listing in t.listings.items():
            self.update_list(t.plans[key].outside, listing)
        for place in changed:
            if type(place.holder) is not Frame:
                self.update(place)
            elif place.holder is t.frame and is_live(place):
                self.variables[place.key] = self.getter(t.state.get(place))

    def store_array(self, root: Array, get: Getter, outputs: Sequence[Array]) -> None:
        if isinstance(root, Node):
            overwrite(root, get(outputs), "a loop")
        else:
            self.t.world.set_item(root, ..., get(outputs))

    def store_value(self, holder: Any, key: str | None, get: Getter, outputs: Sequence[Array]) -> None:
        if (value := get(outputs)) is not UNBOUND:
            self.t.world.write(holder, key, value)

    def update(self, place: Place) -> None:
        holder, world, new = place.holder, self.t.world, self.t.state.get(place)
        if place.key != CONTENTS or type(holder) is CellType:
            get, key = self.getter(new), None if place.key == CONTENTS else place.key
            self.steps.append(partial(self.store_value, holder, key, get))
            return
        old, now = (dict(enumerate(x)) if type(x) is tuple else x for x in (self.t.state.initial[place], new))
        if list(now)[: len(old)] != list(old):
            raise Unsupported(f"it takes items out of a {type(holder).__name__}")
        changed = {
            key: self.getter(value) for key, value in now.items() if old.get(key, UNBOUND) is not value
        }

        def store(outputs: Sequence[Array]) -> None:
            for key, get in changed.items():
                if key not in old and type(holder) is list:
                    world.extend(holder, [get(outputs)])
                else:
                    world.set_item(holder, key, get(outputs))

        self.steps.append(store)

    def update_list(self, original: Any, listing: Listing) -> None:
        world, get = self.t.world, self.items(listing)
        self.made[id(listing)] = listing, lambda outputs: original
        known = len(world.contents(original)) - listing.rows.skipped

        def store(outputs: Sequence[Array]) -> None:
            items = get(outputs)
            if not self.t.changes_items:
                world.extend(original, items[known:])
            elif type(listing.rows.form) is Rows:
                for row, new in zip(original, items, strict=True):
                    world.set_item(row, slice(None), new)
            else:
                world.set_item(original, slice(listing.rows.skipped, None), items)

        self.steps.append(store)

    def items(self, listing: Listing) -> Getter:
        columns = [self.boundary.give_copy(x) for x in listing.arrays(self.t.b)]
        return lambda outputs: _items(listing.rows.form, [get(outputs) for get in columns])

    def getter(self, value: Value) -> Getter:
        """One object for one value, however many names it has."""
        if id(value) not in self.made:
            self.made[id(value)] = value, once(self.new_getter(value))
        return self.made[id(value)][1]

    def new_getter(self, value: Value) -> Getter:
        state, value = self.t.state, UNBOUND if value is DEAD else value
        if type(value) is Number:
            originals = [original for original, known in self.boundary.known.values() if known is value]
            return (lambda outputs: originals[0]) if originals else self.boundary.give_number(value)
        if type(value) is View:
            return self.boundary.give_array(value, self.aliases)
        if type(value) is Choice:
            if Listing in map(type, value.options):
                raise Unsupported("it leaves a list that it may not have made")
            which, options = self.boundary.give_integer(value.index), list(map(self.getter, value.options))
            return lambda outputs: options[which(outputs)](outputs)
        if type(value) is Listing:
            return self.items(value)
        if not (state.is_new(value) or isinstance(value, tuple | Range)):
            if type(value) is Absent and value is not UNBOUND:
                raise Unsupported(f"it leaves a value that cannot be brought out, since {value.reason}")
            return lambda outputs: value
        parts = parts_of(value, state.table, state)
        if parts is None or (type(value).__module__.startswith("autodiff.") and type(value) is not Range):
            raise Unsupported(f"it leaves a {type(value).__name__} that it made")
        getters = list(map(self.getter, parts.items))
        rebuild = (lambda numbers: range(*numbers)) if type(value) is Range else parts.rebuild
        return lambda outputs: rebuild([get(outputs) for get in getters])


def _check_no_aliases(used: Sequence[Place], changed: Sequence[Place]) -> None:
    """``a.x`` and ``vars(a)["x"]`` are two places to the loop, and one would miss a change to the other."""
    as_dicts = {_table(place) for place in used if place.key == CONTENTS}
    by_name = {_table(place) for place in used if place.key != CONTENTS}
    if not (as_dicts & by_name).isdisjoint(map(_table, changed)):
        raise Unsupported("it changes an object whose attributes it also reads as a dict")


def _table(place: Place) -> int:
    return id(getattr(place.holder, "__dict__", place.holder))


def _check_untouched(reach: Reach, changed: Sequence[Place], written: Sequence[Array]) -> None:
    """Code that is not traced sees none of the loop's changes when it should."""
    for place in changed:
        holders = id(place.holder), _table(place)
        if any(id(x.holder) in holders and place.key in (CONTENTS, x.key) for x in reach.bindings):
            raise Unsupported("it changes what a custom rule reads, or what it prints or gives to a library")
    if not {*map(_memory, reach.leaves.values())}.isdisjoint(map(_memory, written)):
        raise Unsupported("it writes to an array that a custom rule, a library or a printed object holds")


def _memory(array: Any) -> int:
    return id(memory_owner(array) if type(array) is np.ndarray else array)


def _items(form: Any, columns: list[Array]) -> list[Any]:
    if type(form) is Leaf:
        return rows_of(columns[0], form.is_weak)
    if type(form) is Group:
        remaining = iter(columns)
        parts = [_items(part, [next(remaining) for _ in leaves_of(part)]) for part in form.forms]
        return list(
            map(list if form.kind is Row else getattr(form.kind, "_make", tuple), zip(*parts, strict=True))
        )
    flat = _items(form.form, [x.reshape(-1, *x.shape[2:]) for x in columns])
    return [flat[k * form.length : (k + 1) * form.length] for k in range(len(columns[0]))]
