"""Instructions written out in others that make better kernels. Only the second tier runs the result.

An expansion may add guards. If one of them fails, the first tier runs the call, and NumPy decides.
"""

from autodiff.compiler.expansions.complex_numbers import split_complex
from autodiff.compiler.expansions.contractions import contract_in_pairs, sum_into_known_bins
from autodiff.compiler.expansions.outer_products import merge_outer_products
from autodiff.compiler.expansions.scans import unroll_scan
from autodiff.compiler.expansions.small_matrices import unroll_stack
from autodiff.compiler.expansions.terms import Code
from autodiff.compiler.passes import simplify
from autodiff.compiler.program import Program

_RULES = (unroll_stack, unroll_scan, contract_in_pairs, sum_into_known_bins)
"""Each writes the code for one instruction, or returns False."""


def expand(program: Program) -> Program:
    real, code = split_complex(program), Code()
    for step in real.instructions:
        if not any(rule(code, step) for rule in _RULES):
            code.instructions.append(step)
    expanded = merge_outer_products(Program(real.inputs, code.instructions, real.outputs))
    return program if expanded.instructions == program.instructions else simplify(expanded)
