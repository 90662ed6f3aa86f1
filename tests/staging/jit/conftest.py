import pytest

from autodiff.compiler import executable


@pytest.fixture(autouse=True)
def on_the_interpreter(monkeypatch):
    """Kernels take time to generate, so a test gets them only by asking."""
    monkeypatch.setattr(executable, "PATIENCE", float("inf"))
