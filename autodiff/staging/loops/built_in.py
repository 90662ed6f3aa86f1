"""Python's built-in functions in a traced loop, and those of NumPy that take a length which may vary.

Each stand-in may return NotImplemented to be called like any other function.
"""

import ast
import itertools
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from autodiff.compiler.loops.arrays import View
from autodiff.compiler.loops.statements import Var
from autodiff.core.node import Node
from autodiff.staging.adapt.protocols import python_method
from autodiff.staging.loops import containers, objects
from autodiff.staging.loops.arithmetic import extremum
from autodiff.staging.loops.array_code import RULES, reshape, transpose
from autodiff.staging.loops.containers import Comprehension, NewList, Range, Turns, items_of, turns_of
from autodiff.staging.loops.lists import Listing
from autodiff.staging.loops.tracing import Tracing
from autodiff.staging.loops.values import (
    FLOAT,
    INT,
    Number,
    Unsupported,
    Value,
    cast,
    check_dtype,
    dtype_of,
    example_of,
    integer,
    is_number,
    scalar,
    weak,
)

STAND_INS: dict[Any, Callable[..., Value]] = {}


def stands_for(*functions: Any) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    def register(stand_in: Callable[..., Value]) -> Callable[..., Value]:
        STAND_INS.update(dict.fromkeys(functions, stand_in))
        return stand_in

    return register


def _items(t: Tracing, items: Value) -> Value:
    return items if type(items) is Comprehension else t.force(items)


def _collected(t: Tracing, items: Value) -> Value:
    return t.collect(items, items.node) if type(items) is Comprehension else t.force(items)


def _turns(t: Tracing, value: Value) -> Turns:
    return turns_of(t, _collected(t, value))


# Iteration
@stands_for(range)
def _range(t: Tracing, *args: Value) -> Value:
    numbers = [weak(integer(t.b, t.force(x))) for x in args]
    if Number not in map(type, numbers):
        return range(*numbers)
    return Range(*[0, *numbers][len(numbers) > 1 :], *[1][: 3 - max(len(numbers), 2)])


@stands_for(len)
def _len(t: Tracing, value: Value) -> Value:
    method = None if isinstance(value := t.force(value), Node) else python_method(value, "__len__")
    return t.call(method, [value], {}) if method else weak(containers.length_of(t, value))


@stands_for(enumerate)
def _enumerate(t: Tracing, iterable: Value, start: Value = 0) -> Turns:
    turns, first = _turns(t, iterable), integer(t.b, t.force(start))

    def item(k: Any) -> Value:
        return weak(t.b.integer("plus", first, k, checked=True)), turns.item(k)

    return Turns(turns.count, item, turns.is_of_objects, turns.check_length)


@stands_for(zip)
def _zip(t: Tracing, *iterables: Value, strict: bool = False) -> Turns:
    parts = [_turns(t, x) for x in iterables]
    count = reduce(t.b.match if strict else t.b.least, [part.count for part in parts])
    is_of_objects = any(part.is_of_objects for part in parts)
    return Turns(
        count,
        lambda k: tuple(x.item(k) for x in parts),
        is_of_objects,
        lambda: [x.check_length() for x in parts],
    )


@stands_for(map)
def _map(t: Tracing, function: Value, *iterables: Value) -> Turns:
    turns = _zip(t, *iterables)
    return Turns(turns.count, lambda k: t.call(t.force(function), turns.item(k), {}), turns.is_of_objects)


@stands_for(reversed)
def _reversed(t: Tracing, sequence: Value) -> Turns:
    turns = _turns(t, sequence)
    last = t.b.minus(turns.count, 1)
    return Turns(
        turns.count, lambda k: turns.item(t.b.minus(last, k)), turns.is_of_objects, turns.check_length
    )


@stands_for(np.ndindex)
def _ndindex(t: Tracing, *shape: Value) -> Turns:
    lengths = _shape(t, shape[0] if len(shape) == 1 else shape)
    pairs = [
        (t.b.greatest(stride, 1), t.b.greatest(n, 1)) for stride, n in zip(t.b.c_strides(lengths), lengths)
    ]

    def item(k: Any) -> Value:
        return tuple(
            weak(t.b.divide_with_rest(t.b.divide_with_rest(k, stride)[0], n)[1]) for stride, n in pairs
        )

    return Turns(t.b.size(lengths), item)


