"""A sum of many outer products as one product of matrices.

A matrix that multiplies a vector in each turn of a loop gets such a sum for its gradient. Term by term,
that would go through the whole matrix once for each turn.
"""

from collections import defaultdict

from autodiff.compiler.expansions.terms import Code
from autodiff.compiler.operations import FLOAT64
from autodiff.compiler.program import Instruction, Program, Value
from autodiff.primitives import shapes
from autodiff.primitives.elementwise import add, multiply
from autodiff.primitives.products import matmul

_FEWEST_TERMS, _SMALLEST = 4, 1024  # the latter in elements of the matrix


def merge_outer_products(program: Program) -> Program:
    readers = program.count_reads()
    factors: dict[Value, tuple[Value, Value]] = {}
    for step in program.instructions:
        if pair := _column_and_row(step):
            factors[step.results[0]] = pair
        elif (
            step.primitive is shapes.transpose
            and step.operands[0] in factors
            and step.options["axes"] == (1, 0)
        ):
            factors[step.results[0]] = factors[step.operands[0]][::-1]
    if len(factors) < _FEWEST_TERMS:
        return program
    totals: dict[Value, Value] = {}  # for each term and partial sum, the whole sum that it goes into
    for step in reversed(program.instructions):
        if step.primitive is add and all(value.space == step.results[0].space for value in step.operands):
            total = totals.get(step.results[0], step.results[0])
            totals |= {value: total for value in step.operands if readers[value] == 1}
    terms: dict[Value, list[Value]] = defaultdict(list)
    for value in [value for value in factors if value in totals]:
        terms[totals[value]].append(value)
    terms = {total: own for total, own in terms.items() if len(own) >= _FEWEST_TERMS}

    code, taken = Code(), {value for own in terms.values() for value in own}
    for step in program.instructions:
        if step.primitive is not add or not (taken.intersection(step.operands) or step.results[0] in terms):
            code.instructions.append(step)
            continue
        (result,), rest = step.results, [code.term(value) for value in step.operands if value not in taken]
        if result in terms:
            columns, rows = zip(*[factors[value] for value in terms[result]])
            left, right = (
                code.join([code.term(v).reshape((1, v.space.size)) for v in own], 0)
                for own in (columns, rows)
            )
            left = code.call(shapes.transpose, [left], left.shape[::-1], axes=(1, 0))
            rest.append(code.call(matmul, [left, right], result.space.shape))
        if rest:
            code.define(result, sum(rest[1:], rest[0]))
        else:
            taken.add(result)
    return Program(program.inputs, code.instructions, program.outputs)


def _column_and_row(step: Instruction) -> tuple[Value, Value] | None:
    if step.primitive is multiply and (space := step.results[0].space).ndim == 2 and space.size >= _SMALLEST:
        m, n = space.shape
        for a, b in (step.operands, step.operands[::-1]):
            if (
                a.space.shape == (m, 1)
                and b.space.shape in ((n,), (1, n))
                and a.space.dtype == b.space.dtype == FLOAT64
            ):
                return a, b
    return None
