"""ODEs under `jit`, whose right-hand sides are compiled, against SciPy's values and closed forms."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.scipy.integrate import adjoint, odeint, solve_ivp, systems

TIMES = np.linspace(0, 4, 9)


def predators(t, y, p):
    u, v = y
    return [p[0] * u - p[1] * u * v, u * v - v + 0.1 * math.sin(t)]


def replayed(f, monkeypatch, *first):
    """`jit(f)` after its first call, from when on the user's right-hand side must not be needed."""
    compiled = ad.jit(f)
    compiled(*first)
    monkeypatch.delattr(systems.UserSystem, "rate")
    return compiled


@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853"])
@pytest.mark.parametrize(
    "options", [{}, {"rtol": 1e-8, "atol": [1e-9, 1e-7]}, {"first_step": 0.5, "max_step": 0.7}], ids=str
)
@pytest.mark.parametrize("sign", [1, -1])
def test_native_steps_are_scipys(method, options, sign, monkeypatch):
    def f(p, solver=solve_ivp):
        result = solver(predators, (0, 5 * sign), [1, 2], method, sign * TIMES, args=(p,), **options)
        return result.y, result.nfev

    compiled = replayed(f, monkeypatch, np.ones(2))
    for p in np.array([[1.5, 0.5], [0.3, 2.0]]):
        (y, calls), (expected, expected_calls) = compiled(p), f(p, scipy.integrate.solve_ivp)
        assert_allclose(y, expected, 1e-9)
        assert calls == expected_calls


@pytest.mark.parametrize("end", [1, 400])  # the second takes more calls than there is room to list at first
def test_odeint_calls_a_native_rate(end, monkeypatch):
    def f(k, solver=odeint):
        return solver(lambda y, t: [y[1], -k * y[0]], [1.0, 0.0], np.linspace(0, end, 50))

    compiled = ad.jit(f)
    compiled(1.0), compiled(1.5)  # the rate is recorded in the first replay
    monkeypatch.delattr(systems.UserSystem, "rate")
    for k in (2.0, 3.0):
        assert_array_equal(compiled(k), f(k, scipy.integrate.odeint))


def by_odeint(f, y0, t):
    return odeint(f, y0, t, tfirst=True)


def by_solve_ivp(f, y0, t):
    return solve_ivp(f, (t[0], t[-1]), y0, t_eval=t, rtol=1e-8, atol=1e-10).y.T


each_solver = pytest.mark.parametrize("solver", [by_odeint, by_solve_ivp])


@each_solver
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("derivative", [ad.grad, lambda f: ad.jacobian(f, mode="forward"), ad.hessian])
def test_state_parameter_and_times(solver, sign, derivative):
    def solved(x):
        return np.sum(solver(lambda t, y: -x[1] * t * y, x[:1], x[2:]) ** 2)

    def exact(x):
        return np.sum((x[0] * np.exp(-x[1] * (x[2:] ** 2 - x[2] ** 2) / 2)) ** 2)

    compiled = ad.jit(derivative(solved))
    for scale in (1.0, 1.1, 0.7):
        x = scale * np.array([1.3, 0.7, 0.2 * sign, 0.6 * sign, 1.1 * sign])
        assert_allclose(compiled(x), derivative(exact)(x), 1e-5, 1e-6)


@each_solver
def test_a_gradient_never_calls_the_function_again(solver, monkeypatch):
    def f(a):
        return solver(lambda t, y: a @ y, np.ones(3), TIMES[:3])[-1, 0]

    a = np.random.default_rng(0).normal(size=(3, 3))
    compiled, seed = replayed(ad.grad(f), monkeypatch, a), np.outer([1, 0, 0], np.ones(3))
    scales = np.linspace(0.5, 1.5, 40)  # enough for the rate to get its kernels
    with ThreadPoolExecutor(2) as pool:
        for scale, found in zip(scales, pool.map(compiled, np.multiply.outer(scales, a)), strict=True):
            assert_allclose(found, scipy.linalg.expm_frechet(scale * a.T, seed)[1], 1e-5, 1e-7)


@each_solver
def test_a_branch_that_the_first_call_did_not_take(solver):
    def f(k, end):
        return solver(lambda t, y: -k * y if t < 3 else -2 * k * y, [1.0], np.stack([0.0, end]))[-1, 0]

    compiled = ad.jit(ad.value_and_grad(f))
    for end, exposure in [(1.0, 1), (4.0, 5), (2.0, 2)]:
        assert_allclose(compiled(0.5, end), np.exp(-0.5 * exposure) * np.array([1, -exposure]), 1e-5)


