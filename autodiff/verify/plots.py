"""The picture of a check: how far the claimed derivatives are from the differences, at each step size."""

from typing import TYPE_CHECKING

import numpy as np

from autodiff.verify.report import Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_errors(report: Report, ax: "Axes | None" = None) -> "Axes":
    """Draw the worst entries of the first check that decided the verdict and took differences."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "Plotting needs matplotlib, which the `plot` extra installs: pip install matplotlib."
        ) from error
    measured = [f for f in report.findings if any(entry.slope.curve for entry in f.entries)]
    if not measured:
        raise ValueError(f"There is nothing to plot, since no derivative was compared.\n{report}")
    finding = min(measured, key=lambda finding: finding.verdict != report.verdict)

    ax = pyplot.subplots(layout="constrained")[1] if ax is None else ax
    for entry in finding.entries:
        if entry.slope.curve:
            steps, slopes, bounds = np.transpose(entry.slope.curve)
            # A logarithmic axis has no place for zero, so exact agreement is drawn at the claim's last digit.
            floor = np.finfo(float).eps * (abs(entry.claim) or entry.slope.scale or 1.0) / 2
            label = _literal(f"d {entry.output} / d {entry.input}")
            (line,) = ax.loglog(steps, np.maximum(abs(slopes - entry.claim), floor), "o-", label=label)
            ax.loglog(steps, np.maximum(bounds, floor), "_--", color=line.get_color(), markersize=12)
    ax.set_title(_literal(f"{report.function}, {finding.check}: {finding.verdict}"))
    ax.set(xlabel="step size", ylabel="|claimed - measured|, and the error bound (dashed)")
    ax.legend()
    return ax


def _literal(text: str) -> str:
    """Matplotlib reads what stands between dollar signs as a formula."""
    return text.replace("$", r"\$")
