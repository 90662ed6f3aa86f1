"""SciPy's Fourier transforms, whose own results are the reference."""

import numpy as np
import pytest
import scipy.fft

import autodiff as ad
from autodiff.scipy import fft
from tests.oracles import check

X = np.random.default_rng(0).standard_normal((2, 3, 4))


@pytest.mark.parametrize("name", fft.__all__)
def test_defaults(name):
    check(getattr(fft, name), X, order=1)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: scipy.fft.fft(x, 5, 0, "ortho", False, 2),
        lambda x: scipy.fft.rfftn(x, (2, 5)),
        lambda x: scipy.fft.ifftn(x, 3, 1),
        lambda x: scipy.fft.fft2(x, axes=None),
        lambda x: scipy.fft.irfft2(x=x, s=(3, 5), workers=-1),
    ],
)
def test_options_under_adapt(call):
    check(ad.adapt(call), X)


def test_a_plan_is_refused():
    with pytest.raises(NotImplementedError, match="plan"):
        ad.jvp(lambda x: fft.fft(x, plan=object()), (X,), (X,))
