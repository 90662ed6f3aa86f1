"""`np.pad`. Each axis in turn gets a border on either side, made from what has been padded so far."""

from typing import Any

import numpy as np

from autodiff.core.primitive import as_buffer
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.dispatch import implements
from autodiff.numpy.functions.joining import concatenate
from autodiff.numpy.layouts import in_c_or_fortran

_STATISTICS: dict[str, Any] = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}


def _pairs(option: Any, ndim: int) -> Array:
    """An option as one (before, after) for each axis."""
    option = as_array(option)
    return np.broadcast_to(option.reshape(()) if option.size == 1 else option, (ndim, 2))


def _widths(pad_width: Any, ndim: int) -> list[list[int]]:
    if isinstance(pad_width, dict):
        by_axis = np.zeros((ndim, 2), int)
        for axis, width in pad_width.items():
            by_axis[axis] = np.asarray(width).astype(int, casting="same_kind")
        pad_width = by_axis
    if np.asarray(pad_width).dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    widths = _pairs(np.asarray(pad_width), ndim)
    if (widths < 0).any():
        raise ValueError("index can't contain negative values")
    return widths.tolist()


def _reflection(a: Array, places: np.ndarray, repeats_edge: bool, odd: bool) -> Array:
    """What lies at `places` along the last axis, when it is mirrored at both ends again and again."""
    n = a.shape[-1]
    period = 2 * n if repeats_edge else 2 * n - 2
    turns, phase = np.divmod(places, period)
    mirrored = phase >= n
    values = a[..., np.where(mirrored, period - repeats_edge - phase, phase)]
    if not odd:
        return values
    # An odd mirror image is 2 * edge - a, so each period rises by 2 * (last - first).
    values = np.where(mirrored, -values, values)
    for count, edge in ((-2 * turns, a[..., :1]), (2 * (turns + mirrored), a[..., -1:])):
        values = values + count.astype(a.dtype) * np.where(count != 0, edge, 0)
    return values


def _border(a: Array, width: int, after: int, mode: str, setting: Any) -> Array:
    """One border of the last axis, or something that broadcasts to it."""
    n = a.shape[-1]
    if mode in ("constant", "empty"):
        return setting
    edge = a[..., -1:] if after else a[..., :1]
    if mode in _STATISTICS:
        length = n if setting is None else min(round(float(setting)), n)
        if length < 0 or (length == 0 and mode in ("maximum", "minimum")):
            raise ValueError(f"A stat_length of {length} yields no value for padding.")
        value = _STATISTICS[mode](a[..., n - length :] if after else a[..., :length], axis=-1, keepdims=True)
        return np.round(value) if a.dtype.kind in "iu" else value
    if mode == "linear_ramp":
        ramp = np.linspace(setting, edge[..., 0], width, endpoint=False, dtype=a.dtype, axis=-1)
        return ramp[..., ::-1] if after else ramp
    if mode == "edge" or n == 1:
        return edge
    places = np.arange(width) + (n if after else -width)
    if mode == "wrap":
        return a[..., places % n]
    return _reflection(a, places, mode == "symmetric", setting == "odd")


def _settings(mode: str, options: dict[str, Any], ndim: int) -> Any:
    """The mode's one option, for each side of each axis."""
    if mode in ("constant", "empty", "linear_ramp"):
        return _pairs(next(iter(options.values()), 0), ndim)
    if options.get("stat_length") is not None:
        return _pairs(options["stat_length"], ndim)
    return np.full((ndim, 2), options.get("reflect_type"))


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Array:
    a = array = as_array(array)
    widths = _widths(pad_width, a.ndim)
    if callable(mode):
        padded = as_buffer(pad(a, pad_width))
        for axis in range(a.ndim):
            lines = np.moveaxis(padded, axis, -1)
            for index in np.ndindex(lines.shape[:-1]):
                mode(lines[(*index, ...)], tuple(widths[axis]), axis, kwargs)
        return padded

    np.pad(np.zeros(1), 0, mode, **dict.fromkeys(kwargs, 1))  # for its checks of the mode and its keywords
    if not np.any(widths):
        return np.copy(a, "A")
    if not a.size and mode not in ("constant", "empty"):
        return np.pad(np.zeros(a.shape, a.dtype), widths, mode)
    settings = _settings(mode, kwargs, a.ndim)
    for axis, sides in enumerate(widths):
        lines, parts = np.moveaxis(a, axis, -1), [a]
        for after, width in enumerate(sides):
            if width:
                border = _border(lines, width, after, mode, settings[axis, after]).astype(a.dtype, copy=False)
                border = np.broadcast_to(border, (*lines.shape[:-1], width))
                parts.insert(2 * after, np.moveaxis(border, -1, axis))
        a = concatenate(parts, axis) if any(sides) else a
    return in_c_or_fortran(a, array)
