"""Each form of a derivative from elsewhere passes if it is right, and fails if it is wrong."""

import collections

import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import autodiff as ad

X, Y = np.array([0.3, 0.7, 1.1]), np.array([0.5, -0.2, 0.9])
MANY = np.linspace(0.1, 1.3, 150)
A = np.arange(6.0).reshape(2, 3) - 2
C = A + 1j * A[::-1]
ROSEN = {"gradient": optimize.rosen_der}


def check(*args, **options):
    return ad.check_grads(*args, raise_on_failure=False, **options)


def curve(x):
    return A @ np.sin(x)


def sines(x):
    return np.sum(np.sin(x))


def rosen_hvp(v, x):
    return optimize.rosen_hess_prod(x, v)


def pair(x, y):
    return np.sum(x * y**2)


def only_matvec(x):
    return LinearOperator((x.size, x.size), matvec=lambda v: np.cos(x) * v, dtype=float)


# The function, its arguments, the form under test with its derivative, and the other options.
FORMS = {
    "vjp": (curve, [X], "vjp", lambda v, x: v @ A * np.cos(x), {}),
    "vjp of a scalar": (sines, [MANY], "vjp", lambda v, x: v * np.cos(x), {}),
    "complex vjp": (lambda z: C @ z, [X + 1j], "vjp", lambda v, z: C.conj().T @ v, {}),
    "jvp": (curve, [X], "jvp", lambda v, x: A @ (np.cos(x) * v), {}),
    "jvp of many": (np.sin, [MANY], "jvp", lambda v, x: np.cos(x) * v, {}),
    "jvp of a dict": (
        lambda p: sines(p["a"]) + sines(p["b"]),
        [{"a": MANY, "b": X}],
        "jvp",
        lambda v, p: np.cos(p["a"]) @ v["a"] + np.cos(p["b"]) @ v["b"],
        {},
    ),
    "hessian": (optimize.rosen, [X], "hessian", optimize.rosen_hess, ROSEN),
    "hessian of many": (optimize.rosen, [MANY], "hessian", optimize.rosen_hess, ROSEN),
    "hessian alone": (optimize.rosen, [X], "hessian", optimize.rosen_hess, {}),
    "sparse hessian alone": (sines, [MANY], "hessian", lambda x: sparse.diags_array(-np.sin(x)), {}),
    "flat hessian": (sines, [A], "hessian", lambda x: np.diag(-np.sin(x.ravel())), {"gradient": np.cos}),
    "hvp": (optimize.rosen, [X], "hvp", rosen_hvp, ROSEN),
    "hvp alone": (optimize.rosen, [MANY], "hvp", rosen_hvp, {}),
    "hvp with a vjp": (sines, [X], "hvp", lambda v, x: -np.sin(x) * v, {"vjp": lambda v, x: v * np.cos(x)}),
    "hvp with the value": (
        lambda x: (sines(x), np.cos(x)),
        [X],
        "hvp",
        lambda v, x: -np.sin(x) * v,
        {"gradient": True},
    ),
    "argnums": (
        lambda t, y: t * curve(y),
        [2.0, X],
        "gradient",
        lambda t, y: t * A * np.cos(y),
        {"argnums": 1},
    ),
    "argnums by name": (pair, [X, Y], "gradient", lambda x, y: 2 * x * y, {"argnums": "y"}),
    "several arguments": (pair, [X, Y], "gradient", lambda x, y: (2 * x * y, y**2), {"argnums": (1, 0)}),
    "several, unasked": (pair, [X, Y], "gradient", lambda x, y: (y**2, 2 * x * y), {}),
    "vjp of several": (pair, [X, Y], "vjp", lambda v, x, y: (v * y**2, 2 * v * x * y), {}),
    "jvp of several": (
        pair,
        [X, Y],
        "jvp",
        lambda v, x, y: v[0] @ y**2 + v[1] @ (2 * x * y),
        {"argnums": (0, 1)},
    ),
    "flat gradient": (sines, [A], "gradient", lambda x: np.cos(x).ravel(), {}),
    "flat for several": (pair, [X, Y], "gradient", lambda x, y: np.r_[y**2, 2 * x * y], {"argnums": (0, 1)}),
    "flat Jacobian": (np.sin, [A], "gradient", lambda x: np.diag(np.cos(x).ravel()), {}),
    "sparse on a grid": (np.sin, [A], "gradient", lambda x: sparse.diags(np.cos(x).ravel()), {}),
    "sparse for a list": (np.sin, [list(X)], "gradient", lambda x: sparse.diags_array(np.cos(x)), {}),
    "complex sparse": (lambda z: C @ z, [X + 1j], "gradient", lambda z: sparse.csr_array(C), {}),
    "operator": (curve, [X], "gradient", lambda x: aslinearoperator(A * np.cos(x)), {}),
    "operator with no adjoint": (np.sin, [MANY], "gradient", only_matvec, {}),
}


