"""Arrays of series in a small positive ε, with terms ``c ε**p log(1/ε)**k`` for any real p.

An element whose constant term is NaN has no series: it left a function's domain, or needs a form that these
terms cannot express. One whose constant term is infinite has saturated, and no longer moves.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import product
from math import factorial, inf
from typing import TypeAlias

import numpy as np

from autodiff.core.spaces import Array, Space, space_of
from autodiff.primitives.kinds import chain

UNIT = 720720 * 10_000
"""Exponents are integers in this unit, so that thirds add up to one."""

Power: TypeAlias = tuple[int, int]
"""``(p * UNIT, -k)``, which sorts the largest term first."""

CONSTANT, LINEAR = (0, 0), (UNIT, 0)

_MOST_TERMS = 48
_LONG = 11 * UNIT  # an element with no term before this power counts as zero


class TooShort(Exception):
    """The series were cut off before the terms that decide."""


class Series:
    """Coefficients by power, each of one shape. `known` is the exponent at which they were cut off."""

    __slots__ = ("known", "space", "terms")

    def __init__(self, terms: dict[Power, Array], like: Array, known: float = inf, cut: float = inf) -> None:
        self.space = space = like if type(like) is Space else space_of(like)
        self.terms: dict[Power, Array] = {}
        if len(terms) > 1 and CONSTANT in terms and not _all(is_kept := np.isfinite(terms[CONSTANT])):
            terms = {key: t if key == CONSTANT else np.where(is_kept, t, 0) for key, t in terms.items()}
        for power in sorted(terms):
            term = terms[power]
            if power[0] < known and (_any(term) if type(term) is np.ndarray else term):
                if power[0] >= cut:
                    known = power[0]
                elif getattr(term, "dtype", None) is space.dtype and term.shape == space.shape:
                    self.terms[power] = term
                else:
                    self.terms[power] = space.spread(np.asarray(term))[()]
        self.known = known

    @classmethod
    def of(cls, constant: Array) -> "Series":
        return cls({CONSTANT: constant}, constant)

    def __getitem__(self, power: Power) -> Array:
        return self.terms[power] if power in self.terms else self.space.zeros()

    def term(self, power: Power) -> Array:
        """A coefficient, which may be a lone zero."""
        return self.terms.get(power, self.space.dtype.type(0))

    @property
    def is_constant(self) -> bool:
        return self.known == inf and self.terms.keys() <= {CONSTANT}

    @property
    def lowest(self) -> float:
        return next(iter(self.terms))[0] if self.terms else self.known

    def has(self, chosen: Callable[[Power], bool]) -> Array:
        """Which elements have a term whose power is among the chosen."""
        found = np.zeros(self.space.shape, bool)
        for power, term in self.terms.items():
            if chosen(power):
                found |= term != 0
        return found

    def leading(self) -> Iterator[tuple[Power, Array]]:
        """Each power, with the elements whose largest term has it."""
        left = np.ones(self.space.shape, bool)
        for power, term in self.terms.items():
            if (here := left & (term != 0)).any():
                left = left & ~here
                yield power, here
        if self.known <= UNIT and left.any():
            raise TooShort

    def first(self) -> Array:
        """The coefficient of each element's largest term, whose sign is the element's."""
        found = self.space.zeros()
        for power, here in self.leading():
            found = np.where(here, self.terms[power], found)
        return found

    def limit(self, noise: float = 0.0) -> Array:
        """The value as ε goes to 0. A growing term within `noise` is left over from a cancellation."""
        found = self[CONSTANT]
        for power in reversed([power for power in self.terms if power < CONSTANT]):
            term = self.terms[power]
            found = np.where(np.abs(term) <= noise, found, term * self.space.dtype.type(inf))
        return found

    def map(self, function: Callable[[Array], Array]) -> "Series":
        """Apply a linear function to each coefficient."""
        terms = {power: function(term) for power, term in self.terms.items()}
        return Series(
            terms, next(iter(terms.values())) if terms else function(self.space.zeros()), self.known
        )

    def where(self, mask: Array) -> "Series":
        return self.map(lambda term: np.where(mask, term, 0))

    def shifted(self, by: int, cut: float = inf) -> "Series":
        """Times ``ε**by``."""
        terms = {(p + by, k): term for (p, k), term in self.terms.items()}
        return Series(terms, self.space, self.known + by, cut)


class Algebra:
    """Arithmetic on series that are cut off at ``ε**order``.

    A sum that cancels in this share of its `digits` is zero, or its noise would pass for a leading term.
    The terms up to ``ε**degree`` of a result are the ones that matter.
    """

    def __init__(self, order: float, digits: float = 0.8, degree: int = 1) -> None:
        self.cut, self.digits, self.degree = order * UNIT, digits, degree

    def cleaned(self, total: Array, size: Array) -> Array:
        dtype = space_of(total).dtype
        if dtype.kind not in "fc":
            return total
        noise = np.finfo(dtype).eps ** self.digits * size
        is_noise = abs(total) < noise
        return np.where(is_noise, 0, total)[()] if np.count_nonzero(is_noise) else total

    def gathered(self, parts: dict[Power, list[Array]], like: Array, known: float) -> Series:
        terms = {}
        for power, found in parts.items():
            total = sum(found[1:], found[0])
            is_exact = len(found) == 1 or power == CONSTANT  # which must stay just what NumPy computed
            terms[power] = (
                total if is_exact else self.cleaned(total, sum(map(np.abs, found[1:]), abs(found[0])))
            )
        return Series(terms, like, known, self.cut)

    def add(self, *operands: Series) -> Series:
        parts = defaultdict(list)
        for series in operands:
            for power, term in series.terms.items():
                parts[power].append(term)
        like = _broadcast([series.space for series in operands])
        return self.gathered(parts, like, min(series.known for series in operands))

    def subtract(self, a: Series, b: Series) -> Series:
        return self.add(a, b.map(partial(np.multiply, -1.0)))

    def product(self, multiply: Callable[..., Array], factors: Sequence[Series], like: Array) -> Series:
        """A function that is linear in each factor."""
        lowest = [series.lowest for series in factors]
        if inf in lowest:
            return Series({}, like)
        known = min(series.known + sum(lowest) - low for series, low in zip(factors, lowest, strict=True))
        parts = defaultdict(list)
        for choice in product(*[series.terms.items() for series in factors]):
            power = choice[0][0]
            for (p, k), _ in choice[1:]:
                power = power[0] + p, power[1] + k
            if power[0] >= self.cut:
                known = min(known, power[0])
            elif power[0] < known:
                parts[power].append(multiply(power, *[term for _, term in choice]))
        return self.gathered(parts, like, known)

    def multiply(self, a: Series, b: Series) -> Series:
        """The elementwise product, in which a missing term is a strong zero."""
        return self.product(lambda _, x, y: chain.function(x, y), (a, b), _broadcast([a.space, b.space]))

    def compose(self, coefficient: Callable[[int], Array], small: Series, cut: float | None = None) -> Series:
        """The sum of ``coefficient(n) * small**n``, where `small` goes to 0."""
        algebra = self if cut is None else Algebra(cut / UNIT, self.digits)
        parts, power, count = [Series.of(coefficient(0))], small, self.terms_needed(small, algebra.cut)
        for n in range(1, count + 1):
            parts.append(power.map(partial(chain.function, coefficient(n))))
            power = algebra.multiply(power, small) if n < count else power
        total = algebra.add(*parts)
        return Series(total.terms, total.space, min(total.known, small.known, (count + 1) * small.lowest))

    def terms_needed(self, small: Series, cut: float) -> int:
        if not small.terms:
            return 0
        return int(min(max(-(-min(cut, small.known) // small.lowest) - 1, 0), _MOST_TERMS))

    def by_leading_term(
        self, x: Series, function: Callable[[Power, Array, Array, Series], Series], plain: Array
    ) -> Series:
        """Write each element as ``c ε**p (1 + small)``, and join what `function` makes of those with one p.

        It is called with the power, the mask, c and small. Zeros and saturated elements get `plain`.
        """
        parts, done = [], np.zeros(x.space.shape, bool)
        for power, here in x.leading():
            here = here & np.isfinite(x.terms[power])
            c = np.where(here, x.terms[power], 1)
            rest = Series({key: t for key, t in x.terms.items() if key > power}, x.space, x.known)
            rest = rest.where(here).shifted(-power[0]).map(partial(np.multiply, 1 / c))
            is_slow = here & (rest.has(lambda key: key[0] <= 0) | bool(power[1]))  # in powers of 1 / log ε
            plain, here = np.where(is_slow, np.nan, plain), here & ~is_slow
            if here.any():
                parts.append(function(power, here, c, rest.where(here)).where(here))
                done = done | here
        return self.add(*parts, Series.of(np.where(done, 0, plain)))

    def power(self, x: Series, exponent: Array, of_number: Callable[[Array], Array]) -> Series:
        """``x**exponent``, which for plain numbers is `of_number`."""
        plain, c = of_number(x[CONSTANT]), x[CONSTANT]
        if (
            x.lowest == 0
            and all(not k for _, k in x.terms)
            and _all(np.isfinite(plain) & (plain != 0) & (c != 0))
        ):
            small = Series(
                {key: term / c for key, term in x.terms.items() if key != CONSTANT}, x.space, x.known
            )
            return self.compose(partial(_binomial_term, plain, exponent), small)  # the usual case
        x = x.map(lambda term: np.broadcast_to(term, np.shape(plain)))
        if x.known < _LONG:  # a root brings back a term that was cut off
            roots = np.where(x.has(lambda power: True), 0, np.real(exponent))
            if np.any((roots > 0) & (roots * x.known <= self.degree * UNIT)):
                raise TooShort

        def raised(power: Power, here: Array, c: Array, small: Series) -> Series:
            wanted = np.broadcast_to(np.real(exponent), here.shape)
            parts = []
            for a in np.unique(wanted[here]) if power[0] else [0.0]:
                shift, factor = _exponent(power[0] * float(a)), of_number(c)
                if power[0]:
                    factor = np.where(wanted == a, factor, 0)
                part = self.compose(
                    partial(_binomial_term, factor, exponent), small, max(self.cut - shift, 1)
                )
                lost = Series.of(np.where(np.isnan(factor), factor, 0))
                parts += [part.where(~np.isnan(factor)).shifted(shift, self.cut), lost]
            return self.add(*parts)

        return self.by_leading_term(x, raised, plain)

    def log(self, x: Series) -> Series:
        def logarithm(power: Power, here: Array, c: Array, small: Series) -> Series:
            regular = self.compose(lambda n: (-1) ** (n + 1) / n if n else np.log(c), small)
            return self.add(regular, Series({(0, -1): -power[0] / UNIT * np.ones_like(c)}, c))

        return self.by_leading_term(x, logarithm, np.log(x[CONSTANT]))

    def exp(self, x: Series) -> Series:
        """A term in ``log ε`` becomes a power of ε, and one that grows faster gives 0 or infinity."""
        is_fast = x.has(lambda power: power < (0, -1))
        exponents = np.where(is_fast, 0, -np.real(x[0, -1]))
        small = Series({key: term for key, term in x.terms.items() if key > CONSTANT}, x.space, x.known)
        value, parts = np.exp(np.where(is_fast, x.limit(), x[CONSTANT])), []
        for a in np.unique(exponents):
            shift, here = _exponent(UNIT * float(a)), exponents == a
            factor, moves = np.where(here, value, 0), small.where(here & ~is_fast & np.isfinite(value))
            part = self.compose(partial(_exponential_term, factor), moves, max(self.cut - shift, 1))
            parts.append(part.shifted(shift, self.cut))
        return self.add(*parts) if parts else x


def _any(term: np.ndarray) -> bool:
    return bool(term.size and (term.flat[0] or np.count_nonzero(term)))


def _all(mask: Array) -> bool:
    return np.count_nonzero(mask) == mask.size if mask.ndim else bool(mask)


def _broadcast(spaces: Iterable[Array]) -> Array:
    first, *others = spaces
    if all(space is first for space in others):
        return first
    shape = np.broadcast_shapes(first.shape, *[space.shape for space in others])
    return type(first)(shape, np.result_type(first.dtype, *[space.dtype for space in others]))


def _exponent(units: float) -> int:
    """The nearest integer, or a simple fraction of `UNIT` if rounding is all that stands between."""
    simple = round(units / 10_000) * 10_000
    return simple if abs(units - simple) < 16 else round(units)


def _exponential_term(factor: Array, n: int) -> Array:
    return factor / factorial(n)


def _binomial_term(factor: Array, a: Array, n: int) -> Array:
    found: Array = 1.0
    for j in range(n):
        found = found * (a - j) / (j + 1)
    return factor * found
