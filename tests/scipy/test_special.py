"""Special functions: each rule against mpmath at its hard points, and in every engine at an ordinary one."""

import itertools
import re
import subprocess
import sys
from functools import partial

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import autodiff as ad
from autodiff.numpy.dispatch import IMPLEMENTATIONS
from autodiff.scipy import special as ours
from tests.engines import ENGINES, second_tier
from tests.oracles import check


def inverse_of(f, name):
    """The inverse in the last argument, by the secant method from SciPy's answer."""

    def inverse(*args):
        start = mp.mpf(float(getattr(special, name)(*map(float, args))))
        guesses = start, start * (1 + mp.mpf(1e-12))
        return mp.findroot(lambda x: f(*args[:-1], x) / args[-1] - 1, guesses, verify=False)

    return inverse


log_ndtr = lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))
gammainc = lambda a, x: mp.gammainc(a, 0, x, regularized=True)
gammaincc = lambda a, x: mp.gammainc(a, x, regularized=True)
betainc = lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True)
betaincc = lambda a, b, x: betainc(b, a, 1 - x)
stdtr = lambda n, t: 0.5 + t * mp.hyp2f1(0.5, (n + 1) / 2, 1.5, -t * t / n) / mp.sqrt(n) / mp.beta(n / 2, 0.5)
ive = lambda v, x: mp.besseli(v, x) * mp.exp(-abs(x))
kve = lambda v, x: mp.besselk(v, x) * mp.exp(x)
spherical = lambda f: lambda n, z: mp.sqrt(mp.pi / 2 / z) * f(n + 0.5, z)
boxcox = lambda x, p: mp.powm1(x, p) / p if p else mp.log(x)

fdtr = lambda m, n, x: betainc(m / 2, n / 2, m * x / (m * x + n))


def voigt(x, sigma, gamma):
    z = (x + 1j * gamma) / sigma / mp.sqrt(2)
    return mp.re(mp.exp(-z * z) * mp.erfc(-1j * z)) / sigma / mp.sqrt(2 * mp.pi)


