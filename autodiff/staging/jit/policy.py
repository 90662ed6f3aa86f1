"""When to stop recording. A recording costs many eager calls, so it must be replayed to be worth it."""

from time import monotonic

NEW_SIGNATURE, NEW_PATH, OBSTACLE = 0.125, 0.5, 4.0
"""What each kind of recording adds to the debt, which replays pay off."""

_LIMIT = 8.0
_TIME_EVERY = 12  # recordings


class Policy:
    """Settles a function into eager mode once its recordings go to waste, and lets it try again later.

    Attributes
    ----------
    hit : the debt that one replay pays off
    eager_until : the time, on `time.monotonic`, until which the function runs eagerly, or 0
    reason : why it last did so
    """

    def __init__(self) -> None:
        self.debt = self.eager_until = 0.0
        self.hit = NEW_PATH / 10
        self.reason = ""
        self._wasted = 0.0  # the seconds spent in recording since there was last no debt
        self._untimed: list[float] = []  # the seconds of each recording since an eager call was timed
        self._rest = 40  # how many times as long as the wasted recordings took; it doubles each time

    def charge(self, debt: float, seconds: float, reason: str) -> None:
        """Account for one recording."""
        self._untimed = [*self._untimed[-_TIME_EVERY:], seconds]
        self._wasted = seconds + (self._wasted if self.debt > 0 else 0)
        self.debt = max(self.debt, -_LIMIT) + debt
        if self.debt >= _LIMIT:
            self.eager_until, self.reason = monotonic() + self._rest * self._wasted, reason
            self.debt, self._wasted, self._rest = _LIMIT - 4 * NEW_PATH, 0.0, min(2 * self._rest, 10_000)

    def wants_timing(self) -> bool:
        """Whether to time an eager call in place of the next recording."""
        return len(self._untimed) >= _TIME_EVERY

    def calibrate(self, eager_seconds: float) -> None:
        """Learn what a replay is worth: at most the eager call that it saves."""
        recordings, self._untimed = sorted(self._untimed), []
        if recordings and (typical := recordings[len(recordings) // 2]):
            self.hit = NEW_PATH * min(eager_seconds / typical, 0.02)

    def is_resting(self) -> bool:
        if monotonic() < self.eager_until:
            return True
        self.eager_until = 0.0
        return False
