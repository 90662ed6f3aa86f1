"""New large arrays, in the memory of those that have just died.

The C allocator gives large blocks back to the system, which clears them page by page when they are next
written to. That takes longer than most arithmetic does. So the latest blocks are kept, until the cycle
collector next runs. Every array holds the owner of its memory, so a block that only we hold is free.
"""

import ctypes
import sys
import weakref
from math import prod

import numpy as np

TEMPORARY, RESULT = 256 << 10, 32 << 20
"""The bytes from which an array is recycled. It does not own its memory then, and so cannot be resized.
A result of `jit` is therefore left alone up to the size at which glibc stops reusing memory."""

_MOST_BYTES, _MOST_SIZES, _MOST_ALIKE = 2 << 30, 32, 16
_STEP, _LINE = 16 << 10, 64  # sizes are rounded up, so that slices of one array can share; a cache line

Block = tuple[np.ndarray, int]
"""Bytes, and the offset of their first whole cache line."""


class _Pool:
    """Blocks by size, with the latest last. It is a cycle that nothing holds, for the collector to free."""

    def __init__(self) -> None:
        self.blocks: dict[int, list[Block]] = {}
        self.itself = self


def _holders(block: Block) -> int:
    return sys.getrefcount(block[0])


_ONLY_OURS = _holders((np.empty(0), 0))
_pool = weakref.ref(_Pool())


def keep_freed_memory(nbytes: int) -> None:
    """Let NumPy's own temporaries, up to about this much in all, be used again without faulting in anew.

    glibc keeps up to twice the largest block that has been freed, if that was under 32 MiB. This block is
    never touched, so it costs nothing.
    """
    if sys.platform == "linux":  # by the C library, since `tracemalloc` would count an array in full
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        libc.free(ctypes.c_void_p(libc.malloc(min(nbytes // 2, RESULT - (1 << 20)))))


keep_freed_memory(8 << 20)


def is_under_way() -> bool:
    """Whether memory is being kept. Only compiled code starts that, so a single gradient leaves nothing."""
    return _pool() is not None


def empty(shape: tuple[int, ...], dtype: np.dtype, smallest: int) -> np.ndarray:
    """`np.empty`, in recycled memory if it has at least `smallest` bytes."""
    global _pool
    needed = prod(shape) * dtype.itemsize
    if not smallest <= needed <= _MOST_BYTES // 2:
        return np.empty(shape, dtype)
    if (pool := _pool()) is None:
        _pool = weakref.ref(pool := _Pool())
    size = (needed + _LINE) // _STEP * _STEP + _STEP
    alike = pool.blocks.pop(size, [])  # out of other threads' reach, until the array holds its block
    for k in reversed(range(len(alike))):
        if _holders(alike[k]) == _ONLY_OURS and alike[k][0].flags.writeable:
            block = alike.pop(k)
            break
    else:
        for oldest in list(pool.blocks)[:-_MOST_SIZES]:
            pool.blocks.pop(oldest, None)
        kept = sum(length * len(blocks) for length, blocks in pool.blocks.copy().items())
        if kept + size * (1 + len(alike)) > _MOST_BYTES:
            pool.blocks, alike = {}, []
        memory = np.empty(size, np.uint8)
        block = memory, -memory.ctypes.data % _LINE
    array = np.ndarray(shape, dtype, *block)
    pool.blocks[size] = [*alike[1 - _MOST_ALIKE :], block]
    return array
