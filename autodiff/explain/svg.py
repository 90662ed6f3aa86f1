"""Draws a trace's graph as SVG, with no system program."""

from html import escape
from itertools import accumulate

from rich.cells import cell_len

from autodiff.explain.captions import (
    COLOURS,
    DERIVATIVE,
    INK,
    LINE,
    NOTE,
    PAPER,
    caption,
    edge_label,
    heading,
)
from autodiff.explain.evaluation_trace import EvaluationTrace, Row
from autodiff.explain.layout import Layout, arrange

FONT = "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace"
FONT_SIZE, SMALL_FONT_SIZE = 13, 11
LINE_HEIGHT = 17
PADDING = 10
MARGIN = 14
# An edge drops straight into its box for this far, with its label beside it.
DROP = 22
# The characters that a page may write into an empty derivative.
BLANK_ROOM = 14

# A line of text in a box: its class, and its words.
Line = tuple[str, str]
TEXT_STYLES = {
    "formula": f'fill="{INK}" font-weight="bold"',
    "value": f'fill="{INK}"',
    "derivative": f'fill="{DERIVATIVE}"',
    "note": f'fill="{NOTE}" font-style="italic"',
}
CORNERS = {"input": 16, "operation": 5, "branch": 0, "fold": 5}
DASHES = {"branch": "6 3", "fold": "2 3"}


def render_svg(trace: EvaluationTrace, standalone: bool = True) -> str:
    """Draw the rows as boxes from top to bottom, with an arrow for each edge.

    A standalone picture brings its own background, and is styled by attributes alone. So it reads the same
    in any notebook's theme, and changes nothing around it. Otherwise the colours, the heading, the notes and
    the derivatives are left to the page, which finds boxes and arrows by `data-row` and `data-edge`.
    """
    captions = [caption(trace, index) for index in range(len(trace.rows))]
    boxes = []
    for words in captions:
        lines = [("formula", words.formula), ("value", words.value)]
        if standalone:
            lines += [("derivative", line) for line in words.derivatives]
            lines += [("note", line) for line in words.notes]
            boxes.append([line for line in lines if line[1]])
        else:
            boxes.append([*lines, ("derivative", "")])
    sizes = [_size(row, lines) for row, lines in zip(trace.rows, boxes)]
    has_equations = any(row.derivatives for row in trace.rows)
    layout = arrange(sizes, [[edge.parent for edge in row.edges] for row in trace.rows], not has_equations)

    titles = heading(trace) if standalone else []
    inner = max([layout.width, *map(text_width, titles)])
    above = MARGIN + (LINE_HEIGHT * len(titles) + MARGIN if titles else 0)
    width, height = round(inner + 2 * MARGIN), round(layout.height + above + MARGIN)
    left = (layout.width - width) / 2
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{left:.1f} {-above} {width} {height}" '
        f'width="{width}" height="{height}" font-family="{FONT}" font-size="{FONT_SIZE}" role="img" '
        f'aria-label="The graph of {escape(heading(trace)[0])}">'
    ]
    if standalone:
        parts.append(
            f'<rect x="{left:.1f}" y="{-above}" width="{width}" height="{height}" rx="8" fill="{PAPER}"/>'
        )
    for number, title in enumerate(titles):
        style = TEXT_STYLES["note" if number else "formula"]
        y = MARGIN - above + FONT_SIZE + number * LINE_HEIGHT
        parts.append(_text("heading", title, layout.width / 2, y, f'text-anchor="middle" {style}'))
    for index, row in enumerate(trace.rows):
        parts += _arrows(index, row, layout, sizes, standalone)
    for index, row in enumerate(trace.rows):
        parts += [
            f'<g class="node {row.kind}{" output" * row.is_output}" data-row="{index}">',
            f"<title>{'&#10;'.join(map(escape, captions[index].tooltip))}</title>",
            *_box(index, row, boxes[index], layout, sizes[index], standalone),
            "</g>",
        ]
    return "\n".join([*parts, "</svg>"])


def text_width(text: str, font_size: int = FONT_SIZE) -> float:
    """A monospaced character is about 0.6 of the font size wide, and an East Asian one twice that."""
    return 0.62 * font_size * cell_len(text)


def _port_widths(row: Row) -> list[float]:
    """The room along the top of a box that each arrow needs, with its label."""
    return [text_width(edge_label(edge), SMALL_FONT_SIZE) + 14 for edge in row.edges]


