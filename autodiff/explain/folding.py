"""Which steps of a long trace to show: the first two turns of each loop, and the last."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import accumulate, groupby

from autodiff.explain.annotated_tape import AnnotatedEntry

SHORT = 40
"""A trace of this many steps is shown whole."""

_MOST_SHOWN, _SHORTEST_FOLD, _MOST_INPUTS, _MOST_SPECIAL = 200, 4, 12, 6
_MOST_EDGES = 800  # which is what decides the size of a drawing


def fold(steps: Sequence[AnnotatedEntry], outputs: Collection[int]) -> list[range]:
    """The positions of the steps in each row. A row with more than one is a fold."""
    shown, most = set(range(len(steps))), _MOST_SHOWN
    while len(steps) > SHORT:
        shown = _worth_showing(steps, outputs, most)
        if most <= SHORT or sum(min(len(steps[k].parents), len(shown)) for k in shown) <= _MOST_EDGES:
            break
        most //= 2
    rows: list[range] = []
    start = 0
    for (is_shown, _), run in groupby((k in shown, not step.operation) for k, step in enumerate(steps)):
        stop = start + sum(1 for _ in run)
        if is_shown or stop - start < _SHORTEST_FOLD:
            rows += [range(k, k + 1) for k in range(start, stop)]
        else:
            rows.append(range(start, stop))
        start = stop
    return rows


def _worth_showing(steps: Sequence[AnnotatedEntry], outputs: Collection[int], most: int) -> set[int]:
    turns: Counter = Counter()
    early, last = [], {}
    for k, step in enumerate(steps):
        turns[step.site] += 1
        last[step.site] = k
        if turns[step.site] <= (2 if step.operation else _MOST_INPUTS):
            early.append(k)
    chosen = sorted({*early, *last.values()})
    # A gap too short to fold is shown too, so it counts towards the limit.
    costs = [min(after - k, _SHORTEST_FOLD) for k, after in zip(chosen, [*chosen[1:], len(steps)])]
    if sum(costs) > most:
        head, tail = _affordable(costs, most // 2), _affordable(costs[::-1], most // 2)
        chosen = chosen[:head] + chosen[-tail:]
    kinks = [k for k, step in enumerate(steps) if step.kink]
    ends = [k for k, step in enumerate(steps) if any(slot in outputs for slot in step.slots)]
    return {*chosen, *kinks[:_MOST_SPECIAL], *ends[-_MOST_SPECIAL:]}


def _affordable(costs: Sequence[int], rows: int) -> int:
    """How many of the first steps fit in so many rows."""
    return bisect_right(list(accumulate(costs)), rows)
