"""Claimed derivatives against measured slopes. With few inputs, that is done entry by entry."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

from autodiff.methods.workers import Shared
from autodiff.verify.claims import Claim, Forward
from autodiff.verify.judgement import FAIL, INCONCLUSIVE, PASS, Standard, judge
from autodiff.verify.progress import Progress
from autodiff.verify.readings import Slope
from autodiff.verify.report import TROUBLES, Entry, Finding
from autodiff.verify.sampled import Sampled
from autodiff.verify.slopes import measure

MOST_INPUTS, MOST_OUTPUTS, SHOWN, _MIXES = 64, 64, 5, 3
Rows = np.ndarray | None
"""The gradient of each watched output, which only a pullback gives."""


def random_weights(random: np.random.Generator, size: int) -> np.ndarray:
    """Signed weights, none of them so small that it hides its entry."""
    return random.choice([-1.0, 1.0], size) * random.uniform(0.5, 1.0, size)


class Comparison(ABC):
    """The slopes of one function, measured once, against which any number of claims can be judged.

    Attributes
    ----------
    slopes : for each line through the point, those of the watched outputs
    reaches : for each line, the size of the input in steps
    """

    slopes: list[list[Slope]]
    reaches: np.ndarray

    def __init__(self, sampled: Sampled, random: np.random.Generator) -> None:
        self.sampled, self.random, self.standard = sampled, random, Standard.for_precision(sampled.eps)
        outputs = sampled.outputs
        if outputs.size > MOST_OUTPUTS:
            mixes = [random_weights(random, outputs.size) for _ in range(_MIXES)]
            # One mix weighs the outputs alike, so that small ones are not lost beside large ones.
            mixes[0] /= outputs.magnitudes(at_least_typical=True)
            sampled.mixing = np.array([outputs.rounded(mix) for mix in mixes])
        self.cotangents = np.eye(outputs.size) if sampled.mixing is None else sampled.mixing

    @abstractmethod
    def measure(self, executor: Executor | None, progress: Progress) -> None:
        """Find the slopes."""

    @abstractmethod
    def judge(self, check: str, claim: Claim) -> Finding:
        """Compare a pushforward or a pullback with the slopes."""

    @property
    def zero_level(self) -> float:
        """How large a derivative can be and still not be told from zero, where some cannot."""
        slopes = [slope for column in self.slopes for slope in column if abs(slope.value) <= slope.bound]
        return max([slope.bound for slope in slopes if slope.trouble in ("", "noise")], default=0.0)

    def _measure_each(
        self, task: Callable[..., Any], lines: Sequence[Any], executor: Executor | None, progress: Progress
    ) -> None:
        results: Iterable[tuple[list[Slope], int]]
        if executor is None:
            results = list(progress((task(self.sampled, line) for line in lines), len(lines)))
        else:
            with Shared(executor, self.sampled) as shared:
                futures = [shared.submit(task, line) for line in lines]
                results = list(progress((future.result() for future in futures), len(lines)))
        self.slopes = [slopes for slopes, _ in results]
        self.sampled.calls += sum(count for _, count in results)

    def _read(self, claim: Claim) -> tuple[Claim, Rows]:
        """A claim as a map from directions to slopes, and its rows."""
        if isinstance(claim, Forward):
            return lambda direction: self.sampled.watched(claim(direction)), None
        rows = np.array([claim(u) for u in self.cotangents])
        return lambda direction: rows @ direction, rows

    def _entries(
        self, label: str, claims: np.ndarray, slopes: Sequence[Slope], largest: Any = 0.0, shares: Any = 1.0
    ) -> list[Entry]:
        """The verdict on each watched output, along one line."""
        entries = []
        for row, (claim, size, share) in enumerate(np.broadcast(claims, largest, shares)):
            verdict, precision = judge(float(claim), slopes[row], float(size), self.standard, float(share))
            entries.append(
                Entry(self.sampled.label(row), label, float(claim), slopes[row], verdict, precision)
            )
        return entries


def _measure_axis(sampled: Sampled, coordinate: int) -> tuple[list[Slope], int]:
    own = sampled.fresh()
    return measure(own.along_axis(coordinate)), own.calls


class EntryByEntry(Comparison):
    """Moves each input alone."""

    def measure(self, executor: Executor | None, progress: Progress) -> None:
        inputs = self.sampled.inputs
        self.reaches = inputs.magnitudes(at_least_typical=False)
        self._measure_each(_measure_axis, range(inputs.size), executor, progress)

    def judge(self, check: str, claim: Claim) -> Finding:
        inputs, (along, _) = self.sampled.inputs, self._read(claim)
        sure = np.array([[slope.least_size for slope in column] for column in self.slopes])
        largest, entries = sure.max(axis=0), []
        # The most that an output changes when any one input changes by its own size.
        effect = np.max(sure / np.where(largest > 0, largest, 1.0) * self.reaches[:, None], axis=0)
        for k, (axis, slopes, reach) in enumerate(zip(np.eye(inputs.size), self.slopes, self.reaches)):
            shares = np.minimum(effect, reach) / reach
            entries += self._entries(inputs.label(k, "x"), along(axis), slopes, largest, shares)
        return summarise(check, entries, "entry by entry")


def summarise(check: str, entries: Sequence[Entry], how: str) -> Finding:
    """The worst verdict among some entries, with those that earned it. Single inputs come first."""
    verdicts = {entry.verdict for entry in entries}
    verdict = FAIL if FAIL in verdicts else INCONCLUSIVE if INCONCLUSIVE in verdicts else PASS
    chosen = [entry for entry in entries if entry.verdict == verdict]
    worst = tuple(sorted(chosen, key=lambda entry: (entry.input[0] == "(", -entry.precision))[:SHOWN])
    if verdict == PASS:
        return Finding(check, PASS, f"Compared {how}.", "", worst[0].precision, worst)
    count = f"{len(chosen)} of {len(entries)} derivatives, compared {how},"
    if verdict == FAIL:
        return Finding(check, FAIL, f"{count} are off by far more than the error bound.", entries=worst)
    trouble = next((entry.slope.trouble for entry in worst if entry.slope.trouble), "")
    cause, advice = TROUBLES[trouble or ("noise" if worst[0].slope.rivals else "")]
    reason = f"{count} could not be confirmed, because of {cause}."
    return Finding(check, INCONCLUSIVE, reason, advice, entries=worst)
