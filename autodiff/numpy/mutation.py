"""Views and writes, with NumPy's meaning, on top of immutable values.

A write records a `put` and points the handle at the result. A view remembers its root and the steps
that led from it, and takes them again when the root has been written to.

A write must also be cheap. The first one copies the array, and the handle then *owns* that buffer:
no tape holds it, so later writes go straight into it. When an operation uses the contents, and so may
keep them, either a small view is copied or the handle gives up ownership. Both cost no more than the
operation itself, so a loop that fills an array takes linear time.
"""

import operator
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.node import Node, layers, primal
from autodiff.core.primitive import Primitive, settle
from autodiff.core.progenitor import CONSTANT, PAUSED, resumed
from autodiff.core.spaces import Array, space_of
from autodiff.primitives.elementwise import imag, real
from autodiff.primitives.indexing import ARRAY, put, take
from autodiff.primitives.shapes import copy

_EVERYTHING = ((...,), (slice(None),), ())


class Step(NamedTuple):
    """The last step in making a view, and through `previous` all the others."""

    previous: "Step | None"
    primitive: Primitive
    arrays: Sequence[Array]
    options: dict[str, Any]


class Memory:
    """The link of a Node that is the root of its views."""

    __slots__ = ("exports", "owned", "positions", "watched", "writes")

    def __init__(self) -> None:
        self.writes = 0
        self.owned = False
        self.positions: np.ndarray | None = None  # each element's flat index, for writes through views
        self.watched: Node | None = None  # the version that a GradientTape began to watch
        self.exports: list[tuple[weakref.ref, Callable[[np.ndarray, Array], None], Step | None]] = []

    def settle(self, node: Node) -> Array:
        self.owned = False
        return node.handle()


class View:
    """The link of a Node that shows part of another."""

    __slots__ = ("root", "seen", "step", "writeable")

    def __init__(self, root: Node, step: Step, writeable: bool) -> None:
        self.root, self.step, self.writeable = root, step, writeable
        self.seen = _writes(root)

    def refresh(self, node: Node) -> None:
        if self.seen != _writes(self.root):
            with _recording(self.root):
                _rebind(node, _replay(self.step, self.root.handle()))
            self.seen = _writes(self.root)

    def settle(self, node: Node) -> Array:
        self.refresh(node)
        memory: Any = self.root.link
        if memory is not None and memory.owned:
            if 4 * node.space.size < self.root.space.size:
                return copy(node.handle())
            memory.owned = False
        return node.handle()


def memory_of(root: Node) -> Memory:
    if root.link is None:
        root.link = Memory()
    return root.link  # type: ignore[return-value]


def _writes(root: Any) -> int:
    return 0 if root.link is None else root.link.writes


def _origin(node: Node) -> tuple[Node, Step | None]:
    return (node.link.root, node.link.step) if type(node.link) is View else (node, None)


def _rebind(handle: Node, to: Array) -> None:
    contents = (to.value, to.progenitor, to.tag) if isinstance(to, Node) else (to, CONSTANT, None)
    handle.value, handle.progenitor, handle.tag = contents


def _recording(root: Node) -> AbstractContextManager[None]:
    """Under `stop_recording`, the elements that a write leaves alone still keep their derivatives."""
    waiting = [layer.progenitor for layer in layers(root) if layer.progenitor.thread == PAUSED]
    return resumed(waiting) if waiting else nullcontext()


def _steps(step: Step | None) -> list[Step]:
    steps = []
    while step is not None:
        steps.append(step)
        step = step.previous
    return steps[::-1]


def _replay(step: Step | None, value: Array, skip: Sequence[Primitive] = ()) -> Array:
    for _, primitive, arrays, options in _steps(step):
        if primitive not in skip:
            value = primitive(value, *arrays, **options)
    return value


def is_mutable(node: Node) -> bool:
    """Whether a Node stands for an array. Scalars are immutable, as in NumPy."""
    return node.space.ndim > 0 or type(primal(node)) is np.ndarray


def view(primitive: Primitive, x: Array, *arrays: Array, writeable: bool = True, **options: Any) -> Array:
    """Apply a primitive whose result is a view of `x` wherever NumPy's would be."""
    if not isinstance(x, Node):
        return primitive(x, *arrays, **options)
    link = x.link
    if type(link) is View:
        link.refresh(x)
        writeable = writeable and link.writeable
    version = x if link is None else x.handle()
    out = primitive(version, *arrays, **options)
    root, previous = _origin(x)
    shown = primal(out)
    if type(shown) is not np.ndarray or not np.may_share_memory(shown, primal(version)):
        # A tangent or a batch may be laid out otherwise, and be a view of the buffer even so.
        return copy(out) if root.link is not None and memory_of(root).owned else out
    if not isinstance(out, Node):
        out = Node(out, CONSTANT, None, space_of(out))
    out.link = View(root, Step(previous, primitive, arrays, options), writeable)
    return out


