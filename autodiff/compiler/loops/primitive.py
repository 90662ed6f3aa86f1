"""A loop nest as one primitive, whose derivatives of every order are loop nests.

Forward mode gives a routine like any other. Reverse mode gives a second primitive, `pullback`, whose own
rules need no more than those two. For ``y = f(x)`` with Jacobian J, write ``F(x, v) = (y, J v)``. Then

    the tangent of ``g J`` along ``(dx, dg)`` is the cotangent of x in ``F(x, dx)``, given ``(dg, g)``;
    the cotangents of x and g in ``g J``, given u, are that of x in ``F(x, u)`` given ``(0, g)``, and ``J u``.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import chain, compress, count
from typing import Any

import numpy as np

from autodiff.compiler.loops.adjoint import sweeps
from autodiff.compiler.loops.budget import Budget
from autodiff.compiler.loops.python_calls import expanded
from autodiff.compiler.loops.recomputation import Recorded
from autodiff.compiler.loops.running import Code, Effect, LoopFailed, Outgrown, Run
from autodiff.compiler.loops.special_points import piece_routine, rivals_in, screening_routine
from autodiff.compiler.loops.statements import Check, Let, Memory, Routine, walk
from autodiff.compiler.loops.stepwise import run_stepwise
from autodiff.compiler.loops.tangent import tangent_routine
from autodiff.core.primitive import Primitive
from autodiff.core.progenitor import isolated
from autodiff.core.spaces import Array, space_of
from autodiff.primitives.elementwise import detach
from autodiff.primitives.inner_passes import pushforward

Flags = tuple[bool, ...]

_MOST_RUNS = 32
_RAYS = 8
_tickets = count(1)


def _has_nan(arrays: Sequence[Array]) -> bool:
    return any(x.dtype.kind == "f" and x.size and math.isnan(x.max() if x.ndim else x) for x in arrays)


def _until_it_fits(run: Callable[[], Any]) -> None:
    while True:
        with suppress(Outgrown):
            run()
            return


class Nest:
    """A routine, with its compiled forms, its derivatives and the memory of its latest runs.

    The chain rule's product lets a zero beat an infinity. A plain product is quicker, and where it would
    differ it leaves a NaN in the result. Only then is the exact form compiled and run.

    Attributes
    ----------
    effects : by ticket, the calls that runs have put off
    turns : of the outermost loop in the latest run
    """

    def __init__(self, routine: Routine, budget: Budget, capacities: dict[Memory, int] | None = None) -> None:
        self.routine, self.budget = routine, budget
        self.capacities = {} if capacities is None else capacities
        self.turns = 0
        self.effects: dict[int, list[Effect]] = {}
        self._codes: dict[tuple[Flags | None, bool], Code] = {}
        self._runs: dict[Code, list[Any]] = {}
        self._screenings: dict[tuple[Flags, int], Nest] = {}
        self._tangents: dict[Flags, tuple[Nest, list[bool]]] = {}

    def __repr__(self) -> str:
        return f"<loop nest of {sum(1 for _ in walk(self.routine.body))} statements>"

    @cached_property
    def has_tangents(self) -> bool:
        return any(type(s) is Let and s.operation == "scale" for s in walk(self.routine.body))

    @cached_property
    def has_maxima(self) -> bool:
        return bool(rivals_in(self.routine))

    def tangent(self, moved: Flags) -> tuple["Nest", list[bool]]:
        if moved not in self._tangents:
            routine, has_tangent = tangent_routine(self.routine, moved)
            self._tangents[moved] = Nest(routine, self.budget, self.capacities), has_tangent
        return self._tangents[moved]

    def screening(self, moved: Flags, shadows: int) -> "Nest":
        if (moved, shadows) not in self._screenings:
            routine = screening_routine(self.routine, moved, shadows)
            self._screenings[moved, shadows] = Nest(routine, self.budget, self.capacities)
        return self._screenings[moved, shadows]

    def piece(self, moved: Flags) -> "Nest":
        if (moved, 0) not in self._screenings:
            self._screenings[moved, 0] = Nest(
                piece_routine(self.routine, moved), self.budget, self.capacities
            )
        return self._screenings[moved, 0]

    def code(self, tracked: Flags | None, exact_zeros: bool) -> Code:
        if (tracked, exact_zeros) not in self._codes:
            both = tracked and sweeps(self.routine, tracked)
            blocks, twins = (
                ([both.forward, both.backward], both.cotangents) if both else ([self.routine.body], {})
            )
            self._codes[tracked, exact_zeros] = Code(self.routine, blocks, twins, exact_zeros)
        return self._codes[tracked, exact_zeros]

    @contextmanager
    def recorded(self, tracked: Flags, exact_zeros: bool, ticket: int = 0) -> Iterator[Recorded]:
        """A run that no other thread is using: the one with this ticket, or one that awaits no pullback."""
        code = self.code(tracked, exact_zeros)
        runs = self._runs.setdefault(code, [])
        fit = sorted(runs, key=lambda run: (run.ticket != ticket, run.ticket))
        fit = [run for run in fit if run.ticket in (0, ticket) or len(runs) >= _MOST_RUNS]
        run = next((run for run in fit if run.in_use.acquire(blocking=False)), None)
        if run is None:
            run = Recorded(code, self.capacities, self.budget)
            run.in_use.acquire()
            runs.append(run)
        try:
            yield run
        finally:
            run.give_back()
            run.in_use.release()

    def evaluate(self, inputs: Sequence[Array], tracked: Flags | None, exact_zeros: bool = False) -> tuple:
        """The outputs and a ticket. With `tracked`, the run is kept for a pullback that shows the ticket."""
        ticket = next(_tickets)
        if tracked:
            with self.recorded(tracked, exact_zeros) as run:
                _until_it_fits(lambda: run.record(inputs))
                outputs, effects, run.ticket = run.outputs(), run.effects, ticket
                self.turns = run.turns
        else:
            outputs, effects = self._run_plainly(inputs, exact_zeros)
        if self.has_tangents and not exact_zeros and _has_nan(outputs):
            return self.evaluate(inputs, tracked, True)
        if effects:
            self.effects = dict(list(self.effects.items())[-15:]) | {ticket: effects}
        return (*outputs, np.int64(ticket))

    def _run_plainly(self, inputs: Sequence[Array], exact_zeros: bool) -> tuple[list[Array], Any]:
        run = Run(self.code(None, exact_zeros), self.capacities)

        def attempt() -> None:
            run.start(inputs)
            self.turns = run.advance()

        _until_it_fits(attempt)
        return run.outputs(), run.effects

    def pull(
        self, ticket: int, inputs: Sequence[Array], gs: Sequence[Array], tracked: Flags, exact_zeros: bool
    ) -> tuple:
        with self.recorded(tracked, exact_zeros, ticket) as run:
            if ticket and run.ticket == ticket:
                run.borrow(inputs)
            else:
                _until_it_fits(lambda: run.record(inputs))
            shares = run.pull(gs, tracked)
        if not exact_zeros and _has_nan(shares):
            return self.pull(ticket, inputs, gs, tracked, True)
        return tuple(shares)


def _given(vectors: Sequence[Array]) -> Flags:
    return tuple(vector is not None for vector in vectors)


def _push(nest: Nest, inputs: Sequence[Array], tangents: Sequence[Array]) -> list[Array]:
    """The tangent of each output."""
    moved, has_tangent = nest.tangent(_given(tangents))
    if not any(has_tangent):
        return [None] * len(has_tangent)
    results = loop(*inputs, *compress(tangents, _given(tangents)), nest=moved, tracked=None, is_nested=True)
    return expanded(results[len(has_tangent) :], has_tangent)


def _pull(
    nest: Nest, inputs: Sequence[Array], gs: Sequence[Array], tracked: Flags, ticket: Array = 0
) -> list:
    """The cotangent of each input."""
    if not (any(tracked) and any(given := _given(gs))):
        return [None] * len(inputs)
    shares = pullback(ticket, *inputs, *compress(gs, given), nest=nest, tracked=tracked, given=given)
    return expanded(shares, tracked)


def _pull_tangents(
    nest: Nest, inputs: Sequence[Array], tangents: Sequence[Array], gs: tuple[list, list], tracked: Flags
) -> list[Array]:
    """The cotangent of x in ``F(x, v)``, given those of its values and of its tangents."""
    if not any(_given(tangents)):
        return _pull(nest, inputs, gs[0], tracked)
    moved, has_tangent = nest.tangent(_given(tangents))
    vectors = list(compress(tangents, _given(tangents)))
    tracked += (False,) * len(vectors)
    return _pull(moved, [*inputs, *vectors], [*gs[0], *compress(gs[1], has_tangent)], tracked)[: len(inputs)]


def _moves_special(*arrays: Array, nest: Nest, moved: Flags, is_nested: bool) -> Array:
    """At second order even a lone kink matters. A choice or a tie in a maximum does if the loop is smooth."""
    inputs = arrays[: len(moved)]
    nearby = [x + change for x, change in zip(compress(inputs, moved), arrays[len(moved) :], strict=True)]

    def moves(shadows: int) -> tuple:
        return nest.screening(moved, shadows).evaluate([*inputs, *nearby * shadows], None)[:2]

    try:
        of_sites, of_choices = moves(1)
        if of_sites and (is_nested or moves(2)[0]):
            return np.True_
        may_cancel = of_choices or (of_sites and nest.has_maxima)
        return np.bool_(may_cancel and _is_smooth(*inputs, nest=nest, moved=moved, order=1 + is_nested))
    except LoopFailed:  # a function that the loop calls does not take the point nearby
        return np.True_


def _beside(inputs: Sequence[Array], moved: Flags, ray: int) -> list[Array]:
    """The moved inputs at a point nearby. Each odd ray is opposite to the one before."""
    generator, found = np.random.default_rng(ray // 2), []
    for x in map(detach, compress(inputs, moved)):
        way = space_of(x).random(generator) if ray > 1 else 0.5 + np.abs(space_of(x).random(generator))
        distance = (-1) ** ray * float(np.finfo(way.dtype).eps) ** 0.3
        found.append(x + (np.abs(x) + (x == 0)) * (distance * way))
    return found


def _is_smooth(*inputs: Array, nest: Nest, moved: Flags, order: int) -> Array:
    """Whether the pieces on several rays all have the loop's value, and agree in their derivatives."""
    generator = np.random.default_rng(_RAYS)
    way = [space_of(x).random(generator) if flag else None for x, flag in zip(inputs, moved, strict=True)]

    def derivatives(ray: int, order: int, *point: Array) -> list[Array]:
        if not order:
            beside = _beside(inputs, moved, ray)
            return list(loop(*point, *beside, nest=nest.piece(moved), tracked=None, is_nested=True)[:-1])
        values, tangents = pushforward(partial(derivatives, ray, order - 1), point, way)
        return [*values, *[tangent for tangent in tangents if tangent is not None]]

    def agree(a: Array, b: Array) -> bool:
        room = np.finfo(a.dtype).eps ** 0.7 * np.max(np.abs(a), initial=0)
        return bool(np.all(np.abs(a - b) <= room))

    with isolated(), np.errstate(all="ignore"), suppress(LoopFailed):
        values = list(nest.evaluate(inputs, None)[:-1])
        values[nest.routine.special], count = np.False_, len(values)
        first = derivatives(0, order, *inputs)
        return np.bool_(
            all(
                all(map(np.array_equal, found, values)) and all(map(agree, first[count:], found[count:]))
                for found in chain([first], (derivatives(ray, order, *inputs) for ray in range(1, _RAYS)))
            )
        )
    return np.False_


