"""Subscripts, iteration and methods of arrays, ranges, tuples, lists and dicts in a traced loop."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autodiff.compiler.loops.arrays import View
from autodiff.compiler.loops.builder import bounds
from autodiff.compiler.loops.statements import Operand, Var
from autodiff.core.node import Node
from autodiff.staging.adapt.protocols import python_method
from autodiff.staging.loops import indexing
from autodiff.staging.loops.array_code import stack
from autodiff.staging.loops.carriers import Composite
from autodiff.staging.loops.frames import Frame
from autodiff.staging.loops.list_plans import ListPlan
from autodiff.staging.loops.lists import Group, Leaf, Listing, Rows, form_of, leaves_of, new_listing
from autodiff.staging.loops.rows import stacked
from autodiff.staging.loops.state import CONTENTS, Place
from autodiff.staging.loops.tracing import Tracing, leaves
from autodiff.staging.loops.values import Choice, Number, Unsupported, Value, integer, is_number, weak

_MOST_ITEMS = 256  # that are written out one by one


class NewList(list):
    """The items of a list that an operation has just made."""


@dataclass(eq=False)
class Range(Composite):
    """A range whose bounds are known only at run time."""

    start: Value
    stop: Value
    step: Value


@dataclass(eq=False)
class Comprehension:
    """One that has yet to be run."""

    node: Any
    frame: Frame


@dataclass(eq=False)
class Turns:
    """What a ``for`` runs over.

    Attributes
    ----------
    is_of_objects : whether the items are in a tuple or a list, so that a few are better written out
    check_length : is called after each turn, in case that has changed the length of a list
    """

    count: Operand
    item: Callable[[Operand], Value]
    is_of_objects: bool = False
    check_length: Callable[[], Any] = lambda: None


def is_sequence(value: Value) -> bool:
    return type(value) is list or (isinstance(value, tuple) and not isinstance(value, Node))


def length_of(t: Tracing, value: Value) -> Operand:
    if type(value) is Listing:
        return t.b.plus(value.length(t.b), value.rows.skipped)
    return len(t.state.contents(value)) if type(value) is dict else turns_of(t, value).count


def _turns_of_range(t: Tracing, numbers: range | Range) -> Turns:
    b = t.b
    start, stop, step = (integer(b, x) for x in (numbers.start, numbers.stop, numbers.step))
    b.check(b.compare("not_equal", step, 0))
    rising, falling = (bounds(start)[0], bounds(stop)[1] - 1), (bounds(stop)[0] + 1, bounds(start)[1])
    ends = rising if bounds(step)[0] > 0 else falling if bounds(step)[1] < 0 else (*rising, *falling)
    low, high = min(ends[::2]), max(ends[1::2])
    return Turns(
        b.count_steps(start, stop, step), lambda k: weak(b.assume(b.plus(start, b.times(k, step)), low, high))
    )


def turns_of(t: Tracing, value: Value) -> Turns:
    b = t.b
    if type(value) is Turns:
        return value
    if type(value) in (range, Range):
        return _turns_of_range(t, value)
    if type(value) is View and value.ndim:
        return Turns(
            value.shape[0],
            lambda k: indexing.read(b, value, weak(b.assume(k, 0, bounds(value.shape[0])[1] - 1))),
        )
    if type(value) is Listing:
        count = length_of(t, value)
        return Turns(
            count, lambda k: item(t, value, weak(k)), False, lambda: b.match(count, length_of(t, value))
        )
    if t.is_inner(value):
        return Turns(len(value), lambda k: item(t, value, k), True)
    if type(value) is str:
        return Turns(len(value), lambda k: item(t, value, weak(k)), True)
    if type(value) is dict:
        value = tuple(t.state.contents(value))
    if not is_sequence(value):
        raise Unsupported(f"it loops over a {type(value).__name__}")
    count = len(t.state.contents(value))

    def check_length() -> None:
        if len(t.state.contents(value)) != count:
            raise Unsupported("it changes the length of the list that it loops over")

    return Turns(count, lambda k: item(t, value, weak(k)), True, check_length)


def items_of(t: Tracing, value: Value, expected: int | None = None) -> list[Value]:
    """Each item of something short."""
    turns = turns_of(t, value)
    count = turns.count if expected is None else t.b.match(turns.count, expected)
    if type(count) is Var or count > _MOST_ITEMS:
        raise Unsupported("it takes apart a long sequence, or one whose length varies")
    return [turns.item(k) for k in range(count)]


# Lists in memory
def _columns(form: Any, items: Sequence[Any]) -> list[Any]:
    """An array for each leaf of a form, from items that are older than the loop."""
    if type(form) is Leaf:
        return [stacked(items, form.dtype).reshape(len(items), *(form.shape or ()))]
    if type(form) is Group:
        return [x for k, part in enumerate(form.forms) for x in _columns(part, [each[k] for each in items])]
    inner = _columns(form.form, [x for row in items for x in row])
    return [x.reshape(len(items), form.length, *x.shape[1:]) for x in inner]


def _as_inputs(t: Tracing, form: Any, items: Sequence[Any]) -> tuple[View, ...]:
    t.boundary.copied += [
        x for x in leaves(items) if type(x) is np.ndarray or (isinstance(x, Node) and x.space.ndim)
    ]
    return tuple(map(t.boundary.constant, _columns(form, items)))


def put_in_memory(t: Tracing, plan: ListPlan) -> Listing:
    """A list from outside, as its plan says."""
    b, items = t.b, t.resolved(t.world.contents(plan.outside), lifts=False)
    if not plan.is_read:
        return new_listing(b, Rows(plan.form, None, len(items)), 0)
    if type(plan.form) is Rows and len({*map(id, t.world.contents(plan.outside))}) < len(items):
        raise Unsupported("it writes to a table whose rows are one list")
    listing = new_listing(b, Rows(plan.form, None if plan.grows else len(items)), len(items))
    for column, given in zip(listing.columns, _as_inputs(t, plan.form, items), strict=True):
        indexing.write(b, replace(column, shape=given.shape), ..., given)
    return listing


def _for_reading(t: Tracing, sequence: Value) -> Listing:
    """A sequence that is read at an index which varies."""
    items = t.resolved(t.state.contents(sequence), lifts=False)
    form = form_of(items)
    if not any(type(x) in (Number, View) for x in leaves(items)):
        key = id(t.state.contents(sequence))
        if key not in t.boundary.known:
            t.boundary.known[key] = t.state.contents(sequence), _as_inputs(t, form, items)
        t.only_read[t.boundary.known[key][1][0].buffer] = sequence
        return Listing(Rows(form, len(items)), t.boundary.known[key][1])
    if len(items) > _MOST_ITEMS and type(sequence) is list:
        raise t.plan_list(sequence, items)
    rows = [leaves(t.resolved(each)) for each in items]
    columns = [stack(t.b, *column) for column in zip(*rows, strict=True)]
    if len(columns) != len(list(leaves_of(form))):
        raise Unsupported("it indexes a list of lists that it made")
    return Listing(Rows(form, len(items)), tuple(replace(x, is_writeable=False) for x in columns))


def _text_at(t: Tracing, items: Sequence[str], index: Value) -> Value:
    options = {text: k for k, text in enumerate(sorted(set(items)))}
    codes = t.boundary.constant(np.array([options[text] for text in items]))
    code = t.b.assume(indexing.read(t.b, codes, index).operand, 0, len(options) - 1)
    return Choice(code, list(options))


def _ragged_row(t: Tracing, table: Value, index: Value) -> Listing:
    """Of lists of different lengths, such as the neighbours in a graph. They can only be read."""
    rows = t.resolved(table, lifts=False)
    items = [x for row in rows for x in row]
    if any(type(x) in (Number, View) for x in leaves(items)):
        raise Unsupported("it indexes lists of different lengths that it changes")
    b, form = t.b, form_of(items)
    starts = t.boundary.constant(np.cumsum([0, *map(len, rows)]))
    k = b.position(integer(b, index), len(rows))
    part = slice(weak(b.get(starts, [k])), weak(b.get(starts, [b.plus(k, 1)])))
    return _fixed_listing(t, form, [indexing.read(b, x, part) for x in _as_inputs(t, form, items)])


def _fixed_listing(t: Tracing, form: Any, columns: list[View]) -> Listing:
    if type(length := columns[0].shape[0]) is int:
        return Listing(Rows(form, length), tuple(columns))
    count = replace(t.b.fill((), np.dtype(int), lambda _: length), is_writeable=False)
    return Listing(Rows(form, None), tuple(columns), count)


def _by_key(t: Tracing, key: Value, find: Callable[[Value], Value]) -> Value:
    """For a key that is, or holds, a `Choice`."""
    place = (
        next((k for k, part in enumerate(key) if type(part) is Choice), None) if type(key) is tuple else None
    )
    if place is None:
        return t.by_option(key, find)
    return t.by_option(key[place], lambda part: _by_key(t, (*key[:place], part, *key[place + 1 :]), find))


def _position(t: Tracing, listing: Listing, index: Value) -> Operand:
    if listing.rows.skipped:
        raise t.plan_reading(listing)
    return t.b.position(integer(t.b, index), listing.length(t.b))


def _as_index(t: Tracing, index: Value) -> Value:
    """With each list in it as an array."""
    parts = [t.force(part) for part in (index if type(index) is tuple else [index])]
    parts = [
        t.library(t.world.stand_in(np.array), [x], {}) if is_sequence(x) or type(x) in (Listing, range) else x
        for x in parts
    ]
    return tuple(parts) if type(index) is tuple else parts[0]


def as_numbers(t: Tracing, value: Value) -> Value:
    """A list or a tuple as the array that NumPy would make of it."""
    if type(value) is Listing:
        return t.as_array(value)
    return (
        t.library(t.world.stand_in(np.array), [value], {})
        if is_sequence(value) or type(value) is range
        else value
    )


def item(t: Tracing, owner: Value, index: Value) -> Value:
    if type(owner) is View and not any(map(t.is_inner, leaves(index))):
        return indexing.read(t.b, owner, _as_index(t, index))
    if type(owner) is Listing and type(index) is slice:
        if owner.rows.skipped:
            raise t.plan_reading(owner)
        return _fixed_listing(
            t, owner.rows.form, [t.b.copy(indexing.read(t.b, x, index)) for x in owner.arrays(t.b)]
        )
    if type(owner) is Listing:
        return owner.item(t.b, _position(t, owner, index))
    if type(index) is Number and (type(owner) is str or is_sequence(owner)):
        items = owner if type(owner) is str else t.state.contents(owner)
        if items and all(type(x) is str for x in items):
            return _text_at(t, items, index)
        if items and all(map(is_sequence, items)) and len({*map(len, items)}) > 1:
            return _ragged_row(t, owner, index)
    if is_sequence(owner) and any(type(x) is Number for x in leaves(index)):
        return item(t, _for_reading(t, owner), index)
    if is_sequence(owner) or type(owner) is dict:
        found = _by_key(t, index, lambda key: t.state.contents(owner)[t.known(key)])
        return NewList(found) if type(owner) is list and type(index) is slice else t.lift(found)
    if type(owner) in (range, Range) and is_number(index):
        turns = turns_of(t, owner)
        return turns.item(t.b.position(integer(t.b, index), turns.count))
    if isinstance(owner, Node) or type(owner) is Number or type(owner).__module__.startswith("numpy."):
        return t.library(t.world.stand_in(operator.getitem), [owner, index], {})
    if method := python_method(owner, "__getitem__"):
        return t.call(method, [owner, index], {})
    if type(owner) in (str, range):
        return owner[t.known(index)]
    raise Unsupported(f"it subscripts a {type(owner).__name__}")


def set_item(t: Tracing, owner: Value, index: Value, value: Value) -> None:
    if type(owner) is View:
        t.write(owner, _as_index(t, index), as_numbers(t, t.force(value)))
    elif type(owner) is Listing and type(table := t.only_read.get(owner.columns[0].buffer)) is list:
        raise t.plan_list(table, t.state.contents(table))
    elif type(owner) is Listing and is_number(index):
        t.check_fit(owner.rows.form, [value])
        t.changes_items = True
        owner.set_item(t.b, _position(t, owner, index), t.as_item(value, True))
    elif type(owner) is list and type(index) is Number:
        raise t.plan_list(owner, [*t.state.contents(owner), value])
    elif type(owner) in (list, dict):
        value = items_of(t, t.force(value)) if type(index) is slice else value
        change(t, owner, lambda copy: operator.setitem(copy, t.known(index), value))
    elif t.is_inner(owner) and not t.blending:
        t.library(operator.setitem, [owner, index, value], {})
    elif method := python_method(owner, "__setitem__"):
        t.call(method, [owner, index, value], {})
    else:
        raise Unsupported(f"it assigns to an item of a {type(owner).__name__}")


def change(t: Tracing, container: list | dict, how: Callable[[Any], Any]) -> Value:
    """Apply a method to a copy of a list or a dict, and make that its contents."""
    result = how(copy := type(container)(t.state.contents(container)))
    t.state.set(Place(container, CONTENTS), tuple(copy) if type(copy) is list else copy)
    return result


def append(t: Tracing, owner: Value, value: Value) -> None:
    if type(owner) is list:
        return change(t, owner, lambda copy: copy.append(value))
    if owner.count is None:
        key = next(
            (key for key, plan in t.plans.items() if plan.form == owner.rows.form and not plan.grows), None
        )
        if key is None:
            raise Unsupported("it appends to a list that a comprehension or a slice made")
        raise t.replan(key, grows=True)
    if not (owner.count.is_writeable and t.tracer.is_innermost()):
        raise Unsupported("it appends to a slice of a list, or while it differentiates")
    t.check_fit(owner.rows.form, [value])
    owner.append(t.b, t.as_item(value, True))


def call_method(t: Tracing, owner: Value, name: str, args: list[Value]) -> Value:
    """A method of a list or a dict."""
    if name == "append":
        return append(t, owner, *args)
    if name == "extend" and type(owner) is not dict:
        return t.fold(args[0], None, lambda _, value: append(t, owner, value))
    if type(owner) is Listing and name == "copy":
        return item(t, owner, slice(None))
    if type(owner) is Listing and name == "pop" and not args and owner.count:
        t.changes_items, last = True, _position(t, owner, -1)
        indexing.write(t.b, owner.count, ..., weak(last))
        return owner.item(t.b, last)
    if type(owner) is Listing:
        raise Unsupported(f"it calls {name} on a list whose length or index varies")
    contents = t.state.contents(owner)
    if name == "copy":
        return NewList(contents) if type(owner) is list else t.state.born(dict(contents))
    if name in ("keys", "values", "items"):
        return tuple(getattr(contents, name)())
    if name == "get":
        return contents.get(t.known(args[0]), *args[1:])
    if name in ("index", "count"):
        return getattr(t.known(owner), name)(*t.known(tuple(args)))
    if name in ("pop", "insert", "setdefault", "reverse", "clear"):
        return change(t, owner, lambda copy: getattr(copy, name)(*t.known(tuple(args[:1])), *args[1:]))
    if name == "update" and type(other := t.force(args[0])) is dict:
        return change(t, owner, lambda copy: copy.update(t.state.contents(other)))
    raise Unsupported(f"it calls {name} on a {type(owner).__name__}")
