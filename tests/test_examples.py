"""Every example runs as a user would run it, and the demo's figures are right."""

import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(scope="module")
def demo():
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / "fit_ode.py")))


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_example_runs_from_any_directory_without_warnings(script, tmp_path):
    run = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout


def test_the_index_lists_every_example():
    listed = re.findall(r"\]\((\w+\.py)\)", (EXAMPLES / "README.md").read_text(encoding="utf-8"))
    assert set(listed) == {script.name for script in EXAMPLES.glob("*.py")}


def test_demo_recovers_the_rates_behind_its_data(demo):
    counts = demo.observe()
    result = demo.fit(counts)
    assert result.fun <= demo.loss(demo.TRUE_RATES, counts)
    assert_allclose(result.x, demo.TRUE_RATES, rtol=demo.NOISE)


def test_demo_gradient_matches_the_complex_step(demo):
    counts = demo.observe()
    expected = [demo.loss(demo.FIRST_GUESS + 1e-30j * e, counts).imag / 1e-30 for e in np.eye(4)]
    assert_allclose(ad.grad(demo.loss)(demo.FIRST_GUESS, counts), expected, rtol=1e-11)


def test_the_catchment_fit_recovers_the_parameters_behind_its_data():
    example = SimpleNamespace(**runpy.run_path(str(EXAMPLES / "fit_catchment.py")))
    assert_allclose(np.exp(example.fit().x), example.TRUTH, rtol=example.NOISE)


def test_the_longest_gradients_are_those_of_the_flipped_labels():
    example = SimpleNamespace(**runpy.run_path(str(EXAMPLES / "per_example_gradients.py")))
    points, signs, flipped = example.make_data()
    lengths = example.norms(example.gradients(example.train(points, signs), points, signs))
    assert set(np.argsort(-lengths)[: len(flipped)]) == set(flipped)


def test_newton_cg_finds_scherks_surface():
    example = SimpleNamespace(**runpy.run_path(str(EXAMPLES / "newton_cg.py")))
    result = example.solve()
    assert result.success
    assert_allclose(result.x, example.INTERIOR.ravel(), atol=example.SPACING**2)  # the grid's own error


@pytest.mark.parametrize(
    "name", ["kalman_filter", "gaussian_process", "heat_equation", "molecular_energy", "phase_retrieval"]
)
def test_gradient_of_a_plain_program_matches_finite_differences(name):
    example = SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))
    f, x, h = example.objective, example.START, 1e-5
    expected = np.array([(f(x + h * e) - f(x - h * e)) / (2 * h) for e in np.eye(len(x))])
    value, gradient = example.value_and_gradient(x)
    assert_allclose(value, f(x), rtol=1e-12)
    assert_allclose(gradient, expected, atol=1e-7 * np.abs(expected).max())
