"""Finding where a derivative is wrong: one input of an array, or the rows and columns of a Jacobian."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from autodiff.verify.claims import LinearMap
from autodiff.verify.comparison import SHOWN, Comparison, random_weights, restricted
from autodiff.verify.findings import Entry, Finding
from autodiff.verify.judgement import FAIL
from autodiff.verify.ladders import Ladder, Target, noise_of
from autodiff.verify.slopes import Line

_MOST_HALVINGS = 200


def worst_input(
    line: Callable[[np.ndarray], Line], claims: LinearMap, direction: np.ndarray, known: Ladder
) -> int:
    """The input that is reached by halving a direction, and keeping the half that disagrees more."""
    places, step = np.flatnonzero(direction), known.readings[-1].step

    def disagreement(half: np.ndarray) -> float:
        probe = line(part := restricted(direction, half)).probe
        ahead, behind = probe(step)[1], probe(-step)[1]
        if ahead is None or behind is None:
            return 0.0
        return float(np.max(abs((ahead - behind) / (2 * step) - claims(part)) / known.noise))

    while len(places) > 1:
        places = max(np.array_split(places, 2), key=disagreement)
    return int(places[0])


def with_rows_and_columns(finding: Finding, comparison: Comparison, product: LinearMap) -> Finding:
    """A finding on a Jacobian, after a look at each of its rows along one direction.

    That is sharper than a look at a few mixes of the rows, so it may find a fault in a Jacobian that passed.
    """
    search = _Search(comparison, product)
    rows = search.wrong_rows(search.direction, np.arange(search.sampled.outputs.size))
    columns, is_complete = search.wrong_columns(rows)
    entries = search.entries(columns)
    comparison.sampled.calls += search.sampled.calls
    if not entries:
        return finding
    if finding.verdict != FAIL:
        reason = "Some rows, compared along a random direction, are off by far more than the error bound."
        finding = Finding(finding.check, FAIL, reason, arrays=finding.arrays)
    inputs = search.sampled.inputs
    return replace(
        finding.blaming({inputs.leaf_label(inputs.locate(column)[0], "x") for column in columns}),
        entries=tuple(entries),
        rows=search.sampled.outputs.places(rows, "out"),
        columns=inputs.places(list(columns), "x")._replace(is_complete=is_complete),
    )


class _Search:
    """Watches every output, however many there are, and never forms the matrix."""

    def __init__(self, comparison: Comparison, product: LinearMap) -> None:
        self.comparison, self.product, self.sampled = comparison, product, comparison.sampled.fresh()
        self.sampled.mixing = None
        sizes = self.sampled.inputs.magnitudes(at_least_typical=True)
        directions = [sizes * random_weights(comparison.random, len(sizes)) for _ in range(4)]
        self.direction, self.noise = directions[0], noise_of(self.sampled, directions[0])
        self.scale = np.max([abs(product(direction)) for direction in directions], axis=0)

    def wrong_rows(self, direction: np.ndarray, among: np.ndarray) -> np.ndarray:
        line, tolerances = self.sampled.along(direction), self.comparison.tolerances

        def probe(step: float) -> tuple[float, np.ndarray | None]:
            values = line.probe(step)[1]
            return step, None if values is None else values[among]

        ladder, slack = Ladder(self.noise[among]), tolerances.forgiven * self.scale[among]
        target = Target(
            self.product(direction)[among], np.full(len(among), np.inf), slack, tolerances.eps ** (1 / 3), 0.3
        )
        ladder.climb(replace(line, probe=probe, centre=line.centre[among]), target)
        return among[ladder.refutes(target)]

    def wrong_columns(self, rows: np.ndarray) -> tuple[dict[int, np.ndarray], bool]:
        """The wrong rows of each wrong column, and whether the search came to its end."""
        found, pending = {}, [(np.arange(len(self.direction)), rows)] if len(rows) else []
        for _ in range(_MOST_HALVINGS):
            if not pending:
                break
            places, rows = pending.pop()
            if len(places) == 1:
                found[int(places[0])] = rows
                continue
            for half in reversed(np.array_split(places, 2)):
                if len(wrong := self.wrong_rows(restricted(self.direction, half), rows)):
                    pending.append((half, wrong))
        return found, not pending

    def entries(self, columns: dict[int, np.ndarray]) -> list[Entry]:
        """A few of those entries, if they fail when their input is moved alone."""
        failed = []
        for column, rows in list(columns.items())[:SHOWN]:
            claims = self.product(np.eye(1, len(self.direction), column)[0])
            failed += self.comparison.failures_in_rows(column, rows[:2], claims)
        return failed[:SHOWN]
