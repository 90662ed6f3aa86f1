"""The tape behind an explanation: the usual one, with a summary of each value and the line that made it."""

import sys
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from traceback import walk_stack
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.errors import is_library_frame, user_frame
from autodiff.core.node import Node, primal
from autodiff.core.primitive import NUMBERS, Primitive
from autodiff.core.spaces import Array, space_of
from autodiff.core.tape import Tape
from autodiff.explain.close_calls import kind_of_close_call
from autodiff.explain.scopes import Path, Scopes
from autodiff.explain.summaries import FEW, SMALL, Summary, summarise
from autodiff.explain.text import printable
from autodiff.primitives.indexing import take
from autodiff.primitives.kinks import kind_of_kink, kink_of

MOST_OPERATIONS = 200_000
_SUMMARISED_WRITES = 300  # a summary reads the whole buffer, which would make a long filling loop quadratic
_DETAILED = 2000  # operations. A longer trace is nearly all folded, so its details are not worth the time.
_MANY_VARIABLES = 100
_INTERNAL = ("autodiff.scipy", "autodiff.transforms", "autodiff.methods")
_SOLVERS = ("autodiff.scipy", "autodiff.methods.implicit")


class Constant(NamedTuple):
    """An array that is not followed: the user's name for it if any, a summary, and the step that made it."""

    name: str
    value: Any
    identity: int
    maker: "AnnotatedEntry | None"


@dataclass(slots=True, eq=False)
class AnnotatedEntry:
    """An input or an operation.

    Attributes
    ----------
    slots : where its outputs are on the tape. A comparison has none.
    entry : the slot of the call, which for several outputs comes before them
    operation : a primitive, or the name of what Python asked for, or None for an input
    parents, constants : for each operand, its slot and None, or None and a number or a `Constant`
    site : the same for each turn of a loop
    kink : the kind of special point that it met, if any
    rules : the primitive whose rules the tape took, which a block may have changed
    path : the calls and turns that it ran in
    is_internal : whether the library asked for it, and not the user
    """

    slots: Sequence[int]
    value: Any
    entry: int | None = None
    operation: Primitive | str | None = None
    parents: Sequence[int | None] = ()
    constants: Sequence[Any] = ()
    options: dict[str, Any] = field(default_factory=dict)
    code: CodeType | None = None
    line: int = 0
    site: Hashable = None
    kink: str = ""
    rules: Primitive | None = None
    is_internal: bool = False
    path: Path = ()

    @property
    def name(self) -> str:
        """That of its primitive, or of Python's request."""
        return getattr(self.operation, "name", str(self.operation))

    @property
    def is_idle_test(self) -> bool:
        """Whether it is one of a library's own checks, and met no special point."""
        return self.is_internal and not self.slots and not self.kink

    @property
    def shown_options(self) -> dict[str, Any]:
        """Without those that say nothing about the result."""
        return {
            key: value
            for key, value in self.options.items()
            if key not in ("order", "optimize", "cause", "message")
        }


