"""`fixed_point` and `root`."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from autodiff.core.errors import user_line
from autodiff.core.progenitor import active
from autodiff.core.spaces import Array, Space, space_of
from autodiff.methods.implicit import hybrid
from autodiff.methods.implicit.finding import accept, find
from autodiff.methods.implicit.iteration import RESULT, in_native_code, in_python, iterate
from autodiff.methods.implicit.layout import Layout
from autodiff.methods.implicit.problem import Native, Problem
from autodiff.numpy.containers import LEAF, flatten
from autodiff.primitives.batch import Batch
from autodiff.transforms.arguments import Function, check_function


class _FixedPoint(Problem):
    name, what = "fixed_point", RESULT

    def lay_out(self, guess: Layout, out: Any) -> tuple[Layout, Layout]:
        layout = guess.widened([space_of(leaf).dtype for leaf in guess.leaves(out, self.what)])
        self.needs_rebuilding = flatten(out)[1] != guess.structure  # a list for an array, say
        return layout, layout

    def residual(self, x: Array, out: Array) -> Array:
        return out - x

    def search(self, function: Function, guess: np.ndarray, params: Sequence[Any]) -> np.ndarray:
        plain = self.plain(function)

        def step(x: Any) -> Any:
            out = plain(x, *params)
            return self.state.unpack(self.state.pack(out, self.what)) if self.needs_rebuilding else out

        advance = in_python(step, self.state.unpack(guess), lambda x: self.state.pack(x, RESULT))
        return iterate(advance, guess, self.state.eps, self.tolerance, self.limit)

    def search_vectors(self, function: Function, guess: np.ndarray, native: Native | None) -> np.ndarray:
        advance = (native and in_native_code(*native, guess.size)) or in_python(function, guess, np.asarray)
        return iterate(advance, guess, self.state.eps, self.tolerance, self.limit)


class _Root(Problem):
    name, what = "root", "The residual"

    def __init__(
        self, function: Function, tolerance: float | None, limit: int | None, solver: Function | None
    ) -> None:
        super().__init__(function, tolerance, limit)
        self.solver, self.is_repeatable = solver, solver is None

    def lay_out(self, guess: Layout, out: Any) -> tuple[Layout, Layout]:
        result = Layout.of(out, self.what)
        if result.size == 2 * guess.size and all(space.dtype.kind == "c" for space in result.spaces):
            guess = guess.widened([np.complex64] * len(guess.spaces))
        if result.size != guess.size:
            raise ValueError(
                f"root needs as many equations as unknowns, but the residual has {result.size} real numbers "
                f"(shapes {[s.shape for s in result.spaces]}) and the guess has {guess.size} "
                f"(shapes {[s.shape for s in guess.spaces]}) ({user_line()}).\n"
                "For a least-squares problem, find a root of its gradient."
            )
        result.dtype = guess.dtype
        return guess, result

    def residual(self, x: Array, out: Array) -> Array:
        return out

    def search(self, function: Function, guess: np.ndarray, params: Sequence[Any]) -> np.ndarray:
        residual = self.plain(function)

        def on_vectors(x: np.ndarray) -> np.ndarray:
            return self.result.pack(residual(self.state.unpack(x), *params), self.what)

        if self.solver is None:
            return find(on_vectors, guess, self.tolerance, self.limit, self.eps)
        x = self._as_vector(self.plain(self._ask_solver)(residual, self.state.unpack(guess), *params))
        return accept(on_vectors, x, guess, self.tolerance, self.eps)

    def search_vectors(self, function: Function, guess: np.ndarray, native: Native | None) -> np.ndarray:
        is_small = guess.size <= hybrid.MOST_UNKNOWNS and self.eps == np.finfo(float).eps
        search = partial(hybrid.search, *native, guess.size) if native and is_small else None
        return find(function, guess, self.tolerance, self.limit, self.eps, search)

    def _ask_solver(self, *args: Any) -> Any:
        assert self.solver is not None
        try:
            found = self.solver(*args)
        except Exception as error:
            if any(isinstance(progenitor, Batch) for progenitor in active()):
                error.add_note("Under vmap, a solver must get what differs between items from its params.")
            raise
        if optimize := sys.modules.get("scipy.optimize"):
            if isinstance(found, optimize.RootResults):
                return found.root
            if isinstance(found, optimize.OptimizeResult):
                return found.x
        return found

    def _as_vector(self, found: Any) -> np.ndarray:
        lone: Space = self.state.spaces[0]
        # SciPy's solvers return a flat array, whatever they were given.
        if self.state.structure is LEAF and isinstance(found, np.ndarray) and found.shape == (lone.size,):
            found = found.reshape(lone.shape)
        return self.state.pack(found, "The result of the solver")


def fixed_point(
    step: Function,
    guess: Any,
    *params: Any,
    tolerance: float | None = None,
    max_iterations: int | None = None,
) -> Any:
    """The `x` with ``x = step(x, *params)``, found by iteration and differentiated as a solution.

    No iteration is recorded. Derivatives of any order reach `params`, and all tracked values and
    Variables that `step` captures.

    Parameters
    ----------
    step : callable
        A contraction near the solution. It returns the structure and shapes of `guess`.
    guess : float, array or container
        Where the iteration starts. It gets no derivative.
    tolerance : float, optional
        The relative error to reach in each entry: by default 1e-11, or 1e-6 in float32.
    max_iterations : int, optional
        By default, a million.

    Raises
    ------
    ConvergenceError
        If the iteration diverges, oscillates or runs out of iterations.
    SingularJacobianError
        When a derivative is taken, if the Jacobian of ``step(x) - x`` is singular at the solution.

    Examples
    --------
    >>> import autodiff as ad
    >>> def square_root(a):
    ...     return ad.fixed_point(lambda x, a: (x + a / x) / 2, 1.0, a)
    >>> print(square_root(4.0), ad.grad(square_root)(4.0))
    2.0 0.25
    """
    check_function(step, "fixed_point")
    return _FixedPoint(step, tolerance, max_iterations).solve(guess, params)


def root(
    residual: Function,
    guess: Any,
    *params: Any,
    solver: Function | None = None,
    tolerance: float | None = None,
    max_iterations: int | None = None,
) -> Any:
    """The `x` with ``residual(x, *params) = 0``, found by any solver and differentiated as a solution.

    Derivatives of any order reach `params`, and all tracked values and Variables that `residual` captures.

    Parameters
    ----------
    residual : callable
        Returns as many numbers as `guess` has.
    guess : float, array or container
        Where the search starts. It gets no derivative.
    solver : callable, optional
        ``solver(residual, guess, *params)`` sees plain values, and returns the root or one of SciPy's
        result objects. By default SciPy's hybrid method is used, or Newton-Krylov above 500 unknowns.
    tolerance : float, optional
        The relative error at which the default solver stops (1e-13), or that is accepted from yours (1e-6).
    max_iterations : int, optional
        Bounds the default solver's work to that of so many Newton steps. By default, 200.

    Raises
    ------
    ConvergenceError
        If the solver stops at a point that is not a root.
    SingularJacobianError
        When a derivative is taken, if the Jacobian of the residual is singular at the root.

    Examples
    --------
    >>> import autodiff as ad
    >>> def cube_root(a):
    ...     return ad.root(lambda x, a: x**3 - a, 1.0, a)
    >>> print(f"{cube_root(8.0):.6f} {ad.grad(cube_root)(8.0):.6f}")
    2.000000 0.083333
    """
    check_function(residual, "root")
    if not (solver is None or callable(solver)):
        raise TypeError(f"solver must be a function solver(residual, guess, *params), but it is {solver!r}.")
    return _Root(residual, tolerance, max_iterations, solver).solve(guess, params)