DEGREES = [(5, 0.6), (0, 0.6), (1, 0.3), (6, 1.0), (-4, 0.3), (2.5, 0.3)]
CENTRE, POSITIVE = [0.6, 0.0, 1e-20, -3.0], [0.6, 1e-20, 30.0]
GAMMA, BETA = [(1.7, 0.6), (0.02, 0.5), (0.5, 1e-20), (300.0, 310.0)], [(1.7, 2.4, 0.6), (0.1, 0.2, 0.9)]
TABLE = {
    "erf": (mp.erf, [*CENTRE, 9.0]),
    "erfc": (mp.erfc, [*CENTRE, 25.0]),
    "erfi": (mp.erfi, [*CENTRE, 20.0]),
    "erfcx": (lambda x: mp.exp(x * x) * mp.erfc(x), [*CENTRE, -20.0, 3.9, 4.1, 50.0, 1e12]),
    "dawsn": (lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x), [*CENTRE, 5.0, 6.2, 6.4, -1e12]),
    "wofz": (lambda z: mp.exp(-z * z) * mp.erfc(-1j * z), [0.6, -3.0, 6.0]),
    "erfinv": (mp.erfinv, [0.6, 0.0, 1e-20, -0.999999]),
    "erfcinv": (inverse_of(mp.erfc, "erfcinv"), [0.6, 1e-100, 1.999]),
    "ndtr": (mp.ncdf, [*CENTRE, -35.0]),
    "log_ndtr": (log_ndtr, [*CENTRE, -5.6, -5.7, -40.0, -1e12, 30.0]),
    "ndtri": (inverse_of(mp.ncdf, "ndtri"), [0.6, 1e-100, 0.999999]),
    "ndtri_exp": (inverse_of(log_ndtr, "ndtri_exp"), [-0.6, -1e-20, -50.0, -1e4]),
    "gamma": (mp.gamma, [*POSITIVE, -2.3, 160.0]),
    "gammaln": (lambda x: mp.log(abs(mp.gamma(x))), [*POSITIVE, 1.0, -2.3, 1e30]),
    "loggamma": (mp.loggamma, [*POSITIVE, 1e30]),
    "rgamma": (mp.rgamma, [*CENTRE, -1.0, -20.5, 100.0]),
    "gammasgn": (lambda x: mp.sign(mp.gamma(x)), [0.6, -0.5]),
    "psi": (mp.digamma, [*POSITIVE, -2.3, -1e-12, -1000.25, 1e30]),
    "polygamma": (lambda n, x: mp.psi(int(n), x), [(2, 0.6), (0, 1e-20), (3, 1e20)]),
    "zeta": (mp.zeta, [(2.5, 0.6), (3, 1e-20), (2, 1e10)]),
    "poch": (mp.rf, [(1.7, 0.6), (1e10, 0.5), (2.0, 0.0), (0.0, 3.0), (-2.0, 3.5), (1e-9, 0.6)]),
    "beta": (mp.beta, [(1.7, 0.6), (0.1, 2.0), (100.0, 0.5)]),
    "betaln": (lambda a, b: mp.log(mp.beta(a, b)), [(1.7, 0.6), (1e12, 0.5), (1e-20, 2.0), (65.0, 1.0)]),
    "gammainc": (gammainc, GAMMA),
    "gammaincc": (gammaincc, [*GAMMA, (2.5, 200.0)]),
    "gammaincinv": (inverse_of(gammainc, "gammaincinv"), [(1.7, 0.6), (3.0, 1e-20)]),
    "gammainccinv": (inverse_of(gammaincc, "gammainccinv"), [(1.7, 0.6)]),
    "betainc": (betainc, [*BETA, (2.5, 3.0, 1e-20), (200.0, 300.0, 0.42), (1e4, 0.5, 0.9999)]),
    "betaincc": (betaincc, [*BETA, (2.0, 50.0, 0.99)]),
    "betaincinv": (inverse_of(betainc, "betaincinv"), BETA[:1]),
    "betainccinv": (inverse_of(betaincc, "betainccinv"), BETA[:1]),
    "stdtr": (stdtr, [(2.7, 0.6), (3.0, 0.0), (3.0, 1e-10), (1.5, -1e6), (20.0, 2.0)]),
    "stdtrit": (inverse_of(stdtr, "stdtrit"), [(2.7, 0.6)]),
    "expit": (mp.sigmoid, [*CENTRE, 40.0, -700.0]),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), [*CENTRE, 700.0, -40.0]),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), [*CENTRE, -700.0, 40.0]),
    "logit": (lambda p: mp.log(p / (1 - p)), [0.6, 0.5, 1e-100, 1 - 1e-15]),
    "exprel": (lambda x: mp.expm1(x) / x if x else 1, [*CENTRE, 0.24, 0.26, -1.01, 700.0, -1e12]),
    "exp2": (lambda x: 2**x, [*CENTRE, 900.0]),
    "exp10": (lambda x: 10**x, [*CENTRE, -200.0]),
    "cbrt": (lambda x: mp.sign(x) * mp.cbrt(abs(x)), [*POSITIVE, -3.0]),
    "expm1": (mp.expm1, [*CENTRE, -40.0]),
    "log1p": (mp.log1p, [*POSITIVE, 0.0, -1 + 1e-15]),
    "cosm1": (lambda x: mp.cos(x) - 1, CENTRE),
    "expi": (mp.ei, [*POSITIVE, -600.0]),
    "exp1": (mp.e1, [*POSITIVE, 600.0]),
    "entr": (lambda x: -x * mp.log(x), [*POSITIVE, 1e30]),
    "rel_entr": (lambda x, y: x * mp.log(x / y), [(1.7, 0.6), (1e-30, 1e30), (2.0, 2.0)]),
    "kl_div": (lambda x, y: x * mp.log(x / y) - x + y, [(1.7, 0.6), (1e-20, 3.0), (2.0, 2.0)]),
    "xlogy": (lambda x, y: x * mp.log(y), [(1.7, 0.6), (0.0, 2.0), (1e20, 1e-20)]),
    "xlog1py": (lambda x, y: x * mp.log1p(y), [(1.7, 0.6), (0.0, 2.0), (2.0, 1e-20)]),
    "boxcox": (boxcox, [(1.7, 0.6), (3.0, 0.0), (3.0, 1e-20), (1e20, -0.5)]),
    "boxcox1p": (lambda x, p: boxcox(1 + x, p), [(1.7, 0.6), (1e-20, 2.0), (3.0, 0.0)]),
    **{f"j{n}": (lambda x, n=n: mp.besselj(n, x), [*CENTRE, 100.0]) for n in (0, 1)},
    **{f"i{n}": (lambda x, n=n: mp.besseli(n, x), [*CENTRE, 700.0]) for n in (0, 1)},
    **{f"y{n}": (lambda x, n=n: mp.bessely(n, x), POSITIVE) for n in (0, 1)},
    **{f"k{n}": (lambda x, n=n: mp.besselk(n, x), [0.6, 1e-20, 600.0]) for n in (0, 1)},
    **{f"i{n}e": (lambda x, n=n: ive(n, x), [0.6, 1e-20, -3.0, 12.0, 20.0, -1e12]) for n in (0, 1)},
    **{f"k{n}e": (lambda x, n=n: kve(n, x), [0.6, 1e-20, 20.0, 1e12]) for n in (0, 1)},
    "jv": (mp.besselj, [(1.5, 0.6), (1, 0.0), (2, 0.0), (3, 1e-20), (2.5, 100.0)]),
    "iv": (mp.besseli, [(1.5, 0.6), (1, 0.0), (2, 0.0), (2.5, 600.0)]),
    "yv": (mp.bessely, [(1.5, 0.6), (2.5, 1e-20), (2.5, 100.0)]),
    "kv": (mp.besselk, [(1.5, 0.6), (2.5, 1e-20), (2.5, 600.0)]),
    "hankel1": (mp.hankel1, [(1.5, 0.6), (2.5, 100.0)]),
    "hankel2": (mp.hankel2, [(1.5, 0.6), (2.5, 100.0)]),
    "hankel1e": (lambda v, z: mp.hankel1(v, z) * mp.exp(-1j * z), [(1.25, 0.6), (2.25, 10.0)]),
    "hankel2e": (lambda v, z: mp.hankel2(v, z) * mp.exp(1j * z), [(1.25, 0.6), (2.25, 10.0)]),
    "jve": (mp.besselj, [(1.5, 0.6), (1, 0.0), (2.5, 100.0)]),
    "yve": (mp.bessely, [(1.5, 0.6), (2.5, 100.0)]),
    "spherical_jn": (spherical(mp.besselj), [(2, 0.6), (0, 0.6), (1, 1e-9), (3, 100.0)]),
    "spherical_yn": (spherical(mp.bessely), [(2, 0.6), (0, 1e-9), (3, 100.0)]),
    "spherical_in": (spherical(mp.besseli), [(2, 0.6), (0, 1e-9), (3, 100.0)]),
    "spherical_kn": (spherical(mp.besselk), [(2, 0.6), (0, 1e-9), (3, 100.0)]),
    "yn": (mp.bessely, [(2, 0.6)]),
    "kn": (mp.besselk, [(2, 0.6)]),
    "ive": (ive, [(1.5, 0.6), (3, -2.0), (2.5, 1e-20), (2.5, 25.0), (10.5, 60.0), (2.5, 1e8)]),
    "struve": (mp.struveh, [(1.5, 0.6), (0, 20.0)]),
    "modstruve": (mp.struvel, [(1.5, 0.6), (0, 20.0)]),
    "ellipk": (mp.ellipk, [*CENTRE, 1 - 1e-12, -1e6]),
    "ellipe": (mp.ellipe, [*CENTRE, 1 - 1e-12, -1e6]),
    "ellipkm1": (lambda p: mp.ellipk(1 - p), [*POSITIVE, 1.0]),
    "ellipkinc": (mp.ellipf, [(0.7, 0.6), (5.0, 0.0), (-2.0, -3.0), (0.5, 1.0)]),
    "ellipeinc": (mp.ellipe, [(0.7, 0.6), (5.0, 0.0), (-2.0, -3.0)]),
    "elliprf": (mp.elliprf, [(1.7, 0.6, 2.4), (1.0, 1.0, 1.0), (1e-9, 2.0, 1e5)]),
    "elliprd": (mp.elliprd, [(1.7, 0.6, 2.4), (1.0, 1.0, 1.0)]),
    "elliprj": (mp.elliprj, [(1.7, 0.6, 2.4, 1.1)]),
    "elliprc": (mp.elliprc, [(1.7, 0.6), (1.0, 1.0)]),
    "lambertw": (mp.lambertw, [*POSITIVE, 0.0, -0.3]),
    "wrightomega": (lambda x: mp.lambertw(mp.exp(x)), [0.6, -30.0, 30.0]),
    "spence": (lambda x: mp.polylog(2, 1 - x), [0.6, 1.0, 30.0]),
    "expn": (mp.expint, [(2, 0.6), (0, 0.6), (1, 1e-9), (5, 100.0)]),
    "hyp2f1": (mp.hyp2f1, [(0.5, 1.2, 2.0, 0.6), (1, 1, 2, 0.0), (0.5, 0.7, 1.5, -30.0), (-1, 2, 3, 0.3)]),
    "hyp1f1": (mp.hyp1f1, [(0.5, 1.2, 0.6), (1.5, 2.0, -30.0)]),
    "hyp0f1": (mp.hyp0f1, [(1.2, 0.6), (2.0, 0.0), (2.0, -30.0)]),
    "hyperu": (mp.hyperu, [(0.5, 1.2, 0.6), (1.0, 2.5, 60.0)]),
    "eval_legendre": (mp.legendre, DEGREES),
    "eval_chebyt": (mp.chebyt, DEGREES),
    "eval_chebyu": (mp.chebyu, DEGREES),
    "eval_chebyc": (lambda n, x: 2 * mp.chebyt(n, x / 2), DEGREES[:1]),
    "eval_chebys": (lambda n, x: mp.chebyu(n, x / 2), DEGREES[:1]),
    "eval_sh_legendre": (lambda n, x: mp.legendre(n, 2 * x - 1), DEGREES[:1]),
    "eval_sh_chebyt": (lambda n, x: mp.chebyt(n, 2 * x - 1), DEGREES[:1]),
    "eval_sh_chebyu": (lambda n, x: mp.chebyu(n, 2 * x - 1), DEGREES[:1]),
    "eval_hermite": (mp.hermite, DEGREES[:4]),
    "eval_hermitenorm": (lambda n, x: mp.hermite(n, x / mp.sqrt(2)) / mp.sqrt(2) ** n, DEGREES[:1]),
    "eval_laguerre": (lambda n, x: mp.laguerre(n, 0, x), DEGREES[:4]),
    "eval_genlaguerre": (mp.laguerre, [(4, 0.5, 0.6), (1, 2.0, 3.5)]),
    "eval_gegenbauer": (mp.gegenbauer, [(4, 1.5, 0.6), (1, 2.0, 1.0)]),
    "eval_jacobi": (mp.jacobi, [(4, 1.5, 0.5, 0.6), (1, 2.0, 1.0, 1.0)]),
    "lpmv": (lambda m, v, x: mp.legenp(v, m, x), [(1, 3, 0.6), (-2, 4, -0.3), (2, 3.5, 0.2)]),
    "binom": (mp.binomial, [(4.7, 1.6), (300.0, 200.0), (2.0, 4.0), (0.5, 3.0), (3.0, 0.0)]),
    "factorial": (mp.factorial, POSITIVE),
    "voigt_profile": (voigt, [(0.6, 1.7, 0.4), (0.0, 1.0, 0.0), (5.0, 1e-3, 1.0)]),
    "owens_t": (
        lambda h, a: mp.quad(lambda x: mp.npdf(h) * mp.npdf(h * x) / (1 + x * x), [0, a]),
        [(0.6, 1.7)],
    ),
    "powm1": (mp.powm1, [(1.7, 0.6)]),
    "huber": (lambda d, r: r * r / 2 if abs(r) < d else d * (abs(r) - d / 2), [(1.7, 0.6), (1.0, -3.0)]),
    "pseudo_huber": (lambda d, r: d * d * (mp.hypot(1, r / d) - 1), [(1.7, 0.6), (1.0, -3.0)]),
    "inv_boxcox": (lambda y, p: (1 + p * y) ** (1 / p), [(1.7, 0.6)]),
    "inv_boxcox1p": (lambda y, p: (1 + p * y) ** (1 / p) - 1, [(1.7, 0.6)]),
    **{
        f"{name}dg": (lambda x, name=name: getattr(mp, name)(mp.radians(x)), [20.0, 100.0])
        for name in ("sin", "cos", "tan", "cot")
    },
    "chdtr": (lambda v, x: gammainc(v / 2, x / 2), GAMMA[:1]),
    "chdtrc": (lambda v, x: gammaincc(v / 2, x / 2), GAMMA[:1]),
    "chdtri": (inverse_of(lambda v, x: gammaincc(v / 2, x / 2), "chdtri"), GAMMA[:1]),
    "fdtr": (fdtr, BETA[:1]),
    "fdtrc": (lambda *args: 1 - fdtr(*args), BETA[:1]),
    "fdtri": (inverse_of(fdtr, "fdtri"), BETA[:1]),
    "gdtr": (lambda a, b, x: gammainc(b, a * x), BETA[:1]),
    "gdtrc": (lambda a, b, x: gammaincc(b, a * x), BETA[:1]),
    "pdtr": (lambda k, mean: gammaincc(k + 1, mean), [(2, 0.6)]),
    "pdtrc": (lambda k, mean: gammainc(k + 1, mean), [(2, 0.6)]),
    "kve": (kve, [(1.5, 0.6), (2.5, 1e-20), (10.25, 60.0), (2.25, 1e8)]),
}
WITH_ORDER = [
    "polygamma",
    "zeta",
    "jv",
    "iv",
    "yv",
    "yn",
    "kn",
    "ive",
    "expn",
    "struve",
    "hankel1",
    "hankel2",
]
WITH_ORDER += ["jve", "yve", "hankel1e", "hankel2e", *[f"spherical_{kind}n" for kind in "jyik"]]


