"""Kernels for single operations on large arrays, for a tape that meets the same ones call after call.

NumPy takes `exp` and `tanh` one element at a time on many processors, is slow along a short axis, and uses
one core. A kernel's result may differ from NumPy's in the last digits.
"""

from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from autodiff.compiler.floating_errors import floating_errors_raise
from autodiff.compiler.native.kernels import compiles_unasked
from autodiff.compiler.native.lane_functions import COSTLY, FUNCTIONS
from autodiff.compiler.native.matrix_kernel import is_middle_sized
from autodiff.compiler.recycling import TEMPORARY
from autodiff.core.primitive import Primitive
from autodiff.core.progenitor import Progenitor, isolated
from autodiff.core.spaces import Array
from autodiff.fastpath.trial import Trial
from autodiff.primitives.products import matmul
from autodiff.primitives.reductions import max_, min_, sum_

if TYPE_CHECKING:
    from autodiff.compiler.executable import Executable

LARGE = 8192
"""The elements of an operand from which its operation is timed."""

_PATIENCE, _FEWEST_CALLS = 0.05, 8  # seconds and calls in NumPy, for one operation on one layout
_FOR_THREADS, _MOST_KINDS = 1 << 18, 512
_FLOAT64 = np.dtype(np.float64)


class _History(Trial):
    """What is known of one operation on one layout of operands.

    Attributes
    ----------
    is_waiting : whether it is to get a kernel once it proves hot
    since, until : the levels of the tapes that use the kernel, so that none computes a thing in two ways
    """

    def __init__(self, is_promising: bool) -> None:
        super().__init__()
        self.is_waiting = is_promising
        self.since = self.until = np.inf
        self.kernel: Executable | None = None


_histories: dict[tuple, _History] = {}


def compute_large(primitive: Primitive, values: tuple, options: dict[str, Any], level: int) -> Array:
    """The primitive on plain values, for the outermost tape, which has this level."""
    if not (
        primitive in (sum_, max_, min_, matmul)
        or (primitive.name in FUNCTIONS and not primitive.opaque and not options)
    ):
        return primitive.function(*values, **options)
    key = (primitive, *options.values(), *map(_layout, values))
    history = _histories.get(key)
    if history is None:
        if len(_histories) >= _MOST_KINDS:
            return primitive.function(*values, **options)
        history = _histories[key] = _History(None not in key and _is_promising(primitive, values, options))
    if history.since < level < history.until:
        out = _by_kernel(history, primitive, values, options)
        if out is not None:
            return out
    start, out = perf_counter(), primitive.function(*values, **options)
    history.time_plain(perf_counter() - start, _PATIENCE / _FEWEST_CALLS)
    if history.is_waiting and history.spent > _PATIENCE:
        history.is_waiting, history.since = False, Progenitor().level if compiles_unasked() else np.inf
    return out


def _layout(value: Array) -> Any:
    """None for an operand that no kernel takes."""
    if type(value) is np.ndarray:
        return value.shape if value.dtype is _FLOAT64 and value.flags.c_contiguous else None
    return float if type(value) in (float, np.float64) else None


def _is_promising(primitive: Primitive, values: tuple, options: dict[str, Any]) -> bool:
    arrays = [value for value in values if np.ndim(value)]
    if primitive is matmul:
        return all(is_middle_sized(array.shape) for array in arrays)
    is_partial = 0 < len(options.get("axis", ())) < arrays[0].ndim
    broadcasts = len({array.shape for array in arrays}) > 1
    if primitive.name == "power":  # NumPy has special cases for some exponents
        return False
    return primitive.name in COSTLY or is_partial or broadcasts or arrays[0].size >= _FOR_THREADS


def _by_kernel(history: _History, primitive: Primitive, values: tuple, options: dict[str, Any]) -> Array:
    """None if the result is not finite, since NumPy may then have something to warn of."""
    from autodiff.compiler.executable import Executable
    from autodiff.compiler.tracing import Trace

    if floating_errors_raise():
        return None
    if history.kernel is None:
        with isolated(), np.errstate(all="ignore"), Trace() as trace:
            out = primitive(
                *[trace.input(np.float64(v) if type(v) is float else v) for v in values], **options
            )
            trace.output(out), trace.output(np.sum(out - out))
        kernel = Executable(trace.program, recycled=TEMPORARY)
        kernel.promote()
        history.kernel = kernel
    start = perf_counter()
    out, poison = history.kernel(values)
    history.time_compiled(np.inf if poison else perf_counter() - start)
    if history.is_lost and history.until == np.inf:
        history.until = Progenitor().level
    return None if poison else out
