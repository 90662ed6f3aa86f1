"""Reverse mode on plain arrays: the adjoint equation, integrated backwards along a stored solution.

Between the times of output, ``a' = -a f_y`` and ``m' = -a f_p``, and at each of them `a` gains that output's
cotangent. At the initial time `a` is the cotangent of the initial state, and `m` that of the parameters.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import scipy.integrate
from numpy.lib.stride_tricks import sliding_window_view

from autodiff.core.primitive import settle
from autodiff.core.spaces import Array, space_of
from autodiff.primitives.batch import Batch
from autodiff.scipy.integrate.runge_kutta import Solution, solve_adjoint
from autodiff.scipy.integrate.solvers import Settings, distinct_times, states_at, trajectory
from autodiff.scipy.integrate.special_points import pullback
from autodiff.scipy.integrate.systems import System

_NARROW = 100  # a band of this width costs little, and holds the whole Jacobian of a small problem
_FEW_STEPS = 6  # of DOP853, which cost about what a multistep method spends on getting started


class _Adjoint:
    """The equation for `a` and `m`, as one real vector."""

    def __init__(
        self, system: System, path: Any, size: int, params: Sequence, wanted: Sequence[bool]
    ) -> None:
        self.system, self.path, self.size, self.params, self.wanted = system, path, size, params, wanted
        self.chosen = [
            np.asarray(param) for param, is_wanted in zip(params, wanted, strict=True) if is_wanted
        ]
        self.widths = [size, *[_reals(param).size for param in self.chosen]]
        self.total = sum(self.widths)
        self._latest: tuple[float, Any] = (np.nan, None)
        self._is_short, self._step = True, np.inf
        if compiled := system.compiled(params):
            self.program = compiled.adjoint(params, wanted)
            self.point = self.program.point(params)
        self.is_compiled = compiled is not None

    def _pull(self, t: float, a: Array) -> list[Array]:
        if self._latest[0] != t:  # a corrector asks again at the same time
            point = [self.path(t), *self.params]
            self._latest = t, pullback(partial(self.system.rate, t), point, [True, *self.wanted])
        shares = self._latest[1](a)
        return [share for share, is_wanted in zip(shares, [True, *self.wanted], strict=True) if is_wanted]

    def rate(self, t: float, z: np.ndarray) -> np.ndarray:
        if self.is_compiled:
            self.point[0], self.point[1 : 1 + 2 * self.size] = t, np.append(z[: self.size], self.path(t))
            return self.program(self.point)
        pairs = zip(self._pull(t, -z[: self.size]), self.widths, strict=True)
        return np.concatenate([np.zeros(width) if x is None else _reals(x) for x, width in pairs])

    def columns(self, t: float) -> np.ndarray:
        """The Jacobian's columns for `a`. Those for `m` are zero."""
        if self.is_compiled:
            return np.nan_to_num([self.rate(t, a) for a in np.eye(self.size)], posinf=0.0, neginf=0.0).T
        with Batch(self.size) as batch:
            shares = self._pull(t, batch.follow(-np.eye(self.size)))
            blocks = [None if share is None else batch.items(settle(share)) for share in shares]
        rows = [
            np.zeros((self.size, width)) if block is None else _reals(block).reshape(self.size, width)
            for block, width in zip(blocks, self.widths, strict=True)
        ]
        return np.nan_to_num(np.hstack(rows).T, posinf=0.0, neginf=0.0)

    def _band(self, lower: int, t: float, z: np.ndarray) -> np.ndarray:
        """The Jacobian as LSODA stores a band. Nothing reads `m`, so Newton converges without its rows."""
        band, upper = np.zeros((lower + self.size, self.total)), self.size - 1
        for j, column in enumerate(self.columns(t).T):
            kept = column[: j + lower + 1]
            band[upper - j : upper - j + len(kept), j] = kept
        return band

    def in_native_code(self, grid: np.ndarray, jumps: np.ndarray, settings: Settings) -> np.ndarray | None:
        """What `in_python` gives, or None if the equation is not native, or is stiff."""
        if not isinstance(self.path, Solution):
            return None
        kept: Array = jumps.any(axis=1)
        kept[0] = True
        stops = settings.stops(grid[0], grid[-1])
        times = np.concatenate([grid[kept], stops])
        gains = np.concatenate([jumps[kept], np.zeros((len(stops), self.size))])
        order = np.argsort(times * (grid[0] - grid[-1]))
        control = settings.control(len(times))
        z = solve_adjoint(self.program, self.point, self.path, times[order], gains[order], control)
        if z is not None:
            z[: self.size] += jumps[0]
        return z

    def in_python(self, grid: np.ndarray, jumps: np.ndarray, settings: Settings) -> np.ndarray:
        """`a` and `m` at the first time of the grid, where `a` jumps at each."""
        rough = replace(settings, critical=np.append(settings.critical, _rough_times(self.path.ts)))
        settings = replace(settings, critical=np.zeros(0))
        a, m, since = jumps[-1], np.zeros(self.total - self.size), grid[-1]
        for k in range(len(grid) - 2, -1, -1):
            if k and not jumps[k].any():
                continue
            for start, end in pairwise([since, *rough.stops(since, grid[k]), grid[k]]):
                # The equation is linear, so it is solved at unit size, where the tolerances have a meaning.
                if scale := abs(a).max():
                    z = scale * self.advance(np.append(a / scale, np.zeros_like(m)), start, end, settings)
                    a, m = z[: self.size], m + z[self.size :]
            a, since = a + jumps[k], grid[k]
        return np.append(a, m)

    def advance(self, z: np.ndarray, start: float, end: float, settings: Settings) -> np.ndarray:
        """Integrate from one stop to the next."""
        if self._is_short:
            # Stops often lie close together, and a one-step method needs no run-up after each.
            first = min(abs(end - start), longest := settings.longest_step, self._step)
            solver = scipy.integrate.DOP853(
                self.rate, start, z, end, longest, settings.rtol, settings.atol, first_step=first
            )
            for _ in range(_FEW_STEPS):
                solver.step()
                if solver.status != "running":
                    break
                self._step = 1.1 * solver.step_size
            if solver.status == "finished":
                self._step = max(self._step, 1.5 * solver.step_size)
                return solver.y
            self._is_short = abs(solver.t - start) > abs(end - start) / 4
            start, z = solver.t, solver.y
        options: dict[str, Any] = {}
        if settings.method is scipy.integrate.LSODA:
            lower = min(self.total - 1, max(self.size - 1, _NARROW))
            options = {"Dfun": partial(self._band, lower), "ml": lower, "mu": self.size - 1}
        return states_at(self.rate, z, np.array([start, end]), settings, **options)[-1]


