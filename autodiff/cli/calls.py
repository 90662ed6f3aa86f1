"""The function and the point that ``grad`` and ``explain`` are given: an expression, or one in a file."""

import inspect
import os
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from warnings import catch_warnings, simplefilter

import numpy as np

from autodiff.cli.bindings import read_bindings
from autodiff.cli.errors import UsageError, at_line
from autodiff.cli.expressions import Expression
from autodiff.cli.grammar import parse
from autodiff.cli.models import load_function, split_reference
from autodiff.cli.terminal import shortened, tell
from autodiff.cli.tokens import QUOTES, Source
from autodiff.cli.values import is_annotated_int
from autodiff.cli.vocabulary import FUNCTIONS
from autodiff.core.errors import IndependentOutputWarning, described
from autodiff.primitives.errors import SingularPointError
from autodiff.transforms.arguments import Function, parameters_of

_REFERENCE = re.compile(r"\.py\s*(:|$)|^[^\W\d][\w.]*:[^\W\d][\w.]*$", re.IGNORECASE)


@dataclass(frozen=True)
class Call:
    """A function and its arguments.

    Attributes
    ----------
    places : for each name to differentiate by, its position in `args` or its key in `kwargs`
    expression : None for a function in a file
    """

    name: str
    f: Function
    args: list[Any]
    kwargs: dict[str, Any]
    places: dict[str, int | str]
    values: dict[str, Any]
    expression: Expression | None = None
    file: str = ""
    notes: list[str] = field(default_factory=list)


def add_call_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s EXPRESSION|FILE:NAME NAME=VALUE [NAME=VALUE ...] [options]"
    parser.epilog = (
        "An expression takes + - * / ^ @, brackets, |x|, x[0], pi, e and these functions: "
        f"{', '.join(sorted(FUNCTIONS))}."
    )
    parser.add_argument("function", metavar="EXPRESSION|FILE:NAME", help='"sin(x)*y + x^2" or model.py:loss')
    parser.add_argument(
        "bindings", metavar="NAME=VALUE", nargs="*", default=[], help="x=1.5, x=pi/2, x=[1,2] or x=file.npy"
    )


def read_call(options: Namespace) -> Call:
    text, words = options.function.strip(), list(options.bindings)
    if text.startswith(tuple(QUOTES)):  # quotes that the shell did not take for quotes hold nothing together
        ends = [k for k, word in enumerate([text[1:], *words]) if word.endswith(tuple(QUOTES))]
        if ends:
            text, words = " ".join([text, *map(str.strip, words[: ends[0]])])[1:-1], words[ends[0] :]
    values = read_bindings(words)
    is_reference = _REFERENCE.search(text) or os.path.isfile(text.rpartition(":")[0])
    return _in_file(text, values) if is_reference else _of_expression(text, values)


def _of_expression(text: str, values: dict[str, Any]) -> Call:
    for name, value in values.items():
        if isinstance(value, dict):
            raise UsageError(
                f"{name} is a file of named arrays, but an expression takes one. Give .npy files."
            )
        if np.asarray(value).dtype.kind in "biu":
            values[name] = value.astype(float)
    expression = parse(Source(text), values)
    if not values or (expression.name and not expression.variables):
        raise UsageError(
            f"'{shortened(text)}' has no variable to differentiate by. The expression comes first, and then "
            'its values and the options, as in "x^2" x=3.'
        )

    def f(*args: Any) -> Any:
        return expression.evaluate(dict(zip(values, args)))

    # A positional-only parameter may bear the name of a keyword, such as lambda.
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in values]
    f.__name__ = f.__qualname__ = expression.name or "f"
    vars(f).update(__signature__=inspect.Signature(parameters), __source__=" ".join(text.split()))
    notes = list(dict.fromkeys(expression.notes))[:3]
    if unused := [name for name in values if name not in expression.variables]:
        notes.append(f"the expression does not use {shortened(', '.join(unused))}, so that derivative is 0.")
    places: dict[str, int | str] = {name: k for k, name in enumerate(values)}
    return Call(f.__name__, f, list(values.values()), {}, places, values, expression, notes=notes)


