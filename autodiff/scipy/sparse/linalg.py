"""`scipy.sparse.linalg`, with derivatives in the entries of the matrix and in the right-hand side."""

from functools import partial, wraps
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import sparse
from scipy.sparse import linalg

from autodiff.core.progenitor import active
from autodiff.core.spaces import Array
from autodiff.scipy.linalg.matrices import expm as _dense_expm
from autodiff.scipy.namespace import fall_through
from autodiff.scipy.optimize.answers import solver
from autodiff.scipy.optimize.fitting import damped_squares
from autodiff.scipy.sparse import eigenpairs, exponential, operations, solves
from autodiff.scipy.sparse.labels import Matrix, in_arrays, moved, scipy_class, without_repeats
from autodiff.scipy.sparse.matrices import with_rule
from autodiff.scipy.sparse.solves import factorized, splu
from autodiff.staging.adapt.replacements import replaces
from autodiff.transforms.arguments import Function


def _norm(theirs: Function, x: Matrix, ord: Any = None, axis: Any = None) -> Array:
    if axis is not None:
        axes = normalize_axis_tuple(axis, x.ndim)
        x, axis = x.T if axes == (1, 0) else x, axes[0] if len(axes) == 1 else None
    if axis is None and ord in (None, "fro", "f"):
        return np.linalg.norm(in_arrays(without_repeats(x)).data)
    if axis is None and ord in (1, -1, np.inf, -np.inf):
        return (np.max if ord > 0 else np.min)(np.ravel(abs(x).sum(int(abs(ord) > 1))))
    if type(axis) is int and ord == np.inf:
        return np.ravel(abs(x).max(axis).toarray())
    if type(axis) is int and (ord is None or ord > 0):
        return np.ravel(abs(x).power(ord or 2).sum(axis)) ** (1 / (ord or 2))
    raise operations.unsupported(f"norm with ord={ord} and axis={axis}")


def _expm(theirs: Function, A: Any) -> Any:
    return moved(scipy_class(A, "csc"), _dense_expm(A.toarray())) if sparse.issparse(A) else _dense_expm(A)


def _iterative(theirs: Function) -> Function:
    """An operator or a preconditioner may hide a tracked value, so any call under a transform is ours."""
    outside = with_rule(theirs, solves.iterate)

    @replaces(theirs, callbacks=("callback",))
    @wraps(theirs)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (inside if active() else outside)(*args, **kwargs)

    call.__doc__, call.__module__ = outside.__doc__, __name__
    inside = partial(solves.iterate, theirs)
    return call


_RULES: dict[str, Function] = {
    "eigsh": eigenpairs.eigsh,
    "expm": _expm,
    "expm_multiply": exponential.expm_multiply,
    "inv": solves.inv,
    "matrix_power": lambda theirs, A, power: operations.matrix_power(A, power),
    "norm": _norm,
    "svds": eigenpairs.svds,
    "spilu": solves.Incomplete,
    "spsolve": solves.spsolve,
    "spsolve_triangular": solves.spsolve_triangular,
}
_ITERATIVE = "bicg bicgstab cg cgs gcrotmk gmres lgmres minres qmr tfqmr".split()

globals().update({name: with_rule(getattr(linalg, name), rule, __name__) for name, rule in _RULES.items()})
globals().update({name: _iterative(getattr(linalg, name)) for name in _ITERATIVE})
lsqr, lsmr = (solver(theirs, damped_squares, __name__) for theirs in (linalg.lsqr, linalg.lsmr))
__all__ = ["factorized", "lsmr", "lsqr", "splu", *_RULES, *_ITERATIVE]
__getattr__, __dir__ = fall_through("scipy.sparse.linalg", globals())
