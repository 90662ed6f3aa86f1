"""When numba is loaded, and how kernels come back from the disk cache."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from autodiff.compiler.native import cache
from autodiff.compiler.native.kernels import compile_kernel

SOURCE, SIGNATURE = "def kernel(x):\n    return 3.0 / x", "float64(float64)"
CHAIN = """
import sys
import autodiff as ad

def chain(x, steps):
    for _ in range(steps):
        x = x * 1.000001
    return x

def check(steps):
    assert abs(ad.grad(chain)(1.0, steps) / 1.000001**steps - 1) < 1e-9
"""


def run(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTODIFF_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_short_tape_imports_no_numba():
    assert run(CHAIN + "check(100); print('numba' in sys.modules)") == "False"


def test_a_long_tape_with_numba_disabled():
    assert run(CHAIN + "check(5000); print('numba' in sys.modules)", NUMBA_DISABLE_JIT="1") == "False"


def test_a_million_steps_need_no_recursion():
    namespace = {}
    exec(CHAIN, namespace)
    assert sys.getrecursionlimit() < 100_000
    namespace["check"](1_000_000)


def test_a_kernel_with_numba_disabled_is_plain_python(folder):
    call = f"compile_kernel({SOURCE!r}, {SIGNATURE!r})(2.0)"
    code = f"from autodiff.compiler.native.kernels import *; print({call})"
    assert run(code, NUMBA_DISABLE_JIT="1") == "1.5"
    assert not folder.exists()


def test_a_new_process_loads_a_kernel_without_compiling(folder):
    compile_kernel(SOURCE, SIGNATURE)
    code = f"""
from numba.core import compiler
from autodiff.compiler.native.kernels import compile_kernel
compiler.compile_extra = None
kernel = compile_kernel({SOURCE!r}, {SIGNATURE!r})
print(kernel(2.0), kernel(0.0))
"""
    assert run(code) == "1.5 inf"


DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "flipped": lambda data: data[:500] + bytes([data[500] ^ 1]) + data[501:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_replaced(folder, damage):
    compile_kernel(SOURCE, SIGNATURE)
    (path,) = folder.iterdir()
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert cache.load(path.stem) is None
    assert compile_kernel(SOURCE, SIGNATURE)(2.0) == 1.5
    assert cache.load(path.stem)


def test_a_whole_entry_that_numba_cannot_read_is_replaced(folder):
    compile_kernel(SOURCE, SIGNATURE)
    (path,) = folder.iterdir()
    cache.save(path.stem, b"no kernel")
    assert compile_kernel(SOURCE, SIGNATURE)(2.0) == 1.5
    assert cache.load(path.stem) != b"no kernel"


def test_an_unwritable_cache_is_harmless(folder):
    folder.write_text("a file where the folder should be")
    assert compile_kernel(SOURCE, SIGNATURE)(2.0) == 1.5
    assert folder.read_text() == "a file where the folder should be"


def test_an_entry_under_another_name_is_not_loaded(folder):
    cache.save("first", b"data")
    (folder / "first.kernel").rename(folder / "second.kernel")
    assert cache.load("second") is None


def test_the_oldest_entries_go_when_the_cache_is_full(folder, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 2500)
    for age, key in enumerate("abc"):
        cache.save(key, bytes(1000))
        os.utime(folder / f"{key}.kernel", (age, age))
    assert sorted(path.stem for path in folder.iterdir()) == ["b", "c"]
