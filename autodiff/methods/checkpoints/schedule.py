"""The binomial schedule of Griewank and Walther: where to keep states, so that fewest steps are repeated.

With `s` states kept at a time, the first among them, and no step advanced over more than `r` times, at
most C(s + r, s) steps can be reversed.
"""

from math import comb


def next_snapshot(steps: int, snapshots: int) -> int:
    """How far to advance from a kept state, to reverse the `steps` (two or more) that follow it.

    `snapshots` counts that state too. The steps beyond the answer are reversed with one snapshot fewer,
    and those before it have then been advanced over once.
    """
    if snapshots == 1:
        return steps - 1
    repeats = 1
    while comb(snapshots + repeats, snapshots) < steps:
        repeats += 1
    most_before = comb(snapshots + repeats - 1, snapshots)
    fewest_beyond = comb(snapshots + repeats - 2, snapshots - 1)
    return min(most_before, steps - fewest_beyond)


def stops(start: int, end: int, snapshots: int) -> set[int]:
    """The steps whose states to keep, on the way from the kept state `start` to the step ``end - 1``."""
    kept = set()
    while end - start > 1:
        start += next_snapshot(end - start, snapshots)
        snapshots -= 1
        kept.add(start)
    return kept - {end - 1}  # that step is recorded at once, and its state is not needed again
