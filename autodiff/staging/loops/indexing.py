"""Subscripts in a loop. Any index, bound or length may be known only at run time, and each is checked."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from autodiff.compiler.loops.arrays import ArrayBuilder, Shape, View
from autodiff.compiler.loops.builder import bounds, is_same
from autodiff.compiler.loops.statements import Operand, Var
from autodiff.staging.loops.values import (
    INT,
    Unsupported,
    Value,
    cast,
    dtype_of,
    integer,
    is_number,
    kind_for,
    reader,
    scalar,
    shape_of,
    strong,
)


class Selection(NamedTuple):
    """The elements that index arrays pick: their shape, and where each lies in the buffer."""

    shape: Shape
    address: Callable[[Sequence[Operand]], Operand]


def slice_of(b: ArrayBuilder, part: slice, length: Operand) -> tuple[Operand, Operand, Operand]:
    """The start, the step and the length of a slice."""
    start, stop, step = (None if x is None else integer(b, x) for x in (part.start, part.stop, part.step))
    if type(step) is Var:
        b.check(b.compare("less", 0, step))
        step = b.assume(step, 1, step.high)
    elif step == 0:
        raise ValueError("slice step cannot be zero")
    step = 1 if step is None else step
    is_up = bounds(step)[0] > 0
    lowest, highest = (0, length) if is_up else (-1, b.minus(length, 1))

    def clamped(bound: Operand, default: Operand) -> Operand:
        if bound is None:
            return default
        is_negative = b.compare("less", bound, 0)
        chosen = b.select(is_negative, b.greatest(b.plus(bound, length), lowest), b.least(bound, highest))
        return b.assume(chosen, lowest, bounds(highest)[1])

    start, stop = clamped(start, lowest if is_up else highest), clamped(stop, highest if is_up else lowest)
    return start, step, b.count_steps(start, stop, step)


def nonzero(b: ArrayBuilder, mask: View) -> list[View]:
    found, count = [b.allocate((b.size(mask.shape),), INT) for _ in mask.shape], b.variable(0)
    with b.each(mask.shape) as indices, b.when(b.convert(b.get(mask, indices), bool)):
        k = b.load(count)
        for column, index in zip(found, indices, strict=True):
            b.put(column, [k], index)
        b.store(count, None, b.plus(k, 1))
    length = b.assume(b.load(count), 0, bounds(found[0].shape[0])[1])
    return [replace(column, shape=(length,)) for column in found]


def _is_mask(part: Any) -> bool:
    return type(part) is View and part.dtype.kind == "b" and part.ndim > 0


def select(b: ArrayBuilder, x: View, index: Any) -> View | Selection:
    """``x[index]``, as a view if NumPy's would be one."""
    parts = list(index) if type(index) is tuple else [index]
    used = sum(part.ndim if _is_mask(part) else part is not None and part is not ... for part in parts)
    if used > x.ndim or sum(part is ... for part in parts) > 1:
        raise IndexError("too many indices for array")
    has_arrays = any(shape_of(part) for part in parts)
    axes = iter(zip(x.shape, x.strides, strict=True))
    offset, kept = x.offset, []  # type: tuple[Operand, list[tuple[Operand, Operand]]]
    picks: list[tuple[Value, Operand, Operand]] = []
    places = []  # where each pick stands among the parts, and among the kept axes
    for position, part in enumerate(parts):
        if part is None:
            kept.append((1, 0))
        elif part is ...:
            kept += [next(axes) for _ in range(x.ndim - used)]
        elif type(part) is slice:
            length, stride = next(axes)
            start, step, count = slice_of(b, part, length)
            offset = b.plus(offset, b.times(start, stride))
            kept.append((count, b.times(step, stride)))
        elif _is_mask(part):
            for column, given in zip(nonzero(b, part), part.shape, strict=True):
                length, stride = next(axes)
                picks.append((column, b.match(length, given), stride))
            places.append((position, len(kept)))
        elif not (is_number(part) or type(part) is View) or dtype_of(part).kind not in "iu":
            raise Unsupported("it uses an index that is not always an integer, a slice or an array of those")
        elif has_arrays:
            picks.append((part, *next(axes)))
            places.append((position, len(kept)))
        else:
            length, stride = next(axes)
            offset = b.plus(offset, b.times(b.position(scalar(b, part), length), stride))
    kept += axes
    rest = replace(x, offset=offset, shape=tuple(n for n, _ in kept), strides=tuple(s for _, s in kept))
    if not picks:
        return rest
    are_adjacent = places[-1][0] - places[0][0] == len(places) - 1
    return _picked(b, rest, picks, places[0][1] if are_adjacent else 0)


def _picked(b: ArrayBuilder, rest: View, picks: list[tuple[Value, Operand, Operand]], at: int) -> Selection:
    common = b.broadcast_shape(*[shape_of(part) for part, _, _ in picks])
    shape = (*rest.shape[:at], *common, *rest.shape[at:])
    readers = [reader(b, part, shape) for part, _, _ in picks]

    def address(indices: Sequence[Operand]) -> Operand:
        total = b.address(rest, [*indices[:at], *indices[at + len(common) :]])
        for read, (_, length, stride) in zip(readers, picks, strict=True):
            total = b.plus(total, b.times(b.position(read(indices[at : at + len(common)]), length), stride))
        return total

    return Selection(shape, address)


def _at(x: View, address: Operand) -> View:
    return replace(x, offset=address, shape=(), strides=())


def read(b: ArrayBuilder, x: View, index: Any) -> Value:
    part = select(b, x, index)
    if isinstance(part, Selection):
        return b.fill(part.shape, x.dtype, lambda indices: b.get(_at(x, part.address(indices)), []))
    if part.ndim or any(each is ... for each in (index if type(index) is tuple else [index])):
        return part
    return strong(b.get(part, []), x.dtype)


def write(b: ArrayBuilder, x: View, index: Any, value: Value, adds: bool = False) -> None:
    """``x[index] = value``, or ``np.add.at(x, index, value)``."""
    if not x.is_writeable:
        raise Unsupported("it writes to an array that is read-only, or that is also an item of a list")
    if _is_mask(index) and index.ndim == x.ndim and not shape_of(value) and not adds:
        operand = cast(b, scalar(b, value), x.dtype)
        with b.each(tuple(map(b.match, x.shape, index.shape))) as indices, b.when(b.get(index, indices)):
            b.put(x, indices, operand)
        return
    # Copies, since NumPy reads all before it writes any. They are fused away where that changes nothing.
    parts = [
        b.copy(part) if shape_of(part) else part for part in (index if type(index) is tuple else [index])
    ]
    part = select(b, x, tuple(parts))
    if type(value) is View:
        value = b.copy(value)
        padded = (1,) * value.ndim + part.shape
        for given, wanted in zip(value.shape[::-1], padded[::-1], strict=False):
            if not is_same(given, 1):
                b.match(given, wanted)
    read_value = reader(b, value, part.shape)
    with b.each(part.shape) as indices:
        address = part.address(indices) if isinstance(part, Selection) else b.address(part, indices)
        place, operand, given = _at(x, address), read_value(indices), dtype_of(value)
        if adds:
            old, operand, given = b.get(place, []), b.convert(operand, kind_for(x.dtype)), None
            is_whole = x.buffer.kind is int
            operand = (
                b.integer("plus", b.convert(old, int), operand, True)
                if is_whole
                else b.apply("add", old, operand)
            )
        b.put(place, [], cast(b, operand, x.dtype, given))
