"""Arithmetic in a loop: NumPy's ufuncs with NumPy's types, and Python's operators with Python's errors.

Where Python would raise, or an int would overflow, the run is stopped and Python takes over.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from autodiff.compiler.loops.arrays import ArrayBuilder
from autodiff.compiler.loops.builder import bounds, widest
from autodiff.compiler.loops.complex_numbers import ON_PAIRS, Pair
from autodiff.compiler.loops.operations import COMPARISONS, is_native
from autodiff.compiler.loops.statements import Operand, Var, kind_of
from autodiff.core.primitive import REGISTRY, Primitive
from autodiff.numpy.dispatch import find
from autodiff.numpy.loading import load
from autodiff.primitives.formulas import Call, Formula
from autodiff.staging.loops.values import (
    Number,
    Unsupported,
    Value,
    array_or_scalar,
    cast,
    dtype_of,
    example_of,
    is_weak,
    kind_for,
    may_be_weak,
    reader,
    scalar,
    shape_of,
    weak,
)
from autodiff.transforms.special_points.flags import differentiations

_ON_INTS_ALONE = ("left_shift", "right_shift")
_ON_TRUTHS = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}
_CHECKED = {"add": "plus", "subtract": "minus", "multiply": "times"}
_KEEP_INTS = "positive conjugate real copy stop_gradient floor ceil trunc rint".split()


def has_native_code(primitive: Primitive) -> bool:
    return is_native(primitive) or primitive.name in _ON_INTS_ALONE


def _integer_power(b: ArrayBuilder, base: Operand, exponent: Operand) -> Operand:
    """By repeated squaring. A square that is not needed is not checked."""
    b.check(b.compare("less_equal", 0, exponent))
    if type(exponent) is not Var and exponent <= 4:
        return reduce(lambda x, y: b.integer("times", x, y, True), [base] * exponent, 1)
    if type(base) is not Var and base == -1:
        return b.minus(1, b.times(2, b.logical("and", exponent, 1)))
    if type(base) is not Var and base == 2:
        return _on_ints(b, "left_shift", 1, exponent)
    result, square = b.variable(1), b.variable(base)
    with b.repeat(bounds(exponent)[1].bit_length()) as k:
        bits = b.let("shift_right", int, exponent, k)
        with b.when(b.convert(b.logical("and", bits, 1), bool)):
            b.store(result, None, b.integer("times", b.load(result), b.load(square), True))
        with b.when(b.compare("less", 1, bits)):
            b.store(square, None, b.integer("times", x := b.load(square), x, True))
    return b.load(result)


def _on_ints(b: ArrayBuilder, name: str, x: Operand, y: Operand = None) -> Operand:
    match name:
        case "add" | "subtract" | "multiply":
            return b.integer(_CHECKED[name], x, y, checked=True)
        case "negative":
            return b.integer("minus", 0, x, checked=True)
        case "square":
            return b.integer("times", x, x, checked=True)
        case "absolute":
            return b.greatest(x, b.integer("minus", 0, x, checked=True))
        case "sign":
            return b.least(b.greatest(x, -1), 1)
        case "maximum" | "fmax":
            return b.greatest(x, y)
        case "minimum" | "fmin":
            return b.least(x, y)
        case "floor_divide" | "remainder":
            return b.divide_with_rest(x, y)[name == "remainder"]
        case "power":
            return _integer_power(b, x, y)
        case "bitwise_and" | "bitwise_or" | "bitwise_xor":
            return b.logical(name.removeprefix("bitwise_"), x, y)
        case "invert":
            return b.minus(-1, x)
        case "left_shift" | "right_shift":
            b.check(b.let("is_index", bool, y, 63))
            if name == "right_shift":
                return b.assume(b.let("shift_right", int, x, y), min(bounds(x)[0], 0), max(bounds(x)[1], 0))
            return b.integer("times", x, b.let("shift_left", int, 1, y), checked=True)
    if name in _KEEP_INTS:
        return x
    raise Unsupported(f"it applies {name} to integers")


def _compute(b: ArrayBuilder, name: str, operands: Sequence[Operand], dtype: np.dtype) -> Operand:
    """One element of a result of this dtype."""
    kind = kind_for(dtype)
    if name == "where":
        return b.apply(name, *operands)
    if kind in (float, complex):
        return cast(b, b.apply(name, *operands), dtype)
    if kind is int:
        return cast(b, _on_ints(b, name, *[b.convert(x, int) for x in operands]), dtype)
    if name in _ON_TRUTHS:
        return b.logical(_ON_TRUTHS[name], *operands)
    return operands[0] if name in (*_KEEP_INTS, "absolute") else b.apply(name, *operands)


def _has_native_slopes(primitive: Any) -> bool:
    def is_all_native(formula: Formula) -> bool:
        if not isinstance(formula, Call):
            return True
        return is_native(formula.primitive) and all(map(is_all_native, formula.operands))

    partials = enumerate(getattr(primitive, "partials", ()))
    return all(is_all_native(primitive.formula(k)) for k, partial in partials if partial)


def elementwise(b: ArrayBuilder, primitive: Primitive, *values: Value) -> Value:
    """A primitive that `has_native_code`, with NumPy's broadcasting and promotion."""
    name, examples = primitive.name, [example_of(value) for value in values]
    with np.errstate(all="ignore"):
        dtype = np.result_type(primitive.function(*examples))
    if name not in ON_PAIRS and "c" in (dtype.kind, *[dtype_of(value).kind for value in values]):
        return NotImplemented
    is_comparison = name in COMPARISONS or name.startswith("greater")
    common = np.result_type(*examples) if is_comparison else dtype
    shape = b.broadcast_shape(*map(shape_of, values))
    is_static_array = bool(shape) and Var not in map(type, shape)
    if is_static_array and differentiations() and not _has_native_slopes(primitive):
        return NotImplemented  # so that Python is called once for the array, and not for each element's slope
    readers = [reader(b, value, shape) for value in values]

    def element(indices: Sequence[Operand]) -> Operand:
        operands = [read(indices) for read in readers]
        if common.kind == "f" and name != "absolute":
            pairs = list(zip(operands, values, strict=True))[name == "where" :]
            operands[name == "where" :] = [cast(b, x, common, dtype_of(value)) for x, value in pairs]
        return _compute(b, name, operands, dtype)

    return array_or_scalar(b, shape, dtype, element)


