"""Padding, grids, blocks, windows and the rarer elementwise functions, against NumPy and differences."""

import itertools
import warnings

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from tests.engines import ENGINES
from tests.numpy.cases import check_case, check_plain_result, check_refusal, program, table


@table("""
    np.pad(m, ((1, 0), (2, 1))) | anp.pad(v, 2, constant_values=(s, 2.0)) | np.pad(h, 2, "edge")
    np.pad(m, 5, "reflect", reflect_type="odd") | np.pad(z, (1, 4), "symmetric") | np.pad(v, 9, "wrap")
    np.pad(m, 2, "linear_ramp", end_values=(1, 2)) | np.pad(m, 1, "mean", stat_length=2)
    np.pad(v, 1, "maximum") | np.pad(m, 1, "median") | np.pad(e, 1) | np.pad(s, 1)
    np.block([[m, w[:, None]], [v, s]]) | np.block([h, 1]) | np.block(m)
    np.linalg.cross(m.T, w) | np.linalg.trace(t, offset=1) | np.linalg.diagonal(t, offset=-1)
    np.kron(m, z) | np.kron(v, t) | np.kron(s, w) | np.kron(e, w)
    np.cross(m, w, axisa=0, axisc=0) | np.cross(z, w)
    np.linspace(s, w, 4, axis=-1, retstep=True) | np.linspace(h[0], 2, 3, endpoint=False)
    np.linspace(s, 2, 1) | np.linspace(s, 2, 0) | np.logspace(s, w, 3, base=2 + w**2, axis=1)
    np.geomspace(-1 - s**2, -3 - w**2, 4) | np.geomspace(z + 3, 2, 3, endpoint=False, axis=1)
    np.meshgrid(v, w, s) | np.meshgrid(m, w, sparse=True, indexing="ij", copy=False)
    np.vander(v) | np.vander(h, 6, increasing=True) | np.vander(w, 0), w | anp.kaiser(5, s)
    np.insert(m, 1, w, axis=1) | np.insert(m, [1], w[:, None], axis=1) | np.insert(v, [3, 0, 3], w)
    np.insert(m, slice(0, 3, 2), s, 0) | np.insert(h, -1, [1, 2]) | np.insert(v, [], s)
    np.delete(m, -1, 1) | np.delete(t, [0, 5, 5]) | np.delete(m, slice(1, None, 2), -1)
    np.resize(m, (5, 3)) | np.resize(v, 2) | np.resize(e, 2) + s | np.ediff1d(m, s, [1, 2])
    np.select([m > 0.5, v < 0], [m**2, v], s) | anp.select([h > 0], [2.0], h)
    np.apply_along_axis(lambda x: np.outer(x, x[:2]), 1, t) | np.apply_along_axis(np.prod, 0, m)
    np.apply_over_axes(np.sum, t, [0, -1]) | np.unwrap(5 * m) | np.unwrap(5 * m, axis=0, period=2 + s)
    np.nan_to_num(m + [0, np.nan, np.inf, 0], posinf=s) | np.nan_to_num(z) | np.nan_to_num(s)
    y = v + [0, np.nan, 0, 0]; np.nan_to_num(y, copy=False, nan=2); y
    np.fix(3 * v) | np.modf(3 * v) | np.frexp(v) | np.ldexp(h, 3) | np.nextafter(h, 9) | np.i0(v)
    anp.r_[v, 1, s, 0:2, 0:s:3j] | anp.c_[m, w] | anp.r_["0,2,0", w, v] | anp.r_[h, 1.0]
    anp.require(m, np.float64, ["F", "W"]) | anp.fromiter([s, s * s], float)
    np.lib.stride_tricks.sliding_window_view(m, (2, 3))
    np.lib.stride_tricks.sliding_window_view(t, (2, 2), (-1, -1))
    y = v * v; q = np.lib.stride_tricks.sliding_window_view(y, 2); y[1] = s; q * 1
    y = np.sin(v); q = np.lib.stride_tricks.sliding_window_view(y, 2); r = np.cos(v) * 2; q * np.exp(r)[:2]
    y = np.pad(v, 0); y[0] = s; y * v
""")
def test_case(case):
    check_case(case)


