"""How the functions of this package take their operands, and leave plain ones to SciPy."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import scipy.linalg

from autodiff.core.errors import user_line
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, holds_nodes
from autodiff.numpy.functions.linear_algebra import require_square
from autodiff.numpy.operands import ArrayLike
from autodiff.primitives import scipy_linalg
from autodiff.transforms.arguments import Function


def when_tracked(ours: Function) -> Function:
    """SciPy's function of the same name, which turns to ours for tracked values.

    Ours is called without the ``overwrite_*`` options, since a tracked input is never destroyed.
    """
    theirs = getattr(scipy.linalg, ours.__name__)
    signature = inspect.signature(theirs)

    @wraps(ours)
    def either(*args: Any, **kwargs: Any) -> Any:
        if not holds_nodes([*args, *kwargs.values()]):
            return theirs(*args, **kwargs)
        given = signature.bind(*args, **kwargs)
        given.arguments = {
            name: x for name, x in given.arguments.items() if not name.startswith("overwrite_")
        }
        return ours(*given.args, **given.kwargs)

    either.__doc__ = f"`scipy.linalg.{ours.__name__}`, which also takes tracked values."
    either.__signature__ = signature  # type: ignore[attr-defined]
    return either


def as_operand(x: ArrayLike, check_finite: bool = False) -> Array:
    """An array of at least single precision, as LAPACK needs."""
    x = as_array(x)
    x = x.astype(np.result_type(x.dtype, np.float32), copy=False)
    return scipy_linalg.finite(x) if check_finite else x


def as_square(a: ArrayLike, check_finite: bool = False) -> Array:
    a = np.atleast_2d(as_operand(a, check_finite))
    require_square(a)
    return a


def on_columns(solver: Callable[[Array], Array], b: ArrayLike, check_finite: bool) -> Array:
    """Apply a solver of matrices to a matrix or a vector."""
    b = np.atleast_1d(as_operand(b, check_finite))
    return solver(b[:, None])[..., 0] if b.ndim == 1 else solver(b)


def refuse_option(option: str, name: str, instead: str) -> None:
    raise TypeError(f"{option} of {name} is not supported on tracked values ({user_line()}). {instead}")
