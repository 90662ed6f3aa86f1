"""Settings that make every run of the tests take the same paths."""

import math
import os

import pytest

from autodiff.compiler import executable
from autodiff.fastpath import backward, large_operations


def pytest_configure(config):
    # Kernels last from run to run, apart from the user's own.
    os.environ["AUTODIFF_CACHE_DIR"] = str(config.rootpath / ".pytest_cache" / "kernels")


@pytest.fixture(autouse=True, scope="session")
def no_clock_chooses_the_engine():
    """Left alone, the library compiles whatever has taken long enough. A test that wants that asks for it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(executable, "PATIENCE", math.inf)
        patch.setattr(backward, "_PATIENCE", math.inf)
        patch.setattr(backward, "_PATIENCE_WHEN_COLD", math.inf)
        patch.setattr(large_operations, "_PATIENCE", math.inf)
        yield
