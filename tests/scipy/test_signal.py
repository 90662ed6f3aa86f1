"""Convolutions. On plain values ours call SciPy's, so `check` holds their values to SciPy's too."""

import numpy as np
import pytest

import autodiff as ad
from autodiff.scipy import signal
from tests.oracles import check

MODES = ("full", "same", "valid")


def operands(*shapes):
    return [np.random.default_rng(k).standard_normal(shape) for k, shape in enumerate(shapes)]


@pytest.mark.parametrize("f", [signal.convolve, signal.correlate, signal.fftconvolve])
@pytest.mark.parametrize("shapes", [[(5,), (2,)], [(2, 3), (4, 4)], [(2, 1, 2), (2, 1, 2)], [(), ()]])
def test_all_modes(f, shapes):
    a, b = operands(*shapes)
    check(lambda a, b: [f(a, b, mode) for mode in MODES], a[()], b[()] * (1 + 2j))


@pytest.mark.parametrize("factor", [1.0, 1 + 2j])
@pytest.mark.parametrize(
    ("shape", "axes"), [((2, 2), -1), ((1, 7), [1]), ((2, 4), (1, 0)), ((1, 5), 0), ((1, 7), None)]
)
def test_fftconvolve_along_some_axes(shape, axes, factor):
    a, b = operands((2, 5), shape)
    check(lambda a, b: [signal.fftconvolve(a, b, mode, axes) for mode in MODES], a, b * factor)


@pytest.mark.parametrize("boundary", ["fill", "wrap", "symm"])
def test_boundaries(boundary):
    f = lambda a, b: [signal.convolve2d(a, b, mode, boundary, 0.5) for mode in MODES]
    check(f, *operands((4, 3), (2, 3)))


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda x: signal.convolve(x, x, "wide"), ValueError, "mode"),
        (lambda x: signal.convolve(x, x[0]), ValueError, "dimensionality"),
        (lambda x: signal.convolve(x, x.T, "valid"), ValueError, "at least as large"),
        (lambda x: signal.fftconvolve(x, x.T, axes=0), ValueError, "incompatible shapes"),
    ],
)
def test_refusals(f, error, message):
    with pytest.raises(error, match=message):
        ad.vjp(f, np.ones((2, 3)))