@each_solver
def test_a_rate_that_cannot_be_compiled(solver):
    def f(k):
        return solver(lambda t, y: -k * (1 + float(repr(float(t)))) * y, [1.0], [0.0, 1.0])[-1, 0]

    compiled, exposure = ad.jit(ad.grad(f)), 1.5
    for k in (0.5, 0.6):
        assert_allclose(compiled(k), -exposure * np.exp(-k * exposure), 1e-4)


def test_a_stiff_system():
    def f(a):
        return odeint(lambda y, t: a @ y, np.ones(2), [0.0, 1.0])[-1, 0]

    compiled = ad.jit(ad.grad(f))
    for a in np.array([[[-1, 5], [1, -1e6]], [[-2, 3], [7, -2e6]]]):
        assert_allclose(compiled(a), scipy.linalg.expm_frechet(a.T, np.outer([1, 0], [1, 1]))[1], atol=1e-6)


def test_a_stiff_adjoint_follows_a_smooth_path(monkeypatch):
    def robertson(y, t, k):
        slow, fast = k * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return [-slow, slow - fast, fast]

    def f(k):
        return odeint(robertson, [1, 0, 0], [0, 10], (k,), rtol=1e-10, atol=1e-14, mxstep=5000)[-1, 2]

    calls, rate = [], adjoint._Adjoint.rate
    monkeypatch.setattr(adjoint._Adjoint, "rate", lambda *args: calls.append(None) or rate(*args))
    assert_allclose(ad.jit(ad.grad(f))(0.04), (f(0.04001) - f(0.03999)) / 2e-5, 1e-5)
    assert len(calls) < 20_000  # along the solution of an explicit method, it takes over 100,000


def test_a_dose_that_the_value_met():
    def f(a):
        return odeint(lambda y, t: a * np.exp(-(((t - 3.3) / 0.05) ** 2)) - 0.1 * y, 1.0, [0, 5, 10])[-1, 0]

    compiled = ad.jit(ad.grad(f))
    assert_allclose([compiled(1.0), compiled(1.0)], 0.05 * np.sqrt(np.pi) * np.exp(-0.67), 1e-4)


@each_solver
def test_errors_are_raised_in_a_replay_too(solver):
    jumping = ad.jit(ad.grad(lambda p: solver(lambda t, y: np.where(t < p, y, 0 * y), [1.0], [0, 2])[-1, 0]))
    assert jumping(9.0) == 0
    with pytest.raises(ValueError, match=r"jumps at t = 0\.5"):
        jumping(0.5)
    exploding = ad.jit(ad.grad(lambda y0: solver(lambda t, y: y * y, [y0], [0, 2])[-1, 0]))
    assert_allclose(exploding(0.25), 4, 1e-5)
    with pytest.raises(RuntimeError, match="failed"):
        exploding(1.0)


@each_solver
@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
def test_side_effects_are_kept(solver):
    times = []

    def f(k):
        return solver(lambda t, y: (times.append(t), -k * y)[1], [1.0], [0.0, 1.0])[-1, 0]

    f(0.5)
    once, compiled = times.copy(), ad.jit(ad.grad(f))
    for _ in range(3):
        times.clear()
        compiled(0.5)
        assert_array_equal(times, once)


def _unpacked(result):
    first, _ = result.y
    return first[-1]


def _decay(read):
    return lambda k, end: read(solve_ivp(lambda t, y: -k * y, (0, end), [1.0, 2.0], rtol=1e-7, atol=1e-9))


@pytest.mark.parametrize(
    "read",
    [
        lambda r: r.y[0, -1],
        lambda r: r.y[:, -1].sum() / 3,
        lambda r: r.y[0][-1] * r.t[-1] / r["t"][-1],
        lambda r: r.y.T[-1][0] if r.success else 0.0,
        lambda r: r.y[..., -1][0],
        _unpacked,
    ],
)
@pytest.mark.filterwarnings("error")
def test_the_last_step_needs_no_t_eval(read):
    compiled = ad.jit(ad.grad(_decay(read), (0, 1)))
    for k, end in [(0.5, 1.0), (2.0, 3.0), (1.0, 0.1)]:
        assert_allclose(compiled(k, end), -np.exp(-k * end) * np.array([end, k]), 1e-5)
    assert "1 recording" in compiled.report()


@pytest.mark.parametrize(
    "read",
    [
        lambda r: r.y[0, -2],
        lambda r: np.sum(r.y),
        lambda r: (2 * r.y).max(),
        lambda r: r.y[0, -1] * len(r.t),
        lambda r: r.y[0, -1] * r.y.shape[1],
        lambda r: r.y,
        lambda r: r["y"][-1],
    ],
)
@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
def test_the_other_steps_are_there_too(read):
    compiled = ad.jit(_decay(read))
    for k in (0.5, 2.0):
        assert_allclose(compiled(k, 2.0), _decay(read)(k, 2.0))
