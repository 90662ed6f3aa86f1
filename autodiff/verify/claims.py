"""The derivatives under test, as linear maps between coordinates, and the engine's two."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from autodiff.numpy.containers import flatten
from autodiff.transforms.derivatives import jvp, make_vjp
from autodiff.verify.coordinates import Coordinates
from autodiff.verify.sampled import Sampled

LinearMap = Callable[[np.ndarray], np.ndarray]


class Claim(Protocol):
    """A pushforward, which takes a tangent, or else a pullback, which takes a cotangent."""

    is_forward: bool

    def __call__(self, vector: np.ndarray, /) -> np.ndarray: ...


ClaimAt = Callable[[Sampled], Claim]
"""Gives the claim at any point."""


class Malformed(ValueError):
    """A derivative has the wrong structure, shape or dtype, or holds a NaN or an infinity."""


class Infinite(Malformed):
    """A derivative holds an infinity, which may be the truth."""


def _checked(coordinates: Coordinates, tree: Any, what: str) -> np.ndarray:
    try:
        vector = coordinates.flatten(tree)
    except ValueError as error:
        raise Malformed(f"The {what} has the wrong shape or structure: {error}.") from None
    for leaf, space in zip(flatten(tree)[0], coordinates.leaves.spaces, strict=False):
        if space and leaf.dtype != space.dtype:
            raise Malformed(f"The {what} has dtype {leaf.dtype}, where {space.dtype} was expected.")
    return finite(vector, what)


def finite(vector: np.ndarray, what: str) -> np.ndarray:
    if np.isnan(vector).any():
        raise Malformed(f"The {what} holds NaN.")
    if np.isinf(vector).any():
        raise Infinite(f"The {what} holds an infinity.")
    return vector


class ReverseMode:
    """The engine's reverse mode. Called on a cotangent, it gives the pullback."""

    is_forward = False

    def __init__(self, sampled: Sampled) -> None:
        self.sampled = sampled
        sampled.calls += 1
        self.pullback = make_vjp(sampled.f)(sampled.inputs.argument(sampled.inputs.point))[1]

    def __call__(self, u: np.ndarray) -> np.ndarray:
        return _checked(self.sampled.inputs, self.pullback(self.sampled.outputs.vector(u)), "gradient")


class ForwardMode:
    """The engine's forward mode. Called on a tangent, it gives the pushforward."""

    is_forward = True

    def __init__(self, sampled: Sampled) -> None:
        self.sampled = sampled

    def __call__(self, v: np.ndarray) -> np.ndarray:
        inputs = self.sampled.inputs
        self.sampled.calls += 1
        tangent = jvp(self.sampled.f, (inputs.argument(inputs.point),), (inputs.vector(v),))[1]
        return _checked(self.sampled.outputs, tangent, "tangent")
