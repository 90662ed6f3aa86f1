"""Finding a root with SciPy, and judging whether what a solver returned is one.

The size of a residual says nothing, since its units are arbitrary. A point counts as a root if moving it
within the tolerance could make up for its residual.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from autodiff.core.errors import user_line
from autodiff.methods.implicit.errors import ConvergenceError, SingularJacobianError
from autodiff.methods.implicit.inverse import DENSE, Jacobian, factorise

Residual = Callable[[np.ndarray], np.ndarray]
Search = Callable[[float, int], np.ndarray | None]
"""The hybrid method in native code, given its tolerance and its most calls."""

_NEAR = 5e-5  # the relative error up to which a solver has converged, though not far enough


def is_root(f: Residual, x: np.ndarray, guess: np.ndarray, tolerance: float | None, eps: float) -> bool:
    """Whether there is a root within the tolerance of `x`, as far as finite differences can tell."""
    if not (np.isfinite(x).all() and np.isfinite(r := np.asarray(f(x), float)).all()):
        return False
    if not r.any():
        return True
    tolerance, generator = max(tolerance or max(1e-6, eps**0.5), 8 * eps), np.random.default_rng(0)
    scale = np.abs(x) + (min(np.abs(guess).max(), 1.0) or 1.0)

    def change(step: np.ndarray) -> np.ndarray:
        """Half the change over two steps, on the side where it is less: a jump or a pole is no root."""
        ahead, behind = f((x + 2 * step).astype(x.dtype)) - r, r - f((x - 2 * step).astype(x.dtype))
        lesser = np.where((np.abs(ahead) < np.abs(behind)) | np.isnan(behind), ahead, behind)
        return np.nan_to_num(lesser / 2, posinf=0.0, neginf=0.0)

    def is_within(steps: np.ndarray) -> bool:
        reach = np.zeros(x.shape)
        for _ in range(8):
            reach = np.maximum(reach, np.abs(change(steps * generator.standard_normal(x.shape))))
            if np.all(np.abs(r) <= reach):
                return True
        return False

    if is_within(max(1e-5 * tolerance, 8 * eps) * np.abs(x)):
        return True
    if x.size > DENSE:  # rough probes overlook a smooth error, so ask for progress too
        is_reduced = np.abs(r).max() <= tolerance**0.5 * np.abs(f(guess)).max()
        return is_within(tolerance * scale * (1.0 if is_reduced else 1e-3))
    changes = np.stack([change(step) for step in np.diag(tolerance * scale)], axis=1)
    reach = np.abs(changes).sum(axis=1)
    if np.any(np.abs(r) > reach):
        return False
    reach[reach == 0] = 1.0
    changes, r = changes / reach[:, None], r / reach
    steps = np.linalg.lstsq(changes, r)[0]
    return np.abs(steps).max() <= 1 and np.abs(changes @ steps - r).max() <= 1e-6


def no_root(f: Residual, x: np.ndarray, who: str) -> ConvergenceError:
    size = np.abs(f(x)).max() if np.isfinite(x).all() else np.nan
    return ConvergenceError(
        f"root did not converge ({user_line()}): {who} stopped at a point that is not a root, with a "
        f"residual of {size:.1e}.\n"
        "Check that there is a root. Then start closer, give another solver, or raise tolerance or "
        "max_iterations."
    )


class _Settled(Exception):
    """Ends SciPy's Newton iteration, whose own tests are absolute."""


def _newton_krylov(f: Residual, x: np.ndarray, tolerance: float, limit: int, eps: float) -> np.ndarray:
    from scipy.optimize import NoConvergence, newton_krylov

    unit, latest = np.abs(f(x)).max(), [x]
    floor = 1e-6 * min(np.abs(x).max(), 1.0)

    def watch(x: np.ndarray, r: np.ndarray) -> None:
        stride, latest[0] = np.abs(x - latest[0]).max(), x.copy()
        if not stride > tolerance * max(np.abs(x).max(), floor):
            raise _Settled

    def scaled(x: np.ndarray) -> np.ndarray:
        try:
            return f(x) / unit
        except ValueError as error:  # the user's own, which must not pass for SciPy's giving up
            raise _Settled from error

    options = {"rdiff": eps**0.5, "inner_maxiter": 60, "f_tol": 0.0}
    try:
        with suppress(NoConvergence, ValueError):
            newton_krylov(scaled, x, maxiter=limit, callback=watch, **options)
    except _Settled as end:
        if end.__cause__:
            raise end.__cause__ from None
    return latest[0]


def _newton(f: Residual, x: np.ndarray, tolerance: float, limit: int, eps: float) -> np.ndarray:
    """Full steps with the exact Jacobian. Unlike differences and trust regions, they assume no scale."""
    with suppress(TypeError, SingularJacobianError):  # the first, if the residual cannot be tracked
        for _ in range(limit):
            jacobian = Jacobian(f, x)
            step = factorise(jacobian, eps).solve(np.asarray(jacobian.value, float), False, rough=True)
            x = (x - step).astype(x.dtype)
            if not np.any(np.abs(step) > tolerance * np.abs(x)):
                break
    return x


def accept(f: Residual, x: np.ndarray, guess: np.ndarray, tolerance: float | None, eps: float) -> np.ndarray:
    """The root that a user's solver found. SciPy's minimisers stop a little short, so Newton finishes."""
    if is_root(f, x, guess, tolerance, eps):
        return x
    if tolerance is None and is_root(f, x, guess, _NEAR, eps):
        polished = _newton(f, x, eps, 2, eps)
        if is_root(f, polished, guess, None, eps):
            return polished
    raise no_root(f, x, "the solver")


def _attempts(
    f: Residual, guess: np.ndarray, tolerance: float | None, limit: int, eps: float, native: Search | None
) -> Iterator[np.ndarray]:
    from scipy.optimize import root

    def wide(x: np.ndarray) -> np.ndarray:
        return np.asarray(f(x.astype(guess.dtype)), float)

    start, accuracy, calls = guess.astype(float), tolerance or max(1e-13, eps), limit * (guess.size + 1)
    if native and (found := native(accuracy, calls)) is not None:
        yield found
    if guess.size > DENSE:
        yield _newton_krylov(wide, start, max(accuracy, 1e-11), limit, eps)
    else:
        yield root(wide, start, options={"xtol": accuracy, "maxfev": calls, "eps": eps}).x
    yield _newton(f, guess, accuracy, limit, eps)
    if guess.size <= DENSE:
        yield root(wide, start, method="lm", options={"xtol": accuracy, "maxiter": calls, "eps": eps}).x


def find(
    f: Residual,
    guess: np.ndarray,
    tolerance: float | None,
    limit: int | None,
    eps: float,
    native: Search | None = None,
) -> np.ndarray:
    """The first root that an attempt finds. SciPy's hybrid method leads, or Newton-Krylov if it is large."""
    if not f(guess).any():
        return guess.copy()
    for attempt in _attempts(f, guess, tolerance, limit or 200, eps, native):
        x = attempt.astype(guess.dtype)
        if is_root(f, x, guess, tolerance and max(tolerance, 1e-6, eps**0.5), eps):
            return x
    raise no_root(f, x, "SciPy's solver")
