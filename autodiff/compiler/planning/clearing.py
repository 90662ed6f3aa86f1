"""An array that a nest adds into is cleared by that nest, just ahead of its sums, which spares a pass."""

from collections.abc import Iterator, Sequence

from autodiff.compiler.operations import Ref, Statement
from autodiff.compiler.planning.nests import arranged, shifted_sums

_SHORTEST_ROW = 16
_MOST = 0.75  # of the buffer must be in the nest's way, since the rest is cleared in slow pieces


def cleared_within(fill: Statement, nest: Sequence[Statement]) -> tuple[list[Statement], Statement] | None:
    """In place of the filling of a whole buffer: statements to run before a nest, and one to put first in it.

    The nest is `arranged`. Its sum with the highest offset is the first to reach each of its elements.
    """
    buffer, number = fill.refs[0].buffer, fill.refs[1].select([])
    if fill.name != "copy" or not fill.refs[0].is_dense or fill.volume != buffer.size:
        return None
    users = {k: s for k, s in enumerate(nest) if any(ref.buffer is buffer for ref in s.refs)}
    if any(
        s.mode != "+=" or s.indexed == 0 or buffer in [r.buffer for r in s.refs[1:]] for s in users.values()
    ):
        return None
    targets = {k: s.refs[0] for k, s in users.items()}
    if len({ref.strides for ref in targets.values()}) != 1:
        return None
    shifts = shifted_sums([nest], range(len(nest)), nest)
    first = max([ref for k, ref in targets.items() if k not in shifts], key=lambda ref: ref.offset)
    spill = max(ref.offset for ref in targets.values()) - first.offset
    if first.shape[-1] < _SHORTEST_ROW or first.strides[-1] != 1 or first.footprint < _MOST * buffer.size:
        return None
    clearing, gaps = Statement.of("copy", first, number), list(_gaps(first))
    if any(gap.shape[-1] < spill for gap in gaps[:-2]) or arranged([clearing, *nest]) != [clearing, *nest]:
        return None
    return [Statement.of("copy", gap, number) for gap in gaps if 0 not in gap.shape], clearing


def _gaps(ref: Ref) -> Iterator[Ref]:
    """What a ref leaves out of its buffer: between its rows and planes, and then before and after it."""
    buffer, offset, shape, strides = ref
    extent = shape[-1]
    for axis in reversed(range(len(shape) - 1)):
        lengths = (*shape[:axis], shape[axis] - 1, strides[axis] - extent)
        yield Ref(buffer, offset + extent, lengths, (*strides[: axis + 1], 1))
        extent += strides[axis] * (shape[axis] - 1)
    yield Ref(buffer, 0, (offset,), (1,))
    yield Ref(buffer, offset + extent, (buffer.size - offset - extent,), (1,))
