"""Whole models get a verdict for each of their arrays, in spite of their kinks."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autodiff as ad
from benchmarks.checker_models import FAULTS, MODELS, arrays_that_matter, build_model, with_fault


def check(model, **options):
    return ad.check_grads(model.f, model.x, **{"gradient": model.gradient} | options, raise_on_failure=False)


def failed(report):
    return [name for name, array in report.arrays.items() if array.verdict != "pass"]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("family", MODELS)
def test_a_right_gradient_passes_and_a_fault_names_its_array(family, dtype):
    model = build_model(family, "small", dtype, seed=0)
    assert check(model).verdict == "pass"
    for fault, name in zip(FAULTS, arrays_that_matter(model)[1:]):
        report = check(with_fault(model, name, fault, seed=0))
        assert (report.verdict, failed(report)) == ("fail", [f"p[{name!r}]"])
        assert f"wrong in p[{name!r}]" in str(report)


def test_twenty_arrays_take_at_most_1000_calls_and_the_report_lists_them():
    model = build_model("dense", "medium", "float32", seed=0)
    report = check(model)
    assert (report.verdict, len(report.arrays)) == ("pass", 20)
    assert report.calls <= 1000
    for text in (str(report), report._repr_html_(), report.to_json()):
        assert all(name in text for name in model.x)
    assert "Covered all 20,890 inputs, in 20 arrays" in str(report)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_error_that_a_pass_would_have_caught_does_fail(dtype):
    model = build_model("recurrent", "small", dtype, seed=1)
    for name, array in zip(sorted(model.x), check(model).arrays.values()):

        def gradient(p, name=name, error=array.catches):
            right = model.gradient(p)
            return right | {name: right[name] * (1 + error)}

        assert failed(check(model, gradient=gradient)) == [array.name]


DATA = np.random.default_rng(0).normal(size=(12, 10)) * (np.arange(12) > 3)[:, None]
ON_KINKS = {"w": np.random.default_rng(1).normal(size=(10, 9)), "b": np.zeros(9)}


def ramps(p):
    return np.sum(np.sin(np.maximum(DATA @ p["w"] + p["b"], 0)))


def test_units_exactly_on_their_kinks_are_stepped_round():
    report = ad.check_grads(ramps, ON_KINKS)
    assert report.arrays["p['b']"].note == "at a nearby point"
    beforehand = ad.grad(ramps)(ON_KINKS)
    report = ad.check_grads(ramps, ON_KINKS, gradient=lambda _: beforehand, raise_on_failure=False)
    assert report.verdict == "inconclusive"


def test_a_model_at_its_minimum_does_not_excuse_an_array_of_zeros():
    def f(p):
        return np.sum((p["w"] - ON_KINKS["w"]) ** 2) + np.sum(p["b"] ** 2)

    for factor, wrong in ((2, []), (0, ["p['b']"])):

        def gradient(p, factor=factor):
            return {"w": 2 * (p["w"] - ON_KINKS["w"]), "b": factor * p["b"]}

        assert failed(ad.check_grads(f, ON_KINKS, gradient=gradient, raise_on_failure=False)) == wrong


def test_a_faint_array_among_few_inputs_is_judged_at_its_own_scale():
    point = {"w": np.ones(3, np.float32), "b": np.ones(2, np.float32)}
    report = ad.check_grads(
        lambda p: np.sum(p["w"] ** 2) + 1e-4 * np.sum(np.sin(p["b"])),
        point,
        gradient=lambda p: {"w": 2 * p["w"], "b": 1.1e-4 * np.cos(p["b"])},
        raise_on_failure=False,
    )
    assert failed(report) == ["p['b']"]


def test_an_executor_gives_the_same_report():
    model = with_fault(build_model("dense", "small", "float32", seed=0), "out.b", "scaled", seed=0)
    with ThreadPoolExecutor(2) as pool:
        assert check(model, executor=pool).to_dict() == check(model).to_dict()