def _check_finite(b: ArrayBuilder, result: Operand, operands: Sequence[Operand]) -> None:
    """Python raises where finite numbers give NumPy an infinity or a NaN."""
    if b.like_numba:
        return
    with b.when(b.negate(b.apply("isfinite", result))):
        b.check(reduce(lambda x, y: b.logical("or", x, y), [b.apply("isnan", x) for x in operands]))


def operate(b: ArrayBuilder, name: str, python: Callable[..., Any], *values: Value) -> Value:
    """A Python operator on numbers or arrays. `name` is that of its ufunc."""
    if name == "power" and type(values[1]) is int and values[1] == 2:
        if not is_weak(values[0]) or dtype_of(values[0]).kind == "c":
            name, python, values = "square", lambda x: x**2, values[:1]
    if name not in ON_PAIRS and any(dtype_of(value).kind == "c" for value in values):
        return NotImplemented
    might_raise = all(map(may_be_weak, values))
    on_scalars = b.like_numba and not any(map(shape_of, values))
    if (might_raise or on_scalars) and name in ("divide", "floor_divide", "remainder"):
        b.check(b.compare("not_equal", scalar(b, values[1]), 0))
    if all(map(is_weak, values)):
        dtype = dtype_of(python(*map(example_of, values)))
        result = weak(_compute(b, name, [scalar(b, value) for value in values], dtype))
    else:
        result = elementwise(b, REGISTRY[name], *values)
    if might_raise and type(result) is Number:
        if name == "power" and result.dtype.kind == "f":
            _check_finite(b, result.operand, [scalar(b, value) for value in values])
        return Number(result.operand, result.dtype, result.is_weak, True)
    return result


