"""Long sweeps, of which `make test` runs a seeded sample and `make test-all` runs every case."""

import os
import zlib

RUNS_ALL = bool(os.environ.get("AUTODIFF_TEST_ALL"))


def is_sampled(name, one_in):
    """Whether the slow part of a case is to run. The sample is the same every time."""
    return RUNS_ALL or zlib.crc32(name.encode()) % one_in == 0


def examples(few, many):
    """How many random programs to draw."""
    return many if RUNS_ALL else few
