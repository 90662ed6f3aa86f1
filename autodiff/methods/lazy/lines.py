"""The rows of a lazy matrix, or its columns: computed in stacks when first needed, and kept."""

from collections.abc import Callable, Iterator

import numpy as np

from autodiff.core.primitive import settle
from autodiff.core.spaces import Array
from autodiff.methods.lazy.indices import Positions, as_array
from autodiff.primitives.shapes import concatenate

Compute = Callable[[np.ndarray], Iterator[Array]]
"""From the numbers of some lines to those lines, in order, in stacks of shape ``(lines, items, length)``."""

_MOST_BYTES = 1 << 28


class Lines:
    """A cache of lines. When it is full it starts again, so a walk over a huge matrix has bounded memory."""

    def __init__(self) -> None:
        self._kept: dict[int, tuple[Array, int]] = {}  # the stack that each line is in, and its place there
        self._bytes = 0

    def count_missing(self, numbers: Positions) -> int:
        kept = self._kept
        if not isinstance(numbers, range):
            return len(set(numbers.tolist()).difference(kept))
        if len(numbers) < len(kept):
            return sum(number not in kept for number in numbers)
        return len(numbers) - sum(number in numbers for number in list(kept))

    def block(
        self, compute: Compute, items: Positions, lines: Positions, across: Positions, paired: bool
    ) -> Array:
        """A new array of shape ``(lines, items, across)``. If `paired`, a line has one position across."""
        items, order, parts = as_array(items), [], []
        for wanted, stack, places in self._find(compute, as_array(lines)):
            if isinstance(across, range) and not paired:
                stop = None if across.stop < 0 else across.stop
                parts.append(stack[places[:, None], items, across.start : stop : across.step])
            else:
                positions = as_array(across)[wanted, None, None] if paired else across
                parts.append(stack[places[:, None, None], items[:, None], positions])
            order.append(wanted)
        block = parts[0] if len(parts) == 1 else concatenate(*parts, axis=0)
        parts.clear()
        found = np.concatenate(order)
        return block if (found[:-1] < found[1:]).all() else block[np.argsort(found)]

    def _find(self, compute: Compute, numbers: np.ndarray) -> Iterator[tuple[np.ndarray, Array, np.ndarray]]:
        """For each stack that is needed: which of `numbers` it has, the stack, and their places in it."""
        known: dict[int, tuple[Array, list[int], list[int]]] = {}
        missing = []
        for k, number in enumerate(numbers.tolist()):
            if (kept := self._kept.get(number)) is None:
                missing.append(k)
                continue
            _, wanted, places = known.setdefault(id(kept[0]), (kept[0], [], []))
            wanted.append(k)
            places.append(kept[1])
        for stack, wanted, places in known.values():
            yield np.array(wanted), settle(stack), np.array(places)
        if not missing:
            return

        new, ranks = np.unique(numbers[missing], return_inverse=True)
        order = np.argsort(ranks)
        ranks, owners, start = ranks[order], np.array(missing)[order], 0
        for stack in compute(new):
            stop = start + stack.shape[0]
            self._keep(new[start:stop], stack)
            within = slice(*np.searchsorted(ranks, [start, stop]))
            yield owners[within], stack, ranks[within] - start
            start = stop

    def _keep(self, numbers: np.ndarray, stack: Array) -> None:
        size = stack.size * stack.dtype.itemsize
        if self._bytes + size > _MOST_BYTES:
            self._kept, self._bytes = {}, 0
        self._bytes += size
        self._kept.update({number: (stack, place) for place, number in enumerate(numbers.tolist())})
