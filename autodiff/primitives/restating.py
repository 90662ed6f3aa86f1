"""Copies of primitives whose rules follow other conventions than the default ones."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from autodiff.core.primitive import REGISTRY, Primitive
from autodiff.core.spaces import Array, space_of
from autodiff.primitives.conventions import Conventions
from autodiff.primitives.elementwise import absolute
from autodiff.primitives.folds import EXTREMA, fold_at, running
from autodiff.primitives.indexing import ARRAY, add_at, take
from autodiff.primitives.kinds import Elementwise, General, Rule, chain, or_zeros, scale
from autodiff.primitives.kinks import TIE_ALONG_AXES, TIE_OF_TWO, TIP, kink_of
from autodiff.primitives.reductions import Axes, merge_axes, restore_axes, split_axes, sum_
from autodiff.primitives.strictness import Strict, strict_scale


def restated(primitive: Primitive, chosen: Conventions, line: str) -> Primitive:
    """`primitive` itself if these conventions make no difference to it. `line` is for the strict errors."""
    original = REGISTRY.get(primitive.name, primitive)  # a maximum whose rule is overridden still selects
    is_extremum = kink_of(original) in (TIE_OF_TWO, TIE_ALONG_AXES)
    selects = primitive.name == "where" or (chosen.strong_zero and is_extremum)
    product: Rule = scale if chosen.strong_zero is True or selects else _weak_scale
    if chosen.strict and primitive.name != "where":
        product = partial(strict_scale, name=primitive.name, line=line)
    if isinstance(primitive, Elementwise):
        primitive = _elementwise(primitive, chosen, product)
    elif isinstance(primitive, General):
        primitive = _general(primitive, chosen, product)
    kink = kink_of(primitive) if chosen.strict else None
    return Strict(primitive, kink, line) if kink else primitive


def _weak_scale(vector: Array, slope: Array) -> Array:
    """The product by IEEE's rules. The slope of a step function is no number, but the lack of one."""
    return scale(vector, slope) if type(slope) is float else np.multiply(vector, slope)


def _changed(primitive: Any, **attributes: Any) -> Any:
    other = copy.copy(primitive)
    vars(other).update(attributes)
    return other


def _elementwise(primitive: Elementwise, chosen: Conventions, product: Rule) -> Elementwise:
    kink, partials = kink_of(primitive), primitive.partials
    if primitive is absolute and chosen.abs_at_zero:
        partials = (_except_at(_is_real_zero, chosen.abs_at_zero, partials[0]),)
    elif kink is TIP and chosen.norm_at_zero:
        partials = tuple(_except_at(lambda out, *_: out == 0, chosen.norm_at_zero, p) for p in partials)
    elif kink is TIE_OF_TWO and chosen.ties != "share":
        first = {"first": 1.0, "last": 0.0}.get(chosen.ties, chosen.ties)  # type: ignore[arg-type]
        shares = (first, 1 - first)  # type: ignore[operator]
        partials = tuple(_except_at(lambda _, x, y: x == y, share, p) for share, p in zip(shares, partials))
    if partials is primitive.partials and product is scale:
        return primitive
    return _changed(primitive, partials=partials, product=product, _needs={})


def _is_real_zero(out: Array, x: Array) -> Array:
    return (x == 0) & (space_of(x).dtype.kind != "c")


def _except_at(is_special: Rule, slope: Any, usual: Any) -> Rule:
    return lambda *values: np.where(is_special(*values), slope, usual(*values))


def _general(primitive: General, chosen: Conventions, product: Rule) -> General:
    kink, ties = kink_of(primitive), chosen.ties
    if kink is TIE_ALONG_AXES and (ties != "share" or product is not scale):
        jvp, vjp = partial(_extremum_jvp, ties, product), partial(_extremum_vjp, ties, product)
    elif primitive in (running, fold_at) and ties in ("first", "last"):
        picking = _running_jvp if primitive is running else _fold_jvp
        jvp, vjp = partial(_if_extremum, primitive, partial(picking, ties == "first")), None
    elif kink is TIP and chosen.norm_at_zero:
        jvp, vjp = None, partial(_norm_vjp, primitive.vjp_rule)
    else:
        return primitive
    return _changed(primitive, jvp_rule=jvp, vjp_rule=vjp, fresh_shares=False)


def _shares(ties: str | float, out: Array, x: Array, axis: Axes) -> Array:
    """Each element's part in the slope of an extremum."""
    winners = merge_axes(np.equal(x, restore_axes(out, x, axis)), axis).astype(np.int64)
    count = np.sum(winners, -1, keepdims=True)
    if ties in ("first", "last"):
        shares = winners * (np.cumsum(winners, -1) == (1 if ties == "first" else count))
    else:
        shares = winners / np.maximum(count, 1)
    return split_axes(shares.astype(np.finfo(out.dtype).dtype), space_of(x).shape, axis)


def _extremum_jvp(ties: Any, product: Rule, tangents: tuple, out: Array, x: Array, axis: Axes) -> Array:
    return sum_(product(tangents[0], _shares(ties, out, x, axis)), axis=axis)


def _extremum_vjp(ties: Any, product: Rule, g: Array, out: Array, x: Array, axis: Axes) -> tuple[Array]:
    return (product(restore_axes(g, x, axis), _shares(ties, out, x, axis)),)


def _norm_vjp(usual: Any, g: Array, out: Array, x: Array, axis: Axes, **options: Any) -> tuple[Array]:
    (share,) = usual(g, out, x, axis=axis, **options)
    return (share + restore_axes(chain(g, np.where(out == 0, np.nan, 0.0)), x, axis),)


def _if_extremum(primitive: Any, picking: Rule, *args: Any, ufunc: str, **options: Any) -> Array:
    return (picking if ufunc in EXTREMA else primitive.jvp_rule)(*args, ufunc=ufunc, **options)


def _running_jvp(
    first: bool, tangents: Sequence[Array], out: Array, x: Array, ufunc: str, axis: int
) -> Array:
    """Each place takes the tangent of the element that leads there."""
    tangent, out, x = [np.swapaxes(each, axis, -1) for each in (tangents[0], out, x)]
    leads = (x == out) & (out != np.roll(out, 1, -1)) if first else x == out
    leaders = np.maximum.accumulate(np.where(leads, np.arange(x.shape[-1]), 0), -1)
    return np.swapaxes(np.take_along_axis(tangent, leaders, -1), axis, -1)


def _fold_jvp(
    first: bool, tangents: Sequence[Array], out: Array, base: Array, values: Array, places: Array, ufunc: str
) -> Array:
    """The candidates are ranked by their turn, the base first, and the best rank at each place wins."""
    turns = np.arange(1.0, space_of(values).size + 1) * (1 if first else -1)
    ranks = np.where(values == take(out, places, index=(ARRAY,)), turns, np.inf)
    best = fold_at(np.where(base == out, 0.0, np.inf), ranks, places, ufunc="minimum")
    wins = take(best, places, index=(ARRAY,)) == turns
    kept = chain(or_zeros(tangents[0], out), best == 0).astype(out.dtype)
    return add_at(kept, chain(or_zeros(tangents[1], values), wins), places, index=(ARRAY,))
