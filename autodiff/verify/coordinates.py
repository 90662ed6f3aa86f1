"""A container of real and complex arrays as one vector of reals, in which the checks do their geometry."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.node import Node
from autodiff.core.spaces import Space, space_of
from autodiff.numpy.containers import LEAF, leaf_paths
from autodiff.transforms.boundary import Leaves, numeric
from autodiff.transforms.packing import Packer


class Places(NamedTuple):
    """Some entries of a container: their flat indices, and the same in words."""

    indices: tuple[int, ...] = ()
    text: str = ""
    is_complete: bool = True


class Coordinates:
    """The real coordinates of a container. A complex number has two, side by side.

    Attributes
    ----------
    point : the container's own coordinates
    eps : the precision of its least precise leaf
    is_lone_argument : whether it is a tuple of one argument, whose derivatives come without the tuple
    """

    def __init__(self, leaves: Leaves, names: Sequence[str] | None = None) -> None:
        if any(isinstance(value, Node) for value in leaves.values):
            raise TypeError(
                "A check compares plain numbers, so it cannot run on values that are being followed.\n"
                "Call it outside the transform, or within ad.stop_recording()."
            )
        self.leaves, self.names, self.is_lone_argument = leaves, names, False
        self._packer = packer = Packer(leaves.spaces, as_reals=True)
        self.edges, self.size, self.eps = packer.edges, packer.size, packer.eps
        self.point = self.join(leaves.values)
        self._paths = list(zip(leaves.structure.paths(), leaf_paths(leaves.structure)))

    def moved(self, point: np.ndarray) -> "Coordinates":
        """The same container, at other coordinates."""
        twin = copy.copy(self)
        twin.point = self.rounded(point)
        return twin

    def arrays(self) -> list[int]:
        """The leaves that have coordinates."""
        return [leaf for leaf, space in enumerate(self.leaves.spaces) if space and space.size]

    def span(self, leaf: int) -> slice:
        return slice(self.edges[leaf], self.edges[leaf + 1])

    def shape(self, leaf: int) -> tuple[int, ...]:
        return space_of(self.leaves.values[leaf]).shape

    def embedded(self, leaf: int, part: np.ndarray) -> np.ndarray:
        """The vector that is zero outside one leaf."""
        vector = np.zeros(self.size)
        vector[self.span(leaf)] = part
        return vector

    @property
    def flat_space(self) -> Space:
        """That of all the leaves, laid end to end."""
        spaces = [space for space in self.leaves.spaces if space]
        if len(spaces) == 1:
            return spaces[0]
        return Space(
            (sum(space.size for space in spaces),), np.result_type(*[space.dtype for space in spaces])
        )

    def join(self, values: Sequence[Any]) -> np.ndarray:
        """The vector of some leaves."""
        return self._packer.join(values).astype(float, copy=False)

    def flatten(self, tree: Any) -> np.ndarray:
        """The vector of a container like this one. A ValueError says how it differs, if it does."""
        parts = [tree] if self.leaves.structure is LEAF else self.leaves.structure.flatten_up_to(tree)
        values = [
            numeric(part) if space else None for part, space in zip(parts, self.leaves.spaces, strict=True)
        ]
        for value, space in zip(values, self.leaves.spaces, strict=True):
            shape = None if value is None else np.shape(value)
            if space and shape != space.shape:
                raise ValueError(f"shape {space.shape} was expected, not {shape}")
            if space and space.dtype.kind != "c" and space_of(value).dtype.kind == "c":
                raise ValueError("real numbers were expected, not complex ones")
        return self.join(values)

    def split(self, vector: np.ndarray) -> list[Any]:
        """New arrays for the leaves, in their own dtypes."""
        pairs = zip(self._packer.split(np.array(vector)), self.leaves.values, strict=True)
        return [part if part is None or type(value) is np.ndarray else part[()] for part, value in pairs]

    def argument(self, vector: np.ndarray) -> Any:
        """A new container at these coordinates, which the function may write to."""
        return self.leaves.rebuild(self.split(vector))

    def vector(self, vector: np.ndarray) -> Any:
        """A tangent or a cotangent with these coordinates."""
        return self.leaves.structure.unflatten(self.split(vector))

    def rounded(self, vector: np.ndarray) -> np.ndarray:
        return vector if self.eps <= 2.0**-52 else self.join(self.split(vector))

    def locate(self, coordinate: int) -> tuple[int, Space, int]:
        """The leaf that holds a coordinate, its space, and the place within it."""
        leaf = int(np.searchsorted(self.edges, coordinate, side="right")) - 1
        return leaf, self.leaves.spaces[leaf], coordinate - self.edges[leaf]  # type: ignore[return-value]

    def leaf_label(self, leaf: int, name: str) -> str:
        """A leaf as the user would write it, such as ``params['w']``. `name` serves if there are no names."""
        keys, steps = self._paths[leaf]
        return "".join([name, *steps] if self.names is None else [self.names[keys[0]], *steps[1:]])

    def label(self, coordinate: int, name: str) -> str:
        """A coordinate as the user would write it, such as ``params['w'][0, 2]``."""
        (leaf, space, place), part = self.locate(coordinate), ""
        if space.dtype.kind == "c":
            place, part = place // 2, ".imag" if place % 2 else ".real"
        index = f"[{', '.join(map(str, np.unravel_index(place, space.shape)))}]" if space.ndim else ""
        return self.leaf_label(leaf, name) + index + part

    def places(self, coordinates: Any, name: str) -> Places:
        """Some coordinates, with each run of neighbours told by its ends."""
        indices = np.unique(coordinates)
        if not len(indices):
            return Places()
        runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
        words = [
            (", " if len(run) == 2 else " to ").join(
                self.label(k, name) for k in dict.fromkeys(run[[0, -1]].tolist())
            )
            for run in runs[:12]
        ]
        rest = f" and {sum(map(len, runs[12:]))} more" if runs[12:] else ""
        return Places(tuple(indices.tolist()), ", ".join(words) + rest)

    def magnitudes(self, at_least_typical: bool) -> np.ndarray:
        """The size of each coordinate. A zero, or if asked any small one, takes that of its leaf."""
        sizes = np.abs(self.point)
        for start, stop in zip(self.edges, self.edges[1:]):
            part = sizes[start:stop]
            typical = np.median(part[part > 0]) if np.any(part > 0) else 1.0
            part[(part < typical) if at_least_typical else (part == 0)] = typical
        return sizes
