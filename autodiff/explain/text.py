"""Making the user's text safe to show: nothing that a terminal would obey, and nothing it cannot encode."""

import re

from rich.cells import cell_len, chop_cells

WIDTH = 120
"""The columns that a printed explanation may take."""

# One character for one, so that a table keeps its columns.
_STAND_INS = dict(zip("∂·×−–—…→←≤≥′▸│", "d.*---~><<>'>|", strict=True))


def printable(text: str, width: int | None = None) -> str:
    """One line, cut to `width`, with control characters and lone surrogates spelled out."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return text if width is None or len(text) <= width else text[: width - 1] + "…"


def one_line(error: Exception, width: int) -> str:
    return printable(str(error).replace("\n", " "), width)


def printable_lines(text: str) -> str:
    """As `printable`, but the line breaks stay."""
    return "\n".join(map(printable, text.split("\n")))


def fitted(text: str, stream: object) -> str:
    """The text, with a stand-in for each character that a stream cannot encode."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    for accent, word in ("\N{COMBINING MACRON}", "bar"), ("\N{COMBINING DOT ABOVE}", "dot"):
        if not accent.encode(encoding, "ignore"):
            text = re.sub(rf"{accent}(\w*)", rf"\1_{word}", text)
    missing = {ord(c): plain for c, plain in _STAND_INS.items() if not c.encode(encoding, "ignore")}
    return text.translate(missing).encode(encoding, "backslashreplace").decode(encoding)


def padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def wrapped(text: str, width: int = WIDTH) -> list[str]:
    """The text in lines of at most `width` columns, broken at spaces where it can be."""
    lines, indent = [], " " * min(len(text) - len(text.lstrip()) + 2, width // 4)
    while cell_len(text) > width:
        head = chop_cells(text, width)[0]
        cut = head.rfind(" ")
        cut = cut if cut > width // 3 else len(head)
        lines.append(text[:cut].rstrip())
        text = indent + text[cut:].lstrip()
    return [*lines, text]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
