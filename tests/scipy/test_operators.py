"""Filters and transforms, with every option that changes their transposes."""

import itertools
import time

import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.scipy import fft, ndimage, signal
from autodiff.scipy.spatial import distance
from tests.oracles import check
from tests.scipy.calls import check_call

MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-wrap", "grid-constant", "grid-mirror"]
RANDOM = np.random.default_rng(0)


def check_affine(f, shape):
    """The value, the image of a tangent and the transpose of an affine call, against SciPy's own."""
    x, v = np.random.default_rng(1).standard_normal((2, *shape))
    image = f(x + v) - f(x)
    g = np.random.default_rng(2).standard_normal(image.shape)
    value, tangent = ad.jvp(ad.adapt(f), x, v)
    assert_allclose(value, f(x), 0, 1e-12)
    assert_allclose(tangent, image, 0, 1e-12)
    assert_allclose(np.vdot(ad.vjp(ad.adapt(f), x, g)[1], v), np.vdot(g, image), 0, 1e-10)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(1, 2), (3, 4), (7, 70)])
def test_filters_at_the_boundary(mode, shape):
    options, image = {"mode": mode, "cval": 0.7}, scipy.ndimage
    line, patch = RANDOM.random(10), RANDOM.random((2, 3))
    check_affine(lambda x: image.correlate1d(x, line, origin=-2, **options), shape)
    check_affine(lambda x: image.convolve(x, patch, origin=(0, 1), **options), shape)
    check_affine(lambda x: image.uniform_filter(x, (2, 5), origin=(-1, 1), **options), shape)
    check_affine(lambda x: image.gaussian_filter(x, 2.0, (0, 1), **options), shape)
    x = RANDOM.random(shape)
    check_affine(lambda w: image.convolve(x, w, origin=(0, -1), **options), (2, 3))
    check_affine(lambda w: image.correlate1d(x, w, 0, **options), (6,))
    check_affine(lambda c: image.correlate(x, patch, mode=mode, cval=c[0]), (1,))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("order", range(6))
@pytest.mark.sweep(one_in=3)
def test_resampling_at_the_boundary(mode, order):
    options, image = {"mode": mode, "cval": 0.7, "order": order}, scipy.ndimage
    points = np.hstack([RANDOM.uniform(-25, 25, (2, 50)), RANDOM.integers(-30, 30, (2, 200)) / 2])
    for shape in [(1, 2), (5, 70)]:
        check_affine(lambda x: image.map_coordinates(x, points, **options), shape)
        check_affine(lambda x: image.shift(x, (-0.5, 2.3), **options), shape)
        check_affine(lambda x: image.zoom(x, (3, 1.3), **options), shape)
        check_affine(lambda x: image.zoom(x, 2, grid_mode=mode not in ("wrap", "constant"), **options), shape)
        check_affine(lambda x: image.rotate(x, 90, prefilter=False, **options), shape)
    check_call(f"ndimage.map_coordinates(A0, 12 * P.T - 3, order={order}, mode={mode!r}, cval=p)")


def test_tiny_tangents_of_weights_are_not_dropped():
    x, w = RANDOM.random((4, 5)), RANDOM.random((3, 3))
    tangent = ad.jvp(lambda w: ndimage.correlate(x, w), w, 1e-30 * w)[1]
    assert_allclose(tangent, 1e-30 * scipy.ndimage.correlate(x, w))


@pytest.mark.parametrize("name", ["dct", "dst", "idct", "idst"])
@pytest.mark.parametrize("kind", [1, 2, 3, 4])
def test_cosine_and_sine_transforms(name, kind):
    theirs = getattr(scipy.fft, name)
    for norm, orthogonalize in itertools.product([None, "ortho", "forward"], [None, True, False]):
        options = {"norm": norm, "orthogonalize": orthogonalize, "axis": 0}
        check_affine(lambda x, options=options: theirs(x, kind, **options), (5, 2))


SECTIONS = scipy.signal.butter(4, 0.3, output="sos")


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.complex128])
@pytest.mark.parametrize(
    ("f", "shapes"),
    [
        (lambda x: fft.dct(x, 1, 4), [(2, 3)]),
        (
            lambda b, a, x, zi: signal.lfilter(b, a / 4 + np.eye(1, 3, dtype=a.dtype)[0], x, 0, zi),
            [(2,), (3,), (5, 2), (2, 1)],
        ),
        (lambda x, zi: signal.sosfilt(SECTIONS, x, zi=zi), [(3, 5), (2, 3, 2)]),
        (lambda x, zi: signal.sosfilt(SECTIONS, x, zi=zi), [(2,), (2, 2)]),
        (lambda x, w: ndimage.correlate(x, w), [(4, 3), (2, 3)]),
        (lambda x: ndimage.zoom(x, 1.5), [(3, 4)]),
    ],
)
def test_every_engine(f, shapes, dtype):
    imaginary = 0.5j if dtype is np.complex128 else 0
    check(f, *[(RANDOM.random(shape) + imaginary * RANDOM.random(shape)).astype(dtype) for shape in shapes])


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_distances_between_many_points(metric):
    x, y = 100 + RANDOM.random((2, 90, 40))
    offsets = x[:, None] - y
    shares = (
        2 * offsets if metric == "sqeuclidean" else offsets / np.linalg.norm(offsets, axis=-1, keepdims=True)
    )
    got = ad.grad(lambda x, y: distance.cdist(x, y, metric).sum(), (0, 1))(x, y)
    assert_allclose(got, [shares.sum(1), -shares.sum(0)], 0, 1e-10)
    whole = ad.grad(lambda x: distance.cdist(x, x, metric).sum())(x)
    assert_allclose(
        ad.grad(lambda x: 2 * distance.pdist(x, metric).sum())(x), whole, 0, 1e-10, equal_nan=False
    )


def test_a_filter_in_a_function_that_jit_runs_uncompiled():
    def total(x):
        time.time()
        return scipy.ndimage.uniform_filter(x, 3, mode="wrap").sum()

    compiled = ad.jit(ad.grad(total))
    with pytest.warns(Warning, match="time"):
        gradients = [compiled(np.arange(5.0) + k) for k in range(3)]
    assert_allclose(gradients, 1.0)
