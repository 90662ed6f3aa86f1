"""The tape behind an explanation: the usual one, with a glance at each value and the line that made it."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import numpy as np

from autodiff.core.containers import flatten
from autodiff.core.errors import user_frame
from autodiff.core.node import Node, primal
from autodiff.core.primitive import NUMBERS, Primitive
from autodiff.core.progenitor import stop_recording
from autodiff.core.spaces import Array, space_of
from autodiff.core.tape import Tape
from autodiff.explain.glances import FEW, Summary, glance, printable, show
from autodiff.primitives.kinks import kind_of_kink, kink_of
from autodiff.transforms.arguments import Argnums, Function, locate, name_of, parameter_names, parameters_of
from autodiff.transforms.boundary import Leaves, as_input

MOST_OPERATIONS = 200_000
_SUMMARISED_WRITES = 300  # a summary reads the whole buffer, which would make a long filling loop quadratic
_ORDERINGS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")


@dataclass(slots=True)
class Step:
    """An input or an operation.

    Attributes
    ----------
    slots : where its outputs are on the tape. A comparison has none.
    entry : the slot of the call, which for several outputs comes before them
    operation : a primitive, or the name of what Python asked for, or None for an input
    parents, constants : for each operand, its slot and None, or None and its name or a glance at it
    site : the same for each turn of a loop
    kink : the kind of special point that it met, if any
    rules : the primitive whose rules the tape took, which a block may have changed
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


class AnnotatedTape(Tape):
    """A tape that also keeps a `Step` for all that happens to its Nodes."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.operations = 0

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
        if primitive.in_place and self.operations > _SUMMARISED_WRITES and out.size > FEW:
            step.value = Summary(space_of(out))
        else:
            step.value = glance(out)
        if kink_of(primitive):
            step.kink = kind_of_kink(primitive, primal(out), [primal(v) for v in values], options)
        elif primitive.name in _ORDERINGS and np.any(operator.eq(*map(primal, values))):
            step.kink = "boundary"
        self.steps.append(step)
        return out

    def reveal(self, node: Node, request: str, lossless: bool) -> Array:
        value = super().reveal(node, request, lossless)
        step = self._begin(request, [value], [node.tag])
        step.value = glance(value)
        self.steps.append(step)
        return value

    def _begin(self, operation: Primitive | str, values: list[Array], parents: list[int | None]) -> Step:
        self.operations += 1
        self.check_length()
        frame, _ = user_frame()
        constants = [_constant(v, frame) if parent is None else None for v, parent in zip(values, parents)]
        code, site = frame.f_code, (id(frame.f_code), frame.f_lasti, operation)
        return Step((), None, None, operation, parents, constants, {}, code, frame.f_lineno, site)


def _constant(value: Array, frame: FrameType) -> Any:
    """The user's own name for a constant array, or else a glance at it."""
    if type(value) in NUMBERS:
        return value
    for name, local in frame.f_locals.items():
        if local is value:
            return printable(name, 40)
    for name in frame.f_code.co_names:
        if frame.f_globals.get(name) is value:
            return printable(name, 40)
    return glance(value) if space_of(value).size <= FEW else Summary(space_of(value))


@dataclass
class Record:
    """One call on an annotated tape.

    Attributes
    ----------
    inputs : the name of each input, in the order of their slots
    outputs : a name and a slot for each leaf of the result. The slot is None if no input leads there.
    source : the text to show in place of the function's source
    """

    tape: AnnotatedTape
    title: str
    value: str
    inputs: list[str]
    outputs: list[tuple[str, int | None]]
    source: str | None
    remarks: list[str]


