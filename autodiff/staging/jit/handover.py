"""Ending a recording in the middle of its call, which then goes on as ordinary Python.

A recording is a real call. When it meets something that no replay could do, the effects that it has held
back are carried out, its values become plain ones, and the same run continues. Nothing is done twice.
"""

import gc
from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from autodiff.compiler.program import Program, Value, guard
from autodiff.compiler.tracing import Trace, TracedFloat
from autodiff.core.blocks import setting
from autodiff.core.node import Node, primal
from autodiff.core.progenitor import CONSTANT, ENDED, active, isolated, resumed
from autodiff.core.semantics import using
from autodiff.core.snapshots import Snapshots
from autodiff.core.spaces import Array
from autodiff.core.updates import locked
from autodiff.numpy import views
from autodiff.numpy.floats import as_python_float
from autodiff.primitives.errors import SingularPointError
from autodiff.reflection.bindings import Binding
from autodiff.reflection.captures import Unreplayable, WantsArguments
from autodiff.reflection.reach import Reach
from autodiff.reflection.state import State
from autodiff.reflection.unseen import MayChange
from autodiff.staging.adapt.calls import ADAPTING, hooks_in_force
from autodiff.staging.adapt.existing_arrays import note_store
from autodiff.staging.adapt.new_arrays import NewArrays, new_arrays
from autodiff.staging.jit.changes import Changes
from autodiff.staging.jit.contents import contents_of, fill
from autodiff.staging.jit.effects import assign_at_once
from autodiff.staging.jit.entry import Turn
from autodiff.staging.jit.exceptions import (
    are_plain,
    is_deliberate,
    is_like_pythons,
    leaves_of,
    line_of,
    reason_for,
)
from autodiff.staging.jit.plain_values import PlainValues, replace
from autodiff.staging.jit.signature import Signature
from autodiff.staging.jit.templates import Replay
from autodiff.staging.loops.session import session
from autodiff.staging.loops.world import World

if TYPE_CHECKING:
    from autodiff.staging.jit.observer import Observer

observer: ContextVar[Any] = ContextVar("observer", default=None)
"""Who hears of what the recorded code does. It is None again once the call has been handed over."""

SHARED_WRITE = "it writes to an argument that is read-only or shares memory"

handed_over: ContextVar[PlainValues | None] = ContextVar("handed over", default=None)


