"""Tiles, other layouts, overwriting and the pool of threads leave a Program's results as NumPy's."""

import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.compiler import executable
from autodiff.compiler.planning import components, scheduling, tiling
from autodiff.compiler.planning.groups import Group
from autodiff.compiler.planning.overwriting import Overwrites
from autodiff.compiler.planning.rolling import Loop
from tests.engines import kernels_at_once, second_tier

STEPS = [
    lambda a, b, r: a * b if np.shape(a) == np.shape(b) else np.sin(a),
    lambda a, b, r: a[..., None] * r.normal(size=r.choice([2, 3, 6])) if 0 < a.ndim < 3 else np.tanh(a),
    lambda a, b, r: a[:, None] - a[None] if a.ndim in (1, 2) else -a,
    lambda a, b, r: np.sum(a, r.integers(a.ndim)) if a.ndim else a,
    lambda a, b, r: a - np.max(a, r.integers(a.ndim), keepdims=True) if a.ndim else a,
    lambda a, b, r: a * np.mean(b),
    lambda a, b, r: np.swapaxes(a, 0, -1) * 0.5 if a.ndim else a,
    lambda a, b, r: a[..., ::-1] + a if a.ndim else a,
    lambda a, b, r: a[..., 1:] * a[..., :-1] if a.ndim and a.shape[-1] > 1 else a,
    lambda a, b, r: a[..., 0] + a[..., -1] if a.ndim > 1 else a,
    lambda a, b, r: a.reshape(len(a), -1) * 2 if a.ndim > 2 else a,
    lambda a, b, r: a @ r.normal(size=a.shape[-1]) if a.ndim else a,
    lambda a, b, r: a.T @ np.cos(a[:, 0]) if a.ndim == 2 else a,
    lambda a, b, r: np.where(a > 0.1, a, np.exp(-a * a)),
    lambda a, b, r: np.concatenate([a, a * a], -1) if a.ndim else a,
    lambda a, b, r: a[r.integers(len(a), size=len(a))] * a if a.ndim else a,
    lambda a, b, r: (
        np.roll(a, r.integers(-2, 3), r.integers(a.ndim)) - 0.5 * np.roll(a, 1, 0) if a.ndim else a
    ),
    lambda a, b, r: (
        a + np.sum(b, tuple(range(1, b.ndim))).reshape(-1, *[1] * (a.ndim - 1))
        if a.ndim and np.shape(b)[:1] == a.shape[:1]
        else a
    ),
]


def random_program(seed):
    def f(x):
        r, values = np.random.default_rng(seed), [x]
        for _ in range(r.integers(3, 12)):
            a, b = values[-r.integers(1, min(len(values), 2) + 1)], values[r.integers(len(values))]
            values.append(STEPS[r.integers(len(STEPS))](a, b, r) if a.size < 3000 else np.sum(a, -1))
        return np.sum(np.tanh(values[-1])) + np.sum(np.sqrt(1 + values[-2] ** 2)), values[
            r.integers(len(values))
        ]

    r = np.random.default_rng(seed)
    return ad.value_and_grad(f, has_aux=True), r.normal(size=[(12, 3), (13, 2, 4), (6, 6), (17,)][seed % 4])


def as_statements(lowered, threads, with_routines=True):
    """The plan of `schedule`, with statements for kernels. The shares run last first."""
    items, uses = scheduling._rolled(lowered)
    steps, overwrites = [], Overwrites(uses)
    for part in scheduling._parts(items):
        if isinstance(part, list):
            overwrites.search(part)
            steps += part
        elif isinstance(part, Group):
            overwrites.skip(part.statements)
            before, shares, after, _ = tiling.tile(part, uses, threads)
            steps += [*before, *[s for turns in shares[::-1] for turn in turns for s in turn], *after]
            SEEN["tiles"] += 1
        else:
            own = [s for turn in part.turns for s in turn] if isinstance(part, Loop) else [part]
            overwrites.skip(own)
            steps += own
    for buffer, offset, shape, strides in [ref for step in steps for ref in step.refs if 0 not in ref.shape]:
        reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
        assert (
            0
            <= offset + sum(min(k, 0) for k in reaches)
            <= offset + sum(max(k, 0) for k in reaches)
            < buffer.size
        )
    SEEN["overwrites"] += len(overwrites.heirs)
    return scheduling.Plan(lowered, steps, overwrites.homes(), [], 0)


SEEN = Counter()


def compare(seed):
    f, x = random_program(seed)
    compiled = ad.jit(f)
    compiled(x)
    for point in (x, x[::-1].copy()):
        ((value, aux), gradient), ((got, got_aux), got_gradient) = f(point), compiled(point)
        for a, b in ((got, value), (got_aux, aux), (got_gradient, gradient)):
            assert_allclose(a, b, rtol=1e-8, atol=1e-9 * (1 + np.max(np.abs(b))), err_msg=f"seed {seed}")
    report = compiled.report()  # the second point may have other ties, and so a recording of its own
    assert ("1 recording" in report or "2 recordings" in report) and "eagerly" not in report


def test_random_programs_in_tiles():
    with second_tier(), mock.patch.object(executable, "schedule", as_statements):
        for seed in range(150):
            compare(seed)
    assert SEEN["tiles"] > 100 and SEEN["overwrites"] > 100


def test_random_programs_by_components():
    with (
        second_tier(),
        mock.patch.object(executable, "schedule", as_statements),
        mock.patch.multiple(components, _SHORT=4, _LONG=5, _SMALLEST=1),
        mock.patch.object(components, "_in_registers", wraps=components._in_registers) as written_out,
    ):
        for seed in range(200, 300):
            compare(seed)
    assert written_out.call_count > 30


@pytest.mark.parametrize("seed", range(1000, 1004))
def test_random_programs_in_kernels_of_tiles(seed):
    with second_tier():
        compare(seed)


def potential(x):
    return np.sum(1 / np.sqrt(np.sum((x[:, None] - x[None]) ** 2, -1) + 0.5))


def force(x):
    apart = x[:, None] - x[None]
    return -2 * np.sum(apart * (np.sum(apart**2, -1, keepdims=True) + 0.5) ** -1.5, 1)


def test_many_threads_share_the_pool():
    points = np.random.default_rng(0).normal(size=(8, 101, 3))
    with (
        kernels_at_once(),
        mock.patch.dict("os.environ", AUTODIFF_NUM_THREADS="4"),
    ):
        gradient = ad.jit(ad.grad(potential))
        gradient(points[0]), gradient(points[0])
        assert " 0 on threads" not in gradient.report()
        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(lambda x: {gradient(x).tobytes() for _ in range(200)}, points))
    for x, (same,) in zip(points, found, strict=True):
        assert_allclose(np.frombuffer(same).reshape(x.shape), force(x), rtol=1e-10, atol=1e-12)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_the_pool_survives_a_fork_and_lets_the_process_end():
    script = """
import os, sys, threading, numpy as np, autodiff as ad
os.environ["AUTODIFF_NUM_THREADS"] = "3"
x, gradient = np.linspace(0, 1, 100_000), ad.jit(ad.grad(lambda x: np.sum(np.sin(x))))
works = lambda: all(np.allclose(gradient(x), np.cos(x)) for _ in range(99)) and threading.active_count() == 3
assert works()
if not (child := os.fork()):
    sys.exit(not works())
assert os.waitpid(child, 0)[1] == 0 and works()
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert run.returncode == 0, run.stderr
