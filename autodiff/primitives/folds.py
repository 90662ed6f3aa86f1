"""Primitives that fold many elements together with a binary ufunc, which the option `ufunc` names."""

from collections.abc import Sequence

import numpy as np

from autodiff.core.errors import user_line
from autodiff.core.primitive import REGISTRY, Primitive
from autodiff.core.spaces import Array
from autodiff.primitives.batching import Flags, all_batched, by_shifting_axes
from autodiff.primitives.elementwise import direction
from autodiff.primitives.indexing import ARRAY, add_at, take
from autodiff.primitives.kinds import Elementwise, General, chain
from autodiff.primitives.kinks import Kink
from autodiff.primitives.reductions import recurrence
from autodiff.primitives.shapes import broadcast, concatenate, copy
from autodiff.primitives.shortcuts import shortcut

EXTREMA = ("maximum", "minimum", "fmax", "fmin")
_LN_BASES = {"logaddexp": 1.0, "logaddexp2": float(np.log(2))}

ORDER_FREE = frozenset({"add", "subtract", "multiply", "divide", "hypot", *EXTREMA, *_LN_BASES})
"""The ufuncs for which `fold_at` has a derivative: the order of the values folded in does not matter."""


def _after(first: float, x: Array) -> Array:
    """`x`, after one more element along its last axis."""
    return concatenate(np.full((*x.shape[:-1], 1), first, x.dtype), x, axis=x.ndim - 1)


def _step_slopes(out: Array, x: Array, ufunc: str) -> tuple[Array, Array]:
    """The partials of ``out[i] = ufunc(out[i - 1], x[i])`` along the last axis, from ``out[0] = x[0]``."""
    now, before = out[..., 1:], out[..., :-1]
    if ufunc in EXTREMA:
        # All that have tied for the lead so far have equal shares.
        stays, ties = _after(0, (now == before).astype(out.dtype)), (x == out).astype(out.dtype)
        share = ties / np.maximum(recurrence(stays, ties, axis=x.ndim - 1), 1)
        return stays * (1 - share), share
    step = REGISTRY.get("power" if ufunc == "float_power" else ufunc)
    if not isinstance(step, Elementwise) or None in step.partials:
        raise TypeError(
            f"{ufunc}.reduce and {ufunc}.accumulate have no derivative ({user_line()}).\n"
            f"Call {ufunc} in a loop, or pass ad.stop_gradient(x) if no derivative should flow here."
        )
    carried, fresh = [
        broadcast(partial(now, before, x[..., 1:]), shape=now.shape).astype(out.dtype)  # type: ignore[misc]
        for partial in step.partials
    ]
    return _after(0, carried), _after(1, fresh)


def _running_jvp(tangents: tuple, out: Array, x: Array, ufunc: str, axis: int) -> Array:
    tangent, out, x = [np.swapaxes(each, axis, -1) for each in (tangents[0], out, x)]
    carried, fresh = _step_slopes(out, x, ufunc)
    return np.swapaxes(recurrence(carried, chain(tangent, fresh), axis=x.ndim - 1), axis, -1)


def _to_leaders(g: Array, out: np.ndarray, x: np.ndarray, ufunc: str, axis: int) -> tuple[Array] | None:
    """Where nothing ties for the lead, each leader takes the cotangents of its whole stretch."""
    if ufunc not in EXTREMA or np.isnan(out).any():
        return None
    g, out, x = [np.swapaxes(each, axis, -1) for each in (g, out, x)]
    leads = x == out
    if np.any(leads[..., 1:] & (out[..., 1:] == out[..., :-1])):
        return None
    share, leaders = np.zeros(x.shape, g.dtype), np.flatnonzero(leads)
    share.put(leaders, np.add.reduceat(g.reshape(-1), leaders))
    return (np.swapaxes(share, axis, -1),)


@shortcut(_to_leaders)
def _running_vjp(g: Array, out: Array, x: Array, ufunc: str, axis: int) -> tuple[Array]:
    g, out, x = [np.swapaxes(each, axis, -1) for each in (g, out, x)]
    carried, fresh = _step_slopes(out, x, ufunc)
    totals = recurrence(_after(0, carried[..., :0:-1]), g[..., ::-1], axis=x.ndim - 1)[..., ::-1]
    return (np.swapaxes(chain(totals, fresh), axis, -1),)


def _tied_so_far(out: Array, x: Array, ufunc: str, axis: int) -> Array:
    """Where the lead is shared: among the places with one result, which are adjacent, two attain it."""
    if ufunc not in EXTREMA:
        return np.False_
    out, x = np.swapaxes(out, axis, -1), np.swapaxes(x, axis, -1)
    places, stays = np.arange(x.shape[-1]), out == np.roll(out, 1, -1)
    latest = lambda mask: np.maximum.accumulate(np.where(mask, places, 0), -1)
    return np.swapaxes(latest(x == out) > latest(np.logical_not(stays)), axis, -1)


