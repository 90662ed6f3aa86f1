"""The kernel cache on a full disk, and with several processes at it."""

import errno
import os
import subprocess
import sys
from unittest import mock

from autodiff.compiler.native import cache
from autodiff.compiler.native.kernels import compile_kernel

SOURCE = "def kernel(x):\n    return 3.0 * x + 1.0\n"


def test_a_full_disk_costs_only_the_cache(tmp_path, monkeypatch):
    def full(descriptor, mode):
        os.close(descriptor)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setenv("AUTODIFF_CACHE_DIR", str(tmp_path))
    with mock.patch.object(cache.os, "fdopen", full):
        assert compile_kernel(SOURCE, "float64(float64)")(2.0) == 7.0
    assert not list(tmp_path.iterdir())


def test_processes_that_share_a_folder_see_whole_entries(tmp_path):
    script = f"""
from autodiff.compiler.native import cache
from autodiff.compiler.native.kernels import compile_kernel
for turn in range(200):
    cache.save("contested", bytes([turn]) * 50_000)
    found = cache.load("contested")
    assert found is None or found == found[:1] * 50_000
print(compile_kernel({SOURCE!r}, "float64(float64)")(2.0))
"""
    environment = os.environ | {"AUTODIFF_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", script]
    processes = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(2)]
    assert [process.communicate(timeout=120)[0].strip() for process in processes] == [b"7.0"] * 2
