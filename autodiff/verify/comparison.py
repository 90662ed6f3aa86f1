"""Claimed derivatives against measured slopes. With few inputs, that is done entry by entry."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autodiff.core.spaces import Array
from autodiff.methods.workers import Shared
from autodiff.verify.claims import Claim, LinearMap
from autodiff.verify.findings import TROUBLES, ArrayVerdict, Entry, Finding
from autodiff.verify.judgement import FAIL, INCONCLUSIVE, PASS, Tolerances, judge, worst_of
from autodiff.verify.progress import Progress
from autodiff.verify.readings import Slope
from autodiff.verify.sampled import Sampled
from autodiff.verify.slopes import measure

MOST_INPUTS, MOST_OUTPUTS, SHOWN, _MIXES = 64, 64, 5, 3
Rows = np.ndarray | None
"""The gradient of each watched output, which only a pullback gives."""


def random_weights(random: np.random.Generator, size: int) -> np.ndarray:
    """Signed weights, none of them so small that it hides its entry."""
    return random.choice([-1.0, 1.0], size) * random.uniform(0.5, 1.0, size)


def restricted(direction: np.ndarray, places: np.ndarray | slice | int) -> np.ndarray:
    """The direction in which only these inputs move."""
    part = np.zeros(len(direction))
    part[places] = direction[places]
    return part


@dataclass(frozen=True)
class Runner:
    """Runs measurements, here or on an executor's workers, and counts their calls of the function."""

    executor: Executor | None
    progress: Progress

    def __call__(
        self, task: Callable[..., tuple[Any, int]], sampled: Sampled, lines: Sequence[Any]
    ) -> list[Any]:
        results: Iterable[tuple[Any, int]]
        if self.executor is None or not lines:
            results = list(self.progress((task(sampled, line) for line in lines), len(lines)))
        else:
            with Shared(self.executor, sampled) as shared:
                futures = [shared.submit(task, line) for line in lines]
                results = list(self.progress((future.result() for future in futures), len(lines)))
        sampled.calls += sum(count for _, count in results)
        return [result for result, _ in results]


class Comparison(ABC):
    """The slopes of one function, measured once, against which any number of claims can be judged.

    Attributes
    ----------
    slopes : for each line through the point, those of the watched outputs
    reaches : for each line, the size of the input in steps
    faulty : the inputs that were found to fail by themselves, where many move together
    """

    slopes: list[list[Slope]]
    reaches: np.ndarray

    def __init__(self, sampled: Sampled, random: np.random.Generator) -> None:
        self.sampled, self.random, self.tolerances = sampled, random, Tolerances.for_precision(sampled.eps)
        outputs, self.faulty = sampled.outputs, list[int]()
        if outputs.size > MOST_OUTPUTS and sampled.mixing is None:
            mixes = [random_weights(random, outputs.size) for _ in range(_MIXES)]
            # One mix weighs the outputs alike, so that small ones are not lost beside large ones.
            mixes[0] /= outputs.magnitudes(at_least_typical=True)
            sampled.mixing = np.array([outputs.rounded(mix) for mix in mixes])
        self.cotangents = np.eye(outputs.size) if sampled.mixing is None else sampled.mixing

    @abstractmethod
    def measure(self, run: Runner) -> None:
        """Find the slopes."""

    @abstractmethod
    def judge(self, check: str, claim: Claim) -> Finding:
        """Compare a pushforward or a pullback with the slopes."""

    @property
    def zero_level(self) -> float:
        """How large a derivative can be and still not be told from zero, where some cannot."""
        slopes = [slope for column in self.slopes for slope in column if abs(slope.value) <= slope.bound]
        return max([slope.bound for slope in slopes if slope.trouble in ("", "noise")], default=0.0)

    def is_blind(self, in_any_output: bool) -> bool:
        """Whether a slope of zero would pass along some line, for all the outputs or for any."""
        largest = np.max([[slope.least_size for slope in column] for column in self.slopes], axis=0)
        passes = [
            [
                judge(0.0, slope, float(size), self.tolerances)[0] == PASS
                for slope, size in zip(column, largest)
            ]
            for column in self.slopes
        ]
        return any(map(any if in_any_output else all, passes))

    def failures_alone(self, coordinate: int, claims: np.ndarray, most_windows: int = 40) -> list[Entry]:
        """The watched outputs whose claims fail when this input is moved alone."""
        slopes = measure(self.sampled.along_axis(coordinate), most_windows)
        entries = self._entries(self.sampled.inputs.label(coordinate, "x"), claims, slopes)
        return [entry for entry in entries if entry.verdict == FAIL]

    def failures_in_rows(self, coordinate: int, rows: np.ndarray, claims: np.ndarray) -> list[Entry]:
        """The same for chosen outputs, whether or not they are watched."""
        own, entries = self.sampled.fresh(), []
        own.mixing = np.array([np.eye(1, own.outputs.size, row)[0] for row in rows])
        for row, slope in zip(rows, measure(own.along_axis(coordinate), 12)):
            labels = own.outputs.label(row, "out"), own.inputs.label(coordinate, "x")
            claim = float(claims[row])
            entries.append(Entry(*labels, claim, slope, *judge(claim, slope, 0.0, self.tolerances)))
        self.sampled.calls += own.calls
        return [entry for entry in entries if entry.verdict == FAIL]

    def read(self, claim: Claim) -> tuple[LinearMap, Rows]:
        """A claim as a map from directions to slopes, and its rows."""
        if claim.is_forward:
            return lambda direction: self.sampled.watched(claim(direction)), None
        rows = np.array([claim(u) for u in self.cotangents])
        return lambda direction: rows @ direction, rows

    def _on_array(self, leaf: int, finding: Finding) -> ArrayVerdict:
        """A finding on all of one array's derivatives, as the verdict on that array."""
        inputs, precision = self.sampled.inputs, finding.precision
        caught = None if precision is None else self.tolerances.caught(precision)
        name, shape = inputs.leaf_label(leaf, "x"), inputs.shape(leaf)
        return ArrayVerdict(name, shape, finding.verdict, precision, caught, caught)

    def _entries(
        self,
        label: str,
        claims: np.ndarray,
        slopes: Sequence[Slope],
        largest: Array = 0.0,
        shares: Array = 1.0,
    ) -> list[Entry]:
        """The verdict on each watched output, along one line."""
        entries = []
        for row, (claim, size, share) in enumerate(np.broadcast(claims, largest, shares)):
            verdict, precision = judge(float(claim), slopes[row], float(size), self.tolerances, float(share))
            entries.append(
                Entry(self.sampled.label(row), label, float(claim), slopes[row], verdict, precision)
            )
        return entries


