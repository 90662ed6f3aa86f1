"""Loops over elements give NumPy's results, whether they become array statements or must stay loops."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.compiler import executable
from autodiff.compiler.planning import scheduling
from autodiff.compiler.planning.rolling import Loop
from tests.compiler.test_tiling import as_statements
from tests.engines import second_tier

TERMS = [
    "x[i]",
    "x[i + 1]",
    "x[i - 1]",
    "x[n - i]",
    "x[2 * i]",
    "x[0]",
    "x[i * i % n]",
    "a",
    "b",
    "y[i]",
    "y[i - 1]",
    "1.5",
]
LINES = [
    *[
        "a = np.sin({}) * {}",
        "b = {} - {} ** 2",
        "a = np.where({} > 0, {}, 0.5)",
        "a, b = np.tanh({} + {}), a",
    ],
    *[
        "total = total + {} * {}",
        "total = {} + total - {}",
        "total -= np.cos({} * {})",
        "total = {} - total + {}",
    ],
    *["y[i] = {} * {}", "y[i + 1] += {} / (2 + {} ** 2)", "y[n - i] -= {} * {}", "kept.append({} * {})"],
    *["kept.append(total + {} + {})", "cells[i][0] = cells[i + 1][0] * {} + {}"],
]


def random_loop(seed):
    rng = np.random.default_rng(seed)
    terms = TERMS[: rng.choice([6, 9, 12])]
    body = [rng.choice(LINES).format(*rng.choice(terms, 2)) for _ in range(rng.integers(1, 5))]
    order = rng.choice(["range(1, n)", "range(n - 1, 0, -1)", "range(1, n, 2)"])
    source = "\n    ".join(
        [
            "def f(x, n=14):",
            "y, a, b, total, kept = np.cos(x), x[3], x[4], x[5] * 1, [x[6]]",
            f"cells = [x[k : k + 1] * 2 for k in range({15 * any('cells' in line for line in body)})]",
            f"for i in {order}:",
            *[f"    {line}" for line in body],
            "rest = np.sum(np.tanh(y)) + sum(np.tanh(k) for k in kept) + np.sum(np.tanh(sum(cells)))",
            "return total * a + b + rest",
        ]
    )
    namespace = {"np": np}
    exec(source, namespace)
    return source, ad.value_and_grad(namespace["f"])


def compare(seed):
    source, f = random_loop(seed)
    first, second = np.random.default_rng(seed).uniform(-0.9, 0.9, (2, 30))
    compiled = ad.jit(f)
    compiled(first)
    for got, expected in zip(compiled(second), f(second), strict=True):
        assert_allclose(got, expected, rtol=1e-9, atol=1e-11, err_msg=source)
    assert "eagerly" not in compiled.report()


def test_random_loops():
    with second_tier(), mock.patch.object(executable, "schedule", as_statements):
        for seed in range(150):
            compare(seed)


def rosenbrock(x):
    total = 0.0
    for i in range(len(x) - 1):
        total = total + 100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2
    return total


def horner(x):
    total = 0.0
    for i in range(len(x)):
        total = 0.5 * total + x[i]
    return total


@pytest.mark.parametrize(("f", "stays"), [(rosenbrock, False), (horner, True)])
def test_only_a_loop_whose_turns_wait_stays_one(f, stays):
    x, seen, rolled = np.linspace(-1, 1, 60), [], scheduling._rolled
    with (
        second_tier(),
        mock.patch.object(scheduling, "_rolled", lambda p: seen.append(rolled(p)) or seen[-1]),
    ):
        compiled = ad.jit(ad.value_and_grad(f))
        compiled(-x)
        value, gradient = compiled(x)
    assert any(isinstance(item, Loop) for item in seen[0][0]) == stays
    assert_allclose(value, f(x), rtol=1e-14)
    assert_allclose(gradient, [f(x + 1e-30j * e).imag * 1e30 for e in np.eye(60)], rtol=1e-12, atol=1e-12)
