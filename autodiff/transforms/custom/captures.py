"""What a custom backward function captured, on which its own derivative depends."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from autodiff.core.containers import flatten
from autodiff.core.node import Node, primal
from autodiff.core.spaces import Array, space_of
from autodiff.core.variable import Variable
from autodiff.transforms.arguments import Function
from autodiff.transforms.custom.user_code import is_differentiated


def cells(function: Function) -> list[tuple[Any, Any]]:
    """The cells of a closure, each with its contents."""
    pairs = []
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # an empty cell
            pairs.append((cell, cell.cell_contents))
    return pairs


def replace_outputs(backward: Function, args: Any, computed: Any, official: Any) -> None:
    """Where `backward` captured an output, hand it the one that carries the custom rule."""
    inputs = {id(leaf) for leaf in flatten(args)[0]}
    for old, new in zip(flatten(computed)[0], flatten(official)[0], strict=True):
        if id(old) in inputs or not isinstance(new, Node):
            continue
        for cell, contents in cells(backward):
            if contents is old:
                cell.cell_contents = new
        if type(old) is type(new):  # moving the handle reaches defaults, containers and attributes too
            old.value, old.progenitor, old.tag = new.value, new.progenitor, new.tag
            if old.link is not None:
                old.link = None


def check_constants(backward: Function, operands: Sequence[Array], backward_at: Callable[..., Any]) -> None:
    """Refuse a captured value that is untracked, but that moves when the operands do.

    A bisection, say, reads its argument through comparisons alone. Whatever is computed from its result
    passes for a constant, and would add nothing to a second derivative. A true step function moves on
    one side at most.
    """
    held = list(_numbers(backward, set()))
    if all(map(is_differentiated, held)):
        return
    generator = np.random.default_rng(0)
    points = [primal(x) for x in operands]
    steps = [
        generator.uniform(5e-4, 1e-3, np.shape(x)).astype(x.dtype)[()] * (abs(x) + (x == 0))
        if is_differentiated(operand)
        else None
        for operand, x in zip(operands, points, strict=True)
    ]
    sides = [
        _numbers(backward_at([x if h is None else x + sign * h for x, h in zip(points, steps)]), set())
        for sign in (-1, 1)
    ]
    for value, below, above in zip(held, *sides, strict=False):
        if is_differentiated(value) or not np.shape(value) == np.shape(below) == np.shape(above):
            continue
        value = primal(value)
        if np.any((abs(value - primal(below)) > 0) & (abs(value - primal(above)) > 0)):
            raise RuntimeError(
                "its backward function captured a value that depends on the arguments, but has no "
                "derivative. Capture the output itself, and compute that value from it in that function"
            )


def _numbers(holder: Any, seen: set[int]) -> Iterator[Array]:
    """The real and complex values that an object holds, at any depth."""
    if isinstance(holder, (float, complex, np.generic, np.ndarray, Node)):
        if space_of(holder).inexact:
            yield holder
    elif id(holder) not in seen:
        seen.add(id(holder))
        for part in _parts(holder):
            yield from _numbers(part, seen)


def _parts(holder: Any) -> list[Any]:
    if isinstance(holder, FunctionType):
        defaults = (*(holder.__defaults__ or ()), *(holder.__kwdefaults__ or {}).values())
        return [*(contents for _, contents in cells(holder)), *defaults]
    if isinstance(holder, partial):
        return [holder.func, *holder.args, *holder.keywords.values()]
    if isinstance(holder, MethodType):
        return [holder.__func__, holder.__self__]
    if isinstance(holder, (dict, list, tuple)):
        return list(holder.values() if isinstance(holder, dict) else holder)
    if isinstance(holder, (type, ModuleType, Variable)):
        return []
    return list(getattr(holder, "__dict__", {}).values())
