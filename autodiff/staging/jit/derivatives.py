"""A compiled function under a differentiation: one primitive, whose rules are compiled functions too.

The rules differentiate the recorded Program, not the Python function, which may have changed since.
They are `Jitted` themselves, so every higher order follows.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import compress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from autodiff.compiler.program import Program
from autodiff.core.node import Node, primal
from autodiff.core.primitive import Primitive, as_buffer, settle
from autodiff.core.progenitor import isolated
from autodiff.core.semantics import using
from autodiff.core.spaces import Array
from autodiff.primitives.inner_passes import pullback, pushforward
from autodiff.staging.jit.function import Jitted
from autodiff.staging.jit.recording import Path
from autodiff.transforms.boundary import release
from autodiff.transforms.special_points import programs


class _Rules:
    """The compiled derivatives of one Program."""

    def __init__(self, program: Program) -> None:
        def pull(args: list[Array], gs: list[Array], tracked: tuple[bool, ...]) -> list[Array]:
            return pullback(program, args, tracked)(gs, release=True)

        def push(args: list[Array], tangents: list[Array]) -> list[Array]:
            return pushforward(program, args, tangents)[1]

        self.pullback = Jitted(pull, captures=False)
        self.pushforward = Jitted(push, captures=False)
        self.program = program
        self.screened = Jitted(partial(programs.screened, program), captures=False)
        self.moves_special = Jitted(partial(programs.moves_special, program), captures=False)
        self.may_be_special = lru_cache(16)(partial(programs.may_be_special, program))
        self.reached = lru_cache(16)(partial(_reached, program))


def _reached(program: Program, tracked: tuple[bool, ...]) -> list[bool]:
    """Which outputs a derivative reaches from the tracked inputs. The others are plain in eager mode too."""
    reached = set(compress(program.inputs, tracked))
    for step in program.instructions:
        if step.primitive.differentiable and not reached.isdisjoint(step.operands):
            reached.update(value for value in step.results if value.space.inexact)
    return [value in reached for value in program.outputs]


_rules: WeakKeyDictionary[Path, _Rules] = WeakKeyDictionary()


class _CompiledCall(Primitive):
    """Its outputs were computed in finding the Path, and come with the call."""

    differentiable = opaque = watched = True

    def meets_special(self, out: Array, args: Sequence[Array], options: dict) -> Array:
        return options["is_special"]

    def moves_special(
        self, changes: Sequence[Array], out: Array, args: Sequence[Array], options: dict
    ) -> Array:
        return options["rules"].moves_special(list(args), list(changes))

    def unrolled(self, *args: Array, rules: _Rules, **options: Any) -> tuple:
        return tuple(rules.program(*args))

    def needs(self, tracked: tuple[bool, ...]) -> tuple[bool, Sequence[bool]]:
        return False, (True,) * len(tracked)

    def vjp(
        self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple[bool, ...]
    ) -> Any:
        with using(None):  # as when it was recorded
            return options["rules"].pullback(list(args), list(g), tracked)

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        with using(None):
            return options["rules"].pushforward(list(args), list(tangents))


_compiled_call = _CompiledCall(lambda *operands, outputs, rules, is_special: outputs, "jit", register=False)


def follow(path: Path, operands: Sequence[Array], outputs: Sequence[Array]) -> list[Array] | None:
    """The outputs of a Path, as Nodes of whatever follows its operands or the Variables that it read.

    None says that the function must run eagerly, since one of its branches is at a tie.
    """
    if path not in _rules:
        _rules[path] = _Rules(path.program)
    rules, inputs = _rules[path], [*operands, *[variable.read() for variable in path.reads]]
    reached = rules.reached(tracked := tuple([isinstance(settle(value), Node) for value in inputs]))
    is_special = False
    if rules.may_be_special(tracked):
        with isolated():
            is_special, needs_python = rules.screened(list(map(primal, inputs)), tracked)
        if needs_python:
            return None
    if not any(reached):
        return list(outputs)
    # A rule may ask an output for its shape, which a Python float does not have.
    strong = tuple(np.float64(out) if type(out) is float else out for out in outputs)
    results = _compiled_call(*inputs, outputs=strong, rules=rules, is_special=is_special)
    return [
        release(result) if is_reached else as_buffer(release(output))
        for result, output, is_reached in zip(results, outputs, reached, strict=True)
    ]
