"""The QR factorisation, the tangent of LU, and least squares."""

import numpy as np

from autodiff.core.spaces import Array
from autodiff.primitives.batching import by_stacking
from autodiff.primitives.degeneracy import negligible, undefined
from autodiff.primitives.elementwise import detach
from autodiff.primitives.kinds import General, or_zeros
from autodiff.primitives.linalg import adjoint, solve, solve_triangular, triangle
from autodiff.primitives.spectra import svd


def _over_upper(x: Array, upper: Array, cause: str, last_matters: bool) -> Array:
    """``x @ inv(upper)``, with a warning for the columns from a vanishing pivot on."""
    k = upper.shape[-1]
    pivots = np.diagonal(upper, 0, -2, -1)
    vanishing = negligible(pivots[..., None], upper.mT).mT
    upper = np.where(vanishing & np.eye(k, dtype=bool), 1, upper)
    spoilt = np.cumsum(vanishing & (np.arange(k) < k - 1 + last_matters), -1) > 0
    return undefined(solve_triangular(upper.mT, x.mT, lower=True).mT, spoilt, cause=cause, keep=True)


def lu_tangent(tangent: Array, packed: Array, cause: str = "rank") -> Array:
    """The tangent of L and U in A = L U, packed into one matrix as they are, with L's ones left out."""
    m, n = packed.shape[-2:]
    k = min(m, n)
    lower = triangle(packed[..., :k], lower=True, strict=True) + np.eye(m, k, dtype=bool)
    upper = triangle(packed[..., :k, :], lower=False)
    # L⁻¹ dA U⁻¹ = L⁻¹ dL + dU U⁻¹, of which the first is strictly lower and the second upper.
    top = solve_triangular(lower[..., :k, :], tangent[..., :k, :], lower=True)
    below = triangle(_over_upper(top[..., :k], upper[..., :k], cause, False), lower=True, strict=True)
    du = triangle(top - below @ upper, lower=False)
    square = lower[..., :k, :] @ below
    if m > n:
        rest = _over_upper(tangent[..., k:, :] - lower[..., k:, :] @ du, upper, cause, True)
        return np.concatenate([square + du, rest], -2)
    return np.concatenate([square + du[..., :k], du[..., k:]], -1)


def _reduced_qr_tangents(tangent: Array, q: Array, r: Array) -> tuple[Array, Array]:
    # Qᴴ dA R⁻¹ = Qᴴ dQ + dR R⁻¹: a skew-Hermitian matrix, plus an upper one whose diagonal is real.
    m, k = q.shape[-2:]
    pushed = _over_upper(tangent[..., :k], r[..., :k], "rank", m > k or q.dtype.kind == "c")
    turned = adjoint(q) @ pushed
    below = turned * (np.tri(k, dtype=np.float32) - np.eye(k, dtype=np.float32) / 2)
    skew = below - adjoint(below)
    dq = q @ skew if m == k else pushed + q @ (skew - turned)
    return dq, triangle(adjoint(q) @ tangent - skew @ r, lower=False)


def _qr_jvp(tangents: tuple, out: tuple, a: Array, mode: str) -> tuple[Array, Array]:
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    q, r = qr(a, mode="reduced") if mode == "raw" else (out[0][..., :k], out[1][..., :k, :])
    dq, dr = _reduced_qr_tangents(tangents[0], q, r)
    if mode == "reduced" or (mode == "complete" and m <= n):
        return dq, dr
    dr = np.concatenate([dr, np.zeros((*a.shape[:-2], m - k, n), dr.dtype)], -2)
    eye = np.eye(m, k, dtype=bool)
    if mode == "raw":
        # The reflectors are the L of I - Q = L U, and their scales are the diagonal of U.
        reflectors = triangle(out[0].mT[..., :k], lower=True, strict=True)
        upper = solve_triangular((reflectors + eye)[..., :k, :], (eye - q)[..., :k, :], lower=True)
        upper = np.concatenate([triangle(upper, lower=False), np.zeros_like(q[..., k:, :])], -2)
        packed = lu_tangent(-dq, reflectors + upper, "reflection")
        moved = np.concatenate([triangle(packed, lower=True, strict=True), np.zeros_like(dr[..., k:])], -1)
        return (moved + dr).mT, np.diagonal(packed, 0, -2, -1)
    # A product of k reflections differs from I by rank k, so the other columns are I's plus (Q - I) X.
    rest = out[0][..., k:]
    jumps = np.any(qr(a, mode="raw")[1] == 0, -1)[..., None, None]
    corner = np.where(jumps, eye[:k], (q - eye)[..., :k, :])
    moved = dq @ solve(corner, rest[..., :k, :])
    moved = moved + (q - eye) @ solve(adjoint(corner), adjoint(dq) @ rest + adjoint(q) @ moved)
    return np.concatenate([dq, undefined(moved, jumps, cause="reflection")], -1), dr


