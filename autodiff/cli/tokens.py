"""Cutting typed mathematics into tokens that remember where they stood."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from autodiff.cli.errors import UsageError
from autodiff.cli.terminal import shortened

MAX_LENGTH = 10_000
QUOTES = "\"'`‘’“”„«»"
DASHES = "\u2212\u2010\u2011\u2012\u2013\u2014\u2015"
_CONTEXT = 24  # characters of an excerpt on each side of the place

_LOOKALIKES = {
    **dict.fromkeys(DASHES, "-"),
    **dict.fromkeys("×·⋅∙•", "·"),
    **dict.fromkeys("÷∕⁄", "/"),
    **dict.fromkeys("ˆ∧", "^"),
    "∗": "*",
    "∣": "|",
    "‖": "||",
    "π": "pi",
    "ℯ": "e",
}
_TOKEN = re.compile(
    r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)"
    r"|(?P<name>(?:(?:np|numpy|math)\.(?:linalg\.)?)?[^\W\d]\w*|[√∛])"
    r"|(?P<symbol>\*\*|//|\.T\b|\S)"
)


@dataclass(frozen=True)
class Token:
    """`text` is in its plain spelling, and `start` and `end` are positions in what was typed."""

    kind: Literal["number", "name", "symbol", "end"]
    text: str
    start: int
    end: int


@dataclass(frozen=True)
class Source:
    """Typed text, and what messages call it."""

    text: str
    title: str = "the expression"

    def place(self, start: int, end: int) -> str:
        """As in ``column 3 of the expression, at x+>>*<<y``."""
        before, after = self.text[:start], self.text[end:]
        before = before if len(before) <= _CONTEXT else f"...{before[-_CONTEXT:]}"
        excerpt = f"{before}>>{shortened(self.text[start:end])}<<{shortened(after, _CONTEXT)}"
        return f"column {start + 1} of {self.title}, at {excerpt}"

    def error(self, token: Token, message: str) -> UsageError:
        return UsageError(f"{self.place(token.start, token.end)}: {message}")

    def between(self, first: Token, last: Token) -> str:
        return shortened(self.text[first.start : last.end])


def plain(character: str) -> str:
    """The usual spelling of a character that a word processor or another keyboard has put in."""
    if unicodedata.category(character) == "Cf":  # such as a space of zero width
        return ""
    if unicodedata.decomposition(character).startswith(("<fraction>", "<circle>")):
        return "\ufffd"  # taken apart, 1½ would be 11/2
    return "".join(_LOOKALIKES.get(c, c) for c in unicodedata.normalize("NFKC", character))


def _is_raised(character: str) -> bool:
    return unicodedata.decomposition(character).startswith("<super>") and character not in "ºª"


def _spelled(text: str) -> Iterator[tuple[str, int]]:
    """Each plain character and the position that it came from. ``x²`` becomes ``x^(2)``."""
    for k, character in enumerate(text):
        spelling = "°" if character in "ºª" else plain(character)
        if _is_raised(character):
            opens = k == 0 or not _is_raised(text[k - 1])
            closes = k + 1 == len(text) or not _is_raised(text[k + 1])
            spelling = "^(" * opens + spelling + ")" * closes
        elif "₀" <= character <= "₉" and re.search(r"(?<!\w)[0-9]+$", text[max(k - 20, 0) : k]):
            spelling = "\ufffd"  # x₁ is a name, but 10₂ is not 102
        yield from ((c, k) for c in spelling)


def tokenize(source: Source) -> list[Token]:
    """The tokens, closed by one of kind "end". Whatever is no number and no name is a symbol."""
    size = len(source.text)
    if size > MAX_LENGTH:
        raise source.error(
            Token("symbol", "", MAX_LENGTH, MAX_LENGTH + 1),
            f"this has {size:,} characters, and the limit is {MAX_LENGTH:,}. Put it in a file.",
        )
    spelled = list(_spelled(source.text))
    tokens = []
    for match in _TOKEN.finditer("".join(c for c, _ in spelled)):
        start, end = spelled[match.start()][1], spelled[match.end() - 1][1] + 1
        kind: Literal["number", "name", "symbol"]
        kind = "number" if match["number"] else "name" if match["name"] else "symbol"
        tokens.append(Token(kind, {"**": "^", "√": "sqrt", "∛": "cbrt"}.get(match[0], match[0]), start, end))
    return [*tokens, Token("end", "", size, size)]
