"""The methods of a sparse matrix, for calls that meet a tracked value.

Each rule gets `theirs`, SciPy's method as a function, and then the arguments. Called on patterns or labels,
that checks the arguments and decides the format and the pattern of the result.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import sparse

from autodiff.core.blocks import setting
from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.primitive import settle
from autodiff.core.progenitor import resumed
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, reveal
from autodiff.numpy.unknown import missing_rule
from autodiff.numpy.views import waiting
from autodiff.primitives.indexing import ARRAY, add_at
from autodiff.primitives.sparse_products import sparse_product
from autodiff.scipy.sparse.dense_matrix import DenseMatrix
from autodiff.scipy.sparse.labels import (
    LISTS,
    Ledger,
    Matrix,
    constant,
    filled,
    holding,
    in_arrays,
    in_format,
    is_tracked,
    moved,
    pattern_of,
    replace_contents,
    sampled,
    scipy_class,
    summed,
    with_data,
    within_rule,
    without_repeats,
)
from autodiff.transforms.arguments import Function

RULES: dict[str, Function] = {}
"""By the name of the method."""


def rule(names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def unsupported(name: str) -> LostDerivativeError:
    return missing_rule(
        f"{name} has no derivative rule for a sparse matrix with tracked entries ({user_line()}).\n"
        "Work on the matrix's .data or .toarray(), or build it from ad.stop_gradient(x)."
    )


def with_plain_options(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Function:
    """A function of its first arguments alone. The others must be plain."""
    rest, options = constant(tuple(args)), {name: constant(value) for name, value in kwargs.items()}
    return lambda *operands: function(*operands, *rest, **options)


def operand(value: Any) -> Any:
    """A sparse matrix, a tracked or plain array, or a number."""
    if sparse.issparse(value) or np.isscalar(value):
        return value
    return np.asarray(value) if isinstance(value, np.matrix) else as_array(value)


def _is_scalar(value: Any) -> bool:
    return not sparse.issparse(value) and not np.ndim(value)


def _dense(a: Matrix, values: Array) -> Any:
    """A dense result, which is an `np.matrix` if it comes from one of SciPy's matrix classes."""
    return DenseMatrix(values) if isinstance(a, sparse.spmatrix) and values.ndim == 2 else values


def plain(a: Matrix, request: str, lossless: bool = False) -> Matrix:
    """SciPy's matrix with the values of this one, if no derivative is lost by that."""
    with setting(within_rule, True):
        stored = in_arrays(a)
        result = with_data(stored, np.array(reveal(stored.data, request, lossless)))
    if "_has_spare_zeros" in vars(a):
        result.eliminate_zeros()
    return result.asformat(a.format)


# Moving entries
@rule("tobsr tocsc tocsr todia todok tolil asformat __getitem__ getrow getcol diagonal reshape")
def _move(theirs: Function, a: Matrix, *args: Any, **kwargs: Any) -> Any:
    return moved(with_plain_options(theirs, args, kwargs), a)


@rule("copy transpose tocoo sorted_indices")
def _move_all(theirs: Function, a: Matrix, *args: Any, **kwargs: Any) -> Any:
    return moved(with_plain_options(theirs, args, kwargs), a, sums=False)


@rule("resize set_shape sort_indices sum_duplicates prune __delitem__")
def _rearrange(theirs: Function, a: Matrix, *args: Any, **kwargs: Any) -> None:
    change = with_plain_options(theirs, args, kwargs)
    with resumed(waiting()):
        replace_contents(a, moved(lambda labels: change(labels) or labels, a))


def _write(change: Function, a: Matrix, value: Any) -> None:
    value = operand(value)
    value = (value if sparse.issparse(value) else as_array(value)).astype(a.dtype)
    if "_ledger" in vars(a):
        change(a._labels, a._ledger.label(without_repeats(value) if sparse.issparse(value) else value, []))
        return
    with resumed(waiting()):  # what a write leaves alone keeps its derivative, as in an array
        replace_contents(a, moved(lambda labels, new: change(labels, new) or labels, a, value))


