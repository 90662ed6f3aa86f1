"""A gradient that a tape gives inside its own block, as one more operation on that tape.

A backward pass is a function of the values that the tape kept. The operation takes those as its operands,
and its rule runs the pass again under a new tape. So the gradient is found as quickly as ever, and the
second pass runs only if it is differentiated.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy

from autodiff.core.backward import Backward
from autodiff.core.errors import LostDerivativeError
from autodiff.core.node import Node, layers
from autodiff.core.primitive import Primitive, settle
from autodiff.core.snapshots import snapshot
from autodiff.core.spaces import Array, Space
from autodiff.core.tape import Entry, Tape
from autodiff.primitives.barrier import barrier
from autodiff.primitives.kinds import General

Pass = Callable[[Tape, Sequence[Array]], Sequence[Array]]
"""From a tape and some cotangents, a list of derivatives. None is zero."""

_TOO_DEEP = (
    "This tape gave a gradient inside a transform that began in its block, and cannot differentiate it. "
    "Open an inner tape within that transform."
)
_HIDDEN = (
    "This tape's own gradient went through a {}, so the same tape cannot differentiate it. "
    "Take the first gradient from an inner tape, and the second from an outer one."
)


class _Excerpt(Tape):
    """The entries of a tape that lead to some slots, last first.

    Attributes
    ----------
    kept : by its slot, each tracked value that their rules read
    """

    def __init__(self, tape: Tape, targets: Iterable[int]) -> None:
        super().__init__()
        self.steps: list[tuple[int, Entry]] = []
        self.spaces: dict[int, Space] = {}
        self.kept: dict[int, Array] = {}
        reached: set[int | None] = set(targets)
        for slot, entry in tape.unwind():
            outputs = _outputs(slot, entry)
            if slot in reached or not reached.isdisjoint(place for place, _ in outputs):
                reached.update(entry.parents)
                self.steps.append((slot, entry))
                self.spaces[slot] = entry.space
                for place, value in (*zip(entry.parents, entry.args), *outputs):
                    if place is not None and type(value) is not Space and value is not None:
                        self.kept[place] = value
        self.kept = {slot: value for slot, value in self.kept.items() if tape.space(slot).inexact}

    def space(self, slot: int) -> Space:
        return self.spaces[slot]

    def holding(self, values: Sequence[Array]) -> "_Excerpt":
        """The same entries, with other values in place of those that were kept."""
        for _, entry in self.steps:
            if entry.primitive and entry.primitive.opaque and _hides_values(entry.primitive, entry):
                raise LostDerivativeError(_HIDDEN.format(entry.primitive.name))
        other = copy(self)
        other.kept = dict(zip(self.kept, values, strict=True))
        return other

    def unwind(self, release: bool = False) -> Iterator[tuple[int, Entry]]:
        def now(slot: int | None, value: Array) -> Array:
            return value if type(value) is Space or slot is None else snapshot(self.kept.get(slot, value))

        for slot, entry in self.steps:
            entry = copy(entry)
            entry.args = list(map(now, entry.parents, entry.args))
            if entry.primitive is not None:
                outputs = [now(*pair) for pair in _outputs(slot, entry)]
                entry.out = tuple(outputs) if type(entry.space) is int else outputs[0]
            yield slot, entry


def _hides_values(primitive: Primitive, entry: Entry) -> bool:
    """Whether a rule works from values that its entry does not hold, as a checkpoint's does."""
    keeps_out, keeps = primitive.needs(entry.tracked)
    needed = [x for kept, x in zip(keeps, entry.args) if kept] + [
        x for _, x in _outputs(0, entry) if keeps_out
    ]
    return Space in map(type, needed)


def _outputs(slot: int, entry: Entry) -> list[tuple[int, Array]]:
    return list(enumerate(entry.out, slot + 1)) if type(entry.space) is int else [(slot, entry.out)]


class _OwnGradient(General):
    opaque = True  # it runs the rules of all that was recorded, which may be the user's

    def __init__(self, run: Callable[..., tuple[Array, ...]]) -> None:
        def vjp(g: Sequence[Array], out: Array, *operands: Array) -> list[Array]:
            with Tape() as inner:
                nodes = [inner.follow(settle(operand)) for operand in operands]
                slots = inner.unwrap([settle(result) for result in run(*nodes)])[1]
            seeds = [(slot, part) for slot, part in zip(slots, g) if slot is not None and part is not None]
            return Backward(inner, [node.tag for node in nodes]).run(seeds)

        super().__init__(run, vjp=vjp, name="gradient")


def recorded(
    tape: Tape, targets: Sequence[int], cotangents: Sequence[Array], found: Sequence[Array], again: Pass
) -> list[Array]:
    """Put on a tape the derivatives that a pass from its `targets` has `found`, and `again` would find."""
    places = [k for k, derivative in enumerate(found) if derivative is not None]
    if not places:
        return list(found)
    if any(layer.progenitor.level > tape.level for k in places for layer in layers(found[k])):
        origin = Node(tape.space(targets[0]).zeros(), tape, targets[0], tape.space(targets[0]))
        return [None if x is None else barrier(x, origin, reason=_TOO_DEEP) for x in found]
    excerpt = _Excerpt(tape, targets)
    values, slots = tape.unwrap([None if g is None else settle(g) for g in cotangents])
    moving = [k for k, slot in enumerate(slots) if slot is not None]

    def run(*operands: Array) -> tuple[Array, ...]:
        given = dict(zip(moving, operands[len(excerpt.kept) :]))
        seeds = [given.get(k, value) for k, value in enumerate(values)]
        results = again(excerpt.holding(operands[: len(excerpt.kept)]), seeds)
        return tuple(results[k] for k in places)

    values = list(map(snapshot, values))
    parents = [*excerpt.kept, *[slots[k] for k in moving]]
    operands = [*excerpt.kept.values(), *[values[k] for k in moving]]
    out = tuple(settle(found[k]) for k in places)
    tape.record(None, Entry(len(out), _OwnGradient(run), parents, (True,) * len(parents), operands, {}, out))
    followed = dict(zip(places, [tape.follow(part) for part in out]))
    return [followed.get(k) for k in range(len(found))]
