"""A wrong call of the command, which is told in one line."""

WRONG_CALL = 2


class UsageError(Exception):
    """The command cannot be carried out as it was typed. The message gives the cause and the way out."""


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
