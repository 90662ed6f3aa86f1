"""The progenitor whose Nodes are series in ε. Rules run on them unchanged, so both modes and all orders do.

The value of a Node is its limit. Only powers, logarithms, exponentials and choices have their own arithmetic
here. Any other primitive is smooth, and Taylor mode finds its series from its rule.
"""

from collections.abc import Callable, Iterator, Sequence
from math import gcd, log
from typing import Any

import numpy as np

from autodiff.core.blocks import block, finishing
from autodiff.core.node import Node
from autodiff.core.primitive import REGISTRY, Primitive, settle
from autodiff.core.progenitor import Progenitor
from autodiff.core.spaces import Array, space_of
from autodiff.methods.limits import spectra
from autodiff.methods.limits.series import CONSTANT, LINEAR, UNIT, Algebra, Power, Series, TooShort
from autodiff.methods.taylor.mode import Taylor
from autodiff.primitives.batching import by_broadcasting
from autodiff.primitives.kinds import Elementwise, Linear, Multilinear, chain
from autodiff.primitives.reductions import merge_axes
from autodiff.transforms.special_points.journal import parts_of
from autodiff.transforms.special_points.sites import COMPARISONS, ORDERINGS

limit: Linear = Linear(lambda x: x, lambda g, x: limit(g), name="ray_limit", batch=by_broadcasting)
"""The value as ε goes to 0. Tangents and cotangents that pass through it come to their limits too."""
del REGISTRY[limit.name]  # it means nothing away from a ray

slope = Primitive(np.zeros_like, "ray_slope", register=False, batch=by_broadcasting)
"""The coefficient of ε, which is infinite if a larger term that is not constant comes before it."""

moves = Primitive(lambda x: np.zeros_like(x, bool), "ray_moves", register=False, batch=by_broadcasting)
"""Which elements depend on ε."""


has_a_sign = Primitive(np.zeros_like, "ray_has_a_sign", register=False, batch=by_broadcasting)
"""Asks for longer series if some element is zero as far as short ones go, as ``ε**2`` is at first order."""


def _norm(x: Array, axis: tuple[int, ...], p: float = 2.0) -> Array:
    return np.sum(np.abs(x) ** p if p != 2 else np.real(np.conj(x) * x), axis) ** (1 / p)


def _logaddexp(x: Array, y: Array, ln_base: float = 1.0) -> Array:
    larger = np.maximum(x, y)
    gap = np.where(np.isinf(larger) & (x == y), 0.0, np.minimum(x, y) - larger)
    return larger + np.log(1.0 + np.exp(ln_base * gap)) / ln_base


def _extremum(pick: Callable[..., Array]) -> Callable[..., Array]:
    def extremum(x: Array, axis: tuple[int, ...]) -> Array:
        rows = merge_axes(x, axis)
        return np.take_along_axis(rows, pick(rows, -1)[..., None], -1)[..., 0]

    return extremum


def _running(x: Array, ufunc: str, axis: int) -> Array:
    rows = list(np.moveaxis(x, axis, 0))
    for k in range(1, len(rows)):
        rows[k] = getattr(np, ufunc)(rows[k - 1], rows[k])
    return np.stack(rows, axis)


def _recurrence(a: Array, b: Array, axis: int) -> Array:
    factors, rows = np.moveaxis(a, axis, 0), list(np.moveaxis(b, axis, 0))
    for k in range(1, len(rows)):
        rows[k] = chain(factors[k], rows[k - 1]) + rows[k]
    return np.stack(rows, axis)


def _fold_at(base: Array, values: Array, places: Array, ufunc: str) -> Array:
    items = list(base)
    for value, place in zip(values, places, strict=True):
        items[place] = getattr(np, ufunc)(items[place], value)
    return np.stack(items)


def _arctan2(y: Array, x: Array) -> Array:
    is_steep = np.abs(y) > np.abs(x)
    angle = np.arctan(np.where(is_steep, -x, y) / np.where(is_steep, y, x))
    side = np.where(y < 0, -np.pi, np.pi)
    return np.where(
        (x == 0) & (y == 0), 0.0, angle + np.where(is_steep, side / 2, np.where(x < 0, side, 0.0))
    )