def split_index(index: Any) -> tuple[tuple, list[Array]]:
    """An index as `take` and `put` want it: a static tuple, and the arrays that were in it."""
    static: list[Any] = []
    arrays: list[Array] = []
    for part in index if isinstance(index, tuple) else (index,):
        if type(part) is slice:
            bounds = (part.start, part.stop, part.step)
            static.append(slice(*[None if bound is None else operator.index(bound) for bound in bounds]))
        elif part is None or part is ... or type(part) is int:
            static.append(part)
        elif isinstance(part, np.integer):
            static.append(int(part))
        else:
            array = None if isinstance(part, (str, bytes)) else settle(part)
            if isinstance(part, (list, tuple, range)) and not np.size(array):
                array = np.zeros(np.shape(array), np.intp)
            if array is None or space_of(array).dtype.kind not in "biu":
                raise IndexError(
                    "only integers, slices (`:`), ellipsis (`...`), None and integer or boolean arrays "
                    f"are valid indices ({user_line()})"
                )
            static.append(ARRAY)
            arrays.append(array.handle() if isinstance(array, Node) else array)
    return tuple(static), arrays


def read(node: Node, index: Any) -> Array:
    """``node[index]``."""
    if type(node.link) is View:
        node.link.refresh(node)
    element = node.progenitor.element(node, index)
    if element is not None:
        return element
    static, arrays = split_index(index)
    return view(take, node, *arrays, index=static)


def write(node: Node, index: Any, value: Any) -> None:
    """``node[index] = value``."""
    if not is_mutable(node):
        raise TypeError(f"A scalar does not support item assignment ({user_line()}).")
    if type(node.link) is View and not node.link.writeable:
        raise ValueError(f"assignment destination is read-only ({user_line()})")
    static, arrays = split_index(index)
    root, step = _origin(node)
    if isinstance(value, Node) and not arrays:
        source, last = _origin(value)
        if source is root and last and last.previous is step and last[1:] == (take, (), {"index": static}):
            return  # Python ends `y[1:] += 1` by storing the updated view where it already is
    value = settle(value)

    while (
        step is not None and step.primitive is take and static in _EVERYTHING and (static or node.space.ndim)
    ):
        static, arrays, step = step.options["index"], list(step.arrays), step.previous
    if step is not None:
        static, arrays, value = _through(root, step, static, arrays, value)
    memory = memory_of(root)
    with _recording(root):
        buffer = root.handle() if memory.owned else copy(root.handle())
        _commit(root, put(buffer, value, *arrays, index=static), owned=True)


def _through(root: Node, step: Step, index: tuple, arrays: list[Array], value: Array) -> tuple[Any, ...]:
    """Restate a write to a view as a write to its root, by taking the same view of the positions."""
    memory, shape = memory_of(root), root.space.shape
    if memory.positions is None:
        memory.positions = np.arange(root.space.size).reshape(shape)
    flat = take(_replay(step, memory.positions, skip=(real, imag)), *arrays, index=index)
    place: list[Array] = []
    for length in reversed(shape):
        place.insert(0, flat % length)
        flat = flat // length
    whole = tuple(place) or (...,)
    for part in _steps(step):
        if part.primitive in (real, imag):
            old, new = read(root, whole), np.real(value)
            value = new + 1j * old.imag if part.primitive is real else old.real + 1j * new
    return (*split_index(whole), value)


def overwrite(target: Any, result: Array, request: str) -> Array:
    """Store the result of an operation in all of `target`, as ``+=`` and ``out=`` do, and return `target`."""
    if not hasattr(target, "__setitem__"):
        raise TypeError(f"{request} needs an array to store its result in ({user_line()}).")
    if isinstance(target, np.ndarray) and isinstance(result := settle(result), Node):
        result = _for_plain_array(target, result, request)
    given = space_of(result)
    if not np.can_cast(given.dtype, target.dtype, "same_kind"):
        raise TypeError(f"Cannot cast the result of {request} from {given.dtype} to {target.dtype}.")
    if given.shape != target.shape and np.broadcast_shapes(given.shape, target.shape) != target.shape:
        raise ValueError(
            f"The result of {request} has shape {given.shape}, but its output has {target.shape}."
        )
    if isinstance(target, Node) and type(target.link) is not View and given.ndim and given == target.space:
        result = settle(result)
        if isinstance(result, Node) and all(primal(x).flags.c_contiguous for x in (result, target.handle())):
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
            "or np.zeros_like(x)."
        ) from None


def _commit(root: Node, contents: Array, owned: bool) -> None:
    memory = memory_of(root)
    _rebind(root, contents)
    memory.owned = owned
    memory.writes += 1
    for reference, fill, step in memory.exports:
        if (array := reference()) is not None:
            array.flags.writeable = True
            fill(array, _replay(step, copy(root.handle())))
            array.flags.writeable = False


def export(node: Node, array: np.ndarray, fill: Callable[[np.ndarray, Array], None]) -> np.ndarray:
    """Let `array` pass for ``np.asarray(node)``: it follows writes to the Node, and refuses its own."""
    array.flags.writeable = False
    if node.space.ndim:
        root, step = _origin(node)
        memory = memory_of(root)
        memory.exports = [item for item in memory.exports if item[0]() is not None]
        memory.exports.append((weakref.ref(array), fill, step))
    return array
