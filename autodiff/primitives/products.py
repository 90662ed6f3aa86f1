"""Matrix products. Unlike the chain rule's own product, they follow IEEE: zero times infinity is NaN."""

import numpy as np

from autodiff.core.spaces import Array
from autodiff.primitives.kinds import Multilinear


def _transpose_matmul(position: int, g: Array, a: Array, b: Array) -> Array:
    if a.ndim == 1 and b.ndim == 1:
        return g * (a if position else b)
    if b.ndim == 1:
        return (
            (g[..., None, :] @ a)[..., 0, :]
            if position and a.ndim > 2
            else (g @ a if position else g[..., None] * b)
        )
    if a.ndim == 1:
        return a[:, None] * g[..., None, :] if position else (b @ g[..., None])[..., 0]
    return a.mT @ g if position else g @ b.mT


matmul = Multilinear(np.matmul, _transpose_matmul)
