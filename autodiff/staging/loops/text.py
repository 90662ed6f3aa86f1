"""Text and printing in a traced loop. The loop notes the numbers, and the calls are made when it is over."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from io import IOBase
from typing import Any

from autodiff.compiler.loops.arrays import View
from autodiff.compiler.loops.complex_numbers import from_floats
from autodiff.compiler.loops.statements import Call
from autodiff.core.node import Node
from autodiff.staging.jit.effects import as_called_from
from autodiff.staging.loops.carriers import Composite
from autodiff.staging.loops.tracing import Tracing, leaves, mapped
from autodiff.staging.loops.values import Choice, Number, Unsupported, Value

_CONVERSIONS: dict[int, Callable[[Any], Any]] = {
    -1: lambda x: x,
    ord("s"): str,
    ord("r"): repr,
    ord("a"): ascii,
}


@dataclass(eq=False)
class Text:
    """A string that will be ``function(*args, **kwargs)``, once their numbers are known."""

    function: Callable[..., Any]
    args: Any
    kwargs: dict[str, Any]

    def leaves(self) -> list[Value]:
        found = [x.leaves() if type(x) is Text else [x] for x in leaves((self.args, self.kwargs))]
        return [x for part in found for x in part]

    def numbers(self) -> list[Value]:
        return [x for x in self.leaves() if type(x) in (Number, View)]

    def made(self, numbers: Iterator[Any], objects: Mapping[int, Any]) -> Any:
        """`objects` has, by their ids, what to show in place of the objects that the loop was traced with."""

        def fill(x: Value) -> Any:
            if type(x) in (Number, View):
                return from_floats(next(numbers)) if x.dtype.kind == "c" else next(numbers)
            return x.made(numbers, objects) if type(x) is Text else objects.get(id(x), x)

        args, kwargs = mapped(fill, (self.args, self.kwargs))
        return self.function(*args, **kwargs)


def _text(t: Tracing, function: Callable[..., Any], args: Sequence[Value], kwargs: dict[str, Value]) -> Text:
    text = Text(function, t.resolved(tuple(args)), {name: t.resolved(x) for name, x in kwargs.items()})
    for x in leaves((text.args, text.kwargs)):
        is_changed = t.state.is_new(x) or any(place.holder is x for place in t.state.table)
        if type(x) is not Text and (is_changed or isinstance(x, Composite | Node | Choice)):
            raise Unsupported(f"it prints a {type(x).__name__} that it changes")
    return text


def deferred(
    t: Tracing, function: Callable[..., Any], args: Sequence[Value], kwargs: dict[str, Value]
) -> Value:
    """The result of a function that makes a string."""
    text = _text(t, function, args, kwargs)
    if not text.numbers():
        for x in text.leaves():
            t.expose(x)
        return text.made(iter(()), {})
    text.args, text.kwargs = mapped(lambda x: t.b.copy(x) if type(x) is View else x, (text.args, text.kwargs))
    return t.state.born(text)


def formatted(t: Tracing, value: Value, conversion: int, spec: Value) -> Value:
    return deferred(t, lambda x, spec: format(_CONVERSIONS[conversion](x), spec), [value, spec], {})


def joined(t: Tracing, parts: Sequence[Value]) -> Value:
    return deferred(t, lambda *parts: "".join(parts), parts, {})


def emit(t: Tracing, function: Callable[..., Any], args: Sequence[Value], kwargs: dict[str, Value]) -> None:
    """Have a function such as `print` called for each time that the loop gets here."""
    if t.blending:
        raise Unsupported("it prints within a function that it differentiates")
    text = _text(t, as_called_from(t.caller, function), args, kwargs)
    t.shown += [x for x in text.leaves() if not isinstance(x, IOBase) and t.note_untraced(x)]
    windows = [t.tracer.window(x) for x in text.numbers()]
    t.b.emit(
        Call(
            lambda *numbers, objects: text.made(iter(numbers), objects), windows, [], "print", is_effect=True
        )
    )