FIXED = dict.fromkeys([*WITH_ORDER, "modstruve", "hyp0f1", "pdtr", "pdtrc"], 1)
FIXED |= {name: -1 for name in TABLE if name.startswith(("eval_", "hyp", "lpmv"))}
"""How many leading arguments have no derivative. For -1, all but the last."""

SEVERAL = {
    "airy": [mp.airyai, partial(mp.airyai, derivative=1), mp.airybi, partial(mp.airybi, derivative=1)],
    "fresnel": [mp.fresnels, mp.fresnelc],
    "sici": [mp.si, mp.ci],
    "shichi": [mp.shi, mp.chi],
    "ellipj": [partial(mp.ellipfun, kind) for kind in ("sn", "cn", "dn")],
}
for _name, _parts in SEVERAL.items():
    _points = [(0.6, 0.3), (7.0, 0.9)] if _name == "ellipj" else [0.6, 8.3]
    TABLE |= {f"{_name}[{k}]": (part, _points) for k, part in enumerate(_parts)}


def cases(name):
    """Our function, mpmath's and the point, with any order held fixed."""
    exact, points = TABLE[name]
    for point in points:
        point = point if type(point) is tuple else (point,)
        order = point[: FIXED.get(name, 0)]
        f = lambda *xs, order=order: eval(
            re.sub(r"^\w+", r"ours.\g<0>(*args)", name), {"ours": ours, "args": (*order, *xs)}
        )
        yield f, lambda *xs, order=order: exact(*order, *xs), point[len(order) :]


