"""Complex numbers, small systems, running sums and thin products on the second tier agree with NumPy."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.primitives.linalg import solve_triangular
from tests.compiler.tiers import numpy_calls, on_tier, without_fallback


def normal(*shape, seed=0, kind=float):
    rng = np.random.default_rng(seed)
    return rng.normal(size=shape) + 1j * rng.normal(size=shape) if kind is complex else rng.normal(size=shape)


def check(f, *args, tier=2, is_native=True, tolerance=1e-13):
    executable = on_tier(tier, f, *args)
    assert not (is_native and numpy_calls(executable))
    args = [np.asarray(0.9 * arg)[()] for arg in args]
    for got, expected in zip(without_fallback(executable, *args), f(*args), strict=True):
        assert (type(got), got.shape, got.dtype) == (type(expected), expected.shape, expected.dtype)
        assert_allclose(got, expected, rtol=0, atol=tolerance * np.max(abs(expected + 0.0), initial=0))


def written(z, x):
    y = z * 2
    y[1], y[[0, 2], 1:3] = x[0], z[0, 0]
    y[3].imag = x[1]
    y[z.real > 0.5] = 1j
    return y


COMPLEX = {
    "arithmetic": lambda z, x: [(z * z - x) / (z + 2j) + np.conj(z) ** 2, abs(z), -z.imag, z / x, z == z[0]],
    "exponential": lambda z, x: [np.exp(1j * x) * np.exp(z), np.where(x > 0, z, x), np.angle(z)],
    "movement": lambda z, x: [
        np.concatenate([z.T, x.T]).sum(0),
        np.roll(z, 1, 1)[[3, 0]],
        z.cumsum(1),
        z[1, 1],
    ],
    "products": lambda z, x: [z @ z.T, x @ z.T, z[0] @ x.T, np.einsum("ij,ik->kj", z, z), np.trace(z)],
    "systems": lambda z, x: [np.linalg.solve(z[:, :4], x), np.linalg.solve(x[:, :4], z[:, 0])],
    "left to NumPy": lambda z, x: [
        np.fft.ifft2(np.sqrt(z * x)) + 1,
        np.log(z[0, 0]),
        *np.linalg.slogdet(z[:, :4]),
    ],
    "writes": lambda z, x: [written(z, x), (z * x).astype(np.complex64) * z],
    "gradient": lambda z, x: ad.grad(lambda z, x: np.sum(abs(np.exp(z) @ (z * x).T / z[0, 0])), (0, 1))(z, x),
}


@pytest.mark.parametrize("name", COMPLEX)
def test_complex_programs(name):
    check(
        COMPLEX[name],
        normal(4, 5, kind=complex),
        normal(4, 5, seed=1),
        is_native=False,
        tolerance=1e-7 if name == "writes" else 1e-13,
    )


def test_complex_work_between_real_ends_is_native():
    check(lambda x: [ad.grad(lambda x: np.sum(abs(np.exp(1j * x) @ x.T + 1) ** 2))(x)], normal(6, 9))


@pytest.mark.parametrize(
    "f", [np.multiply, np.divide, np.add, np.subtract, lambda a, b: -a.real * b, lambda a, b: abs(a) + 0 * b]
)
def test_special_complex_values_and_the_signs_of_zeros(f):
    # NumPy may fuse a product with a sum, so a product that leaves the range has no one right answer.
    extremes = [2.0**600, 2.0**-600] if f is np.divide else []
    parts = [0.0, -0.0, 1.0, -2.0, np.inf, np.nan, *extremes]
    z = np.array([complex(*pair) for pair in product(parts, parts)])
    (got,) = without_fallback(on_tier(2, lambda a, b: [f(a[:, None], b)], z, z), z, z)
    with np.errstate(all="ignore"):
        expected = f(z[:, None], z).view(float)
    assert_allclose(got.view(float), expected, rtol=1e-15)
    assert_array_equal(np.signbit(got.view(float)[expected == 0]), np.signbit(expected[expected == 0]))


def test_numpy_takes_a_complex_exponential_at_the_edge_of_the_range():
    z = np.array([709.9 + 1j, 800, -np.inf, np.nan])
    with np.errstate(all="ignore"):
        assert_array_equal(on_tier(2, lambda z: [np.exp(z)], z)([z])[0], np.exp(z))


@pytest.mark.parametrize(
    ("stack", "n"),
    [
        ((), 1),
        ((), 7),
        ((5,), 2),
        ((5,), 18),
        ((2, 3), 3),
        ((300,), 2),
        ((300,), 5),
        ((20, 15), 3),
    ],
)
def test_stacks_of_systems(stack, n):
    a, b = normal(*stack, n, n)[..., ::-1, :] / 4 + 2 * np.eye(n)[::-1], normal(*stack[-1:], n, 2, seed=1)

    def f(a, b):
        linalg, square = np.linalg, a @ a.mT
        slope = ad.grad(lambda a: linalg.det(a).sum())(a)
        triangles = [solve_triangular(square, b, lower=lower) for lower in (True, False)]
        return [
            linalg.solve(a, b),
            linalg.inv(a.mT),
            linalg.det(a),
            *linalg.slogdet(a),
            slope,
            linalg.cholesky(square),
            *triangles,
        ]

    check(f, a, b, is_native=len(stack) < 2, tolerance=1e-12)


@pytest.mark.parametrize("count", [3, 300, 20_000])
@pytest.mark.parametrize("n", [3, 5])
def test_numpy_judges_a_singular_matrix_in_a_stack(count, n):
    a = normal(count, n, n)
    determinants, inverses = (on_tier(3, lambda a, f=f: [f(a)], a) for f in (np.linalg.det, np.linalg.inv))
    a[-1, 1] = 2 * a[-1, 0]
    assert_array_equal(determinants([a])[0], np.linalg.det(a))
    with pytest.raises(np.linalg.LinAlgError):
        inverses([a])


@pytest.mark.parametrize("shape", [(1,), (9,), (7, 1, 5), (4, 5, 6), (3000, 70)])
def test_running_sums_have_numpy_s_bits(shape):
    f = lambda x: [np.cumsum(y, axis) for axis in range(x.ndim) for y in (x, x[::-1], x.T)]
    check(f, normal(*shape), tolerance=0)


@pytest.mark.parametrize(("seed", "tier"), [(0, 2), (1, 2), (2, 2), (3, 3), (4, 3)])
def test_thin_products(seed, tier):
    rng = np.random.default_rng(seed)
    m, k, n = rng.permutation(
        [rng.choice([37, 301]), rng.choice([1, 5, 10, 19]), rng.choice([3, 8, 50, 131])]
    )
    stack = [(), (3,)][seed % 2]

    def f(a, b, c):
        total = np.tanh(a @ b + c[0])
        return [total + a[..., ::-1] @ b, total.mT @ a, c @ b.T, a @ b[:, 0], c[:, 0] @ a]

    check(f, normal(*stack, m, k), normal(k, n, seed=1), normal(m, n, seed=2), tier=tier)


def test_a_product_is_added_only_after_its_factors_are_read():
    def f(a, v):
        square, v = a * a, 2 * v
        moved = a @ v
        v[0] = 5.0
        return [square + square @ a, v + moved, (w := 3 * v) + a @ w[::-1]]

    for tier in (1, 2):
        check(f, normal(20, 20), normal(20, seed=1), tier=tier)


def test_the_gradient_of_a_matrix_that_is_used_in_every_turn():
    def f(a, v):
        def loss(a):
            u, total = v, np.sum(a * a)
            for turn in range(6):
                u = np.tanh(a.T @ np.sin(a @ u)) + turn
            return total + u.sum()

        outer = [np.outer(v + k, a[:, k]) for k in range(6)]
        return [
            ad.grad(loss)(a),
            (outer[0] + outer[1]) + (outer[2] + outer[3]) + (outer[4] + outer[5]),
            outer[5],
        ]

    check(f, normal(40, 30) / 6, normal(30, seed=1))


@pytest.mark.parametrize("shape", [(3,), (40,), (30, 4), (12, 5, 20)])
def test_running_products(shape):
    def f(x):
        slope = ad.grad(lambda x: np.sum(np.cumprod(x, -1)) + np.sum(np.prod(x, 0)))(x)
        return [slope, np.prod(x), np.prod(x, -1), np.cumprod(x, 0)]

    x = normal(*shape)
    x.flat[1] = 0
    check(f, x)


@pytest.mark.parametrize(
    ("shape", "norm"), [((4,), "ortho"), ((256,), "backward"), ((7, 32), "forward"), ((16, 8, 64), "ortho")]
)
def test_fourier_transforms(shape, norm):
    def f(x):
        z = np.fft.fft(x * (1 + 2j) + x**2, norm=norm)
        half = np.fft.rfft(x, norm=norm)
        first = np.fft.ifft(z[..., ::-1], axis=len(shape) % 2 - 1, norm=norm)
        return [z.real, z.imag, abs(first), half.imag, np.fft.irfft(half * (2 - 1j), norm=norm)]

    check(f, normal(*shape))


def test_three_factors_bins_and_truths():
    bins = np.random.default_rng(0).integers(9, size=30)

    def f(a, b):
        triple = ad.grad(lambda a: np.sum(np.einsum("ir,jr,kr->kij", a, b, a) ** 2))(a)
        truths = [np.any(a > 1), np.all(a < 2, axis=0), (b > 1).any(-1, keepdims=True), a.all()]
        return [triple, np.einsum("ir,jr,jr->", a, b, b), np.bincount(bins, a[:, 0], 12), *truths]

    check(f, normal(30, 7), normal(25, 7, seed=1))


@pytest.mark.parametrize(
    ("mode", "sizes"), [("full", (200, 7)), ("same", (4, 51)), ("valid", (30, 8)), ("full", (1, 1))]
)
def test_convolutions(mode, sizes):
    f = lambda a, v: [
        np.convolve(a, v, mode),
        *ad.grad(lambda *x: np.sum(np.convolve(*x, mode) ** 2), (0, 1))(a, v),
    ]
    a, v = normal(sizes[0]), normal(sizes[1], seed=1)
    check(f, a, v)
    executable = on_tier(2, lambda a, v: [np.convolve(a, v, mode)], a, v)
    a[0] = v[-1] = np.inf
    assert_array_equal(np.isnan(executable([a, v])[0]), np.isnan(np.convolve(a, v, mode)))


def test_thin_products_in_single_precision():
    a, b = normal(70, 60).astype(np.float32), normal(60, 50, seed=1).astype(np.float32)
    check(lambda a, b: [a @ b[:, :9], a.astype(float) @ b[:, :9]], a, b, tolerance=1e-6)
