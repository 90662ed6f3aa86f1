"""The page that steps through a derivation: its data for `assets/equations.js`, and its small graph."""

import re
from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np

from autodiff.explain.equations.derivation import Derivation, Line
from autodiff.explain.equations.expressions import Name, names_in
from autodiff.explain.equations.graph import as_trace
from autodiff.explain.equations.listing import grid, is_question, shape_text, sides, summary, values_of
from autodiff.explain.equations.spelling import plain
from autodiff.explain.evaluation_trace import EvaluationTrace, Mode
from autodiff.explain.layout import arrange
from autodiff.explain.page import assemble
from autodiff.explain.summaries import Summary, shape_of, show
from autodiff.explain.svg import text_width
from autodiff.explain.text import printable

_LEGENDS = {
    "reverse": "A bar marks an adjoint: how the result responds to that value. It starts at zero.",
    "forward": "A dot marks a tangent: how that value responds as the inputs move along the seed.",
}
_CONCLUSIONS = {
    "reverse": "One pass backward gave the derivative for every input.",
    "forward": "Each of these took one pass forward.",
}
_MOST_TYPED = 32  # entries. Of a larger array, a quiz asks for the shape.
_HEIGHT, _GAP = 22, 22


def _tagged(name: Name) -> str:
    """A user's text has no control characters, so they can mark where a name lies in a formula."""
    return f"\0{name.mark}{plain(name)}\0" if name.mark else plain(name)


def _pieces(text: str) -> list[Any]:
    parts = enumerate(text.split("\0"))
    return [{"mark": part[:3], "name": part[3:]} if k % 2 else part for k, part in parts if part]


class _PageData:
    """Describes lines, and keeps the tiles that show their values."""

    def __init__(self, graph: EvaluationTrace) -> None:
        self.tiles: dict[tuple, int] = {}
        self.nodes = {name: k for k, row in enumerate(graph.rows) for name in row.name.split(", ")}

    def tile(self, name: str, value: Any) -> int:
        rows = grid(value) or [[summary(value) if isinstance(value, Summary) else show(value)]]
        key = name, shape_text(shape_of(value)), tuple(map(tuple, rows))
        return self.tiles.setdefault(key, len(self.tiles))

    def tiles_of(self, names: Sequence[Name]) -> list[int]:
        return list(dict.fromkeys(self.tile(_tagged(x), x.value) for x in names if x.value is not None))

    def line(self, line: Line) -> dict[str, Any]:
        left, right = sides(line, _tagged)
        own = [self.tile(_tagged(name) if name else "", value) for name, value in values_of(line)]
        place, uses = line.source_line, _operands(line)
        return {
            "kind": line.kind,
            "left": _pieces(left),
            "right": _pieces(right),
            "shape": ", ".join(filter(None, [shape_text(name.shape) for name in line.targets])),
            "tiles": list(dict.fromkeys([*own, *self.tiles_of(uses)])),
            "notes": list(line.notes),
            "source": f"line {place.line}: {printable(place.text, 80)}".removesuffix(": ") if place else "",
            "node": self.nodes.get(plain(line.targets[0])) if line.targets else None,
            "uses": [self.nodes[plain(name)] for name in uses if plain(name) in self.nodes],
            "group": line.group,
            "isPiece": line.is_piece,
            "question": self.question(line) if is_question(line) else None,
            "inside": list(map(self.line, line.inside)),
        }

    def question(self, line: Line) -> dict[str, Any] | None:
        target = next((name for name in line.targets if name.value is not None), line.targets[0])
        value = target.value
        is_typed = value is not None and not isinstance(value, Summary) and 0 < np.size(value) <= _MOST_TYPED
        is_typed = is_typed and not np.iscomplexobj(value) and bool(np.all(np.isfinite(value)))
        if not (is_typed or target.shape):
            return None
        hint = "Give the entries row by row." if target.shape else ""
        hint += "" if line.sign == "=" else " Include the shares so far."
        return {
            "name": _pieces(_tagged(target) if is_typed else f"the shape of {_tagged(target)}"),
            "numbers": np.ravel(value).astype(float).tolist() if is_typed else target.shape,
            "isExact": not is_typed,
            "hint": hint.strip() if is_typed else "",
            "uses": self.tiles_of(_operands(line)),
        }


