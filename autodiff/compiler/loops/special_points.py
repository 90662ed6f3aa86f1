"""Ties and singular points within a routine. See `autodiff.transforms.special_points` for why they matter.

A routine notes whether it met one. If it did, a second routine tells whether any of them could spoil the
derivative. Beside each number it computes a shadow: what that would be at a point nearby, on the same path.

- A point that the shadows stay on is structural, like an empty store, and is harmless.
- So is a lone kink, since its convention is the mean of its two sides. To find one behind another, there
  are two shadows, which take different mixtures of the sides of a kink.

Where ties do matter, a third routine breaks each as its shadow does. That is the smooth piece of the loop on
which the point nearby lies. If the pieces on all sides have the same derivatives, any one gives the loop's.

A *choice*, such as a branch on an order or a `floor`, takes one side of its tie, and is nearly always a true
kink or jump. So it matters only if the pieces agree, and a loop is never unrolled for its sake.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import compress
from operator import mul
from random import Random
from typing import Any

import numpy as np

from autodiff.compiler.loops.analysis import (
    Edges,
    moved_by,
    reached,
    results_of,
    sources_of,
    useful,
    varied,
    without_dead_code,
)
from autodiff.compiler.loops.builder import Builder
from autodiff.compiler.loops.operations import COMPARISONS
from autodiff.compiler.loops.statements import (
    Block,
    Call,
    If,
    Let,
    Load,
    Loop,
    Memory,
    Operand,
    Port,
    Routine,
    Store,
    Var,
    kind_of,
    memory_of,
    operands_of,
    walk,
)
from autodiff.core.primitive import REGISTRY
from autodiff.primitives.formulas import Formula, trace_formula

RIVAL = "rival"
"""The operation that marks, for `max` along an axis, the winner with which a later one is compared."""

_EXTREMA = ("maximum", "minimum", "fmax", "fmin")
_MEANS = (*_EXTREMA, "absolute")
_TIPS = ("length", "hypot")
_AT_ZERO = ("absolute", "sign", "copysign", *_TIPS)
_WRAPS = ("remainder", "fmod")
_STEPS = ("floor", "ceil", "trunc", "rint", "floor_divide", *_WRAPS)
_BREAKABLE = {*_MEANS, *_AT_ZERO, *_STEPS, *COMPARISONS}.difference(_TIPS)
_OTHER_SIDE = {"less": ("less_equal", 1), "less_equal": ("less", -1)}  # and the sign of the gap at a tie
_SHARES = (0.375, 0.75)  # of the second side of a kink, in each shadow


@cache
def _special_formula(name: str, constants: tuple[float | None, ...]) -> Formula:
    primitive: Any = REGISTRY[name]
    special = primitive.singular or primitive.kink.where

    def where(out: Any, *args: Any) -> Any:
        return special(
            out, *[x if known is None else known for x, known in zip(args, constants, strict=True)]
        )

    return trace_formula(where, 1 + len(constants))


def _is_on_point(b: Builder, s: Let, out: Operand, operands: Sequence[Operand]) -> Operand:
    name = s.operation
    if name in _EXTREMA or name in COMPARISONS:  # two infinities are equal, but no change can part them
        return b.compare("equal", b.apply("subtract", *operands), 0.0)
    if name == "copysign":
        return b.logical("or", *[b.compare("equal", x, 0.0) for x in operands])
    if name in _AT_ZERO:
        return b.compare("equal", out if name in _TIPS else operands[0], 0.0)
    constants = tuple(None if type(x) is Var else x for x in s.operands)
    return b.convert(b.formula(_special_formula(name, constants), (out, *operands)), bool)


def _sites(block: Block, active: set[Any]) -> tuple[set[Let], set[Let]]:
    """The statements that may be at a special point, and apart from those, the choices."""
    edges: Edges = defaultdict(list)
    blended, tested = [], []
    for s in walk(block):
        for result in results_of(s):
            edges[result] += [x for x in sources_of(s) if result.kind is not float and x.kind is not float]
        if type(s) is If or (type(s) is Let and s.operation in ("select", "bool_to_int")):
            tested.append(operands_of(s)[0])
        elif type(s) is Let and s.operation in ("where", "bool_to_float"):
            blended.append(s.operands[0])
    in_blends = reached(edges, [x for x in blended if type(x) is Var])
    in_tests = reached(edges, [x for x in tested if type(x) is Var])

    def is_site(s: Let) -> bool:
        if s.operation in COMPARISONS:
            return s.var in in_blends or (s.operation in ("equal", "not_equal") and s.var in in_tests)
        return s.operation in (*_EXTREMA, *_AT_ZERO) or bool(
            getattr(REGISTRY.get(s.operation), "singular", None)
        )

    lets = [
        s for s in walk(block) if type(s) is Let and any(type(x) is Var and x in active for x in s.operands)
    ]
    lets = [s for s in lets if s.operation not in COMPARISONS or s.operands[0] is not s.operands[1]]
    choices = {s for s in lets if s.operation in _STEPS or (s.operation in COMPARISONS and s.var in in_tests)}
    sites = set(filter(is_site, lets))
    return sites, choices - sites


def rivals_in(routine: Routine) -> set[Var]:
    return {s.var for s in walk(routine.body) if type(s) is Let and s.operation == RIVAL}


def _flag() -> Port:
    return Port(Memory(int, persists=True), (), np.dtype(bool))


class _Flagging(Builder):
    """Copies statements, and sets a flag wherever `after` says so."""

    drops_effects = False

    def __init__(self, routine: Routine, sources: Iterable[Memory]) -> None:
        super().__init__()
        self.active = varied(routine.body, sources)
        matters = useful(routine.body, [port.memory for port in routine.outputs])
        self.sites, self.choices = [
            {s for s in found if s.var.kind is bool or s.var in matters or s.operation == "sign"}
            for found in _sites(routine.body, self.active)
        ]
        self.counting = {
            s
            for s in walk(routine.body)
            if type(s) is Call
            and hasattr(getattr(s.function, "function", None), "counts_special")
            and any(window.memory in self.active for window in s.inputs)
        }
        self.port = _flag()

    def copy(self, block: Block) -> Block:
        with self.apart() as copied:
            for s in block:
                if type(s) is If:
                    self.emit(If(s.test, self.copy(s.then), self.copy(s.otherwise)))
                elif type(s) is Loop:
                    self.emit(replace(s, body=self.copy(s.body)))
                elif not (type(s) is Call and s.is_effect and self.drops_effects):
                    self.emit(self.restated(s) if type(s) is Let else s)
                    self.after(s)
        return copied

    def restated(self, s: Let) -> Let:
        return s

    def after(self, s: Any) -> None:
        if s in self.sites or s in self.choices:
            self.only_checks = True
            self.raise_flag(_is_on_point(self, s, s.var, s.operands))
            self.only_checks = False
        elif s in self.counting:
            self.raise_flag(self.compare("less", 0, self.count_of(s)))

    def count_of(self, call: Call) -> Operand:
        """How many special elements a function has met that the loop called in Python."""
        return self.load(call.outputs[-1].memory, call.outputs[-1].start)

    def raise_flag(self, test: Operand, port: Port | None = None) -> None:
        if test is not False:
            flag = (port or self.port).memory
            self.store(flag, None, self.logical("or", self.load(flag), self.convert(test, int)))


class _OneSided(_Flagging):
    """Also keeps Python's `max` and `min` on one side of a tie, as `special_points.sides` does eagerly."""

    def __init__(self, routine: Routine, sources: Iterable[Memory]) -> None:
        super().__init__(routine, sources)
        self.makers = {s.var: s for s in walk(routine.body) if type(s) in (Let, Load)}
        self.slopes: dict[Any, complex] = {}
        self.sides: dict[float, bool] = {}
        self.random = Random(0)

    def slope_of(self, x: Operand) -> complex:
        """In two generic directions. A number that is not linear in others counts as an input."""
        if type(x) is not Var or x not in self.active:
            return 0j
        s = self.makers[x]
        key = (s.memory, s.index) if type(s) is Load else x
        if key not in self.slopes:
            self.slopes[key] = complex(1 + self.random.random(), self.random.random())
            if type(s) is Let and s.operation in ("add", "subtract", "negative", "multiply"):
                factors: list = [
                    self.slope(s, k) if y in self.active else 0.0 for k, y in enumerate(s.operands)
                ]
                if Var not in map(type, factors):
                    self.slopes[key] = sum(map(mul, factors, map(self.slope_of, s.operands)))
        return self.slopes[key]

    def restated(self, s: Let) -> Let:
        self.slope_of(s.var)  # in order, so that it never recurses far
        test = self.makers.get(s.operands[0]) if s.operation == "select" else None
        if (
            type(test) is not Let
            or test.operation not in _OTHER_SIDE
            or {*test.operands} != {*s.operands[1:]}
        ):
            return s
        gap = (self.slope_of(test.operands[0]) - self.slope_of(test.operands[1])) * _OTHER_SIDE[
            test.operation
        ][1]
        if not gap.real or self.sides.setdefault(round(gap.imag / gap.real, 9), gap.real > 0) == (
            gap.real > 0
        ):
            return s
        return Let(
            s.var, "select", (self.compare(_OTHER_SIDE[test.operation][0], *test.operands), *s.operands[1:])
        )


