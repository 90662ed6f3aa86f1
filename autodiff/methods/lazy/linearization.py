"""The call behind a lazy matrix, recorded once: that of `f` for a Jacobian, of its gradient for a Hessian."""

from typing import Any

import numpy as np

from autodiff.core.progenitor import active, paused
from autodiff.core.spaces import Array
from autodiff.methods.lazy.batches import batch_size, check_items_apart
from autodiff.transforms.arguments import Function, name_of
from autodiff.transforms.boundary import Leaves
from autodiff.transforms.flattened import Flattened
from autodiff.transforms.jacobians import check_holomorphic
from autodiff.transforms.passes import Recording


def _record(f: Function, x: Any, is_batched: bool, holomorphic: bool) -> Flattened:
    recording = Recording(f, x)
    inputs, outputs = recording.inputs.spaces, recording.outputs.spaces
    batch = batch_size([*inputs, *outputs], f"the inputs and outputs of {name_of(f)}") if is_batched else None
    check_holomorphic(inputs, outputs, holomorphic)
    return Flattened(recording, batch)


def _gradient_of_items(f: Function, is_batched: bool, holomorphic: bool) -> Function:
    """The function whose Jacobian is the Hessian of `f`, or of each item of `f`."""

    def gradient(x: Any) -> Array:
        first = _record(f, x, is_batched, holomorphic)
        if first.outputs.size != 1:
            raise ValueError(
                f"A Hessian needs a scalar output, one element{' per batch item' * is_batched}, but "
                f"{name_of(f)} returned {first.outputs.size}.\n"
                "Sum the output, or use ad.hessian for the second derivatives of every element."
            )
        # This is the gradient of the items' sum, which no longer shows whose output read whose input.
        with paused(active()[-1:]):
            check_items_apart(first, name_of(f))
        return first.pull(np.ones((1, first.items, 1)))[0]

    gradient.__name__ = name_of(f)
    return gradient


class Linearization:
    """The derivative of a function at a point, as products with stacks of vectors.

    Attributes
    ----------
    symmetric : whether the matrix is its own transpose, so that the backward pass serves for both products
    flat : the recording, with its sizes, dtype and cost
    """

    def __init__(self, f: Function, x: Any, is_batched: bool, holomorphic: bool, symmetric: bool) -> None:
        self.name, self.symmetric = name_of(f), symmetric
        if is_batched:  # before `f` runs, and fails in its own way
            batch_size(Leaves.of_input(x).spaces, f"the inputs of {self.name}")
        recorded = _gradient_of_items(f, is_batched, holomorphic) if symmetric else f
        self.flat = _record(recorded, x, is_batched, holomorphic)
        self._may_mix_items = is_batched

    def product(self, stack: Array, on_left: bool) -> Array:
        """``u J`` or ``J v``, for each vector of a stack."""
        if self._may_mix_items:
            check_items_apart(self.flat, self.name)
            self._may_mix_items = False
        return self.flat.pull(stack) if on_left or self.symmetric else self.flat.push(stack)

    def lines(self, numbers: np.ndarray, are_columns: bool) -> Array:
        """Some rows or columns. Items do not meet, so one pass finds the same line of them all."""
        side = self.flat.inputs if are_columns else self.flat.outputs
        basis = np.zeros((len(numbers), self.flat.items, side.size), np.finfo(self.flat.dtype).dtype)
        basis[np.arange(len(numbers)), :, numbers] = 1
        return self.product(basis, on_left=not are_columns)
