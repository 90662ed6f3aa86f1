"""Solving with the Jacobian at a root, by factors or by products alone, and refusing one that is singular.

No threshold on the Jacobian's size can tell ``x**2`` at 1e-8 from a regular equation in small units.
But a root is known only up to a Newton step on its residual and on the rounding errors in that. Within
that step a regular Jacobian hardly changes, and one that is singular at the true root changes by half.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.spaces import Array, space_of
from autodiff.methods.implicit.equations import Equations
from autodiff.methods.implicit.errors import SingularJacobianError, singular
from autodiff.methods.sparse.matrices import sparse_jacobian
from autodiff.primitives.transposition import NotLinearError
from autodiff.transforms.many_vectors import Cost, basis_images
from autodiff.transforms.special_points.tape import ReplayableTape

DENSE = 500
"""Up to this many real unknowns, Jacobians are formed."""

_DENSE_IF_NEED_BE, _SPARSE_IF_NEED_BE = 4000, 200_000
_DRIFT = 0.1  # the relative change of the Jacobian from which it counts as singular
_NOT_FINITE = "it has infinite or NaN entries"
_EMPTY_LINE = "an equation depends on no unknown there, or an unknown enters no equation"
_ILL_CONDITIONED = "even when scaled, its reciprocal condition number is {:.1e}"
_UNSTEADY = "it changes by its own size within the accuracy of the solution, as at a multiple root or a kink"


class Jacobian:
    """The Jacobian of a function of a vector, as a tape. It takes and gives float64."""

    def __init__(self, f: Callable[[Array], Array], x: np.ndarray, is_at_root: bool = False) -> None:
        with ReplayableTape() as self.tape:
            self.tape.is_watching &= is_at_root  # on the way there, any convention will do
            node = self.tape.follow(x)
            self.source, self.space = node.tag, space_of(x)
            (self.value,), (self.target,) = self.tape.unwrap([f(node)])
        self.results = {} if self.target is None else {self.target: self.value}

    def _pull(self, vectors: Sequence[Array]) -> list[Array]:
        seeds = [] if self.target is None else [(self.target, vectors[0])]
        return self.tape.pull(seeds, [self.source], self.results, False)

    def times(self, v: np.ndarray, transposed: bool) -> np.ndarray:
        size = np.max(np.abs(v)) or 1.0  # keeps within the range of float32
        v = (v / size).astype(self.space.dtype)
        if transposed:
            (out,) = self._pull([v])
        else:
            (out,) = self.tape.push({self.source: v}, [self.source], self.results, [self.target])
        return np.zeros(v.shape) if out is None else size * np.asarray(out, float)

    def matrix(self) -> Array:
        spaces = [self.space]
        matrix: Array = basis_images(self._pull, spaces, 0, spaces, Cost.of(self.tape).batch)[0]
        return matrix.astype(float, copy=False)

    def looks_sparse(self) -> bool:
        """Whether a few rows are short. The pattern of a custom rule is dense, whatever its values."""
        if any(entry.primitive and entry.primitive.opaque for entry in self.tape.entries):
            return False
        size = self.space.size
        rows = (self.times(np.eye(1, size, size * k // 5)[0], True) for k in range(1, 5))
        return all(np.count_nonzero(row) <= 50 for row in rows)

    def sparse_matrix(self) -> Any:
        return sparse_jacobian(lambda v: self._pull([v])[0])(self.space.ones()).T.astype(float)


class _Formed(NamedTuple):
    """A small `Jacobian` whose matrix has been computed."""

    value: np.ndarray
    entries: np.ndarray

    def matrix(self) -> np.ndarray:
        return self.entries


def _value_and_matrix(equations: Equations, x: Array, *captured: Array) -> tuple[Array, Array]:
    jacobian = Jacobian(lambda x: equations(x, *captured), x, is_at_root=True)
    return jacobian.value, jacobian.matrix()


def _rounded_residuals(equations: Equations, *point: Array) -> list[Array]:
    generator = np.random.default_rng(0)
    return [equations.perturbed(point, generator) for _ in range(2 if point[0].size <= DENSE else 1)]


class _Dense:
    """An LU factorisation, with rows and columns scaled so that their units do not matter."""

    def __init__(self, jacobian: Jacobian | _Formed, eps: float) -> None:
        from scipy.linalg import lapack

        self.matrix = matrix = jacobian.matrix()
        if not np.isfinite(matrix).all():
            raise singular(_NOT_FINITE)
        if not (matrix.any(axis=0).all() and matrix.any(axis=1).all()):
            raise singular(_EMPTY_LINE)
        for rows in (np.abs(matrix).max(axis=1), np.ones(len(matrix))):  # rows first, then columns first
            self.columns = np.abs(matrix / rows[:, None]).max(axis=0)
            self.rows = np.abs(matrix / self.columns).max(axis=1)
            scaled = matrix / self.columns / self.rows[:, None]
            self.lu, self.pivots, failed = lapack.dgetrf(scaled)
            rcond = 0.0 if failed else lapack.dgecon(self.lu, np.linalg.norm(scaled, 1))[0]
            if rcond > 2 * eps:
                return
        raise singular(_ILL_CONDITIONED.format(rcond))

    def solve(self, b: np.ndarray, transposed: bool, rough: bool = False) -> np.ndarray:
        from scipy.linalg import lapack

        before, after = (self.columns, self.rows) if transposed else (self.rows, self.columns)
        return (lapack.dgetrs(self.lu, self.pivots, (b.T / before).T, trans=int(transposed))[0].T / after).T

    def drift(self, other: Jacobian | _Formed) -> float:
        """A bound on the spectral radius of ``J⁻¹ (other - J)``, which is exact where it matters."""
        change = self.solve(other.matrix() - self.matrix, False)
        bound = float(np.linalg.norm(change, np.inf))
        return np.abs(np.linalg.eigvals(change)).max() if _DRIFT < bound < np.inf else bound


class _Sparse:
    """The same as `_Dense`, by SuperLU."""

    def __init__(self, jacobian: Jacobian, eps: float) -> None:
        from scipy.sparse.linalg import LinearOperator, norm, onenormest, splu

        matrix = jacobian.sparse_matrix()
        self.columns = norm(matrix / norm(matrix, np.inf, axis=1)[:, None], np.inf, axis=0)
        self.rows = norm(matrix / self.columns, np.inf, axis=1)
        scaled, rcond = (matrix / self.columns / self.rows[:, None]).tocsc(), 0.0
        with suppress(RuntimeError):  # a pivot of zero
            self.lu = lu = splu(scaled)
            inverse = LinearOperator(scaled.shape, lu.solve, lambda v: lu.solve(v, "T"), dtype=float)
            rcond = 1 / (norm(scaled, 1) * onenormest(inverse, t=1))
        if not rcond > 2 * eps:
            raise singular(_ILL_CONDITIONED.format(rcond))

    def solve(self, b: np.ndarray, transposed: bool) -> np.ndarray:
        before, after = (self.columns, self.rows) if transposed else (self.rows, self.columns)
        return self.lu.solve(b / before, "T" if transposed else "N") / after


class _MatrixFree:
    """Restarted GMRES (LGMRES) on the Jacobian's products, with a factorisation in reserve if one fits."""

    def __init__(self, jacobian: Jacobian, eps: float) -> None:
        self.jacobian, self.eps, self.size = jacobian, eps, jacobian.space.size
        self.factors: _Dense | _Sparse | None = None
        # The budget is in cycles, which take about 30 products. A dense matrix takes one for each unknown.
        self.reserve: type[_Dense | _Sparse] | None = None
        self.budget = np.inf
        if self.size <= _DENSE_IF_NEED_BE:
            self.reserve, self.budget = _Dense, self.size // 30
        elif self.size <= _SPARSE_IF_NEED_BE and jacobian.looks_sparse():
            self.reserve, self.budget = _Sparse, 40
        ones = self.rows = self.columns = np.ones(self.size)
        columns = self._norms(True, ones)
        rows = ones
        with suppress(NotLinearError):  # a custom rule with no forward mode
            rows = self._norms(False, ones)
        if not (np.isfinite(rows).all() and np.isfinite(columns).all()):
            raise singular(_NOT_FINITE)
        if not (rows.all() and columns.all()):
            raise singular(_EMPTY_LINE)
        # These norms are estimates, whose noise would spoil a spectrum that needs no scaling.
        if max(_spread(rows), _spread(columns)) > 1e3:
            left = self._norms(True, rows)
            right = ones if rows is ones else self._norms(False, columns)
            if _spread(left) < _spread(right):
                self.rows, self.columns = rows, left if _spread(left) > 1e3 else ones
            else:
                self.rows, self.columns = right if _spread(right) > 1e3 else ones, columns

    def _norms(self, transposed: bool, scale: np.ndarray) -> np.ndarray:
        generator = np.random.default_rng(0)
        probes = (
            generator.uniform(0.9, 1.1, self.size) * generator.choice([-1, 1], self.size) for _ in range(8)
        )
        return sum(np.abs(self.jacobian.times(v / scale, transposed)) for v in probes) / 8  # type: ignore[return-value]

    def solve(self, b: np.ndarray, transposed: bool, rough: bool = False) -> np.ndarray:
        if self.factors is None:
            try:
                return self._iterate(b, transposed, max(1e-6 if rough else 1e-13, 4 * self.eps))
            except SingularJacobianError:
                if self.reserve is None:
                    raise
            self.factors = self.reserve(self.jacobian, self.eps)
        return self.factors.solve(b, transposed)

    def _iterate(self, b: np.ndarray, transposed: bool, tolerance: float) -> np.ndarray:
        from scipy.sparse.linalg import LinearOperator, lgmres

        before, after = (self.columns, self.rows) if transposed else (self.rows, self.columns)
        b = b / before
        if not (size := np.max(np.abs(b))):
            return b
        b = b / size
        operator = LinearOperator(
            (self.size,) * 2, lambda v: self.jacobian.times(v / after, transposed) / before, dtype=float
        )
        x, error, directions = np.zeros(self.size), 1.0, []  # type: ignore[var-annotated]
        budget = self.budget
        while error > tolerance and budget > 0:
            # Near the floor that rounding sets, a long round would be spent in vain.
            cycles = 3 if error == 1.0 or error < 1e3 * self.eps else 20
            budget -= cycles
            trial, _ = lgmres(operator, b, x, rtol=tolerance, maxiter=cycles, outer_v=directions)
            achieved = float(np.linalg.norm(b - operator @ trial) / np.linalg.norm(b))
            is_stalled = not achieved < (0.999 if error == 1.0 else 0.98) * error
            if achieved < error:
                x, error = trial, achieved
            if is_stalled:
                break
        if error > max(tolerance, self.eps**0.5 if budget > 0 else 0.0):
            raise singular(
                "or it is too ill-conditioned for a matrix-free solve, which did not converge "
                f"(relative residual {error:.1e}) and needs a preconditioner applied within the residual"
            )
        return size * x / after

    def drift(self, other: Jacobian) -> float:
        """The spectral radius of ``J⁻¹ (other - J)``, roughly, by the power method."""
        v = np.random.default_rng(0).uniform(0.5, 1.0, self.size) / self.rows
        for _ in range(3):
            own = self.jacobian.times(v, True)
            change = other.times(v, True) - own
            if not np.isfinite(change).all():
                return np.inf
            if np.all(np.abs(change) <= 1e-7 * np.abs(own)):
                return 0.0
            image = self.solve(change, True, rough=True)
            growth = np.max(np.abs(image * self.rows)) / np.max(np.abs(v * self.rows))
            if growth < _DRIFT / 10:
                break
            v = image / growth
        return growth


