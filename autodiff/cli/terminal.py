"""Writing text that came from the user, to a terminal whose encoding may be narrow."""

import sys
from typing import TextIO

from autodiff.explain.text import fitted, printable_lines

_LONGEST = 2000  # characters of a message, which may quote a word of any length


def show(text: str, out: TextIO) -> None:
    print(fitted(printable_lines(text), out), file=out)


def tell(kind: str, message: str) -> None:
    """One line on standard error."""
    show(" ".join(["autodiff:", f"{kind}:", *shortened(message, _LONGEST).split()]), sys.stderr)


def shortened(text: str, length: int = 40) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."
