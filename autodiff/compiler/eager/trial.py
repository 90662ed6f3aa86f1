"""Whether to compile some work that no one asked to have compiled, and whether that paid."""

from math import inf

RUNS = 16
"""How often compiled code is timed before it is judged."""


class Trial:
    """The times of one piece of work that keeps coming back.

    Attributes
    ----------
    spent : the seconds that the plain way has taken in all
    plain, compiled : the fastest time of each way, since a busy machine only ever adds time
    runs : of the compiled way
    """

    def __init__(self) -> None:
        self.plain = inf
        self.start_again()

    def start_again(self) -> None:
        self.spent, self.compiled, self.runs = 0.0, inf, 0

    def time_plain(self, seconds: float, most: float) -> None:
        """A run counts for no more than `most`, so that one long run does not pass for many."""
        self.plain = min(self.plain, seconds)
        self.spent += min(self.plain, most)

    def time_compiled(self, seconds: float) -> None:
        self.compiled, self.runs = min(self.compiled, seconds), self.runs + 1

    @property
    def is_lost(self) -> bool:
        """Whether the compiled way has proved the slower."""
        return self.runs >= RUNS and self.compiled > self.plain
