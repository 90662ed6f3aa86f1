"""Carriers: the variables that bring a value out of either arm of a branch, or from one turn to the next.

A carrier is made for some samples of the value. What they have in common stays known, and the rest is
stored. Its `form` tells that apart, so a loop has settled once a turn's result leaves the form as it was.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.loops.arrays import Buffer, Follow, Point, Pointer, View
from autodiff.compiler.loops.builder import bounds, is_same
from autodiff.compiler.loops.complex_numbers import ComplexBuilder
from autodiff.compiler.loops.statements import LARGEST, SMALLEST, Memory, Operand, Var
from autodiff.staging.loops.arithmetic import common_number
from autodiff.staging.loops.state import Place, State, Table
from autodiff.staging.loops.values import (
    Absent,
    Choice,
    Constant,
    Number,
    Value,
    cast,
    dtype_of,
    is_number,
    is_weak,
    kind_for,
    scalar,
)

_EQUAL_IS_SAME = (str, bytes, type(None), range, Constant, Enum, np.dtype)
_LONGEST = 1 << 40


class Sample(NamedTuple):
    """A value, and the table that says what its lists and objects hold."""

    value: Value
    table: Table


class Composite:
    """A value of ours that is made of others. A subclass is a dataclass."""


class Parts(NamedTuple):
    """A value that is made of others: what any like it shares with it, its parts, and how to make another."""

    signature: Any
    items: Sequence[Value]
    rebuild: Callable[[list[Value]], Value]


def parts_of(value: Value, table: Table, state: State) -> Parts | None:
    kind = type(value)
    if isinstance(value, tuple):
        return Parts((kind, len(value)), value, getattr(kind, "_make", tuple))
    if kind is list:
        items = state.contents(value, table)
        return Parts((kind, len(items)), items, lambda new: state.born(new))
    if kind is dict:
        items = state.contents(value, table)
        return Parts((kind, *items), [*items.values()], lambda new: state.born(dict(zip(items, new))))
    if isinstance(value, Composite):
        items = list(vars(value).values())
        return Parts((kind, *[x for x in items if isinstance(x, Constant)]), items, lambda new: kind(*new))
    if kind.__module__.partition(".")[0] in ("autodiff", "builtins", "numpy") or not hasattr(
        value, "__dict__"
    ):
        return None
    if isinstance(value, type | ModuleType | Enum) or kind.__new__ is not object.__new__:
        return None
    names = sorted({*vars(value), *[place.key for place in table if place.holder is value]})

    def rebuild(new: list[Value]) -> Value:
        vars(twin := object.__new__(kind)).update(zip(names, new, strict=True))
        return state.born(twin)

    return Parts((kind, *names), [state.get(Place(value, name), table) for name in names], rebuild)


@dataclass
class Carrier:
    form: Any
    store: Callable[[Sample], Any]
    load: Callable[[], Value]


def _fixed(value: Value) -> Carrier:
    is_plain = type(value) in (int, float, bool) or isinstance(value, _EQUAL_IS_SAME)
    return Carrier(repr(value) if is_plain else id(value), lambda sample: None, lambda: value)


class Carriers:
    """Makes carriers for a region that began at time `since`. `across_turns` tells a loop from a branch."""

    def __init__(self, b: ComplexBuilder, state: State, since: int, across_turns: bool) -> None:
        self.b, self.state, self.since, self.across_turns = b, state, since, across_turns

    def of(self, samples: Sequence[Sample], is_whole: bool = True) -> Carrier:
        """`is_whole` tells that there is a sample from each way in, so that all they share is older."""
        first = samples[0].value
        if is_whole and len(samples) > 1 and all(sample.value is first for sample in samples):
            return _fixed(first)
        carrier = self.of_lifted([Sample(self.state.lift(x), table) for x, table in samples], is_whole)
        return replace(
            carrier, store=lambda sample: carrier.store(Sample(self.state.lift(sample[0]), sample[1]))
        )

    def of_lifted(self, samples: Sequence[Sample], is_whole: bool) -> Carrier:
        if is_whole and len(samples) > 1 and all(sample.value is samples[0].value for sample in samples):
            return _fixed(samples[0].value)
        options = [Sample(x, s.table) for s in samples for x in _options(s.value)]
        self.state.meet(options)
        strong_floats = {dtype_of(x) for x, _ in options if is_number(x) and not is_weak(x)} & {
            *map(np.dtype, "fd")
        }
        groups: dict[Any, list[Sample]] = {}
        for option in options:
            groups.setdefault(self.signature(option, len(strong_floats) > 1), []).append(option)
        if len(groups) == 1:
            return self.of_one_kind(options, is_whole and len(samples) > 1 and len(options) == len(samples))
        return self.choice(groups, len(strong_floats) > 1)

    def signature(self, sample: Sample, by_dtype: bool) -> Any:
        value = sample.value
        if is_number(value):
            return Number, by_dtype and dtype_of(value)
        if type(value) is View:
            return View, value.dtype, value.ndim
        if isinstance(value, _EQUAL_IS_SAME):
            return type(value), value
        parts = parts_of(value, sample.table, self.state)
        return parts.signature if parts else None if self.state.is_new(value, self.since) else id(value)

    def choice(self, groups: dict[Any, list[Sample]], by_dtype: bool) -> Carrier:
        carriers = {key: self.of_one_kind(group, False) for key, group in groups.items()}
        b, index = self.b, Memory(int)

        def store(sample: Sample) -> None:
            options = _options(sample.value)
            for k, option in enumerate(options):
                key = self.signature(Sample(option, sample.table), by_dtype)
                with b.when(len(options) == 1 or b.compare("equal", sample.value.index, k)):
                    b.store(index, None, list(carriers).index(key))
                    carriers[key].store(Sample(option, sample.table))

        def load() -> Choice:
            chosen = b.load(index)
            chosen.low, chosen.high = 0, len(carriers) - 1
            return Choice(chosen, [carrier.load() for carrier in carriers.values()])

        return Carrier([carrier.form for carrier in carriers.values()], store, load)

    def of_one_kind(self, samples: Sequence[Sample], is_whole: bool) -> Carrier:
        values = [sample.value for sample in samples]
        first, is_one = values[0], all(value is values[0] for value in values)
        if is_number(first):
            return self.number(values)
        if type(first) is View:
            return self.array(values, is_whole)
        is_old = not isinstance(first, tuple | Composite) and not self.state.is_new(first, self.since)
        if isinstance(first, _EQUAL_IS_SAME) or (is_one and is_old):
            return _fixed(first)
        parts: list[Any] = [parts_of(*sample, self.state) for sample in samples]
        if parts[0] is None:
            return _fixed(Absent(f"it is a {type(first).__name__} that was made in another arm or turn"))
        columns = zip(*[[Sample(x, s.table) for x in p.items] for p, s in zip(parts, samples)], strict=True)
        carriers = [self.of(column, is_whole) for column in columns]
        # A copy cannot show a change to its original, nor the original a change to the copy.
        originals = [
            x for x in values if not isinstance(x, tuple | Composite) and not self.state.is_new(x, self.since)
        ]
        self.state.split |= {id(x): x for x in originals}

        def store(sample: Sample) -> None:
            items: Any = parts_of(*sample, self.state)
            for carrier, item in zip(carriers, items.items, strict=True):
                carrier.store(Sample(item, sample.table))

        def load() -> Value:
            made = parts[0].rebuild([carrier.load() for carrier in carriers])
            self.state.split |= {id(made): made} if originals else {}
            return made

        return Carrier((parts[0].signature, [carrier.form for carrier in carriers]), store, load)

    def number(self, values: Sequence[Value]) -> Carrier:
        b, model = self.b, common_number(None, values)
        if not self.across_turns and all(type(x) is not Number and is_same(x, values[0]) for x in values):
            return _fixed(values[0])
        cell, limits = b.cell(kind_for(model.dtype)), None
        if kind_for(model.dtype) is int and not self.across_turns:
            ends = [end for x in values for end in bounds(scalar(b, x))]
            limits = int(min(ends)), int(max(ends))

        def store(sample: Sample) -> None:
            b.store(cell, None, cast(b, scalar(b, sample.value), model.dtype, dtype_of(sample.value)))

        def load() -> Number:
            var = b.load(cell)
            if limits:
                var.low, var.high = limits
            return Number(var, model.dtype, model.is_weak, model.may_be_weak)

        return Carrier((model.dtype, model.is_weak, model.may_be_weak), store, load)

    def integer(self, operands: Sequence[Operand], is_whole: bool, is_length: bool = False) -> Carrier:
        """For an offset, a stride or a length. Its samples are bare operands."""
        first, cell = operands[0], Memory(int)
        if all(is_same(x, first) for x in operands) and (is_whole or type(first) is not Var):
            return _fixed(first)
        longest = max(bounds(x)[1] for x in operands)
        if self.across_turns and longest > bounds(first)[1]:
            longest = _LONGEST
        limits = (0, longest) if is_length else (SMALLEST, LARGEST)

        def load() -> Var:
            var = self.b.load(cell)
            var.low, var.high = limits
            return var

        return Carrier(limits, lambda operand: self.b.store(cell, None, operand), load)

    def array(self, views: Sequence[View], is_whole: bool) -> Carrier:
        b, first = self.b, views[0]
        numbers = [self.integer([x.offset for x in views], is_whole)]
        numbers += [self.integer(column, is_whole, True) for column in zip(*[x.shape for x in views])]
        numbers += [self.integer(column, is_whole) for column in zip(*[x.strides for x in views])]
        pointer = (
            None if is_whole and all(x.buffer is first.buffer for x in views) else Pointer(self.across_turns)
        )
        is_writeable = all(x.is_writeable for x in views)

        def store(sample: Sample) -> None:
            x = sample.value
            for carrier, operand in zip(numbers, (x.offset, *x.shape, *x.strides), strict=True):
                carrier.store(operand)
            if pointer:
                b.emit(Point(pointer, x.buffer))

        def load() -> View:
            offset, *rest = [carrier.load() for carrier in numbers]
            buffer = b.emit(Follow(pointer, Buffer(first.buffer.kind, 0))).buffer if pointer else first.buffer
            return View(
                buffer, offset, (*rest[: first.ndim],), (*rest[first.ndim :],), first.dtype, is_writeable
            )

        return Carrier((bool(pointer), is_writeable, [carrier.form for carrier in numbers]), store, load)


def _options(value: Value) -> list[Value]:
    return value.options if type(value) is Choice else [value]
