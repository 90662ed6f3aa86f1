"""How far rounding alone can move a program's results, measured on plain NumPy and on none of our engines.

The inputs are nudged at random, and each number's movement is scaled to a nudge of one unit in the last
place. A nudge of just that size would be lost in the noise of a finite difference.
"""

from functools import cached_property

import numpy as np

from tests.fuzzing import oracle
from tests.fuzzing.programs import inputs_of, leaves, outputs_of

_PROBES = 7


def _shaped(numbers, models):
    parts = np.split(numbers, np.cumsum([np.size(model) for model in models])[:-1])
    return [part.reshape(np.shape(model)) for part, model in zip(parts, models, strict=True)]


class Wobble:
    """The movement of each number at one point, in the containers of the results.

    `u` is the cotangent and `v` the tangent. `unit` is the relative size of the last place.
    """

    def __init__(self, program, point, u, v, unit):
        self.u, self.v, self.unit = u, v, unit
        self.inputs = leaves(program.arguments(point)[0])
        self.f, self.x = oracle.displaced(program, point), oracle.flat(self.inputs)
        self.is_complex = oracle.flat([np.full(np.shape(x), np.iscomplexobj(x)) for x in self.inputs]) != 0
        self.nudges = self.x * np.random.default_rng(0).choice([-1, 1], (_PROBES, self.x.size))

    def _at(self, offset):
        parts = zip(_shaped(offset, self.inputs), self.inputs, strict=True)
        return self.f([part if np.iscomplexobj(x) else part.real for part, x in parts])

    @cached_property
    def _reach(self):
        """A nudge so small that the program is still linear over it."""
        middle = self._at(0 * self.x)
        steepest = max(abs(self._at(1e-12 * nudge) - middle).max(initial=0) for nudge in self.nudges) / 1e-12
        return 1e-3 / max(steepest, 100)

    def _movement(self, measure):
        # Both places lie to one side, and the median is taken, so that a kink does not pass for steepness.
        moves = [
            abs(measure(2 * self._reach * nudge) - measure(self._reach * nudge)) for nudge in self.nudges
        ]
        return np.median(moves, 0) * self.unit / self._reach

    def _slope(self, offset, direction):
        h = self._reach / 16
        return (self._at(offset + h * direction) - self._at(offset - h * direction)) / (2 * h)

    def _gradient(self, offset):
        def partial(direction):
            return np.vdot(oracle.flat(self.u), self._slope(offset, direction)).real

        axes = zip(np.eye(self.x.size), self.is_complex, strict=True)
        return np.array([partial(e) + (1j * partial(1j * e) if is_complex else 0) for e, is_complex in axes])

    @cached_property
    def value(self):
        return outputs_of(*_shaped(self._movement(self._at), leaves(self.u)))

    @cached_property
    def tangent(self):
        movement = self._movement(lambda offset: self._slope(offset, oracle.flat(self.v)))
        return outputs_of(*_shaped(movement, leaves(self.u)))

    @cached_property
    def gradient(self):
        y, p, x = _shaped(self._movement(self._gradient), self.inputs)
        return inputs_of(x, y, p)
