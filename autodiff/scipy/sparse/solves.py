"""Sparse systems of equations, solved by factors or by iteration, with one rule for both.

If ``A x = b``, then ``A dx = db - dA x``. A *solver* holds what one solve can pass on to the next.
"""

import inspect
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from autodiff.core.blocks import setting
from autodiff.core.errors import user_line, warn
from autodiff.core.primitive import Primitive
from autodiff.core.progenitor import following
from autodiff.core.snapshots import same_bits, snapshot
from autodiff.core.spaces import Array
from autodiff.methods.implicit.errors import SingularJacobianError
from autodiff.numpy.conversion import as_array
from autodiff.primitives.sparse_products import assemble, batch_as_columns, sparse_outer, sparse_product
from autodiff.scipy.found_values import converged, without_derivative
from autodiff.scipy.optimize.roots import root_near
from autodiff.scipy.plain_steps import as_plain, for_scipy, on_values, unfollowed, writable
from autodiff.scipy.sparse.labels import (
    Matrix,
    in_format,
    is_tracked,
    moved,
    scipy_class,
    within_rule,
    without_repeats,
)
from autodiff.scipy.sparse.matrices import convert
from autodiff.scipy.sparse.operations import compressed, operand, unsupported, with_plain_options
from autodiff.staging.adapt.calls import hooked
from autodiff.staging.adapt.replacements import adopts
from autodiff.transforms.arguments import Function


class Factors:
    """Solves by SuperLU. It factors again only for other entries, as under `jit`."""

    def __init__(self, *args: Any, ready: Any = None, factor: Function = linalg.splu, **options: Any) -> None:
        self.factor = with_plain_options(factor, args, options)
        self.latest: tuple[Array, Any] = (None if ready is None else np.zeros(0), ready)

    def of(self, data: np.ndarray, *pattern: np.ndarray) -> Any:
        """The factors of the matrix that has these arrays when they are read by columns."""
        before, factors = self.latest
        if before is None or not same_bits(before, data):
            n = len(pattern[1]) - 1
            matrix = sparse.csc_array((data, *pattern), shape=(n, n), copy=True)
            if 2 * np.count_nonzero(data) < len(data):  # as after a conversion from a tracked dense array
                matrix.eliminate_zeros()
            factors = self.factor(matrix)
            self.latest = snapshot(data), factors
        return factors

    def __call__(self, b: np.ndarray, *parts: np.ndarray, by_rows: bool, is_derivative: bool) -> np.ndarray:
        try:
            x = self.of(*parts).solve(b, "T" if by_rows else "N")
        except RuntimeError:  # a pivot of zero
            if is_derivative:
                raise _singular() from None
            warn("Matrix is exactly singular", linalg.MatrixRankWarning)
            return np.full_like(b, np.nan)
        if is_derivative and parts[0].size and _is_all_rounding(x, b, *parts, by_rows=by_rows):
            raise _singular()
        return x


def _singular() -> SingularJacobianError:
    return SingularJacobianError(
        f"The matrix of a sparse solve is singular, so there is no derivative ({user_line()}).\n"
        "Fix the unknowns that it leaves free, as a boundary condition does."
    )


def _is_all_rounding(
    x: np.ndarray, b: np.ndarray, data: np.ndarray, *pattern: np.ndarray, by_rows: bool
) -> bool:
    """Whether `b` is lost in the rounding of ``A @ x``, whatever the units of the rows or of the columns."""
    x, b = (abs(v).reshape(len(v), -1).max(1) for v in (x, b))
    sizes = assemble(abs(data), *pattern, size=(len(b),) * 2, by_rows=by_rows)
    eps = 20 * np.finfo(x.dtype).eps
    return b.max() < eps * (sizes @ x).max() and (b / sizes.sum(1)).max() < eps * x.max()


