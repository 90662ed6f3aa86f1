"""What a loop has Python compute, for want of native code, and the pullback of that."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, cast

import numpy as np

from autodiff.compiler.loops.complex_numbers import as_floats, from_floats
from autodiff.core.backward import written_out
from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array, Space
from autodiff.primitives.inner_passes import pullback

Flags = Sequence[bool]


def expanded(items: Iterable[Any], flags: Flags) -> list[Any]:
    """The inverse of `compress`, with None for what was left out."""
    remaining = iter(items)
    return [next(remaining) if flag else None for flag in flags]


@dataclass(eq=False)
class OnWindows:
    """``function(*args, **options)`` as a function from windows to a list, with complex numbers as pairs.

    Attributes
    ----------
    args : the arguments, with a Space in the place of each that a window gives
    results : the Space of each result
    """

    function: Callable[..., Any]
    args: list[Any]
    options: dict[str, Any]
    results: Sequence[Space] = ()

    def __post_init__(self) -> None:
        self.places = [k for k, arg in enumerate(self.args) if type(arg) is Space]

    @property
    def is_pure(self) -> bool:
        """Whether the function is a primitive of the library's that only computes its result."""
        return isinstance(self.function, Primitive) and not (self.function.opaque or self.function.in_place)

    def _filled(self, places: Sequence[int], windows: Sequence[Array]) -> list[Any]:
        args = self.args.copy()
        for k, x in zip(places, windows):
            args[k] = from_floats(x) if args[k].dtype.kind == "c" else x
        return args

    def compute(self, *windows: Array) -> Any:
        return self.function(*self._filled(self.places, windows), **self.options)

    def __call__(self, *windows: Array) -> list[Array]:
        parts = out if type(out := self.compute(*windows)) is tuple else [out]
        pairs = zip(parts, self.results, strict=True)
        return [as_floats(x) if space.dtype.kind == "c" else x for x, space in pairs]

    def by_its_rule(self, wanted: Flags) -> tuple[Callable[..., list[Array]], Flags] | None:
        """`pullback_of`, with no tape and no second run, if it is a primitive whose rule allows that."""
        if not self.is_pure:
            return None
        primitive, moving = cast(Primitive, self.function), list(compress(self.places, wanted))
        tracked = tuple(k in moving for k in range(len(self.args)))
        reads_out, reads = primitive.needs(tracked)
        if reads_out or len(self.results) > 1 or primitive.watched:
            return None
        read = [k for k in self.places if reads[k]]
        is_complex = self.results[0].dtype.kind == "c"

        # The cotangent of a pair of reals is the conjugate of the one that rules take and give.
        def pull(*windows: Array) -> list[Array]:
            g = np.conj(from_floats(windows[-1])) if is_complex else windows[-1]
            shares = primitive.vjp(g, self.results[0], self._filled(read, windows), self.options, tracked)
            return [_as_window(shares[k], self.args[k]) for k in moving]

        return pull, [reads[k] for k in self.places]


def _as_window(share: Array, space: Space) -> Array:
    if share is None:
        return 0.0
    share = written_out(share, space)
    return as_floats(np.conj(share)) if space.dtype.kind == "c" else share


def pullback_of(
    function: Callable[..., list[Array]], wanted: Flags, given: Flags
) -> tuple[Callable[..., list[Array]], Flags]:
    """A function that gives the `wanted` cotangents, and which inputs it takes before the `given` ones."""
    if type(function) is OnWindows and (found := function.by_its_rule(wanted)):
        return found

    def pull(*windows: Array) -> list[Array]:
        back = pullback(function, windows[: len(wanted)], wanted)
        shares = back(expanded(windows[len(wanted) :], given), release=True)
        return [0.0 if share is None else share for share in compress(shares, wanted)]

    return pull, [True] * len(wanted)
