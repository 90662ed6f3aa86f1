"""Batches: how many examples one holds, and cutting it into shards."""

from itertools import pairwise
from typing import Any

import numpy as np

from autodiff.core.containers import Structure, flatten
from autodiff.core.snapshots import snapshot


def _has_rows(leaf: Any) -> bool:
    return bool(getattr(leaf, "shape", ()))


def _lists_scalars(leaves: list[Any], structure: Structure) -> bool:
    scalars = [k for k, leaf in enumerate(leaves) if np.isscalar(leaf)]
    routes = structure.accessors() if scalars else []
    return any(issubclass(routes[k][-1].type, list) for k in scalars)


def batch_size(batch: Any) -> int | None:
    """The length that the batch's arrays share on their first axis, or None if it has no array."""
    leaves, structure = flatten(batch)
    sizes = {k: leaf.shape[0] for k, leaf in enumerate(leaves) if _has_rows(leaf)}
    if len(set(sizes.values())) > 1:
        places = ["".join(f"[{key!r}]" for key in path) for path in structure.paths()]
        found = ", ".join(f"batch{places[k]} has {size}" for k, size in sizes.items())
        raise ValueError(
            f"The batch sizes differ: {found}. Every array in a batch needs one row per example. "
            "Let the loss close over what belongs to all examples."
        )
    if 0 in sizes.values():
        raise ValueError("A batch is empty, so it has no mean loss. Leave it out.")
    return next(iter(sizes.values()), None)


def split(batch: Any, count: int) -> list[tuple[float, Any]]:
    """At most `count` shards, none of them empty, each with its share of the examples.

    Arrays are copied, since a generator may fill the same buffer again while a worker is still reading.
    """
    size = batch_size(batch)
    leaves, structure = flatten(batch)
    # A list of numbers may or may not run over the examples. Left whole, the batch is right either way.
    if size is None or count == 1 or _lists_scalars(leaves, structure):
        return [(1.0, structure.unflatten([snapshot(leaf) for leaf in leaves]))]
    count, shards = min(count, size), []
    for start, stop in pairwise(size * k // count for k in range(count + 1)):
        parts = [snapshot(leaf[start:stop] if _has_rows(leaf) else leaf) for leaf in leaves]
        shards.append(((stop - start) / size, structure.unflatten(parts)))
    return shards
