"""Functions of matrices, and matrices built to a pattern."""

from typing import Any

import numpy as np
import scipy.linalg

from autodiff.core.errors import user_line
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, holds_nodes
from autodiff.numpy.operands import ArrayLike
from autodiff.primitives import scipy_linalg
from autodiff.primitives.linalg import adjoint
from autodiff.scipy.found_values import with_derivative_of
from autodiff.scipy.linalg.operands import as_operand, as_square, refuse_option, when_tracked
from autodiff.scipy.plain_steps import call_on_values


# Functions of matrices
@when_tracked
def expm(A: ArrayLike) -> Array:
    A = as_operand(A)
    return scipy_linalg.expm(A.reshape(1, 1) if A.size == 1 and A.ndim < 2 else A)


@when_tracked
def sqrtm(A: ArrayLike, disp: bool = True, blocksize: int | None = None) -> Array:
    if not disp or blocksize is not None:
        refuse_option("The deprecated option disp or blocksize", "sqrtm", "Leave it out.")
    return scipy_linalg.sqrtm(as_square(A))


def _logm(a: np.ndarray, *directions: np.ndarray) -> np.ndarray:
    """The logarithm of ``[[A, E], [0, A]]`` has the derivative along E in its corner."""
    if not directions:
        return scipy.linalg.logm(a)
    # With A triangular, rounding cannot carry the two copies of an eigenvalue across the branch cut.
    t, z = scipy.linalg.schur(a)
    t, z = scipy.linalg.rsf2csf(t, z) if np.any(np.tril(t, -1)) else (t, z)
    if not np.diag(t).all():
        raise np.linalg.LinAlgError(f"logm has no derivative at a singular matrix ({user_line()}).")
    first, *others = [adjoint(z) @ x @ z for x in directions]
    size, zero, n = np.max(abs(first)) / np.min(abs(np.diag(t))) or 1.0, np.zeros_like(t), len(a)
    doubled = [np.block([[x, zero], [zero, x]]) for x in others]
    slope = z @ _logm(np.block([[t, first / size], [zero, t]]), *doubled)[:n, n:] @ adjoint(z) * size
    return slope.astype(np.result_type(slope, np.complex64))


_logarithm = scipy_linalg.MatrixFunction(_logm, name="linalg_logm")


@when_tracked
def logm(A: ArrayLike, disp: bool = True) -> Array:
    if not disp:
        refuse_option("The deprecated option disp", "logm", "Leave it out.")
    A = as_square(A, check_finite=True)
    return _logarithm(A) if A.ndim == 2 else np.stack([logm(item) for item in A])


@when_tracked
def fractional_matrix_power(A: ArrayLike, t: Any) -> Array:
    found = call_on_values(scipy.linalg.fractional_matrix_power, A, t)
    if not holds_nodes([t]) and t == int(t):
        return np.linalg.matrix_power(as_square(A), int(t))
    power = expm(t * logm(A))
    return with_derivative_of(found, power if found.dtype.kind == "c" else np.real(power))


# Special matrices
def _on_one_stack(arrays: list[Array], core: int) -> list[Array]:
    """The arrays, with all but their last `core` axes broadcast together."""
    stack = np.broadcast_shapes(*[x.shape[:-core] for x in arrays])
    return [np.broadcast_to(x, stack + x.shape[-core:]) for x in arrays]


@when_tracked
def block_diag(*arrs: ArrayLike) -> Array:
    blocks = _on_one_stack([np.atleast_2d(as_array(x)) for x in arrs], 2)
    edges = np.cumsum([0, *[x.shape[-1] for x in blocks]])
    rows = []
    for x, start, stop in zip(blocks, edges, edges[1:], strict=False):
        before, after = (np.zeros((*x.shape[:-1], width), x.dtype) for width in (start, edges[-1] - stop))
        rows.append(np.concatenate([before, x, after], -1))
    return np.concatenate(rows, -2)


@when_tracked
def toeplitz(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    c = np.atleast_1d(as_array(c))
    r = np.conj(c) if r is None else np.atleast_1d(as_array(r))
    c, r = _on_one_stack([c, r], 1)
    m, n = c.shape[-1], r.shape[-1]
    return np.concatenate([c[..., ::-1], r[..., 1:]], -1)[..., np.arange(m)[::-1, None] + np.arange(n)]


@when_tracked
def circulant(c: ArrayLike) -> Array:
    c = np.atleast_1d(as_array(c))
    return c[..., scipy.linalg.circulant(np.arange(c.shape[-1]))]


@when_tracked
def hankel(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    c = np.ravel(as_array(c))
    r = np.zeros(c.shape, c.dtype) if r is None else np.ravel(as_array(r))
    return np.concatenate([c, r[1:]])[np.arange(len(c))[:, None] + np.arange(len(r))]