qr = General(lambda a, mode: tuple(np.linalg.qr(a, mode)), _qr_jvp, name="qr", batch=by_stacking)


# Least squares. The rank is taken to stay as it is.
def _truncation(tangent: Array, a: Array, rcond: Array) -> Array:
    """What the tangent of the pseudo-inverse gains when the singular values that were cut are not zero."""
    u, s, vh = svd(a, full=False, cause="repeats")
    kept = s[..., None, :] > rcond * s[..., None, :1]
    across = kept != kept.mT
    large = np.where(across, np.maximum(s[..., None, :], s[..., None]), 1)
    small = np.where(across, np.minimum(s[..., None, :], s[..., None]), 0)
    turned = adjoint(u) @ tangent @ adjoint(vh)
    core = (turned + small / large * adjoint(turned)) * (small / large / (large - small) / (large + small))
    return adjoint(vh) @ core @ adjoint(u)


def cuts_deep(rcond: Array, dtype: np.dtype) -> bool:
    """Whether a plain cutoff can drop singular values that are more than rounding errors."""
    return bool(np.any(rcond > np.finfo(dtype).eps * (1e4 if np.finfo(dtype).bits == 64 else 1e2)))


def _outside_range(b: Array, a: Array, inverse: Array) -> Array:
    """``(I - A P) b``, projected twice, since the rules magnify any rounding errors left in the range."""
    rest = b - a @ (inverse @ b)
    return rest - adjoint(inverse) @ (adjoint(a) @ rest)


def _pinv_jvp(tangents: tuple, out: Array, a: Array, rcond: Array, deep: bool) -> Array:
    tangent, back = tangents[0], adjoint(tangents[0])
    if a.shape[-2] < a.shape[-1]:  # so that the square products below are the small ones
        return _pinv_jvp((tangent.mT,), out.mT, a.mT, rcond, deep).mT
    # dP = -P dA P + P Pᴴ dAᴴ (I - A P) + (I - P A) dAᴴ Pᴴ P
    # At full rank a projector is zero, and must be so exactly.
    rank = np.real(np.sum(detach(out).mT * detach(a), (-2, -1), keepdims=True))  # the trace of P A
    eye = np.eye(a.shape[-1], dtype=a.dtype)
    free = np.where(rank > a.shape[-1] - 0.5, 0, _outside_range(eye, out, a))
    leaving = np.where(rank > a.shape[-2] - 0.5, 0, _outside_range(tangent @ (out @ adjoint(out)), a, out))
    change = adjoint(leaving) + (free @ (back @ adjoint(out)) - out @ tangent) @ out
    return change + _truncation(tangent, a, rcond) if deep else change


pinv = General(
    lambda a, rcond, deep: np.linalg.pinv(a, rcond[..., 0, 0]), _pinv_jvp, name="pinv", batch=by_stacking
)
"""Its `rcond` has two last axes of length 1, and `deep` is what `cuts_deep` says of it."""


def _lstsq_jvp(tangents: tuple, out: tuple, a: Array, b: Array, rcond: float) -> tuple:
    x, rank, (da, db) = out[0], out[2], tangents
    cutoff, deep = np.full((1, 1), rcond), cuts_deep(rcond, a.dtype)
    inverse = pinv(a, cutoff, deep=deep)
    residual = np.where(rank == a.shape[0], 0, _outside_range(b - a @ x, a, inverse))
    change = db if da is None else or_zeros(db, b) - da @ x
    dx = inverse @ change
    if da is not None:
        free = _outside_range(adjoint(da) @ (adjoint(inverse) @ x), inverse, a)
        dx = dx + inverse @ (adjoint(inverse) @ (adjoint(da) @ residual))
        dx = dx + np.where(rank == a.shape[1], 0, free)
        dx = dx + _truncation(da, a, cutoff) @ b if deep else dx
    return dx, 2 * np.real(np.sum(np.conj(residual) * change, 0)) if out[1].size else None, None


lstsq = General(lambda a, b, rcond: np.linalg.lstsq(a, b, rcond)[:3], _lstsq_jvp, name="lstsq")
"""The solution, the squared residuals and the rank, for one matrix `a` and one matrix `b`."""
