"""A tracked `np.matrix`, which SciPy's sparse matrices give for `todense`, `sum` and some indices."""

import operator
from typing import Any

import numpy as np
from scipy import sparse

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.subclasses import Subclassed, bare, on_bare

_REDUCTIONS = ("sum", "mean", "prod", "max", "min", "std", "var", "any", "all")


def _factor(value: Any) -> Array:
    return value if sparse.issparse(value) else np.atleast_2d(as_array(_plain(value)))


def _plain(value: Any) -> Any:
    return value.A if type(value) is np.matrix else value


class DenseMatrix(Subclassed):
    """It always has two axes, and ``*`` is its matrix product."""

    A = property(lambda self: self.array)
    A1 = property(lambda self: self.array.ravel())
    H = property(lambda self: self.T.conj())
    I = property(lambda self: DenseMatrix(np.linalg.pinv(self.array)))  # noqa: E741

    def like_self(self, value: Any) -> Any:
        return DenseMatrix(np.atleast_2d(bare(value))) if getattr(value, "ndim", 0) in (1, 2) else value

    def __getattr__(self, name: str) -> Any:
        if name not in _REDUCTIONS:
            return super().__getattr__(name)
        reduce = getattr(self.array, name)
        return lambda axis=None, **options: self.like_self(reduce(axis, keepdims=axis is not None, **options))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if not any(map(sparse.issparse, args)):
            return super().__array_ufunc__(ufunc, method, *map(_plain, args), **kwargs)
        from autodiff.scipy.sparse.matrices import convert  # which imports this module

        function = {np.matmul: operator.matmul, np.add: operator.add, np.subtract: operator.sub}.get(ufunc)
        return (
            self.like_self(on_bare(function, tuple(map(convert, args)), {})) if function else NotImplemented
        )

    def __array_function__(self, function: Any, types: Any, args: tuple, kwargs: dict) -> Any:
        if function.__name__ in _REDUCTIONS:
            return getattr(self, function.__name__)(*args[1:], **kwargs)
        if function in (np.ravel, np.diagonal):
            return on_bare(function, args, kwargs)
        return super().__array_function__(function, types, args, kwargs)

    def __getitem__(self, key: Any) -> Any:
        part = self.array[bare(key)]
        is_column = part.ndim == 1 and type(key) is tuple and len(key) > 1 and np.isscalar(key[1])
        return self.like_self(part[:, None] if is_column else part)

    def __mul__(self, other: Any) -> Any:
        return np.multiply(self, other) if np.isscalar(other) else np.matmul(self, _factor(other))

    def __rmul__(self, other: Any) -> Any:
        return np.multiply(other, self) if np.isscalar(other) else np.matmul(_factor(other), self)

    def __pow__(self, n: int) -> Any:
        return DenseMatrix(np.linalg.matrix_power(self.array, n))

    __imul__, __ipow__ = __mul__, __pow__
