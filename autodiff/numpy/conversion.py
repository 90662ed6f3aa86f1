"""Between Nodes and everything else: lists, object arrays, subclasses and plain Python values."""

from collections import deque
from collections.abc import Iterable
from types import FrameType
from typing import Any, TypeGuard

import numpy as np

from autodiff.core.errors import LostDerivativeError, user_line, warn
from autodiff.core.node import Node
from autodiff.core.primitive import NUMBERS, converters, settle
from autodiff.core.spaces import Array
from autodiff.core.variable import Variable
from autodiff.numpy import labels, object_arrays, other_threads
from autodiff.numpy.floats import MARKED
from autodiff.numpy.layouts import in_order_of
from autodiff.numpy.operands import ArrayLike
from autodiff.numpy.views import contents_of, is_mutable, item_layout
from autodiff.primitives.shapes import cast, reshape, stack

TRACKABLE = (Node, Variable)
_SEQUENCES = (list, tuple, deque)

MANY_OBJECTS = 10_000
"""The size from which an object array of Nodes costs enough to deserve a warning."""

AS_STRIDED = (
    "It reads raw memory, which holds no derivative. Use sliding_window_view, np.broadcast_to or an index."
)


class Wrapper:
    """An array with arithmetic of its own, as `np.matrix` has. It converts to the tracked array within."""

    def __init__(self, array: Array) -> None:
        self.array = array


_TRACKED = (*TRACKABLE, Wrapper)


def is_weak(value: object) -> bool:
    """Whether a value is a Node that stands for a Python float, which yields to the dtype of an array."""
    return isinstance(value, Node) and type(value.contents) is float and value.progenitor.transparent


def is_plain_array(value: object) -> TypeGuard[np.ndarray]:
    """Whether a value really is an ndarray. To `isinstance`, a tracked array is one too."""
    return issubclass(type(value), np.ndarray)


def as_array(value: object) -> Array:
    """A Node or a plain NumPy array or scalar. A Node stays the same handle, so views can be made of it."""
    if isinstance(value, Node):
        if type(value) is Node:
            return value
        if type(value) in MARKED:
            return value.handle()
        return cast(value, dtype=value.space.dtype) if is_weak(value) else value
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value
    if isinstance(value, Variable):
        return contents_of(value)
    if isinstance(value, np.generic):
        return value
    if isinstance(value, Wrapper):
        return value.array
    if isinstance(value, np.ndarray):
        check_subclass(type(value))
        return _pack_objects(np.asarray(value)) if value.dtype.hasobject else np.asarray(value)
    if isinstance(value, _SEQUENCES) and holds_nodes(value):
        return stack(*value)
    if library := labels.adapter(type(value)):
        return library.contents(value)
    array = np.asarray(value)
    if array.dtype.hasobject:
        return _pack_objects(array)
    return array[()] if isinstance(value, (int, float, complex)) else array


def as_inexact(value: object) -> Array:
    """`as_array`, with integers and booleans as float64."""
    array = as_array(value)
    return array if array.dtype.kind in "fc" else array.astype(float)


def as_float(value: object) -> Array:
    """`as_array`, for a real value, in the float type that NumPy's ufuncs would compute it in."""
    array = as_array(value)
    return array.astype(np.fabs.resolve_dtypes((array.dtype, None))[0], copy=False)


def as_where(where: ArrayLike) -> Array:
    """A ``where=`` argument as an array. As in NumPy, only a list or a scalar may be of another dtype."""
    mask = as_array(where)
    if mask.dtype != bool and getattr(where, "ndim", 0):
        raise TypeError(f"where= must be an array of booleans, but has dtype {mask.dtype}.")
    return mask


def holds_nodes(items: Iterable[Any]) -> bool:
    """Whether there is a Node or a Variable among the items, or within their lists and object arrays."""
    for item in items:
        if type(item) in NUMBERS:
            continue
        if isinstance(item, _TRACKED):
            return True
        if isinstance(item, _SEQUENCES) and holds_nodes(item):
            return True
        if isinstance(item, np.ndarray) and item.dtype == object and holds_nodes(item.flat):
            return True
        if (library := labels.adapter(type(item))) and library.is_tracked_array(item):
            return True
    return False


def _pack_objects(array: np.ndarray) -> Array:
    """Turn an object array, such as ``np.array([x, y])`` makes of Nodes, into a numeric one."""
    items = array.ravel().tolist()
    for item in items:
        if type(item) not in NUMBERS and not isinstance(item, (*TRACKABLE, np.ndarray)):
            raise TypeError(
                f"Expected numbers or arrays, but got a {type(item).__name__} ({user_line()}).\n"
                "Convert it to a float or a plain ndarray first."
            )
    packed = stack(*items)
    if not array.ndim:
        return packed[0]
    packed = reshape(packed, shape=array.shape + packed.shape[1:])
    return in_order_of(packed, array) if packed.ndim == array.ndim else packed


def check_subclass(kind: type) -> None:
    if any(getattr(kind, name) is not getattr(np.ndarray, name) for name in ("__mul__", "__array_ufunc__")):
        raise LostDerivativeError(
            f"{kind.__name__} has its own arithmetic, which differentiation would ignore ({user_line()}).\n"
            "Use a plain ndarray: np.asarray(m) with @ for a matrix, m.filled() or np.where for a mask."
        )


def _convert(value: object) -> Array:
    converted = other_threads.read(value) if isinstance(value, Variable) else as_array(value)
    if converted.dtype.kind == "m":
        raise LostDerivativeError(
            f"A timedelta counts whole units, so it cannot carry a derivative ({user_line()}).\n"
            'Make it a number first, as `elapsed / np.timedelta64(1, "D")` does.'
        )
    if issubclass(type(converted), np.generic) and type(converted) not in NUMBERS:
        raise TypeError(f"Expected numbers or arrays, but got {value!r} ({user_line()}).")
    return converted


converters.append(_convert)


def reveal(value: object, request: str, lossless: bool = False) -> Array:
    """The plain value, if every progenitor that follows it agrees. See `Progenitor.reveal`."""
    value = settle(value)
    while isinstance(value, Node):
        value = settle(value.progenitor.reveal(value, request, lossless or not value.space.inexact))
    return value


def boxed(node: Node, caller: FrameType) -> np.ndarray:
    """An object array of a Node's elements, each a scalar Node."""
    object_arrays.note_boxing(node, caller)
    if not is_mutable(node):
        boxes = np.empty((), object)
        boxes.fill(node.handle())
        return boxes
    if node.space.size >= MANY_OBJECTS:
        warn(
            f"A tracked array of {node.space.size} elements became an object array, in which each is tracked "
            "by itself, hundreds of times more slowly. np.array and np.asarray do that. Use those of "
            "autodiff.numpy, or ad.adapt(f) for code that you cannot edit.",
            RuntimeWarning,
        )
    boxes = np.empty_like(item_layout(node), object)
    for index in np.ndindex(boxes.shape):
        boxes[index] = node[index]  # type: ignore[index]
    return boxes
