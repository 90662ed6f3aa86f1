"""The edge of a traced loop: values from outside are its inputs, and what it leaves are its outputs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from autodiff.compiler.loops.arrays import ArrayBuilder, Buffer, View, storage_of, width_of
from autodiff.compiler.loops.builder import is_same
from autodiff.compiler.loops.complex_numbers import Pair, from_floats
from autodiff.compiler.loops.lowering import Aliases
from autodiff.compiler.loops.statements import Memory, Operand, Port, Var
from autodiff.compiler.tracing import LARGEST_INT, Trace, as_python_int
from autodiff.core.node import Node, primal
from autodiff.core.primitive import as_buffer, settle
from autodiff.core.spaces import Array, space_of
from autodiff.core.variable import Variable
from autodiff.numpy import views
from autodiff.numpy.conversion import reveal
from autodiff.primitives.batch import Batch
from autodiff.primitives.elementwise import imag, real
from autodiff.primitives.indexing import ARRAY, take
from autodiff.primitives.shapes import weaken
from autodiff.staging.loops.values import INT, Number, Unsupported, Value, check_dtype, kind_for

Getter = Callable[[Sequence[Array]], Any]
"""Gives a value from the outputs of the loop."""


class Boundary:
    """The ports of one loop.

    Attributes
    ----------
    preamble : loads the scalar inputs
    operands : what goes in at each of the `inputs`
    roots : each array from outside that owns its memory, with the view of all of it
    known : each array or Node from outside, with the value that stands for it
    copied : the arrays of which a copy went in, so that the loop must not write to them
    """

    def __init__(self, b: ArrayBuilder) -> None:
        self.b, self.preamble = b, ArrayBuilder()
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        self.operands: list[Array] = []
        self.roots: dict[int, tuple[Array, View]] = {}
        self.known: dict[int, tuple[Any, Value]] = {}
        self.copied: list[Array] = []
        self.given_out: list[tuple[View, Getter]] = []

    # Inputs
    def lift(self, value: Any) -> Value:
        """A value from outside as the loop sees it. The items of containers are lifted as they are read."""
        if not (
            isinstance(value, Node | Variable) or (type(value) is np.ndarray and value.dtype.kind in "biufc")
        ):
            return value
        if id(value) not in self.known:
            self.known[id(value)] = value, self.lift_array(value)
        return self.known[id(value)][1]

    def lift_array(self, value: Any) -> Value:
        if isinstance(value, Variable):
            contents = settle(value)
            return self.constant(contents) if value.space.ndim else self.number(contents)
        if not isinstance(value, Node):
            return self.root(value, value.flags.writeable)
        if not views.is_mutable(value):
            return self.number(settle(value))
        root, step = views.origin(value)
        flat = views.positions(root, step) if step and not views.complex_part(step) else None
        layout = _affine(flat * width_of(value.space.dtype)) if type(flat) is np.ndarray else None
        if (step and not layout) or getattr(root.link, "variable", None) is not None:
            self.copied.append(root)
            return self.constant(settle(value))
        whole = self.root(root, views.is_writeable(root))
        if layout is None:
            return whole
        return View(
            whole.buffer, layout[0], value.space.shape, layout[1], whole.dtype, views.is_writeable(value)
        )

    def root(self, array: Array, is_writeable: bool) -> View:
        if id(array) not in self.roots:
            self.roots[id(array)] = array, replace(self.constant(array), is_writeable=is_writeable)
        return self.roots[id(array)][1]

    def constant(self, array: Array) -> View:
        """An input that is only read."""
        space = array.space if isinstance(array, Node) else space_of(array)
        buffer = Buffer(storage_of(check_dtype(space.dtype)), space.size * width_of(space.dtype))
        self.inputs.append(_port(buffer, space.shape, space.dtype))
        self.operands.append(array)
        return View(
            buffer,
            0,
            space.shape,
            self.b.c_strides(space.shape, space.dtype),
            space.dtype,
            is_writeable=False,
        )

    def number(self, value: Array) -> Value:
        if not isinstance(value, Node):
            return value[()] if type(value) is np.ndarray else value
        if value.space.dtype.kind == "c":
            return Number(
                Pair(*[self.number(part(value)).operand for part in (real, imag)]), value.space.dtype
            )
        dtype, is_weak = check_dtype(value.space.dtype), type(primal(value)) in (float, int, bool)
        self.inputs.append(Port(cell := Memory(storage_of(dtype), persists=True), (), dtype))
        self.operands.append(value)
        operand = self.preamble.convert(self.preamble.load(cell), kind_for(dtype))
        return Number(
            operand, dtype, is_weak and value.progenitor.transparent, value.__class__ in (float, int)
        )

    # Outputs
    def output(self, port: Port) -> Getter:
        self.outputs.append(port)
        position = len(self.outputs) - 1
        return lambda outputs: outputs[position]

    def cell(self, operand: Operand, kind: type) -> Memory:
        self.b.store(cell := Memory(kind, persists=True), None, operand)
        return cell

    def give_number(self, x: Number) -> Getter:
        if x.dtype.kind == "c":
            first, second = (
                self.give_number(Number(part, np.finfo(x.dtype).dtype, x.is_weak)) for part in x.operand
            )
            return lambda outputs: first(outputs) + 1j * second(outputs)
        get = self.output(Port(self.cell(x.operand, storage_of(x.dtype)), (), x.dtype))
        return (lambda outputs: _as_python(get(outputs))) if x.is_weak else get

    def give_integer(self, operand: Operand) -> Getter:
        """For a number that Python will look at."""
        if type(operand) is not Var:
            return lambda outputs: operand
        get = self.give_number(Number(operand, INT))
        return lambda outputs: int(_one_for_all(get(outputs), "The way that a loop ended"))

    def give_copy(self, x: View) -> Getter:
        shape = tuple(self.cell(n, int) if type(n) is Var else n for n in x.shape)
        return self.array_output(self.b.copy(x).buffer, shape, x.dtype)

    def array_output(self, buffer: Buffer, shape: tuple, dtype: np.dtype) -> Getter:
        get = self.output(_port(buffer, shape, dtype))
        return (lambda outputs: from_floats(get(outputs))[...]) if dtype.kind == "c" else get

    def give_array(self, x: View, aliases: Aliases) -> Getter:
        """The array that a name stands for after the loop, sharing memory with others just as it should."""
        b, group = self.b, aliases.group(x.buffer)
        for original, value in self.known.values():
            if value is x:
                return partial(_constant, original)
        if not x.is_writeable and not any(view.buffer is x.buffer for _, view in self.roots.values()):
            raise Unsupported("it leaves an array that is also an item of a list, or is read-only")
        owners = [(view, partial(_constant, root)) for root, view in self.roots.values()] + self.given_out
        owners = [(view, get) for view, get in owners if view.buffer in group]
        if not any(view.buffer is x.buffer for view, _ in owners):
            owners.append(self.give_owner(x, group))
        if any(view.dtype != x.dtype for view, _ in owners):
            raise Unsupported("it leaves a complex array and a view of one of its parts")
        which: Operand = len(owners) - 1
        for k, (view, _) in reversed(list(enumerate(owners))):
            which = b.select(
                view.buffer is x.buffer or b.compare("equal", view.buffer.base, x.buffer.base), k, which
            )
        get_which, shape = self.give_integer(which), [self.give_integer(n) for n in x.shape]
        layout = [
            self.give_number(Number(n, INT)) if type(n) is Var else partial(_constant, n)
            for n in (x.offset, *x.strides)
        ]

        def get(outputs: Sequence[Array]) -> Array:
            view, get_owner = owners[get_which(outputs)]
            if _is_alike(x, view):
                return get_owner(outputs)
            return _view(
                get_owner(outputs),
                [n(outputs) // width_of(x.dtype) for n in layout],
                [n(outputs) for n in shape],
            )

        return get

    def give_owner(self, x: View, group: list[Any]) -> tuple[View, Getter]:
        """All of the new array that `x` is, or is a view of."""
        width = width_of(x.dtype)
        sizes: list[Any] = [each.size and each.size // width for each in group if type(each) is Buffer]
        if None in sizes:
            if not (is_same(x.offset, 0) and self.b.is_contiguous(x)) or any(
                v.buffer in group for v, _ in self.given_out
            ):
                raise Unsupported("it leaves views of an array whose size it chooses")
        elif not (
            self.b.is_contiguous(x) and is_same(x.offset, 0) and is_same(self.b.size(x.shape), max(sizes))
        ):
            x = View(x.buffer, 0, (max(sizes),), (width,), x.dtype)
        get = self.give_copy(x)
        self.given_out.append((x, once(lambda outputs: as_buffer(get(outputs)))))
        return self.given_out[-1]

    def written(self, aliases: Aliases, buffers: set[Any]) -> list[tuple[Array, Getter]]:
        """The arrays from outside that the loop may have written to, and their new contents."""
        leaders = aliases.leaders(buffers)
        found = [(root, x) for root, x in self.roots.values() if aliases.group(x.buffer)[0] in leaders]
        found = [(root, x) for root, x in found if x.is_writeable]
        others = [*self.copied, *[root for root, _ in self.roots.values()]]
        for root, _ in found:
            if sum(_may_share(root, other) for other in others) > 1:
                raise Unsupported("it writes to an array that shares its memory with another")
        return [(root, self.array_output(x.buffer, x.shape, x.dtype)) for root, x in found]


def _port(buffer: Buffer, shape: tuple, dtype: np.dtype) -> Port:
    return (
        Port(buffer, (*shape, 2), np.finfo(dtype).dtype) if dtype.kind == "c" else Port(buffer, shape, dtype)
    )


def once(get: Getter) -> Getter:
    """A getter that gives the same object each time."""
    found: list[Any] = []

    def remembered(outputs: Sequence[Array]) -> Any:
        found[:] = found or [get(outputs)]
        return found[0]

    return remembered


def _constant(value: Any, outputs: Sequence[Array]) -> Any:
    return value


def _is_alike(a: View, b: View) -> bool:
    ours, theirs = ((x.offset, *x.shape, *x.strides) for x in (a, b))
    return len(ours) == len(theirs) and all(map(is_same, ours, theirs))


def _may_share(a: Array, b: Array) -> bool:
    if isinstance(a, Node) or isinstance(b, Node):
        return a is b or (isinstance(b, Node) and views.origin(b)[0] is a)
    return np.may_share_memory(a, b)


def _affine(flat: np.ndarray) -> tuple[int, tuple[int, ...]] | None:
    """The offset and the strides that give these positions, if any do."""
    if not flat.size:
        return 0, (0,) * flat.ndim
    offset = int(flat.flat[0])
    strides = tuple(int(flat.take(min(1, n - 1), axis).flat[0]) - offset for axis, n in enumerate(flat.shape))
    return (offset, strides) if np.array_equal(flat, _positions(offset, strides, flat.shape)) else None


def _positions(offset: Array, strides: Sequence[Array], shape: Sequence[int]) -> Array:
    return offset + sum(map(np.multiply, strides, np.indices(shape, sparse=True)), np.zeros(shape, int))


def _view(owner: Array, layout: Sequence[Array], shape: Sequence[int]) -> Array:
    """Part of an array, as a view of it."""
    if not isinstance(owner, Node):
        offset, *strides = [int(reveal(n, "A view that a loop leaves", lossless=True)) for n in layout]
        flat, size = np.ascontiguousarray(owner).reshape(-1), owner.itemsize
        return np.ndarray(shape, owner.dtype, flat, offset * size, [stride * size for stride in strides])
    arrays = views.unravel(_positions(layout[0], layout[1:], shape), owner.shape)
    step = views.ViewStep(None, take, arrays, {"index": (ARRAY,) * len(arrays)})
    part = as_buffer(views.replay(step, settle(owner)))
    part.link = views.View(owner, step, views.is_writeable(owner))
    return part


def _differs_by_item(x: Array) -> bool:
    if not (isinstance(x, Node) and isinstance(x.progenitor, Batch)):
        return False
    return not np.all(x.contents == x.contents[0]) or _differs_by_item(x.contents[0])


def _one_for_all(x: Array, request: str) -> Array:
    """The plain value of an int or a truth. Under `vmap` it must be the same for all items."""
    while isinstance(x, Node) and isinstance(x.progenitor, Batch) and not _differs_by_item(x):
        x = x.contents[0]
    return reveal(x, request, lossless=True)


def _as_python(x: Array) -> Any:
    """A number that was Python's own in the loop."""
    if not isinstance(x, Node):
        return x.item()
    if x.dtype.kind == "f":
        return weaken(x) if x.progenitor.transparent else x
    if type(x.progenitor) is Trace and x.dtype.kind == "i" and bool(np.abs(cast(Array, x)) <= LARGEST_INT):
        return as_python_int(x)
    return x if _differs_by_item(x) else _one_for_all(x, "A Python number that a loop computed").item()
