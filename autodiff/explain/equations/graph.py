"""A derivation as a graph with a box for each equation, for the SVG and Graphviz drawings."""

from dataclasses import replace

from autodiff.explain.equations.derivation import Derivation, every_line
from autodiff.explain.equations.expressions import names_in
from autodiff.explain.equations.listing import shape_text, sides, values_of
from autodiff.explain.equations.spelling import plain
from autodiff.explain.evaluation_trace import Edge, EvaluationTrace, Kind, Row
from autodiff.explain.summaries import FEW, shape_of, show


def as_trace(derivation: Derivation) -> EvaluationTrace:
    """Each row holds the equations of its own adjoint or tangent."""
    derivatives: dict[str, list[str]] = {}
    for _, line in every_line(derivation.derivatives):
        if line.targets:
            left, right = sides(line)
            value = line.targets[0].value
            is_scalar = len(line.targets) == 1 and value is not None and not shape_of(value)
            said = f" → {show(value)}" if is_scalar and right != show(value) else ""
            derivatives.setdefault(plain(line.targets[0]), []).append(left + right + said)
    rows: list[Row] = []
    row_of: dict[str, int] = {}
    for _, line in every_line([*derivation.given, *derivation.values]):
        if line.kind == "heading":
            continue
        names = list(map(plain, line.targets))
        used = dict.fromkeys(map(plain, [*line.sources, *names_in(line.formula)]))
        kind: Kind = "input" if line.kind == "given" else "fold" if line.kind == "fold" else "operation"
        values = [value for _, value in values_of(line)]
        brief = [show(x) if getattr(x, "size", 1) <= FEW and not hasattr(x, "low") else "" for x in values]
        rows.append(
            Row(
                kind if names or kind == "fold" else "branch",
                ", ".join(names),
                "" if line.kind == "given" else sides(line)[1],
                ", ".join(text or shape_text(shape_of(x)) for text, x in zip(brief, values)),
                tuple(Edge(row_of[name]) for name in used if name in row_of),
                line.source_line,
                tuple(line.notes),
                False,
                tuple(text for name in names for text in derivatives.get(name, ())),
            )
        )
        row_of |= dict.fromkeys(names, len(rows) - 1)
    rows[-1] = replace(rows[-1], is_output=True)
    title, _, value = derivation.title.rpartition(" = ")
    return EvaluationTrace(title, value, len(rows), derivation.mode, tuple(rows), (), ())
