"""The linear algebra that only SciPy has: LU, banded systems, Sylvester's equation and matrix functions."""

from collections.abc import Sequence

import numpy as np
import scipy.linalg

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.primitives.batching import by_broadcasting, by_stacking
from autodiff.primitives.factorizations import lu_tangent
from autodiff.primitives.kinds import General
from autodiff.primitives.linalg import Slope
from autodiff.primitives.spectra import Decomposition, eigh_jvp

finite = General(
    lambda x: np.asarray_chkfinite(x).copy(),
    lambda tangents, out, x: tangents[0],
    lambda g, out, x: (g,),
    name="check_finite",
    batch=by_broadcasting,
)
"""Its operand, or SciPy's error if that holds an infinity or a NaN."""


def _scipy_eigh(a: Array, lower: bool, cause: str, driver: str | None, checked: str = "") -> tuple:
    return tuple(scipy.linalg.eigh(a, lower=lower, driver=driver, check_finite=False))


eigh = Decomposition(_scipy_eigh, lambda *args, driver, **options: eigh_jvp(*args, **options))
"""Each of LAPACK's drivers chooses the signs of the vectors in its own way."""


# LU
def _row_order(pivots: np.ndarray, rows: int) -> np.ndarray:
    """The order in which LAPACK's row swaps leave the rows."""
    orders = np.empty((*pivots.shape[:-1], rows), np.intp)
    for item in np.ndindex(pivots.shape[:-1]):
        order = list(range(rows))
        for row, other in enumerate(pivots[item].tolist()):
            order[row], order[other] = order[other], order[row]
        orders[item] = order
    return orders


def take_rows(a: Array, order: Array) -> Array:
    """The rows of each matrix in an order of its own. The two stacks broadcast."""
    stack = np.broadcast_shapes(a.shape[:-2], order.shape[:-1])
    a, order = np.broadcast_to(a, stack + a.shape[-2:]), np.broadcast_to(order, stack + order.shape[-1:])
    return np.take_along_axis(a, order[..., None], -2)


def _lu_factor(a: Array) -> tuple:
    return tuple(scipy.linalg.lu_factor(a, check_finite=False))


def _lu_factor_jvp(tangents: tuple, out: tuple, a: Array) -> tuple[Array, None]:
    return lu_tangent(take_rows(tangents[0], row_order(out[1], rows=a.shape[-2])), out[0]), None


row_order = Primitive(_row_order, batch=by_broadcasting)
lu_factor = General(_lu_factor, _lu_factor_jvp, batch=by_stacking)


# Banded matrices. With u diagonals above the main one, ``bands[u + i - j, j]`` is entry (i, j).
def _rows_of_bands(bands: Array, above: int) -> tuple[np.ndarray, np.ndarray]:
    """The row of the matrix that each stored entry is in, and whether there is such a row."""
    count, n = bands.shape[-2:]
    rows = np.arange(count)[:, None] - above + np.arange(n)
    return rows.clip(0, max(n - 1, 0)), (rows >= 0) & (rows < n)


def transposed_bands(bands: Array, below: int) -> Array:
    """The bands of the transposed matrix."""
    rows, inside = _rows_of_bands(bands, below)
    return np.where(inside, bands[..., np.arange(len(rows))[::-1, None], rows], 0)


def _solve_banded(bands: np.ndarray, b: np.ndarray, below: int, above: int, definite: bool) -> np.ndarray:
    if definite:
        return scipy.linalg.solveh_banded(bands[..., : above + 1, :], b, check_finite=False)
    return scipy.linalg.solve_banded((below, above), bands, b, check_finite=False)


def _solve_banded_vjp(
    g: Array, out: Array, bands: Array, b: Array, below: int, above: int, definite: bool
) -> tuple[Array, Array]:
    share = solve_banded(transposed_bands(bands, below), g, below=above, above=below, definite=definite)
    rows, inside = _rows_of_bands(bands, above)
    return np.where(inside, -np.sum(share[..., rows, :] * out[..., None, :, :], -1), 0), share


