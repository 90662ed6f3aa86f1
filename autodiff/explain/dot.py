"""Writes a trace's graph as Graphviz source."""

from collections.abc import Iterable

from autodiff.explain.captions import COLOURS, DERIVATIVE, LINE, NOTE, caption, edge_label, heading
from autodiff.explain.evaluation_trace import EvaluationTrace

SHAPES = {
    "input": 'style="filled,rounded"',
    "operation": "style=filled",
    "branch": 'style="filled,dashed"',
    "fold": "style=filled, shape=box3d",
}


def render_dot(trace: EvaluationTrace) -> str:
    """Write a node for each row, an arrow for each edge, and a slip beside each row that has notes."""
    lines = [
        "digraph explanation {",
        f'  graph [label={_quote(heading(trace))}, labelloc=t, fontname="monospace"];',
        '  node [shape=box, fontname="monospace", fontsize=11, margin="0.15,0.07"];',
        f'  edge [color="{LINE}", fontcolor="{DERIVATIVE}", fontname="monospace", fontsize=10];',
    ]
    for index, row in enumerate(trace.rows):
        words = caption(trace, index)
        label = _quote(line for line in (words.formula, words.value, *words.derivatives) if line)
        fill, outline = COLOURS["output" if row.is_output else row.kind]
        style = f'{SHAPES[row.kind]}, fillcolor="{fill}", color="{outline}"' + ", penwidth=2" * row.is_output
        lines.append(f"  row{index} [label={label}, {style}];")
        for edge in row.edges:
            attributes = ["style=dashed"] if row.kind == "branch" else []
            if local := edge_label(edge):
                attributes.append(f"label={_quote([' ' + local])}")
            listed = f" [{', '.join(attributes)}]" if attributes else ""
            lines.append(f"  row{edge.parent} -> row{index}{listed};")
        if words.notes:
            slip = f'shape=note, color="{NOTE}", fontcolor="{NOTE}"'
            lines += [
                f"  note{index} [label={_quote(words.notes)}, {slip}];",
                f"  {{ rank=same; row{index} -> note{index} [style=dotted, arrowhead=none]; }}",
            ]
    return "\n".join([*lines, "}", ""])


def _quote(lines: Iterable[str]) -> str:
    r"""Make a label. Even within quotes, Graphviz expands escapes like ``\N`` and entities like ``&lt;``."""
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'
