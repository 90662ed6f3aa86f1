"""Linear algebra. Matrices lie along the last two axes, and any axes before those are a stack."""

from collections.abc import Sequence

import numpy as np

from autodiff.core.errors import warn
from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.primitives.batching import Flags, by_broadcasting, by_shifting_axes, by_stacking, item_ndim
from autodiff.primitives.elementwise import inverse_length
from autodiff.primitives.kinds import General, chain
from autodiff.primitives.reductions import Axes, restore_axes


def _adjoint(a: Array) -> Array:
    return np.conj(a).mT if a.dtype.kind == "c" else a.mT


def _per_matrix(scalars: Array) -> Array:
    return np.reshape(scalars, (*scalars.shape, 1, 1))


# Systems of equations. The right-hand side of `solve` is always a matrix.
def _solve_vjp(g: Array, out: Array, a: Array, b: Array) -> tuple[Array, Array]:
    share = solve(a.mT, g)
    return -share @ out.mT, share


def _batch_solve(solve: Primitive, args: Sequence[Array], batched: Flags, options: dict) -> Array:
    a, b = args
    if min(map(item_ndim, args, batched)) < 2:
        return NotImplemented  # the batch must not pass for a matrix's rows
    if batched[0] or a.ndim > 2 or b.ndim > 3:
        return by_broadcasting(solve, args, batched, options)
    size, n, m = b.shape  # one matrix is factored once, for all the right-hand sides together
    return solve(a, b.transpose(1, 0, 2).reshape(n, size * m)).reshape(n, size, m).transpose(1, 0, 2)


solve = General(np.linalg.solve, vjp=_solve_vjp, linear_in=(1,), batch=_batch_solve)
inv = General(np.linalg.inv, vjp=lambda g, out, a: (-(out.mT @ g @ out.mT),), batch=by_stacking)


def _cholesky_vjp(g: Array, out: Array, a: Array) -> tuple[Array]:
    # With Φ the lower triangle at half its diagonal, NumPy factors S = Φ(A) + Φ(A)ᴴ, and
    # dL = L Φ(L⁻¹ dS L⁻ᴴ). These are the transposes of those steps, last to first.
    n = a.shape[-1]
    lower = (np.tri(n) - np.eye(n) / 2).astype(np.finfo(out.dtype).dtype)
    share = solve(out.mT, lower * (out.mT @ g))
    share = solve(_adjoint(out), share.mT).mT
    return (lower * (share + _adjoint(share)),)


cholesky = General(np.linalg.cholesky, vjp=_cholesky_vjp, batch=by_stacking)


# Determinants
def _products_of_others(values: np.ndarray) -> np.ndarray:
    """Along the last axis, the product of all values but each one, with no division by a zero."""
    before, after = np.ones_like(values), np.ones_like(values)
    before[..., 1:] = np.cumprod(values[..., :-1], -1)
    after[..., :-1] = np.cumprod(values[..., :0:-1], -1)[..., ::-1]
    return before * after


def _cofactors_by_svd(a: np.ndarray, direction: np.ndarray | None = None) -> np.ndarray:
    """The cofactors, or their derivative along a direction, from those of the diagonal S in A = U S Vᴴ."""
    finite = np.isfinite(a).all((-2, -1), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(finite, a, 0))
    diagonal = np.eye(a.shape[-1], dtype=bool)
    if direction is None:
        core = np.where(diagonal, _products_of_others(s)[..., None], 0)
    else:
        turned = _adjoint(u) @ direction @ _adjoint(vh)
        # Entry (i, j) is the product of all singular values but s[i] and s[j].
        minors = np.where(diagonal, 0, _products_of_others(np.where(diagonal, 1, s[..., None, :])))
        core = np.where(diagonal, minors @ np.diagonal(turned, 0, -2, -1)[..., None], -minors * turned.mT)
    phase = _per_matrix(np.linalg.det(u) * np.linalg.det(vh))
    return np.where(finite, phase * (u.conj() @ core @ vh.conj()), np.nan)


def _cofactors(a: np.ndarray, *directions: np.ndarray) -> np.ndarray:
    if not directions:
        # det(A) A⁻ᵀ is accurate however ill-conditioned A is, unless one factor leaves the range of floats.
        determinant = _per_matrix(np.linalg.det(a))
        if np.all(abs(determinant) >= np.finfo(determinant.dtype).tiny):
            product = determinant * np.linalg.inv(a).mT
            if np.all(np.isfinite(product)):
                return product
    if len(directions) < 2:
        return _cofactors_by_svd(a, *directions)
    # The cofactors of one row are linear in each other row, so differentiate a row at a time.
    last, *others = directions
    total = np.zeros(np.broadcast(a, *directions).shape, np.result_type(a, *directions))
    for row in np.eye(a.shape[-1], dtype=bool)[..., None]:
        held = [np.where(row, 0, other) for other in others]
        total += np.where(row, 0, _cofactors(np.where(row, last, a), *held))
    return total


class _Cofactors(General):
    """``cofactors(a)`` is the slope of `det`, and ``cofactors(a, *directions)`` a derivative of that.

    Derivatives of `det` are symmetric in their directions, so a cotangent is just one direction more.
    Each share is dear, so only those that are wanted are computed.
    """

    def is_linear(self, tracked: tuple[bool, ...]) -> bool:
        return sum(tracked) == 1 and not tracked[0]

    def vjp(
        self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple[bool, ...]
    ) -> Sequence[Array]:
        return [
            self(*args[: k or 1], *args[k + 1 :], g) if wanted else None for k, wanted in enumerate(tracked)
        ]


