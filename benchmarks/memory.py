"""How much memory one call needs at its peak, beyond what the process already holds."""

import ctypes
import gc
import re
import sys
import tracemalloc
from pathlib import Path


def traced_peak(call):
    """The exact peak, in bytes, of what Python and NumPy allocate.

    Workspaces and recycled arrays are kept between calls. They are freed first, so that they count too.
    """
    if compiler := sys.modules.get("autodiff.compiler.executable"):
        for item in gc.get_objects():
            if type(item) is compiler.Executable:
                item.free_workspaces()
    gc.collect()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def resident_peak(call):
    """The growth of the resident set, in bytes, for libraries with allocators of their own.

    It is coarse, because it misses what an allocator reuses. It needs Linux and glibc, and is None elsewhere.
    """
    gc.collect()
    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # free pages that stayed resident would hide their reuse
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except OSError:
        return None
    before = _high_water_mark()
    call()
    return max(_high_water_mark() - before, 0)


def _high_water_mark():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])
