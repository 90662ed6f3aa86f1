import pytest

from autodiff.staging.loops import session


@pytest.fixture
def every_loop(monkeypatch):
    """Short loops become true loops too, so that the tests can be small."""
    monkeypatch.setattr(session, "MOST_UNROLLED_OPERATIONS", 0)
