"""Batches: how many examples one holds, and cutting it into shards."""

from itertools import islice, pairwise
from typing import Any

import numpy as np

from autodiff.core.snapshots import snapshot
from autodiff.numpy.containers import LEAF, Structure, flatten, leaf_paths

_MOST_FIELDS = 3  # a tuple of so few arrays is (inputs, targets, weights), even if their shapes are alike


def _has_rows(leaf: Any) -> bool:
    return bool(getattr(leaf, "shape", ()))


def _may_list_examples(leaves: list[Any], structure: Structure) -> bool:
    """Whether some list or tuple may run over the examples, as ``list(X)`` and ``list(zip(X, y))`` do."""
    if structure is LEAF:
        return False
    rest = iter(leaves)
    items = [(list(islice(rest, child.num_leaves)), child) for child in structure.children()]
    is_list = structure.type is not None and issubclass(structure.type, list)
    if is_list and any(child.is_leaf() and any(map(np.isscalar, parts)) for parts, child in items):
        return True
    are_fields = structure.num_leaves == structure.num_children <= _MOST_FIELDS
    if is_list or (structure.type is tuple and not are_fields):
        if len({tuple([getattr(part, "shape", ()) for part in parts]) for parts, _ in items}) == 1:
            return True
    return any(_may_list_examples(*item) for item in items)


def batch_size(batch: Any) -> int | None:
    """The length that the batch's arrays share on their first axis, or None if it has no array."""
    leaves, structure = flatten(batch)
    sizes = {k: leaf.shape[0] for k, leaf in enumerate(leaves) if _has_rows(leaf)}
    if len(set(sizes.values())) > 1:
        places = list(map("".join, leaf_paths(structure)))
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
    # A list of examples has arrays whose first axis is something else. Left whole, any batch is right.
    if size is None or count == 1 or _may_list_examples(leaves, structure):
        return [(1.0, structure.unflatten([snapshot(leaf) for leaf in leaves]))]
    count, shards = min(count, size), []
    for start, stop in pairwise(size * k // count for k in range(count + 1)):
        parts = [snapshot(leaf[start:stop] if _has_rows(leaf) else leaf) for leaf in leaves]
        shards.append(((stop - start) / size, structure.unflatten(parts)))
    return shards
