"""The installed SciPy has each private name that we use, and one that lacks some is still usable."""

import subprocess
import sys
from pathlib import Path

import pytest
from scipy import stats

from autodiff.scipy import quirks


@pytest.mark.parametrize("name", quirks.PRIVATE_NAMES)
def test_every_private_name_is_there(name):
    members = vars(getattr(quirks, name))
    assert members
    assert [x.__name__ for x in members.values() if type(x) is quirks.Missing] == []


@pytest.mark.parametrize("name", ["_open_support_mask", "_parse_args", "_ppfvec", "_support_mask"])
def test_a_distribution_has_the_private_methods_that_we_call(name):
    assert callable(getattr(stats.gamma, name))


def test_a_scipy_that_has_moved_its_insides_loses_only_the_functions_that_need_them():
    script = """
import importlib, pkgutil
import numpy as np
from scipy import signal, special
import autodiff as ad
from autodiff.scipy import quirks

for name, (path, members) in quirks.PRIVATE_NAMES.items():
    quirks.PRIVATE_NAMES[name] = "moved." + path, members
for module in pkgutil.walk_packages(ad.scipy.__path__, "autodiff.scipy."):
    importlib.import_module(module.name)
smoothed = ad.adapt(lambda x: signal.convolve(x, [1.0, 2.0]).sum())
print(ad.grad(special.expit)(0.0), ad.grad(smoothed)(np.ones(2)))
try:
    ad.grad(ad.adapt(lambda x: ad.scipy.spatial.distance.pdist(x).sum()))(np.eye(2))
except TypeError as error:
    print(error)
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True)
    lines = run.stdout.decode().splitlines()
    assert lines[:1] == ["0.25 [3. 3.]"], run.stderr.decode()
    assert "_METRIC_ALIAS" in run.stdout.decode()
