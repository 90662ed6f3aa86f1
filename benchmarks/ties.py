"""What it costs to be right at ties: a gradient, against the same with no check for special points.

Run it with ``python -m benchmarks.ties``, and name some rows to time only those.
"""

import sys
import time
from contextlib import contextmanager, nullcontext
from unittest import mock

import numpy as np

import autodiff as ad
from autodiff.fastpath import policy
from autodiff.fastpath.backward import backward
from autodiff.fastpath.scalar_forward import ScalarForward
from autodiff.fastpath.scalar_tape import ScalarTape
from autodiff.transforms import passes, quick_gradient
from benchmarks.workloads import WORKLOADS


class UncheckedTape(ScalarTape):
    def pull(self, seeds, sources, results, release):
        return backward(self, seeds, sources, release)


class UncheckedForward(ScalarForward):
    start = ScalarForward.pair

    def finish(self, values, tangents):
        return tangents


@contextmanager
def unchecked():
    with (
        mock.patch.multiple(passes, ReplayableTape=UncheckedTape, ReplayableForward=UncheckedForward),
        mock.patch.object(quick_gradient, "ReplayableTape", UncheckedTape),
    ):
        yield


def kernels_at_once():
    """Two programs earn their kernels after different numbers of calls, which is no cost of the checks."""
    return mock.patch.multiple(
        policy.Budget, pays_for_planning=lambda *_: True, pays_for_kernels=lambda *_: True
    )


def relu_network(has_bias, relu=lambda z: np.maximum(z, 0)):
    """Three layers, on patches of which a third are blank."""
    generator = np.random.default_rng(0)
    pixels = generator.random((256, 64)) * (generator.random((256, 1)) > 1 / 3)

    def f(p):
        h = pixels
        for layer in p.reshape(3, 65, 64):
            h = relu(h @ layer[1:] + layer[0] if has_bias else h @ layer[1:])
        return np.sum((h - 1) ** 2)

    weights = generator.normal(size=(3, 65, 64)) / 8
    weights[:, 0] = 0
    return f, weights.ravel()


def pooling():
    generator = np.random.default_rng(0)
    pixels = generator.random((1024, 64))

    def f(w):
        pooled = np.max(np.maximum(pixels @ w, 0).reshape(256, 4, 32), axis=1)
        return np.sum((pooled - 1) ** 2)

    return f, generator.normal(size=(64, 32))


def distances():
    def f(x):
        return np.sum(np.exp(-np.sqrt(np.sum((x[:, None] - x[None]) ** 2, -1))))

    return f, np.random.default_rng(0).normal(size=(100, 3))


def lasso():
    generator = np.random.default_rng(0)
    data, targets = generator.normal(size=(500, 100)), generator.normal(size=500)
    return lambda w: np.sum((data @ w - targets) ** 2) + np.sum(np.abs(w)), np.arange(100) % 3 * 0.1


def empty_store(larger, smaller):
    rains = [3.0 if day % 10 == 2 else 0.0 for day in range(1000)]

    def f(p):
        rate, share, store, total = p[0], p[1], 0.0, 0.0
        for rain in rains:
            flow = smaller(store, rate)
            store, total = larger(0.0, store - flow + share * rain), total + flow**2
        return total

    return f, np.array([1.3, 0.9])


HARMLESS_TIES = {
    "ReLU on blank pixels": lambda: relu_network(False),
    "the same with biases of zero": lambda: relu_network(True),
    "the same by np.where": lambda: relu_network(False, lambda z: np.where(z > 0, z, 0)),
    "max pooling after ReLU": pooling,
    "the diagonal of distances": distances,
    "an L1 penalty at zeros": lasso,
    "an empty store by max": lambda: empty_store(max, min),
    "an empty store by np.maximum": lambda: empty_store(np.maximum, np.minimum),
}
MODES = {
    "grad": ad.value_and_grad,
    "jit": lambda f: ad.jit(ad.value_and_grad(f)),
    "jvp": lambda f: lambda x: ad.jvp(f, x, x),
}


def ratio(mode, f, x, seconds=0.4):
    """The processor time of a call over that of an unchecked one: the median of many turns side by side."""
    sides = [(nullcontext, MODES[mode](f)), (unchecked, MODES[mode](f))]

    def once(setting, function):
        with setting():
            function(x)
            start, count = time.process_time(), 0
            while (elapsed := time.process_time() - start) < 0.001 or not count:
                function(x)
                count += 1
        return elapsed / count

    if mode == "jit":
        with kernels_at_once(), mock.patch.object(policy, "_BEFORE_KERNELS", 0):
            for side in sides * 2:
                once(*side)
    for _ in ("to warm up", "to measure"):
        ratios, end = [], time.process_time() + seconds
        while time.process_time() < end or len(ratios) < 9:
            ratios.append(once(*sides[0]) / once(*sides[1]))
    return np.median(ratios)


def main(names):
    rows = {
        name: lambda build=build: build(np, np.asarray) for name, build in WORKLOADS.items()
    } | HARMLESS_TIES
    print(f"| Function | {' | '.join(MODES)} |\n|---{'|---' * len(MODES)}|")
    for name, build in rows.items():
        if not names or any(part in name for part in names):
            f, x = build()
            print(f"| {name} | {' | '.join(f'{ratio(mode, f, x):.2f}' for mode in MODES)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
