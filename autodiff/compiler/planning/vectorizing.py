"""A loop over elements becomes statements on arrays, if no turn waits for another, except to add to a total.

Each turn's scalars have buffers of their own. Those of one statement are packed into one array.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import numpy as np

from autodiff.compiler.operations import Buffer, Call, Ref, Statement
from autodiff.compiler.planning.rolling import Loop

_FEWEST_TURNS = 32
Turns = Sequence[Sequence[Statement]]
Places = dict[Buffer, Ref]


class _Stays(Exception):
    """These turns must stay a loop."""


def vectorize(
    items: Sequence[Statement | Call | Loop], uses: Counter[Buffer], ends: set[Buffer]
) -> Iterator[Any]:
    """The same steps, with fewer loops. The buffers in `ends` must keep their places."""
    packed: Places = {}
    for item in items:
        item = _moved(item, packed) if packed else item
        if (
            not isinstance(item, Loop)
            or len(item.turns) < _FEWEST_TURNS
            or any(s.shape for s in item.turns[0])
        ):
            yield item
            continue
        turns, count = item.turns, len(item.turns)
        # The first and the last turn often read from somewhere else than the others do.
        for first, stop in ((0, count), (1, count), (0, count - 1), (1, count - 1)):
            try:
                _on_arrays(turns[:first], turns[first : first + 3], uses, ends)  # most loops fail at once
                statements, places = _on_arrays(turns[:first], turns[first:stop], uses, ends)
            except _Stays:
                continue
            packed |= places
            yield from [_moved(s, places) for turn in turns[:first] for s in turn]
            yield from statements
            yield from [_moved(s, places) for turn in turns[stop:] for s in turn]
            break
        else:
            yield item


def _moved(item: Any, places: Places) -> Any:
    def move(ref: Ref | None) -> Ref | None:
        if ref is None or ref.buffer not in places:
            return ref
        return Ref(*places[ref.buffer][:2], ref.shape, (0,) * len(ref.shape))

    def all_of(refs: Sequence[Ref | None]) -> tuple:
        return tuple(map(move, refs))

    if isinstance(item, Loop):
        return Loop([[_moved(statement, places) for statement in turn] for turn in item.turns])
    if isinstance(item, Call):
        return Call(item.instruction, all_of(item.operands), all_of(item.results))
    return item._replace(refs=all_of(item.refs))


def _on_arrays(
    head: Turns, turns: Turns, uses: Counter[Buffer], ends: set[Buffer]
) -> tuple[list[Statement], Places]:
    """Statements that do all of `turns`, which come after `head`, and the new places of their scalars."""
    body, chain = turns[0], _running_total(turns, uses)
    backward = (
        sum(np.sign(b.offset - a.offset) for s, t in zip(body, turns[1]) for a, b in zip(s.refs, t.refs)) < 0
    )
    read_first = {ref.buffer for statement in body for ref in statement.refs[1:]}
    places: Places = {}
    writers: dict[Buffer, int] = {}
    for position, statement in enumerate(body):
        buffers = [turn[position].refs[0].buffer for turn in turns]
        if statement.mode == "=" and position not in chain and buffers[0] is not buffers[1]:
            buffers[:0] = [
                turn[position].refs[0].buffer for turn in head if turn[position].refs[0].buffer in read_first
            ]
            if any(b.size != 1 or b in ends or b in places for b in buffers) or len(set(buffers)) < len(
                buffers
            ):
                raise _Stays
            pack = Buffer(buffers[0].dtype, len(buffers))
            places |= {
                buffer: Ref(pack, k, (), ()) for k, buffer in enumerate(buffers[:: -1 if backward else 1])
            }
            writers[pack] = position
    overwritten = {statement.refs[0].buffer for turn in turns for statement in turn} & places.keys()
    if any(ref.buffer in overwritten for turn in head for statement in turn for ref in statement.refs):
        raise _Stays

    def across(position: int, operand: int) -> Ref:
        """One operand in all the turns, as an array."""
        refs = [places.get(ref.buffer, ref) for ref in [turn[position].refs[operand] for turn in turns]]
        refs = refs[::-1] if backward else refs
        (buffer, start, _, _), step = refs[0], refs[1].offset - refs[0].offset
        if any(ref.buffer is not buffer or ref.offset != start + k * step for k, ref in enumerate(refs)):
            raise _Stays
        return Ref(buffer, start, (len(refs),), (step,))

    statements = {
        position: Statement(name, mode, tuple([across(position, k) for k in range(len(refs))]))
        for position, (name, mode, refs) in enumerate(body)
        if position not in chain
    }
    adding: list[Statement] = []
    if chain:
        total, (position, operand) = turns[-1][max(chain)].refs[0], min(chain.items())
        adding.append(_moved(Statement("copy", "=", (total, body[position].refs[operand])), places))
        for position, operand in chain.items():
            name = "negative" if body[position].name == "subtract" else "copy"
            statements[position] = Statement(
                name, "+=", (total.broadcast((len(turns),)), across(position, 3 - operand))
            )
    zero, guards = Ref.of(np.zeros(())), []
    for position, (name, mode, refs) in list(statements.items()):
        if mode == "guard":  # count the turns that would have failed
            strays = Ref.new((), zero.buffer.dtype)
            statements[position] = Statement("not_equal", "+=", (strays.broadcast((len(turns),)), *refs))
            adding.append(Statement("copy", "=", (strays, zero)))
            guards.append(Statement(name, mode, (strays, zero)))
    return [*adding, *map(_without_repeats, _in_order(statements, writers, backward)), *guards], places


def _without_repeats(statement: Statement) -> Statement:
    """A sum of one number many times over as a product."""
    name, mode, refs = statement
    if mode != "+=" or name not in ("copy", "negative") or any(any(ref.strides) for ref in refs):
        return statement
    count = Ref.of(np.array(statement.volume * (1.0 if name == "copy" else -1.0)))
    return Statement("multiply", mode, (*[ref.select([]) for ref in refs], count))


def _running_total(turns: Turns, uses: Counter[Buffer]) -> dict[int, int]:
    """The statements that add to a total which no one else sees, each with its place among their refs."""
    for last, end in enumerate(turns[0]):
        chain, total = {}, end.refs[0]
        for position, (name, mode, refs) in enumerate(turns[1][: last + 1]):
            if (
                mode == "="
                and total in refs[1 : {"add": 3, "subtract": 2}.get(name, 1)]
                and total.buffer.dtype == float
            ):
                chain[position], total = refs.index(total, 1), refs[0]
        if last in chain:
            links = [(turn[position].refs, operand) for turn in turns for position, operand in chain.items()]
            if all(
                now[k] == before[0] and uses[before[0].buffer] == 2
                for (before, _), (now, k) in pairwise(links)
            ):
                return chain
    return {}


def _in_order(
    statements: dict[int, Statement], writers: dict[Buffer, int], backward: bool
) -> list[Statement]:
    """Each statement after those that it reads, in its own turn or in the one before."""
    modes: dict[Buffer, list[str]] = {}
    for _, mode, (target, *_) in statements.values():
        modes.setdefault(target.buffer, []).append(mode)
        if mode == "=" and not target.strides[0]:
            raise _Stays
    if any(own != ["="] and set(own) != {"+="} for own in modes.values()):
        raise _Stays
    needs: dict[int, list[int]] = {position: [] for position in sorted(statements)}
    for position, statement in statements.items():
        for ref in [ref for ref in statement.refs[1:] if ref.buffer in modes]:
            if ref.buffer not in writers:
                raise _Stays
            writer = writers[ref.buffer]
            own = statements[writer].refs[0]
            lag = (own.offset - ref.offset) * (-1 if backward else 1)
            if ref.strides != own.strides or not (lag == 1 or (lag == 0 and writer < position)):
                raise _Stays
            needs[position].append(writer)
    try:
        return [statements[position] for position in TopologicalSorter(needs).static_order()]
    except CycleError:
        raise _Stays from None