@pytest.mark.parametrize("name", FORMS)
def test_right_passes_and_wrong_fails(name):
    f, args, form, derivative, options = FORMS[name]

    def wrong(*args):
        right = derivative(*args)
        return (right[0], 1.001 * right[1]) if isinstance(right, tuple) else 1.001 * right

    report = ad.check_grads(f, *args, **options, **{form: derivative})
    assert f"given {form}: pass" in str(report)
    assert f"given {form}: fail" in str(check(f, *args, **options, **{form: wrong}))


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.001, "fail")])
def test_a_function_that_returns_its_gradient_has_its_calls_counted(factor, verdict):
    calls = []

    def f(x):
        calls.append(None)
        return sines(x), factor * np.cos(x)

    report = check(f, X, gradient=True)
    assert (report.verdict, report.calls) == (verdict, len(calls))


def test_argnums_limits_the_engine_too():
    def f(x, y):
        return np.sin(x) * ad.stop_gradient(y)

    assert [check(f, 1.0, 2.0, argnums=k).verdict for k in (0, 1)] == ["pass", "fail"]


@pytest.mark.parametrize(("adjoint", "verdict"), [(A[:, :2].T, "pass"), (A[:, :2], "fail")])
def test_the_dot_product_test(adjoint, verdict):
    def f(x):
        return A[:, :2] @ x

    operator = LinearOperator((2, 2), matvec=f, rmatvec=lambda u: adjoint @ u)
    for forms in (
        {"jvp": lambda v, x: f(v), "vjp": lambda v, x: adjoint @ v},
        {"gradient": lambda x: operator},
    ):
        (finding,) = [each for each in check(f, X[:2], **forms).findings if "dot-product" in each.check]
        assert finding.verdict == verdict


def test_a_hessian_with_the_right_quadratic_form_must_be_symmetric():
    skew = np.triu(np.ones((3, 3)), 1) - np.tril(np.ones((3, 3)), -1)
    assert check(optimize.rosen, X, hessian=lambda x: optimize.rosen_hess(x) + skew).verdict == "fail"


@pytest.mark.parametrize("size", [10, 100, 30_000])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_wrong_rows_and_columns_of_a_sparse_jacobian(size, dtype):
    class NeverDense(sparse.csr_array):
        toarray = todense = None

    def f(x):
        return x[1:] * np.sin(x[:-1])

    def jacobian(x, error=0.0):
        upper = np.sin(x[:-1]) * (1 + error * np.isin(np.arange(size - 1), [2, 7]))
        diagonals = [x[1:] * np.cos(x[:-1]), upper]
        return NeverDense(sparse.diags_array(diagonals, offsets=[0, 1], shape=(size - 1, size), dtype=dtype))

    x = np.linspace(0.5, 1.2, size, dtype=dtype)
    assert check(f, x, gradient=jacobian).verdict == "pass"
    report = check(f, x, gradient=lambda x: jacobian(x, 0.1))
    assert (report.verdict, report.rows, report.columns) == ("fail", (2, 7), (3, 8))
    assert "Wrong rows: out[2], out[7]\n      Wrong columns: x[3], x[8]" in str(report)


@pytest.mark.parametrize("size", [2, 5, 200])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_minimum_does_not_excuse_a_gradient_of_zero(size, dtype):
    x = np.ones(size, dtype)
    right, wrong = (check(optimize.rosen, x, gradient=g) for g in (optimize.rosen_der, np.zeros_like))
    assert (right.verdict, wrong.verdict) == ("pass", "fail")
    assert "nearby" in str(right)
    assert "nearby" in str(wrong)


