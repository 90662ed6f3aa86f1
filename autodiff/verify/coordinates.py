"""A container of real and complex arrays as one vector of reals, in which the checks do their geometry."""

import copy
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.core.spaces import Space, space_of
from autodiff.transforms.boundary import Leaves, numeric, release
from autodiff.verify.slopes import Line


class Coordinates:
    """The real coordinates of a container. A complex number has two, side by side.

    Attributes
    ----------
    point : the container's own coordinates
    eps : the precision of its least precise leaf
    """

    def __init__(self, leaves: Leaves, names: Sequence[str] | None = None) -> None:
        if any(isinstance(value, Node) for value in leaves.values):
            raise TypeError(
                "A check compares plain numbers, so it cannot run on values that are being followed.\n"
                "Call it outside the transform, or within ad.stop_recording()."
            )
        self.leaves, self.names = leaves, names
        widths = [space.size * (1 + (space.dtype.kind == "c")) if space else 0 for space in leaves.spaces]
        self.edges = list(accumulate(widths, initial=0))
        self.size = self.edges[-1]
        self.eps = max(
            [float(np.finfo(space.dtype).eps) for space in leaves.spaces if space], default=2.0**-52
        )
        self.point = self.join(leaves.values)

    def join(self, values: Sequence[Any]) -> np.ndarray:
        """The vector of some leaves."""
        parts = [
            np.ascontiguousarray(value, complex if space.dtype.kind == "c" else float).reshape(-1).view(float)
            for value, space in zip(values, self.leaves.spaces, strict=True)
            if space
        ]
        return np.concatenate([np.empty(0), *parts])

    def flatten(self, tree: Any) -> np.ndarray:
        """The vector of a container like this one. A ValueError says how it differs, if it does."""
        parts = (
            self.leaves.structure.flatten_up_to(tree)
            if hasattr(self.leaves.structure, "flatten_up_to")
            else [tree]
        )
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

    def split(self, vector: np.ndarray, exact: bool = False) -> list[Any]:
        """New arrays for the leaves, in their own dtypes, or if `exact` in double precision."""
        parts: list[Any] = []
        for space, value, start, stop in zip(
            self.leaves.spaces, self.leaves.values, self.edges, self.edges[1:]
        ):
            if space is None:
                parts.append(None)
                continue
            part = np.array(vector[start:stop]).view(complex if space.dtype.kind == "c" else float)
            part = (part if exact else part.astype(space.dtype, copy=False)).reshape(space.shape)
            parts.append(part if type(value) is np.ndarray else part[()])
        return parts

    def argument(self, vector: np.ndarray) -> Any:
        """A new container at these coordinates, which the function may write to."""
        return self.leaves.rebuild(self.split(vector))

    def vector(self, vector: np.ndarray, exact: bool = False) -> Any:
        """A tangent or a cotangent with these coordinates."""
        return self.leaves.structure.unflatten(self.split(vector, exact))

    def rounded(self, vector: np.ndarray) -> np.ndarray:
        return vector if self.eps <= 2.0**-52 else self.join(self.split(vector))

    def locate(self, coordinate: int) -> tuple[int, Space, int]:
        """The leaf that holds a coordinate, its space, and the place within it."""
        leaf = int(np.searchsorted(self.edges, coordinate, side="right")) - 1
        return leaf, self.leaves.spaces[leaf], coordinate - self.edges[leaf]  # type: ignore[return-value]

    def label(self, coordinate: int, name: str) -> str:
        """A coordinate as the user would write it, such as ``params['w'][0, 2]``."""
        leaf, space, place = self.locate(coordinate)
        path, part = list(self.leaves.structure.paths()[leaf]), ""
        if self.names is not None:
            name = self.names[path.pop(0)]
        if space.dtype.kind == "c":
            place, part = place // 2, ".imag" if place % 2 else ".real"
        index = f"[{', '.join(map(str, np.unravel_index(place, space.shape)))}]" if space.ndim else ""
        return name + "".join(f"[{key!r}]" for key in path) + index + part

    def magnitudes(self, at_least_typical: bool) -> np.ndarray:
        """The size of each coordinate. A zero, or if asked any small one, takes that of its leaf."""
        sizes = np.abs(self.point)
        for start, stop in zip(self.edges, self.edges[1:]):
            part = sizes[start:stop]
            typical = np.median(part[part > 0]) if np.any(part > 0) else 1.0
            part[(part < typical) if at_least_typical else (part == 0)] = typical
        return sizes


class Sampled:
    """A function between coordinates, which only ever sees plain arrays of its own.

    Attributes
    ----------
    mixing : if there are many outputs, a few random combinations of them that are watched in their place
    calls : how often the function has run
    """

    def __init__(self, f: Callable[[Any], Any], inputs: Coordinates, name: str) -> None:
        self.f, self.inputs, self.calls = f, inputs, 1
        leaves = Leaves.of_output(f(inputs.argument(inputs.point)), name)
        leaves.values = [release(value) for value in leaves.values]
        self.outputs = Coordinates(leaves)
        self.eps = max(inputs.eps, self.outputs.eps)
        self.mixing: np.ndarray | None = None

    def __call__(self, point: np.ndarray) -> np.ndarray | None:
        """The outputs, or None if the point is outside the function's domain."""
        self.calls += 1
        try:
            with np.errstate(all="ignore"):
                values = self.outputs.flatten(self.f(self.inputs.argument(point)))
        except Exception:
            return None
        return values if np.all(np.isfinite(values)) else None

    def fresh(self) -> "Sampled":
        """The same function with a count of its own, for one task among several."""
        twin = copy.copy(self)
        twin.calls = 0
        return twin

    def watched(self, values: np.ndarray) -> np.ndarray:
        return values if self.mixing is None else self.mixing @ values

    def _probe(self, point: np.ndarray) -> np.ndarray | None:
        values = self(point)
        return None if values is None else self.watched(values)

    def along_axis(self, coordinate: int) -> Line:
        """The line on which one coordinate moves. Its first steps do not change that coordinate's sign."""
        origin, kind = self.inputs.point[coordinate], np.finfo(self.inputs.locate(coordinate)[1].dtype)

        def probe(step: float) -> tuple[float, np.ndarray | None]:
            point = self.inputs.point.copy()
            with np.errstate(over="ignore"):
                point[coordinate] = kind.dtype.type(origin + step)
            return point[coordinate] - origin, self._probe(point)

        size = abs(float(origin))
        size = size if size > float(kind.tiny) else 0.0
        start, smallest = (size / 2, 200 * size * float(kind.eps)) if size else (0.5, float(kind.eps) ** 1.3)
        centre = self.watched(self.outputs.point)
        return Line(probe, centre, start, 4 * max(size, 1.0), smallest, self.eps, size)

    def along(self, direction: np.ndarray) -> Line:
        """The line in a direction whose entries are about as large as the inputs."""

        def probe(step: float) -> tuple[float, np.ndarray | None]:
            return step, self._probe(self.inputs.point + step * direction)

        return Line(probe, self.watched(self.outputs.point), 0.1, 4.0, 200 * self.inputs.eps, self.eps, 1.0)
