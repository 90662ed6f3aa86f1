"""Settings for every run of the tests."""

import os

import pytest

from autodiff.fastpath import backward, policy


def pytest_configure(config):
    # Kernels last from run to run, apart from the user's own.
    os.environ["AUTODIFF_CACHE_DIR"] = str(config.rootpath / ".pytest_cache" / "kernels")


@pytest.fixture(autouse=True)
def as_in_a_new_process():
    """The policy runs as it ships. Each test starts with no work counted, so their order does not matter."""
    policy.Budget.shared, policy.Budget.is_loaded, policy._records_walked = 0.0, False, 0
    backward._histories.clear()
