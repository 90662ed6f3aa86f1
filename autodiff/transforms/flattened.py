"""A recorded call as one matrix: its inputs flattened and joined, and its outputs too.

Vectors come in stacks of shape ``(vectors, items, length)``. A call with no batch has one item.
"""

from collections.abc import Callable

import numpy as np

from autodiff.core.primitive import settle
from autodiff.core.spaces import Array
from autodiff.primitives.shapes import concatenate
from autodiff.transforms.many_vectors import Cost, LinearMap, apply_to_batch
from autodiff.transforms.packing import Packer
from autodiff.transforms.passes import Recording


def _apply(linear: LinearMap, source: Packer, target: Packer, stack: Array) -> Array:
    count, items, _ = stack.shape
    if not (stack.size and target.size):
        return target.join([None] * len(target.spaces), (count, items))
    vectors = [part if part is None else settle(part) for part in source.split(stack, (count,))]
    if len(vectors) > 1:  # a leaf left at None spares the pass all the work that only it needs
        vectors = [None if type(part) is np.ndarray and not part.any() else part for part in vectors]
    return target.join(apply_to_batch(linear, vectors, count), (count, items))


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
        self.inputs = Packer(recording.inputs.spaces, is_batched=batch is not None)
        self.outputs = Packer(recording.outputs.spaces, is_batched=batch is not None)
        dtypes = [space.dtype for space in self.inputs.spaces if space]
        self.dtype = np.result_type(*dtypes, *[np.complex64] * ("c" in self.outputs.kinds))
        cost, widest = Cost.of(recording.tape), self.items * max(self.inputs.size, self.outputs.size)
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