@pytest.mark.parametrize("name", TABLE)
def test_first_and_second_derivatives_are_mpmaths(name):
    for f, exact, point in cases(name):
        places = range(len(point))
        for wrt in [*zip(places), *itertools.combinations_with_replacement(places, 2)]:
            derivative = lambda *xs, f=f: np.real(f(*xs))
            for k in wrt:
                derivative = ad.grad(derivative, k)
            decades = max(abs(np.log10(abs(x))) if x else 0 for x in point)
            with mp.workdps(int(max(45, 25 + 1.5 * decades))):
                want = float(mp.re(mp.diff(exact, point, [wrt.count(k) for k in places])))
            got = derivative(*point)
            slack = 0 if got else 1e-50  # mpmath differences leave noise where the derivative is 0
            assert_allclose(got, want, 1e-12, slack, err_msg=f"{name}{point} in {wrt}")


@pytest.mark.parametrize("name", TABLE)
def test_every_engine(name):
    f, _, point = next(cases(name))
    check(f, np.array([1.0, 1.1]) * point[0], *point[1:])


def test_every_ufunc_with_a_rule_has_a_case():
    ufuncs = {f for f in vars(special).values() if isinstance(f, np.ufunc) and f in IMPLEMENTATIONS}
    assert ufuncs <= {getattr(special, name.partition("[")[0]) for name in [*TABLE, "chndtr", "chndtrix"]}