@rule("__setitem__")
def _set_item(theirs: Function, a: Matrix, key: Any, value: Any) -> None:
    _write(lambda labels, new: theirs(labels, constant(key), new), a, value)


@rule("setdiag")
def _set_diagonal(theirs: Function, a: Matrix, values: Any, k: int = 0) -> None:
    _write(lambda labels, new: theirs(labels, new, k), a, values)


@rule("__iter__")
def _iterate(theirs: Function, a: Matrix) -> Iterator[Any]:
    if a.format == "dok":
        return iter(a._labels)
    ledger = Ledger()
    return (ledger.restore(row, a.dtype) for row in ledger.label(without_repeats(a), []))


@rule("toarray")
def dense(theirs: Function | None, a: Matrix, order: Any = None, out: Any = None) -> Array:
    if out is not None:
        raise unsupported("toarray(out=...)")
    stored = in_format(a, "coo")
    return add_at(np.zeros(a.shape, a.dtype, order), stored.data, *stored.coords, index=(ARRAY,) * a.ndim)


# What has no derivative
@rule("getnnz check_format get_shape getformat getmaxprint keys __len__ __contains__")
def _on_pattern(theirs: Function, a: Matrix, *args: Any, **kwargs: Any) -> Any:
    return theirs(a._labels if a.format in LISTS else pattern_of(a), *args, **kwargs)


@rule("__lt__ __le__ __gt__ __ge__ __eq__ __ne__ __bool__ argmax argmin count_nonzero __str__ __repr__")
def _on_values(theirs: Function, *args: Any, **kwargs: Any) -> Any:
    def shown(value: Any) -> Any:
        if not is_tracked([value]):
            return value
        return (plain if sparse.issparse(value) else reveal)(value, "A comparison of a sparse matrix", True)

    return theirs(*map(shown, args), **kwargs)


@rule("nonzero")
def _nonzero(theirs: Function, a: Matrix) -> tuple[np.ndarray, ...]:
    stored = in_arrays(a)
    return with_data(stored, reveal(stored.data != 0, "nonzero()")).nonzero()


# Entry by entry
def _mapped(function: Function, a: Matrix, is_linear: bool = False) -> Matrix:
    stored = in_arrays(a if is_linear else without_repeats(a))
    result = holding(with_data(stored, None), function(stored.data))
    return in_format(result, a.format) if is_linear else result


_LINEAR = {"conj": np.conj, "conjugate": np.conj, "_real": np.real, "_imag": np.imag}
_UFUNCS = """arcsin arcsinh arctan arctanh ceil deg2rad expm1 floor log1p rad2deg rint sign sin sinh sqrt tan
tanh trunc""".split()
RULES |= {name: lambda theirs, a, copy=True, f=f: _mapped(f, a, True) for name, f in _LINEAR.items()}
RULES |= {name: lambda theirs, a, name=name: _mapped(getattr(np, name), a) for name in _UFUNCS}
RULES |= {
    "__neg__": lambda theirs, a: _mapped(np.negative, in_arrays(a) if a.format == "lil" else a, True),
    "__abs__": lambda theirs, a: _mapped(np.abs, a),
    "__round__": lambda theirs, a, ndigits=0: _mapped(lambda x: np.round(x, ndigits), a),
    "asfptype": lambda theirs, a: a.astype(np.result_type(a.dtype, np.float32), copy=False),
    "eliminate_zeros": lambda theirs, a: None,  # see `zeros`
    "getH": lambda theirs, a: a.T.conj(),
    "todense": lambda theirs, a, order=None, out=None: _dense(a, dense(None, a, order, out)),
    "trace": lambda theirs, a, offset=0: a.diagonal(offset).sum(),
    "items": lambda theirs, a: [(key, a[key]) for key in a.keys()],
    "values": lambda theirs, a: [a[key] for key in a.keys()],
    "get": lambda theirs, a, key, default=0.0: a[key] if key in a else default,
}


@rule("astype")
def _cast(theirs: Function, a: Matrix, dtype: Any, casting: str = "unsafe", copy: bool = True) -> Matrix:
    theirs(scipy_class(a)((1, 1), dtype=a.dtype), dtype, casting)
    return (
        a if dtype == a.dtype and not copy else _mapped(lambda x: x.astype(dtype), without_repeats(a), True)
    )


