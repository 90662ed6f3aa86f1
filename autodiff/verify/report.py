"""What a check found, as data, as text and as HTML."""

import json
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from html import escape
from typing import Any

import numpy as np

from autodiff.verify.judgement import FAIL, INCONCLUSIVE, PASS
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

_COLOURS = {PASS: "#2e8b57", FAIL: "#d03b3b", INCONCLUSIVE: "#b8860b"}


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


def all_pass(outcomes: Iterable[Entry | Finding]) -> bool:
    return all(outcome.verdict == PASS for outcome in outcomes)


@dataclass(frozen=True)
class Fault:
    """A rule that is wrong at the values that the function gave it."""

    primitive: str
    argument: int
    line: str
    finding: Finding


@dataclass(repr=False)
class Report:
    """The result of `check_grads`. ``print(report)`` explains it.

    Attributes
    ----------
    function : str
        The name of the function.
    findings : list of Finding
        One for each check that was made.
    fault : Fault or None
        The faulty rule, if the failure was traced to one.
    mistake : str or None
        The usual mistake that a black box's failure looks like, if any.
    calls : int
        How often the function was called, apart from the search for a faulty rule.
    """

    function: str
    findings: list[Finding] = field(default_factory=list)
    fault: Fault | None = None
    mistake: str | None = None
    calls: int = 0
    seed: int = 0

    @property
    def verdict(self) -> str:
        """One of "pass", "fail" and "inconclusive"."""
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

    def to_dict(self) -> dict[str, Any]:
        """The whole report as dicts, lists, strings and numbers. NaN and the infinities become None.

        Examples
        --------
        >>> import numpy as np, autodiff as ad
        >>> ad.check_grads(np.sin, 1.0).to_dict()["findings"][0]["check"]
        'order 1, reverse mode'
        """
        summary = {"verdict": self.verdict, "precision": self.precision, "culprit": self.culprit}
        return _plain(summary | asdict(self))

    def to_json(self, indent: int | None = None) -> str:
        """`to_dict` as strict JSON.

        Examples
        --------
        >>> import numpy as np, autodiff as ad
        >>> ad.check_grads(np.sin, 1.0).to_json()[:19]
        '{"verdict": "pass",'
        """
        return json.dumps(self.to_dict(), indent=indent, allow_nan=False)

    def plot(self, ax: Any = None) -> Any:
        """Plot error against step size for the worst derivatives. It needs the `plot` extra.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from autodiff.verify.plots import plot_errors

        return plot_errors(self, ax)

    def _summary(self) -> list[str]:
        lines = [f"Gradient check of {self.function}: {self.verdict}"]
        if self.verdict == PASS:
            lines[0] += f", confirmed to a relative precision of {self.precision:.1g}"
        if fault := self.fault:
            rule = f"the rule of {fault.primitive} for its argument {fault.argument}"
            lines.append(f"The culprit is {rule} ({fault.line}).")
        if self.mistake:
            lines.append(f"It looks like {self.mistake}.")
        return lines

    def _advice(self) -> list[str]:
        return list(dict.fromkeys(f.advice for f in self.findings if f.advice and f.verdict == self.verdict))

    def __str__(self) -> str:
        lines = self._summary()
        for finding in self.findings:
            reason = ". " + finding.reason.replace("\n", "\n      ") if finding.reason else ""
            lines.append(f"  {finding.check}: {finding.verdict}{reason}")
            lines += [f"      {entry}" for entry in _shown(finding)]
        return "\n".join(lines + self._advice())

    def __repr__(self) -> str:
        return f"<{'. '.join(line.removesuffix('.') for line in self._summary())}>"

    def _repr_html_(self) -> str:
        left, rows = 'style="text-align: left"', []
        for finding in self.findings:
            verdict = f'<b style="color: {_COLOURS[finding.verdict]}">{finding.verdict}</b>'
            entries = [f"<code>{escape(str(entry))}</code>" for entry in _shown(finding)]
            cells = escape(finding.check), verdict, "<br>".join([escape(finding.reason), *entries])
            rows.append("<tr>" + "".join(f"<td {left}>{cell}</td>" for cell in cells) + "</tr>")
        headline, *diagnosis = map(escape, self._summary())
        above = "<br>".join([f"<b>{headline}</b>", *diagnosis])
        below = "".join(f"<p>{escape(advice)}</p>" for advice in self._advice())
        return f"<div><p>{above}</p><table>{''.join(rows)}</table>{below}</div>"


def _shown(finding: Finding) -> tuple[Entry, ...]:
    return () if finding.verdict == PASS else finding.entries


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if isinstance(value, (float, np.floating)):
        return float(value) if math.isfinite(value) else None
    return value.item() if isinstance(value, np.generic) else value


class _CheckError(AssertionError):
    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


class GradientCheckError(_CheckError):
    """A derivative is wrong. The attribute `report` says where."""


class InconclusiveCheck(_CheckError):
    """A derivative could be neither confirmed nor refuted. The attribute `report` says why."""
