"""From the NaNs and infinities of a result, back to the operation that made them, element by element."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.backward import written_out
from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array, Space, space_of
from autodiff.explain.anomaly.sites import Line, Site
from autodiff.primitives.elementwise import detach, logaddexp, logaddexp2, maximum, minimum, where
from autodiff.primitives.kinds import Elementwise, Linear, Multilinear

CONSTANT = "a constant"
_PROBES = 64  # how often a primitive is tried again in search of further culprits, once one is known
_serials = count()


@dataclass(eq=False, slots=True)
class Fault:
    """How a value that is not finite came about. Finite values have no Fault, so no history is kept of them.

    Attributes
    ----------
    line : the user's line that was running
    rule : whose derivative rule was running, if any
    role : for a value that no primitive made, what it is, such as "an argument"
    parents : the Fault of each operand, or None where it is finite
    part : which of several outputs this is
    """

    out: np.ndarray
    line: Line
    rule: Site | None = None
    role: str = ""
    primitive: Primitive | None = None
    operands: Sequence[Array] = ()
    options: dict[str, Any] = field(default_factory=dict)
    parents: Sequence["Fault | None"] = ()
    part: int | None = None
    serial: int = field(default_factory=_serials.__next__)

    @property
    def is_given(self) -> bool:
        """Whether it came from outside. A rule's own fault may show as a constant, if it read only those."""
        if self.role == CONSTANT and self.rule is not None:
            return any(not isinstance(x, Space) and faults(x).any() for x in self.rule.operands)
        return bool(self.role)


class Origin(NamedTuple):
    """An element of a Fault's output that owes its fault to no other, and the Fault that took it up."""

    step: Fault
    place: tuple[int, ...]
    user: Fault | None = None


def faults(value: Array) -> np.ndarray:
    return np.asarray(~np.isfinite(value))


def first_place(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(mask), mask.shape)))


def _through_elements(step: Fault, wanted: np.ndarray) -> tuple[list[Any], np.ndarray]:
    blamed = [wanted & faults(x) for x in step.operands]
    if step.primitive is where:
        chosen = np.asarray(step.operands[0], bool)
        blamed = [np.zeros_like(wanted), blamed[1] & chosen, blamed[2] & ~chosen]
    elif step.primitive in (maximum, minimum, logaddexp, logaddexp2):  # a losing infinity does no harm
        blamed = [mask & (np.isnan(x) | (x == step.out)) for mask, x in zip(blamed, step.operands)]
    own = wanted & ~np.any(blamed, axis=0)
    return [space_of(np.asarray(x, complex)).gather(m + 0j) != 0 for m, x in zip(blamed, step.operands)], own


def _through_sums(step: Fault, wanted: np.ndarray) -> list[Any]:
    """In a sum of products every term counts, so the transpose carries a NaN to all that matter."""
    assert step.primitive is not None
    tracked = tuple([parent is not None for parent in step.parents])
    ones = [space_of(x).ones() if space_of(x).inexact else x for x in step.operands]
    g = np.where(wanted, np.nan, 0).astype(step.out.dtype)
    if g.dtype.kind == "c":
        g.imag = g.real
    shares = step.primitive.vjp(g, step.out, ones, step.options, tracked)
    triples = zip(step.operands, step.parents, shares)
    return [parent and np.isnan(written_out(share, space_of(x))) & faults(x) for x, parent, share in triples]


def _by_trial(step: Fault, wanted: np.ndarray) -> list[Any]:
    """Put 1 in place of some faults, and see by halves which of the rest still spoil the output."""
    assert step.primitive is not None
    function, masks = step.primitive.function, [faults(x) for x in step.operands]
    edges = np.cumsum([mask.size for mask in masks])

    def split(group: Any) -> list[np.ndarray]:
        chosen = np.zeros(edges[-1], bool)
        chosen[group] = True
        return [part.reshape(mask.shape) for part, mask in zip(np.split(chosen, edges[:-1]), masks)]

    def spoiled(group: Any) -> np.ndarray:
        triples = zip(step.operands, masks, split(group))
        out = function(
            *[np.where(bad & ~kept, 1, x)[()] if bad.any() else x for x, bad, kept in triples], **step.options
        )
        return faults(out if step.part is None else out[step.part])

    wanted = wanted & ~spoiled([])
    groups = [np.flatnonzero(np.concatenate([mask.ravel() for mask in masks]))] if wanted.any() else []
    found: list[int] = []
    probes = 0
    while groups and probes < _PROBES:
        group = groups.pop()
        halves = np.array_split(group, 2)[::-1] if len(group) > 1 else []
        guilty = [half for half in halves if (spoiled(half) & wanted).any()]
        probes += len(halves) * bool(found)
        groups += guilty
        if not guilty:  # one element, or several that do it only together
            found += list(group)
    return split(found)


def _looks_elementwise(step: Fault) -> bool:
    """Whether each fault of the operands has stayed in its place."""
    given = [faults(x) for x, parent in zip(step.operands, step.parents) if parent]
    return all(mask.shape == step.out.shape and faults(step.out)[mask].all() for mask in given)


def _causes(step: Fault, wanted: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """For each operand, the faults that led to those wanted. Also those wanted that have no such cause."""
    primitive = step.primitive
    if primitive is None or not any(step.parents):
        return [], wanted
    if isinstance(primitive, Elementwise) or primitive is detach:
        return _through_elements(step, wanted)
    masks: list[Any] = [parent and faults(x) for parent, x in zip(step.parents, step.operands)]
    if primitive.opaque and _looks_elementwise(step):
        masks = [parent and mask & wanted for parent, mask in zip(step.parents, masks)]
        return masks, wanted & ~np.any([mask for mask in masks if mask is not None], axis=0)
    if not primitive.opaque:  # a user's code may have effects, so it never runs again
        try:
            masks = (_through_sums if isinstance(primitive, (Linear, Multilinear)) else _by_trial)(
                step, wanted
            )
        except (ArithmeticError, ValueError, TypeError):
            return masks, np.zeros_like(wanted)  # it refuses the stand-ins, so every fault stays a suspect
    return masks, np.zeros_like(wanted) if any(np.any(mask) for mask in masks) else wanted


def rank(origin: Origin) -> tuple[bool, int]:
    """Earliest first. But an infinity that was given is mostly meant, as a mask is, so it comes last."""
    step = origin.step
    return step.is_given and not np.isnan(step.out[origin.place]), step.serial


@np.errstate(all="ignore")
def trace_back(last: Fault, wanted: np.ndarray) -> tuple[Origin, Origin | None]:
    """The first origin of some faults in a Fault's output, and where infinities first became NaN."""
    pending: dict[Fault, tuple[np.ndarray, Fault | None]] = {last: (wanted, None)}
    queue, origins, turn = [(-last.serial, last)], [], None
    while queue:
        step = heapq.heappop(queue)[1]
        wanted, user = pending.pop(step)
        masks, own = _causes(step, wanted)
        if own.any():
            origins.append(Origin(step, first_place(own), user))
        inherits_nan = False
        for parent, mask in zip(step.parents, masks):
            if parent is not None and np.any(mask):
                if parent not in pending:
                    heapq.heappush(queue, (-parent.serial, parent))
                pending[parent] = np.asarray(mask | pending.get(parent, (False,))[0]), step
                inherits_nan |= bool(np.any(mask & np.isnan(parent.out)))
        if not (inherits_nan or own.any()) and np.any(made := wanted & np.isnan(step.out)):
            turn = Origin(step, first_place(made))
    return min(origins, key=rank), turn
