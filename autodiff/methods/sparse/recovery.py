"""Recovery: one pass along the tape for each colour, and each entry read from the pass that holds it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from autodiff.core.errors import user_line
from autodiff.core.node import Node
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
from autodiff.primitives.transposition import NotLinearError
from autodiff.transforms.flattened import Flattened
from autodiff.transforms.monitoring import monitor
from autodiff.transforms.passes import Recording


def plain(value: Array) -> Array:
    """A value that no outer transform follows. Any other is refused."""
    if (
        value is not None
        and isinstance(value := settle(value), Node)
        and value.progenitor is not monitor.get()
    ):
        raise TypeError(
            "sparse_jacobian and sparse_hessian return a SciPy matrix, which cannot hold values that an "
            f"outer differentiation, jit or vmap follows ({user_line()}).\n"
            "Use ad.jacobian, ad.hessian, ad.jvp or ad.hvp there, or call them outside that transform."
        )
    return value


def _entries(matrix: Flattened, places: Places, sweeps: Sequence[Sweep]) -> np.ndarray:
    """The entries that these sweeps give, and zero for any other."""
    data, batch = np.zeros(len(places[0]), matrix.dtype), matrix.cost.batch
    for sweep in sweeps:
        axis, colours, entries = sweep
        passes, count = colours[places[axis][entries]], count_colours(sweep)
        order = np.argsort(passes, kind="stable")
        passes, entries = passes[order], entries[order]
        multiply = matrix.push if axis == COLUMNS else matrix.pull
        for first in range(0, count, batch):
            seeds = colours == np.arange(first, min(first + batch, count))[:, None, None]
            products = plain(multiply(seeds))[:, 0]
            held = slice(*np.searchsorted(passes, [first, first + batch]))
            found = products[passes[held] - first, places[1 - axis][entries[held]]]
            if current := monitor.get():
                current.check([settle(found)], "the derivative")
            data[entries[held]] = found
    return data


def _general(matrix: Flattened, places: Places, shape: tuple[int, int]) -> tuple[np.ndarray, list[Sweep]]:
    sweeps = plan(places, shape, COLUMNS if matrix.cost.prefers_columns(1, 1) else ROWS)
    if any(sweep.axis == COLUMNS for sweep in sweeps):
        with suppress(NotLinearError):  # a custom rule may have no forward mode
            return _entries(matrix, places, sweeps), sweeps
        sweeps = [colour(places, shape, ROWS)]
    return _entries(matrix, places, sweeps), sweeps


def _symmetric(matrix: Flattened, places: Places, shape: tuple[int, int]) -> tuple[np.ndarray, list[Sweep]]:
    sweeps = plan_symmetric(places, shape)
    data = _entries(matrix, places, sweeps)
    found = np.zeros(len(data), bool)
    for sweep in sweeps:
        found[sweep.entries] = True
    mirrored = data[np.argsort(places[COLUMNS], kind="stable")]
    return np.where(found, data, mirrored), sweeps


def recover(run: Recording, pattern: Pattern, symmetric: bool) -> tuple[Any, int]:
    """The Jacobian of a recorded call as a `csr_array`, and the number of colours that it took."""
    from scipy.sparse import csr_array

    if symmetric:  # an entry is zero if its mirror image is
        pattern = pattern.multiply(pattern.T).tocsr()
        pattern.sort_indices()
    places = np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr)), pattern.indices
    data, sweeps = (_symmetric if symmetric else _general)(Flattened(run), places, pattern.shape)
    return csr_array((data, pattern.indices, pattern.indptr), pattern.shape), count_colours(*sweeps)
