"""Recovery: one pass along the tape for each colour, and each entry read from the pass that holds it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.tracing import Trace
from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.node import Node, layers, primal
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array
from autodiff.methods.sparse.colouring import (
    COLUMNS,
    ROWS,
    Places,
    Sweep,
    colour,
    count_colours,
    plan,
    plan_symmetric,
)
from autodiff.methods.sparse.graph import Pattern
from autodiff.primitives.shapes import concatenate
from autodiff.primitives.transposition import NotLinearError
from autodiff.transforms.flattened import Flattened
from autodiff.transforms.monitoring import monitor


def undifferentiated(value: Array) -> Array:
    """A value that no outer transform but `jit` follows. Any other is refused."""
    value = value if value is None else settle(value)
    if not all(x.progenitor is monitor.get() or isinstance(x.progenitor, Trace) for x in layers(value)):
        raise LostDerivativeError(
            "sparse_jacobian and sparse_hessian return a SciPy matrix, which cannot hold values that an "
            f"outer differentiation or vmap follows ({user_line()}).\n"
            "Use ad.jacobian, ad.hessian, ad.jvp or ad.hvp there, or call them outside that transform."
        )
    return value


class _Passes(NamedTuple):
    """Some colours of a sweep, to be taken at once, and where their entries lie among the products."""

    sweep: Sweep
    first: int
    stop: int
    picks: np.ndarray


class Recovery:
    """How to get the entries of any matrix with one pattern.

    Attributes
    ----------
    colours : how many passes that takes
    """

    def __init__(self, matrix: Flattened, pattern: Pattern, symmetric: bool) -> None:
        if symmetric:  # an entry is zero if its mirror image is
            pattern = pattern.multiply(pattern.T).tocsr()
            pattern.sort_indices()
        if max(pattern.nnz, *pattern.shape) < 2**31:  # as SciPy's solvers take them
            pattern.indices = pattern.indices.astype(np.int32)
            pattern.indptr = pattern.indptr.astype(np.int32)
        self.pattern, places = pattern, _places(pattern)
        if symmetric:
            self._arrange(plan_symmetric(places, pattern.shape), matrix.cost.batch)
        else:
            preferred = COLUMNS if matrix.cost.prefers_columns(1, 1) else ROWS
            self._arrange(plan(places, pattern.shape, preferred), matrix.cost.batch)

    def _arrange(self, sweeps: Sequence[Sweep], batch: int) -> None:
        places, passes, start = _places(self.pattern), [], 0
        order = np.full(len(places[0]), -1)
        for sweep in sweeps:
            colours, count = sweep.colours[places[sweep.axis][sweep.entries]], count_colours(sweep)
            by_batch = np.argsort(colours // batch, kind="stable") if count > batch else slice(None)
            colours, entries = colours[by_batch], sweep.entries[by_batch]
            edges = np.cumsum([0, *np.bincount(colours // batch, minlength=-(-count // batch))])
            for k, first in enumerate(range(0, count, batch)):
                held, other = slice(edges[k], edges[k + 1]), 1 - sweep.axis
                picks = (colours[held] - first) * self.pattern.shape[other] + places[other][entries[held]]
                passes.append(_Passes(sweep, first, min(first + batch, count), picks))
            order[entries], start = np.arange(start, start + len(entries)), start + len(entries)
        if (order < 0).any():  # these are copied from their mirror images
            order = np.where(order < 0, order[np.argsort(places[COLUMNS], kind="stable")], order)
        if len(passes) == 1:
            passes, order = [passes[0]._replace(picks=passes[0].picks[order])], None  # type: ignore[assignment]
        self._plan, self.colours = (passes, order), count_colours(*sweeps)

    def _entries(self, matrix: Flattened) -> Array:
        (passes, order), parts = self._plan, []
        for sweep, first, stop, picks in passes:
            seeds = sweep.colours == np.arange(first, stop)[:, None, None]
            products = undifferentiated((matrix.push if sweep.axis == COLUMNS else matrix.pull)(seeds))
            parts.append(settle(products.reshape(-1)[picks]))
            if current := monitor.get():
                current.check(parts[-1:], "the derivative")
        if not parts:
            return np.zeros(0, matrix.dtype)
        return parts[0] if order is None else settle(concatenate(*parts, axis=0)[order])

    def matrix(self, matrix: Flattened) -> Any:
        """The derivative of a recorded call, as a `csr_array`. Under `jit`, its data are traced."""
        from scipy.sparse import csr_array

        data, pattern = None, self.pattern
        if any(passes.sweep.axis == COLUMNS for passes in self._plan[0]):
            with suppress(NotLinearError):  # a custom rule may have no forward mode
                data = self._entries(matrix)
            if data is None:
                self._arrange([colour(_places(pattern), pattern.shape, ROWS)], matrix.cost.batch)
        data = self._entries(matrix) if data is None else data
        contents = np.array(primal(data), copy=isinstance(data, Node))
        result = csr_array((contents, pattern.indices.copy(), pattern.indptr.copy()), pattern.shape)
        if isinstance(data, Node) and data.progenitor is not monitor.get():
            result.data = data
        return result


def _places(pattern: Pattern) -> Places:
    return np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr)), pattern.indices
