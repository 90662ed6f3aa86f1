"""Eigenvalues, singular values and their vectors.

A vector is fixed only up to a factor. The rules follow LAPACK's choice of it: unit length, and one
entry, the *anchor*, real. The option `cause` is ``"values"`` where a decomposition only serves the
rule of its values, so that differentiating it takes their second derivative. The option `checked` says
who else looks after degenerate matrices, and so what a rule does about them. See `_ACTIONS`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.primitives.batching import by_stacking
from autodiff.primitives.degeneracy import Cause, alarm, magnitude, negligible, undefined, unfixed
from autodiff.primitives.kinds import General, chain
from autodiff.primitives.kinks import Kink
from autodiff.primitives.linalg import adjoint, hermitian_from, inv

_ACTIONS = {
    "": {},
    "backward": {"values": "ignore", "defective": "raise", "completion": "raise"},
    "forward": {"repeats": "ignore", "values": "ignore", "defective": "raise"},
    "never": {"repeats": "ignore", "values": "ignore", "completion": "ignore"},
    "as a last resort": {"repeats": "raise", "values": "ignore", "completion": "ignore"},
}
"""By default a rule warns. A transform's own passes take limits at repeated values, and raise for the rest.
Only a backward pass knows whether the vectors that `svd` adds are used."""


def _cause(name: str, checked: str) -> Cause:
    return Cause(name, _ACTIONS[checked].get(name, "warn"))


def _eye(values: Array) -> np.ndarray:
    return np.eye(values.shape[-1], dtype=bool)


def _gaps(values: Array) -> Array:
    return values[..., None, :] - values[..., None]


def repeats(values: Array) -> Array:
    """The pairs that are equal but for rounding, or so close that their gap has few digits."""
    gaps, row = magnitude(_gaps(values)), values[..., None, :]
    close = gaps <= np.finfo(values.dtype).eps ** (2 / 3) * magnitude(row)
    return (close | close.mT | negligible(gaps, row)) & ~_eye(values)


def close_neighbours(values: Array) -> Array:
    """Which of some sorted values are so near the next that dividing by the gap leaves few digits."""
    gaps, eps = values[..., 1:] - values[..., :-1], np.finfo(values.dtype).eps
    return (magnitude(gaps) <= min(eps**0.5, 3e-5) * magnitude(values[..., 1:])) | negligible(gaps, values)


_CROSSING = Kink("tie", lambda out, a, **options: np.any(repeats(out), -1), "mean")
_CROSSING_OR_ZERO = Kink(
    "kink", lambda out, a, **options: np.any(repeats(out), -1) | negligible(out, out), "mean"
)


def _diagonal(a: Array) -> Array:
    return np.diagonal(a, 0, -2, -1)


def _quotient(terms: Array, divisors: Array, vanishing: Array, cause: str | Cause) -> Array:
    if not isinstance(cause, str) and cause.action == "ignore":
        return np.where(vanishing, 0, terms) / np.where(vanishing, 1, divisors)
    # Each mode judges the terms before it divides, or beside a large quotient they would pass for noise.
    quotient = undefined(terms, vanishing, cause=cause) / np.where(vanishing, 1, divisors)
    return undefined(quotient, vanishing, cause=cause)


def _mixing(coupling: Array, values: Array, repeated: Array, cause: Cause) -> Array:
    """Perturbation theory: vector j gains ``coupling[i, j] / (values[j] - values[i])`` of vector i."""
    eye = _eye(values)
    return np.where(eye, 0, _quotient(coupling, _gaps(values) + eye, repeated, cause))


def _turning_together(coupling: Array, values: Array, repeated: Array, cause: Cause) -> Array:
    """`_mixing` for orthonormal vectors. At a repeat, only a result that turns with them is at fault."""
    mixing = _mixing(coupling, values, repeated, cause._replace(action="ignore"))
    if cause.action == "ignore":
        return mixing
    return mixing + unfixed(coupling, repeated, cause=cause)


def _turning(anchors: Array, moves: Array) -> Array:
    """The imaginary multiple of each vector that keeps its anchor real, as a row."""
    loose = magnitude(anchors) < np.finfo(anchors.dtype).eps ** 0.5
    return -1j * np.imag(_quotient(moves, np.real(anchors), loose, "repeats"))


class Decomposition(General):
    """Values, in output `place`, with their vectors. `flaws(values, a)` flags what has no derivative."""

    def __init__(self, function: Callable[..., Any], jvp: Any, place: int = 0, flaws: Any = None):
        super().__init__(function, jvp, batch=by_stacking)
        self.place, self.flaws = place, flaws or (lambda values, a, cause: repeats(values))
        self.watched = True

    def degenerate(self, out: tuple, a: Array) -> Array:
        """Which matrices have values that repeat, or so nearly that the rules lose most of their digits."""
        values = out[self.place]
        flawed = np.any(self.flaws(values, a, "repeats"), (-2, -1))
        return flawed if self is eig else flawed | np.any(close_neighbours(values), -1)

    def _checked(self, vector: Array, out: tuple, a: Array, cause: str) -> Array:
        flawed = np.any(self.flaws(out[self.place], a, cause), (-2, -1), keepdims=True)
        return vector * alarm(flawed, cause=cause)

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        if options["cause"] == "values" and not options.get("checked"):
            tangents = [self._checked(tangents[0], out, args[0], "values")]
        return super().jvp(tangents, out, args, options)

    def vjp(
        self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple[bool, ...]
    ) -> Sequence[Array]:
        (share,) = super().vjp(g, out, args, options, tracked)
        # In V f(w) Vᴴ, where f is 0 at a repeated value, the vectors matter though their cotangent is 0.
        # Nothing tells that from vectors that are not used, so using both values and vectors must warn.
        uses_both = g[self.place] is not None and sum(part is not None for part in g) > 1
        if share is not None and uses_both and not options.get("checked"):
            share = self._checked(share, out, args[0], options["cause"])
        return (share,)


def with_checks(primitive: Primitive, options: dict[str, Any], checked: str) -> dict[str, Any]:
    """The options for a primitive, with `checked` among them if it takes that."""
    return (
        options | {"checked": checked}
        if isinstance(primitive, Decomposition) or primitive in (eigvals, eigvalsh, singular_values)
        else options
    )


# Hermitian matrices, given by one triangle
def _eigh(a: Array, lower: bool, cause: str, checked: str = "") -> tuple:
    return tuple(np.linalg.eigh(a, "L" if lower else "U"))


def _certain_repeats(row: Array, v: Array, a: Array, lower: bool) -> Array:
    """`repeats`, less the pairs of small values that their residuals tell apart, as in a graded matrix."""
    if not close_neighbours(w := row[..., 0, :]).any():
        return np.zeros(v.shape, bool)
    found = repeats(w)
    if not found.any():
        return found
    a, eps = hermitian_from(a, lower), np.finfo(w.dtype).eps
    errors = np.linalg.norm(abs(a @ v - v * w[..., None, :]) + eps * (abs(a) @ abs(v)), axis=-2)
    return found & (abs(_gaps(w)) <= eps ** (-1 / 3) * (errors[..., None] + errors[..., None, :]))


_eigh_repeats = Primitive(_certain_repeats, "eigh_repeats", batch=by_stacking)


def eigh_jvp(
    tangents: tuple, out: tuple, a: Array, lower: bool, cause: str, checked: str = ""
) -> tuple[Array, Array]:
    w, v = out
    coupling = adjoint(v) @ hermitian_from(tangents[0], lower) @ v
    dv = v @ _turning_together(
        coupling, w, _eigh_repeats(w[..., None, :], v, a, lower=lower), _cause(cause, checked)
    )
    if v.dtype.kind == "c" and cause != "values":
        row = slice(1) if lower else slice(-1, None)  # the row that the reduction to a real matrix spares
        dv = dv + v * _turning(v[..., row, :], dv[..., row, :])
    return np.real(_diagonal(coupling)), dv


def _eigvalsh(a: Array, lower: bool, checked: str = "") -> Array:
    return np.linalg.eigvalsh(a, "L" if lower else "U")


def _eigvalsh_jvp(tangents: tuple, out: Array, a: Array, lower: bool, checked: str = "") -> Array:
    v = eigh(a, lower=lower, cause="values", checked=checked)[1]
    return np.real(np.sum(np.conj(v) * (hermitian_from(tangents[0], lower) @ v), -2))


eigh = Decomposition(_eigh, eigh_jvp)
eigvalsh = General(_eigvalsh, _eigvalsh_jvp, batch=by_stacking, kink=_CROSSING)


# Any square matrices
def _eig(a: Array, cause: str, checked: str = "") -> tuple:
    w, v = np.linalg.eig(a)
    if cause == "values":  # without vectors, LAPACK may find the values in another order
        alone = np.linalg.eigvals(a)
        for item in np.argwhere(~negligible(abs(w - alone) / 1e3, w).all(-1)):
            from scipy.optimize import linear_sum_assignment

            k = tuple(item)
            order = linear_sum_assignment(abs(alone[k][:, None] - w[k]))[1]
            w[k], v[k] = w[k][order], v[k][:, order]
    return w, v


def _coupling(tangent: Array, w: Array, v: Array, checked: str) -> Array:
    """``V⁻¹ dA V``. The size of a row of V⁻¹ is the condition number of its eigenvalue."""
    left = inv(v)
    conditions, eps = np.max(magnitude(left), -1, keepdims=True, initial=0), np.finfo(float).eps
    size = np.max(magnitude(w), -1, keepdims=True, initial=0)[..., None]
    is_close = np.any((magnitude(_gaps(w)) <= eps**0.2 * np.maximum(size, 1)) & ~_eye(w), -1, keepdims=True)
    defective, poor = is_close & ~(conditions < eps**-0.45), ~(conditions < eps**-0.4)
    coupling = undefined(left @ tangent @ v, defective, cause=_cause("defective", checked), keep=True)
    return undefined(coupling, poor & ~defective, cause="ill-conditioned", keep=True)


def _eig_jvp(tangents: tuple, out: tuple, a: Array, cause: str, checked: str = "") -> tuple[Array, Array]:
    w, v = out
    coupling = _coupling(tangents[0], w, v, checked)
    dv = v @ _mixing(coupling, w, repeats(w), _cause(cause, checked))
    dv = dv - v * np.real(np.sum(np.conj(v) * dv, -2, keepdims=True))
    if v.dtype.kind == "c" and v.size and cause != "values":
        largest_real = np.argmax(np.where(np.imag(v) == 0, magnitude(v), 0), -2, keepdims=True)
        anchor = np.arange(v.shape[-1])[:, None] == largest_real
        dv = dv + v * _turning(*[np.sum(np.where(anchor, x, 0), -2, keepdims=True) for x in (v, dv)])
    return _diagonal(coupling), dv


def _eigvals(a: Array, prefer_real: bool = False, checked: str = "") -> Array:
    """From NumPy 2.5 on, eigenvalues are always complex, but `roots` are real if they can be."""
    w = np.linalg.eigvals(a)
    return w.real.copy() if prefer_real and np.isrealobj(a) and not w.imag.any() else w


def _eigvals_jvp(
    tangents: tuple, out: Array, a: Array, prefer_real: bool = False, checked: str = ""
) -> Array:
    w, v = eig(a, cause="values", checked=checked)
    return _diagonal(_coupling(tangents[0], w, v, checked))


eig = Decomposition(_eig, _eig_jvp)
eigvals = General(_eigvals, _eigvals_jvp, batch=by_stacking, kink=_CROSSING)


# Singular values
def _svd(a: Array, full: bool, cause: str, checked: str = "") -> tuple:
    return tuple(np.linalg.svd(a, full))


def _svd_flaws(s: Array, a: Array, cause: str) -> Array:
    if cause != "values" and a.dtype.kind != "c" and a.shape[-1] == a.shape[-2]:
        return repeats(s)  # the vectors of a single zero are still fixed, by all the others
    return repeats(s) | negligible(s, s)[..., None]


def _completed(u: Array, du: Array, tangent: Array, checked: str) -> Array:
    """The tangent of all of `u`, given that of its leading columns, to which the rest stay orthogonal."""
    k = du.shape[-1]
    thin, rest = u[..., :k], u[..., k:]
    moved = -thin @ (adjoint(du) @ rest)
    if rest.shape[-1] > (u.dtype.kind != "c"):  # one real column has no room to turn
        turns = np.ones((rest.shape[-1],) * 2, bool)  # any tangent may turn them
        stirring = np.sum(np.real(tangent), (-2, -1), keepdims=True) * turns.astype(u.dtype)
        moved = moved + rest @ unfixed(stirring, turns, cause=_cause("completion", checked))
    return np.concatenate([du, moved], -1)


def _svd_jvp(
    tangents: tuple, out: tuple, a: Array, full: bool, cause: str, checked: str = ""
) -> tuple[Array, Array, Array]:
    (tangent,), s, (m, n) = tangents, out[1], a.shape[-2:]
    u, v, row = out[0][..., : min(m, n)], adjoint(out[2])[..., : min(m, n)], s[..., None, :]
    pushed, fault = tangent @ v, _cause(cause, checked)
    coupling = adjoint(u) @ pushed
    # The Hermitian part of Uᴴ dA V turns U and V together, and the rest turns them against each other.
    together = _turning_together((coupling + adjoint(coupling)) / 2, s, repeats(s), fault)
    sums = row + s[..., None] if a.dtype.kind == "c" else np.where(_eye(s), np.inf, row + s[..., None])
    against = _quotient((coupling - adjoint(coupling)) / 2, sums, negligible(sums, row), fault)
    du, dv = u @ (together + against), v @ (together - against)
    # The longer vectors can also leave the space that they span.
    if m > n:
        du = du + _quotient(pushed - u @ coupling, row, negligible(row, row), fault)
    if m < n:
        dv = dv + _quotient(adjoint(tangent) @ u - v @ adjoint(coupling), row, negligible(row, row), fault)
    if a.dtype.kind == "c" and s.size and cause != "values":
        turning = _turning(*[x[..., :1, :] for x in ((u, du) if m < n else (v, dv))])
        du, dv = du + u * turning, dv + v * turning
    if full and m > n:
        du = _completed(out[0], du, tangent, checked)
    if full and m < n:
        dv = _completed(adjoint(out[2]), dv, tangent, checked)
    return du, np.real(_diagonal(coupling)), adjoint(dv)


def _singular_values_vjp(g: Array, out: Array, a: Array, checked: str = "") -> tuple[Array]:
    u, _, vh = svd(a, full=False, cause="values", checked=checked)
    return (np.conj(u * chain(g, out != 0)[..., None, :] @ vh),)  # at zero there is a kink, as in `abs`


svd = Decomposition(_svd, _svd_jvp, 1, _svd_flaws)
singular_values = General(
    lambda a, checked="": np.linalg.svdvals(a),
    vjp=_singular_values_vjp,
    name="singular_values",
    batch=by_stacking,
    kink=_CROSSING_OR_ZERO,
)
