"""Rolling repeated stretches of statements back into loops.

A Python loop leaves the same statements again and again, on different buffers. So a loop here is its
turns, and native code reads the addresses for each turn from a table.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from math import prod
from typing import NamedTuple

from autodiff.compiler.operations import Call, Statement

_LONGEST_BODY, _FEWEST_TURNS, _PERIODS_TRIED = 800, 4, 24
_MANY_TURNS = 32  # from which it is worth giving up one, to begin the others at a better place
_LARGEST = 1 << 17  # elements; a statement this large gains more from threads than from rolling
_LONGEST_PIECE, _LARGEST_IN_PIECE = 200, 4096  # beyond these, inner loops and tiles gain more


class Loop(NamedTuple):
    """Turns whose statements match one for one, and share memory among themselves in the same way."""

    turns: list[Sequence[Statement]]


def roll_loops(steps: Sequence[Statement | Call]) -> list[Statement | Call | Loop]:
    """The same steps, with each stretch that repeats made a Loop.

    A call in the body of a loop parts its turns. Its pieces become Loops of one turn, which share a kernel.
    """
    parts = groupby(steps, lambda s: type(s) is Statement and s.volume < _LARGEST)
    stretches: list[tuple[bool, list]] = [(is_rollable, list(group)) for is_rollable, group in parts]
    letters: dict[tuple, str] = {}
    texts = [_spell(stretch, letters) if is_rollable else "" for is_rollable, stretch in stretches]
    occurrences = Counter(texts)
    rolled: list[Statement | Call | Loop] = []
    for (is_rollable, stretch), text in zip(stretches, texts):
        if not is_rollable:
            rolled += stretch
        elif occurrences[text] >= _FEWEST_TURNS and _is_piece(stretch):
            rolled.append(Loop([stretch]))
        else:
            rolled += _roll_stretch(stretch, text)
    return rolled


def _spell(statements: Sequence[Statement], letters: dict[tuple, str]) -> str:
    """A character for each kind of statement, so that finding repeats is a search in a string."""
    kinds = ((s.name, s.mode, s.shape, *[(r.strides, r.buffer.dtype) for r in s.refs]) for s in statements)
    return "".join([letters.setdefault(kind, chr(len(letters))) for kind in kinds])


def _is_piece(statements: Sequence[Statement]) -> bool:
    largest = max(prod(statement.shape) for statement in statements)
    return 1 < len(statements) <= _LONGEST_PIECE and largest <= _LARGEST_IN_PIECE


def _roll_stretch(statements: Sequence[Statement], text: str) -> Iterator[Statement | Loop]:
    position = 0
    while position < len(text):
        period, count = _best_repeat(text, position)
        if count < _FEWEST_TURNS:
            yield statements[position]
            position += 1
            continue
        if count >= _MANY_TURNS and (
            shift := _best_start(statements[position + period : position + 3 * period])
        ):
            yield from statements[position : position + shift]
            position += shift
            count = _count_repeats(text, position, period)
        stop = position + period * count
        if stop - position <= _LONGEST_PIECE and statements[position].volume > _LARGEST_IN_PIECE:
            yield from statements[position:stop]  # a few turns on large arrays gain more from fusion
            position = stop
            continue
        for _, alike in groupby(
            (statements[k : k + period] for k in range(position, stop, period)), _sharing
        ):
            turns = list(alike)
            yield from [Loop(turns)] if len(turns) >= _FEWEST_TURNS else [s for turn in turns for s in turn]
        position = stop


def _best_start(two_turns: Sequence[Statement]) -> int:
    """Where in its body a loop should begin, so that each turn leaves the least for the next."""
    period, last_use = len(two_turns) // 2, {r.buffer: k for k, s in enumerate(two_turns) for r in s.refs}
    crossing, seen = [0] * period, set()
    for position, (_, mode, (target, *_)) in enumerate(two_turns[:period]):
        if mode == "=" and target.buffer not in seen:
            seen.add(target.buffer)
            for cut in range(position + 1, last_use[target.buffer] + 1):
                crossing[cut % period] += target.buffer.size
    return crossing.index(min(crossing))


def _best_repeat(text: str, start: int) -> tuple[int, int]:
    """The period and the count of the repeat that begins at `start` and reaches furthest."""
    best, opening, found = (1, 1), text[start : start + 6], start
    for _ in range(_PERIODS_TRIED):
        found = text.find(opening, found + 1, start + _LONGEST_BODY + len(opening))
        if found < 0:
            break
        period, reach = found - start, best[0] * best[1]
        if best[1] > 1 and period % best[0] == 0 and period < reach:
            continue  # a multiple of the best period ends where that does
        count = _count_repeats(text, start, period)
        if count >= _FEWEST_TURNS and period * count > reach:
            best = period, count
    return best


def _count_repeats(text: str, start: int, period: int) -> int:
    body, count = text[start : start + period], 1
    while text.startswith(body, start + count * period):
        count += 1
    return count


def _sharing(turn: Sequence[Statement]) -> list[int]:
    """Which refs of a turn meet in a buffer that it writes, and which of those at the same place."""
    written = {s.refs[0].buffer: k for k, s in enumerate(turn) if s.mode != "guard"}
    places: dict[tuple, int] = {}
    pattern: list[int] = []
    for statement in turn:
        for buffer, offset, _, _ in statement.refs:
            writer = written.get(buffer, -1)
            pattern += (writer, places.setdefault((buffer, offset), len(places)) if writer >= 0 else -1)
    return pattern
