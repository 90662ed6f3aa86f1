"""The ``autodiff`` command.

A subcommand is a module in `COMMANDS` with a `SUMMARY`, ``add_arguments(parser)``, and ``run(options, out)``,
which returns the exit code. `models` and `points` read the function and the point for ``check``, and `calls`
does for the others. An expression goes from `tokens` through `grammar` to `expressions`.
"""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import NoReturn, TextIO

from autodiff.cli import check, explain, grad
from autodiff.cli.errors import WRONG_CALL, UsageError
from autodiff.cli.terminal import shortened, tell
from autodiff.core.errors import described

__all__ = ["main"]

COMMANDS = {"grad": grad, "explain": explain, "check": check}
CLOSED_PIPE = 141  # as a shell reports a program that SIGPIPE has ended
_NEGATIVE_NUMBER = re.compile(r"-([\d.]|inf|nan)", re.IGNORECASE)
_OPTION = re.compile(r"-h|--|--[a-z]{2}[a-z-]*(=.*)?", re.DOTALL)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{shortened(message, 200)}. See {self.prog} --help.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version

        print("autodiff", version("autodiff-tape"))
        parser.exit()


def main() -> int:
    """Run this process as the command, and return its exit code."""
    # Standard output is the result's alone. A model may print from C, from a child process or at exit,
    # so the descriptor itself is turned to standard error, for good.
    try:
        encoding = getattr(sys.stdout, "encoding", None)
        with open(os.dup(1), "w", encoding=encoding, errors="backslashreplace") as out:
            os.dup2(2, 1)
            return run(sys.argv[1:], out)
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        return CLOSED_PIPE
    except OSError as error:
        tell("error", f"Cannot write to standard output: {error.strerror}.")
        return WRONG_CALL


def run(words: Sequence[str], out: TextIO) -> int:
    """Carry out a command line, write its result to `out`, and return the exit code."""
    parser = _Parser(prog="autodiff", description="Automatic differentiation of plain NumPy code.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        command.add_arguments(commands.add_parser(name, help=command.SUMMARY, description=command.SUMMARY))
    try:
        with redirect_stdout(out):  # for --help and --version
            options = _parse(parser, words)
        try:
            with redirect_stdout(sys.stderr):
                return COMMANDS[options.command].run(options, out)
        except (UsageError, BrokenPipeError):
            raise
        except (Exception, SystemExit) as error:  # left alone, these would exit with a verdict's code
            raise UsageError(f"{options.command} was stopped by {described(error)}") from error
    except UsageError as error:
        tell("error", str(error))
        return WRONG_CALL


def _parse(parser: argparse.ArgumentParser, words: Sequence[str]) -> argparse.Namespace:
    # argparse takes -1e-7, -1,2 and -x^2 for options, unless a space comes first.
    if not words or words[0] not in ("grad", "explain"):
        return parser.parse_args([f" {word}" if _NEGATIVE_NUMBER.match(word) else word for word in words])
    words = [f" {word}" if word.startswith("-") and not _OPTION.fullmatch(word) else word for word in words]
    options, rest = parser.parse_known_args(words)
    if unknown := [word for word in rest if word.startswith("-")]:
        raise UsageError(f"{shortened(unknown[0])} is not an option. See {parser.prog} {words[0]} --help.")
    options.bindings = [*options.bindings, *rest]  # argparse leaves over those that follow an option
    return options
