"""One call of the user's function on an annotated tape, with names for its inputs and outputs."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from autodiff.core.primitive import NUMBERS, is_plain
from autodiff.core.progenitor import stop_recording
from autodiff.core.spaces import space_of
from autodiff.core.variable import Variable
from autodiff.explain.annotated_tape import AnnotatedEntry, AnnotatedTape
from autodiff.explain.limits import Limits
from autodiff.explain.summaries import FEW, SMALL, show, summarise
from autodiff.explain.text import printable
from autodiff.numpy.containers import flatten, leaf_paths
from autodiff.transforms.arguments import (
    Argnums,
    Function,
    locate_all,
    name_of,
    parameter_names,
    parameters_of,
)
from autodiff.transforms.boundary import Leaves, as_input


@dataclass
class RecordedCall:
    """One call on an annotated tape.

    Attributes
    ----------
    title, signature : the call with the values of its arguments, and with only their names
    inputs : the name of each input, in the order of their slots
    integers : the slots of those that were given as integers
    outputs : a name and a slot for each leaf of the result. The slot is None if no input leads there.
    source : the text to show in place of the function's source
    """

    tape: AnnotatedTape
    name: str
    title: str
    signature: str
    value: str
    inputs: list[str]
    integers: list[int]
    outputs: list[tuple[str, int | None]]
    source: str | None
    remarks: list[str]
    limits: Limits


def record(f: Function, args: Sequence[Any], kwargs: dict[str, Any], argnums: Argnums | None) -> RecordedCall:
    """Run `f` with the chosen arguments for inputs. By default, that is all which can be."""
    kwargs = dict(kwargs)
    places = None if argnums is None else locate_all(f, argnums, args, kwargs)
    given: dict[int | str, Any] = dict([*enumerate(args), *kwargs.items()])
    if places is not None:
        return _record(f, given, places)
    numeric = [place for place, x in given.items() if any(as_input(v) is not None for v in flatten(x)[0])]
    inexact = [place for place in numeric if not all(map(_holds_integers, flatten(given[place])[0]))]
    if len(inexact) in (0, len(numeric)):
        return _record(f, given, numeric)
    with suppress(TypeError, IndexError):
        if not _counts_with_integers(result := _record(f, given, numeric)):
            return result
    result = _record(f, given, inexact)
    result.remarks.append(
        "The integer arguments are constants, since the function cannot take them as floats."
    )
    return result


def _counts_with_integers(call: RecordedCall) -> bool:
    """Whether a test for equality holds between whole numbers, as ``n == 0`` does where a recursion ends."""
    whole: set[int | None] = {None, *call.integers}
    for step in call.tape.steps:
        if step.operation and whole.issuperset(step.parents):
            if step.kink and step.name in ("equal", "not_equal"):
                return True
            whole.update(step.slots)
    return False


def _holds_integers(leaf: Any) -> bool:
    return isinstance(leaf, int) or getattr(getattr(leaf, "dtype", None), "kind", "") in ("i", "u")


def _record(f: Function, given: dict[int | str, Any], places: Sequence[int | str]) -> RecordedCall:
    names = dict(zip(given, _argument_names(f, given), strict=True))
    labels = {place: _label(value) for place, value in given.items()}
    given, inputs, integers = dict(given), [], []
    if not places:
        raise TypeError(
            f"No argument has a number in it. Write ad.explain({name_of(f)}, x), with x the point."
        )
    limits = Limits()
    with stop_recording(), limits.tape, AnnotatedTape(sys._getframe()) as tape:
        for place in places:
            leaves = Leaves.of_input(given[place])
            nodes = [
                None if value is None else tape.follow(limits.tape.follow(value)) for value in leaves.values
            ]
            for name, node, leaf in zip(_leaf_names(names[place], leaves), nodes, leaves.leaves, strict=True):
                if node is not None:
                    inputs.append(name)
                    integers += [node.tag] * _holds_integers(leaf)
                    tape.steps.append(AnnotatedEntry([node.tag], summarise(node, SMALL), node.tag))
            given[place] = leaves.argument(nodes)
        positional = [value for place, value in given.items() if isinstance(place, int)]
        out = f(*positional, **{place: value for place, value in given.items() if isinstance(place, str)})
        tape.scopes.close()
        result = Leaves.of_output(out, name_of(f))
        values, slots = tape.unwrap(result.values)
        values = limits.end_at(values, result.spaces)
    tape.check_length()  # the function may have caught the error
    tape.drop_unused_internal_steps(slots)

    name = printable(_title_of(f), 40)
    arguments = printable(", ".join(f"{names[place]}={labels[place]}" for place in given), 120)
    outputs = [(n, slot) for n, slot, space in zip(_leaf_names(name, result), slots, result.spaces) if space]
    value = printable(show(tuple(value for value in values[:20] if value is not None)), 200)
    source = getattr(f, "__source__", None)
    source = source if isinstance(source, str) else None
    signature = f"{name}({printable(', '.join(names.values()), 80)})"
    return RecordedCall(
        tape, name, f"{name}({arguments})", signature, value, inputs, integers, outputs, source, [], limits
    )


def _title_of(f: Function) -> str:
    """The user's name for a function, without the wrappers that leave it the same function."""
    if isinstance(f, partial) and not hasattr(f, "__name__"):
        return _title_of(f.func)
    name = name_of(f).replace("<lambda>", "f")
    while wrapped := re.fullmatch(r"(?:adapt|jit)\((.*)\)", name):
        name = wrapped[1]
    return name


def _label(argument: Any) -> str:
    if isinstance(argument, Variable):
        argument = argument.value
    if type(argument) in (list, tuple) and len(argument) <= FEW and all(type(x) in NUMBERS for x in argument):
        return f"[{', '.join(map(show, argument))}]"
    if is_plain(argument):
        return show(argument) if np.size(argument) <= FEW else str(space_of(argument))
    return repr(argument) if argument is None or type(argument) is str else "…"


def _argument_names(f: Function, given: dict[int | str, Any]) -> Iterator[str]:
    named = parameter_names(f)
    rest = next((p.name for p in parameters_of(f) or () if p.kind is p.VAR_POSITIONAL), None)
    for place in given:
        if isinstance(place, str) or place < len(named):
            yield printable(place if isinstance(place, str) else named[place], 40)
        else:
            yield f"{rest}[{place - len(named)}]" if rest else "x" if len(given) == 1 else f"x{place}"


def _leaf_names(name: str, leaves: Leaves) -> list[str]:
    return [printable(name + "".join(path), 60) for path in leaf_paths(leaves.structure)]
