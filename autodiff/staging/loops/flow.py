"""Tracing control flow: both arms of a branch, and the body of a loop until its carried values settle."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autodiff.compiler.loops.builder import bounds, counter_below, is_same
from autodiff.compiler.loops.complex_numbers import ComplexBuilder
from autodiff.compiler.loops.statements import Block, If, Loop, Memory, Operand, Var
from autodiff.staging.loops.carriers import Carrier, Carriers, Sample
from autodiff.staging.loops.state import CONTENTS, Place, State, Table
from autodiff.staging.loops.values import Absent, Mismatch, Unsupported, Value, is_number

_MOST_PASSES = 8
DEAD = Absent("it was taken to be no longer needed")


class ListChangesLength(BaseException):
    """A list whose length depends on the way taken. It must be kept in memory, and the trace begun again."""

    def __init__(self, items: list[Any], contents: Sequence[tuple]) -> None:
        self.items, self.contents = items, contents


class Needs(NamedTuple):
    """Which places matter at the edges of a loop.

    Attributes
    ----------
    at_head, after : whether a place may be read at the start of a turn, and after the loop
    assigned : the places that the body is known to assign, which spares a pass
    """

    at_head: Callable[[Place], bool]
    after: Callable[[Place], bool]
    assigned: Sequence[Place]


Turn = Callable[[Operand, bool], Operand]
"""Traces the turn with some number, and gives 0 or a code that ends the loop. The flag says that it is
the first turn, traced apart, and known to be run."""


class Flow:
    """Writes branches and loops.

    Attributes
    ----------
    limit : the most turns that the outermost loop is to run
    turns_apart : how many of its turns come before the Loop statement
    """

    def __init__(self, b: ComplexBuilder, state: State, limit: int | None) -> None:
        self.b, self.state, self.root = b, state, b.block
        self.limit, self.turns_apart, self.has_outermost = limit, 0, False

    def changes(self, before: Table, after: Table, since: int) -> list[Place]:
        """The places, of objects older than `since`, that hold something else now."""
        get, is_new = self.state.get, self.state.is_new
        written = [place for place in after if before.get(place, self) is not after[place]]
        return [p for p in written if not is_new(p.holder, since) and get(p, before) is not after[p]]

    def carrier(self, carriers: Carriers, place: Place | None, samples: Sequence[Sample]) -> Carrier:
        if place and place.key == CONTENTS and type(place.holder) is list:
            if len({len(sample.value) for sample in samples}) > 1:
                raise ListChangesLength(place.holder, [sample.value for sample in samples])
        elif place and place.key == CONTENTS and type(place.holder) is dict:
            if len({tuple(sample.value) for sample in samples}) > 1:
                raise Unsupported("the keys of a dict depend on the turn or on the data")
            return self.dict_carrier(carriers, samples)
        return carriers.of(samples)

    def dict_carrier(self, carriers: Carriers, samples: Sequence[Sample]) -> Carrier:
        keys = list(samples[0].value)
        inner = carriers.of([Sample(tuple(items.values()), table) for items, table in samples])
        return Carrier(
            inner.form,
            lambda sample: inner.store(Sample(tuple(sample.value.values()), sample.table)),
            lambda: dict(zip(keys, inner.load(), strict=True)),
        )

    def branch(
        self,
        test: Operand,
        then: Callable[[], Value],
        otherwise: Callable[[], Value],
        is_live: Callable[[Place], bool],
    ) -> Value:
        """The result of whichever arm is taken. An arm that raises becomes a check that it is not."""
        if type(test) is not Var:
            return then() if test else otherwise()
        b, state = self.b, self.state
        before, since, reason = state.table, state.now(), b.reason
        arms: list[tuple[Block, Table, Value, bool]] = []
        for arm, wanted in ((then, True), (otherwise, False)):
            state.table = dict(before)
            with b.apart() as block:
                try:
                    result = arm()
                except Exception as error:
                    if not (arms or wanted):
                        raise
                    reason = f"{b.reason} raises {type(error).__name__}"
                    continue
            arms.append((block, state.table, result, wanted))
        if len(arms) == 1:
            ((block, state.table, result, wanted),) = arms
            b.reason = reason
            b.check(test if wanted else b.negate(test))
            b.block += block
            return result

        carriers, merged = Carriers(b, state, since, across_turns=False), {}
        places = {place: None for _, table, _, _ in arms for place in self.changes(before, table, since)}
        for place in (None, *filter(is_live, places)):
            samples = [
                Sample(state.get(place, table) if place else result, table) for _, table, result, _ in arms
            ]
            merged[place] = self.carrier(carriers, place, samples)
            for (block, *_), sample in zip(arms, samples, strict=True):
                with b.inside(block):
                    merged[place].store(sample)
        b.emit(If(test, arms[0][0], arms[1][0]))
        loaded: dict[Any, Value] = {place: carrier.load() for place, carrier in merged.items()}
        result = loaded.pop(None)
        state.table = before | dict.fromkeys(places, DEAD) | loaded
        return result

    def loop(self, count: Operand, turn: Turn, needs: Needs) -> Operand:
        """The code that ended the loop, or 0 if it ran out of turns."""
        b, state, entry = self.b, self.state, self.state.table
        is_outermost = b.block is self.root and not self.has_outermost
        self.has_outermost |= is_outermost
        if is_outermost and self.limit is not None:
            count = b.least(count, self.limit)
        try:
            return self.settle(count, turn, needs, 0, is_outermost)
        except Mismatch:  # as when a sum of arrays starts from 0.0. Trace the first turn apart.
            state.table = dict(entry)
            b.check(b.compare("less", 0, count))
            code = turn(0, True)
            self.turns_apart += is_outermost
            rest = b.greatest(b.minus(count, 1), 0)
            return self.settle(rest, lambda k, _: turn(b.plus(k, 1), False), needs, code, is_outermost)

    def settle(
        self, count: Operand, turn: Turn, needs: Needs, first_code: Operand, is_outermost: bool
    ) -> Operand:
        b, state, entry = self.b, self.state, self.state.table
        since = state.now()
        carriers = Carriers(b, state, since, across_turns=True)

        def at_entry(place: Place) -> Sample:
            return Sample(state.get(place, entry), entry)

        likely = [
            place for place in needs.assigned if needs.at_head(place) and is_number(at_entry(place).value)
        ]
        samples = {place: [at_entry(place)] for place in likely}
        for _ in range(_MOST_PASSES):
            carried = {place: self.carrier(carriers, place, each) for place, each in samples.items()}
            loop = Loop(counter_below(count), count, [], is_outermost=is_outermost)
            with b.inside(loop.body):
                state.table = (
                    head := entry | {place: carrier.load() for place, carrier in carried.items()}
                ).copy()
                code = turn(loop.counter, False)
            ends = {
                p: Sample(state.get(p), state.table)
                for p in (*carried, *self.changes(head, state.table, since))
            }
            for place in filter(needs.at_head, ends):
                samples.setdefault(place, [at_entry(place)]).append(ends[place])
            forms = {place: self.carrier(carriers, place, each).form for place, each in samples.items()}
            if forms == {place: carrier.form for place, carrier in carried.items()}:
                break
        else:
            raise Unsupported("the types or shapes of its values keep changing")

        # What is only read afterwards needs no value from before, if there is sure to be a turn.
        always_runs = bounds(count)[0] > 0 and is_same(first_code, 0)
        starts = {place: at_entry(place) for place in carried}
        for place, end in ends.items():
            if place not in carried and needs.after(place):
                starts |= {} if always_runs else {place: at_entry(place)}
                carried[place] = self.carrier(
                    carriers, place, [starts[place], end] if place in starts else [end]
                )
        for place, sample in starts.items():
            carried[place].store(sample)
        if not (is_same(code, 0) and is_same(first_code, 0)):
            loop.stop = b.variable(first_code)
        with b.inside(loop.body):
            for place, carrier in carried.items():
                carrier.store(ends[place])
            if loop.stop:
                b.store(loop.stop, None, code)
        b.emit(loop)
        state.table = (
            entry | dict.fromkeys(ends, DEAD) | {place: each.load() for place, each in carried.items()}
        )
        return self.outcome(loop.stop, code, first_code)

    def outcome(self, stop: Memory | None, *codes: Operand) -> Operand:
        if stop is None:
            return 0
        var = self.b.load(stop)
        var.low, var.high = 0, max(bounds(code)[1] for code in codes)
        return var
