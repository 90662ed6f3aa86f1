"""Recovery: one pass along the tape for each colour, and each entry read from the pass that holds it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from autodiff.core.errors import user_line
from autodiff.core.node import Node
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array
from autodiff.primitives.transposition import NotLinearError
from autodiff.transforms.many_vectors import Cost, LinearMap, Spaces, apply_to_batch
from autodiff.transforms.monitoring import monitor
from autodiff.transforms.passes import Recording
from autodiff.transforms.sparse.colouring import (
    COLUMNS,
    ROWS,
    Places,
    Sweep,
    colour,
    count_colours,
    plan,
    plan_symmetric,
)
from autodiff.transforms.sparse.graph import Pattern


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


def _apply(apply: LinearMap, domain: Spaces, codomain: Spaces, vectors: np.ndarray) -> np.ndarray:
    """The image of each row of `vectors`. On both sides the leaves are flattened and joined."""
    count, start = len(vectors), 0
    leaves: list[Array] = []
    for space in domain:
        if space is None:
            leaves.append(None)
            continue
        part = vectors[:, start : start + space.size].reshape(count, *space.shape)
        leaves.append((part if space.dtype.kind == "c" else part.real).astype(space.dtype))
        start += space.size
    parts = [
        np.zeros((count, space.size)) if image is None else plain(image).reshape(count, space.size)
        for image, space in zip(apply_to_batch(apply, leaves, count), codomain, strict=True)
        if space
    ]
    return np.concatenate(parts, axis=1)


def _products(run: Recording, axis: int, seeds: np.ndarray) -> np.ndarray:
    """For each seed, the sum of the rows or columns that it marks."""
    inputs, outputs = run.inputs.spaces, run.outputs.spaces
    if axis == COLUMNS:
        return _apply(run.push, inputs, outputs, seeds)
    rows = _apply(run.pull, outputs, inputs, seeds)
    if any(space and space.dtype.kind == "c" for space in outputs):
        # A real input keeps only the real part of a cotangent, and Im J = Re(-i J).
        is_real = np.concatenate([np.full(x.size, x.dtype.kind == "f") for x in inputs if x])
        if is_real.any():
            rows = np.where(is_real, rows + 1j * _apply(run.pull, outputs, inputs, -1j * seeds), rows)
    return rows


def _entries(run: Recording, places: Places, sweeps: Sequence[Sweep], batch: int) -> np.ndarray:
    dtypes = [space.dtype for space in run.inputs.spaces if space]
    is_complex = any(space and space.dtype.kind == "c" for space in run.outputs.spaces)
    data = np.zeros(len(places[0]), np.result_type(*dtypes, *[np.complex64] * is_complex))
    for sweep in sweeps:
        axis, colours, entries = sweep
        passes, count = colours[places[axis][entries]], count_colours(sweep)
        order = np.argsort(passes, kind="stable")
        passes, entries = passes[order], entries[order]
        for first in range(0, count, batch):
            products = _products(run, axis, colours == np.arange(first, min(first + batch, count))[:, None])
            held = slice(*np.searchsorted(passes, [first, first + batch]))
            found = products[passes[held] - first, places[1 - axis][entries[held]]]
            if current := monitor.get():
                current.check([settle(found)], "the derivative")
            data[entries[held]] = found
    return data


def recover(run: Recording, pattern: Pattern, symmetric: bool) -> tuple[Any, int]:
    """The Jacobian of a recorded call as a `csr_array`, and the number of colours that it took."""
    from scipy.sparse import csr_array

    if symmetric:  # an entry is zero if its mirror image is
        pattern = pattern.multiply(pattern.T).tocsr()
        pattern.sort_indices()
    shape, cost, data = pattern.shape, Cost.of(run.tape), None
    places = np.repeat(np.arange(shape[0]), np.diff(pattern.indptr)), pattern.indices
    if symmetric:
        sweeps = plan_symmetric(places, shape)
    else:
        sweeps = plan(places, shape, COLUMNS if cost.prefers_columns(1, 1) else ROWS)
    if any(sweep.axis == COLUMNS for sweep in sweeps):
        with suppress(NotLinearError):  # a custom rule may have no forward mode
            data = _entries(run, places, sweeps, cost.batch)
        if data is None:
            sweeps = [colour(places, shape, ROWS)]
    if data is None:
        data = _entries(run, places, sweeps, cost.batch)
    if symmetric:
        found = np.zeros(len(data), bool)
        for sweep in sweeps:
            found[sweep.entries] = True
        data = np.where(found, data, data[np.argsort(places[COLUMNS], kind="stable")])
    return csr_array((data, pattern.indices, pattern.indptr), shape), count_colours(*sweeps)
