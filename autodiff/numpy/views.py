"""Views and reads, with NumPy's meaning, on top of immutable values.

A view remembers its root and the steps that led from it, and takes them again when the root has been
written to. `autodiff.numpy.mutation` does the writing.

The first write copies the array, and the root then *owns* that buffer: no tape holds it, so later
writes go straight into it. When an operation uses the contents, and so may keep them, either a small
view is copied or the root gives up ownership. Both cost no more than the operation itself, so a loop
that fills an array takes linear time.
"""

import operator
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.errors import user_line
from autodiff.core.node import Node, layers, primal
from autodiff.core.primitive import Primitive, settle
from autodiff.core.progenitor import CONSTANT, ENDED, PAUSED, Progenitor, active, resumed
from autodiff.core.spaces import Array, space_of
from autodiff.core.variable import Variable
from autodiff.numpy import other_threads, swallowed
from autodiff.primitives.batch import Batch
from autodiff.primitives.elementwise import imag, real
from autodiff.primitives.indexing import ARRAY, take
from autodiff.primitives.shapes import copy, reshape

_PARTS = (real, imag)
_NARROW = 1024  # elements; a cotangent of this size costs less than finding the way round it


class ViewStep(NamedTuple):
    """The last step in making a view, and through `previous` all the others."""

    previous: "ViewStep | None"
    primitive: Primitive
    arrays: Sequence[Array]
    options: dict[str, Any]


class Memory:
    """The link of a Node that is the root of its views."""

    __slots__ = "exports layout owned positions variable version watched writeable writes".split()

    def __init__(self, variable: Variable | None = None) -> None:
        self.variable = variable  # what the Node shows, at any time, and where its writes must go
        self.version: tuple[int, object] | None = None  # of the Variable, when it was last read
        self.writes = 0
        self.owned = False
        self.writeable = True
        self.layout: np.ndarray | None = None  # the argument that it stands for, if that has gaps
        self.positions: np.ndarray | None = None  # each element's flat index
        self.watched: Node | None = None  # the version that a GradientTape began to watch
        self.exports: list[tuple[weakref.ref, Callable[[np.ndarray, Array], None], ViewStep | None]] = []

    def settle(self, node: Node) -> Array:
        if self.variable is not None:
            with self.variable.lock:
                catch_up(node)
                return node.handle()
        handle = node.handle()  # first, since it may carry out writes that were waiting
        self.owned = False
        return handle


class View:
    """The link of a Node that shows part of another.

    Attributes
    ----------
    seen : how many writes the root had had when the Node was last brought up to date
    span : the size of the largest view on the way here, or 0 if reads must go through those views.
        Each view that a read goes through gets a whole cotangent, which would make a loop over
        ``Y[i][j]`` quadratic. So a few elements of a wide view are read straight from the root.
    """

    __slots__ = ("root", "seen", "span", "step", "variable", "writeable")

    def __init__(self, root: Node, step: ViewStep, writeable: bool, span: int = 0) -> None:
        self.root, self.step, self.writeable, self.span = root, step, writeable, span
        self.seen, self.variable = _writes(root), getattr(root.link, "variable", None)

    def refresh(self, node: Node) -> None:
        if self.seen != _writes(self.root):
            refreshing.get()(self, node)

    def take_again(self, node: Node) -> None:
        """Point `node` at this view of the root as it is now."""
        with resumed(waiting()):
            rebind(node, replay(self.step, self.root.handle()))
        self.seen = _writes(self.root)

    def settle(self, node: Node) -> Array:
        if self.variable is None:
            return self._settle(node)
        with self.variable.lock:
            catch_up(node)
            return self._settle(node)

    def _settle(self, node: Node) -> Array:
        if self.is_detour(node.space.size):
            elements = self.gather(positions(self.root, self.step))
            return elements if node.space.ndim else elements[...]  # a 0-d view is still no scalar
        self.refresh(node)
        memory: Any = self.root.link
        if memory is not None and memory.owned:
            if 4 * node.space.size < self.root.space.size:
                return copy(node.handle())
            memory.owned = False
        return node.handle()

    def is_detour(self, count: int) -> bool:
        """Whether so many elements are better read from the root."""
        return self.span > max(_NARROW + 4 * count, 0)

    def gather(self, flat: Array) -> Array:
        """The elements of this view that lie at the given positions in the root."""
        elements, part = read(self.root, unravel(flat, self.root.space.shape)), complex_part(self.step)
        return copy(part(elements)) if part else elements


