"""Eigenvalues, singular values and their vectors.

A vector is fixed only up to a factor. The rules follow LAPACK's choice of it: unit length, and one
entry, the *anchor*, real. The option `cause` is ``"values"`` where a decomposition only serves the
rule of its values, so that differentiating it takes their second derivative.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core.spaces import Array
from autodiff.primitives.batching import by_stacking
from autodiff.primitives.degeneracy import alarm, magnitude, negligible, undefined
from autodiff.primitives.kinds import General, chain
from autodiff.primitives.kinks import Kink
from autodiff.primitives.linalg import adjoint, hermitian_from, inv


def _eye(values: Array) -> np.ndarray:
    return np.eye(values.shape[-1], dtype=bool)


def _gaps(values: Array) -> Array:
    return values[..., None, :] - values[..., None]


def _repeats(values: Array) -> Array:
    """The pairs that are equal but for rounding, or so close that their gap has few digits."""
    gaps, row = magnitude(_gaps(values)), values[..., None, :]
    close = gaps <= np.finfo(values.dtype).eps ** (2 / 3) * magnitude(row)
    return (close | close.mT | negligible(gaps, row)) & ~_eye(values)


_CROSSING = Kink("tie", lambda out, a, **options: np.any(_repeats(out), -1))
_CROSSING_OR_ZERO = Kink("kink", lambda out, a: np.any(_repeats(out), -1) | negligible(out, out))


def _diagonal(a: Array) -> Array:
    return np.diagonal(a, 0, -2, -1)


def _quotient(terms: Array, divisors: Array, vanishing: Array, cause: str) -> Array:
    # Each mode judges the terms before it divides, or beside a large quotient they would pass for noise.
    quotient = undefined(terms, vanishing, cause=cause) / np.where(vanishing, 1, divisors)
    return undefined(quotient, vanishing, cause=cause)


def _mixing(coupling: Array, values: Array, cause: str) -> Array:
    """Perturbation theory: vector j gains ``coupling[i, j] / (values[j] - values[i])`` of vector i."""
    eye = _eye(values)
    return np.where(eye, 0, _quotient(coupling, _gaps(values) + eye, _repeats(values), cause))


def _turning(anchors: Array, moves: Array) -> Array:
    """The imaginary multiple of each vector that keeps its anchor real, as a row."""
    loose = magnitude(anchors) < np.finfo(anchors.dtype).eps ** 0.5
    return -1j * np.imag(_quotient(moves, np.real(anchors), loose, "repeats"))


class Decomposition(General):
    """Values, in output `place`, with their vectors. `flaws(values, a)` flags what has no derivative."""

    def __init__(self, function: Callable[..., Any], jvp: Any, place: int = 0, flaws: Any = None):
        super().__init__(function, jvp, batch=by_stacking)
        self.place, self.flaws = place, flaws or (lambda values, a, cause: _repeats(values))

    def _checked(self, vector: Array, out: tuple, a: Array, cause: str) -> Array:
        flawed = np.any(self.flaws(out[self.place], a, cause), (-2, -1), keepdims=True)
        return vector * alarm(flawed, cause=cause)

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        if options["cause"] == "values":
            tangents = [self._checked(tangents[0], out, args[0], "values")]
        return super().jvp(tangents, out, args, options)

    def vjp(
        self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple[bool, ...]
    ) -> Sequence[Array]:
        (share,) = super().vjp(g, out, args, options, tracked)
        # In V f(w) Vᴴ, where f is 0 at a repeated value, the vectors matter though their cotangent is 0.
        # Nothing tells that from vectors that are not used, so using both values and vectors must warn.
        if share is not None and g[self.place] is not None and sum(part is not None for part in g) > 1:
            share = self._checked(share, out, args[0], options["cause"])
        return (share,)


# Hermitian matrices, given by one triangle
def _eigh(a: Array, lower: bool, cause: str) -> tuple:
    return tuple(np.linalg.eigh(a, "L" if lower else "U"))


def eigh_jvp(tangents: tuple, out: tuple, a: Array, lower: bool, cause: str) -> tuple[Array, Array]:
    w, v = out
    coupling = adjoint(v) @ hermitian_from(tangents[0], lower) @ v
    dv = v @ _mixing(coupling, w, cause)
    if v.dtype.kind == "c" and cause != "values":
        row = slice(1) if lower else slice(-1, None)  # the row that the reduction to a real matrix spares
        dv = dv + v * _turning(v[..., row, :], dv[..., row, :])
    return np.real(_diagonal(coupling)), dv


def _eigvalsh(a: Array, lower: bool) -> Array:
    return np.linalg.eigvalsh(a, "L" if lower else "U")


def _eigvalsh_jvp(tangents: tuple, out: Array, a: Array, lower: bool) -> Array:
    v = eigh(a, lower=lower, cause="values")[1]
    return np.real(np.sum(np.conj(v) * (hermitian_from(tangents[0], lower) @ v), -2))


eigh = Decomposition(_eigh, eigh_jvp)
eigvalsh = General(_eigvalsh, _eigvalsh_jvp, batch=by_stacking, kink=_CROSSING)


# Any square matrices
def _eig(a: Array, cause: str) -> tuple:
    w, v = np.linalg.eig(a)
    if cause == "values":  # without vectors, LAPACK may find the values in another order
        alone = np.linalg.eigvals(a)
        for item in np.argwhere(~negligible(abs(w - alone) / 1e3, w).all(-1)):
            from scipy.optimize import linear_sum_assignment

            k = tuple(item)
            order = linear_sum_assignment(abs(alone[k][:, None] - w[k]))[1]
            w[k], v[k] = w[k][order], v[k][:, order]
    return w, v


def _coupling(tangent: Array, v: Array) -> Array:
    """``V⁻¹ dA V``. The size of a row of V⁻¹ is the condition number of its eigenvalue."""
    left = inv(v)
    defective = ~(np.max(magnitude(left), -1, keepdims=True, initial=0) < np.finfo(float).eps ** -0.4)
    return undefined(left @ tangent @ v, defective, cause="defective", keep=True)


def _eig_jvp(tangents: tuple, out: tuple, a: Array, cause: str) -> tuple[Array, Array]:
    w, v = out
    coupling = _coupling(tangents[0], v)
    dv = v @ _mixing(coupling, w, cause)
    dv = dv - v * np.real(np.sum(np.conj(v) * dv, -2, keepdims=True))
    if v.dtype.kind == "c" and v.size and cause != "values":
        largest_real = np.argmax(np.where(np.imag(v) == 0, magnitude(v), 0), -2, keepdims=True)
        anchor = np.arange(v.shape[-1])[:, None] == largest_real
        dv = dv + v * _turning(*[np.sum(np.where(anchor, x, 0), -2, keepdims=True) for x in (v, dv)])
    return _diagonal(coupling), dv


def _eigvals(a: Array, prefer_real: bool = False) -> Array:
    """From NumPy 2.5 on, eigenvalues are always complex, but `roots` are real if they can be."""
    w = np.linalg.eigvals(a)
    return w.real.copy() if prefer_real and np.isrealobj(a) and not w.imag.any() else w


def _eigvals_jvp(tangents: tuple, out: Array, a: Array, prefer_real: bool = False) -> Array:
    return _diagonal(_coupling(tangents[0], eig(a, cause="values")[1]))


eig = Decomposition(_eig, _eig_jvp)
eigvals = General(_eigvals, _eigvals_jvp, batch=by_stacking)


# Singular values
def _svd(a: Array, full: bool, cause: str) -> tuple:
    return tuple(np.linalg.svd(a, full))


def _svd_flaws(s: Array, a: Array, cause: str) -> Array:
    if cause != "values" and a.dtype.kind != "c" and a.shape[-1] == a.shape[-2]:
        return _repeats(s)  # the vectors of a single zero are still fixed, by all the others
    return _repeats(s) | negligible(s, s)[..., None]


def _completed(u: Array, du: Array, tangent: Array) -> Array:
    """The tangent of all of `u`, given that of its leading columns, to which the rest stay orthogonal."""
    k = du.shape[-1]
    thin, rest = u[..., :k], u[..., k:]
    moved = -thin @ (adjoint(du) @ rest)
    if rest.shape[-1] > (u.dtype.kind != "c"):  # one real column has no room to turn
        stirring = np.broadcast_to(np.sum(np.real(tangent), (-2, -1), keepdims=True), rest.shape)
        moved = moved + undefined(stirring, np.ones((1, 1), bool), cause="completion")
    return np.concatenate([du, moved], -1)


def _svd_jvp(tangents: tuple, out: tuple, a: Array, full: bool, cause: str) -> tuple[Array, Array, Array]:
    (tangent,), s, (m, n) = tangents, out[1], a.shape[-2:]
    u, v, row = out[0][..., : min(m, n)], adjoint(out[2])[..., : min(m, n)], s[..., None, :]
    pushed = tangent @ v
    coupling = adjoint(u) @ pushed
    # The Hermitian part of Uᴴ dA V turns U and V together, and the rest turns them against each other.
    together = _mixing((coupling + adjoint(coupling)) / 2, s, cause)
    sums = row + s[..., None] if a.dtype.kind == "c" else np.where(_eye(s), np.inf, row + s[..., None])
    against = _quotient((coupling - adjoint(coupling)) / 2, sums, negligible(sums, row), cause)
    du, dv = u @ (together + against), v @ (together - against)
    # The longer vectors can also leave the space that they span.
    if m > n:
        du = du + _quotient(pushed - u @ coupling, row, negligible(row, row), cause)
    if m < n:
        dv = dv + _quotient(adjoint(tangent) @ u - v @ adjoint(coupling), row, negligible(row, row), cause)
    if a.dtype.kind == "c" and s.size and cause != "values":
        turning = _turning(*[x[..., :1, :] for x in ((u, du) if m < n else (v, dv))])
        du, dv = du + u * turning, dv + v * turning
    if full and m > n:
        du = _completed(out[0], du, tangent)
    if full and m < n:
        dv = _completed(adjoint(out[2]), dv, tangent)
    return du, np.real(_diagonal(coupling)), adjoint(dv)


def _singular_values_vjp(g: Array, out: Array, a: Array) -> tuple[Array]:
    u, _, vh = svd(a, full=False, cause="values")
    return (np.conj(u * chain(g, out != 0)[..., None, :] @ vh),)  # at zero there is a kink, as in `abs`


svd = Decomposition(_svd, _svd_jvp, 1, _svd_flaws)
singular_values = General(
    np.linalg.svdvals,
    vjp=_singular_values_vjp,
    name="singular_values",
    batch=by_stacking,
    kink=_CROSSING_OR_ZERO,
)
