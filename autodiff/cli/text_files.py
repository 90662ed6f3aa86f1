"""Reading a point from a table of numbers, as spreadsheets and people save them, or from JSON."""

import csv
import json
import re
from typing import Any, NamedTuple

import numpy as np

from autodiff.cli.errors import UsageError
from autodiff.cli.terminal import shortened
from autodiff.cli.tokens import DASHES

# Fortran writes 1.5D+00.
_SPELLINGS = str.maketrans(dict.fromkeys(DASHES, "-") | dict.fromkeys("dD", "e") | {"．": "."})
_WORD = re.compile(r"[^\W\d_]{2}|(?<![\d.])[^\W\d_]")
_MISSING = re.compile(r"n/?a|null|none|#[\w/]+[!?]?|[-+]?\w?[\d.,]*\.\d\S*|[-+.]?\d\S*", re.IGNORECASE)
_GROUPED = re.compile(r"[-+]?\d{1,3}(,\d{3})+\.\d+")
_DECIMAL_COMMA = re.compile(r"[-+−]?[\d.]*\d(,\d+([eE][-+]?\d+)?)?")


class _Row(NamedTuple):
    line: int
    cells: list[str]


def _number(cell: str) -> float | complex | None:
    try:
        return complex(cell.translate(_SPELLINGS)) if "j" in cell else float(cell.translate(_SPELLINGS))
    except ValueError:
        return None


def read_table(data: bytes, file: str) -> Any:
    """A matrix, or a vector if there is one row or one column, or a lone number."""
    text = data.decode("utf-8-sig", errors="replace")  # only titles and headers hold other letters
    if "\0" in text:
        raise UsageError(f"{file} is binary, or text in UTF-16. Save it as UTF-8 text, or with np.save.")
    if text.lstrip().startswith(("[", "{")) and text.rstrip().endswith(("]", "}")):
        return read_json(data, file)
    lines = [
        (k, line)
        for k, line in enumerate(text.splitlines(), 1)
        if not re.match(r"\s*(#(?![A-Z/0]+[!?A])|%)", line)
    ]
    # The rows of numbers show the delimiter, since a title may have any punctuation.
    sample = [line.strip() for _, line in lines[-20:] if re.search(r"\d", line)]
    sample = [line for line in sample if not _WORD.search(line)] or sample[-1:]
    delimiter = next((mark for mark in ";\t|," if any(mark in line for line in sample)), " ")
    try:
        rows = [_Row(k, cells) for k, line in lines if (cells := _cells(line, delimiter))]
    except csv.Error as error:
        raise UsageError(f"{file} is not a table of numbers: {error}.") from None

    headers, rows = _split_off_headers(rows)
    if not rows:
        raise UsageError(f"{file} holds no rows of numbers.")
    if delimiter == ",":
        _refuse_ambiguous_commas(headers, rows, file)
    rows = _without_labels(headers, rows, file)
    numbers = np.array([_numbers(row, rows[0], file) for row in rows])
    return _finite(numbers.squeeze(), file)


def _cells(line: str, delimiter: str) -> list[str]:
    """The cells of a line, up to the last that is not blank."""
    line = " ".join(line.split()) if delimiter == " " else line
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _split_off_headers(rows: list[_Row]) -> tuple[list[_Row], list[_Row]]:
    """Titles and headers are the first lines that begin with words. A mistyped number is not a word."""

    def is_header(cells: list[str]) -> bool:
        if cells[:2] == ["", "0"] and rows[-1].cells[0]:  # pandas numbers the columns beside its index
            return True
        first = next(filter(None, cells))
        if _number(first) is not None or _MISSING.fullmatch(first):
            return False
        has_numbers = any(_number(cell) is not None or _DECIMAL_COMMA.fullmatch(cell) for cell in cells)
        return not has_numbers or len(cells) != len(rows[-1].cells)

    count = next((k for k, row in enumerate(rows) if not is_header(row.cells)), len(rows))
    return rows[:count], rows[count:]


