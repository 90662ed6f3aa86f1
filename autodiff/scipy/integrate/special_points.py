"""A solution that stays on a tie or a singular point of its equation, as it does while a weight is zero.

One that only passes through such a point has the same derivatives by any convention. So the equation is
tested at a few times, and limits are taken at every step only if they would make a difference there.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

from autodiff.core.blocks import setting
from autodiff.core.spaces import Array, space_of
from autodiff.primitives import inner_passes
from autodiff.primitives.errors import SingularPointError
from autodiff.transforms.special_points import inner_passes as with_limits

takes_limits: ContextVar[bool] = ContextVar("takes_limits", default=False)

_SAMPLES = 6


class NeedsLimits(Exception):
    """A solve must start again, with `takes_limits` set."""


def sample_times(steps: np.ndarray) -> np.ndarray:
    """Times within a few of the steps of a solution."""
    chosen = sorted({k * (len(steps) - 2) // (_SAMPLES - 1) for k in range(_SAMPLES)})
    return np.array([0.618 * steps[k] + 0.382 * steps[k + 1] for k in chosen])


def limit_differs(
    rate: Callable[..., Array], t: float, point: Sequence[Array], moving: Sequence[bool]
) -> bool:
    """Whether the derivative of ``rate(t, *point)`` is another than the conventions give.

    A limit that cannot be found is an error if the parameters alone are at fault. The state may be resting.
    """
    rate, g = partial(rate, t), space_of(point[0]).random(np.random.default_rng(0))
    try:
        with setting(takes_limits, True):
            found = with_limits.pullback(rate, point, [True, *moving])(g)
    except SingularPointError:
        with_limits.pullback(rate, point, [False, *moving])(g)
        return False
    pairs = zip(found, inner_passes.pullback(rate, point, [True, *moving])(g), strict=True)
    sizes = [[0.0 if share is None else share for share in pair] for pair in pairs]
    return any(np.all(np.isfinite(a)) and not np.allclose(a, b, 1e-9, 0) for a, b in sizes)


def push(rate: Callable[..., Array], args: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    if takes_limits.get():
        with suppress(SingularPointError):  # at a time that the solution only passes through
            return with_limits.push(rate, args, tangents)
    return inner_passes.push(rate, args, tangents)


def pullback(rate: Callable[..., Array], args: Sequence[Array], wanted: Sequence[bool]) -> Callable[..., Any]:
    if not takes_limits.get():
        return inner_passes.pullback(rate, args, wanted)
    exact = with_limits.pullback(rate, args, wanted)

    def pull(g: Array) -> list[Array]:
        with suppress(SingularPointError):
            return exact(g)
        return inner_passes.pullback(rate, args, wanted)(g)

    return pull
