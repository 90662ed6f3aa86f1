"""Quantiles, averages, NaNs, sets, sampled functions, polynomials and histograms, against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from tests.engines import ENGINES
from tests.numpy.cases import check_case, check_plain_result, check_refusal, table
from tests.oracles import check

NAN, INF = np.nan, np.inf
METHODS = """inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen weibull
linear median_unbiased normal_unbiased lower higher midpoint nearest""".split()


@table("""
np.median(v) | np.median(t, (0, -1), keepdims=True) | np.median(h) | np.median(s) | np.median(e, 1)
np.quantile(m, [0, 0.3, 1], axis=1) | np.percentile(h, 40) | np.quantile(m, 0.4 + s / 10, 0, method="hazen")
np.quantile(m, [0.2, 0.7], 1, method="inverted_cdf", weights=[1, 0, 2, 3], keepdims=True)
np.average(m, 1, v * v, True) | np.average(t, (2, 1), m.T**2, keepdims=True) | np.average(h, returned=True)
np.cov(m, v, aweights=v * v, fweights=[1, 2, 3, 1]) | np.cov(z, rowvar=False, bias=True) | np.cov(h)
np.corrcoef(m) | np.corrcoef(z)
np.partition(m, 1) | np.partition(t, [2, 7], None) | np.sort_complex(v) | np.unique(m, True, True, True)
np.unique(m, axis=1) | tuple(np.unique_counts(v)) | np.union1d(v, w) | np.setdiff1d(v, v[:2])
np.intersect1d(v, v[:1:-1], return_indices=True) | np.setxor1d(v[:3], v[1:])
np.interp(m, np.arange(4) - 1.5 + v / 9, v * v, s, 2 * s) | np.interp(s, [-2, 0, 1], z[0])
np.interp(3 * v, [2.5, 0.1, 1], w, period=2 + s / 9) | np.interp(h, [0.0], [s])
np.convolve(v, z[0]) | np.convolve(v[:2], m.ravel(), "same") | np.convolve(h, h[:2], "valid")
np.convolve(s, v) | np.quantile([1, 5, 7], 0.4 + s / 9)
np.correlate(z[0, :2], z[1], "same") | np.correlate(v, w) | np.correlate(w, v, "full")
np.gradient(m) | np.gradient(m, 2 + s, np.arange(4) + v / 9, edge_order=2) | np.gradient(h, [0, 1, 3, 4])
np.trapezoid(m, w, axis=0) | np.trapezoid(m, m * m) | np.trapezoid(h, dx=0.5) | np.trapezoid(v, dx=s)
np.polyval(v, m) | np.polyval([1, 2, 3], h) | np.polyadd(v, w) | np.polysub(s, w) | np.polymul(v, [0, 1, 2])
np.polydiv(v, w + 3) | np.polyder(v, 2) | np.polyint(w, 2, s) | np.poly(v) | np.poly(z[0])
np.poly(m[:, :3] / 9 + np.diag([1, 2, 3])) | np.roots(w / 99 + [1, -3, 2])
np.polyfit(np.arange(4) + v / 9, m.T, 1, w=2 + v, cov=True) | np.polyfit(np.arange(4), v, 2, full=True)[:4]
np.bincount([0, 2, 2, 1], v, 5) | np.histogram(m, 3, weights=m * m, density=True) | np.histogram(h, 2)
np.histogram([1, 2, 5], [0, 3, 4, 5], weights=z[0]) | np.histogram(v, 2, (-3, 3), weights=v)
np.histogram2d(v, m[0], (2, 3), weights=v * v, density=True) | np.histogramdd(m.T, 2, weights=v)[0]
""")
def test_derivatives(case):
    check_case(case)


@table("""
np.nansum(x, 0) | np.nanprod(x, 1) | np.nancumsum(x) | np.nancumprod(x, 1) | np.nanmax(x, 1, keepdims=True)
np.nanmin(x, 0, initial=0.1, where=[True, False, True, True]) | np.nanmean(x, 1) | np.nanvar(x, 1, ddof=1)
np.nanstd(x) | np.nanmedian(x, 1) | np.nanpercentile(x, [10, 80], 1)
np.nanquantile(x, 0.5, 1, method="inverted_cdf", weights=np.tile([1, 2, 4, 2], (3, 1)))
""")
def test_nans_are_skipped(case):
    holes = np.where(np.eye(3, 4) + np.eye(3, 4, 2), NAN, 0.0)
    check_case(
        f"x = m + np.array({holes.tolist()}); {case}".replace("nan,", "np.nan,").replace("nan]", "np.nan]")
    )


@pytest.mark.parametrize("name", ["nanmax", "nanmean", "nanvar", "nanstd", "nanmedian"])
def test_a_row_of_nans_poisons_no_other_row(name):
    x, slope = np.array([[NAN, NAN, NAN], [1.0, NAN, 3.0]]), {"nanmax": [0, 0, 1], "nanvar": [-1, 0, 1]}
    expected = (slope | {"nanstd": [-0.5, 0, 0.5]}).get(name, [0.5, 0, 0.5])
    for mode in ("forward", "reverse"):
        with pytest.warns(RuntimeWarning, match="slice"):
            value, jacobian = ad.value_and_jacobian(lambda x: getattr(np, name)(x, 1), mode=mode)(x)
        assert np.isnan(value[0])
        assert_allclose(jacobian[1], [[0, 0, 0], expected])
        assert not np.nan_to_num(jacobian[0]).any()  # a value that is NaN may have the derivative NaN


@pytest.mark.parametrize("method", METHODS)
def test_quantile_methods_at_their_steps(method):
    levels = np.arange(41) / 40
    for n in (1, 2, 4, 5):
        x = np.cos(np.arange(n))
        value, tangent = ad.jvp(lambda x: np.quantile(x, levels, method=method), x, x)
        assert_allclose([value, tangent], [np.quantile(x, levels, method=method)] * 2, atol=1e-14)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (np.median, [1, NAN, 2]),
        (np.median, [1, INF, INF]),
        (lambda x: np.quantile(x, [0, 0.5]), [1, NAN, 2]),
        (lambda x: np.partition(x, 100), np.sin(np.arange(999))),
        (lambda x: np.interp(x, [0, 1, 1, 2, 2], [1, 1, 5, 7, 9]), [NAN, -INF, 0, 1, 2, INF]),
        (lambda x: np.interp([0, 0.5, 1, 1.5, 2], [0, 1, 2], x), [-INF, 1, INF]),
        (lambda x: np.histogram(x, "sturges")[1], [1, 2, 4, 8, 9]),
        (lambda x: np.histogram(x, 2)[1], [3, 3]),
        (lambda x: np.histogram(x, 2, (0, 2), weights=np.nan_to_num(x) + 1)[0], [0, 1, 2, 3, NAN]),
        (np.unique, [2, NAN, 2, NAN, 1]),
        (np.roots, [1, -3, 2, 0]),
        (np.roots, [2, 1, -3, 5, 7, 0]),
        (lambda x: np.poly(x[0] + np.array([1j, -1j])), [2]),
    ],
)
def test_values_at_special_points(f, x):
    x = np.array(x, float)
    with np.errstate(all="ignore"):
        assert_allclose(ad.jvp(f, x)[0], f(x), rtol=1e-14, strict=True)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda q: np.sum(np.quantile([0.0, 1.0, 4.0], q)), [0, 1], [2, 6]),
        (lambda x: np.sum(np.interp(x, [0, 1, 2], [0, 1, 4])), [-1, 0, 1, 2, 3], [0, 1, 3, 3, 0]),
        (lambda p: np.polyval(np.polymul(p, [1, 1]), 2.0), [0, 1], [6, 3]),
        (lambda p: np.roots(p)[1].real, [1, -2, 0], [0, 0, 0.5]),
        (lambda x: np.polyval([2, 3, 5], x[0]), [0], [3]),
        (np.nanprod, [4, 0, NAN], [0, 4, 0]),
        (np.nanstd, [1, NAN, 1], [0, 0, 0]),
        (lambda x: np.sum(np.unique(x)), [2, 1, 2], [1, 1, 0]),
    ],
)
def test_gradients_at_special_points(engine, f, x, expected):
    assert_allclose(engine.grad(f)(np.array(x, float)), expected, atol=1e-14)


@pytest.mark.parametrize("function", [np.convolve, np.correlate])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_every_alignment_of_a_convolution(function, mode):
    for n, m in np.ndindex(5, 5):
        a, v = np.cos(np.arange(n + 1)), np.sin(1 + np.arange(m + 1))
        out, (da, dv) = ad.vjp(lambda a, v: function(a, v, mode), (a, v))
        assert_allclose(out, function(a, v, mode), atol=1e-14)
        assert_allclose(da, [function(unit, v, mode).sum() for unit in np.eye(n + 1)], atol=1e-14)
        assert_allclose(dv, [function(a, unit, mode).sum() for unit in np.eye(m + 1)], atol=1e-14)


@pytest.mark.parametrize(
    "name", ["polynomial.polyval", "chebyshev.chebval", "legendre.legval", "hermite.hermval"]
)
def test_series_in_other_bases(name):
    module, function = name.split(".")
    f = getattr(getattr(np.polynomial, module), function)
    check(f, np.array([0.3, -0.6]), np.array([1.0, 2.0, -0.5, 0.7]))


@pytest.mark.parametrize(
    "f",
    [
        np.unique,
        lambda x: np.polymul(x, [1.0, 2.0]),
        lambda x: np.bincount(x.astype(int), x),
        lambda x: np.histogram(x, "fd")[0],
        lambda x: np.nanmedian(np.where(x > 2, NAN, x)),
    ],
)
def test_jit_follows_shapes_that_depend_on_values(f):
    compiled = ad.jit(f)
    for x in np.array([[1.0, 2, 3, 4], [1, 2, 3, 5], [0, 1, 1, 9], [1, 2, 3, 4]]):
        assert_array_equal(compiled(x), f(x), strict=True)


def test_checks_on_values_outlast_compiling():
    f = ad.jit(lambda q: np.quantile([1.0, 3.0], q))
    assert f(0.5) == f(0.5) == 2
    with pytest.raises(ValueError, match="range"):
        f(1.5)
    with pytest.raises(ZeroDivisionError):
        ad.grad(lambda w: np.average([1.0, 2.0], weights=w))(np.array([1.0, -1.0]))


@pytest.mark.parametrize("f", [np.roots, ad.jit(np.roots)])
def test_a_dropped_coefficient_is_loud(f):
    with pytest.raises(TypeError, match="leading coefficient"):
        ad.vjp(f, np.array([0.0, 1.0, 2.0]))


def test_frequencies_have_no_derivative():
    with pytest.raises(TypeError, match="fweights"):
        ad.grad(lambda w: np.cov([1.0, 2.0, 4.0], fweights=w))(np.ones(3))


@table("np.nanargmax(m, 1) | np.nanargmin(v) | np.histogram(v, 3)[0] | np.unique_inverse(m).inverse_indices")
def test_results_without_a_derivative(case):
    check_plain_result(case)


@table("""
np.quantile(v, 1.5) | np.quantile(v, 0.5, method="x") | np.quantile(z, 0.5)
np.quantile(v, 0.5, weights=v * v)
np.quantile(v, 0.5, method="inverted_cdf", weights=-v * v) | np.quantile(e, 0.5) | np.median(m, 2)
np.average(m, weights=v) | np.average(m, 0, v) | np.cov(t) | np.cov(m, aweights=-v * v) | np.nanmax(e)
np.nanmean(v, dtype=int) | np.partition(v, 9) | np.interp(s, v, w) | np.interp(z, v, v)
np.interp(s, v, v, period=0)
np.convolve(m, v) | np.convolve(v, w, "x") | np.correlate(s, v) | np.gradient(m, 1, 2, 3) | np.gradient(v, w)
np.gradient(u) | np.trapezoid(s) | np.polyder(v, -1) | np.polyfit(v, w, 1) | np.roots(m) | np.poly(m)
np.bincount(v) | np.bincount([0, 1], v) | np.bincount([0, -1, 1], w) | np.histogram(v, 0)
np.histogram(v, [2, 1]) | np.histogram(v, 2, (1, 0)) | np.histogram(v, weights=w) | np.histogram2d(v, w)
""")
def test_refusals(case):
    check_refusal(case)
