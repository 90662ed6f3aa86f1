"""The progenitor behind `vmap`: a Node looks like one item, and its value holds them all."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from autodiff.core.errors import Refusal, user_line
from autodiff.core.node import Node, layers, primal
from autodiff.core.primitive import Primitive, settle
from autodiff.core.progenitor import Bearing, Progenitor
from autodiff.core.spaces import Array, space, space_of
from autodiff.core.variable import Variable
from autodiff.primitives.batching import by_broadcasting
from autodiff.primitives.elementwise import imag, real, where
from autodiff.primitives.indexing import take
from autodiff.primitives.shapes import axes_of_a_copy, broadcast, cast, copy, reshape, stack, transpose

_NOWHERE = -2  # no thread: once the batch is over, its Nodes must not pass for their values


class BatchingError(Refusal, TypeError):
    """A function did something that must be the same for all items of a batch, and is not."""


class Batch(Progenitor):
    """Follows `size` items at once. They lie along the first axis of a Node's value."""

    differentiates = False

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def follow(self, items: Array, as_arrays: bool = False) -> Node:
        """Follow some items. If they have no axes they are scalars, unless `as_arrays` is set."""
        return Node(items, self, as_arrays, space(items.shape[1:], items.dtype))

    def items(self, value: Array) -> Array:
        """All the items of a settled value, whether they differ or not."""
        if isinstance(value, Node) and value.progenitor is self:
            return value.contents
        return settle(np.broadcast_to(value, (self.size, *space_of(value).shape)))

    def example(self, node: Node) -> Array:
        item = primal(node.contents)[0, ...] if self.size else node.space.zeros()
        return item if node.tag or item.ndim else item[()]

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        values, tags = self.unwrap(args)
        batched = [tag is not None for tag in tags]
        if primitive.inline and not any(x.progenitor.differentiates for arg in args for x in layers(arg)):
            with suppress(Exception):  # code that cannot take Nodes goes item by item
                results = primitive.function(*args, **options)
                for progenitor in {x.progenitor for arg in args for x in layers(arg)}:
                    progenitor.notice("a custom gradient", Bearing.LOST_RULE)
                return results
        is_ufunc = isinstance(primitive.function, np.ufunc) and primitive.function.signature is None
        rule = primitive.batch or (by_broadcasting if is_ufunc else None)
        try:
            out = rule(primitive, values, batched, options) if rule else NotImplemented
        except (IndexError, ValueError) as error:
            failure = error
        else:
            return self._join(out, primitive, args, options)
        self._one_by_one(primitive, args, options)  # an item's error names the axes that the user knows
        raise failure

    def _join(self, out: Array, primitive: Primitive, args: Sequence[Array], options: dict) -> Array:
        """The Nodes for what a rule returned."""
        if out is NotImplemented:
            return self._one_by_one(primitive, args, options)
        if type(out) is tuple:
            return tuple([self.follow(settle(part)) for part in out])
        return self.follow(settle(out), out.ndim == 1 and _gives_array(primitive, args[0], options))

    def _one_by_one(self, primitive: Primitive, args: Sequence[Array], options: dict) -> Array:
        def one(items: list[Array]) -> Sequence[Array]:
            if primitive.in_place:
                items[0] = copy(items[0][...])
            out = primitive(*items, **options)
            several.append(type(out) is tuple)
            return out if several[-1] else [out]

        several: list[bool] = []
        results = self.loop(one, args, primitive.name)
        return tuple(results) if several[0] else results[0]

    def loop(
        self, function: Callable[[list[Array]], Sequence[Array]], args: Sequence[Array], name: str
    ) -> list[Array]:
        """Call a function on each item of the arguments, and join its results, where None is zero."""
        values, tags = self.unwrap(args)

        def item(k: int) -> list[Array]:
            return [value if tag is None else take(value, index=(k,)) for value, tag in zip(values, tags)]

        if not self.size:  # a made-up item tells the shapes
            with np.errstate(all="ignore"):
                results = function([x if tag is None else x.space.ones() for x, tag in zip(args, tags)])
            return [None if x is None else self.follow(self.items(primal(x))) for x in results]
        joined = []
        for parts in zip(*[function(item(k)) for k in range(self.size)], strict=True):
            spaces = {space_of(part) for part in parts if part is not None}
            if len({each.shape for each in spaces}) > 1:
                raise BatchingError(
                    f"Under vmap, {name} gives results whose shapes differ between items ({user_line()}).\n"
                    "Keep the shape fixed, as np.where(mask, x, 0) does where x[mask] would not."
                )
            zeros = next((each.zeros() for each in spaces), None)
            filled = [zeros if x is None else x for x in parts]
            joined.append(self.follow(_stacked(filled)) if spaces else None)
        return joined

    def reveal(self, node: Node, request: str, lossless: bool) -> Array:
        if request in ("repr()", "str()"):
            return node.contents
        raise BatchingError(
            f"{request} needs one value, but under vmap there is one for each item ({user_line()}).\n"
            "Use np.where in place of a branch, NumPy's functions in place of math's, "
            "autodiff.numpy.take(table, i) to index a plain array, and autodiff.numpy.zeros or "
            "np.zeros_like(x) for arrays that you write to; or use a Python loop."
        )

    def stray(self) -> Exception:
        if self.thread != _NOWHERE:
            return super().stray()
        return BatchingError(
            f"A value that differs between the items of a vmap was used after it ended ({user_line()}).\n"
            "Return it from the mapped function, rather than storing it or writing it into an outer array."
        )

    def write(self, variable: Variable, value: Array) -> bool:
        if any(layer.progenitor is self for layer in layers(value)):
            raise BatchingError(
                f"A Variable holds one value, but under vmap it is assigned one per item ({user_line()}).\n"
                "Return the values, and assign their sum or mean afterwards."
            )
        return False

    def end(self, error: BaseException | None) -> None:
        super().end(error)
        self.thread = _NOWHERE


def _stacked(items: list[Array]) -> Array:
    """A batch whose items keep the order that the axes of the first have in memory."""
    axes = axes_of_a_copy(np.asarray(primal(items[0])))
    if axes == sorted(axes):
        return stack(*items)
    turned = stack(*[transpose(item, axes=tuple(axes)) for item in items])
    return transpose(turned, axes=(0, *[1 + axes.index(axis) for axis in range(len(axes))]))


def _gives_array(primitive: Primitive, first: Array, options: dict[str, Any]) -> bool:
    """Whether a result with no axes is a 0-d array, which can be written to, rather than a scalar."""
    if primitive is take:
        return ... in options["index"]
    if primitive in (reshape, transpose, copy, cast, real, imag):
        return type(primal(first)) is np.ndarray
    return primitive.in_place or primitive in (broadcast, where)


def innermost_batch(values: Sequence[Array]) -> Batch | None:
    """The innermost progenitor among settled values, if that is a Batch."""
    progenitors = [value.progenitor for value in values if isinstance(value, Node)]
    innermost = max(progenitors, key=lambda progenitor: progenitor.level, default=None)
    return innermost if isinstance(innermost, Batch) else None
