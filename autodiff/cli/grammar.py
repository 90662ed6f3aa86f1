"""The grammar of expressions, parsed by recursive descent into steps. Nothing typed is ever run as code.

::

    sum     = product {("+" | "-") product}
    product = signed {("*" | "/" | "@") signed | power}         side by side is a product too
    signed  = {"+" | "-"} power
    power   = atom {"[" index "]" | ".T"} ["^" signed]
    atom    = number | name | "(" sum ")" | "|" sum "|" | "[" sum {"," sum} "]"
            | function ["^" whole number] ("(" sum {"," sum} ")" | [number] [name])

Where textbooks disagree on what a spelling means, as for ``1/2x``, it is refused with both readings.
"""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from autodiff.cli.cursor import CLOSERS, Cursor
from autodiff.cli.errors import UsageError
from autodiff.cli.expressions import Expression, Instruction, array, entry, scaled
from autodiff.cli.tokens import Source, Token
from autodiff.cli.vocabulary import FUNCTIONS, advice_on_name, constant_named, function_named
from autodiff.transforms.arguments import Function

MAX_DEPTH = 100  # at up to seven frames a level, this stays inside Python's 1,000
_PRODUCTS = {"*": operator.mul, "/": operator.truediv, "@": operator.matmul, "·": scaled}


def parse(source: Source, variables: Mapping[str, Any], is_value: bool = False) -> Expression:
    """Parse an expression. Its variables must be known, since they decide what ``xy`` and ``e`` mean."""
    parser = _Parser(source, variables, is_value)
    parser.sum()
    if parser.next.kind != "end":
        raise parser.unexpected()
    if parser.unbound:  # told last, since a value would not mend a malformed expression
        raise parser.unbound
    return Expression(source, parser.name, "".join(parser.reading), parser.steps, parser.notes)


