"""The batching rules of `take`, `put` and `add_at`.

NumPy puts the axes that index arrays make in their place if the arrays stand side by side, and first
otherwise. Adding a batch can change which, so these rules work out where each axis ends up.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.node import primal
from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array, space_of
from autodiff.primitives.batching import Flags, batch_size, item_ndim, padded
from autodiff.primitives.shapes import axes_of_a_copy, copy


def _lift(
    ndim: int, is_batched: bool, index: tuple, arrays: Sequence[Array], batched: Flags, size: int
) -> tuple[tuple, list[Array], list[int]] | None:
    """An index for the whole batch, its arrays, and the order that brings its result to (batch, *item).

    None if a mask differs between items, so that the results may differ in shape.
    """
    is_mask = [space_of(array).dtype.kind == "b" for array in arrays]
    if any(mask and flag for mask, flag in zip(is_mask, batched)):
        return None
    ranks = list(map(item_ndim, arrays, batched))
    picked = max([1 if mask else rank for mask, rank in zip(is_mask, ranks)], default=0)
    used = sum(rank if mask else 1 for mask, rank in zip(is_mask, ranks))
    used += sum(type(part) in (int, slice) for part in index)
    widths = [ndim - used if part is ... else int(part is None or type(part) is slice) for part in index]
    total = picked + sum(widths) + (0 if ... in index else ndim - used)
    advanced = [k for k, part in enumerate(index) if arrays and type(part) in (int, str)]
    is_apart = bool(advanced) and advanced[-1] - advanced[0] >= len(advanced)
    start = sum(widths[: advanced[0]]) if advanced and not is_apart else 0

    def batch_from(place: int) -> list[int]:
        return [place, *[axis for axis in range(total + 1) if axis != place]]

    if not any(batched):
        return (slice(None), *index), list(arrays), batch_from(picked if is_apart else 0)
    arrays = [padded(array, picked) if flag else array for array, flag in zip(arrays, batched)]
    if not is_batched:
        return index, arrays, batch_from(start)
    others = list(range(1 + picked, total + 1))
    order = [0, *others[:start], *range(1, 1 + picked), *others[start:]]
    return ("array", *index), [padded(np.arange(size), picked), *arrays], order


def _transposed(x: Array, order: Sequence[int]) -> Array:
    return x if list(order) == sorted(order) else x.transpose(order)


def _repeated(x: Array, size: int) -> Array:
    """A batch of copies, each with its axes in memory in the order of those of `x`."""
    order = [0, *[1 + axis for axis in axes_of_a_copy(np.asarray(primal(x)))]]
    turned = _transposed(np.broadcast_to(x, (size, *space_of(x).shape)), order)
    return _transposed(copy(turned, order="C"), np.argsort(order).tolist())


def batch_take(take: Primitive, args: Sequence[Array], batched: Flags, options: dict[str, Any]) -> Array:
    (x, *arrays), size = args, batch_size(args, batched)
    lifted = _lift(item_ndim(x, batched[0]), batched[0], options["index"], arrays, batched[1:], size)
    if lifted is None:
        return NotImplemented
    index, arrays, order = lifted
    return _transposed(take(x, *arrays, index=index), order)


def batch_write(write: Primitive, args: Sequence[Array], batched: Flags, options: dict[str, Any]) -> Array:
    (buffer, value, *arrays), size = args, batch_size(args, batched)
    lifted = _lift(item_ndim(buffer, batched[0]), True, options["index"], arrays, batched[2:], size)
    if lifted is None:
        return NotImplemented
    index, arrays, order = lifted
    if not batched[0]:
        buffer = _repeated(buffer, size)
    if batched[1] or space_of(value).ndim:
        value = value if batched[1] else value[None]
        # NumPy lets a value have extra leading axes of length 1.
        shape = ((1,) * len(order) + value.shape[1:])[value.ndim :]
        value = _transposed(value.reshape((value.shape[0], *shape)), np.argsort(order).tolist())
    return write(buffer, value, *arrays, **options | {"index": index})
