"""What a compiled function keeps for one signature: the paths that it has recorded."""

from collections.abc import Iterator
from operator import methodcaller
from typing import TYPE_CHECKING, Any

from autodiff.core.blocks import Block
from autodiff.reflection.captures import Key, can_be_argument, key_of
from autodiff.reflection.checks import Origin

if TYPE_CHECKING:
    from autodiff.staging.jit.recording import Path


MISS = object()
"""In place of a result: this is not the way for the call."""

_LONGEST_WAIT = 2.0  # seconds


class Turn(Block):
    """A block in which no other thread records a function, or replays a call of it that updates a capture.

    The thread that has the lock may be waiting for this one, so after a while the block goes on without it.
    """

    def __init__(self, lock: Any) -> None:
        self.lock = lock
        self.held: list[Any] = []
        self.unreleased = iter(self.held)

    def begin(self) -> None:
        # No line of Python runs between taking the lock and noting it, so no interrupt can part the two.
        self.held.extend(filter(methodcaller("acquire", timeout=_LONGEST_WAIT), [self.lock]))

    def end(self, error: BaseException | None) -> None:
        list(map(methodcaller("release"), self.unreleased))


class Entry:
    """What was recorded for one signature.

    Attributes
    ----------
    captured : the places outside whose values change, so that its Programs take them for arguments
    paths : the latest to fit comes first
    obstacle : why it is not to be recorded again, if that is so
    hides : the same, for calls within a differentiation
    has_updates : whether its calls update what they read, and so must take turns
    trusts_callbacks : whether its rules and callbacks were seen to change nothing, though their code could
    has_plain_arrays : whether new arrays stay plain in its recordings, since a buffer could not do all
    """

    def __init__(self, label: str) -> None:
        self.label = label
        self.captured: tuple[Origin, ...] = ()
        self.paths: tuple[Path, ...] = ()
        self.obstacle: str | None = None
        self.hides: str | None = None
        self.has_updates = self.trusts_callbacks = self.has_plain_arrays = False
        self._changed: set[Key] = set()

    def captured_values(self) -> tuple:
        """What the places in `captured` hold now."""
        return tuple([origin.place.get() for origin in self.captured])  # type: ignore[union-attr]

    def take_as_arguments(self, wanted: dict[Key, Origin]) -> None:
        """Add to `captured`. An item need not be there beside its container."""
        containers = {id(origin.place.get()) for origin in wanted.values()}  # type: ignore[union-attr]
        origins = {key_of(origin.place): origin for origin in self.captured} | wanted
        self.captured = tuple([origin for key, origin in origins.items() if key[0] not in containers])
        self.paths = ()

    def note_changes(self, path: "Path") -> str:
        """Name what has changed since a path was recorded. What changes a second time becomes an argument."""
        changes, taken = list(path.checks.failures()), {key_of(origin.place) for origin in self.captured}
        places = {key_of(x.place): x for x in changes if x.place and can_be_argument(x.place.get())}
        if wanted := {key: origin for key, origin in places.items() if key in self._changed - taken}:
            self.take_as_arguments(wanted)
        self._changed.update(places)
        return changes[0].label if changes else "something that it captures"

    def describe(self) -> Iterator[str]:
        """Its lines of the report."""
        for path in [path for path in self.paths if not path.refusal]:
            yield f"Compiled for ({self.label}):"
            for line in path.executable.describe():
                yield f"    {line}"
            for origin in self.captured[:5]:
                yield f"    {origin.label} is read on each call"
            for what, n in path.guards.most_common(5):
                yield f"    {n} guard{'s' * (n != 1)} on {what}"
