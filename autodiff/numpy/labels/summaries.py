"""pandas' summaries of a tracked vector, whole or by groups. They skip gaps, and use ``ddof=1``."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import reveal
from autodiff.numpy.mutation import writable

# For each fold, its ufunc and the value that changes nothing.
_FOLDS: dict[str, tuple[np.ufunc, float]] = {
    "sum": (np.add, 0.0),
    "prod": (np.multiply, 1.0),
    "min": (np.minimum, np.inf),
    "max": (np.maximum, -np.inf),
}
_MOMENTS = ("mean", "var", "std", "sem", "skew", "kurt")
OF_GROUPS = (*_FOLDS, *_MOMENTS, "first", "last", "median", *[f"cum{name}" for name in _FOLDS])

Fold = Callable[[np.ufunc, float, Array], Array]


def plain_for(what: str, vector: Array) -> pd.Series:
    """A column for a method that has no derivative. That is fine once the differentiation has ended."""
    try:
        return pd.Series(reveal(vector, what))
    except LostDerivativeError:
        raise LostDerivativeError(
            f"pandas' {what} has no derivative ({user_line()}).\n"
            "Compute it with NumPy's functions on column.to_numpy(), which is tracked."
        ) from None


def _summary(
    vector: Array, name: str, skipna: bool, fold: Fold, spread: Callable[[Array], Array], options: dict
) -> Array:
    """A fold or a moment. `fold` makes one value for each group, and `spread` gives each row its group's."""
    counted = ~np.isnan(vector) if skipna else np.ones(vector.shape, bool)
    total = lambda terms: fold(np.add, 0.0, np.where(counted, terms, 0))
    n = total(np.ones(vector.shape, vector.real.dtype))
    if name in _FOLDS:
        ufunc, neutral = _FOLDS[name]
        least = max(options.get("min_count", 0), int(name in ("min", "max")))
        result = fold(ufunc, neutral, np.where(counted, vector, neutral))
        return np.where(n >= least, result, np.nan) if least else result
    # A group with too few rows gets NaN at the end, and a harmless number until then.
    mean = total(vector) / np.maximum(n, 1)
    if name == "mean":
        return np.where(n > 0, mean, np.nan)
    deviation = np.where(counted, vector, 0) - spread(mean)
    squares = total(np.real(deviation * np.conj(deviation)))
    least = {"skew": 3, "kurt": 4}.get(name, options.get("ddof", 1) + 1)
    is_enough = n >= least
    squares, n = np.where(is_enough, squares, 1), np.maximum(n, least)
    if name in ("skew", "kurt"):
        scale = np.where(squares > 0, squares, 1)
        if name == "skew":
            shape = n * np.sqrt(n - 1) / (n - 2) * total(deviation**3) / scale**1.5
        else:
            shape = (n * (n + 1) * total(deviation**4) / scale**2 - 3 * (n - 1)) * (n - 1) / (n - 2) / (n - 3)
        result = np.where(squares == 0, 0, shape)
    else:
        variance = squares / (n - options.get("ddof", 1))
        result = variance if name == "var" else np.sqrt(variance if name == "std" else variance / n)
    return np.where(is_enough, result, np.nan)


def of_column(vector: Array, name: str, skipna: bool = True, **options: Any) -> Array:
    """The result of ``series.sum()`` and its kin."""
    if name in ("any", "all"):
        return getattr(np, name)(np.where(np.isnan(vector) & skipna, name == "all", vector != 0))
    if name in ("median", "quantile"):
        return _quantile(vector, skipna, **options)[()]
    if name not in (*_FOLDS, *_MOMENTS):
        return getattr(plain_for(name, vector), name)(skipna=skipna, **options)

    def fold(ufunc: np.ufunc, neutral: float, terms: Array) -> Array:
        # An empty sum stays tracked, since the mask that emptied the column may be at a tie.
        return ufunc.reduce(terms) if terms.size else np.sum(terms) + terms.dtype.type(neutral)

    with np.errstate(all="ignore"):
        return _summary(vector, name, skipna, fold, lambda mean: mean, options)[()]


def running(vector: Array, name: str, skipna: bool = True) -> Array:
    """The result of ``series.cumsum()`` and its kin."""
    ufunc, neutral = _FOLDS[name.removeprefix("cum")]
    if not skipna:
        return ufunc.accumulate(vector, axis=-1)
    gaps = np.isnan(vector)
    return np.where(gaps, np.nan, ufunc.accumulate(np.where(gaps, neutral, vector), axis=-1))


def of_groups(
    vector: Array, name: str, groups: np.ndarray, count: int, skipna: bool = True, **options: Any
) -> Array:
    """The result of ``series.groupby(...).sum()`` and its kin. A row in no group has -1 in `groups`."""

    def fold(ufunc: np.ufunc, neutral: float, terms: Array) -> Array:
        totals: Array = writable(np.full(count + 1, neutral, terms.dtype))
        ufunc.at(totals, groups, terms)
        return settle(totals)

    if name in (*_FOLDS, *_MOMENTS):
        with np.errstate(all="ignore"):
            return _summary(vector, name, skipna, fold, lambda means: _taken(means, groups), options)[:count]
    if name in ("first", "last"):
        rows = np.arange(len(vector))
        counted = ~np.isnan(vector) if skipna else np.ones(len(rows), bool)
        ufunc, neutral = _FOLDS["min" if name == "first" else "max"]
        chosen = fold(ufunc, neutral, np.where(counted, rows, neutral))[:count]
        enough = fold(np.add, 0.0, counted * 1.0)[:count] >= max(options.get("min_count", 1), 1)
        return np.where(enough, _taken(vector, np.where(enough, chosen, 0).astype(int)), np.nan)
    # The groups of one size are the rows of a matrix.
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups + 1, minlength=count + 1)
    starts, parts, places = np.cumsum(sizes)[:-1], [], []
    for size in np.unique(sizes[1:][sizes[1:] > 0]):
        chosen = np.flatnonzero(sizes[1:] == size)
        rows = order[starts[chosen, None] + np.arange(size)]
        is_running = name.startswith("cum")
        part = (
            running(vector[rows], name, skipna) if is_running else _quantile(vector[rows], skipna, **options)
        )
        parts.append(np.ravel(part))
        places.append(rows.ravel() if is_running else chosen)
    source = np.full(len(vector) if name.startswith("cum") else count, -1)
    source[np.concatenate([[], *places]).astype(int)] = np.arange(sum(map(len, places)))
    return np.concatenate([*parts, np.full(1, np.nan, vector.dtype)])[source]


def _quantile(rows: Array, skipna: bool, q: Any = 0.5, interpolation: Any = "linear", **others: Any) -> Array:
    """Along the last axis. NumPy would warn of a row of gaps."""
    gaps = np.isnan(rows)
    is_empty = gaps.all(axis=-1) if skipna else gaps.any(axis=-1)
    if not rows.size:
        return np.full(np.shape(q), np.nan, rows.dtype)
    found = np.nanquantile(np.where(is_empty[..., None], 0, rows), q, axis=-1, method=interpolation)
    return np.where(is_empty, np.nan, found).astype(rows.dtype)


def _taken(values: Array, places: Array) -> Array:
    """``values[places]``, where `jit` may be following the places."""
    values = writable(values) if type(values) is np.ndarray else values
    return values[places]
