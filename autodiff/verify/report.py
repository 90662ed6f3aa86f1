"""The report of `check_grads`, as data, as text and as HTML."""

import json
import math
from dataclasses import asdict, dataclass, field
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from autodiff.verify.findings import ArrayVerdict, Fault, Finding
from autodiff.verify.judgement import FAIL, INCONCLUSIVE, PASS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = {PASS: "#2e8b57", FAIL: "#d03b3b", INCONCLUSIVE: "#b8860b"}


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

    @property
    def arrays(self) -> dict[str, ArrayVerdict]:
        """For each array of the point, by its name, the worst verdict that any check gave it."""
        ranks = {PASS: 0, INCONCLUSIVE: 1, FAIL: 2}
        every = [array for finding in self.findings for array in finding.arrays]
        return {
            name: max(
                (a for a in every if a.name == name), key=lambda a: (ranks[a.verdict], a.catches or 0.0)
            )
            for name in dict.fromkeys(array.name for array in every)
        }

    @property
    def catches(self) -> float | None:
        """After a pass, the smallest relative error in the size of one array's gradient that would fail."""
        known = [array.catches for array in self.arrays.values() if array.catches is not None]
        return max(known, default=None) if self.verdict == PASS else None

    @property
    def rows(self) -> tuple[int, ...]:
        """The flat indices of the outputs whose derivatives were found wrong, in a Jacobian or a Hessian."""
        return next((finding.rows.indices for finding in self.findings if finding.rows.indices), ())

    @property
    def columns(self) -> tuple[int, ...]:
        """The same for the inputs."""
        return next((finding.columns.indices for finding in self.findings if finding.columns.indices), ())

    def to_dict(self) -> dict[str, Any]:
        """The whole report as dicts, lists, strings and numbers. NaN and the infinities become None.

        Examples
        --------
        >>> import numpy as np, autodiff as ad
        >>> ad.check_grads(np.sin, 1.0).to_dict()["findings"][0]["check"]
        'order 1, reverse mode'
        """
        properties = ("verdict", "precision", "culprit", "catches", "rows", "columns")
        summary = {name: getattr(self, name) for name in properties}
        summary["arrays"] = [asdict(array) for array in self.arrays.values()]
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

    def plot(self, ax: "Axes | None" = None) -> "Axes":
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
        wrong = [name for name, array in self.arrays.items() if array.verdict == FAIL]
        if wrong and self._table():
            rest = f" and {len(wrong) - 5} more" if wrong[5:] else ""
            lines.append(f"The derivative is wrong in {', '.join(wrong[:5])}{rest}.")
        if self.mistake:
            lines.append(f"It looks like {self.mistake}.")
        return lines

    def _table(self) -> list[list[str]]:
        """A heading and a row for each array, unless there is one, or only a long list of numbers."""
        arrays = self.arrays.values()
        if len(arrays) < 2 or (len(arrays) > 8 and not any(array.shape for array in arrays)):
            return []
        return [["array", "shape", "verdict", "catches a factor off by", "any error of", ""]] + [
            [a.name, str(a.shape), a.verdict, _percent(a.catches), _percent(a.catches_any), a.note]
            for a in arrays
        ]

    def _coverage(self) -> list[str]:
        if self.catches is None:
            return []
        arrays = self.arrays.values()
        count = sum(math.prod(array.shape) for array in arrays)
        text = "Covered the one input" if count == 1 else f"Covered all {count:,} inputs"
        text += f", in {len(arrays)} arrays" if len(arrays) > 1 else ""
        text += f". The smallest error that would have been caught is {_percent(self.catches)}"
        anything = max(array.catches_any or 0.0 for array in arrays)
        if _percent(anything) == _percent(self.catches):
            return [f"{text}."]
        return [f"{text} for a factor in one array, and about {_percent(anything)} for any other."]

    def _advice(self) -> list[str]:
        return list(dict.fromkeys(f.advice for f in self.findings if f.advice and f.verdict == self.verdict))

    def __str__(self) -> str:
        lines = self._summary()
        for finding in self.findings:
            reason = ". " + finding.reason.replace("\n", "\n      ") if finding.reason else ""
            lines.append(f"  {finding.check}: {finding.verdict}{reason}")
            lines += [f"      {line}" for line in _shown(finding)]
        table = self._table()
        widths = [max(map(len, column)) for column in zip(*table)]
        lines += ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        return "\n".join(lines + self._coverage() + self._advice())

    def __repr__(self) -> str:
        return f"<{'. '.join(line.removesuffix('.') for line in self._summary())}>"

    def _repr_html_(self) -> str:
        left, rows = 'style="text-align: left"', []
        for finding in self.findings:
            verdict = f'<b style="color: {_COLOURS[finding.verdict]}">{finding.verdict}</b>'
            entries = [f"<code>{escape(line)}</code>" for line in _shown(finding)]
            cells = escape(finding.check), verdict, "<br>".join([escape(finding.reason), *entries])
            rows.append("<tr>" + "".join(f"<td {left}>{cell}</td>" for cell in cells) + "</tr>")
        headline, *diagnosis = map(escape, self._summary())
        above = "<br>".join([f"<b>{headline}</b>", *diagnosis])
        arrays = ["".join(f"<td {left}>{escape(cell)}</td>" for cell in row) for row in self._table()]
        below = "<table>" + "".join(f"<tr>{row}</tr>" for row in arrays) + "</table>" if arrays else ""
        below += "".join(f"<p>{escape(line)}</p>" for line in self._coverage() + self._advice())
        return f"<div><p>{above}</p><table>{''.join(rows)}</table>{below}</div>"


def _shown(finding: Finding) -> list[str]:
    lines = [] if finding.verdict == PASS else list(map(str, finding.entries))
    for kind, places in (("rows", finding.rows), ("columns", finding.columns)):
        if places.indices:
            lines.append(f"Wrong {kind}: {places.text}{'' if places.is_complete else ', and more'}")
    return lines


def _percent(share: float | None) -> str:
    """Rounded up to two digits, since it is a promise."""
    if not share or not math.isfinite(share):
        return "-"
    unit = 10.0 ** (math.floor(math.log10(100 * share)) - 1)
    return (
        np.format_float_positional(math.ceil(100 * share / unit - 1e-6) * unit, 2, fractional=False, trim="-")
        + "%"
    )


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
