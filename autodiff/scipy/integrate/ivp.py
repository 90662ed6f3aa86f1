"""`solve_ivp`: SciPy's own call gives the result, and `flow` gives its parts their derivatives."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.integrate

from autodiff.core.node import Node
from autodiff.core.primitive import settle
from autodiff.core.progenitor import active
from autodiff.core.spaces import Array
from autodiff.methods.implicit.plain import Opaque
from autodiff.reflection.closures import Closure, with_closure
from autodiff.scipy.integrate.arguments import constant, floats, plain, revealed
from autodiff.scipy.integrate.flow import crossings, flow
from autodiff.scipy.integrate.last_step import LastStep, is_recording
from autodiff.scipy.integrate.nesting import reentrant
from autodiff.scipy.integrate.runge_kutta import METHODS, tableau
from autodiff.scipy.integrate.solvers import Control, Settings, require
from autodiff.scipy.integrate.systems import Model, UserSystem

_COUNTS = ("nfev", "njev", "nlu")


def solve_ivp(
    fun: Callable[..., Any],
    t_span: Array,
    y0: Array,
    method: Any = "RK45",
    t_eval: Array = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> Any:
    """`scipy.integrate.solve_ivp`, with derivatives in `y0`, the times, `args` and what `fun` closes over.

    The arguments and the result are SciPy's. Its `t`, `y`, `t_events`, `y_events` and ``sol(t)`` are all
    differentiable. With tracked values, a failed integration is a RuntimeError.

    Examples
    --------
    The time that a stone takes to fall from a height `h` is ``sqrt(2 h / 10)``.

    >>> import autodiff as ad
    >>> from autodiff.scipy.integrate import solve_ivp
    >>> def landing(h):
    ...     fall = solve_ivp(lambda t, y: [y[1], -10.0], (0, 9), [h, 0.0], events=lambda t, y: y[0])
    ...     return fall.t_events[0][0]
    >>> print(f"{ad.grad(landing)(5.0):.5f}")
    0.10000
    """
    options |= {"method": method, "dense_output": dense_output, "vectorized": vectorized}
    if not active() or not (args is None or np.iterable(args)):
        given = {"t_eval": plain(t_eval), "events": events, "args": args}
        return reentrant(scipy.integrate.solve_ivp, fun, plain(t_span), plain(y0), **given, **options)
    y0, span = floats(y0), floats(t_span)
    times = np.zeros(0) if t_eval is None else floats(t_eval)
    is_complex = y0.dtype.kind == "c"
    atol = np.tile(constant(options.get("atol", 1e-6)) * np.ones(y0.size), 1 + is_complex)
    max_step = float(constant(options.get("max_step", np.inf)))
    settings = Settings.of(method, constant(options.get("rtol", 1e-3)), atol, max_step)
    is_last_only = t_eval is None and events is None and not dense_output and is_recording()
    form = {"has_times": t_eval is not None, "has_events": events is not None}

    def solve(closure: Closure) -> Any:
        system = UserSystem(closure, _solve_along, settings, is_complex, True, vectorized)
        params = closure.take_values()
        operands = [y0, span, times, *params]
        if not any(isinstance(x, Node) for x in operands):
            return _call_solve_ivp(*operands, system=system, **form)
        if is_last_only:
            operands[2] = end = settle(span[1:])
        if (t_eval is None and not is_last_only) or events is not None or dense_output:
            what = "solve_ivp with events, with dense_output or without t_eval"
            result = _solve_ivp(*revealed(operands, what), system=system, **form)
        else:
            seen: list[Any] = []
            system.stepper = _stepper(options, y0.size) if system.is_compiled and not is_complex else None
            known, counts = _solve_ivp_states(*operands, system=system, seen=seen)
            result = type(seen[0])(seen[0], y=known)
            result.update({name: n if isinstance(n, Node) else int(n) for name, n in zip(_COUNTS, counts)})
        system.is_solved = True
        solution = _Solution(system, y0, span, params)
        if not is_last_only:
            return solution.follow(result, None if t_eval is None else times)
        result = solution.follow(result, end)
        result.update(t=LastStep(result.t[0]), y=LastStep(result.y[:, 0]))
        return result

    listed = () if events is None else [events] if callable(events) else list(events)
    return with_closure(solve, Model(fun, () if args is None else tuple(args), listed, options))


def _solve_along(model: Model, y0: np.ndarray, times: np.ndarray) -> Any:
    options, span = model.options | {"dense_output": False}, times[[0, -1]]
    if options.get("first_step"):
        options["first_step"] = min(options["first_step"], abs(span[1] - span[0]))
    return reentrant(scipy.integrate.solve_ivp, model.fun, span, y0, args=model.args or None, **options)


def _call_solve_ivp(
    y0: Array,
    span: Array,
    times: Array,
    *params: Array,
    system: UserSystem,
    has_times: bool,
    has_events: bool,
) -> Any:
    def solve(model: Model) -> Any:
        given = {"t_eval": times if has_times else None, "events": model.events if has_events else None}
        return reentrant(
            scipy.integrate.solve_ivp, model.fun, span, y0, args=model.args or None, **given, **model.options
        )

    return system.call(solve, y0, span, params)


def _solve_ivp(*operands: Array, system: UserSystem, **form: bool) -> Any:
    result = _call_solve_ivp(*operands, system=system, **form)
    require(result.success, result.message, result.y)
    system.remember(result.t, np.transpose(result.y), operands[3:])
    return result


def _stepper(options: dict[str, Any], size: int) -> tuple[Any, Control] | None:
    """The method and the control that take SciPy's steps in native code, if these options allow it."""
    method = getattr(scipy.integrate, name, None) if isinstance(name := options["method"], str) else name
    defaults = {"rtol": 1e-3, "atol": 1e-6, "max_step": np.inf, "first_step": 0.0}
    given = [constant(x if options.get(name) is None else options[name]) for name, x in defaults.items()]
    rtol, atol, max_step, first_step = given
    if (
        method not in METHODS
        or rtol.ndim
        or options.keys() - {*defaults, "method", "dense_output", "vectorized"}
    ):
        return None
    relative = max(float(rtol), 100 * sys.float_info.epsilon)
    return method, Control(relative, atol * np.ones(size), float(max_step), float(first_step), sys.maxsize)


