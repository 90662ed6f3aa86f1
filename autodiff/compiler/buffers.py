"""Buffer reuse: a place in one workspace for each buffer, shared by those that are never alive together."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from autodiff.compiler.operations import Buffer


def _rounded(size: int) -> int:
    """Bytes, rounded up so that arrays start on a cache line and sizes that are close can share."""
    if size <= 8:
        return 8
    step = max(64, 1 << (size.bit_length() - 4))
    return -(-size // step) * step


def reuse_buffers(
    moments: Sequence[Iterable[Buffer]], first: Collection[Buffer], last: Collection[Buffer]
) -> tuple[dict[Buffer, int], int]:
    """The byte offset of each buffer, and the size of the workspace.

    `moments` lists the buffers that are in use together, in order. Those in `first` are filled before
    the first moment, and those in `last` are read after the last.
    """
    moments = [first, *moments, last]
    ends = {buffer: now for now, buffers in enumerate(moments) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    free: dict[int, list[int]] = defaultdict(list)
    sizes: dict[Buffer, int] = {}
    top = 0
    for now, buffers in enumerate(moments):
        for buffer in buffers:
            if buffer not in offsets:
                size = sizes[buffer] = _rounded(buffer.size * buffer.dtype.itemsize)
                if free[size]:
                    offsets[buffer] = free[size].pop()  # the latest, which is likeliest to be in the cache
                else:
                    offsets[buffer] = top = top if size == 8 else -(-top // 64) * 64
                    top += size
        for buffer in buffers:
            if ends[buffer] == now and buffer in sizes:
                free[sizes.pop(buffer)].append(offsets[buffer])
    return offsets, top
