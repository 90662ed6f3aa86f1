"""Recursive filters, in the signal, the coefficients and the initial state.

A filter solves ``a * y = b * x + state``, where ``*`` is convolution. Its transpose is the same filter run
backward in time. The primitives act along the last axis.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import signal

from autodiff.core.node import Node
from autodiff.core.primitive import Primitive, settle
from autodiff.core.spaces import Array, space_of
from autodiff.numpy.conversion import as_array, as_inexact, holds_nodes
from autodiff.primitives.batching import Flags, all_batched
from autodiff.primitives.checks import require
from autodiff.primitives.kinds import General, Linear, or_zeros
from autodiff.scipy.ndimage.filters import overlaps
from autodiff.scipy.quirks import signaltools
from autodiff.staging.adapt.replacements import replaces


def _resized(x: Array, length: int) -> Array:
    """Cut off the last axis, or continue it with zeros."""
    missing = length - x.shape[-1]
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, missing)]) if missing > 0 else x[..., :length]


def _moved(x: Array, source: int, destination: int) -> Array:
    """`np.moveaxis`, without a needless view."""
    is_same = normalize_axis_index(source, x.ndim) == normalize_axis_index(destination, x.ndim)
    return x if is_same else np.moveaxis(x, source, destination)


def _plain_filter(x: np.ndarray, state: np.ndarray, b: np.ndarray, poles: np.ndarray) -> np.ndarray:
    """`poles` is `a` without its leading 1. The state may leave out trailing zeros."""
    order = max(len(b) - 1, len(poles), state.shape[-1])
    if x.ndim == 1 and x.size and not (poles.size or state.size):
        return np.convolve(b, x)[: x.size]
    if not poles.size and x.size > 50 * x.shape[-1]:  # without poles, SciPy takes the rows one by one
        poles = np.zeros(1, poles.dtype)
        order = max(order, 1)
    a, b = np.concatenate([np.ones(1, poles.dtype), poles]), _resized(b, order + 1)
    return signal.lfilter(b, a, x, zi=_resized(state, order))[0] if state.size else signal.lfilter(b, a, x)


def _from_rest(x: Array, b: Array, poles: Array) -> Array:
    return _filter(x, np.zeros((*x.shape[:-1], 0), x.dtype), b, poles)


def _filter_tangent(
    tangents: Sequence[Array], y: Array, x: Array, state: Array, b: Array, poles: Array
) -> Array:
    dx, dstate, db, dpoles = tangents
    total = _filter(or_zeros(dx, x), or_zeros(dstate, state), b, poles)
    if db is not None:
        total = total + _from_rest(x, db, poles)
    if dpoles is not None:
        total = total - _from_rest(y, np.pad(dpoles, (1, 0)), poles)
    return total


def _lagged(u: Array, x: Array, longest: int) -> Array:
    """The sum of ``u[n] * x[n - lag]`` for each lag from 0 to `longest`."""
    margins = (*[(0, 0)] * (x.ndim - 1), (longest, 0))
    return overlaps(u, x, margins=margins, mode="constant", box=False).reshape(-1)[::-1]


class _Filter(General):
    def needs(self, tracked: tuple[bool, ...]) -> tuple[bool, Sequence[bool]]:
        return (True, (True,) * 4) if any(tracked[2:]) else (False, (False, False, True, True))

    def is_linear(self, tracked: tuple[bool, ...]) -> bool:
        return not any(tracked[2:])

    def vjp(
        self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple[bool, ...]
    ) -> Sequence[Array]:
        x, state, b, poles = args
        if not any(tracked[1:]):
            return _from_rest(g[..., ::-1], b, poles)[..., ::-1], None, None, None
        backward = _from_rest(g[..., ::-1], np.ones(1, g.dtype), poles)
        u = backward[..., ::-1]  # the cotangent of the right side
        u = u.copy() if any(tracked[2:]) else u  # sums along negative strides are slow
        return (
            _from_rest(backward, b, poles[:0])[..., ::-1] if tracked[0] else None,
            _resized(u, space_of(state).shape[-1]).copy() if tracked[1] else None,
            _lagged(u, x, len(b) - 1) if tracked[2] else None,
            -_lagged(u, out, len(poles))[1:] if tracked[3] else None,
        )


def _batch(primitive: Primitive, args: Sequence[Array], batched: Flags, options: dict) -> Array:
    """Signals and their states may have any leading axes, but all share the coefficients."""
    if any(batched[2:]):
        return NotImplemented
    return primitive(*all_batched(args[:2], batched[:2]), *args[2:], **options)


_filter: _Filter = _Filter(
    _plain_filter, _filter_tangent, name="signal_filter", batch=_batch, fresh_shares=True
)


def _final_state(x: Array, y: Array, state: Array, b: Array, poles: Array) -> Array:
    """What the last samples add to the equations of the samples that have yet to come."""
    order = state.shape[-1]
    ahead = np.add.outer(np.arange(order), np.arange(order))
    spill = lambda s, taps: _resized(s[..., : -order - 1 : -1], order) @ _resized(taps, 2 * order)[ahead]
    return spill(x, b[1:]) - spill(y, poles) + _resized(state[..., x.shape[-1] :], order)


def _operands(*values: Any) -> list[Array]:
    arrays = [as_array(settle(x)) for x in values]  # a view of a view would cost a pass over its indices
    dtype = np.result_type(*[x.dtype for x in arrays])
    return [as_inexact(x.astype(dtype, copy=False)) for x in arrays]


def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """Filter `x` by the transfer function ``b / a``, as `scipy.signal.lfilter`.

    Examples
    --------
    >>> import autodiff as ad
    >>> ad.grad(lambda x: lfilter([1.0], [1.0, -0.5], x)[-1])(np.zeros(3))
    array([0.25, 0.5 , 1.  ])
    """
    if not holds_nodes([b, a, x, zi]):
        return signal.lfilter(b, a, x, axis, zi)
    b, a, x, *given = _operands(b, a, x, *([] if zi is None else [zi]))
    b, a, x = np.atleast_1d(b), np.atleast_1d(a), _moved(x, axis, -1)
    if b.ndim != 1 or a.ndim != 1 or not (b.size and a.size):
        raise ValueError(f"The coefficients of lfilter must be vectors, not of shapes {b.shape}, {a.shape}.")
    require(a[0] != 0, "The first coefficient of a in lfilter must not be 0.")
    b, poles, order = b / a[0], a[1:] / a[0], max(len(a), len(b)) - 1
    if zi is None:
        return _moved(_from_rest(x, b, poles), -1, axis)
    if given[0].ndim != x.ndim or given[0].shape[axis] != order:
        raise ValueError(f"zi needs {x.ndim} axes and length {order} along axis, not shape {given[0].shape}.")
    state = np.broadcast_to(np.moveaxis(given[0], axis, -1), (*x.shape[:-1], order))
    y = _filter(x, state, b, poles)
    return _moved(y, -1, axis), np.moveaxis(_final_state(x, y, state, b, poles), -1, axis)


def _plain_cascade(x: np.ndarray, state: np.ndarray, sos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The state has the sections along its last axis but one."""
    y, final = signal.sosfilt(sos.copy(), x, zi=np.moveaxis(state, -2, 0))
    return y, np.moveaxis(final, 0, -2)


