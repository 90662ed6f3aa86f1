"""The training examples show what they say that they show."""

import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def figures(monkeypatch, capsys):
    """Runs an example, and gives the last number on each line that it prints."""
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(name):
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return [float(number) for number in re.findall(r"([\d.]+)%?$", capsys.readouterr().out, re.M)]

    return run


def test_the_network_learns_and_the_gradient_fools_it_where_noise_does_not(figures):
    untouched, noisy, attacked = figures("adversarial.py")
    assert untouched > 95
    assert noisy > 90
    assert attacked < 60


def test_the_penalty_bounds_the_slope(figures):
    free, penalised = figures("gradient_penalty.py")
    assert free > 3
    assert penalised < 1.2
