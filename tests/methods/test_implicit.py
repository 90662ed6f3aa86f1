"""`fixed_point` and `root`, against closed forms and against the same solution written explicitly."""

import itertools
import math
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import autodiff as ad
import autodiff.numpy as anp


def bisection(residual, guess, *params):
    low, high = 0.0, 4.0
    for _ in range(50):
        middle = (low + high) / 2
        value = residual(middle, *params)
        assert isinstance(value, float)
        low, high = (middle, high) if value < 0 else (low, middle)
    return low


def newton(residual, x, *params):
    for _ in range(25):
        x = x - residual(x, *params) / ad.jacobian(residual)(x, *params)
    return x


def square(x, a):
    return x * x - a


@ad.custom_gradient
def custom_square(x):
    twice = 2 * x
    return x * x, lambda g: g * twice


def written(x, a):
    out = anp.zeros(2)
    out[0] = a
    out[1] = x[1] - x[0]
    out[0] -= x[0] * x[1]
    return out


SQUARE_ROOTS = {
    "iteration": lambda a: ad.fixed_point(lambda x, a: (x + a / x) / 2, 1.0, a),
    "iteration, closure": lambda a: ad.fixed_point(lambda x: (x + a / x) / 2, 1.0),
    "tracked guess": lambda a: ad.fixed_point(lambda x: (x + a / x) / 2, a),
    "default": lambda a: ad.root(square, 1.0, a),
    "closure": lambda a: ad.root(lambda x, b: x * x - b * np.exp(np.log(a) / 2), 1, a**0.5),
    "bisection": lambda a: ad.root(square, 1.0, a, solver=bisection),
    "bisection, closure": lambda a: ad.root(lambda x: x * x - a, 1.0, solver=bisection),
    "newton": lambda a: ad.root(square, 1.0, a, solver=newton),
    "result": lambda a: ad.root(square, 1.0, a, solver=lambda f, x, a: optimize.root(f, x, (a,), tol=1e-13)),
    "containers": lambda a: ad.root(
        lambda s, p: (s["u"] * s["v"][0] - p["a"], s["v"] - s["u"]) if p["mode"] == "on" else None,
        {"u": 1.0, "v": np.ones(2)},
        {"a": a, "mode": "on"},
    )["v"][1],
    "writes": lambda a: ad.root(written, np.ones(2), a)[1],
    "where": lambda a: ad.root(lambda x: np.where(x > 1.1, x * x, 1.1 * x) - a, 1.0),
    "custom gradient": lambda a: ad.root(lambda x: custom_square(x) - a, 1.0),
    "minimum": lambda a: ad.root(ad.grad(lambda x, a: x**3 / 3 - a * x), 1.0, a),
    "nested": lambda a: ad.root(lambda y: ad.fixed_point(lambda x: (x + y * y / x) / 2, 1.0) * y - a, 1.0),
}
MODES = {"r": ad.grad, "f": lambda f: lambda a: ad.jvp(f, a)[1]}


@pytest.mark.parametrize("name", SQUARE_ROOTS)
def test_three_orders_in_every_mode(name):
    for order, factor in enumerate([1, 1 / 2, -1 / 4, 3 / 8]):
        for modes in itertools.product("rf", repeat=order) if order < 3 else ["rfr"]:
            f = SQUARE_ROOTS[name]
            for mode in modes:
                f = MODES[mode](f)
            assert_allclose(f(2.0), factor * 2.0 ** (0.5 - order), rtol=1e-10, err_msg=str(modes))


@pytest.mark.parametrize("name", SQUARE_ROOTS)
def test_vmap(name):
    f, a = SQUARE_ROOTS[name], np.array([2.0, 3.0])
    assert_allclose(ad.vmap(f)(a), a**0.5, rtol=1e-10)
    assert_allclose(ad.vmap(ad.grad(f))(a), 0.5 * a**-0.5, rtol=1e-10)
    assert_allclose(ad.hessian(lambda a: ad.vmap(f)(a).sum())(a), np.diag(-0.25 * a**-1.5), rtol=1e-10)


