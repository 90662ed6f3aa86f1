"""Distributions. On plain values ours call SciPy's, so `check` holds their values to SciPy's too."""

import pickle

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from scipy.stats._distr_params import distcont, distdiscrete

import autodiff as ad
from autodiff.scipy import stats
from tests.oracles import check
from tests.scipy.calls import check_call

SHAPES = {"norm": (), "t": (3.5,), "gamma": (2.5,), "chi2": (3.5,), "beta": (2.5, 1.5)}
METHODS = ["pdf", "logpdf", "cdf", "logcdf", "sf", "logsf"]
MASSES = [name.replace("pdf", "pmf") for name in METHODS]


@pytest.mark.parametrize("name", SHAPES)
def test_continuous(name):
    def f(x, loc, scale, *shapes):
        frozen = getattr(stats, name)(*shapes, loc, scale=scale)
        return [getattr(frozen, method)(x) for method in METHODS]

    check(f, np.array([0.7, 1.9]), 0.2, 2.1, *SHAPES[name])


@pytest.mark.filterwarnings("ignore::RuntimeWarning:scipy")
@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("method", METHODS)
def test_edges_and_bad_parameters_give_scipys_values(name, method):
    x, scale = np.array([-np.inf, -1, 0, 0.5, 1, 30, np.nan])[:, None, None], np.array([1.0, 0.0, -1.0])
    shapes = [np.array([[a], [1.0], [0.5], [-1.0]]) for a in SHAPES[name]]
    got = ad.jvp(lambda x: getattr(getattr(stats, name), method)(x, *shapes, scale=scale), x)[0]
    assert_allclose(got, getattr(getattr(scipy.stats, name), method)(x, *shapes, scale=scale), 1e-12)


@pytest.mark.parametrize("name", ["gamma", "chi2", "beta"])
@pytest.mark.parametrize("method", METHODS)
def test_points_outside_the_support_add_nothing_to_a_gradient(name, method):
    def total(p, x):
        return np.sum(getattr(getattr(stats, name), method)(x, *p))

    p = np.array([*SHAPES[name], 0.1, 2.0])
    assert_allclose(ad.grad(total)(p, [-1.0, 0.5, -np.inf]), ad.grad(total)(p, [0.5]), equal_nan=False)


def test_poisson():
    check(lambda mu: [getattr(stats.poisson, m)([1, 2, 7], mu, loc=1) for m in MASSES], 2.5)
    k, mu = np.array([[-1], [0], [1.5], [3]]), np.array([0.0, 2.0, -1.0])
    for method in MASSES:
        got = ad.vjp(lambda mu, method=method: getattr(stats.poisson(mu), method)(k), mu)[0]
        assert_allclose(got, getattr(scipy.stats.poisson, method)(k, mu), 1e-13)
    assert_allclose(ad.jacobian(lambda mu: stats.poisson.pmf([0, 1, 2], mu))(0.0), [-1, 1, 0])


@pytest.mark.parametrize(
    ("x", "mean", "cov"),
    [
        ((4, 2), (2,), [[2.0, 0.3], [0.3, 1.0]]),
        ((2,), (2,), [2.0, 1.0]),
        ((3,), (), 2.0),
        ((1, 2), (2,), 2.0),
    ],
)
def test_multivariate_normal(x, mean, cov):
    family = stats.multivariate_normal
    f = lambda x, m, c: (family.logpdf(x, m, c), family(m, c, allow_singular=True).pdf(x))
    generator = np.random.default_rng(0)
    check(f, generator.random(x), generator.random(mean)[()], np.array(cov)[()])


def test_dirichlet():
    f = lambda x, alpha: (stats.dirichlet.logpdf(x, alpha), stats.dirichlet(alpha).pdf(x[:, 0]))
    check(f, np.array([[0.2, 0.3], [0.5, 0.3]]), np.array([1.5, 0.7, 3.0]))


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda x: stats.poisson.pmf(x[0], 2.0), TypeError, "argument k"),
        (stats.multivariate_normal([0, 0]).cdf, TypeError, "no derivative"),
        (lambda x: stats.multivariate_normal.pdf(x, cov=np.outer(x, x)), ValueError, "allow_singular"),
        (lambda x: stats.norm.pdf(1, 2, 3, x), TypeError, "positional arguments"),
        (lambda x: stats.multivariate_normal.pdf(x, x, np.eye(3)), ValueError, "shape"),
        (lambda x: stats.multivariate_normal.pdf(x, x, -x[0]), ValueError, "positive definite"),
        (lambda x: stats.dirichlet.pdf(x, [2, 2]), ValueError, "sum to 1"),
        (lambda x: scipy.stats.norm.logpdf(x).sum(), TypeError, r"norm.logpdf cannot take tracked values"),
    ],
)
def test_refusals(f, error, message):
    with pytest.raises(error, match=message):
        ad.grad(f)(np.ones(2))


def test_all_else_is_scipys():
    assert stats.rv_continuous is scipy.stats.rv_continuous
    assert isinstance(stats.expon, stats.rv_continuous)
    assert (stats.norm.ppf(0.5, 3), stats.gamma(2).mean()) == (3, 2)
    assert pickle.loads(pickle.dumps(stats.t(3))).cdf(0) == 0.5


