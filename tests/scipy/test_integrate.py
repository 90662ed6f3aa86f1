"""Derivatives of ODE solutions, against closed forms, matrix exponentials and differences of SciPy's own."""

import itertools
import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.scipy.integrate import odeint, solve_ivp
from autodiff.scipy.integrate.systems import UserSystem

TIGHT = {"rtol": 1e-9, "atol": 1e-11}
MODES = ["forward", "reverse"]


def by_odeint(f, y0, t):
    return odeint(f, y0, t, tfirst=True, **TIGHT)


def by_solve_ivp(f, y0, t, method="DOP853"):
    return solve_ivp(f, (t[0], t[-1]), y0, method, t_eval=t, **TIGHT).y.T


SOLVERS = [by_odeint, by_solve_ivp]


def predators(y, t, a, b):
    u, v = y
    return [a * u - b * u * v, u * v - v]


def test_values_are_scipys_own():
    t = np.linspace(0, 5, 7)
    out, _ = ad.make_vjp(lambda a: odeint(predators, [1, 2], t, (a, 0.5)))(1.5)
    assert_array_equal(out, scipy.integrate.odeint(predators, [1, 2], t, (1.5, 0.5)))
    for options in ({}, {"t_eval": t}, {"method": "Radau"}):

        def run(a, solver=solve_ivp, options=options):
            return solver(lambda t, y: predators(y, t, a, 0.5), (0, 5), [1, 2], **options).y

        assert_array_equal(ad.jvp(run, 1.5)[0], run(1.5, scipy.integrate.solve_ivp))
    assert ad.scipy.integrate.RK45 is scipy.integrate.RK45


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("sign", [1, -1])
def test_state_parameter_and_times_to_second_order(solver, sign):
    def solved(x):
        return np.sum(solver(lambda t, y: -x[1] * t * y, x[:1], x[2:]) ** 2)

    def exact(x):
        return np.sum((x[0] * np.exp(-x[1] * (x[2:] ** 2 - x[2] ** 2) / 2)) ** 2)

    x, v = np.array([1.3, 0.7, 0.2 * sign, 0.6 * sign, 1.1 * sign]), np.array([0.3, -1, 0.5, 2, 1])
    gradient, product = ad.grad(exact)(x), ad.hessian(exact)(x) @ v
    assert_allclose(ad.grad(solved)(x), gradient, 1e-6)
    assert_allclose(ad.jvp(solved, x, v)[1], gradient @ v, 1e-6)
    assert_allclose(ad.jvp(ad.grad(solved), x, v)[1], product, 1e-6)
    assert_allclose(ad.vjp(ad.grad(solved), x, v)[1], product, 1e-6)
    assert_allclose(ad.grad(lambda x: ad.jvp(solved, x, v)[1])(x), product, 1e-6)
    assert_allclose(ad.jvp(lambda x: ad.jvp(solved, x, v)[1], x, v)[1], product @ v, 1e-6)


