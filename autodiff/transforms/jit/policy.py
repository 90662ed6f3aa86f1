"""When to stop recording. A recording costs many eager calls, so it must be replayed to be worth it."""

from time import monotonic

NEW_SIGNATURE, NEW_PATH, OBSTACLE = 0.125, 1.0, 8.0
"""What each kind of recording adds to the debt. Each replay pays off `HIT`."""

HIT, _LIMIT = 0.1, 8.0


class Policy:
    """Settles a function into eager mode once its recordings go to waste, and lets it try again later.

    Attributes
    ----------
    eager_until : the time, on `time.monotonic`, until which the function runs eagerly, or 0
    reason : why it last did so
    """

    def __init__(self) -> None:
        self.debt = self.wasted = self.eager_until = 0.0
        self.reason = ""
        self._rest = 40  # how many times as long as the wasted recordings took; it doubles each time

    def charge(self, debt: float, seconds: float, reason: str) -> None:
        """Account for one recording."""
        self.wasted = seconds + (self.wasted if self.debt > 0 else 0)
        self.debt = max(self.debt, 0) + debt
        if self.debt >= _LIMIT:
            self.eager_until, self.reason = monotonic() + self._rest * self.wasted, reason
            self.debt, self.wasted, self._rest = _LIMIT - 2 * NEW_PATH, 0.0, min(2 * self._rest, 10_000)

    def is_resting(self) -> bool:
        if monotonic() < self.eager_until:
            return True
        self.eager_until = 0.0
        return False
