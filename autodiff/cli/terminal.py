"""Writing text that came from the user, to a terminal whose encoding may be narrow."""

import sys
from typing import TextIO

_LONGEST = 2000  # characters of a message, which may quote a word of any length
# One character for one, so that a table keeps its columns.
_STAND_INS = dict(zip("∂·×−–—…→←≤≥─━│┃‘’“”", "d.*---~><<>--||''\"\"", strict=True))


def printable(text: str) -> str:
    """The text with escape codes and other invisible characters spelled out. Line breaks stay."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def show(text: str, out: TextIO) -> None:
    """Print text, with a stand-in for each character that `out` cannot encode."""
    encoding, text = out.encoding or "utf-8", printable(text)
    missing = {ord(c): plain for c, plain in _STAND_INS.items() if not c.encode(encoding, "ignore")}
    print(text.translate(missing).encode(encoding, "backslashreplace").decode(encoding), file=out)


def tell(kind: str, message: str) -> None:
    """One line on standard error."""
    show(" ".join(["autodiff:", f"{kind}:", *shortened(message, _LONGEST).split()]), sys.stderr)


def shortened(text: str, length: int = 40) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."