def _solve(
    b: np.ndarray, *parts: np.ndarray, solver: Function, by_rows: bool, is_derivative: bool = False
) -> np.ndarray:
    if len(parts) > 3:
        return parts[3].copy()
    if is_derivative and not b.any():  # as when a rule is transposed
        return np.zeros(b.shape, np.result_type(b, parts[0]) if parts[0].size else b.dtype)
    columns = b.reshape(len(b), math.prod(b.shape[1:])) if b.ndim > 2 else b
    return solver(columns, *parts, by_rows=by_rows, is_derivative=is_derivative).reshape(b.shape)


class _Solve(Primitive):
    """``solve(b, data, indices, indptr, solver=, by_rows=)``. A further operand is the solution, if known."""

    differentiable = True

    def needs(self, tracked: tuple[bool, ...]) -> tuple[bool, Sequence[bool]]:
        return tracked[1], [0 < k < 4 for k in range(len(tracked))]

    def is_linear(self, tracked: tuple[bool, ...]) -> bool:
        return not any(tracked[1:])

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        (change, ddata), n = tangents[:2], out.shape[0]
        if ddata is not None:
            pushed = sparse_product(out, ddata, *args[2:4], size=(n, n), by_rows=options["by_rows"])
            change = -pushed if change is None else change - pushed
        return self(change, *args[1:4], **options | {"is_derivative": True})

    def vjp(
        self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple[bool, ...]
    ) -> Sequence[Array]:
        by_rows = options["by_rows"]
        share = self(g, *args[1:4], **options | {"by_rows": not by_rows, "is_derivative": True})
        return share, sparse_outer(-share, out, *args[2:4], by_rows=by_rows) if tracked[1] else None


def _batch(primitive: Primitive, args: Sequence[Array], batched: Sequence[bool], options: dict) -> Array:
    return batch_as_columns(primitive, args, batched, options) if len(args) == 4 else NotImplemented


solve = _Solve(_solve, "sparse_solve", batch=_batch)


def square(A: Any, *others: Array) -> Matrix:
    """A compressed square matrix, in an inexact dtype that the other arrays fit in."""
    A = operand(A)
    A = convert(A) if sparse.issparse(A) else moved(sparse.csc_array, A)
    if A.ndim != 2 or A.shape[0] != A.shape[1]:
        raise ValueError(f"matrix must be square (has shape {A.shape})")
    A = without_repeats(A if A.format == "csr" else in_format(A, "csc"))
    return A.astype(np.result_type(np.float32, A.dtype, *[x.dtype for x in others]), copy=False)


def right_side(b: Any, rows: int | None = None) -> Array:
    b = as_array(b)
    if b.ndim not in (1, 2) or rows not in (None, len(b)):
        raise ValueError(f"matrix - rhs dimension mismatch: the right-hand side has shape {b.shape}.")
    return b


def _factor(data: np.ndarray, *pattern: np.ndarray, solver: Factors) -> np.bool_:
    solver.of(data, *pattern)
    return np.True_


_factored = Primitive(_factor, "sparse_factored")
"""Factors a matrix now, so that a singular one raises where SciPy's would."""


class SuperLU:
    """SciPy's factors of a matrix, whose `solve` is differentiable."""

    def __init__(self, solver: Factors, parts: Sequence[Array], shape: tuple[int, int]) -> None:
        self._solver, self._parts, self.shape = solver, parts, shape

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("L", "U") and is_tracked(self._parts):
            raise unsupported(f"The factor {name} of splu")
        member = on_values(lambda parts: getattr(self._solver.of(*as_plain(parts)), name), self._parts)
        return convert(member)

    def solve(self, rhs: Any, trans: str = "N") -> Array:
        b = right_side(rhs, self.shape[0])
        if trans not in ("N", "T", "H"):
            raise ValueError("trans must be N, T, or H")
        if trans == "H":
            return np.conj(self.solve(np.conj(b), "T"))
        return solve(b, *self._parts, solver=self._solver, by_rows=trans == "T")


