"""`vmap`: a function of one item, made into a function of a batch of them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.node import Node, layers, primal
from autodiff.core.primitive import settle
from autodiff.core.progenitor import active
from autodiff.core.spaces import Array, space_of
from autodiff.core.variable import Variable
from autodiff.numpy.containers import Structure, describe, flatten
from autodiff.numpy.layouts import axes_in_memory_order, reordering
from autodiff.numpy.views import inherit_layout, is_mapped, item_layout
from autodiff.primitives.batch import Batch, BatchingError, innermost_batch
from autodiff.primitives.shapes import copy
from autodiff.reflection.reach import Reach
from autodiff.reflection.side_effects import SideEffects
from autodiff.transforms.arguments import Function, derived, name_of
from autodiff.transforms.boundary import numeric, release
from autodiff.transforms.monitoring import RESULT, admitted, monitor, monitored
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
    items = np.moveaxis(value, axis, 0) if axis else value
    if space.ndim <= 2:
        return copy(items, order="C")
    for primitive, options in reordering([0, *[axis for axis in axes_in_memory_order(items) if axis]]):
        items = primitive(items, **options)
    return items


def _inherit_gaps(node: Node, argument: Any, axis: Any) -> None:
    """`inherit_layout` from the items of an argument, which may have gaps even where the whole has none."""
    if node.space.ndim and issubclass(type(argument), (np.ndarray, Node)) and argument.shape[axis]:
        whole = item_layout(argument) if isinstance(argument, Node) else argument
        inherit_layout(node, whole[(slice(None),) * (axis % whole.ndim) + (0,)])


class _ItemBatch(Batch):
    """The batch of a user's function. It notes what happens once here, but would in each turn of a loop."""

    def __init__(self, size: int, shared: Any) -> None:
        super().__init__(size)
        self._shared, self._effects = shared, _watch(shared)
        self.has_effects = self._effects.may_be_unseen
        self.has_stored = False  # values of its own, where the next item might have read them

    def write(self, variable: Variable, value: Array) -> bool:
        self.has_effects |= variable.state[0] is not None  # or else it is being made
        return super().write(variable, value)

    def loop(self, *args: Any) -> list[Array]:
        """What is done item by item anyway does not count."""
        self.note_effects()
        results = super().loop(*args)
        self._effects = _watch(self._shared)
        return results

    def note_effects(self) -> None:
        state = self._effects.state
        self.has_effects |= self._effects.has_drawn()
        if not state.has_changed():
            return
        if bindings := state.changed_bindings():  # a log or a counter that is never read does not count
            read = {(id(each.holder), each.key) for each in Reach(self._shared).bindings}
            bindings = [each for each in bindings if (id(each.holder), each.key) in read]
        changes = [binding.get() for binding in bindings]
        self.has_stored |= not all(_is_left_over(each.value) for each in bindings)
        changes += [state.reach.leaves[key] for key in state.changed_leaves()]
        # A value that differs between the items was stored for them all, and is an error to use later.
        is_stateful = not all(any(map(self._differs, flatten(change)[0])) for change in changes)
        self.has_effects |= is_stateful

    def _differs(self, leaf: Any) -> bool:
        return isinstance(leaf, Node) and any(x.progenitor is self for x in layers(settle(leaf)))


def _is_left_over(value: Any) -> bool:
    """Whether something holds what an earlier `vmap` left behind, so that the call cannot have used it."""
    found = [layer.progenitor for leaf in flatten(value)[0] for layer in layers(leaf)]
    return any(isinstance(each, Batch) and not each.is_open for each in found)


class _Pass:
    """One call of the function, for all the items in `stacks`.

    Attributes
    ----------
    leaves, structure : the result
    values : for each of those leaves, its settled value, or None if it is no number
    written : the final contents of the mapped arguments that were written to, by position
    """

    def __init__(self, call: Callable[[dict[int, Node]], Any], stacks: dict[int, Array], shared: Any) -> None:
        with _ItemBatch(len(next(iter(stacks.values()))), shared) as self.batch:
            items = {k: self.batch.follow(stack) for k, stack in stacks.items()}
            self.leaves, self.structure = flatten(call(items))
            self.values = [numeric(leaf) for leaf in self.leaves]
            self.written = {k: settle(x) for k, x in items.items() if getattr(x.link, "writes", 0)}
            self.batch.note_effects()


