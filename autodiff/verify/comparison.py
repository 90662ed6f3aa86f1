"""Claimed derivatives against measured slopes: entry by entry, or along random directions."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

from autodiff.transforms.workers import Shared
from autodiff.verify.claims import Forward
from autodiff.verify.coordinates import Sampled
from autodiff.verify.judgement import FAIL, INCONCLUSIVE, PASS, Standard, judge
from autodiff.verify.readings import Slope
from autodiff.verify.report import ADVICE, Entry, Finding
from autodiff.verify.slopes import measure

MOST_INPUTS, MOST_OUTPUTS, _MIXES, _SHOWN = 64, 64, 3, 5
Claim = Callable[[np.ndarray], np.ndarray]
Progress = Callable[[Iterable[Any], int], Iterable[Any]]


def _measure_axis(sampled: Sampled, coordinate: int) -> tuple[list[Slope], int]:
    own = sampled.fresh()
    return measure(own.along_axis(coordinate)), own.calls


def _measure_direction(sampled: Sampled, direction: np.ndarray, windows: int = 40) -> tuple[list[Slope], int]:
    own = sampled.fresh()
    return measure(own.along(direction), windows), own.calls


class Comparison:
    """The slopes of one function, measured once, against which any number of claims can be judged.

    Attributes
    ----------
    directions : None if each input was moved alone
    slopes : for each input or direction, those of the watched outputs
    """

    def __init__(
        self,
        sampled: Sampled,
        random: np.random.Generator,
        calls: int,
        executor: Executor | None,
        progress: Progress,
    ) -> None:
        self.sampled, self.random, self.standard = sampled, random, Standard.for_precision(sampled.eps)
        inputs, outputs = sampled.inputs, sampled.outputs
        if outputs.size > MOST_OUTPUTS:
            mixes = [self._random(outputs.size) for _ in range(_MIXES)]
            # One mix weighs the outputs alike, so that small ones are not lost beside large ones.
            mixes[0] /= outputs.magnitudes(at_least_typical=True)
            sampled.mixing = np.array([outputs.rounded(mix) for mix in mixes])
        self.cotangents = np.eye(outputs.size) if sampled.mixing is None else sampled.mixing

        self.directions: list[np.ndarray] | None = None
        tasks: list[tuple] = [(_measure_axis, coordinate) for coordinate in range(inputs.size)[:MOST_INPUTS]]
        if inputs.size > MOST_INPUTS:
            sizes = [inputs.magnitudes(at_least_typical=flag) for flag in (True, False)[: 1 + (calls > 200)]]
            self.directions = [inputs.rounded(self._random(inputs.size) * size) for size in sizes]
            tasks = [(_measure_direction, d, max(2, calls // len(sizes) // 17 - 1)) for d in self.directions]
        if executor is None:
            results = list(progress((task(sampled, *args) for task, *args in tasks), len(tasks)))
        else:
            with Shared(executor, sampled) as shared:
                futures = [shared.submit(*task) for task in tasks]
                results = list(progress((future.result() for future in futures), len(tasks)))
        self.slopes = [slopes for slopes, _ in results]
        sampled.calls += sum(count for _, count in results)

    def _random(self, size: int) -> np.ndarray:
        """Signed random weights, none of them so small that it hides its entry."""
        return self.random.choice([-1.0, 1.0], size) * self.random.uniform(0.5, 1.0, size)

    @property
    def zero_level(self) -> float:
        """How large a derivative can be and still not be told from zero, where some cannot."""
        slopes = [slope for column in self.slopes for slope in column if abs(slope.value) <= slope.bound]
        return max([slope.bound for slope in slopes if slope.trouble in ("", "noise")], default=0.0)

    def _entries(
        self, label: str, claims: np.ndarray, slopes: Sequence[Slope], largest: np.ndarray, shares: Any = 1.0
    ) -> list[Entry]:
        outputs = self.sampled.outputs
        return [
            Entry(
                outputs.label(row, "out")
                if self.sampled.mixing is None
                else f"(random mix {row} of the outputs)",
                label,
                float(claim),
                slope,
                *judge(float(claim), slope, float(size), self.standard, float(share)),
            )
            for row, (claim, slope, size, share) in enumerate(
                zip(claims, slopes, *np.broadcast_arrays(largest, shares), strict=True)
            )
        ]

    def judge(self, check: str, claim: Claim) -> Finding:
        """Compare a pushforward or a pullback with the slopes."""
        inputs = self.sampled.inputs
        rows = None if isinstance(claim, Forward) else np.array([claim(u) for u in self.cotangents])

        def along(direction: np.ndarray) -> np.ndarray:
            return self.sampled.watched(claim(direction)) if rows is None else rows @ direction

        if self.directions is None:
            sure = [
                [max(abs(s.value) - s.bound, 0.0) if s.bound < np.inf else 0.0 for s in c]
                for c in self.slopes
            ]
            largest, entries = np.max(sure, axis=0), []
            # The most that an output changes when any one input changes by its own size.
            sizes = inputs.magnitudes(at_least_typical=False)
            effect = np.max(np.array(sure) / np.where(largest > 0, largest, 1.0) * sizes[:, None], axis=0)
            for k, (axis, slopes) in enumerate(zip(np.eye(inputs.size), self.slopes, strict=True)):
                shares = np.minimum(effect, sizes[k]) / sizes[k]
                entries += self._entries(inputs.label(k, "x"), along(axis), slopes, largest, shares)
            return _summarise(check, entries, "entry by entry")

        entries = []
        for k, (direction, slopes) in enumerate(zip(self.directions, self.slopes, strict=True)):
            claims = along(direction)
            # A directional derivative is a sum, which may be small by chance where its terms are not.
            terms = np.zeros(len(claims)) if rows is None else np.hypot.reduce(rows * direction, axis=1)
            found = self._entries(f"(random direction {k})", claims, slopes, terms)
            narrowed = self._narrow(direction, along, claims, slopes, terms)
            entries += narrowed + found
            if narrowed:
                break
        return _summarise(check, entries, "along random directions")

    def _excess(self, claims: np.ndarray, slopes: Sequence[Slope], terms: np.ndarray) -> float:
        """The largest disagreement, in units of what the bound and rounding could explain."""
        rounding = 1e3 * self.standard.eps * terms
        errors = [
            min(
                abs(claim - value) / (3 * bound + slack + 1e-300)
                for value, bound in ((s.value, s.bound), *s.rivals)
            )
            for claim, s, slack in zip(claims, slopes, rounding, strict=True)
            if s.bound < np.inf
        ]
        return max(errors, default=0.0)

    def _narrow(
        self,
        direction: np.ndarray,
        along: Claim,
        claims: np.ndarray,
        slopes: Sequence[Slope],
        terms: np.ndarray,
    ) -> list[Entry]:
        """Bisect a direction that disagrees, down to a few entries that fail by themselves."""
        if self._excess(claims, slopes, terms) <= 3:
            return []
        sampled, found = self.sampled, []
        suspects = [(0, len(direction))]
        for _ in range(_SHOWN * len(direction).bit_length()):
            if not suspects:
                break
            start, stop = suspects.pop()
            if stop - start == 1:
                axis = np.zeros(len(direction))
                axis[start] = 1.0
                measured, calls = _measure_axis(sampled, start)
                sampled.calls += calls
                entries = self._entries(sampled.inputs.label(start, "x"), along(axis), measured, 0 * terms)
                found += [entry for entry in entries if entry.verdict == FAIL]
                if len(found) >= 3 or not found:
                    break
                continue
            halves = []
            for low, high in ((start, (start + stop) // 2), ((start + stop) // 2, stop)):
                part = np.zeros(len(direction))
                part[low:high] = direction[low:high]
                measured, calls = _measure_direction(sampled, part, 6)
                sampled.calls += calls
                halves.append((self._excess(along(part), measured, terms), (low, high)))
            suspects += [span for excess, span in sorted(halves) if excess > 1]
        return found


def _summarise(check: str, entries: Sequence[Entry], how: str) -> Finding:
    for verdict in (FAIL, INCONCLUSIVE):
        if chosen := [entry for entry in entries if entry.verdict == verdict]:
            worst = tuple(
                sorted(chosen, key=lambda entry: (entry.input[0] == "(", -entry.precision))[:_SHOWN]
            )
            count = f"{len(chosen)} of {len(entries)} derivatives, compared {how},"
            if verdict == FAIL:
                return Finding(
                    check, FAIL, f"{count} are off by far more than the error bound.", entries=worst
                )
            trouble = next((entry.slope.trouble for entry in worst if entry.slope.trouble), "")
            trouble = trouble or ("noise" if worst[0].slope.rivals else "")
            cause = {"kink": "a kink", "jump": "a jump", "noise": "noise", "domain": "the edge of the domain"}
            reason = f"{count} could not be confirmed, because of {cause.get(trouble, 'too weak a signal')}."
            return Finding(check, INCONCLUSIVE, reason, ADVICE[trouble], entries=worst)
    worst = tuple(sorted(entries, key=lambda entry: -entry.precision)[:_SHOWN])
    return Finding(check, PASS, f"Compared {how}.", "", worst[0].precision, worst)
