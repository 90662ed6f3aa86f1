"""The derivatives under test, as linear maps between coordinates: the engine's two modes, or a black box's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.containers import Structure, flatten, flatten_like
from autodiff.transforms.derivatives import jvp, make_vjp
from autodiff.verify.coordinates import Coordinates, Sampled


class Malformed(ValueError):
    """A derivative has the wrong structure, shape or dtype, or holds a NaN or an infinity."""


def _checked(coordinates: Coordinates, tree: Any, what: str) -> np.ndarray:
    try:
        vector = coordinates.flatten(tree)
    except ValueError as error:
        raise Malformed(f"The {what} has the wrong shape or structure: {error}.") from None
    for leaf, space in zip(flatten(tree)[0], coordinates.leaves.spaces, strict=False):
        if space and leaf.dtype != space.dtype:
            raise Malformed(f"The {what} has dtype {leaf.dtype}, where {space.dtype} was expected.")
    return _finite(vector, what)


def _finite(vector: np.ndarray, what: str) -> np.ndarray:
    if not np.all(np.isfinite(vector)):
        raise Malformed(f"The {what} holds {'NaN' if np.isnan(vector).any() else 'an infinity'}.")
    return vector


class Reverse:
    """The engine's reverse mode. Called on a cotangent, it gives the pullback."""

    name = "reverse mode"

    def __init__(self, sampled: Sampled) -> None:
        self.sampled = sampled
        sampled.calls += 1
        self.pullback = make_vjp(sampled.f)(sampled.inputs.argument(sampled.inputs.point))[1]

    def __call__(self, u: np.ndarray) -> np.ndarray:
        return _checked(self.sampled.inputs, self.pullback(self.sampled.outputs.vector(u)), "gradient")


class Forward:
    """The engine's forward mode. Called on a tangent, it gives the pushforward."""

    name = "forward mode"

    def __init__(self, sampled: Sampled) -> None:
        self.sampled = sampled

    def __call__(self, v: np.ndarray) -> np.ndarray:
        inputs = self.sampled.inputs
        self.sampled.calls += 1
        tangent = jvp(self.sampled.f, (inputs.argument(inputs.point),), (inputs.vector(v),))[1]
        return _checked(self.sampled.outputs, tangent, "tangent")


class BlackBox:
    """A gradient or a Jacobian from elsewhere. Called on a cotangent, it gives the pullback.

    Attributes
    ----------
    given : what the user's function returned
    matrix : the same, between coordinates
    """

    name = "given gradient"

    def __init__(self, sampled: Sampled, gradient: Callable[[Any], Any]) -> None:
        inputs, outputs = sampled.inputs, sampled.outputs
        self.given = gradient(inputs.argument(inputs.point))
        # The inputs are a tuple of the first argument alone, and the gradient is that of the argument.
        (structure,), blocks = inputs.leaves.structure.children(), []
        try:
            rows = flatten_like(outputs.leaves.structure, self.given, "The Jacobian")
            for row, out in zip(rows, outputs.leaves.spaces, strict=True):
                if out:
                    parts = zip(_parts(structure, row), inputs.leaves.spaces, strict=True)
                    blocks.append([_block(part, out, space) for part, space in parts if space])
        except (TypeError, ValueError) as error:
            raise Malformed(str(error)) from None
        self.matrix = _finite(np.block(blocks), "gradient")

    def __call__(self, u: np.ndarray) -> np.ndarray:
        return u @ self.matrix


def _parts(structure: Structure, row: Any) -> list[Any]:
    if structure.type in (list, tuple) and hasattr(row, "shape") and row.shape:
        row = list(np.moveaxis(np.asarray(row), -1, 0))  # an array, for a point that was given as a list
    return flatten_like(structure, row, "The gradient")


def _block(part: Any, out: Any, space: Any) -> np.ndarray:
    """One block of a Jacobian as a real matrix. With complex input and output, it is taken as holomorphic."""
    if part is None:
        raise ValueError("The gradient is None where an array was expected.")
    part = part.detach() if hasattr(part, "detach") else part.toarray() if hasattr(part, "toarray") else part
    block, shape = np.asarray(part), out.shape + space.shape
    if block.shape != shape and not (out.size == 1 and block.shape == space.shape):
        raise ValueError(f"The gradient has the wrong shape: {block.shape}, where {shape} was expected.")
    complex_out, complex_in = out.dtype.kind == "c", space.dtype.kind == "c"
    if block.dtype.kind not in "biufc" or (
        np.iscomplexobj(block) and not (complex_out or complex_in) and block.imag.any()
    ):
        raise ValueError(f"The gradient has dtype {block.dtype}, where real numbers were expected.")
    block = block.reshape(out.size, space.size).astype(complex)
    re, im = block.real, block.imag
    if complex_out:
        parts = [[re, -im], [im, re]] if complex_in else [[re], [im]]
    else:
        parts = [[re, im]] if complex_in else [[re]]
    return np.transpose(parts, (2, 0, 3, 1)).reshape(out.size * len(parts), space.size * len(parts[0]))
