"""Instructions that have no kernel, written out in those that have. Only the second tier runs the result.

An expansion may add guards. If one of them fails, the first tier runs the call, and NumPy decides.
"""

from autodiff.compiler.expansions.complex_numbers import split_complex
from autodiff.compiler.expansions.small_matrices import unroll_stacks
from autodiff.compiler.passes import simplify
from autodiff.compiler.program import Program


def expand(program: Program) -> Program:
    expanded = unroll_stacks(split_complex(program))
    return program if expanded.instructions == program.instructions else simplify(expanded)