@rule("power")
def _power(theirs: Function, a: Matrix, n: Array, dtype: Any = None) -> Matrix:
    if not _is_scalar(n) or n == 0:
        return theirs(pattern_of(a), np.zeros(np.shape(n))[()])  # SciPy's error
    return _mapped(lambda x: x.astype(dtype or x.dtype) ** n, a)


def _paired(function: Function, pattern: Matrix, a: Matrix, b: Any) -> Matrix:
    return filled(pattern, lambda coords: function(sampled(a, coords), sampled(b, coords)))


def _add(function: Function, theirs: Function, a: Matrix, b: Any) -> Any:
    if _is_scalar(b := operand(b)):
        if b != 0 or is_tracked([b]):
            raise NotImplementedError("adding a nonzero scalar to a sparse array is not supported")
        return _mapped(lambda x: function(x, 0), a, True)
    if sparse.issparse(b):
        return _paired(function, pattern_of(a) + pattern_of(b), a, b)
    return _dense(a, function(a.toarray(), np.broadcast_to(b, a.shape)))


RULES |= {
    "__add__": partial(_add, operator.add),
    "__radd__": partial(_add, operator.add),
    "__sub__": partial(_add, operator.sub),
    "__rsub__": partial(_add, lambda x, y: y - x),
}


@rule("multiply")
def _multiply(theirs: Function, a: Matrix, b: Any) -> Matrix:
    if _is_scalar(b := operand(b)):
        return _mapped(lambda x: x * b, a, True)
    other = pattern_of(b) if sparse.issparse(b) else np.ones(b.shape)
    return _paired(operator.mul, pattern_of(a).multiply(other), a, b)


def _extreme(function: Function, theirs: Function, a: Matrix, b: Any) -> Any:
    if sparse.issparse(b := operand(b)):
        return _paired(function, pattern_of(a) + pattern_of(b), a, b)
    if not _is_scalar(b):
        return _dense(a, function(a.toarray(), b))
    if not is_tracked([b]) and function(0, b) == 0:
        return _mapped(lambda x: function(x, b), a)
    return moved(scipy_class(a, "csr"), function(a.toarray(), b))


RULES |= {name: partial(_extreme, getattr(np, name)) for name in ("maximum", "minimum")}


@rule("__truediv__")
def _divide(theirs: Function, a: Matrix, b: Any) -> Any:
    if sparse.issparse(b := operand(b)):
        return _dense(a, a.toarray() / b.toarray())
    return _multiply(theirs, a, 1.0 / b)


@rule("__imul__ __itruediv__ __iadd__ __isub__")
def _in_place(theirs: Function, a: Matrix, b: Any) -> Any:
    result = theirs(pattern_of(a), 1.0 if _is_scalar(b) else pattern_of(operand(b)))
    if result is NotImplemented:
        return result
    result = getattr(a, theirs.__name__.replace("__i", "__"))(b)
    result = result if sparse.issparse(result) else moved(scipy_class(a), as_array(result))
    return replace_contents(a, in_format(result, a.format).astype(a.dtype, "same_kind", copy=False))


# Products and sums
def compressed(a: Matrix) -> tuple[tuple[Array, ...], dict[str, Any]]:
    """The operands and the options by which `sparse_product` takes a matrix."""
    a = a if a.format == "csc" else in_format(a, "csr")
    return (a.data, a.indices, a.indptr), {"size": a.shape, "by_rows": a.format == "csr"}


def _times_dense(a: Matrix, x: Array, on_left: bool) -> Array:
    axis = max(x.ndim - 2, 0) if on_left else x.ndim - 1
    inner = a.shape[-1 if on_left else 0]
    if a.ndim > 2 or x.shape[axis] != inner:
        raise ValueError(f"matmul: dimension mismatch of a sparse {a.shape} and a dense {x.shape}.")
    parts, options = compressed(a.reshape(1, inner) if a.ndim == 1 else a if on_left else a.T)
    result = sparse_product(np.moveaxis(x, axis, 0), *parts, **options)
    return result[0] if a.ndim == 1 else np.moveaxis(result, 0, axis)


