"""Differential equations as pure functions ``rate(t, y, *params)`` of a real, flat state."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import DOP853

from autodiff.compiler.tracing import Trace
from autodiff.core.blocks import Block, block, setting
from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.node import Node
from autodiff.core.primitive import as_buffer, settle
from autodiff.core.progenitor import active, isolated
from autodiff.core.semantics import in_force, using
from autodiff.core.snapshots import snapshot
from autodiff.core.spaces import Array, space_of
from autodiff.methods.callbacks import NotCompilableError
from autodiff.numpy.conversion import holds_nodes
from autodiff.reflection.closures import Closure
from autodiff.scipy.integrate import runge_kutta
from autodiff.scipy.integrate.compiled import CompiledSystem
from autodiff.scipy.integrate.native_rate import for_odeint
from autodiff.scipy.integrate.solvers import Control, Rate, Settings, trajectory
from autodiff.scipy.integrate.special_points import (
    NeedsLimits,
    limit_differs,
    push,
    sample_times,
    takes_limits,
)
from autodiff.scipy.integrate.switches import refuse_jumps
from autodiff.transforms.special_points.programs import meets_special


class Model(NamedTuple):
    """What the user gave that may hold tracked values. `options` has the Jacobian, if there is one."""

    fun: Callable[..., Any]
    args: tuple
    events: Sequence[Callable[..., Any]]
    options: dict[str, Any]


class System:
    """An equation, and the `settings` with which its derivatives are solved."""

    settings: Settings
    user: "UserSystem"  # the equation that this one was derived from
    _compiled: CompiledSystem | None = None

    def rate(self, t: Array, y: Array, *params: Array) -> Array:
        raise NotImplementedError

    def as_solved(self) -> Block:
        """A block in which the user's function is the one that was solved, and leaves no trace of a call."""
        raise NotImplementedError

    def compiled(self, params: Sequence[Array]) -> CompiledSystem | None:
        """Under `jit`, its Programs."""
        if not self.user.is_compiled or takes_limits.get():
            return None
        if self._compiled is None:
            self._compiled = CompiledSystem(self, len(self.settings.atol), params)
        return self._compiled

    def solving(self, solve: Callable[[], Any]) -> Any:
        """Run a solver on plain values, with the Programs if they serve, or else with the user's function."""
        with isolated(), np.errstate(all="ignore"):
            with suppress(NeedsLimits):
                if self.user.is_compiled and not takes_limits.get():
                    with suppress(NotCompilableError):
                        return solve()
                    self.user.is_compiled = False
                with self.as_solved():
                    return solve()
            with self.as_solved(), setting(takes_limits, True):
                return solve()

    def plain_rate(self, params: Sequence[Array]) -> Rate:
        compiled = self.compiled(params)
        return compiled.plain_rate(params) if compiled else lambda t, y: self.rate(t, y, *params)

    def native_solution(self, y0: Array, grid: Array, params: Sequence[Array], settings: Settings) -> Any:
        """The solution over a grid, by native code. None if the rate is not native, or is stiff."""
        if not (compiled := self.compiled(params)):
            return None
        stops = np.concatenate([grid[:1], settings.stops(grid[0], grid[-1]), grid[-1:]])
        found = runge_kutta.solve(
            compiled.rate, compiled.rate.point(params), y0, stops, DOP853, settings.control()
        )
        return found and found[0]

    def solution(
        self, y0: Array, grid: Array, params: Sequence[Array], moving: Sequence[bool], settings: Settings
    ) -> Any:
        """The solution over a grid as a function of time, checked for jumps that the `moving` would move."""
        path = self.native_solution(y0, grid, params, settings)
        path = path or trajectory(self.plain_rate(params), y0, grid[0], grid[-1], settings)
        if not (compiled := self.compiled(params)) or compiled.may_jump(moving):
            with self.as_solved():
                refuse_jumps(self.rate, path, params, moving)
        if not takes_limits.get() and self._needs_limits(path, params, moving):
            raise NeedsLimits
        return path

    def users_own(self, params: Sequence[Array]) -> Sequence[Array]:
        """Those of the parameters that the user's equation has."""
        return params

    def _needs_limits(self, path: Any, params: Sequence[Array], moving: Sequence[bool]) -> bool:
        own = self.users_own(params)
        user, compiled = self.user, self.user.compiled(own)
        if compiled and not compiled.may_be_special():
            return False
        times = sample_times(path.ts)
        ys, size = path(times).T, len(user.settings.atol)
        if compiled and not compiled.meets_special(times, ys[:, :size], own):
            return False
        with self.as_solved():
            return any(
                user.meets_special(t, y[:size].copy(), *own)
                and limit_differs(self.rate, t, [y.copy(), *params], moving)
                for t, y in zip(times, ys, strict=True)
            )

    def visited(self, y0: np.ndarray, grid: np.ndarray, params: Sequence[Array]) -> np.ndarray:
        """The times, in order, at which the user's own solver evaluates the rate on its way along `grid`."""
        raise NotImplementedError