@pytest.mark.parametrize("mode", MODES)
def test_repeated_times(mode):
    t = np.array([0.0, 0.0, 1.0, 1.0])
    found = ad.jacobian(lambda t: odeint(lambda y, t: -y, 1.0, t)[:, 0], mode=mode)(t)
    assert_allclose(found, ad.jacobian(lambda t: np.exp(t[0] - t))(t), atol=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("size", [1e-30, 1.0, 1e30])
def test_a_state_at_rest_with_a_vector_of_any_size(solver, size):
    def f(a):
        return solver(lambda t, y: a * math.sin(9 * t) - y, [0.0], [0.0, 2.0])[-1, 0]

    exact = size * (np.sin(18) - 9 * np.cos(18) + 9 * np.exp(-2)) / 82
    assert_allclose([ad.jvp(f, 0.0, size)[1], ad.vjp(f, 0.0, size)[1]], exact, 1e-6)


@pytest.mark.parametrize(("method", "size"), [("LSODA", 2), ("BDF", 11), ("Radau", 3)])
def test_stiff_linear_system(method, size):
    a = np.random.default_rng(0).normal(size=(size, size)) - np.diag(np.geomspace(2, 1e5, size))
    y0 = np.ones(size)

    def f(a):
        return solve_ivp(lambda t, y: a @ y, (0, 1), y0, method, rtol=1e-6, atol=1e-8).y[0, -1]

    exact = scipy.linalg.expm_frechet(a.T, np.outer(np.eye(size)[0], y0))[1]
    assert_allclose(ad.grad(f)(a), exact, atol=1e-5)
    assert_allclose(ad.jvp(f, a)[1], exact.sum(), atol=1e-5)


@pytest.mark.parametrize("mode", MODES)
def test_robertson(mode):
    def rate(y, t, k):
        slow, fast = k[0] * y[0] - k[2] * y[1] * y[2], k[1] * y[1] ** 2
        return np.array([-slow, slow - fast, fast])

    def f(k, **options):
        return odeint(rate, [1, 0, 0], [0, 1, 400], (k,), mxstep=9999, **options)[1:, 0].sum()

    k, fine = np.array([0.04, 3e7, 1e4]), partial(f, rtol=1e-12, atol=1e-16)
    differences = [(fine(k + h) - fine(k - h)) / 2e-4 for h in 1e-4 * np.diag(k)]
    assert_allclose(k * ad.jacobian(f, mode=mode)(k), differences, 1e-4)


def test_van_der_pol_through_a_jump_at_default_tolerances():
    def f(mu, method="BDF", **options):
        def rate(t, y):
            return [y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]]

        return solve_ivp(rate, (0, 1200), [2, 0], method, **options).y[0, -1]

    fine = partial(f, method="LSODA", rtol=1e-12, atol=1e-12)
    assert_allclose(ad.grad(f)(1000.0), (fine(1000.1) - fine(999.9)) / 0.2, 1e-2)


@dataclass
class Rates:
    k: float
    name: str = "decay"


class Decay:
    def __init__(self, k):
        self.k = k

    def __call__(self, y, t):
        out = np.zeros_like(y)
        out[0] = -self.k * y[0]
        return out


class Private:
    __slots__ = ("__k",)

    def __init__(self, k):
        self.__k = k

    def __call__(self, y, t):
        return -self.__k * y


WAYS = {
    "args": lambda k: (lambda y, t, p, s: (-p["r"].k * y[0],), ({"r": Rates(k)}, "text")),
    "default": lambda k: (lambda y, t, k=k: -k * y[0], ()),
    "object": lambda k: (Decay(k), ()),
    "private slot": lambda k: (Private(k), ()),
    "method": lambda k: (Decay(k).__call__, ()),
    "partial": lambda k: (partial(lambda y, t, k: -k * y, k=k), ()),
    "object array": lambda k: (lambda y, t, p: -p[0] * y, (np.array([k, 1.0]),)),
    "gradient": lambda k: (ad.grad(lambda y, t: -k * np.sum(y * y) / 2), ()),
    "late branch": lambda k: (lambda y, t: -0.5 * y if t < 0 else -k * y, ()),
}


@pytest.mark.parametrize("way", WAYS)
def test_ways_to_hold_a_parameter(way):
    def f(k):
        function, args = WAYS[way](k)
        return odeint(function, 1.0, [0, 2], args)[-1, 0]

    assert_allclose([ad.grad(f)(0.5), ad.jvp(f, 0.5)[1]], -2 / np.e, 1e-5)


def test_variables_even_in_a_class():
    class Holder:
        late = ad.Variable(0.25)

    w = ad.Variable([0.5])
    with ad.GradientTape() as tape:
        y = odeint(lambda y, t: -w * y if t < 1 else -Holder.late * y, 1.0, [0, 3])[-1, 0]
    w.assign([9.0])
    dw, dlate = tape.gradient(y, [w, Holder.late])
    assert_allclose([dw[0], dlate], [-1 / np.e, -2 / np.e], 1e-5)


