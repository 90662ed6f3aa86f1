"""A few bytes that tell whether a step did the same as before.

Its result is not enough: ``k * x`` at 0 is the same for every `k`, and its derivative is not. So the
digest covers the step's tape too: the operations, how they are joined, and the constants that they kept.
"""

from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from autodiff.core.node import contents
from autodiff.core.primitive import NUMBERS, is_plain
from autodiff.core.snapshots import Snapshots
from autodiff.fastpath.scalar_tape import READ
from autodiff.methods.checkpoints.segment import Segment
from autodiff.methods.checkpoints.state import State
from autodiff.primitives.shapes import copy


class Digest(NamedTuple):
    """A checksum, and if wanted a weighted sum of each array with the size of its rounding errors."""

    checksum: int
    sums: tuple[tuple[complex, float], ...]

    def is_close(self, other: "Digest") -> bool:
        """Whether the results agree up to rounding."""
        return len(self.sums) == len(other.sums) and all(
            a == b or not abs(a - b) > error for (a, error), (b, _) in zip(self.sums, other.sums, strict=True)
        )


class Digester:
    """Digests the steps of one sweep. A constant that all of them use is copied and summed once."""

    def __init__(self, with_sums: bool) -> None:
        self.with_sums = with_sums
        self.snapshots = Snapshots()
        self._known: dict[int, tuple[np.ndarray, int]] = {}
        self._met: set[int] = set()

    def digest(self, segment: Segment, result: State) -> Digest:
        # Whether a read is copied depends on who owns the array, so copies are looked through.
        numbers: list[int] = []
        facts: list[Any] = [segment.used]

        def number(slot: int | None) -> int | None:
            return slot if slot is None or slot < 0 else numbers[slot]

        for entry in segment.entries:
            if entry.primitive is copy:
                numbers.append(number(entry.parents[0]))  # type: ignore[arg-type]
                continue
            numbers.append(len(facts))
            if entry.primitive is None:
                facts.append(None)
                continue
            pairs = zip(entry.parents, entry.args, strict=True)
            operands = [[self._constant(arg)] if slot is None else number(slot) for slot, arg in pairs]
            facts.append((entry.primitive.name, operands, _fact(tuple(entry.options.values()))))
        values = [contents(part.value) for part in result.parts]
        facts += [_log(segment.log, numbers), *map(number, result.slots), result.places, *map(_fact, values)]

        if len(self._known) > 2 * len(self._met):  # most of them served one step alone
            self.snapshots, self._known = Snapshots(), {}
        self._met = set()
        sums = tuple(_sum(value) for value in values if is_plain(value)) if self.with_sums else ()
        return Digest(crc32(repr(facts).encode()), sums)

    def _constant(self, value: Any) -> Any:
        if type(value) is not np.ndarray or value.size < 256:
            return _fact(contents(value))
        self._met.add(id(value))
        if id(value) not in self._known:
            self._known[id(value)] = value, _fact(value)
        return self._known[id(value)][1]


def _fact(value: Any) -> Any:
    """Something whose `repr` stands for a value, and holds no address."""
    if type(value) is tuple:
        return [_fact(item) for item in value]
    if type(value) is np.ndarray and is_plain(value):
        if value.dtype.char in "gG":  # a long double is padded with bytes that mean nothing
            value = value.astype(complex)
        return value.shape, crc32(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
    return value if type(value) in NUMBERS or type(value) in (str, slice) else None


def _log(log: bytearray, numbers: list[int]) -> int:
    if not log:
        return 0
    records = np.frombuffer(bytes(log), np.int64).reshape(-1, 6).copy()
    slots = records[:, 1:3]
    is_entry = (slots >= 0) & (slots < len(numbers))
    is_entry[:, 1] &= records[:, 0] != READ
    slots[is_entry] = np.array(numbers)[slots[is_entry]]
    return crc32(records.data)


@np.errstate(all="ignore")
def _sum(value: Any) -> tuple[complex, float]:
    flat = np.ravel(value)
    flat = flat if flat.dtype.kind in "fc" else flat.astype(float)
    terms = np.where(np.isfinite(flat), flat, 1) * np.linspace(1, 2, flat.size)
    return complex(terms.sum()), float(np.finfo(flat.dtype).eps ** 0.75 * np.abs(terms).sum())
