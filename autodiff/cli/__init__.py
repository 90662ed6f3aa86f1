"""The ``autodiff`` command.

A subcommand is a module in `COMMANDS` with a `SUMMARY`, ``add_arguments(parser)``, and ``run(options, out)``,
which returns the exit code. `models` and `points` read the function and the point for it.
"""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import NoReturn, TextIO

from autodiff.cli import check
from autodiff.cli.errors import WRONG_CALL, UsageError, described

__all__ = ["main"]

COMMANDS = {"check": check}
_NEGATIVE_NUMBER = re.compile(r"-([\d.]|inf|nan)", re.IGNORECASE)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")


def main() -> int:
    """Run this process as the command, and return its exit code."""
    # Standard output is the result's alone. A model may print from C, from a child process or at exit,
    # so the descriptor itself is turned to standard error, for good.
    with open(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace") as out:
        os.dup2(2, 1)
        return run(sys.argv[1:], out)


def run(words: Sequence[str], out: TextIO) -> int:
    """Carry out a command line, write its result to `out`, and return the exit code."""
    parser = _Parser(prog="autodiff", description="Automatic differentiation of plain NumPy code.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        command.add_arguments(commands.add_parser(name, help=command.SUMMARY, description=command.SUMMARY))
    # argparse takes -1e-7 and -1,2 for options, unless a space comes first.
    words = [f" {word}" if _NEGATIVE_NUMBER.match(word) else word for word in words]
    try:
        with redirect_stdout(out):  # for --help
            options = parser.parse_args(words)
        try:
            with redirect_stdout(sys.stderr):
                return COMMANDS[options.command].run(options, out)
        except UsageError:
            raise
        except (Exception, SystemExit) as error:  # left alone, these would exit with a verdict's code
            raise UsageError(f"{options.command} was stopped by {described(error)}") from error
    except UsageError as error:
        print("autodiff: error:", *str(error).split(), file=sys.stderr)
        return WRONG_CALL