def _in_file(reference: str, values: dict[str, Any]) -> Call:
    from autodiff.staging.adapt.function import adapt

    (file, name), f = split_reference(reference), load_function(reference)
    parameters = parameters_of(f)
    annotated = [p.name for p in parameters or () if p.name in values and is_annotated_int(p)]
    values |= {key: _whole(key, values[key]) for key in annotated}
    args, kwargs, places = _bound(name, parameters, values)
    whole = [key for key, x in values.items() if np.asarray(x).dtype.kind in "biu"]
    # Beside floats, an integer array is most likely indices or labels.
    fixed = [key for key in whole if key in annotated or len(whole) < len(values)]
    places = {key: place for key, place in places.items() if key not in fixed}
    if not places:
        raise UsageError(f"{name} is given nothing to differentiate by. Add a value, as in x=1.5.")
    notes = [f"integers are held fixed: {', '.join(fixed)}."] if fixed else []
    with suppress(NotImplementedError):  # on a Python that is too new for it
        f = adapt(f)  # which a user at a shell cannot do without editing the file
    return Call(name, f, args, kwargs, places, values, file=file, notes=notes)


def _whole(name: str, value: Any) -> Any:
    if isinstance(value, dict) or np.iscomplexobj(value) or np.any(value != np.rint(value)):
        raise UsageError(f"{name} is annotated int. Give it a whole number.")
    return value.astype(int) if np.ndim(value) else int(value)


def _bound(
    name: str, parameters: list[inspect.Parameter] | None, values: dict[str, Any]
) -> tuple[list[Any], dict[str, Any], dict[str, int | str]]:
    """The values as positional and keyword arguments, and the place of each among them."""
    kinds = {p.kind for p in parameters or ()}
    if parameters is None or kinds == {inspect.Parameter.VAR_POSITIONAL}:  # no names, so the order counts
        return list(values.values()), {}, {key: k for k, key in enumerate(values)}
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    unknown = [key for key in values if key not in named]
    if unknown and inspect.Parameter.VAR_KEYWORD not in kinds:
        raise UsageError(f"{name} has no parameter {unknown[0]}. It takes: {', '.join(named) or 'none'}.")
    if missing := [key for key, p in named.items() if key not in values and p.default is p.empty]:
        raise UsageError(f"{name} needs a value for {', '.join(missing)}. Add one, as in {missing[0]}=1.")
    leading = []
    for p in named.values():
        if p.kind == p.KEYWORD_ONLY or (p.name not in values and p.kind != p.POSITIONAL_ONLY):
            break
        leading.append(p.name)
    args = [values.get(key, named[key].default) for key in leading]
    kwargs = {key: value for key, value in values.items() if key not in leading}
    return args, kwargs, {key: leading.index(key) if key in leading else key for key in values}


@contextmanager
def running(call: Call) -> Iterator[None]:
    """Tell a failure of the function in one line, and add its warnings to the call's notes."""
    with catch_warnings(record=True) as caught, np.errstate(all="ignore"):
        simplefilter("default")
        if call.expression:  # its unused variables have a note already
            simplefilter("ignore", IndependentOutputWarning)
        try:
            yield
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            raise UsageError(_failure(call, error)) from error
    call.notes.extend(dict.fromkeys(str(warning.message) for warning in caught))


def _failure(call: Call, error: BaseException) -> str:
    file = getattr(getattr(inspect.unwrap(call.f), "__code__", None), "co_filename", None)
    where = f"{line} of {call.file}" if call.file and (line := at_line(error, file)) else ""
    advice = " ".join(getattr(error, "__notes__", ()))
    # A count that is followed as a float is refused as an index, or at the test that ends a recursion.
    is_at_a_test = isinstance(error, SingularPointError) and len(call.places) > 1
    if call.file and (is_at_a_test or re.search("integer|indices", str(error))):
        advice = "Typed numbers are floats. Annotate a parameter as in n: int to have it whole and fixed."
    return f"{call.name} failed{where}: {shortened(described(error), 500).rstrip('.')}. {advice}"


def tell_notes(call: Call) -> None:
    for note in call.notes:
        tell("note", note)