def record(f: Function, args: Sequence[Any], kwargs: dict[str, Any], argnums: Argnums | None) -> Record:
    """Run `f` with the chosen arguments for inputs. By default, that is all which can be."""
    kwargs = dict(kwargs)
    if argnums is not None:
        chosen = argnums if isinstance(argnums, (tuple, list)) else [argnums]
        places = [locate(f, argnum, args, kwargs) for argnum in chosen]  # type: ignore[arg-type]
        return _record(f, dict([*enumerate(args), *kwargs.items()]), places)
    given: dict[Any, Any] = dict([*enumerate(args), *kwargs.items()])
    numeric = [place for place, x in given.items() if any(as_input(v) is not None for v in flatten(x)[0])]
    try:
        return _record(f, given, numeric)
    except (TypeError, IndexError):
        inexact = [place for place in numeric if not all(map(_is_integer, flatten(given[place])[0]))]
        if len(inexact) in (0, len(numeric)):
            raise
    result = _record(f, given, inexact)
    result.remarks.append(
        "The integer arguments are constants, since the function cannot take them as floats."
    )
    return result


def _is_integer(leaf: Any) -> bool:
    return isinstance(leaf, int) or getattr(getattr(leaf, "dtype", None), "kind", "") in ("i", "u")


def _record(f: Function, given: dict[Any, Any], places: Sequence[int | str]) -> Record:
    names = dict(zip(given, _argument_names(f, given), strict=True))
    labels = {place: _label(value) for place, value in given.items()}
    given, inputs = dict(given), []
    if not places:
        raise TypeError(
            f"No argument has a number in it. Write ad.explain({name_of(f)}, x), with x the point."
        )
    with stop_recording(), AnnotatedTape() as tape:
        for place in dict.fromkeys(places):
            leaves = Leaves.of_input(given[place])
            nodes = [None if value is None else tape.follow(value) for value in leaves.values]
            for name, node in zip(_leaf_names(names[place], leaves), nodes, strict=True):
                if node is not None:
                    inputs.append(name)
                    tape.steps.append(Step([node.tag], glance(node), node.tag))
            given[place] = leaves.rebuild(nodes)
        positional = [value for place, value in given.items() if isinstance(place, int)]
        out = f(*positional, **{place: value for place, value in given.items() if isinstance(place, str)})
        result = Leaves.of_output(out, name_of(f))
        values, slots = tape.unwrap(result.values)
    tape.check_length()  # the function may have caught the error

    name = printable(name_of(f), 40).replace("<lambda>", "f")
    arguments = printable(", ".join(f"{names[place]}={labels[place]}" for place in given), 120)
    outputs = [(n, slot) for n, slot, space in zip(_leaf_names(name, result), slots, result.spaces) if space]
    value = printable(show(tuple(value for value in values[:20] if value is not None)))
    source = getattr(f, "__source__", None)
    source = source if isinstance(source, str) else None
    return Record(tape, f"{name}({arguments})", value, inputs, outputs, source, [])


def _label(argument: Any) -> str:
    if type(argument) in NUMBERS or (type(argument) is np.ndarray and argument.dtype.kind in "biufc"):
        return show(argument) if np.size(argument) <= FEW else str(space_of(argument))
    return repr(argument) if argument is None or type(argument) is str else "…"


def _argument_names(f: Function, given: dict[Any, Any]) -> Iterator[str]:
    named = parameter_names(f)
    rest = next((p.name for p in parameters_of(f) or () if p.kind is p.VAR_POSITIONAL), None)
    for place in given:
        if isinstance(place, str) or place < len(named):
            yield printable(place if isinstance(place, str) else named[place], 40)
        else:
            yield f"{rest}[{place - len(named)}]" if rest else "x" if len(given) == 1 else f"x{place}"


def _leaf_names(name: str, leaves: Leaves) -> Iterator[str]:
    """Each leaf as the user would reach it, as in ``params['w'][0]`` or ``point.x``."""
    if leaves.structure.paths() == [()]:
        yield name
        return
    for accessor in leaves.structure.accessors():
        yield printable(name + "".join(map(_path_step, accessor)), 60)


def _path_step(entry: Any) -> str:
    if isinstance(entry.entry, str) and not issubclass(entry.type, dict):
        return f".{entry.entry}"
    return f".{entry.field}" if hasattr(entry, "field") else f"[{entry.entry!r}]"
