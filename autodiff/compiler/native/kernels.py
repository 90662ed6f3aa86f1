"""From generated source to machine code, by numba, which is imported on demand."""

import ctypes
import math
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache as memoize
from typing import Any

import numpy as np

from autodiff.compiler.native.exclusion import compiling
from autodiff.compiler.settings import numba_enabled
from autodiff.numpy.quirks import dump_compilation, load_compilation

_NUMBA_OPTIONS = """OPT LOOP_VECTORIZE SLP_VECTORIZE ENABLE_AVX USING_SVML BOUNDSCHECK DEBUGINFO_DEFAULT
DEBUG_JIT DEBUG_NRT NRT_STATS EXTEND_VARIABLE_LIFETIMES LLVM_REFPRUNE_PASS LLVM_REFPRUNE_FLAGS
JIT_COVERAGE""".split()
"""The settings in `numba.config` that change the code which it generates."""


@memoize
def fingerprint() -> str:
    """A digest of the modules that emit machine code, whose changes a kernel's own text would not show."""
    import hashlib

    emitters = "codegen interpreter intrinsics lane_functions lane_math lanes matrix_kernel".split()
    emitters += ["machine", "packed_product", "products"]
    names = [*[("native", name) for name in emitters], ("planning", "nests"), ("operations",)]
    loader: Any = __spec__.loader
    folder = os.path.dirname(os.path.dirname(__file__))
    paths = [os.path.join(folder, *name) + ".py" for name in names]
    return hashlib.sha256(b"".join(loader.get_data(p) for p in paths if os.path.exists(p))).hexdigest()


def compile_kernel(
    source: str, signature: str, names: dict[str, Any] | None = None, context: str = "", notice: str = ""
) -> Callable[..., Any]:
    """Compile the function `kernel` that `source` defines, or load it from the disk cache.

    The kernel releases the GIL and follows IEEE arithmetic: it never raises on a division by zero.
    With numba disabled, it is the function as plain Python.

    Parameters
    ----------
    names : what the source may use beside `math` and `np`
    context : text that tells apart kernels of one source and different `names`
    notice : a line to show on a terminal if it has to be compiled
    """
    namespace: dict[str, Any] = {"__name__": __name__, "math": math, "np": np, **(names or {})}
    given = set(namespace)
    exec(compile(source, "<kernel>", "exec"), namespace)
    if not numba_enabled():
        return namespace["kernel"]

    import hashlib

    with compiling():
        import llvmlite
        import numba
        from numba.core.compiler_lock import global_compiler_lock
        from numba.core.registry import cpu_target

    with compiling(), global_compiler_lock:
        machine = cpu_target.target_context.codegen().magic_tuple()
        versions = [numba.__version__, llvmlite.__version__, np.__version__, sys.version]
        options = [getattr(numba.config, name, None) for name in _NUMBA_OPTIONS]
        identity = (source, signature, context, machine, versions, options)
        key = hashlib.sha256(repr(identity).encode()).hexdigest()[:40]
        for name in namespace.keys() - given - {"__builtins__"}:
            # Machine code from different processes meets in one symbol table, so its names must differ.
            function = namespace[name]
            function.__name__ = function.__qualname__ = f"{name}_{key}"
            namespace[name] = numba.njit(nogil=True, error_model="numpy")(function)
        dispatcher = namespace["kernel"]
        if not _restore(dispatcher, key):
            if notice and hasattr(sys.stderr, "isatty") and sys.stderr.isatty():
                print(notice, file=sys.stderr, flush=True)
            dispatcher.compile(signature)
            _store(dispatcher, key)
    dispatcher.disable_compile()
    return dispatcher


def address_of(kernel: Any) -> int:
    """Where native code can call a compiled kernel, by the C convention."""
    (result,) = kernel.overloads.values()
    with compiling():
        return result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name)


def address_of_c(function: Any) -> int:
    """The same for a function of `ctypes`."""
    return ctypes.cast(function, ctypes.c_void_p).value or 0


# numba's own cache needs the source in a file and trusts what it reads, so a damaged entry can crash
# the process. These two keep the same data behind a checksum. They lean on numba's internals, and if
# those change, the only loss is the cache.


def _store(dispatcher: Any, key: str) -> None:
    with suppress(Exception):
        from autodiff.compiler.native import cache

        (result,) = dispatcher.overloads.values()
        if not result.library.has_dynamic_globals:
            cache.save(key, dump_compilation(result))


def _restore(dispatcher: Any, key: str) -> bool:
    from autodiff.compiler.native import cache

    payload = cache.load(key)
    if payload is None:
        return False
    try:
        dispatcher.add_overload(load_compilation(dispatcher.targetctx, payload))
    except Exception:
        return False
    return True