solve_banded = General(_solve_banded, vjp=_solve_banded_vjp, linear_in=(1,), batch=by_stacking)
"""With `definite`, the bands must be those of a Hermitian matrix, and are solved by Cholesky's method."""


# A derivative at a badly scaled matrix may lose every digit, so it is taken at the similar D⁻¹ A D.
def _scales(a: np.ndarray, above: float = 0.0) -> np.ndarray:
    """The powers of two in D, as a column, for rows as large as the columns. Small matrices get ones."""
    d, largest = np.ones(a.shape[:-1]), np.max(abs(a), (-2, -1), initial=0)
    for index in map(tuple, np.argwhere((largest > above) & np.isfinite(largest))):
        with np.errstate(invalid="ignore"):
            d[index] = scipy.linalg.matrix_balance(a[index], permute=False, separate=True)[1][0]
    return d[..., None]


# A X + X B = Q
def _solve_sylvester(a: np.ndarray, b: np.ndarray, q: np.ndarray, balance: bool = False) -> np.ndarray:
    dtype = np.result_type(a, b, q)  # a real Schur form is of no use with a complex Q
    if not balance:
        return scipy.linalg.solve_sylvester(*[x.astype(dtype, copy=False) for x in (a, b, q)])
    d, e = _scales(a), _scales(b)
    balanced = [x.astype(dtype) for x in (a * (d.mT / d), b * (e.mT / e), q * (e.mT / d))]
    return (scipy.linalg.solve_sylvester(*balanced) * (d / e.mT)).astype(dtype)


def _solve_sylvester_vjp(
    g: Array, out: Array, a: Array, b: Array, q: Array, balance: bool = False
) -> tuple[Array, Array, Array]:
    share = solve_sylvester(a.mT, b.mT, g, balance=True)
    return -share @ out.mT, -out.mT @ share, share


solve_sylvester = General(_solve_sylvester, vjp=_solve_sylvester_vjp, linear_in=(2,), batch=by_stacking)

# X X = A, so X dX + dX X = dA.
sqrtm = General(
    lambda a: scipy.linalg.sqrtm(a),
    vjp=lambda g, out, a: (solve_sylvester(out.mT, out.mT, g, balance=True),),
    name="sqrtm",
    batch=by_stacking,
)


def _expm(a: np.ndarray, *directions: np.ndarray) -> np.ndarray:
    if not directions:
        return scipy.linalg.expm(a)
    d = _scales(a, above=16)
    ratios, dtype = d / d.mT, np.result_type(a, *directions)
    balanced = np.broadcast_arrays(*[x / ratios for x in (a, *directions)])
    return (_expm_slope(*balanced) * ratios).astype(dtype)


def _expm_slope(a: np.ndarray, first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    # The exponential of [[A, E], [0, A]] has the derivative along E in its corner. A large E would
    # cost squarings, and so digits, and the derivative is linear in it.
    size = np.max(abs(first), (-2, -1), keepdims=True, initial=0)
    unit, zero, n = first / np.where(size > 0, size, 1), np.zeros_like(a), a.shape[-1]
    if a.ndim == 2 and n > 32 and not others and np.isfinite(a + unit).all():
        return scipy.linalg.expm_frechet(a, unit, compute_expm=False) * size
    doubled = [np.block([[x, zero], [zero, x]]) for x in others]
    return _expm(np.block([[a, unit], [zero, a]]), *doubled)[..., :n, n:] * size


class MatrixFunction(Slope):
    """A function such as `expm`. Its transpose is a `Slope`: that of the trace of its antiderivative."""

    def vjp(
        self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple[bool, ...]
    ) -> Sequence[Array]:
        shares = super().vjp(g.mT, out, args, options, tracked)
        return [None if share is None else share.mT for share in shares]


expm = MatrixFunction(_expm, batch=by_stacking)
