"""A fast path for the commonest call: the outermost gradient of one contiguous real array or float.

It is `Recording` with the containers left out, which for a small function are a third of the cost.
"""

from typing import Any

import numpy as np

from autodiff.compiler import recycling
from autodiff.core.snapshots import is_immutable, snapshot
from autodiff.core.spaces import Array
from autodiff.fastpath.scalar_tape import Scalar
from autodiff.numpy.floats import as_python_float
from autodiff.transforms.arguments import Function, name_of
from autodiff.transforms.boundary import Leaves, release
from autodiff.transforms.passes import check_scalar, note_dependence
from autodiff.transforms.special_points.tape import ReplayableTape

_ONE = np.float64(1.0)


def is_lone_real(x: Any) -> bool:
    if type(x) is np.ndarray:
        return x.dtype.kind == "f" and x.flags.forc
    return type(x) is float or type(x) is np.float64


def _snapshot(x: np.ndarray) -> np.ndarray:
    is_recycled = x.nbytes >= recycling.TEMPORARY and recycling.is_under_way()
    if not (is_recycled and x.flags.c_contiguous) or is_immutable(x):
        return snapshot(x)
    copy = recycling.empty(x.shape, x.dtype, recycling.TEMPORARY)
    copy[...] = x
    return copy


def quick_gradient(f: Function, x: Array) -> tuple[Array, Array]:
    """The value and the gradient."""
    is_array = type(x) is np.ndarray
    tape = ReplayableTape()
    try:  # a `with` statement, at less cost
        try:
            tape.begin()
            node = tape.follow(_snapshot(x) if is_array else np.float64(x))
            out = f(as_python_float(node) if type(x) is float else node)
            if isinstance(out, Scalar) and out.progenitor is tape:
                value, slot, seed = out.contents, out.tag, _ONE
            else:
                outputs = Leaves.of_output(out, name_of(f))
                seed = check_scalar(outputs, f).ones()
                (value,), (slot,) = tape.unwrap(outputs.values)
        finally:
            tape.end(None)
    except BaseException as error:
        tape.end(error)  # again, in case it was the first ending that Ctrl-C cut short
        tape.comment(error)
        raise
    tape.review()
    gradient = None
    if slot is None:
        tape.check_branches([0])
        note_dependence(tape, False, name_of(f))
    else:
        (gradient,) = tape.pull([(slot, seed)], [0], {slot: value}, release=True)
    if gradient is None:
        gradient = np.zeros_like(x)
    return release(value), gradient if is_array else gradient[()]
