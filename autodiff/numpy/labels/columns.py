"""A tracked vector as a column of pandas, through its interface for extension arrays.

The methods with a leading underscore are those that pandas documents for such arrays to provide.
"""

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import FrameType
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray, ExtensionDtype, no_default, take
from pandas.api.indexers import check_array_indexer

from autodiff.core.node import Node
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array
from autodiff.numpy import object_arrays, quirks
from autodiff.numpy.conversion import TRACKABLE, Wrapper, as_array, reveal
from autodiff.numpy.floats import as_python_float
from autodiff.numpy.labels import summaries
from autodiff.numpy.labels.functions import KeepsTracking
from autodiff.numpy.mutation import writable
from autodiff.numpy.operators import BINARY, COMPARISONS, UNARY

_CONTAINERS = (pd.Series, pd.DataFrame, pd.Index)


class TrackedDtype(ExtensionDtype):
    """The dtype of a `TrackedColumn`, whose gaps are NaN as in a plain column."""

    _metadata = ("numpy_dtype",)
    _is_numeric = True
    na_value = np.nan

    def __init__(self, numpy_dtype: Any = float) -> None:
        self.numpy_dtype = np.dtype(numpy_dtype)

    type = property(lambda self: self.numpy_dtype.type)
    kind = property(lambda self: self.numpy_dtype.kind)
    itemsize = property(lambda self: self.numpy_dtype.itemsize)

    def __repr__(self) -> str:
        return f"tracked[{self.numpy_dtype}]"

    def __str__(self) -> str:
        return self._name_for(sys._getframe(1))

    @property
    def name(self) -> str:
        return self._name_for(sys._getframe(1))

    def _name_for(self, asker: FrameType) -> str:
        return repr(self) if quirks.needs_own_dtype(asker) else self.numpy_dtype.name

    @property
    def dtype(self) -> np.dtype:
        """What `np.dtype` and `np.issubdtype` take it for."""
        if quirks.needs_own_dtype(sys._getframe(1)):
            raise AttributeError("dtype")
        return self.numpy_dtype

    def __eq__(self, other: object) -> bool:
        """To the user's code it equals the dtype that it stands for."""
        with suppress(TypeError):
            if (
                not quirks.needs_own_dtype(sys._getframe(1))
                and other is not None
                and self.numpy_dtype == other
            ):
                return True
        return super().__eq__(other)

    __hash__ = ExtensionDtype.__hash__

    @classmethod
    def construct_array_type(cls) -> Any:
        return TrackedColumn

    @classmethod
    def construct_from_string(cls, string: str) -> Any:
        raise TypeError(f"Cannot construct a 'TrackedDtype' from '{string}'")

    def _get_common_dtype(self, dtypes: list[Any]) -> "TrackedDtype | None":
        plain = [getattr(dtype, "numpy_dtype", dtype) for dtype in dtypes]
        are_numbers = all(isinstance(dtype, np.dtype) and dtype.kind in "iufc" for dtype in plain)
        return TrackedDtype(np.result_type(*plain)) if are_numbers else None


def numbers_of(values: Any) -> Array:
    """One array, tracked or plain, for a column or for whatever pandas has made of one."""
    values = values.array if isinstance(values, (pd.Series, pd.Index)) else values
    if isinstance(values, TrackedColumn):
        return values.array
    if isinstance(values, ExtensionArray) and values.dtype.kind in "biuf" and values.isna().any():
        return values.to_numpy(values.dtype.type if values.dtype.kind == "f" else float, na_value=np.nan)
    if isinstance(values, ExtensionArray):
        values = values.to_numpy()
    return as_array(values)


def as_column(array: Array) -> "TrackedColumn | np.ndarray":
    """What pandas is to hold. It needs plain truths and positions, so `jit` guards on those."""
    value = settle(array)
    if isinstance(value, Node) and value.space.inexact:
        object_arrays.note_column(value)
        return TrackedColumn(value)
    return np.array(reveal(value, "A column of pandas"))


def with_nulls(array: Array, operands: Sequence[Any]) -> Any:
    """`as_column`, for a result of these columns. If one is nullable, a comparison with a gap is a gap."""
    column = as_column(array)
    nullable = [x for x in operands if isinstance(x, ExtensionArray) and _is_nullable(x)]
    if type(column) is TrackedColumn:
        column.is_nullable = bool(nullable)
    elif nullable and column.dtype == bool:
        return pd.arrays.BooleanArray(column, np.any([x.isna() for x in nullable], axis=0))
    return column


def _is_nullable(column: ExtensionArray) -> bool:
    return column.is_nullable if isinstance(column, TrackedColumn) else column.dtype.na_value is pd.NA


def _operand(value: Any) -> Any:
    """A Python number stays one, so that it yields to the dtype of the column."""
    if value is None or value is pd.NA:
        return np.nan
    return value if isinstance(value, (*TRACKABLE, int, float, complex)) else numbers_of(value)


