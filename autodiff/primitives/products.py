"""Matrix products. Unlike the chain rule's own product, they follow IEEE: zero times infinity is NaN."""

import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array, space_of
from autodiff.primitives.batching import Flags, by_broadcasting, item_ndim
from autodiff.primitives.kinds import Multilinear
from autodiff.primitives.shapes import reshape


def _rows(x: Array) -> Array:
    """The rows of all the matrices in a stack, as one matrix."""
    return x if x.ndim == 2 else reshape(x, shape=(math.prod(x.shape[:-1]), x.shape[-1]))


def _transpose_left(g: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return g * b if a.ndim == 1 else g[..., None] * b
    if a.ndim == 1:
        return b @ g if b.ndim == 2 else (b @ g[..., None])[..., 0]
    if a.ndim == 2 < b.ndim:
        return _rows(g.mT).T @ _rows(b.mT)
    return g @ b.mT


def _transpose_right(g: Array, a: Array, b: Array) -> Array:
    if a.ndim == 1:
        return g * a if b.ndim == 1 else a[:, None] * g[..., None, :]
    if b.ndim == 1:
        return g @ a if a.ndim == 2 else reshape(g, shape=(g.size,)) @ _rows(a)
    if b.ndim == 2:
        return _rows(a).T @ _rows(g)
    return a.mT @ g


def _batch_matmul(matmul: Primitive, args: Sequence[Array], batched: Flags, options: dict) -> Array:
    (a, b), (left, right) = args, map(item_ndim, args, batched)
    if not (left and right) or a.shape[-1] != b.shape[-min(right, 2)]:
        return NotImplemented  # so that the product of one item raises its error
    if not batched[1] and right <= 2:
        return reshape(matmul(_rows(a), b), shape=a.shape[:-1] + b.shape[1:])
    if not batched[0] and left <= 2 and right == 1:
        return matmul(b, a.T)
    if left == right == 1 and np.result_type(a.dtype, b.dtype).kind in "fc":  # a sum would widen integers
        return (a * b).sum(-1)
    out = by_broadcasting(
        matmul, [a[..., None, :] if left == 1 else a, b[..., None] if right == 1 else b], batched, options
    )
    out = out[..., 0, :] if left == 1 else out
    return out[..., 0] if right == 1 else out


# A matrix that meets a whole stack gets a sum over the stack. Joining the stack's rows lets one product
# take that sum, where a product per layer would first build a copy of the cotangent for each.
matmul = Multilinear(
    np.matmul, lambda k, g, a, b: (_transpose_right if k else _transpose_left)(g, a, b), batch=_batch_matmul
)


def _einsum(*operands: Array, subscripts: str, optimize: Any) -> Array:
    out = np.einsum(subscripts, *operands, optimize=optimize)
    return out.copy("K") if len(operands) == 1 and np.may_share_memory(out, operands[0]) else out


def _diagonal_mask(term: str, shape: tuple[int, ...]) -> np.ndarray:
    """The places that a term reads: those where the axes with one label have one index."""
    indices, mask = np.indices(shape, sparse=True), np.True_
    for axis, label in enumerate(term):
        if term.index(label) != axis:
            mask = mask & (indices[axis] == indices[term.index(label)])
    return np.broadcast_to(mask, shape)


def _transpose_einsum(position: int, g: Array, *operands: Array, subscripts: str, optimize: Any) -> Array:
    """Swap one operand's term with the output's: the cotangent of `a` in ``ij,jk->ik`` is ``ik,jk->ij``."""
    inputs, output = subscripts.split("->")
    terms, factors = inputs.split(","), list(operands)
    term, shape = terms[position], space_of(operands[position]).shape
    terms[position], factors[position] = output, g
    inputs = ",".join(terms)
    labels = "".join([label for label in dict.fromkeys(term) if label in inputs])
    if type(optimize) is tuple and optimize[0] == "einsum_path":
        optimize = "greedy"  # the path was chosen for another contraction
    share = einsum(*factors, subscripts=f"{inputs}->{labels}", optimize=optimize)
    if labels == term:
        return share
    # An output can neither repeat a label nor bring in a new one. So spread the share along the axes
    # that this operand alone summed over, and put it on the diagonals that were read.
    sizes = [shape[k] if label in labels and term.index(label) == k else 1 for k, label in enumerate(term)]
    return np.where(_diagonal_mask(term, shape), reshape(share, shape=tuple(sizes)), 0)


def _batch_einsum(einsum: Primitive, args: Sequence[Array], batched: Flags, options: dict) -> Array:
    inputs, output = options["subscripts"].split("->")
    label = next((letter for letter in string.ascii_letters if letter not in inputs), None)
    if label is None:
        return NotImplemented
    terms = [label * flag + term for term, flag in zip(inputs.split(","), batched)]
    return einsum(*args, subscripts=f"{','.join(terms)}->{label}{output}", optimize=options["optimize"])


einsum = Multilinear(_einsum, _transpose_einsum, batch=_batch_einsum)
"""Its `subscripts` name the output and have no ellipsis, and all axes with one label have one length."""
