"""A recorded call as one matrix: its inputs flattened and joined, and its outputs too.

Vectors come in stacks of shape ``(vectors, items, length)``. A call with no batch has one item.
"""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from autodiff.core.primitive import settle
from autodiff.core.spaces import Array
from autodiff.primitives.shapes import concatenate
from autodiff.transforms.many_vectors import Cost, LinearMap, Spaces, apply_to_batch
from autodiff.transforms.passes import Recording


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


def _apply(linear: LinearMap, source: Side, target: Side, stack: Array) -> Array:
    count = stack.shape[0]
    if not (stack.size and target.length):
        return target.join([None] * len(target.spaces), count)
    return target.join(apply_to_batch(linear, source.split(stack), count), count)


class Flattened:
    """The derivative of a recorded call, as products with stacks of vectors.

    Parameters
    ----------
    recording : Recording
    batch : int, optional
        The length of the first axis of every input and output, if that axis holds independent items.
    """

    def __init__(self, recording: Recording, batch: int | None = None) -> None:
        self.recording, self.items = recording, 1 if batch is None else batch
        self.inputs = Side(recording.inputs.spaces, self.items, batch is not None)
        self.outputs = Side(recording.outputs.spaces, self.items, batch is not None)
        dtypes = [space.dtype for space in self.inputs.spaces if space]
        self.dtype = np.result_type(*dtypes, *[np.complex64] * ("c" in self.outputs.kinds))
        cost, widest = Cost.of(recording.tape), self.items * max(self.inputs.length, self.outputs.length)
        self.cost = cost._replace(elements=max(cost.elements, widest), widest=max(cost.widest, widest))

    def pull(self, stack: Array) -> Array:
        """``u J`` for each vector of a stack."""
        return self._in_batches(self._pull, stack)

    def push(self, stack: Array) -> Array:
        """``J v`` for each vector of a stack."""
        return self._in_batches(self._push, stack)

    def _pull(self, stack: Array) -> Array:
        image = _apply(self.recording.pull, self.outputs, self.inputs, stack)
        if "f" in self.inputs.kinds and "c" in (stack.dtype.kind, *self.outputs.kinds):
            # A real input keeps only the real part of a cotangent, and Im(u J) = Re(-i u J).
            return image.real + 1j * _apply(self.recording.pull, self.outputs, self.inputs, -1j * stack).real
        return image

    def _push(self, stack: Array) -> Array:
        if "f" in self.inputs.kinds and stack.dtype.kind == "c":
            return self._push(stack.real) + 1j * self._push(stack.imag)
        return _apply(self.recording.push, self.inputs, self.outputs, stack)

    def _in_batches(self, product: Callable[[Array], Array], stack: Array) -> Array:
        batch = self.cost.batch
        parts = [product(stack[start : start + batch]) for start in range(0, stack.shape[0] or 1, batch)]
        image = parts[0] if len(parts) == 1 else concatenate(*parts, axis=0)
        dtype = np.result_type(self.dtype, np.complex64) if stack.dtype.kind == "c" else self.dtype
        return settle(image if image.dtype == dtype else image.astype(dtype))
