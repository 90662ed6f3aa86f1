"""The library's own passes over a record's tape, watched, so that each product and sum can be shown."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from autodiff.core.backward import Backward, Update
from autodiff.core.spaces import Array, Space
from autodiff.core.tape import Entry
from autodiff.explain.evaluation_trace import Mode, Sweep, Term
from autodiff.explain.recording import RecordedCall
from autodiff.explain.rows import WIDE, Rows
from autodiff.explain.summaries import show, summarise
from autodiff.primitives.kinds import Elementwise
from autodiff.primitives.kinks import zero_meets_infinity
from autodiff.transforms.boundary import conjugate
from autodiff.transforms.tape_forward import push_along

_MOST_PASSES, _FORWARD_BUDGET = 6, 150_000  # operations, over all forward passes
_MOST_NOTES = 2
STRONG_ZERO = (
    "At {}, a zero met an infinity or a NaN in the chain rule. What that product comes to is a convention."
)


class _PassLog:
    """What one pass finds out about the rows: its terms, and where the strong zero decided one."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.terms: list[list[Term | None]] = [[None] * len(row.edges) for row in rows.rows]
        self.notes: dict[int, tuple[str, ...]] = {}

    def check(self, slot: int, entry: Entry, vectors: Sequence[Array]) -> None:
        """Note whether a zero meets an infinity, with these vectors on the edges of an entry."""
        row = self.rows.row_of[slot]
        if len(self.notes.get(row, ())) < _MOST_NOTES and uses_strong_zero(entry, vectors):
            self.notes[row] = (*self.notes.get(row, ()), STRONG_ZERO.format(self.rows.names[slot]))

    def sweep(self, mode: Mode, title: str, seeds: dict, totals: dict, results: list) -> Sweep:
        """The finished pass, from the seeds and totals by slot."""
        rows, texts = self.rows, []
        for row in range(len(rows.rows)):
            parts = [totals.get(slot) for slot in step.slots] if (step := rows.step(row)) else []
            texts.append(show(tuple(parts)) if any(part is not None for part in parts) else "")
        starts = {rows.row_of[slot]: show(seed) for slot, seed in seeds.items()}
        terms = tuple(map(tuple, self.terms))
        return Sweep(mode, title, starts, tuple(texts), terms, tuple(results), self.notes)


def uses_strong_zero(entry: Entry, vectors: Sequence[Array]) -> bool:
    """Whether a zero meets an infinity, with these vectors on the edges of an entry."""
    if not isinstance(entry.primitive, Elementwise):
        return False
    for partial, vector, tracked in zip(entry.primitive.partials, vectors, entry.tracked):
        if not tracked or vector is None:
            continue
        is_finite = _is_finite(vector)
        if is_finite and np.count_nonzero(vector) == vector.size:
            continue
        slope = partial(entry.out, *entry.args)  # type: ignore[misc]
        if not (is_finite and _is_finite(slope)) and np.any(zero_meets_infinity(vector, slope)):
            return True
    return False


def _is_finite(value: Array) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    finite = np.isfinite(value)
    return np.count_nonzero(finite) == finite.size  # far quicker than `all` on a small array


class _WatchedBackward(Backward):
    """The reference pass, which also keeps each row's adjoint and each edge's term."""

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows.record.tape, [])
        self.rows, self.log = rows, _PassLog(rows)
        self.adjoints: dict[int, Any] = {}
        self._row: int | None = None
        self._is_single = False
        self._pending: dict[int, Array] = {}  # the sum of the shares that a fold has handed to each slot

    def step(self, slot: int, entry: Entry) -> None:
        rows = self.rows
        if (row := rows.row_of.get(slot)) is None:  # it leads nowhere
            return
        if row != self._row:
            self._close_row()
            step = rows.step(row)
            self._row, self._is_single = row, step is not None and len(step.parents) <= WIDE
        if (g := self.cotangents.get(slot)) is not None:
            if len(rows.groups[row]) == 1:
                self.adjoints[slot] = summarise(conjugate(g))
            self.log.check(slot, entry, [g] * len(entry.parents))
        super().step(slot, entry)

    def add(self, slot: int, share: Array, owned: bool = False) -> None:
        row = self.rows.row_of[slot]
        if self._row not in (None, row) and (self._is_single or len(self.rows.groups[row]) == 1):
            space = self.tape.space(slot)
            total = self._pending[slot] if slot in self._pending else space.zeros()
            is_update = type(share) is Update
            self._pending[slot] = (
                share.add_into(total) if is_update else np.asarray(total + space.gather(share))
            )
        super().add(slot, share, owned)
        if self._is_single:
            self._close_row()

    def _close_row(self) -> None:
        if self._row is None:
            return
        edges, terms = self.rows.rows[self._row].edges, self.log.terms[self._row]
        for slot, product in self._pending.items():
            free = [
                k for k, edge in enumerate(edges) if edge.parent == self.rows.row_of[slot] and not terms[k]
            ]
            if free:
                terms[free[0]] = Term(show(conjugate(product)), show(conjugate(self.cotangents[slot])))
        self._pending = {}