def noting_special_points(routine: Routine, sources: Iterable[Memory]) -> Routine:
    """The routine with one more output: whether a number that `sources` reach was at a special point."""
    writer = _OneSided(routine, sources)
    outputs = [*routine.outputs, writer.port]
    return replace(routine, body=writer.copy(routine.body), outputs=outputs, special=len(routine.outputs))


class _Shadows(_Flagging):
    drops_effects = True

    def __init__(self, routine: Routine, sources: Sequence[Memory], count: int) -> None:
        super().__init__(routine, sources)
        if count > 1:
            rivals = rivals_in(routine)
            self.sites, self.choices = {s for s in self.sites if rivals.isdisjoint(s.operands)}, set()
        self.port_of_choices = _flag()
        self.active = moved_by(routine.body, sources)
        memories = [each for each in self.active if isinstance(each, Memory)]
        self.tracks: list[dict[Any, Any]] = [{each: each.twin() for each in memories} for _ in range(count)]

    def after(self, s: Any) -> None:
        seen = [
            [track.get(x, x) if type(x) is Var else x for x in getattr(s, "operands", ())]
            for track in self.tracks
        ]
        for track, operands, share in zip(self.tracks, seen, _SHARES, strict=False):
            if type(s) is Let and s.var in self.active:
                track[s.var] = self.on_the_same_piece(s, operands, share)
            elif type(s) is Load and s.memory in track:
                track[s.var] = self.load(track[s.memory], s.index)
            elif type(s) is Store and s.memory in track:
                self.store(
                    track[s.memory], s.index, track.get(s.value, s.value) if type(s.value) is Var else s.value
                )
            elif (
                type(s) is Call
                and not s.is_effect
                and all(window.memory in track or window.memory.kind is int for window in s.outputs)
            ):
                inputs = [w.moved(track.get(w.memory, w.memory), w.start) for w in s.inputs]
                outputs = [w.moved(track.get(w.memory) or w.memory.twin(), w.start) for w in s.outputs]
                shadow = self.emit(replace(s, inputs=inputs, outputs=outputs))
                if s in self.counting:
                    self.raise_flag(self.compare("less", self.count_of(shadow), self.count_of(s)))
        if s in self.sites or s in self.choices:
            stays = _is_on_point(self, s, self.tracks[0].get(s.var, s.var), seen[0])
            leaves = self.logical("and", _is_on_point(self, s, s.var, s.operands), self.negate(stays))
            if len(seen) > 1 and s.operation in _MEANS:
                first, second = (self.apply("subtract", x[0], x[1] if x[1:] else 0.0) for x in seen)
                leaves = self.logical("and", leaves, self.compare("not_equal", first, second))
            self.raise_flag(leaves, self.port_of_choices if s in self.choices else None)

    def on_the_same_piece(self, s: Let, operands: Sequence[Operand], share: float) -> Operand:
        if s.operation not in _MEANS:
            return self.let(s.operation, kind_of(s.var), *operands)
        if s.operation == "absolute":
            was: Sequence[Operand] = (s.operands[0], 0.0)
            now: Sequence[Operand] = (operands[0], self.apply("negative", operands[0]))
        else:
            was, now = s.operands[:: 1 if "max" in s.operation else -1], operands
        mixed = self.apply(
            "add", now[0], self.apply("multiply", share, self.apply("subtract", now[1], now[0]))
        )
        chosen = self.select(self.compare("greater", *was), now[0], now[1])
        return self.select(self.compare("equal", *was), mixed, chosen)


