"""Calls to SciPy's solvers for the equations that derivatives satisfy. All is plain, and failure is loud."""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate

from autodiff.core.errors import user_line
from autodiff.scipy.integrate.nesting import reentrant

Rate = Callable[[float, np.ndarray], np.ndarray]

_MOST_STEPS = 200_000  # between two times of output; a singularity must end in an error
_WINDOW = 12  # evaluations of the rate: as many as one step of any method takes


class IntegrationError(RuntimeError):
    """A solver gave up, so there is no solution to differentiate."""


def require(succeeded: Any, message: str, values: np.ndarray, what: str = "an ODE") -> None:
    """Raise unless a solver reached the end with finite values."""
    if not succeeded or not np.isfinite(values).all():
        raise IntegrationError(
            f"The integration of {what} failed, so there is no derivative ({user_line()}): "
            f"{'Its values are not finite.' if succeeded else message}\n"
            "Check that the solution exists over the whole interval, and try a stiff method or more steps."
        )


class Control(NamedTuple):
    """How native code chooses steps. A `first_step` of 0 is estimated, and after `most_tries` it gives up."""

    rtol: float
    atol: np.ndarray
    max_step: float
    first_step: float
    most_tries: int


@dataclass(frozen=True, eq=False)
class Settings:
    """How to solve. `atol` has an entry per state, and no step may cross a time in `critical`."""

    method: Any
    rtol: float
    atol: np.ndarray
    max_step: float
    critical: np.ndarray
    visited: Any = None

    @classmethod
    def of(cls, method: Any, rtol: Any, atol: np.ndarray, max_step: float, critical: Any = ()) -> "Settings":
        """The settings for derivatives. Errors compound in them, so loose tolerances are tightened."""
        method = getattr(scipy.integrate, method, method) if isinstance(method, str) else method
        loosest = 1e-6
        if method in (scipy.integrate.LSODA, scipy.integrate.BDF, scipy.integrate.Radau):
            # In a fast transient a sensitivity may grow a millionfold and shrink again, which costs digits.
            # LSODA gets through that where the other two stall, and with the least overhead.
            method, loosest = scipy.integrate.LSODA, 1e-9
        rtol = float(np.clip(np.min(rtol), 1e-13, loosest))
        # A sensitivity starts at zero, where a purely relative tolerance cannot be met.
        atol = np.where(atol > 0, np.minimum(atol, loosest / 10), 1e-6 * rtol)
        return cls(method, rtol, atol, max_step, np.asarray(critical, float).ravel())

    def over(self, times: np.ndarray, visited: np.ndarray) -> "Settings":
        """The settings for some distinct times of output, given those that the values' solver `visited`.

        A state at rest must not stride over its sensitivity's motion. Nor may a derivative step over what
        the values met, such as a short dose, so it stops wherever their solver had to slow down.
        """
        gaps = abs(times[1:] - times[:-1])
        max_step = min(self.max_step, max(1.01 * gaps.max(), gaps.sum() / 100))
        slow = _slow_times(visited if times[-1] > times[0] else visited[::-1])
        return replace(self, max_step=max_step, critical=np.append(self.critical, slow), visited=visited)

    @property
    def widest_gap(self) -> float:
        """The longest that the solve for the values went without a look at the rate."""
        return float((self.visited[1:] - self.visited[:-1]).max())

    @property
    def longest_step(self) -> float:
        return min(self.max_step, 2 * self.widest_gap)

    def control(self, stops: int = 0) -> Control:
        """For an explicit method of high order. It gives up at far more steps than the values took."""
        most_tries = 10 * (len(self.visited) + stops + len(self.critical)) + 2000
        slack = 10 if self.method is scipy.integrate.LSODA else 1  # which was made for stiff problems
        rtol, atol = min(slack * self.rtol, 1e-7), np.minimum(slack * self.atol, 1e-8)
        return Control(rtol, atol, min(self.max_step, 6 * self.widest_gap), 0.0, most_tries)

    def stops(self, start: float, end: float) -> np.ndarray:
        """The critical times strictly between two others, in order from the first."""
        inside = np.array(sorted({t for t in self.critical.tolist() if (t - start) * (end - t) > 0}))
        return inside if start < end else inside[::-1]


