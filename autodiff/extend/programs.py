"""A call as a Program that can be read, rewritten, differentiated and compiled."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from copy import copy
from functools import cache
from typing import Any

import numpy as np

from autodiff.compiler import passes
from autodiff.compiler import program as flat
from autodiff.compiler.loops.primitive import loop
from autodiff.compiler.program import GuardFailed, Instruction, Value, guard
from autodiff.compiler.tracing import Trace
from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.node import Node, primal
from autodiff.core.primitive import settle
from autodiff.core.progenitor import active, isolated
from autodiff.core.snapshots import snapshot
from autodiff.core.spaces import Array, space_of
from autodiff.extend.loops import by_instructions, is_native_loop, rewritten, routine_of
from autodiff.numpy.containers import describe
from autodiff.primitives.shapes import cast, weaken
from autodiff.staging.jit.function import Jitted
from autodiff.staging.jit.loops import compiling_loops
from autodiff.staging.jit.recording import Path
from autodiff.staging.jit.signature import Signature
from autodiff.staging.loops.session import Loops
from autodiff.transforms.arguments import Function, check_function, name_of
from autodiff.transforms.boundary import numeric, release
from autodiff.transforms.custom.user_code import is_differentiated


def trace(f: Function, *args: Any, loops: bool = False) -> "Program":
    """Record ``f(*args)`` as a `Program`.

    Its inputs are the floats and arrays among the arguments, and the Variables that are read. Other arguments
    are static, and whatever `f` captures becomes a constant. Loops are unrolled and a branch becomes a guard,
    unless `loops` is set. Then each is one instruction, with its body or both its arms, if `jit` could
    compile it so.

    Examples
    --------
    >>> import numpy as np
    >>> print(trace(lambda x: np.sum(np.sin(x)), np.ones(3)))
    program(%0: float64[3]):
        %1: float64[3] = sin(%0)
        %2: float64[] = sum(%1, axis=(0,))
        return %2
    """
    check_function(f, "trace")
    signature = Signature(args, {}, ())
    with compiling_loops(Loops(keeps_all=True), True) if loops else nullcontext():
        path = Path(f, signature, () if loops else None)
    effect = "it writes to an argument" if path.written else path.assignments and "it assigns to a Variable"
    if reason := path.obstacle or effect or (path.has_effects and "it has an effect, such as printing"):
        raise TypeError(
            f"{name_of(f)} cannot be traced, because {reason} ({user_line()}).\n"
            "A Program computes its results from its arguments, and does nothing else."
        )
    return Program(name_of(f), signature, path)


class Program:
    """One path through a function, as a list of primitives. `trace` makes it, and ``print`` lists it.

    Call it as you would the function. It runs primitive by primitive, so every transform applies to it.
    Arguments that would have taken another path raise `GuardFailed`. A pass returns a new Program.

    Attributes
    ----------
    inputs, outputs : tuples of `Value`
    instructions : a tuple of `Instruction`
    """

    def __init__(self, name: str, signature: Signature, path: Path) -> None:
        self.__name__, self._flat, self._result, self._reads = name, path.program, path.result, path.reads
        self._guards, self._hides = list(map(str, path.guards)), path.hides
        self._structures, self._places = signature.structures, signature.places
        self._static = {k: leaf for k, leaf in enumerate(signature.leaves) if k not in signature.places}
        self._examples = [*map(snapshot, signature.arrays), *[variable.value for variable in path.reads]]

    inputs = property(lambda self: tuple(self._flat.inputs))
    instructions = property(lambda self: tuple(self._flat.instructions))
    outputs = property(lambda self: tuple(self._flat.outputs))

    def __str__(self) -> str:
        lines = str(self._flat).splitlines()
        for k, step in reversed(list(enumerate(self.instructions, 2))):
            if step.primitive is loop:
                lines[k:k] = [f"        {line}" for line in str(routine_of(step)).splitlines()]
        return "\n".join(lines)

    def __call__(self, *args: Any) -> Any:
        for outer in active():
            if self._hides and isinstance(outer, Trace):
                outer.hide(self._hides)  # first, since it may hand the call over to a differentiation
        operands = [*self._operands(args), *[variable.read() for variable in self._reads]]
        if self._hides and any(map(is_differentiated, operands)):
            raise LostDerivativeError(
                f"The Program of {self.__name__} does not have its derivative, because {self._hides} "
                f"({user_line()}).\nDifferentiate first, and trace that."
            )
        try:
            outputs = self._flat(*operands, guarded=True)
        except GuardFailed:
            raise self._off_the_path("These arguments") from None
        return self._result([release(settle(output)) for output in outputs])

    def _off_the_path(self, subject: str) -> GuardFailed:
        reads = "; ".join(self._guards[:5]) or "a shape that depends on values"
        return GuardFailed(
            f"{subject} lead {self.__name__} down another path than the one traced ({user_line()}), which "
            f"was chosen by {reads}.\nTrace it again for that path, or use np.where in place of a branch."
        )

    def _operands(self, args: tuple) -> list[Array]:
        given = Signature(args, {}, ())
        pairs = list(zip(given.operands, self._flat.inputs))
        if given.structures != self._structures:
            misfit = f"the structure ({', '.join(map(describe, self._structures))})"
        elif given.places != self._places or any(space_of(x) != value.space for x, value in pairs):
            misfit = (
                f"the inputs ({', '.join(str(value.space) for value in self.inputs[: len(self._places)])})"
            )
        elif not all(_is_same(given.leaves[k], leaf) for k, leaf in self._static.items()):
            misfit = f"the static arguments {list(self._static.values())}"
        else:
            return [_as_traced(x, value) for x, value in pairs]
        raise GuardFailed(f"{self.__name__} was traced for {misfit}, which differ here ({user_line()}).")

    def _with(self, program: flat.Program) -> "Program":
        other = copy(self)
        other._flat = program
        return other

    def rewrite(self, rule: Function) -> "Program":
        """Let ``rule(instruction, *operands)`` compute the results of each instruction anew, with NumPy.

        It returns NotImplemented to keep the instruction. The rule is traced, at the arguments that the
        function was. Guards are kept, and are not shown to it. Within a loop it is shown each elementwise
        operation on single numbers, and then the loop as a whole.
        """
        check_function(rule, "rewrite")
        return self.rewrite_loops(by_instructions(rule))._retraced(rule)

    def rewrite_loops(self, rule: Callable[[Any], Any]) -> "Program":
        """Let ``rule(statement)`` replace each statement within the loops and branches by a list of others.

        It returns NotImplemented to keep the statement. Inner statements come first. Each is a copy, which
        the rule may change. See `autodiff.extend.loops`.
        """
        check_function(rule, "rewrite_loops")
        anew = cache(lambda nest: rewritten(nest, rule))  # a loop and its pullback share one
        return self.replace(
            Instruction(s.primitive, s.operands, s.options | {"nest": anew(s.options["nest"])}, s.results)
            if routine_of(s)
            else s
            for s in self.instructions
        )

    def unroll(self) -> "Program":
        """The Program with each loop and branch written out, as it went for the traced arguments."""

        def unrolled(step: Instruction, *operands: Array) -> Any:
            return loop.unrolled(*operands, **step.options) if step.primitive is loop else NotImplemented

        return self._retraced(unrolled)

    def _retraced(self, rule: Function) -> "Program":
        with isolated(), Trace() as again:
            known = {
                value: again.input(x) for value, x in zip(self._flat.inputs, self._examples, strict=True)
            }
            for step in self._flat.instructions:
                operands = [known.get(value, value.constant) for value in step.operands]
                out = NotImplemented if step.primitive is guard else rule(step, *map(release, operands))
                try:
                    results = _repeat(step, operands) if out is NotImplemented else _accept(step, out)
                except GuardFailed:
                    raise self._off_the_path("The rewritten instructions") from None
                known.update(zip(step.results, results, strict=True))
            for value in self._flat.outputs:
                again.output(known.get(value, value.constant))
        if reason := again.obstacle:
            raise TypeError(f"The rule {name_of(rule)} cannot be traced, because {reason} ({user_line()}).")
        other = self._with(again.program)
        other._guards, other._hides = [*self._guards, *map(str, again.guards)], self._hides or again.hides
        return other

    def replace(
        self, instructions: Iterable[Instruction], outputs: Sequence[Value] | None = None
    ) -> "Program":
        """The Program with other instructions, and perhaps other Values for its outputs."""
        steps, ends = list(instructions), list(self.outputs if outputs is None else outputs)
        if len(ends) != len(self.outputs):
            raise ValueError(f"The Program has {len(self.outputs)} output(s), but got {len(ends)}.")
        known = set(self.inputs)
        for k, step in enumerate([*steps, Instruction(guard, ends, {}, [])]):
            if any(value not in known and value.constant is None for value in step.operands):
                reader = f"Instruction {k}, {step.primitive.name}," if k < len(steps) else "An output"
                raise ValueError(f"{reader} uses a Value that no instruction before it computes.")
            known.update(step.results)
        return self._with(flat.Program(self._flat.inputs, steps, ends))

    def simplify(self) -> "Program":
        """Fold constants, share common subexpressions and drop dead code, as `jit` does."""
        return self._with(passes.simplify(self._flat))

    def compile(self) -> Jitted:
        """The Program as a function in native code, like one from `jit`. Its guards still raise."""
        # Only a user's primitives can capture anything that changes.
        opaque = [step for step in self.instructions if step.primitive.opaque]
        return Jitted(self, captures=not all(map(is_native_loop, opaque)))


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and (a == b) is True)


def _as_traced(x: Array, value: Value) -> Array:
    """A scalar as the type that was traced, since a Python float yields to float32 and NumPy's does not."""
    if (type(primal(x)) is float) == (value.kind is float):
        return x
    return weaken(x) if value.kind is float else cast(x, dtype=value.space.dtype)


def _repeat(step: Instruction, operands: list[Array]) -> Sequence[Array]:
    if step.primitive.in_place:  # it writes to a copy that the new Program does not hear of
        target = operands[0]
        contents = np.array(primal(target))
        is_traced = isinstance(target, Node)
        operands[0] = (
            type(target)(contents, target.progenitor, target.tag, target.space) if is_traced else contents
        )
    out = step.primitive(*operands, **step.options)
    return out if type(out) is tuple else [out]


def _accept(step: Instruction, out: Any) -> Sequence[Array]:
    parts = [numeric(part) for part in (out if isinstance(out, tuple) else [out])]
    shapes = [None if part is None else space_of(part).shape for part in parts]
    if shapes != (expected := [value.space.shape for value in step.results]):
        raise ValueError(
            f"For {step.primitive.name}, a rewrite must return results of the shapes {expected}, but it "
            f"returned {shapes}.\nReturn NotImplemented to keep an instruction."
        )
    return [snapshot(part) for part in parts]
