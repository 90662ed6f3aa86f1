"""The legacy `scipy.fftpack`, by way of `autodiff.scipy.fft`. Its packed `rfft` is not here."""

from typing import Any

from scipy import fftpack

from autodiff.core.spaces import Array
from autodiff.scipy import fft as modern
from autodiff.scipy.namespace import fall_through

__all__ = "dct dctn dst dstn fft fft2 fftn idct idctn idst idstn ifft ifft2 ifftn".split()
__getattr__, __dir__ = fall_through("scipy.fftpack", globals())


def _by_modern(name: str, given: dict[str, Any]) -> Array:
    if name.startswith("id") and given.get("norm") is None:  # these inverses do not divide by the length
        given["norm"] = "forward"
    return getattr(modern, name)(**{"s" if key == "shape" else key: x for key, x in given.items()})


globals().update({name: modern.stand_in(fftpack, name, _by_modern) for name in __all__})
