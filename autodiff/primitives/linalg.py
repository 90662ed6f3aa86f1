"""Systems of equations, the Cholesky factor and determinants.

Matrices lie along the last two axes, and any axes before those are a stack.
"""

from collections.abc import Sequence

import numpy as np

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.primitives.batching import Flags, by_broadcasting, by_stacking, item_ndim
from autodiff.primitives.kinds import General, chain


def adjoint(a: Array) -> Array:
    return np.conj(a).mT if a.dtype.kind == "c" else a.mT


def _per_matrix(scalars: Array) -> Array:
    return np.reshape(scalars, (*scalars.shape, 1, 1))


def hermitian_from(a: Array, lower: bool) -> Array:
    """The Hermitian matrix that LAPACK sees when it reads one triangle."""
    half = _half_triangle(a if lower else adjoint(a))
    return half + adjoint(half)


def _half_triangle(a: Array) -> Array:
    """The lower triangle, at half its diagonal."""
    n = a.shape[-1]
    return np.where(np.tri(n, dtype=bool), a, 0) * (1 - np.eye(n, dtype=np.float32) / 2)


def triangle(a: Array, lower: bool, strict: bool = False) -> Array:
    below = np.tri(a.shape[-2], a.shape[-1], -(lower == strict), dtype=bool)
    return np.where(below if lower else ~below, a, 0)


# Systems of equations. A right-hand side is always a matrix.
class _Solve(General):
    """``A⁻¹ B``, where A is all of its first operand or, given the option `lower`, one triangle of it."""

    def needs(self, tracked: tuple[bool, ...]) -> tuple[bool, Sequence[bool]]:
        return tracked[0], (True, False)

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        da, change = tangents
        if da is not None:
            moved = (triangle(da, **options) if options else da) @ out
            change = -moved if change is None else change - moved
        return self(args[0], change, **options)

    def vjp(
        self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple[bool, ...]
    ) -> Sequence[Array]:
        share = self(args[0].mT, g, **{name: not lower for name, lower in options.items()})
        if not tracked[0]:
            return None, share
        outer = -share * out.mT if out.shape[-1] == 1 else -share @ out.mT
        return triangle(outer, **options) if options else outer, share


