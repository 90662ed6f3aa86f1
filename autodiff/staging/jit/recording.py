"""Recording one call, and replaying it with all that it did: its result, its writes and its other effects."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from itertools import count, dropwhile
from operator import itemgetter
from typing import Any

import numpy as np

from autodiff.compiler.program import Program, guard
from autodiff.compiler.tracing import Trace, TracedInt, as_python_int
from autodiff.core.blocks import setting
from autodiff.core.node import Node
from autodiff.core.primitive import settle
from autodiff.core.progenitor import isolated
from autodiff.core.spaces import Array
from autodiff.core.updates import locked
from autodiff.fastpath import policy
from autodiff.numpy.views import inherit_layout
from autodiff.primitives.conventions import current
from autodiff.reflection.captures import Captures, Key, Unreplayable, key_of, memory_owner
from autodiff.reflection.checks import Origin
from autodiff.reflection.unseen import Access
from autodiff.staging.adapt.calls import hooks_in_force
from autodiff.staging.jit.effects import assign_at_once
from autodiff.staging.jit.entry import MISS
from autodiff.staging.jit.handover import SHARED_WRITE, Handover, handed_over, observer
from autodiff.staging.jit.hooks import RECORDING
from autodiff.staging.jit.observer import Observer
from autodiff.staging.jit.signature import Signature, quick_key
from autodiff.staging.jit.steps import eager_callee, take_step
from autodiff.staging.jit.templates import Builder, Replay, Templates
from autodiff.transforms.arguments import Function, name_of
from autodiff.transforms.boundary import release, snapshot_of_argument

MOST_BYTES = 2**30
"""The size at which a recording is given up."""


class Path:
    """One way through a function: a Program, and how its inputs and outputs belong to the call.

    The inputs are the traced arguments and then the Variables that were read. The outputs are the arrays
    of the result and the effects, the arguments that were written to, and the values assigned to Variables.
    Making a Path has no effect, unless its call is handed over. `commit` carries out the effects of the
    recorded call, as it does for a replay.

    Parameters
    ----------
    captured : the places whose values `signature` has for its last arguments. With None, the function runs as
        it is, and nothing that it captures is watched.
    handover : what lets the call go on, if the recording has to end before it does

    Attributes
    ----------
    obstacle : why it must not be replayed, if that is so
    refusal : why calls that pass its guards and checks run eagerly. Its Program then has no outputs.
    calls_primitives : whether a guard may fail after the function of an `ad.primitive` has been called
    operands : the places of the large captured arrays that are better taken for arguments
    places : which of the leaves are inputs, unless all are
    captured_form : the `quick_key` of the captured values, if each of them is one input
    wanted : the places that the next recording should have among `captured`
    returned : what the function returned, or `MISS` if it did not
    recorded : the outputs of the recorded call
    """

    def __init__(
        self,
        f: Function,
        signature: Signature,
        captured: Sequence[Origin] | None = None,
        handover: Handover | None = None,
    ) -> None:
        self.obstacle: str | None = None
        self.written: list[int] = []
        self.assignments: dict[Any, int] = {}
        self.returned: Any = MISS
        self.refusal: str | None = None
        self.operands: dict[Key, Origin] = {}
        with handover.isolation if handover else isolated(), Trace(MOST_BYTES) as trace:
            # After a handover the call may write to an argument, of which a tape has kept the old contents.
            examples = map(snapshot_of_argument, signature.arrays) if handover else signature.arrays
            nodes = list(map(inherit_layout, map(trace.input, examples), signature.arrays))
            for k in signature.ints:
                nodes[k] = as_python_int(nodes[k])
            arguments = signature.rebuild(nodes)
            values = arguments[signature.count + len(signature.names) :]
            given = {key_of(origin.place): x for origin, x in zip(captured or (), values, strict=True)}
            inputs = [(x, node) for x, node in zip(signature.operands, nodes) if captured is not None]
            captures = Captures(given, inputs, trace.level)
            branches = signature.branches_of(arguments)
            templates = Templates(trace, captures, signature, nodes, branches)
            watcher = Observer(templates, nodes, branches, handover)
            self.wanted = captures.wanted
            if handover:
                handover.prepare(watcher, nodes, branches)
            try:
                for value in signature.constants():
                    captures.admit(value, Origin(f"the argument {name_of(value)}"))
                call = partial(signature.call, arguments=arguments)
                self.returned = call(f) if captured is None else _observed(f, call, watcher)
                if not (handover and handover.plain):
                    self._describe(watcher, nodes, branches)
            except Unreplayable as error:
                self.obstacle = str(error)
            finally:
                if not handover:
                    watcher.unseen.undo()
        self.is_too_large = trace.nbytes > MOST_BYTES
        self.obstacle = self.obstacle or trace.obstacle
        self.program, self.guards, self.key = trace.program, trace.guards, signature.captured_key
        self.reads, self.checks, self.is_pure = list(trace.variables), captures.checks, False
        self.fortran = [type(array) is np.ndarray and array.flags.fnc for array in signature.arrays]
        if handover and handover.guards:
            self.refusal, self.program = handover.reason, handover.guards
        self.is_current = self.checks.compile()
        if not (self.obstacle or (handover and handover.plain)):
            self._keep(watcher, signature, captured)

    def _keep(self, watcher: Observer, signature: Signature, captured: Sequence[Origin] | None) -> None:
        """Note what a replay needs of a recording that has ended well."""
        trace, captures = watcher.trace, watcher.captures
        self.assignments = dict(trace.held)
        self.calls_primitives = _has_guard_after_primitive(self.program)
        self._memory, self.operands = captures.memory, captures.mere_operands()
        now = tuple([origin.place.get() for origin in captured or ()])  # type: ignore[union-attr]
        are_inputs = signature.captured_arrays == len(now)
        self.places = signature.places if len(signature.places) < len(signature.leaves) else None
        self.captured_form = quick_key(now) if signature.is_flat() and are_inputs else None
        self._outside = captures.origins if self._changed else {}  # it holds them, so their ids stay theirs
        self.result_count = len(watcher.templates.arrays)
        self.has_effects = bool(self._effects)
        self.is_pure = not (self.reads or self.written or self.assignments or self._effects)
        self.is_pure = self.is_pure and not self.calls_primitives
        self.hides = trace.hides or (self.written and "it writes to an argument or a captured array") or None
        self.hides = self.hides or (self.assignments and "it assigns to a Variable") or None
        if not self.can_write(signature):
            self.obstacle, trace.is_misled = SHARED_WRITE, True
        elif captured is None and self._effects:
            self.obstacle = "it changes a container that it is given"

    def _describe(self, watcher: Observer, nodes: Sequence[Node], branches: Sequence[Any]) -> None:
        """Make the builders of the result and the effects, and give the Program its outputs."""
        templates, trace = watcher.templates, watcher.trace
        if changed := watcher.unseen.change():
            raise Unreplayable(f"a library or a custom rule changes {changed}")
        templates.end()
        self._changed = [k for k, branch in enumerate(branches) if watcher.has_changed(branch)]
        if self._changed:
            templates.refer_to(branches)
        self._result = templates.builder(self.returned)
        self.finish = _finisher(self.returned, self._result)
        templates.refer_to(branches)
        self._effects: list[Builder] = [
            *[templates.refill(branches[k]) for k in self._changed],
            *templates.effects(),
        ]
        self.written = [k for k, node in enumerate(nodes) if getattr(node.link, "writes", 0)]
        ends = (*templates.arrays, *[nodes[k] for k in self.written], *trace.assignments.values())
        self.recorded: Any = [release(trace.output(settle(value))) for value in ends]

    def build(self) -> str | None:
        """Make the Program ready to run, or say why that failed."""
        try:
            self.executable = policy.executable(self.program, self.fortran)
        except Exception as error:
            return f"it could not be compiled ({error!r})"
        return None

    @cached_property
    def memory(self) -> dict[int, int]:
        """The bytes that it holds, by the id of what holds them, which other paths may share."""
        programs = (self.program, self.executable.program)
        values = [value for each in programs for step in each.instructions for value in step.operands]
        constants = [value.constant for value in (*values, *self.program.outputs) if value.kind is np.ndarray]
        owners = [memory_owner(array) for array in (*constants, *self.checks.snapshots) if array is not None]
        return {id(self): self.executable.nbytes, **{id(owner): owner.nbytes for owner in owners}}

    def is_outgrown(self) -> bool:
        """Whether it is due for kernels, which a recording with `operands` for arguments should get."""
        return bool(self.operands) and self.executable.runs_before_kernels <= 0

    def can_write(self, signature: Signature) -> bool:
        """Whether changing the arguments at the end is the same as changing them on the way."""
        arrays = (
            [x for x in (*signature.arrays, *self._memory) if type(x) is np.ndarray] if self.written else []
        )
        are_apart = len({id(x) for x in arrays if x.base is None}) == len(arrays)
        for k in self.written:
            array = signature.arrays[k]
            if not isinstance(signature.operands[k], Node) and not array.flags.writeable:
                return False
            if not are_apart and sum(np.may_share_memory(array, other) for other in arrays) > 1:
                return False
        for k in self._changed:
            branch = signature.branches[k]
            if id(branch) in self._outside or sum(other is branch for other in signature.branches) > 1:
                return False
        return True

    def compute(self, arrays: Sequence[Array]) -> Any:
        """The outputs, with no effect on anything, or `MISS` if this is not the way."""
        try:
            return self.executable([*arrays, *[variable.state[0] for variable in self.reads]])
        except Exception:
            # Whether a guard failed or an operation raised, Python knows best what happens next.
            return MISS

    def replay(self, signature: Signature) -> Any:
        """Do all that the function would do, or do nothing and return `MISS`."""
        if not self.can_write(signature):
            return MISS
        with locked(self.assignments) if self.assignments else nullcontext():
            outputs = self.compute(signature.arrays)
            return MISS if outputs is MISS else self.commit(signature, outputs)

    def commit(self, signature: Signature, outputs: Sequence[Array]) -> Any:
        """Under `locked`, carry out the effects of a call with these outputs, and return its result."""
        replay, rest = Replay(outputs, signature), count(self.result_count)
        for k in self.written:
            signature.leaves[signature.places[k]][...] = outputs[next(rest)]
        for effect in self._effects:
            effect(replay)
        for variable, times in self.assignments.items():
            assign_at_once(variable, outputs[next(rest)], times)
        return self._result(replay)

    def result(self, outputs: Sequence[Array]) -> Any:
        """The result of a call that has no effect."""
        return self.finish(outputs) if self.finish else tuple(outputs)


def _observed(f: Function, call: Callable[[Function], Any], watcher: Observer) -> Any:
    """Call `f` under the recording's hooks."""
    captures = watcher.captures
    captures.admit(f, Origin(f"the function {name_of(f)}"))

    def callee(function: Function) -> Function:
        for _, primitive in current().overrides:
            captures.admit(primitive, Origin(f"the rules of {primitive.name}"))
            watcher.use(primitive, Access.ANYTHING)
        return RECORDING.callee(function)

    with setting(observer, watcher), setting(handed_over, None), setting(hooks_in_force, RECORDING):
        try:
            result = call(take_step(callee, eager_callee, (f,)))
        except Exception:
            watcher.carry_on()
            raise
        watcher.carry_on()
        return result


def _has_guard_after_primitive(program: Program) -> bool:
    rest = dropwhile(lambda step: not hasattr(step.primitive, "vjp_rule"), program.instructions)
    return any(step.primitive is guard for step in rest)


def _finisher(result: Any, builder: Builder) -> Callable[[Sequence[Array]], Any] | None:
    """What makes the result of a call with no effect from its outputs, or None if it is their tuple."""
    parts = result if type(result) is tuple else [result]
    if all(isinstance(part, Node) and type(part) is not TracedInt for part in parts):
        return None if parts is result else itemgetter(0)
    return lambda outputs: builder(Replay(outputs, None))
