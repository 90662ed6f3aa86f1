"""A right-hand side and its adjoint as Programs. Under `jit` they stand in for the user's function."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array, space_of
from autodiff.methods.callbacks import CompiledFunction
from autodiff.primitives.inner_passes import pullback
from autodiff.primitives.shapes import weaken
from autodiff.scipy.integrate.switches import makes_decisions
from autodiff.transforms.packing import Packer

if TYPE_CHECKING:
    from autodiff.scipy.integrate.systems import System


class CompiledSystem:
    """The compiled functions of a system, for states of one size and parameters like `params`.

    Attributes
    ----------
    rate : its head is ``[t, y]``
    """

    def __init__(self, system: "System", size: int, params: Sequence[Array]) -> None:
        self._system, self._size = system, size
        self.rate = CompiledFunction(self._rate, 1 + size, params)
        self._adjoints: dict[tuple[bool, ...], CompiledFunction] = {}
        self._special = CompiledFunction(self._meets_special, 1 + size, params)
        self._has_sites = False
        self._decides: dict[tuple, bool] = {}

    def plain_rate(self, params: Sequence[Array]) -> Callable[[float, np.ndarray], np.ndarray]:
        """``rate(t, y)`` for SciPy's solvers."""
        point, function = self.rate.point(params), self.rate
        state = point[1 : 1 + self._size]

        def rate(t: float, y: np.ndarray) -> np.ndarray:
            point[0], state[:] = t, y
            return function(point)

        return rate

    def _rate(self, head: Array, *params: Array) -> Array:
        with self._system.as_solved():
            return self._system.rate(weaken(head[0]), settle(head[1:]), *params)

    def adjoint(self, params: Sequence[Array], wanted: Sequence[bool]) -> CompiledFunction:
        """From the head ``[t, a, y]`` to ``-a f_y``, followed by ``-a f_p`` for each wanted parameter."""
        if (key := (True, *wanted)) not in self._adjoints:
            self._adjoints[key] = CompiledFunction(partial(self._adjoint, key), 1 + 2 * self._size, params)
        return self._adjoints[key]

    def _adjoint(self, wanted: Sequence[bool], head: Array, *params: Array) -> Array:
        a, args = head[1 : 1 + self._size], [settle(head[1 + self._size :]), *params]
        with self._system.as_solved():
            shares = pullback(partial(self._system.rate, weaken(head[0])), args, wanted)(-a)
        spaces = [space_of(x) if is_wanted else None for x, is_wanted in zip(args, wanted, strict=True)]
        return Packer(spaces, as_reals=True).join(shares)

    def _meets_special(self, head: Array, *params: Array) -> Array:
        with self._system.as_solved():
            found = self._system.user.meets_special(weaken(head[0]), settle(head[1:]), *params)
        self._has_sites |= isinstance(found, Node)
        return np.where(found, np.ones(1), 0.0)

    def may_be_special(self) -> bool:
        """False if the rate takes one way, on which no step has special points."""
        return self._has_sites or len(self.rate.examples) != 1 or not self._special.examples

    def meets_special(self, times: np.ndarray, states: np.ndarray, params: Sequence[Array]) -> bool:
        point = self._special.point(params)
        for t, y in zip(times, states, strict=True):
            point[0], point[1 : 1 + self._size] = t, y
            if self._special(point)[0]:
                return True
        return False

    def may_jump(self, moving: Sequence[bool]) -> bool:
        """Whether any way through the rate makes a decision from the state or from a moving parameter."""
        if (key := (*moving, len(self.rate.examples))) not in self._decides:
            with self._system.as_solved():
                self._decides[key] = any(
                    makes_decisions(self._system.rate, float(head[0]), [head[1:], *params], [True, *moving])
                    for head, *params in map(self.rate.arguments, np.array(self.rate.examples))
                )
        return self._decides[key]
