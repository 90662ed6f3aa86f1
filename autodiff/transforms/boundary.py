"""What crosses between the user's containers and the engine's arrays, in both directions."""

import sys
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

import numpy as np

from autodiff.core.errors import ConventionError, user_line
from autodiff.core.node import Node, primal
from autodiff.core.primitive import NUMBERS, settle
from autodiff.core.progenitor import active
from autodiff.core.semantics import in_force
from autodiff.core.snapshots import snapshot
from autodiff.core.spaces import Array, Space, space_of
from autodiff.numpy import labels, swallowed
from autodiff.numpy.containers import Structure, flatten, flatten_like, map_leaves
from autodiff.numpy.conversion import holds_nodes
from autodiff.numpy.floats import as_python_float
from autodiff.numpy.layouts import axes_in_memory_order, in_order
from autodiff.numpy.views import inherit_layout
from autodiff.primitives.conventions import current
from autodiff.primitives.shapes import cast

_FLOAT64 = np.dtype(np.float64)
_INTEGERS = frozenset(map(np.dtype, np.typecodes["AllInteger"]))


def numeric(leaf: Any) -> Array | None:
    """A leaf as a settled array or number, or None if it is neither."""
    if type(leaf) in NUMBERS or (type(leaf) is np.ndarray and leaf.dtype.kind in "biufc"):
        return leaf
    if isinstance(leaf, Node):
        return settle(leaf)
    if isinstance(leaf, (str, bytes, type)) or not (isinstance(leaf, Number) or hasattr(leaf, "__array__")):
        return None
    if getattr(getattr(leaf, "dtype", None), "kind", "O") not in "biufcO":
        return None
    return settle(leaf)