def _operands(line: Line) -> list[Name]:
    return [*line.sources, *names_in(line.formula)]


def render_page(derivations: Sequence[Derivation], mode: Mode, is_quiz: bool = False) -> str:
    """A page for the derivations of one call, which differ in their mode."""
    first = derivations[0]
    given = {plain(line.targets[0]) if line.targets else "": line for d in derivations for line in d.given}
    graph = as_trace(first)
    data = _PageData(graph)
    passes = {
        d.mode: {
            "mode": d.mode,
            "heading": d.heading,
            "lines": list(map(data.line, d.derivatives)),
            "legend": _LEGENDS[d.mode] * bool(d.derivatives),
            "remarks": d.remarks,
            "conclusion": " ".join((d.caveats or [_CONCLUSIONS[d.mode]]) if d.results else d.remarks),
            "results": [data.tile(name, 0 if value is None else value) for name, value in d.results],
        }
        for d in derivations
    }
    values = list(map(data.line, [*given.values(), *first.values]))
    tiles = [
        {"name": _pieces(name), "shape": shape, "rows": rows, "isDerivative": bool(re.search("[\0∂]", name))}
        for name, shape, rows in data.tiles
    ]
    whole = {"mode": mode, "isQuiz": is_quiz, "values": values, "passes": passes, "tiles": tiles}
    return assemble("equations", first.title, whole, ["equations.js"], _small_graph(graph))


def _small_graph(graph: EvaluationTrace) -> str:
    """The graph from left to right, with only a name in each box. It is the usual layout, on its side."""
    labels = [printable(row.name, 16) or ("⋯" if row.kind == "fold" else "?") for row in graph.rows]
    widths = [max(text_width(label, 14) + 12, _HEIGHT) for label in labels]
    parents = [[edge.parent for edge in row.edges] for row in graph.rows]
    layout = arrange([(_HEIGHT / 2, width) for width in widths], parents, inputs_on_top=False)
    starts, x = [], 0.0
    for low, high in layout.bands:
        starts.append((x, x + high - low))
        x += high - low + _GAP
    lefts = [(sum(starts[layer]) - width) / 2 for layer, width in zip(layout.layers, widths)]
    size = f"{x - _GAP + 8:.0f} {layout.width + 20:.0f}"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="-4 -10 {size}" '
        'font-size="14" role="img" aria-label="The graph of the values">'
    ]
    for row, own in enumerate(parents):
        last = layout.layers[row]
        for parent in own:
            y = layout.centres[parent, layout.layers[parent]]
            path = f"M{lefts[parent] + widths[parent]:.0f} {y:.0f}"
            for layer in range(layout.layers[parent] + 1, last + 1):
                start, end = starts[layer - 1][1], starts[layer][0] - 5
                to, middle = layout.centres[row if layer == last else parent, layer], (start + end) / 2
                path += f"H{start:.0f}C{middle:.0f} {y:.0f} {middle:.0f} {to:.0f} {end:.0f} {to:.0f}"
                y = to
            tip = lefts[row]
            head = f"{tip - 6:.0f},{y - 3:.0f} {tip - 6:.0f},{y + 3:.0f} {tip:.0f},{y:.0f}"
            parts.append(f'<path d="{path}H{tip - 4:.0f}"/><polygon points="{head}"/>')
    for row, (label, left, width) in enumerate(zip(labels, lefts, widths)):
        y = layout.centres[row, layout.layers[row]]
        parts.append(
            f'<g class="node {graph.rows[row].kind}" data-row="{row}"><rect x="{left:.0f}" '
            f'y="{y - _HEIGHT / 2:.0f}" width="{width:.0f}" height="{_HEIGHT}" rx="11"/>'
            f'<text x="{left + width / 2:.0f}" y="{y:.0f}">{escape(label)}</text></g>'
        )
    return "\n".join([*parts, "</svg>"])
