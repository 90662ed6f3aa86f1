"""A container of real and complex arrays as one real vector, which is all that the solvers know."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.errors import user_line
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array, Space, space_of
from autodiff.numpy.containers import Structure, flatten, flatten_like
from autodiff.primitives.shapes import cast, copy
from autodiff.transforms.boundary import numeric
from autodiff.transforms.packing import Packer


def _number(leaf: Any, what: str) -> Array:
    value = numeric(settle(leaf) if type(leaf) in (list, tuple) else leaf)
    if value is None or space_of(value).dtype.kind == "b":
        kind = "None" if leaf is None else f"a {type(leaf).__name__ if value is None else 'bool'}"
        raise TypeError(
            f"{what} must be made of numbers and arrays, but it has {kind} in it ({user_line()})."
        )
    return value


class Layout(Packer):
    """A packer of real vectors that knows the container too, and checks what it is given."""

    spaces: Sequence[Space]

    def __init__(self, structure: Structure, spaces: Sequence[Space]) -> None:
        super().__init__(spaces, as_reals=True)
        self.structure = structure
        self.dtype = np.result_type(np.float32, *[np.finfo(space.dtype).dtype for space in spaces])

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
        leaves = self.leaves(tree, what)
        if any(
            space_of(x).dtype.kind == "c" != s.dtype.kind for x, s in zip(leaves, self.spaces, strict=True)
        ):
            raise TypeError(f"{what} is complex, but the guess is real ({user_line()}). Make it complex.")
        vector = self.join(leaves)
        return vector if vector.dtype == self.dtype else cast(vector, dtype=self.dtype)

    def unpack(self, vector: Array) -> Any:
        """A vector as a container of new arrays."""
        return self.structure.unflatten([copy(x) if x.ndim else x[()] for x in self.split(vector)])