class UserSystem(System):
    """The user's equation. A complex state is its real parts followed by its imaginary parts.

    Attributes
    ----------
    solver : ``solver(model, y0, times)`` is the user's call to SciPy
    is_compiled : whether Programs stand in for the function, as they do under `jit` until one cannot be had
    is_solved : whether the user's call has returned. Later solves must have no side effects.
    stepper : the method and control with which native code takes the steps of `solver`, if it can
    """

    def __init__(
        self,
        closure: Closure,
        solver: Callable[..., object],
        settings: Settings,
        is_complex: bool,
        t_first: bool,
        vectorized: bool,
    ) -> None:
        self.closure, self.solver, self.settings, self.semantics = closure, solver, settings, in_force()
        self.is_complex, self.t_first, self.vectorized = is_complex, t_first, vectorized
        self._samples: list[tuple[tuple, np.ndarray]] = []
        self.is_solved = False
        self.is_compiled = any(isinstance(progenitor, Trace) for progenitor in active()) and all(
            space_of(value).inexact for value in closure.values
        )
        self._latest_steps: tuple[bytes, Any] = b"", None
        self.stepper: tuple[Any, Control] | None = None
        self._latest: tuple[bytes, np.ndarray] = b"", np.zeros(0)

    @property
    def user(self) -> "UserSystem":  # type: ignore[override]
        return self

    def pack(self, y: Array) -> Array:
        """From the user's states, along the last axis, to ours."""
        return settle(np.concatenate([np.real(y), np.imag(y)], axis=-1)) if self.is_complex else y

    def unpack(self, y: Array) -> Array:
        half = y.shape[-1] // 2
        return y[..., :half] + 1j * y[..., half:] if self.is_complex else y

    def rate(self, t: Array, y: Array, *params: Array) -> Array:
        with using(self.semantics), self.closure.holding(params) as model:
            # The function may write tracked values into np.zeros_like(y), or into y itself.
            state = as_buffer(snapshot(settle(self.unpack(y))))
            shape, state = state.shape, state[:, None] if self.vectorized else state
            out = settle(
                model.fun(t, state, *model.args) if self.t_first else model.fun(state, t, *model.args)
            )
            if np.shape(out) != shape:
                out = np.broadcast_to(np.ravel(out), shape)
            out = self.pack(out)
            return snapshot(settle(out if out.dtype == np.float64 else np.real(out).astype(np.float64)))

    def meets_special(self, t: Array, y: Array, *params: Array) -> Array:
        """Whether the rate is at a tie or a singular point."""
        tracked = [space_of(x).inexact for x in (y, *params)]
        return meets_special(lambda *point: [self.rate(t, *point)], [y, *params], tracked)

    def event(self, which: int, t: Array, y: Array, *params: Array) -> Array:
        with using(self.semantics), self.closure.holding(params) as model:
            state = as_buffer(snapshot(settle(self.unpack(y))))
            return settle(np.reshape(settle(model.events[which](t, state, *model.args)), ()))

    @block
    def _plainly(self, params: Sequence[Array]) -> Iterator[Model]:
        state = self.closure.as_it_was() if self.is_solved else Block()
        with isolated(), using(self.semantics), state, self.closure.holding(params) as model:
            options = {
                name: _plain_results(option) if name in ("jac", "Dfun") and callable(option) else option
                for name, option in model.options.items()
            }
            yield Model(_plain_results(model.fun), model.args, [*map(_plain_results, model.events)], options)

    def call(self, solver: Callable[[Model], Any], y0: Array, t: Array, params: Sequence[Array]) -> Any:
        """Call SciPy with the model at these plain parameters, for a solve from `y0` at the first of `t`."""
        result, times = self._call(solver, params)
        self._latest = _key(self.pack(y0), t[:1], params), times
        return result

    def _call(self, solver: Callable[[Model], Any], params: Sequence[Array]) -> tuple[Any, np.ndarray]:
        """SciPy's result, and the times at which it evaluated the rate."""
        times: list[float] = []

        def solve() -> Any:
            with self._plainly(params) as model:
                fun, place = model.fun, 0 if self.t_first else 1
                if self.is_solved and self.is_compiled and not (self.is_complex or self.vectorized):
                    rate = self.plain_rate(params)
                    fun = (lambda t, y, *_: rate(t, y)) if self.t_first else lambda y, t, *_: rate(t, y)

                def noting(*args: Any) -> Any:
                    times.append(args[place])
                    return fun(*args)

                times.clear()
                return solver(model._replace(fun=noting))

        return self.solving(solve) if self.is_solved else solve(), np.array(times)

    def stepped(self, y0: Array, span: Array, params: Sequence[Array]) -> tuple[Any, int] | None:
        """What `runge_kutta.solve` gives in place of the user's call to SciPy, if it can stand for that."""
        if self.stepper is None or not (compiled := self.compiled(params)):
            return None
        if (latest := self._latest_steps)[0] != (key := _key(y0, span, params)):
            found = runge_kutta.solve(compiled.rate, compiled.rate.point(params), y0, span, *self.stepper)
            self._latest_steps = latest = key, found
        return latest[1]

    def native_solution(self, y0: Array, grid: Array, params: Sequence[Array], settings: Settings) -> Any:
        control = self.stepper and self.stepper[1]
        is_accurate = control and control.rtol <= settings.rtol and all(control.atol <= settings.atol)
        if is_accurate and (found := self.stepped(y0, grid[[0, -1]], params)):  # the values will serve
            return found[0]
        return super().native_solution(y0, grid, params, settings)

    def by_odeint(self, solver: Callable[..., Any], y0: Array, grid: Array, params: Sequence[Array]) -> Any:
        """What ``solver(rate)`` gives for a native ``rate(y, t)``, if there is one."""
        if not (compiled := self.compiled(params)):
            return None
        if found := for_odeint(solver, compiled.rate, compiled.rate.point(params), len(y0)):
            self._latest = _key(y0, grid[:1], params), found[1]
        return found and found[0]

    def visited(self, y0: np.ndarray, grid: np.ndarray, params: Sequence[Array]) -> np.ndarray:
        (low, high), (key, times) = sorted((grid[0], grid[-1])), self._latest
        if self.stepper and (found := self.stepped(y0, grid[[0, -1]], params)):
            steps = found[0].ts
            times = np.ravel(steps[:-1] + np.outer(self.stepper[0].C, np.diff(steps)))
        elif key != _key(y0, grid[:1], params) or not (
            times.size and times.min() <= low <= high <= times.max()
        ):
            with warnings.catch_warnings(action="ignore"):
                times = self._call(partial(self.solver, y0=self.unpack(y0), times=grid), params)[1]
        times = np.sort(np.concatenate([times[(low < times) & (times < high)], [low, high]]))
        return times[np.concatenate([[True], times[1:] > times[:-1]])]

    def remember(self, times: np.ndarray, states: np.ndarray, params: Sequence[Array]) -> None:
        """Note the rate at a few points of the first solution, for `as_solved`."""
        if self._samples or not len(times):
            return
        params = [snapshot(param) for param in params]
        with isolated(), np.errstate(all="ignore"), self.closure.as_it_was():
            for k in np.unique(np.linspace(0, len(times) - 1, 5).astype(int)):
                point = (float(times[k]), self.pack(states[k]).copy(), *params)
                self._samples.append((point, self.rate(*point)))

    @block
    def as_solved(self) -> Iterator[None]:
        with self.closure.as_it_was():
            self._check_samples()
            yield

    def _check_samples(self) -> None:
        """What cannot be put back, such as a random generator, shows as another rate at the same point."""
        for point, before in self._samples:
            with isolated(), np.errstate(all="ignore"):
                now = self.rate(*point)
            if not np.allclose(now, before, 1e-9, 1e-12 * np.max(abs(np.nan_to_num(before))), equal_nan=True):
                raise RuntimeError(
                    "The right-hand side of an ODE no longer gives what it gave during the solve, so its "
                    f"derivative would be that of another equation ({user_line()}).\n"
                    "Pass whatever changes, such as a random draw, in args."
                )