class _Piece(_Shadows):
    """Its flag tells of a singular point that moves, where no piece is smooth."""

    drops_effects = False

    def __init__(self, routine: Routine, sources: Sequence[Memory]) -> None:
        super().__init__(routine, sources, 1)
        self.varied = varied(routine.body, sources)
        self.sites, self.choices = {s for s in self.sites if s.operation not in _BREAKABLE}, set()

    def restated(self, s: Let) -> Let:
        name, was = s.operation, s.operands
        if name not in _BREAKABLE or self.varied.isdisjoint(was) or (was[1:] and was[0] is was[1]):
            return s
        now, usual = [self.tracks[0].get(x, x) for x in was], self.let(name, s.var.kind, *was)
        if name in _EXTREMA:
            broken = self.select(self.compare("less" if "max" in name else "greater", *now), was[1], was[0])
        elif name in ("absolute", "copysign"):
            is_turned = self.compare("less", now[0], 0.0)
            is_turned = self.logical("xor", is_turned, name == "copysign" and self.apply("signbit", now[1]))
            broken = self.select(is_turned, self.apply("negative", was[0]), was[0])
        elif name in _STEPS:  # the shadow's result is a whole number of jumps away, and a little more
            jump = was[1] if name in _WRAPS else 1.0
            count = self.apply("divide", self.apply("subtract", self.let(name, float, *now), usual), jump)
            broken = self.apply(
                "add", usual, self.apply("multiply", self.apply("sign", self.apply("rint", count)), jump)
            )
        else:
            broken = self.let(name, s.var.kind, *now)
        return Let(s.var, "select", (_is_on_point(self, s, usual, was), broken, usual))

    def on_the_same_piece(self, s: Let, operands: Sequence[Operand], share: float) -> Operand:
        usual = super().on_the_same_piece(s, operands, share)
        if s.operation not in _MEANS:
            return usual
        return self.select(
            _is_on_point(self, s, s.var, s.operands), self.let(s.operation, float, *operands), usual
        )


