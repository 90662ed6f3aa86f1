"""A few of the random programs with loops. `python -m tests.fuzzing.loops` runs as many as you like."""

import pytest

from autodiff.staging.loops import session
from tests.fuzzing.loops import compare


@pytest.mark.parametrize("seed", [*range(1, 16), 38, 78])
@pytest.mark.sweep(one_in=2)
def test_true_loops_agree_with_python_and_with_the_tape(seed, monkeypatch):
    monkeypatch.setattr(session, "MOST_UNROLLED_OPERATIONS", 0)
    monkeypatch.setattr(session, "MOST_RECORDED_OPERATIONS", 0)
    assert "is a true loop" in compare(seed)
