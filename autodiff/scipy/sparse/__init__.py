"""`scipy.sparse`, with matrices whose entries may be tracked.

The classes are subclasses of SciPy's, and SciPy's functions that make a matrix make one of ours here.
`labels` says how such a matrix is kept, and `operations` and `building` hold the rules.

Examples
--------
>>> import numpy as np, autodiff as ad
>>> def energy(k):
...     a = ad.scipy.sparse.diags_array(k)
...     return np.arange(3.0) @ (2 * a.T) @ np.ones(3)
>>> ad.grad(energy)(np.ones(3))
array([0., 2., 4.])
"""

from inspect import isfunction as _isfunction
from typing import Any as _Any

from autodiff.scipy.namespace import fall_through as _fall_through
from autodiff.scipy.sparse import building, linalg, matrices
from autodiff.scipy.sparse.matrices import convert

_CLASSES = {kind.__name__: kind for kind in matrices.CLASSES.values()}
_RULES = building.RULES
__all__ = ["convert", "linalg", *_CLASSES, *_RULES]
_from_scipy, __dir__ = _fall_through("scipy.sparse", globals())
globals().update(_CLASSES)
globals().update({name: matrices.with_rule(_from_scipy(name), rule) for name, rule in _RULES.items()})


def __getattr__(name: str) -> _Any:
    member = _from_scipy(name)
    makes_matrices = _isfunction(member) and not name.startswith("is")
    return globals().setdefault(name, matrices.with_rule(member, None)) if makes_matrices else member
