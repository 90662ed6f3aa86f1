"""Applying a derivative to many vectors: in batches, as large as memory allows, and in the cheaper mode."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from autodiff.compiler.settings import available_memory
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array, Space
from autodiff.fastpath.scalar_tape import RECORD, ScalarTape
from autodiff.primitives.batch import Batch
from autodiff.primitives.products import matmul
from autodiff.primitives.shapes import concatenate, stack

LinearMap = Callable[[list[Array | None]], Sequence[Array | None]]
"""A pullback or a pushforward: from a vector for each leaf of one side to one for each of the other."""

Spaces = Sequence[Space | None]

_BATCH_ELEMENTS = 1 << 22  # how many numbers the vectors of one batch may hold between them


class Cost(NamedTuple):
    """A recording's size: its array operations, its scalar ones, all its elements, and its largest array."""

    entries: int
    records: int
    elements: int
    widest: int
    opens_with_product: bool = False
    """Whether an input goes straight into a matrix product, and all the rules are the library's own."""

    @classmethod
    def of(cls, tape: ScalarTape) -> "Cost":
        sizes = [entry.space.size for entry in tape.entries if type(entry.space) is not int]
        inputs = {slot for slot, entry in enumerate(tape.entries) if entry.primitive is None}
        steps = [entry for entry in tape.entries if entry.primitive]
        opens = any(step.primitive is matmul and not inputs.isdisjoint(step.parents) for step in steps)
        opens = opens and not any(step.primitive.opaque for step in steps)  # type: ignore[union-attr]
        return cls(len(sizes), len(tape.log) // RECORD.size, sum(sizes), max(sizes, default=1), opens)

    @property
    def batch(self) -> int:
        """How many vectors to take at once. Only a few of a tape's arrays have one at any moment."""
        return max(1, _BATCH_ELEMENTS // (1 + min(self.elements, 4 * self.widest) + self.records))

    def prefers_columns(self, columns: int, rows: int) -> bool:
        """Whether so many pushforwards cost less than so many pullbacks, in rough nanoseconds.

        Scalar operations go backward in native code, but forward in Python.
        """
        if columns == rows:  # the product of a constant with the basis is one that `jit` takes only once
            return self.opens_with_product and not self.records
        each = self.elements + self.records
        forward = -(-columns // self.batch) * 20_000 * (self.entries + self.records) + 2 * columns * each
        backward = -(-rows // self.batch) * 20_000 * self.entries + 2 * rows * each
        return forward < backward


def apply_to_batch(apply: LinearMap, vectors: Sequence[Array | None], count: int) -> list[Array | None]:
    """The images of `count` vectors, which lie along the first axis of each leaf, as the images do."""
    if count == 1:
        images = apply([None if vector is None else vector[0] for vector in vectors])
        return [None if image is None else stack(image) for image in images]
    with Batch(count) as batch:
        images = apply([None if vector is None else batch.follow(settle(vector)) for vector in vectors])
        images = [None if image is None else settle(image) for image in images]
    return [None if image is None else batch.items(image) for image in images]


def basis_images(
    apply: LinearMap, domain: Spaces, leaf: int, codomain: Spaces, batch: int, unit: complex = 1
) -> list[Array | None]:
    """What a linear map makes of each basis vector of one leaf: per leaf, an array with those axes first."""
    source = domain[leaf]
    assert source is not None
    parts = []
    for start in range(0, source.size, batch):
        count = min(batch, source.size - start)
        basis = np.zeros((count, source.size), source.dtype)
        basis[np.arange(count), np.arange(start, start + count)] = unit
        vectors = [basis.reshape(count, *source.shape) if k == leaf else None for k in range(len(domain))]
        parts.append((count, apply_to_batch(apply, vectors, count)))

    blocks: list[Array | None] = []
    for k, space in enumerate(codomain):
        if space is None or all(images[k] is None for _, images in parts):
            blocks.append(space and np.zeros(source.shape + space.shape, space.dtype))
            continue
        rows: list[Array] = [
            np.zeros((n, *space.shape), space.dtype) if images[k] is None else images[k]
            for n, images in parts
        ]
        is_whole = len(rows) == 1 and (type(rows[0]) is not np.ndarray or rows[0].flags.writeable)
        blocks.append(
            settle((rows[0] if is_whole else concatenate(*rows, axis=0)).reshape(source.shape + space.shape))
        )
    return blocks


def check_fits(rows: int, columns: int, itemsize: int = 8) -> None:
    """Refuse a dense matrix that would not fit in memory, together with the parts that it is joined from."""
    size = rows * columns * itemsize
    if size > 1 << 26 and 2 * size > available_memory(unknown=64 << 30):
        raise MemoryError(
            f"A dense matrix of {rows:,} by {columns:,} derivatives takes {size / 2**30:,.1f} GiB, and twice "
            "that to build, which does not fit in memory.\n"
            "Use the lazy ad.Jacobian or ad.Hessian for parts of it and products with it, "
            "or ad.sparse_jacobian or ad.sparse_hessian if it is mostly zero."
        )
