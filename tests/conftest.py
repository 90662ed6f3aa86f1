"""Settings for every run of the tests."""

import math
import os
import random
from collections import defaultdict

import pytest

from autodiff.fastpath import backward, policy
from tests.sampling import RUNS_ALL


def pytest_configure(config):
    # Kernels last from run to run, apart from the user's own.
    os.environ["AUTODIFF_CACHE_DIR"] = str(config.rootpath / ".pytest_cache" / "kernels")
    config.addinivalue_line("markers", "sweep(one_in): only `make test-all` runs every case of this test")


def pytest_collection_modifyitems(config, items):
    """Keep a seeded sample of the cases of each sweep. A test that is named by itself runs whole."""
    if RUNS_ALL or config.option.keyword or any("::" in arg for arg in config.args):
        return
    sweeps, left_out = defaultdict(list), set()
    for item in items:
        if marker := item.get_closest_marker("sweep"):
            sweeps[item.nodeid.partition("[")[0], marker.kwargs["one_in"]].append(item)
    for (name, one_in), cases in sweeps.items():
        kept = math.ceil(len(cases) / one_in)
        left_out.update(random.Random(name).sample(cases, len(cases) - kept))
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(autouse=True)
def as_in_a_new_process():
    """The policy runs as it ships. Each test starts with no work counted, so their order does not matter."""
    policy.Budget.shared, policy.Budget.is_loaded, policy._records_walked = 0.0, False, 0
    backward._histories.clear()
