"""Subclasses of SciPy's sparse arrays and matrices, which hand products with tracked arrays to us."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from scipy import sparse

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import TRACKABLE, as_array, holds_nodes, reveal
from autodiff.primitives.sparse_products import sparse_product

_OPERATORS = """__abs__ __add__ __getitem__ __matmul__ __mul__ __neg__ __pow__ __radd__ __rmatmul__ __rmul__
__round__ __rsub__ __sub__ __truediv__ __imul__ __itruediv__ __lt__ __le__ __gt__ __ge__ __ne__ __eq__
__init__""".split()


def convert(matrix: Any) -> Any:
    """One of our matrices, in the format of this one of SciPy's and sharing its arrays.

    Anything else comes back as it is.

    Examples
    --------
    >>> import autodiff as ad
    >>> a = convert(sparse.csr_array([[1.0, 2.0]]))
    >>> ad.grad(lambda x: (a @ x)[0])(np.ones(2))
    array([1., 2.])
    """
    kind = CLASSES.get(type(matrix))
    if kind is None:
        return matrix
    ours = kind.__new__(kind)  # type: ignore[call-overload]
    ours.__dict__ = matrix.__dict__  # one state, so a change to either shows in both
    return ours


def product(matrix: Any, x: Any, on_left: bool) -> Array:
    """``matrix @ x`` if the matrix is `on_left`, and otherwise ``x @ matrix``."""
    x = as_array(x)
    axis = max(x.ndim - 2, 0) if on_left else x.ndim - 1
    inner = matrix.shape[-1 if on_left else 0]
    if matrix.ndim > 2 or not x.ndim or x.shape[axis] != inner:
        raise ValueError(f"matmul: dimension mismatch of a sparse {matrix.shape} and a dense {x.shape}.")
    rows = matrix.reshape(1, inner) if matrix.ndim == 1 else matrix if on_left else matrix.T
    rows = rows if rows.format == "csc" else rows.tocsr()
    parts = rows.data, rows.indices, rows.indptr
    result = sparse_product(np.moveaxis(x, axis, 0), *parts, size=rows.shape, by_rows=rows.format == "csr")
    return result[0] if matrix.ndim == 1 else np.moveaxis(result, 0, axis)


def constant(value: Any) -> Any:
    """An argument in plain arrays, since a sparse matrix cannot hold a derivative."""
    if type(value) in (list, tuple) and holds_nodes(value):
        return type(value)(map(constant, value))
    if not isinstance(value, TRACKABLE):
        return value
    try:
        return reveal(value, "A sparse matrix")
    except LostDerivativeError:
        raise LostDerivativeError(
            f"A sparse matrix must be constant, but met a tracked value outside of @ ({user_line()}).\n"
            "Write k * (A @ x) for (k * A) @ x, and d * x for diags(d) @ x, or use the dense A.toarray()."
        ) from None


def converting(function: Callable[..., Any]) -> Callable[..., Any]:
    """One of SciPy's functions or methods, with any matrix that it returns made ours."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return convert(function(*map(constant, args), **{key: constant(x) for key, x in kwargs.items()}))

    return call


def _multiplying(otherwise: Callable[..., Any], on_left: bool) -> Callable[..., Any]:
    @wraps(otherwise)
    def operator(self: Any, other: Any) -> Any:
        if holds_nodes([other]) and np.ndim(array := as_array(other)):
            return product(self, array, on_left)
        return otherwise(self, other)

    return operator


def _subclass(base: type) -> type:
    names = [name for name in dir(base) if not name.startswith("_") or name in _OPERATORS]
    members = {name: inspect.getattr_static(base, name) for name in names}
    methods = {name: converting(member) for name, member in members.items() if inspect.isfunction(member)}
    products = {"__matmul__": True, "dot": True, "__rmatmul__": False}
    if issubclass(base, sparse.spmatrix):
        products |= {"__mul__": True, "__rmul__": False}
    methods |= {name: _multiplying(methods[name], on_left) for name, on_left in products.items()}
    return type(base.__name__, (base,), {**methods, "__module__": __package__})


CLASSES: dict[type, type] = {
    base: _subclass(base)
    for layout in ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
    for base in (getattr(sparse, f"{layout}_array"), getattr(sparse, f"{layout}_matrix"))
}
"""Our class for each of SciPy's."""
