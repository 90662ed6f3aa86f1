"""Kernels for single operations on large arrays, for a tape that meets the same ones call after call.

NumPy takes `exp` and `tanh` one element at a time on many processors, is slow along a short axis, and uses
one core. A kernel's result may differ from NumPy's in the last digits.
"""

from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from autodiff.compiler.kernels import compiles_unasked
from autodiff.compiler.lane_functions import COSTLY, FUNCTIONS
from autodiff.core.primitive import Primitive
from autodiff.core.progenitor import Progenitor, isolated
from autodiff.core.spaces import Array
from autodiff.primitives.products import matmul
from autodiff.primitives.reductions import max_, min_, sum_

if TYPE_CHECKING:
    from autodiff.compiler.executable import Executable

LARGE = 8192
"""The elements of an operand from which its operation is timed."""

_PATIENCE = 0.05  # seconds in NumPy, for one operation on one layout
_FOR_THREADS, _TRIAL, _MOST_KINDS = 1 << 18, 8, 512
_FLOAT64 = np.dtype(np.float64)


class _History:
    """What is known of one operation on one layout of operands.

    Attributes
    ----------
    since, until : the levels of the tapes that use the kernel, so that none computes a thing in two ways
    spent : the seconds in NumPy, or minus infinity if a kernel would gain nothing
    """

    def __init__(self, is_promising: bool) -> None:
        self.spent = 0.0 if is_promising else -np.inf
        self.since = self.in_numpy = self.in_kernel = np.inf
        self.until, self.runs = np.inf, 0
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
    start = perf_counter()
    out = primitive.function(*values, **options)
    elapsed = perf_counter() - start
    history.in_numpy = min(history.in_numpy, elapsed)
    history.spent += min(history.in_numpy, _PATIENCE / _TRIAL)
    if history.spent > _PATIENCE:
        history.spent, history.since = -np.inf, Progenitor().level if compiles_unasked() else np.inf
    return out


def _layout(value: Array) -> Any:
    """None for an operand that no kernel takes."""
    if type(value) is np.ndarray:
        return value.shape if value.dtype is _FLOAT64 and value.flags.c_contiguous else None
    return float if type(value) in (float, np.float64) else None


def _is_promising(primitive: Primitive, values: tuple, options: dict[str, Any]) -> bool:
    from autodiff.compiler.matrices import is_middle_sized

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
    from autodiff.compiler.tracing import Trace, floating_errors_raise

    if floating_errors_raise():
        return None
    if history.kernel is None:
        with isolated(), np.errstate(all="ignore"), Trace() as trace:
            out = primitive(
                *[trace.input(np.float64(v) if type(v) is float else v) for v in values], **options
            )
            trace.output(out), trace.output(np.sum(out - out))
        kernel = Executable(trace.program)
        kernel.promote()
        history.kernel = kernel
    start = perf_counter()
    out, poison = history.kernel(values)
    history.runs += 1
    if not poison:
        history.in_kernel = min(history.in_kernel, perf_counter() - start)
    if history.runs == _TRIAL and history.in_kernel > history.in_numpy:
        history.until = Progenitor().level
    return None if poison else out