def _refuse_ambiguous_commas(headers: list[_Row], rows: list[_Row], file: str) -> None:
    if headers and len(headers[-1].cells) == len(rows[0].cells) > 1:
        return  # the header has as many columns, so the commas part them
    texts = [(row.line, ",".join(row.cells)) for row in rows]
    if (
        headers
        and 1 < len(headers[-1].cells) < len(rows[0].cells)
        and not any("." in text for _, text in texts)
    ):
        raise UsageError(
            f"{file}, line {rows[0].line} has more cells than the header above it, so its commas may be "
            "decimal commas. Write each number with a decimal point, as in 1.5 or 1.0."
        )
    for pattern, other in ((_DECIMAL_COMMA, "a decimal comma"), (_GROUPED, "commas between its thousands")):
        with_comma = [(line, text) for line, text in texts if "," in text]
        is_one_column = all(
            pattern.fullmatch(text) and (pattern is _GROUPED or "." not in text) for _, text in with_comma
        )
        if with_comma and is_one_column and len(rows[0].cells) <= 2:
            raise UsageError(
                f"{file}, line {with_comma[0][0]}: '{with_comma[0][1]}' is ambiguous. It may be two "
                f"numbers, or one with {other}. Write each number with a decimal point and no other mark, "
                "as in 1.5 or 1.0,5.0."
            )


def _without_labels(headers: list[_Row], rows: list[_Row], file: str) -> list[_Row]:
    """Drop blank columns on the left, and a column of names, or of an index under a blank heading."""
    first = rows[0].cells
    if len(rows) > 1 and len(first) > 1 and first == list(map(str, range(len(first)))) and not headers:
        if all("." in cell for row in rows[1:] for cell in row.cells):
            raise UsageError(
                f"{file}, line {rows[0].line} is ambiguous: it may be numbers, or a header that numbers the "
                "columns. Delete it, or write its numbers as 0.0, 1.0 and so on."
            )
    start = min(next(k for k, cell in enumerate(row.cells) if cell) for row in rows)
    heading = headers[-1].cells if headers else []
    is_index = len(heading) == len(first) > start + 1 and not heading[start]
    are_names = all(
        len(row.cells) > start + 1 and row.cells[start][:1].isalpha() for row in rows
    ) and not any(
        _number(row.cells[start]) is not None or _MISSING.fullmatch(row.cells[start]) for row in rows
    )
    return [_Row(row.line, row.cells[start + (is_index or are_names) :]) for row in rows]


def _numbers(row: _Row, first: _Row, file: str) -> list[float | complex | None]:
    numbers = list(map(_number, row.cells))
    if None in numbers:
        cell = row.cells[numbers.index(None)]
        if not cell:
            problem = "a cell is empty. Give it a number"
        elif re.search(r"\d,\d", cell) or (re.fullmatch(r"\d+\s+[-+]?\d+", cell) and len(numbers) > 2):
            problem = (
                f"'{shortened(cell)}' is ambiguous, since a comma may be a decimal comma or part the "
                "thousands. Write numbers with a decimal point and no other mark, as in 1234.5"
            )
        else:
            problem = f"'{shortened(cell)}' is not a number. Only the lines above the numbers may hold words"
        raise UsageError(f"{file}, line {row.line}: {problem}.")
    if len(numbers) != len(first.cells):
        raise UsageError(
            f"{file}, line {row.line} has {len(numbers)} numbers, but line {first.line} has "
            f"{len(first.cells)}. An array needs equal rows, and points in place of any decimal commas."
        )
    return numbers


def read_json(data: bytes, file: str) -> Any:
    """A number, nested lists as an array, or an object as a dict of those."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) < len(pairs):
            raise UsageError(f"{file} gives one name twice in an object. Keep one of them.")
        return dict(pairs)

    try:
        return _from_json(json.loads(data, parse_int=float, object_pairs_hook=without_repeats), file)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not valid JSON: {error}.") from None


def _from_json(value: Any, source: str) -> Any:
    if isinstance(value, dict) and value:
        return {key: _from_json(item, f"'{shortened(key)}' in {source}") for key, item in value.items()}
    entries = np.array(value, dtype=object)
    for entry in entries.reshape(-1):
        if isinstance(entry, list):
            raise UsageError(f"The rows of {source} differ in length. An array needs equal rows.")
        if not isinstance(entry, float):
            raise UsageError(f"{source} holds {shortened(json.dumps(entry))}, where a number was expected.")
    if not entries.size:
        raise UsageError(f"{source} holds no numbers.")
    return _finite(entries.astype(float), source)


def _finite(numbers: np.ndarray, source: str) -> Any:
    if not np.all(np.isfinite(numbers)):
        raise UsageError(f"{source} holds a number that is not finite. A derivative needs a finite point.")
    return numbers[()]
