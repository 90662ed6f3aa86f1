"""Ordinary calls of SciPy, as a user writes them. See `tests.scipy.calls` for the variables."""

import copy
import pickle
import re
from importlib import import_module
from pathlib import Path

import pytest
import scipy

import autodiff as ad
from autodiff.scipy import registry
from tests.scipy.calls import check_call, function_of

STATISTICS = """
stats.norm.logpdf(x, p, a), stats.norm(p, a).entropy(), stats.norm.interval(0.9, p, a)
stats.gamma(a, scale=b).stats("mvsk"), stats.beta.mean(a, b), stats.lognorm(p).std(), stats.t(b).entropy()
stats.norm.rvs(p, a, 4, random_state=0), stats.weibull_min(a).rvs(3, random_state=1)
stats.norm.fit(x), stats.expon.fit(y)
stats.gamma.nnlf((a, 0.1, b), y), stats.gamma.moment(2, a), stats.weibull_min.median(a, scale=b)
stats.truncnorm(-p, a, loc=p).logpdf(u), stats.truncnorm.cdf(u + 1, 1.0, b)
stats.multivariate_normal.logpdf(Q, v[:2], m[:2] @ m[:2].T)
stats.multivariate_normal(v, a * np.eye(3)).pdf(u), stats.multivariate_normal(v, m @ m.T).entropy()
stats.multivariate_normal.entropy(cov=a * np.eye(3))
stats.multivariate_normal.logpdf(m[:, :2] @ u[:2], cov=m[:, :2] @ m[:, :2].T, allow_singular=True)
stats.multivariate_normal(cov=np.outer(v, v), allow_singular=True).entropy()
stats.multivariate_normal(v, stats.Covariance.from_diagonal(u)).logpdf(m)
stats.multivariate_t(v, m @ m.T + np.eye(3), b).logpdf(u)
stats.matrix_normal.logpdf(m, m0.T, a * np.eye(3), np.diag(u))
stats.wishart.logpdf(m @ m.T, a + 3, np.diag(u))
stats.invwishart.logpdf(m @ m.T + np.eye(3), a + 3, np.diag(u))
stats.dirichlet.logpdf(u / u.sum(), y[:3]), stats.dirichlet(y).entropy(), stats.dirichlet.var(y)
stats.multinomial.logpmf([1, 2, 4], 7, u / u.sum())
stats.dirichlet_multinomial.logpmf([1, 2, 4], u, 7)
stats.gaussian_kde(x)(u), stats.gaussian_kde(x, p, y).logpdf(v)
stats.gaussian_kde(P.T).pdf(Q.T), stats.gaussian_kde(x0)(u), stats.gaussian_kde(x).integrate_box_1d(-p, a)
stats.Normal(mu=p, sigma=a).logpdf(x), stats.Normal(mu=p, sigma=a).icdf(u), stats.Uniform(a=-a, b=b).pdf(u)
stats.poisson.entropy(a), stats.binom.entropy(5, p), stats.nbinom.stats(b, p, moments="mvsk")
stats.skew(x), stats.skew(A, 1, bias=False)
stats.kurtosis(A), stats.moment(x, 3)
stats.zscore(A, 1, 1), stats.zmap(u, x), stats.gzscore(y)
stats.pearsonr(x, y)
stats.pearsonr(x, y0).statistic, stats.pearsonr(A, A0**2, axis=1).pvalue
stats.linregress(x, y), stats.linregress(t0, x).intercept_stderr
stats.entropy(y), stats.entropy(y, t + 1, 2), stats.differential_entropy(s)
stats.gmean(y), stats.hmean(y), stats.pmean(y, 1.5), stats.gstd(y)
stats.sem(x), stats.variation(y), stats.describe(x)[1:]
stats.iqr(s), stats.median_abs_deviation(x), stats.scoreatpercentile(x, 30)
stats.trim_mean(x, 0.2), stats.tmean(x, (-0.8, 2)), stats.tvar(x), stats.tstd(x)
stats.circmean(x), stats.circvar(x), stats.circstd(x)
stats.boxcox(y, p), stats.boxcox_llf(p, y), stats.yeojohnson(x, p)
stats.ttest_ind(x, y, equal_var=False), stats.ttest_1samp(x, p), stats.ttest_rel(x, y)
stats.f_oneway(x, y, u)
stats.chisquare(y)
stats.wasserstein_distance(x, y), stats.wasserstein_distance(x0, u0, y, u)
stats.skew(np.where(t0 > 0.9, np.nan, x), nan_policy="omit")
"""
SIGNALS = """
signal.lfilter(u, [a, p, -0.2], s)
signal.lfilter([0.2, 0.3], [1, -0.5], A, axis=0)
signal.lfilter(v, 1, A), signal.lfilter(p, [1, p - 1], s0)
signal.lfilter(u, [1, -p], A, zi=P[:6]), signal.lfilter(x, [a, p], u, zi=y[:8])
signal.lfilter(u + 1j * v, [1, 0.5j * p], x + 1j * y, zi=v[:2])
signal.lfilter_zi(u, [1, -p])
signal.filtfilt(*signal.butter(3, 0.2), s)
signal.filtfilt(u, [1, -p, 0.1], s, padtype="even")
signal.filtfilt(u, [1, -p], s, method="gust")
signal.sosfilt(signal.butter(5, 0.2, output="sos"), s)
signal.sosfilt(signal.butter(4, 0.2, output="sos"), A, 0, np.stack([A[:2], A[2:4] ** 2]))
signal.sosfilt(signal.butter(4, 0.2, output="sos"), u[:1] * 1j, zi=Q[:2])
signal.sosfilt(np.stack([np.concatenate([w, [1], Q[k] - 0.5]) for k, w in enumerate((u, v))]), s, zi=P[:2])
signal.sosfiltfilt(signal.butter(4, [0.1, 0.4], "band", output="sos"), s)
signal.sosfilt_zi(np.concatenate([u, [1], v[1:]])[None])
signal.lfilter(*signal.butter(3, p), s0)
signal.firwin(9, p)
signal.savgol_filter(s, 7, 2), signal.savgol_filter(A, 5, 3, deriv=1, delta=p, axis=0)
signal.savgol_filter(x, 5, 2, mode="mirror"), signal.savgol_filter(x, 5, 2, mode="constant", cval=p)
signal.resample(s, 40), signal.resample(A, 10, axis=1, window="hann")
signal.resample_poly(s, 3, 2), signal.upfirdn(u, A, 2, 3, 0), signal.upfirdn(u, x, 5)
signal.decimate(s, 2), signal.decimate(s, 2, ftype="fir")
signal.detrend(s), signal.detrend(A, 0, "constant"), signal.detrend(s, bp=20)
signal.hilbert(s), abs(signal.hilbert(A, 8, 0))
signal.welch(s, a, nperseg=16)
signal.welch(A, nperseg=4, detrend="linear", scaling="spectrum")
signal.welch(s, nperseg=16, average="median")
signal.periodogram(s), signal.csd(s, s[::-1] ** 2, nperseg=16), signal.coherence(s, s0**2, nperseg=16)
signal.spectrogram(s, nperseg=16)
signal.stft(s, nperseg=16), signal.istft(signal.stft(s, nperseg=16)[2] ** 2)
signal.freqz(u, [1, -p], 8), signal.freqz(v, worN=y), signal.freqz(x, worN=16, whole=True)
signal.freqz_sos(np.concatenate([u, [1], v[1:]])[None], 8), signal.sosfreqz([[1, 2, 1, 1, 0.3, 0]], y)
signal.freqs(u, [1, a, b], y)
signal.fftconvolve(A, m, "same"), signal.oaconvolve(s, u)
signal.convolve(x, u), signal.correlate(x, u, "same"), signal.convolve2d(A, m, "same", "symm")
signal.correlate2d(A, Q, "same")
signal.correlate2d(A, P[:3], "full", "wrap"), signal.correlate2d(Q, A, "valid")
signal.medfilt(s, 5), signal.wiener(s, 5, 0.01)
signal.cheby1(3, 1, p), signal.iirnotch(p, b), signal.bilinear(u[:2], [1, a, b], 2.0)
signal.lsim(([p], [1, a, b]), x, np.linspace(0, 1, 9))[1], signal.dlsim(([p], [1, -p], 1), x)[1]
signal.bode(([p], [1, a, b]), y0), signal.lombscargle(t0, x, y0), signal.czt(x)
signal.windows.gaussian(7, a), signal.windows.kaiser(7, b), signal.windows.tukey(9, p)
signal.ShortTimeFFT(np.hanning(16), 4, 1.0).stft(s), signal.medfilt2d(A)
[*signal.find_peaks(s, 0.2, distance=3, width=0.5)[1].values()]
signal.peak_widths(s, signal.find_peaks(s)[0], 1.0), signal.peak_prominences(s, signal.find_peaks(s)[0])
signal.chirp(t, a, 1.0, b)
fft.dct(x), fft.idct(A, 3, 5, 0, "ortho"), fft.dst(x, 1, 12), fft.idst(x, 2, norm="forward")
fft.dctn(A, norm="ortho"), fft.idctn(A, 1, (4, 9)), fft.dstn(A, 4, axes=0), fft.idstn(A)
fft.fftshift(fft.fft2(A)), fft.ifftshift(x)
fftpack.fft(x), fftpack.ifft2(A, (4, 4)), fftpack.dct(x, norm="ortho"), fftpack.idct(x), fftpack.idstn(A)
"""
IMAGES = """
ndimage.gaussian_filter(A, 1.2), ndimage.gaussian_filter(A, (0.8, 0), order=1, mode="nearest")
ndimage.gaussian_filter(A0, a), ndimage.gaussian_filter1d(s, b, order=2)
ndimage.uniform_filter(A, 3), ndimage.uniform_filter1d(s, 4, origin=1)
ndimage.convolve(A, m), ndimage.correlate(A0, Q, mode="constant", cval=p)
ndimage.convolve1d(A, u, 0), ndimage.correlate1d(x + 1j * y, v + 1j * u)
ndimage.sobel(A), ndimage.prewitt(A, 0), ndimage.laplace(A)
ndimage.gaussian_laplace(A, 1.0), ndimage.gaussian_gradient_magnitude(A, 1.0)
ndimage.median_filter(A, 3), ndimage.median_filter(s, 5), ndimage.percentile_filter(A, 30, 3)
ndimage.maximum_filter(A, 3), ndimage.minimum_filter(A, footprint=m0 > 0), ndimage.rank_filter(A, 2, 3)
ndimage.maximum_filter1d(x, 3, mode="constant", cval=p), ndimage.minimum_filter1d(A, 2)
ndimage.grey_opening(A, 2), ndimage.grey_closing(A, 3)
ndimage.grey_erosion(A, 2), ndimage.grey_dilation(A, 2)
ndimage.zoom(A, 1.5), ndimage.zoom(A, (2, 0.7), order=1)
ndimage.shift(A, (0.3, -1.6)), ndimage.shift(A0, v[:2], mode="nearest")
ndimage.map_coordinates(A, 5 * P.T), ndimage.map_coordinates(A0, 5 * P.T, order=1)
ndimage.rotate(A, 50 * p, reshape=False, mode="mirror")
ndimage.affine_transform(A, np.eye(2) + 0.1 * Q[:2], v[:2], mode="reflect")
ndimage.fourier_gaussian(fft.fft2(A), u[:2]), ndimage.fourier_shift(fft.rfft2(A), v[:2], 7)
ndimage.fourier_uniform(fft.fft2(A), 2), ndimage.fourier_ellipsoid(A, 2)
ndimage.generic_filter(A[:3], lambda window: np.std(window) * p, 3, mode="constant", cval=a)
ndimage.spline_filter(A), ndimage.spline_filter1d(s, 5)
ndimage.center_of_mass(A**2), ndimage.sum_labels(x, t0 > 0.4, [0, 1])
ndimage.mean(x, (3 * t0).astype(int), [0, 2]), ndimage.variance(A)
"""
INTERPOLATION = """
interpolate.interp1d(t, x)(u), interpolate.interp1d(t0, x0)(p)
interpolate.interp1d(t, P, axis=0, fill_value="extrapolate")(3 * v)
interpolate.interp1d(t0, x, "cubic")(u), interpolate.interp1d(t, x, "quadratic")(u)
interpolate.interp1d(t0, x, "nearest")(u), interpolate.interp1d(t0, x, "previous")(u)
interpolate.interp1d(t0, x, bounds_error=False, fill_value=(p, a))(2 * v)
interpolate.CubicSpline(t, x)(2 * v), interpolate.CubicSpline(t0, x0)(u, 1)
interpolate.CubicSpline(t, P.T, 1, "natural")(u, 2)
interpolate.CubicSpline(t0, x, bc_type=((1, p), (2, a)))(u)
interpolate.CubicSpline(t, np.append(x[:-1], x[0]), bc_type="periodic")(3 * v)
interpolate.CubicSpline(t, x).integrate(p, a), interpolate.CubicSpline(t, x).derivative()(u)
interpolate.CubicSpline(t, P).antiderivative(2)(u), interpolate.CubicSpline(t0, x + 1j * y)(u)
interpolate.PchipInterpolator(t, x)(u), interpolate.pchip_interpolate(t0, y, u)
interpolate.Akima1DInterpolator(t, x)(u)
interpolate.CubicHermiteSpline(t, x, y)(u)
interpolate.PPoly(m, np.array([3.0, 1, 0.5, 0]))(u)
interpolate.BSpline(t, x[:6], 2)(u), interpolate.BSpline(t0, P[:5], 3)(u, 2)
interpolate.BSpline(t, x[:6], 2).derivative()(u), interpolate.BSpline(t, x[:6], 2).integrate(p, 0.7)
interpolate.make_interp_spline(t, x)(u), interpolate.make_interp_spline(t0, P, 5)(u, 1)
interpolate.make_interp_spline(t, x, bc_type="natural")(u), interpolate.make_interp_spline(t0, x + 1j * y)(u)
interpolate.make_interp_spline(t0, np.append(x[:-1], x[0]), bc_type="periodic")(v)
interpolate.make_lsq_spline(t, x, np.repeat([-0.1, 0.5, 1.1], [4, 1, 4]), w=y)(u)
interpolate.splev(u, interpolate.splrep(t, x)), interpolate.splev(v, interpolate.splrep(t0, x0, s=2), 1)
interpolate.splint(p, a, interpolate.splrep(t0, x, k=2))
interpolate.InterpolatedUnivariateSpline(t, x, k=4, ext=3)(2 * v)
interpolate.UnivariateSpline(t0, x, s=0).derivative()(u), interpolate.UnivariateSpline(t0, x0)(u)
interpolate.BarycentricInterpolator(t0, x)(t), interpolate.KroghInterpolator(t0[::2], x[::2])(u)
interpolate.RegularGridInterpolator((t[:6], t[:7]), A)(0.8 * Q)
interpolate.RegularGridInterpolator((t0[:6], t0[:7]), A0, bounds_error=False, fill_value=None)((u, p))
interpolate.RegularGridInterpolator((u0[::-1], t0[:3], u0), m[..., None] * v)([p, 0.1, 0.5])
interpolate.RegularGridInterpolator((t0[:6], t0[:7]), A, "nearest")(0.8 * Q)
interpolate.RegularGridInterpolator((t0[:6], t0[:7]), A0, "cubic")(0.8 * Q)
interpolate.RegularGridInterpolator((t0[:6], t[:7]), A, "cubic", solver_args=TIGHT)(Q / 2)
interpolate.RegularGridInterpolator((t0[:6], t0[:7]), A, "pchip")(0.8 * Q[:2])
interpolate.interpn((t0[:6], t0[:7]), A, P, bounds_error=False, fill_value=a)
interpolate.NdBSpline((t0, t0[:8]), A[:, :6], (2, 1))(Q, nu=(1, 0))
interpolate.RectBivariateSpline(t[:6], t[:7], A)(u, u)
interpolate.RectBivariateSpline(t0[:6], t0[:7], A0).ev(u, v)
interpolate.RectBivariateSpline(t0[:6], t0[:7], A, kx=2)(p, u, dy=1, grid=False)
interpolate.RBFInterpolator(P0, x)(Q), interpolate.RBFInterpolator(P0, x0)(Q)
interpolate.RBFInterpolator(P, x, smoothing=p, kernel="gaussian", epsilon=b)(Q)
interpolate.RBFInterpolator(P, P**2, kernel="cubic")(Q), interpolate.RBFInterpolator(P0, x, 6)(Q)
interpolate.LinearNDInterpolator(P0, x0, 0)(u, p), interpolate.LinearNDInterpolator(P, P**2, 0, True)(Q)
interpolate.NearestNDInterpolator(P0, x)(Q), interpolate.Rbf(*P0.T, x)(u, u)
interpolate.griddata(P, x, Q, fill_value=p), interpolate.griddata(P0, x, (u0, p), "nearest")
"""
SPACE = """
distance.cdist(P, Q), distance.cdist(P, P), distance.pdist(P), distance.cdist(P, Q0, "sqeuclidean")
[distance.cdist(A, s0[:14].reshape(2, 7), k) for k in ("cityblock", "chebyshev", "cosine", "correlation")]
[distance.pdist(P, name) for name in ("seuclidean", "mahalanobis", "canberra", "braycurtis", "jensenshannon")]
distance.cdist(P, Q, "minkowski", p=3, w=u[:2]), distance.pdist(P, "mahalanobis", VI=Q.T @ Q)
distance.pdist(Q, lambda i, j: np.sum(np.sin(i * j)))
distance.squareform(distance.pdist(P)), distance.squareform(distance.squareform(u) * 2)
distance.euclidean(u, v), distance.cosine(u, v)
distance.mahalanobis(u, v, m @ m.T), distance.minkowski(u, v, 3)
distance.cityblock(u, v), distance.chebyshev(u, v), distance.sqeuclidean(u, v), distance.correlation(u, v)
distance.canberra(u, v), distance.braycurtis(u, v)
distance.seuclidean(u, v, y[:3]), distance.jensenshannon(y, t + 1)
spatial.KDTree(P0).query(Q, 2)[0], spatial.procrustes(P, P0**2)
transform.Rotation.from_matrix(transform.Rotation.from_rotvec(v0).as_matrix() + (m - m0)).as_rotvec()
transform.Rotation.from_rotvec(v).apply(m), transform.Rotation.from_rotvec(m).as_matrix()
transform.Rotation.from_rotvec(v - v0).as_matrix(), transform.Rotation.from_rotvec(v - v0).as_rotvec()
transform.Rotation.from_euler("zyx", v).as_quat(), transform.Rotation.from_euler("XYX", m, True).as_rotvec()
transform.Rotation.from_euler("xyz", v - v0).as_euler("zyx"), transform.Rotation.from_euler("z", p).apply(u0)
transform.Rotation.from_quat(x[:4]).as_euler("xyz"), transform.Rotation.from_quat(A[:, :4]).magnitude()
transform.Rotation.from_matrix(transform.Rotation.from_rotvec(v).as_matrix()).as_mrp()
transform.Rotation.from_matrix(np.eye(3) + 0.1 * m).as_quat()
(transform.Rotation.from_rotvec(v0) * transform.Rotation.from_mrp(u).inv()).as_quat()
(transform.Rotation.from_rotvec(v) ** 0.3).as_quat()
transform.Rotation.from_rotvec(v0).apply(m, inverse=True)
transform.Rotation.from_rotvec(m).mean().as_matrix(), transform.Rotation.from_rotvec(m)[1].as_quat()
transform.Rotation.align_vectors(m, m0[::-1])[0].as_matrix()
transform.Slerp([0, 0.5, 1], transform.Rotation.from_rotvec(m))(u).as_matrix()
transform.RigidTransform.from_components(u, transform.Rotation.from_rotvec(v)).inv().apply(m)
"""
SPECIAL = """
special.lambertw(y), special.lambertw(-0.3 * u, -1).real, special.lambertw(x + 1j, 2), special.wrightomega(x)
special.ellipk(v), special.ellipe(v), special.ellipkinc(5 * v, p), special.ellipeinc(5 * v, p)
special.ellipj(3 * v, p), special.ellipj(x, 0.5), special.ellipj(2.0, u)
special.airy(3 * x), special.airy(v + 1j * u), special.fresnel(x), special.sici(y), special.shichi(y)
special.expn(2, y), special.expn(np.arange(3), u), special.hyp2f1(0.5, 1.2, 2, v), special.hyp1f1(0.5, 1.2, x)
special.voigt_profile(x, p, a), special.voigt_profile(x, 0, a), special.voigt_profile(x, a, 0)
special.eval_legendre(np.arange(9), x), special.eval_hermite(3, x), special.eval_genlaguerre(3, 0.5, x)
special.legendre(4)(v), special.chebyt(3)(v)
special.chebyu(3)(v), special.hermite(3)(v), special.laguerre(3)(v)
special.jacobi(3, 1, 2)(v), special.gegenbauer(3, 2)(v)
special.hermitenorm(2)(v), special.genlaguerre(2, 1)(v)
special.sph_harm_y(3, np.arange(-4, 5), y, x), special.sph_harm_y(2, 1, 5 * v, 0.3)
special.lpmv(np.arange(-3, 5), 3, p), special.lpmv(1, 2.5, v)
special.legendre_p(3, v), special.sph_legendre_p(3, 2, v)
special.binom(a + 4, y), special.binom(p, np.arange(6)), special.comb(a + 4, 2), special.perm(a + 4, 2)
special.factorial(y), special.factorial(a)
special.jvp(1, y), special.yvp(2, y, 2), special.ivp(0.5, y)
special.kvp(a, y), special.h1vp(1, y), special.h2vp(1, y)
special.kv(a, y), special.kve(v, b)
special.zeta(2.5, y), special.softplus(x)
"""
SEARCHES = """
optimize.brentq(interpolate.CubicSpline(t0, t - 0.4 * y[0]), 0, 1, xtol=1e-14)
stats.gamma.fit(y, floc=0)
elementwise.find_root(lambda z, c: z**3 + p * z - c, (0, 3), args=(y,)).x
elementwise.find_minimum(lambda z, c: np.exp(z) - a * c * z, (-5, 0, 5), args=(y,)).f_x
elementwise.find_root(lambda z: z**3 - a, elementwise.bracket_root(lambda z: z**3 - a, 0.0).bracket).x
np.nan_to_num(elementwise.find_root(lambda z, c: z**2 - c, (0, 3), args=(x,)).x)
"""
CASES = [
    line
    for group in (STATISTICS, SIGNALS, IMAGES, INTERPOLATION, SPACE, SPECIAL, SEARCHES)
    for line in group.strip().splitlines()
]


