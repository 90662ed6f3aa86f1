"""A tracked `np.matrix`, which SciPy's sparse matrices give for `todense`, `sum` and some indices."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import sparse

from autodiff.core.containers import map_leaves
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import Wrapper, as_array

_REDUCTIONS = ("sum", "mean", "prod", "max", "min", "std", "var", "any", "all")


def _bare(value: Any) -> Any:
    if isinstance(value, DenseMatrix):
        return value.array
    return value.A if isinstance(value, np.matrix) else value


def _wrapped(value: Any) -> Any:
    return DenseMatrix(np.atleast_2d(value)) if getattr(value, "ndim", 0) in (1, 2) else value


class DenseMatrix(Wrapper, NDArrayOperatorsMixin):
    """It always has two axes, and ``*`` is its matrix product."""

    A = property(lambda self: self.array)
    A1 = property(lambda self: self.array.ravel())
    H = property(lambda self: self.T.conj())
    I = property(lambda self: DenseMatrix(np.linalg.pinv(self.array)))  # noqa: E741

    def __repr__(self) -> str:
        return f"matrix({self.array!r})"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "array":
            raise AttributeError(name)
        member = getattr(self.array, name)
        if name in _REDUCTIONS:
            return lambda axis=None, **options: _wrapped(member(axis, keepdims=axis is not None, **options))
        return (lambda *args, **kwargs: _call(member, args, kwargs)) if callable(member) else _wrapped(member)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if ufunc is np.matmul and any(map(sparse.issparse, args)):
            from autodiff.scipy.sparse.matrices import convert  # which imports this module

            return _call(operator.matmul, tuple(map(convert, args)), kwargs)
        return _call(getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: tuple, kwargs: dict) -> Any:
        if function.__name__ in _REDUCTIONS:
            return getattr(self, function.__name__)(*args[1:], **kwargs)
        gives_array = function in (np.ravel, np.diag, np.diagonal, np.where, np.copy)
        return _call(function, args, kwargs, _bare if gives_array else _wrapped)

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator["DenseMatrix"]:
        return map(_wrapped, self.array)

    def __getitem__(self, key: Any) -> Any:
        part = self.array[_bare(key)]
        is_column = part.ndim == 1 and type(key) is tuple and len(key) > 1 and np.isscalar(key[1])
        return _wrapped(part[:, None] if is_column else part)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.array[_bare(key)] = _bare(value)

    def __mul__(self, other: Any) -> Any:
        return np.multiply(self, other) if np.isscalar(other) else self @ _as_factor(other)

    def __rmul__(self, other: Any) -> Any:
        return np.multiply(other, self) if np.isscalar(other) else np.matmul(_as_factor(other), self)

    def __pow__(self, n: int) -> Any:
        return DenseMatrix(np.linalg.matrix_power(self.array, n))

    __imul__, __ipow__ = __mul__, __pow__


def _as_factor(value: Any) -> Array:
    return value if sparse.issparse(value) else np.atleast_2d(as_array(_bare(value)))


def _call(function: Callable[..., Any], args: tuple, kwargs: dict, finish: Callable = _wrapped) -> Any:
    args, kwargs = map_leaves(_bare, (args, kwargs))
    return finish(function(*args, **kwargs))
