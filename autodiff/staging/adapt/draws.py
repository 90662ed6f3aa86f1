"""Random draws with a tracked location or scale. Each is a standard draw that is moved and stretched."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array

Method = Callable[..., Any]


def _moved(draw: Method, loc: Any, scale: Any, size: Any) -> Array:
    """``loc + scale * draw(size)``, which takes the same numbers from the generator as NumPy does."""
    loc, scale = as_array(loc), as_array(scale)
    if np.any(scale < 0):
        raise ValueError("scale < 0")
    shape = np.broadcast_shapes(loc.shape, scale.shape)
    noise = draw(size=shape or None if size is None else size)
    return np.broadcast_to(loc, np.shape(noise))[()] + np.broadcast_to(scale, np.shape(noise))[()] * noise


def _location_and_scale(draw: Method, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
    return _moved(draw, loc, scale, size)


def _scale(draw: Method, scale: Any = 1.0, size: Any = None) -> Array:
    return _moved(draw, 0.0, scale, size)


def _uniform(draw: Method, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Array:
    return _moved(draw, low, as_array(high) - as_array(low), size)


def _lognormal(draw: Method, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Array:
    return np.exp(_moved(draw.__self__.normal, mean, sigma, size))  # type: ignore[attr-defined]


DRAWS: dict[str, Method] = {
    **dict.fromkeys(("normal", "laplace", "logistic", "gumbel"), _location_and_scale),
    "exponential": _scale,
    "rayleigh": _scale,
    "uniform": _uniform,
    "lognormal": _lognormal,
}
"""By the name of a generator's method, a function of that method and its arguments."""
