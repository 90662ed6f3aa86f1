"""Eigenvalues and eigenvectors of Hermitian matrices that are given by their bands."""

import inspect
from typing import Any

import numpy as np
import scipy.linalg

from autodiff.core.spaces import Array
from autodiff.numpy.loading import load
from autodiff.scipy.found_values import with_derivative_of
from autodiff.scipy.linalg.decompositions import as_found
from autodiff.scipy.linalg.operands import as_operand, when_tracked
from autodiff.scipy.plain_steps import call_on_values
from autodiff.transforms.arguments import Function


def _spectrum(theirs: Function, args: tuple, kwargs: dict[str, Any]) -> Any:
    given = dict(inspect.signature(theirs).bind(*args, **kwargs).arguments)
    sparse = load("autodiff.scipy.sparse")
    if "d" in given:
        bands = [as_operand(given[name]) for name in "de"]
    elif given.get("lower"):
        bands = [np.conj(row[: len(row) - k]) for k, row in enumerate(as_operand(given["a_band"]))]
    else:
        bands = [row[k:] for k, row in enumerate(as_operand(given["a_band"])[::-1])]
    values_only = given.get("eigvals_only", False)
    if given.get("lapack_driver") == "sterf":  # which finds no vectors
        del given["lapack_driver"]
    w, v = call_on_values(theirs, **given | {"eigvals_only": False})
    above, n = [np.real(bands[0]), *bands[1:]], len(bands[0])
    matrix = sparse.diags_array(
        [*map(np.conj, above[:0:-1]), *above], offsets=range(1 - len(above), len(above))
    )
    if values_only or v.shape[1] < n:
        return sparse.eigenpairs.eigenpairs(w, v, matrix, None, not values_only)
    values, vectors = np.linalg.eigh(matrix.toarray())
    return with_derivative_of(w, values), as_found(v, vectors, None)


def _arguments(values: Function, args: tuple, kwargs: dict[str, Any]) -> dict[str, Any]:
    return inspect.signature(values).bind(*args, **kwargs).arguments


@when_tracked
def eigh_tridiagonal(*args: Any, **kwargs: Any) -> Any:
    return _spectrum(scipy.linalg.eigh_tridiagonal, args, kwargs)


@when_tracked
def eigvalsh_tridiagonal(*args: Any, **kwargs: Any) -> Array:
    return eigh_tridiagonal(**_arguments(scipy.linalg.eigvalsh_tridiagonal, args, kwargs), eigvals_only=True)


@when_tracked
def eig_banded(*args: Any, **kwargs: Any) -> Any:
    return _spectrum(scipy.linalg.eig_banded, args, kwargs)


@when_tracked
def eigvals_banded(*args: Any, **kwargs: Any) -> Array:
    return eig_banded(**_arguments(scipy.linalg.eigvals_banded, args, kwargs), eigvals_only=True)
