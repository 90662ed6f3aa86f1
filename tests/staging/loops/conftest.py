import pytest

from autodiff.staging.loops import session


@pytest.fixture
def every_loop(monkeypatch, smaller_loops):
    """Short loops become true loops too, so that the tests can be small."""
    monkeypatch.setattr(session, "MOST_UNROLLED_OPERATIONS", 0)
    monkeypatch.setattr(session, "MOST_RECORDED_OPERATIONS", 0)


@pytest.fixture(autouse=True)
def smaller_loops(monkeypatch):
    """Even a first recording unrolls no more than later ones do."""
    monkeypatch.setattr(session, "MOST_RECORDED_OPERATIONS", session.MOST_UNROLLED_OPERATIONS)