refreshing: ContextVar[Callable[[View, Node], None]] = ContextVar("refreshing", default=View.take_again)
"""How a view catches up with its root. A checkpointed step must keep that off its own tape."""


def as_node(value: Array) -> Node:
    """A Node for any value. That of a plain array follows nothing, but can be a view or be written to."""
    return value if isinstance(value, Node) else Node(value, CONSTANT, None, space_of(value))


def memory_of(root: Node) -> Memory:
    """The link of a Node that is no view, made on first use."""
    if root.link is None:
        root.link = Memory()
    return root.link  # type: ignore[return-value]


def contents_of(variable: Variable) -> Array:
    """A Variable as an array. It and its views follow the Variable, and a write to one is an assignment."""
    if not variable.space.ndim:
        return other_threads.read(variable)
    root = Node(None, CONSTANT, None, variable.space)
    root.link = Memory(variable)
    with variable.lock:
        catch_up(root)
    return root


def variable_of(value: object) -> Variable | None:
    """The Variable that a value is a view of, if it is one."""
    return getattr(value.link, "variable", None) if isinstance(value, Node) else None


def route_of(node: Node) -> tuple:
    """A key that is equal for views that were taken from their roots by the same steps."""
    return tuple(
        (step.primitive, repr(step.options), *[np.asarray(primal(x)).tobytes() for x in step.arrays])
        for step in _steps(origin(node)[1])
    )


def catch_up(node: Node) -> None:
    """Read a Variable again for a view of it, if it has been assigned or if others follow it now.

    The caller holds its lock, since threads with different tapes may share the view.
    """
    root = origin(node)[0]
    memory: Any = root.link
    count, state = version = memory.variable.count_assignments(), memory.variable.state
    is_same = memory.version is not None and count == memory.version[0] and state is memory.version[1]
    contents = other_threads.read(memory.variable)
    if not is_same or _followers(contents) != _followers(root):
        rebind(root, contents)
        memory.version, memory.owned, memory.writes = version, False, memory.writes + 1


def _followers(value: Array) -> list[tuple[Progenitor, object]]:
    """Who is following a value, and by what tag. A slot of a tape is compared by value."""
    return [
        (layer.progenitor, layer.tag if type(layer.tag) is int else id(layer.tag))
        for layer in layers(value)
        if layer.progenitor.thread not in (ENDED, PAUSED)
    ]


def _writes(root: Any) -> int:
    return 0 if root.link is None else root.link.writes


def origin(node: Node) -> tuple[Node, ViewStep | None]:
    """The root of a Node, and the last step from there."""
    return (node.link.root, node.link.step) if type(node.link) is View else (node, None)


def rebind(handle: Node, to: Array) -> None:
    """Point a handle at another version."""
    contents = (to.contents, to.progenitor, to.tag) if isinstance(to, Node) else (to, CONSTANT, None)
    handle.contents, handle.progenitor, handle.tag = contents


def waiting() -> list[Progenitor]:
    """The progenitors that `stop_recording` has paused. What a write leaves alone keeps its derivative."""
    return [progenitor for progenitor in active() if progenitor.thread == PAUSED]


def _steps(step: ViewStep | None) -> list[ViewStep]:
    steps = []
    while step is not None:
        steps.append(step)
        step = step.previous
    return steps[::-1]


def replay(step: ViewStep | None, value: Array, skip: Sequence[Primitive] = ()) -> Array:
    """Take the same view of another array."""
    for _, primitive, arrays, options in _steps(step):
        if primitive not in skip:
            value = primitive(value, *arrays, **options)
    return value


