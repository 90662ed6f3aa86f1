"""The functions that `jit` has polynomials for, as LLVM text. Unlike libm's, they can be vectorised.

A loop calls the form for one number. LLVM is told of a form for a whole vector, and calls that instead where
it vectorises the loop. Both give the same bits.

`jit` has polynomials for `power`, `log2`, `log10` and the error functions too. On one number they are slower
than libm's, so they are not used here.
"""

from collections.abc import Sequence
from functools import cache

from autodiff.compiler.native import lane_functions

ARITIES = dict.fromkeys(("exp", "expm1", "log", "log1p", "sin", "cos", "sinh", "cosh", "tanh"), 1)
ARITIES |= {"logaddexp": 2, "hypot": 2, "special_expit": 1, "special_expit_slope": 1}

_WIDTH = 4


def call(name: str, operands: Sequence[str]) -> str:
    """The instruction that computes a function."""
    variant = f"_ZGV_LLVM_N{_WIDTH}{'v' * len(operands)}_{name}.1({name}.{_WIDTH})"
    arguments = ", ".join(f"double {x}" for x in operands)
    attributes = f'readnone nounwind willreturn "vector-function-abi-variant"="{variant}"'
    return f"call double @{name}.1({arguments}) {attributes}"


def declaration(name: str) -> str:
    return f"declare double @{name}.1({', '.join(['double'] * ARITIES[name])})"


@cache
def _definition(name: str) -> str:
    from llvmlite import ir

    from autodiff.compiler.native.lanes import DOUBLE, Lanes

    module = ir.Module()
    for width, kind in ((1, DOUBLE), (_WIDTH, ir.VectorType(DOUBLE, _WIDTH))):
        function = ir.Function(module, ir.FunctionType(kind, [kind] * ARITIES[name]), f"{name}.{width}")
        function.attributes.add("noinline")
        builder = ir.IRBuilder(function.append_basic_block())
        builder.ret(lane_functions.FUNCTIONS[name](*[Lanes(builder, x) for x in function.args]).value)
    return str(module)


def definitions_for(text: str) -> list[str]:
    """The modules that define what a text calls."""
    return [_definition(name) for name in ARITIES if f"call double @{name}.1(" in text]
