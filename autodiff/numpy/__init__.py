"""A drop-in for `numpy`.

Plain NumPy works on tracked values as it is. This module adds the two things that NumPy's dispatch
cannot give: new arrays that tracked values can be written into, and functions that look for tracked
values inside lists. Outside a differentiation it gives just what NumPy gives.

Examples
--------
>>> import autodiff as ad
>>> import autodiff.numpy as anp
>>> def f(x):
...     buffer = anp.zeros(3)
...     buffer[1:] = x**2
...     return anp.sum(buffer * buffer)
>>> ad.grad(f)(anp.array([1.0, 2.0]))
array([ 4., 32.])
"""

from importlib import import_module as _import_module
from typing import Any as _Any

import numpy as _numpy

# Importing these registers their functions.
from autodiff.numpy import (  # noqa: F401
    creation,
    elementwise,
    explanations,
    linalg,
    methods,
    namespace,
    products,
    reductions,
    shapes,
    submodules,
    swallowed,
)

methods.attach()

__array_api_version__ = _numpy.__array_api_version__
__array_namespace_info__ = _numpy.__array_namespace_info__

__all__ = [name for name in _numpy.__all__ if not name.startswith("__")]
_from_numpy = namespace.stand_in(_numpy, globals())


def __getattr__(name: str) -> _Any:
    return _import_module(f"{__name__}.{name}") if name in ("fft", "polynomial") else _from_numpy(name)


def __dir__() -> list[str]:
    return __all__
