"""The array primitives, written as loops over elements. Their derivatives follow from those of the elements.

Each takes the builder and the primitive's own arguments, and may return NotImplemented to leave the work
to NumPy.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from autodiff.compiler.loops.arrays import ArrayBuilder, Reader, Shape, View
from autodiff.compiler.loops.builder import bounds, is_same
from autodiff.compiler.loops.special_points import RIVAL
from autodiff.compiler.loops.statements import Operand, Var, kind_of
from autodiff.numpy.discrete import arguments_of
from autodiff.primitives.indexing import fill as whole_index
from autodiff.staging.loops import indexing
from autodiff.staging.loops.values import (
    BOOL,
    INT,
    Value,
    array_or_scalar,
    as_view,
    cast,
    dtype_of,
    integer,
    kind_for,
    reader,
    scalar,
    shape_of,
    strong,
    weak,
)

Rule = Callable[..., Value]
RULES: dict[str, Rule] = {}
"""By the name of the primitive."""

_CHUNK = 1024  # a long sum is a sum of sums, which keeps its digits


def code_for(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


# Moving elements
@code_for("take")
def _take(b: ArrayBuilder, x: Value, *arrays: Value, index: tuple) -> Value:
    return indexing.read(b, as_view(b, x), whole_index(index, arrays))


def _put(b: ArrayBuilder, x: Value, value: Value, *arrays: Value, index: tuple, adds: bool) -> Value:
    x = as_view(b, x)
    indexing.write(b, x := x if x.is_writeable else b.copy(x), whole_index(index, arrays), value, adds)
    return x


RULES |= {"put": partial(_put, adds=False), "add_at": partial(_put, adds=True)}


@code_for("copy")
def _copy(b: ArrayBuilder, x: Value, order: str = "K") -> Value:
    return b.copy(x) if type(x) is View else x


@code_for("cast")
def _cast(b: ArrayBuilder, x: Value, dtype: np.dtype) -> Value:
    read = reader(b, x, shape_of(x))
    make = b.fill if type(x) is View else partial(array_or_scalar, b)
    return make(shape_of(x), dtype, lambda indices: cast(b, read(indices), dtype, dtype_of(x)))


@code_for("weaken")
def _weaken(b: ArrayBuilder, x: Value) -> Value:
    return weak(b.convert(scalar(b, x), float))


def _part(b: ArrayBuilder, x: Value, which: int) -> Value:
    """The real or the imaginary part."""
    dtype = np.finfo(dtype_of(x)).dtype
    if dtype_of(x).kind != "c":
        return NotImplemented if which else x
    if type(x) is View:
        return replace(x, offset=b.plus(x.offset, which), dtype=dtype)
    return weak(x.operand[which]) if x.is_weak else strong(x.operand[which], dtype)


RULES |= {"real": partial(_part, which=0), "imag": partial(_part, which=1)}


@code_for("transpose")
def transpose(b: ArrayBuilder, x: Value, axes: Sequence[int]) -> Value:
    if not axes:
        return x
    return replace(x, shape=tuple(x.shape[k] for k in axes), strides=tuple(x.strides[k] for k in axes))


@code_for("broadcast")
def _broadcast(b: ArrayBuilder, x: Value, shape: Sequence[Value]) -> View:
    x = as_view(b, x)
    full = b.broadcast_shape(tuple(integer(b, n) for n in shape), x.shape)
    strides = [0 if is_same(n, 1) else stride for n, stride in zip(x.shape, x.strides, strict=True)]
    return replace(x, shape=full, strides=(0,) * (len(full) - x.ndim) + tuple(strides), is_writeable=False)


@code_for("reshape")
def reshape(b: ArrayBuilder, x: Value, shape: Sequence[Value]) -> Value:
    if not shape and type(x) is not View:
        return x
    x, new = as_view(b, x), tuple(n if type(n) is Var else integer(b, n) for n in shape)
    axes = [(n, stride) for n, stride in zip(x.shape, x.strides, strict=True) if not is_same(n, 1)]
    lengths = [n for n in new if not is_same(n, 1)]
    if len(axes) == len(lengths) and all(is_same(n, m) for (n, _), m in zip(axes, lengths, strict=True)):
        strides = (stride for _, stride in axes)
        return replace(x, shape=new, strides=tuple(0 if is_same(n, 1) else next(strides) for n in new))
    b.match(b.size(x.shape), b.size(new))
    if not b.is_contiguous(x) and Var not in map(type, (*x.shape, *x.strides, *new)):
        hollow: Any = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), x.shape, x.strides)
        try:
            return replace(x, shape=new, strides=hollow.reshape(new, copy=False).strides)
        except ValueError:  # NumPy copies too
            pass
    return replace(x if b.is_contiguous(x) else b.copy(x), shape=new, strides=b.c_strides(new, x.dtype))


def _join(b: ArrayBuilder, shape: Shape, parts: Sequence[tuple[Operand, Value]], axis: int) -> View:
    """A new array, in which each part starts at its own place along an axis."""
    out = b.allocate(shape, np.result_type(*[dtype_of(part) for _, part in parts]))
    for start, part in parts:
        read, moved = reader(b, part, shape_of(part)), b.plus(out.offset, b.times(start, out.strides[axis]))
        strides = out.strides if len(shape_of(part)) == out.ndim else out.strides[1:]
        with b.each(shape_of(part)) as indices:
            b.put(replace(out, offset=moved, strides=strides), indices, read(indices))
    return out


def _common_shape(b: ArrayBuilder, shapes: Sequence[Shape]) -> Shape:
    return tuple(reduce(b.match, lengths) for lengths in zip(*shapes, strict=True))


@code_for("stack")
def stack(b: ArrayBuilder, *parts: Value) -> View:
    return _join(b, (len(parts), *_common_shape(b, [*map(shape_of, parts)])), list(enumerate(parts)), 0)


@code_for("concatenate")
def _concatenate(b: ArrayBuilder, *parts: View, axis: int) -> View:
    others = _common_shape(b, [part.shape[:axis] + part.shape[axis + 1 :] for part in parts])
    starts: list[Operand] = [0]
    for part in parts:
        starts.append(b.plus(starts[-1], part.shape[axis]))
    return _join(b, (*others[:axis], starts[-1], *others[axis:]), list(zip(starts, parts)), axis)


@code_for("roll")
def _roll(b: ArrayBuilder, x: View, shift: Value, axis: int) -> View:
    cut = b.divide_with_rest(b.minus(0, integer(b, shift)), b.greatest(x.shape[axis], 1))[1]
    before = (slice(None),) * axis
    halves = [indexing.read(b, x, (*before, part)) for part in (slice(weak(cut), None), slice(weak(cut)))]
    return _join(b, x.shape, [(0, halves[0]), (halves[0].shape[axis], halves[1])], axis)


# Reductions
def add(b: ArrayBuilder, x: Operand, y: Operand, is_free: bool = True) -> Operand:
    if kind_of(x) not in (int, bool):
        return b.apply("accumulate" if is_free else "add", x, y)
    return b.integer("plus", x, b.convert(y, int), checked=True)


def multiply(b: ArrayBuilder, x: Operand, y: Operand, kind: type) -> Operand:
    if kind is not int:
        return b.apply("multiply", x, y)
    return b.integer("times", b.convert(x, int), b.convert(y, int), checked=True)


def total(b: ArrayBuilder, shape: Shape, term: Reader, kind: type = float) -> Operand:
    """The sum of the terms at all indices."""
    if len(shape) > 1:
        return total(b, shape[:1], lambda i: total(b, shape[1:], lambda j: term([*i, *j]), kind), kind)
    if not shape or bounds(shape[0])[1] <= 4 * _CHUNK:
        return b.fold(shape, kind(0), lambda so_far, indices: add(b, so_far, term(indices)))

    def chunk(so_far: Operand, indices: list[Operand]) -> Operand:
        start = b.times(indices[0], _CHUNK)
        length = b.least(b.minus(shape[0], start), _CHUNK)
        return add(b, so_far, total(b, (length,), lambda i: term([b.plus(start, i[0])]), kind))

    return b.fold((b.count_steps(0, shape[0], _CHUNK),), kind(0), chunk)


def _reduce(
    b: ArrayBuilder, x: Value, axis: Any, dtype: Any, combine: Callable[[Shape, Reader], Operand]
) -> Value:
    x = as_view(b, x)
    axes = range(x.ndim) if axis is None else [k % x.ndim for k in np.atleast_1d(axis).astype(int).tolist()]
    others = [k for k in range(x.ndim) if k not in axes]

    def element(outer: Sequence[Operand]) -> Operand:
        def read(inner: Sequence[Operand]) -> Operand:
            indices = dict(zip((*others, *axes), (*outer, *inner), strict=True))
            return b.get(x, [indices[k] for k in range(x.ndim)], once=True)

        return cast(b, combine(tuple(x.shape[k] for k in axes), read), np.dtype(dtype))

    return array_or_scalar(b, tuple(x.shape[k] for k in others), np.dtype(dtype), element)


def _sum_dtype(x: Value) -> np.dtype:
    return dtype_of(x) if dtype_of(x).kind in "fc" else INT


@code_for("sum")
def _sum(b: ArrayBuilder, x: Value, axis: Any) -> Value:
    return _reduce(b, x, axis, _sum_dtype(x), partial(total, b, kind=kind_for(_sum_dtype(x))))


@code_for("prod")
def _prod(b: ArrayBuilder, x: Value, axis: Any) -> Value:
    kind = kind_for(_sum_dtype(x))

    def combine(shape: Shape, read: Reader) -> Operand:
        return b.fold(shape, kind(1), lambda so_far, indices: multiply(b, so_far, read(indices), kind))

    return _reduce(b, x, axis, _sum_dtype(x), combine)


@code_for("euclidean_norm")
def _euclidean_norm(b: ArrayBuilder, x: Value, axis: Any) -> Value:
    def combine(shape: Shape, read: Reader) -> Operand:
        return b.apply("length", total(b, shape, lambda indices: square(read(indices))))

    def square(z: Operand) -> Operand:
        return b.convert(b.apply("multiply", z, b.apply("conjugate", z)), float)

    return _reduce(b, x, axis, np.finfo(dtype_of(x)).dtype, combine)


def _extremum(b: ArrayBuilder, x: Value, axis: Any, is_max: bool) -> Value:
    if dtype_of(x).kind == "c":
        return NotImplemented

    def combine(shape: Shape, read: Reader) -> Operand:
        b.check(b.compare("less", 0, b.size(shape)))
        if dtype_of(x).kind != "f":
            pick, start = (b.greatest, -(2**63)) if is_max else (b.least, 2**63 - 1)
            return b.fold(shape, start, lambda best, indices: pick(best, b.convert(read(indices), int)))
        name, far = ("maximum", -math.inf) if is_max else ("minimum", math.inf)
        best = b.fold(shape, far, lambda so_far, i: b.apply(name, so_far, b.apply("stop_gradient", read(i))))
        winners, count = b.variable(0.0), b.variable(0.0)  # those that tie share the slope equally
        leader = b.variable(far)
        with (
            b.each(shape) as indices,
            b.when(b.compare("equal", b.apply("stop_gradient", element := read(indices)), best)),
        ):
            # Only a piece of the loop, which breaks ties, finds one winner ahead of another.
            rival = b.let(RIVAL, float, b.load(leader))
            with b.when(b.compare("greater" if is_max else "less", element, rival)):
                for cell, anew in ((leader, element), (winners, 0.0), (count, 0.0)):
                    b.store(cell, None, anew)
            is_level = b.compare("equal", element, rival)
            with b.when(b.logical("or", is_level, b.compare("equal", b.load(count), 0.0))):
                b.store(winners, None, b.apply("add", b.load(winners), element))
                b.store(count, None, b.apply("add", b.load(count), 1.0))
        return b.apply("graft", best, b.apply("divide", b.load(winners), b.load(count)))

    return _reduce(b, x, axis, dtype_of(x), combine)


RULES |= {"max": partial(_extremum, is_max=True), "min": partial(_extremum, is_max=False)}


def _running(b: ArrayBuilder, x: View, axis: int, is_sum: bool) -> View:
    out = b.allocate(x.shape, _sum_dtype(x))
    kind = kind_for(out.dtype)
    with b.each(x.shape[:axis] + x.shape[axis + 1 :]) as outer:
        so_far = b.variable(kind(not is_sum))
        with b.repeat(x.shape[axis]) as k:
            indices = [*outer[:axis], k, *outer[axis:]]
            old, element = b.load(so_far), b.get(x, indices, once=True)
            new = add(b, old, element, is_free=False) if is_sum else multiply(b, old, element, kind)
            b.store(so_far, None, new := cast(b, new, out.dtype))
            b.put(out, indices, new)
    return out


RULES |= {"cumsum": partial(_running, is_sum=True), "cumprod": partial(_running, is_sum=False)}


# Functions with no derivative
def _as_written(rule: Rule) -> Rule:
    """Their primitives pack the arguments. Only the plainest calls have native code."""

    def unpack(b: ArrayBuilder, *operands: Value, **options: Any) -> Value:
        args, kwargs = arguments_of(operands, options)
        if any(dtype_of(x).kind == "c" for x in operands):
            return NotImplemented
        if len(args) + len(kwargs) > 2 + (rule is _searchsorted) or kwargs.keys() - {"axis", "side"}:
            return NotImplemented
        return rule(b, *args, **kwargs)

    return unpack


def _count(b: ArrayBuilder, x: Value, axis: Any = None, *, which: str) -> Value:
    def combine(shape: Shape, read: Reader) -> Operand:
        count = b.fold(shape, 0, lambda n, i: b.plus(n, b.convert(b.convert(read(i), bool), int)))
        return b.compare("equal", count, b.size(shape)) if which == "all" else count

    return _reduce(b, x, axis, INT if which == "count_nonzero" else BOOL, combine)


def _place_of_extremum(b: ArrayBuilder, x: Value, axis: Any = None, *, beats: str) -> Value:
    def combine(shape: Shape, read: Reader) -> Operand:
        b.check(b.compare("less", 0, b.size(shape)))
        best, place = b.variable(read([0] * len(shape))), b.variable(0)
        with b.each(shape) as indices:
            element, old = read(indices), b.load(best)
            is_first_nan = b.logical(
                "and", b.compare("not_equal", element, element), b.compare("equal", old, old)
            )
            with b.when(b.logical("or", b.compare(beats, element, old), is_first_nan)):
                b.store(best, None, element)
                b.store(place, None, reduce(b.plus, map(b.times, indices, b.c_strides(shape)), 0))
        return b.assume(b.load(place), 0, bounds(b.size(shape))[1] - 1)

    return _reduce(b, x, axis, INT, combine)


def _searchsorted(b: ArrayBuilder, table: Value, x: Value, side: str = "left") -> Value:
    if type(table) is not View or table.ndim != 1 or side not in ("left", "right"):
        return NotImplemented
    read, length = reader(b, x, shape_of(x)), table.shape[0]

    def element(indices: Sequence[Operand]) -> Operand:
        key, low, high = read(indices), b.variable(0), b.variable(length)
        with b.repeat(bounds(length)[1].bit_length()), b.when(b.compare("less", b.load(low), b.load(high))):
            middle = b.let("shift_right", int, b.plus(b.load(low), b.load(high)), 1)
            entry = b.get(table, [middle])
            first, second = (entry, key) if side == "left" else (key, entry)
            is_nan = b.logical(
                "and", b.compare("equal", first, first), b.compare("not_equal", second, second)
            )
            precedes = b.logical("or", b.compare("less", first, second), is_nan)  # a NaN sorts last
            is_below = precedes if side == "left" else b.negate(precedes)
            b.store(low, None, b.select(is_below, b.plus(middle, 1), b.load(low)))
            b.store(high, None, b.select(is_below, b.load(high), middle))
        return b.assume(b.load(low), 0, bounds(length)[1])

    return array_or_scalar(b, shape_of(x), INT, element)


RULES |= {name: _as_written(partial(_count, which=name)) for name in ("all", "any", "count_nonzero")}
RULES["argmax"] = _as_written(partial(_place_of_extremum, beats="greater"))
RULES["argmin"] = _as_written(partial(_place_of_extremum, beats="less"))
RULES["searchsorted"] = _as_written(_searchsorted)
RULES["nonzero"] = _as_written(lambda b, x: tuple(indexing.nonzero(b, x)))
RULES["flatnonzero"] = _as_written(lambda b, x: indexing.nonzero(b, reshape(b, x, [b.size(x.shape)]))[0])


@code_for("verified")
def _verified(b: ArrayBuilder, holds: Value, problem: type, message: str) -> Value:
    b.check(scalar(b, _count(b, holds, which="all")))
    return holds


@code_for("check_finite")
def _check_finite(b: ArrayBuilder, x: Value) -> Value:
    """An input of the loop is left to Python, which checks it only once."""
    if type(x) is not View or not x.is_writeable or x.dtype.kind != "f":
        return NotImplemented
    with b.each(x.shape) as indices:
        b.check(b.apply("isfinite", b.get(x, indices)))
    return b.copy(x)