def _spread(norms: np.ndarray) -> float:
    return norms.max() / norms.min()


def factorise(jacobian: Jacobian, eps: float) -> _Dense | _MatrixFree:
    """What solves with a Jacobian."""
    return (_Dense if jacobian.value.size <= DENSE else _MatrixFree)(jacobian, eps)


def invert(equations: Equations, point: Sequence[Array], eps: float) -> _Dense | _MatrixFree:
    """What solves with the Jacobian of the equations in their first input, which is a root."""
    x, *captured = point

    def jacobian_at(x: np.ndarray) -> Any:
        if x.size <= DENSE:
            return _Formed(*equations.bound(_value_and_matrix)(x, *captured))
        return Jacobian(lambda x: equations(x, *captured), x, is_at_root=True)

    inverse = factorise(jacobian := jacobian_at(x), eps)
    residuals = equations.bound(_rounded_residuals)(*point)
    if x.size > DENSE and not residuals[0].all():  # a right-hand side with zeros may miss a null space
        inverse.solve(np.random.default_rng(0).standard_normal(x.size), True, rough=True)
    for residual in residuals:
        if not np.isfinite(residual).all():  # the edge of the residual's domain
            residual = jacobian.value
        with suppress(NotLinearError):
            step = inverse.solve(np.asarray(residual, float), False, rough=True)
            nearby = (x - step).astype(x.dtype)
            if np.any(nearby != x) and inverse.drift(jacobian_at(nearby)) > _DRIFT:
                raise singular(_UNSTEADY)
    return inverse
