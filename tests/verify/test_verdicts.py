"""`check_grads` passes right gradients and fails wrong ones, in the engine and as black boxes."""

import zlib

import numpy as np
import pytest

import autodiff as ad
from benchmarks.checker_cases import FAMILIES, generate
from benchmarks.checkers import uncovered, with_autodiff


def check(f, x, **options):
    return ad.check_grads(f, x, raise_on_failure=False, **options)


def with_rule(f, pullback):
    box = ad.primitive(f)
    box.defvjp(lambda g, out, x: (pullback(g, x),))
    return box


RIGHT = {
    "log at 1e-7": (np.log, lambda x: 1 / x, 1e-7),
    "high frequency": (lambda x: np.sin(1e5 * x), lambda x: 1e5 * np.cos(1e5 * x), 1.3),
    "large offset": (lambda x: 1e9 + np.sin(x), np.cos, 1.0),
    "square at 1e9": (lambda x: x**2, lambda x: 2 * x, 1e9),
    "float32": (np.sin, np.cos, np.float32(1.0)),
    "abs at 1e-7": (np.abs, np.sign, 1e-7),
    "stationary": (np.cos, lambda x: -np.sin(x), 0.0),
    "stationary after cancellation": (lambda x: x * x - 2 * x + 1, lambda x: 2 * x - 2, 1.0),
    "unused input": (lambda x: x[0] ** 2, lambda x: x * [2, 0], np.ones(2)),
    "dead unit": (lambda x: np.maximum(x, 0), lambda x: 0.0, -1.0),
    "between jumps": (np.floor, lambda x: 0.0, 2.4),
    "tiny input": (np.exp, np.exp, 1e-300),
    "huge input": (np.sqrt, lambda x: 0.5 / np.sqrt(x), 1e150),
}
WRONG = {
    "0.05% too large": (np.sin, lambda x: 1.0005 * np.cos(x), 1.0),
    "sign, scaled by 1e-8": (lambda x: 1e-8 * np.sin(x), lambda x: -1e-8 * np.cos(x), 1.0),
    "sign, beside 1e8": (lambda x: 1e8 * x[0] + x[1], lambda x: np.array([1e8, -1.0]), np.ones(2)),
    "unused input": (lambda x: x[0] ** 2, lambda x: x * np.array([2, 1e-4]), np.ones(2)),
    "stationary": (np.cos, lambda x: 1e-4 - np.sin(x), 0.0),
    "zero for a tiny input": (np.exp, lambda x: 0 * x, 1e-300),
}


@pytest.mark.parametrize(("f", "gradient", "x"), RIGHT.values(), ids=RIGHT)
def test_right_gradients_pass(f, gradient, x):
    assert check(f, x).verdict == "pass"
    assert check(f, x, gradient=gradient).verdict == "pass"


@pytest.mark.parametrize(("f", "gradient", "x"), WRONG.values(), ids=WRONG)
def test_wrong_gradients_fail(f, gradient, x):
    assert check(with_rule(f, lambda g, x: g * gradient(x)), x).verdict == "fail"
    assert check(f, x, gradient=gradient).verdict == "fail"


def test_an_input_in_larger_units_is_not_negligible():
    weights, x = np.array([1e9, 1e-9]), np.array([1e-9, 1e9])
    assert check(lambda x: weights @ x, x, gradient=lambda x: weights).verdict == "pass"
    assert check(lambda x: weights @ x, x, gradient=lambda x: weights * [1, 2]).verdict != "pass"


@pytest.mark.parametrize("gradient", [None, lambda x: 0.0, lambda x: 1.0])
def test_a_kink_is_reported(gradient):
    report = check(lambda x: np.maximum(x, 0), 0.0, gradient=gradient)
    assert report.verdict == "inconclusive"
    assert "kink" in str(report)


@pytest.mark.parametrize("misuse", [lambda g: 1.0, abs], ids=["ignored", "absolute"])
def test_a_rule_that_misuses_its_cotangent_fails(misuse):
    assert check(with_rule(np.sin, lambda g, x: misuse(g) * np.cos(x)), 1.0).verdict == "fail"


def test_a_wrong_second_derivative_fails():
    f = with_rule(lambda x: np.exp(x) - 1, lambda g, x: g * (1 + 2 * x))
    assert check(f, 0.0, order=1).verdict == "pass"
    assert check(f, 0.0).verdict == "fail"
    assert check(np.exp, 0.0, gradient=lambda x: 2.0).verdict == "fail"  # the first derivative as a black box


def scatter(x):
    return zlib.crc32(x[:100].tobytes()) / 2**32


MANY = {
    "kinked": (lambda x: np.sum(np.abs(x)), None),
    "noisy black box": (lambda x: x @ x + 1e-5 * scatter(x), lambda x: 2 * x),
}