_COMPOSITES: dict[str, Callable[..., Array]] = {
    "absolute": lambda x: _norm(x, ()) if np.iscomplexobj(x) else np.where(x < 0, -x, x),
    "maximum": lambda x, y: np.where((x > y) | np.isnan(x), x, y),
    "minimum": lambda x, y: np.where((x < y) | np.isnan(x), x, y),
    "fmax": lambda x, y: np.where((x > y) | np.isnan(y), x, y),
    "fmin": lambda x, y: np.where((x < y) | np.isnan(y), x, y),
    "copysign": lambda x, y: np.where((y < 0) | ((y == 0) & np.signbit(y)), -np.abs(x), np.abs(x)),
    "heaviside": lambda x, y: np.where(x == 0, y, 0.5 + 0.5 * np.sign(x)),
    "max": _extremum(np.argmax),
    "min": _extremum(np.argmin),
    "nanmax": lambda x, axis: np.max(np.where(np.isnan(x), -np.inf, x), axis),
    "nanmin": lambda x, axis: np.min(np.where(np.isnan(x), np.inf, x), axis),
    "running": _running,
    "fold_at": _fold_at,
    "square": lambda x: x * x,
    "divide": lambda x, y: x * np.reciprocal(1.0 * y),
    "length": np.sqrt,
    "inverse_length": lambda x: np.where(x == 0, 0.0, np.reciprocal(x)),
    "hypot": lambda x, y: np.sqrt(x * x + y * y),
    "euclidean_norm": _norm,
    "p_norm": _norm,
    "arctan2": _arctan2,
    "exp2": lambda x: np.exp(log(2) * x),
    "expm1": lambda x: np.exp(x) - 1.0,
    "log2": lambda x: np.log(x) / log(2),
    "log10": lambda x: np.log(x) / log(10),
    "log1p": lambda x: np.log(1.0 + x),
    "logaddexp": _logaddexp,
    "logaddexp2": lambda x, y: _logaddexp(x, y, log(2)),
}
"""The values of some primitives in terms of others. Their derivatives still come from their own rules."""

_PRODUCTS: dict[str, Callable[..., Array]] = {
    "prod": lambda x, axis: _running(merge_axes(x, axis), "multiply", -1)[..., -1],
    "cumprod": lambda x, axis: _running(x, "multiply", axis),
    "recurrence": _recurrence,
}
"""The same, element by element, for operands that grow and so have no Taylor series."""

_ROOTS = {"sqrt": 0.5, "cbrt": 1 / 3, "reciprocal": -1.0}
_POLYNOMIAL = ("add", "subtract", "multiply", "chain", "negative", "square", "where")  # their series end
_SUMS = ("sum", "cumsum", "add_at")