def differentiated(record: RecordedCall) -> str:
    """The name of the scalar whose derivatives the adjoints are."""
    if len(record.outputs) != 1:
        return f"sum({record.name})"
    ((name, slot),) = record.outputs
    return name if slot is None or not record.tape.space(slot).ndim else f"sum({name})"


def reverse_sweep(rows: Rows) -> Sweep:
    """The adjoints, from an adjoint of ones for each part of the result."""
    record, backward = rows.record, _WatchedBackward(rows)
    seeds = [(slot, record.tape.space(slot).ones()) for _, slot in record.outputs if slot is not None]
    backward.run(seeds)
    name, limits = differentiated(record), record.limits.gradients()
    results = [
        (f"∂{name}/∂{wrt}", show(limits[slot] if limits else backward.adjoints.get(slot)))
        for slot, wrt in enumerate(record.inputs)
        if rows.step(rows.row_of[slot])
    ]
    starts: dict[int, Array] = defaultdict(float)
    for slot, g in seeds:
        starts[slot] = starts[slot] + g
    return backward.log.sweep("reverse", f"∂{name}/∂·", starts, backward.adjoints, results)


def directions(rows: Rows) -> tuple[list[tuple[str, int, Array]], int]:
    """The name, input slot and tangent of each forward pass to show, and how many there are in all."""
    record = rows.record
    spaces = [record.tape.space(slot) for slot in range(len(record.inputs))]
    by_element = sum(space.size for space in spaces) <= _MOST_PASSES
    found = [
        (name + suffix, slot, tangent)
        for slot, (name, space) in enumerate(zip(record.inputs[:_MOST_PASSES], spaces))
        for suffix, tangent in _basis(space, by_element)
    ]
    most = max(1, _FORWARD_BUDGET // (record.tape.operations + 1))
    return found[:most], len(found) + len(spaces[_MOST_PASSES:])


def _basis(space: Space, by_element: bool) -> Iterator[tuple[str, Array]]:
    if not (by_element and space.ndim and space.size):
        yield " along ones" * bool(space.ndim), space.ones()
        return
    for index in np.ndindex(space.shape):
        tangent = space.zeros()
        tangent[index] = 1
        yield f"[{', '.join(map(str, index))}]", tangent


def forward_sweep(rows: Rows, wrt: str, source: int, seed: Array) -> Sweep:
    """The tangents, from the tangent of one input."""
    record, log = rows.record, _PassLog(rows)

    def watch(slot: int, entry: Entry, tangents: Sequence[Array]) -> None:
        if (row := rows.row_of.get(slot)) is None:  # it leads nowhere
            return
        log.check(slot, entry, tangents)
        if (step := rows.step(row)) and len(tangents) <= WIDE:
            spaces = [record.tape.space(part) for part in step.slots]
            log.terms[row] = list(_forward_terms(entry, tangents, spaces))

    shown = [slot for row in range(len(rows.rows)) if (step := rows.step(row)) for slot in step.slots]
    outputs = record.outputs[:_MOST_PASSES]
    targets = [*shown, *[slot for _, slot in outputs]]
    totals = dict(zip(targets, push_along(record.tape, {source: seed}, targets, watch)))
    found = record.limits.tangents(source, seed) or [totals[slot] for _, slot in outputs]
    results = [(f"∂{name}/∂{wrt}", show(tangent)) for (name, _), tangent in zip(outputs, found)]
    return log.sweep("forward", f"∂·/∂{wrt}", {source: seed}, totals, results)


def _forward_terms(entry: Entry, tangents: Sequence[Array], spaces: list[Space]) -> Iterator[Term | None]:
    """What each operand's tangent adds to the result's: the rule, applied to that tangent alone."""
    assert entry.primitive is not None
    totals = [space.zeros() for space in spaces]
    for position, tangent in enumerate(tangents):
        if not entry.tracked[position]:
            continue
        if tangent is None:
            yield None
            continue
        alone = [tangent.copy() if k == position else None for k in range(len(tangents))]
        out = entry.primitive.jvp(alone, entry.out, entry.args, entry.options)
        pairs = zip(spaces, out if type(entry.space) is int else [out])
        parts = [s.zeros() if part is None or not s.inexact else s.spread(part) for s, part in pairs]
        totals = [total + part for total, part in zip(totals, parts)]
        yield Term(show(tuple(parts)), show(tuple(totals)))
