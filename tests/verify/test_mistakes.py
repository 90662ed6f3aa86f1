"""A black box's usual mistakes are recognised, among few inputs and many, and no others are invented."""

import numpy as np
import pytest

import autodiff as ad


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def mistake(f, x, gradient):
    report = ad.check_grads(f, x, gradient=gradient, raise_on_failure=False)
    assert report.verdict == "fail"
    assert report.mistake is None or report.mistake in str(report)
    return report.mistake


def sines(x):
    return np.sum(np.sin(x))


SPOILERS = {
    "a flipped sign": np.negative,
    "a constant factor: the gradient is 2 times": lambda g: 2 * g,
    "a constant factor: the gradient is -1.37 times": lambda g: -1.37 * g,
    "a missing sum over a broadcast to 5 copies": lambda g: g / 5,
    "a transpose": np.transpose,
    "a transpose ": lambda g: g.T.reshape(g.shape),
    "shifted by one, to higher": lambda g: np.roll(g, 1),
    "shifted by one, to lower": lambda g: np.append(g.ravel()[1:], 0).reshape(g.shape),
    "shifted by one along axis 0, to higher": lambda g: np.vstack([0 * g[:1], g[:-1]]),
}


@pytest.mark.parametrize("shape", [(3, 3), (3, 4), (20, 20), (20, 30)], ids=str)
@pytest.mark.parametrize("name", SPOILERS)
def test_usual_mistake(name, shape):
    assert name.strip() in mistake(sines, normal(*shape), lambda x: SPOILERS[name](np.cos(x)))


@pytest.mark.parametrize("size", [4, 300])
def test_in_float32(size):
    assert mistake(sines, normal(size).astype(np.float32), lambda x: -np.cos(x)) == "a flipped sign"


@pytest.mark.parametrize("size", [1, 4, 300])
def test_missing_conjugate(size):
    z = normal(size) + 1j * normal(size, seed=1)
    assert mistake(lambda z: np.sum(abs(z) ** 2), z, lambda z: 2 * z.conj()) == "a missing conjugate"


@pytest.mark.parametrize("shape", [(), (3,), (1, 3), (5, 1), (100,)], ids=str)
def test_missing_sum_over_a_broadcast(shape):
    data = normal(5, 100 if shape == (100,) else 3, seed=1)
    found = mistake(lambda b: sines(data + b), normal(*shape), lambda b: np.cos(data + b))
    assert found == "a missing sum over a broadcast"


@pytest.mark.parametrize("shape", [(3, 3), (2, 4), (70, 70), (70, 90)], ids=str)
def test_transposed_jacobian(shape):
    a = normal(*shape, seed=1)
    assert mistake(lambda x: a @ np.sin(x), normal(shape[1]), lambda x: (a * np.cos(x)).T) == "a transpose"


@pytest.mark.parametrize("size", [3, 100])
@pytest.mark.parametrize(("factor", "name"), [(-1, "a flipped sign"), (3, "3 times")])
def test_the_leaf_with_the_mistake_is_named(factor, name, size):
    def loss(p):
        return sines(p["w"]) + sines(p["b"])

    point = {"w": normal(size), "b": normal(size, seed=1)}
    found = mistake(loss, point, lambda p: {"w": np.cos(p["w"]), "b": factor * np.cos(p["b"])})
    assert name in found
    assert found.endswith(", in p['b']")


@pytest.mark.parametrize("size", [1, 5, 300])
@pytest.mark.parametrize(
    "gradient",
    [
        np.sin,
        np.zeros_like,
        lambda x: np.cos(x) + 3 * (np.arange(x.size) == 0),
        lambda x: np.ones(x.size + 1),
    ],
    ids=["another formula", "zero", "one entry", "too long"],
)
def test_other_errors_get_no_name(gradient, size):
    assert mistake(sines, normal(size), gradient) is None


def test_a_repair_that_changes_nothing_explains_nothing():
    weights = np.where(np.arange(200) == 5, 1e8, 1.0)
    assert mistake(lambda x: weights @ x, normal(200), lambda x: weights - 2 * (np.arange(200) == 9)) is None


def test_a_faint_leaf_is_named_beside_a_strong_one():
    found = mistake(
        lambda p: 1e7 * sines(p["w"]) + sines(p["b"]),
        {"w": normal(200), "b": np.ones(2)},
        lambda p: {"w": 1e7 * np.cos(p["w"]), "b": -np.cos(p["b"])},
    )
    assert found == "a flipped sign, in p['b']"


def test_a_wrong_end_among_equal_entries_is_no_shift():
    assert mistake(np.sum, normal(4), lambda x: np.array([1.0, 1.0, 1.0, 5.0])) is None


def test_one_number_gets_a_factor_only_if_it_is_whole():
    assert "2 times" in mistake(np.sin, 1.0, lambda x: 2 * np.cos(x))
    assert mistake(np.sin, 1.0, lambda x: 1.37 * np.cos(x)) is None