def _plain_reversed(g: np.ndarray, final: np.ndarray, sos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The transposed cascade. Each section's state is the last two outputs of its denominator.

    To see those, each numerator is paired with the next denominator, and the last samples go step by step.
    """
    sos, memory, one = sos[::-1], np.moveaxis(final, -2, 0)[::-1], np.eye(1, 3, dtype=sos.dtype)
    paired = np.hstack([np.vstack([one, sos[:, :3]]), np.vstack([sos[:, 3:], one])])
    state = np.zeros((len(paired), *memory.shape[1:]), g.dtype)
    for k, (past, (_, b1, b2, _, a1, a2)) in enumerate(zip(memory, sos)):
        state[k] -= past @ [[a1, a2], [a2, 0]]
        state[k + 1] += past @ [[b1, b2], [b2, 0]]
    result, last = np.empty_like(g), g[..., 1::-1]
    if g.shape[-1] > 2:
        result[..., :1:-1], state = signal.sosfilt(paired, g[..., :1:-1], zi=state)
    outputs = []
    for section, held in zip(paired, state):
        last = signal.lfilter(section[:3], section[3:], last, zi=held)[0]
        outputs.append(last[..., ::-1])
    result[..., :2] = outputs.pop()
    return result, np.moveaxis(np.concatenate([outputs, memory], -1)[::-1, ..., :2], 0, -2)


def _transposing(other: str) -> Any:
    return lambda g, x, state, sos: _CASCADES[other](or_zeros(g[0], x), or_zeros(g[1], state), sos)


_CASCADES: dict[str, Linear] = {
    "forward": Linear(_plain_cascade, _transposing("back"), 2, name="signal_cascade", batch=_batch),
    "back": Linear(_plain_reversed, _transposing("forward"), 2, name="signal_reversed", batch=_batch),
}
_CASCADES["forward"].fresh_shares = True


def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """Filter `x` by a cascade of second-order sections, as `scipy.signal.sosfilt`.

    Examples
    --------
    >>> import autodiff as ad
    >>> ad.grad(lambda x: sosfilt([[1, 0, 0, 1, -0.5, 0]], x)[-1])(np.zeros(3))
    array([0.25, 0.5 , 1.  ])
    """
    if not holds_nodes([sos, x, zi]):
        return signal.sosfilt(sos, x, axis, zi)
    sos, x, *given = _operands(sos, x, *([] if zi is None else [zi]))
    sos, axis = np.atleast_2d(sos), normalize_axis_index(axis, x.ndim)
    if sos.ndim != 2 or sos.shape[1] != 6:
        raise ValueError(f"sos must have shape (n_sections, 6), not {sos.shape}.")
    require(sos[:, 3] == 1, "sos[:, 3] should be all ones")
    shape = (len(sos), *x.shape[:axis], 2, *x.shape[axis + 1 :])
    if given and given[0].shape != shape:
        raise ValueError(f"Invalid zi shape. It must be {shape}, not {given[0].shape}.")
    y = _moved(x, axis, -1)
    state = np.moveaxis(given[0] if given else np.zeros(shape, x.dtype), (0, axis + 1), (-2, -1))
    if isinstance(settle(sos), Node):
        finals = []
        for k, section in enumerate(sos):
            x, rest = y, (state[..., k, : 2 * len(given)], section[:3], section[4:])
            y = _filter(x, *rest)
            finals += [_final_state(x, y, *rest)] if given else []
        final: Array = np.stack(finals, -2) if given else None
    else:
        y, final = _CASCADES["forward"](y, state, sos)
    y = _moved(y, -1, axis)
    return (y, np.moveaxis(final, (-2, -1), (0, axis + 1))) if given else y


@replaces(signaltools.lfilter_zi)
def _steady_state(b: Any, a: Any) -> Array:
    """SciPy skips the division by ``a[0]`` where that is 1, and its slope with it."""
    b, a = map(np.atleast_1d, _operands(b, a))
    if b.ndim != 1 or a.ndim != 1:
        raise ValueError(f"The coefficients of lfilter_zi must be vectors, not {b.shape} and {a.shape}.")
    require((a[0] != 0) & (np.sum(a) != 0), "lfilter_zi needs an a whose first term and sum are not 0.")
    length = max(len(a), len(b))
    terms = (_resized(b, length) - np.sum(b) / np.sum(a) * _resized(a, length)) / a[0]
    return np.cumsum(terms[:0:-1])[::-1]


# `filtfilt` slices what it has reversed, and a view of a view would cost a pass over its indices.
replaces(signaltools.axis_reverse)(lambda a, axis=-1: settle(np.flip(a, axis)))