@pytest.mark.parametrize("name", SQUARE_ROOTS)
@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
def test_jit_solves_again(name):
    f = SQUARE_ROOTS[name]
    value, inside, outside = ad.jit(f), ad.jit(ad.grad(f)), ad.grad(ad.jit(f))
    for a in (2.0, 3.0, 5.0):
        assert_allclose([value(a), inside(a), outside(a)], [a**0.5, 0.5 * a**-0.5, 0.5 * a**-0.5], rtol=1e-10)


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
def test_jit_compiles_around_a_solve_and_keeps_to_branches():
    smooth = ad.jit(ad.grad(SQUARE_ROOTS["iteration, closure"]))
    branching = ad.jit(lambda a: ad.root(lambda x: 1.5 * x - a if x < 1.5 else x * x - a, 1.0))
    for a in (4.0, 9.0, 16.0):
        assert_allclose([smooth(a), branching(a)], [0.5 * a**-0.5, a**0.5])
    assert "1 recording\n" in smooth.report() and "eager" not in smooth.report()


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
def test_a_shape_that_depends_on_the_state():
    def f(a):
        return ad.fixed_point(lambda x: a + len(x[x > 0.5]) * x / 4, np.zeros(2))[0]

    compiled = ad.jit(f)
    assert_allclose([compiled(0.25), compiled(1.0)], [0.25, 2.0])
    with pytest.raises(TypeError, match="among the parameters"):
        ad.vmap(f)(np.ones(2))


def test_a_step_that_writes_to_its_state():
    def f(a):
        def step(x):
            x *= 0.5
            x += a
            return x

        return ad.fixed_point(step, np.zeros(2)).sum()

    assert_allclose(ad.vmap(ad.value_and_grad(f))(np.array([1.0, 3.0])), [[4, 12], [4, 4]])


