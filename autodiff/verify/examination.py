"""The comparisons that decide on a claim: at the point, array by array, and nearby if the point is blind."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace

import numpy as np

from autodiff.verify.arrays import ArrayByArray
from autodiff.verify.claims import Claim, ClaimAt
from autodiff.verify.comparison import Comparison, EntryByEntry, Runner
from autodiff.verify.findings import Finding
from autodiff.verify.judgement import FAIL, INCONCLUSIVE, PASS, Tolerances
from autodiff.verify.sampled import Sampled

_DISTANCES = (0.03, 0.3)
_SMALL = 16  # with no more inputs, a function is no model, and only its own point counts
_BLIND = "Some derivatives are zero at the point, which may hide an error, so nearby points were checked."


class Examination:
    """Judges claims about one function.

    Attributes
    ----------
    comparison : the slopes at the point, entry by entry or with all the inputs moving together
    arrays : the same with one array moving at a time, measured only when it is needed
    """

    def __init__(
        self,
        sampled: Sampled,
        compare: Callable[[Sampled], Comparison],
        run: Runner,
        order: int,
        is_black_box: bool,
    ) -> None:
        self.comparison, self._compare = compare(sampled), compare
        self.arrays = ArrayByArray(self.comparison, run)
        self._order, self._is_black_box = order, is_black_box
        self._nearby: dict[float, Comparison | None] = {}

    def judge(
        self, check: str, claim_at: ClaimAt, claim: Claim, tolerances: Tolerances | None = None
    ) -> Finding:
        """`claim` is the derivative at the point, and `claim_at` gives it at others."""
        comparison = _held_to(self.comparison, tolerances)
        is_listed, is_model = isinstance(comparison, EntryByEntry), len(self.arrays.leaves) > 1

        def by_arrays() -> Finding:
            return self.arrays.judge(check, claim_at, claim, comparison.tolerances)

        if is_model and not is_listed and self._order == 1:
            finding = by_arrays()
            if finding.verdict == FAIL:
                return finding
            # Where the function is smooth, one line through all the inputs shows far smaller errors.
            whole = comparison.judge(check, claim)
            if whole.verdict != FAIL or not comparison.faulty:
                return finding
            inputs = comparison.sampled.inputs
            names = {inputs.leaf_label(inputs.locate(k)[0], "x") for k in comparison.faulty}
            return replace(whole, arrays=finding.arrays).blaming(names)

        finding = comparison.judge(check, claim)
        if (
            finding.verdict == INCONCLUSIVE
            and (is_model or not is_listed)
            and comparison.sampled.inputs.size > _SMALL
        ):
            retried = by_arrays()
            return finding if retried.verdict == INCONCLUSIVE and not is_model else retried
        if finding.verdict == PASS and (self._order == 1 or self._is_black_box):
            if comparison.is_blind(in_any_output=self._is_black_box):
                return self._look_nearby(finding, claim_at, claim, tolerances)
        return finding

    def _look_nearby(
        self, finding: Finding, claim_at: ClaimAt, claim: Claim, tolerances: Tolerances | None
    ) -> Finding:
        """The finding at a point that cannot tell some derivative from one that is always zero."""
        here = self.comparison
        size = here.sampled.inputs.size if claim.is_forward else here.sampled.outputs.size
        vector = np.cos(np.arange(size))
        image, is_checked = claim(vector), False
        for distance in _DISTANCES:
            if distance not in self._nearby:
                sampled = here.sampled.nearby(distance, here.random)
                self._nearby[distance] = self._compare(sampled) if sampled else None
            if not (there := self._nearby[distance]):
                continue
            other = claim_at(there.sampled)
            if image.any() and np.array_equal(other(vector), image):
                return finding  # it may have been computed beforehand, for the point alone
            found, is_checked = _held_to(there, tolerances).judge(finding.check, other), True
            if found.verdict == FAIL:
                where = f"The numbers are from a nearby point, up to {distance:.0%} away."
                return replace(found, reason=f"{found.reason} {_BLIND} {where}", is_nearby=True)
            if found.verdict == PASS and (image.any() or other(vector).any()):
                break
        return replace(finding, reason=f"{finding.reason} {_BLIND}") if is_checked else finding


def _held_to(comparison: Comparison, tolerances: Tolerances | None) -> Comparison:
    if tolerances is None:
        return comparison
    other = copy(comparison)
    other.tolerances = tolerances
    return other
