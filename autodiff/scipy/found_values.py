"""Giving a derivative to a value that SciPy found on plain numbers, or refusing it one."""

from typing import Any

import numpy as np

from autodiff.core.errors import LostDerivativeError, Refusal
from autodiff.core.spaces import Array, space_of
from autodiff.methods.implicit.errors import ConvergenceError
from autodiff.primitives.batching import by_broadcasting
from autodiff.primitives.checks import provided
from autodiff.primitives.kinds import General


class NotConverged(Refusal, ConvergenceError):
    """A derivative reached the result of a solver that found no answer."""


def _first(value: Array, *rest: Array, **options: Any) -> Array:
    return np.copy(value)[()]


_known = General(
    lambda value, like: _first(np.broadcast_arrays(value, like)[0]),  # a batch may be in `like` alone
    lambda tangents, out, value, like: tangents[1],
    lambda g, out, value, like: (None, g),
    name="solver_known",
    batch=by_broadcasting,
)


def with_derivative_of(value: Array, like: Array) -> Array:
    """SciPy's `value`, with the derivatives of `like`, which equals it within the solver's tolerance."""
    shape = space_of(value).shape
    return _known(value, like if space_of(like).shape == shape else np.reshape(like, shape))


converged = General(
    _first,
    lambda tangents, out, x, holds, message: provided(tangents[0], holds, NotConverged, message),
    lambda g, out, x, holds, message: (provided(g, holds, NotConverged, message), None),
    name="solver_converged",
)
"""``converged(x, holds, message=)`` is `x`. Unless `holds`, a derivative that reaches it is an error."""


def _refuse(g: Array, out: Array, value: Array, source: Array, message: str) -> tuple[None, Array]:
    nothing = provided(np.sum(g), g == 0, LostDerivativeError, message)
    return None, np.broadcast_to(nothing, source.shape)


without_derivative = General(
    _first,
    lambda tangents, out, value, source, message: np.sum(tangents[1]) * np.nan,
    _refuse,
    name="solver_underived",
)
"""``without_derivative(value, source, message=)`` depends on `source` in a way that has no derivative.

Reverse mode raises if the result uses it. Forward mode cannot know that yet, and makes its tangent NaN.
"""
