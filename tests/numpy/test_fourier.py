"""`numpy.fft` against plain NumPy and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from tests.numpy.cases import check_case, check_refusal, table


@table("""
    np.fft.fft(v) | np.fft.fft(z, 5, 0, "ortho") | np.fft.ifft(z, 2, norm="forward") | np.fft.ifft(h)
    np.fft.rfft(v) | np.fft.rfft(m, axis=0, norm="ortho") | np.fft.rfft(h, 7) | np.fft.rfft(v, 1)
    np.fft.irfft(z) | np.fft.irfft(z, 5, norm="forward") | np.fft.irfft(z, 8, 0) | np.fft.irfft(h, 3)
    np.fft.hfft(z, norm="ortho") | np.fft.hfft(z, 3) | np.fft.ihfft(m, 5, 0) | np.fft.fft(e)
    np.fft.fft2(t) | np.fft.ifft2(z, (3, 2)) | np.fft.rfft2(t, axes=(2, 0)) | np.fft.irfft2(z, (3, 5))
    np.fft.fftn(t, (-1, 3), (0, 2)) | np.fft.ifftn(z, axes=(1, 1)) | np.fft.rfftn(t) | np.fft.irfftn(t)
    np.fft.fftshift(m) | np.fft.ifftshift(m, 0) | np.fft.fftshift(t, (1, -1)) | anp.fft.fft([s, s * s])
    y = z * 0; np.fft.fft(z, out=y); y | y = z * 0; np.fft.ifftn(z, norm="ortho", out=y); y
""")
def test_transforms(case):
    check_case(case)


@table("""
    np.fft.fft(s) | np.fft.fft(v, 0) | np.fft.fft(v, 2.0) | np.fft.fft(v, norm="none") | np.fft.rfft(z)
    np.fft.fft2(v) | np.fft.irfft(u) | np.fft.fftn(m, (2,), (0, 1)) | np.fft.fft(v, out=v * 1)
    np.fft.fft(v, out=z * 1) | np.fft.hfft(z, norm="none")
""")
def test_bad_input(case):
    check_refusal(case)


def test_lengths_without_axes_are_deprecated():
    with pytest.warns(DeprecationWarning, match="axes"):
        gradient = ad.grad(lambda x: np.fft.fftn(x, (2,))[0].real)(np.ones(3))
    assert_allclose(gradient, [1, 1, 0])