def _running(x: Array, ufunc: str, axis: int) -> Array:
    return getattr(np, ufunc).accumulate(x, axis, x.dtype)


running = General(
    _running,
    _running_jvp,
    _running_vjp,
    batch=by_shifting_axes,
    fresh_shares=True,
    kink=Kink("tie", _tied_so_far, "mixture"),
)
"""``ufunc.accumulate`` along an axis that is not empty, in the dtype of its operand."""


def _fold_at(base: Array, values: Array, places: Array, ufunc: str) -> Array:
    out = np.array(base)
    getattr(np, ufunc).at(out, places, values)
    return out


def _at(x: Array, places: Array) -> Array:
    return take(x, places, index=(ARRAY,))


def _plus_at(base: Array, values: Array, places: Array) -> Array:
    return add_at(copy(base), values, places, index=(ARRAY,))


def _cofactors(base: Array, values: Array, places: Array) -> Array:
    """For each value, the product of all else at its place. Dividing by the value would fail at 0."""

    def earlier(factors: Array, places: Array) -> Array:
        follows = _after(False, places[1:] == places[:-1])
        return recurrence(
            np.where(follows, _after(0, factors[:-1]), 0), (~follows).astype(base.dtype), axis=0
        )

    order = np.argsort(places)
    factors, groups = _at(values, order), _at(places, order)
    others = chain(earlier(factors, groups), earlier(factors[::-1], groups[::-1])[::-1])
    return chain(_at(base, places), _plus_at(np.zeros(others.shape, others.dtype), others, order))


def _fold_slopes(out: Array, base: Array, values: Array, places: Array, ufunc: str) -> tuple[Array, Array]:
    """The partial of the result at each place by the base there, and by each value that goes there."""
    if ufunc in ("add", "subtract"):
        return 1.0, 1.0 if ufunc == "add" else -1.0
    if ufunc in ("multiply", "divide"):
        whole = fold_at(np.ones(out.shape, out.dtype), values, places, ufunc=ufunc)
        return whole, _cofactors(base, values, places) if ufunc == "multiply" else -_at(out, places) / values
    pairs = ((base, out), (values.astype(out.dtype, copy=False), _at(out, places)))
    if ufunc == "hypot":
        return direction(*pairs[0]), direction(*pairs[1])
    if ufunc in EXTREMA:
        own, given = [(x == result).astype(out.dtype) for x, result in pairs]
    else:
        # Equal infinities are a tie. Dividing by the total undoes the rounding of a large result.
        gaps = [np.where((x == result) & np.isinf(x), 0.0, x - result) for x, result in pairs]
        own, given = [np.exp(_LN_BASES[ufunc] * gap) for gap in gaps]
    total = _plus_at(own, given, places)
    total = total + (total == 0)  # nothing equals an extremum that is NaN
    return own / total, given / _at(total, places)


def _fold_jvp(tangents: tuple, out: Array, base: Array, values: Array, places: Array, ufunc: str) -> Array:
    own, given = _fold_slopes(out, base, values, places, ufunc)
    total = np.zeros(out.shape, out.dtype) if tangents[0] is None else chain(tangents[0], own)
    return total if tangents[1] is None else _plus_at(total, chain(tangents[1], given), places)


def _fold_vjp(g: Array, out: Array, base: Array, values: Array, places: Array, ufunc: str) -> tuple:
    own, given = _fold_slopes(out, base, values, places, ufunc)
    return chain(g, own), chain(_at(g, places), given), None


def _tied_at(out: Array, base: Array, values: Array, places: Array, ufunc: str) -> Array:
    if ufunc not in EXTREMA:
        return np.False_
    attains = np.where(values == _at(out, places), 1.0, 0.0)
    return fold_at(np.where(base == out, 1.0, 0.0), attains, places, ufunc="add") > 1


def _batch_fold(fold: Primitive, args: Sequence[Array], batched: Flags, options: dict) -> Array:
    base, values, places = all_batched(args, batched)
    places = places + base.shape[1] * np.arange(len(base))[:, None]
    return fold(base.ravel(), values.ravel(), places.ravel(), **options).reshape(base.shape)


fold_at: General = General(
    _fold_at, _fold_jvp, _fold_vjp, batch=_batch_fold, kink=Kink("tie", _tied_at, "mixture")
)
"""``ufunc.at`` on a copy of the vector `base`. There is at least one value, and no place is negative."""