@stands_for(itertools.product)
def _product(t: Tracing, *iterables: Value, repeat: int = 1) -> Turns:
    parts = [_turns(t, _copied(t, x)) for x in iterables] * t.known(repeat)
    places = _ndindex(t, tuple(weak(part.count) for part in parts))
    return Turns(
        places.count, lambda k: tuple(x.item(integer(t.b, i)) for x, i in zip(parts, places.item(k)))
    )


def _copied(t: Tracing, items: Value) -> Value:
    """itertools takes the items of its arguments before the first turn. A row of an array stays a view."""
    if type(items := t.force(items)) is View and items.ndim == 1:
        return t.b.copy(items)
    if type(items) in (Listing, Turns):
        raise Unsupported("it gives itertools an iterator, or a list whose length varies")
    return t.state.contents(items) if type(items) is list else items


def _selections(t: Tracing, items: Value, *args: Value, function: Any) -> Turns:
    """The places are worked out now, and read from a table."""
    turns = _turns(t, _copied(t, items))
    if type(turns.count) is Var:
        raise Unsupported(f"it calls {function.__name__} on something whose length varies")
    table = np.array(list(function(range(turns.count), *t.known(args))), int, ndmin=2)
    places = turns_of(t, t.boundary.constant(table))
    return Turns(
        table.size and places.count,
        lambda k: tuple(turns.item(i.operand) for i in items_of(t, places.item(k))),
    )


for _function in (itertools.combinations, itertools.combinations_with_replacement, itertools.permutations):
    STAND_INS[_function] = partial(_selections, function=_function)


@stands_for(itertools.pairwise)
def _pairwise(t: Tracing, items: Value) -> Turns:
    turns = _turns(t, _copied(t, items))
    return Turns(
        t.b.greatest(t.b.minus(turns.count, 1), 0), lambda k: (turns.item(k), turns.item(t.b.plus(k, 1)))
    )


@stands_for(list)
def _list(t: Tracing, items: Value = ()) -> Value:
    items = _items(t, items)
    return NewList(t.state.contents(items)) if containers.is_sequence(items) else t.collect(items, list)


@stands_for(tuple)
def _tuple(t: Tracing, items: Value = ()) -> Value:
    return tuple(items_of(t, _turns(t, items)))


@stands_for(dict)
def _dict(t: Tracing, items: Value = (), /, **named: Value) -> Value:
    is_dict = type(items := _items(t, items)) is dict
    pairs = t.state.contents(items).items() if is_dict else [items_of(t, x, 2) for x in _tuple(t, items)]
    return t.state.born({t.known(key): value for key, value in pairs} | named)


STAND_INS[slice] = lambda t, *parts: slice(*map(t.force, parts))


# Folds
def _combined(t: Tracing, items: Value, /, start: Value, *, kind: type) -> Value:
    return t.fold(
        _items(t, items), start, lambda total, x: objects.binary(t, kind, t.force(total), t.force(x))
    )


STAND_INS[sum] = lambda t, items, start=0: _combined(t, items, start, kind=ast.Add)
STAND_INS[math.prod] = lambda t, items, start=1: _combined(t, items, start, kind=ast.Mult)


@stands_for(reduce)
def _reduce(t: Tracing, function: Value, items: Value, *start: Value) -> Value:
    def step(total: Value, item: Value) -> Value:
        if start:
            return t.call(t.force(function), [total, item], {})
        return t.by_option(total, lambda x: item if x is None else t.call(t.force(function), [x, item], {}))

    return t.force(t.fold(_items(t, items), start[0] if start else None, step))


def _all_or_any(t: Tracing, items: Value, is_all: bool) -> Value:
    def step(so_far: Value, item: Value) -> Value:
        truths = objects.truth(t, so_far), objects.truth(t, item)
        return weak(t.b.logical("and" if is_all else "or", *truths))

    if type(items) is Comprehension and any(
        isinstance(n, ast.Call | ast.NamedExpr) and not _is_plain_call(n) for n in ast.walk(items.node)
    ):
        raise Unsupported("it calls a function within all() or any(), which stop early")
    return t.fold(_items(t, items), is_all, step)


