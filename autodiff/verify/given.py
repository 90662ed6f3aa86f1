"""Derivatives from elsewhere, in each of their forms, as claims. All are black boxes."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.spaces import Space
from autodiff.numpy.containers import LEAF, Structure, flatten, flatten_like
from autodiff.transforms.boundary import aligned
from autodiff.verify.claims import Malformed, finite
from autodiff.verify.coordinates import Coordinates
from autodiff.verify.sampled import Sampled

_OF_ELEMENTS = (
    " That is the Jacobian's shape. If you have the slope of each element, check the function's sum."
)


def is_operator(given: Any) -> bool:
    """Whether this is a sparse matrix or a LinearOperator, which is only ever multiplied."""
    sparse = sys.modules.get("scipy.sparse")
    return hasattr(given, "matvec") or bool(sparse and sparse.issparse(given))


def _numbers(vector: np.ndarray, space: Space) -> np.ndarray:
    return np.ascontiguousarray(vector).view(complex) if space.dtype.kind == "c" else vector


def _coordinates(numbers: Any, space: Space) -> np.ndarray:
    numbers = np.asarray(numbers).reshape(-1)
    return numbers.astype(complex).view(float) if space.dtype.kind == "c" else numbers.real.astype(float)


class Block(NamedTuple):
    """What a black box gave as the derivative of one leaf of the output by one leaf of the input.

    With complex input and output, it is taken as holomorphic.
    """

    array: Any
    out: Space
    space: Space
    leaf: int

    def matrix(self, what: str = "gradient") -> Any:
        """The same with a row for each output. The axes of either side may have been given flat."""
        array, out, space = self.array, self.out, self.space
        rows = [out.shape, (out.size,), *[()] * (out.size == 1)]
        shapes = {row + column for row in rows for column in (space.shape, (space.size,))}
        if tuple(array.shape) not in shapes:
            expected = out.shape + space.shape
            hint = _OF_ELEMENTS if out.size > 1 and tuple(array.shape) == space.shape == out.shape else ""
            raise Malformed(
                f"The {what} has the wrong shape: {array.shape}, where {expected} was expected.{hint}"
            )
        if "c" not in (out.dtype.kind, space.dtype.kind) and np.dtype(array.dtype).kind == "c":
            if is_operator(array) or array.imag.any():
                raise Malformed(f"The {what} is complex, where real numbers were expected.")
        flat = (out.size, space.size)
        return array if tuple(array.shape) == flat else array.reshape(flat)

    def push(self, v: np.ndarray) -> np.ndarray:
        matrix, v = self.matrix(), _numbers(v, self.space)
        v = v if self.out.dtype.kind == "c" else v.conj()
        return _coordinates(matrix.matvec(v) if hasattr(matrix, "matvec") else matrix @ v, self.out)

    def pull(self, u: np.ndarray) -> np.ndarray:
        matrix, u = self.matrix(), _numbers(u, self.out)
        adjoint = matrix.rmatvec(u) if hasattr(matrix, "matvec") else (matrix.T @ u.conj()).conj()
        return _coordinates(adjoint if self.out.dtype.kind == "c" else np.conj(adjoint), self.space)

    def real_matrix(self) -> np.ndarray:
        """A dense block between coordinates."""
        array, out, space = self.matrix(), self.out, self.space
        re, im = array.real, array.imag
        if out.dtype.kind == "c":
            parts = [[re, -im], [im, re]] if space.dtype.kind == "c" else [[re], [im]]
        elif space.dtype.kind == "c":
            parts = [[re, im]]
        else:
            return re
        return np.transpose(parts, (2, 0, 3, 1)).reshape(out.size * len(parts), space.size * len(parts[0]))


Blocks = Sequence[Sequence[Block]]


def _structure(coordinates: Coordinates) -> Structure:
    """That of a derivative. The inputs are a tuple of arguments, but a lone one's derivative is bare."""
    structure = coordinates.leaves.structure
    return structure.children()[0] if coordinates.is_lone_argument else structure


def _is_whole(given: Any, structure: Structure, size: int) -> bool:
    """Whether one array, with a last axis for all the inputs, stands for a container of several."""
    shape = tuple(getattr(given, "shape", ()))
    if structure.num_leaves < 2 or shape[-1:] != (size,):
        return False
    # A dict's keys are in no order that a flat array could be sure to follow.
    return not any(issubclass(step.type, dict) for path in structure.accessors() for step in path)


def blocks_of(given: Any, sampled: Sampled, what: str) -> Blocks:
    """A black box's gradient or Jacobian taken apart, with a row for each leaf of the output."""
    inputs, outputs, leaves = sampled.inputs, sampled.outputs, sampled.inputs.leaves.leaves
    structure, out_structure, blocks = _structure(inputs), _structure(outputs), []
    if _is_whole(given, structure, inputs.flat_space.size) or (
        is_operator(given) and out_structure.num_leaves > 1
    ):
        if is_operator(given) or (inputs.flat_space.size > structure.num_leaves and len(given.shape) <= 2):
            return [[Block(_array(given, what), outputs.flat_space, inputs.flat_space, -1)]]
    try:
        rows = flatten_like(out_structure, _as_lists(out_structure, given, 0), "The Jacobian")
        for row, out in zip(rows, outputs.leaves.spaces, strict=True):
            if out:
                parts = enumerate(zip(_parts(structure, row, out, what), inputs.leaves.spaces, strict=True))
                blocks.append(
                    [
                        Block(_array(part, what, leaves[k]), out, space, k)
                        for k, (part, space) in parts
                        if space
                    ]
                )
    except (TypeError, ValueError) as error:
        raise Malformed(str(error)) from None
    return blocks