class TrackedColumn(Wrapper, KeepsTracking, ExtensionArray):
    """One tracked vector. As ``series.values``, it also has the attributes of an ndarray."""

    __array_priority__ = 1002  # above a Node, which would give a bare array

    is_nullable = False
    """Whether it stands for a column of Float64, whose gaps are `pd.NA`."""

    _typ = quirks.pandas_kind("extension")
    nbytes = property(lambda self: self.array.nbytes)
    ndim = property(lambda self: self.array.ndim)

    @property
    def dtype(self) -> TrackedDtype:
        quirks.note_column(sys._getframe(1))
        return TrackedDtype(self.array.dtype)

    def __len__(self) -> int:
        return len(self.array)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "array":
            raise AttributeError(name)
        return getattr(self.array, name)

    # Making and converting

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any = None, copy: bool = False) -> "TrackedColumn":
        if isinstance(scalars, list | tuple) or getattr(scalars, "dtype", None) == object:  # noqa: E721
            scalars = [_operand(scalar) for scalar in scalars]
        vector = numbers_of(scalars)
        if vector.dtype.kind not in "biufc" or vector.ndim != 1:
            raise TypeError("A tracked column holds one number in each row.")
        wanted = getattr(dtype, "numpy_dtype", vector.dtype if vector.dtype.kind in "fc" else float)
        return cls(vector.astype(np.result_type(wanted, 1j) if vector.dtype.kind == "c" else wanted))

    @classmethod
    def _from_scalars(cls, scalars: Any, *, dtype: Any) -> "TrackedColumn":
        if not any(isinstance(scalar, Node) and scalar.space.inexact for scalar in scalars):
            raise TypeError("None of these is tracked.")
        return cls._from_sequence(scalars)

    @classmethod
    def _from_factorized(cls, values: np.ndarray, original: "TrackedColumn") -> "TrackedColumn":
        return cls(values)

    @classmethod
    def _concat_same_type(cls, to_concat: Sequence["TrackedColumn"]) -> "TrackedColumn":
        return max(to_concat, key=_is_nullable)._with(np.concatenate([column.array for column in to_concat]))

    def _with(self, vector: Array) -> "TrackedColumn":
        column = TrackedColumn(vector)
        column.is_nullable = self.is_nullable
        return column

    def view(self, dtype: Any = None) -> Any:
        return self._with(self.array) if dtype is None else self.array.view(dtype)

    def copy(self) -> "TrackedColumn":
        return self._with(self.array.copy())

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        dtype = pd.api.types.pandas_dtype(dtype)
        if dtype.kind in "fc":
            cast = self.array.astype(getattr(dtype, "numpy_dtype", dtype), copy=copy)
            if isinstance(dtype, np.dtype):
                return as_column(cast)
            column = self._with(cast)
            column.is_nullable |= dtype.na_value is pd.NA
            return column
        if dtype == object:  # noqa: E721
            return np.array(self, object)
        plain = reveal(self.array, f"astype({dtype})", lossless=True)
        return plain.astype(dtype) if isinstance(dtype, np.dtype) else pd.array(plain, dtype)

    def to_numpy(self, dtype: Any = None, copy: bool = False, na_value: Any = no_default) -> Array:
        vector = self.array
        if na_value is not no_default and not pd.isna(na_value):
            vector = np.where(np.isnan(vector), na_value, vector)
        vector = vector.astype(vector.dtype if dtype is None else dtype)
        return vector if isinstance(settled := settle(vector), Node) else settled

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        array = np.array(self.array, dtype)
        if array.dtype == object:
            array[self.isna()] = np.nan  # pandas would not know a tracked NaN for a gap
        return array

    def _shown(self, request: str) -> np.ndarray:
        """The plain numbers, for a result that has no derivative."""
        return np.asarray(reveal(self.array, request, lossless=True))

    def _formatter(self, boxed: bool = False) -> Callable[[Any], str]:
        return str

    def _values_for_argsort(self) -> np.ndarray:
        return self._shown("Sorting a column")

    def _values_for_factorize(self) -> tuple[np.ndarray, float]:
        return np.asarray(reveal(self.array, "Using a column as keys")), np.nan

    def unique(self) -> "TrackedColumn":
        return self[~pd.Series(self._shown("unique")).duplicated().to_numpy()]

    def isin(self, values: Any) -> np.ndarray:
        return pd.Series(self._shown("isin")).isin(values).to_numpy()

    # Rows

    def __getitem__(self, key: Any) -> Any:
        is_general = isinstance(key, tuple) or key is None or np.ndim(key) > 1
        part = self.array[key if is_general else check_array_indexer(self, key)]
        return self._with(part) if part.ndim == 1 else part

    def __iter__(self) -> Iterator[Any]:
        return map(TrackedColumn if quirks.pairs_rows_with_columns() else as_python_float, self.array)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not isinstance(self.array, Node):
            self.array = writable(self.array)
        self.array[key if isinstance(key, tuple) else check_array_indexer(self, key)] = _operand(value)

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None, **options: Any) -> Any:
        places = take(np.arange(len(self)), indices, allow_fill=allow_fill, fill_value=-1)
        if not allow_fill or (places >= 0).all():
            return self._with(self.array[places])
        filler = as_array(_operand(fill_value)).astype(self.array.dtype)
        return self._with(np.concatenate([self.array, filler[None]])[places])

    def isna(self) -> np.ndarray:
        return np.array(reveal(np.isnan(self.array), "Looking for gaps in a column"))

    def fillna(
        self, value: Any, limit: int | None = None, copy: bool = True, method: None = None
    ) -> "TrackedColumn":
        gaps = np.isnan(self.array)
        gaps = gaps if limit is None else gaps & (np.cumsum(gaps) <= limit)
        filled = np.where(gaps, _operand(value), self.array)
        if copy:
            return self._with(filled)
        self[:] = filled
        return self

    def interpolate(self, *, method: str, index: pd.Index, copy: bool, axis: int, **options: Any) -> Any:
        if method not in ("linear", "index", "values", "time"):
            plain = summaries.plain_for(f"interpolate(method={method!r})", self.array).set_axis(index)
            return self._with(plain.interpolate(method, **options).to_numpy(copy=True))
        # The same interpolation of the row numbers tells which rows pandas fills.
        known = ~self.isna()
        rows = pd.Series(np.where(known, np.arange(len(self)), np.nan), index).interpolate(method, **options)
        if not known.any():
            return self.copy()
        places = np.arange(len(self)) if method == "linear" else np.asarray(index).astype(float)
        order = np.flatnonzero(known)[np.argsort(places[known])]
        line = np.interp(places, places[order], self.array[order]).astype(self.array.dtype)
        return self._with(np.where(known | rows.isna().to_numpy(), self.array, line))

    # Arithmetic

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(isinstance(x, _CONTAINERS) for x in inputs):
            return NotImplemented  # they align their rows, and call again
        if "out" in kwargs:
            kwargs["out"] = tuple(x.array if isinstance(x, TrackedColumn) else x for x in kwargs["out"])
        results = getattr(ufunc, method)(*map(_operand, inputs), **kwargs)
        label = lambda result: with_nulls(result, inputs) if np.ndim(result) == 1 else result
        return tuple(map(label, results)) if type(results) is tuple else label(results)

    def map(self, mapper: Any, na_action: Any = None) -> Any:
        function = (lambda x: mapper(as_python_float(x))) if callable(mapper) else mapper
        results = super().map(function, na_action)
        is_tracked = any(isinstance(result, Node) and result.space.inexact for result in results)
        return self._from_sequence(results) if is_tracked else results

    def _pad_or_backfill(self, *, method: Any, copy: bool = True, **options: Any) -> "TrackedColumn":
        rows = pd.Series(np.arange(len(self), dtype=float)).mask(self.isna())
        rows = rows.ffill(**options) if method in ("pad", "ffill") else rows.bfill(**options)
        return self.take(rows.fillna(-1).to_numpy(int), allow_fill=True)

    def round(self, decimals: int = 0, *args: Any, **kwargs: Any) -> "TrackedColumn":
        return self._with(np.round(self.array, decimals))

    # Summaries

    def _reduce(self, name: str, *, skipna: bool = True, keepdims: bool = False, **options: Any) -> Any:
        if name in ("argmin", "argmax"):
            place = getattr(self, name)(skipna=skipna)
            return np.array([place]) if keepdims else place
        result = summaries.of_column(self.array, name, skipna, **options)
        return as_column(as_array(result)[None]) if keepdims else result

    def _accumulate(self, name: str, *, skipna: bool = True, **options: Any) -> "TrackedColumn":
        return self._with(summaries.running(self.array, name, skipna))

    def _quantile(self, qs: np.ndarray, interpolation: Any) -> "TrackedColumn":
        return self._with(summaries.of_column(self.array, "quantile", q=qs, interpolation=interpolation))

    def _groupby_op(self, *, how: str, ids: np.ndarray, ngroups: int, **options: Any) -> Any:
        if how in summaries.OF_GROUPS:
            return with_nulls(summaries.of_groups(self.array, how, ids, ngroups, **options), [self])
        is_discrete = how in ("any", "all", "rank", "idxmin", "idxmax")
        plain = self._shown(how) if is_discrete else summaries.plain_for(f"groupby(...).{how}", self.array)
        result = pd.array(plain, "Float64")._groupby_op(how=how, ids=ids, ngroups=ngroups, **options)
        return result if isinstance(result, np.ndarray) else numbers_of(result)


def _operator(ufunc: np.ufunc, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: TrackedColumn, *others: Any) -> Any:
        if ufunc in (np.equal, np.not_equal) and isinstance(others[0], str):
            return np.full(len(self), ufunc is np.not_equal)
        return self.__array_ufunc__(
            ufunc, "__call__", *((*others, self) if is_reflected else (self, *others))
        )

    return method


for _name, _ufunc in (BINARY | COMPARISONS | UNARY).items():
    setattr(TrackedColumn, f"__{_name}__", _operator(_ufunc))
for _name, _ufunc in BINARY.items():
    setattr(TrackedColumn, f"__r{_name}__", _operator(_ufunc, is_reflected=True))
for _name in ("sum", "any", "all"):  # pandas' own take other options than NumPy's
    setattr(TrackedColumn, _name, property(operator.attrgetter(f"array.{_name}")))