def _is_plain_call(node: Any) -> bool:
    name = ast.unparse(getattr(node, "func", node))
    return name in ("abs", "range", "len", "zip", "enumerate") or name.startswith(("np.", "math."))


STAND_INS |= {all: partial(_all_or_any, is_all=True), any: partial(_all_or_any, is_all=False)}


def _best(t: Tracing, *args: Value, is_max: bool, key: Value = None, default: Value = ...) -> Value:
    def better(best: Value, item: Value) -> Value:
        if best is None:
            return item
        (old_key, old), (new_key, new) = best, item
        if key is None and is_number(old := t.force(old)) and is_number(new := t.force(new)):
            if Number not in (type(old), type(new)):
                return (chosen := (max if is_max else min)(old, new)), chosen
            return (chosen := extremum(t.b, is_max, old, new)), chosen
        beats = objects.compare(t, ast.Gt if is_max else ast.Lt, new_key, old_key)
        return t.branch(objects.truth(t, beats), lambda: item, lambda: best)

    def step(best: Value, item: Value) -> Value:
        keyed = item if key is None else t.call(t.force(key), [item], {}), item
        return t.by_option(best, lambda so_far: better(so_far, keyed))

    found = reduce(step, args, None) if len(args) > 1 else t.fold(_items(t, args[0]), None, step)
    if default is ...:
        return t.force(found)[1]
    return t.by_option(found, lambda pair: default if pair is None else pair[1])


STAND_INS |= {max: partial(_best, is_max=True), min: partial(_best, is_max=False)}


# Numbers and objects
STAND_INS[abs] = lambda t, x: objects.unary(t, type(abs), t.force(x))
STAND_INS[pow] = lambda t, x, y: objects.binary(t, ast.Pow, t.force(x), t.force(y))
STAND_INS[divmod] = lambda t, x, y: tuple(
    objects.binary(t, op, t.force(x), t.force(y)) for op in (ast.FloorDiv, ast.Mod)
)
STAND_INS[bool] = lambda t, x=False: weak(objects.truth(t, x))
STAND_INS[setattr] = lambda t, owner, name, value: objects.set_attribute(
    t, t.force(owner), t.known(name), value
)


@stands_for(round)
def _round(t: Tracing, x: Value, ndigits: Value = None) -> Value:
    """A Python number stays one."""
    if ndigits is None or type(x := t.force(x)) is not Number or not x.is_weak:
        return NotImplemented
    return weak(scalar(t.b, t.library(round, [x, ndigits], {})))


@stands_for(getattr)
def _getattr(t: Tracing, owner: Value, name: Value, *default: Value) -> Value:
    try:
        return objects.attribute(t, t.force(owner), t.known(name))
    except (AttributeError, NameError):
        if not default:
            raise
        return default[0]


def _example(t: Tracing, value: Value) -> Any:
    if type(value := t.lift(value)) is Number and value.may_be_weak != value.is_weak:
        raise Unsupported("it asks for the type of a number whose type changes")
    return [] if type(value) is Listing else range(0) if type(value) is Range else example_of(value)


STAND_INS[isinstance] = lambda t, x, kinds: t.by_option(
    x, lambda each: isinstance(_example(t, each), t.known(kinds))
)
STAND_INS[type] = lambda t, x: _example(t, t.force(x)).__class__
STAND_INS[np.isscalar] = lambda t, x: np.isscalar(_example(t, t.force(x)))
STAND_INS[hasattr] = lambda t, x, name: (
    _getattr(t, x, name, ...) is not ...
    if not is_number(t.force(x)) and type(t.force(x)) is not View
    else hasattr(_example(t, x), name)
)
STAND_INS[callable] = lambda t, x: callable(x) or type(x).__name__ in ("Closure", "Method")


# Arrays
def _shape(t: Tracing, shape: Value) -> tuple:
    shape = t.force(shape)
    lengths = [integer(t.b, t.force(n)) for n in ([shape] if is_number(shape) else items_of(t, shape))]
    for n in lengths:
        t.b.check(t.b.compare("less_equal", 0, n))
        t.b.check(t.b.compare("less", n, 1 << 31) if type(n) is Var else True)
    return tuple(t.b.assume(n, 0, 1 << 31) for n in lengths)


