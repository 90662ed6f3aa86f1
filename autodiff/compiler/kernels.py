"""From generated source to machine code: the one place that talks to numba, which it imports on demand."""

import hashlib
import math
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from autodiff.compiler import cache


def numba_enabled() -> bool:
    """False under ``NUMBA_DISABLE_JIT=1``, where the plain Python paths are the faster ones."""
    return os.environ.get("NUMBA_DISABLE_JIT", "0").strip() in ("", "0")


def compile_kernel(source: str, signature: str) -> Callable[..., Any]:
    """Compile the function `kernel` that `source` defines, or load it from the disk cache.

    The kernel releases the GIL and follows IEEE arithmetic: it never raises on a division by zero.
    With numba disabled, it is the function as plain Python.
    """
    namespace: dict[str, Any] = {"__name__": __name__, "math": math, "np": np}
    exec(compile(source, "<kernel>", "exec"), namespace)
    function = namespace["kernel"]
    if not numba_enabled():
        return function

    import numba
    from numba.core.compiler_lock import global_compiler_lock
    from numba.core.registry import cpu_target

    machine = cpu_target.target_context.codegen().magic_tuple()
    identity = (source, signature, machine, numba.__version__, np.__version__, sys.version)
    key = hashlib.sha256(repr(identity).encode()).hexdigest()[:40]
    # Machine code from different processes meets in one symbol table, so its names must differ.
    function.__name__ = function.__qualname__ = f"kernel_{key}"
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    with global_compiler_lock:
        if not _restore(dispatcher, key):
            dispatcher.compile(signature)
            _store(dispatcher, key)
    dispatcher.disable_compile()
    return dispatcher


# numba's own cache needs the source in a file and trusts what it reads, so a damaged entry can crash
# the process. These two keep the same data behind a checksum. They lean on numba's internals, and if
# those change, the only loss is the cache.


def _store(dispatcher: Any, key: str) -> None:
    with suppress(Exception):
        from numba.core.serialize import dumps

        (result,) = dispatcher.overloads.values()
        if not result.library.has_dynamic_globals:
            cache.save(key, dumps(result._reduce()))


def _restore(dispatcher: Any, key: str) -> bool:
    payload = cache.load(key)
    if payload is None:
        return False
    try:
        from numba.core.compiler import CompileResult
        from numba.core.runtime import rtsys

        context = dispatcher.targetctx
        rtsys.initialize(context)
        dispatcher.add_overload(CompileResult._rebuild(context, *pickle.loads(payload)))
    except Exception:
        return False
    return True