@pytest.mark.parametrize("name", "erf erfcx dawsn log_ndtr loggamma rgamma psi exp1 jv hankel1e".split())
def test_complex_points(name):
    f, _, _ = next(cases(name))
    check(f, np.array([0.6 + 0.3j, -1.4 + 0.8j, 25.0 + 1j]))


@pytest.mark.parametrize(
    "name", "erfcx expit exprel i1e jv gammainc betaln xlogy polygamma spherical_kn".split()
)
def test_single_precision(name):
    f, _, point = next(cases(name))
    check(f, *[np.full(2, x, np.float32) for x in point])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (lambda y: special.xlogy(0.0, y), 0.0, 0.0),
        (lambda y: special.xlog1py(0.0, y), -1.0, 0.0),
        (lambda y: special.rel_entr(0.0, y), 0.0, 0.0),
        (lambda y: special.kl_div(0.0, y), 0.0, 1.0),
        (special.entr, 0.0, np.inf),
        (special.erfinv, 1.0, np.inf),
        (special.expit, 1e300, 0.0),
        (special.log_ndtr, -1e150, 1e150),
        (special.log_ndtr, np.inf, 0.0),
        (special.erfcx, np.inf, 0.0),
        (special.i0e, 0.0, 0.0),
        (special.i1e, 0.0, 0.5),
        (special.k0e, 0.0, -np.inf),
        (lambda z: special.poch(z, 2.0), -3.0, -5.0),
        (lambda p: special.boxcox(0.0, p), 2.0, 0.25),
        (lambda x: special.gammainc(1.0, x), 0.0, 1.0),
        (ad.grad(lambda x: special.gammainc(2.0, x)), 0.0, 1.0),
        (lambda a: special.gammainc(a, 0.0) + special.gammainc(a, np.inf), 2.0, 0.0),
        (lambda x: special.betainc(2.0, 1.0, x), 1.0, 2.0),
        (lambda a: special.betainc(a, 2.0, 0.0) + special.betainc(a, 2.0, 1.0), 2.0, 0.0),
    ],
)
def test_edges_of_domains(engine, f, x, slope):
    with np.errstate(all="ignore"):
        assert_allclose(engine.grad(f)(x), slope, 1e-14)


