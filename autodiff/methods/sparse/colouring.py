"""Colouring: which columns, or rows, of a sparse matrix can share a pass.

Columns with no row in common get one colour, and one product with their sum shows them all. A dense row
would leave no two such columns, so the heaviest rows are set apart and found by rows instead.
"""

from typing import NamedTuple

import numpy as np

from autodiff.methods.sparse.loops import for_steps

ROWS, COLUMNS = 0, 1

Places = tuple[np.ndarray, np.ndarray]
"""The row and the column of each entry of a pattern."""


class Sweep(NamedTuple):
    """A set of passes in one direction.

    Attributes
    ----------
    axis : whether it is `ROWS` or `COLUMNS` that are coloured
    colours : one for each of those, or -1 for one that takes no part
    entries : which entries of the pattern these passes give
    """

    axis: int
    colours: np.ndarray
    entries: np.ndarray


def count_colours(*sweeps: Sweep) -> int:
    return sum(int(sweep.colours.max(initial=-1)) + 1 for sweep in sweeps)


def _first_fit(starts: np.ndarray, crossings: np.ndarray, width: int) -> np.ndarray:
    """Give each line the lowest colour that no line has where it crosses: in a row, if lines are columns.

    The colours at a crossing are the bits of one integer, so they are given out 62 at a time.
    """
    colours = np.full(len(starts) - 1, -1, np.int64)
    lowest, waiting = 0, True
    while waiting:
        used, waiting = np.zeros(width, np.int64), False
        for line in range(len(colours)):
            if colours[line] >= 0 or starts[line] == starts[line + 1]:
                continue
            taken, bit = 0, 0
            for place in range(starts[line], starts[line + 1]):
                taken |= used[crossings[place]]
            while taken >> bit & 1:
                bit += 1
            if bit == 62:
                waiting = True
                continue
            colours[line] = lowest + bit
            for place in range(starts[line], starts[line + 1]):
                used[crossings[place]] |= 1 << bit
        lowest += 62
    return colours


def colour(places: Places, shape: tuple[int, int], axis: int, chosen: np.ndarray | None = None) -> Sweep:
    """Colour the rows or the columns, heeding all the entries or only the `chosen` ones."""
    entries = np.arange(len(places[0])) if chosen is None else np.flatnonzero(chosen)
    lines, crossings = places[axis][entries], places[1 - axis][entries].astype(np.int64)
    starts = np.concatenate([[0], np.cumsum(np.bincount(lines, minlength=shape[axis]))])
    steps = 2 * len(entries) * (1 + np.bincount(crossings).max(initial=0) // 62)
    first_fit = for_steps(_first_fit, "i8[::1](i8[::1], i8[::1], i8)", steps)
    return Sweep(
        axis, first_fit(starts, crossings[np.argsort(lines, kind="stable")], shape[1 - axis]), entries
    )


def _heavy(lines: np.ndarray, size: int) -> np.ndarray:
    """Which lines to set apart. That costs up to a pass each, and the rest cost their greatest length."""
    lengths = np.bincount(lines, minlength=size)
    descending = np.append(np.sort(lengths)[::-1], 0)
    return lengths > descending[np.argmin(descending + np.arange(size + 1))]


def plan(places: Places, shape: tuple[int, int], preferred: int) -> list[Sweep]:
    """The sweeps with the fewest colours that we can find. A tie goes to the `preferred` axis."""
    axes = (preferred, 1 - preferred)
    longest = [np.bincount(places[1 - axis]).max(initial=0) for axis in (ROWS, COLUMNS)]
    # Each way: the fewest colours that it could need, and the entries to take along each axis.
    ways: list[tuple[int, dict[int, np.ndarray | None]]] = [(longest[axis], {axis: None}) for axis in axes]
    for axis in axes:
        apart = _heavy(places[axis], shape[axis])[places[axis]]
        if apart.any() and not apart.all():
            ways.append((1 + np.bincount(places[axis][~apart]).max(), {axis: apart, 1 - axis: ~apart}))
    best: list[Sweep] = []
    for fewest, way in sorted(ways, key=lambda way: way[0]):
        if not best or fewest < count_colours(*best):
            sweeps = [colour(places, shape, axis, chosen) for axis, chosen in way.items()]
            best = sweeps if not best or count_colours(*sweeps) < count_colours(*best) else best
    return best


def plan_symmetric(places: Places, shape: tuple[int, int]) -> list[Sweep]:
    """Sweeps by rows that give each entry or its mirror image: a heavy row is a heavy column as well."""
    heavy = _heavy(places[ROWS], shape[ROWS])
    apart = heavy[places[ROWS]]
    light = ~apart & ~heavy[places[COLUMNS]]
    split = [colour(places, shape, ROWS, apart), colour(places, shape, ROWS, light)]
    if not heavy.any() or count_colours(*split) <= np.bincount(places[ROWS]).max():
        return split
    return min([colour(places, shape, ROWS)], split, key=lambda sweeps: count_colours(*sweeps))
