"""The compiled filters of `scipy.ndimage`. Each takes a code for its boundary mode, and writes into `output`.

A correlation is the sum of ``g[i] * x[i + k] * weights[k]`` with `g` left open. Leaving `x` or `weights` open
instead gives its two transposes, so three primitives are closed under differentiation.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, as_inexact, holds_nodes, reveal
from autodiff.primitives.batching import Flags
from autodiff.primitives.kinds import Multilinear, chain
from autodiff.scipy.internals import search_result
from autodiff.scipy.quirks import nd_image, rank_filter_1d
from autodiff.staging.adapt.calls import callee
from autodiff.staging.adapt.replacements import replaces

MODES = ("nearest", "wrap", "reflect", "mirror", "constant", "grid-wrap", "grid-constant")
"""By SciPy's codes."""

Margins = tuple[tuple[int, int], ...]
"""How far a filter reaches before and after its centre, along each axis."""


def folded(places: Array, n: int, mode: str) -> Array:
    """The index whose value an array of length `n` has at each of these places. For a constant it is n."""
    if mode == "nearest":
        return np.clip(places, 0, n - 1)
    if mode.endswith("constant"):
        return np.where((places < 0) | (places >= n), n, places)
    if mode.endswith("wrap"):
        return places % n
    period = 2 * n if mode == "reflect" else max(2 * n - 2, 1)
    return np.minimum(places % period, period - (mode == "reflect") - places % period)


