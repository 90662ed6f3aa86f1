"""Instructions written out in others that make better kernels. Only the second tier runs the result.

An expansion may add guards. If one of them fails, the first tier runs the call, and NumPy decides.
"""

from autodiff.compiler.expansions.complex_numbers import split_complex
from autodiff.compiler.expansions.outer_products import merge_outer_products
from autodiff.compiler.expansions.small_matrices import unroll_stacks
from autodiff.compiler.passes import simplify
from autodiff.compiler.program import Program


def expand(program: Program) -> Program:
    expanded = merge_outer_products(unroll_stacks(split_complex(program)))
    return program if expanded.instructions == program.instructions else simplify(expanded)