def test_variables_and_a_pullback_that_is_differentiated_later():
    w = ad.Variable(4.0)
    with ad.GradientTape() as outer:
        with ad.GradientTape() as inner:
            x = ad.root(lambda x, v: x**4 - w * v, 1.0, w)
        slope = inner.gradient(x, w)
    w.assign(9.0)
    assert_allclose([ad.stop_gradient(slope), outer.gradient(slope, w)], [1 / 4, -1 / 32])
    _, pullback = ad.make_vjp(SQUARE_ROOTS["default"])(4.0)
    assert_allclose(ad.grad(lambda g: pullback(g * g))(3.0), 1.5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
@pytest.mark.parametrize("n", [3, 510])
def test_linear_system(dtype, n):
    n = n // 2 + 1 if np.dtype(dtype).kind == "c" else n
    random = np.random.default_rng(0)
    a, b = (random.normal(size=(*shape, 2)) @ [1, 1j] for shape in [(n, n), (n,)])
    a, b = ((x if np.dtype(dtype).kind == "c" else x.real).astype(dtype) for x in (a / (4 * n**0.5), b))
    eye, atol = np.eye(n, dtype=dtype), max(1e-10, 300 * np.finfo(dtype).eps)
    exact = ad.grad(lambda b: np.sum(np.abs(np.linalg.solve(eye - a, b)) ** 2))(b)
    for solve in (
        lambda b: ad.fixed_point(lambda y: a @ y + b, np.zeros(n, dtype)),
        lambda b: ad.root(lambda y: a @ y + b - y, np.zeros(n, dtype)),
    ):
        x, tangent = ad.jvp(solve, b, b)
        assert x.dtype == tangent.dtype == dtype
        assert_allclose([x, tangent], [np.linalg.solve(eye - a, b)] * 2, atol=atol, rtol=0)
        assert_allclose(
            ad.grad(lambda b, f=solve: np.sum(np.abs(f(b)) ** 2))(b), exact, atol=3 * atol, rtol=0
        )


def test_a_step_that_is_not_holomorphic():
    gradient = ad.grad(lambda c: abs(ad.fixed_point(lambda z: np.conj(z) / 2 + c, 0.0)) ** 2)(1 + 3j)
    assert_allclose(gradient, 8 + 8j / 3)  # z = 2 Re c + 2/3 i Im c


def test_large_state_with_cotangents_of_any_size():
    n = 100_000
    p, g = np.random.default_rng(0).uniform(1, 2, (2, n))
    symbol = 1 - 0.5 * np.exp(-2j * np.pi * np.arange(n) / n)
    _, pullback = ad.make_vjp(lambda p: ad.fixed_point(lambda x: np.roll(x, 1) / 2 + p, np.zeros(n)))(p)
    for size in (1e-200, 1e200):
        assert_allclose(
            pullback(size * g) / size, np.fft.ifft(np.fft.fft(g) / symbol.conj()).real, rtol=1e-10
        )


@pytest.mark.parametrize("mode", MODES)
def test_a_fine_grid_on_which_products_alone_stall(mode):
    n = 5000
    shape = np.arange(1, n + 1) * np.arange(n, 0, -1) / 2  # its second difference is -1
    weights = np.linspace(1, 2, n)  # these spoil the symmetry

    def mean(load):
        def residual(u, load):
            return weights * (np.diff(np.pad(u, 1), 2) + load)

        return ad.root(residual, np.zeros(n), load, solver=lambda f, u, load: load * shape).mean()

    assert_allclose(MODES[mode](mean)(3.0), shape.mean(), rtol=1e-8)


def test_a_fine_grid_with_a_free_constant_is_singular():
    def first(p):
        def residual(u):
            return np.diff(np.pad(u - p, 1, "edge"), 2)

        return ad.root(residual, np.ones(5000))[0]

    with pytest.raises(ad.SingularJacobianError, match="condition number"):
        ad.grad(first)(np.zeros(5000))


def test_a_solver_that_stops_a_little_short_is_finished():
    def f(a, **options):
        return ad.root(square, 1.0, a, solver=lambda f, x, a: a**0.5 + 3e-5, **options)

    assert_allclose(ad.value_and_grad(f)(4.0), [2, 0.25], rtol=1e-14)
    with pytest.raises(ad.ConvergenceError):
        f(4.0, tolerance=1e-6)


def test_large_state_at_second_order():
    p = np.linspace(1, 3, 5000)
    product = ad.hvp(lambda p: ad.root(square, np.ones(5000), p).sum(), p, p)
    assert_allclose(product, -0.25 * p**-0.5, rtol=1e-9)


@pytest.mark.parametrize("rate", [0.0, 0.5, 0.999, -0.999])
@pytest.mark.parametrize(
    ("guess", "p"), [(0.0, 0.7), (1.0, 0.0), (0.0, 1e-20), (1e12, 0.3), (0.7 + 1e-8, 0.7)]
)
def test_stopping_rule(rate, guess, p):
    x, slope = ad.value_and_grad(lambda p: ad.fixed_point(lambda x: rate * x + (1 - rate) * p, guess))(p)
    assert_allclose([x, slope], [p, 1], rtol=1e-10, atol=0 if p else 1e-15)


def test_memory_does_not_grow_with_the_iterations():
    def peak(rate):
        tracemalloc.start()
        ad.grad(lambda p: ad.fixed_point(lambda x: rate * x + p, np.zeros(50)).sum())(np.ones(50))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(0.998)  # loads the modules that either needs
    assert peak(0.998) < 1.5 * peak(0.5)


@pytest.mark.parametrize(
    "step", [lambda x: 2 * x + 1, lambda x: 1 - x, lambda x: np.log(x - 5), lambda x: 3.9 * x * (1 - x)]
)
def test_iteration_that_does_not_converge(step):
    with pytest.raises(ad.ConvergenceError, match="did not converge"):
        ad.fixed_point(step, 0.3, max_iterations=3000)


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
@pytest.mark.parametrize("n", [1, 600])
def test_no_root_at_any_scale(scale, n):
    with pytest.raises(ad.ConvergenceError, match="not a root"):
        ad.root(lambda x: scale * (x * x + 1), np.ones(n), max_iterations=20)
    with pytest.raises(ad.ConvergenceError, match="not a root"):
        ad.root(lambda x: scale * (x * x - 2), np.ones(n), solver=lambda f, x: 1.414 * x)
    assert_allclose(ad.root(lambda x: scale * (x * x - 2), np.ones(n)), 2**0.5, rtol=1e-12)


@pytest.mark.parametrize("residual", [lambda x: 1 / (x - 1.3), lambda x: x - 2 if x < 1.3 else x + 9])
def test_a_pole_or_a_jump_is_no_root(residual):
    with pytest.raises(ad.ConvergenceError, match="not a root"):
        ad.root(residual, 1.0, solver=bisection)


@pytest.mark.parametrize("build", [list, np.array])
def test_a_step_that_builds_its_result_from_scalars(build):
    def f(a):
        return ad.fixed_point(lambda x: build([a, (x / 2)[1] + x[0]]), np.zeros(2))[1]

    assert_allclose(ad.value_and_grad(f)(3.0), [6, 2])


def test_equations_that_contradict_each_other():
    with pytest.raises(ad.ConvergenceError):
        ad.root(lambda x: x.sum() - np.array([1, 1.000001]), np.ones(2))


@pytest.mark.parametrize("a", [1e-40, 1e-20, 1e20])
def test_a_root_far_from_the_scale_of_the_guess(a):
    assert_allclose(ad.value_and_grad(SQUARE_ROOTS["default"])(a), [a**0.5, 0.5 * a**-0.5], rtol=1e-10)


MULTIPLE = [
    (square, 0.0),
    (lambda x, p: x**3 - p, 0.0),
    (lambda x, p: x * x - 2 * x + 1 - p, 1.0),
    (lambda x, p: np.cos(x) - 1 + p, 0.0),
]


@pytest.mark.parametrize(("residual", "at"), MULTIPLE)
@pytest.mark.parametrize("mode", MODES)
def test_multiple_root(residual, at, mode):
    for solver in (None, lambda *_: at, lambda *_: at + 1e-8):
        with pytest.raises(ad.SingularJacobianError, match="singular"):
            MODES[mode](lambda p, s=solver: ad.root(residual, at + 0.5, p, solver=s))(0.0)


@pytest.mark.parametrize("n", [3, 5000])
def test_singular_systems(n):
    p = np.arange(float(n))
    with pytest.raises(ad.SingularJacobianError):
        ad.grad(lambda p: ad.root(square, np.ones(n), p, solver=lambda f, x, p: (p + 1e-16) ** 0.5).sum())(p)
    with pytest.raises(ad.SingularJacobianError):
        ad.grad(lambda p: ad.fixed_point(lambda x: x.mean() + p - p.mean(), np.zeros(n))[0])(p)


@pytest.mark.parametrize("n", [4, 5000])
@pytest.mark.parametrize("scaled", ["rows", "columns"])
def test_bad_scaling_is_not_singularity(n, scaled):
    units = 10.0 ** np.random.default_rng(0).uniform(-12, 12, n)
    rows, columns = (units, 1.0) if scaled == "rows" else (1.0, units)

    def total(p):
        def residual(x):
            return rows * ((x * columns) ** 2 + np.roll(x * columns, 1) / 2 - p)

        return np.sum(columns * ad.root(residual, np.ones(n), solver=lambda *_: np.ones(n) / columns))

    assert_allclose(ad.grad(total)(np.full(n, 1.5)), 1 / 2.5, rtol=1e-9)


def test_conventions_are_those_of_the_first_run():
    def f(p):
        return ad.root(lambda x: x - np.abs(p + 0 * x), 0.0)

    with ad.conventions(abs_at_zero=1.0):
        _, pullback = ad.make_vjp(f)(0.0)
    assert pullback(1.0) == 1.0


def test_a_residual_that_cannot_be_tracked():
    assert_allclose(ad.grad(lambda a: a * ad.root(lambda x: math.exp(x) - 2, 0.0))(1.0), math.log(2))
    assert_allclose(ad.grad(ad.adapt(lambda a: ad.root(lambda x: math.exp(x) - a, 0.0)))(2.0), 0.5)
    with pytest.raises(ad.LostDerivativeError):
        ad.grad(lambda a: ad.root(lambda x: math.exp(x) - a, 0.0))(2.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ad.fixed_point(lambda x: x * np.ones(2), 1.0), "shape"),
        (lambda: ad.fixed_point(lambda x: (x[0],), (1.0, 2.0)), "structure"),
        (lambda: ad.fixed_point(lambda x: None, 1.0), "None"),
        (lambda: ad.root(lambda x: x[:2], np.ones(3)), "as many equations"),
        (lambda: ad.root(np.sin, np.ones(3), solver=lambda f, x: x[:2]), "solver has shape"),
        (lambda: ad.root(np.sin, "one"), "numbers"),
        (lambda: ad.root(np.sin, []), "no number"),
        (lambda: ad.root(np.sin, 1.0, tolerance=-1), "tolerance"),
        (lambda: ad.fixed_point(np.cos, 1.0, max_iterations=0), "max_iterations"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("size", [1, 6, 70])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("as_root", [False, True], ids=["fixed point", "root"])
@pytest.mark.filterwarnings("error")
def test_a_replay_solves_without_the_users_function(size, dtype, as_root, monkeypatch):
    a = (np.random.default_rng(0).normal(size=(size, size)) / (4 * size**0.5)).astype(dtype)

    def f(b, scale):
        if as_root:
            return ad.root(lambda x: scale * (a @ x) + b - x, np.zeros(size, dtype)).sum()
        return ad.fixed_point(lambda x: scale * (a @ x) + b, np.zeros(size, dtype)).sum()

    compiled, b = ad.jit(ad.value_and_grad(f)), np.ones(size, dtype)
    compiled(b, 1.0)
    monkeypatch.delattr("autodiff.methods.implicit.problem.Problem._run")
    for scale in (0.5, 1.5):
        weights = np.linalg.solve(np.eye(size) - scale * a.T, np.ones(size))
        value, gradient = compiled(2 * b, scale)
        assert_allclose([value, *gradient], [2 * weights.sum(), *weights], 1e3 * np.finfo(dtype).eps ** 0.8)


def test_a_replay_fails_as_an_eager_call_does():
    growing = ad.jit(lambda k: ad.fixed_point(lambda x: k * x + 1, 0.0))
    assert_allclose([growing(0.5), growing(0.75)], [2, 4])
    with pytest.raises(ad.ConvergenceError, match="diverged"):
        growing(2.0)
    slope = ad.jit(ad.grad(lambda p: ad.root(lambda x: x * x - p, 1.0)))
    assert_allclose([slope(4.0), slope(9.0)], [1 / 4, 1 / 6])
    with pytest.raises(ad.SingularJacobianError):
        slope(0.0)


@pytest.mark.parametrize("as_root", [False, True], ids=["fixed point", "root"])
@pytest.mark.filterwarnings("error")
def test_a_function_that_branches_is_compiled_too(as_root):
    def f(a):
        def step(x):
            return a + (0.5 * x if x < 1 else 0.25 * x + 0.25)

        return ad.root(lambda x: step(x) - x, 0.0) if as_root else ad.fixed_point(step, 0.0)

    compiled = ad.jit(ad.value_and_grad(f))
    for a in (0.2, 0.3, 2.0, 3.0, 0.1):
        assert_allclose(compiled(a), (2 * a, 2) if a < 0.5 else ((4 * a + 1) / 3, 4 / 3), 1e-10)
    assert "2 recordings" in compiled.report()


@pytest.mark.parametrize("size", [1, 3])
def test_a_compiled_search_finds_the_root_that_scipy_finds_among_many(size, monkeypatch):
    rng = np.random.default_rng(size)
    mixing = rng.normal(size=(size, size))

    def residual(x, b):
        return np.sin(mixing @ x) + 0.1 * x**3 - b

    starts = rng.normal(size=(40, 2, size)) * 2
    answers = [(guess, b, optimize.root(residual, guess, (b,), tol=1e-13).x) for guess, b in starts]
    answers = [case for case in answers if np.abs(residual(case[2], case[1])).max() < 1e-12]
    compiled = ad.jit(lambda guess, b: ad.root(residual, guess, b))
    compiled(*answers[0][:2])
    monkeypatch.setattr(optimize, "root", None)
    assert len(answers) >= 10
    for guess, b, x in answers:
        assert_allclose(compiled(guess, b), x, 1e-9)
