"""Noticing what a call did besides returning, for transforms that call a function once for many, or again.

`vmap` makes one call stand for a call per item, and a forward Jacobian makes several stand for one. Either is
right only if the function draws no random numbers and changes nothing.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import cache, wraps
from threading import active_count
from typing import Any

import numpy as np

from autodiff.core.blocks import block, finishing
from autodiff.core.node import Node
from autodiff.core.snapshots import Snapshots
from autodiff.core.variable import Variable
from autodiff.reflection.reach import Reach
from autodiff.reflection.state import State

# These make a generator, perhaps from the system's entropy, or read that entropy themselves.
_FRESH_RANDOMNESS = frozenset(
    "default_rng RandomState SeedSequence Random SystemRandom PCG64 Philox MT19937 spawn urandom".split()
)
_LARGE = 1 << 21  # elements
_DRAWING = ("random", "rvs", "sample")
_WITHOUT_DRAWS = ("autodiff", "builtins", "functools", "math", "numpy", "operator", "types")


class SideEffects:
    """Made before a call, it tells afterwards whether the call drew random numbers, and can undo that.

    Attributes
    ----------
    state : what else is in reach, for the caller to compare
    may_be_unseen : whether the code may draw from a source that cannot be watched
    """

    def __init__(self, reach: Reach) -> None:
        self.state = State(reach, Snapshots())
        self._own = [x for x in reach.streams if not isinstance(x, Iterator | random.SystemRandom)]
        # Reading the global generators takes longer than a small call does.
        self._names_a_draw = not reach.names.isdisjoint(_DRAWING)
        may_draw = self._names_a_draw or not all(map(_never_draws, reach.libraries))
        self._generators: list[Any] = [*self._own, *([np.random, random] if may_draw else [])]
        self._before = self._positions()
        # Another thread's draws from a global generator must not be taken back.
        self._undoes_all = self._names_a_draw or active_count() == 1
        self.may_be_unseen = (
            not _FRESH_RANDOMNESS.isdisjoint(reach.names)
            or any(isinstance(x, random.SystemRandom) for x in reach.streams)
            or ("next" in reach.names and any(isinstance(x, Iterator) for x in reach.streams))
        )

    @classmethod
    def apart_from_data(cls, reach: Reach) -> "SideEffects":
        """With no watch on large arrays and tables, which would cost more to compare than a call does."""
        for key, leaf in list(reach.leaves.items()):
            if not isinstance(leaf, Node | Variable) and getattr(leaf, "size", _LARGE) >= _LARGE:
                del reach.leaves[key]
        return cls(reach)

    def _positions(self) -> list[Any]:
        return list(map(_position, self._generators))

    def _move(self, positions: Sequence[Any]) -> None:
        for generator, position in zip(self._generators if self._undoes_all else self._own, positions):
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = position
            else:
                (getattr(generator, "set_state", None) or generator.setstate)(position)

    def has_drawn(self, surely: bool = False) -> bool:
        """Anyone may have moved a global generator. With `surely`, that counts only if the code names one."""
        count = len(self._own) if surely and not self._names_a_draw else None
        return not all(map(_is_equal, self._positions()[:count], self._before))

    @block
    def undone(self) -> Iterator[None]:
        """A block in which the call has yet to be made. What happens in it is undone too."""
        with finishing(self._move, self._positions()), self.state.as_it_was():
            self._move(self._before)
            yield


@cache
def _never_draws(module: str) -> bool:
    return module.partition(".")[0] in _WITHOUT_DRAWS and "random" not in module


def _position(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.get_state(legacy=False) if hasattr(generator, "get_state") else generator.getstate()


def _is_equal(a: Any, b: Any) -> bool:
    if type(a) is dict:
        return all(map(_is_equal, a.values(), b.values()))
    return a.tobytes() == b.tobytes() if type(a) is np.ndarray else a == b


def repeatable(f: Callable[..., Any], effects: SideEffects) -> Callable[..., Any]:
    """`f`, such that each call after the first draws the same numbers as that one, and leaves no trace."""
    has_effects: list[bool] = []

    @wraps(f, updated=())
    def call(*args: Any) -> Any:
        if any(has_effects):
            with effects.undone():
                return f(*args)
        result = f(*args)
        if not has_effects:
            has_effects.append(effects.has_drawn() or effects.state.has_changed())
        return result

    return call
