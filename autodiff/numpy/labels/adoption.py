"""The tables that pandas itself builds from tracked values.

Given tracked scalars, as in ``pd.Series(list)``, ``map`` and ``apply``, pandas makes a column of objects. It
finds no gaps in such a column and cannot average it. Given a tracked column, it keeps the class of the plain
table. Neither can be changed while the table is being built, so it is put right as that call returns.
"""

from contextlib import suppress
from types import FrameType
from typing import Any
from weakref import WeakValueDictionary, proxy

import numpy as np
import pandas as pd

from autodiff.core.errors import Refusal
from autodiff.core.node import Node
from autodiff.core.primitive import settle
from autodiff.core.progenitor import Progenitor, active
from autodiff.numpy import quirks
from autodiff.numpy.conversion import TRACKABLE
from autodiff.numpy.labels.columns import TrackedColumn, as_column
from autodiff.numpy.labels.frames import TrackedDataFrame, TrackedSeries, has_tracked_column, map_arrays
from autodiff.numpy.returns import is_awaited, on_return

_CLASSES = {pd.Series: TrackedSeries, pd.DataFrame: TrackedDataFrame}
_WITHIN_PANDAS = ("pandas.", "numpy.", "contextlib", "functools")


def _on_return(frame: FrameType, result: Any) -> None:
    if result is None and isinstance(result := _table(frame), pd.Series | pd.DataFrame):
        if (stack := active()) and not stack[0].intermediate_sources:  # a tape may yet be asked about it
            stack[0].then(_Restoring, stack[0])[id(result)] = result
    for each in result if type(result) is tuple else [result]:
        _adopt(each)


def notice(asker: FrameType, is_scalar: bool) -> None:
    """Hear that some function of pandas is looking at a tracked scalar, or at a tracked column."""
    frames, frame = [], asker
    while (module := frame.f_globals.get("__name__", "")).startswith(_WITHIN_PANDAS) and frame.f_back:
        frames += [frame] if module.startswith("pandas.") else []
        frame = frame.f_back
    call = frames[-1]
    if call.f_code.co_name == "__setitem__" and not module.startswith("autodiff.numpy."):
        if (write := quirks.destination(frames)) and _is_tracked(write[2]):
            _make_room(*write[:2])
    if is_awaited(call):
        return
    if is_scalar or not (module.startswith("autodiff.numpy.") or _is_tracked(_table(call))):
        on_return(call, _on_return)


def _table(call: FrameType) -> Any:
    """The table whose method is running, perhaps through its `loc` or its `groupby`."""
    owner = call.f_locals.get("self")
    return owner if isinstance(owner, pd.Series | pd.DataFrame) else getattr(owner, "obj", None)


def _is_tracked(value: Any) -> bool:
    if isinstance(value, TRACKABLE):
        return isinstance(settle(value), Node)
    return isinstance(value, TrackedColumn | TrackedSeries | TrackedDataFrame)


def _make_room(table: Any, columns: Any) -> None:
    """Before a tracked value is written to some columns of a table, let those of floats take one."""
    is_plain = lambda dtype: isinstance(dtype, np.dtype) and dtype.kind in "fc"
    if table.ndim == 1 and is_plain(table.dtype):
        quirks.replace_contents(table, pd.Series(TrackedColumn._from_sequence(table), table.index))
    for k in np.ravel(np.arange(table.shape[1])[columns]) if table.ndim == 2 else ():
        if is_plain(table.dtypes.iloc[k]):
            table.isetitem(k, TrackedColumn._from_sequence(table.iloc[:, k]))


def _is_number(value: Any) -> bool:
    return value is None or (isinstance(value, int | float | complex | np.number) and type(value) is not bool)


def _packed(column: pd.Series) -> Any:
    """The tracked numbers in a column that is no tracked column, as one. None if it holds anything else."""
    values = quirks.stored_values(column)
    if isinstance(values, Node):
        return as_column(values)
    if values.dtype == object and any(isinstance(x, Node) for x in values) and all(map(_is_number, values)):
        return TrackedColumn._from_sequence(values)
    return None


class _Restoring(WeakValueDictionary):
    """Gives the tables that outlive a transform the columns and the class that they would have had."""

    def __init__(self, progenitor: Progenitor) -> None:
        super().__init__()
        self.progenitor = proxy(progenitor)

    def __call__(self) -> None:
        for table in filter(quirks.is_built, [] if self.progenitor.has_checkpoints else list(self.values())):
            with suppress(Refusal):  # what a `vmap` leaves behind is an error to use
                quirks.replace_contents(table, map_arrays(settle, table))
                plain = pd.Series if table.ndim == 1 else pd.DataFrame
                if type(table) is _CLASSES[plain] and not has_tracked_column(table):
                    object.__setattr__(table, "__class__", plain)


def _adopt(table: Any) -> None:
    if not isinstance(table, pd.Series | pd.DataFrame) or not quirks.is_built(table):
        return
    if table.ndim == 1 and (column := _packed(table)) is not None:
        quirks.replace_contents(table, pd.Series(column, table.index))
    for k in quirks.columns_with_nodes(table) if table.ndim == 2 else ():
        if (column := _packed(table.iloc[:, k])) is not None:
            table.isetitem(k, column)
    if type(table) in _CLASSES and has_tracked_column(table):
        object.__setattr__(table, "__class__", _CLASSES[type(table)])