def same_view(step: ViewStep | None, root: Array, writeable: bool) -> Array:
    """`replay`, such that a write to either `root` or the result reaches the other."""
    for each in _steps(step):
        is_gathered = isinstance(root, Node) and (_is_diagonal(each) or each.primitive is copy)
        take_view: Any = gathered_view if is_gathered else partial(view, writeable=writeable)
        root = take_view(each.primitive, root, *each.arrays, **each.options)
    return root


def positions(root: Node, step: ViewStep | None) -> Array:
    """For each element of a view, its flat index in the root."""
    memory = memory_of(root)
    if memory.positions is None:
        # With the root's layout, a reshape that was a view of the root copies nothing here either.
        memory.positions = np.empty_like(layout(root), np.intp)
        memory.positions[...] = np.arange(root.space.size).reshape(root.space.shape)
    return replay(step, memory.positions, skip=_PARTS)


def unravel(flat: Array, shape: tuple[int, ...]) -> tuple:
    """An index for the elements at the given flat positions."""
    place: list[Array] = []
    for length in shape[:0:-1]:
        place.insert(0, flat % length)
        flat = flat // length
    return (flat, *place)


def complex_part(step: ViewStep | None) -> Primitive | None:
    """`real` or `imag`, if a view shows only that part of its root's complex numbers."""
    return next((each.primitive for each in _steps(step) if each.primitive in _PARTS), None)


def is_mutable(node: Node) -> bool:
    """Whether a Node stands for an array. Scalars are immutable, as in NumPy."""
    return node.space.ndim > 0 or node.link is not None or type(primal(node)) is np.ndarray


def is_writeable(node: Any) -> bool:
    """NumPy's flag of that name. A view starts with the flag of what it was taken from."""
    return node.link is None or node.link.writeable


def layout(x: Array) -> np.ndarray:
    """A plain array with the strides and flags of `x`. Its contents may be out of date."""
    shown = np.asarray(primal(x.handle() if isinstance(x, Node) else x)).view()
    if isinstance(x, Node) and not is_writeable(x):
        shown.flags.writeable = False
    return shown


def is_mapped(x: Array) -> bool:
    return any(isinstance(layer.progenitor, Batch) for layer in layers(x))


def _is_diagonal(step: ViewStep) -> bool:
    """A diagonal is the one view that is gathered by index arrays, so it lies otherwise than NumPy's."""
    return step.primitive is take and any(space_of(array).ndim for array in step.arrays)


def _given_layout(root: Node) -> np.ndarray | None:
    return getattr(root.link, "layout", None)


def _has_own_layout(x: Array) -> bool:
    if not isinstance(x, Node):
        return False
    root, last = origin(x)
    return _given_layout(root) is not None or is_mapped(x) or any(map(_is_diagonal, _steps(last)))


def item_layout(x: Array) -> np.ndarray:
    """`layout` as NumPy would have it, where a copied argument, a diagonal or an item lies otherwise."""
    if not _has_own_layout(x):
        return layout(x)
    root, last = origin(x)
    given = _given_layout(root)
    shown = np.empty_like(layout(root)) if given is None else given.view()
    for step in _steps(last):
        arrays = list(map(primal, step.arrays))
        if _is_diagonal(step) and arrays[0].size:
            shown = shown.diagonal(arrays[1][0] - arrays[0][0], -2, -1)
        elif step.primitive is not copy:  # which only puts a gathered diagonal in order
            shown = step.primitive(shown, *arrays, **step.options)
    if not is_writeable(x):
        shown.flags.writeable = False
    return shown


def scattered_layout(x: Any) -> np.ndarray | None:
    """The `item_layout` of an array that is not contiguous, which a copy would not keep. Otherwise None."""
    if not (issubclass(type(x), (np.ndarray, Node)) and x.ndim):
        return None
    shown = x if type(x) is np.ndarray else item_layout(x)
    return None if shown.flags.forc else shown


def inherit_layout(node: Array, argument: Any) -> Array:
    """Let a new Node lie as the argument that it stands for does.

    ``x[::2].ravel()`` is a copy. With the gaps closed it would be a view, and pass a write on.
    """
    given = scattered_layout(argument)
    if given is not None and isinstance(node, Node) and space_of(given) == node.space:
        memory_of(node).layout = given
    return node