def _solve_triangular(a: np.ndarray, b: np.ndarray, lower: bool) -> np.ndarray:
    # SciPy has this, but on a BLAS of its own, whose threads would contend with NumPy's.
    n = a.shape[-1]
    if n > 32 and a.shape[-2] == b.shape[-2] == n:  # by halves, so that matrix products do most of the work
        halves = slice(n // 2), slice(n // 2, n)
        first, second = halves if lower else halves[::-1]
        x = _solve_triangular(a[..., first, first], b[..., first, :], lower)
        y = _solve_triangular(a[..., second, second], b[..., second, :] - a[..., second, first] @ x, lower)
        return np.concatenate([x, y] if lower else [y, x], -2)
    # Elimination leaves an upper triangle as it is, and goes straight on to substitution.
    if lower:
        return np.linalg.solve(np.triu(a[..., ::-1, ::-1]), b[..., ::-1, :])[..., ::-1, :].copy()
    return np.linalg.solve(np.triu(a), b)


def _batch_solve(solve: Primitive, args: Sequence[Array], batched: Flags, options: dict) -> Array:
    a, b = args
    if min(map(item_ndim, args, batched)) < 2:
        return NotImplemented  # the batch must not pass for a matrix's rows
    if batched[0] or a.ndim > 2 or b.ndim > 3:
        return by_broadcasting(solve, args, batched, options)
    size, n, m = b.shape  # one matrix is factored once, for all the right-hand sides together
    together = solve(a, b.transpose(1, 0, 2).reshape(n, size * m), **options)
    return together.reshape(n, size, m).transpose(1, 0, 2)


solve = _Solve(np.linalg.solve, linear_in=(1,), batch=_batch_solve)
solve_triangular = _Solve(_solve_triangular, linear_in=(1,), batch=_batch_solve)
inv = General(np.linalg.inv, vjp=lambda g, out, a: (-(out.mT @ g @ out.mT),), batch=by_stacking)


def _cholesky_vjp(g: Array, out: Array, a: Array) -> tuple[Array]:
    # With Φ the lower triangle at half its diagonal, NumPy factors S = Φ(A) + Φ(A)ᴴ, and
    # dL = L Φ(L⁻¹ dS L⁻ᴴ). These are the transposes of those steps, last to first.
    share = solve_triangular(out.mT, _half_triangle(out.mT @ g), lower=False)
    share = solve_triangular(adjoint(out), share.mT, lower=False).mT
    return (_half_triangle(share + adjoint(share)),)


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
        turned = adjoint(u) @ direction @ adjoint(vh)
        # Entry (i, j) is the product of all singular values but s[i] and s[j].
        minors = np.where(diagonal, 0, _products_of_others(np.where(diagonal, 1, s[..., None, :])))
        core = np.where(diagonal, minors @ np.diagonal(turned, 0, -2, -1)[..., None], -minors * turned.mT)
    phase = _per_matrix(np.linalg.det(u) * np.linalg.det(vh))
    return np.where(finite, phase * (u.conj() @ core @ vh.conj()), np.nan)


def _grading(a: np.ndarray) -> np.ndarray | None:
    """For a small matrix in mixed units, the powers of two that make its rows and columns of one size.

    An SVD is accurate only beside the largest entry. In a large matrix, the scaled minors could overflow.
    """

    def exponents(sizes: np.ndarray, axis: int) -> np.ndarray:
        largest = np.max(sizes, axis, keepdims=True)
        return np.where(largest > 0, np.frexp(largest)[1], -(2**20))  # zeros make their minors exactly zero

    if not a.size or a.shape[-1] > 16:
        return None
    sizes = np.where(np.isfinite(a), abs(a), 0)
    rows = exponents(sizes, -1)
    grading = rows + exponents(np.ldexp(sizes, -rows), -2)
    return grading if np.any(np.ptp(grading, (-2, -1)) > 12) else None


def _shifted(a: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    """``a * 2**exponents``, where the power alone might overflow."""
    if a.dtype.kind == "c":
        return np.ldexp(a.real, exponents) + 1j * np.ldexp(a.imag, exponents)
    return np.ldexp(a, exponents)


def _cofactors(a: np.ndarray, *directions: np.ndarray) -> np.ndarray:
    if not directions:
        # det(A) A⁻ᵀ is accurate however ill-conditioned A is, unless one factor leaves the range of floats.
        determinant = _per_matrix(np.linalg.det(a))
        if np.all(abs(determinant) >= np.finfo(determinant.dtype).tiny):
            product = determinant * np.linalg.inv(a).mT
            if np.all(np.isfinite(product)):
                return product
    grading = _grading(a)
    if grading is None and len(directions) < 2:
        return _cofactors_by_svd(a, *directions)
    if grading is not None and not directions:
        whole = _per_matrix(np.trace(grading, 0, -2, -1))
        return _shifted(_cofactors_by_svd(_shifted(a, -grading)), whole - grading)
    # The cofactors of one row are linear in each other row, so differentiate a row at a time.
    last, *others = directions
    total = np.zeros(np.broadcast(a, *directions).shape, np.result_type(a, *directions))
    for row in np.eye(a.shape[-1], dtype=bool)[..., None]:
        held = [np.where(row, 0, other) for other in others]
        total += np.where(row, 0, _cofactors(np.where(row, last, a), *held))
    return total


class Slope(General):
    """``f(a)`` is the slope of some scalar, and ``f(a, *directions)`` a derivative of that slope.

    Derivatives of a scalar are symmetric in their directions, so a cotangent is just one direction more.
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


cofactors = Slope(_cofactors, batch=by_stacking)
"""The slope of `det`."""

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


slogdet = General(
    lambda a: tuple(np.linalg.slogdet(a)),
    vjp=_slogdet_vjp,
    name="slogdet",
    batch=by_stacking,
    singular=lambda out, a: out[0] == 0,
)
