"""A trace as a table: text for a terminal, and HTML for a notebook."""

from collections.abc import Iterator
from html import escape
from itertools import zip_longest

from rich.cells import cell_len

from autodiff.explain.evaluation_trace import EvaluationTrace, Row, Sweep
from autodiff.explain.text import printable

_SOURCE_WIDTH, _LONGEST_SUM = 60, 8
_LEGEND = "In a heading, · stands for the name of each row."


def _sweeps(trace: EvaluationTrace) -> list[Sweep]:
    return [sweep for sweep in trace.sweeps if sweep.mode == trace.mode]


def _notes(trace: EvaluationTrace) -> list[tuple[int, str]]:
    """Each note with its row."""
    return [
        (k, note)
        for k, row in enumerate(trace.rows)
        for note in dict.fromkeys(
            [*row.notes, *[n for sweep in _sweeps(trace) for n in sweep.notes.get(k, ())]]
        )
    ]


def _local_derivatives(row: Row) -> Iterator[str]:
    edges = [edge for edge in row.edges if edge.operand]
    for k, edge in enumerate(edges):
        name, sides = (
            f"∂{row.name}/∂{edge.operand}",
            list(dict.fromkeys(filter(None, [edge.formula, edge.value]))),
        )
        uses = [place for place, other in enumerate(edges) if other.operand == edge.operand]
        use = f" (use {uses.index(k) + 1} of {len(uses)})" if len(uses) > 1 else ""
        yield (" = ".join([name, *sides]) if sides else f"{name}: given by its rule") + use


def _sums(trace: EvaluationTrace, sweep: Sweep) -> Iterator[str]:
    """The adjoints of scalars that several paths lead back to, as the sums that they are."""
    parts = {row: [seed] for row, seed in sweep.seeds.items()}
    for row, terms in zip(trace.rows[::-1], sweep.terms[::-1]):
        for edge, term in zip(row.edges, terms):
            if term is not None:
                parts.setdefault(edge.parent, []).append(term.product)
    for k, products in sorted(parts.items(), reverse=True):
        row = trace.rows[k]
        if 1 < len(products) <= _LONGEST_SUM and row.name and not set(row.value) & set("[(j"):
            total = " + ".join(products).replace("+ -", "- ")
            yield f"  adjoint of {row.name} = {total} = {sweep.totals[k]}"


def _cells(trace: EvaluationTrace) -> list[list[list[str]]]:
    """The lines of each cell of each row, from the heading down."""
    sweeps, notes = _sweeps(trace), _notes(trace)
    numbers = {note: n for n, note in enumerate(dict.fromkeys(note for _, note in notes), 1)}
    kind = "adjoint" if trace.mode == "reverse" else "tangent"
    heading = ["operation", "value", "local derivative", *[f"{kind} {sweep.title}" for sweep in sweeps]]
    table = [[[title] for title in [*heading, "source"]]]
    has_files = len({listing.file for listing in trace.listings if listing.lines}) > 1
    before = None
    for k, row in enumerate(trace.rows):
        operation = (
            f"… {row.formula}" if row.kind == "fold" else " = ".join(filter(None, [row.name, row.formula]))
        )
        marks = "".join(f"[{numbers[note]}]" for at, note in notes if at == k)
        marks = marks and f"  ← {marks}"
        source = ""
        if row.place is not None:
            file = f"{trace.listings[row.place.listing].file}:" if has_files else "line "
            text = printable(row.place.text, _SOURCE_WIDTH) if row.place != before else ""
            source = f"{file}{row.place.line}" + (f": {text}" if text else "")
        before = row.place
        totals = [[sweep.totals[k] or ("0" if row.name else "")] for sweep in sweeps]
        table.append([[operation + marks], [row.value], list(_local_derivatives(row)), *totals, [source]])
    return table


def _closing(trace: EvaluationTrace) -> list[list[str]]:
    """The paragraphs below the table."""
    notes = [f"[{n}] {note}" for n, note in enumerate(dict.fromkeys(note for _, note in _notes(trace)), 1)]
    results = [f"{name} = {value}" for sweep in _sweeps(trace) for name, value in sweep.results]
    sums = [line for sweep in _sweeps(trace) if sweep.mode == "reverse" for line in _sums(trace, sweep)]
    joins = ["Where paths join, their products add up:", *sums] if sums else []
    return [lines for lines in (joins, [*notes, *trace.remarks, _LEGEND], results) if lines]


def render_text(trace: EvaluationTrace) -> str:
    lines = [line for row in _cells(trace) for line in zip_longest(*row, fillvalue="")]
    # A fold's line is long and has no other cell, so it does not set the width of the first column.
    widths = [max(cell_len(line[k]) for line in lines if any(line[1:])) for k in range(len(lines[0]))]
    lines.insert(1, tuple("-" * len(title) for title in lines[0]))
    padded = [[cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths)] for line in lines]
    table = ["  ".join(line).rstrip() for line in padded]
    return "\n\n".join(map("\n".join, [[f"{trace.title} = {trace.value}"], table, *_closing(trace)]))


def render_html(trace: EvaluationTrace) -> str:
    def cell(tag: str, lines: list[str]) -> str:
        return f'<{tag} style="text-align:left;vertical-align:top">{"<br>".join(map(escape, lines))}</{tag}>'

    heading, *rows = _cells(trace)
    head = "".join(cell("th", lines) for lines in heading)
    body = "".join(f"<tr>{''.join(cell('td', lines) for lines in row)}</tr>" for row in rows)
    closing = "".join(f"<p>{'<br>'.join(map(escape, lines))}</p>" for lines in _closing(trace))
    return (
        '<div style="font-family:monospace">'
        f"<p><b>{escape(trace.title)} = {escape(trace.value)}</b></p>"
        f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{closing}</div>"
    )
