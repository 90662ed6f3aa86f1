"""The derivative of an integral, by Leibniz's rule.

It is the integral of the integrand's derivative, with a term for each limit that moves. That is an integral
of its own, found to its own accuracy, so every order follows. A jump that moves acts as a limit of two
pieces.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import integrate

from autodiff.core.blocks import block
from autodiff.core.errors import user_line
from autodiff.core.primitive import settle
from autodiff.core.progenitor import isolated
from autodiff.core.semantics import Semantics, using
from autodiff.core.spaces import Array, space_of
from autodiff.methods.implicit.plain import Opaque
from autodiff.primitives import inner_passes
from autodiff.primitives.errors import SingularPointError
from autodiff.primitives.inner_passes import pullback, push
from autodiff.primitives.kinds import chain, or_zeros
from autodiff.reflection.closures import Closure
from autodiff.scipy.found_values import NotConverged
from autodiff.scipy.integrate.switches import is_seeking_jumps, jumps, nearest_margin
from autodiff.scipy.optimize.roots import root_near
from autodiff.scipy.plain_steps import in_any_item
from autodiff.transforms.special_points import inner_passes as with_limits

Function = Callable[..., Any]

_FEW = 32  # up to so many components, each has a call of QUADPACK's to itself


@dataclass(frozen=True)
class Integrand:
    """``function(x, *params)``, which gives a vector, and the options of `quad` that suit it."""

    function: Function
    closure: Closure
    semantics: Semantics | None
    options: dict[str, Any]

    @block
    def as_it_was(self) -> Iterator[None]:
        with using(self.semantics), self.closure.as_it_was(), np.errstate(all="ignore"):
            yield

    def __call__(self, x: Array, *params: Array) -> Array:
        with self.as_it_was():
            return self.function(x, *params)


def _quadpack(f: Function, a: float, b: float, options: dict[str, Any]) -> tuple[float, float] | None:
    """A scalar integral and a bound on its error, or None. QUADPACK copes with weights and singular ends."""
    options = options | {"full_output": 1}
    loosest = options.pop("epsrel")
    size = abs(integrate.quad(lambda x: abs(f(x)), a, b, **options | {"epsrel": 1.0, "epsabs": np.inf})[0])
    for tolerance in (1e-9, max(loosest, 1e-6)):
        bounds = {"epsrel": tolerance, "epsabs": tolerance * size + np.finfo(float).tiny}
        value, _, _, *complaints = integrate.quad(f, a, b, **options | bounds)
        if not complaints and np.isfinite(value):
            return value, tolerance * max(size, abs(value))
    return None


def _by_components(f: Function, a: float, b: float, options: dict[str, Any], units: np.ndarray) -> Any:
    """Alone, a component with a narrow peak may look like zero. So a mixture of all of them must agree."""
    parts: list[Any] = [_quadpack(lambda x, k=k: f(x)[k], a, b, options) for k in range(len(units))]
    weights = np.random.default_rng(0).uniform(1, 2, len(units)) / units
    mixture = _quadpack(lambda x: weights @ f(x), a, b, options) if len(units) > 1 else parts[0]
    if mixture is None or None in parts:
        return None
    values, errors = np.transpose(parts)
    agrees = len(units) == 1 or abs(weights @ values - mixture[0]) <= 100 * (weights @ errors + mixture[1])
    return values if agrees else None


def _all_at_once(f: Function, a: float, b: float, options: dict[str, Any], units: np.ndarray) -> Any:
    if options.get("weight"):
        return None
    rule = partial(integrate.quad_vec, a=a, b=b, norm="max", points=options.get("points"), full_output=True)
    size = np.max(abs(rule(lambda x: abs(f(x)) / units, limit=1)[0]))
    values, _, outcome = rule(lambda x: f(x) / units, epsabs=1e-8 * size + 1e-200, limit=options["limit"])
    return values * units if outcome.success else None


def _integrate(a: Array, b: Array, *params: Array, integrand: Integrand) -> np.ndarray:
    a, b, seen = float(a), float(b), {}

    def f(x: float) -> np.ndarray:
        if x not in seen:
            vector = integrand.function(x, *params)
            seen[x] = np.array(vector, np.result_type(vector, float))
        return seen[x].view(float)

    with isolated(), integrand.as_it_was():
        if a != b:
            _quadpack(lambda x: np.sum(abs(f(x))) * 0, a, b, integrand.options)  # a first look
        units = np.max([abs(f(x)) for x in list(seen) or [a]], 0)
        units = np.where(units > 0, units, units.max() or 1.0)
        dtype = next(iter(seen.values())).dtype
        for method in (_by_components, _all_at_once)[:: 1 if len(units) <= _FEW else -1]:
            values = np.zeros(len(units)) if a == b else method(f, a, b, integrand.options, units)
            if values is not None:
                return np.ascontiguousarray(values).view(dtype)
    raise _diverged("The integral of the integrand's derivative")


def _diverged(what: str) -> NotConverged:
    return NotConverged(
        f"{what} did not converge, so quad has no derivative here ({user_line()}).\n"
        "Raise limit, or list the difficult places in points. If a singularity moves with a limit b, "
        "substitute x = b * t."
    )


def _find_jumps(
    a: Array, b: Array, *params: Array, integrand: Integrand, moving: Sequence[bool]
) -> np.ndarray:
    """The places of the jumps that move. On the way, this checks that the integral itself converges."""
    a, b, nodes = float(a), float(b), set()

    @cache
    def weights(size: int) -> np.ndarray:
        return np.random.default_rng(0).uniform(1, 2, size)

    def mixture(x: float) -> float:
        nodes.add(x)
        vector = integrand.function(x, *params)
        return weights(vector.size) @ (vector.real + vector.imag)

    with isolated(), integrand.as_it_was():
        if a == b:
            return np.zeros(0)
        if _quadpack(mixture, a, b, integrand.options) is None:
            raise _diverged("The integral")
        places = sorted(nodes, reverse=b < a)
        found = list(jumps(integrand.function, places, lambda x: params, moving, 1e-8)) if any(moving) else []
        for jump in found:
            before, after = (_margin(x, integrand.function, *params) for x in (jump.before, jump.after))
            if np.sign(before) == np.sign(after):  # the jump comes from a rounding, not from a comparison
                raise _diverged("The search for a jump in the integrand")
        return np.array([jump.before for jump in found], float)


_integrated, _jumps = Opaque(_integrate, "quad_integrate"), Opaque(_find_jumps, "quad_jumps")


def _integral(a: Array, b: Array, *params: Array, integrand: Integrand) -> Array:
    return integral(_integrated(a, b, *params, integrand=integrand), a, b, *params, integrand=integrand)


def _margin(x: Array, function: Function, *params: Array) -> Array:
    """A comparison of the parameters alone makes no jump, however close it is."""
    return nearest_margin(lambda x: function(x, *params), x)[0]


def _in_pieces(
    places: Array, integrand: Integrand, value: Array, a: Array, b: Array, *params: Array
) -> Array:
    """What has the derivatives of the integral, given where its integrand jumps."""
    if integrand.options.get("weight") not in (None, "cos", "sin"):
        raise _diverged("With this weight, the derivative at a moving jump")
    edges = [a]
    for place in places:
        x = root_near("The search for a jump in an integrand", _margin, (integrand, *params), place)
        gap = np.where(a < b, 1e-12, -1e-12) * np.where(place == 0, 1.0, abs(place))
        edges += [settle(x - gap), settle(x + gap)]
    edges.append(b)
    return sum(integral(value, *ends, *params, integrand=integrand) for ends in zip(edges[::2], edges[1::2]))


def _at_limit(integrand: Integrand, x: Array, params: Sequence[Array]) -> Array:
    if not in_any_item(np.isfinite(x)):
        return 0.0
    weight = integrand.options.get("weight")
    return integrand(x, *params) * (getattr(np, weight)(integrand.options["wvar"] * x) if weight else 1.0)


def _at_a_node(derivative: Callable[[Any, Array], Any], x: Array) -> Any:
    """A derivative of the integrand, with limits. One that fails at this node alone does not matter."""
    try:
        return derivative(inner_passes if is_seeking_jumps() else with_limits, x)
    except SingularPointError:
        derivative(with_limits, x + 1e-9 * (1 + abs(x)))
        return derivative(inner_passes, x)


def _tangent(function: Function, moving: Sequence[bool], x: Array, *operands: Array) -> Array:
    given = iter(operands[len(moving) :])
    tangents = [next(given) if moves else None for moves in moving]
    args = operands[: len(moving)]
    return settle(_at_a_node(lambda passes, x: passes.push(partial(function, x), args, tangents)[1], x))


def _cotangents(function: Function, moving: Sequence[bool], x: Array, g: Array, *params: Array) -> Array:
    shares = _at_a_node(lambda passes, x: passes.pullback(partial(function, x), params, moving)(g, True), x)
    parts = [np.ravel(or_zeros(share, p)) for share, p, moves in zip(shares, params, moving) if moves]
    return settle(np.concatenate(parts))


class _Integral(Opaque):
    """``integral(value, a, b, *params, integrand=)`` is the known value, as a function of the rest."""

    differentiable = True

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        (_, a, b, *params), integrand = args, options["integrand"]
        moving = [tangent is not None for tangent in tangents[3:]]
        if len(places := _jumps(*args[1:], integrand=integrand, moving=moving)):
            return push(partial(_in_pieces, places, integrand, args[0]), args[1:], tangents[1:])[1]
        ends = [(x, sign * v) for x, sign, v in zip((a, b), (-1, 1), tangents[1:]) if v is not None]
        terms = [chain(v, _at_limit(integrand, x, params)) for x, v in ends]
        if any(moving):
            inner = replace(integrand, function=partial(_tangent, integrand.function, moving))
            terms.append(
                _integral(a, b, *params, *[v for v in tangents[3:] if v is not None], integrand=inner)
            )
        return sum(terms) if terms else None

    def vjp(self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple) -> Sequence:
        (_, a, b, *params), integrand, moving = args, options["integrand"], tracked[3:]
        if len(places := _jumps(*args[1:], integrand=integrand, moving=moving)):
            return [
                None,
                *pullback(partial(_in_pieces, places, integrand, args[0]), args[1:], tracked[1:])(g),
            ]
        shares: list[Array] = [None] * len(args)
        for k, sign in ((1, -1), (2, 1)):
            if tracked[k]:
                shares[k] = sign * np.sum(chain(g, _at_limit(integrand, args[k], params)))
        if any(moving):
            inner = replace(integrand, function=partial(_cotangents, integrand.function, moving))
            flat = _integral(a, b, settle(g), *params, integrand=inner)
            spaces = {k: space_of(args[k]) for k in range(3, len(args)) if tracked[k]}
            edges = pairwise(accumulate([space.size for space in spaces.values()], initial=0))
            for (k, space), (start, stop) in zip(spaces.items(), edges):
                shares[k] = flat[start:stop].reshape(space.shape)
        return shares


integral = _Integral(lambda value, *operands, integrand: value.copy(), "quad")
