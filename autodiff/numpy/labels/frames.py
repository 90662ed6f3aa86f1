"""pandas' Series and DataFrames. Each column with a derivative is a `TrackedColumn`."""

import operator
from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_inexact, holds_nodes, reveal
from autodiff.numpy.labels.columns import TrackedColumn, TrackedDtype, as_column, numbers_of
from autodiff.numpy.labels.functions import KeepsTracking
from autodiff.numpy.labels.summaries import of_groups

Labelled: TypeAlias = pd.Series | pd.DataFrame


class _Tracked(KeepsTracking):
    """What pandas does through one plain array, done through one tracked array."""

    @property
    def _constructor_sliced(self) -> type:
        return TrackedSeries

    @property
    def _constructor_expanddim(self) -> type:
        return TrackedDataFrame

    def rolling(self, *args: Any, **kwargs: Any) -> Any:
        return _Windows(self, methodcaller("rolling", *args, **kwargs))

    def expanding(self, *args: Any, **kwargs: Any) -> Any:
        return _Windows(self, methodcaller("expanding", *args, **kwargs))

    def dot(self, other: Any) -> Any:
        return _product(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return _product(other, self)


class TrackedSeries(_Tracked, pd.Series):  # type: ignore[misc]
    """A Series that was computed from tracked values."""

    @property
    def _constructor(self) -> type:
        return TrackedSeries

    def nlargest(self, *args: Any, **kwargs: Any) -> pd.Series:
        return self.iloc[self._ranks().nlargest(*args, **kwargs).index]

    def nsmallest(self, *args: Any, **kwargs: Any) -> pd.Series:
        return self.iloc[self._ranks().nsmallest(*args, **kwargs).index]

    def _ranks(self) -> pd.Series:
        return pd.Series(reveal(contents(self), "Sorting a column", lossless=True))


class TrackedDataFrame(_Tracked, pd.DataFrame):  # type: ignore[misc]
    """A DataFrame that was computed from tracked values."""

    @property
    def _constructor(self) -> type:
        return TrackedDataFrame

    @property
    def values(self) -> Array:
        return contents(self) if is_tracked_array(self) else super().values

    def to_numpy(self, dtype: Any = None, *args: Any, **kwargs: Any) -> Array:
        if not is_tracked_array(self):
            return super().to_numpy(dtype, *args, **kwargs)
        return np.stack([column.to_numpy(dtype, *args, **kwargs) for _, column in self.items()], axis=1)

    def transpose(self, *args: Any, **kwargs: Any) -> pd.DataFrame:
        if not is_tracked_array(self):
            return super().transpose(*args, **kwargs)
        return _frame(contents(self).T, self.columns, self.index)


class _Windows:
    """``rolling`` or ``expanding``. pandas finds the rows of each window, and they are taken as a group."""

    def __init__(self, labelled: Any, windows: Callable[[Labelled], Any]) -> None:
        self._labelled, self._windows = labelled, windows

    def __getitem__(self, key: Any) -> Any:
        return self._pandas()[key]

    def _pandas(self) -> Any:
        kind = pd.Series if self._labelled.ndim == 1 else pd.DataFrame
        return self._windows(kind(self._labelled))

    def __getattr__(self, name: str) -> Any:
        theirs = self._pandas()
        is_ours = name in ("sum", "mean", "var", "std", "min", "max", "median", "skew", "kurt")
        if not (is_ours and is_tracked_array(self._labelled)) or theirs.on or theirs.win_type or theirs.step:
            return getattr(theirs, name)
        summary = lambda column, options: self._summary(column, name, options)
        if self._labelled.ndim == 1:
            return lambda **options: summary(self._labelled, options)
        return lambda **options: self._labelled.apply(summary, args=(options,))

    def _summary(self, column: pd.Series, name: str, options: dict[str, Any]) -> pd.Series:
        numbers = pd.Series(np.arange(len(column), dtype=float), column.index).mask(column.isna().to_numpy())
        first, last = self._windows(numbers).min().to_numpy(), self._windows(numbers).max().to_numpy()
        lengths = np.nan_to_num(last - first + 1).astype(int)
        window = np.repeat(np.arange(len(column)), lengths)
        rows = first[window].astype(int) + np.arange(len(window)) - (np.cumsum(lengths) - lengths)[window]
        results = of_groups(as_inexact(contents(column))[rows], name, window, len(column), **options)
        return like(
            column, np.where(getattr(self._windows(numbers), name)(**options).isna(), np.nan, results)
        )


def is_tracked_array(labelled: Labelled) -> bool:
    dtypes = [labelled.dtype] if labelled.ndim == 1 else list(labelled.dtypes)
    return any(type(x) is TrackedDtype for x in dtypes) and all(x.kind in "iufc" for x in dtypes)


def contents(labelled: Labelled) -> Array:
    if isinstance(labelled, pd.Series):
        return numbers_of(labelled.array)
    columns = [numbers_of(column.array) for _, column in labelled.items()]
    return np.stack(columns).T if columns else labelled.to_numpy(float)


def like(labelled: Labelled, array: Array) -> Labelled:
    if isinstance(labelled, pd.Series):
        return _series(array, labelled.index, labelled.name)
    return _frame(array, labelled.index, labelled.columns)


def map_arrays(function: Callable[[Array], Array], labelled: Labelled) -> Labelled:
    if isinstance(labelled, pd.Series):
        is_tracked = type(labelled.dtype) is TrackedDtype or (
            labelled.dtype == object and holds_nodes(labelled)
        )
        return like(labelled, function(contents(labelled))) if is_tracked else labelled
    columns = [column for _, column in labelled.items()]
    mapped = [map_arrays(function, column) for column in columns]
    if all(map(operator.is_, columns, mapped)):
        return labelled
    kind = TrackedDataFrame if any(type(column.dtype) is TrackedDtype for column in mapped) else pd.DataFrame
    return kind({k: column.array for k, column in enumerate(mapped)}, labelled.index).set_axis(
        labelled.columns, axis=1
    )


def _series(array: Array, index: pd.Index, name: Any = None) -> pd.Series:
    column = as_column(array)
    return (TrackedSeries if type(column) is TrackedColumn else pd.Series)(
        column, index, name=name, copy=False
    )


def _frame(array: Array, index: pd.Index, names: pd.Index) -> pd.DataFrame:
    columns = [as_column(array[:, k]) for k in range(len(names))]
    kind = TrackedDataFrame if any(type(column) is TrackedColumn for column in columns) else pd.DataFrame
    return kind(dict(enumerate(columns)), index).set_axis(names, axis=1)


def apply(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    if function is np.matmul:
        return _product(*operands)
    first, *others = [x for x in operands if isinstance(x, Labelled)]
    if not all(x.ndim == first.ndim and all(map(pd.Index.equals, x.axes, first.axes)) for x in others):
        raise LostDerivativeError(
            f"{function.__name__} cannot align its pandas arguments beside a tracked one ({user_line()}).\n"
            "Give them the same labels first, with .align or .reindex_like."
        )
    with np.errstate(all="ignore"):  # as in pandas
        results = function(*[contents(x) if isinstance(x, Labelled) else x for x in operands])
    label = lambda result: like(first, result) if np.shape(result) == first.shape else result
    return tuple(map(label, results)) if type(results) is tuple else label(results)


def _product(left: Any, right: Any) -> Any:
    """``left @ right``. The axis that is summed over is matched by label, and the others keep theirs."""
    if isinstance(left, Labelled) and isinstance(right, Labelled) and not left.axes[-1].equals(right.index):
        if len(left.axes[-1].symmetric_difference(right.index)):
            raise ValueError("matrices are not aligned")
        right = right.reindex(left.axes[-1])
    a, b = (contents(x) if isinstance(x, Labelled) else numbers_of(x) for x in (left, right))
    result = a @ b
    if not any(isinstance(x, pd.DataFrame) for x in (left, right)) or result.ndim > 2:
        return result
    rows = [left.index if isinstance(left, Labelled) else pd.RangeIndex(len(a))] if a.ndim > 1 else []
    names = (
        [right.columns if isinstance(right, Labelled) else pd.RangeIndex(b.shape[1])] if b.ndim > 1 else []
    )
    return (_frame if result.ndim == 2 else _series)(result, *rows, *names)
