"""A check on values that needs no Python branch, so that `jit` and `vmap` can follow it."""

import numpy as np

from autodiff.core.errors import warn
from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.primitives.batching import by_broadcasting


def _verified(holds: Array, problem: type[Exception], message: str) -> Array:
    if not np.all(holds):
        if not issubclass(problem, Warning):
            raise problem(message)
        warn(message, problem)
    return np.copy(holds)[()]


verified = Primitive(_verified, batch=by_broadcasting)
"""Its operand, after raising or warning if any of it is false."""


def provided(value: Array, holds: Array, problem: type[Exception], message: str) -> Array:
    """`value`, provided that all of `holds` is true. Otherwise `problem` is raised, or given as a warning."""
    checked: Array = np.where(verified(np.all(holds), problem=problem, message=message), value, value)
    return checked[()]


def require(holds: Array, message: str) -> None:
    """Raise a ValueError unless all of `holds` is true."""
    verified(holds, problem=ValueError, message=message)
