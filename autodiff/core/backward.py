"""The backward pass: walk a tape from its end, and hand each cotangent on to the parents.

This is the reference pass. It only calls rules, and rules are made of primitives, so when an outer
progenitor follows the values, it differentiates this very loop.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from autodiff.core.spaces import Array, Space
from autodiff.core.tape import Entry, Tape


class Update:
    """A cotangent that is mostly zero, as a function that adds it into a buffer and returns the buffer.

    If the rule for ``x[i]`` returned a whole array, a loop over `x` would take quadratic time.
    """

    __slots__ = ("add_into",)

    def __init__(self, add_into: Callable[[Array], Array]) -> None:
        self.add_into = add_into


def written_out(share: Array, space: Space) -> Array:
    """What a rule gave as the cotangent of an operand, as a whole array in that operand's space."""
    if type(share) is Update:
        return share.add_into(space.zeros())
    return space.zeros() if share is None else space.gather(share)


class Backward:
    """One backward pass over a tape. A slot with no cotangent yet stands for zero.

    Rules pass cotangents along without copying, so one array may stand in several slots. Only those
    in `owned` are certain to be shared with nothing, and only they are updated in place.
    """

    def __init__(self, tape: Tape, sources: Sequence[int]) -> None:
        self.tape = tape
        self.sources = sources
        self.found: dict[int, Array] = dict.fromkeys(sources)
        self.cotangents: dict[int, Array] = {}
        self.owned: set[int] = set()

    @np.errstate(all="ignore")  # a rule may pass through an infinity that the result never sees
    def run(self, seeds: Iterable[tuple[int, Array]], release: bool = False) -> list[Array]:
        """From the cotangents of some slots, find those of the sources: new arrays, or None for zero."""
        for slot, cotangent in seeds:
            self.add(slot, cotangent)
        self.walk(release)
        return [self.found[slot] for slot in self.sources]

    def walk(self, release: bool) -> None:
        for slot, entry in self.tape.unwind(release):
            self.step(slot, entry)

    def step(self, slot: int, entry: Entry) -> None:
        """Apply the chain rule to one entry. All that used its value has been seen by now."""
        primitive, cotangents = entry.primitive, self.cotangents
        if slot in self.found and slot in cotangents:
            # An owned input needs no copy, but anything else may still be handed on and changed.
            keep = primitive is None and slot in self.owned
            self.found[slot] = cotangents[slot] if keep else cotangents[slot].copy()
        if primitive is None:
            return
        if type(entry.space) is int:
            g = [cotangents.pop(slot + 1 + k, None) for k in range(entry.space)]
            if all(part is None for part in g):
                return
        elif slot not in cotangents:
            return
        else:
            g = self.buffer(slot, entry.space) if primitive.in_place else cotangents[slot]
            del cotangents[slot]

        shares = primitive.vjp(g, entry.out, entry.args, entry.options, entry.tracked)
        for parent, share in zip(entry.parents, shares):
            if parent is not None and share is not None:
                is_new = primitive.fresh_shares and share is not g and type(share) is np.ndarray
                self.add(parent, share, is_new or (primitive.in_place and share is shares[0]))

    def add(self, slot: int, share: Array, owned: bool = False) -> None:
        """Add to the cotangent of a slot. Where paths join, their contributions sum."""
        space, cotangents = self.tape.space(slot), self.cotangents
        if type(share) is Update:
            cotangents[slot] = share.add_into(self.buffer(slot, space))
            return
        if share.shape != space.shape or share.dtype != space.dtype:
            share, owned = space.gather(share), False
        total = cotangents.get(slot)
        if total is not None:
            if slot in self.owned and type(total) is type(share) is np.ndarray:
                total += share
                return
            if owned and type(total) is type(share) is np.ndarray:
                share += total
            else:
                share = total + share
            owned = type(share) is np.ndarray  # a sum of Nodes may share its tangent with a term
        cotangents[slot] = share
        if owned:
            self.owned.add(slot)
        else:
            self.owned.discard(slot)

    def buffer(self, slot: int, space: Space) -> Array:
        """The cotangent of a slot, as an array that may be changed in place."""
        if slot not in self.owned:
            total = self.cotangents.get(slot)
            self.cotangents[slot] = space.zeros() if total is None else total[...].copy()
            self.owned.add(slot)
        return self.cotangents[slot]