class Ray(Progenitor):
    """The tag of a Node is its `Series`.

    Attributes
    ----------
    peak : the largest coefficient of a growing term so far, beside which a smaller one may be noise
    """

    differentiates = False

    def __init__(self, order: int, degree: int) -> None:
        super().__init__()
        self.order, self.algebra, self.peak = order, Algebra(order, degree=degree), 0.0

    @property
    def epsilon(self) -> Node:
        one = np.float32(1)  # which widens no other dtype
        return self.node(Series({LINEAR: one}, one), one)

    def node(self, series: Series, like: Array) -> Array:
        """A Node for a series, in the space of `like`, or a plain value if it is a constant."""
        space = space_of(like)
        if series.space != space:
            series = Series(series.terms, space, series.known)
        for power, term in series.terms.items():
            if power >= CONSTANT:
                break
            self.peak = max(self.peak, float(np.max(np.abs(term), initial=0, where=np.isfinite(term))))
        value = np.asarray(series.limit())
        value = value if type(like) is np.ndarray else value[()]
        return value if series.is_constant else Node(value, self, series, space)

    @block
    def loosely(self) -> Iterator[None]:
        """A block in which coefficients that agree to a few digits cancel."""
        with finishing(setattr, self, "algebra", self.algebra):
            self.algebra = Algebra(self.order, 0.25, self.algebra.degree)
            yield

    def series(self, value: Array) -> Series:
        value = settle(value)
        return value.tag if isinstance(value, Node) and value.progenitor is self else Series.of(value)

    def reveal(self, node: Node, request: str, lossless: bool) -> Array:
        return node.contents

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        name, (values, tags) = primitive.name, self.unwrap(args)
        if primitive in (limit, slope, moves, has_a_sign):
            return self._read(primitive, tags[0], values[0])
        if primitive is spectra.eigh:
            return tuple(map(self.node, *spectra.expand(self.algebra, tags[0])))
        if name in COMPARISONS:
            return self._compare(primitive, args, values)
        if name in ORDERINGS:
            return primitive(_ranks(tags[0]), *values[1:], **options)
        if primitive.in_place:
            values[0] = np.array(values[0])
        out = primitive(*values, **options)
        if name in ("isinf", "isfinite"):  # a large number is not yet infinite
            return primitive(tags[0][CONSTANT])[()]
        if not primitive.differentiable or not any(space_of(part).inexact for part in parts_of(out)):
            return out
        if isinstance(primitive, Linear):
            return self.node(self._linear(primitive, args, options, out), out)
        operands = [tag or Series.of(value) for value, tag in zip(values, tags, strict=True)]
        if isinstance(primitive, Multilinear):
            return self.node(self._product(primitive, operands, options, out), out)
        if (found := self._to_first_order(primitive, operands, values, out)) is not None:
            return self.node(found, out)
        if name in _COMPOSITES:
            return self.node(
                _with_value(self.series(_COMPOSITES[name](*args, **options)), operands, out), out
            )
        if isinstance(primitive, Elementwise):
            return self.node(self._elementwise(primitive, args, operands, out), out)
        if name in _PRODUCTS and any(power < CONSTANT for x in operands for power in x.terms):
            return self.node(self.series(_PRODUCTS[name](*args, **options)), out)
        parts = self._by_taylor(primitive, values, tags, options, out)
        return tuple(map(self.node, parts, out)) if type(out) is tuple else self.node(parts[0], out)

    def _to_first_order(
        self, primitive: Any, operands: list[Series], values: list[Array], out: Array
    ) -> Series | None:
        """A shortcut for the shortest series: where a function is smooth, its rule gives the next term."""
        if self.order != 2 or not isinstance(primitive, Elementwise) or primitive.name in _POLYNOMIAL:
            return None
        if primitive.kink or (primitive.singular and np.any(primitive.singular(out, *values))):
            return None
        if not all(x.terms.keys() <= {CONSTANT, LINEAR} and x.known >= 2 * UNIT for x in operands):
            return None
        parts = [
            primitive.product(x[LINEAR], partial(out, *values))
            for x, partial in zip(operands, primitive.partials, strict=True)
            if LINEAR in x.terms and partial
        ]
        if not all(np.isfinite(part).all() for part in (out, *parts)):
            return None
        return self.algebra.gathered({CONSTANT: [out]} | ({LINEAR: parts} if parts else {}), out, 2 * UNIT)

    def _read(self, primitive: Primitive, x: Series, value: Array) -> Array:
        if x.known <= (0 if primitive is limit else UNIT):
            raise TooShort
        if primitive is has_a_sign:
            if x.known <= 3 * UNIT and not x.has(lambda power: True).all():
                raise TooShort
            return value
        if primitive is moves:
            return x.has(lambda power: power != CONSTANT)[()]
        if primitive is limit:
            found = np.asarray(x.limit(np.finfo(x.space.dtype).eps ** 0.7 * self.peak))
            return found if type(value) is np.ndarray else found[()]
        if x.terms.keys() <= {CONSTANT, LINEAR}:
            return x[LINEAR][()]
        return (
            Series({key: t for key, t in x.terms.items() if key != CONSTANT}, x.space)
            .shifted(-UNIT)
            .limit()[()]
        )

    def _compare(self, primitive: Primitive, args: Sequence[Array], values: list[Array]) -> Array:
        a, b = map(self.series, args)
        usual = primitive(*values)
        is_tied: Array = np.equal(*values)
        if not is_tied.any():
            return usual
        gap = self.algebra.subtract(a, b)
        is_plain = ~is_tied | ~np.isfinite(a[CONSTANT]) | ~np.isfinite(b[CONSTANT])
        ranked = Series(
            {key: term for key, term in gap.terms.items() if key != CONSTANT or gap.lowest < 0},
            gap.space,
            gap.known,
        )
        return np.asarray(np.where(is_plain, usual, primitive(ranked.first(), 0)))[()]

    def _linear(self, primitive: Any, args: Sequence[Array], options: dict, out: Array) -> Series:
        count = primitive.operands or len(args)
        operands, indices = list(map(self.series, args[:count])), args[count:]

        def apply(terms: list[Array]) -> Array:
            first = np.array(terms[0]) if primitive.in_place else terms[0]
            return np.asarray(primitive.function(first, *terms[1:], *indices, **options))

        terms = {}
        for power in {power for series in operands for power in series.terms}:
            parts = [series[power] for series in operands]
            terms[power] = apply(parts)
            if primitive.name in _SUMS and power != CONSTANT:
                terms[power] = self.algebra.cleaned(terms[power], apply(list(map(np.abs, parts))))
        return Series(terms, out, min(series.known for series in operands))

    def _product(self, primitive: Primitive, factors: list[Series], options: dict, out: Array) -> Series:
        def multiply(power: Power, *terms: Array) -> Array:
            found = primitive.function(*terms, **options)
            if power == CONSTANT:
                return found
            return self.algebra.cleaned(found, np.abs(primitive.function(*map(np.abs, terms), **options)))

        return self.algebra.product(multiply, factors, out)

    def _elementwise(
        self, primitive: Elementwise, args: Sequence[Array], operands: list[Series], out: Array
    ) -> Series:
        name, algebra, x = primitive.name, self.algebra, operands[0]
        if name in ("add", "subtract", "multiply", "chain"):
            found = getattr(algebra, "multiply" if name == "chain" else name)(*operands)
            return algebra.add(found, lost) if (lost := _lost_factors(name, x, operands[1], out)) else found
        if name == "where":
            condition, (a, b) = self.unwrap(args)[0][0], operands[1:]
            terms = {key: np.where(condition, a.term(key), b.term(key)) for key in a.terms | b.terms}
            return Series(terms, out, min(a.known, b.known))
        if name == "sign":
            return Series.of(np.sign(x.first()))
        if name == "negative":
            return x.map(np.negative)
        if name in _ROOTS:
            return algebra.power(x, _ROOTS[name], primitive.function)
        if name == "power":
            if not isinstance(args[1], Node):
                return algebra.power(x, args[1], lambda base: np.power(base, args[1]))
            return _with_value(algebra.exp(algebra.multiply(operands[1], algebra.log(x))), operands, out)
        if name in ("log", "exp"):
            return getattr(algebra, name)(x)
        followed = [k for k, arg in enumerate(args) if isinstance(arg, Node)]
        if len(followed) > 1:
            if primitive.in_powers and np.isinf(out).any():
                return _with_value(self.series(primitive.in_powers(*args)), operands, out)
            return self._by_taylor(primitive, *self.unwrap(args), {}, out)[0]
        return self._of_one(primitive, args, followed[0], out)

    def _of_one(self, primitive: Elementwise, args: Sequence[Array], position: int, out: Array) -> Series:
        """A function of one series: its Taylor series, or where it has none, the integral of its slope."""
        x, values = args[position].tag, self.unwrap(args)[0]
        is_large = x.has(lambda power: power < CONSTANT)
        small = Series({key: term for key, term in x.terms.items() if key > CONSTANT}, x.space, x.known)
        small = small.where(~is_large)
        count = self.algebra.terms_needed(small, self.algebra.cut)
        with Taylor(max(count, 1)) as taylor:
            values[position] = Node(values[position], taylor, taylor.line(x.space.ones()), x.space)
            found = taylor.unwrap([primitive(*values)])[1][0] or [None] * max(count, 1)
        terms = [out, *[space_of(out).zeros() if term is None else term for term in found]]
        is_flat: Array = False
        if primitive.singular and position == primitive.singular_in % len(args):
            is_flat = primitive.singular(out, *self.unwrap(args)[0]) & (terms[1] == 0)
        is_singular = (is_large | is_flat | ~np.isfinite(terms[1])) & x.has(lambda power: power != CONSTANT)
        series = self.algebra.compose(lambda n: np.where(is_singular, 0, terms[n]) if n else out, small)
        if not is_singular.any():
            return series
        if primitive.in_powers:
            powers = self.series(primitive.in_powers(*args))
            return self.algebra.add(series.where(~is_singular), powers.where(is_singular))
        if (
            primitive.needs(tuple(k == position for k in range(len(args))))[0]
            or not np.isfinite(out[is_singular]).all()
        ):
            saturates = x.has(lambda power: power[0] < 0) & np.isfinite(out)  # log ε is too slow for that
            is_lost = is_singular & ~saturates
            return self.algebra.add(series, Series.of(np.where(is_lost, np.nan, 0).astype(out.dtype)))
        partial: Any = primitive.partials[position]
        rate = self.algebra.multiply(self.series(partial(out, *args)), _differentiated(x))
        return self.algebra.add(series, _integrated(rate.where(is_singular)))

    def _by_taylor(
        self, primitive: Primitive, values: list[Array], tags: list[Series | None], options: dict, out: Array
    ) -> list[Series]:
        """The results of a smooth primitive, as Taylor series in the root of ε that all its operands have."""
        given = [tag for tag in tags if tag is not None]
        powers = {power for series in given for power in series.terms}
        known, unit = (
            min(self.algebra.cut, *[series.known for series in given]),
            gcd(UNIT, *[p for p, _ in powers]),
        )
        if any(p < 0 or k for p, k in powers) or unit < UNIT // 12:
            return [Series.of(np.nan * part) for part in parts_of(out)]
        with Taylor(count := max(int(-(-known // unit)) - 1, 1)) as taylor:
            wanted = [(n * unit, 0) for n in range(1, count + 1)]
            nodes = [
                value if x is None else Node(value, taylor, tuple(map(x.terms.get, wanted)), x.space)
                for value, x in zip(values, tags, strict=True)
            ]
            found = taylor.unwrap(parts_of(primitive(*nodes, **options)))
        return [
            Series(
                {(n * unit, 0): t for n, t in enumerate([value, *(terms or ())]) if t is not None},
                value,
                known if terms else np.inf,
            )
            for value, terms in zip(*found, strict=True)
        ]


def _lost_factors(name: str, a: Series, b: Series, out: Array) -> Series | None:
    """NaN where a factor has no series, though the other is small. Only the chain rule's zero beats that."""
    if name not in ("multiply", "chain"):
        return None
    lost_a, lost_b = np.isnan(a.term(CONSTANT)), np.isnan(b.term(CONSTANT))
    if not (lost_a.any() or lost_b.any()):
        return None
    if name == "chain":
        lost_a, lost_b = lost_a & b.has(lambda power: True), lost_b & a.has(lambda power: True)
    return Series.of(np.where(lost_a | lost_b, np.nan, np.zeros_like(out)))


def _with_value(series: Series, operands: Sequence[Series], out: Array) -> Series:
    """Give a result the very bits that NumPy gives, where it has them, so that later ties stay ties."""
    constant = series[CONSTANT]
    if any(operand.lowest < 0 for operand in operands):
        return series
    if np.array_equal(out, constant):
        return series
    is_plain = np.isfinite(out) & np.isfinite(constant) & np.isclose(out, constant, 1e-3, 1e-3)
    is_plain = is_plain & ~series.has(lambda power: power < CONSTANT)
    return Series(series.terms | {CONSTANT: np.where(is_plain, out, constant)}, out, series.known)


def _ranks(x: Series) -> np.ndarray:
    """Plain numbers in the order of the series, so that the next term breaks each tie."""
    terms = np.array([np.ravel(term) for term in x.terms.values()] or [np.zeros(x.space.size)])
    order = np.lexsort(terms[::-1])
    rises = np.any(terms[:, order[1:]] != terms[:, order[:-1]], 0)
    ranks = np.zeros(x.space.size)
    ranks[order[1:]] = np.cumsum(rises)
    return np.where(np.isnan(x[CONSTANT]), np.nan, ranks.reshape(x.space.shape))


def _differentiated(x: Series) -> Series:
    terms = {(p - UNIT, 0): term * (p / UNIT) for (p, k), term in x.terms.items() if p and not k}
    lost = np.where(x.has(lambda power: power[1] != 0), np.nan, terms.get(CONSTANT, 0))
    return Series(terms | {CONSTANT: lost}, x.space, x.known - UNIT)


def _integrated(rate: Series) -> Series:
    terms = {
        (p + UNIT, 0): term / (p / UNIT + 1) for (p, k), term in rate.terms.items() if p > -UNIT and not k
    }
    is_lost = rate.has(lambda power: power[1] != 0 or power[0] <= -UNIT) | ~np.isfinite(rate[CONSTANT])
    is_lost = is_lost | ~np.isfinite(rate.first())  # an unknown factor hides the power too
    return Series(terms | {CONSTANT: np.where(is_lost, np.nan, 0)}, rate.space, rate.known + UNIT)
