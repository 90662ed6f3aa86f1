"""A journal: the steps of one differentiated call, which can be taken again without the user's function."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array, Space
from autodiff.primitives.shapes import copy

Key: TypeAlias = Hashable
"""The name of a value in a journal."""


class Site(NamedTuple):
    """An operation on a special point. Under `jit` and `vmap` it is one that may be.

    Attributes
    ----------
    kind : the `convention` of its `Kink`, or "singular", "spectral" or "program"
    mask : which of its elements are there
    place : the user's line, where an error might need it
    """

    kind: str
    mask: Array
    place: str = ""


class Branch(NamedTuple):
    """Truths that went to Python or chose elements, so that only one outcome was ever computed.

    Attributes
    ----------
    key, outcome : the truths, and how they fell
    place : the user's line. It is empty if the branch is known to lose nothing by itself, as in `max`.
    user : for a mask, the value that it picked. If no output depends on that, the mask does not matter.
    """

    key: Key
    outcome: Array
    place: str
    user: Key = None


class JournalStep(NamedTuple):
    """``results = primitive(*operands, **options)``. `args` and `out` are as recorded, or else Spaces."""

    primitive: Primitive
    operands: Sequence[Key]
    options: dict[str, Any]
    results: Sequence[Key]
    args: Sequence[Array]
    out: Array
    site: Site | None = None

    def __call__(
        self, values: Sequence[Array], primitive: Callable[..., Array] | None = None
    ) -> Sequence[Array]:
        """The results at other values, which stay as they are."""
        if self.primitive.in_place:
            values = [copy(values[0]), *values[1:]]
        return parts_of((primitive or self.primitive)(*values, **self.options))


def is_constant(key: Key) -> bool:
    """Whether `Journal.constant` gave this name."""
    return type(key) is tuple and key[0] == "constant"


def parts_of(out: Array) -> Sequence[Array]:
    return out if type(out) is tuple else (out,)


def before_write(target: Array) -> Array:
    """A copy of what is about to be written to. Most buffers hold zeros, which need no memory."""
    if target is None or type(target) is tuple:
        return target and tuple(map(before_write, target))
    if type(target) is np.ndarray and not target.any():
        return np.broadcast_to(np.zeros((), target.dtype), target.shape)
    return copy(target)


class Recalled(Primitive):
    """A call of the user's own code, which must not run again. Its last operands are the results it had."""

    differentiable = True

    def __init__(self, step: JournalStep) -> None:
        original, count = step.primitive, len(step.operands)
        super().__init__(lambda *operands, **options: operands[count:], original.name, register=False)
        self.original, self.count, self.several = original, count, type(step.out) is tuple
        self.args = None if any(isinstance(arg, Node) for arg in step.args) else step.args

    def _operands(self, args: Sequence[Array]) -> Sequence[Array]:
        """The very arrays of the first call if possible, by which a custom rule knows that call."""
        args = args[: self.count]
        return args if self.args is None or any(isinstance(arg, Node) for arg in args) else self.args

    def vjp(
        self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple[bool, ...]
    ) -> Sequence[Array]:
        if not any(tracked[: self.count]):
            return ()
        g, out = (g, out) if self.several else (g[0], out[0])
        return self.original.vjp(g, out, self._operands(args), options, tracked[: self.count])

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        if all(tangent is None for tangent in tangents[: self.count]):
            return [None] * len(out)
        found = self.original.jvp(
            tangents[: self.count], out if self.several else out[0], self._operands(args), options
        )
        return found if self.several else [found]


@dataclass
class Journal:
    """Steps that lead from given values to the outputs.

    Attributes
    ----------
    given : the inputs and the constants
    moving : the inputs, each with the one direction in which it is known to move, or None for any
    sources : the given values by which the derivative is wanted
    outputs : each with the value that it had
    """

    given: dict[Key, Array] = field(default_factory=dict)
    steps: list[JournalStep] = field(default_factory=list)
    moving: dict[Key, Array | None] = field(default_factory=dict)
    sources: list[Key] = field(default_factory=list)
    outputs: dict[Key, Array] = field(default_factory=dict)
    branches: list[Branch] = field(default_factory=list)

    def constant(self, value: Array) -> Key:
        key = "constant", len(self.given)
        self.given[key] = value
        return key

    def add(self, step: JournalStep) -> None:
        is_closed = step.primitive.opaque or hasattr(step.primitive, "unrolled")
        if is_closed and not isinstance(step.out, Space):
            results = [self.constant(part) for part in parts_of(step.out)]
            recalled = Recalled(step)
            step = step._replace(primitive=recalled, operands=[*step.operands, *results])
        self.steps.append(step)

    def tested_values(self) -> Callable[[JournalStep], frozenset]:
        """A function that names the varying operands of a step, alike for two reads of one element."""
        names: dict[Key, Hashable] = {key: key for key in self.moving}
        for step in self.steps:
            names.update(zip(step.results, step.results, strict=True))
            if step.primitive.name in ("take", "copy") and len(step.operands) == 1:
                source = names.get(step.operands[0])
                names[step.results[0]] = source if step.primitive is copy else (source, repr(step.options))
        return lambda step: frozenset(names[key] for key in step.operands if key in names)

    def pruned(self) -> "Journal":
        """Without the steps and the given values that no output and no branch depends on."""
        branches = [branch for branch in self.branches if branch.user is None]
        live, kept = {*self.outputs, *self.sources, *[branch.key for branch in branches]}, []
        if len(branches) < len(self.branches):
            used = {key for step in replace(self, branches=branches).pruned().steps for key in step.results}
            branches = [branch for branch in self.branches if branch.user is None or branch.user in used]
            live.update(branch.key for branch in branches)
        for step in reversed(self.steps):
            if not live.isdisjoint(step.results):
                if step.site and step.site.kind == "spectral" and not _uses_vectors(step, live):
                    step = step._replace(site=step.site._replace(kind="mean"))
                live.update(step.operands)
                kept.append(step)
        given = {key: value for key, value in self.given.items() if key in live}
        moving = {key: direction for key, direction in self.moving.items() if key in live}
        return replace(self, given=given, steps=kept[::-1], moving=moving, branches=branches)

    @np.errstate(all="ignore")  # the first run gave its warnings
    def replay(
        self,
        given: dict[Key, Any],
        apply: Callable[[JournalStep, list[Any]], Iterable[Any]] = JournalStep.__call__,
        wanted: Iterable[Key] = (),
    ) -> dict[Key, Any]:
        """Take each step by `apply`, on whatever stands for the values. Keep the outputs and the `wanted`."""
        last_reader: dict[Key, JournalStep | None] = {
            key: step for step in self.steps for key in step.operands
        }
        last_reader |= dict.fromkeys([*self.outputs, *wanted])
        known = dict(given)
        for step in self.steps:
            results = apply(step, [known[key] for key in step.operands])
            for key in step.operands:
                if last_reader[key] is step:
                    known.pop(key, None)
            known.update(zip(step.results, results, strict=True))
        return known


def _uses_vectors(step: JournalStep, live: set[Key]) -> bool:
    values = step.primitive.place  # type: ignore[attr-defined]
    return any(key in live for position, key in enumerate(step.results) if position != values)