def test_a_loop_variable_that_moves_on():
    def f(k):
        y = np.ones(1)
        for factor in (1.0, 3.0):
            y = odeint(lambda y, t: -factor * k * y, y, [0, 1])[-1]  # noqa: B023
        return y[0]

    assert_allclose(ad.grad(f)(0.25), -4 / np.e, 1e-6)


class Settings:
    k = 1.0


def _in_a_class(k):
    Settings.k = k
    return odeint(lambda y, t: -Settings.k * y, 1.0, [0, 2])[-1, 0]


def _in_a_cycle(k):
    def power(y, n):
        return y if n == 0 else k * power(y, n - 1)

    return odeint(lambda y, t: -power(y, 1), 1.0, [0, 2])[-1, 0]


def _changed_afterwards(k):
    model, table, Settings.k = Decay(1.0), np.ones(3000), 1.0
    y = odeint(lambda y, t: k * Settings.k * table[1234] * model(y, t), 1.0, [0, 2])[-1, 0]
    model.k, table[1234], Settings.k = 2.0, 3.0, 4.0
    return y


@pytest.mark.parametrize("f", [_in_a_class, _in_a_cycle, _changed_afterwards])
def test_state_anywhere_is_that_of_the_solve(f):
    assert_allclose([ad.grad(f)(0.5), ad.jvp(f, 0.5)[1]], -2 / np.e, 1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_side_effects_are_those_of_scipys_own_calls(solver):
    class Model:
        def __init__(self):
            self.times, self.calls, self.latest = [], 0, np.zeros(1)

        def rate(self, t, y):
            self.times.append(t)
            self.calls += 1
            self.latest[0] = t
            return -self.k * y

        def final(self, k):
            self.k = k
            return solver(self.rate, [1.0], [0.0, 2.0])[-1, 0]

    (plain := Model()).final(0.5)
    for derivative in (ad.grad, lambda f: lambda k: ad.jvp(f, k)[1]):
        assert_allclose(derivative((model := Model()).final)(0.5), -2 / np.e, 1e-6)
        assert (model.times, model.calls, model.latest) == (plain.times, plain.calls, plain.latest)
    ad.vmap((model := Model()).final)(np.full(2, 0.5))
    assert model.times == 2 * plain.times


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("method", ["odeint", "RK45", "DOP853", "LSODA"])
def test_a_dose_that_the_value_met_is_in_the_derivative(method, mode):
    def final(a, centre):
        def rate(t, y):
            return a * np.exp(-(((t - centre) / 0.05) ** 2)) - 0.1 * y

        if method == "odeint":
            return odeint(rate, 1.0, [0.0, 5.0, 10.0], tfirst=True)[-1, 0]
        return solve_ivp(rate, (0, 10), [1.0], method, rtol=1e-8, atol=1e-8).y[0, -1]

    def share(centre):
        return 0.05 * np.sqrt(np.pi) * np.exp(0.1 * (centre - 10))

    met = [c for c in np.arange(1.0, 9.0, 0.23) if abs(final(1.0, c) - np.exp(-1) - share(c)) < 1e-5]
    assert len(met) >= 3
    for centre in met[:: len(met) // 3]:
        assert_allclose(ad.jacobian(final, mode=mode)(1.0, centre), share(centre), 1e-4)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "event, slope",
    [
        (lambda t, y: 1.0 if y[0] > 0 else -1.0, 0.1),
        (lambda t, y: np.sign(y[0]), 0.1),
        (lambda t, y: np.where(y < [0, -99], -1, 1).min(), 0.1),
        (lambda t, y: 1.0 if t < 0.5 else -1.0, 0.0),
    ],
)
def test_an_event_that_is_a_step(event, slope, mode):
    def landing(h):
        return solve_ivp(lambda t, y: [y[1], -10.0], (0, 9), [h, 0.0], events=event).t_events[0][0]

    assert_allclose(ad.jacobian(landing, mode=mode)(5.0), slope, atol=1e-8)


def test_what_cannot_be_followed_is_loud():
    def hidden(k):
        values = itertools.repeat(k)
        return odeint(lambda y, t: -next(values) * y, 1.0, [0, 1])[-1, 0]

    def noisy(y0):
        generator = np.random.default_rng(0)
        return solve_ivp(lambda t, y: 1e-4 * generator.normal() - y, (0, 1), [y0]).y[0, -1]

    with pytest.raises(TypeError, match="Pass that value in args"):
        ad.grad(hidden)(1.0)
    with pytest.raises(RuntimeError, match="no longer gives"):
        ad.grad(noisy)(1.0)
    with pytest.raises(RuntimeError, match="integration of an ODE failed"):
        ad.grad(lambda y0: odeint(lambda y, t: y * y, y0, [0, 2])[-1, 0])(1.0)
    with pytest.raises(RuntimeError, match="integration of an ODE failed"):
        ad.grad(lambda y0: solve_ivp(lambda t, y: y * y, (0, 2), [y0]).y[0, -1])(1.0)
    with pytest.raises(TypeError, match="without t_eval"):
        ad.vmap(lambda y0: solve_ivp(lambda t, y: y, (0, 2), [y0]).y[0, -1])(np.ones(2))


@pytest.mark.parametrize("mode", MODES)
def test_own_steps_and_dense_output(mode):
    def f(x):
        r = solve_ivp(
            lambda t, y: -x[0] * y, (x[1], x[2]), [1.0], dense_output=True, vectorized=True, **TIGHT
        )
        return np.stack([r.y[0, 0], r.y[0, -1], r.t[-1], r.sol(x[3])[0], r.sol([1.5, 0.5])[0, 0]])

    def exact(x):
        decay = np.exp(-x[0] * (np.stack([x[1], x[2], x[3], 1.5]) - x[1]))
        return np.stack([decay[0], decay[1], x[2], decay[2], decay[3]])

    x = np.array([0.7, 0.1, 2.0, 1.2])
    assert_allclose(ad.jacobian(f, mode=mode)(x), ad.jacobian(exact)(x), atol=1e-7)


def test_terminal_event():
    def f(x):
        def ground(t, y):
            return y[0] - x[2]

        ground.terminal = True
        r = solve_ivp(lambda t, y: [y[1], -x[1]], (0, 9), [x[0], 0], events=ground)
        return r.t_events[0][0] + 2 * r.y_events[0][0, 1] + r.t[-1] * r.y[1, -1]

    def exact(x):
        t = np.sqrt(2 * (x[0] - x[2]) / x[1])
        return t - 2 * x[1] * t - x[1] * t * t

    x = np.array([5.0, 9.8, 1.0])
    for mode in MODES:
        assert_allclose(ad.jacobian(f, mode=mode)(x), ad.grad(exact)(x), 1e-6)
    assert_allclose(ad.hessian(f)(x), ad.hessian(exact)(x), 1e-5)


def test_complex_state_and_parameter():
    def f(z):
        return np.real((1 + 2j) * by_solve_ivp(lambda t, y: z[1] * y, z[:1], [0, 1])[-1, 0])

    def exact(z):
        return np.real((1 + 2j) * z[0] * np.exp(z[1]))

    z, v = np.array([1 + 1j, -0.3 + 2j]), np.array([1j, 2 - 1j])
    assert_allclose(ad.grad(f)(z), ad.grad(exact)(z), 1e-7)
    assert_allclose(ad.jvp(f, z, v)[1], ad.jvp(exact, z, v)[1], 1e-7)
    assert_allclose(ad.hvp(f, z, v), ad.hvp(exact, z, v), 1e-7)


def test_full_output_and_a_jacobian():
    def f(k):
        y, info = odeint(lambda y, t: -k * y, 1, [0, 2], Dfun=lambda y, t: [[-k]], full_output=True)
        assert info["message"] == "Integration successful."
        return y[-1, 0]

    assert_allclose(ad.grad(f)(0.5), -2 / np.e, 1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
def test_other_transforms(solver):
    def f(k):
        return solver(lambda t, y: -k * y if y[0] > 0 else y, [1.0], [0.0, 2.0])[-1, 0]

    k = np.array([0.5, 0.25, 1.0])
    exact = -2 * np.exp(-2 * k)
    for gradient in (ad.jit(ad.grad(f)), ad.grad(ad.jit(f))):
        assert_allclose([gradient(each) for each in k], exact, 1e-6)
    assert_allclose(ad.vmap(ad.grad(f))(k), exact, 1e-6)
    assert_allclose(ad.grad(lambda k: ad.vmap(f)(k).sum())(k), exact, 1e-6)
    assert_allclose(ad.hessian(f)(0.5), 4 / np.e, 1e-6)


def test_adapted_code():
    def f(k):
        def rate(y, t):
            out = np.zeros(1)
            out[0] = -math.exp(k) * y[0]
            return out

        first = scipy.integrate.odeint(rate, [1.0], [0, 1])[-1]
        return scipy.integrate.solve_ivp(lambda t, y: rate(y, t), (0, 1), first, **TIGHT).y[0, -1]

    assert_allclose(ad.grad(ad.adapt(f))(0.0), -2 * np.exp(-2), 1e-6)


def test_rules_keep_the_conventions_of_the_solve():
    def f(a):
        with ad.conventions(abs_at_zero=1.0):
            return odeint(lambda y, t: np.abs(a), 0.0, [0, 2])[-1, 0]

    assert_allclose(ad.grad(f)(0.0), 2.0)


@pytest.mark.parametrize("mode", MODES)
def test_switches(mode):
    def slope(rate):
        return ad.jacobian(lambda p: odeint(rate, 1.0, [0, 2], (p,))[-1, 0], mode=mode)(0.5)

    for rate in (lambda y, t, p: 1.0 if t < p else 0.0, lambda y, t, p: np.sign(y - 1.5) + 4 * p):
        with pytest.raises(ValueError, match=r"jumps at t = 0\.5"):
            slope(rate)
    assert_allclose(slope(lambda y, t, p: p if 1 < t < 1.5 else 0.0 * p + 1e-3 * math.sin(9 * t)), 0.5, 1e-5)
    assert_allclose(slope(lambda y, t, p: np.where(t > p, t - p, 0.0)), -1.5, 1e-5)


JUMPS = {
    "remainder": lambda y, t, p: t % p,
    "fmod": lambda y, t, p: np.fmod(t, p),
    "heaviside": lambda y, t, p: np.heaviside(t - p, 1.0),
    "copysign": lambda y, t, p: np.copysign(1.0, t - p),
    "angle": lambda y, t, p: np.angle(np.exp(1j * np.pi * t / p)),
    "late": lambda y, t, p: 1.0 + (0.51 < t < 0.7 and y[0] > 1.1 + p),
    "compiled": ad.jit(lambda y, t, p: np.where(t < p, 1.0, 0.0) * y),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", JUMPS)
def test_a_jump_that_moves_is_found_however_it_is_written(name, mode):
    with pytest.raises(ValueError, match=r"jumps at t = 0\.[56]"):
        ad.jacobian(lambda p: odeint(JUMPS[name], 1.0, [0, 2], (p,), hmax=0.05)[-1, 0], mode=mode)(0.5)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "dose", [lambda t, p: 1.0 if t < p[1] else 0.0, lambda t, p: np.where(t < p[1], 1 / p[1], 0.0)]
)
def test_a_jump_that_is_small_beside_the_rate_but_not_beside_the_derivative(dose, mode):
    def final(p):
        return odeint(lambda y, t: dose(t, p) - p[0] * y, 1e6, [0, 3], rtol=1e-12)[-1, 0]

    with pytest.raises(ValueError, match=r"jumps at t = 1\.2"):
        ad.jacobian(final, mode=mode)(np.array([0.5, 1.2]))


@pytest.mark.parametrize("mode", MODES)
def test_a_pulse_whose_tails_are_cut_off_has_no_jump_that_matters(mode):
    def final(centre):
        def rate(y, t):
            return (np.exp(-((t - centre) ** 2) / 2) if abs(t - centre) < 5.5 else 0.0) - 0.1 * y

        return odeint(rate, 0.0, [0, 16], hmax=0.5)[-1, 0]

    assert_allclose(ad.jacobian(final, mode=mode)(8.0), 0.1 * np.sqrt(2 * np.pi) * np.exp(0.005 - 0.8), 1e-5)


@pytest.mark.parametrize("mode", MODES)
def test_phases_of_fixed_length_may_decide_different_things(mode):
    def rate(y, t, p):
        if t < 0.5:
            return p if y[0] > 0 else 0.0
        return 0.0 if y[0] > 100 else 3 * p

    assert_allclose(ad.jacobian(lambda p: odeint(rate, 1.0, [0, 2], (p,))[-1, 0], mode=mode)(0.5), 5, 1e-5)


@pytest.mark.parametrize("mode", MODES)
def test_a_wrapped_phase_is_no_jump_in_a_periodic_rate(mode):
    def final(w):
        return odeint(lambda y, t: np.cos(w * t % (2 * np.pi)), 0.0, [0, 2], **TIGHT)[-1, 0]  # sin(2 w) / w

    assert_allclose(ad.jacobian(final, mode=mode)(5.0), 2 * np.cos(10) / 5 - np.sin(10) / 25, 1e-6)


def test_check_grads_passes():
    report = ad.check_grads(
        lambda k: by_solve_ivp(lambda t, y: -k * y * y, [1.0], [0, 1])[-1, 0], 0.5, order=1
    )
    assert report.verdict == "pass"


@pytest.mark.parametrize("width", [3.0, 24.0, 3600.0])
def test_a_control_in_steps_at_a_tight_tolerance(width):
    def f(u):
        def rate(y, t):
            return u[min(int(t / width), 3)] - y / width

        return odeint(rate, 1.0, [0, 4 * width], rtol=1e-12, atol=1e-12, mxstep=5000)[-1, 0]

    u, exact = np.array([0.3, -0.5, 1.0, 0.2]) / width, width * np.exp(-np.arange(3, -1, -1)) * -np.expm1(-1)
    assert_allclose([ad.jvp(f, u, v)[1] for v in np.eye(4)[1:3]], exact[1:3], 1e-9)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_derivative_does_not_repeat_the_solve_for_the_values(solver, monkeypatch):
    calls, call = [], UserSystem._call
    monkeypatch.setattr(UserSystem, "_call", lambda *args: calls.append(None) or call(*args))
    slope = ad.grad(lambda k: solver(lambda t, y: -k * y, [1.0], [0.0, 1.0, 2.0])[-1, 0])(0.5)
    assert_allclose(slope, -2 / np.e, 1e-7)
    assert len(calls) == 1


@pytest.mark.parametrize("mode", MODES)
def test_an_event_that_jumps_across_zero_and_has_a_slope_too(mode):
    def times(p):
        def event(t, y):
            return (y[0] - 0.5) * (1 if t < p[1] else -1)

        return solve_ivp(lambda t, y: -p[0] * y, (0, 3), [1.0], events=event, **TIGHT).t_events[0]

    exact = [[0, 1], [-np.log(2) / 0.5**2, 0]]
    assert_allclose(ad.jacobian(times, mode=mode)(np.array([0.5, 0.7])), exact, atol=1e-6)