def as_input(leaf: Any) -> Array | None:
    """A leaf as a real or complex value that is ours to keep, or None if it has no derivative."""
    if type(leaf) is np.ndarray and leaf.dtype.kind == "f" and leaf.flags.forc:
        return snapshot(leaf)
    value = numeric(leaf)
    if value is None and (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(leaf):
        raise TypeError(
            f"A {type(leaf).__name__} cannot be the argument that is differentiated.\n"
            "Pass its .data and build the matrix inside, or move it to another argument."
        )
    if value is None or (space := space_of(value)).dtype.kind == "b":
        return None
    if not space.inexact:
        return cast(value, dtype=_FLOAT64)
    if not space.ndim and type(primal(value)) in (float, complex):
        return cast(value, dtype=space.dtype)
    return snapshot_of_argument(value)


def snapshot_of_argument(value: Array) -> Array:
    """A `snapshot` whose results lie in memory as those of the argument would."""
    if type(value) is np.ndarray and value.ndim > 1 and 0 in value.strides:
        # A plain copy would put the stretched axes innermost, and so would all that is computed from it.
        value = in_order(value, axes_in_memory_order(value))
    return snapshot(value)


def derivative_space(value: Array | None) -> Space | None:
    """The space of the derivatives of a numeric value: float64 for an integer, and None for a truth."""
    if value is None or (space := space_of(value)).dtype.kind == "b":
        return None
    return space if space.inexact else Space(space.shape, _FLOAT64)


def release(value: Any) -> Any:
    """A settled value as the user may have it: nothing of ours is reached by writing to it."""
    if type(value) is np.ndarray:
        return value.copy("K")
    if isinstance(value, Node) and value.progenitor.transparent and not active():
        return release(value.contents)  # only a monitor follows it, and no transform is left to watch
    return value.handle() if isinstance(value, Node) else value


def release_all(tree: Any) -> Any:
    """A container, with the Nodes of ended progenitors replaced by their values."""
    return map_tracked(lambda leaf: release(settle(leaf)), tree, variables=False)


def map_tracked(function: Callable[[Array], Array], tree: Any, variables: bool = True) -> Any:
    """A container, with a function applied to each tracked array in it. Labels stay as they are."""

    def on_leaf(leaf: Any) -> Any:
        if library := labels.adapter(type(leaf)):
            return library.map_arrays(function, leaf)
        is_ours = isinstance(leaf, Node) or ((variables or type(leaf) is np.ndarray) and holds_nodes([leaf]))
        return function(leaf) if is_ours else leaf

    return map_leaves(on_leaf, tree)


def standing_for(node: Array, leaf: Any) -> Array:
    """A new Node, as the user's function is to see it in place of a leaf."""
    if isinstance(node, Node) and (type(leaf) is int or getattr(leaf, "dtype", None) in _INTEGERS):
        swallowed.take_integers.add(node.progenitor)
    return as_python_float(node) if leaf.__class__ in (float, int) else inherit_layout(node, leaf)


def labelled_as(leaf: Any, value: Array) -> Any:
    """A value that stands for a leaf, with the labels of that leaf if it has any."""
    library = labels.adapter(type(leaf))
    return library.like(leaf, value) if library and np.shape(value) == leaf.shape else value


def aligned(vector: Any, leaf: Any) -> Any:
    """A tangent or cotangent with labels, in the order of the labels of its leaf."""
    library = labels.adapter(type(vector))
    if library is None or library is not labels.adapter(type(leaf)) or not hasattr(vector, "reindex_like"):
        return vector
    vector = vector.reindex_like(leaf)
    return vector.transpose(*leaf.dims) if hasattr(type(leaf), "dims") else vector


def conjugate(vector: Array) -> Array:
    """Between the engine's cotangents and the user's. See `autodiff.primitives`."""
    return np.conj(vector) if vector is not None and vector.dtype.kind == "c" else vector


def orientation() -> Callable[[Array], Array]:
    """`conjugate`, or what the complex convention of this block puts in its place."""
    if in_force() is None:
        return conjugate
    chosen = current().conventions
    if chosen.complex is None and chosen.strict:
        return _only_real
    return (lambda vector: vector) if chosen.complex == "conjugate" else conjugate


def _only_real(vector: Array) -> Array:
    if vector is not None and vector.dtype.kind == "c":
        raise ConventionError(
            f"A gradient or cotangent is complex ({user_line()}), so a convention would decide the sign "
            'of its imaginary part.\nChoose one with ad.conventions(complex="ascent") or "conjugate".'
        )
    return vector


def check_vector(vector: Any, space: Space, what: str) -> Array:
    """A tangent or cotangent from the user, as a settled value in `space`."""
    try:
        value = None if isinstance(vector, (dict, str)) else settle(vector)
    except (TypeError, ValueError):
        value = None
    if value is None or (given := space_of(value)).dtype.kind not in "biufc":
        raise ValueError(
            f"{what} must be an array of shape {space.shape}, but it is a {type(vector).__name__}."
        )
    if given.shape != space.shape:
        raise ValueError(f"{what} must have shape {space.shape}, but it has shape {given.shape}.")
    if given.dtype.kind == "c" and space.dtype.kind != "c":
        raise TypeError(f"{what} must be real, like the value that it belongs to, but it is complex.")
    if given.dtype != space.dtype or type(primal(value)) in (float, complex):
        return cast(value, dtype=space.dtype)
    return value.handle() if isinstance(value, Node) else value


class Leaves:
    """A container taken apart.

    Attributes
    ----------
    leaves : as the user gave them
    values : for each leaf, the array that the engine works on, or None
    spaces : for each leaf, the space of its derivatives, or None if it has none
    """

    def __init__(self, leaves: list[Any], structure: Structure, values: list[Array | None]) -> None:
        self.leaves, self.structure, self.values = leaves, structure, values
        self.spaces = [derivative_space(value) for value in values]

    @classmethod
    def of_input(cls, x: Any) -> "Leaves":
        """An argument to differentiate. Its values are copies, with integers as floats."""
        leaves, structure = flatten(x)
        inputs = cls(leaves, structure, [as_input(leaf) for leaf in leaves])
        if not any(inputs.spaces):
            raise TypeError(
                f"The argument to differentiate, of type {type(x).__name__}, has no number in it. Pass "
                "floats or arrays, alone or in tuples, lists, dicts or dataclasses, or change argnums."
            )
        return inputs

    @classmethod
    def of_output(cls, out: Any, name: str) -> "Leaves":
        """What the function called `name` returned."""
        leaves, structure = flatten(out)
        outputs = cls(leaves, structure, [numeric(leaf) for leaf in leaves])
        if out is None:
            raise TypeError(f"{name} returned None, which has no derivative. Is a return statement missing?")
        if leaves and all(value is None for value in outputs.values):
            raise TypeError(
                f"{name} returned a {type(out).__name__} with no number in it. Return floats or arrays, "
                "alone or in tuples, lists, dicts or dataclasses."
            )
        return outputs

    def rebuild(self, values: Sequence[Array | None]) -> Any:
        """The container, with new values where they are not None."""
        pairs = zip(self.leaves, values, strict=True)
        return self.structure.unflatten(
            [leaf if value is None else labelled_as(leaf, value) for leaf, value in pairs]
        )

    def argument(self, nodes: Sequence[Array | None]) -> Any:
        """`rebuild`, around the new Nodes that a function is to be given in place of the leaves."""
        return self.rebuild(list(map(standing_for, nodes, self.leaves)))

    def vectors(self, v: Any, what: str) -> list[Array | None]:
        """The leaves of a tangent or cotangent for this container, where None means ones."""
        parts = map(aligned, flatten_like(self.structure, v, what), self.leaves)
        pairs = zip(parts, self.spaces, strict=True)
        return [
            space and (space.ones() if part is None else check_vector(part, space, what))
            for part, space in pairs
        ]

    def derivative(self, vectors: Sequence[Array | None]) -> Any:
        """The container of these derivatives, with zeros made real, and scalars for scalars."""
        parts = []
        for vector, space, value in zip(vectors, self.spaces, self.values, strict=True):
            if space is not None:
                vector = space.zeros() if vector is None else vector
                bare = (
                    vector.contents if isinstance(vector, Node) and vector.progenitor.transparent else vector
                )
                if not space.ndim and type(bare) is np.ndarray and type(primal(value)) is not np.ndarray:
                    vector = vector[()]
            parts.append(vector)
        return self.structure.unflatten(parts)
