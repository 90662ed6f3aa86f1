"""One small use of each feature, with its closed form. Each returns what it got and what is right."""

import gc
from contextlib import suppress

import numpy as np
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.core.progenitor import active
from autodiff.core.semantics import may_differ
from autodiff.transforms.monitoring import monitor

WORKLOADS = {}


def workload(function):
    WORKLOADS[function.__name__] = function
    return function


def check(name, a=0.7):
    got, expected = WORKLOADS[name](a)
    assert isinstance(got, (float, np.ndarray)), f"{name} gave a {type(got).__name__}"
    assert_allclose(got, expected, rtol=1e-9, err_msg=name)


def assert_thread_at_rest():
    assert not active()
    assert not may_differ()
    assert monitor.get() is None


def assert_at_rest():
    """For when no other thread is at work: one that is compiling pauses the collector for all."""
    assert_thread_at_rest()
    assert gc.isenabled()


def points(a, size=3):
    return a + np.arange(size) / size


def wave(x):
    return np.sum(np.sin(x) * x)


def slope(x):
    return np.cos(x) * x + np.sin(x)


def curvature(x):
    return 2 * np.cos(x) - x * np.sin(x)


@workload
def grad_scalar(a):
    return ad.grad(lambda x: a * x * x)(a), 2 * a * a


@workload
def grad_array(a):
    return ad.grad(wave)(points(a)), slope(points(a))


@workload
def scalar_loop(a):
    def power(x):
        y = x
        for _ in range(5):
            y = y * x
        return y

    return ad.grad(power)(a), 6 * a**5


@workload
def nested(a):
    return ad.grad(lambda x: x * ad.grad(lambda y: x * y * y + y)(2.0))(a), 8 * a + 1


@workload
def jvp(a):
    return ad.jvp(wave, points(a))[1], slope(points(a)).sum()


@workload
def hessian(a):
    return ad.hessian(wave)(points(a)), np.diag(curvature(points(a)))


@workload
def vmap(a):
    return ad.vmap(ad.grad(wave))(points(a)), slope(points(a))


@workload
def taylor(a):
    return np.array(ad.taylor(np.exp, a, 2)), np.exp(a) / np.array([1, 1, 2])


@workload
def writes(a):
    def f(x):
        y = 1.0 * x
        view = y[1:]
        view *= 3
        return np.sum(y * y)

    return ad.grad(f)(points(a)), points(a) * [2, 18, 18]


@workload
def tape(a):
    w = ad.Variable(points(a))
    with ad.GradientTape() as recorder:
        with recorder.stop_recording():
            scale = 2 * w
        loss = np.sum(scale * w)
    return w.assign_sub(recorder.gradient(loss, w)).value, -points(a)


@workload
def stop_recording(a):
    def f(x):
        with ad.stop_recording():
            scale = 2 * x
        return scale * x

    return ad.grad(f)(a), 2 * a


@workload
def custom_gradient(a):
    double = ad.custom_gradient(lambda x: (x, lambda g: 2 * g))
    return ad.grad(lambda x: double(x) * a)(a), 2 * a


@workload
def checkpoint(a):
    got = ad.grad(lambda x: ad.checkpoint(lambda y: wave(y) + x[0])(x))(points(a))
    return got, slope(points(a)) + np.eye(3)[0]


@workload
def checkpointed_loop(a):
    return ad.grad(lambda x: ad.checkpointed_loop(lambda y, i: x * y, 1.0, 3, 2))(a), 3 * a * a


@workload
def conventions(a):
    with ad.conventions(abs_at_zero=a / 20):
        return ad.grad(np.abs)(0.0), a / 20


@workload
def override(a):
    with ad.extend.override(np.floor, lambda out, x: a):
        with ad.extend.override(np.ceil, vjp=lambda g, out, x: (a * g,)):
            return ad.grad(lambda x: np.floor(x) + np.ceil(x))(1.5), 2 * a


@workload
def detect_anomaly(a):
    with ad.detect_anomaly():
        return ad.grad(np.sin)(a), np.cos(a)


@workload
def caught_exception(a):
    def fail(y):
        raise ValueError(y * y)

    def f(x):
        with suppress(ValueError):
            ad.grad(fail)(x)
        return x * x

    with suppress(ValueError):
        ad.grad(fail)(a)
    return ad.grad(f)(a), 2 * a


_compiled = ad.jit(ad.grad(wave))
_compiled_wave = ad.jit(wave)
_branching = ad.jit(ad.grad(lambda x: x**2 if x > 1 else -3 * x))


@workload
def jit(a):
    return _compiled(points(a)), slope(points(a))


@workload
def jit_branch(a):
    return _branching(a), 2 * a if a > 1 else -3


@workload
def grad_of_jit(a):
    return ad.grad(_compiled_wave)(points(a)), slope(points(a))


@workload
def fresh_jit(a):
    f = ad.jit(lambda x: a * x)
    return f(a) + f(2 * a), 3 * a * a


@workload
def optimizer(a):
    w = ad.Variable(a)
    ad.training.Adam(0.1, epsilon=0.0).apply_gradients(ad.implicit_grad(lambda: w * w)())
    return w.value, a - 0.1


@workload
def fixed_point(a):
    return ad.grad(lambda p: ad.fixed_point(lambda x, p: p * p + 0.01 * x, 0.0, p))(a), 2 * a / 0.99


@workload
def late_functions(a):
    got = ad.grad(lambda x: np.median(x) + np.trapezoid(x) + np.polyval(x, 2.0))(points(a))
    return got, [4.5, 4, 1.5]


@workload
def special(a):
    from scipy.special import erf

    return ad.grad(erf)(a), 2 / np.sqrt(np.pi) * np.exp(-a * a)


@workload
def lazy_matrix(a):
    return ad.Hessian(wave, points(a)).diagonal(), curvature(points(a))


@workload
def sparse(a):
    return ad.sparse_jacobian(np.sin)(points(a)).toarray(), np.diag(np.cos(points(a)))


@workload
def adapt(a):
    import math

    return ad.grad(ad.adapt(lambda x: math.exp(x)))(a), np.exp(a)
