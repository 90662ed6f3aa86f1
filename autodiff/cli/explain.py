"""``autodiff explain``: a derivative as text, LaTeX, a graph or a step-through page."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from itertools import combinations
from pathlib import Path
from typing import TextIO

from autodiff.cli.bindings import is_binding
from autodiff.cli.calls import add_call_arguments, read_call, running, tell_notes
from autodiff.cli.errors import UsageError
from autodiff.cli.terminal import shortened, show, tell

SUMMARY = "Show each operation of an expression or a function, with its value and its derivative."
_STDOUT = "-"
_FORMATS = {"latex": "the equations as LaTeX", "svg": "the graph as SVG", "dot": "Graphviz source"}


def add_arguments(parser: ArgumentParser) -> None:
    add_call_arguments(parser)
    parser.add_argument(
        "--mode", type=str.lower, choices=("reverse", "forward"), default="reverse", help="(reverse)"
    )
    parser.add_argument("--html", metavar="PATH", help="also write a step-through page")
    for option, what in _FORMATS.items():
        parser.add_argument(
            f"--{option}",
            metavar="PATH",
            nargs="?",
            const=_STDOUT,
            help=f"also write {what}; without a path, print it in place of the text",
        )
    parser.add_argument("--standalone", action="store_true", help="make the LaTeX a whole document")
    parser.add_argument("--worksheet", action="store_true", help="leave the derivatives blank")
    parser.add_argument("--view", choices=("equations", "table"), help="(whichever suits the function)")
    parser.add_argument("--open", metavar="NAME", action="append", default=[], help="write out a helper")
    parser.add_argument("--turn", metavar="N", type=int, help="write out a turn of a loop, counted from 1")


def run(options: Namespace, out: TextIO) -> int:
    from autodiff.explain.explanation import Explanation
    from autodiff.explain.recording import record

    files, printed = _outputs(options)
    call = read_call(options)
    with running(call):
        # Not by `ad.explain`, whose own keywords would take the function's, if it has a `mode`.
        recorded = record(call.f, call.args, call.kwargs, tuple(call.places.values()))
        explanation = Explanation(recorded, options.mode)
    if options.open or options.turn is not None:
        try:
            explanation = explanation.open(*options.open, turn=options.turn)
        except ValueError as error:
            raise UsageError(str(error)) from None
    with running(call):
        explanation = explanation.view(options.view) if options.view else explanation
        shown = explanation.worksheet() if options.worksheet else explanation
        texts: dict[str | None, Callable[[], str]] = {
            None: shown.to_text,
            "latex": lambda: shown.to_latex(standalone=options.standalone),
            "dot": explanation.to_dot,
            "svg": explanation.to_svg,
        }
        text = texts[printed]().rstrip()
        for option, path in files.items():
            try:
                if option == "html":
                    shown.to_html(path)
                else:
                    path.write_text(texts[option](), encoding="utf-8")
            except OSError as error:
                raise UsageError(f"Cannot write {path}: {error.strerror}. Give another path.") from None
    if printed:
        # Graphviz and SVG read UTF-8 whatever the terminal does, and they know character references.
        is_utf8 = (out.encoding or "utf-8").lower() in ("utf-8", "utf8")
        print(text if is_utf8 else text.encode("ascii", "xmlcharrefreplace").decode(), file=out)
    else:
        show(text, out)
        if call.expression and _squeezed(call.expression.reading) != _squeezed(call.expression.source.text):
            call.notes.insert(0, f"read as {shortened(call.expression.reading, 200)}")
    tell_notes(call)
    for path in files.values():
        tell("wrote", str(path))
    return 0


def _outputs(options: Namespace) -> tuple[dict[str, Path], str | None]:
    """The file of each format that has one, and the format to print in place of the text."""
    asked = {name: word for name in ("html", *_FORMATS) if (word := getattr(options, name)) is not None}
    files = {name: path for name, word in asked.items() if (path := _destination(f"--{name}", word))}
    printed = [name for name in asked if name not in files]
    if "html" in printed:
        raise UsageError("--html needs a file, as in --html page.html.")
    if len(printed) > 1:
        raise UsageError(f"--{printed[0]} and --{printed[1]} cannot both be printed. Give one a file.")
    for first, second in combinations(files, 2):
        if files[first].resolve() == files[second].resolve():
            raise UsageError(f"--{first} and --{second} name the same file. Give each its own.")
    if options.worksheet and asked.keys() & {"dot", "svg"}:
        raise UsageError("The graph shows the answers, so --worksheet goes only with --latex and --html.")
    return files, next(iter(printed), None)


def _squeezed(text: str) -> str:
    return "".join(text.split()).replace("**", "^")


def _destination(option: str, word: str) -> Path | None:
    """The file that an option names, or None for no file."""
    if word.strip() == _STDOUT:
        return None
    if is_binding(word) or word.lower().endswith((".py", ".npy", ".npz")) or not word.strip():
        raise UsageError(
            f"{option} would write to '{shortened(word)}'. Give it a file of its own, or put it last."
        )
    return Path(word.strip()).expanduser()
