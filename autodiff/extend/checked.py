"""Between the engine and a user's function or rule: each side gets copies, and mistakes are named."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.errors import user_line
from autodiff.core.primitive import REGISTRY, settle
from autodiff.core.spaces import Array, space_of
from autodiff.numpy.dispatch import load_all_functions
from autodiff.primitives.transposition import UNTRACKABLE
from autodiff.transforms.arguments import Function, check_function, name_of
from autodiff.transforms.boundary import numeric, release
from autodiff.transforms.custom.user_code import Body, strong_copy


def own_name(function: Function, name: str | None) -> str:
    """A name that none of the library's primitives has, since much goes by their names."""
    check_function(function, "A primitive")
    if name is not None and not (isinstance(name, str) and name):
        raise TypeError(f"The name of a primitive must be a string that is not empty, but got {name!r}.")
    name = name or name_of(function)
    load_all_functions()
    is_taken = name in REGISTRY or name in (UNTRACKABLE, "guard", "jit") or name.startswith("special_")
    return f"user.{name}" if is_taken else name


def copies(values: Any) -> Any:
    """A value or a sequence of them, which the user's code may keep or write to."""
    return tuple(map(release, values)) if type(values) in (tuple, list) else release(values)


def evaluate(function: Function, name: str, args: Sequence[Array], options: dict) -> Array:
    """Run a primitive's function on plain values. The result shares memory with nothing."""
    with Body(tracked=False) as block:
        out = function(*copies(args), **options)
        parts = [numeric(part) for part in (out if isinstance(out, tuple) else [out])]
    if any(part is None for part in parts):
        raise TypeError(
            f"{name} must return an array, a number or a tuple of them, but it returned a "
            f"{type(out).__name__} ({user_line()}).\nFor containers, use ad.primitive."
        )
    results = tuple(map(strong_copy, block.plain_results(parts, name, "operand")))
    return results if isinstance(out, tuple) else results[0]


def vector(result: Any, like: Array, name: str, is_cotangent: bool) -> Array:
    """What a rule returned for `like`. A cotangent may be a broadcast of it, and a tangent the reverse."""
    if result is None:
        return None
    what, shape = "cotangent" if is_cotangent else "tangent", space_of(like).shape
    if (value := numeric(result)) is None:
        raise TypeError(f"A {what} from the rule of {name} is a {type(result).__name__}, and not an array.")
    given = space_of(value).shape
    try:
        fits = np.broadcast_shapes(given, shape) == (given if is_cotangent else shape)
    except ValueError:
        fits = False
    if not fits:
        raise ValueError(f"The rule of {name} gives a {what} of shape {given} to a value of shape {shape}.")
    return strong_copy(settle(value))


def vectors(results: Any, likes: Sequence[Array], name: str, is_cotangent: bool) -> list[Array]:
    """`vector`, for a rule that returns one for each operand, or for each result."""
    if type(results) not in (tuple, list) or len(results) != len(likes):
        got = len(results) if type(results) in (tuple, list) else f"a single {type(results).__name__}"
        each = "a cotangent or None per operand" if is_cotangent else "a tangent or None per result"
        raise ValueError(
            f"The rule of {name} must return a tuple of {len(likes)}, {each}, but it returned {got}."
        )
    return [vector(result, like, name, is_cotangent) for result, like in zip(results, likes, strict=True)]
