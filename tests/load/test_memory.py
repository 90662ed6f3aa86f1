"""Calls leave nothing behind, even with the cycle collector off."""

import gc
import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autodiff as ad
from tests.load.workloads import WORKLOADS, check, points, wave

CALLS = int(os.environ.get("AUTODIFF_TEST_CALLS", "66"))


def sparse_under_conventions(a):
    with ad.conventions(abs_at_zero=a / 20):
        ad.sparse_jacobian(np.abs)(points(a))


def lazy_products(a):
    J = ad.Jacobian(lambda x: a * np.sin(x), np.stack([points(a)] * 2), is_batched=True)
    J[0], J[:, :, 1], J.as_linear_operator().T @ np.ones(6)


def lazy_on_threads(a):
    with ThreadPoolExecutor(1) as pool:
        ad.Jacobian(np.sin, points(a), executor=pool)[0]


def adapted_transforms(a):
    ad.adapt(lambda x: ad.hessian(lambda t: sum(map(math.exp, [a * t])))(x) + ad.jvp(math.sin, x)[1])(a)


def adapted_new_code(a):
    ad.grad(ad.adapt(eval(f"lambda x: math.exp({a} * x)")))(a)


PROGRAMS = {
    **WORKLOADS,
    "sparse_hessian": lambda a: ad.sparse_hessian(wave)(points(a)),
    **{f.__name__: f for f in (sparse_under_conventions, lazy_products, lazy_on_threads)},
    **{f.__name__: f for f in (adapted_transforms, adapted_new_code)},
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_memory_is_flat(name):
    def repeat(count, start):
        for k in range(count):
            PROGRAMS[name](start + k / count)  # a new closure and a new value each time
        sys._clear_type_cache()
        return gc.collect(), sys.getallocatedblocks()

    check(name) if name in WORKLOADS else PROGRAMS[name](0.7)
    gc.freeze(), gc.disable()  # frozen, the rest of the process costs a collection no time
    try:
        _, before = repeat(max(66, CALLS // 4), 0.1)  # enough to fill any cache, and to load numba
        cycles, after = repeat(CALLS, 0.2)
    finally:
        gc.unfreeze(), gc.enable()
    assert cycles == 0
    assert after - before < min(CALLS, 500), "each call leaves a block of memory"
