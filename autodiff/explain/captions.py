"""The words and colours of a trace's graph, which its Graphviz and SVG drawings share."""

import textwrap
from dataclasses import dataclass

from autodiff.explain.evaluation_trace import Edge, EvaluationTrace
from autodiff.explain.text import printable

LONGEST_LINE, LONGEST_EQUATION = 44, 110
LONGEST_LABEL = 14

PAPER, INK, LINE, DERIVATIVE, NOTE = "#ffffff", "#1f2328", "#6e7781", "#a3156b", "#9a3f00"
# The fill and the outline of each kind of box.
COLOURS = {
    "input": ("#ddeeff", "#0b62c4"),
    "operation": ("#f6f8fa", "#6e7781"),
    "branch": ("#fff6d1", "#946b00"),
    "fold": ("#eceef1", "#6e7781"),
    "output": ("#dcf7e3", "#1a7f37"),
}


@dataclass(frozen=True)
class Caption:
    """The lines in one row's box, cut to fit, and a tooltip that has them whole. None is escaped yet."""

    formula: str
    value: str
    derivatives: tuple[str, ...]
    notes: tuple[str, ...]
    tooltip: tuple[str, ...]


def caption(trace: EvaluationTrace, index: int) -> Caption:
    """Word the box of one row, with the derivatives of the trace's mode."""
    row = trace.rows[index]
    formula = " = ".join(part for part in (row.name, row.formula) if part)
    derivatives, notes = list(row.derivatives), list(row.notes)
    for sweep in trace.sweeps:
        if sweep.mode == trace.mode and not sweep.failure:
            notes += sweep.notes.get(index, ())
            if sweep.totals[index]:
                derivatives.append(f"{sweep.title.replace('·', row.name or '·', 1)} = {sweep.totals[index]}")
    notes = list(dict.fromkeys(notes))
    source = [f"line {row.place.line}: {row.place.text.strip()}"] if row.place else []
    return Caption(
        printable(formula, LONGEST_EQUATION),
        printable(row.value, LONGEST_LINE),
        tuple(printable(line, LONGEST_EQUATION) for line in derivatives),
        tuple(line for note in notes for line in textwrap.wrap(printable(note), 34, max_lines=6)),
        tuple(printable(line, 400) for line in (formula, row.value, *derivatives, *notes, *source) if line),
    )


def edge_label(edge: Edge) -> str:
    """Label an edge with its local derivative: the formula, or failing that the value, if it is short."""
    labels = (printable(edge.formula), printable(edge.value))
    return next((label for label in labels if 0 < len(label) <= LONGEST_LABEL), "")


def heading(trace: EvaluationTrace) -> list[str]:
    """The lines above the graph: the call, and why any derivatives are missing."""
    failures = dict.fromkeys(sweep.failure for sweep in trace.sweeps if sweep.mode == trace.mode)
    return [
        f"{printable(trace.title, LONGEST_EQUATION)} = {printable(trace.value, LONGEST_LINE)}",
        *(line for failure in failures for line in textwrap.wrap(printable(failure), 60, max_lines=6)),
    ]
