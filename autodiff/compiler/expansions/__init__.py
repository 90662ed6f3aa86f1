"""Instructions written out in others that make better kernels. Only the second tier runs the result.

An expansion may add assumptions. If one of them fails, the first tier runs the call, and NumPy decides.
"""

from autodiff.compiler.expansions.algebra import rearrange
from autodiff.compiler.expansions.complex_numbers import split_complex
from autodiff.compiler.expansions.contractions import contract_in_pairs, sum_into_known_bins
from autodiff.compiler.expansions.guards import split_guards
from autodiff.compiler.expansions.outer_products import merge_outer_products
from autodiff.compiler.expansions.repeating import repeat_cheap_work
from autodiff.compiler.expansions.scans import unroll_scan
from autodiff.compiler.expansions.small_matrices import unroll_stack
from autodiff.compiler.expansions.terms import Code
from autodiff.compiler.expansions.twins import pair_twins
from autodiff.compiler.expansions.usual_values import with_weak_zeros, without_norm_scales
from autodiff.compiler.passes import remove_dead_code, simplify
from autodiff.compiler.program import Program

_RULES = (unroll_stack, unroll_scan, contract_in_pairs, sum_into_known_bins)
"""Each writes the code for one instruction, or returns False."""


def expand(program: Program, may_assume: bool) -> tuple[Program, bool]:
    """`may_assume` allows what `usual_values` assumes. The second result tells whether that was of use."""
    real, code = split_complex(program), Code()
    for step in real.instructions:
        if not any(rule(code, step) for rule in _RULES):
            code.instructions.append(step)
    careful = Program(real.inputs, code.instructions, real.outputs)
    expanded, checked = with_weak_zeros(without_norm_scales(careful)) if may_assume else (careful, set())
    assumes = expanded.instructions != careful.instructions
    expanded = split_guards(pair_twins(rearrange(expanded, checked)))
    expanded = merge_outer_products(remove_dead_code(expanded))
    if expanded.instructions != program.instructions:
        expanded = simplify(expanded)
    expanded = repeat_cheap_work(expanded)
    return program if expanded.instructions == program.instructions else remove_dead_code(expanded), assumes
