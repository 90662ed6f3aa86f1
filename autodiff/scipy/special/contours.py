"""High derivatives of analytic functions, by Cauchy's integral round a circle.

A recurrence for derivatives subtracts large terms to leave a small one, and loses more at each order. On a
circle of the right radius, the wanted term of the Taylor series is about as large as the function itself.
"""

from collections.abc import Callable

import numpy as np

from autodiff.scipy.special import ufuncs as special

Function = Callable[..., np.ndarray]

_SHRINKINGS = 0.75 ** np.arange(16)
_NOISE = 1e-13  # a bound on the relative error of SciPy's functions at complex points
_BATCH = 1024  # elements at a time, since each takes hundreds of points


def _circle(points: int) -> np.ndarray:
    return np.exp(2j * np.pi / points * np.arange(points))


def _by_contour(
    f: Function, n: int, x: np.ndarray, reach: np.ndarray, *parameters: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The n-th derivative and a bound on its error, on the circle that makes ``max |f| / rⁿ`` least."""
    around = lambda radii, turns: f(
        *[p[:, None, None] for p in parameters], x[:, None, None] + radii[..., None] * turns
    )
    radii = reach[:, None] * _SHRINKINGS
    costs = np.log(abs(around(radii, _circle(16))).max(-1)) - n * np.log(radii)
    radius = reach * _SHRINKINGS[np.argmin(np.where(np.isnan(costs), np.inf, costs), -1)]
    values = around(radius[:, None], _circle(224 + 2 * n))[:, 0]
    terms = np.fft.fft(values, norm="forward")
    # Terms beyond the last wrap round onto the wanted one, so the last few must have died away.
    error = _NOISE * abs(values).max(-1) + 10 * abs(terms[:, -8:]).max(-1)
    factor = np.exp(special.gammaln(n + 1) - n * np.log(radius))
    return factor * terms[:, n], factor * error


def corrected(
    guess: np.ndarray,
    doubtful: np.ndarray,
    f: Function,
    n: int,
    x: np.ndarray,
    reach: np.ndarray,
    *parameters: np.ndarray,
) -> np.ndarray:
    """`guess` at the n-th derivative of ``f(*parameters, x)``, mended where the integral shows it wrong.

    Only `doubtful` elements are looked at. `reach` is the largest radius to try, which must stay within
    0.8 of the way to a singularity. A guess within the integral's error stays, as it may be the better.
    """
    places = np.flatnonzero(doubtful & np.isfinite(x))
    for start in range(0, len(places), _BATCH):
        some = places[start : start + _BATCH]
        found, error = _by_contour(f, n, *[each.flat[some] for each in (x, reach, *parameters)])
        found = found if x.dtype.kind == "c" else found.real
        is_wrong = np.isfinite(error) & ~(abs(found - guess.flat[some]) <= error)
        guess.flat[some[is_wrong]] = found[is_wrong]
    return guess
