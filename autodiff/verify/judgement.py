"""The verdict on one claimed derivative, from the measured slope and its bound."""

from collections.abc import Collection
from typing import NamedTuple

from autodiff.verify.readings import Slope

PASS, FAIL, INCONCLUSIVE = "pass", "fail", "inconclusive"


class Tolerances(NamedTuple):
    """What is asked of a derivative in one precision, each as a relative error.

    Attributes
    ----------
    useful : a pass needs the derivative confirmed to this
    forgiven : no failure is smaller than this, which a right formula may lose to rounding or to a solver
    negligible : beside the largest derivative of the same output, an error below this is of no account
    """

    useful: float
    forgiven: float
    negligible: float
    eps: float

    @classmethod
    def for_precision(cls, eps: float) -> "Tolerances":
        if eps < 1e-15:
            return cls(8e-6, 3e-6, 1e-11, eps)
        return cls(8e-3, 2e-3, 1e-4, eps) if eps < 1e-6 else cls(0.2, 0.05, 0.05, eps)

    @property
    def is_coarse(self) -> bool:
        return self.eps >= 1e-15

    def caught(self, precision: float) -> float:
        """The smallest relative error that would fail, where a right claim passes with this precision."""
        return 4 * precision + self.forgiven


def judge(
    claim: float, slope: Slope, largest: float, tolerances: Tolerances, share: float = 1.0
) -> tuple[str, float]:
    """The verdict, and the relative precision to which a pass confirms the claim.

    `largest` is the size of the largest derivative of the same output that is known for sure. Inputs may
    be in different units, so only a `share` of it can make an error negligible.
    """
    if slope.trouble in ("kink", "jump") or not slope.bound < float("inf"):
        return INCONCLUSIVE, float("inf")
    error, size = abs(claim - slope.value), abs(slope.value)
    # A sum of large terms leaves a right derivative with their rounding error, however small it is itself.
    rounding = 100 * tolerances.eps * max(largest, slope.scale)
    if all(
        abs(claim - value) > 3 * bound + tolerances.forgiven * abs(value) + rounding
        for value, bound in slope.readings
    ):
        return FAIL, error / max(size, abs(claim))

    doubt = error + slope.bound
    if size and doubt <= tolerances.useful * size:
        return PASS, doubt / size
    largest *= share
    if error <= 3 * slope.bound + 100 * tolerances.eps * max(largest, slope.scale):
        if largest and slope.bound <= tolerances.negligible * largest:
            return PASS, doubt / largest
        is_stationary = size <= slope.bound or size <= tolerances.negligible * slope.scale
        if is_stationary and slope.scale and doubt <= tolerances.useful * slope.scale:
            return PASS, doubt / slope.scale
        if claim == slope.value == slope.scale == 0:
            return PASS, 0.0  # the output does not move at all
    return INCONCLUSIVE, doubt / size if size else float("inf")


def worst_of(verdicts: Collection[str]) -> str:
    return FAIL if FAIL in verdicts else INCONCLUSIVE if INCONCLUSIVE in verdicts else PASS