class _Parser(Cursor):
    def __init__(self, source: Source, variables: Mapping[str, Any], is_value: bool) -> None:
        super().__init__(source, variables, has_heading=not is_value)
        self.variables, self.is_value = variables, is_value
        self.steps, self.notes = list[Instruction](), list[str]()
        self.unbound: UsageError | None = None
        self.depth, self.in_bars = 0, False

    def emit(self, token: Token, action: Function | str, arity: int = 0) -> None:
        self.steps.append(Instruction(token, action, arity))

    def note(self, token: Token, message: str) -> None:
        self.notes.append(f"{self.source.place(token.start, token.end)}: {message}")

    def sum(self) -> None:
        self.product()
        while self.next.text in ("+", "-"):
            sign = self.take(f" {self.next.text} ")
            self.product()
            self.emit(sign, operator.add if sign.text == "+" else operator.sub, 2)

    def product(self) -> None:
        first, slash = self.next, None
        self.signed()
        while self.next.text in _PRODUCTS or self.at_factor():
            sign, before, divisor = self.next, self.last, self.ahead(1)
            if sign.text in _PRODUCTS:
                self.take("*" if sign.text == "·" else None)
                self.signed()
                self.emit(sign, _PRODUCTS[sign.text], 2)
                slash = (before, divisor) if sign.text == "/" else None
                continue
            if sign.kind == "number":
                raise self.source.error(sign, "an operator is missing before this number. Write * or ^.")
            self.reading.append("*")
            self.signed()
            if slash:
                a, b = self.source.between(first, slash[0]), self.source.between(slash[1], before)
                c = self.source.between(sign, self.last)
                raise self.ambiguous(sign, f"({a}/{b})*{c}", f"{a}/({b}*{c})")
            self.emit(sign, operator.mul, 2)

    def at_factor(self) -> bool:
        """Whether an operand comes next, with no operator before it."""
        opens = self.next.text in CLOSERS and not (self.in_bars and self.next.text == "|")
        return opens or self.next.kind in ("number", "name")

    def at_function(self) -> bool:
        is_variable = self.next.text in self.variables and self.ahead(1).text != "("
        return self.next.kind == "name" and not is_variable and function_named(self.next.text) is not None

    def signed(self) -> None:
        if self.depth > MAX_DEPTH:
            raise self.source.error(self.next, f"this is nested too deeply. The limit is {MAX_DEPTH} levels.")
        signs = []
        while self.next.text in ("+", "-"):
            signs.append(self.take())
        self.depth += 1
        self.power()
        self.depth -= 1
        if sum(sign.text == "-" for sign in signs) % 2:
            self.emit(signs[0], operator.neg, 1)

    def power(self) -> None:
        first, size = self.next, len(self.steps)
        self.atom()
        self.entries()
        if self.next.text != "^":
            return
        is_number = first is self.last and first.text not in self.variables
        is_e = is_number and constant_named(first.text) == np.e
        if is_e:
            del self.steps[size:]
        base, caret, exponent = self.source.between(first, self.last), self.take(), self.next
        start = len(self.reading)
        self.signed()
        self.emit(caret, *((np.exp, 1) if is_e else (operator.pow, 2)))
        # 3x^2y is a monomial and e^x sin(x) a product, but e^2x may well mean e^(2x).
        is_closed = self.last.text in CLOSERS.values() or (self.last.kind == "number" and not is_number)
        is_apart = self.next.start > self.last.end or self.next.kind == "number" or self.at_function()
        if self.at_factor() and not is_closed and not is_apart:
            a, factor = self.source.between(exponent, self.last), self.next
            self.signed()
            b = self.source.between(factor, self.last)
            raise self.ambiguous(factor, f"{base}^({a}*{b})", f"{base}^{a}*{b}")
        if self.next.text == "/" and (one := "".join(self.reading[start:])) in ("1", "-1"):
            self.note(self.next, f"the power comes before this division. For a root, write {base}^({one}/n).")

    def entries(self) -> None:
        while self.next.text == ".T" or (self.next.text == "[" and self.last.kind != "number"):
            opener = self.take()
            if opener.text == ".T":
                self.emit(opener, np.transpose, 1)
            else:
                self.emit(opener, entry(self.index(opener)), 1)

    def atom(self) -> None:
        if self.at_function():
            self.call()
        elif self.next.kind in ("number", "name"):
            self.leaf()
        elif self.next.text in CLOSERS:
            self.group()
        else:
            raise self.missing_operand()

    def leaf(self) -> None:
        token = self.take()
        value = float(token.text) if token.kind == "number" else constant_named(token.text)
        if token.text in self.variables:
            index = self.ahead(1).text
            is_matlab = self.next.text == "(" and index.isdigit() and self.ahead(2).text in (")", ",")
            if is_matlab and np.ndim(self.variables[token.text]):
                raise self.ambiguous(self.next, f"{token.text}[{index}], from 0,", f"{token.text}*{index}")
            self.emit(token, token.text)
        elif value is None:
            if self.unbound is None:
                advice = advice_on_name(token.text, self.variables, is_called=self.next.text == "(")
                not_a_value = "a value takes numbers, pi, e and functions of them, or a .npy file."
                if token.text == "i":
                    not_a_value = "the imaginary unit is j, as in 1+2j."
                self.unbound = self.source.error(token, not_a_value if self.is_value else advice)
            if self.next.text in ("(", ".") and len(token.text) > 1:
                raise self.unbound
        elif np.isinf(value):
            raise self.source.error(token, "this number is too large. The limit is about 1.8e308.")
        else:
            if token.kind == "number" and "e" in token.text and "e" in self.variables:
                self.note(token, f"this is the number {value:g}. For the variable e, write a * before it.")
            self.emit(token, lambda: np.float64(value))

    def group(self) -> None:
        is_row = self.position > 0 and self.last.text in ("[", ",")
        opener, inner = self.take(), self.next
        if opener.text == "[":
            count = self.arguments(opener)
            is_row = is_row and self.next.text in ("]", ",")
            if count > 1 or is_row or self.is_value or (self.steps and self.steps[-1].action is array):
                self.emit(opener, array, count)
            return
        outside, self.in_bars = self.in_bars, opener.text == "|"
        self.sum()
        self.close(opener)
        self.in_bars = outside
        if opener.text == "|" and inner.text == "|" and self.steps and self.steps[-1].token is inner:
            self.steps[-1] = Instruction(opener, np.linalg.norm, 1)
        elif opener.text == "|":
            self.emit(opener, np.abs, 1)

    def arguments(self, opener: Token) -> int:
        outside, self.in_bars, count = self.in_bars, False, 1
        self.sum()
        while self.skip(",", ", "):
            self.sum()
            count += 1
        self.close(opener)
        self.in_bars = outside
        return count

    def call(self) -> None:
        name = function_named(self.next.text) or ""
        token, known, count = self.take(name), FUNCTIONS[name], 1
        if "a" in self.variables and token.text == f"a{name[3:]}":
            self.note(token, f"this is read as {name}. For a product, write a*{name[3:]}.")
        caret, exponent = self.next, self.function_power(name)
        if self.next.text in ("(", "{"):
            count = self.arguments(self.take())
        elif self.next.text in ("[", "|") and self.at_factor():
            self.group()
        else:
            self.bare_argument(token, name)
        if not known.least <= count <= known.most:
            wanted = str(known.least) if known.least == known.most else f"{known.least} or {known.most}"
            advice = " A decimal is written 1.5, and an array [1, 5]." * (count > known.most)
            raise self.source.error(token, f"{name} takes {wanted} argument(s), not {count}.{advice}")
        if count > 1 and name in ("max", "min") and token.text.startswith(("np.", "numpy.")):
            raise self.source.error(token, f"NumPy reads a second argument as an axis. Write {name}(x, y).")
        self.emit(token, known.apply, count)
        if exponent is not None:
            self.emit(caret, lambda x: x**exponent, 1)

    def function_power(self, name: str) -> float | None:
        """The 2 of ``sin^2(x)`` and of ``sin²x``."""
        if not self.skip("^"):
            return None
        caret, opener = self.last, self.take() if self.next.text in ("(", "{") else None
        if self.next.text == "-":
            inverse = f"arc{name}(x)" if f"arc{name}" in FUNCTIONS else "the inverse by its own name"
            raise self.ambiguous(caret, inverse, f"1/{name}(x)")
        if not self.next.text.isdecimal():
            raise self.source.error(caret, f"put the power after the argument, as in {name}(x)^2.")
        exponent = float(self.take().text)
        if opener:
            self.close(opener)
        return exponent

    def bare_argument(self, function: Token, name: str) -> None:
        """The argument of ``sin x``, ``sin 2x`` or ``√x``, provided that its end is beyond doubt."""
        first, is_root = self.next, name in ("sqrt", "cbrt")
        if first.kind not in ("number", "name") or self.at_function():
            raise self.source.error(function, f"{name} needs its argument in brackets, as in {name}(x).")
        self.reading.append("(")
        self.leaf()
        if first.kind == "number" and self.next.kind == "name" and not self.at_function() and not is_root:
            self.reading.append("*")
            self.leaf()
            self.emit(self.last, operator.mul, 2)
        self.entries()
        self.reading.append(")")
        argument, sign = self.source.between(first, self.last), self.next
        doubtful = ["^", "@"] + ["/"] * (not is_root) + ["*", "·"] * (not is_root and self.is_constant())
        if sign.text in doubtful or (self.at_factor() and not self.at_function()):
            symbol = self.take().text if sign.text in doubtful else "*"
            start = self.next
            self.signed()
            more = symbol + self.source.between(start, self.last)
            raise self.ambiguous(sign, f"{name}({argument}{more})", f"{name}({argument}){more}")

    def is_constant(self) -> bool:
        return self.last.kind == "number" or (
            self.last.kind == "name" and self.last.text not in self.variables
        )