class AnnotatedTape(Tape):
    """A tape that also keeps an `AnnotatedEntry` for all that happens to its Nodes.

    Attributes
    ----------
    variables : the user's name for each slot: the first that it had in the outermost function to name it
    """

    def __init__(self, caller: FrameType) -> None:
        super().__init__()
        self.steps: list[AnnotatedEntry] = []
        self.operations = 0
        self.variables: dict[int, str] = {}
        self.scopes = Scopes(caller, self._note_variables)
        self._depths: dict[int, int] = {}
        self._masks: deque[tuple[np.ndarray, np.ndarray, AnnotatedEntry]] = deque(maxlen=4)

    def _note_variables(self, frame: FrameType, depth: int) -> None:
        variables = frame.f_locals
        if len(variables) > _MANY_VARIABLES and self.operations > _DETAILED:
            return
        for name, local in list(variables.items()):
            is_own = issubclass(type(local), Node) and local.progenitor is self and isinstance(name, str)
            if is_own and depth < self._depths.get(local.tag, depth + 1):
                self.variables[local.tag], self._depths[local.tag] = name, depth

    def drop_unused_internal_steps(self, outputs: Iterable[int | None]) -> None:
        """Forget the steps that the library took and that lead nowhere, such as the residual of a root."""
        used, kept = set(outputs), []
        for step in reversed(self.steps):
            if step.is_internal and step.slots and used.isdisjoint(step.slots):
                self.operations -= 1
            else:
                used.update(step.parents)
                kept.append(step)
        self.steps = kept[::-1]

    def check_length(self) -> None:
        if self.operations > MOST_OPERATIONS:
            raise ValueError(
                f"explain takes at most {MOST_OPERATIONS:,} operations, and this call has more.\n"
                "Explain a shorter loop or one part of the function. ad.grad has no such limit."
            )

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        first, (values, parents) = len(self.entries), self.unwrap(args)
        step = self._begin(primitive, values, parents)
        out = super().process(primitive, args, options)
        step.options, end = options, len(self.entries)
        if end > first:
            step.rules = self.entries[first].primitive
            step.entry, step.slots = first, range(first + (type(out) is tuple), end)
        # NumPy reads ``x[()]`` of the scalars that it puts in an object array.
        if step.entry is None or self.operations <= _DETAILED:
            step.is_internal = _is_internal() or (primitive is take and not options["index"])
            step.is_internal |= step.entry is not None and _is_called_by_a_solver()
        if primitive.in_place and self.operations > _SUMMARISED_WRITES and out.size > FEW:
            step.value = Summary(space_of(out))
        else:
            step.value = summarise(out, SMALL)
        if kink_of(primitive):
            step.kink = kind_of_kink(primitive, primal(out), [primal(v) for v in values], options)
        elif step.entry is None and not primitive.opaque and not _is_with_itself(parents):
            step.kink = kind_of_close_call(primitive.name, values, options, step.is_internal)
        if step.entry is None and type(mask := primal(out)) is np.ndarray:  # a tied one is an outer Node
            self._masks.append((mask, mask.copy(), step))
        self.steps.append(step)
        return out

    def reveal(self, node: Node, request: str, lossless: bool) -> Array:
        value = super().reveal(node, request, lossless)
        step = self._begin(request, [value], [node.tag])
        step.value, step.is_internal = summarise(value), _is_internal()
        self.steps.append(step)
        return value

    def _begin(
        self, operation: Primitive | str, values: list[Array], parents: list[int | None]
    ) -> AnnotatedEntry:
        self.operations += 1
        self.check_length()
        frame, depth = user_frame()
        path = self.scopes.locate(frame, sys._getframe(depth - 1))
        if is_library_frame(frame):  # such as one of pandas, whose lines and names are not the user's
            frame = self.scopes.innermost or frame
        constants = [self._constant(v, frame) if at is None else None for v, at in zip(values, parents)]
        code, site = frame.f_code, (id(frame.f_code), frame.f_lasti, operation)
        return AnnotatedEntry(
            (), None, None, operation, parents, constants, {}, code, frame.f_lineno, site, path=path
        )

    def _constant(self, value: Array, frame: FrameType) -> Any:
        if type(value) in NUMBERS:
            return value
        space = space_of(value)
        summary = summarise(value, SMALL) if space.size <= SMALL else Summary(space)
        plain = primal(value)
        makers = (step for out, made, step in self._masks if out is plain and np.array_equal(out, made))
        name = _name_in(frame, value, self.operations <= _DETAILED)
        return Constant(name, summary, id(value), next(makers, None))


def _is_with_itself(parents: Sequence[int | None]) -> bool:
    """Whether both operands are one value, as in the test ``x == x`` for NaN. No move can part those."""
    return len(parents) == 2 and parents[0] == parents[1] is not None


def _is_internal() -> bool:
    """Whether a transform or another library stands between the user's line and here. `adapt` is neither."""
    frame, user, called = sys._getframe(), user_frame()[0], None
    while frame is not user and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith(_INTERNAL):
            called = frame.f_code.co_name
        frame = frame.f_back
    return called not in (None, "stop_gradient") or is_library_frame(user)


def _is_called_by_a_solver() -> bool:
    """Whether the user's line runs only because a solver tries a point."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(user_frame()[0]))
    within = takewhile(lambda module: not module.startswith("autodiff.explain"), modules)
    return any(module.startswith(_SOLVERS) for module in within)


def _name_in(frame: FrameType, value: Array, looks_inside: bool) -> str:
    """The user's own name for a constant array, if it has one: a variable, an attribute or a key."""
    variables = [(name, frame.f_globals.get(name)) for name in frame.f_code.co_names]
    variables += frame.f_locals.items()
    for name, held in variables:
        if held is value:
            return printable(name, 40)
    for name, held in variables if looks_inside else ():
        is_dict = type(held) is dict
        inside = held if is_dict else _attributes_of(held)
        for key, item in islice((inside or {}).items(), _MANY_VARIABLES):
            if item is value and type(key) is str:
                return printable(f"{name}[{key!r}]" if is_dict else f"{name}.{key}", 40)
    return ""


def _attributes_of(holder: object) -> Any:
    """Found without running any of the holder's code."""
    try:
        return object.__getattribute__(holder, "__dict__")
    except AttributeError:
        return None
