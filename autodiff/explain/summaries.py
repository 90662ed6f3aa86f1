"""Values in a few characters."""

from typing import Any, NamedTuple

import numpy as np

from autodiff.core.node import primal
from autodiff.core.spaces import Array, Space, space_of

FEW = 6
"""An array with more elements than this is shown by its shape and range."""

SMALL = 64
"""Equations have room for the entries of an array with up to this many."""


class Summary(NamedTuple):
    """What is kept of a large array: its range, or that of its magnitudes, apart from any NaNs."""

    space: Space
    low: Any = None
    high: Any = None
    nans: int = 0


def summarise(value: Array, most: int = FEW) -> Any:
    """All that `show` needs of a value, safe from later writes and small enough to keep for every step.

    An array of up to `most` elements is kept whole.
    """
    if type(value) in (np.float64, Summary):
        return value
    if type(value) is tuple:
        return tuple([summarise(part, most) for part in value])
    value = primal(value)
    if type(value) is not np.ndarray:
        return value
    if value.size <= most:
        return value.copy()
    real = np.abs(value) if value.dtype.kind == "c" else value
    low, high = real.min(), real.max()
    if low == low:
        return Summary(space_of(value), low, high)
    nans = int(np.isnan(real).sum())
    return Summary(space_of(value), np.fmin.reduce(real, None), np.fmax.reduce(real, None), nans)


def shape_of(summary: Any) -> tuple[int, ...]:
    return summary.space.shape if isinstance(summary, Summary) else getattr(summary, "shape", ())


def show(value: Any) -> str:
    """A value, or a summary of one, as text. None is a zero that was never computed."""
    if value is None:
        return "0"
    if type(value) is tuple:
        return show(value[0]) if len(value) == 1 else f"({', '.join(map(show, value))})"
    value = value if isinstance(value, Summary) else summarise(value)
    if not isinstance(value, Summary):
        return _nested(np.asarray(value).tolist())
    space, low, high, nans = value
    if low is None:
        return str(space)
    span = f"all {low.item():.4g}" if low == high else f"{low.item():.4g} to {high.item():.4g}"
    if space.dtype.kind == "b":
        span = f"all {low}" if low == high else "mixed"
    parts = [("|·| " if space.dtype.kind == "c" else "") + span] * (nans < space.size)
    return f"{space}: {', '.join(parts + [f'{nans} nan'] * (nans > 0))}"


def _nested(item: Any) -> str:
    if isinstance(item, list):
        return f"[{', '.join(map(_nested, item))}]"
    return str(item) if isinstance(item, int) else f"{item + 0:.6g}"  # adding 0 turns -0 into 0
