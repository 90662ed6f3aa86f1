"""One statement of a running function, traced, compiled and applied to the values that are there now."""

import ast
from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from autodiff.compiler.loops.analysis import varied
from autodiff.compiler.loops.complex_numbers import as_floats
from autodiff.compiler.loops.lowering import lower
from autodiff.compiler.loops.primitive import Nest, loop
from autodiff.compiler.loops.special_points import noting_special_points
from autodiff.compiler.loops.statements import (
    Call,
    If,
    Loop,
    read_by,
    walk,
    written_by,
)
from autodiff.core.blocks import setting
from autodiff.core.node import Node, layers, primal
from autodiff.core.primitive import settle
from autodiff.core.progenitor import Bearing, active
from autodiff.core.spaces import Array
from autodiff.core.tape import Tape
from autodiff.primitives.batch import Batch
from autodiff.staging.adapt.calls import ADAPTING, hooks_in_force
from autodiff.staging.loops.containers import put_in_memory
from autodiff.staging.loops.costs import operations_unrolled
from autodiff.staging.loops.flow import ListChangesLength
from autodiff.staging.loops.frames import JUMP, NO_JUMP, Frame
from autodiff.staging.loops.interpreter import Interpreter
from autodiff.staging.loops.list_plans import ListPlan, Restart
from autodiff.staging.loops.results import Results
from autodiff.staging.loops.state import Place
from autodiff.staging.loops.values import Unsupported
from autodiff.staging.loops.world import World

_MOST_RESTARTS = 40


class CannotTrace(Exception):
    """Why a statement is left to Python, how many turns it is known to have, and whether it uses Nodes."""

    def __init__(self, reason: str, t: Interpreter) -> None:
        self.reason, self.turns = reason, t.outermost_turns
        self.met_nodes = any(isinstance(operand, Node) for operand in t.boundary.operands)


