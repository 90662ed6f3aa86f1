"""Decisions between equal values, where a nearby input may take another path.

A comparison or a sort has no derivative of its own, but it chooses what is differentiated.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core.node import primal
from autodiff.core.spaces import Array
from autodiff.numpy.discrete import arguments_of

_ORDERS, _EQUALITIES = ("less", "less_equal", "greater", "greater_equal"), ("equal", "not_equal")


def _has_repeats(a: Array, axis: int | None = -1, *_: Any, **__: Any) -> bool:
    ranked = np.sort(np.atleast_1d(a), axis).swapaxes(0, axis or 0)
    return bool(np.any(ranked[1:] == ranked[:-1]))


def _is_repeated(extremum: Callable[..., Array]) -> Callable[..., bool]:
    def test(a: Array, axis: int | None = None, *_: Any, **__: Any) -> bool:
        return bool(np.any(np.sum(a == extremum(a, axis, keepdims=True), axis) > 1))

    return test


def _rank_is_shared(rows: Array, ranks: Array) -> bool:
    ranked = np.sort(rows)
    picked = np.take_along_axis(ranked, ranks, -1)
    beside = (np.clip(ranks + side, 0, rows.shape[-1] - 1) for side in (-1, 1))
    return any(np.any((k != ranks) & (np.take_along_axis(ranked, k, -1) == picked)) for k in beside)


_TIES: dict[str, Callable[..., bool]] = {
    **dict.fromkeys(("stable_order", "argsort"), _has_repeats),
    **dict.fromkeys(("argmax", "nanargmax"), _is_repeated(np.fmax.reduce)),
    **dict.fromkeys(("argmin", "nanargmin"), _is_repeated(np.fmin.reduce)),
    "ranked": _rank_is_shared,
    "searchsorted": lambda a, v, *_, **__: bool(np.isin(v, a).any()),
    "digitize": lambda x, bins, *_, **__: bool(np.isin(x, bins).any()),
}


def kind_of_close_call(
    name: str, operands: Sequence[Array], options: dict[str, Any], is_internal: bool
) -> str:
    """Whether one of the library's primitives met a "boundary" or a "tied order", or else nothing."""
    if name in _TIES:
        args, kwargs = arguments_of(list(map(primal, operands)), options)
        return "tied order" if _TIES[name](*args, **kwargs) else ""
    # A test for equality within the library picks a formula, and one for order may end a support.
    if name in _ORDERS or (name in _EQUALITIES and not is_internal):
        left, right = map(primal, operands)
        return "boundary" if np.any(left == right) else ""
    return ""
