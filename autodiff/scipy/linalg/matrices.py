"""Functions of matrices, and matrices built to a pattern."""

from typing import Any

import numpy as np

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.primitives import scipy_linalg
from autodiff.scipy.linalg.operands import as_operand, as_square, refuse_option, when_tracked


# Functions of matrices
@when_tracked
def expm(A: Any) -> Array:
    A = as_operand(A)
    return scipy_linalg.expm(A.reshape(1, 1) if A.size == 1 and A.ndim < 2 else A)


@when_tracked
def sqrtm(A: Any, disp: Any = True, blocksize: Any = None) -> Array:
    if not disp or blocksize is not None:
        refuse_option("The deprecated option disp or blocksize", "sqrtm", "Leave it out.")
    return scipy_linalg.sqrtm(as_square(A))


# Special matrices
def _on_one_stack(arrays: list[Array], core: int) -> list[Array]:
    """The arrays, with all but their last `core` axes broadcast together."""
    stack = np.broadcast_shapes(*[x.shape[:-core] for x in arrays])
    return [np.broadcast_to(x, stack + x.shape[-core:]) for x in arrays]


@when_tracked
def block_diag(*arrs: Any) -> Array:
    blocks = _on_one_stack([np.atleast_2d(as_array(x)) for x in arrs], 2)
    edges = np.cumsum([0, *[x.shape[-1] for x in blocks]])
    rows = []
    for x, start, stop in zip(blocks, edges, edges[1:], strict=False):
        before, after = (np.zeros((*x.shape[:-1], width), x.dtype) for width in (start, edges[-1] - stop))
        rows.append(np.concatenate([before, x, after], -1))
    return np.concatenate(rows, -2)


@when_tracked
def toeplitz(c: Any, r: Any = None) -> Array:
    c = np.atleast_1d(as_array(c))
    r = np.conj(c) if r is None else np.atleast_1d(as_array(r))
    c, r = _on_one_stack([c, r], 1)
    m, n = c.shape[-1], r.shape[-1]
    return np.concatenate([c[..., ::-1], r[..., 1:]], -1)[..., np.arange(m)[::-1, None] + np.arange(n)]
