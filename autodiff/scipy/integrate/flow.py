"""The derivatives of the exact solution of an ODE, as primitives whose rules are made of one another.

Values come from the user's own call to SciPy. ``flow(known, y0, t0, times, *params, system=...)`` returns
those `known` states, one row per time, and gives them their dependence on the other operands.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from autodiff.core.node import primal
from autodiff.core.primitive import settle
from autodiff.core.progenitor import isolated
from autodiff.core.spaces import Array, space_of
from autodiff.methods.implicit.plain import Opaque
from autodiff.primitives.inner_passes import pullback, push
from autodiff.primitives.kinds import chain, or_zeros
from autodiff.primitives.shapes import stack
from autodiff.scipy.integrate.adjoint import cotangents
from autodiff.scipy.integrate.solvers import distinct_times, states_at
from autodiff.scipy.integrate.switches import makes_decisions, margin
from autodiff.scipy.integrate.systems import System, TangentSystem, UserSystem


def _known(known: Array, *operands: Array, **options: Any) -> Array:
    return known.copy()


def _solve(y0: Array, t0: Array, times: Array, *params: Array, system: TangentSystem) -> Array:
    grid, places = distinct_times(float(t0), times)
    if len(grid) == 1:
        return y0[None][places]
    base, start, own = system.base, y0[: len(y0) // 2], params[: len(system.moving)]

    def states() -> np.ndarray:
        visited = system.visited(y0, grid, params)
        base.solution(start, grid, own, system.moving, base.settings.over(grid, visited))
        settings = system.settings.over(grid, visited)
        if path := system.native_solution(y0, grid, params, settings):
            return path(grid).T
        return states_at(system.plain_rate(params), y0, grid, settings)

    return system.solving(states)[places]


def _magnitude(*operands: Array) -> Array:
    """A power of two near the size of some tangents, relative to the values, which follow them, if large."""
    pairs = zip(operands[: len(operands) // 2], operands[len(operands) // 2 :], strict=True)
    size = np.max([np.max(np.abs(v) / np.maximum(1.0, np.abs(x)), initial=0.0) for v, x in pairs])
    return np.ldexp(1.0, np.frexp(size)[1] - 1)


solve = Opaque(_solve, "ode_solve")
magnitude = Opaque(_magnitude, "ode_magnitude")


def _rates(times: Array, states: Array, *params: Array, system: System) -> Array:
    with system.as_solved():
        return stack(*[system.rate(settle(times[k]), settle(states[k]), *params) for k in range(len(times))])


def _plain_rates(times: Array, states: Array, *params: Array, system: System) -> Array:
    return system.solving(lambda: np.array(list(map(system.plain_rate(params), times, states))))


class _Rates(Opaque):
    """The rate at each of some times and states. As a primitive it may branch, under jit and vmap too."""

    differentiable = True

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        return push(partial(_rates, **options), args, tangents)[1]

    def vjp(self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple) -> Sequence:
        return pullback(partial(_rates, **options), args, tracked)(g)


rates = _Rates(_plain_rates, "ode_rates")


def _initial_rate(t0: Array, y0: Array, params: Sequence[Array], system: System) -> Array:
    return rates(stack(t0), stack(y0), *params, system=system)[0]


class _Flow(Opaque):
    """A later output moves along the rate, and a later start is a start from further back along it."""

    differentiable = True

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        (_, y0, t0, times, *params), system = args, options["system"]
        _, dy0, dt0, dtimes, *dparams = tangents
        total = None if dtimes is None else chain(dtimes[:, None], rates(times, out, *params, system=system))
        if dt0 is not None:
            dy0 = or_zeros(dy0, y0) - chain(dt0, _initial_rate(t0, y0, params, system))
        moving = [v is not None for v in dparams]
        if dy0 is None and not any(moving):
            return total
        vectors = [or_zeros(dy0, y0), *[v for v in dparams if v is not None]]
        # The equation is linear in the tangents, so it is solved at unit size, where tolerances make sense.
        size = magnitude(*vectors, y0, *[x for x, moves in zip(params, moving, strict=True) if moves])
        s0, *scaled = [settle(v / size) for v in vectors]
        operands = (settle(np.concatenate([y0, s0])), t0, times, *params, *scaled)
        linearised = TangentSystem(system, moving)
        both = flow(solve(*operands, system=linearised), *operands, system=linearised)
        tangent = size * both[:, len(y0) :]
        return tangent if total is None else total + tangent

    def vjp(self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple) -> Sequence:
        (_, y0, t0, times, *params), system = args, options["system"]
        shares: list[Array] = [None] * len(args)
        if tracked[3]:
            shares[3] = np.sum(chain(g, rates(times, out, *params, system=system)), axis=1)
        if any(tracked[1:3] + tracked[4:]):
            wanted = (False, True, False, False, *tracked[4:])
            found = iter(adjoint(g, *args, system=system, wanted=wanted))
            shares = [next(found) if chosen else share for share, chosen in zip(shares, wanted, strict=True)]
        if tracked[2]:
            shares[2] = -np.sum(chain(shares[1], _initial_rate(t0, y0, params, system)))
        return shares


flow = _Flow(_known, "ode_flow")


def _adjoint(
    g: Array, known: Array, y0: Array, t0: Array, times: Array, *params: Array, **options: Any
) -> Any:
    system, wanted = options["system"], options["wanted"][4:]
    return system.solving(partial(cotangents, system, g, y0, float(t0), times, params, wanted))


class _Adjoint(Opaque):
    """The gradient of ``<g, flow(x)>`` in the `wanted` operands.

    A Hessian is symmetric, so both rules are the gradient of ``<g, a tangent of flow(x)>``. That is one more
    adjoint solve, of the tangent system, and so no state is ever integrated backwards.
    """

    differentiable = True

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        (g, *x), (dg, *dx), wanted = args, tangents, options["wanted"]
        totals = [None] * len(out) if dg is None else self(dg, *x, **options)
        if all(v is None for v in dx):
            return totals
        shares = pullback(partial(_tangent, options["system"], dx), x, wanted)(g)
        terms = [share for share, chosen in zip(shares, wanted, strict=True) if chosen]
        return tuple(
            b if a is None else a if b is None else a + b for a, b in zip(totals, terms, strict=True)
        )

    def vjp(self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple) -> Sequence:
        given, (weights, *x) = iter(g), args
        tangent = partial(
            _tangent, options["system"], [next(given) if w else None for w in options["wanted"]]
        )
        shares = pullback(tangent, x, tracked[1:])(weights) if any(tracked[1:]) else [None] * len(x)
        return [tangent(*x) if tracked[0] else None, *shares]


def _tangent(system: System, tangents: Sequence[Array], *operands: Array) -> Array:
    return push(partial(flow, system=system), operands, tangents)[1]


adjoint = _Adjoint(_adjoint, "ode_adjoint")


def _levels(
    functions: Sequence[Callable[..., Array]],
    system: UserSystem,
    times: Array,
    known: Array,
    y0: Array,
    t0: Array,
    *params: Array,
) -> Array:
    states = flow(known, y0, t0, times, *params, system=system)
    with system.as_solved():
        return stack(*[function(times[k], states[k], *params) for k, function in enumerate(functions)])


def _levels_and_slopes(point: Sequence[Array], system: UserSystem, which: int) -> tuple[Any, Array]:
    """What is zero at the crossings, as a function of `point`, and how fast it passes through zero."""
    event, later = partial(system.event, which), [space_of(point[0]).ones(), *[None] * (len(point) - 1)]
    times, states, _, t0, *params = map(primal, point)
    levels = partial(_levels, [event] * len(times), system)
    values, slopes = push(levels, point, later)
    # An event may jump across zero. Then it has no slope, or one that would not bring it to zero in time.
    resolution = 1e-6 * abs(times - t0) + 1e-13 * (1 + abs(times))
    is_step = primal(slopes) == 0
    for k in np.flatnonzero(abs(primal(values)) > resolution * abs(primal(slopes))):
        with isolated(), system.as_solved():
            args = [times[k], states[k], *params]
            is_step[k] |= makes_decisions(lambda _, *args: event(*args), 0.0, args, [True] * len(args))
    if not is_step.any():
        return levels, slopes
    levels = partial(_levels, [partial(margin, event) if steps else event for steps in is_step], system)
    return levels, push(levels, point, later)[1]


class _Crossings(Opaque):
    """``crossings(times, states, y0, t0, *params)``: the known times at which an event function is zero.

    It stays zero as the operands move, so a time moves by minus its change over its slope along the solution.
    """

    differentiable = True

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        levels, slopes = _levels_and_slopes(point := [out, *args[1:]], **options)
        return -push(levels, point, tangents)[1] / slopes

    def vjp(self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple) -> Sequence:
        levels, slopes = _levels_and_slopes(point := [out, *args[1:]], **options)
        return pullback(levels, point, tracked)(chain(g, -1 / slopes))


crossings = _Crossings(_known, "ode_crossings")