class Handover:
    """What lets one recorded call go on without its recording.

    Attributes
    ----------
    plain : None until the call has been handed over
    reason : why it was. It is None if the next call can be recorded with what this one has found out.
    is_for_buffer : whether that was an exception from something that a new plain array could have done
    is_hidden : whether only the differentiation around the call was in the way
    guards : a Program that tells whether another call will come this way
    changes : what the rest of the call does to its captures, if it was handed over for changing one
    """

    def __init__(self, call: tuple, signature: Signature, arrays: NewArrays, turn: Turn) -> None:
        self.call, self._signature, self._arrays, self._turn = call, signature, arrays, turn
        self._outer = active()
        self.isolation: Any = isolated()
        self.plain: PlainValues | None = None
        self.reason: str | None = None
        self._own_error: BaseException | None = None
        self._suspects: tuple[list[tuple[Binding, Any]], State] | None = None
        self.guards: Program | None = None
        self.changes: Changes | None = None
        self.is_for_buffer = self.is_hidden = self.trusts_callbacks = False
        self.watcher: Observer = None  # type: ignore[assignment]

    def prepare(self, watcher: "Observer", nodes: Sequence[Node], branches: Sequence[Any]) -> None:
        """Hear of the recording, and of what it has in place of the arguments."""
        self.watcher, self._nodes, self._branches = watcher, nodes, branches
        watcher.unseen.is_trusted = self.trusts_callbacks
        if self._outer:
            watcher.trace.when_hiding = self._reveal

    def _reveal(self, reason: str) -> None:
        """The differentiations around the call must see the next step themselves."""
        self.is_hidden = True
        if not self.begin(reason):
            self.watcher.captures.stop(Unreplayable(reason))

    def after(self, error: BaseException, operands: tuple, may_repeat: bool) -> bool:
        """Hand the call over, if a step of it has raised an error that the plain step may not raise."""
        watcher = self.watcher
        if isinstance(error, Unreplayable):
            return may_repeat and self._after_refusal(error)
        is_known = error is self._own_error or isinstance(error, Warning)
        if not watcher.trace.obstacle and (
            is_known
            or is_like_pythons(error, operands)
            or (may_repeat and are_plain(operands, watcher.is_outside))
        ):
            self._own_error = error
            return False
        if not may_repeat or watcher.trace.computing:  # there the values are plain already
            return False
        leaves = leaves_of(operands)
        self.is_for_buffer = any(isinstance(x, Node) and x.progenitor is CONSTANT for x in leaves)
        if isinstance(error, ValueError) and any(map(watcher.is_protected, leaves)):
            return self.begin(f"{SHARED_WRITE} ({line_of(error)})")
        return self.begin(watcher.trace.obstacle or reason_for(error), mends=True)

    def _after_refusal(self, refusal: Unreplayable) -> bool:
        learns = isinstance(refusal, WantsArguments)
        has_begun = self.begin(None if learns else str(refusal), mends=True, learns=learns)
        if has_begun and isinstance(refusal, MayChange):
            held = [(place, place.get()) for place in refusal.places]
            self._suspects = held, State(Reach([value for _, value in held], thorough=True), Snapshots())
        return has_begun

    def is_own(self, error: BaseException) -> bool:
        """Whether an exception that has left the function is one that the plain call raises too."""
        if self.watcher is None or isinstance(error, KeyboardInterrupt):
            return False
        if error is self.watcher.trace.raised:  # a recording takes fewer limits than a plain call does
            return not isinstance(error, SingularPointError)
        is_known = error is self._own_error or isinstance(error, Warning)
        return is_known or is_deliberate(error, self.watcher.has_rewritten)

    def begin(self, reason: str | None, mends: bool = False, learns: bool = False) -> bool:
        """End the recording and carry out its effects. False if the call cannot go on from here.

        `mends` tells that the step which may have misled the code is about to be taken again.
        """
        watcher, trace = self.watcher, self.watcher.trace
        is_open, stack = trace.thread != ENDED, active()
        if is_open and (trace not in stack or any(progenitor.is_symbolic for progenitor in stack)):
            return False
        if (trace.is_misled and not mends) or trace.computing or not watcher.can_go_on():
            return False
        with locked(trace.assignments):
            if self.is_overtaken():
                return False
            self.reason, watcher.captures.stopped = reason, None
            if learns:
                self.changes = Changes(self.call)
            self._end_recording(is_open)
        if not learns:  # it may be about to wait for another thread
            self._turn.end(None)
        return True

    def _end_recording(self, is_open: bool) -> None:
        watcher, trace = self.watcher, self.watcher.trace
        watcher.templates.end()
        shown = list(map(_shown, watcher.templates.arrays))
        assigned = dict(trace.assigned)
        if is_open:
            trace.end(None)
            self.isolation.variable.set((*self._outer, *active()))
        originals = {
            id(x): (x, given) for x, given in zip(self._branches, self._signature.branches, strict=True)
        }
        self.plain = PlainValues(originals, watcher.captures.origins, bool(self._outer))
        if is_open:
            self._switch_hooks()
        if self._outer:
            self._connect(trace)
            self._outer[0].assigned.update(assigned)
        self.guards = _guards_of(trace.program) if self.reason and not self.is_hidden else None
        trace.program.instructions.clear()
        with resumed(views.waiting()):
            self._carry_out(self.plain, shown)

    def is_overtaken(self) -> bool:
        """Whether another thread has changed something since the call read it, and the call updates that."""
        trace = self.watcher.trace
        is_assigned = any(x.state[1] != trace.versions.get(x, x.state[1]) for x in trace.assignments)
        return is_assigned or self.watcher.captures.is_overtaken()

    def has_cleared_callbacks(self) -> bool:
        """Whether it was handed over only for stores in unseen code, and those have not run."""
        if self._suspects is None:
            return False
        held, state = self._suspects
        return all(place.get() is value for place, value in held) and not state.has_changed()

    def finish(self, result: Any) -> Any:
        """The result of a call that was handed over."""
        if self.changes:
            self.changes.leave_plain()
        return self.plain(result)  # type: ignore[misc]

    def close(self) -> None:
        """Let go of the call, which this and its observer would keep alive between them."""
        if watcher := self.watcher:
            watcher.handover = watcher.captures.stopped = None
            watcher.trace.raised = watcher.trace.when_hiding = None
        vars(self).clear()
        self.changes = self.watcher = None  # type: ignore[assignment]

    def drop(self) -> None:
        """Leave the outside as it was before the call."""
        if self.watcher:
            self.watcher.unseen.undo()

    def _switch_hooks(self) -> None:
        """The blocks that the recording opened put all these back when they end."""
        observer.set(None), handed_over.set(self.plain)
        hooks_in_force.set(ADAPTING), new_arrays.set(self._arrays)
        if loops := session.get():
            loops.world = World()

    def _connect(self, trace: Trace) -> None:
        """Give each traced value its derivative, for the differentiations around the call."""
        nodes = [x for x in gc.get_referrers(trace) if issubclass(type(x), Node) and x.progenitor is trace]
        program = Program(trace.program.inputs, trace.program.instructions, [node.tag for node in nodes])
        with setting(self.isolation.variable, self._outer), using(None), np.errstate(all="ignore"):
            values = program(*self._signature.operands, *[variable.read() for variable in trace.variables])
        for node, value in zip(nodes, values, strict=True):
            if isinstance(value, Node) and value.space.inexact:
                node.contents = as_python_float(value) if type(node) is TracedFloat else value.handle()
                if type(node.link) is views.Memory:
                    node.link.owned = False

    def _carry_out(self, plain: PlainValues, shown: list[Array]) -> None:
        signature, watcher = self._signature, self.watcher
        written = []
        for node, place in zip(self._nodes, signature.places, strict=True):
            if views.is_mutable(node):
                if getattr(node.link, "writes", 0):
                    written.append((node.handle(), signature.leaves[place]))
                replace(node, signature.leaves[place])
        for contents, array in written:
            ADAPTING.set_item(contents, array, ...)
        for copy, given in zip(self._branches, signature.branches, strict=True):
            if watcher.has_changed(copy):
                fill(given, *plain(contents_of(copy)))
                note_store(given)
        for changed in watcher.unseen.changed_places():
            changed.set(PlainValues({})(changed.get()))
        watcher.templates.carry_out(Replay(shown, signature), plain)
        for variable, value in watcher.trace.assignments.items():
            assign_at_once(variable, value, watcher.trace.held[variable])
            for progenitor in active()[:1]:
                progenitor.assigned[variable] = variable.state[1], value


def _guards_of(program: Program) -> Program | None:
    """The guards with what they need, unless that is to run the user's code."""
    needed: set[Value] = set()
    kept = []
    for step in reversed(program.instructions):
        if step.primitive is guard or not needed.isdisjoint(step.results):
            needed.update(step.operands)
            kept.append(step)
    return None if any(step.primitive.opaque for step in kept) else Program(program.inputs, kept[::-1], [])


def _shown(value: Array) -> Array:
    contents = primal(value)
    return contents.copy("K") if type(contents) is np.ndarray else contents
