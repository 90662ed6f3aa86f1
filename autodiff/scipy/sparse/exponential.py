"""The action of a sparse matrix's exponential.

The exponential of ``[[A, E], [0, A]]`` has the derivative along E in its corner. So forward mode is one
action of twice the size, and so is the derivative of the gradient. That gives every order.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse, special
from scipy.sparse import linalg

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.primitives.kinds import General
from autodiff.scipy.found_values import with_derivative_of
from autodiff.scipy.plain_steps import call_on_values
from autodiff.scipy.sparse.labels import constant, in_format
from autodiff.scipy.sparse.operations import unsupported
from autodiff.scipy.sparse.solves import right_side, square
from autodiff.transforms.arguments import Function

_STEP, _TERMS = 3.0, 28  # the norm of the matrix in one step, and the terms of the series that this needs
_ORDERS = np.arange(1, _TERMS + 1)
_INTEGRALS = special.beta(_ORDERS[:, None], _ORDERS)  # of s**i (1 - s)**j, from 0 to 1


def _matrix(n: int, data: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> Any:
    return sparse.csr_array((data, (rows, columns)), shape=(n, n))


def _act(b: np.ndarray, data: np.ndarray, *coords: np.ndarray) -> np.ndarray:
    return linalg.expm_multiply(_matrix(len(b), data, *coords), b)


def _gradient(g: np.ndarray, b: np.ndarray, data: np.ndarray, rows: Array, columns: Array) -> np.ndarray:
    """That of ``sum(g * expm(A) @ b)`` in the data: the integral of ``(exp((1 - s) Aᵀ) g) (exp(s A) b)ᵀ``."""
    matrix = _matrix(len(b), data, rows, columns)
    shift = matrix.trace() / len(b)
    matrix = matrix - shift * sparse.eye_array(len(b))
    count = max(1, math.ceil(max(linalg.norm(matrix, 1), linalg.norm(matrix, np.inf)) / _STEP))
    step, scale = matrix / count, np.exp(shift / count)

    def series(a: Any, x: np.ndarray) -> np.ndarray:
        terms = [x]
        for k in range(1, _TERMS):
            terms.append(a @ terms[-1] / k)
        return np.stack(terms)

    states, total = [b], 0.0
    for _ in range(count - 1):
        states.append(scale * series(step, states[-1]).sum(0))
    for state in reversed(states):
        left, right = series(step.T, g), np.tensordot(_INTEGRALS, series(step, state), 1)
        total += sum((u[rows] * v[columns]).reshape(len(rows), -1).sum(1) for u, v in zip(left, right))
        g = scale * left.sum(0)
    return (total * scale / count).astype(np.result_type(g.dtype, b, data))


def _doubled(n: int, data: Array, change: Array, rows: Array, columns: Array) -> tuple[list[Array], Array]:
    """The arrays of ``[[A, E / size], [0, A]]``, and that size: a large E would cost steps."""
    size = _size(change)
    parts = (data, data, change / size), (rows, rows + n, rows), (columns, columns + n, columns + n)
    return [np.concatenate(part) for part in parts], size


_size = Primitive(lambda x: np.max(abs(x), initial=np.finfo(x.dtype).tiny), "sparse_size")


def _act_jvp(tangents: tuple, out: Array, b: Array, data: Array, *coords: Array) -> Array:
    db, change = tangents[:2]
    total = None if db is None else _action(db, data, *coords)
    if change is None:
        return total
    doubled, size = _doubled(b.shape[0], data, change, *coords)
    corner = size * _action(np.concatenate([np.zeros(b.shape, b.dtype), b]), *doubled)[: b.shape[0]]
    return corner if total is None else total + corner


class _Action(General):
    def vjp(
        self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple[bool, ...]
    ) -> Sequence[Array]:
        data, rows, columns = args[1:]
        return self(g, data, columns, rows) if tracked[0] else None, _slope(g, *args) if tracked[1] else None


def _curvature(change: Array, g: Array, b: Array, data: Array, *coords: Array) -> Array:
    """The Hessian of ``sum(g * expm(A) @ b)`` in the data, times a vector."""
    (doubled, size), zeros = _doubled(b.shape[0], data, change, *coords), np.zeros(b.shape, b.dtype)
    blocks = _slope(np.concatenate([g, zeros]), np.concatenate([zeros, b]), *doubled).reshape(3, -1)
    return size * (blocks[0] + blocks[1])


def _slope_jvp(tangents: tuple, out: Array, g: Array, b: Array, *matrix: Array) -> Array:
    dg, db, change = tangents[:3]
    terms = [] if change is None else [_curvature(change, g, b, *matrix)]
    terms += [_slope(*pair, *matrix) for pair in ((dg, b), (g, db)) if all(x is not None for x in pair)]
    return sum(terms)


def _slope_vjp(h: Array, out: Array, g: Array, b: Array, data: Array, rows: Array, columns: Array) -> tuple:
    return (
        _act_jvp((None, h), None, b, data, rows, columns),
        _act_jvp((None, h), None, g, data, columns, rows),
        _curvature(h, g, b, data, rows, columns),
    )


_action = _Action(_act, _act_jvp, linear_in=(0,), name="sparse_expm_multiply")
_slope = General(_gradient, _slope_jvp, _slope_vjp, linear_in=(0, 1), name="sparse_expm_gradient")


def expm_multiply(
    theirs: Function,
    A: Any,
    B: Any,
    start: Array = None,
    stop: Array = None,
    num: int | None = None,
    endpoint: bool | None = None,
    traceA: Array = None,
) -> Array:
    if isinstance(A, linalg.LinearOperator) or sparse.issparse(B):
        raise unsupported("expm_multiply of a LinearOperator or on a sparse matrix")
    stored = in_format(square(A, x := right_side(B)), "coo")
    x = right_side(x, stored.shape[0]).astype(stored.dtype)
    if all(option is None for option in (start, stop, num, endpoint)):
        return _action(x, stored.data, *stored.coords)
    value = call_on_values(theirs, A, B, start, stop, num, endpoint, traceA)
    times = np.linspace(start, stop, 50 if num is None else constant(num), endpoint in (None, True))
    states = [x]
    for interval in np.diff(times, prepend=0.0):
        states.append(_action(states[-1], interval * stored.data, *stored.coords))
    return with_derivative_of(value, np.stack(states[1:]))
