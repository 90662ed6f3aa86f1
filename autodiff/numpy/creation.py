"""Making and copying arrays, and asking about them."""

from typing import Any

import numpy as np

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.node import Node, layers, primal
from autodiff.core.primitive import as_buffer, settle
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import TRACKABLE, as_array
from autodiff.numpy.dispatch import IMPLEMENTATIONS, implements
from autodiff.numpy.operands import ArrayLike, DTypeLike
from autodiff.numpy.views import as_node, is_mutable, item_layout
from autodiff.primitives import shapes


@implements(np.shape)
def shape(a: ArrayLike) -> tuple[int, ...]:
    return (a if isinstance(a, TRACKABLE) else as_array(a)).shape


@implements(np.ndim)
def ndim(a: ArrayLike) -> int:
    return len(shape(a))


@implements(np.size)
def size(a: Any, axis: Any = None) -> int:
    return np.size(np.broadcast_to(0, shape(a)), axis)


@implements(np.result_type)
def result_type(*items: Any) -> np.dtype:
    # A Python number that `jit` follows must stay weak, which its dtype would not say.
    return np.result_type(*[primal(x.handle()) if isinstance(x, Node) else _dtype_or_self(x) for x in items])


def _dtype_or_self(item: Any) -> Any:
    return item.dtype if isinstance(item, TRACKABLE) else item


@implements(np.copy)
def copy(a: ArrayLike, order: str = "K", subok: bool = False) -> Array:
    return shapes.copy(_as_ndarray(as_array(a)), order=order)


def _as_ndarray(x: Array) -> Array:
    """A scalar as a 0-d array, which can be written to."""
    return x if isinstance(x, Node) and is_mutable(x) else x[...]


def _check_device(device: str) -> None:
    if device not in (None, "cpu"):
        raise ValueError(f'Device not understood. Only "cpu" is allowed, but received: {device}')


@implements(np.astype)
def astype(x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = True, device: Any = None) -> Array:
    _check_device(device)
    x, dtype = as_array(x), np.dtype(dtype)
    if dtype.hasobject:
        return np.array(x, object)
    if dtype.kind not in "biufc":
        if not isinstance(contents := settle(x), Node):  # a new array that no tracked value has entered
            return contents.astype(dtype)
        raise LostDerivativeError(
            f"A tracked value cannot become {dtype} ({user_line()}).\nConvert ad.stop_gradient(x) instead."
        )
    if dtype.kind == "b" and x.dtype.kind in "fc":
        return x != 0  # a comparison, whose ties are followed
    return x if dtype == x.dtype and not copy else shapes.cast(x, dtype=dtype)


@implements(np.array)
def array(
    object: Any,
    dtype: DTypeLike = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    ndmax: int = 0,
    like: object = None,
) -> Array:
    np.empty(0).copy(order)  # type: ignore[arg-type]  # for its check of the order
    if getattr(copy, "name", None) == "IF_NEEDED":  # NumPy's own enumeration, which array-api-compat passes
        copy = None
    # The items of an object array may be of any shapes and kinds, so they cannot be stacked.
    if dtype is not None and np.dtype(dtype) == "O" and isinstance(object, list | tuple) and not ndmax:
        return np.array(object, dtype, copy=copy, order=order, ndmin=ndmin)  # type: ignore[arg-type]
    x, order = _as_ndarray(as_array(object)), (order or "K").upper()
    if 0 < ndmax < max(x.ndim, ndmin):
        raise ValueError(f"The array would have {max(x.ndim, ndmin)} dimensions, but ndmax is {ndmax}.")
    result = x if dtype is None else astype(x, dtype, copy=False)
    in_order = order not in ("C", "F") or result.flags[f"{order}_CONTIGUOUS"]
    if (copy and result is x) or not in_order:
        result = shapes.copy(result, order=order)
    if copy is False and result is not object:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


@implements(np.asarray, np.asanyarray)
def asarray(
    a: ArrayLike,
    dtype: DTypeLike = None,
    order: str | None = None,
    *,
    device: Any = None,
    copy: Any = None,
    like: object = None,
) -> Array:
    _check_device(device)
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: ArrayLike, dtype: DTypeLike = None, *, like: object = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(a: ArrayLike, dtype: DTypeLike = None, *, like: object = None) -> Array:
    return array(a, dtype, copy=None, order="F", ndmin=1)


def _blank_like(function: Any) -> Any:
    def blank(a: ArrayLike, *args: Any, **kwargs: Any) -> Array:
        a = as_array(a)
        made = function(item_layout(a) if isinstance(a, Node) else a, *args, **kwargs)
        if made.dtype.kind in "biu" and any(not layer.progenitor.differentiates for layer in layers(a)):
            return as_node(made)  # `jit` and `vmap` follow integers too
        return as_buffer(made)

    return blank


IMPLEMENTATIONS[np.zeros_like] = IMPLEMENTATIONS[np.empty_like] = _blank_like(np.zeros_like)
IMPLEMENTATIONS[np.ones_like] = _blank_like(np.ones_like)


def _filled(blank: Array, fill_value: ArrayLike) -> Array:
    blank[...] = fill_value
    return blank


@implements(np.full_like)
def full_like(a: ArrayLike, fill_value: ArrayLike, *args: Any, **kwargs: Any) -> Array:
    return _filled(IMPLEMENTATIONS[np.zeros_like](a, *args, **kwargs), fill_value)


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", **placement: Any) -> Array:
    fill_value = as_array(fill_value)
    dtype = fill_value.dtype if dtype is None else dtype
    return _filled(as_buffer(np.zeros(shape, dtype, order, device=placement.get("device"))), fill_value)
