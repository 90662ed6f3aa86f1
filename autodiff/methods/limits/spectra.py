"""Eigenvalues and singular values along a ray, where those that repeat at the point come apart.

This is degenerate perturbation theory. Within a repeated value, the first term that tells the vectors apart
chooses them. The usual rule then divides by gaps that are small but not zero, and the series cancel.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.primitive import REGISTRY
from autodiff.core.spaces import Array
from autodiff.methods.limits.series import CONSTANT, Algebra, Series
from autodiff.primitives.batching import by_stacking
from autodiff.primitives.elementwise import detach
from autodiff.primitives.kinds import General, chain
from autodiff.primitives.linalg import adjoint, hermitian_from
from autodiff.primitives.spectra import close_neighbours, eig, eigvals, repeats


def _eigh_jvp(tangents: tuple, out: tuple, a: Array) -> tuple[Array, Array]:
    w, v = out
    coupling, gaps = adjoint(v) @ tangents[0] @ v, w[..., None, :] - w[..., None]
    inverse = np.where(gaps == 0, 0.0, 1.0 / np.where(gaps == 0, 1.0, gaps))
    return np.real(np.diagonal(coupling, 0, -2, -1)), v @ chain(coupling, inverse)


eigh = General(lambda a: tuple(np.linalg.eigh(a)), _eigh_jvp, name="ray_eigh", batch=by_stacking)
"""Of a whole Hermitian matrix. Only values that repeat all along the ray leave their vectors unmixed."""
del REGISTRY[eigh.name]  # it serves on a ray alone


def _svd(a: Array, full: bool = False) -> tuple[Array, Array, Array]:
    """By the eigenvectors of ``Aᴴ A``. The vectors that `full` adds have no series."""
    m, n = a.shape[-2:]
    if m < n:
        u, s, vh = _svd(adjoint(a), full)
        return adjoint(vh), s, adjoint(u)
    w, v = eigh(adjoint(a) @ a)
    s, v = np.sqrt(w[..., ::-1]), v[..., ::-1]
    s = np.where(s == 0, 0, s)  # zero all along the ray, where the root's slope would magnify rounding
    usual = np.linalg.svd(detach(a), full_matrices=False)[2]
    # NumPy's own signs, where the vectors are its own.
    overlap = np.sum(usual.mT * detach(v), -2, keepdims=True)
    v = v * np.where(np.abs(overlap) > 0.5, np.conj(np.sign(overlap)), 1)
    u = a @ v / s[..., None, :]
    if full and m > n:
        u = np.concatenate([u, np.full((*a.shape[:-1], m - n), np.nan, u.dtype)], -1)
    return u, s, adjoint(v)


def _with_lost_slopes(epsilon: Array, w: Array, v: Array | None = None) -> Array:
    """The results of `eig`, where a repeated value may split into complex ones and has no series of ours."""
    lost = np.where(np.any(repeats(detach(w)), -1), np.float32("nan"), np.float32(0))
    return w + epsilon * lost if v is None else (w + epsilon * lost, v + epsilon * lost[..., None, :])


STAND_INS: dict[str, Callable[..., Array]] = {
    "eig": lambda epsilon, a, **options: _with_lost_slopes(
        epsilon, *eig(a, cause="repeats", checked="never")
    ),
    "eigvals": lambda epsilon, a, **options: _with_lost_slopes(epsilon, eigvals(a, **options)),
    "scipy_eigh": lambda _, a, lower, **options: eigh(hermitian_from(a, lower)),
    "eigh": lambda _, a, lower, **options: eigh(hermitian_from(a, lower)),
    "eigvalsh": lambda _, a, lower, **options: eigh(hermitian_from(a, lower))[0],
    "svd": lambda _, a, full, **options: _svd(a, full),
    "slogdet": lambda _, a: (np.sign(det := np.linalg.det(a)), np.log(np.abs(det))),
    "singular_values": lambda _, a, **options: _svd(a)[1],
}
"""What a ray takes in place of the primitives whose rules count close values as equal, or invert a matrix."""


def expand(algebra: Algebra, a: Series) -> tuple[tuple[Series, Series], tuple[Array, Array]]:
    """The series of the eigenvalues and the eigenvectors of a Hermitian matrix, and their constant terms."""
    is_lost = a.has(lambda power: power < CONSTANT or power[1] != 0) | ~np.isfinite(a[CONSTANT])
    is_lost = np.any(is_lost, (-2, -1), keepdims=True)
    a = a.where(~is_lost)
    w, v = np.linalg.eigh(a[CONSTANT])
    eye = np.eye(w.shape[-1], dtype=bool)

    def times(x: Series, y: Series) -> Series:
        return algebra.product(lambda _, p, q: p @ q, (x, y), v)

    def turned(matrix: Series, turn: Series) -> Series:
        return times(turn.map(adjoint), times(matrix, turn))

    vectors, rest = Series.of(v), turned(a, Series.of(v))
    # For each pair of vectors: whether their values are still equal, and if not, the first term of their gap.
    equal, gaps, parted_at = np.ones(v.shape, bool), np.ones(v.shape, w.dtype), np.zeros(v.shape, np.int64)
    diagonals, power = {}, CONSTANT
    while True:
        if power != CONSTANT:
            mixing = np.where(equal, 0, rest[power] / gaps)
            terms = {
                (power[0] - int(p), 0): np.where(parted_at == p, mixing, 0) for p in np.unique(parted_at)
            }
            turn = _exponential(algebra, Series(terms, v), times)
            vectors, rest = times(vectors, turn), turned(rest, turn)
            w, within = _diagonalised(rest[power], equal)
            vectors, rest = times(vectors, Series.of(within)), turned(rest, Series.of(within))
        size = np.max(np.abs(rest[power]), (-2, -1), initial=0)[..., None]
        w, still = _grouped(w, equal, size, power == CONSTANT)
        parts = equal & ~still
        gaps, parted_at = (
            np.where(parts, w[..., None, :] - w[..., None], gaps),
            np.where(parts, power[0], parted_at),
        )
        equal, diagonals[power] = still, w
        cleared = {key: term for key, term in rest.terms.items() if key > power}
        rest = Series(cleared | {key: eye * d[..., None] for key, d in diagonals.items()}, v, rest.known)
        if not cleared:
            break
        power = min(cleared)
    known = min(rest.known, algebra.cut) if not a.is_constant else np.inf
    values = Series(diagonals | {CONSTANT: np.where(is_lost[..., 0], np.nan, diagonals[CONSTANT])}, w, known)
    terms = vectors.terms | {CONSTANT: np.where(is_lost, np.nan, vectors[CONSTANT])}
    return (values, Series(terms, v, known - np.max(parted_at, initial=0))), (w, v)


def _exponential(algebra: Algebra, small: Series, times: Any) -> Series:
    parts = [
        Series.of(np.broadcast_to(np.eye(small.space.shape[-1], dtype=small.space.dtype), small.space.shape))
    ]
    for n in range(1, algebra.terms_needed(small, algebra.cut) + 1):
        parts.append(times(parts[-1], small).map(lambda term, n=n: term / n))
    total = algebra.add(*parts)
    return Series(total.terms, total.space, algebra.cut if small.terms else np.inf)


def _diagonalised(term: Array, equal: Array) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of each block of values that are still equal."""
    w = np.real(np.diagonal(term, 0, -2, -1)).copy()
    within = np.broadcast_to(np.eye(w.shape[-1], dtype=term.dtype), term.shape).copy()
    sizes, starts = np.sum(equal, -1), np.argmax(equal, -1) == np.arange(w.shape[-1])
    for size in np.unique(sizes[sizes > 1]):
        *item, first = [index[:, None] for index in np.nonzero(starts & (sizes == size))]
        rows = first + np.arange(size)
        block = (*[index[..., None] for index in item], rows[:, :, None], rows[:, None, :])
        w[(*item, rows)], within[block] = np.linalg.eigh(term[block])
    return w, within


def _grouped(w: Array, equal: Array, size: Array, is_constant: bool) -> tuple[Array, Array]:
    """Sorted values, with those that differ by rounding made equal, and the pairs that then still are."""
    noise = np.finfo(w.dtype).eps ** (1 if is_constant else 0.6) * 8 * w.shape[-1] ** 0.5 * size
    close = close_neighbours(w) if is_constant else np.abs(np.diff(w)) <= noise
    groups = np.cumsum(np.concatenate([np.zeros_like(w[..., :1], bool), ~close], -1), -1)
    still = equal & (groups[..., None, :] == groups[..., None])
    means = np.sum(still * w[..., None, :], -1) / np.sum(still, -1).astype(w.dtype)
    return np.where(np.abs(means) <= noise, 0, means), still