def _times_sparse(a: Matrix, b: Matrix) -> Matrix:
    pattern = pattern_of(a) @ pattern_of(b)
    if not a.ndim == b.ndim == 2:
        raise unsupported("A product with a sparse vector")
    a, b = in_format(a, "coo"), in_format(b, "csr")
    # Each entry of `a` meets all the entries in one row of `b`.
    counts = np.diff(b.indptr)[a.col].astype(np.intp)
    left = np.repeat(np.arange(len(counts)), counts)
    right = np.arange(len(left)) + (b.indptr[a.col] - (np.cumsum(counts) - counts))[left]
    return summed(pattern, (a.row[left], b.indices[right]), a.data[left] * b.data[right])


def _product(on_left: bool, scales: bool, theirs: Function, a: Matrix, other: Any) -> Any:
    if _is_scalar(b := operand(other)):
        if not scales:
            raise ValueError("Scalar operands are not allowed, use '*' instead")
        return _multiply(theirs, a, b)
    if sparse.issparse(b):
        return _times_sparse(a, b) if on_left else _times_sparse(b, a)
    result = _times_dense(a, b, on_left)
    return DenseMatrix(result) if isinstance(other, np.matrix | DenseMatrix) else result


def _star(on_left: bool, theirs: Function, a: Matrix, b: Any) -> Any:
    is_matrix = isinstance(a, sparse.spmatrix)
    return _product(on_left, True, theirs, a, b) if is_matrix else _multiply(theirs, a, b)


RULES |= {
    "__matmul__": partial(_product, True, False),
    "__rmatmul__": partial(_product, False, False),
    "dot": partial(_product, True, True),
    "__mul__": partial(_star, True),
    "__rmul__": partial(_star, False),
}


def matrix_power(a: Matrix, power: int) -> Matrix:
    pattern = sparse.linalg.matrix_power(pattern_of(a), min(power, 1))  # with SciPy's checks
    return reduce(operator.matmul, [a] * (power - 1), a.copy()) if power else pattern


@rule("__pow__")
def _raised(theirs: Function, a: Matrix, n: Any) -> Matrix:
    return matrix_power(a, constant(n)) if isinstance(a, sparse.spmatrix) else _power(theirs, a, n)


@rule("sum mean")
def _total(theirs: Function, a: Matrix, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    shape = np.shape(theirs(pattern_of(a), axis))
    if out is not None or a.ndim > 2:
        raise unsupported(f"{theirs.__name__} with out or over three axes")
    stored = in_format(a, "coo")
    data = stored.data.astype(dtype or np.zeros(0, a.dtype).sum().dtype, copy=False)
    if theirs.__name__ == "mean":
        data = data * (np.prod(shape) / np.prod(a.shape)).item()
    if not shape:
        return data.sum()
    places = stored.coords[1 - np.ravel(axis)[0] % 2]
    return _dense(a, add_at(np.zeros(max(shape), data.dtype), data, places, index=(ARRAY,)).reshape(shape))


@rule("max min")
def _largest(
    theirs: Function, a: Matrix, axis: Any = None, out: Any = None, *, explicit: bool = False
) -> Any:
    pattern, ufunc = theirs(pattern_of(a), axis, out, explicit=True), getattr(np, f"{theirs.__name__}imum")
    stored = in_format(without_repeats(a), "coo")
    if not sparse.issparse(pattern):
        best = ufunc.reduce(stored.data) if stored.nnz else a.dtype.type(0)
        return best if explicit or stored.nnz == np.prod(a.shape) else ufunc(best, 0)
    places = stored.coords[1 - axis % 2]
    counts = np.unique(places, return_counts=True)[1]
    best = ufunc.reduceat(settle(stored.data[np.argsort(places)]), np.cumsum(counts) - counts)
    return holding(pattern, np.where(explicit | (counts == a.shape[axis]), best, ufunc(best, 0)))