@table("""
    np.piecewise(m, [m < 0, m > 1], [lambda x: x - x.mean(), 2.0, np.sqrt]) | np.extract(m > 0, m**2)
    np.piecewise(s, s > 0, [np.sin, np.cos]) | np.trim_zeros(np.pad(v, 2), "f") | np.trim_zeros(0 * v)
    np.real_if_close(v + 1e-20j) | np.real_if_close(z) | anp.arange(s, 3, 0.5 + s)
    np.emath.sqrt(v) | np.emath.log(v**2) | np.emath.log2(v) | np.emath.log10(v) | np.emath.logn(3 + s, v)
    np.emath.power(v, 1.5) | np.emath.arcsin(3 * v) | np.emath.arccos(3 * v) | np.emath.arctanh(3 * v)
    np.pad(m, 1, lambda x, width, axis, options: x.__setitem__(0, x[1] ** 2)) | anp.asarray_chkfinite(v)
""")
def test_values_decide_the_shape_or_dtype(case):
    f, args = program(case)
    expected = f(*args)
    slope = (f(*[x + 1e-6 for x in args]) - f(*[x - 1e-6 for x in args])) / 2e-6
    for engine in ENGINES:
        if engine.mode == "forward":
            value, tangent = engine.jvp(f, args, tuple(map(np.ones_like, args)))
            assert_allclose(tangent, slope, rtol=1e-6, atol=1e-7)
        else:
            value, gradients = engine.vjp(f, args, np.ones_like(expected))
            assert_allclose(sum(map(np.sum, gradients)), slope.sum().real, rtol=1e-6, atol=1e-7)
        assert value.dtype == expected.dtype
        assert_allclose(value, expected, rtol=1e-12)


@table("""
    np.pad(v, -1) | np.pad(v, 1.5) | np.pad(v, 1, "cubic") | np.pad(v, 1, "edge", end_values=1)
    np.pad(e, 1, "edge") | np.pad(v, 1, "maximum", stat_length=0) | np.pad(m, [1, 2, 3])
    np.block([v, [v]]) | np.block([(v, v)]) | np.block([[v], []]) | np.cross(v, v) | np.cross(s, w)
    np.linspace(s, 1, -1) | np.linspace(s, 1, 2.0) | np.geomspace(0 * s, 1) | np.meshgrid(v, indexing="x")
    np.vander(m) | np.vander(v, -1) | np.insert(v, 9, s) | np.insert(v, [0, 1], w) | np.delete(v, 4)
    np.delete(v, [0.5]) | np.resize(v, -1) | np.ediff1d(v, 1j) | np.i0(z)
    np.select([v], [v]) | np.select([v > 0], [v, v]) | np.piecewise(v, [v > 0], [1, 2, 3]) | np.modf(z)
    np.apply_along_axis(np.sum, 1, e) | np.ldexp(v, v) | np.gcd(v, 2) | np.unwrap(s)
    np.lib.stride_tricks.sliding_window_view(v, 5) | anp.asarray_chkfinite(v + np.inf)
    q = np.lib.stride_tricks.sliding_window_view(v * 1, 2); q[0] = 1; q
""")
def test_refusal(case):
    check_refusal(case)


@table("""
    np.can_cast(v, np.float32) | np.common_type(h, z) | np.array2string(m, precision=2) | np.array_repr(h)
    np.shares_memory(v, v[1:]) | np.may_share_memory(v, v + 1) | anp.isfortran(m.T) | np.spacing(v)
    np.einsum_path("ij,j", m, v) | np.min_scalar_type(s) | np.ix_(v > 0, w > 0)
""")
def test_plain_result(case):
    check_plain_result(case)


