"""The user's source text around the lines that an explanation shows."""

import linecache
import os
from collections import defaultdict
from collections.abc import Iterable
from types import CodeType

from autodiff.explain.evaluation_trace import Listing, Place
from autodiff.explain.text import printable

_LONGEST_FUNCTION, _CONTEXT = 100, 3  # lines
_LONGEST_LINE = 200


def locate_lines(
    lines: Iterable[tuple[CodeType, int]],
) -> tuple[tuple[Listing, ...], dict[tuple[CodeType, int], Place]]:
    """The listings that hold these lines of these functions, and the place of each line in them."""
    by_file = defaultdict(list)
    for code, line in dict.fromkeys(lines):
        by_file[code.co_filename].append((code, line))
    listings: list[Listing] = []
    places = {}
    for file, wanted in by_file.items():
        text = _lines_of(file)
        for first, last in _merged(sorted(_span(code, line) for code, line in wanted)):
            shown = tuple(
                printable(line.rstrip().expandtabs(4), _LONGEST_LINE) for line in text[first - 1 : last]
            )
            for code, line in wanted:
                if first <= line <= last:
                    own = shown[line - first].strip() if line - first < len(shown) else ""
                    places[code, line] = Place(len(listings), line, own)
            listings.append(Listing(printable(os.path.basename(file), 60), first, shown))
    return tuple(listings), places


def _lines_of(file: str) -> list[str]:
    if file in ("<string>", "<stdin>"):  # whatever is cached under these names may belong to other code
        return []
    try:
        return linecache.getlines(file)
    except LookupError:  # doctest's stand-in, asked for an example of another test
        return []


def _span(code: CodeType, line: int) -> tuple[int, int]:
    """The first and last line of a function, or of a stretch about `line` if the function is long."""
    if len(code.co_code) < 200 * _LONGEST_FUNCTION and code.co_name != "<module>":
        last = max(end or 0 for _, end, _, _ in code.co_positions())
        if code.co_firstlineno <= line <= last < code.co_firstlineno + _LONGEST_FUNCTION:
            return code.co_firstlineno, last
    return max(line - _CONTEXT, 1), line + _CONTEXT


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged = spans[:1]
    for first, last in spans[1:]:
        if first <= merged[-1][1] + _CONTEXT:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    return merged
