"""Elliptic integrals and functions, through Carlson's symmetric forms.

Those are ``∫ Π (t + xᵢ) ** -pᵢ dt`` over t > 0. A derivative in one xᵢ raises its power by 1, so one family
of integrals gives every order, with none of the differences that cancel in the textbook formulas.
"""

import math
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.spaces import Array
from autodiff.primitives.kinds import Rule, chain, or_zeros
from autodiff.scipy.special import ufuncs as special
from autodiff.scipy.special.kinds import Special, by_formula, with_tangent

Powers = tuple[float, ...]

_F, _D, _J = (0.5, 0.5, 0.5), (0.5, 0.5, 1.5), (0.5, 0.5, 0.5, 1.0)
_STEP = 0.25


def _plain_integral(powers: Powers, *xs: np.ndarray) -> np.ndarray:
    """SciPy's if it has this one, and otherwise by the trapezoid rule in the logarithm of t."""
    if tuple(sorted(powers)) == _D:
        return special.elliprd(*[xs[k] for k in np.argsort(powers)]) / 1.5
    if any(x.dtype.kind == "c" or np.any(x < 0) for x in xs):
        raise LostDerivativeError(
            f"This derivative of an elliptic integral needs real arguments, none negative ({user_line()})."
        )
    logs = np.log(xs)
    low, high = np.min(logs, 0, where=np.isfinite(logs), initial=700) - 75, np.max(logs, 0) + 30
    count = int(np.max(high - low, where=np.isfinite(high - low), initial=1) / _STEP)
    total = np.zeros_like(xs[0])
    for k in range(count + 1):
        u = low + k * _STEP
        total += np.exp(u - sum(p * np.logaddexp(u, log) for p, log in zip(powers, logs)))
    return np.where(sum(p * (x == 0) for p, x in zip(powers, xs)) >= 1, np.inf, _STEP * total)


def _slopes(powers: Powers, factor: float = 1.0) -> dict[str, Rule]:
    """The partials of `factor` times the integral with these powers."""

    def slope(k: int, out: Array, *xs: Array) -> Array:
        return -factor * powers[k] * _integral((*powers[:k], powers[k] + 1, *powers[k + 1 :]))(*xs)

    return {name: partial(slope, k) for k, name in enumerate("xyzp"[: len(powers)])}


@cache
def _integral(powers: Powers) -> Special:
    return Special(partial(_plain_integral, powers), f"carlson_{powers}", **_slopes(powers))


Special(special.elliprf, **_slopes(_F, 0.5))
Special(special.elliprd, **_slopes(_D, 1.5))
Special(special.elliprj, **_slopes(_J, 1.5))
by_formula(special.elliprc, lambda x, y: special.elliprf(x, y, y))


def _in_parameter(phi: Array, m: Array, first_kind: bool) -> Array:
    """The slope in m of an incomplete integral. Each half turn of the angle adds two complete ones."""
    turns = np.rint(phi / math.pi)
    sine, cosine = np.sin(phi - math.pi * turns), np.cos(phi)
    form = (
        (lambda x, y: special.elliprd(x, 1.0, y))
        if first_kind
        else (lambda x, y: -special.elliprd(x, y, 1.0))
    )
    complete = form(0.0, np.where(turns == 0, 1.0, 1.0 - m))
    return (sine**3 * form(cosine * cosine, 1.0 - m * sine * sine) + 2.0 * turns * complete) / 6.0


Special(special.ellipk, m=lambda out, m: special.elliprd(0.0, 1.0, 1.0 - m) / 6.0)
Special(special.ellipkm1, p=lambda out, p: special.elliprd(0.0, 1.0, p) / -6.0)
Special(special.ellipe, m=lambda out, m: special.elliprd(0.0, 1.0 - m, 1.0) / -6.0)
Special(
    special.ellipkinc,
    phi=lambda out, phi, m: 1.0 / np.sqrt(1.0 - m * np.square(np.sin(phi))),
    m=lambda out, phi, m: _in_parameter(phi, m, True),
)
Special(
    special.ellipeinc,
    phi=lambda out, phi, m: np.sqrt(1.0 - m * np.square(np.sin(phi))),
    m=lambda out, phi, m: _in_parameter(phi, m, False),
)


def _jacobi_tangent(tangents: Sequence[Array], out: Array, u: Array, m: Array) -> Array:
    """The amplitude is the angle at which the integral of the first kind is u."""
    (sn, cn, dn, phi), (du, dm) = out, tangents
    advance, flattening = or_zeros(du, sn), 0.0
    if dm is not None:
        advance, flattening = advance - chain(dm, _in_parameter(phi, m, True)), dm * (0.5 * sn * sn / dn)
    return cn * dn * advance, -sn * dn * advance, -m * sn * cn * advance - flattening, dn * advance


with_tangent(special.ellipj, _jacobi_tangent)
