"""The policy that chooses an engine, as it ships, and the environment variables that bear on it."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.compiler import settings
from autodiff.compiler.native import codegen
from autodiff.compiler.native.kernels import compile_kernel
from autodiff.fastpath import backward, policy
from tests.engines import kernels_at_once

ROOT = Path(__file__).parents[2]
LIMITS = ("AUTODIFF_NUM_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS")


def run(code, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in LIMITS} | variables
    command = [sys.executable, "-c", code]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=300)


def compiled_passes():
    return [history.compiled_pass for history in backward._histories.values() if history.compiled_pass]


TRAINING = """
import hashlib, numpy as np, autodiff as ad
from autodiff.fastpath import backward, policy
policy.Budget.shared = policy._LOADING  # as if other gradients had gone before
rng, digest = np.random.default_rng(0), hashlib.sha256()
data = rng.normal(size=(20_000, 10))
loss = lambda w: np.mean(np.sin(np.tanh(data * w)) ** 2)
compiled = ad.jit(ad.grad(loss))
for gradient, steps in ((ad.grad(loss), 120), (compiled, 30)):
    w = np.linspace(1, 2, 10)
    for _ in range(steps):
        w = w - gradient(w)
        digest.update(w.tobytes())
assert "generated kernels" in compiled.report()
assert any(h.compiled_pass and h.compiled_pass.executable.kernels for h in backward._histories.values())
print(digest.hexdigest())
"""


def test_a_script_gives_the_same_bits_with_a_cold_cache_and_a_warm_one(tmp_path):
    cold, warm = (run(TRAINING, AUTODIFF_CACHE_DIR=str(tmp_path), PYTHONHASHSEED=seed) for seed in "12")
    assert cold.returncode == 0, cold.stderr
    assert cold.stdout == warm.stdout


def test_nothing_that_chooses_an_engine_has_a_clock():
    sources = [path for name in ("compiler", "fastpath") for path in (ROOT / "autodiff" / name).rglob("*.py")]
    texts = {path.name: path.read_text(encoding="utf-8") for path in sources}
    assert [name for name, text in texts.items() if "import time" in text or "from time " in text] == []


def test_an_exact_fit_stays_exact():
    policy.Budget.is_loaded = True
    t = np.linspace(0, 1, 100_000)
    model = lambda p: p[0] * np.exp(-p[1] * t) + np.tanh(p[2] * t)
    p = np.array([1.3, 0.7, 2.1])
    data = model(p)
    f = ad.value_and_grad(lambda p: np.sum(np.abs(model(p) - data)))
    assert {f(p)[0] for _ in range(120)} == {0.0}
    assert compiled_passes()[0].executable.is_promoted


def test_a_few_gradients_of_a_long_chain_compile_nothing():
    def chain(x):
        for k in np.random.default_rng(0).integers(4, size=1000):
            x = (np.sin, np.tanh, np.cos, np.arctan)[k](x)
        return x.sum()

    for _ in range(10):
        ad.grad(chain)(np.linspace(0, 1, 5000))
    assert not compiled_passes() and not policy.Budget.is_loaded


def test_outlines_together_never_spend_more_than_they_earned():
    policy.Budget.shared, first, second = policy._LOADING + 1, policy.Budget(), policy.Budget()
    first.balance = second.balance = 0.7
    steps = round(0.6 / 3 / policy._INSTRUCTION)
    assert first.pays_for_recording(steps) and not second.pays_for_recording(steps)


def test_new_code_stays_on_the_interpreter_once_kernels_fill_their_memory(monkeypatch):
    monkeypatch.setattr(codegen, "_MOST_BYTES", 0)
    f, x, before = ad.jit(lambda x: np.cos(x) * x), np.linspace(0, 1, 7919), len(codegen.LOADED)
    with kernels_at_once():
        f(x)
        assert_allclose(f(x), np.cos(x) * x, rtol=1e-14)
    assert len(codegen.LOADED) == before and "generated kernels" not in f.report()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AUTODIFF_NUM_THREADS", "many"),
        ("AUTODIFF_NUM_THREADS", "0"),
        ("AUTODIFF_COMPILE_BACKWARD", "off"),
        ("OMP_NUM_THREADS", "-2"),
    ],
)
def test_a_senseless_variable_is_named(name, value):
    last = run("import autodiff", **{name: value}).stderr.splitlines()[-1]
    assert last.startswith(f"ValueError: The environment variable {name} must be") and repr(value) in last


@pytest.mark.parametrize(
    ("variables", "quotas", "count"),
    [
        ({}, [], 8),
        ({"OMP_NUM_THREADS": "1"}, [], 1),
        ({"OMP_NUM_THREADS": "4,2", "NUMBA_NUM_THREADS": "6"}, [], 4),
        ({"OMP_NUM_THREADS": "", "NUMBA_NUM_THREADS": "3"}, [], 3),
        ({}, [5, 2], 2),
        ({"AUTODIFF_NUM_THREADS": "12", "OMP_NUM_THREADS": "1"}, [1], 12),
    ],
)
def test_the_number_of_threads(variables, quotas, count, monkeypatch):
    system = SimpleNamespace(environ=variables, sched_getaffinity=lambda pid: range(32))
    monkeypatch.setattr(settings, "os", system)
    monkeypatch.setattr(settings, "_cpu_quotas", lambda root: quotas)
    assert settings.thread_count() == count


@pytest.mark.parametrize(
    ("groups", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, [2]),
        ("0::/a/b", {"a/b/cpu.max": "max 100000\n", "a/cpu.max": "50000 100000\n"}, [1]),
        (
            "2:cpu:/x\n1:pids:/",
            {"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"},
            [3],
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, []),
    ],
)
def test_the_quota_of_a_container(groups, files, quotas, tmp_path):
    assert settings._cpu_quotas(container(tmp_path, groups, files)) == quotas


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": "5000\n"}),
        ("0::/a/b", {"a/b/memory.max": "max\n", "a/memory.max": "5000\n"}),
        ("2:memory:/x\n1:cpu:/", {"memory/memory.limit_in_bytes": "5000\n"}),
    ],
)
def test_the_memory_of_a_container(groups, files, tmp_path):
    assert settings.available_memory(0, container(tmp_path, groups, files)) == 5000


def container(root, groups, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": groups}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_one_thread_means_no_worker():
    script = """
import threading, numpy as np, autodiff as ad
f, x = ad.jit(lambda x: np.sin(x).sum()), np.ones(1 << 20)
for _ in range(10):
    f(x)
print("generated kernels" in f.report(), threading.active_count())
"""
    assert run(script, OMP_NUM_THREADS="1").stdout == "True 1\n"


def test_numba_s_options_are_part_of_the_cache_s_key(tmp_path, monkeypatch):
    import numba

    monkeypatch.setenv("AUTODIFF_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(sys, "stderr", SimpleNamespace(write=len))  # and it has no `isatty`
    for checks in (0, 1, 0):
        monkeypatch.setattr(numba.config, "BOUNDSCHECK", checks)
        assert compile_kernel("def kernel(x):\n    return x + 1", "int64(int64)", notice="wait")(1) == 2
    assert len(list(tmp_path.iterdir())) == 2