def _reals(x: Array) -> np.ndarray:
    flat = np.ravel(x)
    return flat.astype(complex).view(float) if flat.dtype.kind == "c" else flat


def _rough_times(mesh: np.ndarray) -> np.ndarray:
    """Where the solver's steps were far shorter than on either side, as they are at a jump in the rate."""
    steps = abs(np.diff(mesh))
    windows = sliding_window_view(np.pad(steps, 12, mode="edge"), 25)
    around = np.minimum(windows[:, :12].max(axis=1), windows[:, 13:].max(axis=1))
    return mesh[1:][(steps == windows.min(axis=1)) & (steps < around / 30)]


def cotangents(
    system: System,
    g: np.ndarray,
    y0: np.ndarray,
    t0: float,
    times: np.ndarray,
    params: Sequence,
    wanted: Sequence,
) -> tuple[Array, ...]:
    """From the cotangents of the states at `times`, those of the initial state and the wanted parameters."""
    grid, places = distinct_times(t0, times)
    jumps = np.zeros((len(grid), len(y0)))
    np.add.at(jumps, places, g)
    last = max(np.flatnonzero(jumps.any(axis=1)), default=0)
    adjoint = _Adjoint(system, None, len(y0), params, wanted)
    z: Array
    if not np.isfinite(jumps).all():
        z = np.full(adjoint.total, np.nan)
    elif not last:
        z = np.append(jumps[0], np.zeros(adjoint.total - len(y0)))
    else:
        settings = system.settings.over(grid, system.visited(y0, grid, params))
        grid, jumps = grid[: last + 1], jumps[: last + 1]
        adjoint.path = system.solution(y0, grid, params, wanted, settings)
        # The larger a parameter, the smaller the derivative that still matters.
        sizes = [np.ones(len(y0)), *[np.maximum(1.0, abs(_reals(param))) for param in adjoint.chosen]]
        backward = replace(settings, atol=settings.atol.min() / np.concatenate(sizes))
        if (z := adjoint.in_native_code(grid, jumps, backward)) is None:
            if isinstance(adjoint.path, Solution) and settings.method is scipy.integrate.LSODA:
                # On a stiff problem an explicit solution jitters, and LSODA would follow each wiggle.
                adjoint.path = trajectory(system.plain_rate(params), y0, grid[0], grid[-1], settings)
            z = adjoint.in_python(grid, jumps, backward)
    a, *parts = [z[start:stop] for start, stop in pairwise(accumulate(adjoint.widths, initial=0))]
    return a, *[_shaped(part, param) for part, param in zip(parts, adjoint.chosen, strict=True)]


def _shaped(reals: np.ndarray, like: Array) -> Array:
    space = space_of(like)
    return (
        (reals.copy().view(complex) if space.dtype.kind == "c" else reals)
        .reshape(space.shape)
        .astype(space.dtype)[()]
    )