def test_a_complex_point_of_kve():
    check(lambda z: special.kve(1.5, z), np.array([0.6 + 0.3j, -1.4 + 0.8j, 25.0 + 1j]))


def test_the_noncentral_chi_square():
    check(lambda x, q, nc: (special.chndtr(x, 3.5, nc), special.chndtrix(q, 1.5, nc)), 2.0, 0.4, 1.3)


def test_the_derivative_option_of_a_spherical_function():
    check(lambda z: ours.spherical_jn([0, 1, 3], z, derivative=True), np.array([[0.7], [-2.0]]))


@pytest.mark.parametrize("name", ["ive", "jve", "yve"])
def test_scaling_that_is_not_analytic_is_refused(name):
    with pytest.raises(TypeError, match=rf"Write it as {name[:2]}\(v, z\)"):
        ad.jvp(lambda z: getattr(special, name)(1.5, z), 1 + 2j)


@pytest.mark.parametrize("name", WITH_ORDER)
@pytest.mark.parametrize("transform", [ad.jvp, ad.vjp])
def test_a_tracked_order_is_named(name, transform):
    with pytest.raises(TypeError, match=f"{name} has no derivative with respect to its argument [vnx],"):
        transform(lambda order: getattr(ours, name)(order, 1.5), 2.0)


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: ours.logsumexp(a * b),
        lambda a, b: ours.logsumexp(a, (0, -1), b * b, keepdims=True),
        lambda a, b: ours.logsumexp(a, -1, b - 1.5, return_sign=True),
        lambda a, b: ours.logsumexp(a[0, 0]) + ours.logsumexp([b[0], 1.0]),
        lambda a, b: (ours.softmax(a, 0), ours.log_softmax(a * b, -1), ours.log_softmax(b)),
        lambda a, b: ours.multigammaln(a + 3, 3) * b,
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_composites(f, dtype):
    check(f, np.array([[0.1, 2.0, -1.0], [0.5, 0.5, 0.2]], dtype), np.array([0.3, 0.9, 2.0], dtype))


