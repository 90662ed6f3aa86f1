"""`scipy.fft` with derivatives: on tracked values, its Fourier transforms are those of `numpy.fft`.

`overwrite_x` and `workers` only permit a faster way to the same result, so they change nothing there.

Examples
--------
>>> import numpy as np, autodiff as ad
>>> ad.grad(lambda x: rfft(x)[0].real)(np.zeros(3))
array([1., 1., 1.])
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import scipy.fft

from autodiff.numpy.conversion import as_array, holds_nodes
from autodiff.scipy.namespace import fall_through

__all__ = "fft fft2 fftn hfft ifft ifft2 ifftn ihfft irfft irfft2 irfftn rfft rfft2 rfftn".split()
__getattr__, __dir__ = fall_through("scipy.fft", globals())


def _transform(name: str) -> Callable[..., Any]:
    theirs = getattr(scipy.fft, name)
    signature = inspect.signature(theirs)

    @wraps(theirs, assigned=("__name__", "__qualname__"), updated=())
    def transform(*args: Any, **kwargs: Any) -> Any:
        if not holds_nodes([*args, *kwargs.values()]):
            return theirs(*args, **kwargs)
        given = signature.bind(*args, **kwargs).arguments
        if given.get("plan") is not None:
            raise NotImplementedError(f"{name} takes no plan on tracked values. Leave it out.")
        options: dict[str, Any] = {key: given[key] for key in ("n", "axis", "norm") if key in given}
        # SciPy takes one number for a sequence, and without `axes` it takes `s` for the last axes.
        options |= {key: np.ravel(given[key]).tolist() for key in ("s", "axes") if given.get(key) is not None}
        if "axes" not in options and (name.endswith("n") or "axes" in given):
            options["axes"] = range(-len(options["s"]), 0) if "s" in options else None
        return getattr(np.fft, name)(as_array(given["x"]), **options)

    transform.__doc__ = f"`scipy.fft.{name}`, differentiable in `x`."
    return transform


globals().update({name: _transform(name) for name in __all__})
