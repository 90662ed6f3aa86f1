"""`odeint`: SciPy's own call gives the values, and `flow` gives them their derivatives."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.integrate

from autodiff.core.errors import user_line
from autodiff.core.node import Node
from autodiff.core.primitive import settle
from autodiff.core.progenitor import active
from autodiff.core.spaces import Array, space_of
from autodiff.methods.implicit.plain import Opaque
from autodiff.numpy.conversion import holds_nodes
from autodiff.reflection.closures import Closure, with_closure
from autodiff.scipy.integrate.arguments import constant, floats, plain, revealed
from autodiff.scipy.integrate.flow import flow
from autodiff.scipy.integrate.nesting import reentrant
from autodiff.scipy.integrate.solvers import Settings, odeint_succeeded, require
from autodiff.scipy.integrate.systems import Model, UserSystem

_ODEINT_TOLERANCE = 1.49012e-8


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
        "Dfun": Dfun, "col_deriv": col_deriv, "ml": ml, "mu": mu, "rtol": rtol, "atol": atol, "tcrit": tcrit,
        "h0": h0, "hmax": hmax, "hmin": hmin, "ixpr": ixpr, "mxstep": mxstep, "mxhnil": mxhnil,
        "mxordn": mxordn, "mxords": mxords, "printmessg": printmessg, "tfirst": tfirst,
    }  # fmt: skip
    if not active() or not isinstance(args, tuple):
        return reentrant(
            scipy.integrate.odeint, func, plain(y0), plain(t), args, full_output=full_output, **options
        )
    if space_of(y0 := settle(y0)).dtype.kind == "c":
        raise TypeError(f"odeint takes no complex state ({user_line()}).\nUse solve_ivp.")
    y0, t = floats(np.atleast_1d(y0)), floats(t)
    tolerances = [_ODEINT_TOLERANCE if x is None else constant(x) for x in (rtol, atol)]
    critical, max_step = () if tcrit is None else constant(tcrit), float(constant(hmax)) or np.inf
    settings = Settings.of("LSODA", tolerances[0], tolerances[1] * np.ones(y0.size), max_step, critical)

    def solve(closure: Closure) -> Any:
        system = UserSystem(closure, _call_odeint, settings, False, tfirst, False)
        params = closure.take_values()
        operands = [y0, t, *params]
        if not any(isinstance(x, Node) for x in operands):
            return system.call(lambda model: _call_odeint(model, y0, t, full_output), y0, t, params)
        if full_output:
            known, info = _odeint(*revealed(operands, "odeint with full_output"), system=system)
        else:
            needs_python = Dfun or holds_nodes(options.values())
            native = None if needs_python else copy.deepcopy(options) | {"tfirst": False}
            known, info = _odeint_states(*operands, system=system, native=native), None
        system.is_solved = True
        states = flow(known, y0, t[0], t, *params, system=system) if known.size else known
        return (states, info) if full_output else states

    return with_closure(solve, Model(func, args, (), options))


def _call_odeint(model: Model, y0: np.ndarray, times: np.ndarray, full_output: int = 0) -> Any:
    options = model.options | {"full_output": full_output}
    return reentrant(scipy.integrate.odeint, model.fun, y0, times, model.args, **options)


def _odeint(y0: Array, t: Array, *params: Array, system: UserSystem, native: dict | None = None) -> tuple:
    """`native` has the options for a native rate, unless they need the user's own functions."""

    def solve(model: Model) -> Any:
        with warnings.catch_warnings():
            if not model.options["printmessg"]:
                warnings.simplefilter("ignore", scipy.integrate.ODEintWarning)
            return _call_odeint(model, y0, t, full_output=True)

    found = None
    if native and system.is_compiled and system.is_solved:
        found = system.solving(
            lambda: system.by_odeint(lambda f: solve(Model(f, (), (), native)), y0, t, params)
        )
    states, info = found or system.call(solve, y0, t, params)
    require(odeint_succeeded(info), info["message"], states)
    system.remember(t, states, params)
    return states, info


_odeint_states = Opaque(lambda *operands, **options: _odeint(*operands, **options)[0], "odeint")
