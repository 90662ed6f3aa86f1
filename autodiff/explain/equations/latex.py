"""A derivation as aligned equations. They need only `amsmath`, and are ASCII, so that any TeX takes them."""

import re
import unicodedata
from typing import Any

from autodiff.explain import notation
from autodiff.explain.equations.derivation import Derivation, Line, every_line
from autodiff.explain.equations.expressions import Apply, Expression, Name, Number, name_of
from autodiff.explain.equations.listing import footnotes, grid, is_question, sections, summary, values_of
from autodiff.explain.equations.spelling import ACCENTS, REDUCTIONS, axes_of, kept_axes
from autodiff.explain.notation import ATOM, COMPARE, POWER, PRODUCT, SIGN, SUM, Text
from autodiff.explain.summaries import Summary, shape_of, show
from autodiff.explain.text import printable

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi "
    "chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
).split()
_SIGNS = {"<=": r"\le", ">=": r"\ge", "==": "=", "!=": r"\ne", "%": r"\bmod", "//": r"\mathbin{/\!/}"}
_FUNCTIONS = "sin cos tan sinh cosh tanh exp log arcsin arccos arctan max min det".split()
_SYMBOLS = {"∂": r"\partial", "·": r"\cdot", "…": r"\dots", "′": "'", "×": r"\times"}
_WIDEST, _LONGEST = 10, 70  # the most columns of a matrix, and the characters that fit on a line
_DOCUMENT = r"""\documentclass{article}
\usepackage{amsmath}
\usepackage[margin=2cm]{geometry}
\setlength{\parindent}{0pt}
\allowdisplaybreaks
\begin{document}
%s\end{document}
"""


def _symbol(character: str) -> str:
    """The command of a Greek letter or a sign, if TeX has one."""
    words = unicodedata.name(character, "").replace("LAMDA", "LAMBDA").split()
    if words[:1] == ["GREEK"] and len(words) == 4:
        name = words[3].lower() if words[1] == "SMALL" else words[3].capitalize()
        return f"\\{name}" if name in _GREEK else ""
    return _SYMBOLS.get(character, "")


def escaped(text: str) -> str:
    """Any text, for TeX's text mode. A character that it may lack is given by its code point."""

    def character(c: str) -> str:
        if len(c) == 2:
            return rf"\ensuremath{{\{'bar' if c[1] == ACCENTS['bar'] else 'dot'}{{{c[0]}}}}}"
        if c.isascii():
            is_safe = c.isalnum() or c in " .,:;()=+-*/@?!"
            return c if is_safe else f"{{{c}}}" if c in "[]'" else rf"\texttt{{\symbol{{{ord(c)}}}}}"
        return rf"\ensuremath{{{_symbol(c)}}}" if _symbol(c) else rf"\texttt{{U+{ord(c):04X}}}"

    return "".join(map(character, re.findall("[a-zA-Z][\u0304\u0307]|.", printable(text))))


def _name(name: Name) -> str:
    stem, digits, rest = re.findall(r"(\w*?)_?([0-9]*)(\W.*|$)", name.text, re.DOTALL)[0]
    if not stem:
        stem, digits, rest = name.text, "", ""
    letter = (
        f"\\{stem}" if stem in _GREEK else stem if stem.isascii() else _symbol(stem[0]) * (len(stem) == 1)
    )
    is_letter = bool(letter) and (letter != stem or (len(stem) == 1 and stem.isalpha()))
    text = letter if is_letter else rf"\text{{\textit{{{escaped(stem)}}}}}"
    if name.mark:
        text = rf"\{'overline' if name.mark == 'bar' and not is_letter else name.mark}{{{text}}}"
    text += f"_{{{digits}}}" * bool(digits) + f"^{{({name.version})}}" * bool(name.version)
    return text + rf"\text{{{escaped(rest)}}}" * bool(rest)


def _number(text: str) -> str:
    text = re.sub(r"e([-+])0*(\d+)", lambda m: rf"{{\times}}10^{{{m[1].strip('+')}{m[2]}}}", text)
    return re.sub("nan|True|False", r"\\text{\g<0>}", text).replace("inf", r"\infty ")


