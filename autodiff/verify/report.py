"""What a check found, as data and as text."""

from dataclasses import dataclass, field
from typing import Any

from autodiff.verify.judgement import FAIL, INCONCLUSIVE, PASS
from autodiff.verify.slopes import Slope

ADVICE = {
    "kink": "Move the point off the kink, where there is no derivative to check.",
    "jump": "Move the point off the jump, where there is no derivative to check.",
    "noise": "Tighten any solver's tolerance, compute in float64, or remove a large offset from the output.",
    "domain": "Move the point into the interior of the function's domain.",
    "unresolved": "The slope may be infinite here, or lost in noise. Try another point, or float64.",
    "": "The derivative is too small beside the output's rounding. Remove a large offset, or try another point.",
}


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
class Finding:
    """The outcome of one of a report's checks.

    Attributes
    ----------
    check : its name, such as "order 1, reverse mode"
    precision : the relative precision to which a pass is confirmed
    entries : the worst of the derivatives that it compared, worst first
    """

    check: str
    verdict: str
    reason: str = ""
    advice: str = ""
    precision: float | None = None
    entries: tuple[Entry, ...] = ()


@dataclass(frozen=True)
class Fault:
    """A rule that is wrong at the values that the function gave it."""

    primitive: str
    argument: int
    line: str
    finding: Finding


@dataclass
class Report:
    """The result of `check_grads`. ``print(report)`` explains it.

    Attributes
    ----------
    function : the name of the function
    findings : one for each check that was made
    fault : the faulty rule, if the failure was traced to one
    mistake : the usual mistake that a black box's failure looks like, if any
    calls : how often the function was called
    """

    function: str
    findings: list[Finding] = field(default_factory=list)
    fault: Fault | None = None
    mistake: str | None = None
    calls: int = 0
    seed: Any = 0

    @property
    def verdict(self) -> str:
        """ "pass", "fail" or "inconclusive"."""
        verdicts = {finding.verdict for finding in self.findings}
        return FAIL if FAIL in verdicts else PASS if verdicts == {PASS} else INCONCLUSIVE

    @property
    def culprit(self) -> str | None:
        """The name of the primitive or custom function whose rule is wrong, or None."""
        return self.fault.primitive if self.fault else None

    @property
    def precision(self) -> float | None:
        """The relative precision to which a pass confirms the derivatives."""
        known = [finding.precision for finding in self.findings if finding.precision is not None]
        return max(known, default=0.0) if self.verdict == PASS else None

    def __str__(self) -> str:
        confirmed = (
            f", confirmed to a relative precision of {self.precision:.1g}" if self.verdict == PASS else ""
        )
        lines = [f"Gradient check of {self.function}: {self.verdict}{confirmed}"]
        if fault := self.fault:
            lines.append(
                f"The culprit is the rule of {fault.primitive} for its argument {fault.argument} ({fault.line})."
            )
        if self.mistake:
            lines.append(f"It looks like {self.mistake}.")
        for finding in self.findings:
            lines.append(
                f"  {finding.check}: {finding.verdict}" + (f". {finding.reason}" if finding.reason else "")
            )
            if finding.verdict != PASS:
                lines += [f"      {entry}" for entry in finding.entries]
        advice = dict.fromkeys(f.advice for f in self.findings if f.advice and f.verdict == self.verdict)
        return "\n".join([*lines, *advice])


class _CheckError(AssertionError):
    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


class GradientCheckError(_CheckError):
    """A derivative is wrong. The attribute `report` says where."""


class InconclusiveCheck(_CheckError):
    """A derivative could be neither confirmed nor refuted. The attribute `report` says why."""
