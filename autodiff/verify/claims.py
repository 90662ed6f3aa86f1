"""The derivatives under test, as linear maps between coordinates: the engine's, or a black box's."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.containers import LEAF, Structure, flatten, flatten_like
from autodiff.core.spaces import Space
from autodiff.transforms.derivatives import jvp, make_vjp
from autodiff.verify.coordinates import Coordinates
from autodiff.verify.sampled import Sampled

Claim = Callable[[np.ndarray], np.ndarray]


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
    return _finite(vector, what)


def _finite(vector: np.ndarray, what: str) -> np.ndarray:
    if np.isnan(vector).any():
        raise Malformed(f"The {what} holds NaN.")
    if np.isinf(vector).any():
        raise Infinite(f"The {what} holds an infinity.")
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


class Block(NamedTuple):
    """What a black box gave as the derivative of one leaf of the output by one leaf of the input."""

    array: np.ndarray
    out: Space
    space: Space
    leaf: int

    @property
    def is_well_shaped(self) -> bool:
        is_gradient = self.out.size == 1 and self.array.shape == self.space.shape
        return is_gradient or self.array.shape == self.out.shape + self.space.shape

    def real_matrix(self) -> np.ndarray:
        """The same between coordinates. With complex input and output, it is taken as holomorphic."""
        array, out, space = self.array, self.out, self.space
        if not self.is_well_shaped:
            expected = out.shape + space.shape
            raise Malformed(
                f"The gradient has the wrong shape: {array.shape}, where {expected} was expected."
            )
        complex_out, complex_in = out.dtype.kind == "c", space.dtype.kind == "c"
        array = array.reshape(out.size, space.size)
        re, im = array.real, array.imag
        if complex_out:
            parts = [[re, -im], [im, re]] if complex_in else [[re], [im]]
        elif complex_in:
            parts = [[re, im]]
        elif im.any():
            raise Malformed("The gradient is complex, where real numbers were expected.")
        else:
            return re
        return np.transpose(parts, (2, 0, 3, 1)).reshape(out.size * len(parts), space.size * len(parts[0]))


Blocks = Sequence[Sequence[Block]]


def blocks_of(given: Any, sampled: Sampled) -> Blocks:
    """A black box's gradient or Jacobian taken apart, with a row for each leaf of the output."""
    inputs, outputs = sampled.inputs.leaves, sampled.outputs.leaves
    # The inputs are a tuple of the first argument alone, and the gradient is that of the argument.
    (structure,), blocks = inputs.structure.children(), []
    try:
        rows = flatten_like(outputs.structure, _as_lists(outputs.structure, given, 0), "The Jacobian")
        for row, out in zip(rows, outputs.spaces, strict=True):
            if out:
                parts = enumerate(zip(_parts(structure, row, out), inputs.spaces, strict=True))
                blocks.append([Block(_array(part), out, space, k) for k, (part, space) in parts if space])
    except (TypeError, ValueError) as error:
        raise Malformed(str(error)) from None
    return blocks


def coarsest_dtype(given: Any) -> np.dtype:
    """The least precise real dtype among the numbers that a black box gave."""
    dtypes = [getattr(leaf, "dtype", None) for leaf in flatten(given)[0]]
    inexact = [dtype for dtype in dtypes if isinstance(dtype, np.dtype) and dtype.kind in "fc"]
    return max(map(np.finfo, [np.dtype(float), *inexact]), key=lambda kind: kind.eps).dtype


def real_matrix(blocks: Blocks) -> np.ndarray:
    return np.block([[block.real_matrix() for block in row] for row in blocks])


def _as_lists(structure: Structure, given: Any, axis: int) -> Any:
    """An array cut up from this axis on, where it stands for a list or a tuple, or for nested ones."""
    if structure is LEAF or structure.type not in (list, tuple) or len(getattr(given, "shape", ())) <= axis:
        return given
    parts, children = list(np.moveaxis(_array(given), axis, 0)), structure.children()
    if len(parts) != len(children):
        return parts
    return [_as_lists(child, part, axis) for child, part in zip(children, parts)]


def _is_typed_matrix(given: Any) -> bool:
    """Whether this is a list of lists of numbers."""
    lists = (list, tuple)
    return type(given) in lists and all(type(line) in lists and all(map(np.isscalar, line)) for line in given)


def _parts(structure: Structure, row: Any, out: Space) -> list[Any]:
    if structure.type in (list, tuple) and out.ndim == 1 and out.size > 1 and _is_typed_matrix(row):
        row = _array(row)  # its lines belong to the outputs, though the point is a list too
    shape = tuple(getattr(row, "shape", ()))
    has_output_axes = out.size != 1 or (len(shape) > out.ndim and shape[: out.ndim] == out.shape)
    return flatten_like(structure, _as_lists(structure, row, out.ndim * has_output_axes), "The gradient")


def _array(part: Any) -> np.ndarray:
    if part is None:
        raise ValueError("The gradient is None where an array was expected.")
    try:
        array = np.asarray(part.toarray() if hasattr(part, "toarray") else part)
    except ValueError:
        raise ValueError(
            f"The gradient is a {type(part).__name__} of unequal parts, where one array was expected. "
            "Return it alone, without the value or the gradients for other arguments."
        ) from None
    if array.dtype.kind not in "biufc":
        raise ValueError(f"The gradient has dtype {array.dtype}, where numbers were expected.")
    return array.astype(complex if array.dtype.kind == "c" else float)


class BlackBox:
    """A gradient or a Jacobian from elsewhere. Called on a cotangent, it gives the pullback."""

    name = "given gradient"

    def __init__(self, blocks: Blocks) -> None:
        self.matrix = _finite(real_matrix(blocks), "gradient")

    def __call__(self, u: np.ndarray) -> np.ndarray:
        return u @ self.matrix
