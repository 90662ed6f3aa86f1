"""A drop-in for `scipy`, with derivatives in the submodules that `__all__` lists.

Each submodule loads on first use. Any name that we do not define is SciPy's own.

Examples
--------
>>> import numpy as np, autodiff as ad
>>> ad.grad(ad.scipy.special.logsumexp)(np.zeros(2))
array([0.5, 0.5])
"""

from importlib import import_module as _import_module
from typing import Any as _Any

from autodiff.scipy.namespace import fall_through as _fall_through

__all__ = """fft fftpack integrate interpolate linalg ndimage optimize signal sparse spatial special
stats""".split()
_from_scipy, __dir__ = _fall_through("scipy", globals())


def __getattr__(name: str) -> _Any:
    return _import_module(f"{__name__}.{name}") if name in __all__ else _from_scipy(name)
