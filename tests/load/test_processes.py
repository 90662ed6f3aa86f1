"""Cold starts, forks, spawns, and machines that lack something."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import autodiff as ad

ROOT = Path(ad.__file__).parents[1]
needs_unix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs Unix")


def run(name, root=ROOT, prefix=(), **variables):
    environment = os.environ | {"PYTHONPATH": str(root), "AUTODIFF_NUM_THREADS": "3", **variables}
    command = [*prefix, sys.executable, "-m", "tests.load.processes", name]
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.parametrize(
    "name",
    [
        *("cold_threads", "spawns", "interrupted_import"),
        *(pytest.param(name, marks=needs_unix) for name in ("forks", "forks_in_an_import")),
    ],
)
def test_in_a_new_process(name):
    assert "Exception ignored" not in run(name)


FORK_WHILE_LOADING = """
import faulthandler, os, sys, threading, time
import autodiff as ad

def pause(event, details):
    if event == "import" and details[0] == "numba.core.types":
        loading.set()
        time.sleep(0.2)

faulthandler.dump_traceback_later(100, exit=True)
loading, square = threading.Event(), ad.jit(lambda x: x * x)
sys.addaudithook(pause)
threading.Thread(target=square, args=(2.0,)).start()
loading.wait()
if not (child := os.fork()):
    os._exit(int(square(3.0)))
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@needs_unix
def test_a_fork_while_numba_loads_in_a_program_that_has_not_imported_logging():
    done = subprocess.run(
        [sys.executable, "-c", FORK_WHILE_LOADING], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 9, done.stderr


def test_every_feature_without_numba():
    assert not run("without_numba", NUMBA_DISABLE_JIT="1")


@needs_unix
def test_a_read_only_install_home_and_cache(tmp_path):
    # Root writes anywhere by its capabilities. Another user id might not reach this Python at all.
    prefix = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.getuid() == 0 else []
    if prefix and (not shutil.which("setpriv") or subprocess.run([*prefix, "true"]).returncode):
        pytest.skip("root cannot give up its privileges here")
    shutil.copytree(ROOT / "autodiff", tmp_path / "autodiff")
    shutil.copytree(ROOT / "tests" / "load", tmp_path / "tests" / "load")
    (tmp_path / "home").mkdir()
    (tmp_path / "cache").mkdir()
    paths = [tmp_path, *tmp_path.rglob("*")]
    try:
        for path in paths:
            path.chmod(0o555)
        home, cache = str(tmp_path / "home"), str(tmp_path / "cache")
        assert not run("read_only", tmp_path, prefix, HOME=home, AUTODIFF_CACHE_DIR=cache)
    finally:
        for path in paths:
            path.chmod(0o755)
    assert set(tmp_path.rglob("*")) == set(paths[1:])
