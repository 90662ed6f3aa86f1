"""A nest may write its result over an operand that it is the last to read, which spares the cache."""

from collections import Counter
from collections.abc import Sequence
from math import prod

from autodiff.compiler.operations import Buffer, Call, Statement

_SMALLEST = 1 << 15  # elements


class Overwrites:
    """Hears of each step in the order in which they run, and finds the buffers that can be one."""

    def __init__(self, uses: Counter[Buffer]) -> None:
        self.uses, self.left = uses, uses.copy()
        self.heirs: dict[Buffer, Buffer] = {}

    def skip(self, steps: Sequence[Statement | Call]) -> None:
        self.left.subtract([ref.buffer for step in steps for ref in step.refs])

    def search(self, nest: Sequence[Statement]) -> None:
        if not nest[0].shape or all(s.refs[0].buffer.size < _SMALLEST for s in nest):
            return self.skip(nest)
        targets = Counter(statement.refs[0].buffer for statement in nest)
        new = {
            buffer for buffer in targets if self.left[buffer] == self.uses[buffer] and targets[buffer] == 1
        }
        self.skip(nest)
        last, places = {}, {}  # type: ignore[var-annotated]
        for position, statement in enumerate(nest):
            for ref in statement.refs:
                last[ref.buffer] = position
                places.setdefault(ref.buffer, set()).add(ref[1:])
        spent = [b for b in last if not self.left[b] and b.data is None and b not in targets]
        for position, (_, mode, (ref, *_)) in enumerate(nest):
            target = ref.buffer
            if (
                mode != "="
                or target not in new
                or not self.left[target]
                or prod(ref.shape) != target.size
                or not all(ref.strides)
            ):
                continue
            for old in spent:
                is_alike = (old.size, old.dtype, places[old]) == (target.size, target.dtype, {ref[1:]})
                if is_alike and last[old] <= position and old not in self.heirs:
                    self.heirs[old] = target
                    break

    def homes(self) -> dict[Buffer, Buffer]:
        """For each buffer that is overwritten, the last of those that take over its memory."""
        homes: dict[Buffer, Buffer] = {}
        for old, new in reversed(self.heirs.items()):
            homes[old] = homes.get(new, new)
        return homes
