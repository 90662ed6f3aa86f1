"""The function under test, as a map between coordinates, and the lines along which it is sampled."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.transforms.boundary import Leaves, release
from autodiff.verify.coordinates import Coordinates
from autodiff.verify.slopes import Line

FIRST_STEP = 0.1
"""Along a direction whose entries are about as large as the inputs."""


class Sampled:
    """A function between coordinates, which only ever sees plain arrays of its own.

    Attributes
    ----------
    mixing : if there are many outputs, a few random combinations of them that are watched in their place
    calls : how often the function has run, here and at the points `nearby`
    """

    def __init__(self, f: Callable[[Any], Any], inputs: Coordinates, name: str) -> None:
        self.f, self.inputs, self._calls = f, inputs, [1]
        leaves = Leaves.of_output(f(inputs.argument(inputs.point)), name)
        leaves.values = [release(value) for value in leaves.values]
        self.outputs = Coordinates(leaves)
        self.eps = max(inputs.eps, self.outputs.eps)
        self.mixing: np.ndarray | None = None

    @property
    def calls(self) -> int:
        return self._calls[0]

    @calls.setter
    def calls(self, count: int) -> None:
        self._calls[0] = count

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
        twin._calls = [0]
        return twin

    def nearby(self, distance: float, random: np.random.Generator) -> "Sampled | None":
        """The function at a random point within this relative distance, if one is found in its domain."""
        point, sizes = self.inputs.point, self.inputs.magnitudes(at_least_typical=False)
        shift = distance * sizes * random.uniform(0.3, 1.0, len(point))
        signs, inward = random.choice([-1.0, 1.0], len(point)), np.where(point > 0, -1.0, 1.0)
        for sign in (signs, inward, -inward, np.where(point == 0, 1.0, -inward)):
            inputs = self.inputs.moved(point + sign * shift)
            if (values := self(inputs.point)) is not None:
                twin = copy.copy(self)
                twin.inputs, twin.outputs = inputs, self.outputs.moved(values)
                return twin
        return None

    def watched(self, values: np.ndarray) -> np.ndarray:
        return values if self.mixing is None else self.mixing @ values

    def watched_sizes(self) -> np.ndarray:
        """The size of the terms of each watched output, which sets how it is rounded."""
        values = self.outputs.point
        return abs(values) if self.mixing is None else np.hypot.reduce(self.mixing * values, axis=1)

    def label(self, row: int) -> str:
        """The name of a watched output."""
        return self.outputs.label(row, "out") if self.mixing is None else f"(random mix {row} of the outputs)"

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

        centre = self.watched(self.outputs.point)
        return Line(probe, centre, FIRST_STEP, 4.0, 200 * self.inputs.eps, self.eps, 1.0)