def test_log_sums_at_extremes():
    for a in ([0.0, -50.0], [1e300, 1e300], [-np.inf, -np.inf], [np.inf, 1.0], []):
        assert_allclose(ad.vjp(ours.logsumexp, np.array(a))[0], special.logsumexp(a), 1e-15)
    masked = lambda a: ours.logsumexp(a, b=[0.0, 2.0])
    assert_allclose(ad.grad(masked)(np.array([1e4, 1.0])), [0, 1])
    assert_allclose(ad.hessian(ours.logsumexp)(np.zeros(2)), [[0.25, -0.25], [-0.25, 0.25]])


@pytest.mark.parametrize(
    "name", ["logsumexp", "softmax", "log_softmax", "polygamma", "multigammaln", "sinc", "softplus"]
)
def test_scipys_python_functions_are_right_or_point_the_way(name):
    arguments = {"polygamma": lambda x: (1, x), "multigammaln": lambda x: (x, 2)}.get(name, lambda x: (x,))
    f, x = lambda x: np.sum(getattr(special, name)(*arguments(x)) ** 2), np.array([1.3, 2.1])
    try:
        gradient = ad.grad(f)(x)
    except (TypeError, ValueError, AttributeError) as error:
        assert "ad.adapt(f)" in "".join([str(error), *getattr(error, "__notes__", ())])
    else:
        assert_allclose(gradient, [(f(x + h) - f(x - h)) / 2e-6 for h in 1e-6 * np.eye(2)], 1e-6)


def test_among_generated_kernels():
    x, gradient = np.linspace(0.1, 1, 200), ad.jit(ad.grad(lambda x: np.sum(special.log1p(2 * x) * 3)))
    with second_tier():
        for _ in range(3):
            assert_allclose(gradient(x), 6 / (1 + 2 * x))


def test_ufuncs_need_no_import_of_ours():
    script = "import autodiff, scipy.special; print(autodiff.grad(scipy.special.expit)(0.0))"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert run.stdout.strip() == "0.25", run.stderr


@pytest.mark.parametrize("x", [-60.0, -20.0, -3.0, 0.1, 11.5, 30.0])
def test_high_derivatives_of_exprel(x):
    want = [float(mp.hyp1f1(n + 1, n + 2, x) / mp.factorial(n + 1)) for n in range(17)]
    assert_allclose(ad.taylor(special.exprel, x, 16), want, 1e-12)


