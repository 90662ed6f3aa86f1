"""`scipy.spatial.distance`, with derivatives of the distances between real vectors."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.spatial import distance

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, holds_nodes
from autodiff.numpy.dispatch import store
from autodiff.primitives.elementwise import detach
from autodiff.primitives.kinds import General
from autodiff.scipy.namespace import fall_through
from autodiff.scipy.quirks import distance_tables, distance_wrap
from autodiff.scipy.special import ufuncs as special
from autodiff.staging.adapt.calls import callee
from autodiff.staging.adapt.replacements import replaces

__all__ = ["cdist", "pdist"]
__getattr__, __dir__ = fall_through(
    "scipy.spatial.distance",
    globals(),
    """braycurtis canberra chebyshev cityblock correlation cosine euclidean jensenshannon mahalanobis
    minkowski seuclidean sqeuclidean squareform""",
)

_MANY = 1 << 18  # differences of coordinates, beyond which they are not all kept


def _minkowski(u: Array, v: Array, p: float = 2.0, w: Any = None) -> Array:
    weights = 1.0 if w is None else as_array(w) > 0 if p == np.inf else as_array(w) ** (1 / p)
    return np.linalg.norm(u - v if w is None else (u - v) * weights, p, -1)


def _total(terms: Array, w: Any) -> Array:
    return np.sum(terms if w is None else terms * as_array(w), -1)


def _cosine(u: Array, v: Array, w: Any = None) -> Array:
    return 1.0 - _total(u * v, w) / np.sqrt(_total(u * u, w) * _total(v * v, w))


def _correlation(u: Array, v: Array, w: Any = None) -> Array:
    return _cosine(u - np.average(u, -1, w, keepdims=True), v - np.average(v, -1, w, keepdims=True), w)


def _canberra(u: Array, v: Array, w: Any = None) -> Array:
    size = abs(u) + abs(v)
    return _total(abs(u - v) / np.where(size == 0, 1.0, size), w)


def _root(square: Array) -> Array:
    """As for a norm, the slope at 0 is 0."""
    return np.where(square <= 0, 0.0, np.sqrt(np.where(square <= 0, 1.0, square)))


def _jensen_shannon(u: Array, v: Array) -> Array:
    u, v = (x / np.sum(x, -1, keepdims=True) for x in (u, v))
    return _root(0.5 * np.sum(special.rel_entr(u, 0.5 * (u + v)) + special.rel_entr(v, 0.5 * (u + v)), -1))


_METRICS: dict[str, Callable[..., Array]] = {
    "euclidean": lambda u, v, w=None: _minkowski(u, v, 2, w),
    "sqeuclidean": lambda u, v, w=None: _total(np.square(u - v), w),
    "cityblock": lambda u, v, w=None: _total(abs(u - v), w),
    "chebyshev": lambda u, v, w=None: _minkowski(u, v, np.inf, w),
    "minkowski": _minkowski,
    "seuclidean": lambda u, v, V: _minkowski(u, v, 2, 1.0 / as_array(V)),
    "mahalanobis": lambda u, v, VI: _root(np.sum((u - v) @ as_array(VI) * (u - v), -1)),
    "cosine": _cosine,
    "correlation": _correlation,
    "canberra": _canberra,
    "braycurtis": lambda u, v, w=None: _total(abs(u - v), w) / _total(abs(u + v), w),
    "jensenshannon": _jensen_shannon,
}
"""Each takes vectors along the last axis, and broadcasts the others."""


def _squares_tangent(tangents: Sequence[Array], out: Array, a: Array, b: Array) -> Array:
    """By matrix products, about the middle of the points, where the least cancels."""
    middle, terms = detach(np.mean(b, 0)), []
    for k, (tangent, own, other) in enumerate(zip(tangents, (a, b), (b, a))):
        if tangent is not None:
            term = np.sum(2.0 * tangent * (own - middle), 1)[:, None] + tangent @ (2.0 * (middle - other)).T
            terms.append(term.T if k else term)
    return sum(terms[1:], terms[0])


_squares = General(lambda a, b: distance.cdist(a, b, "sqeuclidean"), _squares_tangent, name="special_squares")


def _between(a: Array, b: Array, pairs: Any, metric: Any, options: dict[str, Any]) -> Array:
    """The distances from the rows of `a` to those of `b`, for the `pairs` of indices, or else for all."""
    if callable(metric):
        rows = np.broadcast_arrays(*(pairs or np.ogrid[: len(a), : len(b)]))
        found = [callee(metric)(a[i], b[j], **options) for i, j in zip(*map(np.ravel, rows))]
        return as_array(found).reshape(rows[0].shape)
    info = distance_tables._METRIC_ALIAS.get(str(metric).lower())
    if info is None or (name := info.canonical_name) not in _METRICS:
        raise (ValueError if info is None else LostDerivativeError)(
            f"cdist and pdist have no derivative for the metric {metric!r} ({user_line()}).\n"
            f"Use one of {', '.join(_METRICS)}, or a function."
        )
    if unknown := options.keys() - list(inspect.signature(_METRICS[name]).parameters)[2:]:
        raise TypeError(f"The metric {name} takes no {', '.join(unknown)}.")
    if name.removeprefix("sq") == "euclidean" and not options and a.size * len(b) > _MANY:
        squares = _squares(a, b)[pairs or ...]
        return squares if name == "sqeuclidean" else _root(squares)
    points = a if pairs else np.concatenate([a, b])
    if name == "seuclidean" and options.get("V") is None:
        options["V"] = np.var(points, 0, ddof=1)
    if name == "mahalanobis" and options.get("VI") is None:
        options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(points.T)))
    return _METRICS[name](*((a[pairs[0]], b[pairs[1]]) if pairs else (a[:, None], b)), **options)


def _points(*arrays: Any) -> list[Array]:
    points = [as_array(x).astype(float, casting="same_kind", copy=False) for x in arrays]
    if any(x.ndim != 2 or x.shape[1] != points[0].shape[1] for x in points):
        raise ValueError(f"Expected matrices with one number of columns, got {[x.shape for x in points]}.")
    return points


def cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, out: Any = None, **kwargs: Any) -> Array:
    """The distance from each row of `XA` to each row of `XB`, as `scipy.spatial.distance.cdist`.

    Examples
    --------
    >>> import autodiff as ad
    >>> ad.grad(lambda x: cdist(x, [[0.0, 0.0]]).sum())(np.array([[3.0, 4.0]]))
    array([[0.6, 0.8]])
    """
    if not holds_nodes([XA, XB, *kwargs.values()]) and not callable(metric):
        return distance.cdist(XA, XB, metric, out=out, **kwargs)
    a, b = _points(XA, XB)
    return store(_between(a, b, None, metric, kwargs), out, "cdist")


def pdist(X: Any, metric: Any = "euclidean", *, out: Any = None, **kwargs: Any) -> Array:
    """The distance between each pair of rows of `X`, as `scipy.spatial.distance.pdist`.

    Examples
    --------
    >>> import autodiff as ad
    >>> ad.grad(lambda x: pdist(x)[0])(np.array([[1.0], [4.0]])).ravel()
    array([-1.,  1.])
    """
    if not holds_nodes([X, *kwargs.values()]) and not callable(metric):
        return distance.pdist(X, metric, out=out, **kwargs)
    (a,) = _points(X)
    return store(_between(a, a, np.triu_indices(len(a), 1), metric, kwargs), out, "pdist")


@replaces(distance_wrap.to_squareform_from_vector_wrap)
def _to_matrix(matrix: Array, vector: Array) -> None:
    rows, columns = np.triu_indices(len(matrix), 1)
    matrix[rows, columns] = matrix[columns, rows] = vector


@replaces(distance_wrap.to_vector_from_squareform_wrap)
def _to_vector(matrix: Array, vector: Array) -> None:
    vector[...] = matrix[np.triu_indices(len(matrix), 1)]
