"""`odeint` and `solve_ivp`: SciPy's own call gives the values, and `flow` gives them their derivatives."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.integrate

from autodiff.core.errors import user_line
from autodiff.core.node import Node, layers
from autodiff.core.primitive import settle
from autodiff.core.progenitor import active
from autodiff.core.snapshots import snapshot
from autodiff.core.spaces import Array, space_of
from autodiff.core.variable import Variable
from autodiff.numpy.conversion import holds_nodes, reveal
from autodiff.primitives.batch import Batch, BatchingError
from autodiff.scipy.integrate.closures import Closure, UnlistedVariableError
from autodiff.scipy.integrate.flow import Opaque, crossings, flow
from autodiff.scipy.integrate.solvers import Settings, odeint_succeeded, require
from autodiff.scipy.integrate.systems import Model, UserSystem

_ODEINT_TOLERANCE = 1.49012e-8
_COUNTS = ("nfev", "njev", "nlu")


def odeint(
    func: Callable[..., Any],
    y0: Array,
    t: Array,
    args: tuple = (),
    Dfun: Callable[..., Any] | None = None,
    col_deriv: int = 0,
    full_output: int = 0,
    ml: int | None = None,
    mu: int | None = None,
    rtol: Array = None,
    atol: Array = None,
    tcrit: Array = None,
    h0: float = 0.0,
    hmax: float = 0.0,
    hmin: float = 0.0,
    ixpr: int = 0,
    mxstep: int = 0,
    mxhnil: int = 0,
    mxordn: int = 12,
    mxords: int = 5,
    printmessg: int = 0,
    tfirst: bool = False,
) -> Any:
    """`scipy.integrate.odeint`, with derivatives in `y0`, `t`, `args` and whatever `func` closes over.

    The arguments and the result are SciPy's. With tracked values, a failed integration is a RuntimeError.

    Examples
    --------
    >>> import autodiff as ad
    >>> from autodiff.scipy.integrate import odeint
    >>> slope = ad.grad(lambda k: odeint(lambda y, t: -k * y, 1.0, [0.0, 2.0])[-1, 0])(0.5)
    >>> print(f"{slope:.5f}")  # -2 / e
    -0.73576
    """
    options = {
        "Dfun": Dfun,
        "col_deriv": col_deriv,
        "ml": ml,
        "mu": mu,
        "rtol": rtol,
        "atol": atol,
        "tcrit": tcrit,
        "h0": h0,
    }
    options |= {
        "hmax": hmax,
        "hmin": hmin,
        "ixpr": ixpr,
        "mxstep": mxstep,
        "mxhnil": mxhnil,
        "mxordn": mxordn,
    }
    options |= {"mxords": mxords, "printmessg": printmessg, "tfirst": tfirst}
    if not active() or not isinstance(args, tuple):
        return scipy.integrate.odeint(func, _plain(y0), _plain(t), args, full_output=full_output, **options)
    if space_of(y0 := settle(y0)).dtype.kind == "c":
        raise TypeError(f"odeint takes no complex state ({user_line()}).\nUse solve_ivp.")
    y0, t = _floats(np.atleast_1d(y0)), _floats(t)
    tolerances = [_ODEINT_TOLERANCE if x is None else _constant(x) for x in (rtol, atol)]
    critical, max_step = () if tcrit is None else _constant(tcrit), float(_constant(hmax)) or np.inf
    settings = Settings.of("LSODA", tolerances[0], tolerances[1] * np.ones(y0.size), max_step, critical)

    def solve(closure: Closure) -> Any:
        system, params = UserSystem(closure, settings, False, tfirst, False), closure.take_values()
        operands = [y0, t, *params]
        if not any(isinstance(x, Node) for x in operands):
            with system.plainly(params) as m:
                return scipy.integrate.odeint(m.fun, y0, t, m.args, full_output=full_output, **m.options)
        if full_output:
            known, info = _odeint(*_revealed(operands, "odeint with full_output"), system=system)
        else:
            known, info = _odeint_states(*operands, system=system), None
        states = flow(known, y0, t[0], t, *params, system=system) if known.size else known
        return (states, info) if full_output else states

    return _with_closure(solve, Model(func, args, (), options))


def _odeint(y0: Array, t: Array, *params: Array, system: UserSystem) -> tuple[np.ndarray, dict]:
    with system.plainly(params) as model, warnings.catch_warnings():
        if not model.options["printmessg"]:
            warnings.simplefilter("ignore", scipy.integrate.ODEintWarning)
        states, info = scipy.integrate.odeint(model.fun, y0, t, model.args, full_output=True, **model.options)
    require(odeint_succeeded(info), info["message"], states)
    system.remember(t, states, params)
    return states, info


_odeint_states = Opaque(lambda *operands, system: _odeint(*operands, system=system)[0], "odeint")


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
        given = {"t_eval": _plain(t_eval), "events": events, "args": args}
        return scipy.integrate.solve_ivp(fun, _plain(t_span), _plain(y0), **given, **options)
    y0, span = _floats(y0), _floats(t_span)
    times = np.zeros(0) if t_eval is None else _floats(t_eval)
    is_complex = y0.dtype.kind == "c"
    atol = np.tile(_constant(options.get("atol", 1e-6)) * np.ones(y0.size), 1 + is_complex)
    max_step = float(_constant(options.get("max_step", np.inf)))
    settings = Settings.of(method, _constant(options.get("rtol", 1e-3)), atol, max_step)
    form = {"has_times": t_eval is not None, "has_events": events is not None}

    def solve(closure: Closure) -> Any:
        system, params = UserSystem(closure, settings, is_complex, True, vectorized), closure.take_values()
        operands = [y0, span, times, *params]
        if not any(isinstance(x, Node) for x in operands):
            return _call_solve_ivp(*operands, system=system, **form)
        if t_eval is None or events is not None or dense_output:
            what = "solve_ivp with events, with dense_output or without t_eval"
            result = _solve_ivp(*_revealed(operands, what), system=system, **form)
        else:
            seen: list[Any] = []
            known, counts = _solve_ivp_states(*operands, system=system, report=partial(_keep_first, seen))
            result = type(seen[0])(seen[0], y=known)
            result.update({name: n if isinstance(n, Node) else int(n) for name, n in zip(_COUNTS, counts)})
        return _Solution(system, y0, span, params).follow(result, None if t_eval is None else times)

    listed = () if events is None else [events] if callable(events) else list(events)
    return _with_closure(solve, Model(fun, () if args is None else tuple(args), listed, options))


def _call_solve_ivp(
    y0: Array,
    span: Array,
    times: Array,
    *params: Array,
    system: UserSystem,
    has_times: bool,
    has_events: bool,
) -> Any:
    with system.plainly(params) as model:
        given = {"t_eval": times if has_times else None, "events": model.events if has_events else None}
        return scipy.integrate.solve_ivp(
            model.fun, span, y0, args=model.args or None, **given, **model.options
        )


def _solve_ivp(*operands: Array, system: UserSystem, **form: bool) -> Any:
    result = _call_solve_ivp(*operands, system=system, **form)
    require(result.success, result.message, result.y)
    system.remember(result.t, np.transpose(result.y), operands[3:])
    return result


def _states_and_counts(*operands: Array, system: UserSystem, report: Callable[[Any], None]) -> tuple:
    result = _solve_ivp(*operands, system=system, has_times=True, has_events=False)
    report(result)
    return np.asarray(result.y), np.array([result[name] for name in _COUNTS])


def _keep_first(seen: list[Any], result: Any) -> None:
    """Keep one result for its status and message, which every success shares."""
    seen[:] = seen or [result]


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
        t = _floats(t)
        times = settle(np.atleast_1d(t))
        (plain,) = _revealed([times], "the dense output of solve_ivp")
        states = self._states(self._dense(plain).T, times)
        return states.T if t.ndim else states[0]

    def __getattr__(self, name: str) -> Any:
        if name == "n_segments":
            return self._dense.n_segments
        raise AttributeError(
            f"The dense output of a differentiated solve_ivp has no {name!r}, as it has no derivative.\n"
            "Call it, or use the result's t and y."
        )


def _with_closure(solve: Callable[[Closure], Any], model: Model) -> Any:
    """Solve, and start again if the model turns out to read a Variable from a place that is not searched."""
    variables: list[Variable] = []
    while True:
        try:
            return solve(Closure(model, variables))
        except UnlistedVariableError as error:
            if any(error.variable is variable for variable in variables):
                raise
            variables.append(error.variable)


def _floats(value: Any) -> Array:
    """An argument in double precision, as SciPy takes it, and out of reach of later writes."""
    value = settle(value)
    value = value if isinstance(value, Node) else np.asarray(value)
    dtype = np.complex128 if space_of(value).dtype.kind == "c" else np.float64
    return snapshot(settle(value if space_of(value).dtype == dtype else value.astype(dtype)))


def _plain(value: Any) -> Any:
    return settle(value) if holds_nodes([value]) else value


def _constant(option: Any) -> np.ndarray:
    """A tolerance or a limit on the steps, on which the exact solution does not depend."""
    return np.asarray(reveal(option, "an option of an ODE solver", lossless=True), float)


def _revealed(operands: Sequence[Array], what: str) -> list[Array]:
    """Plain operands, for a call whose result has no fixed form. A compiled function then guards them."""
    if any(isinstance(layer.progenitor, Batch) for x in operands for layer in layers(x)):
        raise BatchingError(
            f"Under vmap, {what} gives results whose form differs between items ({user_line()}).\n"
            "Ask for the states at fixed times alone, or use a Python loop."
        )
    return [reveal(x, what, lossless=True) for x in operands]
