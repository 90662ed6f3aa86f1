"""A drop-in for `numpy.polynomial`.

NumPy writes these functions in Python, and they never dispatch. They fill arrays from `np.empty`, so each
runs here as a copy of itself in which `np` is `autodiff.numpy`. The classes are NumPy's own.

Examples
--------
>>> import autodiff as ad
>>> from autodiff.numpy.polynomial.chebyshev import chebval
>>> print(ad.grad(lambda x: chebval(x, [0, 0, 1]))(0.5))
2.0
"""

import sys
from functools import update_wrapper
from inspect import unwrap
from types import FunctionType, ModuleType
from typing import Any

import numpy.polynomial

import autodiff.numpy
from autodiff.numpy.function_copies import copy_function
from autodiff.numpy.namespace import stand_in

__all__ = list(numpy.polynomial.__all__)
__getattr__ = stand_in(numpy.polynomial, globals())
__path__: list[str] = []  # Python imports submodules only from a package

_SUBMODULES = ("polyutils", "polynomial", "chebyshev", "legendre", "laguerre", "hermite", "hermite_e")


def _copy_of(theirs: ModuleType, name: str, **replaced: Any) -> ModuleType:
    """A module with the names of `theirs`, whose functions look up their globals in the new module."""
    ours = ModuleType(name, theirs.__doc__)
    names = vars(ours)
    for key, member in vars(theirs).items():
        function = unwrap(member) if callable(member) else member
        if type(function) is FunctionType and function.__globals__ is vars(theirs):
            names[key] = update_wrapper(copy_function(function, namespace=names), function, updated=())
            names[key].__module__ = name
        elif key == "__all__" or not key.startswith("__"):
            names[key] = member
    names.update(replaced)
    return ours


for _name in _SUBMODULES:
    globals()[_name] = sys.modules[f"{__name__}.{_name}"] = _copy_of(
        getattr(numpy.polynomial, _name),
        f"{__name__}.{_name}",
        np=autodiff.numpy,
        la=autodiff.numpy.linalg,
        pu=globals().get("polyutils"),
    )