def _is_view(primitive: Primitive, x: Node, arrays: Sequence[Array], out: Array, is_shared: bool) -> bool:
    """Whether NumPy would give a view, whether or not our own result shares the memory of `x`."""
    if primitive is reshape and _has_own_layout(x) and is_mutable(x):
        item = item_layout(x)
        return np.may_share_memory(item, item.reshape(out.shape))
    if is_shared:
        return True
    is_by_integers = primitive is take and all(isinstance(primal(each), np.integer) for each in arrays)
    return is_by_integers and any(map(is_mapped, arrays))


def view(primitive: Primitive, x: Array, *arrays: Array, writeable: bool = True, **options: Any) -> Array:
    """Apply a primitive whose result is a view of `x` wherever NumPy's would be."""
    if not isinstance(x, Node):
        return primitive(x, *arrays, **options)
    link: Any = x.link
    if link is None or link.variable is None:
        return _view(primitive, x, arrays, writeable, options)
    with link.variable.lock:
        catch_up(x)
        return _view(primitive, x, arrays, writeable, options)


def _view(primitive: Primitive, x: Node, arrays: Sequence[Array], writeable: bool, options: dict) -> Array:
    link = x.link
    if type(link) is View:
        link.refresh(x)
    writeable = writeable and is_writeable(x)
    version = x if link is None else x.handle()
    out = primitive(version, *arrays, **options)
    root, previous = origin(x)
    shown = primal(out)
    is_shared = type(shown) is np.ndarray and np.may_share_memory(shown, primal(version))
    if type(shown) is not np.ndarray or not _is_view(primitive, x, arrays, out, is_shared):
        if is_shared:
            return copy(out, order="C")
        # A tangent or a batch may be laid out otherwise, and be a view of the buffer even so.
        return copy(out) if root.link is not None and memory_of(root).owned else out
    out = as_node(out)
    out.link = View(root, ViewStep(previous, primitive, arrays, options), writeable, _span(x, out))
    return out


def gathered_view(primitive: Primitive, x: Node, *arrays: Array, **options: Any) -> Node:
    """A read-only view that shares no memory, and is computed again after a write. `x` must be up to date."""
    out, (root, previous) = as_node(primitive(x.handle(), *arrays, **options)), origin(x)
    out.link = View(root, ViewStep(previous, primitive, arrays, options), writeable=False)
    return out


def _span(x: Node, out: Node) -> int:
    if variable_of(x) is not None:
        return 0
    if any(progenitor.thread == PAUSED or progenitor.intermediate_sources for progenitor in active()):
        return 0
    if type(x.link) is View:
        return x.link.span and max(x.link.span, out.space.size)
    return x.space.ndim and out.space.size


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
        elif issubclass(type(part), np.integer):
            static.append(int(part))
        else:
            array: Array = None if isinstance(part, (str, bytes)) else settle(part)
            if isinstance(part, (list, tuple, range)) and not np.size(array):
                array = np.zeros(np.shape(array), np.intp)
            if array is None or space_of(array).dtype.kind not in "biu":
                error = IndexError(
                    "only integers, slices (`:`), ellipsis (`...`), None and integer or boolean arrays "
                    f"are valid indices ({user_line()})"
                )
                raise swallowed.not_an_integer(error, array)
            static.append(ARRAY)
            arrays.append(array.handle() if isinstance(array, Node) else array)
    return tuple(static), arrays


def read(node: Node, index: Any) -> Array:
    """``node[index]``."""
    link: Any = node.link
    if link is not None and link.variable is not None:
        static, arrays = split_index(index)
        return view(take, node, *arrays, index=static)
    if type(link) is View:
        if link.is_detour(1):
            static, arrays = split_index(index)
            flat = take(positions(link.root, link.step), *arrays, index=static)
            if (arrays or type(primal(flat)) is not np.ndarray) and link.is_detour(flat.size):
                return link.gather(flat)
        link.refresh(node)
    element = node.progenitor.element(node, index)
    if element is not None:
        return element
    static, arrays = split_index(index)
    return view(take, node, *arrays, index=static)
