"""`scipy.spatial`, with derivatives of distances and rotations."""

from typing import Any

import numpy as np
from scipy import spatial

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_inexact
from autodiff.scipy.internals import search_result, take
from autodiff.scipy.namespace import fall_through
from autodiff.scipy.spatial import distance, transform
from autodiff.staging.adapt.replacements import replaces

__all__ = ["distance", "transform"]
__getattr__, __dir__ = fall_through("scipy.spatial", globals(), "KDTree procrustes")


@replaces(spatial.KDTree.query, spatial.cKDTree.query)
def _query(self: Any, x: Any, k: Any = 1, eps: float = 0, p: float = 2, *args: Any, **kwargs: Any) -> Array:
    """SciPy finds the neighbours, which stay the same for a small move. Their distances are taken again."""
    x = as_inexact(x)
    found = search_result(lambda x: np.asarray(self.query(x, k, eps, p, *args, **kwargs)[1])[()], x)
    offsets = take(self.data, np.minimum(found, self.n - 1)) - (
        x if np.ndim(found) < x.ndim else x[..., None, :]
    )
    if self.boxsize is not None:
        offsets = offsets - self.boxsize * np.rint(offsets / np.where(self.boxsize, self.boxsize, 1))
    return np.where(found < self.n, np.linalg.norm(offsets, p, -1), np.inf)[()], found
