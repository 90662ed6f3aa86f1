"""A parser's place in the tokens, with a record of how it has read them."""

import re
from collections.abc import Collection, Iterator

from autodiff.cli.errors import UsageError
from autodiff.cli.tokens import Source, Token, tokenize
from autodiff.cli.vocabulary import ADVICE_ON_SYMBOLS, factors_of, function_named

CLOSERS = {"(": ")", "[": "]", "{": "}", "|": "|"}


class Cursor:
    """Hands out tokens one by one.

    Attributes
    ----------
    name : what a heading such as ``g(x) =`` or ``y =`` calls the expression, or else None
    reading : the tokens taken so far, to which a parser adds the signs that the user left out
    """

    def __init__(self, source: Source, variables: Collection[str], has_heading: bool) -> None:
        self.source, self.reading, self.position = source, list[str](), 0
        tokens = tokenize(source)
        skipped = _heading_length(tokens) if has_heading and not _is_equation(tokens, variables) else 0
        self.name = tokens[0].text if skipped and tokens[skipped - 1].text == "=" else None
        tokens = tokens[skipped:]
        if has_heading and "d" not in variables and [token.text for token in tokens[:2]] == ["d", "/"]:
            raise source.error(
                tokens[0], "d has no value. Add d=1, or leave out d/dx and give the function alone."
            )
        is_called = [token.text == "(" for token in tokens[1:]] + [False]
        self.tokens = [part for pair in zip(tokens, is_called) for part in _taken_apart(*pair, variables)]

    @property
    def next(self) -> Token:
        return self.tokens[self.position]

    @property
    def last(self) -> Token:
        return self.tokens[self.position - 1]

    def ahead(self, count: int) -> Token:
        return self.tokens[min(self.position + count, len(self.tokens) - 1)]

    def take(self, spelling: str | None = None) -> Token:
        self.reading.append(self.next.text if spelling is None else spelling)
        self.position += 1
        return self.last

    def skip(self, symbol: str, spelling: str | None = None) -> bool:
        """Take the symbol if it comes next."""
        return self.next.text == symbol and bool(self.take(spelling))

    def close(self, opener: Token) -> None:
        closer = CLOSERS[opener.text]
        if self.next.kind == "end":
            advice = " Write abs(x) where bars nest." if closer == "|" else ""
            raise self.source.error(opener, f"this is never closed. Add {closer}.{advice}")
        if self.next.text in CLOSERS.values() and self.next.text != closer:
            message = f"the {opener.text} of column {opener.start + 1} needs {closer} first."
            raise self.source.error(self.next, message)
        if not self.skip(closer):
            raise self.unexpected()

    def index(self, opener: Token) -> tuple[int | slice, ...]:
        """Take the rest of ``[0]``, ``[1:]`` or ``[0, -1]``."""
        text = ""
        while self.next.kind == "number" or self.next.text in ("-", ":", ","):
            text += self.take().text + " " * (self.last.kind == "number")
        parts = [part.split(":") for part in text.split(",")]
        is_whole = all(re.fullmatch(r"(-?\d{1,18} )?", bound) for part in parts for bound in part)
        is_index = is_whole and all(part != [""] and len(part) <= 3 for part in parts)
        if self.next.kind != "end" and (self.next.text != "]" or not is_index):
            advice = "an index takes whole numbers, as in x[0], x[1:] or A[0, 1]. For a product, write *."
            raise self.source.error(opener, advice)
        self.close(opener)
        bounds = [[int(bound) if bound else None for bound in part] for part in parts]
        return tuple(slice(*b) if len(b) > 1 else b[0] or 0 for b in bounds)

    def ambiguous(self, token: Token, one: str, other: str) -> UsageError:
        return self.source.error(token, f"this is ambiguous. Write {one} or {other}.")

    def unexpected(self) -> UsageError:
        advice = ADVICE_ON_SYMBOLS.get(self.next.text, "this is not part of an expression. See --help.")
        return self.source.error(self.next, advice)

    def missing_operand(self) -> UsageError:
        if self.next.kind == "end" or self.next.text in "+-*/^@·)]},":
            return self.source.error(self.next, "a number, a name or ( is missing here.")
        return self.unexpected()


def _is_equation(tokens: list[Token], variables: Collection[str]) -> bool:
    """``y = x^2`` names nothing if y has a value of its own."""
    return tokens[0].text in variables and tokens[1].text == "="


def _heading_length(tokens: list[Token]) -> int:
    """The number of tokens in a leading ``y =``, ``f(x, y) =`` or ``lambda x, y:``."""
    if tokens[0].kind != "name":
        return 0
    size = next(k for k, t in enumerate(tokens) if t.kind != "name" and t.text not in ("(", ",", ")"))
    texts = [token.text for token in tokens[:size]]
    if tokens[size].text == ":":
        return size + 1 if texts[0] == "lambda" else 0
    is_call = texts[1:2] == ["("] and texts[-1] == ")" and texts.count("(") == texts.count(")") == 1
    return size + 1 if tokens[size].text == "=" and (size == 1 or is_call) else 0


def _taken_apart(token: Token, is_called: bool, variables: Collection[str]) -> Iterator[Token]:
    parts = factors_of(token.text, variables) if token.kind == "name" else [token.text]
    if is_called and parts[1:] == ["e"] and function_named(parts[0]) and "e" not in variables:
        parts = [token.text]  # sine(x) and loge(x) are misspelt, and no products with e
    if len(parts) == 1 or len(token.text) != token.end - token.start:  # as in πx, where places are lost
        yield from (Token(token.kind, part, token.start, token.end) for part in parts)
        return
    start = token.start
    for part in parts:
        yield Token("name", part, start, start := start + len(part))
