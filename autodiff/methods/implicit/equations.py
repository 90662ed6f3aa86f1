"""Closure conversion: one call of a residual as a Program, whose inputs are all the tracked values it used.

In ``lambda x: x - np.sin(a) * np.cos(x)`` only `x` is followed. ``np.sin(a)`` is computed by whoever
follows `a`, and when it meets `x` it becomes an input. So parameters, closures and Variables are alike.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from autodiff.compiler.program import Instruction, Program, Value
from autodiff.compiler.tracing import Trace
from autodiff.core.node import Node
from autodiff.core.primitive import Primitive, settle
from autodiff.core.progenitor import Bearing, Progenitor, active
from autodiff.core.semantics import Semantics, in_force, using
from autodiff.core.snapshots import Snapshots
from autodiff.core.spaces import Array, space_of
from autodiff.primitives.shapes import copy
from autodiff.staging.jit.function import Jitted


def _call_using(semantics: Semantics | None, primitive: Primitive, /, *args: Array, **options: Any) -> Array:
    with using(semantics):
        return primitive(*args, **options)


def _changed(primitive: Primitive, function: Callable[..., Any]) -> Any:
    """`function`, made fit to stand for a primitive in an Instruction."""
    function.__dict__.update(in_place=primitive.in_place, differentiable=primitive.differentiable)
    return function


class Equations(Progenitor):
    """Records ``function(*args)``, and is then a function of ``(*args, *captured)``.

    Attributes
    ----------
    is_general : whether it holds for all inputs, since Python read none of its values
    is_compiled : whether it was made under `jit`, so that what is computed from it is worth compiling
    memo : a place for what was last computed from it
    """

    def __init__(self) -> None:
        super().__init__()
        self.program, self.semantics = Program([], [], []), in_force()
        self.is_general = True
        self.is_compiled = any(isinstance(progenitor, Trace) for progenitor in active())
        self.memo: Any = None
        self._compiled: dict[Callable[..., Any], Jitted] = {}
        self._captured: dict[tuple, tuple[Value, Node]] = {}
        self._snapshots = Snapshots()

    def record(self, function: Callable[..., Array], args: Sequence[Array]) -> list[Node]:
        """Make the call, and return the Nodes of other progenitors that it captured."""
        self.program.inputs = [Value.like(arg) for arg in args]
        with self:
            out = settle(function(*map(self._node, args, self.program.inputs)))
            self.program.outputs = [self._operand(out)]
        # A tape will hold these equations, so they must not hold the tape.
        captured, self._captured = [node for _, node in self._captured.values()], {}
        return captured

    def _node(self, contents: Array, value: Value) -> Node:
        return Node(contents, self, value, value.space)

    def _operand(self, arg: Array) -> Value:
        if not isinstance(arg, Node):
            return Value.of(self._snapshots.take(arg))
        if arg.progenitor is self:
            return arg.tag
        key = (arg.progenitor, id(arg.contents), id(arg.tag))
        if key not in self._captured:
            self._captured[key] = Value.like(arg), arg.handle()
            self.program.inputs.append(self._captured[key][0])
        return self._captured[key][0]

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        values, tags = self.unwrap(args)
        kept = [copy(args[0]), *args[1:]] if primitive.in_place and tags[0] is None else args
        operands = [self._operand(arg) for arg in kept]
        out = primitive(*values, **options)
        results = [Value.like(part) for part in (out if type(out) is tuple else (out,))]
        step, semantics = primitive, in_force()
        if semantics != self.semantics:
            step = _changed(primitive, partial(_call_using, semantics, primitive))
        self.program.instructions.append(Instruction(step, operands, options, results))
        return tuple(map(self._node, out, results)) if type(out) is tuple else self._node(out, results[0])

    def reveal(self, node: Node, request: str, lossless: bool) -> Array:
        self.is_general = False
        return super().reveal(node, request, lossless or not node.space.inexact)

    def notice(self, event: str, bearing: Bearing = Bearing.VALUES) -> None:
        if bearing not in (Bearing.RULES, Bearing.LOST_RULE):  # these change derivatives, but no value
            self.is_general = False

    def __call__(self, *inputs: Array) -> Array:
        with using(self.semantics):
            return settle(self.program(*inputs)[0])

    def bound(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """``function(self, *inputs)`` as a function of plain inputs. Under `jit` it is compiled."""
        if not self.is_compiled:
            return partial(function, self)
        if function not in self._compiled:
            self._compiled[function] = Jitted(partial(function, self), captures=False)
        return self._compiled[function]

    def insist_on_shapes(self, refuse: Callable[[], NoReturn]) -> None:
        """Call `refuse` if a result has another shape than it had, as ``x[x > 0]`` may: Python saw that."""

        def checked(primitive: Primitive, results: Sequence[Value]) -> Any:
            def run(*args: Array, **options: Any) -> Array:
                out = primitive(*args, **options)
                for part, value in zip(out if type(out) is tuple else (out,), results, strict=True):
                    if space_of(part).shape != value.space.shape:
                        refuse()
                return out

            return _changed(primitive, run)

        for step in self.program.instructions:
            step.primitive = checked(step.primitive, step.results)

    def perturbed(self, inputs: Sequence[Array], generator: np.random.Generator) -> Array:
        """The output if every operation erred by a few roundings, but all decisions stayed the same."""
        decisions: dict[Instruction, Array] = {}

        def first(step: Instruction) -> Callable[..., Array]:
            return lambda *xs, **kw: decisions.setdefault(step, step.primitive(*xs, **kw))

        def second(step: Instruction) -> Callable[..., Array]:
            def run(*args: Array, **options: Any) -> Array:
                if step in decisions:
                    return decisions[step]
                out = step.primitive(*args, **options)
                if type(out) is tuple or step.primitive.in_place or not (space := space_of(out)).inexact:
                    return out
                error = space.random(generator)  # kept from zero, or it could be rounded away
                return out + out * (np.finfo(space.dtype).eps * (3 * error + np.sign(error)))

            return run

        def replay(change: Callable[[Instruction], Any], rules_too: bool) -> Array:
            steps = [
                Instruction(_changed(s.primitive, change(s)), s.operands, s.options, s.results)
                if rules_too or not s.primitive.differentiable
                else s
                for s in self.program.instructions
            ]
            return Program(self.program.inputs, steps, self.program.outputs)(*inputs)[0]

        replay(first, rules_too=False)
        return replay(second, rules_too=True)
