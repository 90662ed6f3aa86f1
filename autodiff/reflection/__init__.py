"""Captures: all that a function can read besides its arguments, and whether that has changed.

`jit` records one call and replays it, which is right only while the captures are as they were. A false alarm
only costs a recording, and a missed change gives a wrong answer, so every doubt is settled as a change.

`search` takes a `walk` from object to object, by the steps in `definitions` and `objects`, and along the
names that `bytecode` finds. It stops at the `borders` of the `libraries`. `checks` turns what was found into
one quick function.
"""

import random
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from autodiff.reflection.libraries import is_library_code
from autodiff.reflection.search import walk_from

__all__ = ["Captures", "is_library_code"]


class Captures:
    """A snapshot of all that a call of `roots` can reach.

    Parameters
    ----------
    *roots
        A function, then its static arguments.
    classes : iterable of type
        Those of the containers that it is given, whose methods it may call.

    Attributes
    ----------
    unchanged : callable
        Whether all is as it was. It is quick, never raises, and may be called from any thread.
    obstacle : str or None
        Why no snapshot can make a replay safe, as a clause such as "it reaches time.time, ...".
    tallies : list of str
        The lists and counters that code only adds to. They are not watched, and a replay adds nothing.

    Examples
    --------
    >>> def scaling(k):
    ...     return lambda x: k[0] * x
    >>> k = [2.0]
    >>> captures = Captures(scaling(k))
    >>> captures.unchanged()
    True
    >>> k[0] = 5.0
    >>> captures.unchanged(), captures.change()
    (False, 'the closure variable k[0]')
    """

    def __init__(self, *roots: object, classes: Iterable[type] = ()) -> None:
        walk = walk_from(roots, classes)
        self._checks = walk.checks
        self.obstacle: str | None = walk.obstacle
        self.tallies = list(walk.tallies)
        self.unchanged: Callable[[], bool] = walk.checks.compile()
        self._rewinds = [_rewinder(generator) for generator in walk.generators]

    def change(self) -> str | None:
        """The name of the first thing that differs from the snapshot, if any does."""
        return self._checks.first_failure()

    def rewind(self) -> None:
        """Put the random generators back as they were, so that a call can be made again."""
        for rewind in self._rewinds:
            rewind()

    def shares_memory(self, array: np.ndarray) -> bool:
        """Whether a write to `array` might change a captured array."""
        return any(np.may_share_memory(array, captured) for captured in self._checks.memory)


def _rewinder(generator: Any) -> Callable[[], None]:
    if isinstance(generator, random.Random):
        return partial(generator.setstate, generator.getstate())
    if isinstance(generator, np.random.RandomState):
        return partial(generator.set_state, generator.get_state(legacy=False))
    if isinstance(generator, np.random.SeedSequence):
        return lambda: None  # its count of children cannot be set
    bits = getattr(generator, "bit_generator", generator)
    return partial(setattr, bits, "state", bits.state)
