"""pandas' Series and DataFrames. Each column with a derivative is a `TrackedColumn`."""

import operator
from collections.abc import Callable, Sequence
from functools import partialmethod
from operator import methodcaller
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy, SeriesGroupBy

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.node import Node, primal
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array
from autodiff.numpy import quirks
from autodiff.numpy.conversion import holds_nodes, reveal
from autodiff.numpy.labels.columns import TrackedColumn, TrackedDtype, numbers_of, with_nulls
from autodiff.numpy.labels.functions import KeepsTracking
from autodiff.numpy.labels.windows import Windows

Labelled: TypeAlias = pd.Series | pd.DataFrame


class _Tracked:
    """What pandas does through one plain array, done through one tracked array."""

    @property
    def _constructor_sliced(self) -> type:
        return TrackedSeries

    @property
    def _constructor_expanddim(self) -> type:
        return TrackedDataFrame

    @property
    def values(self) -> Array:
        return settle(contents(self)) if is_tracked_array(self) else super().values  # type: ignore[misc]

    def dot(self, other: Any) -> Any:
        return _product(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return _product(other, self)

    def groupby(self, *args: Any, **kwargs: Any) -> Any:
        return _tracked_groups(super().groupby(*args, **kwargs))  # type: ignore[misc]

    def describe(self: Any, percentiles: Any = None, *args: Any, **kwargs: Any) -> Any:
        plain = _shown(self).describe(percentiles, *args, **kwargs)
        if self.ndim == 2:
            return pd.concat({key: self[key].describe(percentiles) for key in plain}, axis=1).loc[plain.index]
        if not is_tracked_array(self):
            return plain
        each = [self.quantile(float(k[:-1]) / 100) if "%" in k else getattr(self, k)() for k in plain.index]
        return like(plain, np.stack(each))

    def _chosen_rows(self: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return self.iloc[getattr(_shown(self).reset_index(drop=True), method)(*args, **kwargs).index]

    def _windows(self: Any, kind: str, *args: Any, **options: Any) -> Any:
        if _is_followed(self):
            return Windows(self, kind, args, options)
        return getattr(super(), kind)(*args, **options)

    nlargest, nsmallest = partialmethod(_chosen_rows, "nlargest"), partialmethod(_chosen_rows, "nsmallest")
    rolling, expanding = partialmethod(_windows, "rolling"), partialmethod(_windows, "expanding")
    ewm = partialmethod(_windows, "ewm")


class TrackedSeries(_Tracked, KeepsTracking, pd.Series):  # type: ignore[misc]
    """A Series that was computed from tracked values."""

    _typ = quirks.pandas_kind("series")

    @property
    def _constructor(self) -> type:
        return TrackedSeries

    def transform(self, func: Any, axis: Any = 0, *args: Any, **kwargs: Any) -> Any:
        """pandas gives a function the whole Series if it fails on a float, which lacks `sum` and `mean`."""
        if callable(func) and is_tracked_array(self) and len(self):
            try:
                func(float(primal(contents(self))[0].real), *args, **kwargs)
            except AttributeError:
                return func(self, *args, **kwargs)
        return super().transform(func, axis, *args, **kwargs)


class TrackedDataFrame(_Tracked, KeepsTracking, pd.DataFrame):  # type: ignore[misc]
    """A DataFrame that was computed from tracked values."""

    _typ = quirks.pandas_kind("dataframe")

    @property
    def _constructor(self) -> type:
        return TrackedDataFrame

    def to_numpy(self, dtype: Any = None, *args: Any, **kwargs: Any) -> Array:
        if not is_tracked_array(self):
            return super().to_numpy(dtype, *args, **kwargs)
        return np.stack([column.to_numpy(dtype, *args, **kwargs) for _, column in self.items()], axis=1)

    def transpose(self, *args: Any, **kwargs: Any) -> pd.DataFrame:
        if not is_tracked_array(self):
            return super().transpose(*args, **kwargs)
        return _frame(contents(self).T, self.columns, self.index)

    def sort_values(self, by: Any, **options: Any) -> Any:
        keys = by if isinstance(by, list) else [by]
        is_simple = options.keys() <= {"ascending", "kind", "na_position"} and set(keys) <= set(self.columns)
        if is_simple and len(keys) > 1 and has_tracked_column(self[keys]):
            return self._chosen_rows("sort_values", by, **options)
        return super().sort_values(by, **options)

    def _pairwise(self, name: str, *args: Any, numeric_only: bool = False, **options: Any) -> pd.DataFrame:
        table = self.select_dtypes("number") if numeric_only else self
        if args or options or not is_tracked_array(table):
            return getattr(pd.DataFrame, name)(self, *args, numeric_only=numeric_only, **options)
        if table.isna().to_numpy().any():  # each pair has its own rows
            columns = [column for _, column in table.items()]
            matrix = np.stack([np.stack([getattr(a, name)(b) for b in columns]) for a in columns])
        else:
            matrix = np.atleast_2d(getattr(np, name.replace("corr", "corrcoef"))(contents(table).T))
        return _frame(matrix, table.columns, table.columns)

    cov, corr = partialmethod(_pairwise, "cov"), partialmethod(_pairwise, "corr")


class _Groups:
    """What ``groupby`` gives. Where pandas would take all the groups in one plain array, they take turns."""

    def __getitem__(self, key: Any) -> Any:
        return _tracked_groups(super().__getitem__(key))  # type: ignore[misc]

    def _in_turn(self: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        if not (_is_followed(self.obj) and self.group_keys):
            return getattr(super(), name)(*args, **kwargs)
        return self.apply(methodcaller(name, *args, **kwargs))

    def _windows(self: Any, kind: str, *args: Any, **options: Any) -> Any:
        if not (_is_followed(self.obj) and self.group_keys and self.as_index):
            return getattr(super(), kind)(*args, **options)
        return _InEachGroup(self, methodcaller(kind, *args, **options))

    rolling, expanding = partialmethod(_windows, "rolling"), partialmethod(_windows, "expanding")
    ewm, quantile = partialmethod(_windows, "ewm"), partialmethod(_in_turn, "quantile")


class TrackedSeriesGroupBy(_Groups, SeriesGroupBy):  # type: ignore[misc]
    nlargest = partialmethod(_Groups._in_turn, "nlargest")
    nsmallest = partialmethod(_Groups._in_turn, "nsmallest")


class TrackedDataFrameGroupBy(_Groups, DataFrameGroupBy):  # type: ignore[misc]
    cov, corr = partialmethod(_Groups._in_turn, "cov"), partialmethod(_Groups._in_turn, "corr")


class _InEachGroup:
    """The windows that ``make(group)`` gives, in all the groups."""

    def __init__(self, groups: Any, make: Callable[[Labelled], Any]) -> None:
        self._groups, self._make = groups, make

    def __getitem__(self, key: Any) -> "_InEachGroup":
        return _InEachGroup(self._groups, lambda group: self._make(group)[key])

    def __getattr__(self, name: str) -> Any:
        if name in getattr(self._groups.obj, "columns", ()):
            return self[name]

        def summary(*args: Any, **kwargs: Any) -> Labelled:
            return self._groups.apply(lambda group: getattr(self._make(group), name)(*args, **kwargs))

        return summary


def _tracked_groups(groups: Any) -> Any:
    groups.__class__ = TrackedSeriesGroupBy if isinstance(groups, SeriesGroupBy) else TrackedDataFrameGroupBy
    return groups


def _dtypes(labelled: Labelled) -> list[Any]:
    return [labelled.dtype] if labelled.ndim == 1 else list(labelled.dtypes)


def has_tracked_column(labelled: Labelled) -> bool:
    return TrackedDtype in map(type, _dtypes(labelled))


def _is_followed(labelled: Labelled) -> bool:
    """Whether a differentiation is still following any column."""
    columns = [labelled] if labelled.ndim == 1 else [column for _, column in labelled.items()]
    return any(isinstance(settle(x.array.array), Node) for x in columns if type(x.dtype) is TrackedDtype)


def _shown(labelled: Labelled) -> Labelled:
    """The plain numbers, for a result that has no derivative."""
    plain = map_arrays(lambda array: reveal(array, "Sorting a column", lossless=True), labelled)
    return (pd.Series if plain.ndim == 1 else pd.DataFrame)(plain)


def is_tracked_array(labelled: Labelled) -> bool:
    return has_tracked_column(labelled) and all(dtype.kind in "iufc" for dtype in _dtypes(labelled))


def contents(labelled: Labelled) -> Array:
    if isinstance(labelled, pd.Series):
        return numbers_of(labelled.array)
    columns = [numbers_of(column.array) for _, column in labelled.items()]
    return np.stack(columns).T if columns else labelled.to_numpy(float)


def like(labelled: Labelled, array: Array) -> Labelled:
    if isinstance(labelled, pd.Series):
        result = _series(array, labelled.index, labelled.name, [labelled.array])
    else:
        result = _frame(array, labelled.index, labelled.columns, [x.array for _, x in labelled.items()])
    is_users_class = type(labelled) not in (pd.Series, pd.DataFrame, TrackedSeries, TrackedDataFrame)
    return (labelled._constructor(result) if is_users_class else result).__finalize__(labelled)


def around(labelled: Labelled, node: Array) -> Labelled:
    if not node.space.inexact:
        return node  # pandas can hold only a plain copy of integers, which would miss later writes
    if labelled.ndim == 1:
        return TrackedSeries(TrackedColumn(node), labelled.index, name=labelled.name, copy=False)
    table = TrackedDataFrame(dict(enumerate(map(TrackedColumn, node.T))), labelled.index, copy=False)
    table.columns = labelled.columns
    return table


def map_arrays(function: Callable[[Array], Array], labelled: Labelled) -> Labelled:
    if isinstance(labelled, pd.Series):
        if type(labelled.dtype) is TrackedDtype:
            return like(labelled, function(contents(labelled)))
        if labelled.dtype != object or not holds_nodes(labelled):
            return labelled
        return pd.Series(labelled).map(lambda x: function(x) if isinstance(x, Node) else x)
    columns = [column for _, column in labelled.items()]
    mapped = [map_arrays(function, column) for column in columns]
    if all(map(operator.is_, columns, mapped)):
        return labelled
    kind = TrackedDataFrame if any(type(column.dtype) is TrackedDtype for column in mapped) else pd.DataFrame
    return kind({k: column.array for k, column in enumerate(mapped)}, labelled.index).set_axis(
        labelled.columns, axis=1
    )


def _series(array: Array, index: pd.Index, name: Any = None, sources: Sequence[Any] = ()) -> pd.Series:
    column = with_nulls(array, sources)
    return (TrackedSeries if type(column) is TrackedColumn else pd.Series)(
        column, index, name=name, copy=False
    )


def _frame(array: Array, index: pd.Index, names: pd.Index, sources: Sequence[Any] = ()) -> pd.DataFrame:
    columns = [with_nulls(array[:, k], sources[k : k + 1]) for k in range(len(names))]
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
