"""Products of three or more factors as a sequence of products of two, and `bincount` as a scatter."""

import numpy as np

from autodiff.compiler.expansions.terms import Code, Term
from autodiff.compiler.operations import FLOAT64
from autodiff.compiler.program import Instruction, Value
from autodiff.primitives.indexing import ARRAY, add_at
from autodiff.primitives.products import einsum


def contract_in_pairs(code: Code, step: Instruction) -> bool:
    if step.primitive is not einsum or len(step.operands) < 3:
        return False
    if any(value.space.dtype != FLOAT64 for value in step.operands):
        return False
    subscripts = step.options["subscripts"]
    *terms, output = subscripts.replace("->", ",").split(",")
    factors = [(term, code.term(value)) for term, value in zip(terms, step.operands, strict=True)]
    lengths = {label: n for term, factor in factors for label, n in zip(term, factor.shape)}
    shapes = [np.broadcast_to(0.0, factor.shape) for _, factor in factors]
    for places in np.einsum_path(subscripts, *shapes, optimize=("greedy", 1 << 24))[0][1:]:
        chosen = [factors.pop(place) for place in sorted(places, reverse=True)][::-1]
        needed = output + "".join(term for term, _ in factors)
        own = dict.fromkeys("".join(term for term, _ in chosen))
        labels = "".join(label for label in own if label in needed) if factors else output
        pair, shape = (
            f"{','.join(term for term, _ in chosen)}->{labels}",
            tuple(map(lengths.__getitem__, labels)),
        )
        factors.append(
            (labels, code.call(einsum, [x for _, x in chosen], shape, subscripts=pair, optimize=True))
        )
    code.define(step.results[0], factors[0][1])
    return True


def sum_into_known_bins(code: Code, step: Instruction) -> bool:
    if step.primitive.name != "bin_sums" or step.primitive.opaque or step.operands[1].constant is None:
        return False
    (weights, bins), shape = step.operands, step.results[0].space.shape
    operands: list[Term | Value] = [
        code.term(0.0).spread(shape),
        weights,
        Value.of(bins.constant.astype(np.int64)),
    ]
    code.define(step.results[0], code.call(add_at, operands, shape, index=(ARRAY,)))
    return True
