"""Snapshots: how a value is kept for later, when the user may change the original in between."""

import numpy as np

from autodiff.core.node import Node
from autodiff.core.spaces import Array

_CHEAPER_TO_COPY = 1024  # bytes; below this, a comparison costs more than another copy


def is_immutable(array: np.ndarray) -> bool:
    """Whether an array is read-only all the way down to the owner of its memory."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        if owner.flags.writeable:
            return False
        owner = owner.base
    try:
        return owner is None or memoryview(owner).readonly  # type: ignore[arg-type]
    except TypeError:
        return False


def same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two arrays are identical. Unlike ``==``, this takes NaN for NaN and tells -0.0 from 0.0."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.nbytes <= 16384 or a.itemsize not in (1, 2, 4, 8):
        return a.tobytes() == b.tobytes()
    bits = f"u{a.itemsize}"
    return bool((a.view(bits) == b.view(bits)).all())


def snapshot(value: Array) -> Array:
    """A settled value as it is now, out of reach of later writes."""
    if type(value) is np.ndarray:
        return value if is_immutable(value) else value.copy("K")
    return value.handle() if isinstance(value, Node) else value


class Snapshots(dict[tuple, np.ndarray]):
    """The latest snapshot of each place, so that a matrix used in every turn of a loop is copied once."""

    __slots__ = ()

    def take(self, value: Array) -> Array:
        if type(value) is not np.ndarray or value.nbytes <= _CHEAPER_TO_COPY or is_immutable(value):
            return snapshot(value)
        place = (value.__array_interface__["data"][0], value.shape, value.strides)
        kept = self.get(place)
        if kept is None or not same_bits(kept, value):
            kept = self[place] = value.copy("K")
        return kept