@pytest.mark.parametrize(("f", "gradient"), MANY.values(), ids=MANY)
def test_a_million_inputs_take_at_most_500_calls(f, gradient):
    calls = []

    def counted(x):
        calls.append(None)
        return f(x)

    report = check(counted, np.random.default_rng(0).normal(size=10**6), gradient=gradient)
    assert report.verdict == "pass"
    assert len(calls) <= 500


def with_a_tiny_entry(size, seed):
    x = np.random.default_rng(seed).normal(size=size)
    x[7] = 1e-12
    return x


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("size", [100, 10_000])
@pytest.mark.parametrize("smooth", [0.0, 1.0])
def test_one_of_many_inputs_beside_its_kink_is_confirmed_with_a_margin(smooth, size, seed):
    report = check(lambda x: np.sum(smooth * np.sin(x) + np.abs(x)), with_a_tiny_entry(size, seed), seed=seed)
    assert report.verdict == "pass"
    assert report.precision < 1e-6
    assert report.calls <= 500


@pytest.mark.parametrize("factor", [-1.0, 0.0, 1.001])
@pytest.mark.parametrize(("entry", "verdict"), [(7, "inconclusive"), (8, "fail")], ids=["tiny", "other"])
def test_an_input_beside_its_kink_hides_no_error(entry, verdict, factor):
    x = with_a_tiny_entry(1000, 0)
    wrong = np.sign(x) * np.where(np.arange(1000) == entry, factor, 1.0)
    assert check(lambda x: np.sum(np.abs(x)), x, gradient=lambda x: wrong).verdict == verdict


@pytest.mark.parametrize("corner", [0.0, 1e-12])
def test_one_of_many_inputs_on_its_kink_is_not_refuted(corner):
    x = with_a_tiny_entry(200, 0)
    x[7] = corner
    report = check(lambda x: np.sum(np.maximum(x, corner)), x)
    assert report.verdict == "inconclusive"
    assert "kink" in str(report)


@pytest.mark.parametrize("seed", [0, 3, 4])
def test_many_kinks_nearby_are_no_staircase(seed):
    x = np.random.default_rng(seed).normal(size=10**5)
    report = check(lambda x: np.sum(np.abs(x - 0.3)), x, gradient=lambda x: np.sign(x - 0.3), seed=seed)
    assert report.verdict == "pass"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("sign", "verdict"), [(1, "pass"), (-1, "fail")])
def test_a_small_leaf_is_not_drowned_by_a_large_one(sign, verdict, seed):
    point = {"w": np.random.default_rng(seed).normal(size=3000).astype(np.float32), "b": np.float32(1)}
    report = check(
        lambda p: np.sum(p["w"] ** 2) + np.sin(p["b"]) / 10,
        point,
        gradient=lambda p: {"w": 2 * p["w"], "b": sign * np.cos(p["b"]) / 10},
        seed=seed,
    )
    assert report.verdict == verdict


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "inconclusive"), (1.1, "fail")])
def test_a_float32_gradient_is_not_failed_for_its_rounding(factor, verdict):
    x = np.array([1.57, 0.3])
    report = check(lambda x: np.sum(np.sin(x)), x, gradient=lambda x: factor * np.cos(x.astype(np.float32)))
    assert report.verdict == verdict


@pytest.mark.parametrize(("weight", "factor"), [(1.0, -1.0), (1.0, 1.0001), (1e-6, -1.0)])
def test_bisection_finds_one_wrong_entry_among_thousands(weight, factor):
    x, is_odd = np.random.default_rng(0).uniform(0.2, 1.2, 5000), np.arange(5000) == 1234
    weights = np.where(is_odd, weight, 1.0)
    wrong = weights * np.cos(x) * np.where(is_odd, factor, 1.0)
    report = check(lambda x: weights @ np.sin(x), x, gradient=lambda x: wrong)
    assert report.verdict == "fail"
    assert report.findings[0].entries[0].input == "x[1234]"


@pytest.mark.parametrize("family", FAMILIES)
def test_a_slice_of_the_benchmark(family):
    for case in generate(seed=0, count=4):
        if case.family == family:
            assert with_autodiff(case) != ("fail" if case.is_right else "pass")
            assert not (case.is_right and uncovered(case)[1].any())


@pytest.mark.parametrize("x", [-2.3165186, -0.1, -1e-5, 0.3])
def test_a_kink_at_a_distance_is_no_kink_at_the_point(x):
    corners = np.array([1.85835551, 0.87035643, 0.0, -2.08706552])
    assert ad.check_grads(lambda x: np.maximum(x, corners), x).verdict == "pass"


def test_a_network_of_ramps_passes_at_second_order():
    random = np.random.default_rng(5)
    data, targets = random.normal(size=(6, 3)), random.normal(size=6)
    params = {"w": random.normal(size=(3, 4)), "v": random.normal(size=4)}
    loss = lambda p: np.mean((np.maximum(data @ p["w"], 0) @ p["v"] - targets) ** 2)
    assert ad.check_grads(loss, params).verdict == "pass"