def _slow_times(visited: np.ndarray) -> list[float]:
    """The middle of each stretch in which a solver's pace fell to a fraction of what it had been."""
    visited = visited[:: _WINDOW // 3]
    spans, found = abs(visited[3:] - visited[:-3]).tolist(), []
    fastest, slowest = 0.0, None
    for k, span in enumerate(spans):
        if slowest is None:
            fastest, slowest = max(fastest, span), k if span < fastest / 3 else None
        elif span < spans[slowest]:
            slowest = k
        elif span > 3 * spans[slowest]:
            found.append(slowest)
            fastest, slowest = span, None
    return [(visited[k + 1] + visited[k + 2]) / 2 for k in (*found, slowest) if k is not None]


def distinct_times(t0: float, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times in order from `t0`, which is the first, and the place of each time among them."""
    if len(times) and times[0] == t0 and (times[1:] > times[:-1]).all():  # the usual case
        return times, np.arange(len(times))
    sign = -1.0 if np.any(times < t0) else 1.0
    if np.any(sign * (times - t0) < 0):
        raise ValueError(
            f"A solution is differentiated on both sides of its initial time, {t0} ({user_line()}).\n"
            "Keep to times within t_span."
        )
    grid, places = np.unique(sign * np.append(t0, times), return_inverse=True)
    return sign * grid, places[1:]


def states_at(rate: Rate, y0: np.ndarray, grid: np.ndarray, settings: Settings, **options: Any) -> np.ndarray:
    """The state at each of some distinct, ordered times, of which the first is the initial one."""
    stops = settings.stops(grid[0], grid[-1])
    times, places = distinct_times(grid[0], np.concatenate([grid, stops]))
    # A new start costs LSODA dearly on a stiff problem, so it first tries to keep its pace through the stops.
    # If the rate jumps right at one, it may give up before it has shortened its step enough.
    if settings.method is scipy.integrate.LSODA and len(stops):
        with suppress(IntegrationError):
            return _in_one_run(rate, y0, times, settings, **options)[places[: len(grid)]]
    states = np.tile(y0, (len(times), 1))
    for first, last in pairwise([0, *places[len(grid) :], len(times) - 1]):
        stretch = times[first : last + 1]
        states[first : last + 1] = _in_one_run(rate, states[first], stretch, settings, **options)
    return states[places[: len(grid)]]


def _in_one_run(
    rate: Rate, y0: np.ndarray, times: np.ndarray, settings: Settings, **options: Any
) -> np.ndarray:
    """Time runs from the start, since a transient there may be shorter than the spacing of floats at t."""
    start, end = float(times[0]), float(times[-1])
    sign, low, high = math.copysign(1.0, end - start), min(start, end), max(start, end)
    elapsed, places = distinct_times(0.0, abs(times - start))

    def shifted(function: Rate) -> Rate:
        return lambda t, y: sign * function(min(max(start + sign * t, low), high), y)

    if settings.method is not scipy.integrate.LSODA:
        return _solve_ivp(shifted(rate), y0, 0.0, elapsed[-1], settings, t_eval=elapsed).y.T[places]
    if "Dfun" in options:
        options["Dfun"] = shifted(options["Dfun"])
    # odeint runs the same method with less overhead. It heeds one critical time per interval of output.
    with warnings.catch_warnings(action="ignore", category=scipy.integrate.ODEintWarning):
        states, info = reentrant(
            scipy.integrate.odeint,
            shifted(rate),
            y0,
            elapsed,
            rtol=settings.rtol,
            atol=settings.atol,
            tcrit=abs(np.append(settings.stops(start, end), end) - start),
            hmax=settings.longest_step,
            mxstep=_MOST_STEPS,
            full_output=True,
            tfirst=True,
            **options,
        )
    require(odeint_succeeded(info), info["message"], states, "the derivative of an ODE")
    return states[places]


def odeint_succeeded(info: dict[str, Any]) -> bool:
    return info["message"] in _words_for_success()


@cache
def _words_for_success() -> set[str]:
    """`odeint` reports its outcome only in words, so these are taken from solves that cannot fail."""
    solve = partial(reentrant, scipy.integrate.odeint, lambda y, t: y, 1.0, full_output=True)
    return {solve([0.0, end])[1]["message"] for end in (0.0, 1.0)}


def trajectory(rate: Rate, y0: np.ndarray, start: float, end: float, settings: Settings) -> Any:
    """The solution between two times, as SciPy's `OdeSolution`."""
    times = [start]
    pieces: list[Any] = []
    for stop in (*settings.stops(start, end), end):
        result = _solve_ivp(rate, y0, times[-1], stop, settings, dense_output=True)
        times, pieces, y0 = [*times, *result.sol.ts[1:]], pieces + result.sol.interpolants, result.y[:, -1]
    return scipy.integrate.OdeSolution(times, pieces)


def _solve_ivp(
    rate: Rate, y0: np.ndarray, start: float, end: float, settings: Settings, **options: Any
) -> Any:
    def finite_rate(t: float, y: np.ndarray) -> np.ndarray:
        out = rate(t, y)
        if t == start:  # SciPy would choose NaN for its first step, and never end
            require(True, "", out, "the derivative of an ODE")
        return out

    options.update(rtol=settings.rtol, atol=settings.atol, max_step=settings.longest_step)
    result = reentrant(scipy.integrate.solve_ivp, finite_rate, (start, end), y0, settings.method, **options)
    require(result.success, result.message, result.y, "the derivative of an ODE")
    return result
