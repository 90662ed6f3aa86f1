"""Writes, with NumPy's meaning, on top of immutable values.

A write records a `put` and points the handle at the result. A write to a view is restated as a write
to its root, and a root that was read from a Variable is then assigned to it. `autodiff.numpy.views` says
how views follow, and why a write copies nothing.
"""

import sys
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from autodiff.core.blocks import block
from autodiff.core.errors import LostDerivativeError, is_adapted, user_line
from autodiff.core.node import Node
from autodiff.core.primitive import Primitive, settle
from autodiff.core.progenitor import resumed
from autodiff.core.spaces import Array, space_of
from autodiff.core.variable import Variable
from autodiff.numpy import quirks, views
from autodiff.numpy.operands import ArrayLike
from autodiff.numpy.views import Memory, View, ViewStep, is_mutable, memory_of, origin, split_index
from autodiff.primitives.indexing import put, take
from autodiff.primitives.shapes import cast, copy

_EVERYTHING = ((...,), (slice(None),))

element_writers: list[Callable[[Node, Any, Any], bool]] = []
"""The seam through which `autodiff.fastpath` takes over the write of one element, if it returns true."""


def write(node: Node, index: Any, value: object, primitive: Primitive = put) -> None:
    """``node[index] = value``, or with the primitive `add_at`, ``np.add.at(node, index, value)``."""
    if primitive is put and element_writers and element_writers[0](node, index, value):
        return
    link = node.link
    is_element = type(index) is int and (type(value) is float or (isinstance(value, Node) and not value.link))
    if (
        is_element
        and type(link) is Memory
        and link.writeable
        and link.variable is None
        and not views.waiting()
    ):
        # The step of a loop that fills an array. None of the cases below concerns it.
        store(primitive, node, value, [], {"index": (index,)})
        return
    if not is_mutable(node):
        raise TypeError(f"A scalar does not support item assignment ({user_line()}).")
    if not views.is_writeable(node):
        raise ValueError(f"assignment destination is read-only ({user_line()})")
    if isinstance(value, Node) and type(value.link) is View and value.link.root is origin(node)[0]:
        check_swap(sys._getframe(1))
    static, arrays = split_index(index)
    root, step = origin(node)
    memory = memory_of(root)
    if (
        isinstance(value, Node)
        and primitive is put
        and origin(value)[0] is root
        and _is_taken_by(value, step, static)
        and (memory.variable is not None or not views.waiting())
    ):
        return  # Python ends `y[1:] += 1` by storing the updated view where it already is
    value = settle(value)
    if memory.variable is None:
        _write(primitive, node, static, arrays, value)
        return
    with memory.variable.lock:
        with resumed(views.waiting()):
            views.catch_up(root)
        memory.version, memory.owned = None, False
        _write(primitive, node, static, arrays, value)
        memory.variable.assign(root.handle())
        memory.version = None


def check_swap(caller: FrameType) -> None:
    """Before a view of an array is stored in that array."""
    if quirks.is_shuffle(caller, by_name=False):
        raise LostDerivativeError(
            f"shuffle would duplicate the rows of a tracked array ({user_line()}).\n"
            "Write x[...] = x[rng.permutation(len(x))]."
        )


def _is_taken_by(part: Node, previous: ViewStep | None, static: tuple) -> bool:
    """Whether `part` is the view that an index takes from the view that `previous` made."""
    last = origin(part)[1]
    return last is not None and last.previous is previous and last[1:] == (take, (), {"index": static})


def is_view_at(value: object, variable: Variable, index: Any) -> bool:
    """Whether `value` is ``variable[index]``, so that storing it there would change nothing."""
    if not isinstance(value, Node) or type(value.link) is not View:
        return False
    return value.link.variable is variable and _is_taken_by(value, None, split_index(index)[0])


def _write(primitive: Primitive, node: Node, static: tuple, arrays: list[Array], value: Array) -> None:
    (root, step), waiting = origin(node), views.waiting()
    if (
        arrays
        and len(static) == 1
        and primitive is put
        and _is_followed_mask(arrays[0], node)
        and not (space_of(value).ndim or waiting)
    ):
        # How many elements such a mask picks is not known to `jit` and `vmap`, and need not be.
        mask = arrays[0][(..., *(None,) * (node.space.ndim - arrays[0].ndim))]
        static, arrays, value = (...,), [], np.where(mask, cast(value, dtype=node.space.dtype), node)

    while step is not None and step.primitive is take and static in _EVERYTHING and node.space.ndim:
        static, arrays, step = step.options["index"], list(step.arrays), step.previous
    options: dict[str, Any] = {"index": static}
    if step is not None:
        options["index"], arrays, value = _through(root, step, static, arrays, value)
        if part := views.complex_part(step):
            options["part"] = part.name
    if not waiting:
        store(primitive, root, value, arrays, options)
        return
    value = copy(value)  # this sheds the paused progenitors, even from beneath one that is not paused
    with resumed(waiting):
        store(primitive, root, value, arrays, options)


def _is_followed_mask(index: Array, node: Node) -> bool:
    return isinstance(index, Node) and index.dtype == bool and index.shape == node.shape[: index.ndim]


def store(
    primitive: Primitive, root: Node, value: Array, arrays: list[Array], options: dict[str, Any]
) -> None:
    buffer = root.handle() if memory_of(root).owned else copy(root.handle())
    _commit(root, primitive(buffer, value, *arrays, **options), owned=True)


