"""A drop-in for `numpy.fft`."""

import numpy.fft as _fft

from autodiff.numpy.namespace import stand_in as _stand_in

__all__ = list(_fft.__all__)  # type: ignore[attr-defined]
__getattr__ = _stand_in(_fft, globals())