class TracedStatement:
    """Making one has no effect. With a `limit`, a loop stops after so many turns, for Python to go on.

    Attributes
    ----------
    operations : see `operations_unrolled`
    has_branches : whether its path may depend on the data
    """

    def __init__(
        self, node: ast.stmt, frame: Frame, given: dict[str, Any], world: World, limit: int | None
    ) -> None:
        self.world, self.limit = world, limit
        plans: dict[Any, ListPlan] = {}
        for _ in range(_MOST_RESTARTS):
            self.t = t = Interpreter(world, frame, given, plans, limit)
            try:
                with setting(hooks_in_force, ADAPTING), t.tracer:
                    return self.trace(node)
            except Restart as restart:
                plans[restart.key] = restart.plan
            except Unsupported as problem:
                raise CannotTrace(f"{problem} ({t.b.reason})", t) from problem
            except Exception as error:
                raise CannotTrace(f"tracing it raised {error!r:.200} ({t.b.reason})", t) from error
        raise CannotTrace("it has too many lists", t)

    def trace(self, node: Any) -> None:
        t, frame = self.t, self.t.frame
        t.locate(node, frame)
        for key, plan in t.plans.items():
            if plan.outside is not None:
                t.listings[key] = put_in_memory(t, plan)
        t.set_jump(frame, NO_JUMP)
        liveness = frame.scope.liveness[node]
        try:
            if isinstance(node, ast.For | ast.While):
                code = t.loop_statement(node, frame, is_outermost=True)
            else:
                t.statement(node, frame)
                code = t.jump(frame)
        except ListChangesLength as change:
            raise t.plan_growth(change) from None
        self.operations = operations_unrolled(t.b.block)
        self.has_branches = any(type(s) is If or (type(s) is Loop and s.stop) for s in walk(t.b.block))
        is_live = frame.is_live(liveness.after if self.limit is None else liveness.after | liveness.at_head)
        self.results = Results(t, lambda place: place != Place(frame, JUMP) and is_live(place))
        self.ending = t.boundary.give_integer(code)

    def operations_done(self) -> float:
        """`operations`, now that it has run."""
        return operations_unrolled(self.t.b.block, self.nest.turns)

    def compile(self, make_nest: Any) -> None:
        boundary = self.t.boundary
        routine = lower(boundary.preamble.block, self.t.b.block, boundary.inputs, boundary.outputs)
        used = {memory for s in walk(routine.body) for memory in (*read_by(s), *written_by(s))}
        written = {port.memory for port in routine.outputs}
        pairs = [
            pair
            for pair in zip(routine.inputs, boundary.operands, strict=True)
            if pair[0].memory in used | written
        ]
        routine.inputs, self.operands = [port for port, _ in pairs], [operand for _, operand in pairs]
        for port, operand in pairs:
            if not isinstance(operand, Node):
                self.world.note_array(operand, port.memory in written)
        self.operands = [as_floats(x) if x.dtype.kind == "c" else x for x in map(settle, self.operands)]
        self.followers = [{layer.progenitor for layer in layers(x)} for x in self.operands]
        self.moved = [any(each.differentiates for each in found) for found in self.followers]
        # With no differentiation open, one may yet be applied to the recording.
        watched = self.moved if any(self.moved) else map(bool, self.followers)
        sources = [port.memory for port in compress(routine.inputs, watched) if port.dtype.kind == "f"]
        self.nest: Nest = make_nest(noting_special_points(routine, sources))

    def run(self) -> None:
        """Compute the outputs. Nothing else has changed when this returns, or if it raises `LoopFailed`."""
        followers, routine = self.followers, self.nest.routine
        differentiating = {x for found in followers for x in found if x.differentiates}
        tapes = [each for found in followers for each in found if isinstance(each, Tape)]
        tape = max(tapes, key=lambda each: each.level, default=None)
        tracked = tape and tuple(tape in found for found in followers)
        self.options = {"nest": self.nest, "tracked": tracked, "is_nested": len(differentiating) > 1}
        *outputs, self.ticket = loop(*self.operands, **self.options)

        # An output that no derivative reaches is as plain as it would be in eager mode.
        for progenitor in sorted(differentiating, key=lambda x: -x.level):
            reached = varied(
                routine.body, [p.memory for p, f in zip(routine.inputs, followers) if progenitor in f]
            )
            for k, (port, x) in enumerate(zip(routine.outputs, outputs, strict=True)):
                if isinstance(x, Node) and x.progenitor is progenitor and port.memory not in reached:
                    outputs[k] = x.contents
        self.outputs: Sequence[Array] = outputs

    def is_at_special_point(self) -> bool:
        """Whether the run met a special point that only Python's steps can get right. For an eager call."""
        if not any(self.moved) or any(isinstance(each, Batch) for found in self.followers for each in found):
            return False
        values, generator = list(map(primal, self.operands)), np.random.default_rng(0)
        changes = [
            1e-4 * (np.abs(x) + (x == 0)) * (0.5 + generator.random(np.shape(x))) if is_moved else None
            for x, is_moved in zip(values, self.moved, strict=True)
        ]
        has_met = primal(self.outputs[self.nest.routine.special])
        if not (has_met and loop.moves_special(changes, self.outputs, values, self.options)):
            return False
        order = len({each for found in self.followers for each in found if each.differentiates})
        return not loop.is_smooth(values, self.options, tuple(self.moved), order)

    def commit(self) -> dict[str, Any]:
        """Carry out its effects, and give the new values of the local variables and of `RESULT`."""
        for progenitor in active() if self.t.has_custom_rules else ():
            progenitor.notice("a custom gradient", Bearing.LOST_RULE)
        if any(type(s) is Call and s.is_effect for s in walk(self.nest.routine.body)):
            shown = self.t.shown
            self.world.later(partial(_carry_out, self.nest, shown), self.ticket, *shown)
        for step in self.results.steps:
            step(self.outputs)
        return {name: get(self.outputs) for name, get in self.results.variables.items()}


def _carry_out(nest: Nest, traced_with: Sequence[Any], ticket: Array, *shown: Any) -> None:
    """A replay makes the objects that its call made anew, so those to show come as arguments."""
    objects = dict(zip(map(id, traced_with), shown, strict=True))
    for function, args in nest.effects.pop(int(ticket), ()):
        function(*args, objects=objects)
