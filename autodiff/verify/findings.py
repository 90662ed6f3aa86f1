"""What the checks find: of one derivative, of one array, and of a whole check."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from autodiff.verify.coordinates import Places
from autodiff.verify.judgement import FAIL, PASS
from autodiff.verify.readings import Slope

TROUBLES = {
    "kink": ("a kink", "Move the point off the kink, where there is no derivative to check."),
    "jump": ("a jump", "Move the point off the jump, where there is no derivative to check."),
    "noise": (
        "noise",
        "Tighten any solver's tolerance, compute in float64, or remove a large offset from the output.",
    ),
    "domain": ("the edge of the domain", "Move the point into the interior of the function's domain."),
    "unresolved": (
        "an unsteady slope",
        "The slope may be infinite here, or lost in noise. Try another point, or float64.",
    ),
    "": (
        "too weak a signal",
        "The derivative is lost in the output's rounding. Remove a large offset, or try another point.",
    ),
}
"""For each trouble of a `Slope`, its name in a report and what to try."""


@dataclass(frozen=True)
class Entry:
    """One derivative that was compared: of which output, with respect to which input or direction."""

    output: str
    input: str
    claim: float
    slope: Slope
    verdict: str
    precision: float

    def __str__(self) -> str:
        slope = self.slope
        measured = f"{slope.value:.9g} ± {slope.bound:.1g}"
        if slope.sides:
            measured = (
                f"a kink, with slopes {slope.sides[0]:.6g} on the left and {slope.sides[1]:.6g} on the right"
            )
        elif slope.trouble == "noise":
            measured += f", with noise of {slope.noise:.1g}"
        elif slope.trouble:
            measured = {"jump": "a jump", "domain": "nothing: the function is undefined nearby"}.get(
                slope.trouble, "no steady slope at any step"
            )
        return f"d {self.output} / d {self.input}: claimed {self.claim:.9g}, measured {measured}"


@dataclass(frozen=True)
class ArrayVerdict:
    """The verdict on the derivative by one array of the point.

    Attributes
    ----------
    precision : the relative precision to which a pass confirms it
    catches : the smallest wrong factor that would have failed, as a relative error
    catches_any : the same for an error in any pattern, relative to the norm of the array's gradient
    """

    name: str
    shape: tuple[int, ...]
    verdict: str
    precision: float | None = None
    catches: float | None = None
    catches_any: float | None = None
    note: str = ""


@dataclass(frozen=True)
class Finding:
    """The outcome of one of a report's checks.

    Attributes
    ----------
    check : its name, such as "order 1, reverse mode"
    precision : the relative precision to which a pass is confirmed
    entries : the worst of the derivatives that it compared, worst first
    arrays : the verdict on each array
    rows, columns : those of a Jacobian that are wrong
    is_nearby : whether the entries are from a point near the one that was asked about
    """

    check: str
    verdict: str
    reason: str = ""
    advice: str = ""
    precision: float | None = None
    entries: tuple[Entry, ...] = ()
    arrays: tuple[ArrayVerdict, ...] = ()
    rows: Places = field(default_factory=Places)
    columns: Places = field(default_factory=Places)
    is_nearby: bool = False

    def blaming(self, names: set[str]) -> "Finding":
        """The same, with a failure for each array of these names."""
        arrays = [ArrayVerdict(a.name, a.shape, FAIL) if a.name in names else a for a in self.arrays]
        return replace(self, arrays=tuple(arrays))


def all_pass(outcomes: Iterable[Entry | Finding]) -> bool:
    return all(outcome.verdict == PASS for outcome in outcomes)


@dataclass(frozen=True)
class Fault:
    """A rule that is wrong at the values that the function gave it."""

    primitive: str
    argument: int
    line: str
    finding: Finding
