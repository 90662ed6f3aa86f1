"""Conventions hold in every engine, stay on their thread, and match the libraries that the presets name."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from tests.engines import ENGINES

NAN, INF = np.nan, np.inf
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def scattered_maximum(x):
    out = x[:2] * 1.0
    np.maximum.at(out, [0, 0, 1, 1], x[2:])
    return out @ [1.0, 10.0]


def running(x):
    return np.maximum.accumulate(x) @ [1.0, 10.0, 100.0, 1000.0]


CHOICES = [
    ({"abs_at_zero": 1.0}, lambda x: np.sum(np.abs(x)), [0.0, -2.0], [1, -1]),
    ({"abs_at_zero": -0.5}, lambda x: abs(x[0]) * x[1] + x[0] * x[1], [0.0, 2.0], [1, 0]),
    ({"ties": "first"}, lambda x: np.maximum(x[0], x[1]), [1.0, 1.0], [1, 0]),
    ({"ties": "last"}, lambda x: np.minimum(x[0], x[1]), [1.0, 1.0], [0, 1]),
    ({"ties": "last"}, lambda x: np.fmin(x[0], x[1]), [1.0, 1.0], [0, 1]),
    ({"ties": "first"}, np.max, [[0.0, 5.0], [5.0, 5.0]], [[0, 1], [0, 0]]),
    ({"ties": "last"}, lambda x: np.sum(x.min(0)), [[1.0, 0.0], [1.0, 5.0]], [[0, 1], [1, 0]]),
    ({"ties": "last"}, np.nanmax, [2.0, 2.0, NAN], [0, 1, 0]),
    ({"ties": "last"}, np.max, [2.0, 2.0, 2.0, 1.0], [0, 0, 1, 0]),
    ({"ties": "first"}, running, [1.0, 3.0, 2.0, 3.0], [1, 1110, 0, 0]),
    ({"ties": "last"}, running, [1.0, 3.0, 2.0, 3.0], [1, 110, 0, 1000]),
    ({"ties": "first"}, scattered_maximum, [2.0, 0.0, 2.0, 1.0, 3.0, 3.0], [1, 0, 0, 0, 10, 0]),
    ({"ties": "last"}, scattered_maximum, [2.0, 0.0, 2.0, 1.0, 3.0, 3.0], [0, 0, 1, 0, 0, 10]),
    ({"ties": "first"}, lambda x: np.sum(np.clip(x, 0, 1)), [0.0, 1.0], [1, 1]),
    ({"clip_at_bound": 0}, lambda x: np.sum(np.clip(x, 0, 1)), [0.0, 0.5, 1.0], [0, 1, 0]),
    ({"clip_at_bound": 1}, lambda x: x[0].clip(x[1], 9) + np.maximum(x[0], 0), [0.0, 0.0], [1.5, 0]),
    ({"norm_at_zero": NAN}, np.linalg.norm, [0.0, 0.0], [NAN, NAN]),
    ({"norm_at_zero": NAN}, np.linalg.norm, [3.0, 4.0], [0.6, 0.8]),
    ({"strong_zero": False}, lambda x: np.sqrt(x) ** 2, 0.0, NAN),
    ({"strong_zero": False}, lambda x: np.sqrt(np.where(x > 0, x, 0.0)) + x, 4.0, 1.25),
    ({"strong_zero": False}, lambda x: np.sum(x ** np.arange(3.0)), 0.0, 1),
]


@pytest.mark.parametrize("engine", ENGINES, ids=repr)
@pytest.mark.parametrize(("choices", "f", "x", "expected"), CHOICES)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_choice_holds_in_every_engine(engine, choices, f, x, expected, dtype):
    with ad.conventions(**choices):
        gradient = engine.grad(f)(np.array(x, dtype)[()])
    assert_allclose(gradient, expected, rtol=1e-6)
    assert gradient.dtype == dtype


@pytest.mark.parametrize(("choices", "f", "x", "expected"), CHOICES)
def test_a_choice_holds_inside_and_outside_other_transforms(choices, f, x, expected):
    x = np.array(x)

    def within(x):
        with ad.conventions(**choices):
            return f(x)

    compiled, gradient = ad.jit(f), ad.jit(ad.grad(f))
    ad.grad(compiled)(x), gradient(x), gradient(x)
    with ad.conventions(**choices):
        found = [ad.grad(compiled)(x), gradient(x), gradient(x), ad.vmap(ad.grad(f))(np.stack([x, x]))[1]]
        pullback = ad.make_vjp(f)(x)[1]
    inner = ad.jit(within)
    for result in [*found, pullback(), ad.grad(within)(x), ad.grad(inner)(x), ad.grad(inner)(x)]:
        assert_allclose(result, expected)
    assert_array_equal(gradient(x), ad.grad(f)(x))


@pytest.mark.parametrize("f", [np.abs, ad.jit(np.abs)])
def test_an_operation_keeps_the_conventions_of_its_recording(f):
    f(0.0)
    pullback = ad.make_vjp(f)(0.0)[1]
    with ad.conventions(abs_at_zero=1):
        assert pullback() == 0


def test_blocks_nest_and_end_with_an_exception():
    f = ad.grad(lambda x: abs(x) + 10 * np.maximum(x, 0))
    with ad.conventions(abs_at_zero=1):
        with pytest.raises(KeyError), ad.conventions(ties="first"):
            assert f(0.0) == 11
            with ad.conventions("autodiff"):
                assert f(0.0) == 5
            raise KeyError
        assert f(0.0) == 6
    assert f(0.0) == 5


def test_a_thread_that_inherits_the_context_keeps_its_own():
    with ad.conventions(abs_at_zero=1), ThreadPoolExecutor(1) as pool:
        assert pool.submit(copy_context().run, ad.grad(np.abs), 0.0).result() == 0


def test_other_threads_and_tasks_keep_their_own():
    with ad.conventions(abs_at_zero=1), ThreadPoolExecutor(1) as pool:
        assert pool.submit(ad.grad(abs), 0.0).result() == 0

    async def slope(chosen):
        with ad.conventions(abs_at_zero=chosen):
            await asyncio.sleep(0)
            return ad.grad(abs)(0.0)

    async def both():
        return await asyncio.gather(slope(1), slope(-1))

    assert asyncio.run(both()) == [1, -1]


def test_work_given_to_an_executor_takes_them_along():
    with ad.conventions(abs_at_zero=1), ThreadPoolExecutor(2) as pool:
        loss = lambda w, batch: np.sum(np.abs(w) * batch)
        fitted = ad.training.fit(loss, np.zeros(1), [np.ones((4, 1))], ad.training.SGD(1.0), executor=pool)
    assert fitted.params[0] < 0


def test_the_complex_convention():
    f, z = lambda z: np.sum(np.abs(z) ** 2 * np.real(z)), np.array([1 + 2j])
    with ad.conventions(complex="conjugate"):
        assert_allclose(ad.grad(lambda z: np.abs(z) ** 2)(1 + 2j), 2 - 4j)
        assert_allclose(ad.jit(ad.grad(lambda z: np.abs(z) ** 2))(np.complex128(1 + 2j)), 2 - 4j)
        assert_allclose(ad.vjp(lambda z: z * z, 1 + 2j, 1j)[1], 1j * (2 + 4j))
        assert ad.check_grads(f, z).verdict == "pass"
        with ad.GradientTape() as tape:
            w = tape.watch(1 + 2j)
            loss = np.abs(w) ** 2
    assert_allclose(tape.gradient(loss, w), 2 - 4j)


SPECIAL = [
    (lambda x: np.sum(np.abs(x)), [0.0, 1.0]),
    (lambda x: np.maximum(x[0], x[1]), [1.0, 1.0]),
    (np.max, [1.0, 1.0]),
    (lambda x: np.sum(np.clip(x, 0, 1)), [1.0, 0.25]),
    (np.linalg.norm, [0.0, 0.0]),
    (np.std, [1.0, 1.0]),
    (lambda x: np.hypot(x[0], x[1]), [0.0, 0.0]),
    (lambda x: np.sum(np.floor(x) * x), [2.0, 0.1]),
    (lambda x: np.sum(np.copysign(1, x) + x), [0.0, 1.0]),
    (lambda x: np.sum(np.sqrt(x) ** 2), [0.0, 1.0]),
    (lambda x: np.sort(x)[1], [1.0, 0.0, 1.0]),
    (lambda x: np.partition(x.reshape(2, 2), 0, axis=0)[0, 1], [1.0, 2.0, 3.0, 2.0]),
    (np.median, [1.0, 0.0, 1.0]),
    (lambda x: np.nanquantile(x, 0.3), [1.0, 1.0, 5.0]),
    (lambda x: np.sum(np.interp(x, [-1, 0, 2], [1, 0, 1])), [0.0, 1.0]),
    (lambda x: np.angle(x[0] + 1j * x[1]), [-1.0, 0.0]),
    (lambda x: np.linalg.eigvalsh(np.diag(x))[-1], [1.0, 1.0]),
    (lambda x: np.linalg.norm(np.diag(x), "nuc"), [0.0, 1.0]),
    (running, [1.0, 3.0, 3.0, 2.0]),
    (scattered_maximum, [2.0, 0.0, 2.0, 1.0, 3.0, 4.0]),
]


@pytest.mark.parametrize("engine", ENGINES, ids=repr)
@pytest.mark.parametrize(("f", "x"), SPECIAL)
def test_strict_raises_at_a_special_point_and_nowhere_near(engine, f, x):
    nearby = np.array(x) + 0.125 * np.arange(1, len(x) + 1)
    with ad.conventions(strict=True):
        assert_allclose(engine.grad(f)(nearby), ad.numerical_gradient(f, nearby)[0], atol=1e-7)
        with pytest.raises(ad.ConventionError, match=r"test_conventions\.py|engines\.py"):
            engine.grad(f)(np.array(x))


@pytest.mark.parametrize(("f", "x"), SPECIAL)
def test_strict_raises_in_a_replay_and_in_a_batch(f, x):
    nearby, compiled = np.array(x) + 0.125 * np.arange(1, len(x) + 1), ad.jit(ad.grad(f))
    with ad.conventions(strict=True):
        compiled(nearby), compiled(nearby)
        with pytest.raises(ad.ConventionError):
            compiled(np.array(x))
        with pytest.raises(ad.ConventionError):
            ad.vmap(ad.grad(f))(np.stack([nearby, x]))


def test_strict_minds_only_what_would_decide():
    with ad.conventions(strict=True):
        assert_array_equal(ad.grad(lambda x: np.abs(x)[1])(np.array([0.0, -1.0])), [0, -1])
        assert_array_equal(ad.grad(np.median)(np.array([1.0, 3.0, 2.0, 1.0, 3.0])), [0, 0, 1, 0, 0])
        assert_array_equal(ad.grad(lambda y: np.interp(1.0, [0, 1, 2], y))(np.ones(3)), [0, 1, 0])
        assert ad.grad(lambda x: abs(x) ** 2)(0.0) == 0
        with pytest.raises(ad.ConventionError, match="absolute is at a kink"):
            ad.grad(ad.grad(lambda x: abs(x) ** 2))(0.0)
        with pytest.raises(ad.ConventionError, match="imaginary part"):
            ad.grad(np.abs)(3 + 4j)
        with ad.conventions(complex="ascent"):
            assert_allclose(ad.grad(np.abs)(3 + 4j), 0.6 + 0.8j)


@pytest.mark.parametrize(
    ("args", "choices"),
    [
        (("tensorflow",), {}),
        ((), {"tie": "first"}),
        ((), {"ties": "middle"}),
        ((), {"abs_at_zero": 2}),
        ((), {"abs_at_zero": NAN}),
        ((), {"strong_zero": "yes"}),
        ((), {"norm_at_zero": 1}),
        ((), {"complex": None}),
    ],
)
def test_an_unknown_convention_is_an_error(args, choices):
    with pytest.raises(ValueError, match="Unknown"):
        ad.conventions(*args, **choices)


# The gradients that autograd 1.9, JAX 0.10 and PyTorch 2.13 give. None is where one has no such derivative.
PEERS = [
    (lambda n, x: n.abs(x), 0.0, 0, 1, 0),
    (lambda n, x: n.abs(x), 0j, 0, 0, 0),
    (lambda n, x: n.maximum(x[0], x[1]), [1.0, 1.0], *[[0.5, 0.5]] * 3),
    (lambda n, x: n.fmax(x[0], x[1]), [1.0, 1.0], [0.5, 0.5], [0, 1], [1, 0]),
    (lambda n, x: n.fmin(x[0], x[1]), [1.0, 1.0], [0.5, 0.5], [0, 1], [1, 0]),
    (lambda n, x: n.max(x), [1.0, 1.0, 0.0], *[[0.5, 0.5, 0]] * 3),
    (lambda n, x: n.sum(n.clip(x, 0.0, 1.0)), [0.0, 1.0], [0, 0], [0.5, 0.5], [1, 1]),
    (lambda n, x: n.clip(x, 1.0, 1.0), 1.0, 0, 0.25, 1),
    (lambda n, x: n.clip(x[0], x[1], x[2]), [0.0, 0.0, 1.0], None, [0.5, 0.5, 0], [1, 0, 0]),
    (lambda n, x: n.linalg.norm(x), [0.0, 0.0], [NAN, NAN], [NAN, NAN], [0, 0]),
    (lambda n, x: n.linalg.norm(x, 1), [0.0, 1.0], None, [1, 1], [0, 1]),
    (lambda n, x: n.hypot(x[0], x[1]), [0.0, 0.0], [NAN, NAN], [0.5, 0.5], [NAN, NAN]),
    (lambda n, x: n.std(x), [1.0, 1.0], [NAN, NAN], [NAN, NAN], [0, 0]),
    (lambda n, x: n.where(x > 0, n.sqrt(x), 0.0), -1.0, NAN, NAN, NAN),
    (lambda n, x: n.sqrt(n.where(x > 0, x, 0.0)), -1.0, 0, 0, 0),
    (lambda n, x: n.sqrt(n.clip(x, 0.0, 1.0)), -1.0, NAN, NAN, 0),
    (lambda n, x: n.sqrt(n.max(x)), [-1.0, 0.0], [NAN, INF], [NAN, INF], [0, INF]),
    (lambda n, x: 1 / (1 + n.exp(-x)), -800.0, NAN, NAN, NAN),
    (lambda n, x: 0.0**x, 2.0, 0, 0, 0),
    (lambda n, x: n.sqrt(n.floor(x)) + x, 0.5, 1, 1, 1),
    (lambda n, x: n.sqrt(n.abs(x)), 0.0, NAN, INF, NAN),
    (lambda n, x: n.abs(x) ** 2, 1 + 2j, 2 - 4j, 2 - 4j, 2 + 4j),
]
LIBRARIES = ["autograd", "jax", "pytorch"]


def cases_of(library):
    return [(f, np.array(x), gs[LIBRARIES.index(library)]) for f, x, *gs in PEERS]


def gradient_in(library):
    if library == "autograd":
        autograd, numpy = pytest.importorskip("autograd"), pytest.importorskip("autograd.numpy")
        return lambda f, x: autograd.grad(lambda x: f(numpy, x))(x)
    if library == "jax":
        jax = pytest.importorskip("jax")
        return lambda f, x: jax.grad(lambda x: f(jax.numpy, x))(x)
    torch = pytest.importorskip("torch")

    def gradient(f, x):
        x = torch.tensor(x, requires_grad=True)
        return torch.autograd.grad(f(SimpleNamespace(**vars(torch)), x), x)[0].numpy()

    return gradient


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_preset_gives_the_recorded_gradients(library):
    for f, x, expected in cases_of(library):
        if expected is not None:
            with ad.conventions(library):
                assert_allclose(ad.grad(lambda x, f=f: f(np, x))(x), expected, err_msg=f"{f.__code__}")


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_library_itself_gives_the_recorded_gradients(library):
    gradient = gradient_in(library)
    for f, x, expected in cases_of(library):
        if expected is not None:
            assert_allclose(gradient(f, x), expected, rtol=1e-6, err_msg=f"{f.__code__}")
