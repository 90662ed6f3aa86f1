"""Power series that find their coefficients on demand, and the arithmetic of those coefficients.

A recurrence is a generator. It yields its coefficients in turn, from order 1 on, and before each one
whatever it `Needs` of other series. None is a coefficient that is known to be zero.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from autodiff.core.node import Node
from autodiff.core.spaces import Array, space_of
from autodiff.primitives.elementwise import multiply

Recurrence: TypeAlias = Iterator[Any]
Rule: TypeAlias = Callable[..., Array]


class Needs(NamedTuple):
    """A request for the coefficients of a series up to an order."""

    series: "Series"
    order: int


class Series:
    """The coefficients found so far, and the recurrence that gives more, unless all are given."""

    __slots__ = ("derivative", "recurrence", "space", "terms")

    def __init__(self, terms: Sequence[Array], recurrence: Recurrence | None = None) -> None:
        self.terms, self.recurrence, self.space = list(terms), recurrence, space_of(terms[0])
        self.derivative: Series | None = None

    def extend(self, order: int) -> None:
        """Find the coefficients up to `order`. Requests nest as deep as that, hence a stack of our own."""
        waiting = [Needs(self, order)]
        while waiting:
            series, wanted = waiting[-1]
            if len(series.terms) > wanted:
                waiting.pop()
            elif type(step := next(series.recurrence)) is Needs:  # type: ignore[arg-type]
                waiting.append(step)
            else:
                series.terms.append(None if step is None else series.space.spread(step))


def termwise(term: Callable[[int], Array], operands: Iterable[Series | None]) -> Recurrence:
    """The coefficients ``term(k)``, each of which reads the operands up to order k."""
    operands = list(operands)
    for k in count(1):
        for operand in operands:
            if operand is not None and len(operand.terms) <= k:
                yield Needs(operand, k)
        yield term(k)


def differentiated(series: Series) -> Recurrence:
    for k in count(2):
        yield Needs(series, k)
        yield None if series.terms[k] is None else series.terms[k] * k


def integrated(slope: Series) -> Recurrence:
    yield slope.terms[0]
    for k in count(1):
        if slope.recurrence is None:  # a constant
            yield None
        else:
            yield Needs(slope, k)
            yield None if slope.terms[k] is None else slope.terms[k] / (k + 1)


def total(terms: Iterable[Array]) -> Array:
    """The sum, or None if there is nothing to add."""
    result = None
    for term in terms:
        result = term if result is None else result + term
    return result


def cauchy(a: Sequence[Array], b: Sequence[Array], k: int, product: Rule, start: int = 0) -> Array:
    """The sum of ``product(a[j], b[k - j])`` for j from `start` to k."""
    pairs = [(a[j], b[k - j]) for j in range(start, k + 1) if a[j] is not None and b[k - j] is not None]
    has_strong_zero = product is multiply.product
    if has_strong_zero and pairs and not any(isinstance(x, Node) or isinstance(y, Node) for x, y in pairs):
        # The strong zero matters only where a plain product is NaN, and then so is the sum.
        result = total([x * y for x, y in pairs])
        if not (np.isnan(result).any() if result.ndim else result != result):
            return result
    return total(product(x, y) for x, y in pairs)


def choices(factors: Sequence[Sequence[Array]], k: int) -> Iterator[tuple[Array, ...]]:
    """Every way to take one coefficient of each factor, none of them zero, with orders that sum to k."""
    first, *others = factors
    if not others:
        if k < len(first) and first[k] is not None:
            yield (first[k],)
        return
    for j, term in enumerate(first[: k + 1]):
        if term is not None:
            yield from ((term, *rest) for rest in choices(others, k - j))


def quotient(b: Series | None, a: Series, x: Series, product: Rule, divide: Rule) -> Recurrence:
    """The x with ``a x = b``, from ``a[0] x[k] = b[k] - a[1] x[k - 1] - ... - a[k] x[0]``."""

    def term(k: int) -> Array:
        known, wanted = cauchy(a.terms, x.terms, k, product, start=1), b and b.terms[k]
        if known is None:
            return None if wanted is None else divide(wanted)
        return divide(-known if wanted is None else wanted - known)

    return termwise(term, [a, b])
