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
    """SciPy's function of the same name, which turns to ours for tracked values."""
    theirs = getattr(scipy.linalg, ours.__name__)

    @wraps(ours)
    def either(*args: Any, **kwargs: Any) -> Any:
        return (ours if holds_nodes([*args, *kwargs.values()]) else theirs)(*args, **kwargs)

    either.__doc__ = f"`scipy.linalg.{ours.__name__}`, which also takes tracked values."
    if "kwargs" in inspect.signature(ours).parameters:  # it hands SciPy whatever the installed release takes
        either.__signature__ = inspect.signature(theirs)  # type: ignore[attr-defined]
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
