"""Elementwise primitives and guards as statements."""

from collections.abc import Sequence

import numpy as np

from autodiff.compiler.expansions.terms import assumption
from autodiff.compiler.expansions.twins import tanh_slope
from autodiff.compiler.lowering import integers
from autodiff.compiler.lowering.emitter import Emitter, is_native
from autodiff.compiler.native.lane_functions import FUNCTIONS
from autodiff.compiler.operations import BOOL, FLOAT32, FLOAT64, INT64, Ref
from autodiff.compiler.powers import is_easy_power, power_by_products
from autodiff.compiler.program import Instruction, Value
from autodiff.core.primitive import REGISTRY

_LOGICAL = {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "bitwise_xor": "logical_xor"}
_LOGICAL["invert"] = "logical_not"
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


def elementwise(code: Emitter, step: Instruction) -> bool:
    name, operands = step.primitive.name, step.operands
    if len(step.results) != 1 or step.primitive not in (REGISTRY.get(name), tanh_slope) or step.options:
        return False
    if name in _LOGICAL and all(value.space.dtype == BOOL for value in operands):
        name = _LOGICAL[name]
    if name not in FUNCTIONS or not is_native(*operands, *step.results):
        return False
    dtype = step.results[0].space.dtype
    if dtype == INT64:
        return integers.arithmetic(code, step)
    if dtype.kind != "f":
        if name.startswith("logical") or _compares_exactly(name, operands):
            dtype = FLOAT64
        else:
            dtype = np.result_type(
                *[v.kind(0) if v.kind in (int, float) else v.space.dtype for v in operands]
            )
        if dtype.kind != "f" or step.results[0].space.dtype != BOOL:
            return False
    sources = [_operand(code, value, dtype) for value in operands]
    exponent = operands[1].uniform if name == "power" else None
    if exponent == 0.5 and operands[0].space.ndim and not operands[1].space.ndim:
        code.emit("sqrt", code.result(step), sources[0])  # as NumPy does; it differs from pow at -inf
    elif exponent is not None and is_easy_power(exponent):
        _easy_power(code, code.result(step), sources[0], float(exponent))
    else:
        code.emit(name, code.result(step), *sources)
    return True


def _compares_exactly(name: str, operands: Sequence[Value]) -> bool:
    """Whether it compares integers with known ones that are small enough for floats to tell them apart."""
    if name not in _COMPARISONS or any(value.space.dtype.kind == "f" for value in operands):
        return False
    known = [np.asarray(value.constant, float) for value in operands if value.constant is not None]
    return any(np.all(abs(numbers) < 2**53) for numbers in known)


def _operand(code: Emitter, value: Value, dtype: np.dtype) -> Ref:
    """An operand, rounded as NumPy rounds a Python number that meets float32."""
    if value.kind in (int, float):
        if value.constant is not None:
            return code.number(value.constant, dtype)
        if dtype == FLOAT32:
            return code.emit("copy", Ref.new((), dtype), code.ref(value))
    return code.ref(value)


def _easy_power(code: Emitter, target: Ref, base: Ref, exponent: float) -> None:
    def then(name: str, *sources: Ref) -> Ref:
        return code.emit(name, Ref.new(base.shape, FLOAT64), *sources)

    product = power_by_products(then, base, abs(exponent))
    code.emit("reciprocal" if exponent < 0 else "copy", target, product)


def guard(code: Emitter, step: Instruction) -> bool:
    value, expected = step.operands
    if value.space.ndim or value.space.dtype != BOOL:
        return False
    name = "assumption" if step.primitive is assumption else "copy"
    code.emit(name, code.ref(value), code.ref(expected), mode="guard")
    return True


def verified(code: Emitter, step: Instruction) -> bool:
    """A check of a function's arguments. If it fails, the first tier raises or warns."""
    if not (code.may_assume and is_native(*step.operands) and step.results[0].space.dtype == BOOL):
        return False
    code.assume(code.emit("copy", code.result(step), code.ref(step.operands[0])))
    return True
