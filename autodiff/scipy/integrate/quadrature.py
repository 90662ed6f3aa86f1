"""`quad` and its kin: SciPy's own call gives the value, and `integrals` gives it its derivatives."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import integrate

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.primitive import settle
from autodiff.core.semantics import in_force
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import reveal
from autodiff.reflection.closures import Closure, with_closure
from autodiff.scipy.integrate.integrals import Integrand, integral
from autodiff.scipy.optimize.answers import arguments_in, function_in, is_followed
from autodiff.scipy.plain_steps import as_plain, in_any_item, on_closure, plain_arguments, under_transforms
from autodiff.transforms.arguments import Function

_CALLBACKS = ("f", "func", "gfun", "hfun", "qfun", "rfun", "ranges")


def _power_weight(kind: str, x: Array, a: Array, b: Array, wvar: Sequence[Array]) -> Array:
    logarithms = {"alg": [], "alg-loga": [x - a], "alg-logb": [b - x], "alg-log": [x - a, b - x]}[kind]
    return (x - a) ** wvar[0] * (b - x) ** wvar[1] * np.prod([1.0, *map(np.log, logarithms)])


def _of_one_variable(given: dict[str, Any], x: Array, weight: str | None) -> Array:
    value = settle(function_in(given)(x, *arguments_in("quad", given)))
    if weight in ("cos", "sin"):
        return value * getattr(np, weight)(given["wvar"] * x)
    return value * _power_weight(weight, x, given["a"], given["b"], given["wvar"]) if weight else value


def _limits(limits: Any, *args: Array) -> Any:
    return limits(*args) if callable(limits) else limits


def _outermost(name: str, given: dict[str, Any]) -> tuple[Array, Array, dict[str, Any], Function]:
    """The limits, the options and the integrand ``f(x, weight)`` of the outermost integral."""
    if name in ("quad", "quad_vec"):
        return given["a"], given["b"], given, partial(_of_one_variable, given)
    args, options = arguments_in(name, given), given.get("opts") or {}
    if name == "nquad":
        ranges = given["ranges"]
    else:
        options = {key: given[key] for key in ("epsabs", "epsrel") if key in given}
        ranges = [
            lambda y, x, *_: [_limits(given[key], x, y) for key in ("qfun", "rfun")],
            lambda x, *_: [_limits(given[key], x) for key in ("gfun", "hfun")],
            [given["a"], given["b"]],
        ][name == "dblquad" :]
    options = [options] * len(ranges) if isinstance(options, dict) else options

    def inner(x: Array, weight: str | None) -> Array:
        if len(ranges) == 1:
            return given["func"](x, *args)
        return nquad(given["func"], ranges[:-1], (x, *args), options[:-1])[0]

    a, b = _limits(ranges[-1], *args)
    return a, b, _limits(options[-1], *args), inner


def _is_rough_at_an_end(f: Function, a: Array, b: Array) -> bool:
    """Whether a limit is singular or on a jump, so that the integrand's value there is of no use."""
    a, b = float(a), float(b)
    with suppress(ArithmeticError, ValueError), np.errstate(all="ignore"):
        values = np.array([f(x) for x in (a, b, a + 1e-6 * (b - a), b - 1e-6 * (b - a))])
        return not np.all(abs(values[:2] - values[2:]) <= 1e-2 * abs(values[2:]))
    return True


@cache
def _sorts_complex_limits() -> bool:
    """SciPy 1.17 puts the limits of a complex integral in order, and does not change its sign for that."""
    return integrate.quad(lambda x: 1.0, 1, 0, complex_func=True)[0].real > 0


def _follow(
    name: str, given: dict[str, Any], closure: Closure, params: Sequence[Array], value: Array
) -> Array:
    """SciPy's value as a function of the limits and of the tracked values in reach of the arguments."""
    a, b, options, _ = _outermost(name, given)
    a, b, weight = settle(a) * np.float64(1), settle(b) * np.float64(1), options.get("weight")
    if options.get("complex_func") and _sorts_complex_limits():  # the derivative must be that of its value
        a, b = settle(np.where(b < a, b, a)), settle(np.where(b < a, a, b))
    # A weight that moves becomes a factor of the integrand.
    moves = bool(weight) and is_followed(options["wvar"])
    is_factor = moves or (is_followed(a, b) and weight not in (None, "cos", "sin"))
    if is_factor and (weight == "cauchy" or name != "quad"):
        raise LostDerivativeError(
            f"{name} has no derivative in the limits or the wvar of weight={weight!r} ({user_line()}).\n"
            "Substitute a variable in which those are fixed."
        )
    kept = {"limit": max(options.get("limit", 0), 200), "epsrel": options.get("epsrel", 0.0)}
    kept |= {key: options[key] for key in ("weight", "wvar") if weight and not is_factor}
    if options.get("points") is not None and not weight:
        kept["points"] = reveal(options["points"], "The points of quad", lossless=True)

    def function(x: Array, *params: Array) -> Array:
        with closure.holding(params) as (held,):
            return settle(np.ravel(_outermost(name, held)[3](x, weight if is_factor else None)))

    def scaled(t: Array, a: Array, b: Array, *params: Array) -> Array:
        return settle((b - a) * function(settle(a + (b - a) * t), *params))

    def is_rough(held: dict[str, Any]) -> bool:
        *limits, _, f = _outermost(name, held)
        limits = as_plain(limits)
        return np.isfinite(limits).all() and _is_rough_at_an_end(lambda x: as_plain(f(x, weight)), *limits)

    chosen: Function = function
    operands = a, b, *params
    if is_followed(a, b) and "weight" not in kept and in_any_item(on_closure(is_rough, closure, params)):
        kept.pop("points", None)
        chosen, operands = scaled, (np.float64(0), np.float64(1), *operands)
    integrand = Integrand(chosen, closure, in_force(), kept)
    return np.reshape(integral(settle(np.ravel(value)), *operands, integrand=integrand), np.shape(value))[()]


def _quadrature(theirs: Function) -> Function:
    name = theirs.__name__

    def run(given: dict[str, Any]) -> tuple:
        return theirs(**plain_arguments(given, _CALLBACKS))

    def solve(given: dict[str, Any], closure: Closure) -> tuple:
        value, *rest = on_closure(run, closure, params := closure.take_values())
        return _follow(name, given, closure, params, value) if is_followed(*params) else value, *rest

    doc = f"`scipy.integrate.{name}`, differentiable in its limits and in what its integrand uses."
    ours = lambda given: with_closure(partial(solve, given), (given,))
    return under_transforms(theirs, ours, _CALLBACKS, __package__, doc)


quad, quad_vec, dblquad, tplquad, nquad = (
    _quadrature(getattr(integrate, name)) for name in ("quad", "quad_vec", "dblquad", "tplquad", "nquad")
)
