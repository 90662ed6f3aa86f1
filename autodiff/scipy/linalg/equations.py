"""Toeplitz, discrete Lyapunov and Riccati equations. Each derivative is one more of SciPy's solves."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg

from autodiff.core.spaces import Array
from autodiff.numpy.operands import ArrayLike
from autodiff.primitives.inner_passes import push
from autodiff.primitives.kinds import General
from autodiff.primitives.linalg import adjoint
from autodiff.scipy.linalg.operands import as_operand, as_square, on_columns, refuse_option, when_tracked
from autodiff.scipy.linalg.systems import solve_continuous_lyapunov


def _toeplitz_vjp(g: Array, out: Array, c: Array, r: Array, b: Array) -> tuple[Array, Array, Array]:
    share, n = _toeplitz(np.concatenate([c[:1], r[1:]]), c, g), len(c)
    diagonals: Array = -sum(np.convolve(share[:, k], out[::-1, k]) for k in range(out.shape[1]))
    return diagonals[n - 1 :], np.where(np.arange(n) > 0, diagonals[n - 1 :: -1], 0), share


_toeplitz = General(
    lambda c, r, b: scipy.linalg.solve_toeplitz((c, r), b, check_finite=False),
    vjp=_toeplitz_vjp,
    linear_in=(2,),
    name="linalg_solve_toeplitz",
)


@when_tracked
def solve_toeplitz(c_or_cr: Any, b: ArrayLike, check_finite: bool = True) -> Array:
    given = [as_operand(x, check_finite) for x in (c_or_cr if isinstance(c_or_cr, tuple) else [c_or_cr])]
    if max(as_operand(b).ndim - 1, *map(np.ndim, given)) > 1:
        refuse_option("A stack of systems", "solve_toeplitz", "Use ad.vmap.")
    return on_columns(
        partial(_toeplitz, given[0], given[1] if given[1:] else np.conj(given[0])), b, check_finite
    )


# X = A X Aᴴ + Q
def _solve_stein(a: np.ndarray, q: np.ndarray, method: str | None) -> np.ndarray:
    return scipy.linalg.solve_discrete_lyapunov(a.astype(np.result_type(a, q)), q, method)


def _stein_vjp(g: Array, out: Array, a: Array, q: Array, method: str | None) -> tuple[Array, Array]:
    share = _stein(a.mT, g, method=method)
    return share @ np.conj(a) @ out.mT + np.conj(share.mT @ a @ out), share


_stein = General(_solve_stein, vjp=_stein_vjp, linear_in=(1,), name="linalg_discrete_lyapunov")


@when_tracked
def solve_discrete_lyapunov(a: ArrayLike, q: ArrayLike, method: str | None = None) -> Array:
    return _stein(as_square(a), as_square(q), method=method)


# Riccati's equations. Where one holds, it is stationary in the gain K. So with K held, it is a Lyapunov
# equation for the closed loop A - B K, and that gives the derivative.
def _solve_riccati(
    *operands: np.ndarray, solver: Callable, omitted: tuple[bool, ...], balanced: bool
) -> Array:
    optional = [None if is_omitted else x for x, is_omitted in zip(operands[4:], omitted, strict=True)]
    return solver(*operands[:4], *optional, balanced)


def _riccati_jvp(tangents: tuple, x: Array, *operands: Array, solver: Callable, **options: Any) -> Array:
    (a, b, _, r, e, s), is_discrete = operands, solver is scipy.linalg.solve_discrete_are
    seen = adjoint(b) @ x
    gain = np.linalg.solve(r + seen @ b if is_discrete else r, seen @ (a if is_discrete else e) + adjoint(s))

    def residual(a: Array, b: Array, q: Array, r: Array, e: Array, s: Array) -> Array:
        closed = a - b @ gain
        flow = (
            adjoint(closed) @ x @ closed - adjoint(e) @ x @ e if is_discrete else 2 * adjoint(closed) @ x @ e
        )
        total = flow + q + adjoint(gain) @ r @ gain - 2 * s @ gain
        return (total + adjoint(total)) / 2

    inverse = np.linalg.inv(e)
    change = adjoint(inverse) @ push(residual, operands, tangents)[1] @ inverse
    closed = (a - b @ gain) @ inverse
    if is_discrete:
        return solve_discrete_lyapunov(adjoint(closed), change)
    return solve_continuous_lyapunov(adjoint(closed), -change)


_riccati = General(_solve_riccati, _riccati_jvp, name="linalg_riccati")


def _stabilising(
    solver: Callable,
    a: ArrayLike,
    b: ArrayLike,
    q: ArrayLike,
    r: ArrayLike,
    e: ArrayLike | None = None,
    s: ArrayLike | None = None,
    balanced: bool = True,
) -> Array:
    operands = [np.atleast_2d(as_operand(x)) for x in (a, b, q, r)]
    if max(x.ndim for x in operands) > 2:
        refuse_option("A stack of matrices", solver.__name__, "Use ad.vmap.")
    dtype, shape = operands[0].dtype, operands[1].shape
    operands.append(np.eye(shape[0], dtype=dtype) if e is None else as_square(e))
    operands.append(np.zeros(shape, dtype) if s is None else np.atleast_2d(as_operand(s)))
    return _riccati(*operands, solver=solver, omitted=(e is None, s is None), balanced=bool(balanced))


@when_tracked
def solve_continuous_are(*args: Any, **kwargs: Any) -> Array:
    return _stabilising(scipy.linalg.solve_continuous_are, *args, **kwargs)


@when_tracked
def solve_discrete_are(*args: Any, **kwargs: Any) -> Array:
    return _stabilising(scipy.linalg.solve_discrete_are, *args, **kwargs)
