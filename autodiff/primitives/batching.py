"""Batching rules: how a primitive handles many items in one call.

A rule is ``rule(primitive, args, batched, options)``. The arguments that `batched` marks have one more
axis, in front, and so must the result. A rule may return NotImplemented to ask for a loop instead.
Most primitives need only name one of the rules here.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array, space_of

Flags = Sequence[bool]
BatchRule = Callable[[Primitive, Sequence[Array], Flags, dict[str, Any]], Array]


def item_ndim(arg: Array, is_batched: bool) -> int:
    return space_of(arg).ndim - is_batched


def batch_size(args: Sequence[Array], batched: Flags) -> int:
    return args[list(batched).index(True)].shape[0]


def padded(arg: Array, ndim: int) -> Array:
    """A batch whose items have been given leading axes of length 1, up to `ndim` axes."""
    missing = ndim + 1 - arg.ndim
    return arg.reshape((arg.shape[0], *(1,) * missing, *arg.shape[1:])) if missing > 0 else arg


def all_batched(args: Sequence[Array], batched: Flags) -> list[Array]:
    """The arguments, with those that are the same for every item repeated along the batch."""
    size = batch_size(args, batched)
    return [
        arg if flag else np.broadcast_to(arg, (size, *space_of(arg).shape))
        for arg, flag in zip(args, batched)
    ]


def by_broadcasting(primitive: Primitive, args: Sequence[Array], batched: Flags, options: dict) -> Array:
    """For a function that broadcasts its arguments, such as any elementwise one."""
    ndim = max(map(item_ndim, args, batched))
    return primitive(*[padded(arg, ndim) if flag else arg for arg, flag in zip(args, batched)], **options)


def by_stacking(primitive: Primitive, args: Sequence[Array], batched: Flags, options: dict) -> Array:
    """For a function of matrices, which takes any axes before their two for a stack."""
    if item_ndim(args[0], batched[0]) < 2:
        return NotImplemented  # the batch must not pass for a matrix's rows
    return by_broadcasting(primitive, all_batched(args, batched), [True] * len(args), options)


def by_shifting_axes(primitive: Primitive, args: Sequence[Array], batched: Flags, options: dict) -> Array:
    """For a function that says where it acts by the option `axis`, `axes` (an order) or `shape`."""
    lifted = dict(options)
    if "axis" in options:
        axis = options["axis"]
        lifted["axis"] = tuple([k + 1 for k in axis]) if type(axis) is tuple else axis + 1
    if "axes" in options:
        lifted["axes"] = (0, *[k + 1 for k in options["axes"]])
    if "shape" in options:
        lifted["shape"] = (batch_size(args, batched), *options["shape"])
    return primitive(*all_batched(args, batched), **lifted)


def along_axis(function: Callable[..., Array], items: Array, axis: Any, **options: Any) -> Array:
    """Apply to each item a function that takes `axis` as NumPy's do, where None means the flattened item."""
    size, *shape = items.shape
    if axis is None:
        out = function(items.reshape(size, math.prod(shape)), axis=1, **options)
        return out.reshape(size, *[1] * len(shape)) if options.get("keepdims") else out
    if not shape:  # NumPy's functions differ in which axes they grant a scalar
        return NotImplemented
    axes = [1 + normalize_axis_index(k, len(shape)) for k in (axis if type(axis) is tuple else [axis])]
    return function(items, axis=tuple(axes) if type(axis) is tuple else axes[0], **options)


def derived_for_linear(primitive: Primitive, args: Sequence[Array], batched: Flags, options: dict) -> Array:
    """A linear function that names its axes leaves the others alone. Of any other we know too little."""
    names_axes = not options.keys().isdisjoint(("axis", "axes", "shape"))
    return by_shifting_axes(primitive, args, batched, options) if names_axes else NotImplemented