def _key(y0: Array, grid: Array, params: Sequence[Array]) -> bytes:
    return b"".join([np.asarray(x).tobytes() for x in (y0, grid, *params)])


def _plain_results(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function for SciPy to call. A tracked result shows that it holds a value that we did not find."""

    def call(*args: Any) -> Any:
        out = function(*args)
        if holds_nodes([out]) and isinstance(out := settle(out), Node):
            raise LostDerivativeError(
                "The right-hand side or an event of an ODE uses a tracked value from a place that is not "
                "searched, such as a generator or the inside of a library's object.\n"
                "Pass that value in args."
            )
        return out

    vars(call).update({n: getattr(function, n) for n in ("terminal", "direction") if hasattr(function, n)})
    return call


class TangentSystem(System):
    """An equation together with its linearisation, ``s' = f_y s + f_p dp``.

    The state is `y` and then `s`. The parameters are the base's, and then a tangent for each `moving` one.
    """

    def __init__(self, base: System, moving: Sequence[bool]) -> None:
        self.base, self.user, self.moving = base, base.user, moving
        atol = base.settings.atol
        self.settings = replace(base.settings, atol=np.concatenate([atol, atol]))

    def rate(self, t: Array, y: Array, *params: Array) -> Array:
        half, count = len(y) // 2, len(self.moving)
        given = iter(params[count:])
        tangents = [None, settle(y[half:]), *[next(given) if moves else None for moves in self.moving]]
        return settle(np.concatenate(push(self.base.rate, [t, settle(y[:half]), *params[:count]], tangents)))

    def as_solved(self) -> Block:
        return self.base.as_solved()

    def users_own(self, params: Sequence[Array]) -> Sequence[Array]:
        return self.base.users_own(params[: len(self.moving)])

    def visited(self, y0: np.ndarray, grid: np.ndarray, params: Sequence[Array]) -> np.ndarray:
        return self.base.visited(y0[: len(y0) // 2], grid, params[: len(self.moving)])
