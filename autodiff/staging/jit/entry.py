"""What a compiled function keeps for one signature: the paths that it has recorded."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from autodiff.reflection import Captures
    from autodiff.staging.jit.recording import Path


class Entry:
    """What was recorded for one signature, while the captures were as in `captures`."""

    def __init__(self, captures: "Captures | None", label: str) -> None:
        self.captures, self.label = captures, label
        self.is_current: Callable[[], bool] = captures.unchanged if captures else lambda: True
        self.paths: tuple[Path, ...] = ()  # the latest to fit comes first

    def change(self) -> str:
        """What has changed since, in words."""
        return (self.captures and self.captures.change()) or "something that it captures"

    def rewind(self) -> None:
        """Put back the random generators, so that an eager call draws what a discarded recording drew."""
        if self.captures:
            self.captures.rewind()

    def describe(self) -> Iterator[str]:
        """Its lines of the report."""
        for path in self.paths:
            yield f"Compiled for ({self.label}):"
            for line in path.executable.describe():
                yield f"    {line}"
            for what, n in path.guards.most_common(5):
                yield f"    {n} guard{'s' * (n != 1)} on {what}"
