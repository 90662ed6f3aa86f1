"""A wrong call of the command, which is told in one line."""

from traceback import extract_tb

WRONG_CALL = 2


class UsageError(Exception):
    """The command cannot be carried out as it was typed. The message gives the cause and the way out."""


def at_line(error: BaseException, file: str | None) -> str:
    """The words for the last line of this file that an error came through, if it did."""
    lines = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == file]
    return f" at line {lines[-1]}" if lines else ""
