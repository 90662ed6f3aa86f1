"""The operations on numbers that have native code, each as the LLVM instructions that compute it.

An operation on floats has the name of its primitive, and gets its derivative from there.
"""

import ctypes
import re
from functools import cache

import numpy as np

from autodiff.compiler.loops import vector_math
from autodiff.core.primitive import REGISTRY, Primitive

_INTRINSICS = {name: name for name in "sqrt exp2 log2 log10 floor ceil trunc rint".split()}
_INTRINSICS |= {
    "absolute": "fabs",
    "copysign": "copysign",
    "power": "pow",
    "fmax": "maxnum",
    "fmin": "minnum",
}
_C_LIBRARY = {name: name for name in "tan cbrt".split()}
_C_LIBRARY |= {f"arc{name}": f"a{name}" for name in "sin cos tan sinh cosh tanh tan2".split()}

FUNCTIONS = {name: f"llvm.{symbol}.f64" for name, symbol in _INTRINSICS.items()} | _C_LIBRARY
"""The operations on floats that are one call."""

_CHEAP_FUNCTIONS = {"absolute", "copysign", "floor", "ceil", "trunc", "rint", "fmax", "fmin"}

# The last instruction gives the result. $1, $2 and so on are the results of those before it.
FLOAT_INSTRUCTIONS = {
    "add": "fadd double {0}, {1}",
    "subtract": "fsub double {0}, {1}",
    "multiply": "fmul double {0}, {1}",
    "divide": "fdiv double {0}, {1}",
    "negative": "fneg double {0}",
    "square": "fmul double {0}, {0}",
    "reciprocal": "fdiv double 1.0, {0}",
    "fmod": "frem double {0}, {1}",
    "deg2rad": "fmul double {0}, 0x3F91DF46A2529D39",
    "rad2deg": "fmul double {0}, 0x404CA5DC1A63C1F8",
    "maximum": "fcmp ogt double {0}, {1}; fcmp uno double {0}, 0.0; or i1 $1, $2;"
    "select i1 $3, double {0}, double {1}",
    "minimum": "fcmp olt double {0}, {1}; fcmp uno double {0}, 0.0; or i1 $1, $2;"
    "select i1 $3, double {0}, double {1}",
    "sign": "fcmp ogt double {0}, 0.0; fcmp olt double {0}, 0.0; fadd double {0}, 0.0;"
    "select i1 $2, double -1.0, double $3; select i1 $1, double 1.0, double $4",
    "chain": "fmul double {0}, {1}; fcmp oeq double {0}, 0.0; fcmp oeq double {1}, 0.0; or i1 $2, $3;"
    "fcmp uno double $1, 0.0; and i1 $4, $5; select i1 $6, double 0.0, double $1",
    "inverse_length": "fdiv double 1.0, {0}; fcmp oeq double {0}, 0.0; select i1 $2, double 0.0, double $1",
    "length": "call double @llvm.sqrt.f64(double {0})",
    "remainder": "call double @python_remainder(double {0}, double {1})",  # C has a `remainder` of its own
    "floor_divide": "call double @floor_divide(double {0}, double {1})",
}

# The operations below are the loop language's own. `Builder.slope` has the derivatives of those on floats.
INSTRUCTIONS = FLOAT_INSTRUCTIONS | {
    "accumulate": "fadd reassoc nsz double {0}, {1}",  # a sum whose order is free
    "gather": "fadd nsz double {0}, {1}",  # a sum of cotangents
    "scale": "fmul double {0}, {1}",  # `chain`, where a NaN in the result will make us run again with that
    "single": "fptrunc double {0} to float; fpext float $1 to double",
    "root": "fadd double {0}, 0.0; call double @llvm.sqrt.f64(double $1);"  # pow(x, 0.5), also at -0 and -inf
    "fcmp oeq double {0}, 0xFFF0000000000000; select i1 $3, double 0x7FF0000000000000, double $2",
    "int_to_float": "sitofp i64 {0} to double",
    "bool_to_float": "uitofp i1 {0} to double",
    "bool_to_int": "zext i1 {0} to i64",
    "float_to_int": "fptosi double {0} to i64",
    "plus": "add i64 {0}, {1}",
    "minus": "sub i64 {0}, {1}",
    "times": "mul i64 {0}, {1}",
    "quotient": "sdiv i64 {0}, {1}",
    "rest": "srem i64 {0}, {1}",
    "shift_left": "shl i64 {0}, {1}",
    "shift_right": "ashr i64 {0}, {1}",
    "is_index": "icmp ult i64 {0}, {1}",
    **{name: f"{name} {{type}} {{0}}, {{1}}" for name in ("and", "or", "xor")},
    **{
        f"{name}_overflows": f"call {{{{i64, i1}}}} @llvm.s{llvm}.with.overflow.i64(i64 {{0}}, i64 {{1}});"
        "extractvalue {{i64, i1}} $1, 1"
        for name, llvm in (("plus", "add"), ("minus", "sub"), ("times", "mul"))
    },
    "select": "select i1 {0}, {type} {1}, {type} {2}",
    "where": "select i1 {0}, double {1}, double {2}",  # NumPy's, where both sides were computed
    "same": "bitcast {type} {0} to {type}",
    "rival": "bitcast {type} {0} to {type}",
    "detach": "bitcast double {0} to double",
    "ruled": "bitcast double {0} to double",  # its first operand, with its third as a slope by its second
    "graft": "bitcast double {0} to double",  # the value of its first operand, with the slope of its second
}

