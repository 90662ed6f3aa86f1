"""Which steps of a long trace to show: the first two turns of each loop, and the last."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import groupby

from autodiff.explain.recording import Step

SHORT = 40
"""A trace of this many steps is shown whole."""

_MOST_SHOWN, _SHORTEST_FOLD, _MOST_INPUTS, _MOST_SPECIAL = 200, 4, 12, 6


def fold(steps: Sequence[Step], outputs: Collection[int]) -> list[range]:
    """The positions of the steps in each row. A row with more than one is a fold."""
    shown = _worth_showing(steps, outputs) if len(steps) > SHORT else set(range(len(steps)))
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


def _worth_showing(steps: Sequence[Step], outputs: Collection[int]) -> set[int]:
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
    if sum(costs) > _MOST_SHOWN:
        head, tail = _affordable(costs), _affordable(costs[::-1])
        chosen = chosen[:head] + chosen[-tail:]
    kinks = [k for k, step in enumerate(steps) if step.kink]
    ends = [k for k, step in enumerate(steps) if any(slot in outputs for slot in step.slots)]
    return {*chosen, *kinks[:_MOST_SPECIAL], *ends[-_MOST_SPECIAL:]}


def _affordable(costs: Sequence[int]) -> int:
    """How many of the first steps fit in half the rows."""
    total = 0
    for count, cost in enumerate(costs):
        total += cost
        if total > _MOST_SHOWN // 2:
            return count
    return len(costs)
