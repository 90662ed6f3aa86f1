"""xarray's arrays. A tracked array is a duck array, so xarray holds it as it is."""

from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import numpy as np
import xarray as xr

from autodiff.core.errors import package_of
from autodiff.core.node import Node
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array
from autodiff.numpy import quirks
from autodiff.numpy.conversion import TRACKABLE, as_array, holds_nodes, reveal
from autodiff.numpy.labels.functions import KeepsTracking
from autodiff.numpy.returns import is_awaited, on_return


class TrackedDataArray(xr.DataArray, KeepsTracking):  # type: ignore[misc]
    """A DataArray whose data is tracked."""

    __slots__ = ()

    def to_numpy(self) -> Array:
        return as_array(self.data)

    def clip(self, min: Any = None, max: Any = None, *, out: None = None, **options: Any) -> Any:
        """`np.clip` passes ``out=None``, and makes an object array if the method does not take that."""
        return super().clip(min, max, **options if out is None else options | {"out": out})

    def interp(self, coords: Any = None, method: Any = "linear", *args: Any, **options: Any) -> Any:
        """xarray interpolates the row numbers along each dimension, which gives rows and weights."""
        wanted = dict(coords or {}) | {dim: options[dim] for dim in self.dims if dim in options}
        if method not in ("linear", "nearest") or args or options.keys() - wanted.keys():
            return super().interp(coords, method, *args, **options)
        gaps = xr.DataArray(self.copy(data=np.where(reveal(np.isnan(self.data), "interp"), np.nan, 0.0)))
        gaps, result = gaps.interp(wanted, method), self.fillna(0).sortby([*wanted])
        for dim, places in wanted.items():
            numbers = xr.DataArray(np.arange(self.sizes[dim], dtype=float), {dim: np.sort(self[dim])})
            rows = numbers.interp({dim: places}, method).fillna(0).variable
            low, high = (result.variable.isel({dim: f(rows).astype(int)}) for f in (np.floor, np.ceil))
            result = xr.DataArray(low + (high - low) * (rows % 1))
        return like(gaps, result.transpose(*gaps.dims).data + gaps.data)

    values = property(to_numpy, xr.DataArray.values.fset)  # type: ignore[attr-defined]


def is_tracked_array(labelled: Any) -> bool:
    return not isinstance(labelled, xr.Dataset) and holds_nodes([labelled.data])


def contents(labelled: Any) -> Array:
    if isinstance(labelled, xr.Dataset):
        raise TypeError("A Dataset is no array. Take one of its variables, or use .to_dataarray().")
    return as_array(labelled.data)


def like(labelled: Any, array: Array) -> Any:
    result = labelled.copy(deep=False, data=array)
    if not isinstance(result, xr.DataArray):
        return result
    return (TrackedDataArray if isinstance(array, Node) else xr.DataArray)(result)


around = like


def map_arrays(function: Callable[[Array], Array], labelled: Any) -> Any:
    if not isinstance(labelled, xr.Dataset):
        return like(labelled, function(contents(labelled))) if is_tracked_array(labelled) else labelled
    tracked = {name: each for name, each in labelled.data_vars.items() if is_tracked_array(each)}
    return (
        labelled.assign({name: map_arrays(function, each) for name, each in tracked.items()})
        if tracked
        else labelled
    )


def apply(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    if function is np.matmul:  # xarray multiplies only its own arrays, by their names
        return function(*map(as_array, operands))
    operands = [settle(x) if isinstance(x, TRACKABLE) else x for x in operands]
    count = getattr(function, "nout", 1)
    options = {"join": xr.get_options()["arithmetic_join"], "output_core_dims": [()] * count}
    results = xr.apply_ufunc(function, *operands, dask="allowed", keep_attrs="drop_conflicts", **options)
    _adopt(None, results)
    return results


def notice(asker: FrameType) -> None:
    """Hear that xarray is taking in a tracked array. Its result is to be of the class that keeps track."""
    call = asker
    while call.f_back and package_of(call.f_back) in ("xarray", "numpy"):
        call = call.f_back
    if not (is_awaited(call) or call.f_back is None or call.f_back.f_globals is globals()):
        on_return(call, _adopt)


def _adopt(call: FrameType | None, result: Any) -> None:
    result = call.f_locals.get("self") if call and call.f_code.co_name == "__init__" else result
    for each in result if type(result) is tuple else [result]:
        if type(each) is xr.DataArray and isinstance(quirks.data_of(each), Node):
            object.__setattr__(each, "__class__", TrackedDataArray)
