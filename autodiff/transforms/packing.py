"""Packing the leaves of a container into one vector, for the methods that know only vectors and matrices."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod

import numpy as np

from autodiff.core.primitive import settle
from autodiff.core.spaces import Array, Space
from autodiff.primitives.shapes import concatenate


class Packer:
    """Where each leaf lies in the vector. A leaf whose space is None takes no room.

    Parameters
    ----------
    spaces : one for each leaf
    as_reals : bool
        Whether a complex number takes two places, side by side.
    is_batched : bool
        Whether the first axis of every leaf holds items, each of which gets a vector of its own.

    Attributes
    ----------
    edges : where each leaf starts, and where the last one ends
    size : the length of a vector
    eps : the precision of the least precise leaf

    Examples
    --------
    >>> packer = Packer([Space((2,), np.dtype(float)), Space((), np.dtype(complex))], as_reals=True)
    >>> packer.join([np.array([1.0, 2.0]), 3 + 4j])
    array([1., 2., 3., 4.])
    """

    def __init__(
        self, spaces: Sequence[Space | None], as_reals: bool = False, is_batched: bool = False
    ) -> None:
        self.spaces, self.kinds = spaces, {space.dtype.kind for space in spaces if space}
        self._in_pairs = [bool(as_reals and space and space.dtype.kind == "c") for space in spaces]
        lengths = [prod(space.shape[is_batched:]) if space else 0 for space in spaces]
        self.edges = list(
            accumulate([n * (1 + pairs) for n, pairs in zip(lengths, self._in_pairs)], initial=0)
        )
        self.size = self.edges[-1]
        self.eps = max([float(np.finfo(space.dtype).eps) for space in spaces if space], default=2.0**-52)

    def join(self, leaves: Sequence[Array | None], outer: tuple[int, ...] = ()) -> Array:
        """A new array of the shape ``(*outer, size)``. A leaf that is None stands for zeros."""
        parts = []
        for k, (leaf, space) in enumerate(zip(leaves, self.spaces, strict=True)):
            if space is None:
                continue
            shape = (*outer, self.edges[k + 1] - self.edges[k])
            if leaf is None:
                leaf = np.zeros(shape, np.finfo(space.dtype).dtype if self._in_pairs[k] else space.dtype)
            elif self._in_pairs[k]:
                leaf = np.stack([np.real(leaf), np.imag(leaf)], axis=-1)
            parts.append(np.reshape(leaf, shape))
        return settle(concatenate(*parts, axis=len(outer))) if parts else np.zeros((*outer, 0))

    def split(self, vector: Array, outer: tuple[int, ...] = ()) -> list[Array]:
        """Leaves of the shapes ``(*outer, *space.shape)``, perhaps views. A real one takes real parts."""
        leaves: list[Array] = []
        for k, space in enumerate(self.spaces):
            if space is None:
                leaves.append(None)
                continue
            part = vector[..., self.edges[k] : self.edges[k + 1]]
            if self._in_pairs[k]:
                part = _from_pairs(part)
            elif part.dtype.kind == "c" and space.dtype.kind != "c":
                part = part.real
            part = part if part.dtype == space.dtype else part.astype(space.dtype)
            leaves.append(part.reshape((*outer, *space.shape)))
        return leaves


def _from_pairs(reals: Array) -> Array:
    if type(reals) is np.ndarray:  # exact, where 1j times an infinity would give a NaN
        return np.ascontiguousarray(reals).view(np.result_type(reals.dtype, np.complex64))
    return reals[..., ::2] + 1j * reals[..., 1::2]
