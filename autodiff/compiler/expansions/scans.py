"""Running sums and products along a short axis, as arithmetic on its slices."""

from itertools import accumulate

from autodiff.compiler.expansions.terms import Code, Term
from autodiff.compiler.operations import FLOAT64
from autodiff.compiler.program import Instruction
from autodiff.primitives.reductions import cumprod, cumsum, prod

_LONGEST = 8
_OPERATORS = {cumsum: Term.__add__, cumprod: Term.__mul__, prod: Term.__mul__}


def unroll_scan(code: Code, step: Instruction) -> bool:
    if step.primitive not in _OPERATORS or step.operands[0].space.dtype != FLOAT64:
        return False
    x, axes = code.term(step.operands[0]), step.options["axis"]
    axis, *others = (axes or (None,)) if step.primitive is prod else (axes,)
    if axis is None or others or not 0 < x.shape[axis] <= _LONGEST:
        return False
    slices = [x[(*[slice(None)] * axis, slice(k, k + 1))] for k in range(x.shape[axis])]
    totals, (result,) = list(accumulate(slices, _OPERATORS[step.primitive])), step.results
    code.define(
        result, totals[-1].reshape(result.space.shape) if step.primitive is prod else code.join(totals, axis)
    )
    return True