def _measure_axis(sampled: Sampled, coordinate: int) -> tuple[list[Slope], int]:
    own = sampled.fresh()
    return measure(own.along_axis(coordinate)), own.calls


class EntryByEntry(Comparison):
    """Moves each input alone. At first order, each array is judged at its own scale."""

    def __init__(self, sampled: Sampled, random: np.random.Generator, order: int) -> None:
        super().__init__(sampled, random)
        self.order = order

    def measure(self, run: Runner) -> None:
        inputs = self.sampled.inputs
        self.reaches = inputs.magnitudes(at_least_typical=False)
        self.slopes = run(_measure_axis, self.sampled, range(inputs.size))

    def judge(self, check: str, claim: Claim) -> Finding:
        inputs, outputs, along = self.sampled.inputs, self.sampled.outputs, self.read(claim)[0]
        sure = np.array([[slope.least_size for slope in column] for column in self.slopes])
        axes, columns, arrays = np.eye(inputs.size), list[list[Entry]](), []
        for leaf in inputs.arrays():
            span, peers = inputs.span(leaf), sure
            if self.order == 1:  # an array with no slope of its own is judged beside the others
                own = sure * inputs.embedded(leaf, np.ones(1))[:, None]
                peers = np.where(own.any(axis=0), own, sure)
            largest = peers.max(axis=0)
            # The most that an output changes when any one input changes by its own size.
            effect = np.max(peers / np.where(largest > 0, largest, 1.0) * self.reaches[:, None], axis=0)
            for k in range(span.start, span.stop):
                shares = np.minimum(effect, self.reaches[k]) / self.reaches[k]
                columns.append(
                    self._entries(inputs.label(k, "x"), along(axes[k]), self.slopes[k], largest, shares)
                )
            part = finding_of(check, [entry for column in columns[span] for entry in column], "")
            arrays.append(self._on_array(leaf, part))
        finding = finding_of(check, [entry for column in columns for entry in column], "entry by entry")
        finding = replace(finding, arrays=tuple(arrays))
        if outputs.size == 1 or self.sampled.mixing is not None:
            return finding
        wrong = np.nonzero([[entry.verdict == FAIL for entry in column] for column in columns])
        return replace(finding, rows=outputs.places(wrong[1], "out"), columns=inputs.places(wrong[0], "x"))


def worst_first(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    """The few that a report shows. Single inputs come before directions, whose labels are bracketed."""
    return tuple(sorted(entries, key=lambda entry: (entry.input[0] == "(", -entry.precision))[:SHOWN])


def finding_of(check: str, entries: Sequence[Entry], how: str) -> Finding:
    """The worst verdict among some entries, with those that earned it."""
    verdict = worst_of({entry.verdict for entry in entries})
    chosen = [entry for entry in entries if entry.verdict == verdict]
    worst = worst_first(chosen)
    if verdict == PASS:
        return Finding(check, PASS, f"Compared {how}.", "", worst[0].precision, worst)
    count = f"{len(chosen)} of {len(entries)} derivatives, compared {how},"
    if verdict == FAIL:
        return Finding(check, FAIL, f"{count} are off by far more than the error bound.", entries=worst)
    trouble = next((entry.slope.trouble for entry in worst if entry.slope.trouble), "")
    cause, advice = TROUBLES[trouble or ("noise" if worst[0].slope.rivals else "")]
    reason = f"{count} could not be confirmed, because of {cause}."
    return Finding(check, INCONCLUSIVE, reason, advice, entries=worst)
