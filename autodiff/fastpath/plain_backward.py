"""The reference pass where nothing follows it, so that it may work in place. It gives the same bits."""

from functools import cache

import numpy as np

from autodiff.core.backward import Backward
from autodiff.core.spaces import Array
from autodiff.core.tape import Entry
from autodiff.primitives.formulas import Call
from autodiff.primitives.kinds import LARGE, Elementwise, chain, scale


@cache
def _is_computed(primitive: Elementwise, position: int) -> bool:
    """Whether a partial is the result of some operation, rather than a value that was there before."""
    return isinstance(primitive.formula(position), Call)


def _is_spare(slope: np.ndarray, g: np.ndarray, entry: Entry) -> bool:
    """Whether a computed partial can make way for its product with `g`."""
    is_alike = slope.shape == g.shape and slope.dtype == g.dtype and slope.dtype.kind == "f"
    return is_alike and slope.base is None and not any(slope is kept for kept in (entry.out, *entry.args))


class PlainBackward(Backward):
    """Takes an elementwise step on arrays in one go, and leaves every other to `Backward`."""

    def step(self, slot: int, entry: Entry) -> None:
        primitive, cotangents = entry.primitive, self.cotangents
        g = cotangents.get(slot)
        if type(g) is not np.ndarray or type(primitive) is not Elementwise or not g.ndim:
            return Backward.step(self, slot, entry)
        if primitive.product is not scale or slot in self.found:
            return Backward.step(self, slot, entry)
        del cotangents[slot]
        parents, is_ours = entry.parents, slot in self.owned
        for position, parent in enumerate(parents):
            if parent is None:
                continue
            slope = primitive.partials[position](entry.out, *entry.args)  # type: ignore[misc]
            if type(slope) is not float or slope - slope:
                share = self._product(g, slope, entry, position)
                is_new = type(share) is np.ndarray
            elif not slope:
                continue
            else:
                is_last = is_ours and (position == len(parents) - 1 or parents[position + 1 :] == (None,))
                share = g if slope == 1.0 else np.multiply(g, slope, g if is_last else None)
                is_new = is_last or share is not g
                is_ours = is_ours and share is not g
            del slope
            self.add(parent, share, is_new)

    def _product(self, g: np.ndarray, slope: Array, entry: Entry, position: int) -> Array:
        if type(slope) is not np.ndarray:
            return chain(g, slope)
        primitive: Elementwise = entry.primitive  # type: ignore[assignment]
        if g.size >= LARGE and _is_spare(slope, g, entry) and _is_computed(primitive, position):
            if not np.isnan(np.multiply(g, slope, slope).max()):
                return slope
            slope = primitive.partials[position](entry.out, *entry.args)  # type: ignore[misc]
        return chain.function(g, slope)
