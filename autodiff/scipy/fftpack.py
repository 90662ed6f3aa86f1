"""The legacy `scipy.fftpack`, by way of `autodiff.scipy.fft`. Its packed `rfft` is not here."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from scipy import fftpack

from autodiff.numpy.conversion import holds_nodes
from autodiff.scipy import fft as modern
from autodiff.scipy.namespace import fall_through

__all__ = "dct dctn dst dstn fft fft2 fftn idct idctn idst idstn ifft ifft2 ifftn".split()
__getattr__, __dir__ = fall_through("scipy.fftpack", globals())


def _transform(name: str) -> Callable[..., Any]:
    theirs = getattr(fftpack, name)

    @wraps(theirs, assigned=("__name__", "__qualname__"), updated=())
    def transform(*args: Any, **kwargs: Any) -> Any:
        if not holds_nodes([*args, *kwargs.values()]):
            return theirs(*args, **kwargs)
        given = inspect.signature(theirs).bind(*args, **kwargs).arguments
        if name.startswith("id") and given.get("norm") is None:  # these inverses do not divide by the length
            given["norm"] = "forward"
        return getattr(modern, name)(**{"s" if key == "shape" else key: x for key, x in given.items()})

    transform.__doc__ = f"`scipy.fftpack.{name}`, differentiable in `x`."
    return transform


globals().update({name: _transform(name) for name in __all__})
