"""Whether to compile some work that no one asked to have compiled, and whether that paid."""

from math import inf

RUNS, _SECONDS = 16, 0.25
"""How often and how long compiled code is timed before it is judged.

The threads of BLAS spin for a while after its last call, and slow ours, so the first runs prove nothing.
"""


class Trial:
    """The times of one piece of work that keeps coming back.

    Attributes
    ----------
    spent, tried : the seconds that the plain way and the compiled way have taken in all
    plain, compiled : the fastest time of each, since a busy machine only ever adds time
    runs : of the compiled way
    """

    def __init__(self) -> None:
        self.start_again()

    def start_again(self) -> None:
        self.spent = self.tried = 0.0
        self.plain = self.compiled = inf
        self.runs = 0

    def time_plain(self, seconds: float, most: float) -> None:
        """A run counts for no more than `most`, so that one long run does not pass for many."""
        self.plain = min(self.plain, seconds)
        self.spent += min(self.plain, most)

    def time_compiled(self, seconds: float) -> None:
        self.compiled = min(self.compiled, seconds)
        self.tried, self.runs = self.tried + seconds, self.runs + 1

    @property
    def is_lost(self) -> bool:
        """Whether the compiled way has proved the slower."""
        return self.compiled > self.plain and self.runs >= RUNS and self.tried >= _SECONDS