def test_a_term_that_vanishes_at_the_point_is_missed():
    def f(y):
        return np.array([y[0] + y[1] * y[2], y[1] ** 2 - y[0]])

    assert check(f, np.array([1.0, 0, 0]), gradient=lambda y: [[1, y[2], y[1]], [-1, 0, 0]]).columns == (1,)
    for options in ({}, {"gradient": np.cos}):
        assert check(np.sin, 0.0, hessian=lambda x: 0.0, **options).verdict == "fail"
        assert check(np.sin, 0.0, hessian=lambda x: -np.sin(x), **options).verdict == "pass"


def test_a_gradient_for_the_point_alone_is_not_held_to_other_points():
    x = np.array([0.0, 1.0])
    assert check(lambda x: x @ x, x, gradient=lambda _: 2 * x).verdict == "pass"


@pytest.mark.parametrize("form", ["vjp", "jvp", "hvp", "hessian"])
@pytest.mark.parametrize("options", [{}, {"gradient": np.cos}])
def test_a_product_of_the_wrong_shape(form, options):
    with pytest.raises(ad.GradientCheckError, match=r"wrong shape: \(4,\)"):
        ad.check_grads(sines, X, **options, **{form: lambda *_: np.ones(4)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gradient": np.cos, "order": 2}, "order=2 contradicts gradient="),
        ({"hvp": rosen_hvp, "order": 1}, "order=1 contradicts hvp="),
        ({"jvp": rosen_hvp, "modes": "reverse"}, "jvp= is forward mode, which modes="),
        ({"vjp": True}, "vjp= takes a function"),
        ({"gradient": True}, r"must return \(value, gradient\)"),
        ({"hessian": np.diag}, "returns one real number"),
        ({"argnums": 1}, "out of range"),
        ({"argnums": (0, 0)}, "none of them twice"),
    ],
)
def test_options_that_contradict(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ad.check_grads(np.sin, X, **options)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_tensors_reach_every_function_as_they_were_given(library, dtype):
    xp, seen = pytest.importorskip(library), set()

    def seeing(function):
        return lambda *args: seen.update((type(a), a.dtype) for a in args) or function(*args)

    forms = {"vjp": lambda v, x: v * xp.cos(x), "jvp": lambda v, x: v * xp.cos(x)}
    x = xp.asarray(X.astype(dtype))
    ad.check_grads(seeing(xp.sin), x, **{name: seeing(form) for name, form in forms.items()})
    assert seen == {(type(x), x.dtype)}
    assert check(xp.sin, x, vjp=lambda v, x: 1.1 * v * xp.cos(x)).verdict == "fail"


def test_a_pytorch_point_is_left_untouched():
    torch = pytest.importorskip("torch")

    def f(x, y):
        value = (x * y).sin().sum()
        value.backward()
        return value, x.grad

    x, y = torch.nn.Parameter(torch.tensor(X)), torch.tensor(Y, requires_grad=True)
    assert check(f, x, y, gradient=True).verdict == "pass"
    assert x.grad is y.grad is None
    assert "gradient= or vjp=" in str(check(torch.sin, x))
    with pytest.raises(TypeError, match="too coarse"):
        check(torch.sin, x.bfloat16(), gradient=torch.cos)


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
def test_a_flat_gradient_cannot_stand_for_a_dict(kind):
    point = kind(b=np.array([1.0, 2.0]), a=np.array([3.0, 4.0]))
    loss, flat = lambda p: np.sum(p["a"] * p["b"]), lambda p: np.concatenate([p["a"], p["b"]])
    report = ad.check_grads(loss, point, gradient=flat, raise_on_failure=False)
    assert report.verdict == "fail" and "structure" in str(report)


def test_the_slopes_of_single_elements_are_told_from_a_jacobian():
    with pytest.raises(ad.GradientCheckError, match="check the function's sum"):
        ad.check_grads(np.sin, np.ones(3), gradient=np.cos)
