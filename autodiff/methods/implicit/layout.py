"""A container of real and complex arrays as one real vector, which is all that the solvers know."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.containers import Structure, flatten, flatten_like
from autodiff.core.errors import user_line
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array, Space, space_of
from autodiff.primitives.shapes import cast, copy
from autodiff.transforms.boundary import numeric


def _number(leaf: Any, what: str) -> Array:
    value = numeric(settle(leaf) if type(leaf) in (list, tuple) else leaf)
    if value is None or space_of(value).dtype.kind == "b":
        kind = "None" if leaf is None else f"a {type(leaf).__name__ if value is None else 'bool'}"
        raise TypeError(
            f"{what} must be made of numbers and arrays, but it has {kind} in it ({user_line()})."
        )
    return value


class Layout:
    """Where each leaf lies in the vector. A complex leaf takes its real parts, then its imaginary ones."""

    def __init__(self, structure: Structure, spaces: Sequence[Space]) -> None:
        self.structure, self.spaces = structure, spaces
        self.size = sum(space.size * (1 + (space.dtype.kind == "c")) for space in spaces)
        kinds = [np.finfo(space.dtype) for space in spaces]
        self.dtype = np.result_type(np.float32, *[kind.dtype for kind in kinds])
        self.eps = max([float(kind.eps) for kind in kinds], default=0.0)

    @classmethod
    def of(cls, tree: Any, what: str) -> "Layout":
        leaves, structure = flatten(tree)
        spaces = [space_of(_number(leaf, what)) for leaf in leaves]
        return cls(structure, [s if s.inexact else Space(s.shape, np.dtype(float)) for s in spaces])

    def widened(self, dtypes: Sequence[Any]) -> "Layout":
        """This layout, with each leaf able to hold another dtype too."""
        pairs = zip(self.spaces, dtypes, strict=True)
        return Layout(self.structure, [Space(s.shape, np.result_type(s.dtype, dtype)) for s, dtype in pairs])

    def leaves(self, tree: Any, what: str) -> list[Array]:
        """The leaves of a container that must have this structure and these shapes."""
        leaves = [_number(leaf, what) for leaf in flatten_like(self.structure, tree, what)]
        for leaf, space in zip(leaves, self.spaces, strict=True):
            if space_of(leaf).shape != space.shape:
                raise ValueError(
                    f"{what} has shape {space_of(leaf).shape} where shape {space.shape} is needed "
                    f"({user_line()}).\nGive a guess with the structure and shapes of the solution."
                )
        return leaves

    def pack(self, tree: Any, what: str) -> Array:
        """A container as a new vector."""
        parts: list[Array] = []
        for leaf, space in zip(self.leaves(tree, what), self.spaces, strict=True):
            flat = np.reshape(leaf, -1)
            if flat.dtype.kind == "c" and space.dtype.kind != "c":
                raise TypeError(f"{what} is complex, but the guess is real ({user_line()}). Make it complex.")
            parts += [np.real(flat), np.imag(flat)] if space.dtype.kind == "c" else [flat]
        vector = settle(np.concatenate(parts))
        return vector if vector.dtype == self.dtype else cast(vector, dtype=self.dtype)

    def unpack(self, vector: Array) -> Any:
        """A vector as a container of new arrays."""
        leaves, start = [], 0
        for space in self.spaces:
            flat, start = vector[start : start + space.size], start + space.size
            if space.dtype.kind == "c":
                flat, start = flat + 1j * vector[start : start + space.size], start + space.size
            flat = flat if flat.dtype == space.dtype else cast(flat, dtype=space.dtype)
            leaves.append(copy(flat.reshape(space.shape)) if space.ndim else flat[0])
        return self.structure.unflatten(leaves)