def _within(x: Text, binding: int) -> str:
    return x.text if x.binding >= binding else rf"\left({x.text}\right)"


def _applied(name: str, arguments: list[str], below: str = "") -> Text:
    function = f"\\{name}" if name in _FUNCTIONS else rf"\operatorname{{\text{{{escaped(name)}}}}}"
    function += r"\nolimits" * (bool(below) and name in _FUNCTIONS) + below
    return Text(rf"{function}\left({', '.join(arguments)}\right)")


def _option(key: str, value: Any) -> str:
    return rf"\text{{{escaped(printable(f'{key}={value}', 40))}}}"


def _formula(x: Expression) -> Text:
    if type(x) is Name:
        return Text(_name(x))
    if type(x) is Number:
        text = notation.constant(x.value)
        return Text(_number(text.text), min(text.binding, PRODUCT if "e" in text.text else ATOM))
    name, keeps = name_of(x), kept_axes(x)
    if keeps or name in REDUCTIONS:
        x = x.operands[0] if keeps else x
        axis = "" if axes_of(x) is None else f"_{{{_option('axis', axes_of(x))}}}"
        if name_of(x).endswith("_norm"):
            order = _number(f"{x.options.get('p', 2):g}")
            return Text(rf"{{\left\|{_formula(x.operands[0]).text}\right\|_{{{order}}}}}{axis}", POWER)
        return _applied(name_of(x), [_formula(x.operands[0]).text], axis)
    operands = [_formula(operand) for operand in x.operands]
    return _operator(name, x, operands) or _call(name, x, [operand.text for operand in operands])


def _operator(name: str, x: Apply, operands: list[Text]) -> Text | None:
    a, b = operands[0], operands[-1]
    base = f"{{{_within(a, ATOM)}}}"
    if name == "divide":
        return Text(rf"\frac{{{a.text}}}{{{b.text}}}", POWER)
    if name in ("power", "square"):
        return Text(f"{base}^{{{b.text if name == 'power' else 2}}}", POWER)
    if name in ("multiply", "chain", "matmul"):
        sign = r"\," if name == "matmul" else r"\odot" if all(y.shape for y in x.operands) else r"\cdot"
        is_mixed = (name_of(x.operands[0]) == "matmul") != (name == "matmul")
        return Text(f"{_within(a, POWER if is_mixed else PRODUCT)} {sign} {_within(b, POWER)}", PRODUCT)
    if name in notation.OPERATORS:
        sign, binding = notation.OPERATORS[name]
        text = f"{_within(a, max(binding, SUM))} {_SIGNS.get(sign, sign)} {_within(b, binding + 1)}"
        return Text(f"[{text}]") if binding == COMPARE else Text(text, binding)
    if name == "negative":
        return Text(f"-{_within(a, PRODUCT)}", PRODUCT if a.binding > SUM else SIGN)
    if name == "transpose" and len(x.shape) == 2:
        return Text(rf"{base}^{{\top}}", POWER)
    if name in ("sqrt", "length"):
        return Text(rf"\sqrt{{{a.text}}}", POWER)
    if name == "absolute":
        return Text(rf"\left|{a.text}\right|")
    if name == "take" or x.operation == "part":
        index = x.options.get("index", ("array",))
        return Text(
            f"{base}[{notation.subscript(index, [y.text for y in operands[1:]])}]".replace("None", "*")
        )
    return None


def _call(name: str, x: Apply, texts: list[str]) -> Text:
    if name in ("put", "add_at"):
        place = notation.subscript(x.options["index"], texts[2:]).replace("None", "*")
        return _applied("replaced" if name == "put" else "added", [texts[0], f"[{place}]", texts[1]])
    if name in ("broadcast", "reshape"):
        return _applied(name, texts, f"_{{{_shape(x.shape)}}}")
    label = x.operation.removesuffix("()") if isinstance(x.operation, str) else x.operation.name
    options = [_option(*item) for item in x.options.items() if name]
    return _applied(printable(label, 40).removeprefix("special_"), texts + options)


def _shape(shape: tuple[int, ...]) -> str:
    return r" \times ".join(map(str, shape))


