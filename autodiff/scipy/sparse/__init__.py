"""`scipy.sparse`, with constant matrices that multiply tracked arrays from either side.

The classes are subclasses of SciPy's, and SciPy's functions that make a matrix make one of ours here.

Examples
--------
>>> import numpy as np, autodiff as ad
>>> a = ad.scipy.sparse.diags_array([1.0, 2.0, 3.0])
>>> ad.grad(lambda x: x @ (2 * a.T) @ x)(np.ones(3))
array([ 4.,  8., 12.])
"""

from inspect import isfunction as _isfunction
from typing import Any as _Any

from autodiff.scipy.namespace import fall_through as _fall_through
from autodiff.scipy.sparse import linalg, matrices
from autodiff.scipy.sparse.matrices import convert

globals().update({kind.__name__: kind for kind in matrices.CLASSES.values()})
__all__ = ["convert", "linalg"]
_from_scipy, __dir__ = _fall_through("scipy.sparse", globals())


def __getattr__(name: str) -> _Any:
    member = _from_scipy(name)
    return globals().setdefault(name, matrices.converting(member)) if _isfunction(member) else member