@pytest.mark.parametrize("mode", ["reflect", "symmetric"])
@pytest.mark.parametrize("kind", ["even", "odd"])
def test_reflections_of_every_width(mode, kind):
    for n, before, after in itertools.product(range(1, 5), (0, 1, 3, 11), (0, 2, 4, 13)):
        x, options = np.cos(np.arange(n)), {"pad_width": (before, after), "mode": mode, "reflect_type": kind}
        value, _ = ad.jvp(lambda x, options=options: np.pad(x, **options), x)
        assert_allclose(value, np.pad(x, **options), atol=1e-13)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) >= "2.5.0", reason="NumPy has removed it.")
@pytest.mark.filterwarnings("ignore:Arrays of 2-dimensional vectors")
@table("np.cross(v[:2], w) | np.cross(w, v[:2]) | np.cross(m[:, :2], v[:2])")
def test_cross_in_the_plane(case):
    check_case(case)


@pytest.mark.parametrize("f", [np.modf, np.frexp, np.nan_to_num, lambda x: np.nextafter(x, 0.0)])
def test_special_floats(f):
    x = np.array([0.0, -0.0, -2.0, -5e-324, 1e308, np.inf, -np.inf, np.nan])
    with np.errstate(over="ignore"):
        value, expected = np.array(ad.jvp(f, x)[0]), np.array(f(x))
    assert_array_equal(value, expected)
    assert_array_equal(np.signbit(value[..., :-1]), np.signbit(expected[..., :-1]))


@pytest.mark.parametrize("transform", [ad.grad, ad.vmap])
def test_as_strided_is_refused(transform):
    with pytest.raises(TypeError, match="sliding_window_view"):
        transform(lambda x: as_strided(x, (2,), (4,)).sum())(np.ones((3, 3), np.float32))


def test_as_strided_under_jit_sees_the_real_memory():
    x = np.arange(9.0, dtype=np.float32).reshape(3, 3)
    with warnings.catch_warnings(action="ignore"):
        assert_array_equal(ad.jit(lambda x: as_strided(x[:, 0], (3,), (4,)))(x), [0, 1, 2])


@pytest.mark.parametrize("f", [np.arcsin, np.arccos, np.arccosh])
def test_slope_along_a_branch_cut(f):
    z = np.array([complex(x, zero) for x in (-3, 3) for zero in (0.0, -0.0)])
    assert_allclose(ad.jvp(f, z, np.ones_like(z))[1], (f(z - -1e-6) - f(z - 1e-6)) / 2e-6, rtol=1e-8)


def test_ties_in_a_long_sort_keep_their_order():
    x, weights = np.arange(3000.0) % 3, np.arange(3000.0)
    assert_array_equal(ad.grad(lambda x: np.sort(x) @ weights)(x), 1000 * x + weights // 3)


def test_writeable_windows_are_refused():
    with pytest.raises(TypeError, match="writeable"):
        ad.grad(lambda x: sliding_window_view(x, 2, writeable=True).sum())(np.ones(3))


def test_a_large_object_array_warns():
    with pytest.warns(RuntimeWarning, match="10000 elements became an object array"):
        ad.grad(lambda x: np.asarray(x)[0])(np.ones(10_000))


@pytest.mark.parametrize("engine", ENGINES, ids=str)
@pytest.mark.parametrize(
    "average, slopes",
    [
        (np.mean, [1 / 3] * 3),
        (np.nanmean, [1 / 3] * 3),
        (np.median, [0, 1, 0]),
        (np.var, [-4 / 3, -2 / 3, 2]),
        (np.std, np.array([-2, -1, 3]) / np.sqrt(42)),
        (np.nanstd, np.array([-2, -1, 3]) / np.sqrt(42)),
    ],
)
def test_an_average_of_a_list_of_tracked_scalars(engine, average, slopes):
    x = np.array([1.0, 2.0, 6.0])
    assert_allclose(engine.grad(lambda x: average(list(x)))(x), slopes)
