"""The transform itself."""

import sys
from contextlib import nullcontext
from typing import Any

from autodiff.core.blocks import setting
from autodiff.core.errors import LostDerivativeError
from autodiff.numpy.unknown import lacks_rule
from autodiff.staging.adapt.calls import hooks_in_force
from autodiff.staging.adapt.new_arrays import new_arrays
from autodiff.staging.adapt.rewriting import NEWEST_PYTHON
from autodiff.transforms.arguments import Function, derived
from autodiff.transforms.transformed import Transformed

__all__ = ["adapt"]

_BEYOND_REACH = (
    "If that line is in a function which a library calls, wrap the function in ad.adapt too. "
    "If it writes to a memory-mapped or structured array, write to a .copy()."
)


def adapt(f: Function) -> Function:
    """Make code that was written for NumPy, SciPy and `math` differentiable, with no edit.

    In `f`, and in all the Python code that it calls, new arrays accept tracked values, and `float`,
    `math`, `cmath` and SciPy's functions keep derivatives. No module, class or function is changed.

    Parameters
    ----------
    f : callable
        A function, a method, a class or a callable object.

    Returns
    -------
    callable
        It takes the same arguments, and shares the globals and the closure of `f`.

    Examples
    --------
    >>> import math, numpy as np, autodiff as ad
    >>> def total(x):
    ...     b = np.zeros(len(x))
    ...     for i in range(len(x)):
    ...         b[i] = math.exp(x[i])
    ...     return float(b.sum())
    >>> ad.grad(ad.adapt(total))(np.log([2.0, 4.0]))
    array([2., 4.])
    """
    if sys.implementation.name != "cpython" or sys.version_info[:2] > NEWEST_PYTHON:
        raise NotImplementedError(
            "adapt reads the bytecode of CPython up to {}.{}. ".format(*NEWEST_PYTHON)
            + "On this Python, import autodiff.numpy and autodiff.scipy in the code instead."
        )

    def adapted(*args: Any, **kwargs: Any) -> Any:
        try:
            with nullcontext() if new_arrays.get() is None else setting(new_arrays, None):
                return hooks_in_force.get().call_back(f, args, kwargs)
        except (TypeError, ValueError) as error:
            lost = error.__cause__ or error  # NumPy hides ours behind one of its own
            if isinstance(lost, LostDerivativeError) and not lacks_rule(lost):
                vars(lost).setdefault("__notes__", [_BEYOND_REACH])
            raise

    return Transformed(derived(adapted, f, "adapt"), adapt, f)