@adopts(linalg.SuperLU)
def adopt(factors: Any) -> SuperLU:
    return SuperLU(Factors(ready=factors), [np.zeros(0)] * 3, factors.shape)


class Incomplete:
    """SciPy's incomplete factors of a tracked matrix. They may precondition, but have no derivative."""

    def __init__(self, theirs: Function, A: Matrix, *args: Any, **kwargs: Any) -> None:
        A = in_format(square(A), "csc")
        self.shape, self._parts = A.shape, [np.copy(x) for x in compressed(A)[0]]
        self._solver = Factors(*args, factor=theirs, **kwargs)

    def solve(self, rhs: Any, trans: str = "N") -> Array:
        x = on_values(
            lambda b, parts: self._solver.of(*as_plain(parts)).solve(as_plain(b), trans), rhs, self._parts
        )
        message = f"spilu has no derivative ({user_line()}).\nUse it as a preconditioner, or use splu."
        return (
            without_derivative(x, np.sum(self._parts[0]) + np.sum(rhs), message=message) if following() else x
        )


def splu(A: Any, *args: Any, **kwargs: Any) -> SuperLU:
    """`scipy.sparse.linalg.splu`. The factors' `solve` is differentiable in `A` and the right-hand side.

    Examples
    --------
    >>> import autodiff as ad
    >>> factors = splu(sparse.csc_array([[2.0, 0.0], [0.0, 4.0]]))
    >>> ad.grad(lambda b: factors.solve(b).sum())(np.ones(2))
    array([0.5 , 0.25])
    """
    if not is_tracked([A]):
        return adopt(linalg.splu(A, *args, **kwargs))
    with setting(within_rule, True):
        A, solver = in_format(square(A), "csc"), Factors(*args, **kwargs)
        parts = [snapshot(np.copy(x)) for x in compressed(A)[0]]
    _factored(*parts, solver=solver)
    return SuperLU(solver, parts, A.shape)


def factorized(A: Any) -> Function:
    """A differentiable function that solves ``A @ x = b``, with `A` factored once.

    Examples
    --------
    >>> import autodiff as ad
    >>> solve = factorized(sparse.csc_array([[2.0]]))
    >>> ad.grad(lambda b: solve(b)[0])(np.ones(1))
    array([0.5])
    """
    return splu(A).solve


