"""A trace as a table, with a row for each operation."""

from collections.abc import Iterator
from itertools import zip_longest

from rich.cells import cell_len, chop_cells

from autodiff.explain.evaluation_trace import EvaluationTrace, Row, Sweep
from autodiff.explain.text import WIDTH, padded, printable, wrapped

_SOURCE_WIDTH, _NARROWEST, _LONGEST_SUM = 60, 9, 8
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


def _fitting(widths: list[int]) -> list[int]:
    """Narrow the source column first, and then whichever is widest."""
    room = WIDTH - 2 * (len(widths) - 1)
    widths[-1] = min(widths[-1], max(room - sum(widths[:-1]), _NARROWEST))
    while sum(widths) > room:
        widths[widths.index(max(widths))] -= 1
    return widths


def render_text(trace: EvaluationTrace) -> str:
    cells = _cells(trace)
    # A fold's line is long and has no other cell, so it does not set the width of the first column.
    full = [row for row in cells if any(map(any, row[1:]))]
    widths = _fitting([max(cell_len(x) for cell in column for x in cell) for column in zip(*full)])
    table = []
    for row in cells:
        if row not in full:
            table += wrapped(row[0][0])
            continue
        pieces = [[x for text in cell for x in wrapped(text, width)] for cell, width in zip(row, widths)]
        pieces[-1] = [chop_cells(printable(row[-1][0], widths[-1]) or " ", widths[-1])[0]]
        lines = list(zip_longest(*pieces, fillvalue=""))
        if row is cells[0]:
            lines.append(tuple("-" * max(map(cell_len, cell)) for cell in pieces))
        table += ["  ".join(map(padded, line, widths)).rstrip() for line in lines]
    paragraphs = [[f"{trace.title} = {trace.value}"], table, *_closing(trace)]
    return "\n\n".join("\n".join(x for line in lines for x in wrapped(line)) for lines in paragraphs)
