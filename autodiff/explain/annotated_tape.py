"""The tape behind an explanation: the usual one, with a summary of each value and the line that made it."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from autodiff.core.errors import user_frame
from autodiff.core.node import Node, primal
from autodiff.core.primitive import NUMBERS, Primitive
from autodiff.core.spaces import Array, space_of
from autodiff.core.tape import Tape
from autodiff.explain.close_calls import kind_of_close_call
from autodiff.explain.summaries import FEW, Summary, summarise
from autodiff.explain.text import printable
from autodiff.primitives.indexing import take
from autodiff.primitives.kinks import kind_of_kink, kink_of

MOST_OPERATIONS = 200_000
_SUMMARISED_WRITES = 300  # a summary reads the whole buffer, which would make a long filling loop quadratic
_DETAILED = 2000  # operations. A longer trace is nearly all folded, so its names are not worth the time.
_COPIED = 32  # elements. So few are quicker to copy than to summarise, and most steps are never shown.
_INTERNAL = ("autodiff.scipy", "autodiff.transforms", "autodiff.staging", "autodiff.methods")


@dataclass(slots=True)
class AnnotatedEntry:
    """An input or an operation.

    Attributes
    ----------
    slots : where its outputs are on the tape. A comparison has none.
    entry : the slot of the call, which for several outputs comes before them
    operation : a primitive, or the name of what Python asked for, or None for an input
    parents, constants : for each operand, its slot and None, or None and its name or a summary of it
    site : the same for each turn of a loop
    kink : the kind of special point that it met, if any
    rules : the primitive whose rules the tape took, which a block may have changed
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
    site: Any = None
    kink: str = ""
    rules: Primitive | None = None
    is_internal: bool = False


class AnnotatedTape(Tape):
    """A tape that also keeps an `AnnotatedEntry` for all that happens to its Nodes.

    Attributes
    ----------
    variables : the first name that the user's code was seen to give to each slot
    """

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[AnnotatedEntry] = []
        self.operations = 0
        self.variables: dict[int, str] = {}
        self._frame: FrameType | None = None

    def note_variables(self, frame: FrameType | None = None) -> None:
        """Read the variables of the last operation's frame, which by now has assigned the result."""
        last, self._frame = self._frame, frame
        if last is None or self.operations > _DETAILED:
            self.variables.clear()  # a name seen once so far may have been used again since
            return
        for name, local in list(last.f_locals.items()):
            if issubclass(type(local), Node) and local.progenitor is self and isinstance(name, str):
                self.variables.setdefault(local.tag, name)

    def drop_scaffolding(self, outputs: Iterable[int | None]) -> None:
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
        if primitive.in_place and self.operations > _SUMMARISED_WRITES and out.size > FEW:
            step.value = Summary(space_of(out))
        else:
            step.value = summarise(out, _COPIED)
        if kink_of(primitive):
            step.kink = kind_of_kink(primitive, primal(out), [primal(v) for v in values], options)
        elif step.entry is None and not primitive.opaque and not _is_with_itself(parents):
            step.kink = kind_of_close_call(primitive.name, values, options, step.is_internal)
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
        frame, _ = user_frame()
        self.note_variables(frame)
        constants = [_constant(v, frame) if parent is None else None for v, parent in zip(values, parents)]
        code, site = frame.f_code, (id(frame.f_code), frame.f_lasti, operation)
        return AnnotatedEntry((), None, None, operation, parents, constants, {}, code, frame.f_lineno, site)


def _is_with_itself(parents: Sequence[int | None]) -> bool:
    """Whether both operands are one value, as in the test ``x == x`` for NaN. No move can part those."""
    return len(parents) == 2 and parents[0] == parents[1] is not None


def _is_internal() -> bool:
    """Whether a transform or a SciPy function stands between the user's line and here."""
    frame, user = sys._getframe(), user_frame()[0]
    while frame is not user and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith(_INTERNAL):
            return True
        frame = frame.f_back
    return False


def _constant(value: Array, frame: FrameType) -> Any:
    """The user's own name for a constant array, or else a summary of it."""
    if type(value) in NUMBERS:
        return value
    for name, local in frame.f_locals.items():
        if local is value:
            return printable(name, 40)
    for name in frame.f_code.co_names:
        if frame.f_globals.get(name) is value:
            return printable(name, 40)
    return summarise(value) if space_of(value).size <= FEW else Summary(space_of(value))