def spsolve(theirs: Function, A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Any:
    dense = right_side(b.toarray() if sparse.issparse(b) else b)
    A = square(A, dense)
    dense = right_side(dense[:, 0] if dense.shape[1:] == (1,) else dense, A.shape[0])
    x = solve(dense, *compressed(A)[0], solver=Factors(permc_spec), by_rows=A.format == "csr")
    return moved(scipy_class(A), x) if sparse.issparse(b) and x.ndim == 2 else x


def inv(theirs: Function, A: Matrix) -> Matrix:
    return spsolve(theirs, A, sparse.eye_array(A.shape[0], dtype=A.dtype))


def spsolve_triangular(
    theirs: Function,
    A: Any,
    b: Any,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    A = square(A, b := right_side(b))
    if unit_diagonal:
        A = A.copy()
        A.setdiag(1)
    A = moved(lambda x: (sparse.tril if lower else sparse.triu)(x, format="csr"), A)

    def solver(b: np.ndarray, *parts: np.ndarray, by_rows: bool, is_derivative: bool) -> np.ndarray:
        return theirs(assemble(*parts, size=(len(b),) * 2, by_rows=by_rows), b, lower == by_rows)

    return solve(right_side(b, A.shape[0]), *compressed(A)[0], solver=solver, by_rows=True)


class _Iteration:
    """Solves the systems of the derivatives by the user's method, or by factors where that fails."""

    def __init__(self, method: Function, rtol: float) -> None:
        self.method, self.rtol = method, rtol
        self.preconditioner: Any = None  # the latest solve's. Any other would be as right, but slower.
        self.by_rows = True  # how the matrix of the user's own system is read
        self.factors = Factors()

    def __call__(self, b: np.ndarray, *parts: np.ndarray, by_rows: bool, is_derivative: bool) -> np.ndarray:
        matrix = assemble(*parts, size=(len(b),) * 2, by_rows=by_rows)
        if b.ndim == 2:
            return np.stack([self(x, *parts, by_rows=by_rows, is_derivative=True) for x in b.T], 1)
        size, dtype = np.linalg.norm(b), np.result_type(b, matrix.dtype)
        if not 0 < size < np.inf:
            return (b * size).astype(dtype)
        # The method's own test of convergence is not trusted: some judge the preconditioned residual.
        b, rtol = (b / size).astype(dtype), max(min(self.rtol, 1e-6), 100 * np.finfo(dtype).eps)
        if self.factors.latest[1] is None:
            limit = {"maxiter": len(b) // 10 + 5} if self.method in (linalg.gmres, linalg.lgmres) else {}
            with unfollowed():  # a preconditioner may hold tracked values
                x, _ = self.method(matrix, b, rtol=rtol, **limit, **self._options(by_rows))
            if np.linalg.norm(matrix @ x - b) <= 10 * rtol:
                return size * x
        return size * self.factors(b, *parts, by_rows=by_rows, is_derivative=True)

    def _options(self, by_rows: bool) -> dict[str, Any]:
        if self.preconditioner is None:
            return {}
        M = linalg.aslinearoperator(self.preconditioner)
        with suppress(NotImplementedError):
            if by_rows != self.by_rows and M.rmatvec(np.zeros(M.shape[0])) is not None:
                return {"M": M.T}
        return {"M": M}


def plain_operator(value: Any) -> Any:
    """A matrix or a `LinearOperator` for SciPy, while tracked values act as plain ones."""
    if not isinstance(value, linalg.LinearOperator):
        return as_plain(value)
    forward, backward = (for_scipy(hooked(method)) for method in (value.matvec, value.rmatvec))
    return linalg.LinearOperator(value.shape, forward, backward, dtype=value.dtype)


def _residual(x: Array, A: linalg.LinearOperator, b: Array, shift: Array) -> Array:
    return as_array(hooked(A.matvec)(x)) - shift * x - b


def iterate(theirs: Function, *args: Any, **kwargs: Any) -> tuple[Array, int]:
    """One of SciPy's iterative solvers."""
    arguments = dict(inspect.signature(theirs).bind(*args, **kwargs).arguments)
    for name in {"A", "M"} & arguments.keys():
        if hasattr(arguments[name], "matvec"):
            arguments[name] = hooked(linalg.aslinearoperator)(arguments[name])
    A, b, shift = arguments["A"], as_array(arguments["b"]).reshape(-1), arguments.get("shift", 0.0)
    solver = _Iteration(theirs, arguments.get("rtol", 1e-5))

    def run(arguments: dict[str, Any]) -> tuple[np.ndarray, int]:
        options = {name: plain_operator(value) for name, value in arguments.items()}
        solver.preconditioner = options.get("M")
        return theirs(**options)

    x, info = on_values(run, arguments)
    if isinstance(A, linalg.LinearOperator):
        return root_near(theirs.__name__, _residual, (A, b, shift), x, info == 0), info
    if not is_tracked([A, b, shift]):
        return writable(x), info
    with setting(within_rule, True):
        A = square(A, b)
        if is_tracked([shift]) or shift:
            A = A - convert(sparse.eye_array(len(b), dtype=A.dtype)) * shift
        parts, layout = compressed(A)
        solver.by_rows = layout["by_rows"]
        x = solve(b, *parts, x, solver=solver, by_rows=solver.by_rows)
    message = (
        f"{theirs.__name__} did not converge, so its result has no derivative ({user_line()}).\n"
        "Raise maxiter, give it a preconditioner, or use spsolve."
    )
    return converged(x, info == 0, message=message), info