def _entries(value: Any) -> tuple[str, int]:
    """A value, and about how many characters wide it is."""
    rows = grid(value)
    if rows is None:
        text = summary(value) if isinstance(value, Summary) else show(value)
        return rf"\text{{{escaped(text)}}}", len(text)
    if not shape_of(value):
        return _number(rows[0][0]), len(rows[0][0])
    if len(rows[0]) > _WIDEST:
        flat = [entry for row in rows for entry in row]
        rows = [flat[k : k + _WIDEST] for k in range(0, len(flat), _WIDEST)]
        return rf"\text{{in order: }}{_matrix(rows, 'matrix')}", _LONGEST
    return _matrix(rows, "bmatrix"), sum(max(map(len, column)) + 2 for column in zip(*filter(None, rows)))


def _matrix(rows: list[list[str]], kind: str) -> str:
    body = r" \\ ".join(" & ".join(map(_number, row)) for row in rows)
    return rf"\begin{{{kind}}} {body} \end{{{kind}}}"


def _rows(line: Line, is_hidden: bool, entries: bool, marks: str) -> list[str]:
    left = _formula(line.place).text if line.place else r",\ ".join(map(_name, line.targets))
    sign = "=" if line.sign == "=" else rf"\mathrel{{{{{line.sign[0]}}}{{=}}}}"
    sources = r",\ ".join(map(_name, line.sources))
    if line.kind == "heading":
        return [rf"& \text{{\textit{{{escaped('in ' * bool(line.function) + line.words)}:}}}}"]
    if is_hidden:
        right = r"\rule[-1ex]{0pt}{4ex}\underline{\hspace{7cm}}"
    elif line.kind == "equation":
        right = _formula(line.formula).text
    elif line.function:
        right = _applied(line.function, [sources]).text
    else:
        right = rf"\text{{{escaped(line.words)}{', from ' * bool(sources)}}}{sources}" * (line.kind == "fold")
    shapes = r",\ ".join(f"({_shape(name.shape)})" for name in line.targets if name.shape)
    aside = rf"\qquad {{\scriptstyle {shapes}}}" * bool(shapes) + marks
    rows = [f"{{}}{left} &{sign if left else ''} {right}"] if right else []
    width = len(re.sub(r"\\[a-z]+|[{}\s]", "", right))
    for name, value in [] if is_hidden else values_of(line):
        text, size = _entries(value)
        if (name and name.shape and not entries) or text == right:
            continue
        is_whole = line.sign == "=" and len(line.targets) <= 1
        if rows and is_whole:
            rows[-1:] = [f"{rows[-1]} = {text}"] if width + size <= _LONGEST else [rows[-1], f"&= {text}"]
        else:
            rows.append(f"{_name(name) if name else ''} &= {text}")
    rows = rows or [f"{left} &"]
    return [rows[0] + aside, *rows[1:]]


def render_latex(derivation: Derivation, blank: bool, entries: bool, standalone: bool) -> str:
    notes, blocks = footnotes(derivation), [rf"\textbf{{{escaped(derivation.title)}}}"]
    for title, lines in sections(derivation):
        rows = []
        for _, line in every_line(lines):
            is_hidden = blank and lines is derivation.derivatives and line.kind not in ("given", "heading")
            if is_question(line) or not is_hidden:
                marks = "".join(rf"\quad\text{{[{notes[note]}]}}" for note in line.notes)
                rows += _rows(line, is_hidden, entries, marks)
        if rows:
            body = " \\\\\n".join(f"  {row}" for row in rows)
            blocks.append(f"{escaped(title)}\n\\begin{{align*}}\n{body}\n\\end{{align*}}")
    blocks += [escaped(f"[{n}] {note}") for note, n in notes.items()]
    blocks += map(escaped, derivation.caveats)
    if derivation.caveats and not blank:
        results = [(escaped(name), _entries(0 if x is None else x)[0]) for name, x in derivation.results]
        blocks += [rf"\[ \text{{{name}}} = {value} \]" for name, value in results]
    text = "\n\n".join(blocks) + "\n"
    return _DOCUMENT % text if standalone else text