def _plain_correlation(
    x: np.ndarray, weights: np.ndarray, margins: Margins, mode: str, box: bool
) -> np.ndarray:
    """A `box` is a mean along one axis, which a running sum serves."""
    # SciPy takes weights below 1e-16 for zeros, but a tangent may be as small as that.
    exponent = int(np.frexp(np.max(abs(weights)))[1])
    if exponent < -8 and not box:
        return _plain_correlation(x, weights / 2.0**exponent, margins, mode, box) * 2.0**exponent
    weights = np.conj(weights)  # for SciPy to undo
    origins = [before - n // 2 for (before, _), n in zip(margins, weights.shape)]
    if weights.size in weights.shape:
        axis = weights.shape.index(weights.size)
        routine, kernel = (
            (ndimage.uniform_filter1d, weights.size) if box else (ndimage.correlate1d, weights.ravel())
        )
        return routine(x, kernel, axis, mode=mode, origin=origins[axis])
    return ndimage.correlate(x, weights, mode=mode, origin=origins)


def _plain_spread(g: np.ndarray, weights: np.ndarray, margins: Margins, mode: str, box: bool) -> np.ndarray:
    """Correlate the other way, and add what lands beyond an edge to the elements that were read there."""
    mirrored = tuple([pair[::-1] for pair in margins])
    is_symmetric = mirrored == margins and all(
        np.array_equal(weights, np.flip(weights, k)) for k in range(g.ndim)
    )
    if mode.endswith(("constant", "wrap")) or (mode == "reflect" and is_symmetric):
        return _plain_correlation(g, np.flip(weights), mirrored, mode, box)
    full = _plain_correlation(np.pad(g, margins), np.flip(weights), mirrored, "constant", box)
    for axis, ((before, after), n) in enumerate(zip(margins, g.shape)):
        lines, places = np.moveaxis(full, axis, 0), np.r_[-before:0, n : n + after]
        for source, target in zip(places + before, folded(places, n, mode) + before):
            lines[target] += lines[source]
        full = np.moveaxis(lines[before : before + n], 0, axis)
    return full


def _plain_overlaps(g: np.ndarray, x: np.ndarray, margins: Margins, mode: str, box: bool) -> np.ndarray:
    names = {"nearest": "edge", "reflect": "symmetric", "mirror": "reflect"}
    extended: Any = np.pad(x, margins, names.get(mode, mode.removeprefix("grid-")))  # type: ignore[call-overload]
    windows = np.lib.stride_tricks.sliding_window_view(extended, g.shape)
    axes, g = list(range(g.ndim)), np.ascontiguousarray(g)
    sums = [np.einsum(windows[k], axes, g, axes, []) for k in np.ndindex(windows.shape[: g.ndim])]
    return np.reshape(sums, windows.shape[: g.ndim])


def _batch(primitive: Primitive, args: Sequence[Array], batched: Flags, options: dict) -> Array:
    if batched[1]:
        return NotImplemented
    return primitive(args[0], args[1][None], **options | {"margins": ((0, 0), *options["margins"])})


_correlation: Multilinear = Multilinear(
    _plain_correlation,
    lambda k, g, x, w, **options: overlaps(g, x, **options) if k else _spread(g, w, **options),
    "signal_correlation",
    _batch,
)
_spread: Multilinear = Multilinear(
    _plain_spread,
    lambda k, x, g, w, **options: overlaps(g, x, **options) if k else _correlation(x, w, **options),
    "signal_spread",
    _batch,
)
overlaps: Multilinear = Multilinear(
    _plain_overlaps,
    lambda k, w, g, x, **options: _spread(g, w, **options) if k else _correlation(x, w, **options),
    "signal_overlaps",
)


@replaces(nd_image.correlate)
def _correlate(
    x: Array, weights: Array, output: Array, mode: int, cval: Any, origins: Sequence[int], box: bool = False
) -> None:
    margins = tuple([(int(n // 2 + k), int(n - 1 - n // 2 - k)) for n, k in zip(weights.shape, origins)])
    x = as_inexact(x).astype(np.promote_types(x.dtype, np.result_type(output.dtype, 0.0)), copy=False)
    result = _correlation(x, weights, margins=margins, mode=MODES[mode], box=box) if x.size else x
    if MODES[mode].endswith("constant") and (holds_nodes([cval]) or cval != 0):
        # The weight that falls outside is exactly 0 in the interior, where a NaN for cval must not show.
        inner = tuple([slice(before, before + n) for (before, _), n in zip(margins, x.shape)])
        outside = np.pad(np.zeros(x.shape), margins, constant_values=1.0)
        result = result + chain(
            _correlation(outside, weights, margins=margins, mode="nearest", box=False)[inner], cval
        )
    output[...] = result


@replaces(nd_image.correlate1d)
def _correlate1d(
    x: Array, weights: Array, axis: int, output: Array, mode: int, cval: Any, origin: int, box: bool = False
) -> None:
    weights = weights.reshape([-1 if k == axis else 1 for k in range(x.ndim)])
    _correlate(x, weights, output, mode, cval, [origin * (k == axis) for k in range(x.ndim)], box)


@replaces(nd_image.uniform_filter1d)
def _uniform(x: Array, size: int, *rest: Any) -> None:
    _correlate1d(x, np.full(size, 1 / size), *rest, box=True)  # type: ignore[misc]


def _choose(routine: Any, x: Array, a: Any, b: Any, output: Array, mode: int, cval: Any, *rest: Any) -> None:
    """A filter that picks one element of each window, which `a` and `b` describe."""
    if routine is nd_image.min_or_max_filter and b is not None:
        raise LostDerivativeError(
            f"Grey morphology with a structure has no derivative ({user_line()}). Give a size or a footprint."
        )
    a, b = (np.array(each) if np.ndim(each) else each for each in (a, b))  # safe from later writes

    def places(values: np.ndarray, shape: tuple[int, ...] = x.shape) -> np.ndarray:
        """The filter is run on the ranks of the values, which tell them apart."""
        order = np.argsort(values)
        ranks, chosen = np.empty(len(values)), np.empty(shape)
        ranks[order] = np.arange(len(values))
        routine(ranks[:-1].reshape(shape), a, b, chosen, mode, ranks[-1], *rest)
        return order[chosen.astype(np.intp)]

    values = np.append(np.ravel(x), as_array(cval).astype(x.dtype))
    output[...] = values[search_result(places, values)]


for _routine in (
    nd_image.min_or_max_filter1d,
    nd_image.min_or_max_filter,
    nd_image.rank_filter,
    rank_filter_1d.rank_filter,
):
    replaces(_routine)(partial(_choose, _routine))


@replaces(nd_image.generic_filter)
def _generic(
    x: Array, function: Any, footprint: Any, output: Array, mode: int, cval: Any, *rest: Any
) -> None:
    """SciPy's filter is run on indices, to list the elements of each window."""
    (origins, args, kwargs), windows = rest, []
    note = lambda places: windows.append(places.astype(np.intp)) or 0.0  # type: ignore[func-returns-value]
    indices = np.arange(float(x.size)).reshape(x.shape)
    nd_image.generic_filter(indices, note, footprint, np.empty(x.shape), mode, x.size, origins, (), {})
    values = np.append(np.ravel(x), as_array(cval)).astype(float)
    output[...] = as_array([callee(function)(values[each], *args, **kwargs) for each in windows]).reshape(
        x.shape
    )


def _frequencies(shape: tuple[int, ...], n: int, real_axis: int) -> list[np.ndarray]:
    """In turns for each sample, along each axis of a spectrum. It is a real one's if `n` is not negative."""
    lines = [
        np.arange(m) / n if k == real_axis and n >= 0 else np.fft.fftfreq(m) for k, m in enumerate(shape)
    ]
    return np.meshgrid(*lines, indexing="ij", sparse=True)  # type: ignore[return-value]


@replaces(nd_image.fourier_shift)
def _fourier_shift(x: Array, shifts: Array, n: int, axis: int, output: Array) -> None:
    output[...] = x * np.exp(-2j * np.pi * sum(map(np.multiply, _frequencies(x.shape, n, axis), shifts)))


@replaces(nd_image.fourier_filter)
def _fourier_filter(x: Array, sizes: Array, n: int, axis: int, output: Array, kind: int) -> None:
    if kind == 0:  # a Gaussian
        gain = np.exp(
            -2 * np.pi**2 * sum((f * size) ** 2 for f, size in zip(_frequencies(x.shape, n, axis), sizes))
        )
    else:
        gain = np.empty(x.shape)
        nd_image.fourier_filter(
            np.ones(x.shape), reveal(sizes, "The size of a Fourier filter"), n, axis, gain, kind
        )
    output[...] = x * gain
