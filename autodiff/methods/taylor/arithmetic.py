"""The primitives whose series need no further rule: linear functions, products and quotients."""

import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from autodiff.core.errors import LostDerivativeError
from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.methods.taylor.series import Recurrence, Series, cauchy, choices, quotient, termwise, total
from autodiff.primitives.elementwise import divide, multiply
from autodiff.primitives.kinds import chain, kind_of
from autodiff.primitives.linalg import solve, solve_triangular

Operands = Sequence[Series | None]


@lru_cache(1024)
def _has_constant_partials(primitive: Primitive, tracked: tuple[bool, ...]) -> bool:
    try:
        reads_out, reads = primitive.needs(tracked)
    except LostDerivativeError:  # the last derivative that exists. Its rule objects if an order needs it.
        return False
    return not (reads_out or any(a and b for a, b in zip(reads, tracked, strict=True)))


def is_linear(rules: Primitive, tags: Sequence[Any]) -> bool:
    """Whether the JVP maps the coefficients of each order to the output's, as it does tangents."""
    tracked = tuple([tag is not None for tag in tags])
    if kind_of(rules) == "elementwise":
        return _has_constant_partials(rules, tracked)
    return rules.is_linear(tracked)


def linear_term(
    rules: Primitive, terms: Sequence[Array], out: Array, args: Sequence[Array], options: dict
) -> Array:
    """One coefficient of a linear function's output, from the same one of each operand."""
    return rules.jvp(terms, out, args, options) if any(term is not None for term in terms) else None


def has_own_partials(rules: Any, primitive: Primitive) -> bool:
    """Whether an elementwise primitive has its own partials in this block, whatever multiplies them."""
    return kind_of(rules) == "elementwise" and rules.partials is getattr(primitive, "partials", None)


def _triangle(a: Array, lower: bool) -> Array:
    return np.tril(a) if lower else np.triu(a)


def direct_recurrence(
    primitive: Primitive,
    rules: Any,
    values: Sequence[Array],
    operands: Operands,
    options: dict,
    y: Series,
    weak_from: int | None,
) -> Recurrence | None:
    """The recurrence of a sum, a product or a quotient. Rules are made of these, so they end the descent.

    From order `weak_from` on, a product of two series has no strong zero.
    """
    if is_linear(rules, operands):
        at = lambda k: [operand and operand.terms[k] for operand in operands]
        return termwise(lambda k: linear_term(rules, at(k), y.terms[0], values, options), operands)
    factors = [operand.terms if operand else [value] for value, operand in zip(values, operands)]
    if has_own_partials(rules, primitive):
        if primitive is multiply or primitive is chain:
            weak = operator.mul if rules.product is multiply.product else rules.product  # unless restated
            product = lambda k: rules.product if weak_from is None or k < weak_from else weak
            return termwise(lambda k: cauchy(factors[0], factors[1], k, product(k)), operands)
        if primitive is divide and operands[1]:
            inverse = np.divide(1.0, values[1])
            return quotient(operands[0], operands[1], y, rules.product, lambda b: rules.product(b, inverse))
    elif rules is primitive and kind_of(primitive) == "multilinear":
        return termwise(lambda k: total(rules(*each, **options) for each in choices(factors, k)), operands)
    elif (rules is solve or rules is solve_triangular) and operands[0]:
        times = lambda a, x: (_triangle(a, **options) if options else a) @ x
        return quotient(operands[1], operands[0], y, times, lambda b: rules(values[0], b, **options))
    return None
