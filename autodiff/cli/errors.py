"""A wrong call of the command, which is told in one line."""

WRONG_CALL = 2


class UsageError(Exception):
    """The command cannot be carried out as it was typed. The message gives the cause and the way out."""