@pytest.mark.parametrize("expression", CASES)
def test_call(expression):
    check_call(expression)


@pytest.mark.parametrize(
    "module", ["interpolate", "ndimage", "signal", "spatial.distance", "spatial.transform"]
)
def test_every_listed_name_is_called(module):
    called = set(re.findall(rf"{module.split('.')[-1]}\.(\w+)", "\n".join(CASES)))
    assert set(import_module(f"autodiff.scipy.{module}").__all__) <= called


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("spatial.ConvexHull(P).volume", ad.LostDerivativeError, r"scipy.spatial.ConvexHull has no"),
        ("stats.nct.logpdf(x, 3, 1)", ad.LostDerivativeError, r"scipy.stats.nct.logpdf has no .*line 1"),
        ("stats.ncx2.logpdf(1.0, y, 1)", TypeError, r"(?s)scipy.stats.ncx2.logpdf.*its argument v"),
        ("interpolate.CubicSpline(t0, x).roots()", ad.LostDerivativeError, r"CubicSpline.roots has no"),
        ("interpolate.UnivariateSpline(t0, x)(0.5)", ad.LostDerivativeError, "only with s=0"),
        ("interpolate.splrep(t0, x, w=y0)[1]", ad.LostDerivativeError, "only with s=0"),
        ("interpolate.CloughTocher2DInterpolator(P0, x0)(Q)", ad.LostDerivativeError, "CloughTocher"),
        ("interpolate.interp1d(t0, x)(9.0)", ValueError, "above the interpolation range"),
        ("signal.resample_poly(s, 1, 2, padtype='line')", ad.LostDerivativeError, "only with zeros"),
        ("signal.lfilter([1], [0, 1], x)", ValueError, "must not be 0"),
        ("signal.lfilter([1], [1, 0.5], x, zi=[1, 2])", ValueError, "zi needs"),
        ("signal.sosfilt(np.full((1, 6), 2.0), x)", ValueError, "all ones"),
        ("ndimage.grey_dilation(A, structure=m0)", ad.LostDerivativeError, "structure"),
        ("distance.cdist(P, Q, 'hamming')", ad.LostDerivativeError, "no derivative for the metric"),
        ("distance.pdist(P, V=2)", TypeError, "takes no V"),
        (
            "special.hyp2f1(p, 1, 2, 0.3)",
            TypeError,
            "hyp2f1 has no derivative with respect to its argument a",
        ),
        (
            "elementwise.find_root(lambda z: np.exp(z) - a, (-9, 9), maxiter=1).x",
            ad.ConvergenceError,
            "find_root",
        ),
    ],
)
@pytest.mark.parametrize(
    "transform", [ad.grad, lambda f: lambda *xs: ad.jvp(f, xs, xs)], ids=["reverse", "forward"]
)
def test_what_cannot_be_done_is_named(expression, error, message, transform):
    f, args = function_of(expression, "scipy")
    with pytest.raises(error, match=message):
        transform(ad.adapt(lambda *xs: f(*xs).sum()))(*args)


def test_objects_of_the_explicit_spelling_are_scipys():
    cubic = ad.scipy.interpolate.CubicSpline([0, 1, 2, 3], [0, 1, 8, 27])
    assert isinstance(cubic, scipy.interpolate.PPoly)
    assert isinstance(scipy.interpolate.CubicSpline([0, 1], [0, 1]), ad.scipy.interpolate.PPoly)
    for each in (cubic, pickle.loads(pickle.dumps(cubic)), copy.deepcopy(cubic)):
        assert ad.grad(each.derivative())(2.0) == pytest.approx(12.0)


def test_the_manual_has_the_generated_table():
    page = (Path(__file__).parents[2] / "docs" / "scipy.md").read_text(encoding="utf-8")
    assert page.endswith(registry.markdown()), "Run python -m autodiff.scipy.registry"
