"""Fitting the values of ``--at`` to a function's parameters."""

import inspect
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from autodiff.cli.errors import UsageError
from autodiff.cli.values import as_whole, is_annotated_int, read_value
from autodiff.explain.text import counted
from autodiff.transforms.arguments import Function, name_of, parameter_names, parameters_of


def arguments_for(f: Function, words: Sequence[str]) -> list[Any]:
    """The positional arguments that the words stand for.

    A file of named arrays has several readings. Of those that the signature allows, the first at which `f`
    runs wins.
    """
    readings: list[list[Any]] = [[]]
    for word in words:
        readings = [args + more for args in readings for more in _readings(f, word, len(args))]
    fitting = [args for args in readings if _misfit(f, args) is None]
    if len(fitting) > 1:
        return next((args for args in fitting if _runs(f, args)), fitting[0])
    args = (fitting or readings)[0]
    require_fit(f, args)
    return args


def require_fit(f: Function, args: Sequence[Any], takes_vector: bool = False) -> None:
    if misfit := _misfit(f, [None] * takes_vector + list(args)):
        how = " It is called as (v, *args)." if takes_vector else ""
        raise UsageError(
            f"--at gives {counted(len(args), 'argument')} ({summary(f, args)}), which does not "
            f"fit {name_of(f)}{inspect.signature(f)}: {misfit}.{how}"
        )


def summary(f: Function, args: Sequence[Any]) -> str:
    """How the point was read, as in ``w = float64[2, 3], rate = 0.5``."""
    names = parameter_names(f)
    return ", ".join(f"{names[k]} = {_brief(x)}" if k < len(names) else _brief(x) for k, x in enumerate(args))


def _brief(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_brief(item)}" for key, item in value.items()) + "}"
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else str(value)


def _readings(f: Function, word: str, position: int) -> Iterator[list[Any]]:
    """The arguments that a word may give from this position on, the likeliest first."""
    names = parameter_names(f)[position:]
    parameters = [p for p in parameters_of(f) or () if p.name in names]
    value = read_value(word, whole=bool(parameters) and is_annotated_int(parameters[0]))
    if not isinstance(value, dict):
        yield [value]
        return
    if value.keys() <= set(names):
        reached = parameters[: 1 + max(map(names.index, value))]
        if all(p.name in value or p.default is not p.empty for p in reached):
            yield [_named(value, p) for p in reached]
            return
    if list(value) == [f"arr_{k}" for k in range(len(value))]:  # np.savez's names for unnamed arrays
        yield list(value.values())
        yield [value]
        return
    yield [value]
    # An array that bears one parameter's name must not land in another.
    if all(key not in names or names.index(key) == k for k, key in enumerate(value)):
        yield list(value.values())


def _named(values: dict[str, Any], parameter: inspect.Parameter) -> Any:
    if parameter.name not in values:
        return parameter.default
    return as_whole(values[parameter.name]) if is_annotated_int(parameter) else values[parameter.name]


def _misfit(f: Function, args: Sequence[Any]) -> str | None:
    if parameters_of(f) is None:  # compiled functions may not tell
        return None
    try:
        inspect.signature(f).bind(*args)
    except TypeError as error:
        return str(error)
    return None


def _runs(f: Function, args: Sequence[Any]) -> bool:
    try:
        f(*deepcopy(args))
    except Exception:
        return False
    return True
