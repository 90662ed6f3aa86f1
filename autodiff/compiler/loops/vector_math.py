"""The functions that `jit` has polynomials for, as LLVM text. Unlike libm's, they can be vectorised."""

from functools import cache

from autodiff.compiler.native import lane_math

NAMES = ("exp", "expm1", "log", "log1p", "sinh", "cosh", "tanh")
"""`sin` and `cos` are left out, since they need a branch for a large angle."""


@cache
def definition(name: str) -> str:
    """A module that defines ``inline_<name>``."""
    from llvmlite import ir

    from autodiff.compiler.native.lanes import DOUBLE, Lanes

    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(DOUBLE, [DOUBLE]), f"inline_{name}")
    function.linkage = "linkonce_odr"
    function.attributes.add("alwaysinline")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(getattr(lane_math, name)(Lanes(builder, function.args[0])).value)
    return str(module)


def definitions_for(text: str) -> list[str]:
    return [definition(name) for name in NAMES if f"call double @inline_{name}(" in text]