COMPARISONS = {"less": ("olt", "slt"), "less_equal": ("ole", "sle"), "equal": ("oeq", "eq")}
COMPARISONS["not_equal"] = ("une", "ne")

# Python's and NumPy's rules: a remainder has the sign of the divisor, and the quotient agrees with it.
SUPPORT = """
define internal double @python_remainder(double %a, double %b) alwaysinline {
  %above = fcmp ogt double %a, 0.0
  %below = fcmp olt double %a, %b
  %within = and i1 %above, %below
  br i1 %within, label %quick, label %general
quick:
  ret double %a
general:
  %r = frem double %a, %b
  %r.negative = fcmp olt double %r, 0.0
  %b.negative = fcmp olt double %b, 0.0
  %differ = xor i1 %r.negative, %b.negative
  %moved = fadd double %r, %b
  %signed = select i1 %differ, double %moved, double %r
  %is.zero = fcmp oeq double %r, 0.0
  %zero = call double @llvm.copysign.f64(double 0.0, double %b)
  %result = select i1 %is.zero, double %zero, double %signed
  ret double %result
}
define internal double @floor_divide(double %a, double %b) {
  %r = call double @python_remainder(double %a, double %b)
  %multiple = fsub double %a, %r
  %ratio = fdiv double %multiple, %b
  %whole = call double @llvm.rint.f64(double %ratio)
  %plain = fdiv double %a, %b
  %size = call double @llvm.fabs.f64(double %r)
  %by.infinity = fcmp oeq double %size, 0x7FF0000000000000
  %steps = select i1 %by.infinity, double 1.0, double %whole
  %signed = call double @llvm.copysign.f64(double %steps, double %plain)
  %by.zero = fcmp oeq double %b, 0.0
  %result = select i1 %by.zero, double %plain, double %signed
  ret double %result
}
"""

PURE = "readnone nounwind willreturn"
_TWO_OPERANDS = {"llvm.copysign.f64", "llvm.pow.f64", "llvm.maxnum.f64", "llvm.minnum.f64", "atan2"}
DECLARATIONS = "\n".join(
    [
        *[
            f"declare double @{symbol}(double{', double' * (symbol in _TWO_OPERANDS)}) {PURE}"
            for symbol in FUNCTIONS.values()
        ],
        *map(vector_math.declaration, vector_math.ARITIES),
        *[f"declare {{i64, i1}} @llvm.s{name}.with.overflow.i64(i64, i64)" for name in ("add", "sub", "mul")],
    ]
)

COMPOSED = {
    *"positive conjugate real copy weaken cast stop_gradient where greater greater_equal".split(),
    *"logical_and logical_or logical_xor logical_not isnan isinf isfinite signbit".split(),
    *"bitwise_and bitwise_or bitwise_xor invert".split(),
}
"""The primitives that `Builder.apply` puts together from the operations above."""


def is_expensive(operation: str) -> bool:
    """Whether its result is better stored for the backward loop than computed again."""
    if operation in INSTRUCTIONS or operation in COMPARISONS:
        return operation in ("remainder", "floor_divide", "fmod", "quotient", "rest")
    return operation not in _CHEAP_FUNCTIONS


@cache
def special_function(name: str) -> int | None:
    """The address of the C function behind one of SciPy's ufuncs on doubles, if SciPy exports it."""
    ufunc = REGISTRY[name].function
    if not (isinstance(ufunc, np.ufunc) and name.startswith("special_")):
        return None
    from scipy.special import cython_special

    signature = f"double ({'double, ' * ufunc.nin}int __pyx_skip_dispatch)".encode()
    is_valid = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    for key, capsule in cython_special.__pyx_capi__.items():
        is_named = re.fullmatch(rf"(__pyx_fuse_[\d_]+)?{ufunc.__name__}", key)
        if is_named and is_valid(("PyCapsule_IsValid", ctypes.pythonapi))(capsule, signature):
            return pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)
    return None


def is_native(primitive: Primitive) -> bool:
    """Whether an elementwise primitive has native code. A loop calls Python for a slope that has none."""
    name = primitive.name
    is_ours = any(
        name in t for t in (FUNCTIONS, vector_math.ARITIES, FLOAT_INSTRUCTIONS, COMPARISONS, COMPOSED)
    )
    return REGISTRY.get(name) is primitive and (
        is_ours or (hasattr(primitive, "partials") and special_function(name) is not None)
    )
