"""The point of a check: which of a function's arguments move, and how the others are kept from harm."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.core.spaces import space_of
from autodiff.core.variable import Variable
from autodiff.numpy import labels
from autodiff.numpy.containers import flatten, map_leaves
from autodiff.numpy.conversion import reveal
from autodiff.transforms.arguments import Function, parameter_names
from autodiff.transforms.boundary import Leaves, numeric, release
from autodiff.verify.coordinates import Coordinates
from autodiff.verify.tensors import copy_of, is_tensor, maker_like, to_numpy


class Point:
    """The arguments of a check. Those at `positions` move, or else all with real or complex numbers.

    A black box is given tensors where the point has them. The engine needs arrays.

    Attributes
    ----------
    moved : the positions of the arguments that move
    held : the leaves of those arguments that do not, by their place among all the leaves
    inputs : the coordinates of the tuple of those arguments
    """

    def __init__(
        self, f: Function, args: Sequence[Any], positions: Sequence[int] | None, is_black_box: bool
    ) -> None:
        self.args = [map_leaves(_contents, arg) for arg in args]
        plain = {k: map_leaves(to_numpy, self.args[k]) for k in positions or range(len(args))}
        inexact = [k for k, arg in plain.items() if any(map(_is_inexact, flatten(arg)[0]))]
        self.moved = list(positions or inexact or plain)
        try:
            leaves = Leaves.of_input(tuple(plain[k] for k in self.moved))
        except TypeError as error:
            if inexact:
                raise
            kinds = ", ".join(type(arg).__name__ for arg in plain.values())
            raise TypeError(
                f"The point to check at ({kinds}) has no number that can be moved. "
                "Pass floats or dense arrays, alone or in tuples, lists, dicts or dataclasses."
            ) from error
        # Beside real numbers, an integer is more likely a count or an index than a point. The engine would
        # read it as a float, so it is given None in the place of every leaf that is held.
        self.held: dict[int, Any] = {}
        for k, leaf in enumerate(leaves.leaves):
            if not leaves.spaces[k] or (inexact and not positions and not _is_inexact(leaf)):
                self.held[k] = leaf
                leaves.leaves[k] = leaves.values[k] = leaves.spaces[k] = None
        names = parameter_names(f)
        self.inputs = Coordinates(leaves, [names[k] if k < len(names) else f"args[{k}]" for k in self.moved])
        originals = flatten(tuple(self.args[k] for k in self.moved))[0]
        self.has_tensors = any(map(is_tensor, originals))
        self._makers = [maker_like(leaf) if is_black_box else None for leaf in originals]
        self._vector_maker = next(
            filter(None, [maker_like(leaf, with_graph=False) for leaf in originals]), None
        )
        self.held |= {k: originals[k] for k in self.held if is_black_box}

    def bind(self, function: Function) -> Function:
        """`function` as one of the tuple of the moved arguments. Each call gets arrays of its own."""
        args, moved, held, makers = self.args, self.moved, self.held, self._makers

        def restored(k: int, leaf: Any) -> Any:
            return _copy(held[k]) if k in held else (makers[k] or _copy)(leaf)

        def call(chosen: Sequence[Any], *before: Any) -> Any:
            leaves, structure = flatten(chosen)
            given = dict(
                zip(moved, structure.unflatten(list(map(restored, range(len(leaves)), leaves))), strict=True)
            )
            own = [given[k] if k in given else map_leaves(_copy, arg) for k, arg in enumerate(args)]
            return map_leaves(to_numpy, function(*before, *own))

        return call

    def bind_product(self, function: Function) -> Callable[[Any, Any], Any]:
        """The same for a function that takes a vector first, which is a tensor if the point is."""
        call, make = self.bind(function), self._vector_maker
        if make is None:
            return lambda v, chosen: call(chosen, v)
        return lambda v, chosen: call(
            chosen, map_leaves(lambda part: part if part is None else make(part), v)
        )


def _is_inexact(leaf: Any) -> bool:
    value = numeric(leaf)
    return value is not None and space_of(value).inexact


def _contents(leaf: Any) -> Any:
    if isinstance(leaf, Node):
        return reveal(leaf, "check_grads")
    return leaf.value[()] if isinstance(leaf, Variable) else leaf


def _copy(leaf: Any) -> Any:
    if issubclass(type(leaf), np.ndarray):
        return leaf.copy("K")
    if labels.adapter(type(leaf)):
        return deepcopy(leaf)
    return copy_of(leaf) if is_tensor(leaf) else release(leaf)
