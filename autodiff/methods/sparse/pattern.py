"""The pattern of a Jacobian, found by following each element through the primitives on a tape.

A rule is ``rule(graph, entry, operands)``. From the vertices of the operands it gives those of the result,
or any that broadcast to them, or a list with such for each of several results. Rules read shapes, indices
and the constant factors of matrix products, but no other value. Most follow from a primitive's kind, or
from its batching rule, which tells what axes it leaves alone.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from autodiff.core.node import Node, primal
from autodiff.core.primitive import Primitive
from autodiff.core.spaces import space_of
from autodiff.core.tape import Entry
from autodiff.methods.sparse.graph import NOTHING, Graph, Pattern, Vertices
from autodiff.methods.sparse.products import of_einsum, of_matmul
from autodiff.numpy.conversion import reveal
from autodiff.primitives.batching import by_broadcasting, by_shifting_axes, by_stacking, derived_for_linear
from autodiff.primitives.indexing import add_at, fill, put, take
from autodiff.primitives.kinds import Elementwise, Linear
from autodiff.primitives.linalg import solve
from autodiff.primitives.products import einsum, matmul
from autodiff.primitives.reductions import cumprod, cumsum, recurrence
from autodiff.primitives.shapes import broadcast, concatenate, copy, reshape, roll, stack, transpose
from autodiff.primitives.sparse_products import assemble, sparse_product
from autodiff.transforms.passes import Recording

Operands = Sequence[Vertices]
Rule = Callable[[Graph, Any, Operands], Vertices]


def _tracked(entry: Entry, operands: Operands) -> list[Vertices]:
    return [operand for operand, tracked in zip(operands, entry.tracked) if tracked]


def _shapes(entry: Entry) -> list[tuple[int, ...]]:
    return [space_of(part).shape for part in entry.out] if type(entry.space) is int else [entry.space.shape]


def _dense(graph: Graph, entry: Entry, operands: Operands) -> Vertices:
    """Every result depends on every operand, which is safe for any function."""
    return graph.union([graph.merge(x, range(x.ndim)).reshape(()) for x in _tracked(entry, operands)])


@lru_cache(maxsize=64)  # bounded, since conventions make new copies of primitives
def _slopes(primitive: Elementwise, tracked: tuple[bool, ...]) -> list[int]:
    """The tracked arguments in which a function is not a step, whose partial is zero at every point."""
    return [k for k, wanted in enumerate(tracked) if wanted and primitive.formula(k) != 0.0]


def _elementwise(graph: Graph, entry: Entry, operands: Operands) -> Vertices:
    # A user's partial that is zero now may capture something that changes.
    if isinstance(entry.primitive, Elementwise) and not entry.primitive.opaque:
        return graph.union([operands[k] for k in _slopes(entry.primitive, entry.tracked)])
    return graph.union(_tracked(entry, operands))


def _move(graph: Graph, entry: Any, operands: Operands) -> Vertices:
    """A function that only moves elements about moves their vertices in the same way."""
    count = entry.primitive.operands or len(operands)
    return entry.primitive.function(*operands[:count], *map(primal, entry.args[count:]), **entry.options)


def _accumulate(graph: Graph, entry: Entry, operands: Operands) -> Vertices:
    """A write that keeps something of what was there: a sum, or the other part of a complex number."""
    buffer, value = operands[:2]
    index = fill(entry.options["index"], [primal(array) for array in entry.args[2:]])
    before = np.array(buffer[index])
    buffer[index] = graph.new(before.shape)
    after = buffer[index]  # where the index repeats a place, one new vertex has won it
    graph.link(after, before)
    graph.link(after, value)
    return buffer


def _put(graph: Graph, entry: Entry, operands: Operands) -> Vertices:
    return (_accumulate if entry.options.get("part") else _move)(graph, entry, operands)


def _running(graph: Graph, entry: Entry, operands: Operands) -> Vertices:
    """Each result depends on the operands at its place, and on the result before it."""
    results = graph.new(entry.space.shape)
    for operand in _tracked(entry, operands):
        graph.link(results, operand)
    lanes = np.moveaxis(results, entry.options["axis"], 0)
    graph.link(lanes[1:], lanes[:-1])
    return results


def _along_axes(graph: Graph, entry: Entry, operands: Operands) -> Vertices:
    """Dense along the option `axis`, which the result may keep or drop. Other axes are left alone."""
    options, tracked = entry.options, _tracked(entry, operands)
    if options.get("axis") is None or "axes" in options or "shape" in options:
        return _dense(graph, entry, operands)
    ndim = tracked[0].ndim
    axes = [axis % max(ndim, 1) for axis in np.ravel(options["axis"]).tolist()]

    def others(shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple([n for axis, n in enumerate(shape) if axis not in axes])

    rest, shapes = others(tracked[0].shape), _shapes(entry)
    kept = [x.shape for x in tracked] + [shape for shape in shapes if shape != rest]
    if any(len(shape) != ndim or others(shape) != rest for shape in kept):
        return _dense(graph, entry, operands)
    lanes = graph.union([graph.merge(x, axes) for x in tracked])
    return [lanes.reshape(rest) if shape == rest else lanes for shape in shapes]


def _stacked(graph: Graph, entry: Entry, operands: Operands) -> Vertices:
    """Dense within each matrix of a stack."""
    shapes = _shapes(entry)
    if any(x.ndim < 2 for x in operands):
        return _dense(graph, entry, operands)
    layers = np.broadcast_shapes(*[x.shape[:-2] for x in operands])
    depth = len(layers)
    if any(shape[:depth] != layers for shape in shapes):
        return _dense(graph, entry, operands)
    each = graph.union(
        [graph.merge(x, (x.ndim - 2, x.ndim - 1))[..., 0, 0] for x in _tracked(entry, operands)]
    )
    return [each.reshape(each.shape + (1,) * (len(shape) - depth)) for shape in shapes]


def _solve(graph: Graph, entry: Entry, operands: Operands) -> Vertices:
    """A column of the solution depends on the whole matrix, and on its own right-hand side."""
    a, b = operands
    return graph.union([graph.merge(a, (a.ndim - 2, a.ndim - 1)), graph.merge(b, (b.ndim - 2,))])


def _sparse_product(graph: Graph, entry: Entry, operands: Operands) -> Vertices:
    """A row of the result depends on that row of the matrix, and on the operand where that is not zero."""
    data = np.ones(operands[1].shape) if entry.tracked[1] else primal(entry.args[1])
    stored = assemble(data, *map(primal, entry.args[2:]), **entry.options).tocoo()
    (rows, columns), results = stored.nonzero(), graph.new(entry.space.shape)
    if entry.tracked[0]:
        graph.link(results[rows], operands[0][columns])
    if entry.tracked[1]:
        graph.link(results[rows], operands[1].reshape(-1, *[1] * (results.ndim - 1)))
    return results


_BY_PRIMITIVE: dict[Primitive, Rule] = {
    **dict.fromkeys((reshape, transpose, broadcast, concatenate, stack, roll, take), _move),
    **dict.fromkeys((cumsum, cumprod, recurrence), _running),
    copy: _elementwise,
    put: _put,
    add_at: _accumulate,
    matmul: of_matmul,
    einsum: of_einsum,
    solve: _solve,
    sparse_product: _sparse_product,
}
_BY_BATCHING: dict[Any, Rule] = {
    by_shifting_axes: _along_axes,
    derived_for_linear: _along_axes,
    by_stacking: _stacked,
}


def _rule(entry: Any) -> Rule:
    primitive = entry.primitive
    if primitive in _BY_PRIMITIVE:
        return _BY_PRIMITIVE[primitive]
    # Functions of whole matrices may broadcast too, so the batching rule alone does not tell.
    is_plain_map = primitive.batch is by_broadcasting and isinstance(primitive, Linear)
    if isinstance(primitive, Elementwise) or is_plain_map:
        return _elementwise
    return _BY_BATCHING.get(primitive.batch, _dense)


def _spread(vertices: Vertices, shape: tuple[int, ...]) -> Vertices:
    return vertices if vertices.shape == shape else np.broadcast_to(vertices, shape)


def _comparable(value: Any) -> Any:
    """An option or an index, in a form that ``==`` compares. Under `jit`, reading a value guards it."""
    kind = type(value)
    if kind in (tuple, list):
        return [_comparable(item) for item in value]
    if kind is np.ndarray or issubclass(kind, Node):
        array = np.asarray(reveal(value, "The pattern of a sparse derivative", lossless=True))
        return array.shape, array.dtype, array.tobytes()
    return value


def _values_read(entry: Entry) -> list[Any]:
    """What the rule of an entry reads of its arguments: indices, and where constant factors are zero."""
    rule, constants = _rule(entry), [x for x, tracked in zip(entry.args, entry.tracked) if not tracked]
    if rule in (_move, _put, _accumulate):
        return list(entry.args[entry.primitive.operands or len(entry.args) :])  # type: ignore[union-attr]
    if rule is _sparse_product:
        return [None if entry.tracked[1] else entry.args[1] != 0, *entry.args[2:]]
    return [x != 0 for x in constants] if rule in (of_matmul, of_einsum) else []


def structure(run: Recording) -> list[Any]:
    """All that `find_pattern` depends on. Calls with equal structures have one pattern."""
    tape = run.tape
    records = np.frombuffer(bytes(tape.log), np.int64).reshape(-1, 6)[:, :3]
    facts: list[Any] = [run.sources, run.tags, run.outputs.spaces, tape.marks, records.tobytes()]
    for entry in tape.entries:
        facts.append(entry.space)
        if (primitive := entry.primitive) is not None:
            # The options of a user's code hold its call, and only these can bear on its pattern.
            options = entry.options.items()
            options = [x for x in options if not primitive.opaque or x[0] in ("axis", "axes", "shape")]
            shapes = [space_of(arg).shape for arg in entry.args]
            facts += primitive, entry.parents, shapes, _comparable([options, _values_read(entry)])
    return facts


def find_pattern(run: Recording) -> Pattern:
    """Where the Jacobian of a recorded call can be other than zero, with all leaves flattened and joined."""
    tape = run.tape
    graph = Graph(sum(tape.space(slot).size for slot in run.sources))
    known: dict[Any, Vertices] = {}
    start = 1
    for slot in run.sources:
        space = tape.space(slot)
        known[slot] = np.arange(start, start + space.size).reshape(space.shape)
        start += space.size

    steps = [(slot, entry) for slot, entry in tape.unwind() if entry.primitive][::-1]
    last_use = {parent: slot for slot, entry in steps for parent in entry.parents} | dict.fromkeys(run.tags)
    buffers: set[int | None] = set()  # the slots whose vertices share memory with no others
    for slot, entry in steps:
        parents = entry.parents
        operands = [
            known[parent] if parent in known else _spread(NOTHING, space_of(arg).shape)
            for parent, arg in zip(parents, entry.args)
        ]
        writes = entry.primitive in (put, add_at)
        if writes:
            if parents[0] not in buffers or last_use[parents[0]] != slot:
                operands[0] = np.array(operands[0])
            buffers.add(slot)
        results = _rule(entry)(graph, entry, operands)
        for k, shape in enumerate(_shapes(entry)):
            result = _spread(results[k] if type(results) is list else results, shape)
            place = slot + 1 + k if type(entry.space) is int else slot
            if place in last_use:
                known[place] = result if writes or buffers.isdisjoint(parents) else result.copy()
        for parent in parents:
            if last_use[parent] == slot:
                known.pop(parent, None)

    pairs = zip(run.tags, run.outputs.spaces)
    outputs = [_spread(known.get(tag, NOTHING), space.shape).ravel() for tag, space in pairs if space]
    return graph.pattern(np.concatenate([np.zeros(0, np.int64), *outputs]))
