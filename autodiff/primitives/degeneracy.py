"""Warnings and errors for the matrices at which a decomposition has no derivative.

Each primitive here gives a result that its rule goes on to use, so a compiled Program keeps the check.
"""

from typing import Any, NamedTuple

import numpy as np

from autodiff.core.errors import user_line, warn
from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.primitives.batching import by_broadcasting
from autodiff.primitives.elementwise import detach
from autodiff.primitives.errors import OLD_NUMBER, SingularPointError
from autodiff.primitives.kinds import Linear

_CAUSES = {
    "repeats": "Eigenvectors or singular vectors were differentiated where their values repeat, a singular "
    "value is zero, or a phase is not fixed. Their unbounded terms were counted as 0, so only a result that "
    "does not use those vectors is sure to be right. Move the matrix off that point, or use eigvalsh, "
    "svdvals, pinv, or autodiff.scipy.linalg's expm or sqrtm.",
    "values": "A second derivative of eigenvalues, singular values or a matrix norm was taken where some "
    "values repeat or a singular value is zero. It may not exist there, and its unbounded terms were counted "
    "as 0. Move the matrix off that point, or use np.sum(a**2) for a sum of squared values.",
    "ill-conditioned": "eig or eigvals was differentiated near a defective matrix, where the derivatives of "
    "the eigenvalues have few digits.",
    "defective": "eig or eigvals was differentiated at a defective matrix. Eigenvalues that repeat without a "
    "full set of vectors have no derivative. Use np.trace(a @ a) and its kin for sums of their powers, "
    "np.linalg.det for their product, or move the matrix off that point.",
    "completion": "The vectors that svd adds under full_matrices=True are not unique, and how they turn "
    "among themselves has no derivative. Only their span has one. Pass full_matrices=False, or use them "
    "through the projection u @ u.T.",
    "rank": "qr or lu was differentiated where the leading columns are dependent, so that the factors are "
    "not unique and have no derivative. Move the matrix off that point, or use pinv or lstsq.",
    "reflection": "qr was differentiated in mode 'complete' or 'raw' where a column needs no reflection, and "
    "the result jumps there. Move the matrix off that point, or use mode='reduced'.",
}


def magnitude(x: Array) -> Array:
    """``abs(x)`` for a comparison. A forward pass would differentiate it anyway, and warn of its kink."""
    return np.abs(detach(x))


def negligible(sizes: Array, among: Array) -> Array:
    """Which sizes are within rounding of zero, beside the largest on the last axis of `among`."""
    largest = np.max(magnitude(among), -1, keepdims=True, initial=0)
    return magnitude(sizes) <= 8 * among.shape[-1] ** 0.5 * np.finfo(among.dtype).eps * largest


class Cause(NamedTuple):
    """What is wrong with a matrix, and whether to "warn" of it, "raise", or "ignore" it."""

    name: str
    action: str = "warn"


def _alarm(flags: np.ndarray, cause: str | Cause) -> Array:
    name, action = Cause(cause) if isinstance(cause, str) else cause
    if action != "ignore" and np.any(flags):
        if action == "raise":
            raise SingularPointError(
                f"A decomposition is at a singular point ({user_line()}). {_CAUSES[name]}\n{OLD_NUMBER}"
            )
        warn(_CAUSES[name], RuntimeWarning)
    return np.ones_like(flags)


alarm = Primitive(_alarm, "degeneracy_alarm", batch=by_broadcasting)
"""Truths in the shape of its flags, and a warning if any flag is set."""


def _undefined(terms: np.ndarray, flags: np.ndarray, cause: str | Cause, keep: bool = False) -> Array:
    if np.any(flags):
        sizes = np.abs(terms)
        noise = 100 * np.finfo(sizes.dtype).eps * np.max(sizes, (-2, -1), keepdims=True, initial=0)
        _alarm(flags & ~(sizes <= noise), cause)
    return np.where(flags & (not keep), 0, terms)


def _undefined_transpose(g: Array, terms: Array, flags: Array, **options: Any) -> Array:
    return undefined(g, flags, **options)


undefined = Linear(_undefined, _undefined_transpose, name="undefined_terms", batch=by_broadcasting)
"""Matrices less their flagged terms, or with them under `keep`, and a warning if those were not zero.

It is its own transpose. So forward mode warns if a tangent excites such a term, and reverse mode only
if the result depends on one.
"""


def _unfixed(terms: np.ndarray, flags: np.ndarray, cause: Cause, transposed: bool = False) -> Array:
    if np.any(flags):
        turning = terms - np.conj(terms).mT if transposed else terms
        largest = np.max(np.abs(terms), (-2, -1), keepdims=True, initial=0)
        _alarm(flags & ~(np.abs(turning) <= np.finfo(largest.dtype).eps ** 0.6 * largest), cause)
    return np.zeros(np.broadcast_shapes(terms.shape, flags.shape), terms.dtype)


unfixed: Linear = Linear(
    _unfixed,
    lambda g, terms, flags, cause, transposed=False: unfixed(
        g, flags, cause=cause, transposed=not transposed
    ),
    name="unfixed_turning",
    batch=by_broadcasting,
)
"""Zeros, for the turning of flagged pairs of orthonormal vectors, which nothing fixes.

Forward mode objects if a tangent turns them, and reverse mode only if the result changes when they turn.
"""
