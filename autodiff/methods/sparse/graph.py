"""A graph of which elements are computed from which, and the inputs that each output reaches in it.

An array is described by an integer array of its shape, which holds a vertex for each element. Moving
elements just moves those integers, and only an element that combines others needs a new vertex. So a
sum of n elements costs n edges however often it is broadcast, and nothing more if no output uses it.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from autodiff.methods.sparse.loops import for_steps

Vertices: TypeAlias = Any
"""An array of vertices, or one alone."""

Pattern: TypeAlias = Any
"""A boolean `scipy.sparse.csr_array` with sorted indices."""

NOTHING = np.int64(0)
"""The vertex of every element that depends on no input."""

_DONE, _OUT_OF_ROOM = 0, 2
_MOST_ENTRIES = 1 << 27


class Graph:
    """The inputs are the vertices from 1 to `inputs`, and every edge leads to an earlier vertex."""

    def __init__(self, inputs: int) -> None:
        self.inputs, self.size = inputs, 1 + inputs
        self._blocks: list[np.ndarray] = []
        self._pairs: list[tuple[int, int]] = []

    def new(self, shape: tuple[int, ...]) -> Vertices:
        """New vertices, which rise along every axis."""
        start, self.size = self.size, self.size + math.prod(shape)
        return np.arange(start, self.size).reshape(shape) if shape else np.int64(start)

    def link(self, results: Vertices, operands: Vertices) -> None:
        """Note that each result is computed from the operands that it meets in broadcasting."""
        if results.ndim or operands.ndim:
            self._blocks.append(np.array(np.broadcast_arrays(results, operands)).reshape(2, -1))
        else:
            self._pairs.append((int(results), int(operands)))

    def union(self, parts: Sequence[Vertices]) -> Vertices:
        """Element by element, what depends on all of `parts`, which broadcast."""
        if len(parts) < 2:
            return parts[0] if parts else NOTHING
        results = self.new(np.broadcast_shapes(*[part.shape for part in parts if part.ndim]))
        for part in parts:
            self.link(results, part)
        return results

    def merge(self, operand: Vertices, axes: Sequence[int]) -> Vertices:
        """What depends on all the elements along some axes, which stay with length 1."""
        shape = tuple([1 if axis in axes else n for axis, n in enumerate(operand.shape)])
        if shape == operand.shape:
            return operand
        results = self.new(shape)
        self.link(results, operand)
        return results

    def pattern(self, outputs: np.ndarray) -> Pattern:
        """The inputs that each of these vertices depends on, as one row each. This uses the graph up.

        Sets of inputs can be carried forward, or sets of outputs backward. In a loop ``s += sin(s) * x[i]``
        the first takes quadratic time and the second linear, and with one input and many outputs it is the
        other way round. So try each in turn, with a limit on the steps that grows until one finishes.
        """
        from scipy.sparse import csr_array

        self.link(self.new(outputs.shape), outputs)
        edges = np.concatenate([*self._blocks, np.array(self._pairs, np.int64).reshape(-1, 2).T], axis=1)
        self._blocks, self._pairs = [], []
        edges, size = edges[:, edges[1] != NOTHING] - 1, self.size - 1
        steps, directions = 8 * (size + edges.shape[1]), [False, True]
        while directions:
            for backward in tuple(directions):
                roots, leaves = (self.inputs, len(outputs)) if backward else (len(outputs), self.inputs)
                ends = size - 1 - edges[::-1] if backward else edges  # counting down keeps edges leading back
                graph = csr_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(size, size))
                starts = np.zeros(size + 1, np.int64)
                pool = np.empty(leaves + min(steps, _MOST_ENTRIES), np.int32)
                reach = for_steps(_reach, "i8(i8[::1], i8[::1], i8, i8, i8, i8[::1], i4[::1])", steps)
                indptr, indices = np.asarray(graph.indptr, np.int64), np.asarray(graph.indices, np.int64)
                status = reach(indptr, indices, leaves, roots, steps, starts, pool)
                if status == _DONE:
                    starts = starts[size - roots :]
                    found = pool[starts[0] : starts[-1]].copy()
                    sets = csr_array((np.ones(len(found), bool), found, starts - starts[0]), (roots, leaves))
                    sets = sets[::-1, ::-1].T.tocsr() if backward else sets
                    sets.sort_indices()
                    return sets
                if status == _OUT_OF_ROOM and steps > _MOST_ENTRIES:
                    directions.remove(backward)
            steps *= 4
        raise MemoryError(
            f"The pattern of this {len(outputs):,} by {self.inputs:,} matrix is too dense to find: it takes "
            f"over {_MOST_ENTRIES:,} entries. A custom rule counts as dense in all of its arguments.\n"
            "Use the lazy ad.Jacobian or ad.Hessian for parts of the matrix and products with it."
        )


def _reach(
    indptr: np.ndarray,
    indices: np.ndarray,
    leaves: int,
    roots: int,
    steps: int,
    starts: np.ndarray,
    pool: np.ndarray,
) -> int:
    """Put in ``pool[starts[v] : starts[v + 1]]`` the leaves (the first vertices) under each root (the last).

    A vertex with several users gets such a set too. One with a single user is just walked through.
    The result is 0 when done, 1 when out of steps, and 2 when out of room.
    """
    size = len(indptr) - 1
    users = np.zeros(size, np.int64)
    users[size - roots :] = 2
    for vertex in range(size - 1, leaves - 1, -1):
        if users[vertex]:
            for edge in range(indptr[vertex], indptr[vertex + 1]):
                users[indices[edge]] += 1

    seen_by, stack, end = np.zeros(leaves, np.int64), np.zeros(size, np.int64), 0
    for leaf in range(leaves):
        pool[leaf], starts[leaf + 1], users[leaf], end = leaf, leaf + 1, 2, leaf + 1
    for vertex in range(leaves, size):
        stack[0], depth = vertex, 1 if users[vertex] > 1 else 0
        while depth:
            depth -= 1
            walked = stack[depth]
            for edge in range(indptr[walked], indptr[walked + 1]):
                operand = indices[edge]
                if users[operand] == 1:
                    stack[depth] = operand
                    depth += 1
                elif end - starts[vertex] < leaves:
                    steps -= starts[operand + 1] - starts[operand]
                    if steps < 0:
                        return 1
                    for place in range(starts[operand], starts[operand + 1]):
                        if seen_by[pool[place]] != vertex:
                            if end == len(pool):
                                return 2
                            seen_by[pool[place]], pool[end] = vertex, pool[place]
                            end += 1
        starts[vertex + 1] = end
    return 0
