"""Indices that a Program works out: searches in a table, casts from reals, and arithmetic on those.

Native code computes in float64. So it takes only integers that are known to be small enough to be exact.
"""

from collections.abc import Callable
from math import inf

import numpy as np

from autodiff.compiler.lowering.emitter import Emitter, is_native
from autodiff.compiler.operations import BOOL, FLOAT64, INT64, Ref
from autodiff.compiler.program import Instruction, Value

_EXACT, _LARGEST_CAST = 2.0**53, 2.0**32

_BOUNDS: dict[str, Callable[..., float]] = {
    **dict.fromkeys(("add", "subtract"), lambda x, y: x + y),
    **dict.fromkeys(("maximum", "minimum", "remainder", "floor_divide"), max),
    **dict.fromkeys(("negative", "absolute"), lambda x: x),
    "multiply": lambda x, y: x * y,
    "where": lambda condition, x, y: max(x, y),
}
"""The largest size of a result, from those of its operands."""


def _bound(code: Emitter, value: Value) -> float:
    if value.constant is not None:
        return float(np.max(np.abs(np.asarray(value.constant, float)), initial=0))
    return 1.0 if value.space.dtype == BOOL else code.bounds.get(code.ref(value).buffer, inf)


def _result(code: Emitter, step: Instruction, bound: float) -> Ref:
    ref = code.result(step)
    code.bounds[ref.buffer] = bound
    return ref


def arithmetic(code: Emitter, step: Instruction) -> bool:
    name, operands = step.primitive.name, step.operands
    if name not in _BOUNDS or not is_native(*operands):
        return False
    bounds = [_bound(code, value) for value in operands]
    if name in ("remainder", "floor_divide") and not operands[1].uniform:  # NumPy's n % 0 is 0, not NaN
        return False
    if not (max(bounds) < _EXACT and (bound := _BOUNDS[name](*bounds)) < _EXACT):
        return False
    code.emit(name, _result(code, step, bound), *map(code.ref, operands))
    return True


def cast(code: Emitter, step: Instruction) -> bool:
    """From reals, which are assumed to be of the size of an index."""
    (value,) = step.operands
    if not (code.may_assume and is_native(value) and value.space.dtype.kind == "f" and value.space.size):
        return False
    x = code.ref(value)
    size = code.emit("absolute", Ref.new(x.shape, FLOAT64), x)
    is_small = code.emit("less", Ref.new(x.shape, BOOL), size, code.number(_LARGEST_CAST))
    code.emit("where", _result(code, step, _LARGEST_CAST), is_small, x, code.number(0.0))
    code.assume(is_small)
    return True


def searchsorted(code: Emitter, step: Instruction) -> bool:
    """A bisection of a constant table, with one gather for each bit of the answer. A NaN goes last."""
    named = dict(zip(("a", "v", "side", "sorter"), step.options["args"])) | dict(step.options["kwargs"])
    if step.options["places"] != (0, 1) or named.get("sorter") is not None or len(step.options["args"]) < 2:
        return False
    table, value = step.operands
    if table.constant is None or not all(v.space.dtype == FLOAT64 and v.space.size for v in step.operands):
        return False
    knots = np.append(table.constant, inf)
    if not (is_native(value) and np.all(knots[:-1] <= knots[1:])):
        return False
    x, count, size = code.ref(value), table.space.size, FLOAT64.itemsize
    padded = code.table(np.pad(knots, (0, 2 ** count.bit_length() - knots.size), "edge"))

    def then(name: str, dtype: np.dtype, *sources: Ref) -> Ref:
        return code.emit(name, Ref.new(x.shape, dtype), *sources)

    passed = code.number(0, INT64)  # in bytes
    for bit in reversed(range(count.bit_length())):
        knot = then("gather", FLOAT64, padded.part((2**bit - 1,)), passed)
        stays = then("less" if named.get("side") == "right" else "less_equal", BOOL, x, knot)
        passed = then("where", INT64, stays, passed, then("add", FLOAT64, passed, code.number(size << bit)))
    place = then("multiply", FLOAT64, passed, code.number(1 / size))
    code.emit("minimum", _result(code, step, count), place, code.number(count))
    return True