def _stepped(y0: Array, span: Array, times: Array, *params: Array, system: UserSystem) -> tuple | None:
    """The states and counts of `solve_ivp` from native code. None leaves them, or a complaint, to SciPy."""
    gaps = np.diff(np.concatenate([span[:1], times, span[1:]])) * (span[1] - span[0])
    if not (system.stepper and system.is_compiled and gaps.min() >= 0 and gaps[1:-1].all() and gaps.any()):
        return None
    method, control = system.stepper
    if control.first_step > abs(span[1] - span[0]):
        return None
    if not (found := system.solving(lambda: system.stepped(y0, span, params))):
        return None
    path, tried = found
    extra = len(tableau(method).c) - method.n_stages - 1  # SciPy takes these only in a step with an output
    calls = 1 + (not control.first_step) + method.n_stages * tried
    return path(times), np.array([calls + (extra and extra * len(np.unique(path.steps_at(times)))), 0, 0])


def _states_and_counts(*operands: Array, system: UserSystem, seen: list[Any]) -> tuple:
    """`seen` keeps the first result, for the status and message that every success shares."""
    if system.is_solved and (found := _stepped(*operands, system=system)):
        return found
    result = _solve_ivp(*operands, system=system, has_times=True, has_events=False)
    if not seen:
        seen.append(result)
        if (found := _stepped(*operands, system=system)) and found[1][0] != result.nfev:
            system.stepper = None  # this SciPy chooses its steps otherwise
    return np.asarray(result.y), np.array([result[name] for name in _COUNTS])


_solve_ivp_states = Opaque(_states_and_counts, "solve_ivp")


class _Solution:
    """Gives derivatives to the parts of a result. It is also the result's `sol`."""

    def __init__(self, system: UserSystem, y0: Array, span: Array, params: Sequence[Array]) -> None:
        self._system, self._span, self._params = system, span, params
        self._start = (system.pack(y0), settle(span[0]))
        self._dense: Any = None

    def _states(self, known: Array, times: Array) -> Array:
        """Known states, one in each row, as functions of their times and of the problem."""
        system = self._system
        return system.unpack(flow(system.pack(known), *self._start, times, *self._params, system=system))

    def follow(self, result: Any, t_eval: Array) -> Any:
        end = self._span[1]
        for which, known in enumerate(result.t_events or ()):
            if len(known):
                states = result.y_events[which]
                operands = (self._system.pack(states), *self._start, *self._params)
                times = crossings(known, *operands, system=self._system, which=which)
                result.t_events[which], result.y_events[which] = times, self._states(states, times)
                if result.status == 1 and t_eval is None and known[-1] == result.t[-1]:
                    end = times[-1]
        if t_eval is None:  # the solver's own steps are held, and the two ends move
            result.t = settle(np.concatenate([self._span[:1], result.t[1:-1], np.reshape(end, 1)]))
        elif len(result.t):
            result.t = t_eval[: len(result.t)].copy()
        if np.size(result.y):
            result.y = self._states(result.y.T, result.t).T
        if result.sol is not None:
            self._dense, result.sol = result.sol, self
        return result

    def __call__(self, t: Array) -> Array:
        t = floats(t)
        times = settle(np.atleast_1d(t))
        (values,) = revealed([times], "the dense output of solve_ivp")
        states = self._states(self._dense(values).T, times)
        return states.T if t.ndim else states[0]

    def __getattr__(self, name: str) -> Any:
        if name == "n_segments":
            return self._dense.n_segments
        raise AttributeError(
            f"The dense output of a differentiated solve_ivp has no {name!r}, as it has no derivative.\n"
            "Call it, or use the result's t and y."
        )
