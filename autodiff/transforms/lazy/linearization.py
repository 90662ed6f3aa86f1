"""One recorded call, seen as a matrix: its inputs flattened and joined, and its outputs too.

Vectors come in stacks of shape ``(vectors, items, length)``. A call with no batch has one item.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from autodiff.core.node import primal
from autodiff.core.primitive import settle
from autodiff.core.progenitor import PAUSED, Progenitor, active
from autodiff.core.spaces import Array
from autodiff.primitives.shapes import concatenate
from autodiff.transforms.arguments import Function, name_of
from autodiff.transforms.boundary import Leaves
from autodiff.transforms.jacobians import check_holomorphic
from autodiff.transforms.many_vectors import Cost, LinearMap, Spaces, apply_to_batch
from autodiff.transforms.passes import Recording


def following() -> list[Progenitor]:
    """The progenitors that would follow a computation made now."""
    return [progenitor for progenitor in active() if progenitor.thread != PAUSED]


class Side:
    """The inputs or the outputs of a call, laid end to end for each item of the batch."""

    def __init__(self, spaces: Spaces, items: int, is_batched: bool) -> None:
        self.spaces, self.items = spaces, items
        self.lengths = [
            prod(space.shape[1:] if is_batched else space.shape) if space else 0 for space in spaces
        ]
        self.length = sum(self.lengths)
        self.kinds = {space.dtype.kind for space in spaces if space}

    def split(self, stack: Array) -> list[Array | None]:
        """For each leaf, its part of each vector. A real leaf takes the real part."""
        parts: list[Array | None] = []
        start = 0
        for space, length in zip(self.spaces, self.lengths):
            part, start = stack[:, :, start : start + length], start + length
            # A leaf left at None spares the pass all the work that only it needs.
            if space is None or (len(self.spaces) > 1 and type(part) is np.ndarray and not part.any()):
                parts.append(None)
                continue
            part = part if space.dtype.kind == "c" else part.real
            part = part if part.dtype == space.dtype else part.astype(space.dtype)
            parts.append(settle(part.reshape(stack.shape[0], *space.shape)))
        return parts

    def join(self, leaves: Sequence[Array | None], count: int) -> Array:
        """The reverse of `split`."""
        parts = [
            np.zeros((count, self.items, n), space.dtype)
            if leaf is None
            else leaf.reshape(count, self.items, n)
            for leaf, space, n in zip(leaves, self.spaces, self.lengths)
            if space
        ]
        if len(parts) > 1:
            return concatenate(*parts, axis=2)
        return parts[0] if parts else np.zeros((count, self.items, 0))


def _batch_size(spaces: Spaces, what: str) -> int:
    shapes = [space.shape for space in spaces if space]
    if () in shapes or len({shape[0] for shape in shapes}) > 1:
        fault = "a value with no batch axis" if () in shapes else "batch sizes that differ"
        raise ValueError(
            "With is_batched=True, the first axis of every input and output is the batch, but there "
            f"{'is' if () in shapes else 'are'} {fault}: {what} have the shapes {shapes}.\n"
            "Close over what is the same for every item, and do not sum over the batch."
        )
    return shapes[0][0]


def _sides(recording: Recording, is_batched: bool, name: str) -> tuple[Side, Side]:
    """The outputs and the inputs of a call, which in a batch must agree on its size."""
    outputs, inputs = recording.outputs.spaces, recording.inputs.spaces
    items = _batch_size([*inputs, *outputs], f"the inputs and outputs of {name}") if is_batched else 1
    return Side(outputs, items, is_batched), Side(inputs, items, is_batched)


def _gradient_of_items(f: Function, is_batched: bool, holomorphic: bool) -> Function:
    """The function whose Jacobian is the Hessian of `f`, or of each item of `f`."""

    def gradient(x: Any) -> Array:
        recording = Recording(f, x)
        outputs, inputs = _sides(recording, is_batched, name_of(f))
        check_holomorphic(inputs.spaces, outputs.spaces, holomorphic)
        if outputs.length != 1:
            raise ValueError(
                f"A Hessian needs a scalar output, one element{' per batch item' * is_batched}, but "
                f"{name_of(f)} returned {outputs.length}.\n"
                "Sum the output, or use ad.hessian for the second derivatives of every element."
            )
        return _pull(recording, outputs, inputs, np.ones((1, outputs.items, 1)))[0]

    gradient.__name__ = name_of(f)
    return gradient


def _apply(linear: LinearMap, source: Side, target: Side, stack: Array) -> Array:
    count = stack.shape[0]
    if not (stack.size and target.length):
        return target.join([None] * len(target.spaces), count)
    return target.join(apply_to_batch(linear, source.split(stack), count), count)


def _pull(recording: Recording, outputs: Side, inputs: Side, stack: Array) -> Array:
    image = _apply(recording.pull, outputs, inputs, stack)
    if "f" in inputs.kinds and "c" in (stack.dtype.kind, *outputs.kinds):
        # A real input keeps only the real part of a cotangent, and Im(u J) = Re(-i u J).
        return image.real + 1j * _apply(recording.pull, outputs, inputs, -1j * stack).real
    return image


class Linearization:
    """The derivative of a function at a point, as products with stacks of vectors.

    Attributes
    ----------
    symmetric : whether the matrix is its own transpose, so that the backward pass serves for both products
    cost : the size of the recording
    """

    def __init__(self, f: Function, x: Any, is_batched: bool, holomorphic: bool, symmetric: bool) -> None:
        self.name, self.symmetric = name_of(f), symmetric
        if is_batched:  # before `f` runs, and fails in its own way
            _batch_size(Leaves.of_input(x).spaces, f"the inputs of {self.name}")
        self.recording = Recording(_gradient_of_items(f, is_batched, holomorphic) if symmetric else f, x)
        self.outputs, self.inputs = _sides(self.recording, is_batched, self.name)
        check_holomorphic(self.inputs.spaces, self.outputs.spaces, holomorphic)
        self.items = self.inputs.items
        dtypes = [space.dtype for space in self.inputs.spaces if space]
        self.dtype = np.result_type(*dtypes, *[np.complex64] * ("c" in self.outputs.kinds))
        cost, widest = Cost.of(self.recording.tape), self.items * max(self.inputs.length, self.outputs.length)
        self.cost = cost._replace(elements=max(cost.elements, widest), widest=max(cost.widest, widest))
        self._may_mix_items = self.items > 1

    def pull(self, stack: Array) -> Array:
        """``u J`` for each vector of a stack."""
        return self._in_batches(lambda part: _pull(self.recording, self.outputs, self.inputs, part), stack)

    def push(self, stack: Array) -> Array:
        """``J v`` for each vector of a stack."""
        if self.symmetric:
            return self.pull(stack)
        if stack.dtype.kind == "c" and "f" in self.inputs.kinds:
            return self.push(stack.real) + 1j * self.push(stack.imag)
        return self._in_batches(
            lambda part: _apply(self.recording.push, self.inputs, self.outputs, part), stack
        )

    def lines(self, numbers: np.ndarray, are_columns: bool) -> Array:
        """Some rows or columns. Items do not meet, so one pass finds the same line of them all."""
        side = self.inputs if are_columns else self.outputs
        basis = np.zeros((len(numbers), self.items, side.length), np.finfo(self.dtype).dtype)
        basis[np.arange(len(numbers)), :, numbers] = 1
        return self.push(basis) if are_columns else self.pull(basis)

    def _in_batches(self, product: Callable[[Array], Array], stack: Array) -> Array:
        if self._may_mix_items:
            self._check_items_apart()
        batch = self.cost.batch
        parts = [product(stack[start : start + batch]) for start in range(0, stack.shape[0] or 1, batch)]
        image = parts[0] if len(parts) == 1 else concatenate(*parts, axis=0)
        dtype = np.result_type(self.dtype, np.complex64) if stack.dtype.kind == "c" else self.dtype
        return settle(image if image.dtype == dtype else image.astype(dtype))

    def _check_items_apart(self) -> None:
        """Pull back from a random half of the items, and from the rest: neither may reach the other."""
        generator = np.random.default_rng(0)
        half = generator.permutation(self.items) < self.items // 2
        seeded = np.stack([half, ~half])
        stack = generator.uniform(1, 2, (2, self.items, self.outputs.length)) * seeded[:, :, None]
        sizes = np.abs(primal(settle(_pull(self.recording, self.outputs, self.inputs, stack))))
        sizes[~np.isfinite(sizes)] = 0
        if sizes[~seeded].max(initial=0) > 1000 * np.finfo(self.dtype).eps * sizes.max(initial=0):
            raise ValueError(
                f"With is_batched=True, each item's output must depend on that item's input alone, "
                f"but {self.name} mixes the items.\nLeave is_batched out for the derivatives between them."
            )
        self._may_mix_items = False
