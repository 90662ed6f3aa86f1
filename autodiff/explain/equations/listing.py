"""A derivation as text: the equations first, and then the arrays that do not fit beside them."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from rich.cells import cell_len

from autodiff.explain.equations.derivation import Derivation, Line, every_line
from autodiff.explain.equations.expressions import Name
from autodiff.explain.equations.spelling import accented, spelled
from autodiff.explain.summaries import FEW, SMALL, Summary, shape_of, show
from autodiff.explain.text import WIDTH, padded, wrapped

BLANK = "_" * 24
_WIDEST_EQUATION = 72


def number(x: Any) -> str:
    """An entry of an array, in four digits, or three if it is long."""
    if not isinstance(x, float | complex):
        return str(x)
    text = f"{x + 0:.4g}"
    return text if len(text) <= 7 else f"{x:.3g}"


def grid(value: Any) -> list[list[str]] | None:
    """The entries of a small array in rows, with an empty row between the matrices of a stack."""
    if value is None or isinstance(value, Summary | tuple) or not np.size(value):
        return None
    array = np.asarray(value)
    if not array.ndim:
        return [[show(value)]]
    stack = array.reshape(-1, *np.atleast_2d(array).shape[-2:]).tolist()
    return [row for matrix in stack for row in ([], *[list(map(number, row)) for row in matrix])][1:]


def summary(value: Summary) -> str:
    """What stands for the entries of a large array."""
    return ", ".join([f"{value.space.size:,} entries, summarised", *show(value).split(": ")[1:]])


def shape_text(shape: tuple[int, ...]) -> str:
    return str(shape) if shape else ""


def sides(line: Line, name: Callable[[Name], str] = accented) -> tuple[str, str]:
    """What stands before the right-hand side of a line, with the sign, and that side itself."""
    left = spelled(line.place, name) if line.place else ", ".join(map(name, line.targets))
    sources = ", ".join(map(name, line.sources))
    if line.kind == "given":
        return left, f" ({line.words})" if line.words else ""
    if line.kind == "heading":
        return "", f"in {line.words}:" if line.function else f"{line.words}:"
    if line.kind == "equation":
        right = spelled(line.formula, name)
    elif line.function:
        right = f"{line.function}({sources}) ▸{line.words.removeprefix(line.function + ',')}"
    else:
        right = f"▸ {line.words}" + (f", from {sources}" if sources else "")
    return (f"{left} {line.sign} " if left else ""), right


def values_of(line: Line) -> list[tuple[Name | None, Any]]:
    if line.kind == "equation" and not line.targets:
        return [(None, line.value)]
    return [(target, target.value) for target in line.targets if target.value is not None]


def sections(derivation: Derivation) -> list[tuple[str, list[Line]]]:
    d = derivation
    return [("Given", d.given), ("Values", d.values), (d.heading, d.derivatives)]


def footnotes(derivation: Derivation) -> dict[str, int]:
    lines = [line for _, part in sections(derivation) for _, line in every_line(part)]
    return {note: n for n, note in enumerate(dict.fromkeys(note for x in lines for note in x.notes), 1)}


def is_question(line: Line) -> bool:
    """Whether a line of the derivatives is left for the student."""
    return line.kind in ("equation", "fold") and bool(line.targets) and bool(line.targets[0].mark)


def render_text(derivation: Derivation, blank: bool = False) -> str:
    """With `blank`, the derivatives are left out for a student to fill in."""
    notes, table = footnotes(derivation), []
    for title, lines in sections(derivation):
        rows = []
        for depth, line in every_line(lines):
            left, right = sides(line)
            if blank and lines is derivation.derivatives and line.kind not in ("given", "heading"):
                if not is_question(line):
                    continue
                right = BLANK
            marks = "".join(f" [{notes[note]}]" for note in line.notes)
            rows.append(("  " * (depth + 1) + left + right + marks, line, right is BLANK))
        table.append((title, rows))
    everything = [row for _, rows in table for row in rows]
    width = max((n for text, _, _ in everything if (n := cell_len(text)) <= _WIDEST_EQUATION), default=0)
    shapes = max((len(_shapes(line)) for _, line, _ in everything if len(line.targets) == 1), default=0)

    tiles: dict[str, list[list[str]]] = {}
    out = wrapped(derivation.title)
    for title, rows in table:
        out += [title] * bool(rows)
        for text, line, is_hidden in rows:
            start = padded(_shapes(line), shapes) + "  " * bool(shapes)
            room = WIDTH - width - 2 - len(start)
            cells = "" if is_hidden else ", ".join(_inline(line, room, tiles))
            out += _row(text, width, (start + cells).rstrip())
    if tiles:
        out += ["", *_tiled(tiles)]
    closing = [f"[{n}] {note}" for note, n in notes.items()] + derivation.remarks
    shown = [value for _, line, is_hidden in everything if not is_hidden for _, value in values_of(line)]
    if any(isinstance(value, Summary) for value in shown):
        closing.append(f"An array of more than {SMALL} entries is summarised by its range.")
    # The other results stand among the lines, unless the true derivative is not theirs.
    results = [(name, x) for name, x in derivation.results if derivation.caveats or _is_brief(x)]
    conclusions = [f"{name} = {_flat(value)}" for name, value in results]
    for paragraph in (closing, [] if blank else conclusions):
        out += [""] * bool(paragraph) + [piece for text in paragraph for piece in wrapped(text)]
    return "\n".join(out)


def _flat(value: Any) -> str:
    rows = grid(value)
    return show(value) if rows is None or _is_brief(value) else _bracketed(rows, np.ndim(value))


def _bracketed(rows: list[list[str]], ndim: int) -> str:
    text = ", ".join(f"[{', '.join(row)}]" for row in rows if row)
    return text if ndim == 1 else f"[{text}]"


def _is_brief(value: Any) -> bool:
    return math.prod(shape_of(value)) <= FEW


def _shapes(line: Line) -> str:
    return ", ".join(filter(None, [shape_text(target.shape) for target in line.targets]))


def _row(text: str, width: int, rest: str) -> list[str]:
    *first, last = wrapped(text)
    if not rest or cell_len(joined := f"{padded(last, width)}  {rest}") <= WIDTH:
        return [*first, joined if rest else last]
    return [*first, last, *wrapped(" " * max(6, min(width + 2, WIDTH - cell_len(rest))) + rest)]


def _inline(line: Line, room: int, tiles: dict[str, list[list[str]]]) -> Iterator[str]:
    """The values that fit beside a line. The others go among the `tiles`."""
    for name, value in values_of(line):
        rows = grid(value)
        if isinstance(value, Summary):
            yield summary(value)
        elif rows is None or not np.ndim(value):
            yield show(value)
        else:
            text = _bracketed(rows, np.ndim(value))
            if name is None or (np.ndim(value) <= 2 and len(text) * len(line.targets) <= room):
                yield text
                tiles.pop(accented(name) if name else "", None)
            else:
                tiles[accented(name)] = rows


def _tiled(tiles: dict[str, list[list[str]]]) -> Iterator[str]:
    """Matrices side by side, each under its name."""
    band: list[list[str]] = []
    for name, rows in tiles.items():
        widths = [max(map(len, column)) for column in zip(*filter(None, rows))]
        texts = ["│" + " ".join(map(str.rjust, row, widths)) + "│" if row else "" for row in rows]
        texts = [piece for text in (f"{name} =", *texts) for piece in wrapped(text, WIDTH - 2)]
        tile = [padded(text, max(map(cell_len, texts))) for text in texts]
        if sum(cell_len(other[0]) + 2 for other in (*band, tile)) > WIDTH:
            yield from _side_by_side(band)
            band = []
        band.append(tile)
    yield from _side_by_side(band)


def _side_by_side(band: Sequence[list[str]]) -> Iterator[str]:
    for row in zip_longest(*band, fillvalue=""):
        yield "".join(f"  {padded(text, cell_len(tile[0]))}" for text, tile in zip(row, band)).rstrip()