def _joined(passes: Sequence[_Pass], values: Sequence[Array]) -> Array:
    """The items of one value, along the first axis. Of several passes, each gives its first."""
    if len(passes) == 1:
        return passes[0].batch.items(values[0])
    return np.stack([each.batch.items(value)[0] for each, value in zip(passes, values, strict=True)])


def _output(passes: Sequence[_Pass], leaf: int, axis: int | None) -> Any:
    values = [each.values[leaf] for each in passes]
    if values[0] is None:
        return passes[0].leaves[leaf]
    if axis is not None:
        items = _joined(passes, values)
        axis = normalize_axis_index(axis, items.ndim, "out_axes")
        return copy(np.moveaxis(items, 0, axis) if axis else items, order="C")
    is_batched = isinstance(values[0], Node) and values[0].progenitor is passes[0].batch
    if is_batched or not all(np.array_equal(primal(values[0]), primal(x), True) for x in values[1:]):
        raise ValueError("out_axes is None for an output that differs between the items. Give it an axis.")
    return release(values[0])


def _write_back(argument: Any, contents: Array, f: Function) -> None:
    """Give a mapped argument what the function wrote to its items."""
    # `jit` could neither hold this write back nor repeat it. It answers the error by running eagerly.
    is_recorded = any(each.transparent and each is not monitor.get() for each in active())
    is_tracked = any(not layer.progenitor.transparent for layer in layers(contents))
    if type(argument) is np.ndarray and (is_recorded or is_tracked):
        raise LostDerivativeError(
            f"Under vmap, {name_of(f)} writes tracked values into a plain array that it is given "
            f"({user_line()}).\nWrite `x = x * w` for `x *= w`, or start with `x = x.copy()`."
        )
    argument[...] = contents


def _watch(shared: Any) -> SideEffects:
    return SideEffects.apart_from_data(Reach(shared, thorough=True))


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
    `f` runs once, so it cannot branch on a mapped value. If it draws random numbers or changes state that it
    reads, it runs for each item in turn instead.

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
        shared = [leaf for k, leaf in enumerate(leaves) if k not in stacks]

        def call(items: dict[int, Node]) -> Any:
            for k, node in items.items():
                _inherit_gaps(node, leaves[k], axes[k])
            result = f(*structure.unflatten([items.get(k, x) for k, x in enumerate(leaves)]), **kwargs)
            for leaf in leaves:
                if isinstance(leaf, Node) and innermost_batch([settle(leaf)]) is active()[-1]:
                    raise BatchingError(
                        f"Under vmap, {name_of(f)} writes a value for each item into an argument that they "
                        "share.\nWrite to a copy, or return the values and combine them afterwards."
                    )
            return result

        passes = [first := _Pass(call, stacks, (f, *shared, *kwargs.values()))]
        # With side effects, that pass was the first turn of a loop, and only its first item is right.
        for i in range(1, sizes[0]) if first.batch.has_effects else ():
            passes.append(_Pass(call, {k: settle(x[i : i + 1]) for k, x in stacks.items()}, None))
            if passes[-1].structure != first.structure:
                raise BatchingError(f"Under vmap, {name_of(f)} returns containers that differ between items.")
        if first.batch.has_stored and len(passes) < sizes[0]:
            # As in `total = total + x`, the next item may read what this one stored. That is an error.
            with _watch((f, *shared, *kwargs.values())).undone():
                _Pass(call, {k: copy(x[-1:]) for k, x in stacks.items()}, None)
        for k in {k for each in passes for k in each.written}:
            rows = [
                each.written[k] if k in each.written else settle(stacks[k][i])
                for i, each in enumerate(passes)
            ]
            _write_back(leaves[k], settle(np.moveaxis(_joined(passes, rows), 0, axes[k] or 0)), f)
        places = enumerate(_axes_of_leaves(out_axes, first.structure, "out_axes"))
        return first.structure.unflatten([_output(passes, leaf, axis) for leaf, axis in places])

    return Transformed(derived(mapped, f, "vmap"), vmap, f, in_axes, out_axes)


def refuse_batches(name: str, arguments: Any) -> None:
    """Refuse values that differ between items, on behalf of a function that reports on one call."""
    if any(map(is_mapped, flatten(arguments)[0])):
        raise BatchingError(
            f"{name} reports on one call, but under vmap there is one for each item ({user_line()}).\n"
            f"Call {name} on one item, or on the whole mapped function."
        )