def coarsest_dtype(given: Any) -> np.dtype:
    """The least precise real dtype among the numbers that a black box gave."""
    dtypes = [getattr(leaf, "dtype", None) for leaf in flatten(given)[0]]
    inexact = [dtype for dtype in dtypes if isinstance(dtype, np.dtype) and dtype.kind in "fc"]
    return max(map(np.finfo, [np.dtype(float), *inexact]), key=lambda kind: kind.eps).dtype


def _as_lists(structure: Structure, given: Any, axis: int) -> Any:
    """An array cut up from this axis on, where it stands for a list or a tuple, or for nested ones."""
    if structure is LEAF or structure.type not in (list, tuple) or len(getattr(given, "shape", ())) <= axis:
        return given
    parts, children = list(np.moveaxis(np.asarray(given), axis, 0)), structure.children()
    if len(parts) != len(children):
        return parts
    return [_as_lists(child, part, axis) for child, part in zip(children, parts)]


def _is_typed_matrix(given: Any) -> bool:
    """Whether this is a list of lists of numbers."""
    lists = (list, tuple)
    return type(given) in lists and all(type(line) in lists and all(map(np.isscalar, line)) for line in given)


def _parts(structure: Structure, row: Any, out: Space, what: str) -> list[Any]:
    is_list = structure is not LEAF and structure.type in (list, tuple)
    if is_list and out.ndim == 1 and out.size > 1 and _is_typed_matrix(row):
        row = _array(row, what)  # its lines belong to the outputs, though the point is a list too
    shape = tuple(getattr(row, "shape", ()))
    has_output_axes = out.size != 1 or (len(shape) > out.ndim and shape[: out.ndim] == out.shape)
    return flatten_like(structure, _as_lists(structure, row, out.ndim * has_output_axes), f"The {what}")


def _array(part: Any, what: str, leaf: Any = None) -> Any:
    """A part of a derivative as numbers. One that is a table like its `leaf` goes by its labels."""
    if part is None:
        raise ValueError(f"The {what} is None where an array was expected.")
    if is_operator(part):
        return part.tocsr() if getattr(part, "format", "") in ("dok", "lil") else part
    try:
        array = np.asarray(aligned(part, leaf) if type(part) is type(leaf) else part)
    except ValueError:
        raise ValueError(
            f"The {what} is a {type(part).__name__} of unequal parts, where one array was expected. "
            "Return it alone, without the value. For gradients of several arguments, name them with argnums=."
        ) from None
    if array.dtype.kind not in "biufc":
        raise ValueError(f"The {what} has dtype {array.dtype}, where numbers were expected.")
    return array.astype(complex if array.dtype.kind == "c" else float)


def _width(space: Space) -> int:
    return space.size * (1 + (space.dtype.kind == "c"))


class Matrix:
    """A gradient, a Jacobian or a Hessian. Called on a cotangent, it gives the pullback.

    A LinearOperator with no adjoint gives the pushforward in its place.
    """

    def __init__(self, blocks: Blocks, dtype: np.dtype, what: str) -> None:
        self.blocks, self.dtype, self.what, self.is_forward = blocks, dtype, what, False
        for block in (block for row in blocks for block in row):
            if isinstance(matrix := block.matrix(what), np.ndarray):
                finite(matrix, what)
        self.is_matrix_free = any(hasattr(block.array, "matvec") for row in blocks for block in row)
        if self.is_matrix_free:
            try:
                self.pull(np.zeros(sum(_width(row[0].out) for row in blocks)))
            except NotImplementedError:
                self.is_forward = True

    def __call__(self, vector: np.ndarray) -> np.ndarray:
        return self.push(vector) if self.is_forward else self.pull(vector)

    def push(self, v: np.ndarray) -> np.ndarray:
        parts = np.split(v, np.cumsum([_width(block.space) for block in self.blocks[0]]))
        images = [sum(block.push(part) for block, part in zip(row, parts)) for row in self.blocks]
        return finite(np.hstack(images), self.what)

    def pull(self, u: np.ndarray) -> np.ndarray:
        parts = np.split(u, np.cumsum([_width(row[0].out) for row in self.blocks]))
        images = [
            np.concatenate([block.pull(part) for block in row]) for row, part in zip(self.blocks, parts)
        ]
        return finite(np.sum(images, axis=0), self.what)


class Product:
    """A vjp, a jvp or an hvp: a function of a vector and the arguments."""

    def __init__(self, function: Callable[[Any, Any], Any], sampled: Sampled, what: str) -> None:
        self.function, self.inputs, self.what, self.is_forward = function, sampled.inputs, what, what != "vjp"
        sides = sampled.inputs, sampled.outputs
        self.source, self.target = sides if self.is_forward else sides[::-1]
        self.dtype: np.dtype = np.dtype(float)

    def __call__(self, vector: np.ndarray) -> np.ndarray:
        v, target, what = self.source.vector(vector), self.target, f"result of {self.what}"
        given = self.function(
            v[0] if self.source.is_lone_argument else v, self.inputs.argument(self.inputs.point)
        )
        self.dtype, structure, scalar = coarsest_dtype(given), _structure(target), Space((), np.dtype(float))
        try:
            if _is_whole(given, structure, target.flat_space.size) and len(given.shape) == 1:
                parts, spaces = [given], [target.flat_space]
            else:
                parts = flatten_like(structure, _as_lists(structure, given, 0), f"The {what}")
                spaces = target.leaves.spaces  # type: ignore[assignment]
            blocks = [
                Block(_array(part, what, leaf), scalar, space, 0)
                for part, space, leaf in zip(parts, spaces, target.leaves.leaves)
                if space
            ]
        except (TypeError, ValueError) as error:
            raise Malformed(str(error)) from None
        return finite(np.concatenate([_coordinates(b.matrix(what), b.space) for b in blocks]), what)