cofactors = _Cofactors(_cofactors, batch=by_stacking)
det = General(np.linalg.det, vjp=lambda g, out, a: (chain(_per_matrix(g), cofactors(a)),), batch=by_stacking)


def _slogdet_vjp(g: tuple, out: tuple, a: Array) -> tuple[Array]:
    # The change tr(A⁻¹ dA) in log det moves the magnitude by its real part, and turns the sign by the rest.
    sign = out[0]
    weight = np.zeros(sign.shape, a.dtype) if g[1] is None else g[1]
    if g[0] is not None and a.dtype.kind == "c":
        weight = weight + 1j * np.imag(g[0] * sign)
    # A singular matrix has no slope, but must not stop the others in its stack from having theirs.
    singular = _per_matrix(sign == 0)
    inverse = inv(np.where(singular, np.eye(a.shape[-1], dtype=a.dtype), a))
    return (chain(_per_matrix(weight), np.where(singular, np.nan, inverse.mT)),)


slogdet = General(lambda a: tuple(np.linalg.slogdet(a)), vjp=_slogdet_vjp, name="slogdet", batch=by_stacking)


# Norms of vectors
def _p_norm(x: Array, axis: Axes, p: float) -> Array:
    if p == 2 and len(axis) == x.ndim:
        return np.linalg.norm(x)
    return np.linalg.vector_norm(x, axis=axis, ord=p)


def _norm_scale(x: Array, axis: Axes, p: float) -> Array:
    """The size of the element that weighs most in a norm, or 1 where that is no use as a divisor."""
    extremum, initial = (np.maximum, 0) if p > 0 else (np.minimum, np.inf)
    size = extremum.reduce(np.abs(x), axis, keepdims=True, initial=initial)
    return np.where((size > 0) & (size < np.inf), size, 1)


def _p_norm_vjp(g: Array, out: Array, x: Array, axis: Axes, p: float) -> tuple[Array]:
    # The slope is the same at every multiple of x, so take it where no power overflows or underflows.
    scaled = x / norm_scale(x, axis=axis, p=p)
    unit = scaled * restore_axes(inverse_length(p_norm(scaled, axis=axis, p=p)), x, axis)
    slope = np.conj(unit) if x.dtype.kind == "c" else unit
    if p < 1:
        slope = chain(np.sign(slope), np.abs(unit) ** (p - 1))
    elif p != 2:  # the same, in a form whose own slope is right where an element is zero
        slope = chain(slope, np.abs(unit) ** (p - 2))
    return (chain(restore_axes(g, x, axis), slope),)


norm_scale = Primitive(_norm_scale, batch=by_shifting_axes)
p_norm = General(_p_norm, vjp=_p_norm_vjp, batch=by_shifting_axes)
"""``sum(abs(x)**p, axis) ** (1 / p)``, for a finite `p` other than 0 and 1."""


# Singular values
def _singular_values_vjp(g: Array, out: Array, a: Array) -> tuple[Array]:
    u, vh = singular_vectors(a)
    return (np.conj(u * chain(g, out != 0)[..., None, :] @ vh),)  # at zero there is a kink, as in `abs`


def _distinct_pairs(s: np.ndarray) -> np.ndarray:
    """Which pairs of singular values differ by more than rounding. It warns if some do not, or one is 0."""
    n = s.shape[-1]
    noise = 4 * n * np.finfo(s.dtype).eps * s[..., :1]
    distinct = abs(s[..., None, :] - s[..., None]) > noise[..., None]
    if np.any(s <= noise) or not np.all(distinct | np.eye(n, dtype=bool)):
        warn(
            "A second derivative of singular values, or of a matrix norm made of them, was taken where some "
            "repeat or are zero. It may not exist there, and its unbounded terms were counted as 0. "
            "Move the matrix off that point, or use np.sum(a**2) for a sum of squared singular values.",
            RuntimeWarning,
        )
    return distinct


def _singular_vectors(a: Array) -> tuple[Array, Array]:
    u, _, vh = np.linalg.svd(a, full_matrices=False)
    return u, vh


def _singular_vectors_jvp(tangents: tuple, out: tuple, a: Array) -> tuple[Array, Array]:
    (tangent,), (u, vh), s = tangents, out, singular_values(a)
    columns, rows = s[..., None, :], s[..., None]
    turned = _adjoint(u) @ tangent @ _adjoint(vh)
    # The Hermitian part of Uᴴ dA V turns U and V together, and the rest turns them against each other.
    together = (turned + _adjoint(turned)) / 2 * np.where(distinct_pairs(s), 1 / (columns - rows), 0)
    against = (turned - _adjoint(turned)) / 2 * inverse_length(columns + rows)
    du, dvh = u @ (together + against), (against - together) @ vh
    # The longer vectors can also leave the space that they span.
    if a.shape[-2] > a.shape[-1]:
        du = du + (tangent @ _adjoint(vh) - u @ turned) * inverse_length(columns)
    if a.shape[-2] < a.shape[-1]:
        dvh = dvh + (_adjoint(u) @ tangent - turned @ vh) * inverse_length(rows)
    return du, dvh


singular_values = General(
    np.linalg.svdvals, vjp=_singular_values_vjp, name="singular_values", batch=by_stacking
)
distinct_pairs = Primitive(_distinct_pairs, batch=by_broadcasting)
singular_vectors = General(_singular_vectors, _singular_vectors_jvp, batch=by_stacking)
"""U and Vᴴ of the thin SVD. The rule holds for what is made of them whatever the phase of each pair."""