def common_number(operand: Operand, values: Sequence[Value]) -> Number:
    """A Number that may be any of these."""
    examples, all_weak = [example_of(value) for value in values], all(map(is_weak, values))
    return Number(operand, np.result_type(*examples), all_weak, any(map(may_be_weak, values)))


def choose(b: ArrayBuilder, test: Operand, first: Value, second: Value) -> Value:
    if type(test) is not Var:
        return first if test else second
    chosen = b.select(test, scalar(b, first), scalar(b, second))
    return common_number(chosen, (first, second)) if type(chosen) in (Var, Pair) else first


def extremum(b: ArrayBuilder, is_max: bool, best: Value, other: Value) -> Value:
    """Python's `max` or `min` of two, which keeps the first unless the second beats it."""
    x, y = scalar(b, best), scalar(b, other)
    if {type(x), type(y)} & {Pair, complex}:
        raise Unsupported("it orders complex numbers")
    if widest(x, y) is int and kind_of(x) is kind_of(y):
        chosen = b.greatest(x, y) if is_max else b.least(x, y)
        return best if chosen is x else other if chosen is y else common_number(chosen, (best, other))
    return choose(b, b.compare("less", *((x, y) if is_max else (y, x))), other, best)


_MATH = {name: name for name in "sqrt exp exp2 expm1 log log2 log10 log1p cbrt hypot fmod copysign".split()}
_MATH |= {name: name for name in "sin cos tan sinh cosh tanh isnan isinf isfinite".split()}
_MATH |= {f"a{name}": f"arc{name}" for name in "sin cos tan sinh cosh tanh tan2".split()}
_MATH |= {"fabs": "absolute", "pow": "power", "degrees": "rad2deg", "radians": "deg2rad"}
_SPECIAL = {"erf": "erf", "erfc": "erfc", "gamma": "gamma", "lgamma": "gammaln"}
_NEVER_RAISE = "tanh arctan arctan2 arcsinh absolute copysign cbrt hypot rad2deg deg2rad".split()
_ROUNDING = {math.floor: "floor", math.ceil: "ceil", math.trunc: "trunc", int: "trunc", round: "rint"}


def apply_math(b: ArrayBuilder, function: Callable[..., Any], values: Sequence[Value]) -> Value:
    """A function of `math`, or a conversion such as `int`. NotImplemented if it is none of those here."""
    if any(dtype_of(value).kind == "c" for value in values):
        raise Unsupported(f"it gives a complex number to {function.__name__}")
    operands = [scalar(b, value) for value in values]
    if len(values) == 1 and function in _ROUNDING:
        (x,) = operands
        return weak(b.convert(b.apply(_ROUNDING[function], x) if kind_of(x) is float else x, int))
    if len(values) == 1 and function in (float, bool):
        return weak(b.convert(operands[0], function))  # type: ignore[arg-type]
    name = _MATH.get(function.__name__) if getattr(function, "__module__", "") == "math" else None
    if getattr(function, "__module__", "") == "math" and function.__name__ in _SPECIAL:
        find(getattr(load("scipy.special"), _SPECIAL[function.__name__]))  # which makes its primitive
        name = f"special_{_SPECIAL[function.__name__]}"
    if name == "log" and len(values) == 2:
        return operate(b, "divide", float.__truediv__, *[apply_math(b, function, [x]) for x in values])
    if name == "hypot":
        return weak(reduce(lambda x, y: b.apply(name, x, y), operands[1:], b.apply("absolute", operands[0])))
    if name is None or len(values) != REGISTRY[name].function.nin:  # type: ignore[attr-defined]
        return NotImplemented
    result = b.apply(name, *operands)
    if kind_of(result) is float and name not in _NEVER_RAISE:
        _check_domain(b, name, result, operands)
    return weak(result)


def _check_domain(b: ArrayBuilder, name: str, result: Operand, operands: Sequence[Operand]) -> None:
    if name in ("sqrt", "exp", "log"):  # these take an infinity to an infinity, and raise nothing
        is_endless = b.compare("equal", b.convert(operands[0], float), math.inf)
        result = b.select(is_endless, 0.0, result)
    _check_finite(b, result, operands)