def tracked(shapes):
    """SciPy's example parameters as expressions. Each moves with a variable of its own."""
    return "".join(
        f"{shape} + (y[{k}] - y0[{k}]) / 4, " if shape % 1 else f"{shape}, " for k, shape in enumerate(shapes)
    )


@pytest.mark.parametrize("name", stats.CONTINUOUS.split())
def test_each_continuous_distribution(name):
    shapes = [shape + 0.03 for shape in dict(distcont[::-1])[name]]
    family, points = (
        f"stats.{name}",
        getattr(scipy.stats, name).ppf([0.2, 0.55, 0.9], *shapes, 0.37, 1.7).tolist(),
    )
    calls = [f"{family}.{method}({points} + (u - u0) / 4, {tracked(shapes)} p, a)" for method in METHODS]
    check_call(
        ", ".join([*calls, *[f"{family}.{method}(u, {tracked(shapes)} p, a)" for method in ("ppf", "isf")]]),
        thorough=name in ("lognorm", "weibull_min", "laplace"),
    )


@pytest.mark.parametrize("name", stats.DISCRETE.split())
def test_each_discrete_distribution(name):
    shapes = [shape if type(shape) is int else shape + 0.03 for shape in dict(distdiscrete[::-1])[name]]
    shapes = {"nbinom": [5.5, 0.4], "skellam": [3.5, 1.5]}.get(name, shapes)
    points = getattr(scipy.stats, name).ppf([0.1, 0.4], *shapes).tolist()
    check_call(", ".join(f"stats.{name}.{method}({points}, {tracked(shapes)})" for method in MASSES))
    check_call(f"stats.{name}.ppf([0.1, 0.41], {tracked(shapes)} p)")


@pytest.mark.parametrize("name", ["genextreme", "genpareto", "skewnorm", "pearson3"])
def test_a_shape_of_zero_has_its_slope(name):
    check_call(
        ", ".join(f"stats.{name}.{method}(u, p - p0)" for method in [*METHODS, "ppf", "isf"]),
        1e-4,
        2e-2,
        thorough=name == "genpareto",
    )


@pytest.mark.parametrize(
    "call",
    [
        "stats.genextreme.stats(p - p0, moments='mvsk')",
        "stats.pmean(y, p - p0), stats.pmean(A**2, p, axis=1, weights=y[:7])",
        "stats.gennorm.cdf(p - p0, b)",
        "signal.lfilter_zi(u, [1 + p - p0, 0.2]), signal.filtfilt(u[:2], [1 + p - p0, 0.2], x)",
        "[(transform.Rotation.from_rotvec(v) ** (n + p - p0)).as_matrix() for n in (-1, 0, 1)]",
        "stats.kappa4.cdf(u, p - p0, a - a0)",
        "stats.boxcox_llf(p - p0, y), stats.boxcox(y, p - p0)",
        "stats.yeojohnson(x, p - p0), stats.yeojohnson(x, 2 + p - p0)",
    ],
)
def test_other_special_cases(call):
    check_call(call, 1e-4, 1e-2, thorough="kappa4" not in call)


def test_a_concentrated_von_mises_distribution():
    check_call("stats.vonmises.cdf(v / 8, 40 * a)")


def test_a_users_own_distribution():
    class Ramp(scipy.stats.rv_continuous):
        def _pdf(self, x, k):
            return k * x ** (k - 1)

    ramp = Ramp(a=0, b=1)
    assert_allclose(ad.grad(ad.adapt(lambda k: ramp.logpdf(0.5, k)))(2.0), 0.5 + np.log(0.5))


def test_jit_replays_a_density_wherever_the_points_fall():
    gradient = ad.grad(
        ad.adapt(lambda p, x: scipy.stats.laplace.cdf(x, p).sum() + scipy.stats.expon.pdf(x, p).sum())
    )
    compiled = ad.jit(gradient)
    for x in np.random.default_rng(0).standard_normal((6, 5)):
        assert_allclose(
            compiled(np.float64(0.1), x), np.sum(np.exp(0.1 - x) * (x > 0.1) - np.exp(-abs(x - 0.1)) / 2)
        )


def test_the_quantile_of_kappa4_where_both_shapes_are_zero():
    # With g = -log(q), it is -log(g) + h g / 2 - k log(g)**2 / 2 to first order.
    g, quantile = -np.log(0.3), ad.adapt(lambda h, k: scipy.stats.kappa4.ppf(0.3, h, k))
    value, slopes = ad.value_and_grad(quantile, (0, 1))(0.0, 0.0)
    assert_allclose([value, *slopes], [-np.log(g), g / 2, -(np.log(g) ** 2) / 2], rtol=1e-12)
    check_call("stats.kappa4.ppf(u, p, a - 1)")


def test_a_replacement_serves_every_call_in_one_function():
    twice = ad.adapt(lambda skew: scipy.stats.pearson3.isf(0.2, skew) + scipy.stats.pearson3.isf(0.2, skew))
    assert_allclose(ad.grad(twice)(0.0), (scipy.stats.norm.isf(0.2) ** 2 - 1) / 3, 1e-7)