@stands_for(np.full)
def _full(t: Tracing, shape: Value, fill_value: Value, dtype: Any = None, **others: Any) -> Value:
    if others or not is_number(value := t.force(fill_value)) or not t.tracer.is_innermost():
        return NotImplemented
    dtype = check_dtype(dtype_of(value) if dtype is None else np.dtype(t.known(dtype)))
    return t.b.fill(_shape(t, shape), dtype, lambda indices: cast(t.b, scalar(t.b, value), dtype))


def _filled(t: Tracing, shape: Value, dtype: Any = None, *, number: int, **others: Any) -> Value:
    return _full(t, shape, number, FLOAT if dtype is None else dtype, **others)


def _filled_like(t: Tracing, x: Value, dtype: Any = None, *, number: int, **others: Any) -> Value:
    if type(x := t.force(x)) is not View:
        return NotImplemented
    return _full(t, tuple(map(weak, x.shape)), number, x.dtype if dtype is None else dtype, **others)


for _number, _plain, _like in (
    (0, np.zeros, np.zeros_like),
    (0, np.empty, np.empty_like),
    (1, np.ones, np.ones_like),
):
    STAND_INS |= {_plain: partial(_filled, number=_number), _like: partial(_filled_like, number=_number)}


@stands_for(np.arange)
def _arange(t: Tracing, *args: Value, dtype: Any = INT, **others: Any) -> Value:
    args = tuple(map(t.force, args))
    if others or Number not in map(type, args) or any(dtype_of(x).kind == "f" for x in args):
        return NotImplemented
    turns, dtype = turns_of(t, _range(t, *args)), np.dtype(t.known(dtype))
    return t.b.fill((turns.count,), dtype, lambda i: cast(t.b, scalar(t.b, turns.item(i[0])), dtype))


@stands_for(np.eye, np.identity)
def _eye(t: Tracing, *args: Value, **others: Any) -> Value:
    if others or len(args) != 1 or not t.tracer.is_innermost():
        return NotImplemented
    return t.b.fill(_shape(t, (args[0], args[0])), FLOAT, lambda indices: t.b.compare("equal", *indices))


@stands_for(np.ix_)
def _ix(t: Tracing, *vectors: Value) -> Value:
    vectors = tuple(containers.as_numbers(t, t.force(x)) for x in vectors)
    if any(type(x) is not View or x.ndim != 1 or x.dtype.kind not in "iu" for x in vectors):
        return NotImplemented
    axes = range(len(vectors))
    return tuple(
        reshape(t.b, x, [x.shape[0] if axis == k else 1 for axis in axes]) for k, x in enumerate(vectors)
    )


@stands_for(np.roll)
def _roll(t: Tracing, a: Value, shift: Value, axis: Value = None) -> Value:
    a, shift = t.force(a), t.force(shift)
    if type(a) is not View or type(shift) is not Number or (axis is None and a.ndim != 1):
        return NotImplemented
    return RULES["roll"](t.b, a, shift=shift, axis=(axis or 0) % a.ndim)


def _join_rows(t: Tracing, items: Value, axis: Value = 0, *, how: str) -> Value:
    """Of a list in memory, whose array has a row for each item."""
    if type(items := _collected(t, items)) is not Listing:
        return NotImplemented
    x, b = t.b.copy(t.as_array(items)), t.b
    if how == "stack":
        order = list(range(1, x.ndim))
        order.insert(axis % x.ndim, 0)
        return transpose(b, x, order)
    if axis != 0 or (how == "hstack" and x.ndim > 2):
        raise Unsupported(f"it calls {how} on a list whose length varies, along another axis than the first")
    if how == "vstack" and x.ndim < 3:
        return reshape(b, x, [x.shape[0], b.size(x.shape[1:])])
    return reshape(b, x, [b.size(x.shape[:2]), *x.shape[2:]])


STAND_INS |= {
    f: partial(_join_rows, how=f.__name__) for f in (np.stack, np.vstack, np.hstack, np.concatenate)
}
