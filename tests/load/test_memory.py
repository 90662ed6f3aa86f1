"""Calls leave nothing behind, even with the cycle collector off."""

import gc
import os
import sys

import pytest

from tests.load.workloads import WORKLOADS, check

CALLS = int(os.environ.get("AUTODIFF_TEST_CALLS", "66"))

# The function that `sparse_jacobian` returns refers to itself, so a fresh one waits for the collector.
NAMES = [name for name in WORKLOADS if name != "sparse"]


@pytest.mark.parametrize("name", NAMES)
def test_memory_is_flat(name):
    def repeat(count, start):
        for k in range(count):
            WORKLOADS[name](start + k / count)  # a new closure and a new value each time
        sys._clear_type_cache()
        return gc.collect(), sys.getallocatedblocks()

    check(name)
    gc.freeze(), gc.disable()  # frozen, the rest of the process costs a collection no time
    try:
        _, before = repeat(66, 0.1)  # more than any cache holds
        cycles, after = repeat(CALLS, 0.2)
    finally:
        gc.unfreeze(), gc.enable()
    assert cycles == 0
    assert after - before < min(CALLS, 500), "each call leaves a block of memory"
