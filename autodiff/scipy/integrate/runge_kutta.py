"""SciPy's explicit Runge-Kutta methods in native code, for equations that are compiled."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate

from autodiff.methods.callbacks import CompiledFunction, native_loop
from autodiff.scipy.integrate import stepping
from autodiff.scipy.integrate.solvers import Control

METHODS = (scipy.integrate.RK23, scipy.integrate.RK45, scipy.integrate.DOP853)

_V, _M, _T = "f8[::1]", "f8[:, ::1]", "f8[:, :, ::1]"
_SIGNATURE = (
    f"UniTuple(i8, 3)(Tuple((i8, {_V}, i8, {_V}, {_T})), Tuple(({_M}, {_V}, {_M}, {_M}, i8, i8)), "
    f"Tuple((f8, {_V}, f8, f8, i8)), {_V}, {_V}, {_M}, Tuple(({_V}, {_T})))"
)
_MOST_NUMBERS = 1 << 26  # of arithmetic in one call, which Ctrl-C cannot interrupt


class Tableau(NamedTuple):
    """A method. Row `stages` of `a` gives the new state, and later rows serve the polynomial of a step.

    Attributes
    ----------
    errors : the weights of two estimates of the error, of which the second may be zero
    dense : the weights of the coefficients of x, x², ... where x is the part of the step that has passed
    order : that of the estimate of the error
    """

    a: np.ndarray
    c: np.ndarray
    errors: np.ndarray
    dense: np.ndarray
    stages: int
    order: int


@cache
def tableau(method: Any) -> Tableau:
    stages, has_extra = method.n_stages, method is scipy.integrate.DOP853
    c = np.concatenate([method.C, [1.0], method.C_EXTRA if has_extra else []])
    a = np.zeros((len(c), len(c)))
    a[:stages, : method.A.shape[1]], a[stages, :stages] = method.A, method.B
    if not has_extra:
        errors, dense = np.array([method.E, 0 * method.E]), method.P.T.copy()
        return Tableau(a, c, errors, dense, stages, method.error_estimator_order)
    a[stages + 1 :] = method.A_EXTRA
    # Dormand and Prince's polynomial is x (r₀ + (1 - x) (r₁ + x (r₂ + (1 - x) (r₃ + ...)))).
    change, first, last = a[stages], *np.eye(len(c))[[0, stages]]
    dense = np.zeros((8, len(c)))
    for k, term in reversed(list(enumerate([change, first - change, 2 * change - first - last, *method.D]))):
        dense[0] += term
        dense = dense - np.roll(dense, 1, axis=0) if k % 2 else np.roll(dense, 1, axis=0)
    return Tableau(a, c, np.array([method.E5, method.E3]), dense[1:], stages, method.error_estimator_order)


class Solution(NamedTuple):
    """The times between steps, and a polynomial for each step. It is called as SciPy's `OdeSolution` is."""

    ts: np.ndarray
    pieces: np.ndarray

    def steps_at(self, t: Any) -> Any:
        sign = 1.0 if self.ts[-1] > self.ts[0] else -1.0
        return np.searchsorted(sign * self.ts[1:-1], sign * t)

    def __call__(self, t: Any) -> np.ndarray:
        k = self.steps_at(t)
        part = (t - self.ts[k]) / (self.ts[k + 1] - self.ts[k])
        powers = np.power.outer(part, np.arange(self.pieces.shape[1]))
        return np.einsum("...p,...pn->n...", powers, self.pieces[k])


_NO_SOLUTION, _NO_JUMPS = Solution(np.zeros(0), np.zeros((0, 0, 0))), np.zeros((0, 0))


@cache
def _integrate() -> Any:
    outcomes = {name: getattr(stepping, name) for name in ("DONE", "UNKNOWN_PATH", "OUT_OF_ROOM", "FAILED")}
    helpers = stepping.rate, stepping.weighted, stepping.first_step
    return native_loop(stepping.integrate, _SIGNATURE, *helpers, **outcomes)


def _run(function: CompiledFunction, system: tuple, method: Any, control: Control, *state: Any) -> Any:
    """The kernel's answer, once every way that the function takes has a Program, and the last state."""
    point, y0 = system[0], state[0]
    control = control._replace(
        most_tries=min(control.most_tries, _MOST_NUMBERS // (50 + len(point) + len(y0)))
    )
    while (table := function.table()) is not None:
        y = y0.copy()
        answer = _integrate()((table, *system), tuple(tableau(method)), tuple(control), y, *state[1:])
        if answer[0] != stepping.UNKNOWN_PATH:
            function.count(answer[2] * method.n_stages)
            return *answer, y
        function.learn(point)
    return stepping.FAILED, 0, 0, y0


def solve(
    function: CompiledFunction,
    point: np.ndarray,
    y0: np.ndarray,
    stops: np.ndarray,
    method: Any,
    control: Control,
) -> tuple[Solution, int] | None:
    """The solution along `stops`, and how many steps were tried. None leaves the problem to SciPy."""
    room, system = 256, (point, len(y0), *_NO_SOLUTION)
    while True:
        kept = np.empty(room + 1), np.empty((room, 1 + len(tableau(method).dense), len(y0)))
        outcome, taken, tried, _ = _run(function, system, method, control, y0, stops, _NO_JUMPS, kept)
        if outcome != stepping.OUT_OF_ROOM:
            solution = Solution(kept[0][: taken + 1], kept[1][:taken])
            return (solution, tried) if outcome == stepping.DONE else None
        room *= 8


def solve_adjoint(
    function: CompiledFunction,
    point: np.ndarray,
    path: Solution,
    stops: np.ndarray,
    jumps: np.ndarray,
    control: Control,
) -> np.ndarray | None:
    """The last state of a linear equation along `path`, which starts at zero and jumps at each stop."""
    system, start = (point, jumps.shape[1], *path), np.zeros(len(control.atol))
    outcome, _, _, end = _run(
        function, system, METHODS[-1], control, start, stops, jumps, tuple(_NO_SOLUTION)
    )
    return end if outcome == stepping.DONE else None
