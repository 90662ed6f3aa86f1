"""Choosing, for one recorded call, between the chain rule as it is and its limit along rays."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import isfinite
from typing import Any

import numpy as np

from autodiff.compiler.program import Instruction, guard
from autodiff.compiler.tracing import Trace
from autodiff.core.node import Node
from autodiff.core.primitive import settle
from autodiff.core.progenitor import active
from autodiff.core.semantics import using
from autodiff.core.spaces import Array, space_of
from autodiff.numpy.loading import load
from autodiff.primitives.inner_passes import pullback, pushforward
from autodiff.transforms.monitoring import monitor
from autodiff.transforms.special_points.flags import differentiations, holds_in_any, unseen
from autodiff.transforms.special_points.journal import Journal, Key
from autodiff.transforms.special_points.nonfinite import shadows
from autodiff.transforms.special_points.screening import meets, needs_limit

LATE_MODULES: dict[str, str] = {}
"""The seam for `autodiff.methods.limits`, which is built on Taylor mode and which few programs need."""

Outputs = Callable[[dict[Key, Array]], list[Array]]
"""The outputs of a journal, as a function of its given values."""

LinearMap = Callable[[Outputs, dict[Key, Array], Sequence[Array]], list[Array]]


def are_known_finite(values: Iterable[Array]) -> bool:
    """Under `jit` that is not known, since it must hold for later calls too."""
    for value in values:
        while isinstance(value, Node):
            if isinstance(value.progenitor, Trace) or value.progenitor.is_symbolic:
                return False
            value = value.contents
        if not (isfinite(value) if type(value) is np.float64 else np.isfinite(value).all()):
            return False
    return True


class Mending:
    """The derivative of a call that met special points, or whose results may not be finite.

    Parameters
    ----------
    journal : makes the journal of the call, while its record is whole
    is_cleared : whether it is known already that no limit is needed
    has_poles : in that case, whether the call met an infinite slope
    """

    def __init__(
        self,
        journal: Callable[[], Journal],
        results: dict[Any, Array],
        is_cleared: bool,
        has_poles: bool = False,
    ) -> None:
        self._make_journal, self.has_poles = journal, has_poles
        self.takes_limit = self.has_faults = False
        self._guards: list[Instruction] = []
        if is_cleared and are_known_finite(results.values()):
            return
        is_nested, trace = differentiations() > 0, next(iter(active()), None)
        start = len(trace.program.instructions) if isinstance(trace, Trace) else None
        with unseen(), using(None), np.errstate(all="ignore"):
            self.has_faults = holds_in_any(np.logical_not(np.isfinite(y)) for y in results.values())
            if not is_cleared:
                self.takes_limit = needs_limit(self.journal, is_nested)
                steps = [step for step in self.journal.steps if step.site]
                self.has_poles = any(step.site.kind == "singular" for step in steps) and meets(steps)  # type: ignore[union-attr]
        if start is not None:
            self._trace: Any = trace
            self._guards = [step for step in trace.program.instructions[start:] if step.primitive is guard]  # type: ignore[union-attr]

    @property
    def is_needed(self) -> bool:
        return self.takes_limit or self.has_faults or self.has_poles

    def guarded(self, found: list[Array]) -> list[Array]:
        """Under `jit`, move its guards to after a backward pass, which can then fuse with the forward one."""
        if self._guards and self._trace in active():  # else it has handed over to eager mode
            program, late = self._trace.program, set(self._guards)
            program.instructions[:] = [
                step for step in program.instructions if step not in late
            ] + self._guards
            self._guards = []
        return found

    @cached_property
    def journal(self) -> Journal:
        return self._make_journal()

    @cached_property
    def opened(self) -> Journal:
        """The journal, with the steps of each loop or compiled call that met a special point."""
        from autodiff.transforms.special_points.programs import opened

        return opened(self.journal)

    @cached_property
    def step_by_step(self) -> Journal:
        from autodiff.transforms.special_points.programs import without_compiled_calls

        return without_compiled_calls(self.journal)

    def pull(
        self, seeds: Sequence[tuple[Hashable, Array]], by_chain_rule: Callable[[], list[Array]]
    ) -> list[Array]:
        """The cotangent of each source, from those of some outputs."""

        def transposed(outputs: Outputs, given: dict[Key, Array], vectors: Sequence[Array]) -> list[Array]:
            sources, keys = self.journal.sources, list(self.journal.outputs)

            def seeded(*moving: Array) -> list[Array]:
                found = outputs(given | dict(zip(sources, moving, strict=True)))
                return [found[keys.index(key)] for key in places]

            found = pullback(seeded, [given[key] for key in sources], [True] * len(sources))(vectors, True)
            return filled(found, [given[key] for key in sources])

        if not seeds:
            return by_chain_rule()
        places = [key for key, _ in seeds]
        return self._mended(transposed, [g for _, g in seeds], by_chain_rule, list)

    def push(
        self, seeds: dict[Key, Array], targets: Sequence[Key | None], by_chain_rule: Callable[[], list[Array]]
    ) -> list[Array]:
        """The tangents of some outputs, from those of some sources."""

        def pushed(outputs: Outputs, given: dict[Key, Array], vectors: Sequence[Array]) -> list[Array]:
            def seeded(*moving: Array) -> list[Array]:
                return outputs(given | dict(zip(places, moving, strict=True)))

            return filled(*pushforward(seeded, [given[key] for key in places], vectors)[::-1])

        def arranged(found: Sequence[Array]) -> list[Array]:
            by_key = dict(zip(self.journal.outputs, found, strict=True))
            return [None if key is None else by_key[key] for key in targets]

        if not seeds:
            return by_chain_rule()
        places = list(seeds)
        return self._mended(pushed, list(seeds.values()), by_chain_rule, arranged)

    def _mended(
        self,
        linear: LinearMap,
        vectors: list[Array],
        by_chain_rule: Callable[[], list[Array]],
        arranged: Callable[[Sequence[Array]], list[Array]],
    ) -> list[Array]:
        usual = found = by_chain_rule() if not self.takes_limit or monitor.get() else []
        with using(None), np.errstate(all="ignore"):
            # A structural zero wins in the chain rule's own product, but not in a sum or a matrix product.
            if self.takes_limit or (self.has_poles and not self.has_faults and _has_nan(usual)):
                limit = partial(load(LATE_MODULES["limits"]).along_rays, linear=linear, vectors=vectors)
                found = arranged(limit(self.opened))
                if monitor.get() and _shows_the_same(usual, found, limit, self.opened):
                    found = usual  # in which `detect_anomaly` can name the operation behind an infinity
            if self.has_faults:
                journal = self.step_by_step
                given = {key: settle(value) for key, value in journal.given.items()}
                marks = arranged(linear(lambda values: shadows(journal, values), given, vectors))
                found = [_marked(*pair) for pair in zip(found, marks, strict=True)]
        return found


def filled(vectors: Sequence[Array], likes: Sequence[Array]) -> list[Array]:
    """The vectors, with each symbolic zero made real."""
    return [space_of(x).zeros()[()] if v is None else v for v, x in zip(vectors, likes, strict=True)]


def _has_nan(vectors: Sequence[Array]) -> bool:
    with unseen():
        return holds_in_any(np.isnan(vector) for vector in vectors if vector is not None)


def _shows_the_same(
    usual: Sequence[Array], found: Sequence[Array], limit: Callable, journal: Journal
) -> bool:
    """Whether the chain rule agrees with the limit, and any outer derivative is infinite either way."""
    is_nested = differentiations() > 0
    with unseen():
        pairs = [(0.0 if a is None else a, b) for a, b in zip(usual, found, strict=True) if b is not None]
        if holds_in_any(~np.isclose(a, b, 1e-9, 0, equal_nan=True) for a, b in pairs):
            return False
        if not is_nested:
            return True

        def moved(*point: Array) -> list[Array]:
            return list(limit(replace(journal, given=journal.given | dict(zip(journal.sources, point)))))

        point = [settle(journal.given[key]) for key in journal.sources]
        slopes = pushforward(moved, point, [space_of(x).ones() for x in point])[1]
        return holds_in_any(~np.isfinite(slope) for slope in slopes)


def _marked(vector: Array | None, mark: Array | None) -> Array | None:
    """NaN wherever the mark is. An infinite slope is no plausible number, and says more."""
    if mark is None or (vector is None and not isinstance(mark, Node) and not np.isnan(mark).any()):
        return vector
    if vector is None:
        return mark
    with unseen():
        is_infinite = np.isinf(vector)
    return vector + np.where(is_infinite, 0, mark)[()]
