"""A drop-in for `numpy.linalg`."""

import numpy.linalg as _linalg

from autodiff.numpy.namespace import stand_in as _stand_in

__all__ = list(_linalg.__all__)  # type: ignore[attr-defined]
__getattr__ = _stand_in(_linalg, globals())