def _size(row: Row, lines: list[Line]) -> tuple[float, float]:
    text = max((text_width(words or " " * BLANK_ROOM) for _, words in lines), default=0.0)
    ports = _port_widths(row)
    # A lone arrow comes in at the middle, so its label has only half of the box.
    arrows = 2 * ports[0] - 2 * PADDING if len(ports) == 1 else sum(ports)
    return max(text, min(arrows, 480), 24) + 2 * PADDING, LINE_HEIGHT * len(lines) + PADDING


def _text(kind: str, words: str, x: float, y: float, attributes: str) -> str:
    return f'<text class="{kind}" x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(words)}</text>'


def _box(
    index: int, row: Row, lines: list[Line], layout: Layout, size: tuple[float, float], styled: bool
) -> list[str]:
    layer = layout.layers[index]
    x, top = layout.centres[index, layer], layout.bands[layer][0]
    style = ""
    if styled:
        fill, outline = COLOURS["output" if row.is_output else row.kind]
        style = f' fill="{fill}" stroke="{outline}" stroke-width="{2.5 if row.is_output else 1.2}"'
        if row.kind in DASHES:
            style += f' stroke-dasharray="{DASHES[row.kind]}"'
    parts = [
        f'<rect x="{x - size[0] / 2:.1f}" y="{top:.1f}" width="{size[0]:.1f}" height="{size[1]:.1f}" '
        f'rx="{CORNERS[row.kind]}"{style}/>'
    ]
    for number, (kind, words) in enumerate(lines, 1):
        attributes = 'text-anchor="middle"' + f" {TEXT_STYLES[kind]}" * styled
        parts.append(_text(kind, words, x, top + number * LINE_HEIGHT + 1, attributes))
    return parts


def _arrows(
    index: int, row: Row, layout: Layout, sizes: list[tuple[float, float]], styled: bool
) -> list[str]:
    """Draw the edges into a row. Each has a port of its own, in the order in which they arrive."""
    layer = layout.layers[index]
    top = layout.bands[layer][0]
    arriving = sorted(range(len(row.edges)), key=lambda k: layout.centres[row.edges[k].parent, layer - 1])
    widths = _port_widths(row)
    room = sizes[index][0] - 2 * PADDING
    crowded = sum(widths) > room + 1
    if crowded:
        widths = [room / len(widths)] * len(widths)
    starts = list(accumulate((widths[k] for k in arriving), initial=0.0))
    # Centre the arrows, unless the last label would then stick out.
    shift = min(-starts[-2] / 2, room / 2 + PADDING - starts[-1]) if arriving else 0.0
    ports = {k: layout.centres[index, layer] + shift + start for k, start in zip(arriving, starts)}

    stroke = f' stroke="{LINE}" stroke-width="1.3"' + ' stroke-dasharray="5 3"' * (row.kind == "branch")
    parts = []
    for k, edge in enumerate(row.edges):
        x = ports[k]
        route = _route(edge.parent, sizes[edge.parent][1], layer, x, layout)
        parts += [
            f'<g class="edge" data-row="{index}" data-edge="{k}">',
            f'<path d="{route}" fill="none"{stroke * styled}/>',
            f'<polygon points="{x - 4:.1f},{top - 8:.1f} {x + 4:.1f},{top - 8:.1f} {x:.1f},{top:.1f}"'
            + f' fill="{LINE}"' * styled
            + "/>",
        ]
        if not crowded and (label := edge_label(edge)):
            attributes = f'font-size="{SMALL_FONT_SIZE}"' + f' fill="{DERIVATIVE}"' * styled
            parts.append(_text("partial", label, x + 6, top - 8, attributes))
        parts.append("</g>")
    return parts


def _route(parent: int, height: float, last: int, port: float, layout: Layout) -> str:
    """Follow a parent's lane to a port in layer `last`. It bends only between layers, where no box is."""
    first = layout.layers[parent]
    x: float = round(layout.centres[parent, first])
    steps = [f"M{x} {layout.bands[first][0] + height:.0f}"]
    for layer in range(first + 1, last + 1):
        to = round(port, 1) if layer == last else round(layout.centres[parent, layer])
        # A lane has room to spare on each side, so it need not follow every slight shift.
        if abs(to - x) > (0 if layer == last else 3):
            start, end = layout.bands[layer - 1][1], layout.bands[layer][0] - DROP
            middle = (start + end) / 2
            steps.append(f"V{start:.0f}C{x} {middle:.0f} {to} {middle:.0f} {to} {end:.0f}")
            x = to
    return "".join(steps) + f"V{layout.bands[last][0] - 7:.0f}"
