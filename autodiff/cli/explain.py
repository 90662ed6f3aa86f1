"""``autodiff explain``: the evaluation trace as a table, a graph or a step-through page."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

from autodiff.cli.bindings import is_binding
from autodiff.cli.calls import add_call_arguments, read_call, running, tell_notes
from autodiff.cli.errors import UsageError
from autodiff.cli.terminal import shortened, show, tell

SUMMARY = "Show each operation of an expression or a function, with its value and its derivative."
_STDOUT = "-"


def add_arguments(parser: ArgumentParser) -> None:
    add_call_arguments(parser)
    parser.add_argument(
        "--mode", type=str.lower, choices=("reverse", "forward"), default="reverse", help="(reverse)"
    )
    parser.add_argument("--html", metavar="PATH", help="also write a step-through page")
    parser.add_argument(
        "--dot",
        metavar="PATH",
        nargs="?",
        const=_STDOUT,
        help="also write Graphviz source; without a path, print it in place of the table",
    )


def run(options: Namespace, out: TextIO) -> int:
    from autodiff.explain.explanation import Explanation
    from autodiff.explain.recording import record

    html, dot = _destination("--html", options.html), _destination("--dot", options.dot)
    if html and html == dot:
        raise UsageError("--html and --dot name the same file. Give each its own.")
    if options.html is not None and html is None:
        raise UsageError("--html needs a file, as in --html page.html.")
    call = read_call(options)
    prints_dot = options.dot is not None and dot is None
    with running(call):
        # Not by `ad.explain`, whose own keywords would take the function's, if it has a `mode`.
        recorded = record(call.f, call.args, call.kwargs, tuple(call.places.values()))
        explanation = Explanation(recorded, options.mode)
        text = explanation.to_dot().rstrip() if prints_dot else explanation.to_text()
        if html:
            _write(html, explanation.to_html)
        if dot:
            _write(dot, lambda path: path.write_text(explanation.to_dot(), encoding="utf-8"))
    if prints_dot:
        # Graphviz reads UTF-8 whatever the terminal does, and it knows character references.
        is_utf8 = (out.encoding or "utf-8").lower() in ("utf-8", "utf8")
        print(text if is_utf8 else text.encode("ascii", "xmlcharrefreplace").decode(), file=out)
    else:
        show(text, out)
        if call.expression and _squeezed(call.expression.reading) != _squeezed(call.expression.source.text):
            call.notes.insert(0, f"read as {shortened(call.expression.reading, 200)}")
    tell_notes(call)
    for path in filter(None, (html, dot)):
        tell("wrote", str(path))
    return 0


def _squeezed(text: str) -> str:
    return "".join(text.split()).replace("**", "^")


def _destination(option: str, word: str | None) -> Path | None:
    """The file that an option names, or None for no file."""
    if word is None or word.strip() == _STDOUT:
        return None
    if is_binding(word) or word.lower().endswith((".py", ".npy", ".npz")) or not word.strip():
        raise UsageError(
            f"{option} would write to '{shortened(word)}'. Give it a file of its own, or put it last."
        )
    return Path(word.strip()).expanduser()


def _write(path: Path, write: Callable[[Path], object]) -> None:
    try:
        write(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Give another path.") from None
