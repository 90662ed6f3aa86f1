"""The point of a check: which of a function's arguments move, and how the others are kept from harm."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core.containers import flatten, map_leaves
from autodiff.core.node import Node
from autodiff.core.variable import Variable
from autodiff.numpy.conversion import reveal
from autodiff.transforms.arguments import parameter_names
from autodiff.transforms.boundary import Leaves, release
from autodiff.verify.coordinates import Coordinates


class Point:
    """The arguments of a check.

    Attributes
    ----------
    moved : the positions of the arguments that move
    held : the leaves of those arguments that do not, by their place among all the leaves
    inputs : the coordinates of the tuple of those arguments
    """

    def __init__(self, f: Callable[..., Any], args: Sequence[Any], first_only: bool) -> None:
        self.args = [map_leaves(_contents, arg) for arg in args]
        plain = [map_leaves(_from_tensor, arg) for arg in self.args[: 1 if first_only else None]]
        inexact = [k for k, arg in enumerate(plain) if any(map(_is_inexact, flatten(arg)[0]))]
        self.moved = inexact or list(range(len(plain)))
        try:
            leaves = Leaves.of_input(tuple(plain[k] for k in self.moved))
        except TypeError as error:
            if inexact:
                raise
            kinds = ", ".join(type(arg).__name__ for arg in plain)
            raise TypeError(
                f"The point to check at ({kinds}) has no number that can be moved. "
                "Pass floats or dense arrays, alone or in tuples, lists, dicts or dataclasses."
            ) from error
        # Beside real numbers, an integer is more likely a count or an index than a point. The engine would
        # read it as a float, so it is given None in the place of every leaf that is held.
        self.held: dict[int, Any] = {}
        for k, leaf in enumerate(leaves.leaves):
            if not leaves.spaces[k] or (inexact and not first_only and not _is_inexact(leaf)):
                self.held[k] = leaf
                leaves.leaves[k] = leaves.values[k] = leaves.spaces[k] = None
        names = parameter_names(f)
        self.inputs = Coordinates(leaves, [names[k] if k < len(names) else f"args[{k}]" for k in self.moved])

    def bind(self, function: Callable[..., Any]) -> Callable[[Any], Any]:
        """`function` as one of the tuple of the moved arguments. Each call gets arrays of its own."""
        args, moved, held = self.args, self.moved, self.held

        def call(chosen: Sequence[Any]) -> Any:
            if held:
                leaves, structure = flatten(chosen)
                chosen = structure.unflatten([held.get(k, leaf) for k, leaf in enumerate(leaves)])
            given = dict(zip(moved, chosen, strict=True))
            out = function(*[map_leaves(_copy, given.get(k, arg)) for k, arg in enumerate(args)])
            return map_leaves(_from_tensor, out)

        return call


def _is_inexact(leaf: Any) -> bool:
    kind = getattr(getattr(leaf, "dtype", None), "kind", "")
    return isinstance(leaf, (float, complex)) or kind in ("f", "c")


def _contents(leaf: Any) -> Any:
    if isinstance(leaf, Node):
        return reveal(leaf, "check_grads")
    return leaf.value[()] if isinstance(leaf, Variable) else leaf


def _is_tensor(leaf: Any) -> bool:
    return not isinstance(leaf, (Node, Variable, type)) and hasattr(leaf, "resolve_conj")


def _from_tensor(leaf: Any) -> Any:
    """NumPy cannot read a PyTorch tensor that is on a graph, on another device or lazily conjugated."""
    return leaf.numpy(force=True) if _is_tensor(leaf) else leaf


def _copy(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return leaf.copy("K")
    return leaf.clone() if _is_tensor(leaf) else release(leaf)
