"""The short-time Fourier transform, on which `welch` and its kin are built, with all segments at once."""

from typing import Any

import numpy as np
from scipy.signal import ShortTimeFFT, detrend

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.staging.adapt.calls import callee
from autodiff.staging.adapt.replacements import replaces
from autodiff.staging.adapt.scipy_calls import own_code


@replaces(ShortTimeFFT.stft_detrend)
def _transform(self: Any, x: Any, detr: Any, p0: Any = None, p1: Any = None, **options: Any) -> Array:
    x, axis = as_array(x), options.get("axis", -1)
    is_usual = (detr is None or isinstance(detr, str)) and x.shape[axis] >= self.m_num
    if not is_usual or (self.phase_shift is not None and self.mfft > self.m_num) or x.dtype.kind == "c":
        return own_code(ShortTimeFFT.stft_detrend)(self, x, detr, p0, p1, **options)
    limits = options.get("k_offset", 0), *self.p_range(x.shape[axis], p0, p1), options.get("padding", "zeros")
    segments = np.stack(list(callee(self._x_slices)(np.moveaxis(x, axis, -1), *limits)), -2)
    segments = segments if detr is None else callee(detrend)(segments, type=detr)
    spectra = callee(self._fft_func)(segments * np.conj(self.win)).astype(complex, copy=False)
    return np.moveaxis(np.swapaxes(spectra, -1, -2), -2, axis if axis >= 0 else axis - 1)