def _through(root: Node, step: ViewStep, index: tuple, arrays: list[Array], value: Array) -> tuple[Any, ...]:
    """Restate a write to a view as a write to its root, by taking the same view of the positions."""
    flat = take(views.positions(root, step), *arrays, index=index)
    if root.space.ndim:
        # With an ellipsis, one element is still an array, and takes a value whose axes have length 1.
        rest = (...,) if ... in index and not flat.ndim else ()
        return (*split_index(views.unravel(flat, root.space.shape) + rest), value)
    # A 0-d root has no axis to index. It takes the last of the values, if there is any.
    values = np.broadcast_to(value, (1,) * np.ndim(value) + flat.shape).reshape(-1)
    return (*split_index(flat.size > 0), settle(values[-1:]))


def write_where(target: Any, mask: Array, values: Array) -> None:
    """Store `values` where `mask` holds. Both are broadcast to `target`, so no shape depends on the mask."""
    extra = (1,) * max(values.ndim - target.ndim, 0)  # as in any write, leading axes of length 1 may be extra
    values = np.broadcast_to(cast(values, dtype=target.dtype), extra + target.shape).reshape(target.shape)
    if views.waiting():  # what the write leaves alone must keep its derivative
        mask = np.broadcast_to(mask, target.shape)
        target[mask] = values[mask]
    else:
        target[...] = np.where(mask, values, target)


def writable(contents: Array) -> Node:
    """A copy that tracked values can be written into."""
    return views.as_node(copy(contents[...]))


@block
def editing(target: Any, request: str) -> Iterator[Any]:
    """A Node to write to: `target` itself, or a copy of a Variable or ndarray that is stored afterwards."""
    if isinstance(target, Node) and is_mutable(target):
        yield target
    elif isinstance(target, Variable):
        with target.lock:
            yield (contents := writable(target.read()))
            target.assign(contents)
    elif issubclass(type(target), np.ndarray) and not target.dtype.hasobject:
        yield (contents := writable(target))
        overwrite(target, contents, request)
    else:
        raise TypeError(
            f"{request} needs an array of numbers to write to, not a scalar, a list or an object array "
            f"({user_line()}).\nMake one with autodiff.numpy.array."
        )


def overwrite(
    target: Any, result: Array, request: str, casting: Any = "same_kind", where: ArrayLike | None = None
) -> Array:
    """Store the result of an operation in `target`, as ``+=`` and ``out=`` do, and return `target`."""
    if not hasattr(target, "__setitem__"):
        raise TypeError(f"{request} needs an array to store its result in ({user_line()}).")
    result = result if isinstance(result, Node) else settle(result)
    given = space_of(result)
    if not np.can_cast(given.dtype, target.dtype, casting):
        raise TypeError(f"Cannot cast the result of {request} from {given.dtype} to {target.dtype}.")
    if given.shape != target.shape and np.broadcast_shapes(given.shape, target.shape) != target.shape:
        raise ValueError(
            f"The result of {request} has shape {given.shape}, but its output has {target.shape}."
        )
    if issubclass(type(target), np.ndarray):
        if target.dtype.kind in "biu":  # these have no derivative to lose
            result = cast(result, dtype=target.dtype)
        if isinstance(result := settle(result), Node):
            result = _for_plain_array(target, result, request)
        np.copyto(target, result, "unsafe", True if where is None else where)
        return target
    if where is not None:
        write_where(target, where, result)
        return target
    is_root = isinstance(target, Node) and type(target.link) is not View and views.is_writeable(target)
    if is_root and given.ndim and given == target.space and memory_of(target).variable is None:
        result = settle(result)
        if isinstance(result, Node) and all(views.layout(x).flags.c_contiguous for x in (result, target)):
            _commit(target, result, owned=False)
            return target
    target[...] = result
    return target


def _for_plain_array(target: np.ndarray, result: Node, request: str) -> Array:
    if target.dtype == object:
        return np.array(result)
    try:
        return np.array(result, result.space.dtype)
    except LostDerivativeError:
        raise LostDerivativeError(
            f"{request} would write a tracked value into a plain ndarray, which cannot hold its derivative "
            f"({user_line()}).\nWrite `a = a + x` for `a += x`, or make the array with autodiff.numpy.zeros "
            f"or np.zeros_like(x).{'' if is_adapted() else ' For code that you cannot edit, use ad.adapt.'}"
        ) from None


def _commit(root: Node, contents: Array, owned: bool) -> None:
    memory = memory_of(root)
    views.rebind(root, contents)
    memory.owned = owned
    memory.writes += 1
    for reference, fill, step in memory.exports:
        if (array := reference()) is not None:
            array.flags.writeable = True
            try:
                fill(array, views.replay(step, copy(root.handle())))
            finally:
                array.flags.writeable = False


def export(node: Node, array: np.ndarray, fill: Callable[[np.ndarray, Array], None]) -> np.ndarray:
    """Let `array` pass for ``np.asarray(node)``: it follows writes to the Node, and refuses its own."""
    array.flags.writeable = False
    if node.space.ndim:
        root, step = origin(node)
        memory = memory_of(root)
        memory.exports = [item for item in memory.exports if item[0]() is not None]
        memory.exports.append((weakref.ref(array), fill, step))
    return array