@pytest.mark.parametrize("point", [(1e-20, 2.0), (2.0, 1e-20), (1e-20, 1e-10), (0.01, 0.3), (1e-8, 1e6)])
def test_the_mixed_derivative_of_beta_near_its_poles(point):
    with mp.workdps(100):
        want = float(mp.diff(mp.beta, point, (1, 1)))
    for first, second in ((0, 1), (1, 0)):
        assert_allclose(ad.grad(ad.grad(special.beta, first), second)(*point), want, 1e-12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "point", [(1e-8, 2.0), (1e-9, 1e-6), (0.1, 0.3), (1e-8, 1e6), (-1e-6, 2.5), (3.0, 1.2)]
)
@pytest.mark.parametrize("counts", [(2, 1), (1, 2), (3, 1), (2, 2)])
def test_higher_mixed_derivatives_of_beta_in_every_order(point, counts):
    with mp.workdps(60):
        want = float(mp.diff(mp.beta, point, counts))
    for order in set(itertools.permutations([0] * counts[0] + [1] * counts[1])):
        derivative = special.beta
        for k in order:
            derivative = ad.grad(derivative, k)
        assert_allclose(derivative(*point), want, 1e-12)


@pytest.mark.parametrize(("point", "order"), [((1e-6, -2.5), (0, 0, 1)), ((0.5, -1.5 + 1e-7), (0, 0, 0))])
def test_beta_warns_where_it_loses_digits(point, order):
    derivative = special.beta
    for k in order:
        derivative = ad.grad(derivative, k)
    with pytest.warns(RuntimeWarning, match="beta lost half its digits"):
        derivative(*point)


HIGH_ORDERS = {
    "erfcx": [-3.0, 0.6, 2.0, 3.5, 5.0, 30.0, 3 + 5j, 0.1 + 6.6j],
    "wofz": [0.6 + 0j, 5.5 + 0j],
    "dawsn": [0.6, 3.5, -5.0, 6.2, 8.0, 21.0, 40.0],
    "log_ndtr": [2.0, -1.0, -2.3, -5.2, -20.5, -1e4],
    "rgamma": [0.0, 0.6, -2.3, 5.0, 50.0, 1 + 2j],
    "i0e": [0.6, 12.0, 21.0, -20.5],
    "ive": [(2.3, 12.0), (2.3, 18.0), (2.3, 40.0)],
    "kve": [(0.5, 18.0), (2.3, 12.0)],
    "poch": [(1e-8, 0.6), (0.03, 0.6), (-1.001, 2.5)],
}


@pytest.mark.parametrize("name", HIGH_ORDERS)
def test_high_orders_keep_their_digits(name):
    for point in HIGH_ORDERS[name]:
        args, place = list(point) if type(point) is tuple else [point], int(name in WITH_ORDER)
        along = lambda f, x, args=args, place=place: f(*args[:place], x, *args[place + 1 :])
        f, x = partial(along, getattr(ours, name)), args[place]
        with mp.workdps(15):
            want = np.array(mp.taylor(partial(along, TABLE[name][0]), x, 16, chop=False), type(x))
        assert_allclose(ad.taylor(f, x, 16), want, 1e-9, err_msg=f"{name} at {point}")
        if type(x) is float:
            for _ in range(5):
                f = ad.grad(f)
            assert_allclose(f(x), 120 * want[5], 1e-10, err_msg=f"{name} at {point}")


@pytest.mark.parametrize("name", ["erfcx", "dawsn", "log_ndtr", "rgamma", "i0e"])
def test_high_orders_under_jit_and_vmap_in_single_precision(name):
    x, series = (
        np.array([[3.5, -5.0], [0.5, 12.0]], np.float32),
        lambda x: ad.taylor(getattr(ours, name), x, 7),
    )
    with mp.workdps(15):
        want = np.array(
            [mp.taylor(TABLE[name][0], float(each), 7, chop=False) for each in x.flat], np.float32
        )
    compiled = ad.jit(ad.vmap(series))
    compiled(x / 2)
    assert_allclose(compiled(x).mT, want.reshape(2, 2, 8), 1e-5, strict=True)
