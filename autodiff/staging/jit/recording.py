"""Recording one call, and replaying it with all that it did: its result, its writes and its assignments."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.compiler.executable import is_fortran
from autodiff.compiler.tracing import Trace
from autodiff.core.containers import LEAF, flatten
from autodiff.core.node import Node
from autodiff.core.primitive import settle
from autodiff.core.progenitor import isolated
from autodiff.core.spaces import Array
from autodiff.core.updates import locked
from autodiff.core.variable import Variable
from autodiff.fastpath import policy
from autodiff.numpy.views import inherit_layout
from autodiff.reflection import Captures
from autodiff.staging.jit.direct import MISS
from autodiff.staging.jit.signature import IMMUTABLE, Signature
from autodiff.transforms.arguments import Function
from autodiff.transforms.boundary import release


class Path:
    """One way through a function: a Program, and how its inputs and outputs belong to the call.

    The inputs are the traced arguments and then the Variables that were read. The outputs are the arrays
    of the result, the arguments that were written to, and the values assigned to Variables.

    Attributes
    ----------
    obstacle : why it must not be replayed, if that is so
    recorded : the outputs of the recorded call, or None if that call cannot stand for an eager one
    """

    def __init__(self, f: Function, signature: Signature, captures: Captures | None) -> None:
        with isolated(), Trace() as trace:
            nodes = [inherit_layout(trace.input(array), array) for array in signature.arrays]
            arguments = signature.rebuild(nodes)
            before = [flatten(argument) for argument in arguments]
            leaves, self.structure = flatten(signature.call(f, arguments))
            is_array = [isinstance(leaf, Node) or _is_numeric_array(leaf) for leaf in leaves]
            self.written = [k for k, node in enumerate(nodes) if getattr(node.link, "writes", 0)]
            results = [leaf for leaf, flag in zip(leaves, is_array, strict=True) if flag]
            ends = (*results, *[nodes[k] for k in self.written], *trace.assignments.values())
            self.recorded: list[Array] | None = [release(trace.output(settle(value))) for value in ends]

        self.program, self.guards, self.captures = trace.program, trace.guards, captures
        self.reads, self.assignments = list(trace.variables), dict(trace.held)
        self.template = [None if flag else leaf for leaf, flag in zip(leaves, is_array, strict=True)]
        self.places = [k for k, flag in enumerate(is_array) if flag]
        self.versions = trace.versions
        self.direct: Callable[[tuple], Any] | None = None
        self.is_pure = not (self.reads or self.written or self.assignments)
        self.is_all_arrays = all(is_array)
        self.hides = trace.hides or (self.written and "it writes to an argument") or None
        self.hides = self.hides or (self.assignments and "it assigns to a Variable") or None
        self.fortran = [is_fortran(array) for array in signature.arrays]

        strange = next((leaf for leaf in self.template if not isinstance(leaf, (*IMMUTABLE, Variable))), None)
        unfaithful = (
            trace.misled
            or (strange is not None and f"it returns a {type(strange).__name__}, which cannot be rebuilt")
            or (_has_traced_key(self.structure) and "it returns a dict with a traced value for a key")
            or (not all(map(_is_unchanged, arguments, before)) and "it changes a container that it is given")
            or (
                not self.can_write(signature)
                and "it writes to an argument that is read-only or shares memory"
            )
        )
        self.obstacle: str | None = unfaithful or trace.obstacle
        self.hides = self.hides or trace.obstacle  # what Python saw there is not in the Program
        if unfaithful or any(isinstance(value, Node) for value in self.recorded):
            self.recorded = None

    def build(self) -> str | None:
        """Make the Program ready to run, or say why that failed."""
        try:
            self.executable = policy.executable(self.program, self.fortran)
        except Exception as error:
            return f"it could not be compiled ({error!r})"
        return None

    def can_write(self, signature: Signature) -> bool:
        """Whether writing the arguments at the end is the same as writing them on the way."""
        for k in self.written:
            array, others = signature.arrays[k], [*signature.arrays[:k], *signature.arrays[k + 1 :]]
            if not isinstance(signature.operands[k], Node) and not array.flags.writeable:
                return False
            if any(np.may_share_memory(array, other) for other in others):
                return False
            if self.captures is not None and self.captures.shares_memory(array):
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
        with locked(self.assignments):
            outputs = self.compute(signature.arrays)
            return MISS if outputs is MISS else self.commit(signature, outputs)

    def is_overtaken(self) -> bool:
        """Whether a Variable that this assigns has been changed by another thread since it was read."""
        return any(
            variable.state[1] != self.versions.get(variable, variable.state[1])
            for variable in self.assignments
        )

    def follow_once(self, signature: Signature) -> Any:
        """The result of the recorded call, by steps that the open differentiations follow one by one."""
        outputs = self.program(*signature.operands, *[variable.read() for variable in self.reads])
        return self.result([release(settle(output)) for output in outputs])

    def commit(self, signature: Signature, outputs: Sequence[Array]) -> Any:
        """Under `locked`, carry out the writes and assignments among the outputs, and return the result."""
        effects = iter(outputs[len(self.places) :])
        for k in self.written:
            signature.leaves[signature.places[k]][...] = next(effects)
        for variable, count in self.assignments.items():
            value, version = variable.assign(next(effects)).state
            variable.state = value, version + count - 1
        return self.result(outputs[: len(self.places)])

    def result(self, arrays: Sequence[Array]) -> Any:
        if self.is_all_arrays:
            return arrays[0] if self.structure is LEAF else self.structure.unflatten(arrays)
        leaves = list(self.template)
        for place, array in zip(self.places, arrays, strict=True):
            leaves[place] = array
        return self.structure.unflatten(leaves)


def _is_numeric_array(leaf: Any) -> bool:
    return type(leaf) is np.ndarray and leaf.dtype.kind in "biufc"


def _has_traced_key(structure: Any) -> bool:
    return any(isinstance(part, Node) for part in flatten(structure.paths())[0])


def _is_unchanged(argument: Any, before: tuple[list[Any], Any]) -> bool:
    leaves, structure = flatten(argument)
    return structure == before[1] and all(now is then for now, then in zip(leaves, before[0], strict=True))