_screen = Primitive(_moves_special, "loop_screening", register=False)
_smoothness = Primitive(_is_smooth, "loop_smoothness", register=False)


class _Loop(Primitive):
    """See `autodiff.transforms.special_points.programs` for the methods beside the rules."""

    differentiable = opaque = watched = True

    def meets_special(self, out: Array, args: Sequence[Array], options: dict) -> Array:
        return out[options["nest"].routine.special]

    def moves_special(
        self, changes: Sequence[Array], out: Array, args: Sequence[Array], options: dict
    ) -> Array:
        moved, is_nested = _given(changes), options["is_nested"]
        return _screen(
            *args, *compress(changes, moved), nest=options["nest"], moved=moved, is_nested=is_nested
        )

    def is_smooth(self, args: Sequence[Array], options: dict, moved: Flags, order: int) -> Array:
        return order <= 2 and _smoothness(*args, nest=options["nest"], moved=moved, order=order)

    def on_one_piece(self, *args: Array, nest: Nest, moved: Flags, **options: Any) -> tuple:
        return self(*args, *_beside(args, moved, 0), nest=nest.piece(moved), tracked=None, is_nested=True)

    def unrolled(self, *args: Array, nest: Nest, **options: Any) -> tuple:
        capacities = [s.outgrown for s in walk(nest.routine.body) if type(s) is Check and s.outgrown]
        return (*run_stepwise(nest.routine, args, capacities), np.int64(0))

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        return [*_push(options["nest"], args, tangents), None]

    def vjp(self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: Flags) -> Any:
        return _pull(options["nest"], args, g[:-1], tracked, out[-1])


