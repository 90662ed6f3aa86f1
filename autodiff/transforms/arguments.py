"""Which of a call's arguments a transform is about."""

import inspect
from collections.abc import Callable, Sequence
from functools import update_wrapper
from typing import Any, TypeAlias, TypeGuard

import numpy as np

Function: TypeAlias = Callable[..., Any]
Argnums: TypeAlias = int | str | Sequence[int | str]


def name_of(f: Any) -> str:
    return getattr(f, "__name__", type(f).__name__)


def check_function(f: Any, transform: str) -> None:
    if not callable(f):
        raise TypeError(
            f"{transform} takes a function, but got a {type(f).__name__}. Write {transform}(f)(x)."
        )


def is_integer(value: Any) -> TypeGuard[int]:
    """Whether a value is Python's or NumPy's integer, and no truth value."""
    return issubclass(type(value), (int, np.integer)) and not isinstance(value, bool)


def _check_argnum(argnum: object, transform: str = "transform") -> None:
    if not (is_integer(argnum) or isinstance(argnum, str)):
        raise TypeError(
            f"argnums takes positions or parameter names, but got {argnum!r}. "
            f"To evaluate at a point, write {transform}(f)(x)."
        )


def derived(wrapper: Function, f: Function, transform: str, argnums: Argnums = 0) -> Function:
    """Give a transformed function the signature of `f`, and a name that says what it is."""
    check_function(f, transform)
    for argnum in argnums if isinstance(argnums, tuple | list) else [argnums]:
        _check_argnum(argnum, transform)
    update_wrapper(wrapper, f, assigned=(), updated=())
    wrapper.__name__ = f"{transform}({name_of(f)})"
    return wrapper


def parameters_of(f: Function) -> list[inspect.Parameter] | None:
    """The parameters of a function, or None if they cannot be told."""
    try:
        return list(inspect.signature(f).parameters.values())
    except (TypeError, ValueError):
        return None


def parameter_names(f: Function) -> list[str]:
    """The names of the parameters that can be given by position, as far as they can be told."""
    return [p.name for p in parameters_of(f) or () if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def locate(f: Function, argnum: int | str, args: Sequence[Any], kwargs: dict[str, Any]) -> int | str:
    """Where a call has an argument: its position in `args`, or its key in `kwargs`.

    A parameter that was left to its default is added to `kwargs`.
    """
    _check_argnum(argnum)
    if not isinstance(argnum, str) and -len(args) <= argnum < len(args):
        return int(argnum) % len(args)
    if argnum in kwargs:
        return str(argnum)
    for position, parameter in enumerate(parameters_of(f) or ()):
        positional = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        if argnum == parameter.name or (positional and argnum == position):
            if positional and position < len(args):
                return position
            if parameter.name in kwargs:
                return parameter.name
            if isinstance(argnum, str) and parameter.default is not parameter.empty:
                kwargs[parameter.name] = parameter.default
                return parameter.name
    keywords = f" and the keywords {sorted(kwargs)}" if kwargs else ""
    raise ValueError(
        f"argnums={argnum!r} is out of range: {name_of(f)} was called with {len(args)} positional "
        f"argument{'s' * (len(args) != 1)}{keywords}.\n"
        "Give the position or the name of an argument that is passed."
    )


def locate_all(f: Function, argnums: Argnums, args: Sequence[Any], kwargs: dict[str, Any]) -> list[int | str]:
    """`locate`, for one argument or for a tuple or a list of different ones."""
    chosen: Sequence[Any] = argnums if isinstance(argnums, (tuple, list)) else [argnums]
    places = [locate(f, argnum, args, kwargs) for argnum in chosen]
    if len(set(places)) != len(places) or not places:
        raise ValueError(f"argnums={argnums!r} must name at least one argument, and none of them twice.")
    return places


def select(
    f: Function, argnums: Argnums, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Function, Any]:
    """`f` as a function of the chosen arguments alone, and their values: a tuple if `argnums` is one."""
    if type(argnums) is int and argnums == 0 and len(args) == 1 and not kwargs:
        return f, args[0]
    several, kwargs = isinstance(argnums, (tuple, list)), dict(kwargs)
    places = locate_all(f, argnums, args, kwargs)

    def restricted(chosen: Any) -> Any:
        positional, named = list(args), dict(kwargs)
        for place, value in zip(places, chosen if several else [chosen], strict=True):
            (named if isinstance(place, str) else positional)[place] = value  # type: ignore[index]
        return f(*positional, **named)

    restricted.__name__ = name_of(f)
    values = tuple(kwargs[place] if isinstance(place, str) else args[place] for place in places)
    return restricted, values if several else values[0]


def unpack(f: Function, xs: Any, transform: str = "vjp, jvp and hvp") -> Function:
    """`f` as a function of `xs`, which holds the positional arguments if it is exactly a tuple or a list."""
    check_function(f, transform)
    if type(xs) not in (tuple, list):
        return f

    def unpacked(arguments: Any) -> Any:
        try:
            return f(*arguments)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next is None:  # `f` has not begun
                error.add_note(
                    f"To {transform}, a tuple or a list holds the positional arguments of the function. "
                    "For one argument, pass np.array(x) or (x,)."
                )
            raise

    unpacked.__name__ = name_of(f)
    return unpacked