def screening_routine(routine: Routine, moved: Sequence[bool], shadows: int) -> Routine:
    """It takes the inputs and, for each shadow, the `moved` ones at the point nearby. It gives two truths.

    With one shadow, they say whether any special point moves, and whether any choice does. With two, lone
    kinks do not count, nor do choices or the ties of `max` along an axis.
    """
    writer = _Shadows(routine, memory_of(list(compress(routine.inputs, moved))), shadows)
    return _with_shadows(routine, moved, writer, [writer.port, writer.port_of_choices])


def piece_routine(routine: Routine, moved: Sequence[bool]) -> Routine:
    """It takes the inputs and the `moved` ones at a point nearby, whose side it takes at each tie."""
    writer = _Piece(routine, memory_of(list(compress(routine.inputs, moved))))
    outputs = [writer.port if k == routine.special else port for k, port in enumerate(routine.outputs)]
    return _with_shadows(routine, moved, writer, outputs)


def _with_shadows(routine: Routine, moved: Sequence[bool], writer: _Shadows, outputs: list[Port]) -> Routine:
    body = without_dead_code(writer.copy(routine.body), [routine.is_over, *memory_of(outputs)])
    nearby = [x.moved(track[x.memory]) for track in writer.tracks for x in compress(routine.inputs, moved)]
    held = [*[(port, k) for k, port in enumerate(routine.inputs) if not moved[k]], *routine.presets]
    copies = [(x.moved(track[x.memory]), k) for track in writer.tracks for x, k in held if x.memory in track]
    inputs, presets = [*routine.inputs, *nearby], [*routine.presets, *copies]
    return replace(routine, inputs=inputs, body=body, outputs=outputs, presets=presets)