class _Pullback(Primitive):
    differentiable = opaque = True

    def parts(self, items: Sequence[Any], options: dict) -> tuple[list[Any], list[Any]]:
        """Of one item for each operand, those of the nest's inputs and those of its outputs."""
        end = 1 + len(options["tracked"])
        return list(items[1:end]), expanded(items[end:], options["given"])

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        (inputs, gs), (moves, dgs) = self.parts(args, options), self.parts(tangents, options)
        shares = _pull_tangents(options["nest"], inputs, moves, (dgs, gs), options["tracked"])
        return list(compress(shares, options["tracked"]))

    def vjp(self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: Flags) -> Any:
        (inputs, gs), (wanted, wanted_gs) = self.parts(args, options), self.parts(tracked, options)
        nest, moves, nothing = options["nest"], expanded(g, options["tracked"]), [None] * len(gs)
        of_inputs = _pull_tangents(nest, inputs, moves, (nothing, gs), tuple(wanted))
        of_gs = _push(nest, inputs, moves) if any(wanted_gs) else nothing
        return [None, *of_inputs, *compress(of_gs, options["given"])]


def _pullback(ticket: Array, *arrays: Array, nest: Nest, tracked: Flags, given: Flags) -> tuple:
    inputs, gs = arrays[: len(tracked)], expanded(arrays[len(tracked) :], given)
    return nest.pull(int(ticket), inputs, gs, tracked, False)


loop = _Loop(lambda *inputs, nest, tracked, is_nested: nest.evaluate(inputs, tracked), "loop", register=False)
"""The outputs of `nest`, and a ticket. `tracked` tells which inputs a pullback is expected for, if any,
and `is_nested` whether more than one derivative is being taken."""

pullback = _Pullback(_pullback, "loop_pullback", register=False)
"""From a ticket, the inputs and the `given` cotangents of the outputs, those of the `tracked` inputs."""
