"""xarray's arrays. A tracked array is a duck array, so xarray holds it as it is."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from autodiff.core.node import Node
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import TRACKABLE, as_array, holds_nodes
from autodiff.numpy.labels.functions import KeepsTracking


class TrackedDataArray(KeepsTracking, xr.DataArray):  # type: ignore[misc]
    """A DataArray whose data is tracked."""

    __slots__ = ()

    def to_numpy(self) -> Array:
        return as_array(self.data)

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
    return tuple(map(_tracking, results)) if count > 1 else _tracking(results)


def _tracking(result: Any) -> Any:
    is_tracked = isinstance(result, xr.DataArray) and isinstance(result.data, Node)
    return TrackedDataArray(result) if is_tracked else result
