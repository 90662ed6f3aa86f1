"""`vmap`: a function of one item, made into a function of a batch of them."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.core.containers import Structure, describe, flatten
from autodiff.core.errors import user_line
from autodiff.core.node import Node, layers
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array, space_of
from autodiff.numpy.layouts import axes_in_memory_order, reordering
from autodiff.primitives.batch import Batch, BatchingError, innermost_batch
from autodiff.primitives.shapes import copy
from autodiff.transforms.arguments import Function, derived, name_of
from autodiff.transforms.boundary import numeric, release
from autodiff.transforms.monitoring import RESULT, admitted, monitored
from autodiff.transforms.transformed import Transformed


def _axes_of_leaves(axes: Any, structure: Structure, what: str) -> list[int | None]:
    """One axis for each leaf, where an int or None in `axes` stands for a whole branch."""
    if axes is None or (isinstance(axes, (int, np.integer)) and not isinstance(axes, bool)):
        return [None if axes is None else int(axes)] * structure.num_leaves
    try:
        if structure.type in (list, tuple) and type(axes) in (list, tuple):
            axes = structure.type(axes)
        flatten(axes)
        branches = structure.one_level().flatten_up_to(axes)
    except (AttributeError, TypeError, ValueError):
        raise ValueError(
            f"{what} must be an int, None, or a container of them that matches {describe(structure)}, "
            f"but it has {axes!r} there."
        ) from None
    pairs = zip(branches, structure.children(), strict=True)
    return [axis for branch, child in pairs for axis in _axes_of_leaves(branch, child, what)]


def _to_front(leaf: Any, axis: int | None) -> Array | None:
    """The items of an argument along the first axis, or None if it is not mapped."""
    if axis is None:
        return None
    if (value := numeric(leaf)) is None:
        if isinstance(getattr(leaf, "shape", None), tuple):
            raise ValueError(
                f"vmap maps over dense arrays of numbers, but was given a {type(leaf).__name__} that is not "
                "one.\nConvert it, or give None in in_axes if it is the same for every item."
            )
        return None
    space = space_of(value)
    if not -space.ndim <= axis < space.ndim:
        raise ValueError(
            f"vmap cannot map over axis {axis} of an argument of shape {space.shape}.\n"
            "Give None in in_axes for an argument that is the same for every item."
        )
    # The function may be recorded, and must see each item laid out as an array of its own would be.
    # It keeps the order of its axes in memory, which decides whether a reshape is a view.
    items = np.moveaxis(value, axis, 0)
    order = [0, *[axis for axis in axes_in_memory_order(items) if axis]] if space.ndim > 2 else [0]
    for primitive, options in reordering(order):
        items = primitive(items, **options)
    return items


def _from_front(batch: Batch, value: Array, axis: int | None) -> Array:
    is_batched = isinstance(value, Node) and value.progenitor is batch
    if axis is None:
        if is_batched:
            raise ValueError(
                "out_axes is None for an output that differs between the items. Give it an axis."
            )
        return release(value)
    items = batch.items(value)
    return copy(np.moveaxis(items, 0, normalize_axis_index(axis, items.ndim, "out_axes")), order="C")


def vmap(f: Function, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """Map a function over an axis of its arguments, with one pass through its code for all the items.

    Parameters
    ----------
    f : callable
    in_axes : int, None, or a tuple with one entry per positional argument
        The axis to map over, or None for what is the same for every item. An entry may be a container
        like its argument. Keyword arguments are never mapped.
    out_axes : int, None, or a container like the output
        Where the axis of the items goes in each output.

    Notes
    -----
    `f` runs once, so it cannot branch on a mapped value, and a random number that it draws is the same
    for every item. Its writes to a mapped argument do not reach the caller's array.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> loss = lambda w, x: (w @ x) ** 2
    >>> ad.vmap(ad.grad(loss), in_axes=(None, 0))(np.array([1.0, 2.0]), np.eye(2))
    array([[2., 0.],
           [0., 4.]])
    """

    @monitored(RESULT)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten(args)
        axes = _axes_of_leaves(in_axes, structure, "in_axes")
        stacks = {k: items for k, items in enumerate(map(_to_front, leaves, axes)) if items is not None}
        sizes = [items.shape[0] for items in stacks.values()]
        if len(set(sizes)) != 1:
            found = f"batch sizes that differ: {sizes}" if sizes else "no array to map over"
            raise ValueError(f"vmap({name_of(f)}) was given {found}. Check the arguments against in_axes.")

        stacks = dict(zip(stacks, admitted([settle(x) for x in stacks.values()], "an argument"), strict=True))
        with Batch(sizes[0]) as batch:
            items = [batch.follow(stacks[k]) if k in stacks else x for k, x in enumerate(leaves)]
            results, structure = flatten(f(*structure.unflatten(items), **kwargs))
            values = [numeric(result) for result in results]
            if any(isinstance(leaf, Node) and innermost_batch([settle(leaf)]) is batch for leaf in leaves):
                raise BatchingError(
                    f"Under vmap, {name_of(f)} writes a value for each item into an argument that they "
                    "share.\nWrite to a copy, or return the values and combine them afterwards."
                )
        triples = zip(results, values, _axes_of_leaves(out_axes, structure, "out_axes"), strict=True)
        return structure.unflatten(
            [leaf if value is None else _from_front(batch, value, axis) for leaf, value, axis in triples]
        )

    return Transformed(derived(mapped, f, "vmap"), vmap, f, in_axes, out_axes)


def refuse_batches(name: str, arguments: Any) -> None:
    """Refuse values that differ between items, on behalf of a function that reports on one call."""
    if any(isinstance(x.progenitor, Batch) for leaf in flatten(arguments)[0] for x in layers(leaf)):
        raise BatchingError(
            f"{name} reports on one call, but under vmap there is one for each item ({user_line()}).\n"
            f"Call {name} on one item, or on the whole mapped function."
        )
